"""The `score` job. Executors read the model and write the scores themselves; nothing is broadcast."""

import math
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sdnet_core.formats.scores import Scores, ScoresManifest, finish_staging, is_whole, publish, staging_folder
from sdnet_core.process.console import say
from sdnet_core.scoring.topk import TopK
from sdnet_core.storage.output import Output
from spark_jobs.frames.partitions import Cache, cores
from spark_jobs.frames.parts import Parts, run_on_parts
from spark_jobs.score.blocks import PER_USER, BlockScorer
from spark_jobs.score.files import BlockFiles, Receipt
from spark_jobs.score.inputs import id_masks, pairs_to_score, users_to_score
from spark_jobs.score.request import ITEM_MODES, Request


class ScoreJob:
    """To make one refuses what the model cannot do, and needs no Spark. `confirmed` allows a very large job."""

    def __init__(self, request: Request, rank: TopK, confirmed: bool) -> None:
        self._request, self._confirmed = request, confirmed
        per_user = [name for name in PER_USER if name in request.tables]
        self._scorer = BlockScorer(request.model, request.settings, request.rules, rank, per_user)
        self._empty = self._scorer.empty()
        if request.settings.all_pairs and "users" not in request.tables:
            request.announce_all_pairs(self._scorer.queries, confirmed)

    def write(self, spark: SparkSession, output: Output) -> Scores:
        request = self._request
        files = BlockFiles(staging_folder(output.location, request.fingerprint), request.version)
        if not is_whole(files.staging):
            with Cache() as cache:
                receipts = _write_blocks(*self._plan(spark, cache), files, output)
            receipts = receipts or [files.write(0, iter([self._empty]))]  # so that readers still find the columns
            manifest = ScoresManifest(
                source=request.fingerprint,
                settings=request.description,
                tables={"scores": sorted((receipt.part for receipt in receipts), key=lambda part: part.path)},
                unknown=sum(receipt.unknown for receipt in receipts),
                model=request.version,
            )
            finish_staging(output, files.staging, manifest)
        return publish(output, files.staging)

    def frame(self, spark: SparkSession) -> DataFrame:
        """The same rows, with a `model` column. They are scored at each action, as a DataFrame's are."""
        with Cache() as cache:
            scorer, work, _ = self._plan(spark, cache)
        scores = work.mapped(scorer.tables, self._empty.schema)
        return scores.withColumn("model", F.lit(self._request.version))

    def _plan(self, spark: SparkSession, cache: Cache) -> tuple[BlockScorer, Parts, int]:
        """The scorer, the rows of each block, and the number of blocks. A block is the same in every run."""
        request = self._request
        scorer = replace(self._scorer, masks=id_masks(spark, request, cache))
        size = scorer.size
        if request.settings.mode in ITEM_MODES or not request.tables.keys() & {"pairs", "users", *PER_USER}:
            count = math.ceil(scorer.queries / size)
            # A task reads the items once for all its blocks; four tasks a core even out their lengths.
            return scorer, Parts.numbers(spark, count, max(4 * cores(spark), count // 16) if count > 1 else 1), count
        # In id order, so that a block reads few of the model's user parts.
        if "pairs" in request.tables:
            return scorer, *pairs_to_score(spark, request, size, cache)
        blocks, users = users_to_score(spark, request, size, cache)
        if request.settings.all_pairs and "users" in request.tables:
            request.announce_all_pairs(users, self._confirmed)
        return scorer, blocks, math.ceil(users / size)


def _write_blocks(scorer: BlockScorer, work: Parts, count: int, files: BlockFiles, output: Output) -> list[Receipt]:
    if finished := files.finished(count):
        say(f"Resuming: {len(finished):,} of {count:,} blocks are already scored.")

    def task(number: int, *rows: pa.Table) -> Iterator[Receipt]:
        yield files.read_receipt(number) if number in finished else files.write(number, scorer.tables(number, *rows))

    return run_on_parts(work, output, task)
