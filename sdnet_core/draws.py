"""Random numbers keyed by id, so that they are the same whichever worker draws them."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHUNK = 8192  # keys whose temporaries stay in the cache


def uniform(keys: NDArray[Any], *stream: int | str) -> NDArray[np.float32]:
    """One number in [0, 1) for each key, by SplitMix64. Each `stream` gives independent numbers."""
    salt = np.frombuffer(hashlib.sha256(repr(stream).encode()).digest(), "<u8")[0]
    flat, draws = keys.ravel(), np.empty(keys.size, np.float32)
    for start in range(0, len(flat), _CHUNK):
        state = flat[start : start + _CHUNK].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + salt
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(multiplier)
        draws[start : start + _CHUNK] = (state >> np.uint64(40)).view(np.int64)
    draws /= 2**24
    return draws.reshape(keys.shape)
