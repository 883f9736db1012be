"""What a kernel needs to know of a node, beyond what the runtime's structs show."""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING

from tflite_cy._schema.op_traits import DETECTION_POSTPROCESS, MEDIAPIPE_TRANSPOSE_CONV

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator, Subgraph

# The operands that a float kernel needs to be constants.
_WEIGHTS = {
    **dict.fromkeys(("CONV_2D", MEDIAPIPE_TRANSPOSE_CONV), (1, 2)),
    "TRANSPOSE_CONV": (1, 3),
    **dict.fromkeys(("ADD", "MUL", "PRELU", "SUB"), (1,)),
}


def widened_constants(graph: Subgraph) -> set[int]:
    """The results of DEQUANTIZE on a constant, if they have the shape that they will be given."""
    return {
        result
        for node in graph.operators
        if node.name == "DEQUANTIZE" and not node.is_custom
        for source, result in zip(node.inputs, node.outputs, strict=False)
        if graph.tensors[source].is_constant
        and graph.tensors[source].shape == graph.tensors[result].shape
    }


def pad_readers(graph: Subgraph) -> dict[int, list[Operator]]:
    """From the result of each PAD to the nodes that read it."""
    readers: dict[int, list[Operator]] = {
        at: [] for node in graph.operators if node.name == "PAD" for at in node.outputs
    }
    for node in graph.operators if readers else ():
        for at in readers.keys() & node.inputs:
            readers[at].append(node)
    return readers


def settings_of(
    graph: Subgraph,
    node: Operator,
    unpacked: Container[int],
    readers_of: dict[int, list[Operator]],
    taken: Container[tuple[int, int]],
) -> tuple[float, ...] | None:
    """Give the kernel's `settings`, or None to leave the node alone.

    `unpacked` is the graph's `widened_constants`, `readers_of` its `pad_readers`, and `taken` the
    subgraph and number of each later node that one of our kernels has.
    """
    name = node.name
    if node.is_custom != (name in (DETECTION_POSTPROCESS, MEDIAPIPE_TRANSPOSE_CONV)):
        return None
    if name == DETECTION_POSTPROCESS:
        return _detection_settings(node)
    if name in _WEIGHTS:
        shape = graph.tensors[node.inputs[2 if name == "TRANSPOSE_CONV" else 0]].shape
        return (_has_fixed_weights(graph, node, unpacked), *(shape[1:] if len(shape) == 4 else ()))
    if name == "PAD":
        readers = readers_of[node.outputs[0]]
        return (
            len(readers) == 1
            and readers[0].name in ("CONV_2D", "DEPTHWISE_CONV_2D")
            and (graph.index, readers[0].index) not in taken,
        )
    return ()


def _has_fixed_weights(graph: Subgraph, node: Operator, unpacked: Container[int]) -> bool:
    for position in _WEIGHTS[node.name]:
        index = node.inputs[position] if position < len(node.inputs) else -1
        if index >= 0 and index not in unpacked and not graph.tensors[index].is_constant:
            return False
    return True


def _detection_settings(node: Operator) -> tuple[float, ...] | None:
    from tflite_cy._schema.flexbuffer import decode_options

    options = decode_options(bytes(node.custom_options))
    if not isinstance(options, dict):
        return None
    counts = [options.get(name) for name in ("num_classes", "max_detections")]
    threshold = options.get("nms_score_threshold")
    is_per_class = options.get("use_regular_nms", False)
    if (
        all([type(count) is int and 0 < count < 1 << 24 for count in counts])
        and isinstance(threshold, (int, float))
        and isinstance(is_per_class, int)
    ):
        return (options["num_classes"], options["max_detections"], threshold, bool(is_per_class))
    return None
