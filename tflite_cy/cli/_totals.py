"""Sums up one output over the windows of a sound, without keeping them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._summary import MOST_VALUES, number, stacked, summarize


def _has_scores(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iuf" and values.size > 0 and values.ndim > 0


def mean_scores(values: NDArray[Any]) -> NDArray[Any]:
    """The mean of the last axis's classes over the frames of one window."""
    return values.reshape(-1, values.shape[-1]).mean(axis=0) if _has_scores(values) else values


class Totals:
    def __init__(self, first: NDArray[Any]) -> None:
        """`first` shows the output's type and shape, and is yet to be added."""
        self._first, self._varies = first, False
        self._count, self._size = 0, 0
        self._values: list[Any] = []
        self._range: list[Any] = []
        self._sum = 0.0
        self._has_scores = True
        self._scores, self._weight = np.zeros(first.shape[-1:]), 0.0

    def add(self, values: NDArray[Any], weight: float) -> None:
        """`weight` is how much of the window is sound, not padding."""
        self._count += 1
        self._size += values.size
        self._varies |= values.shape != self._first.shape
        if self._size <= MOST_VALUES:
            self._values += map(number, values.flat)
        if values.dtype.kind in "biuf" and values.size:
            low, high = values.min(), values.max()
            lowest, highest = self._range or (low, high)
            self._range = [np.minimum(lowest, low), np.maximum(highest, high)]
            self._sum += float(values.sum(dtype=np.float64))
        self._has_scores &= _has_scores(values) and values.shape[-1:] == self._scores.shape
        if self._has_scores:
            self._scores += mean_scores(values).astype(np.float64) * weight
            self._weight += weight

    def scores(self) -> NDArray[Any]:
        """The mean of the last axis's classes, over windows and over the frames of each."""
        if self._has_scores:
            return (self._scores / self._weight).astype(np.float32)
        return np.empty(0) if self._varies else self._first

    def summary(self, name: str, drops_unit_axis: bool) -> dict[str, Any]:
        """As `summarize`, for all the windows: stacked, or flat if their shape varies."""
        row = stacked([self._first], drops_unit_axis)
        lowest, highest = map(number, self._range) if self._range else (None, None)
        return summarize(name, self._first) | {
            "shape": [self._size] if self._varies or row is None else [self._count, *row.shape[1:]],
            "min": lowest,
            "max": highest,
            "mean": self._sum / self._size if self._range else None,
            "values": self._values if self._size <= MOST_VALUES else None,
        }
