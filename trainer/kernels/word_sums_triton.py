"""`word_sums` on CUDA, where `embedding_bag` would run its last bag to the end of the tokens."""

import triton
import triton.language as tl
from torch import Tensor

_POSITIONS, _DIMS = 32, 128


@triton.jit  # type: ignore[untyped-decorator]
def _sum(  # type: ignore[no-untyped-def]
    words, tokens, offsets, sums, D: tl.constexpr, POSITIONS: tl.constexpr, DIMS: tl.constexpr
):  # fmt: skip
    review = tl.program_id(0).to(tl.int64)
    d = tl.program_id(1) * DIMS + tl.arange(0, DIMS)
    stop = tl.load(offsets + review + 1)
    total = tl.zeros((POSITIONS, DIMS), tl.float32)
    for first in range(tl.load(offsets + review), stop, POSITIONS):
        at = first + tl.arange(0, POSITIONS)[:, None]
        token = tl.load(tokens + at, mask=at < stop, other=0).to(tl.int64)
        total += tl.load(words + token * D + d[None, :], mask=(at < stop) & (d[None, :] < D), other=0.0)
    tl.store(sums + review * D + d, tl.sum(total, axis=0), mask=d < D)


def word_sums(words_VD: Tensor, tokens_T: Tensor, offsets: Tensor) -> Tensor:
    dim = words_VD.shape[1]
    sums = words_VD.new_empty(len(offsets) - 1, dim)
    _sum[len(sums), triton.cdiv(dim, _DIMS)](words_VD.contiguous(), tokens_T, offsets, sums, dim, _POSITIONS, _DIMS)
    return sums
