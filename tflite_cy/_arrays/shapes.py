"""Every rule for a shape: which ones the runtime can take, and which fit a declared one.

`shapes.pxd` has the two comparisons that the hot path makes without Python.
"""

import math
import operator
from collections.abc import Iterable

from tflite_cy.errors import ShapeError

from .memory import usable_memory

Shape = tuple[int, ...]

# As in shapes.pxd.
MAX_RANK = 32
# XNNPACK copies a shape into six slots without checking.
MAX_XNNPACK_RANK = 6
# Dimensions are C ints, and so are the kernels' element counts.
MAX_ELEMENTS = 2**31 - 1


def check_rank(rank: int, what: str, xnnpack: bool) -> None:
    if rank > MAX_RANK:
        raise ShapeError(f"{what} cannot have rank {rank}: the limit is {MAX_RANK}")
    if xnnpack and rank > MAX_XNNPACK_RANK:
        fact = f"{what} cannot have rank {rank}: XNNPACK's limit is {MAX_XNNPACK_RANK}."
        error = ShapeError(f"{fact} Create the interpreter with xnnpack=False.")
        raise error._stating(fact, is_xnnpack_limit=True)


def checked_shape(shape: Iterable[int], bits: int, what: str, xnnpack: bool = False) -> Shape:
    """Give `shape` as a tuple of ints, for elements of `bits` bits, or raise `ShapeError`."""
    dims = as_shape(shape, what)
    check_rank(len(dims), what, xnnpack)
    if min(dims, default=0) < 0:
        raise ShapeError(f"{what} cannot have shape {dims}: a dimension is negative")
    # An empty tensor's other axes still overflow the kernels' strides.
    count = math.prod(dim or 1 for dim in dims)
    # A string takes a four-byte offset at the least.
    nbytes = count * (bits or 32) // 8
    if nbytes > usable_memory():
        raise ShapeError(
            f"{what} cannot have shape {dims}: it needs {nbytes:,} bytes, and this process has "
            f"{usable_memory():,} bytes of memory"
        )
    most = MAX_ELEMENTS if bits else MAX_ELEMENTS // 4 - 2
    if count > most:
        raise ShapeError(
            f"{what} cannot have shape {dims}: the runtime counts at most {most:,} elements"
        )
    return dims


def matches_declared(shape: Shape, declared: Shape) -> bool:
    """Whether `shape` differs from `declared` only on its -1 axes."""
    return len(shape) == len(declared) and all(
        free in (-1, length) for free, length in zip(declared, shape, strict=True)
    )


def as_shape(shape: Iterable[int], what: str) -> Shape:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise ShapeError(f"the shape of {what} must be a sequence of ints, got {shape!r}") from None


def fitted_shape(shape: Shape, current: Shape, declared: Shape) -> Shape | None:
    """Give the shape that `run` would resize an input to for a value of `shape`, or None."""
    if len(shape) == len(current) - 1:
        shape = (1, *shape)
    if len(declared) != len(current):
        declared = current
    allowed = tuple(-1 if free == -1 else now for now, free in zip(current, declared, strict=True))
    return shape if matches_declared(shape, allowed) else None


def fitted_sample_shape(sample: Shape, current: Shape, declared: Shape) -> Shape | None:
    """As `fitted_shape`, for a row of a batch. It may leave off only an axis declared 1 or -1."""
    shape = fitted_shape(sample, current, declared)
    return shape if shape == sample or declared[:1] in ((1,), (-1,)) else None
