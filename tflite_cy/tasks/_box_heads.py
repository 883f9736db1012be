"""The heads that give boxes, but for YOLO's: the detection op's, and FOMO's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._frames.loops import map_boxes, map_points
from tflite_cy._frames.scaling import ZERO_TO_ONE, stated_scaling
from tflite_cy._model.detector import DetectionOp, find_detector
from tflite_cy.errors import ShapeError

from ._boxes import decode_cells
from ._calibration import Calibration, find_calibration
from ._class_maps import COARSEST, ending_of, is_in_proportion
from ._results import Detections
from ._task import Head

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._frames.placement import Parts
    from tflite_cy._model.labels import Labels

    from ._entry import Entry, Output
    from ._labels import OutputLabels
    from ._task import Arrays, View

# In a mirror, the model takes each of COCO's left keypoints for its right twin. The nose is first.
_COCO_MIRRORED = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]


class Selection(NamedTuple):
    """Which detections to give. `wanted` has their classes, or is None for all."""

    threshold: float
    iou: float
    wanted: frozenset[int] | None
    most: int


class Found(NamedTuple):
    """Detections in fractions of the input. `boxes` are left, top, right and bottom."""

    boxes: NDArray[np.float64]
    scores: NDArray[np.float32]
    classes: NDArray[np.intp]
    keypoints: NDArray[np.float64] | None = None

    def selected(self, selection: Selection) -> Found:
        """For boxes that are suppressed already: give those that count, best first."""
        counts = (self.scores >= np.float32(selection.threshold)) & np.isfinite(self.boxes).all(1)
        if selection.wanted is not None:
            counts &= np.isin(self.classes, list(selection.wanted))
        rows = np.flatnonzero(counts)
        rows = rows[np.argsort(-self.scores[rows], kind="stable")[: selection.most]]
        keypoints = None if self.keypoints is None else self.keypoints[rows]
        return Found(self.boxes[rows], self.scores[rows], self.classes[rows], keypoints)


class BoxHead(Head):
    """Reads a detector's outputs.

    Attributes
    ----------
    kind : str
        What `Detector.head` gives.
    output : Output
        The one that has the scores.
    class_count : int or None
        None if the model does not tell.
    """

    kind: str

    def __init__(
        self, entry: Entry, output: Output, class_count: int | None, names: Labels
    ) -> None:
        super().__init__(entry)
        self.output, self.class_count, self.names = output, class_count, names
        # The metadata may list the detection op's outputs in another order than the graph's.
        calibrations = (find_calibration(entry, each, class_count) for each in entry.outputs)
        self._calibration: Calibration | None = next(filter(None, calibrations), None)

    def find(self, outputs: Arrays, selection: Selection, place: Parts | None) -> Found:
        """`place` tells where the frame lay in the input, if there was one."""
        raise NotImplementedError

    def read(self, outputs: Arrays, selection: Selection, view: View | None) -> Detections:
        place = None if view is None else view.frame._placed_in(self.entry.layout())
        if self._calibration is None:
            boxes, scores, classes, keypoints = self.find(outputs, selection, place)
        else:
            boxes, scores, classes, keypoints = self._calibrated(
                self._calibration, outputs, selection, place
            )
        if view is None or place is None:
            return Detections(boxes, scores, classes, keypoints, self.names)
        map_boxes(place, boxes, True)
        if keypoints is not None:
            map_points(place, points := keypoints[..., :2].copy())
            keypoints[..., :2] = points
            if view.frame._mirror and keypoints.shape[1] == len(_COCO_MIRRORED):
                keypoints = keypoints[:, _COCO_MIRRORED]
        return Detections(boxes, scores, classes, keypoints, self.names, view.picture)

    def _calibrated(
        self, calibration: Calibration, outputs: Arrays, selection: Selection, place: Parts | None
    ) -> Found:
        # A low raw score can pass the threshold once it is calibrated.
        found = self.find(outputs, selection._replace(threshold=0, most=1 << 12), place)
        return found._replace(scores=calibration.apply(found.scores, found.classes)).selected(
            selection
        )

    def stored(self, outputs: Arrays) -> NDArray[Any]:
        """Give the head as the C loops take it: in its own 8 bits, or else as float32."""
        output, values = self.output, outputs[self.output.position]
        if values.ndim != len(output.shape) or len(values) != 1:
            raise ShapeError(
                f"expected one sample of output {output.name!r}, {output.shape}, got {values.shape}"
            )
        if not (self.reads_stored and values.dtype == output.info.element.dtype):
            values = output.reals(values).astype(np.float32, copy=False)
        flags = values.flags
        return values if flags.c_contiguous and flags.aligned else values.copy()


def has_stored_bytes(output: Output) -> bool:
    """Whether the C loops can compare an output with a threshold before it is dequantized."""
    quantization = output.quantization
    is_8bit = output.info.element.name in ("int8", "uint8")
    return is_8bit and quantization is not None and quantization.axis is None


def with_ordered_corners(boxes: NDArray[Any]) -> NDArray[np.float64]:
    """Make sure that each box's first corner is its top left one."""
    return np.sort(boxes.reshape(-1, 2, 2).astype(np.float64), axis=1).reshape(-1, 4)


class _OpHead(BoxHead):
    kind = "detection op"

    def __init__(self, entry: Entry, labels: OutputLabels, op: DetectionOp) -> None:
        scores, self._positions = entry.outputs[op.positions[2]], op.positions
        names = labels.for_objects(entry.outputs[op.positions[1]], op.class_count)
        super().__init__(entry, scores, op.class_count, names)
        self._rows_per_box, self._lowest_score = op.rows_per_box, np.float32(op.lowest_score)

    def find(self, outputs: Arrays, selection: Selection, place: Parts | None) -> Found:
        boxes, classes, scores, count = (outputs[at].ravel() for at in self._positions)
        step = self._rows_per_box
        if count.size != 1 or not boxes.size == 4 * classes.size == 4 * scores.size:
            raise ShapeError("expected the detection op's four outputs for one sample")
        rows = np.arange(min(int(count[0]) * step, scores.size))
        if step > 1:
            # The op holds only a box's best class against its threshold, not those that follow.
            rank = rows % step
            is_found = (rank < (self.class_count or 0)) & (scores[rows] >= self._lowest_score)
            rows = rows[is_found | (rank == 0)]
        # The op gives top, left, bottom and right.
        corners = with_ordered_corners(boxes.reshape(-1, 4)[rows][:, [1, 0, 3, 2]])
        return Found(corners, scores[rows], classes[rows].astype(np.intp)).selected(selection)


class _GridHead(BoxHead):
    kind = "FOMO"

    def __init__(self, entry: Entry, labels: OutputLabels, output: Output) -> None:
        labels.allow_unnamed_background(output)
        count = output.shape[3]
        super().__init__(entry, output, count, labels.for_one(output, count))
        self.reads_stored = has_stored_bytes(output)
        (taken,) = entry.inputs
        # Edge Impulse's float models take 0 to 1, and do not say so.
        is_described = entry.metadata and not stated_scaling(entry.model, taken.index).is_raw
        if taken.element.is_float and not is_described:
            self.custom = self.custom._replace(scaling=ZERO_TO_ONE)

    def find(self, outputs: Arrays, selection: Selection, place: Parts | None) -> Found:
        values = self.stored(outputs)
        if values.shape[3] != self.class_count:
            raise ShapeError(f"expected {self.class_count} classes, got shape {values.shape}")
        return Found(*decode_cells(values, self.output.quantization, selection)[:3])

    def _calibrated(
        self, calibration: Calibration, outputs: Arrays, selection: Selection, place: Parts | None
    ) -> Found:
        """The threshold decides which cells join, so each cell is calibrated first."""
        cells = calibration.apply(self.output.reals(self.stored(outputs)), slice(None))
        return self.find([cells], selection, place)


def op_head(entry: Entry, labels: OutputLabels) -> BoxHead | None:
    op = find_detector(entry.graph, [output.info.index for output in entry.outputs])
    return op and _OpHead(entry, labels, op)


def grid_head(entry: Entry, labels: OutputLabels) -> BoxHead | None:
    image = entry.photo
    if image is None or -1 in image[:2] or len(entry.outputs) != 1:
        return None
    (output,) = entry.outputs
    if output.rank != 4 or output.shape[0] not in (1, -1):
        return None
    _, height, width, channels = output.shape
    is_coarse = 1 < height <= image.height // COARSEST and is_in_proportion(height, width, image)
    if not is_coarse or channels < 2 or ending_of(entry, output) != ("softmax", channels):
        return None
    return _GridHead(entry, labels, output)
