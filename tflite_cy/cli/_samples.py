"""The outputs of many samples: in a list, or in one array for each output."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._summary import stacked

# An array for each input, or for each output.
Sample = list[NDArray[Any]]


class Stack:
    """Samples whose outputs keep their shapes. It holds no Python object for a sample.

    Attributes
    ----------
    outputs : list of ndarray
        Each has an axis of samples before the output's own shape.
    """

    def __init__(self, outputs: list[NDArray[Any]], length: int) -> None:
        self.outputs, self._length = outputs, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> Sample:
        return [values[row, ...] for values in self.outputs]

    def __iter__(self) -> Iterator[Sample]:
        return map(self.__getitem__, range(self._length))


Samples = Stack | list[Sample]


def joined(samples: Samples, drops_unit_axis: Sequence[bool]) -> Sample:
    """Each output over all the samples: stacked, or flat if its shape varies."""
    if isinstance(samples, Stack):
        return [
            values[:, 0] if drops and values.shape[1:2] == (1,) else values
            for values, drops in zip(samples.outputs, drops_unit_axis, strict=True)
        ]
    outputs = []
    for column, drops in zip(zip(*samples, strict=True), drops_unit_axis, strict=True):
        rows = stacked(column, drops)
        outputs.append(np.concatenate(column, axis=None) if rows is None else rows)
    return outputs
