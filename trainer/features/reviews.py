"""Reads the reviews that a fit may use, and averages a vector for each review by user or by item."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from sdnet_core.formats.model import Side
from sdnet_core.pairs import PairSet, pair_keys
from trainer.data.batches import InteractionLoader
from trainer.features.settings import TextSettings
from trainer.features.store import FeatureStore

_READ_ROWS = 16_384
_SHUFFLED_ROWS = 2048  # stored rows are in random order, so those of one run have nothing in common
_SUMMED_VALUES = 1 << 27  # float32 sums held at once; more ids than that take another pass over the reviews

Pairs = tuple[NDArray[Any], NDArray[Any]]
"""User numbers and item numbers."""


@dataclass(frozen=True)
class ReviewChunk:
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    rating: NDArray[np.float32]
    row: NDArray[np.int64]
    tokens: pa.ChunkedArray

    def ids(self, side: Side) -> NDArray[np.int32]:
        return self.user if side == "users" else self.item

    def filter(self, is_kept: NDArray[np.bool_]) -> Self:
        user, item, rating, row = self.user[is_kept], self.item[is_kept], self.rating[is_kept], self.row[is_kept]
        return type(self)(user, item, rating, row, self.tokens.filter(is_kept))


class ReviewVectors(NamedTuple):
    """A way to turn each review into a vector."""

    name: str
    key: Any
    """All that the vectors depend on, for the feature store."""
    width: int
    of: Callable[[ReviewChunk], tuple[NDArray[np.float32], NDArray[np.bool_]]]
    """Gives the vectors, [rows, width], and whether each row has a review. A row with none has zeros."""
    is_costly: bool = False
    """Whether they take far longer than reading the reviews does, so that every worker should take some ids."""


class Means(NamedTuple):
    """`means * counts[:, None]` are the sums, which float16 could not hold for a popular item."""

    means: NDArray[np.float16]
    """[ids, width], zero for an id with no review."""
    counts: NDArray[np.int32]


class Reviews:
    """The rows of `splits` in stored order. Only a final fit reads held-out text."""

    def __init__(self, store: FeatureStore, settings: TextSettings, splits: Sequence[str]) -> None:
        self.store, self.splits, self._settings = store, splits, settings
        self.splits_with_text = list(splits) if "test" in splits else ["train"]
        has_tokens = settings.reads_text and settings.teacher != "vectors"
        self._rows = InteractionLoader(store.dataset, splits, store.runtime, settings.max_tokens * has_tokens)
        self.count = self._rows.count
        self.key = [list(splits), has_tokens and settings.max_tokens, settings.shuffle_reviews]

    def chunks(self, most_rows: int | None = None) -> Iterator[ReviewChunk]:
        """The stored order is random, so the first `most_rows` are a sample."""
        stop = min(self.count, most_rows or self.count)
        for start in range(0, stop, _READ_ROWS):
            table = self._rows.read(start, start + _READ_ROWS)
            user, item, rating, row = (table[name].to_numpy() for name in ("user", "item", "rating", "row"))
            tokens = table["tokens"]
            if self._settings.shuffle_reviews:
                tokens = tokens.take(self.review_rows(row) - start)
            is_kept = row < stop
            chunk = ReviewChunk(user, item, rating, row, tokens)
            yield chunk if is_kept.all() else chunk.filter(is_kept)

    def review_rows(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """The row whose review each of these rows gets: itself, except under `shuffle_reviews`."""
        if not self._settings.shuffle_reviews:
            return rows
        starts, shuffled = rows - rows % _SHUFFLED_ROWS, rows.copy()
        for start in np.unique(starts).tolist():
            order = np.random.default_rng(start).permutation(min(_SHUFFLED_ROWS, self.count - start))
            shuffled[starts == start] = start + order[rows[starts == start] - start]
        return shuffled

    def means(self, side: Side, vectors: ReviewVectors, without: Pairs | None = None) -> Means:
        """Each id's rows are summed in stored order by one worker, so any number of workers gives the same sums.

        The reviews of the pairs in `without` are taken off the means of all reviews, since they are the fewer.
        """
        whole = self.means(side, vectors) if without else None
        left_out = PairSet(np.unique(pair_keys(*without))) if without else PairSet()

        def compute(ids: range) -> dict[str, NDArray[Any]]:
            sums, counts, sign = np.zeros((len(ids), vectors.width), np.float32), np.zeros(len(ids), np.int32), 1
            if whole:
                counts[:], sums[:], sign = whole.counts[ids.start : ids.stop], whole.means[ids.start : ids.stop], -1
                sums *= counts[:, None]
            for chunk in self.chunks():
                is_own = (chunk.ids(side) >= ids.start) & (chunk.ids(side) < ids.stop)
                own = chunk.filter(is_own & left_out.contains(chunk.user, chunk.item) if whole else is_own)
                (values, has_review), places = vectors.of(own), own.ids(side).astype(np.int64) - ids.start
                torch.from_numpy(sums).index_add_(0, torch.from_numpy(places), torch.from_numpy(values), alpha=sign)
                np.add.at(counts, places, sign * has_review.astype(np.int32))
            sums[counts == 0] = 0
            means = torch.from_numpy(sums).div_(torch.from_numpy(counts.clip(min=1))[:, None])
            return {"means": means.half().numpy(), "counts": counts}

        store, key = self.store, [self.key, vectors.key, vectors.width, left_out.keys]
        count, chunk_rows = store.dataset.manifest.rows(side), _SUMMED_VALUES // max(1, vectors.width)
        if vectors.is_costly:
            chunk_rows = min(chunk_rows, math.ceil(count / store.runtime.workers))
        return Means(**store.by_rows(f"{side}-{vectors.name}", key, count, chunk_rows, compute))


def find(ascending: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """The place of each key in `ascending`, or -1."""
    if not len(ascending):
        return np.full(len(keys), -1)
    places = ascending.searchsorted(keys).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == keys, places, -1)
