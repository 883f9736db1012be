"""Finds the outputs that score classes, their labels, and the best of them."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy import Model
from tflite_cy._describe import (
    EntryPoint,
    Labels,
    TensorMetadata,
    model_labels,
    output_labels,
    read_labels,
)
from tflite_cy.errors import ModelError

from ._failures import CommandError, SetupError
from ._summary import number
from ._terminal import Terminal, counted

# The ways to read one label file. The number of classes chooses among them.
Readings = list[Labels]
_DEFAULT_COUNT = 5
_LARGEST_LABEL_FILE = 64 << 20


class Ranker:
    def __init__(
        self,
        model: Model,
        entry: EntryPoint,
        metadata: dict[int, TensorMetadata],
        arguments: Namespace,
        terminal: Terminal,
    ) -> None:
        indices = [port.tensor for port in entry.outputs]
        self._terminal, self._label_file = terminal, arguments.labels
        self._count = arguments.top or _DEFAULT_COUNT
        self._is_scores = [bool(arguments.top) or port.is_softmax for port in entry.outputs]
        self._detector = entry.detector.positions if entry.detector else []
        self.is_detector = bool(self._detector)
        if arguments.labels is not None:
            self._readings = [_read_labels(arguments.labels)] * len(indices)
        else:
            self._readings = _packed_labels(model, [metadata.get(at) for at in indices], terminal)
        if entry.detector:
            labels = self._fitted([entry.detector.class_count] * len(indices))
            self._detector_labels = labels[self._detector[1]] or max(labels)

    def rank(self, outputs: list[NDArray[Any]]) -> list[list[dict[str, Any]] | None]:
        """Give each output's best classes, or None where it is not a classifier's."""
        if self.is_detector:
            found, scores_at = self._detections(outputs), self._detector[2]
            return [found if position == scores_at else None for position in range(len(outputs))]
        sizes = [values.size if _is_vector(values) else 0 for values in outputs]
        labels = self._fitted(sizes)
        return [
            self._best(values.ravel(), names) if size and (names or is_scores) else None
            for values, size, names, is_scores in zip(
                outputs, sizes, labels, self._is_scores, strict=True
            )
        ]

    def _best(self, scores: NDArray[Any], labels: Labels) -> list[dict[str, Any]]:
        order = np.argsort(-scores.astype(np.float64), kind="stable")[: self._count]
        return [_entry(int(index), labels, scores[index]) for index in order]

    def _detections(self, outputs: list[NDArray[Any]]) -> list[dict[str, Any]]:
        boxes, classes, scores, count = (outputs[at].ravel() for at in self._detector)
        return [
            _entry(int(classes[at]), self._detector_labels, scores[at])
            | {"box": [number(edge) for edge in boxes[4 * at : 4 * at + 4]]}
            for at in range(min(int(count[0]), self._count))
        ]

    def _fitted(self, sizes: list[int]) -> list[Labels]:
        """Give each output the labels that name just its number of classes, or none."""
        labels = [
            next((reading for reading in readings if len(reading) == size), ())
            for readings, size in zip(self._readings, sizes, strict=True)
        ]
        count = max((len(readings[0]) for readings in self._readings), default=0)
        if count and not any(labels):
            self._refuse_labels(count, list(dict.fromkeys(filter(None, sizes))))
        return labels

    def _refuse_labels(self, count: int, sizes: list[int]) -> None:
        verb = "detects" if self.is_detector else "scores"
        has = f"{verb} {' or '.join(map(str, sizes))} classes" if sizes else "is no classifier"
        if self._label_file is None:
            if sizes:
                self._terminal.note(f"ignoring the {count} packed labels: the model {has}")
            return
        advice = ""
        if count - 1 in sizes:
            advice = " If the first line is a header or the background, remove it."
        elif self.is_detector and count < max(sizes, default=0):
            advice = " A class that is never used needs a line too, such as ???."
        elif count + 1 in sizes:
            advice = " If class 0 is the background, it needs the first label."
        elif sizes and count > max(sizes):
            advice = " Remove any title, comment or other line that names no class."
        raise SetupError(
            f"{self._label_file} has {counted(count, 'label')}, and the model {has}.{advice}"
        )


def _entry(index: int, labels: Labels, score: Any) -> dict[str, Any]:
    label = labels[index] if 0 <= index < len(labels) else ""
    return {"index": index, "label": label or None, "score": number(score)}


def _is_vector(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iuf" and values.size > 0 and values.size in values.shape


def _read_labels(path: str) -> Readings:
    with Path(path).open("rb") as file:
        data = file.read(_LARGEST_LABEL_FILE + 1)
    if len(data) > _LARGEST_LABEL_FILE:
        raise CommandError(f"{path} is too large to be a list of labels")
    readings = read_labels(data, path)
    if not readings[0]:
        raise CommandError(f"{path} holds no labels")
    for index, label in enumerate(readings[0]):
        if "\0" in label:
            raise CommandError(f"{path} is not UTF-8 text: see label {index}. Save it as UTF-8.")
    return readings


def _packed_labels(
    model: Model, outputs: list[TensorMetadata | None], terminal: Terminal
) -> list[Readings]:
    """Each output's own labels where any declares some, else the model's for all."""
    try:
        own = [output_labels(model, output) if output else () for output in outputs]
        return [[labels] for labels in own] if any(own) else [model_labels(model)] * len(outputs)
    except ModelError as error:
        terminal.note(f"ignoring the labels: {error}")
        return [[()]] * len(outputs)
