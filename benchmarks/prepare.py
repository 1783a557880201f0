"""`sdnet prepare` beside a plain PySpark job, on `sdnet synth` reviews. Each is a whole command, with Spark's start.

    python -m benchmarks.prepare [FOLDER] [--reviews 2000000] [--gzip] [--repeats 5]

The plain job is slow, so it is timed once. FOLDER needs about 2 GB for each million reviews.
"""

import argparse
import html
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.dataset as ds
from pyspark.sql import Window
from pyspark.sql import functions as F

import sdnet
from benchmarks.measure import command, report, seconds
from benchmarks.stock_spark import stock_session

TAG, WORD = re.compile(r"<[^<>]*>"), re.compile(r"[\w']+|[!?$]")
WORDS, MAX_TOKENS = 50_000, 1000


def plain_job(source, out):
    """An inferred schema, a Python UDF tokenizer and `StringIndexer`. It checks no rows, and cleans text less."""
    from pyspark.ml.feature import StringIndexer

    with stock_session() as spark:
        names = {"reviewerID": "user_id", "asin": "item_id", "overall": "rating", "unixReviewTime": "time"}
        rows = spark.read.json(source).withColumnsRenamed(names).select(*names.values(), "reviewText")
        # Both windows share this one shuffle, which also spreads a .gz file over the cores.
        rows = rows.dropna(subset=["user_id", "item_id", "rating"]).repartition("user_id")
        latest = F.row_number().over(Window.partitionBy("user_id", "item_id").orderBy(F.desc("time")))
        rows = rows.withColumn("latest", latest).where("latest = 1")
        user = Window.partitionBy("user_id")
        rank = F.row_number().over(user.orderBy(F.hash("user_id", "item_id"))) - 1
        share = (rank + F.pmod(F.hash("user_id"), F.lit(100)) / 100) / F.count("*").over(user)
        rows = rows.withColumn("part", F.when((rank == 0) | (share < 0.7), 0).when(share < 0.8, 1).otherwise(2))
        rows = rows.select("user_id", "item_id", F.col("rating").cast("float"), "part", "reviewText").cache()

        def words(text):
            return WORD.findall(html.unescape(TAG.sub(" ", text or "")).lower())

        split = F.udf(words, "array<string>")
        counts = rows.where("part = 0").select(F.explode(split("reviewText")).alias("word")).groupBy("word").count()
        vocabulary = counts.where("count > 1").orderBy(F.desc("count"), "word").limit(WORDS).collect()
        tokens = spark.sparkContext.broadcast({row.word: token for token, row in enumerate(vocabulary, 2)})

        # Splitting again costs less than caching the words and sending them back to Python.
        @F.udf("array<int>")
        def encode(text):
            token = tokens.value.get
            return [token(word, 1) for word in words(text)[:MAX_TOKENS]]

        indexer = StringIndexer(inputCols=["user_id", "item_id"], outputCols=["user", "item"]).fit(rows)
        rows = indexer.transform(rows)
        # Without their labels, which would go into each file's footer.
        rows = rows.withColumns({side: F.col(side).cast("int").alias(side, metadata={}) for side in ("user", "item")})
        for part, name in enumerate(("train", "validation", "test")):
            own = rows.where(F.col("part") == part).select("user", "item", "rating", *["reviewText"][: part == 0])
            own = own.repartition(F.hash("user", "item")).sortWithinPartitions(F.xxhash64("user", "item"))
            if part == 0:
                own = own.withColumn("tokens", encode("reviewText")).drop("reviewText")
            own.write.parquet(f"{out}/{name}", "overwrite")
        histories = rows.groupBy("user").agg(F.sort_array(F.collect_list(F.struct("item", "rating", "part"))))
        histories.toDF("user", "had").write.parquet(f"{out}/histories", "overwrite")
        for side, labels in zip(("user", "item"), indexer.labelsArray, strict=True):
            ids = spark.createDataFrame(list(enumerate(labels)), f"{side} int, {side}_id string")
            ids.write.parquet(f"{out}/{side}s", "overwrite")
        spark.createDataFrame(vocabulary, counts.schema).write.parquet(f"{out}/vocabulary", "overwrite")


def run(folder, reviews, gzip, repeats):
    source = folder / f"reviews-{reviews}.json{'.gz' * gzip}"
    if not source.exists():
        sdnet.synth(source, reviews=reviews)
    sdnet.synth(few := folder / "few.json", reviews=10_000, overwrite=True)
    command("prepare", few, "--out", folder / "dataset", "--overwrite")
    runs = [command("prepare", source, "--out", folder / "dataset", "--overwrite") for _ in range(repeats)]
    plain = f"from benchmarks.prepare import plain_job; plain_job({str(source)!r}, {str(folder / 'plain')!r})"
    baseline = seconds(lambda: subprocess.run([sys.executable, "-c", plain], check=True, stdout=sys.stderr))
    taken, summary = statistics.median(own["seconds"] for own in runs), sdnet.info(folder / "dataset")
    tables = ("train", "validation", "test", "users", "items", "vocabulary")
    return {
        "reviews": reviews,
        "input": {"name": source.name, "bytes": source.stat().st_size},
        "method": f"sdnet: median of {repeats}, after a warm-up on 10,000 reviews; plain PySpark: timed once",
        "seconds": {"sdnet": taken, "plain PySpark": round(baseline, 1)},
        "speed_up": round(baseline / taken, 2),
        "sdnet runs": runs,
        "rows": {name: [summary[name], ds.dataset(folder / "plain" / name).count_rows()] for name in tables},
        "fingerprint": summary["fingerprint"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--reviews", type=int, default=2_000_000)
    parser.add_argument("--gzip", action="store_true", help="one gzipped file, not one plain file")
    parser.add_argument("--repeats", type=int, default=5)
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as scratch:
        report(run(**options | {"folder": (options["folder"] or Path(scratch)).resolve()}))
