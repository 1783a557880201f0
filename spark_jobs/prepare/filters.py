"""Which rows become interactions: one per user-item pair, within the k-core."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_jobs.tables.columns import coded, run_starts, with_columns
from spark_jobs.tables.order import Ranges
from spark_jobs.tables.rows import Rows


def latest_of_each_pair(rows: pa.Table) -> pa.Table:
    """One row a pair, with `overlaps` if it stood in more than one of the user's files.

    A pair that is in a training file stays there, so it is never evaluated as if unseen. Rows of the same
    time are told apart by `version`, a hash of their content. Those with no time sort last.
    """
    (_, user), (items, item) = coded(rows["user_id"]), coded(rows["item_id"])
    pair, part = user.astype(np.int64) * len(items) + item, rows["part"].to_numpy()
    choice = [("pair", "ascending"), ("part", "ascending"), ("time", "descending"), ("version", "descending")]
    order = pc.sort_indices(with_columns(rows, pair=pair), choice).to_numpy()
    starts = run_starts(pair[order])
    kept = order[starts]
    return with_columns(rows.take(kept), overlaps=np.maximum.reduceat(part[order], starts) != part[kept])


def k_core(pairs: Rows, count: int, k: int, users: Ranges, items: Ranges) -> tuple[Rows, int]:
    """Drop users and items with fewer than `k` pairs until none is left to drop. `count` is the rows.

    The pairs come, and go back, arranged by user.
    """
    while k > 1 and count:
        by_item = items.arrange(pairs.whole(functools.partial(_frequent, "user_id", k)))
        pairs = users.arrange(by_item.whole(functools.partial(_frequent, "item_id", k)))
        before, count = count, sum(pairs.counts())
        if count == before:
            break
    return pairs, count


def _frequent(side: str, k: int, pairs: pa.Table) -> pa.Table:
    _, code = coded(pairs[side])
    return pairs.filter(np.bincount(code)[code] >= k)
