"""The rule by which `predict` refuses values that a quantized input would turn into nonsense.

A value is far if it lies more than `WIDTHS_ABOVE` widths of the input's range above that range, or
`WIDTHS_BELOW` below it. There is more room below, where the floor of a logarithm lies.

A row is refused if it has a NaN, or if most of its values are far. Zero fits any scale, so a black
background proves nothing: zeros are left out once the far values are too many to be outliers.

The quantizing loops keep a tally, and a call comes here only if that casts doubt on its values. A
batch that would advance state comes here before its first row.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tflite_cy.errors import RangeError

from .functions import FEW_VALUES, SMALL_SHARE, WIDTHS_ABOVE, WIDTHS_BELOW

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._arrays.dtypes import ElementType
    from tflite_cy._arrays.quantization import Quantization


class Input(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def element(self) -> ElementType: ...
    @property
    def quantization(self) -> Quantization | None: ...


def check(
    target: Input, reals: NDArray[Any], shape: tuple[int, ...], rows: int, note: str = ""
) -> None:
    """Raise `RangeError` for the first row that the rule refuses.

    Parameters
    ----------
    reals : ndarray
        The values after `mean` and `std`, for one or more tensors of `shape`.
    rows : int
        The number of equal parts that are each judged alone.
    note : str
        Ends the message, in place of its full stop.
    """
    quantization = target.quantization
    if quantization is None or not reals.size:
        return
    extremes = np.array([reals.min(), reals.max()])
    if not np.isnan(extremes).any():
        # With one range for all channels, the extremes speak for the rest.
        telling = extremes if quantization.axis is None else reals
        if not far_values(telling, target.element, quantization, shape).any():
            return
    far = far_values(reals, target.element, quantization, shape).reshape(rows, -1)
    reals = reals.reshape(rows, -1)
    length, counts, nans = far.shape[1], far.sum(axis=1), np.isnan(reals).sum(axis=1)
    are_many = (counts >= FEW_VALUES) & (counts * SMALL_SHARE > length)
    voters = np.where(are_many, np.count_nonzero(reals, axis=1), length)
    refused = (nans > 0) | (2 * counts > voters)
    if not refused.any():
        return
    row = int(refused.argmax())
    if nans[row]:
        problem = _nan_problem(reals[row])
    else:
        problem = _range_problem(target.element, quantization, reals[row], int(counts[row]))
    error = RangeError(f"{target.label} {problem}{note or '.'}")
    error._row = row
    raise error


def far_values(
    reals: NDArray[Any], element: ElementType, quantization: Quantization, shape: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Mark the values that are far, for one or more tensors of `shape`."""
    low, high = element.limits
    scale = np.asarray(quantization.scale, np.float32).reshape(-1, 1)
    zero_point = np.asarray(quantization.zero_point, np.float64).reshape(-1, 1)
    axis = quantization.axis
    inner = reals.size if axis is None else math.prod(shape[axis + 1 :])
    with np.errstate(all="ignore"):
        steps = np.rint(reals.reshape(-1, len(scale), inner) / scale)
    top = (float(high + WIDTHS_ABOVE * (high - low)) - zero_point).astype(np.float32)
    bottom = (float(low - WIDTHS_BELOW * (high - low)) - zero_point).astype(np.float32)
    # A channel with no scale is one that the model ignores.
    top[scale == 0], bottom[scale == 0] = np.inf, -np.inf
    return np.asarray((steps > top) | (steps < bottom)).reshape(reals.shape)


def _nan_problem(row: NDArray[Any]) -> str:
    first = int(np.isnan(row).argmax())
    where = f", which came at flat index {first}" if row.size > 1 else ""
    return f"is quantized, and cannot hold NaN{where}. Replace it, as np.nan_to_num does"


def _range_problem(
    element: ElementType, quantization: Quantization, row: NDArray[Any], far_count: int
) -> str:
    zero_point = np.asarray(quantization.zero_point, np.float64)
    low, high = ((float(limit) - zero_point) * quantization.scale for limit in element.limits)
    if row.size == 1:
        given = f"{row[0]:.4g}, which is"
    else:
        given = f"values from {row.min():.4g} to {row.max():.4g}, {far_count} of {row.size} of them"
    return (
        f"holds {low.min():.4g} to {high.max():.4g}, but got {given} far outside that. Pass a "
        "mean and std that bring (x - mean) / std into range, or pass uint8 pixels in a Frame"
    )
