"""Gives freed memory back to the system."""

import ctypes
import platform

import pyarrow as pa


def release_free_memory() -> None:
    """Call it between phases that each make large temporary arrays. The allocators keep what one has freed, and the
    next can seldom reuse it all.
    """
    pa.default_memory_pool().release_unused()
    # NumPy and torch use malloc. pyarrow cannot trim that: `release_unused` on any pool acts on the default one.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
