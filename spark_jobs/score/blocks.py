"""The executors' side of scoring: a block of users, items or pairs becomes tables of scores."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdnet_core.formats.model import StoredModel
from sdnet_core.scoring.filters import IdSet
from sdnet_core.scoring.rules import Rules
from sdnet_core.scoring.scorer import Scorer
from sdnet_core.scoring.side import SideReader
from sdnet_core.scoring.topk import TopK
from sdnet_core.scoring.user_items import UserItems
from spark_jobs.columns import coded
from spark_jobs.score.request import ITEM_MODES, ScoreSettings

PER_USER = ("seen", "candidates")
"""The tables that give each user items of their own."""
_BLOCK_ROWS = 50_000_000  # output rows in a block, at most
_BLOCK_PAIRS = 2_000_000  # about this many of the user's own pairs make a block
_TABLE_BYTES = 128 << 20  # of each of the model's tables, in a task's memory
_LIST_ROWS = 1 << 21  # rows of lists held at once


@dataclass(frozen=True)
class BlockScorer:
    model: StoredModel
    settings: ScoreSettings
    rules: Rules
    rank: TopK
    per_user: Sequence[str]
    """Those of `PER_USER` that were given."""
    masks: Mapping[str, bytes] = field(default_factory=dict)
    """By option, a bit for each of the model's items, or for each user."""

    @functools.cached_property
    def _scorer(self) -> Scorer:
        manifest = self.model.manifest
        part_bytes = 4 * manifest.id_part_rows * max(head.width for head in manifest.heads.values())
        return Scorer(self.model, cached_parts=max(1, _TABLE_BYTES // part_bytes), rank=self.rank)

    @property
    def queries(self) -> int:
        """The number of users, or of items, that the model could make lists for."""
        return self.model.manifest.rows("items" if self.settings.mode in ITEM_MODES else "users")

    @property
    def size(self) -> int:
        """The pairs, users or items in a block."""
        if self.settings.mode == "pairs":
            return _BLOCK_PAIRS
        return max(1, min(self.settings.block_users, _BLOCK_ROWS // self._rows_each))

    @property
    def _rows_each(self) -> int:
        listed = self.model.manifest.rows("users" if self.settings.best_users else "items")
        return min(self.settings.k or listed, listed)

    def empty(self) -> pa.Table:
        """The output's columns, with no rows. To make it refuses any option that the model cannot apply."""
        nobody = pa.array([], pa.string())
        if self.settings.k:
            return self._lists(nobody, {})
        self._scorer.all_pairs(nobody, self.settings.by, **self._filters())
        pairs = self._scorer.score_pairs(nobody, nobody, self.settings.by)
        return pairs.drop_columns("unknown_item") if self.settings.all_pairs else pairs

    def tables(self, number: int, rows: pa.Table | None = None, *entries: pa.Table) -> Iterator[pa.Table]:
        """At least one. `rows` has the block's ids if the user gave them; else it is a run of the model's own.

        `entries` has the block's rows of each of `per_user`.
        """
        if rows is None:
            ids, lists = self._own_ids(number), dict[str, Any]()
        elif self.settings.mode == "pairs":
            rows = rows.take(np.argsort(_ranks(rows["user_id"]) << 32 | _ranks(rows["item_id"])))
            return iter([self._scorer.score_pairs(rows["user_id"], rows["item_id"], self.settings.by)])
        else:
            rows = rows.sort_by("position")
            ids = rows["user_id"].combine_chunks()
            lists = {name: _user_items(rows, own) for name, own in zip(self.per_user, entries, strict=True)}
        if self.settings.all_pairs:
            return self._scorer.all_pairs(ids, self.settings.by, **self._filters(), **lists)
        step = max(1, _LIST_ROWS // self._rows_each)
        runs = np.split(np.arange(len(ids)), range(step, len(ids), step))
        return (self._lists(ids.take(run), {name: own.take(run) for name, own in lists.items()}) for run in runs)

    def _own_ids(self, number: int) -> pa.Array:
        side = self._scorer.items if self.settings.mode in ITEM_MODES else self._scorer.users
        numbers = np.arange(number * self.size, min(side.count, (number + 1) * self.size), dtype=np.int32)
        return side.ids(numbers[self._mask("items", side)[numbers]] if "items" in self.masks else numbers)

    def _lists(self, ids: pa.Array, per_user: Mapping[str, Any]) -> pa.Table:
        scorer, settings, filters = self._scorer, self.settings, self._filters()
        if settings.top_k:
            options = {"include_known": settings.include_known, **filters, **per_user}
            return scorer.recommend(ids, settings.top_k, settings.by, **options)
        if settings.similar:
            return scorer.similar(ids, settings.similar, settings.by, **filters)
        if settings.next_items:
            return scorer.next_items(ids, settings.next_items, **filters)
        assert settings.best_users
        return scorer.best_users(ids, settings.best_users, settings.by, include_known=settings.include_known, **filters)

    def _filters(self) -> dict[str, Any]:
        """The scorer's keywords that are the same for every block."""
        found = {"min_rating": self.settings.min_rating, "min_score": self.settings.min_score}
        filters: dict[str, Any] = {name: value for name, value in found.items() if value is not None}
        for name in self.masks.keys() - {"items"}:
            side = self._scorer.users if name == "users" else self._scorer.items
            filters[name] = IdSet(self._mask(name, side), side.fingerprint)
        return filters | self.rules.description()

    def _mask(self, name: str, side: SideReader) -> NDArray[np.bool_]:
        return np.unpackbits(np.frombuffer(self.masks[name], np.uint8), count=side.count).astype(bool)


def _ranks(ids: pa.ChunkedArray) -> NDArray[np.int64]:
    """Numbers that sort as the ids do, and far faster."""
    distinct, codes = coded(ids)
    return np.asarray(pc.rank(distinct).to_numpy()[codes], np.int64)


def _user_items(users: pa.Table, entries: pa.Table) -> UserItems:
    """`users` are in the order of their positions."""
    entries = entries.sort_by("position")
    starts = entries["position"].to_numpy().searchsorted(users["position"].to_numpy())
    return UserItems(np.append(starts, len(entries)), entries["item_id"].combine_chunks())
