"""Turning what a caller passes into arrays of a tensor's type, without ever casting a buffer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy.errors import DTypeError, ShapeError

from .dtypes import STRING, ElementType, element_for
from .packing import from_bfloat16, to_bfloat16
from .shapes import MAX_RANK

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NUMBERS = (bool, int, float, complex)
_LITERALS = (*_NUMBERS, str, bytes, list, tuple, range)


def is_literal(value: object) -> bool:
    """Whether `value` is made of Python values, which have no element type of their own."""
    return isinstance(_first_leaf(value), _LITERALS)


def _first_leaf(value: object) -> object:
    for _ in range(MAX_RANK):
        if not (isinstance(value, (list, tuple)) and value):
            break
        value = value[0]
    return value


def is_raw_bytes(value: object) -> bool:
    if isinstance(value, memoryview) and value.format == "B" and value.ndim == 1:
        value = value.obj
    return isinstance(value, (bytes, bytearray))


def as_array(value: Any, what: str) -> NDArray[Any]:
    """View a buffer or an array-like in the type that it has."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        if not isinstance(value, (list, tuple)):
            raise
        raise ShapeError(f"{what}: the nested lists are ragged or too deep") from error
    if (
        array.dtype == object
        and array.ndim == 0
        and array[()] is value
        and not isinstance(value, int)
    ):
        raise DTypeError(
            f"{what}: expected an array, a buffer, a number or nested lists, "
            f"got {type(value).__name__}"
        )
    return array


def inferred_element(value: Any, what: str) -> ElementType:
    leaf = _first_leaf(value)
    if isinstance(leaf, (str, bytes)):
        return STRING
    dtype = as_array(value, what).dtype
    # NumPy makes objects of ints that are too large. The error should say that they do not fit.
    return element_for(type(leaf) if dtype.kind == "O" and isinstance(leaf, _NUMBERS) else dtype)


def typed_array(value: Any, element: ElementType, what: str) -> NDArray[Any]:
    """Give `value` as an array of `element`, in any strides and byte order."""
    if element.is_opaque:
        raise DTypeError(f"{what} has the type {element.name}, which holds no readable values")
    if element is STRING:
        return _strings(value, what)
    if is_literal(value):
        return _fitted(value, element, what)
    array = as_array(value, what)
    if array.dtype.name == "bfloat16" == element.name:
        return array.view(np.uint16)
    if not has_type(array, element.dtype):
        advice = f"Convert it with astype({element.dtype.name!r})"
        if array.dtype.kind == "f":
            advice += ", or pass real values to predict() or quantize()"
        raise DTypeError(f"{what}: expected {element.name}, got {array.dtype}. {advice}.")
    if element.is_packed:
        _check_range(array, element, what)
    return array


def has_type(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    return array.dtype.kind == dtype.kind and array.dtype.itemsize == dtype.itemsize


def writable_array(out: Any, dtype: np.dtype[Any] | None, what: str) -> NDArray[Any]:
    """View the memory of an `out` argument, which must have the type `dtype` if one is given."""
    if not isinstance(out, np.ndarray):
        try:
            out = memoryview(out)
        except TypeError:
            raise DTypeError(
                f"{what}: expected a writable array or buffer, got {type(out).__name__}"
            ) from None
    array = np.asarray(out)
    if not array.flags.writeable:
        raise ValueError(f"{what} is read-only")
    if dtype is not None and not has_type(array, dtype):
        raise DTypeError(f"{what}: expected {dtype}, got {array.dtype}")
    return array


def _strings(value: Any, what: str) -> NDArray[Any]:
    # Going through NumPy's own string types would drop trailing NULs.
    if isinstance(value, bytearray):
        value = bytes(value)
    try:
        items = np.array(value if is_literal(value) else as_array(value, what), dtype=object)
    except ValueError as error:
        raise ShapeError(f"{what}: the nested lists are ragged or too deep") from error
    encoded = np.empty(items.size, object)
    encoded[:] = [_encoded(item, what) for item in items.ravel()]
    return encoded.reshape(items.shape)


def _encoded(item: object, what: str) -> bytes:
    if isinstance(item, (bytes, bytearray)):
        return bytes(item)
    if isinstance(item, str):
        try:
            return item.encode()
        except UnicodeEncodeError as error:
            raise DTypeError(f"{what}: {item!r} cannot be encoded as UTF-8") from error
    if isinstance(item, (list, tuple, np.ndarray)):
        raise ShapeError(f"{what}: the nested lists are ragged")
    raise DTypeError(f"{what}: expected str or bytes, got {type(item).__name__}")


def _fitted(value: Any, element: ElementType, what: str) -> NDArray[Any]:
    array = as_array(value, what)
    wants_integers = element.dtype.kind in "iub" and not element.is_float
    if array.dtype == object or (wants_integers and array.dtype.kind == "f"):
        # NumPy's guess loses the low bits of large ints, so look at each value.
        array = _exact_numbers(value, element, wants_integers, what)
    elif array.dtype.kind not in ("biufc" if element.dtype.kind == "c" else "biuf"):
        kind = "strings" if array.dtype.kind in "SU" else str(array.dtype)
        raise DTypeError(f"{what}: expected {element.name} values, got {kind}")
    if wants_integers:
        _check_range(array, element, what)
        return array.astype(element.dtype)

    if element.name == "bfloat16":
        stored: NDArray[Any] = to_bfloat16(array)
        overflowed = np.isinf(from_bfloat16(stored))
    else:
        with np.errstate(over="ignore"):
            stored = array.astype(element.dtype)
        overflowed = np.isinf(stored)
    overflowed &= np.isfinite(array)
    if overflowed.any():
        raise DTypeError(f"{what}: {array[overflowed][0]} does not fit {element.name}")
    return stored


def _exact_numbers(
    value: Any, element: ElementType, wants_integers: bool, what: str
) -> NDArray[Any]:
    items = np.array(value, dtype=object)
    numbers = []
    for item in items.ravel():
        if not isinstance(item, (*_NUMBERS, np.number, np.bool_)):
            raise DTypeError(f"{what}: expected {element.name} values, got {type(item).__name__}")
        convert: Any = int if wants_integers else complex if element.dtype.kind == "c" else float
        try:
            number = convert(item)
        except (TypeError, ValueError, OverflowError):
            number = None
        if number is None or (wants_integers and number != item):
            raise DTypeError(f"{what}: {_brief(item)} does not fit {element.name}")
        numbers.append(number)
    return np.array(numbers, object if wants_integers else None).reshape(items.shape)


def _check_range(array: NDArray[Any], element: ElementType, what: str) -> None:
    low, high = element.limits
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not low <= extreme <= high:
            raise DTypeError(
                f"{what}: {_brief(extreme)} does not fit {element.name} ({low} to {high})"
            )


def _brief(number: object) -> str:
    if isinstance(number, int) and number.bit_length() > 128:
        return f"an integer of {number.bit_length()} bits"
    return str(number)
