from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tflite_cy._arrays.quantization import Quantization

# The threshold, the IoU, the wanted classes and the most boxes.
_Selection: TypeAlias = tuple[float, float, Collection[int] | None, int]
# Left, top, right and bottom as fractions; scores; classes; and each box's anchor or first cell.
_Boxes: TypeAlias = tuple[
    NDArray[np.float64], NDArray[np.float32], NDArray[np.intp], NDArray[np.intp]
]

LARGEST_FRACTION: float

def decode_anchors(
    values: NDArray[Any],
    quantization: Quantization | None,
    form: tuple[bool, int, bool],
    size: tuple[int, int],
    selection: _Selection,
) -> _Boxes: ...
def decode_cells(
    values: NDArray[Any], quantization: Quantization | None, selection: _Selection
) -> _Boxes: ...
