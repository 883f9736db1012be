"""Finds the labels for each output, and says why some do not fit."""

from __future__ import annotations

from pathlib import Path

from tflite_cy import Model
from tflite_cy._describe import Labels, TensorMetadata, model_labels, output_labels, read_labels
from tflite_cy.errors import ModelError

from ._failures import CommandError, SetupError
from ._terminal import Terminal, counted

# The ways to read one label file. The number of classes chooses among them.
Readings = list[Labels]
_LARGEST_LABEL_FILE = 64 << 20


class OutputLabels:
    def __init__(
        self,
        model: Model,
        outputs: list[TensorMetadata | None],
        file: str | None,
        is_detector: bool,
        terminal: Terminal,
    ) -> None:
        self._file, self._is_detector, self._terminal = file, is_detector, terminal
        self._readings: list[Readings] = [[()]] * len(outputs)
        if file is not None:
            self._readings = [_read_labels(file)] * len(outputs)
            return
        try:
            own = [output_labels(model, output) if output else () for output in outputs]
            self._readings = (
                [[labels] for labels in own] if any(own) else [model_labels(model)] * len(own)
            )
        except ModelError as error:
            terminal.note(f"ignoring the labels: {error}")

    def allow_unnamed_background(self, position: int) -> None:
        """A mask's one label names its foreground."""
        self._readings[position] = [
            ("background", *labels) if len(labels) == 1 else labels
            for labels in self._readings[position]
        ]

    def fitted(self, sizes: list[int], are_classes: list[bool]) -> list[Labels]:
        """Give each output the labels that name just its number of values, or none."""
        labels = [
            next((reading for reading in readings if len(reading) == size), ())
            for readings, size in zip(self._readings, sizes, strict=True)
        ]
        count = max((len(readings[0]) for readings in self._readings), default=0)
        if count and not any(labels):
            classes = [size for size, are in zip(sizes, are_classes, strict=True) if size and are]
            self._refuse(count, list(dict.fromkeys(classes)), any(sizes))
        return labels

    def _refuse(self, count: int, sizes: list[int], has_vectors: bool) -> None:
        verb = "detects" if self._is_detector else "scores"
        has = "has no output of that many classes" if has_vectors else "is no classifier"
        if sizes:
            has = f"{verb} {' or '.join(map(str, sizes))} classes"
        if self._file is None:
            if sizes:
                self._terminal.note(f"ignoring the {count} packed labels: the model {has}")
            return
        advice = ""
        if count - 1 in sizes:
            advice = " If the first line is a header or the background, remove it."
        elif self._is_detector and count < max(sizes, default=0):
            advice = " A class that is never used needs a line too, such as ???."
        elif count + 1 in sizes:
            advice = " If class 0 is the background, it needs the first label."
        elif sizes and count > max(sizes):
            advice = " Remove any title, comment or other line that names no class."
        raise SetupError(
            f"{self._file} has {counted(count, 'label')}, and the model {has}.{advice}"
        )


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
