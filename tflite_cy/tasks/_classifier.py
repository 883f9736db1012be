"""The public class `Classifier`, and how a vector of scores is ranked."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._frames.frame import Frame
from tflite_cy._frames.pictures import is_pillow_image
from tflite_cy._frames.video import is_video_frame
from tflite_cy._model.detector import find_detector
from tflite_cy._runtime.threads import checked_count
from tflite_cy._schema.op_traits import ends_in_sigmoid, ends_in_softmax
from tflite_cy._tensor.reads import top_k
from tflite_cy.errors import ShapeError

from ._calibration import find_calibration
from ._pictures import is_file
from ._results import Classes
from ._task import Head, PictureTask

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, NDArray

    from tflite_cy._frames.layout import ImageLayout
    from tflite_cy._model.labels import Labels

    from ._entry import Entry, Output
    from ._labels import OutputLabels
    from ._task import Arrays, LabelSource, Runnable, View

_SCORES_SORTED_AT_ONCE = 1 << 16


def class_count(
    entry: Entry, output: Output, size: int, labels: OutputLabels, gets_sigmoid: bool = False
) -> int:
    """One sigmoid with two labels scores the second, and leaves the rest to the first."""
    is_binary = size == 1 and (gets_sigmoid or ends_in_sigmoid(entry.graph, output.info.index))
    return 2 if is_binary and labels.has(output, 2) else size


def choose_scores(
    entry: Entry, labels: OutputLabels, chosen: int | str | None, sizes: Sequence[int], kind: str
) -> Output:
    """Find the output that scores the classes. `sizes` has each one's number of scores, or 0."""

    def is_named(output: Output) -> bool:
        return labels.has(output, class_count(entry, output, sizes[output.position], labels))

    def is_chances(output: Output) -> bool:
        """Among several outputs a sigmoid is as likely to say whether anything was seen."""
        graph, index = entry.graph, output.info.index
        return ends_in_softmax(graph, index) or (len(sizes) == 1 and ends_in_sigmoid(graph, index))

    if chosen is not None:
        outputs = [entry.outputs[entry.runner._result_names.position(chosen)]]
    elif find_detector(entry.graph, [output.info.index for output in entry.outputs]):
        raise entry.refusal(kind, "it is a detector, for Detector.")
    else:
        outputs = entry.outputs
    vectors = [output for output in outputs if sizes[output.position]]
    if len(outputs) > 1 or (chosen is None and [*sizes] == [1]):
        sure = [*filter(is_named, vectors)] or [*filter(is_chances, vectors)]
        if len(sure) != 1 and len(outputs) > 1 and vectors:
            raise entry.refusal(
                kind, "no one output is known to score classes. Choose one with output=."
            )
        vectors = sure
    if not vectors:
        raise entry.refusal(kind, "no output is a score for each class.")
    return vectors[0]


class ScoreRanker:
    """Ranks one output's scores."""

    def __init__(self, entry: Entry, output: Output, size: int, names: Labels) -> None:
        self._output, self.names = output, names
        self._is_binary = size == 1 and len(names) == 2
        self._calibration = find_calibration(entry, output, size)

    def rank(self, values: NDArray[Any], top: int, view: View | None) -> Classes:
        scores = self.scores(values, 1)[0]
        best, _ = top_k(scores if scores.dtype.kind == "f" else scores.astype(np.float64), top)
        return Classes(best, scores[best], self.names, view and view.picture)

    def rank_rows(self, values: NDArray[Any], top: int) -> Classes:
        """`values` has a first axis of samples."""
        scores = self.scores(values, len(values))
        best = np.empty(scores[:, :top].shape, np.intp)
        step = max(1, _SCORES_SORTED_AT_ONCE // scores.shape[1])
        for start in range(0, len(scores), step):
            negated = -scores[start : start + step].astype(np.float64)
            best[start : start + step] = np.argsort(negated, kind="stable")[:, :top]
        return Classes(best, np.take_along_axis(scores, best, 1), self.names)

    def scores(self, values: NDArray[Any], rows: int) -> NDArray[Any]:
        scores = self._output.reals(values).reshape(rows, -1)
        if self._calibration is not None:
            scores = self._calibration.apply(scores, slice(None))
        return np.hstack([1 - scores, scores]) if self._is_binary else scores


class _ScoresHead(Head):
    def __init__(self, entry: Entry, labels: OutputLabels, chosen: int | str | None) -> None:
        super().__init__(entry)
        self._labels, self._rankers = labels, dict[int, ScoreRanker]()
        # Each output's number of scores, by position.
        self._sizes = [_vector_size(entry, output) for output in entry.outputs]
        self._output = output = choose_scores(entry, labels, chosen, self._sizes, "classifier")
        self._has_batch = _has_batch(entry, output)
        if (size := self._size(output)) > 0:
            self._ranker(size)

    def _size(self, output: Output) -> int:
        return self._sizes[output.position]

    def _ranker(self, size: int) -> ScoreRanker:
        if size not in self._rankers:
            output = self._output
            names = self._labels.for_one(
                output, class_count(self.entry, output, size, self._labels)
            )
            self._rankers[size] = ScoreRanker(self.entry, output, size, names)
        return self._rankers[size]

    def read(self, outputs: Arrays, top: int, view: View | None) -> Classes:
        values, top = outputs[self._output.position], checked_count(top, "top")
        rows = len(values) if self._has_batch and values.ndim > 1 else 1
        size, declared = values.size // max(rows, 1), self._size(self._output)
        if not size or declared not in (size, -1):
            raise ShapeError(
                f"output {self._output.name!r} has the shape {self._output.shape}, "
                f"got {values.shape}"
            )
        ranker = self._ranker(size)
        return ranker.rank(values, top, view) if rows == 1 else ranker.rank_rows(values, top)


def _has_batch(entry: Entry, output: Output) -> bool:
    batches = (1, -1, *(info.shape[0] for info in entry.inputs if len(info.shape) > 1))
    return output.rank > 1 and output.shape[0] in batches


def _vector_size(entry: Entry, output: Output) -> int:
    """How many scores a sample has: -1 if that varies, and 0 if the output is no vector."""
    shape = output.shape[_has_batch(entry, output) :]
    is_vector = sum(length != 1 for length in shape) <= 1
    is_numbers = output.gives_reals or output.info.element.is_integer
    return math.prod(shape) if is_vector and is_numbers else 0


class Classifier(PictureTask[_ScoresHead]):
    """Gives the best classes for a picture, or for any other input. Any thread may call it.

    Parameters
    ----------
    model : Model, path, bytes-like object, binary file, Interpreter, Signature or Pool
    labels : path, open file, or sequence of str, optional
        By default, those that are packed in the model.
    mean, std : float or sequence of float, optional
        For a model that does not say how to scale its input.
    output : int or str, optional
        Which output has the scores, if neither labels nor a softmax tell.
    **options
        For the `Interpreter` that is made of `model`.

    Raises
    ------
    ModelError
        If the model is of another kind.
    LabelError
        If `labels` are not one for each class.
    """

    __module__ = "tflite_cy"

    def __init__(
        self,
        model: Runnable,
        *,
        labels: LabelSource = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        output: int | str | None = None,
        **options: Any,
    ) -> None:
        self._output = output
        super().__init__(model, labels=labels, mean=mean, std=std, **options)

    def _find_head(self, entry: Entry, labels: OutputLabels) -> _ScoresHead:
        return _ScoresHead(entry, labels, self._output)

    def _settings(self) -> dict[str, Any]:
        return {"output": self._output}

    def classify(self, picture: Any, /, *more: Any, top: int = 5) -> Classes:
        """Run the model, without the GIL, and give its `top` classes.

        Parameters
        ----------
        picture, *more
            A path, a Pillow image, a uint8 RGB array or a `Frame`. Or what `predict` takes.
        """
        if not more and self._head().entry.image and _is_picture(picture):
            head, outputs, view = self._look(picture)
            return head.read(outputs, top, view)

        def call(head: _ScoresHead) -> Any:
            mean, std = (_by_channel(each, head.entry.image) for each in (self._mean, self._std))
            return self._target.predict(picture, *more, mean=mean, std=std)

        head, outputs = self._run(call)
        return head.read(outputs, top, None)

    def decode(self, outputs: Any, frame: Frame | None = None, *, top: int = 5) -> Classes:
        """As `classify`, for the outputs of a `run` or a `predict` of your own."""
        head, arrays, view = self._given(outputs, frame)
        return head.read(arrays, top, view)


def _by_channel(numbers: Any, image: ImageLayout | None) -> Any:
    """Three values are for red, green and blue, wherever the input has its channels."""
    is_planar = image and image.channels_first and np.shape(numbers) == (3,)
    return np.reshape(numbers, (3, 1, 1)) if is_planar else numbers


def _is_picture(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        has_channels = value.ndim == 3 and value.shape[2] in (1, 3, 4)
        return value.dtype == np.uint8 and (value.ndim == 2 or has_channels)
    is_image = is_pillow_image(value) or is_video_frame(value)
    return is_image or value is None or isinstance(value, Frame) or is_file(value)
