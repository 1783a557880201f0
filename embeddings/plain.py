"""Whole tables on one device, updated by the same formulas as FBGEMM's fused optimizers."""

import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from embeddings import adagrad_cpu
from embeddings.tables import ADAGRAD_EPS, Shard, Tables, TableSpec


class PlainTables(Tables):
    """With `triton`, a Triton kernel makes the update."""

    def __init__(
        self, specs: Sequence[TableSpec], learning_rate: float, device: torch.device, triton: bool = False
    ) -> None:
        super().__init__(specs, device)
        self._learning_rate, self._triton = learning_rate, triton
        self._shards = [Shard(spec, 0, _allocate(spec, device)) for spec in specs]
        self._places = {s.key: torch.zeros(s.rows, dtype=torch.int64, device=device) for s in specs if s.learnt}

    def shards(self) -> list[Shard]:
        return self._shards

    def _lookup(self, ids: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {s.spec.name: self._rows(s, ids[s.spec.key]) for s in self._shards if s.spec.key in ids}

    def accumulate(self, additions: Mapping[str, tuple[Tensor, Tensor]]) -> None:
        for name, (ids, values) in additions.items():
            self.local_rows(name)[1].index_add_(0, ids, values.detach())

    def set_learning_rate(self, rate: float) -> None:
        self._learning_rate = rate

    def _rows(self, shard: Shard, ids: Tensor) -> Tensor:
        rows = shard.tensors["weights"].index_select(0, ids)
        if shard.spec.learnt and torch.is_grad_enabled():
            rows.requires_grad_().register_hook(functools.partial(self._update, shard, ids))
        return rows

    def _update(self, shard: Shard, ids: Tensor, grad: Tensor) -> None:
        update = reference_update if grad.is_cuda else adagrad_cpu.update
        if self._triton:
            from embeddings import adagrad_triton

            update = adagrad_triton.update
        update(shard, self._places[shard.spec.key], ids, grad, self._learning_rate)


def reference_update(shard: Shard, places: Tensor, ids: Tensor, grad: Tensor, rate: float) -> None:
    """Row-wise Adagrad. `places` is scratch space, with a value for each row of the table."""
    # Sum a repeated id's gradients into one of its places, and leave zero in the others.
    places[ids] = torch.arange(len(ids), device=ids.device)
    summed = torch.zeros_like(grad).index_add_(0, places[ids], grad)
    squares = shard.tensors["squares"].index_add_(0, ids, summed.square().sum(1), alpha=1 / shard.spec.stored_dim)
    summed /= squares[ids, None].sqrt() + ADAGRAD_EPS
    shard.tensors["weights"].index_add_(0, ids, summed, alpha=-rate)


def _allocate(spec: TableSpec, device: torch.device) -> dict[str, Tensor]:
    tensors = {"weights": torch.zeros(spec.rows, spec.dim, device=device)}
    if spec.learnt:
        tensors["squares"] = torch.zeros(spec.rows, device=device)
    return tensors
