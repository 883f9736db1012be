"""Finds the labels for each output, and says why some do not fit."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, NamedTuple

from tflite_cy._model.label_maps import is_pbtxt, names_in_settings
from tflite_cy._model.labels import Labels, from_zero_or_one, labels_by_index, possible_labels
from tflite_cy._model.packed_labels import declared_labels
from tflite_cy._schema.text import decode_text
from tflite_cy.errors import LabelError, ModelError

if TYPE_CHECKING:
    from ._entry import Entry, Output

# The ways to read one label file, the likeliest first. The number of classes chooses among them.
Readings = list[Labels]
_LARGEST_FILE = 64 << 20
# A first line that names no object, such as "???" or "__background__".
_BACKGROUND = re.compile(r"[\W_]*(back ?ground|bg|unlabell?ed|none|n/a)?[\W_]*", re.IGNORECASE)


class GivenLabels(NamedTuple):
    """A user's labels. `name` is what messages call them."""

    readings: Readings
    name: str
    is_pbtxt: bool = False


def given_labels(labels: Any) -> GivenLabels | None:
    """Take a path, an open file, a sequence of names, or a dict of names by class."""
    if labels is None or isinstance(labels, GivenLabels):
        return labels
    if isinstance(labels, str | os.PathLike):
        with open(labels, "rb") as file:
            return _read(file, os.fsdecode(labels))
    if hasattr(labels, "read"):
        return _read(labels, str(getattr(labels, "name", "the label file")))
    if isinstance(labels, Mapping):
        readings = from_zero_or_one(labels_by_index(names_in_settings({"names": dict(labels)})))
    elif isinstance(labels, Iterable) and not isinstance(labels, bytes | bytearray | Set):
        readings = [
            tuple(each.decode() if isinstance(each, bytes) else str(each) for each in labels)
        ]
    else:
        raise TypeError(f"labels is a file or a sequence of names, got {type(labels).__name__}")
    if not readings[0]:
        raise LabelError("labels holds no names")
    return GivenLabels(readings, "labels")


def _read(file: Any, name: str) -> GivenLabels:
    content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise LabelError(f"{name} is too large to be a list of labels")
    try:
        text = content if isinstance(content, str) else decode_text(content, name)
    except ModelError as error:
        raise LabelError(str(error)) from None
    text = text.removeprefix("\ufeff")
    readings = possible_labels(text)
    if not readings[0]:
        raise LabelError(f"{name} holds no labels")
    for index, label in enumerate(readings[0]):
        if "\0" in label:
            raise LabelError(f"{name} is not UTF-8 text: see label {index}. Save it as UTF-8.")
    return GivenLabels(readings, name, is_pbtxt(text))


class OutputLabels:
    """The user's labels for every output, or else each output's own.

    Labels that fit no output are an error if they are the user's, and else are ignored with a note.
    """

    def __init__(self, entry: Entry, given: GivenLabels | None) -> None:
        self._entry, self._given = entry, given
        self._readings: list[Readings] = [given.readings if given else [()]] * len(entry.outputs)
        if given is None and entry.metadata is not None:
            try:
                self._readings = _packed(entry)
            except ModelError as error:
                entry.note(f"ignoring the labels: {error}")

    def has(self, output: Output, count: int) -> bool:
        return count in map(len, self._readings[output.position])

    def allow_unnamed_background(self, output: Output) -> None:
        """For an output whose class 0 is the background, which its labels may leave out."""
        readings = self._readings[output.position]
        others = [("background", *each) for each in readings if each and not _starts_blank(each)]
        self._readings[output.position] = [*readings, *others]

    def for_objects(self, output: Output, count: int | None) -> Labels:
        """For a detector, whose classes leave out the background that its labels may start with.

        `count` is None if the model does not tell.
        """
        # The metadata may list the detection op's outputs in another order than the graph's.
        own = self._readings[output.position]
        readings: Readings = next((each for each in (own, *self._readings) if each[0]), own)
        if self._given and self._given.is_pbtxt and _starts_blank(readings[0]):
            # Its id 0 is always the background, so one item too few must not pass for a fit.
            readings = [readings[0][1:]]
        else:
            readings = [*readings, *(each[1:] for each in readings if _starts_blank(each))]
        if count is None:
            if readings[0]:
                self._entry.note("the labels are unchecked: the model shows no count of classes")
            return readings[-1] if _starts_blank(readings[0]) else readings[0]
        return self._fitting(readings, count, "detects")

    def for_one(self, output: Output, count: int) -> Labels:
        return self._fitting(self._readings[output.position], count, "scores")

    def _fitting(self, readings: Readings, count: int, verb: str) -> Labels:
        labels = _of_length(readings, count)
        if readings[0] and not labels:
            self._refuse(len(readings[0]), [count], verb)
        return labels

    def for_each(self, counts: Sequence[int], are_classes: Sequence[bool]) -> list[Labels]:
        """Give each output the labels that name just its number of values, or none."""
        labels = list(map(_of_length, self._readings, counts))
        length = max((len(readings[0]) for readings in self._readings), default=0)
        if length and not any(labels):
            known = [count for count, are in zip(counts, are_classes, strict=True) if count and are]
            otherwise = "has no output of that many classes" if any(counts) else "is no classifier"
            self._refuse(length, list(dict.fromkeys(known)), "scores" if known else otherwise)
        return labels

    def _refuse(self, length: int, counts: list[int], verb: str) -> None:
        has = f"{verb} {' or '.join(map(str, counts))} classes" if counts else verb
        if self._given is None:
            if counts:
                self._entry.note(f"ignoring the {length} packed labels: the model {has}")
            return
        advice = ""
        if length - 1 in counts:
            advice = " If the first line is a header or the background, remove it."
        elif verb == "detects" and length < max(counts):
            advice = " A class that is never used needs a line too, such as ???."
        elif length + 1 in counts:
            advice = " If class 0 is the background, it needs the first label."
        elif counts and length > max(counts):
            advice = " Remove any title, comment or other line that names no class."
        noun = "label" if length == 1 else "labels"
        raise LabelError(f"{self._given.name} has {length:,} {noun}, and the model {has}.{advice}")


def _packed(entry: Entry) -> list[Readings]:
    """A file that the metadata declares has one reading: line `i` names class `i`."""
    model = entry.model
    described = [[about] if about else [] for about in map(entry.about, entry.outputs)]
    own = [declared_labels(about, model._archive) or () for about in described]
    if any(own):
        return [[labels] for labels in own]
    is_declared = declared_labels(model.metadata.outputs, model._archive)
    return [[model.labels] if is_declared else from_zero_or_one(model.labels)] * len(own)


def _of_length(readings: Readings, count: int) -> Labels:
    return next((labels for labels in readings if len(labels) == count), ())


def _starts_blank(labels: Labels) -> bool:
    return bool(labels and _BACKGROUND.fullmatch(labels[0]))
