"""Memory that is fit to hold a model."""

import numpy as np

ALIGNMENT = 64
# XNNPACK's kernels read past the end of a constant.
PADDING = 128


def allocate(nbytes: int) -> memoryview:
    """Zeroed, writable, aligned bytes, with `PADDING` readable ones after them."""
    block = np.zeros(nbytes + ALIGNMENT + PADDING, np.uint8)
    start = -block.__array_interface__["data"][0] % ALIGNMENT
    return block.data[start : start + nbytes]
