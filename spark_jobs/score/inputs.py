"""The user's tables of users, items and pairs, as the scoring job needs them."""

import functools
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sdnet_core.formats.model import ID_COLUMNS, Side, StoredModel
from sdnet_core.process.console import say
from sdnet_core.scoring.side import UNKNOWN, SideReader
from spark_jobs.frames.batches import Tables, collected, read_by_tasks
from spark_jobs.frames.order import key_ranges, numbered
from spark_jobs.frames.partitions import ID_BYTES, Cache, Measured, joined, partitions_for
from spark_jobs.frames.parts import Parts
from spark_jobs.readers.bad_rows import count_bad_rows, good_rows
from spark_jobs.score.blocks import PER_USER
from spark_jobs.score.request import Request

_MASKS = 16


def read_ids(spark: SparkSession, request: Request, name: str, cache: Cache) -> Measured:
    """No row may be bad: dropping one would change the result unseen."""
    source = request.tables[name]
    rows = cache(source.rows(spark))
    count, _ = count_bad_rows(rows, 0, f"Mend the table of --{name}.")
    ids = good_rows(rows).select(*(f"{role}_id" for role in source.kind.required))
    return Measured(ids, count, count * len(source.kind.required) * ID_BYTES)


def pairs_to_score(spark: SparkSession, request: Request, size: int, cache: Cache) -> tuple[Parts, int]:
    """Blocks of about `size` pairs, in the order of their ids; and the number of blocks."""
    pairs = read_ids(spark, request, "pairs", cache)
    block, count = key_ranges(pairs.frame, ["user_id", "item_id"], pairs.count, size)
    return Parts.of(count, (pairs.frame, block)), count


def users_to_score(spark: SparkSession, request: Request, size: int, cache: Cache) -> tuple[Parts, int]:
    """Blocks of `size` users, in the order of their ids; and the number of users.

    A block has a table of user_id and position, and one of position and item_id for each of `PER_USER` that was given.
    """
    pairs = {name: read_ids(spark, request, name, cache) for name in PER_USER if name in request.tables}
    if "users" in request.tables:
        users = read_ids(spark, request, "users", cache).frame.distinct()
    elif "candidates" in pairs:
        users = pairs["candidates"].frame.select("user_id").distinct()
    else:
        model, parts = request.model, request.model.manifest.tables["users"]
        schema = pa.schema({"user_id": pa.string()})
        users = read_by_tasks(spark, parts, len(parts), lambda part: [model.read_part(part, ["user_id"])], schema)
    count = (users := cache(users)).count()
    partitions = partitions_for(spark, count * ID_BYTES)
    users = numbered(users, ["user_id"], "position", count, partitions)
    users = cache(users) if pairs else users
    entries = (joined(own.frame, users, ["user_id"], max(partitions, own.partitions)) for own in pairs.values())
    tables, block = [users, *(rows.drop("user_id") for rows in entries)], F.floor(F.col("position") / size)
    return Parts.of(math.ceil(count / size), *((rows, block) for rows in tables)), count


def id_masks(spark: SparkSession, request: Request, cache: Cache) -> dict[str, bytes]:
    """For each table that is a set of ids, a bit for each of the model's. Executors look the ids up."""
    sides: dict[str, Side] = {"allow": "items", "block": "items", "items": "items"}
    if request.settings.best_users:
        sides["users"] = "users"
    masks = {}
    for name in sorted(request.tables.keys() & sides.keys()):
        ids = read_ids(spark, request, name, cache)
        # Sorted, so that a batch looks into few of the model's parts.
        ordered = ids.frame.repartition(min(_MASKS, ids.partitions)).sortWithinPartitions(ID_COLUMNS[sides[name]])
        mask = functools.partial(_mask, request.model, sides[name])
        bits, unknown = zip(*(collected(ordered, mask) or mask(iter([]))), strict=True)
        masks[name] = bytes(np.bitwise_or.reduce(bits))
        if sum(unknown):
            say(f"{sum(unknown):,} {sides[name]} of --{name} are not in the model.")
    return masks


def _mask(model: StoredModel, side: Side, batches: Tables) -> Iterator[tuple[NDArray[np.uint8], int]]:
    """One partition's bits, and how many of its ids the model lacks."""
    reader, unknown = SideReader(model, side, cached_parts=64), 0
    holds = np.zeros(reader.count, bool)
    for rows in batches:
        numbers = reader.find(rows[ID_COLUMNS[side]].combine_chunks())
        holds[numbers[numbers != UNKNOWN]] = True
        unknown += int((numbers == UNKNOWN).sum())
    yield np.packbits(holds), unknown
