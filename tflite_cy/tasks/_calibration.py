"""Turns raw scores into calibrated ones, by a file that TFLite Support's metadata names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._schema.archive import packed_name
from tflite_cy._schema.metadata import read_calibration_options
from tflite_cy._schema.text import decode_text
from tflite_cy.errors import ModelError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._entry import Entry, Output

# The metadata's ScoreTransformationType.
_IDENTITY, _LOG, _INVERSE_LOGISTIC = range(3)
# A quantized score can be exactly 0 or 1, whose logarithm would be infinite.
_SMALLEST = 1e-16


class Calibration(NamedTuple):
    """``scale * sigmoid(slope * transformed + offset)``, with those numbers for each class.

    Attributes
    ----------
    table : ndarray
        For each class: its scale, slope, offset and lowest score. A lower score gets `default`.
    """

    table: NDArray[np.float64]
    transformation: int
    default: float

    def apply(self, scores: NDArray[Any], classes: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        scale, slope, offset, lowest = self.table[classes].T
        values = scores.astype(np.float64)
        with np.errstate(all="ignore"):
            if self.transformation != _IDENTITY:
                rest = np.maximum(1 - values, _SMALLEST) if self.transformation != _LOG else 1
                values = np.log(np.maximum(values, _SMALLEST) / rest)
            calibrated = scale / (1 + np.exp(-(slope * values + offset)))
        is_low = scores < lowest.astype(np.float32)
        return np.where(is_low, self.default, calibrated).astype(np.float32)


def find_calibration(entry: Entry, output: Output, class_count: int | None) -> Calibration | None:
    """A damaged file is an error, since scores would otherwise be on another scale than meant."""
    about, model = entry.about(output), entry.model
    names = [file.name for file in about.files if file.kind == "score_calibration"] if about else []
    if not names or output.described_at is None:
        return None
    name = packed_name(names[0])
    options = read_calibration_options(model._layout.support_metadata, output.described_at)
    transformation, default = options or (_IDENTITY, 0.0)
    if names[0] not in model.files:
        raise ModelError(f"the metadata calibrates the scores by {name}, which the model lacks")
    if transformation not in (_IDENTITY, _LOG, _INVERSE_LOGISTIC):
        raise ModelError(f"the metadata transforms scores in an unknown way, {transformation}")
    # An empty line stands for a class, even at the end.
    lines = decode_text(model.files[names[0]], name).replace("\r\n", "\n").split("\n")
    count = class_count or len(lines)
    if len(lines) < count or any(map(str.strip, lines[count:])):
        raise ModelError(f"{name} does not have a line for each of the model's {count:,} classes")
    rows = [_row(line, f"line {at} of {name}") for at, line in enumerate(lines[:count], 1)]
    return Calibration(np.array(rows), transformation, default)


def _row(line: str, where: str) -> list[float]:
    if not line.strip():
        return [0, 0, 0, np.inf]
    try:
        numbers = list(map(float, line.split(",")))
    except ValueError:
        numbers = []
    if len(numbers) not in (3, 4) or numbers[0] < 0 or not np.isfinite(numbers).all():
        raise ModelError(f"{where} is not a scale, a slope, an offset and perhaps a lowest score")
    return [*numbers, -np.inf][:4]
