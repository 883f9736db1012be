"""Reads a sound model's outputs as a score for each class."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._schema.op_traits import ends_in_sigmoid, ends_in_softmax

from ._classifier import ScoreRanker, choose_scores, class_count
from ._sound_results import Clip, Scores, Window
from ._task import Head
from ._waveform import KIND

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._arrays.shapes import Shape

    from ._entry import Entry, Output
    from ._labels import OutputLabels
    from ._task import Arrays
    from ._waveform import Waveform


def _sigmoid(logits: NDArray[Any]) -> Any:
    return 1 / (1 + np.exp(-logits))


def _softmax(logits: NDArray[Any]) -> Any:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


ACTIVATIONS = {"sigmoid": _sigmoid, "softmax": _softmax}


class SoundHead(Head):
    """The arguments after `waveform` are those of `SoundClassifier`."""

    def __init__(
        self,
        entry: Entry,
        labels: OutputLabels,
        waveform: Waveform,
        activation: str | None,
        output: int | str | None,
        rank: str,
    ) -> None:
        super().__init__(entry)
        self.waveform, self._labels, self._activation = waveform, labels, activation
        self._ranks_all, self._chosen = rank == "all", None
        self._known: dict[tuple[int, ...], dict[int, ScoreRanker]] = {}
        sizes = tuple(_class_axis(each, each.shape) for each in entry.outputs)
        if rank == "one":
            chosen = 0 if output is None and len(sizes) == 1 else output
            self._chosen = choose_scores(entry, labels, chosen, sizes, KIND)
        # Labels that do not fit are refused now, unless only a result can show its shape.
        if -1 not in sizes and all(each.shape for each in entry.outputs):
            self._rankers(sizes)

    def _rankers(self, sizes: tuple[int, ...]) -> dict[int, ScoreRanker]:
        """Give one for each ranked output, by position, for these numbers of scores."""
        if (known := self._known.get(sizes)) is not None:
            return known
        entry, labels, is_sigmoid = self.entry, self._labels, self._activation == "sigmoid"
        counts = [
            class_count(entry, output, size, labels, is_sigmoid)
            for output, size in zip(entry.outputs, sizes, strict=True)
        ]
        if output := self._chosen:
            names = {output.position: labels.for_one(output, counts[output.position])}
        else:
            is_softmax = [ends_in_softmax(entry.graph, each.info.index) for each in entry.outputs]
            is_alone = len(sizes) == 1
            fitted = labels.for_each(counts, [is_alone or each for each in is_softmax])
            ranks_all = self._ranks_all or (is_alone and self._activation)
            names = {at: n for at, n in enumerate(fitted) if n or is_softmax[at] or ranks_all}
        rankers = {
            at: ScoreRanker(entry, entry.outputs[at], sizes[at], names[at])
            for at in names
            if sizes[at]
        }
        for at in rankers if self._activation else ():
            self._check_activation(entry.outputs[at], sizes[at])
        self._known = {sizes: rankers}
        return rankers

    def _check_activation(self, output: Output, size: int) -> None:
        graph, index = self.entry.graph, output.info.index
        if size == 1 and self._activation == "softmax":
            raise ValueError(f"a softmax of output {output.name!r} is always 1: it has one score")
        if ends_in_sigmoid(graph, index) or ends_in_softmax(graph, index):
            self.entry.note(
                f"output {output.name!r} has an activation of its own, so the {self._activation} "
                "is a second one"
            )

    def read(self, outputs: Arrays, clip: Clip) -> Window:
        declared = self.entry.outputs
        outputs = [each.reals(values) for each, values in zip(declared, outputs, strict=True)]
        shapes = (values.shape if values.size else (0,) for values in outputs)
        sizes = tuple(map(_class_axis, declared, shapes))
        scores: list[Scores | None] = [None] * len(outputs)
        for at, ranker in self._rankers(sizes).items():
            scores[at] = self._scores(outputs[at].reshape(-1, sizes[at]), ranker, clip)
        if not clip.is_finite:
            outputs = [each * np.nan if each.dtype.kind == "f" else each for each in outputs]
        return Window(clip, outputs, scores)

    def _scores(self, frames: NDArray[Any], ranker: ScoreRanker, clip: Clip) -> Scores:
        frames = frames.astype(np.result_type(frames, np.float32))
        if self._activation:
            with np.errstate(all="ignore"):
                frames = ACTIVATIONS[self._activation](frames)
        if not clip.is_finite:
            frames[:] = np.nan
        frames = ranker.scores(frames, len(frames))
        if len(frames) == 1:
            return Scores(frames[0], frames[0], ranker.names)
        with np.errstate(invalid="ignore"):
            return Scores(frames.max(axis=0), frames.mean(axis=0), ranker.names)


def _class_axis(output: Output, shape: Shape) -> int:
    """How many scores a frame has: -1 if that varies, and 0 if the output holds no numbers.

    They lie along the last axis. Axes of 1 after a vector, as in [1, C, 1, 1], do not count,
    but [1, T, 1] is one score for each of T frames.
    """
    if not (output.gives_reals or output.info.element.is_integer):
        return 0
    if len(shape) == 4 and shape[2:] == (1, 1):
        return shape[1]
    return math.prod(shape[-1:])
