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
from .packing import encode, from_bits, to_bits
from .shapes import fitted_sample_shape, fitted_shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from .quantization import Quantization

_NUMBERS = frozenset([int, float, np.float32, np.float64])
# Beyond this many times `std`, a `mean` such as a timestamp's leaves float32 too few digits.
# normalization.pxd has the same number.
_LARGE_OFFSET = 1024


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
    reals : ndarray or None
        For a quantized type that no kernel fills, the normalized values that `payload` came from.
    """

    payload: NDArray[Any]
    shape: tuple[int, ...] | None
    size: int | None
    is_real: bool = False
    normalization: Normalization | None = None
    reals: NDArray[Any] | None = None


def stage(value: Any, element: ElementType, what: str, offers_reals: bool = False) -> Staged:
    """Stage a value in the tensor's own type."""
    if element.bits and coerce.is_raw_bytes(value):
        return Staged(np.frombuffer(bytes(value), np.uint8), None, None)
    array = coerce.typed_array(value, element, what, offers_reals)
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

    array = coerce.as_numbers(value, what)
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
    if normalization and (element.name == "float64" or _loses_digits(array, normalization)):
        array, normalization = _in_double_precision(array, mean, std, what), None
    if has_kernel:
        source_type = array.dtype.char if array.dtype.char in "Bd" else "f"
        with np.errstate(over="ignore"):
            payload = np.ascontiguousarray(array, source_type)
        return Staged(payload, shape, array.size, True, normalization)
    reals = normalized(array, normalization, "float64" if element.name == "float64" else "float32")
    if quantization is not None:
        stored = _quantized(reals, element, quantization, what)
        return Staged(encode(stored, element), shape, array.size, reals=reals)
    with np.errstate(all="ignore"):
        if element.is_narrow_float:
            stored = to_bits(reals, element)
        else:
            stored = np.asarray(reals if normalization else array, element.dtype)
    return Staged(encode(stored, element), shape, array.size)


def _loses_digits(array: NDArray[Any], normalization: Normalization) -> bool:
    """Whether rounding the values to float32, before their mean is taken off, would matter."""
    if np.can_cast(array.dtype, np.float32):
        return False
    mean, std, _ = normalization
    if len(mean) == 1:
        return abs(mean.item()) > _LARGE_OFFSET * abs(std.item())
    return bool((np.abs(mean) / _LARGE_OFFSET > np.abs(std)).any())


def _in_double_precision(array: NDArray[Any], mean: Any, std: Any, what: str) -> NDArray[Any]:
    """Normalize by parameters that `_normalization` has accepted."""
    mean, std = (
        np.array(usual if given is None else numbers_of(given, what), np.float64)
        for given, usual in ((mean, 0), (std, 1))
    )
    with np.errstate(all="ignore"):
        return np.asarray((array.astype(np.float64) - mean) / std).reshape(array.shape)


def normalized(
    array: NDArray[Any], normalization: Normalization | None, dtype: str = "float32"
) -> NDArray[Any]:
    """Give ``(array - mean) / std`` as a new array. In float32, the kernels give the same."""
    with np.errstate(all="ignore"):
        reals = array.astype(dtype)
        if normalization is None or not reals.size:
            return reals
        mean, std, inner = normalization
        channels = reals.reshape(-1, len(mean), inner)
        return np.asarray((channels - mean[:, None]) / std[:, None]).reshape(array.shape)


def real_values(
    stored: NDArray[Any], element: ElementType, quantization: Quantization | None
) -> NDArray[np.float32]:
    """Dequantize or widen a type that has no kernel."""
    if element.is_narrow_float:
        return from_bits(stored, element)
    with np.errstate(over="ignore"):
        if quantization is None:
            return stored.astype(np.float32)
        scale, zero_point = _broadcast(quantization, stored.shape, "the tensor")
        return np.asarray((stored.astype(np.float64) - zero_point).astype(np.float32) * scale)


def shape_advice(given: tuple[int, ...], shape: tuple[int, ...], declared: tuple[int, ...]) -> str:
    """Say what to do with a value of the shape `given`, which does not fit an input."""
    if fitted := fitted_shape(given, shape, declared):
        return f"The model allows that: call resize_input() with {fitted} first, or use run()"
    if given[:1] > (1,) and fitted_sample_shape(given[1:], shape, declared) is not None:
        fix = "For several samples, use run_batch() or predict_batch()"
    elif 2 <= len(given) <= 4 and _is_fixed_image(declared):
        return "Scale or crop the image to that size, with its axes and channels in that order"
    else:
        fix = "Fit the data to " + (f"{declared}, where -1 is free" if -1 in declared else "it")
    return f"{fix}. resize_input() helps only if the model's ops can take another shape"


def _is_fixed_image(declared: tuple[int, ...]) -> bool:
    channels, *sides = sorted(declared[1:]) or [0]
    return channels in (1, 3, 4) and len(sides) == 2 and sides[0] > 4


def _shape_of(value: object, array: NDArray[Any]) -> tuple[int, ...] | None:
    if coerce.is_literal(value):
        return array.shape or None
    return None if coerce.is_flat_buffer(value, array) else array.shape


def _quantized(
    reals: NDArray[Any], element: ElementType, quantization: Quantization, what: str
) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        scale, zero_point = _broadcast(quantization, reals.shape, what)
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
    if _is_constant(mean) and _is_constant(std):
        return _flattened(mean, std, shape, what)
    return _flattened.__wrapped__(numbers_of(mean, what), numbers_of(std, what), shape, what)


def _is_constant(value: Any) -> bool:
    """Whether it may be cached. A tensor can be hashed too, but its values change."""
    kind = type(value)
    return kind in _NUMBERS or (kind is tuple and _NUMBERS.issuperset(map(type, value)))


def numbers_of(parameter: Any, what: str) -> Any:
    """Give a `mean` or `std` that is any library's array as a copy that NumPy understands."""
    is_array = hasattr(parameter, "__dlpack__")
    return np.array(coerce.as_numbers(parameter, what)) if is_array else parameter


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
