"""Turns each node that the engine can compute into operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from . import elementwise, images, layers, movement
from .nodes import LeftError, Nodes
from .operators import Operator

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator as Node

_UNARY = "ABS ELU EXP GELU HARD_SWISH LEAKY_RELU LOGISTIC QUANTIZE TANH"
_BINARY = "ADD SUB MUL MAXIMUM MINIMUM PRELU"
RULES: dict[str, Callable[[Nodes, Node], list[Operator]]] = {
    "CONV_2D": layers.convolution,
    "DEPTHWISE_CONV_2D": layers.convolution,
    "FULLY_CONNECTED": layers.fully_connected,
    "MAX_POOL_2D": images.pool,
    "AVERAGE_POOL_2D": images.pool,
    "MEAN": images.mean,
    "RESIZE_BILINEAR": images.resize,
    "RESIZE_NEAREST_NEIGHBOR": images.resize,
    **dict.fromkeys([*_UNARY.split(), *elementwise.CLAMPS], elementwise.unary),
    **dict.fromkeys(_BINARY.split(), elementwise.binary),
    "RESHAPE": movement.reshape,
    "TRANSPOSE": movement.transpose,
    "PAD": movement.pad,
    "CONCATENATION": movement.concatenation,
    "SLICE": movement.plain_slice,
    "STRIDED_SLICE": movement.strided_slice,
    "SPLIT": movement.split,
    "SPLIT_V": movement.split,
}


def lower(nodes: Nodes, numbers: Iterable[int]) -> tuple[dict[int, list[Operator]], dict[int, str]]:
    """Give the operators of each node that can be taken, and the reason for each other."""
    lowered, reasons = {}, {}
    # A scale that overflows is refused by its range.
    with np.errstate(all="ignore"):
        for number in numbers:
            node = nodes.graph.operators[number]
            try:
                if node.is_custom or node.name not in RULES:
                    raise LeftError("the engine lacks this op")
                lowered[number] = RULES[node.name](nodes, node)
            except LeftError as left:
                reasons[number] = str(left)
    return lowered, reasons
