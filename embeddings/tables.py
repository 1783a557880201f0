"""What a model sees of its tables, wherever their rows live."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from sdnet_core.draws import uniform

# Column-wise sharding would change row-wise Adagrad's result, so it is not offered.
Sharding = Literal["auto", "row-wise", "table-wise"]
ADAGRAD_EPS = 1e-8
_INIT_ROWS = 1 << 16


@dataclass(frozen=True)
class TableSpec:
    name: str
    key: str
    """Which ids look it up, such as "user". Tables with one key have the same number of rows."""
    rows: int
    dim: int
    learnt: bool = True
    """Learnt by row-wise Adagrad, or else state that changes only through `Tables.addition`."""
    init: float = 0.0
    """Rows start uniform in [-init, init]."""

    @property
    def stored_dim(self) -> int:
        """FBGEMM needs a multiple of 4. The spare columns get no gradient, but count in Adagrad's mean."""
        return -(-self.dim // 4) * 4


@dataclass(frozen=True)
class Shard:
    """This worker's rows of one table, from row `start`. The tensors are the live ones."""

    spec: TableSpec
    start: int
    tensors: dict[str, Tensor]
    """`weights`, [rows, dim]; and for a learnt table `squares`, [rows], Adagrad's sums."""


class Tables(ABC):
    """Tables update themselves during backward, so a step makes one lookup and one backward pass.

    Under several workers, each must make every call, with the same batch size. A loss is one worker's mean:
    gradients are averaged over workers.
    """

    def __init__(self, specs: Sequence[TableSpec], workers: int) -> None:
        self.specs = specs
        self._workers = workers

    @abstractmethod
    def lookup(self, ids: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """[batch, dim] by table name, for each table whose key is given."""

    @abstractmethod
    def shards(self) -> list[Shard]: ...

    def addition(self, rows: Tensor, change: Tensor) -> Tensor:
        """A term, worth zero, whose backward pass adds `change` to the looked-up `rows` of a state table.

        State tables take plain gradient steps of size 1, so additions travel with the step's gradients.
        """
        return -self._workers * ((rows - rows.detach()) * change.detach()).sum()

    def initialise(self, seed: int) -> None:
        """A row's values depend on the seed, the table and the id, not on which worker holds it."""
        for shard in self.shards():
            for tensor in shard.tensors.values():
                tensor.zero_()
            if not (spec := shard.spec).init:
                continue
            for n, rows in enumerate(shard.tensors["weights"].split(_INIT_ROWS)):
                first = (shard.start + n * _INIT_ROWS) * spec.dim
                draws = uniform(np.arange(first, first + rows.numel()), seed, spec.name)
                rows.copy_(torch.from_numpy((2 * draws - 1) * spec.init).view(rows.shape))
