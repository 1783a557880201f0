"""Adam's update on CUDA. torch's fused kernel, which is the reference, gives 65,536 values to one block of threads,
and so leaves most of a GPU idle on a word table.
"""

import triton
import triton.language as tl
from torch import Tensor

_VALUES = 1024


@triton.jit  # type: ignore[untyped-decorator]
def _update(  # type: ignore[no-untyped-def]
    weights, grad, means, squares, steps, count, rate, eps,
    BETA1: tl.constexpr, BETA2: tl.constexpr, VALUES: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * VALUES + tl.arange(0, VALUES)
    inside, step = at < count, tl.load(steps).to(tl.float64)
    gradient = tl.load(grad + at, mask=inside)
    mean = BETA1 * tl.load(means + at, mask=inside) + (1 - BETA1) * gradient
    square = BETA2 * tl.load(squares + at, mask=inside) + (1 - BETA2) * gradient * gradient
    mean_share = (1 - tl.exp(step * tl.log(tl.full((), BETA1, tl.float64)))).to(tl.float32)
    square_share = (1 - tl.exp(step * tl.log(tl.full((), BETA2, tl.float64)))).to(tl.float32)
    change = rate / mean_share * mean / (tl.sqrt(square / square_share) + eps)
    tl.store(weights + at, tl.load(weights + at, mask=inside) - change, mask=inside)
    tl.store(means + at, mean, mask=inside)
    tl.store(squares + at, square, mask=inside)


def update(tensors: tuple[Tensor, ...], rate: float, betas: tuple[float, float], eps: float) -> None:
    """`tensors`: the weights, their gradient, its running mean and square, and the steps taken with this one."""
    count = tensors[0].numel()
    _update[(triton.cdiv(count, _VALUES),)](*tensors, count, rate, eps, *betas, _VALUES)
