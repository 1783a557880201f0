"""Minibatches from a dataset's blocks.

The global batch depends on the seed, the epoch and the step, and never on the number of workers. An epoch puts
the blocks in a random order and shuffles within each; `Lanes` deals that sequence out. Threads fetch chunks of
several steps while the chunk before is trained on.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from torch import Tensor

from sdnet_core.dataset import SCHEMAS, Dataset
from sdnet_core.jit import compiled
from trainer.blocks import Blocks
from trainer.lanes import Ints, Lanes
from trainer.runtime import Runtime
from trainer.streams import staging, uploaded

SWEEP_ROWS = 16_384  # a batch for passes that read no text and take no optimizer step
# The rows in a chunk, and the chunks under way. A GPU takes rows faster than several cores decode them.
_CHUNKS = {"cpu": (32_768, 1), "cuda": (131_072, 4)}
_TOKENS = SCHEMAS["train"].field("tokens").type

Array = NDArray[Any]


@dataclass(frozen=True)
class Batch:
    """One worker's rows. All workers have as many; the spare ones are padding, with ids 0 and no tokens."""

    global_rows: int
    most_tokens: int
    """No review has more."""
    row: Tensor
    user: Tensor
    item: Tensor
    rating: Tensor
    weight: Tensor
    """0 for padding. A weighted sum, averaged over workers, is the mean over the global batch."""
    tokens: Tensor
    offsets: Tensor

    @property
    def is_real(self) -> Tensor:
        return self.weight > 0

    @property
    def has_text(self) -> Tensor:
        return self.offsets.diff() > 0


@dataclass(frozen=True)
class _Block:
    rows: pa.Table
    first_row: int
    first_position: int
    shuffle: Ints
    """The row at each of its positions."""


class Rows:
    """The rows of some parts of a dataset, numbered in stored order, up to `limit`.

    `max_tokens=0` reads no text.
    """

    def __init__(
        self,
        dataset: Dataset,
        parts: Sequence[str],
        runtime: Runtime,
        max_tokens: int = 0,
        limit: int | None = None,
        shuffle_reviews: bool = False,
    ) -> None:
        self._blocks = Blocks(dataset, parts, max_tokens > 0, limit)
        self._runtime, self._max_tokens, self._shuffle_reviews = runtime, max_tokens, shuffle_reviews
        self.count = int(self._blocks.sizes.sum())

    def read(self, start: int, stop: int) -> pa.Table:
        """Rows in stored order. That order is random, so the first ones are a sample.

        Columns: row, user, item, rating, tokens; and review_user and review_item, whose review that is.
        """
        starts, tables = self._blocks.starts, []
        blocks = np.flatnonzero((starts < stop) & (starts + self._blocks.sizes > start)).tolist()
        for block, rows in self._blocks.read(blocks).items():
            reviews = self._reviews(block, rows)
            tokens = reviews["tokens"] if self._max_tokens else pa.nulls(len(rows), _TOKENS)
            own = {name: rows[name] for name in ("user", "item", "rating")}
            own["tokens"] = pc.list_slice(tokens.fill_null([]), 0, max(1, self._max_tokens)).cast(_TOKENS)
            own |= {"review_user": reviews["user"], "review_item": reviews["item"]}
            tables.append(pa.table(own | {"row": starts[block] + np.arange(len(rows))}))
        first = int(starts[blocks[0]])
        return pa.concat_tables(tables)[start - first : stop - first]

    def _reviews(self, block: int, rows: pa.Table) -> pa.Table:
        """Whose review each row gets. A block is a random sample, so its rows have nothing in common."""
        return rows.take(np.random.default_rng(block).permutation(len(rows))) if self._shuffle_reviews else rows

    def batches(self, batch_size: int, seed: int = 0, epoch: int = 0, first_step: int = 0) -> Iterator[Batch]:
        """This worker's share of an epoch. Over all workers, each row comes exactly once."""
        lanes = Lanes(self.count, batch_size, self._runtime.rank, self._runtime.workers)
        order = np.random.default_rng([seed, epoch]).permutation(len(self._blocks.sizes))
        ends = np.cumsum(self._blocks.sizes[order])

        def load(places: list[int]) -> dict[int, _Block]:
            loaded = {}
            for place, (block, rows) in zip(places, self._blocks.read(order[places].tolist()).items(), strict=True):
                if self._shuffle_reviews and self._max_tokens:
                    rows = rows.drop_columns("tokens").append_column("tokens", self._reviews(block, rows)["tokens"])
                size = self._blocks.sizes[block]
                shuffle = np.random.default_rng([seed, epoch, block, 1]).permutation(size)
                loaded[place] = _Block(rows, self._blocks.starts[block], ends[place] - size, shuffle)
            return loaded

        def fetch(steps: range, loads: dict[int, Future[dict[int, _Block]]]) -> list[Batch]:
            blocks = [loaded.result()[place] for place, loaded in loads.items()]
            return self._chunk(blocks, lanes.positions(steps), lanes.global_rows(steps))

        chunk_rows, ahead = _CHUNKS[self._runtime.device.type]
        remaining, step = range(first_step, lanes.steps), max(1, chunk_rows // lanes.width)
        with ThreadPoolExecutor(2 * ahead) as pool:  # tasks start in order, so none waits for one that cannot
            coming: deque[Future[list[Batch]]] = deque()
            loads: dict[int, Future[dict[int, _Block]]] = {}
            for steps in (remaining[start : start + step] for start in range(0, len(remaining), step)):
                places = lanes.places(steps, ends)
                loaded = pool.submit(load, [place for place in places if place not in loads])
                loads = {place: loads.get(place, loaded) for place in places}
                ready = coming.popleft().result() if len(coming) == ahead else []
                coming.append(pool.submit(fetch, steps, loads))
                yield from ready
            while coming:
                yield from coming.popleft().result()

    def _chunk(self, blocks: list[_Block], positions: Ints, global_rows: Ints) -> list[Batch]:
        """A batch for each row of `positions`, from the blocks that they lie in, in order."""
        device, is_real = self._runtime.device, positions < self.count
        ids, values = (
            staging((3, *positions.shape), np.int64, device),
            staging((2, *positions.shape), np.float32, device),
        )
        offsets, tokens = staging((len(positions), positions.shape[1] + 1), np.int32, device), np.zeros(0, np.int32)
        offsets[:] = 0
        if blocks:
            table = pa.concat_tables([block.rows for block in blocks]).combine_chunks()
            source, ids[0] = _find(blocks, np.where(is_real, positions, blocks[0].first_position))
            ids[1], ids[2], values[0] = (table[name].to_numpy()[source] for name in ("user", "item", "rating"))
            values[1] = self._runtime.workers / global_rows[:, None]
            if self._max_tokens:
                reviews = table["tokens"].chunk(0)
                edges = reviews.offsets.to_numpy()
                lengths = np.diff(edges).clip(max=self._max_tokens)[source] * is_real
                offsets[:, 1:], tokens = lengths.cumsum(1), staging((lengths.sum(),), np.int32, device)
                _pack(reviews.values.to_numpy(), edges[source].ravel(), lengths.ravel(), tokens)
        ids[:, ~is_real] = values[:, ~is_real] = 0
        there = uploaded([ids, values, tokens, offsets], device)
        fields = zip(*there[0], *there[1], there[2].split(offsets[:, -1].tolist()), there[3], strict=True)
        return [Batch(rows, self._max_tokens, *own) for rows, own in zip(global_rows.tolist(), fields, strict=True)]


def _find(blocks: list[_Block], positions: Ints) -> tuple[Ints, Ints]:
    """Where each position's row is in the blocks joined, and its number in the dataset."""
    sizes = np.array([(len(b.rows), len(b.shuffle)) for b in blocks]).T
    joined, shuffled = sizes.cumsum(1) - sizes
    first_row, first_position = np.array([(b.first_row, b.first_position) for b in blocks]).T
    which = first_position.searchsorted(positions, "right") - 1
    within = np.concatenate([b.shuffle for b in blocks])[(shuffled - first_position)[which] + positions]
    return joined[which] + within, first_row[which] + within


@compiled()
def _pack(tokens: Array, starts: Array, lengths: Array, packed: Array) -> None:
    end = 0
    for n in range(len(starts)):
        review, room = tokens[starts[n] :], packed[end:]
        for at in range(lengths[n]):
            room[at] = review[at]
        end += lengths[n]
