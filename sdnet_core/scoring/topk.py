"""Exact top-K over items that arrive a part at a time. The score matrix is never held."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdnet_core.scoring import shortlist
from sdnet_core.scoring.heaps import (
    PartLimits,
    Shortlists,
    offer_pairs,
    offer_scores,
    offer_shortlists,
    offer_tiles,
    sort_heaps,
)
from sdnet_core.scoring.kernels import NO_ITEM, Floats, Ints
from sdnet_core.scoring.rows import HeadRows, ItemPart, pair_scores, read_only
from sdnet_core.scoring.user_items import take_ranges

_USERS_PER_TASK, _SCORED_USERS_PER_TASK, _LISTS_PER_TASK = 384, 24, 4096
_HASH = 0x9E3779B1
_NO_ROWS, _NO_GROUPS = np.empty((0, 1), np.float32), np.empty((0, 0), np.int32)


class ItemLists(NamedTuple):
    """User n's items are `items[offsets[n]:offsets[n + 1]]`: distinct, and ascending."""

    offsets: NDArray[np.integer]
    items: NDArray[np.integer]

    @classmethod
    def of_pairs(cls, rows: NDArray[np.integer], items: NDArray[np.integer], users: int) -> "ItemLists":
        """From pairs in any order, with repeats. A negative item is one that the model lacks, and is dropped."""
        keys = np.unique((rows.astype(np.int64) << 32 | items)[items >= 0])
        return cls(keys.searchsorted(np.arange(users + 1) << 32), keys.astype(np.int32))

    @classmethod
    def empty(cls, users: int) -> "ItemLists":
        return cls(np.zeros(users + 1, np.int32), np.zeros(0, np.int32))

    @property
    def rows(self) -> NDArray[np.int64]:
        """The user of each entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def take(self, users: NDArray[np.integer]) -> "ItemLists":
        offsets, entries = take_ranges(self.offsets, users)
        return ItemLists(offsets, self.items[entries])

    def with_pairs(self, rows: NDArray[np.integer], items: NDArray[np.integer]) -> "ItemLists":
        if not len(items):
            return self
        return self.of_pairs(np.append(self.rows, rows), np.append(self.items, items), len(self.offsets) - 1)


@dataclass(frozen=True)
class MinRating:
    """Only items whose predicted rating reaches `rating`. `users` has the rating head's rows."""

    rating: float
    users: Floats
    items: Callable[[int], Floats]
    """The rating head's rows for the part that starts at this item."""


@dataclass(frozen=True)
class Limits:
    """What lists may hold. User n's list leaves out `known[offsets[n]:offsets[n + 1]]`, which are ascending."""

    offsets: NDArray[np.integer]
    known: NDArray[np.integer]
    is_allowed: NDArray[np.bool_] | None = None
    min_rating: MinRating | None = None
    hash_ties: bool = False
    """Break ties by a hash of the item's number. Evaluation does, since the order of ids may hint at the answer."""
    candidates: ItemLists | None = None
    """If given, only these items are scored."""
    item_groups: Ints | None = None
    full_groups: Ints | None = None
    """For caps: an item is left out if any of its groups is full for the user. `PartLimits` has their shapes."""

    @property
    def tie_mixer(self) -> int:
        return _HASH if self.hash_ties else 1

    def take(self, users: NDArray[np.integer]) -> "Limits":
        """The limits of these users alone."""
        offsets, known = ItemLists(self.offsets, self.known).take(users)
        return replace(
            self,
            offsets=offsets,
            known=known,
            min_rating=self.min_rating and replace(self.min_rating, users=self.min_rating.users[users]),
            candidates=self.candidates and self.candidates.take(users),
            full_groups=None if self.full_groups is None else self.full_groups[users],
        )

    def for_parts(self, firsts: Sequence[int]) -> PartLimits:
        """For the parts that start at these items."""
        gate = self.min_rating
        pieces = [gate.items(first) for first in firsts] if gate else [_NO_ROWS]
        return PartLimits(
            self.offsets.astype(np.int32),
            self.known.astype(np.int32),
            np.empty(0, bool) if self.is_allowed is None else self.is_allowed,
            gate.users if gate else _NO_ROWS,
            read_only(pieces[0] if len(pieces) == 1 else np.concatenate(pieces)),
            firsts[0],
            gate.rating if gate else 0.0,
            self.tie_mixer,
            _NO_GROUPS if self.item_groups is None else self.item_groups,
            _NO_GROUPS if self.full_groups is None else self.full_groups,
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
        """Score every item of the part for the users in `which`, and keep those that beat their k-th best."""
        limits = self._limits.for_parts([part.first])
        if len(which) and shortlist.is_worthwhile(part, len(which), self._best[0].shape[1]):
            which = self._offer_shortlisted(part, which, limits)

        def offer(some: slice) -> None:
            if part.is_plain:
                offer_tiles(self._users.dense, which[some], *part.tiles, limits, *self._best)
            else:
                offer_scores(part.scores(self._users[which[some]]), which[some], limits, *self._best)

        self._in_threads(offer, len(which), _USERS_PER_TASK if part.is_plain else _SCORED_USERS_PER_TASK)

    def _offer_shortlisted(self, part: ItemPart, which: NDArray[np.int64], limits: PartLimits) -> NDArray[np.int64]:
        """Returns the users for whom the part must still be scored in full."""
        left = []

        def offer(some: slice) -> None:
            left.append(shortlist.offer_shortlisted(self._users.dense, which[some], part, limits, *self._best))

        self._in_threads(offer, len(which), _USERS_PER_TASK)
        return np.concatenate(left)

    def offer_candidates(self, part: ItemPart, candidates: ItemLists) -> None:
        """Score the candidates that are in this part, each for its own user."""
        is_here = (candidates.items >= part.first) & (candidates.items < part.first + len(part.rows))
        user_of, item_of = candidates.rows[is_here].astype(np.int32), candidates.items[is_here] - part.first
        scores = pair_scores(self._users, user_of, part.rows, item_of, part.network)
        offer_pairs(scores, user_of, item_of, self._limits.for_parts([part.first]), *self._best)

    def offer_scores(self, scores: Floats, first: int) -> None:
        """Scores that the caller has computed, [users, items], for the items from number `first`."""
        offer_scores(scores, self.everyone, self._limits.for_parts([first]), *self._best)

    def offer_shortlists(self, lists: Shortlists, limits: PartLimits) -> NDArray[np.int64]:
        """Offer a GPU's shortlists. Returns the users whose shortlist was too short, and leaves their heaps alone."""
        is_short = np.empty(len(lists.users), bool)

        def offer(some: slice) -> None:
            offer_shortlists(Shortlists._make(column[some] for column in lists), limits, *self._best, is_short[some])

        self._in_threads(offer, len(is_short), _LISTS_PER_TASK)
        return lists.users[is_short]

    def lists(self) -> tuple[Floats, Ints]:
        """Scores and items, [users, k], best first. Short lists end in `NO_ITEM`."""
        scores, items = self._best
        mixer, step = self._limits.tie_mixer, max(1, 16 * _LISTS_PER_TASK // max(16, scores.shape[1]))
        self._in_threads(lambda some: sort_heaps(scores[some], items[some], mixer), len(scores), step)
        return scores, items

    def _in_threads(self, work: Callable[[slice], None], count: int, step: int) -> None:
        """In tasks of at most `step` users. If there are several, each thread gets as many."""
        pieces = 1 if count <= step else self._threads * math.ceil(count / step / self._threads)
        step = max(1, math.ceil(count / pieces))
        tasks = [slice(start, start + step) for start in range(0, count, step)]
        if self._threads == 1 or len(tasks) < 2:
            list(map(work, tasks))
        else:
            work(slice(0))  # lays a part out once, before threads ask for it
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(work, tasks))


def top_k(users: HeadRows, limits: Limits, parts: Iterable[ItemPart], k: int, threads: int = 1) -> tuple[Floats, Ints]:
    """Scores and item numbers, [users, k], best first. A list with fewer than k items ends in `NO_ITEM`."""
    heaps = Heaps(users, limits, k, threads)
    for part in parts:
        if limits.candidates is None:
            heaps.offer(part, heaps.everyone)
        else:
            heaps.offer_candidates(part, limits.candidates)
    return heaps.lists()


def merged(lists: Iterable[tuple[Floats, Ints]], limits: Limits) -> tuple[Floats, Ints]:
    """The top-K of several results of `top_k` over different items."""
    every_scores, every_items = zip(*lists, strict=True)
    scores, items = np.hstack(every_scores), np.hstack(every_items)
    best = np.lexsort((items.astype(np.uint32) * np.uint32(limits.tie_mixer), -scores))[:, : every_items[0].shape[1]]
    return np.take_along_axis(scores, best, 1), np.take_along_axis(items, best, 1)
