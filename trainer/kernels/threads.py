"""numba's threads, beside torch's."""

import numba
import torch


def threads() -> int:
    """As many as torch has. The two share OpenMP's pool, which numba resizes to all cores when it starts."""
    allowed = torch.get_num_threads()
    count = int(min(allowed, numba.config.NUMBA_NUM_THREADS))
    numba.set_num_threads(count)
    if torch.get_num_threads() != allowed:
        torch.set_num_threads(allowed)
    return count
