"""`lstm_pool` on CUDA. A program takes reviews of like length through all their steps, with a running softmax.

No shape depends on the data and nothing waits for the host.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILING = {"REVIEWS": 16, "num_warps": 4, "num_stages": 3}


@triton.jit  # type: ignore[untyped-decorator]
def _start(  # type: ignore[no-untyped-def]
    recurrent, queries, offsets, order, count, H: tl.constexpr, UNITS: tl.constexpr, REVIEWS: tl.constexpr
):  # fmt: skip
    """This program's reviews, and its LSTM's weights: for each gate, [from unit, to unit]."""
    n, j = tl.program_id(0), tl.arange(0, UNITS)
    place = tl.program_id(1) * REVIEWS + tl.arange(0, REVIEWS)
    review = tl.load(order + place, mask=place < count, other=0)
    start = tl.load(offsets + review).to(tl.int64)
    length = tl.where(place < count, tl.load(offsets + review + 1) - start, 0).to(tl.int32)
    at, inside = recurrent + (4 * n * H + j[None, :]) * H + j[:, None], (j[:, None] < H) & (j[None, :] < H)
    weights = (
        tl.load(at, mask=inside, other=0.0),
        tl.load(at + H * H, mask=inside, other=0.0),
        tl.load(at + 2 * H * H, mask=inside, other=0.0),
        tl.load(at + 3 * H * H, mask=inside, other=0.0),
    )
    query = tl.load(queries + n * H + j, mask=j < H, other=0.0)[None, :]
    return review * tl.num_programs(0) + n, place < count, start, length, weights, query


@triton.jit
def _tanh(x):  # type: ignore[no-untyped-def]
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit  # type: ignore[untyped-decorator]
def _gates(word, inside, output, weights, H: tl.constexpr, PRECISION: tl.constexpr):  # type: ignore[no-untyped-def]
    admit = tl.dot(output, weights[0], tl.load(word, mask=inside, other=0.0), input_precision=PRECISION)
    keep = tl.dot(output, weights[1], tl.load(word + H, mask=inside, other=0.0), input_precision=PRECISION)
    new = tl.dot(output, weights[2], tl.load(word + 2 * H, mask=inside, other=0.0), input_precision=PRECISION)
    show = tl.dot(output, weights[3], tl.load(word + 3 * H, mask=inside, other=0.0), input_precision=PRECISION)
    return tl.sigmoid(admit), tl.sigmoid(keep), _tanh(new), tl.sigmoid(show)


@triton.jit  # type: ignore[untyped-decorator]
def _forward(  # type: ignore[no-untyped-def]
    gates, recurrent, queries, tokens, offsets, pooled, order, log_totals, states, count,
    H: tl.constexpr, UNITS: tl.constexpr, PRECISION: tl.constexpr, REVIEWS: tl.constexpr,
):  # fmt: skip
    row, is_real, start, length, weights, query = _start(recurrent, queries, offsets, order, count, H, UNITS, REVIEWS)
    n, N, j = tl.program_id(0), tl.num_programs(0), tl.arange(0, UNITS)[None, :]
    output = tl.zeros((REVIEWS, UNITS), tl.float32)
    cell, weighted = output, output
    peak, total = tl.full((REVIEWS,), -1e30, tl.float32), tl.zeros((REVIEWS,), tl.float32)
    for t in range(tl.max(length)):
        token, inside = tl.load(tokens + start + t, mask=t < length, other=0), (t < length)[:, None] & (j < H)
        word = gates + (token.to(tl.int64)[:, None] * N + n) * 4 * H + j
        admit, keep, new, show = _gates(word, inside, output, weights, H, PRECISION)
        cell = keep * cell + admit * new
        output = show * _tanh(cell)
        kept = states + ((start[:, None] + t) * N + n) * 2 * H + j
        tl.store(kept, output, mask=inside)
        tl.store(kept + H, cell, mask=inside)
        score = tl.where(t < length, tl.sum(output * query, axis=1), float("-inf"))
        higher = tl.maximum(peak, score)
        fade, weight = tl.exp(peak - higher), tl.exp(score - higher)
        weighted, total, peak = weighted * fade[:, None] + weight[:, None] * output, total * fade + weight, higher
    total = tl.maximum(total, 1e-30)
    tl.store(pooled + row[:, None] * H + j, weighted / total[:, None], mask=is_real[:, None] & (j < H))
    tl.store(log_totals + row, peak + tl.log(total), mask=is_real)


@triton.jit  # type: ignore[untyped-decorator]
def _backward(  # type: ignore[no-untyped-def]
    gates, recurrent, queries, tokens, offsets, pooled, order, log_totals, states,
    grad, gate_grad, recurrent_grad, query_grad, count,
    H: tl.constexpr, UNITS: tl.constexpr, PRECISION: tl.constexpr, REVIEWS: tl.constexpr,
):  # fmt: skip
    row, _, start, length, weights, query = _start(recurrent, queries, offsets, order, count, H, UNITS, REVIEWS)
    n, N, unit = tl.program_id(0), tl.num_programs(0), tl.arange(0, UNITS)
    j = unit[None, :]
    upstream = tl.load(grad + row[:, None] * H + j, mask=j < H, other=0.0)
    usual = tl.sum(upstream * tl.load(pooled + row[:, None] * H + j, mask=j < H, other=0.0), axis=1)
    log_total, longest = tl.load(log_totals + row), tl.max(length)
    to_output = tl.zeros((REVIEWS, UNITS), tl.float32)
    to_cell, to_query, blank = to_output, to_output, tl.zeros((UNITS, UNITS), tl.float32)
    sums = (blank, blank, blank, blank)
    for step in range(longest):
        t = longest - 1 - step
        token, inside = tl.load(tokens + start + t, mask=t < length, other=0), (t < length)[:, None] & (j < H)
        word = (token.to(tl.int64)[:, None] * N + n) * 4 * H + j
        kept = states + ((start[:, None] + t - 1) * N + n) * 2 * H + j
        last_output = tl.load(kept, mask=inside & (t > 0), other=0.0)
        last_cell = tl.load(kept + H, mask=inside & (t > 0), other=0.0)
        admit, keep, new, show = _gates(gates + word, inside, last_output, weights, H, PRECISION)
        squashed = _tanh(keep * last_cell + admit * new)
        output = show * squashed
        weight = tl.exp(tl.where(t < length, tl.sum(output * query, axis=1) - log_total, float("-inf")))
        to_score = (weight * (tl.sum(upstream * output, axis=1) - usual))[:, None]
        to_query += to_score * output
        to_output += weight[:, None] * upstream + to_score * query
        to_cell += to_output * show * (1 - squashed * squashed)
        to_gates = (
            to_cell * new * admit * (1 - admit),
            to_cell * last_cell * keep * (1 - keep),
            to_cell * admit * (1 - new * new),
            to_output * output * (1 - show),
        )
        to_cell, to_output = to_cell * keep, tl.zeros((REVIEWS, UNITS), tl.float32)
        for g in tl.static_range(4):
            tl.atomic_add(gate_grad + word + g * H, to_gates[g], mask=inside, sem="relaxed")
            to_output = tl.dot(to_gates[g], tl.trans(weights[g]), to_output, input_precision=PRECISION)
        before = tl.trans(last_output)
        sums = (
            tl.dot(before, to_gates[0], sums[0], input_precision=PRECISION),
            tl.dot(before, to_gates[1], sums[1], input_precision=PRECISION),
            tl.dot(before, to_gates[2], sums[2], input_precision=PRECISION),
            tl.dot(before, to_gates[3], sums[3], input_precision=PRECISION),
        )
    for g in tl.static_range(4):
        at = recurrent_grad + ((4 * n + g) * H + j) * H + unit[:, None]
        tl.atomic_add(at, sums[g], mask=(j < H) & (unit[:, None] < H), sem="relaxed")
    tl.atomic_add(query_grad + n * H + unit, tl.sum(to_query, axis=0), mask=unit < H, sem="relaxed")


def forward(
    gates_VNG: Tensor, recurrent_NGH: Tensor, queries_NH: Tensor, tokens_T: Tensor, offsets: Tensor, tf32: bool
) -> tuple[Tensor, ...]:
    """The pooled states; and for backward the reviews' order, the softmax's log totals, and each output and cell."""
    pooled_BNH = gates_VNG.new_empty(len(offsets) - 1, *queries_NH.shape)
    order, log_totals_BN = offsets.diff().argsort(descending=True), gates_VNG.new_empty(pooled_BNH.shape[:2])
    found = pooled_BNH, order, log_totals_BN, gates_VNG.new_empty(len(tokens_T), 2 * queries_NH.numel())
    _launch(_forward, (gates_VNG, recurrent_NGH, queries_NH, tokens_T, offsets, *found), tf32)
    return found


def backward(*arguments: Any) -> tuple[Tensor, ...]:
    """From forward's tensors and results, the pooled states' gradient and `tf32`: the first three's gradients."""
    *tensors, tf32 = arguments
    gradients = tuple(map(torch.zeros_like, tensors[:3]))
    _launch(_backward, (*tensors, *gradients), tf32)
    return gradients


def _launch(kernel: Any, tensors: tuple[Tensor, ...], tf32: bool) -> None:
    count, lstms, size = tensors[5].shape
    kernel[lstms, triton.cdiv(count, _TILING["REVIEWS"])](
        *tensors, count, size, max(16, triton.next_power_of_2(size)), "tf32" if tf32 else "ieee", **_TILING
    )
