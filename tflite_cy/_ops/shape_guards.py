"""Guards for kernels that prepare for shapes on which they then crash.

Convolutions, pooling and recurrent ops divide by an empty axis, abort on another rank, or misjudge
another number of channels, and older versions of XNNPACK check nothing at all after a resize.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from tflite_cy._arrays.shapes import keeps_form, matches_declared
from tflite_cy._schema.op_traits import checked_operand, trusts_shapes
from tflite_cy.errors import AllocationError, ShapeError

if TYPE_CHECKING:
    from tflite_cy._library.library import Library
    from tflite_cy._runtime.tensor_memory import TensorMemory
    from tflite_cy._schema.description import Subgraph

# An input of this many values is too small to ask for more memory than there is.
_HARMLESS_SIZE = 1 << 14


def needs_trial(memory: TensorMemory, shape: tuple[int, ...], operators: Iterable[str]) -> bool:
    """Refuse an empty shape. Say whether this one should be tried on the builtin kernels first."""
    declared = memory.shape_signature
    is_foreseen = len(shape) == len(declared) and matches_declared(shape[1:], declared[1:])
    if is_foreseen and 0 not in shape:
        return False
    op = next(filter(trusts_shapes, operators), None)
    if op and (0 in shape or not shape):
        raise ShapeError(
            f"{memory.label} cannot have the shape {shape}: {op} needs axes that are not empty"
        )
    return op is not None


def _is_older(library: Library) -> bool:
    return library._release < (2, 23)


def may_overflow_arena(library: Library, shapes: Mapping[TensorMemory, tuple[int, ...]]) -> bool:
    """Say whether growing the live arena could crash, as an older runtime does out of memory."""
    return _is_older(library) and any(
        math.prod(shape) > max(_HARMLESS_SIZE, math.prod(memory.shape))
        for memory, shape in shapes.items()
    )


def trusts_results(library: Library, graph: Subgraph) -> bool:
    """Say whether a kernel could take a Python node's result without checking its shape."""
    return _is_older(library) and any(trusts_shapes(node.name) for node in graph.operators)


def check_result(memory: TensorMemory, shape: tuple[int, ...]) -> None:
    declared = memory.shape_signature
    if len(declared) > 2 and (0 in shape or not keeps_form(shape, declared, channels=True)):
        raise ShapeError(f"{memory.label}: the model declares shape {declared}, got {shape}")


def check_channels(shapes: Mapping[TensorMemory, tuple[int, ...]]) -> None:
    """Judge by the inputs alone, when the builtin kernels cannot prepare the graph."""
    for memory, shape in shapes.items():
        if not keeps_form(shape, memory.shape_signature, channels=True):
            raise AllocationError(
                f"{memory.label} must keep the rank and last axis of {memory.shape_signature}"
            )


def check_operands(graph: Subgraph, memory_of: Callable[[int], TensorMemory]) -> None:
    """Look at a graph that the builtin kernels have prepared."""
    for node in graph.operators:
        if operand := checked_operand(node):
            memory = memory_of(operand[0])
            shape, declared = memory.shape, memory.shape_signature
            if not keeps_form(shape, declared, channels=operand[1]):
                raise AllocationError(
                    f"node {node.index} ({node.name}) was made for {declared}, and would get "
                    f"{shape}"
                )
