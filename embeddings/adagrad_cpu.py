"""Row-wise Adagrad on a CPU, in one pass over the gradients. `plain.reference_update` is its reference."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from embeddings.tables import ADAGRAD_EPS, Shard
from sdnet_core.jit import compiled

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


def update(shard: Shard, places: Tensor, ids: Tensor, grad: Tensor, rate: float) -> None:
    tensors = shard.tensors["weights"], shard.tensors["squares"], places, ids.long().contiguous(), grad.contiguous()
    weights, squares, at, rows, slopes = (tensor.detach().numpy() for tensor in tensors)
    _update(weights, squares, at, rows, slopes, 1 / shard.spec.stored_dim, float(rate), ADAGRAD_EPS)


@compiled(fastmath={"reassoc", "contract"}, error_model="numpy")
def _update(
    weights: Floats, squares: Floats, places: Ints, ids: Ints, grad: Floats, share: float, rate: float, eps: float
) -> None:
    for n in range(len(ids)):
        places[ids[n]] = n
    repeats = np.flatnonzero(places[ids] != np.arange(len(ids)))
    summed = grad.copy() if len(repeats) else grad
    for repeat in repeats:
        total, slope = summed[places[ids[repeat]]], grad[repeat]
        for k in range(len(total)):
            total[k] += slope[k]
    for n, row in enumerate(ids):
        if places[row] == n:
            vector, total, square = weights[row], summed[n], np.float32(0)
            for k in range(len(total)):
                square += total[k] * total[k]
            squares[row] += square * share
            step = np.float32(rate / (np.sqrt(squares[row]) + eps))
            for k in range(len(total)):
                vector[k] -= step * total[k]
