"""Decides whether inputs may take new shapes, before the live interpreter is touched."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tflite_cy._arrays.shapes import Shape, checked_shape
from tflite_cy._ops.shape_guards import check_channels, check_operands, needs_trial
from tflite_cy.errors import ShapeError, UnresolvedOpError, _ResizeError

from .graph import Graph
from .options import Options

if TYPE_CHECKING:
    from .build import InterpreterBuilder


def check_shapes(
    builder: InterpreterBuilder, graph: Graph, shapes: dict[int, Shape], uses_xnnpack: bool
) -> bool:
    """Refuse what is wrong on its face. Say whether the rest needs `try_on_builtin_kernels`."""
    is_risky = False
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
        is_risky |= needs_trial(memory, shape, builder.model.operators)
    return is_risky


def try_on_builtin_kernels(
    builder: InterpreterBuilder, subgraph: int, shapes: dict[int, Shape]
) -> None:
    """Prepare a throwaway interpreter, since XNNPACK accepts shapes on which it then crashes."""
    options = Options(xnnpack=False, custom_ops=builder.options.custom_ops)
    plain = builder._replace(program=builder.model._program, options=options, level=False)
    graph = Graph(*plain.build({}, None), subgraph)
    try:
        graph.resize_in_place(shapes)
    except UnresolvedOpError:
        check_channels({graph.memory(index): shape for index, shape in shapes.items()})
    else:
        check_operands(graph.layout, graph.memory)


def resize_error(graph: Graph, shapes: dict[int, Shape], cause: Exception) -> ShapeError:
    wanted = ", ".join(f"{shape} for {graph.memory(at).label}" for at, shape in shapes.items())
    refusal = f"the model cannot take shape {wanted}"
    error = _ResizeError(f"{refusal}, and keeps its old shapes: {cause}")
    return error._stating(f"{refusal}: {cause}")
