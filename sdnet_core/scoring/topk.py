"""Exact top-K over items that arrive a part at a time. The score matrix is never held."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sdnet_core.scoring.kernels import (
    NO_ITEM,
    Floats,
    Ints,
    Rules,
    Shortlists,
    offer_scores,
    offer_shortlists,
    offer_tiles,
    sort_heaps,
)
from sdnet_core.scoring.rows import HeadRows, ItemPart

_USERS_PER_TASK, _SCORED_USERS_PER_TASK, _LISTS_PER_TASK = 384, 24, 4096
_HASH = 0x9E3779B1
_NO_ROWS = np.empty((0, 1), np.float32)


@dataclass(frozen=True)
class LeastRating:
    rating: float
    users: Floats
    items: Callable[[int], Floats]
    """The rating head's rows for the part that starts at this item."""


@dataclass(frozen=True)
class Limits:
    """What lists may hold. User n's is without `known[offsets[n]:offsets[n + 1]]`, which are ascending."""

    offsets: NDArray[np.integer]
    known: NDArray[np.integer]
    is_allowed: NDArray[np.bool_] | None = None
    least: LeastRating | None = None
    hash_ties: bool = False
    """Ties go by a hash of the item, not to the lower one: for measuring, where ids may give the answer away."""

    @property
    def tie_mixer(self) -> int:
        return _HASH if self.hash_ties else 1

    def rules(self, firsts: Sequence[int]) -> Rules:
        """For the parts that start at these items. Arrays are copied: numba compiles again for a read-only one."""
        least = self.least
        return Rules(
            self.offsets.astype(np.int32),
            self.known.astype(np.int32),
            np.empty(0, bool) if self.is_allowed is None else self.is_allowed,
            least.users if least else _NO_ROWS,
            np.concatenate([least.items(first) for first in firsts]) if least else _NO_ROWS,
            firsts[0],
            least.rating if least else 0.0,
            self.tie_mixer,
        )


TopK = Callable[[HeadRows, Limits, Iterable[ItemPart], int], tuple[Floats, Ints]]
"""A top-K back end, with the arguments and result of `top_k`."""


class Heaps:
    """Each user's best `k` items so far. Threads work on different users."""

    def __init__(self, users: HeadRows, limits: Limits, k: int, threads: int) -> None:
        self._users, self._limits, self._threads = users, limits, threads
        self._best = np.full((len(users), k), -np.inf, np.float32), np.full((len(users), k), NO_ITEM, np.int32)
        self.everyone = np.arange(len(users))

    def offer(self, part: ItemPart, which: NDArray[np.int64]) -> None:
        """Every item of the part, to these users."""
        rules = self._limits.rules([part.first])

        def offer(some: slice) -> None:
            if part.is_plain:
                offer_tiles(self._users.dense, which[some], *part.tiles, rules, *self._best)
            else:
                offer_scores(part.scores(self._users[which[some]]), which[some], rules, *self._best)

        self._in_threads(offer, len(which), _USERS_PER_TASK if part.is_plain else _SCORED_USERS_PER_TASK)

    def offer_shortlists(self, lists: Shortlists, rules: Rules) -> NDArray[np.int64]:
        """Gives the users whose shortlist was too short. Their heaps are as they were."""
        is_short = np.empty(len(lists.users), bool)

        def offer(some: slice) -> None:
            offer_shortlists(Shortlists._make(column[some] for column in lists), rules, *self._best, is_short[some])

        self._in_threads(offer, len(is_short), _LISTS_PER_TASK)
        return lists.users[is_short]

    def lists(self) -> tuple[Floats, Ints]:
        """Scores and items, [users, k], best first. Short lists end in `NO_ITEM`."""
        scores, items = self._best
        mixer, step = self._limits.tie_mixer, max(1, 16 * _LISTS_PER_TASK // max(16, scores.shape[1]))
        self._in_threads(lambda some: sort_heaps(scores[some], items[some], mixer), len(scores), step)
        return scores, items

    def _in_threads(self, work: Callable[[slice], None], count: int, step: int) -> None:
        tasks = [slice(start, start + step) for start in range(0, count, step)]
        if self._threads == 1 or len(tasks) < 2:
            list(map(work, tasks))
        else:
            work(slice(0))  # lays a part out once, before threads ask for it
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(work, tasks))


def top_k(users: HeadRows, limits: Limits, parts: Iterable[ItemPart], k: int, threads: int = 1) -> tuple[Floats, Ints]:
    """As `Heaps.lists` gives them."""
    heaps = Heaps(users, limits, k, threads)
    for part in parts:
        heaps.offer(part, heaps.everyone)
    return heaps.lists()


def merged(lists: Iterable[tuple[Floats, Ints]], limits: Limits) -> tuple[Floats, Ints]:
    """The top-K of several results of `top_k` over different items."""
    every_scores, every_items = zip(*lists, strict=True)
    scores, items = np.hstack(every_scores), np.hstack(every_items)
    best = np.lexsort((items.astype(np.uint32) * np.uint32(limits.tie_mixer), -scores))[:, : every_items[0].shape[1]]
    return np.take_along_axis(scores, best, 1), np.take_along_axis(items, best, 1)
