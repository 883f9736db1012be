"""Decides whether inputs may take new shapes, before the live interpreter is touched."""

from __future__ import annotations

import math
from contextlib import suppress
from operator import le
from typing import TYPE_CHECKING

import numpy as np

from tflite_cy._arrays.shapes import Shape, checked_shape
from tflite_cy._runtime.plan import Runner
from tflite_cy._schema.op_traits import hybrid_weights
from tflite_cy.errors import ResizeError, ShapeError, UnresolvedOpError

from .graph import Graph
from .options import Options

if TYPE_CHECKING:
    from tflite_cy._library.library import Library
    from tflite_cy._runtime.interpreter import NativeInterpreter

    from .build import InterpreterBuilder


# An input of this many values is too small to ask for more memory than there is.
_HARMLESS_SIZE = 1 << 14


def check_shapes(graph: Graph, shapes: dict[int, Shape], uses_xnnpack: bool) -> None:
    """Refuse what is wrong on its face. The guard judges the rest, node by node."""
    for index, shape in shapes.items():
        memory = graph.memory(index)
        checked_shape(shape, memory.element.bits, memory.label, uses_xnnpack)
        if memory.is_constant:
            raise ShapeError(f"{memory.label} is a constant, and cannot be resized")
        if memory.quantization is not None and (axis := memory.quantization.axis) is not None:
            channels = np.size(memory.quantization.scale)
            if shape[axis : axis + 1] != (channels,):
                raise ShapeError(
                    f"{memory.label} cannot take shape {shape}: it has scales for {channels} "
                    f"channels on axis {axis}"
                )


def may_overflow_arena(library: Library, graph: Graph, shapes: dict[int, Shape]) -> bool:
    """Say whether growing the live arena could crash, as some runtimes do out of memory."""
    return not library._capabilities.survives_failed_allocation and any(
        math.prod(shape) > max(_HARMLESS_SIZE, math.prod(graph.memory(index).shape))
        for index, shape in shapes.items()
    )


def may_overflow_xnnpack(native: NativeInterpreter, graph: Graph, shapes: dict[int, Shape]) -> bool:
    """Say whether XNNPACK has a node that, on a larger input, would write past its old memory."""
    old = {index: graph.memory(index).shape for index in shapes}
    shrinks = all(len(old[at]) == len(s) and all(map(le, s, old[at])) for at, s in shapes.items())
    # Otherwise a smaller batch frees memory, which going back from a refused shape would need.
    grows_batches = native.library._capabilities.xnnpack_grows_dynamic_batches
    if shrinks and grows_batches:
        return False
    for subgraph, number in native.plan.nodes_run_by(Runner.XNNPACK):
        described = native.layout.subgraphs[subgraph]
        node = described.operators[number]
        if node.name in ("MEAN", "SUM") and described.tensors[node.inputs[0]].element.bits == 8:
            return True
        if node.name == "CONV_2D" and not grows_batches and hybrid_weights(described, node):
            return True
    return False


def try_apart(builder: InterpreterBuilder, subgraph: int, shapes: dict[int, Shape]) -> None:
    """Allocate a throwaway interpreter with no delegate of the user's, if the model runs so."""
    options = Options(xnnpack=builder.options.xnnpack, custom_ops=builder.options.custom_ops)
    plain = builder._replace(options=options)
    with suppress(UnresolvedOpError):
        Graph(*plain.build({subgraph: shapes}, None), subgraph).resize_in_place({})


def resize_error(graph: Graph, shapes: dict[int, Shape], cause: Exception) -> ShapeError:
    wanted = ", ".join(f"{shape} for {graph.memory(at).label}" for at, shape in shapes.items())
    refusal = f"the model cannot take shape {wanted}"
    error = ResizeError(f"{refusal}, and keeps its old shapes: {cause}")
    return error._stating(f"{refusal}: {cause}")
