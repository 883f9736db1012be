"""The public class `Detector`."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._runtime.threads import checked_count
from tflite_cy.errors import LabelError

from ._box_heads import BoxHead, Selection, grid_head, op_head
from ._task import PictureTask
from ._yolo import yolo_head

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tflite_cy._frames.frame import Frame

    from ._entry import Entry
    from ._labels import OutputLabels
    from ._results import Detections
    from ._task import LabelSource, Runnable

THRESHOLD, IOU, MAX_DETECTIONS = 0.25, 0.7, 300
_MOST_DETECTIONS = 1 << 30


def find_box_head(entry: Entry, labels: OutputLabels) -> BoxHead | None:
    return op_head(entry, labels) or yolo_head(entry, labels) or grid_head(entry, labels)


def checked_fraction(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number from 0 to 1, got {value!r}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {value!r}")
    return float(value)


class Detector(PictureTask[BoxHead]):
    """Finds objects in a picture. Any thread may call it.

    It takes `Classifier`'s arguments, but for `output`. These four are also settable attributes.

    Parameters
    ----------
    threshold : float
        The lowest score that counts.
    iou : float
        Of two boxes of one class whose intersection over union is above this, the weaker one goes.
        A model that suppresses its own boxes keeps its own value.
    classes : iterable of int or str, optional
        The only classes to give, by number or by label.
    max_detections : int
    """

    __module__ = "tflite_cy"
    _SETTABLE = ("threshold", "iou", "classes", "max_detections")
    _last: tuple[Any, Selection] = None, Selection(THRESHOLD, IOU, None, MAX_DETECTIONS)

    def __init__(
        self,
        model: Runnable,
        *,
        labels: LabelSource = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        threshold: float = THRESHOLD,
        iou: float = IOU,
        classes: Iterable[int | str] | int | str | None = None,
        max_detections: int = MAX_DETECTIONS,
        **options: Any,
    ) -> None:
        self.threshold, self.iou, self.max_detections = threshold, iou, max_detections
        super().__init__(model, labels=labels, mean=mean, std=std, **options)
        self.classes = classes

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("threshold", "iou"):
            value = checked_fraction(value, name)
        elif name == "max_detections":
            value = min(checked_count(value, name), _MOST_DETECTIONS)
        elif name == "classes" and value is not None:
            is_several = isinstance(value, Iterable) and not isinstance(value, str)
            value = tuple(value) if is_several else (value,)
            if any(isinstance(each, bool | np.bool_) for each in value):
                raise TypeError("classes takes numbers or labels, not a mask")
            _numbers_of(value, self._head())
        super().__setattr__(name, value)

    def _find_head(self, entry: Entry, labels: OutputLabels) -> BoxHead:
        head = find_box_head(entry, labels)
        if head is None:
            reason = "it ends in neither TFLite_Detection_PostProcess nor a head of YOLO or FOMO."
            raise entry.refusal("detector", reason)
        entry.require_image("detector")
        return head

    @property
    def head(self) -> str:
        """How the outputs are read: "detection op", "YOLOv8", "YOLOv5", "YOLOv10" or "FOMO"."""
        return self._head().kind

    def detect(self, picture: Any) -> Detections:
        """Run the model on a path, a Pillow image, a uint8 RGB array or a `Frame`.

        Resizing, the model, and the decoding of a raw head all release the GIL.
        """
        head, outputs, view = self._look(picture)
        return head.read(outputs, self._selection(head), view)

    def decode(self, outputs: Any, frame: Frame | None = None) -> Detections:
        """As `detect`, for the outputs of a `run` or a `predict` of your own on `frame`.

        With no frame, boxes and keypoints are fractions of the input.
        """
        head, arrays, view = self._given(outputs, frame)
        return head.read(arrays, self._selection(head), view)

    def _selection(self, head: BoxHead) -> Selection:
        """Looking labels up for each frame would be slow, so the last selection is kept."""
        settings = head, self.threshold, self.iou, self.classes, self.max_detections
        known, selection = self._last
        if known != settings:
            _, threshold, iou, classes, most = settings
            wanted = None if classes is None else _numbers_of(classes, head)
            selection = Selection(threshold, iou, wanted, most)
            self._last = settings, selection
        return selection


def _numbers_of(classes: Any, head: BoxHead) -> frozenset[int]:
    """A label may name several classes."""
    wanted: set[int] = set()
    for each in classes:
        if isinstance(each, str):
            named = {at for at, name in enumerate(head.names) if name == each}
            if not named:
                some = f"they start {list(head.names[:8])}" if head.names else "there are none"
                raise LabelError(f"classes has {each!r}, which is not among the labels: {some}")
            wanted |= named
        elif 0 <= operator.index(each) < (head.class_count or _MOST_DETECTIONS):
            wanted.add(operator.index(each))
        else:
            raise ValueError(f"classes has {each}, and the model has {head.class_count} from 0")
    return frozenset(wanted)
