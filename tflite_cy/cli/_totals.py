"""Sums up one output's values over the windows of a sound, without keeping them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._summary import MOST_VALUES, number, stacked, summarize


class Totals:
    def __init__(self, first: NDArray[Any]) -> None:
        """`first` shows the output's type and shape, and is yet to be added."""
        self._first, self._varies = first, False
        self._count, self._size = 0, 0
        self._values: list[Any] = []
        self._range: list[Any] = []
        self._sum = 0.0

    def add(self, values: NDArray[Any]) -> None:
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
