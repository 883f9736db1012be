"""Reads outputs as classes: a classifier's best, a detector's finds and a segmenter's shares."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy import Model
from tflite_cy._describe import Labels, are_softmax, detector_of, endings
from tflite_cy.errors import ModelError
from tflite_cy.inspection import EntryPoint

from ._labels import OutputLabels
from ._samples import Samples, Stack
from ._segments import find_class_maps
from ._summary import number, numbers
from ._terminal import Terminal

# Each entry has an index and a label, and then a score, a score and a box, or a share.
Ranking = list[dict[str, Any]]
_DEFAULT_COUNT = 5
_SCORES_SORTED_AT_ONCE = 1 << 16


class BestClasses:
    """The best classes of each row of scores. It gives a `Ranking` for each, when asked.

    Attributes
    ----------
    indices, scores : ndarray
        [row, rank]
    """

    def __init__(self, scores: NDArray[Any], count: int, labels: Labels) -> None:
        step = max(1, _SCORES_SORTED_AT_ONCE // scores.shape[1])
        self.indices = np.empty(scores[:, :count].shape, np.int32)
        for start in range(0, len(scores), step):
            negated = -scores[start : start + step].astype(np.float64)
            self.indices[start : start + step] = np.argsort(negated, kind="stable")[:, :count]
        self.scores, self._labels = np.take_along_axis(scores, self.indices, 1), labels

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, row: int) -> Ranking:
        return [
            _entry(index, self._labels) | {"score": number(self.scores[row, rank])}
            for rank, index in enumerate(self.indices[row].tolist())
        ]

    def __iter__(self) -> Iterator[Ranking]:
        ranks = [zip(*self.columns(at).values(), strict=True) for at in range(len(self[0]))]
        for row in zip(*ranks, strict=True):
            yield [{"index": index, "label": label, "score": score} for index, label, score in row]

    def columns(self, rank: int) -> dict[str, Iterator[Any]]:
        """Give each key of the entries at one rank, with its value in every row."""
        indices = self.indices[:, rank]
        return {
            "index": numbers(indices),
            "label": (_label(index, self._labels) for index in numbers(indices)),
            "score": numbers(self.scores[:, rank]),
        }


# By output, and then by sample.
Rankings = list[BestClasses | list[Ranking | None]]


class Ranker:
    def __init__(
        self,
        model: Model,
        entry: EntryPoint,
        arguments: Namespace,
        terminal: Terminal,
    ) -> None:
        ports, softmaxes = entry.outputs, are_softmax(model, entry)
        detector = detector_of(model, entry)
        self._count = arguments.top or _DEFAULT_COUNT
        # Only --json shows more than the best class of a stack's sample unasked.
        self._count_in_stack = self._count if arguments.json else arguments.top or 1
        self._is_scores = [bool(arguments.top) or is_softmax for is_softmax in softmaxes]
        self._detector = detector.positions if detector else []
        self.is_detector = bool(self._detector)
        described = [port.metadata for port in ports]
        self._labels = OutputLabels(model, described, arguments.labels, self.is_detector, terminal)
        # Metadata is no proof: that of MediaPipe's hand model puts its labels on the landmarks.
        self._are_classes = [len(ports) == 1 or is_softmax for is_softmax in softmaxes]
        self.class_maps = find_class_maps(entry, endings(model, entry), _says_it_segments(model))
        self.finds_regions = self.is_detector or any(self.class_maps)
        for position, class_map in enumerate(self.class_maps):
            if class_map:
                self._are_classes[position] = class_map.is_certain
                if class_map.is_foreground:
                    self._labels.allow_unnamed_background(position)
        if detector:
            sizes = [detector.class_count] * len(ports)
            labels = self._labels.fitted(sizes, [True] * len(ports))
            self._detector_labels = labels[self._detector[1]] or max(labels)

    def rank(self, outputs: list[NDArray[Any]]) -> list[Ranking | None]:
        """Give each output's classes, best first, or None where it holds none."""
        if self.is_detector:
            found, scores_at = self.detections(outputs)[: self._count], self._detector[2]
            return [found if position == scores_at else None for position in range(len(outputs))]
        labels = self._fitted_labels(outputs)
        return [self._ranked(at, values, labels[at]) for at, values in enumerate(outputs)]

    def rank_all(self, samples: Samples) -> Rankings:
        if self.finds_regions or not isinstance(samples, Stack):
            return [list(column) for column in zip(*map(self.rank, samples), strict=True)]
        labels, length = self._fitted_labels(samples[0]), len(samples)
        return [
            BestClasses(rows.reshape(length, -1), self._count_in_stack, labels[at])
            if self._holds_scores(at, rows[0, ...], labels[at])
            else [None] * length
            for at, rows in enumerate(samples.outputs)
        ]

    def _fitted_labels(self, outputs: list[NDArray[Any]]) -> list[Labels]:
        sizes = [
            class_map.class_count if class_map else values.size * _is_vector(values)
            for values, class_map in zip(outputs, self.class_maps, strict=True)
        ]
        are_classes = [are and size > 1 for are, size in zip(self._are_classes, sizes, strict=True)]
        return self._labels.fitted(sizes, are_classes)

    def detections(self, outputs: list[NDArray[Any]]) -> Ranking:
        boxes, classes, scores, count = (outputs[at].ravel() for at in self._detector)
        return [
            _entry(int(classes[at]), self._detector_labels)
            | {"score": number(scores[at]), "box": list(map(number, boxes[4 * at : 4 * at + 4]))}
            for at in range(int(count[0]))
        ]

    def may_segment(self) -> bool:
        """Whether some output can turn out to be a mask, as far as is known before a run."""
        sizes = [each.class_count if each else 0 for each in self.class_maps]
        if not any(sizes):
            return False
        labels = self._labels.fitted(sizes, self._are_classes)
        return any(
            each and (each.is_certain or each.class_count == 2 or names)
            for each, names in zip(self.class_maps, labels, strict=True)
        )

    def _ranked(self, position: int, values: NDArray[Any], labels: Labels) -> Ranking | None:
        class_map = self.class_maps[position]
        if class_map is None:
            if not self._holds_scores(position, values, labels):
                return None
            return BestClasses(values.reshape(1, -1), self._count, labels)[0]
        classes = class_map.classes(values)
        if classes is None:
            return None
        if not (class_map.is_certain or labels or class_map.looks_like_a_mask(values)):
            return None
        if class_map.is_foreground:
            labels = labels or ("background", "foreground")
        indices, counts = np.unique(classes, return_counts=True)
        return [
            _entry(int(indices[at]), labels) | {"share": int(counts[at]) / classes.size}
            for at in np.argsort(-counts, kind="stable")
        ]

    def _holds_scores(self, position: int, values: NDArray[Any], labels: Labels) -> bool:
        return _is_vector(values) and (bool(labels) or self._is_scores[position])


def are_shares(ranking: Ranking | None) -> bool:
    return bool(ranking and "share" in ranking[0])


def label_of(entry: dict[str, Any]) -> str:
    return str(entry["label"] or f"class {entry['index']}")


def share_text(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else "<0.1%"


def _entry(index: int, labels: Labels) -> dict[str, Any]:
    return {"index": index, "label": _label(index, labels)}


def _label(index: int, labels: Labels) -> str | None:
    return (labels[index] or None) if 0 <= index < len(labels) else None


def _is_vector(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iuf" and values.size > 0 and values.size in values.shape


def _says_it_segments(model: Model) -> bool:
    with suppress(ModelError):  # It has been reported.
        return "segment" in f"{model.metadata.name} {model.metadata.description}".lower()
    return False
