"""A 64-bit hash of each row: Spark SQL's `xxhash64`, in which each value's hash seeds the next one's."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sdnet_core.jit import compiled
from spark_jobs.tables.columns import as_bytes

_U = np.uint64
_SEED = 42
_P1, _P2, _P3 = _U(0x9E3779B185EBCA87), _U(0xC2B2AE3D27D4EB4F), _U(0x165667B19E3779F9)
_P4, _P5 = _U(0x85EBCA77C2B2AE63), _U(0x27D4EB2F165667C5)


def row_hashes(rows: int, *fields: pa.ChunkedArray | str | int | None) -> NDArray[np.int64]:
    """A field is a column of text or numbers, or one text or 32-bit number for all rows. Nulls are passed over."""
    hashes = np.full(rows, _SEED, _U)
    for field in (field for field in fields if field is not None):
        if isinstance(field, str | int):
            kind = pa.string() if isinstance(field, str) else pa.int32()
            field = pa.chunked_array([pa.repeat(pa.scalar(field, kind), rows)])
        elif pa.types.is_floating(field.type):
            field = pc.add(field, pa.scalar(0, field.type))  # -0.0 is 0.0
        done = 0
        for values in field.chunks:
            _mix(hashes[done : (done := done + len(values))], *as_bytes(values), np.array(values.is_valid()))
    return hashes.view(np.int64)


def uniform(hashes: NDArray[np.int64]) -> NDArray[np.float64]:
    """In [0, 1)."""
    return (hashes.view(_U) >> _U(11)) / 2.0**53


@compiled()
def _mix(hashes: NDArray[_U], data: NDArray[np.uint8], offsets: NDArray[_U], is_valid: NDArray[np.bool_]) -> None:
    for row in range(len(hashes)):
        if is_valid[row]:
            hashes[row] = _xxh64(data, offsets[row], offsets[row + 1], hashes[row])


@compiled()
def _xxh64(data: NDArray[np.uint8], at: Any, stop: Any, seed: Any) -> Any:
    length, state = stop - at, seed + _P5
    if length >= 32:
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        while at + _U(32) <= stop:
            a, b = _round(a, _read(data, at, 8)), _round(b, _read(data, at + _U(8), 8))
            c, d = _round(c, _read(data, at + _U(16), 8)), _round(d, _read(data, at + _U(24), 8))
            at += _U(32)
        state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(_U(0), lane)) * _P1 + _P4
    state += length
    while at + _U(8) <= stop:
        state = _rotated(state ^ _round(_U(0), _read(data, at, 8)), 27) * _P1 + _P4
        at += _U(8)
    if at + _U(4) <= stop:
        state = _rotated(state ^ _read(data, at, 4) * _P1, 23) * _P2 + _P3
        at += _U(4)
    for last in range(at, stop):
        state = _rotated(state ^ _U(data[last]) * _P5, 11) * _P1
    state = (state ^ state >> _U(33)) * _P2
    state = (state ^ state >> _U(29)) * _P3
    return state ^ state >> _U(32)


@compiled()
def _read(data: NDArray[np.uint8], at: Any, size: int) -> Any:
    """Little-endian. LLVM makes one load of it."""
    value = _U(0)
    for n in range(size):
        value |= _U(data[at + _U(n)]) << _U(8 * n)
    return value


@compiled()
def _round(state: Any, value: Any) -> Any:
    return _rotated(state + value * _P2, 31) * _P1


@compiled()
def _rotated(value: Any, bits: int) -> Any:
    return value << _U(bits) | value >> _U(64 - bits)
