"""What is refused before the runtime sees it, since some of it would crash or hang there."""

from __future__ import annotations

import contextlib
import math
import operator
import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from tflite_cy.errors import ShapeError

if TYPE_CHECKING:
    from tflite_cy._schema.description import Subgraph

MAX_RANK = 32
# XNNPACK copies a shape into six slots without checking.
MAX_XNNPACK_RANK = 6
# Dimensions are C ints, and so are the kernels' element counts.
MAX_ELEMENTS = 2**31 - 1
_SHAPE_OPERANDS = {
    "BROADCAST_TO": 1,
    "FILL": 0,
    "RANDOM_STANDARD_NORMAL": 0,
    "RANDOM_UNIFORM": 0,
    "RESHAPE": 1,
    "SCATTER_ND": 2,
    "SPARSE_TO_DENSE": 1,
}


def shape_operands(graph: Subgraph) -> list[int]:
    """Find the tensors whose values are the shape of another tensor."""
    return [
        node.inputs[position]
        for node in graph.operators
        if (position := _SHAPE_OPERANDS.get(node.name, -1)) in range(len(node.inputs))
        and node.inputs[position] >= 0
    ]


def check_rank(rank: int, what: str, xnnpack: bool) -> None:
    if rank > MAX_RANK:
        raise ShapeError(f"{what} cannot have rank {rank}: the limit is {MAX_RANK}")
    if xnnpack and rank > MAX_XNNPACK_RANK:
        raise ShapeError(
            f"{what} cannot have rank {rank}: XNNPACK's limit is {MAX_XNNPACK_RANK}. "
            "Create the interpreter with xnnpack=False."
        )


def checked_shape(
    shape: Iterable[int], bits: int, what: str, xnnpack: bool = False
) -> tuple[int, ...]:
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


def matches_declared(shape: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    """Whether `shape` differs from `declared` only on its -1 axes."""
    return len(shape) == len(declared) and all(
        free in (-1, length) for free, length in zip(declared, shape, strict=True)
    )


def as_shape(shape: Iterable[int], what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape))
    except TypeError:
        raise ShapeError(f"the shape of {what} must be a sequence of ints, got {shape!r}") from None


def check_threads(count: int) -> None:
    """Make sure that `count` threads can start. Older runtimes hang on one that cannot."""
    if count <= (os.cpu_count() or 1):
        return
    import threading

    release = threading.Event()
    threads = [threading.Thread(target=release.wait, daemon=True) for _ in range(count - 1)]
    try:
        for thread in threads:
            thread.start()
    except RuntimeError:
        raise ValueError(f"this process cannot start {count} threads: lower num_threads") from None
    finally:
        release.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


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
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as limit:
        size = min(size, int(limit.read()))
    return size
