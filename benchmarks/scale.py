"""`sdnet synth` data through prepare, one epoch, and top-10 for 5% of the users.

    python -m benchmarks.scale FOLDER [--reviews 1000000 10000000] [--workers 2]

FOLDER needs about 2.5 GB for each million reviews, with Spark's scratch files.
"""

import argparse
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import sdnet
from benchmarks.measure import command, report
from sdnet_core.formats.dataset import Dataset


def measure(folder, reviews, workers):
    raw, dataset, model, users = (folder / name for name in ("reviews.json.gz", "dataset", "model", "users.parquet"))
    if not raw.exists():
        sdnet.synth(raw, reviews=reviews)
    stages = {"prepare": command("prepare", raw, "--out", dataset, "--overwrite")}
    launch = ["--workers", workers] if workers else []
    shutil.rmtree(model, ignore_errors=True)  # --overwrite would keep the stored features
    stages["train"] = command("train", dataset, "--out", model, "--epochs", 1, *launch)
    stages["train"]["epoch_seconds"] = {
        head: fit["history"][0]["seconds"] for head, fit in sdnet.info(model)["training"].items()
    }
    stored = Dataset.open(dataset)
    pq.write_table(pa.concat_tables(part[::20] for part in stored.iter_table("users", ["user_id"])), users)
    stages["score"] = command(
        "score", model, "--out", folder / "scores", "--top-k", 10, "--users", users, "--overwrite"
    )
    sizes = {
        name: sum(f.stat().st_size for f in (folder / name).glob("data-*/**/part-*")) for name in ("dataset", "model")
    }
    return stages | {side: stored.manifest.rows(side) for side in ("users", "items")} | {"bytes": sizes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--reviews", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--workers", type=int, default=2, help="0 trains in one process")
    options = parser.parse_args()
    report({count: measure(options.folder / str(count), count, options.workers) for count in options.reviews})
