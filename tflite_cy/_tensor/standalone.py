"""Checks the arguments that make a standalone tensor, and allocates its memory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._arrays import coerce
from tflite_cy._arrays.dtypes import STRING, ElementType, element_for
from tflite_cy._arrays.memory import ALIGNMENT, allocate
from tflite_cy._arrays.packing import empty_strings, encode, unpack_strings
from tflite_cy._arrays.quantization import Quantization, checked
from tflite_cy._arrays.shapes import checked_shape
from tflite_cy.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    Contents = tuple[ElementType, tuple[int, ...], NDArray[Any]]

_WHAT = "the tensor"


def checked_dims(shape: Any, element: ElementType) -> tuple[int, ...]:
    is_number = isinstance(shape, (int, np.integer))
    return checked_shape([shape] if is_number else shape, element.bits, _WHAT)


def from_values(data: Any, dtype: DTypeLike | None, shape: Any) -> Contents:
    if dtype is None:
        dtype = getattr(data, "dtype", None) if hasattr(data, "quantization") else None
    element = coerce.inferred_element(data, _WHAT) if dtype is None else element_for(dtype)
    values = coerce.typed_array(data, element, _WHAT)
    dims = checked_dims(values.shape if shape is None else shape, element)
    if math.prod(dims) != values.size:
        raise ShapeError(f"shape {dims} holds {math.prod(dims)} values, got {values.size}")
    return element, dims, encode(values, element)


def from_bytes(raw: Any, dtype: DTypeLike, shape: Any) -> Contents:
    element = element_for(dtype)
    dims = checked_dims(shape, element)
    try:
        stored = memoryview(raw).tobytes()
    except TypeError:
        raise DTypeError(f"expected a bytes-like object, got {type(raw).__name__}") from None
    if element is STRING:
        unpack_strings(stored, math.prod(dims))
    elif len(stored) != element.nbytes(dims):
        raise ShapeError(
            f"{element.name} of shape {dims} takes {element.nbytes(dims)} bytes, got {len(stored)}"
        )
    return element, dims, np.frombuffer(stored, np.uint8)


def checked_quantization(
    quantization: Any, element: ElementType, shape: tuple[int, ...]
) -> Quantization | None:
    if quantization is None:
        return None
    if element.is_float:
        raise DTypeError(f"only integer types can be quantized, got {element.name}")
    return checked(quantization, shape, element.dtype)


def storage_for(
    element: ElementType, shape: tuple[int, ...], payload: NDArray[Any] | None
) -> NDArray[np.uint8]:
    """Give bytes that the runtime can be bound to: a copy of `payload`, or zeros."""
    if payload is None and element is STRING:
        payload = empty_strings(math.prod(shape))
    nbytes = element.nbytes(shape) if payload is None else payload.nbytes
    # An empty array would not keep the aligned address.
    storage = np.asarray(allocate(nbytes or ALIGNMENT))[:nbytes]
    if payload is not None:
        storage[:] = payload.reshape(-1).view(np.uint8)
    return storage
