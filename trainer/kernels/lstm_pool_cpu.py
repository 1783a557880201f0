"""`lstm_pool` on a CPU, a review at a time. Backward runs the review forward again, so its states stay in the cache."""

from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sdnet_core.jit import compiled
from trainer.kernels.threads import threads

Array = NDArray[Any]
_vectorised = compiled(fastmath={"contract", "reassoc", "nsz"}, error_model="numpy", _nrt=False)
_ONE, _TWO = np.float32(1), np.float32(2)


def forward(
    gates_VNG: Tensor, recurrent_NGH: Tensor, queries_NH: Tensor, tokens_T: Tensor, offsets: Tensor, tf32: bool
) -> tuple[Tensor]:
    pooled_BNH = gates_VNG.new_zeros(len(offsets) - 1, *queries_NH.shape)
    inputs = gates_VNG, recurrent_NGH.mT.contiguous(), queries_NH, tokens_T, offsets, pooled_BNH
    no_gradients = (gates_VNG.new_zeros(_shares(queries_NH), 0, 0, 0) for _ in range(3))
    _run(*(tensor.detach().numpy() for tensor in (*inputs, pooled_BNH[:0], *no_gradients)))
    return (pooled_BNH,)


def backward(
    gates_VNG: Tensor,
    recurrent_NGH: Tensor,
    queries_NH: Tensor,
    tokens_T: Tensor,
    offsets: Tensor,
    pooled_BNH: Tensor,
    grad_BNH: Tensor,
    tf32: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the first three. Each share of the reviews has its own, so threads never collide."""
    recurrent_NHG = recurrent_NGH.mT.contiguous()
    sums = [own.new_zeros(_shares(queries_NH), *own.shape) for own in (gates_VNG, recurrent_NHG, queries_NH[:, None])]
    inputs = gates_VNG, recurrent_NHG, queries_NH, tokens_T, offsets, torch.zeros_like(pooled_BNH), grad_BNH
    _run(*(tensor.detach().numpy() for tensor in (*inputs, *sums)))
    gates, recurrent, queries = (own.sum(0) if len(own) > 1 else own[0] for own in sums)
    return gates, recurrent.mT, queries[:, 0]


def _shares(queries_NH: Tensor) -> int:
    return -(-threads() // len(queries_NH))


@compiled(parallel=True)
def _run(
    gates: Array,
    recurrent: Array,
    queries: Array,
    tokens: Array,
    offsets: Array,
    pooled: Array,
    grad: Array,
    gate_sums: Array,
    recurrent_sums: Array,
    query_sums: Array,
) -> None:
    """Forward, and backward too if `grad` has rows."""
    shares, (count, size), longest = len(gate_sums), queries.shape, np.diff(offsets).max()
    for task in numba.prange(shares * count):
        share, n = np.int64(task) // count, np.int64(task) % count
        opened, carried = np.empty((longest, 4 * size), np.float32), np.empty((2, size), np.float32)
        states, weights = np.zeros((3, longest + 1, size), np.float32), np.empty(longest, np.float32)
        for review in range(share, len(pooled), shares):
            own = tokens[offsets[review] : offsets[review + 1]]
            _states(gates, n, recurrent[n], own, opened, states)
            _attend(states[0, 1:], queries[n], weights[: len(own)], pooled[review, n])
            if len(grad):
                upstream = pooled[review, n], grad[review, n], weights[: len(own)]
                _back(recurrent[n], queries[n], upstream, opened, states, carried, query_sums[share, n, 0])
                _gather(own, n, opened, states[0], gate_sums[share], recurrent_sums[share, n])


@_vectorised
def _states(gates: Array, n: int, recurrent: Array, tokens: Array, opened: Array, states: Array) -> None:
    """Fills each step's gates, and from row 1 of `states` its output, its cell and the cell's tanh."""
    size = len(recurrent)
    for t in range(len(tokens)):
        own, word = opened[t], gates[tokens[t], n]
        for g in range(len(own)):
            own[g] = word[g]
        _add_product(own, states[0, t], recurrent)
        admit, keep, new, show = own[:size], own[size:], own[2 * size :], own[3 * size :]
        for j in range(size):
            new[j] *= _TWO
        for g in range(len(own)):
            own[g] = _sigmoid(own[g])
        output, cell, squashed, before = states[0, t + 1], states[1, t + 1], states[2, t + 1], states[1, t]
        for j in range(size):
            new[j] = _TWO * new[j] - _ONE
        for j in range(size):
            cell[j] = keep[j] * before[j] + admit[j] * new[j]
        for j in range(size):
            squashed[j] = _TWO * _sigmoid(_TWO * cell[j]) - _ONE
        for j in range(size):
            output[j] = show[j] * squashed[j]


@_vectorised
def _attend(outputs: Array, query: Array, weights: Array, pooled: Array) -> None:
    peak, total = np.float32(-np.inf), np.float32(0)
    for t in range(len(weights)):
        weights[t] = _dot(outputs[t], query)
        peak = max(peak, weights[t])
    for t in range(len(weights)):
        weights[t] = _exp(weights[t] - peak)
        total += weights[t]
    for t in range(len(weights)):
        weights[t] /= total
    _add_product(pooled, weights, outputs)


@_vectorised
def _back(
    recurrent: Array,
    query: Array,
    upstream: tuple[Array, Array, Array],
    opened: Array,
    states: Array,
    carried: Array,
    query_grad: Array,
) -> None:
    """Turns each step's gates into the gradients of their inputs."""
    (pooled, grad, weights), size, to_output, to_cell = upstream, len(query), carried[0], carried[1]
    for j in range(size):
        to_output[j] = to_cell[j] = 0
    usual = _dot(grad, pooled)
    for t in range(len(weights) - 1, -1, -1):
        own, output, squashed, before = opened[t], states[0, t + 1], states[2, t + 1], states[1, t]
        admit, keep, new, show = own[:size], own[size:], own[2 * size :], own[3 * size :]
        weight = weights[t]
        to_score = weight * (_dot(grad, output) - usual)
        for j in range(size):
            query_grad[j] += to_score * output[j]
        for j in range(size):
            to_output[j] += weight * grad[j] + to_score * query[j]
        for j in range(size):
            to_cell[j] += to_output[j] * show[j] * (_ONE - squashed[j] * squashed[j])
        for j in range(size):
            show[j] = to_output[j] * output[j] * (_ONE - show[j])
        for j in range(size):
            gate, value, through = admit[j], new[j], to_cell[j] * admit[j]
            admit[j], new[j] = through * value * (_ONE - gate), through * (_ONE - value * value)
        for j in range(size):
            to_cell[j] *= keep[j]
            keep[j] = to_cell[j] * before[j] * (_ONE - keep[j])
        for j in range(size):
            to_output[j] = _dot(own, recurrent[j])


@_vectorised
def _gather(tokens: Array, n: int, to_gates: Array, outputs: Array, gate_grad: Array, recurrent_grad: Array) -> None:
    for t in range(len(tokens)):
        word, own = gate_grad[tokens[t], n], to_gates[t]
        for g in range(len(own)):
            word[g] += own[g]
    for j in range(len(recurrent_grad)):
        _add_product(recurrent_grad[j], outputs[: len(tokens), j], to_gates)


@_vectorised
def _add_product(total: Array, vector: Array, matrix: Array) -> None:
    """total += vector @ matrix. Eight rows at a time, so that `total` is seldom stored."""
    whole = len(vector) // 8 * 8
    for k in range(0, whole, 8):
        a, b, c, d, e, f, g, h = vector[k : k + 8]
        m = matrix[k:]
        for j in range(len(total)):
            total[j] += (a * m[0, j] + b * m[1, j] + c * m[2, j] + d * m[3, j]) + (
                e * m[4, j] + f * m[5, j] + g * m[6, j] + h * m[7, j]
            )
    for k in range(whole, len(vector)):
        a, row = vector[k], matrix[k]
        for j in range(len(total)):
            total[j] += a * row[j]


@_vectorised
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@compiled(error_model="numpy", fastmath={"contract"})
def _sigmoid(x: np.float32) -> np.float32:
    return _ONE / (_ONE + _exp(-x))


@compiled(fastmath={"contract"})
def _exp(x: np.float32) -> np.float32:
    """A power of two times a Taylor series. Unlike libm's, it runs on whole vectors."""
    x = min(max(x, np.float32(-60)), np.float32(60))
    power = np.rint(x * np.float32(1 / np.log(2)))
    rest, series = x - power * np.float32(np.log(2)), np.float32(1 / 720)
    for factor in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * rest + np.float32(factor)
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)
