"""Kernels that split texts at white space. Arrow's split would copy each chunk, and then hash the copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdnet_core.jit import compiled

_U = np.uint64
_EXACT_BYTES = 7  # a chunk this short is its own key, in base 257
_HASHED, _SPREAD = _U(1 << 63), _U(0x9E3779B97F4A7C15)
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]


def chunk_codes(data: Bytes, offsets: NDArray[_U]) -> tuple[Ints, Ints, Bytes, Ints]:
    """Each chunk's code and where each text's codes start; then the distinct chunks' bytes, and where each starts."""
    size = int(offsets[-1] - offsets[0])
    most = (size + len(offsets)) // 2  # pages that are never written take no memory
    codes, ends = np.empty(most, np.int32), np.zeros(len(offsets), np.int32)
    spelled, starts, bits = np.empty(size, np.uint8), np.zeros(most + 1, np.int32), min(18, most.bit_length() + 1)
    while (distinct := _code_chunks(data, offsets, np.zeros((1 << bits, 2), _U), codes, ends, spelled, starts)) < 0:
        bits += 2
    return codes[: ends[-1]], ends, spelled[: starts[distinct]], starts[: distinct + 1]


@compiled()
def _code_chunks(
    data: Bytes, offsets: NDArray[_U], table: NDArray[_U], codes: Ints, ends: Ints, spelled: Bytes, starts: Ints
) -> int:
    """The number of distinct chunks, or -1 if they would fill over half of `table`, whose rows are a key and a code."""
    mask, count, distinct = _U(len(table) - 1), _U(0), 0
    for row in range(len(offsets) - 1):
        at, stop = offsets[row], offsets[row + 1]
        while at < stop:
            first, key = at, _U(0)
            while at < stop and not _is_space(data[at]):
                key = key * _U(257) + _U(data[at]) + _U(1)
                at += _U(1)
            length = at - first
            at += _U(1)
            if not length:
                continue
            if length > _EXACT_BYTES:
                key |= _HASHED
            slot = key * _SPREAD >> _U(32) & mask
            while table[slot, 0] and not (
                table[slot, 0] == key
                and (length <= _EXACT_BYTES or _is_spelled(data, first, length, spelled, starts, table[slot, 1]))
            ):
                slot = slot + _U(1) & mask
            if not table[slot, 0]:
                if 2 * distinct >= len(table):
                    return -1
                table[slot, 0], table[slot, 1], start = key, distinct, _U(starts[distinct])
                for n in range(length):
                    spelled[start + n] = data[first + n]
                distinct += 1
                starts[distinct] = start + length
            codes[count] = table[slot, 1]
            count += _U(1)
        ends[row + 1] = count
    return distinct


@compiled()
def _is_space(byte: int) -> bool:
    return byte <= 32 and (byte == 32 or 9 <= byte <= 13)


@compiled(inline="always")
def _is_spelled(data: Bytes, first: Any, length: Any, spelled: Bytes, starts: Ints, code: Any) -> bool:
    start, difference = _U(starts[code]), 0
    if starts[code + _U(1)] - starts[code] != length:
        return False
    for n in range(length):
        difference |= spelled[start + n] ^ data[first + n]
    return not difference


@compiled()
def expanded(chunks: Ints, ends: Ints, words: Ints, starts: Ints) -> tuple[Ints, Ints]:
    """Each chunk c in place becomes `words[starts[c]:starts[c + 1]]`. Gives the codes, and where each text's start."""
    total = 0
    for chunk in chunks:
        total += starts[_U(chunk + 1)] - starts[_U(chunk)]
    codes, offsets, count = np.empty(total, np.int32), np.zeros(len(ends), np.int32), _U(0)
    for row in range(len(ends) - 1):
        for at in range(_U(ends[row]), _U(ends[row + 1])):
            place, stop = _U(starts[_U(chunks[at])]), _U(starts[_U(chunks[at] + 1)])
            while place < stop:
                codes[count] = words[place]
                count, place = count + _U(1), place + _U(1)
        offsets[row + 1] = count
    return codes, offsets
