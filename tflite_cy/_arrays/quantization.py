"""Quantization parameters and their validation."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike, NDArray


class Quantization(NamedTuple):
    """How stored integers map to real values: ``real = (stored - zero_point) * scale``.

    Attributes
    ----------
    scale : float or ndarray of float32
        The size of one step. An array has an entry for each channel.
    zero_point : int or ndarray of int32
        The stored value that means zero. An array has an entry for each channel.
    axis : int or None
        The axis of the channels, or None if one scale covers the whole tensor.
    """

    scale: float | NDArray[np.float32]
    zero_point: int | NDArray[np.int32]
    axis: int | None = None


Quantization.__module__ = "tflite_cy"


def checked(quantization: Sequence[Any], shape: Sequence[int], dtype: DTypeLike) -> Quantization:
    """Validate parameters for an array of `shape` and `dtype`, and return their normal form.

    A single scale or zero point stands for every channel, as it does in a model file.

    Parameters
    ----------
    quantization : Quantization or tuple
        ``(scale, zero_point)`` or ``(scale, zero_point, axis)``.
    shape : sequence of int
    dtype : dtype
        The stored integer type.

    Returns
    -------
    Quantization
        Per tensor: a float rounded to float32, an int and None. Per channel: read-only float32
        and int32 copies of equal length, and a non-negative axis.

    Raises
    ------
    DTypeError
        If a parameter has the wrong type, or a zero point does not fit `dtype`.
    ShapeError
        If the axis or the number of parameters does not fit `shape`.
    ValueError
        If a scale is negative, or not finite as a float32.
    """
    if not isinstance(quantization, (tuple, list)) or len(quantization) not in (2, 3):
        raise DTypeError(
            f"expected Quantization(scale, zero_point, axis=None), got {quantization!r}"
        )
    given = Quantization(*quantization)
    scales = _checked_scales(given.scale)
    zero_points = _checked_zero_points(given.zero_point, np.dtype(dtype))
    axis = None if given.axis is None else _checked_axis(given.axis, shape)

    lists_one_channel = axis is not None and shape[axis] == 1 and scales.ndim + zero_points.ndim > 0
    if scales.size == zero_points.size == 1 and not lists_one_channel:
        return Quantization(scales.item(), zero_points.item())
    if axis is None:
        raise ShapeError(
            f"expected one scale and one zero point, got {scales.size} and {zero_points.size}; "
            "pass axis= to quantize per channel"
        )
    return Quantization(
        _per_channel(scales, "scales", shape, axis),
        _per_channel(zero_points, "zero points", shape, axis),
        axis,
    )


def _numbers(given: ArrayLike, name: str) -> NDArray[Any]:
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise ShapeError(f"{name} must be a number or a flat sequence, got {given!r}") from error
    if values.dtype.kind not in "iuf":
        raise DTypeError(f"{name} must hold real numbers of at most 64 bits, got {given!r}")
    if values.ndim > 1:
        raise ShapeError(f"{name} must be a number or a flat sequence, got shape {values.shape}")
    return values


def _checked_scales(given: ArrayLike) -> NDArray[np.float32]:
    values = _numbers(given, "scale").astype(np.float64)
    valid = (values >= 0) & (values <= float(np.finfo(np.float32).max))
    if not valid.all():
        raise ValueError(
            f"scale must be non-negative and finite as a float32, got {values[~valid][0]}"
        )
    # Dividing by -0.0 would saturate at the wrong end.
    return np.asarray(np.abs(values), np.float32)


def _checked_zero_points(given: ArrayLike, dtype: np.dtype[Any]) -> NDArray[np.int32]:
    if dtype.kind not in "iu":
        raise DTypeError(f"only integer types can be quantized, got {dtype}")
    stored, widest = np.iinfo(dtype), np.iinfo(np.int32)
    low, high = max(stored.min, widest.min), min(stored.max, widest.max)

    values = _numbers(given, "zero_point")
    exact = values.astype(np.float64)
    valid = (exact >= low) & (exact <= high) & (exact == np.rint(exact))
    if not valid.all():
        raise DTypeError(
            f"zero_point must be an integer from {low} to {high} for {dtype.name}, "
            f"got {values[~valid][0]}"
        )
    return values.astype(np.int32)


def _checked_axis(given: int, shape: Sequence[int]) -> int:
    try:
        axis = operator.index(given)
    except TypeError:
        raise DTypeError(f"axis must be an integer or None, got {given!r}") from None
    if not -len(shape) <= axis < len(shape):
        raise ShapeError(f"axis {axis} is out of range for shape {tuple(shape)}")
    return axis % len(shape)


def _per_channel(values: NDArray[Any], name: str, shape: Sequence[int], axis: int) -> NDArray[Any]:
    if values.size not in (1, shape[axis]):
        raise ShapeError(
            f"expected {shape[axis]} {name} for axis {axis} of shape {tuple(shape)}, "
            f"got {values.size}"
        )
    # Kernels keep pointers into these. An array over bytes can never be made writable or resized.
    return np.frombuffer(np.full(shape[axis], values).tobytes(), values.dtype)
