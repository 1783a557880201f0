"""The scoring arithmetic, compiled by numba.

Every kernel sums in float32 and in one order: the item's bias, the products from first to last, the user's bias,
and then the sparse products' own sum. So a pair has the same score, to the bit, whichever kernel computes it.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from sdnet_core.jit import compiled
from sdnet_core.scoring.simd import BLOCK, TILE, multiply_add, score_block, score_one

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Sparse = tuple[Ints, NDArray[np.uint32], Floats]
"""Compressed rows: offsets, ascending columns, and values."""

NO_ITEM = np.iinfo(np.int32).max
_USER_GROUP = 16 * BLOCK  # users that share a tile while it is in the cache
_TILES_PER_CHECK = 4


class Rules(NamedTuple):
    """Which items each user's list may hold. An empty array sets no rule."""

    known_offsets: Ints
    known: Ints
    """User n's items, ascending, are `known[known_offsets[n]:known_offsets[n + 1]]`."""
    is_allowed: NDArray[np.bool_]
    rating_users: Floats
    rating_items: Floats
    """The rating head's rows, from item `first_item` on."""
    first_item: int
    least_rating: float
    tie_mixer: int
    """Ties go to the lower `item * tie_mixer` modulo 2 ** 32."""


class Shortlists(NamedTuple):
    """For some users, the items that score most, whatever the rules."""

    users: NDArray[np.int64]
    scores: Floats
    """[users, length], descending."""
    items: Ints
    """Counted from the rules' first item."""
    ceilings: Floats
    """No item off the list scores more. Minus infinity if there is none."""


@compiled(inline="always")
def _pair_score(users: Floats, user: int, items: Floats, item: int) -> float:
    total = items[item, 0]
    for k in range(1, users.shape[1]):
        total = multiply_add(users[user, k], items[item, k], total)
    return total + users[user, 0]  # type: ignore[no-any-return]


@compiled()
def pair_scores(users: Floats, user_of: Ints, items: Floats, item_of: Ints) -> Floats:
    """users [U, 1 + K], items [I, 1 + K], and each pair's row in them -> [pairs]."""
    scores = np.empty(len(user_of), np.float32)
    for n in range(len(scores)):
        scores[n] = _pair_score(users, user_of[n], items, item_of[n])
    return scores


@compiled()
def all_scores(users: Floats, tiles: Floats, tile_items: Ints, count: int) -> Floats:
    """users [U, 1 + K] against `count` items in tiles [T, 1 + K, TILE] -> [U, count]."""
    every, chosen = np.empty((len(users), count), np.float32), np.arange(len(users))
    scores, hits = np.empty((BLOCK, TILE), np.float32), np.empty(BLOCK, np.uint64)
    at = 0
    while at < len(users):
        size = BLOCK if at + BLOCK <= len(users) else 1
        for t in range(len(tiles)):
            if size == 1:
                score_one(users, chosen, at, tiles, t, users, scores, hits)
            else:
                score_block(users, chosen, at, tiles, t, users, scores, hits)
            for n in range(size):
                for j in range(min(TILE, count - t * TILE)):
                    every[at + n, tile_items[t, j]] = scores[n, j]
        at += size
    return every


@compiled(inline="always")
def _entries(rows: Sparse, row: int) -> range:
    """Unsigned, as the columns are: numba would test each signed index for being negative."""
    return range(np.uint64(rows[0][row]), np.uint64(rows[0][row + 1]))


@compiled()
def add_sparse_pairs(scores: Floats, users: Sparse, user_of: Ints, items: Sparse, item_of: Ints, width: int) -> None:
    """Each user is spread over all `width` words once, for all their pairs."""
    (_, user_words, user_values), (_, item_words, item_values) = users, items
    spread, user = np.zeros(width, np.float32), 0
    for at, n in enumerate(np.argsort(user_of, kind="mergesort")):
        if at == 0 or user_of[n] != user:
            for entry in _entries(users, user):
                spread[user_words[entry]] = 0
            user = user_of[n]
            for entry in _entries(users, user):
                spread[user_words[entry]] = user_values[entry]
        if len(_entries(users, user)):
            total = np.float32(0)
            for entry in _entries(items, item_of[n]):
                total += spread[item_words[entry]] * item_values[entry]
            scores[n] += total


@compiled()
def add_sparse_rows(scores: Floats, users: Sparse, postings: Sparse) -> None:
    """`postings` is words x items."""
    (_, user_words, user_values), (_, word_items, word_values) = users, postings
    totals = np.empty(scores.shape[1], np.float32)
    for u in range(len(scores)):
        totals[:] = 0
        for entry in _entries(users, u):
            value = user_values[entry]
            for posting in _entries(postings, user_words[entry]):
                totals[word_items[posting]] += value * word_values[posting]
        for item in range(len(totals)):
            scores[u, item] += totals[item]


@compiled(inline="always")
def _bisect(ascending: Ints, low: int, high: int, value: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if ascending[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@compiled()
def _is_worse(score: float, item: int, other_score: float, other_item: int, mixer: int) -> bool:
    if score == other_score:
        return (item * mixer) & 0xFFFFFFFF > (other_item * mixer) & 0xFFFFFFFF
    return score < other_score


@compiled(_nrt=False)
def _replace_worst(scores: Floats, items: Ints, u: int, size: int, score: float, item: int, mixer: int) -> None:
    """In user u's heap of `size` entries, with the worst at its root."""
    at = 0
    while 2 * at + 1 < size:
        child, other = 2 * at + 1, min(2 * at + 2, size - 1)
        if _is_worse(scores[u, other], items[u, other], scores[u, child], items[u, child], mixer):
            child = other
        if not _is_worse(scores[u, child], items[u, child], score, item, mixer):
            break
        scores[u, at], items[u, at] = scores[u, child], items[u, child]
        at = child
    scores[u, at], items[u, at] = score, item


@compiled(_nrt=False)  # it allocates nothing, and counting its arrays' references would cost more than its work
def _offer(u: int, within: int, score: float, rules: Rules, best_scores: Floats, best_items: Ints) -> None:
    item = rules.first_item + within
    if not _is_worse(best_scores[u, 0], best_items[u, 0], score, item, rules.tie_mixer):
        return
    if len(rules.is_allowed) and not rules.is_allowed[item]:
        return
    at = _bisect(rules.known, rules.known_offsets[u], rules.known_offsets[u + 1], item)
    if at < rules.known_offsets[u + 1] and rules.known[at] == item:
        return
    if len(rules.rating_users) and _pair_score(rules.rating_users, u, rules.rating_items, within) < rules.least_rating:
        return
    _replace_worst(best_scores, best_items, u, best_scores.shape[1], score, item, rules.tie_mixer)


@compiled(_nrt=False)
def _offer_hits(
    u: int,
    bits: np.uint64,
    scores: Floats,
    row: int,
    items: Ints,
    t: int,
    rules: Rules,
    best_scores: Floats,
    best_items: Ints,
) -> None:
    while bits:
        j = trailing_zeros(bits)
        bits &= bits - np.uint64(1)
        if items[t, j] != NO_ITEM:
            _offer(u, items[t, j], scores[row, j], rules, best_scores, best_items)


@compiled()
def offer_scores(scores: Floats, which: NDArray[np.int64], rules: Rules, best_scores: Floats, best_items: Ints) -> None:
    """Offer scores [users, items] to these users' heaps, [U, k]."""
    for n, u in enumerate(which):
        for item in range(scores.shape[1]):
            if scores[n, item] >= best_scores[u, 0]:
                _offer(u, item, scores[n, item], rules, best_scores, best_items)


@compiled()
def offer_tiles(
    users: Floats,
    which: NDArray[np.int64],
    tiles: Floats,
    tile_items: Ints,
    bounds: NDArray[np.float64],
    rules: Rules,
    best_scores: Floats,
    best_items: Ints,
) -> None:
    """Offer items to the heaps of the users in `which`.

    tiles is [T, 1 + K, TILE]. bounds [T, 3] holds, over tile t and all later ones, the largest bias, factor
    norm and absolute bias. By Cauchy-Schwarz a user is done once those cannot reach their k-th best.
    """
    scores, hits = np.empty((BLOCK, TILE), np.float32), np.empty(BLOCK, np.uint64)
    norms, chosen = np.empty(_USER_GROUP), np.empty(_USER_GROUP, np.int64)
    rounding = (users.shape[1] + 2) * 2.0**-23
    for first in range(0, len(which), _USER_GROUP):
        count = min(_USER_GROUP, len(which) - first)
        for n in range(count):
            square, chosen[n] = 0.0, which[first + n]
            for k in range(1, users.shape[1]):
                square += np.float64(users[chosen[n], k]) ** 2
            norms[n] = np.sqrt(square)
        for t in range(len(tiles)):
            if t % _TILES_PER_CHECK == 0:
                before, count = count, 0
                for n in range(before):
                    u = chosen[n]
                    bias, reach = users[u, 0], norms[n] * bounds[t, 1]
                    most = bias + bounds[t, 0] + reach + rounding * (abs(bias) + bounds[t, 2] + reach)
                    chosen[count], norms[count] = u, norms[n]
                    count += most >= best_scores[u, 0]
                if count == 0:
                    break
            at = 0
            while at < count:
                size = BLOCK if at + BLOCK <= count else 1
                if size == 1:
                    is_hit = score_one(users, chosen, at, tiles, t, best_scores, scores, hits)
                else:
                    is_hit = score_block(users, chosen, at, tiles, t, best_scores, scores, hits)
                for n in range(size if is_hit else 0):
                    if hits[n]:
                        _offer_hits(chosen[at + n], hits[n], scores, n, tile_items, t, rules, best_scores, best_items)
                at += size


@compiled()
def offer_shortlists(
    lists: Shortlists, rules: Rules, best_scores: Floats, best_items: Ints, is_short: NDArray[np.bool_]
) -> None:
    """Where an item off the shortlist could still enter the heap, leave that as it was, and set `is_short`."""
    scores_before, items_before = np.empty(best_scores.shape[1], np.float32), np.empty(best_scores.shape[1], np.int32)
    for n, u in enumerate(lists.users):
        for at in range(len(scores_before)):
            scores_before[at], items_before[at] = best_scores[u, at], best_items[u, at]
        for at in range(lists.scores.shape[1]):
            if lists.scores[n, at] < best_scores[u, 0]:
                break
            _offer(u, lists.items[n, at], lists.scores[n, at], rules, best_scores, best_items)
        is_short[n] = not (lists.ceilings[n] < best_scores[u, 0] or lists.ceilings[n] == -np.inf)
        for at in range(len(scores_before) if is_short[n] else 0):
            best_scores[u, at], best_items[u, at] = scores_before[at], items_before[at]


@compiled()
def sort_heaps(scores: Floats, items: Ints, mixer: int) -> None:
    """Turn each heap into a list, best first."""
    for u in range(len(scores)):
        for size in range(scores.shape[1] - 1, 0, -1):
            score, item = scores[u, size], items[u, size]
            scores[u, size], items[u, size] = scores[u, 0], items[u, 0]
            _replace_worst(scores, items, u, size, score, item, mixer)
