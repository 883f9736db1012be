"""The public class `Analyzer`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._runtime.threads import checked_count
from tflite_cy._schema.op_traits import ends_in_softmax
from tflite_cy.errors import LabelError, ModelError

from ._box_heads import Selection
from ._class_maps import find_class_maps
from ._classifier import ScoreRanker, class_count
from ._detector import IOU, MAX_DETECTIONS, THRESHOLD, checked_fraction, find_box_head
from ._task import Head, PictureTask

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._frames.frame import Frame
    from tflite_cy._frames.scaling import Numbers
    from tflite_cy._model.labels import Labels

    from ._entry import Entry
    from ._labels import OutputLabels
    from ._results import Classes, Detections, Segments
    from ._task import Arrays, View

    Result = Classes | Detections | Segments | None

_DEFAULT_TOP = 5


class _AnyHead(Head):
    def __init__(self, entry: Entry, labels: OutputLabels) -> None:
        super().__init__(entry)
        self._labels, self.maps = labels, find_class_maps(entry, labels)
        self._known: dict[tuple[int, ...], tuple[list[Labels], dict[int, ScoreRanker]]] = {}
        try:
            self.boxes = None if any(self.maps) else find_box_head(entry, labels)
        except LabelError:
            raise
        except ModelError as error:
            self.boxes = None
            entry.note(str(error))
        if self.boxes:
            self.custom = self.boxes.custom
        self.may_segment = any(
            each.is_certain or each.class_count == 2 or labels.has(each.output, each.class_count)
            for each in filter(None, self.maps)
        )
        self._is_softmax = [ends_in_softmax(entry.graph, each.info.index) for each in entry.outputs]

    def _fitted(self, sizes: tuple[int, ...]) -> tuple[list[Labels], dict[int, ScoreRanker]]:
        """Give each output's labels and rankers, for vectors of these sizes."""
        if sizes in self._known:
            return self._known[sizes]
        entry, counts, are_classes = self.entry, [], []
        for output, each, size in zip(entry.outputs, self.maps, sizes, strict=True):
            count = each.class_count if each else class_count(entry, output, size, self._labels)
            # Metadata is no proof: that of MediaPipe's hand model puts its labels on the landmarks.
            is_likely = len(sizes) == 1 or self._is_softmax[output.position]
            counts.append(count)
            are_classes.append(count > 1 and (each.is_certain if each else is_likely))
        labels = self._labels.for_each(counts, are_classes)
        rankers = {
            output.position: ScoreRanker(entry, output, size, names)
            for output, size, names in zip(entry.outputs, sizes, labels, strict=True)
            if size
        }
        self._known = {sizes: (labels, rankers)}
        return labels, rankers

    def rankers(
        self, sample: Arrays, ranks_all: bool
    ) -> tuple[list[Labels], dict[int, ScoreRanker]]:
        """A graph may be dynamic, so the sample's shapes decide."""
        each = zip(sample, self.maps, strict=True)
        sizes = tuple(0 if is_mask else _vector_size(values) for values, is_mask in each)
        labels, rankers = self._fitted(sizes)
        is_ranked = [
            ranks_all or bool(a) or b for a, b in zip(labels, self._is_softmax, strict=True)
        ]
        return labels, {at: ranker for at, ranker in rankers.items() if is_ranked[at]}

    def read(
        self, outputs: Arrays, threshold: float | None, top: int | None, view: View | None
    ) -> list[Result]:
        results: list[Result] = [None] * len(outputs)
        if self.boxes:
            lowest = THRESHOLD if threshold is None else threshold
            selection = Selection(lowest, IOU, None, top or MAX_DETECTIONS)
            try:
                found = self.boxes.read(outputs, selection, view)
            except ModelError as error:
                self.entry.note(str(error))
                return results
            if len(found) == MAX_DETECTIONS and top is None:
                self.entry.note(f"keeping the best {MAX_DETECTIONS} boxes. A higher top keeps more")
            results[self.boxes.output.position] = found
            return results
        labels, rankers = self.rankers(outputs, top is not None)
        for at, ranker in rankers.items():
            best = ranker.rank(outputs[at], top or _DEFAULT_TOP, view)
            results[at] = best if threshold is None else best[best.scores >= np.float32(threshold)]
        for at, each in enumerate(self.maps):
            if each and (each.is_certain or labels[at] or each.looks_like_a_mask(outputs)):
                results[at] = each.read(self.entry, outputs, labels[at], view)
        return results


def _vector_size(values: NDArray[Any]) -> int:
    return values.size if values.dtype.kind in "iuf" and values.size in values.shape else 0


class Analyzer(PictureTask[_AnyHead]):
    """Reads any model's outputs as `Detector`, `Segmenter` or `Classifier` would, whichever fits.

    It is for a program that is handed a model of unknown kind, as `tflite-cy run` is. So it needs
    a reason to take an output for classes or a mask, and gives None for one that has none.
    """

    __module__ = "tflite_cy.tasks"

    def _find_head(self, entry: Entry, labels: OutputLabels) -> _AnyHead:
        return _AnyHead(entry, labels)

    @property
    def head(self) -> str | None:
        """As `Detector.head`. Else "mask" if an output may turn out to be one, or else None."""
        head = self._head()
        return head.boxes.kind if head.boxes else "mask" if head.may_segment else None

    @property
    def scaling(self) -> tuple[Numbers, Numbers] | None:
        """The `mean` and `std` that `frame` supplies, or None if it leaves that to the model."""
        scaling = self._head().custom.scaling
        return None if scaling.is_raw else (scaling.mean, scaling.std)

    def decode(
        self,
        outputs: Any,
        frame: Frame | None = None,
        *,
        top: int | None = None,
        threshold: float | None = None,
    ) -> list[Result]:
        """Give a result, or None, for each output of a `predict` on `frame` or on arrays.

        `top` limits classes and detections, and has every vector ranked. `threshold` is their
        lowest score, by default 0.25 for a detection.
        """
        head, arrays, view = self._given(outputs, frame)
        top = top if top is None else checked_count(top, "top")
        lowest = threshold if threshold is None else checked_fraction(threshold, "threshold")
        return head.read(arrays, lowest, top, view)

    def rank_batch(
        self, outputs: Any, *, top: int = _DEFAULT_TOP, ranks_all: bool = False
    ) -> list[Classes | None]:
        """Give the classes in outputs that have a first axis of samples, or None for each other."""
        head, arrays, _ = self._given(outputs, None)
        _, rankers = head.rankers([rows[0, ...] for rows in arrays], ranks_all)
        return [
            rankers[at].rank_rows(rows, checked_count(top, "top")) if at in rankers else None
            for at, rows in enumerate(arrays)
        ]
