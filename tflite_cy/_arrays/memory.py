"""Memory that is fit for the runtime, and how much of it this process may have."""

import os
import sys
from functools import cache

import numpy as np

ALIGNMENT = 64
# XNNPACK's kernels read past the end of a constant.
PADDING = 128


def allocate(nbytes: int) -> memoryview:
    """Zeroed, writable, aligned bytes, with `PADDING` readable ones after them."""
    block = np.zeros(nbytes + ALIGNMENT + PADDING, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block.data[start : start + nbytes]


def usable_memory() -> int:
    """The machine's memory in bytes, or less under a container's or the process's own limit."""
    if sys.platform == "win32":
        # Windows commits memory up front, so there the allocation itself fails cleanly.
        return sys.maxsize
    import resource

    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return _machine_memory() if cap == resource.RLIM_INFINITY else min(cap, _machine_memory())


@cache
def _machine_memory() -> int:
    from tflite_cy._system.cgroup import memory_limit

    # A 32-bit process cannot address all of a large machine's.
    size = min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), sys.maxsize)
    return min(size, memory_limit() or size)
