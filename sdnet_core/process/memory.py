"""Gives freed memory back to the system."""

import ctypes
import platform
import resource

import pyarrow as pa

_LARGE_KILOBYTES = 1_500_000  # a smaller process gains nothing, and would spend 6% of a fit taking the pages back


def release_free_memory() -> None:
    """Call it between phases that each make large temporary arrays. The allocators keep what one has freed, and the
    next can seldom reuse it all.
    """
    pa.default_memory_pool().release_unused()
    # NumPy and torch use malloc. pyarrow cannot trim that: `release_unused` on any pool acts on the default one.
    if platform.libc_ver()[0] == "glibc" and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > _LARGE_KILOBYTES:
        ctypes.CDLL(None).malloc_trim(0)
