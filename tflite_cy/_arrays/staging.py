"""Getting any input ready for the native loops, and real values out of the rarer types.

This is the slow path. A contiguous array of a type that the loops take never comes here.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy.errors import DTypeError, ShapeError

from . import coerce
from .dtypes import ElementType
from .packing import encode, from_bfloat16, to_bfloat16

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from .quantization import Quantization


class Normalization(NamedTuple):
    """Element i of a C-ordered array uses entry ``i // inner % len(mean)``."""

    mean: NDArray[np.float32]
    std: NDArray[np.float32]
    inner: int


class Staged(NamedTuple):
    """An input that has passed every check but that of its shape.

    Attributes
    ----------
    payload : ndarray
        Contiguous. It holds the stored bytes, or real values if `is_real`.
    shape : tuple or None
        None if the value cannot express a shape, and so fits any tensor of its size.
    size : int or None
        The number of values, or None for raw bytes.
    """

    payload: NDArray[Any]
    shape: tuple[int, ...] | None
    size: int | None
    is_real: bool = False
    normalization: Normalization | None = None


def stage(value: Any, element: ElementType, what: str) -> Staged:
    """Stage a value in the tensor's own type."""
    if element.bits and coerce.is_raw_bytes(value):
        return Staged(np.frombuffer(bytes(value), np.uint8), None, None)
    array = coerce.typed_array(value, element, what)
    return Staged(encode(array, element), _shape_of(value, array), array.size)


def stage_real(
    value: Any,
    element: ElementType,
    quantization: Quantization | None,
    has_kernel: bool,
    mean: ArrayLike | None,
    std: ArrayLike | None,
    what: str,
) -> Staged:
    """Stage real values, by the rules of `predict`."""
    normalizes = mean is not None or std is not None
    if not element.takes_reals(quantization):
        if normalizes:
            raise DTypeError(f"{what} is {element.name} with no quantization: drop mean and std")
        return stage(value, element, what)

    array = coerce.as_array(value, what)
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"{what}: expected real numbers, got {array.dtype}")
    if array.dtype.kind != "f" and not normalizes and not coerce.is_literal(value):
        if quantization is not None and coerce.has_type(array, element.dtype):
            return stage(value, element, what)
        raise DTypeError(
            f"{what} is {element.name}, and the scale of {array.dtype} values is unknown. "
            "Pass mean= and std= (0 and 1 to take them as they are), or pass floats."
        )

    shape = _shape_of(value, array)
    normalization = _normalization(mean, std, array.shape, what) if normalizes else None
    if has_kernel:
        source_type = array.dtype.name if array.dtype.name in ("uint8", "float64") else "float32"
        with np.errstate(over="ignore"):
            payload = np.ascontiguousarray(array, source_type)
        return Staged(payload, shape, array.size, True, normalization)
    stored = _stored_values(array, element, quantization, normalization, what)
    return Staged(encode(stored, element), shape, array.size)


def real_values(
    stored: NDArray[Any], element: ElementType, quantization: Quantization | None
) -> NDArray[np.float32]:
    """Dequantize or widen a type that has no kernel."""
    if element.name == "bfloat16":
        return from_bfloat16(stored)
    with np.errstate(over="ignore"):
        if quantization is None:
            return stored.astype(np.float32)
        scale, zero_point = _broadcast(quantization, stored.shape, "the tensor")
        return np.asarray((stored.astype(np.float64) - zero_point).astype(np.float32) * scale)


def _shape_of(value: object, array: NDArray[Any]) -> tuple[int, ...] | None:
    if coerce.is_literal(value):
        return array.shape or None
    is_flat_buffer = array.ndim == 1 and not hasattr(value, "__array__")
    return None if is_flat_buffer else array.shape


def _stored_values(
    array: NDArray[Any],
    element: ElementType,
    quantization: Quantization | None,
    normalization: Normalization | None,
    what: str,
) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        reals: NDArray[Any] = array.astype("float64" if element.name == "float64" else "float32")
        if normalization is not None and reals.size:
            mean, std, inner = normalization
            channels = reals.reshape(-1, len(mean), inner)
            reals = ((channels - mean[:, None]) / std[:, None]).reshape(array.shape)
        if element.name == "bfloat16":
            return to_bfloat16(reals)
        if quantization is None:
            return np.asarray(reals if normalization else array, element.dtype)

        scale, zero_point = _broadcast(quantization, array.shape, what)
        steps = np.rint(reals / scale).astype(np.float64)
        steps = np.where(np.isnan(steps), 0, steps) + zero_point
        low, high = element.limits
        # The top of a 64-bit range has no exact float, so it cannot be clipped to.
        below_top = np.where(steps < high, np.maximum(steps, low), 0).astype(element.dtype)
        return np.where(steps < high, below_top, element.dtype.type(high))


def _broadcast(
    quantization: Quantization, shape: tuple[int, ...], what: str
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    scale = np.asarray(quantization.scale, np.float32)
    zero_point = np.asarray(quantization.zero_point, np.float64)
    axis = quantization.axis
    if axis is None:
        return scale, zero_point
    if shape[axis : axis + 1] != scale.shape:
        raise ShapeError(f"{what}: expected {scale.size} channels on axis {axis}, got {shape}")
    trailing = (-1,) + (1,) * (len(shape) - axis - 1)
    return scale.reshape(trailing), zero_point.reshape(trailing)


def _normalization(mean: Any, std: Any, shape: tuple[int, ...], what: str) -> Normalization:
    mean, std = 0 if mean is None else mean, 1 if std is None else std
    try:
        hash((mean, std))
    except TypeError:
        return _flattened.__wrapped__(mean, std, shape, what)
    return _flattened(mean, std, shape, what)


@lru_cache(maxsize=32)
def _flattened(mean: Any, std: Any, shape: tuple[int, ...], what: str) -> Normalization:
    """Lay out parameters that broadcast against `shape` as NumPy's would."""
    try:
        with np.errstate(over="ignore"):
            means, stds = np.array(mean, np.float32), np.array(std, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise DTypeError(f"{what}: mean and std must be numbers, got {mean!r}, {std!r}") from None
    if not (np.isfinite(means).all() and np.isfinite(stds).all() and stds.all()):
        raise ValueError(f"{what}: mean and std must be finite and std not 0, got {mean}, {std}")
    if means.size == stds.size == 1:
        return Normalization(means.ravel(), stds.ravel(), 1)
    try:
        means, stds = np.broadcast_to(means, shape), np.broadcast_to(stds, shape)
    except ValueError:
        raise ShapeError(
            f"{what}: mean of shape {np.shape(mean)} and std of shape {np.shape(std)} do not "
            f"broadcast to {shape}. Give one value, or one for each channel of the last axis."
        ) from None
    if 0 in shape:
        return Normalization(np.zeros(1, np.float32), np.ones(1, np.float32), 1)
    varying = [axis for axis in range(len(shape)) if means.strides[axis] or stds.strides[axis]]
    first, stop = (varying[0], varying[-1] + 1) if varying else (0, 0)
    block = tuple(slice(None) if first <= axis < stop else 0 for axis in range(len(shape)))
    return Normalization(means[block].flatten(), stds[block].flatten(), math.prod(shape[stop:]))
