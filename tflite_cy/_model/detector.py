"""What the op that ends a detector tells of its outputs, which the file leaves unsaid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tflite_cy.errors import ModelError

from .io_names import detector_nodes

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator, Subgraph


class DetectionOp(NamedTuple):
    """The op that ends a detector.

    Attributes
    ----------
    positions : list of int
        Where its boxes, classes, scores and count are among the outputs.
    """

    positions: list[int]
    node: Operator

    @property
    def class_count(self) -> int:
        """The background is not among them."""
        return int(_options(self.node).get("num_classes", 0))

    @property
    def rows_per_box(self) -> int:
        """The op's count is of boxes, each with a row for each of its best classes.

        With `use_regular_nms`, a row is a box.
        """
        options = _options(self.node)
        is_regular = options.get("use_regular_nms")
        return 1 if is_regular else max(1, int(options.get("max_classes_per_detection", 1)))

    @property
    def lowest_score(self) -> float:
        return float(_options(self.node).get("nms_score_threshold", 0))


def find_detector(graph: Subgraph, outputs: Sequence[int]) -> DetectionOp | None:
    for node in detector_nodes(graph):
        if set(node.outputs) <= set(outputs):
            return DetectionOp(list(map(outputs.index, node.outputs)), node)
    return None


def shape_or_detected(graph: Subgraph, index: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Give a tensor's `shape`, unless a detector's op has yet to fill it in."""
    for node in () if shape else detector_nodes(graph):
        if index in node.outputs:
            count = _detection_count(node)
            return [(1, count, 4), (1, count), (1, count), (1,)][node.outputs.index(index)]
    return shape


def _options(node: Operator) -> dict[str, Any]:
    from tflite_cy._schema.flexbuffer import decode_options

    options = decode_options(bytes(node.custom_options))
    return options if isinstance(options, dict) else {}


def _detection_count(node: Operator) -> int:
    """Give -1 if the options do not say."""
    try:
        options = _options(node)
    except ModelError:
        return -1
    boxes, classes = options.get("max_detections"), options.get("max_classes_per_detection")
    return boxes * classes if isinstance(boxes, int) and isinstance(classes, int) else -1
