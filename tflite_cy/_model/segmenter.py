"""What the op behind an output says of whether it gives each pixel a class."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

from tflite_cy._schema.op_traits import KEEPS_PIXEL_CLASSES, SOFTMAX_OPS, last_node

if TYPE_CHECKING:
    from tflite_cy._schema.description import Subgraph


class Ending(NamedTuple):
    """The last op that changes what an output's values mean.

    Attributes
    ----------
    choices : int
        How many values an arg max or a softmax chooses among.
    """

    kind: Literal["arg max", "softmax", "sigmoid", "other"]
    choices: int = 0


def find_ending(graph: Subgraph, tensor: int) -> Ending:
    node = last_node(graph, tensor, KEEPS_PIXEL_CLASSES)
    if node is None or not node.inputs:
        return Ending("other")
    taken, given = graph.tensors[node.inputs[0]].shape, graph.tensors[node.outputs[0]].shape
    if node.name == "ARG_MAX":
        return Ending("arg max", math.prod(taken) // max(math.prod(given), 1))
    if node.name in SOFTMAX_OPS and taken:
        return Ending("softmax", taken[-1])
    return Ending("sigmoid" if node.name == "LOGISTIC" else "other")
