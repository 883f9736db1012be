"""Guards for kernels that prepare happily for shapes on which they then crash.

Convolutions, pooling and recurrent ops divide by an empty axis, abort on another rank, or misjudge
another number of channels, and older versions of XNNPACK check nothing at all after a resize.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tflite_cy._arrays.shapes import matches_declared
from tflite_cy.errors import AllocationError, ShapeError

if TYPE_CHECKING:
    from tflite_cy._runtime.tensor_memory import TensorMemory
    from tflite_cy._schema.description import Subgraph
    from tflite_cy._session.graph import Graph

_FRAGILE = ("CONV", "POOL", "LSTM", "RNN", "SVDF", "RESIZE_", "BATCH_MATMUL")
# An input of this many values is too small to ask for more memory than there is.
_HARMLESS_SIZE = 1 << 14


def _is_fragile(op: str) -> bool:
    return any(part in op for part in _FRAGILE)


def needs_trial(memory: TensorMemory, shape: tuple[int, ...], operators: Iterable[str]) -> bool:
    """Refuse an empty shape. Say whether this one should be tried on the builtin kernels first."""
    declared = memory.shape_signature
    is_foreseen = len(shape) == len(declared) and matches_declared(shape[1:], declared[1:])
    if is_foreseen and 0 not in shape:
        return False
    fragile = next(filter(_is_fragile, operators), None)
    if fragile and (0 in shape or not shape):
        raise ShapeError(
            f"{memory.label} cannot have the shape {shape}: {fragile} needs axes that are not empty"
        )
    return fragile is not None


def _is_older(version: str) -> bool:
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < (2, 23)


def may_overflow_arena(version: str, graph: Graph, shapes: Mapping[int, tuple[int, ...]]) -> bool:
    """Say whether growing the live arena could crash, as an older runtime does out of memory."""
    return _is_older(version) and any(
        math.prod(shape) > max(_HARMLESS_SIZE, math.prod(graph.memory(index).shape))
        for index, shape in shapes.items()
    )


def trusts_results(version: str, graph: Subgraph) -> bool:
    """Say whether a kernel could take a Python node's result without checking its shape."""
    return _is_older(version) and any(_is_fragile(node.name) for node in graph.operators)


def check_result(memory: TensorMemory, shape: tuple[int, ...]) -> None:
    declared = memory.shape_signature
    if len(declared) > 2 and (0 in shape or not _keeps_form(shape, declared, channels=True)):
        raise ShapeError(f"{memory.label}: the model declares shape {declared}, got {shape}")


def check_channels(graph: Graph, shapes: Mapping[int, tuple[int, ...]]) -> None:
    """Judge by the inputs alone, when the builtin kernels cannot prepare the graph."""
    for index, shape in shapes.items():
        memory = graph.memory(index)
        if not _keeps_form(shape, memory.shape_signature, channels=True):
            raise AllocationError(
                f"{memory.label} must keep the rank and last axis of {memory.shape_signature}"
            )


def _keeps_form(shape: tuple[int, ...], declared: tuple[int, ...], channels: bool) -> bool:
    # Old converters leave the shapes of inner tensors out.
    return not declared or (
        len(shape) == len(declared) and (not channels or declared[-1] in (-1, shape[-1]))
    )


def check_operands(graph: Graph) -> None:
    """Look at a graph that the builtin kernels have prepared."""
    for node in graph.layout.operators:
        if node.is_custom or not _is_fragile(node.name) or node.name == "BATCH_MATMUL":
            continue
        memory = graph.memory(node.inputs[2 if node.name == "TRANSPOSE_CONV" else 0])
        shape, declared = memory.shape, memory.shape_signature
        if not _keeps_form(shape, declared, channels=node.name.endswith("CONV_2D")):
            raise AllocationError(
                f"node {node.index} ({node.name}) was made for {declared}, and would get {shape}"
            )
