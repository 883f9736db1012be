"""Says whether a subgraph is worth the engine's look, which takes some milliseconds."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tflite_cy._schema.description import Layout, Operator, Subgraph

# Multiply-adds, or what takes as long. With fewer, there is not a microsecond to gain.
LEAST_WORK = 100_000
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_BYTES = ("int8", "uint8")


def may_pay(graph: Subgraph) -> bool:
    return sum([_work_of(graph, node) for node in graph.operators]) >= LEAST_WORK


def import_early(layout: Layout) -> None:
    """Import the engine's Python, if it is needed. No extension loads while a library opens."""
    if any(map(may_pay, layout.subgraphs)):
        from tflite_cy._graph import costs, lowering, passes  # noqa: F401

        from . import tables  # noqa: F401


def _work_of(graph: Subgraph, node: Operator) -> float:
    is_layer = node.name in LAYERS
    if not (is_layer or node.name == "RESIZE_BILINEAR") or len(node.inputs) < 2 or not node.outputs:
        return 0
    operand, result = graph.tensors[node.inputs[is_layer]], graph.tensors[node.outputs[0]]
    # Dense layers of floats gain nothing, so they alone are no reason to look.
    is_float_window = operand.element.name == "float32" and node.name.endswith("CONV_2D")
    is_of_bytes = operand.element.name in _BYTES
    if (
        not (is_of_bytes or is_float_window)
        or graph.tensors[node.inputs[0]].element.name == "int16"
    ):
        return 0
    if -1 in result.shape_signature[1:-1]:
        return math.inf
    rows = math.prod(result.shape[:-1])
    if not is_layer:
        return 16 * math.prod(result.shape)
    # With one row, the time goes to reading the weights, which XNNPACK does as quickly.
    return rows * math.prod(operand.shape) if rows > 1 else 0
