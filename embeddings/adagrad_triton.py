"""Row-wise Adagrad on CUDA, in three launches. The reference, in `plain`, takes thirteen."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from embeddings.tables import ADAGRAD_EPS, Shard

_VALUES = 512


@triton.jit  # type: ignore[untyped-decorator]
def _update(  # type: ignore[no-untyped-def]
    weights, squares, ids, places, grad, summed, before, count, rate,
    D: tl.constexpr, STORED: tl.constexpr, EPS: tl.constexpr,
    DIMS: tl.constexpr, ROWS: tl.constexpr, STAGE: tl.constexpr,
):  # fmt: skip
    """One place of each id is chosen; the id's gradients are summed there; and that place applies them."""
    n, d = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, DIMS)[None, :]
    row, inside = tl.load(ids + n, mask=n < count, other=0).to(tl.int64), (n < count)[:, None] & (d < D)
    own = n[:, None] * D + d
    if STAGE == 0:
        tl.store(places + row, n, mask=n < count)
        tl.store(summed + own, 0.0, mask=inside)
        # Threads that share a row would otherwise race between reading its sum of squares and writing it.
        tl.store(before + n, tl.load(squares + row), mask=n < count)
    elif STAGE == 1:
        chosen = tl.load(places + row)[:, None] * D + d
        tl.atomic_add(summed + chosen, tl.load(grad + own, mask=inside), mask=inside, sem="relaxed")
    else:
        is_chosen = (tl.load(places + row) == n) & (n < count)
        total = tl.load(summed + own, mask=inside, other=0.0)
        square = tl.load(before + n, mask=n < count, other=0.0) + tl.sum(total * total, axis=1) / STORED
        tl.store(squares + row, square, mask=is_chosen)
        change = -rate * total / (tl.sqrt(square) + EPS)[:, None]
        tl.atomic_add(weights + row[:, None] * D + d, change, mask=inside & is_chosen[:, None], sem="relaxed")


def update(shard: Shard, places: Tensor, ids: Tensor, grad: Tensor, rate: float) -> None:
    spec, grad, dims = shard.spec, grad.contiguous(), triton.next_power_of_2(shard.spec.dim)
    tensors = shard.tensors["weights"], shard.tensors["squares"], ids.contiguous(), places, grad
    scratch, rows = (torch.empty_like(grad), grad.new_empty(len(ids))), min(128, max(1, _VALUES // dims))
    for stage in range(3 if len(ids) else 0):
        _update[(triton.cdiv(len(ids), rows),)](
            *tensors, *scratch, len(ids), rate, spec.dim, spec.stored_dim, ADAGRAD_EPS, dims, rows, stage
        )
