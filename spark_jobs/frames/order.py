"""Numbers rows in the order of their keys. The driver sees a sample of keys, and a total for each range of them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from spark_jobs.frames.partitions import partitioned

_MOST_RANGES, _SAMPLED_KEYS = 256, 64  # the keys are for each range


def numbered(
    frame: DataFrame, keys: list[str], name: str, count: int, partitions: int, weight: str | None = None
) -> DataFrame:
    """Adds the column `name`: how many of the `count` rows come before each, or else the total of their `weight`.

    A window over all rows would run in one task, so it runs over ranges of keys. Their bounds are literals, and
    therefore stay the same when Spark computes the result again; those of `repartitionByRange` may not.
    """
    amount, bounds = F.col(weight) if weight else F.lit(1), _bounds(frame, keys, count, min(partitions, _MOST_RANGES))
    # Keys are never null. A constant would do as well, but Spark warns of a window that has one partition.
    frame = frame.withColumn("key_range", _range_of(keys, bounds, 0) if bounds else F.isnull(keys[0]).cast("int"))
    window = Window.partitionBy("key_range").orderBy(*keys).rowsBetween(Window.unboundedPreceding, Window.currentRow)
    before = F.sum(amount).over(window) - amount
    if bounds:
        totals = {row[0]: row[1] for row in frame.groupBy("key_range").agg(F.sum(amount)).collect()}
        starts = itertools.accumulate((totals.get(n, 0) for n in range(len(bounds))), initial=0)
        before += F.array(*map(F.lit, starts))[F.col("key_range")]
    return partitioned(frame, len(bounds) + 1, "key_range").withColumn(name, before).drop("key_range")


def key_ranges(frame: DataFrame, keys: list[str], count: int, size: int) -> tuple[Column, int]:
    """Cuts `count` rows into ranges of keys, of about `size` rows. Gives each row's range, and the number of ranges.

    It sorts nothing. The sample is drawn by the keys' hash, so the same rows give the same ranges in any partitions.
    """
    is_drawn = F.pmod(F.xxhash64(*keys), F.lit(max(1, size // _SAMPLED_KEYS))) == 0
    bounds = _quantiles(frame.select(*keys).where(is_drawn).distinct(), math.ceil(count / size)) if count > size else []
    return _range_of(keys, bounds, 0), len(bounds) + 1


def _bounds(frame: DataFrame, keys: list[str], count: int, ranges: int) -> list[tuple[Any, ...]]:
    if ranges == 1 or not count:
        return []
    return _quantiles(frame.select(*keys).sample(min(1.0, ranges * _SAMPLED_KEYS / count), 0), ranges)


def _quantiles(keys: DataFrame, ranges: int) -> list[tuple[Any, ...]]:
    """The first key of each range but the first. Python orders text as Spark does, by code point."""
    sample = sorted(map(tuple, keys.collect()))
    return sorted({sample[len(sample) * n // ranges] for n in range(1, ranges) if sample})


def _range_of(keys: list[str], bounds: Sequence[tuple[Any, ...]], first: int) -> Column:
    """A binary search among the bounds."""
    if not bounds:
        return F.lit(first)
    middle = len(bounds) // 2
    below, above = _range_of(keys, bounds[:middle], first), _range_of(keys, bounds[middle + 1 :], first + middle + 1)
    return F.when(_is_before(keys, bounds[middle]), below).otherwise(above)


def _is_before(keys: list[str], bound: tuple[Any, ...]) -> Column:
    key, value = F.col(keys[0]), F.lit(bound[0])
    return (key < value) | ((key == value) & _is_before(keys[1:], bound[1:])) if keys[1:] else key < value
