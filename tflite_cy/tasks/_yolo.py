"""Reads a YOLO head.

Ultralytics' exports differ. Boxes are fractions of the input in most and pixels in some, and some
have keypoints in pixels beside boxes in fractions. The metadata does not say, so the values do.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._frames.scaling import ZERO_TO_ONE
from tflite_cy.errors import ModelError, ShapeError

from ._box_heads import BoxHead, Found, Selection, has_stored_bytes, with_ordered_corners
from ._boxes import LARGEST_FRACTION, decode_anchors
from ._task import Custom
from ._yolo_forms import Form, find_form

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._frames.placement import Parts

    from ._entry import Entry, Output
    from ._labels import OutputLabels
    from ._task import Arrays

_PADDING_LEVEL = 114
# A quantized score of 1 can come out a little higher.
_HIGHEST_SCORE = 1.3
# Eight bits that hold the pixels of even a 32 by 32 input have coarser steps.
_COARSEST_STEP = 0.1
_USUAL_CLASSES = 80
# Of the 256 levels of 8 bits, with room for values below 0.
_USED_LEVELS = 200


class _YoloHead(BoxHead):
    def __init__(self, entry: Entry, labels: OutputLabels, output: Output, form: Form) -> None:
        names = labels.for_objects(output, form.class_count)
        super().__init__(entry, output, form.class_count or len(names) or None, names)
        self.kind, self._form = form.kind, form
        self.reads_stored = has_stored_bytes(output) and form.kind != "YOLOv10"
        self._channel_axis = 1 if form.channels_first else 2
        self._anchor_form = form.channels_first, form.class_count or 0, form.kind == "YOLOv5"
        self.custom = Custom("letterbox", _PADDING_LEVEL)
        if entry.runner._arguments[0].offers_reals:
            self.custom = self.custom._replace(scaling=ZERO_TO_ONE)

    def find(self, outputs: Arrays, selection: Selection, place: Parts | None) -> Found:
        form, output, values = self._form, self.output, self.stored(outputs)
        if values.shape[self._channel_axis] != output.shape[self._channel_axis]:
            raise ShapeError(f"output {output.name!r} is {output.shape}, got {values.shape}")
        if place is None:
            height, width, _, _ = self.entry.layout(keeps_size=True)
            size = max(width, 1), max(height, 1)
        else:
            _, _, down, across, _, _ = place
            size = across.input_length, down.input_length
        self._check_last_score(values)
        if form.kind == "YOLOv10":
            found = self._suppressed(values[0], size).selected(selection)
        else:
            boxes, scores, classes, places = decode_anchors(
                values, output.quantization, self._anchor_form, size, selection
            )
            keypoints = None
            if form.keypoints[0]:
                rows = values[0][:, places].T if form.channels_first else values[0][places]
                keypoints = self._keypoints(output.reals(rows), size)
            found = Found(boxes, scores, classes, keypoints)
        if len(found.scores) and found.scores.item(0) > _HIGHEST_SCORE:
            raise self._misfit(f"it has a score of {found.scores[0]:.3g}")
        return found

    def _check_last_score(self, values: NDArray[Any]) -> None:
        """Nearly every logit is far below 0, and NaN spreads to every score, so one tells."""
        score = values.item((0, 4, -1) if self._form.channels_first else (0, -1, 4))
        if isinstance(score, int) and (quantization := self.output.quantization):
            score = (score - quantization.zero_point) * quantization.scale
        if -np.inf < score < 1 - _HIGHEST_SCORE:
            raise self._misfit(f"it has a score of {score:.3g}")
        if math.isnan(score) and np.isnan(values.take(4, self._channel_axis)).all():
            raise self._misfit("its scores are NaN")

    def _suppressed(self, rows: NDArray[np.float32], size: tuple[int, int]) -> Found:
        # An export with `nms=True` fills up with rows that score 0.
        rows = rows[(rows[:, 4] > 0) & np.isfinite(rows[:, :6]).all(axis=1)]
        # In a quantized head the class shares the scale of the rest.
        classes, step = np.rint(rows[:, 5]), np.max((self.output.quantization or (0,))[0])
        is_class = (abs(rows[:, 5] - classes) <= step + 0.01) & (classes >= 0)
        if not (is_class & (classes < (self.class_count or 1 << 31))).all():
            known = f"the {self.class_count:,} classes" if self.class_count else "the classes"
            raise self._misfit(f"its sixth column is not one of {known}")
        boxes = with_ordered_corners(rows[:, :4])
        if (boxes > LARGEST_FRACTION).any():
            boxes /= size * 2
        keypoints = self._keypoints(rows, size) if self._form.keypoints[0] else None
        return Found(boxes, rows[:, 4], classes.astype(np.intp), keypoints)

    def _keypoints(self, rows: NDArray[Any], size: tuple[int, int]) -> NDArray[np.float64]:
        count, values = self._form.keypoints
        keypoints = np.ones((len(rows), count, 3))
        keypoints[..., :values] = rows[:, -count * values :].reshape(-1, count, values)
        points = keypoints[..., :2]
        if ((points > LARGEST_FRACTION) & (points < np.inf)).any():
            points /= size
        return keypoints

    def _misfit(self, reason: str) -> ModelError:
        return self.entry.refusal("detector", f"it has the shape of {self.kind}, but {reason}.")


def yolo_head(entry: Entry, labels: OutputLabels) -> BoxHead | None:
    """Give None for a model that is not YOLO, and raise for a YOLO that is not read."""
    found = find_form(entry)
    if found is None:
        return None
    output, form = found
    # A suppressed head's range must also hold the numbers of its classes.
    for_classes = (
        (form.class_count or _USUAL_CLASSES) / _USED_LEVELS if form.kind == "YOLOv10" else 0
    )
    step = np.max(output.quantization.scale) if output.quantization else 0
    if step > min(max(_COARSEST_STEP, for_classes), 1):
        raise entry.refusal(
            "detector",
            f"its output is quantized in steps of {step:.3g}, which leaves nothing of the scores. "
            "Export it with boxes as fractions of the input, or with a float head.",
        )
    return _YoloHead(entry, labels, output, form)
