"""Turning what a caller passes into arrays of a tensor's type, without ever casting a buffer."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy.errors import DTypeError, ShapeError

from .dtypes import BY_NAME, STRING, ElementType, element_for, is_extension, type_name
from .packing import from_bits, to_bits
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


def is_flat_buffer(value: object, array: NDArray[Any]) -> bool:
    """A flat buffer fits any shape of its size, and a flat array does not. `array` views it."""
    return array.ndim == 1 and not (hasattr(value, "__array__") or hasattr(value, "__dlpack__"))


def as_array(value: Any, what: str) -> NDArray[Any]:
    """View a buffer, an array-like or a DLPack exporter in the type that it has."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if not isinstance(value, (list, tuple)):
        if hasattr(value, "__dlpack__"):
            return _exported(value, what)
    elif value and not isinstance(value[0], _LITERALS) and _is_exporter(value[0]):
        value = [_boxed(_exported(item, what)) if _is_exporter(item) else item for item in value]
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


def _is_exporter(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _boxed(array: NDArray[Any]) -> NDArray[Any]:
    """Box tagged bit patterns, since stacking arrays would drop the tag."""
    element = _narrow_element(array.dtype) if array.dtype.metadata else None
    return array.view(element.boxed_dtype) if element else array


def _exported(value: Any, what: str, writes: bool = False) -> NDArray[Any]:
    # A library's own conversion can fetch from a device, but refuses the types that NumPy lacks.
    if not writes and hasattr(value, "__array__"):
        with suppress(TypeError):
            array, dtype = np.asarray(value), getattr(value, "dtype", None)
            # A `Tensor` tags its dtype, and the buffer protocol drops the tag.
            return array.view(dtype) if isinstance(dtype, np.dtype) and dtype.metadata else array
    from . import dlpack

    return dlpack.view(value, what, writes)


def as_numbers(value: Any, what: str) -> NDArray[Any]:
    """As `as_array`, but floats and integers that NumPy lacks are widened to its own."""
    array = as_array(value, what)
    element = _narrow_element(array.dtype)
    if element is not None:
        return from_bits(_bits(array, element), element)
    if is_extension(array.dtype):
        wider = {"in": np.int8, "ui": np.uint8}.get(array.dtype.name[:2], np.float32)
        if np.can_cast(array.dtype, wider):
            return array.astype(wider)
    return array


def _narrow_element(dtype: np.dtype[Any]) -> ElementType | None:
    if dtype.isbuiltin == 1:
        return None
    element = BY_NAME.get(type_name(dtype))
    return element if element and element.is_narrow_float else None


def _bits(array: NDArray[Any], element: ElementType) -> NDArray[Any]:
    return array.view(element.dtype if array.dtype.isnative else element.dtype.newbyteorder())


def inferred_element(value: Any, what: str) -> ElementType:
    leaf = _first_leaf(value)
    if isinstance(leaf, (str, bytes)):
        return STRING
    dtype = as_array(value, what).dtype
    # NumPy makes objects of ints that are too large. The error should say that they do not fit.
    return element_for(type(leaf) if dtype.kind == "O" and isinstance(leaf, _NUMBERS) else dtype)


def typed_array(
    value: Any, element: ElementType, what: str, offers_reals: bool = False
) -> NDArray[Any]:
    """Give `value` as an array of `element`, in any strides and byte order.

    With `offers_reals`, an error may send the caller to `predict` and `quantize`.
    """
    if element.is_opaque:
        raise DTypeError(f"{what} has the type {element.name}, which holds no readable values")
    if element is STRING:
        return _strings(value, what)
    if is_literal(value):
        return _fitted(value, element, what)
    array = as_array(value, what)
    if not has_type(array, element.dtype):
        if type_name(array.dtype) != element.name:
            raise DTypeError(
                f"{what}: expected {element.name}, got {type_name(array.dtype)}."
                f"{_type_advice(value, array, element, offers_reals)}"
            )
        array = array.astype(element.dtype) if element.is_packed else _bits(array, element)
    if element.is_packed:
        _check_range(array, element, what)
    return array


def _type_advice(value: Any, array: NDArray[Any], element: ElementType, offers_reals: bool) -> str:
    kind = as_numbers(array[:0] if array.ndim else array, "").dtype.kind
    if kind not in "biuf":
        return ""
    reals = "predict() or quantize()" + ("" if kind == "f" else " with mean= and std=")
    if element.is_narrow_float:
        # Here astype() would turn the values into bit patterns.
        others = f"{reals}, or " if offers_reals else ""
        return f" Use {others}a list of numbers, or an array of {element.name} from ml_dtypes."
    if offers_reals and not element.is_float:
        return f" Pass real values to {reals}, or quantized ones as {element.dtype}."
    name = element.dtype.name
    advice = " Convert it " + (
        f"with astype({name!r})" if hasattr(value, "astype") else f"to {name}"
    )
    if not element.is_float and element.dtype.kind != "c":
        return f"{advice}, once its values are whole numbers from %d to %d." % element.limits
    return f"{advice}, or pass it to {reals}." if offers_reals else f"{advice}."


def has_type(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    return array.dtype.kind == dtype.kind and array.dtype.itemsize == dtype.itemsize


def writable_array(out: Any, element: ElementType | None, what: str) -> NDArray[Any]:
    """View the memory of an `out` argument, which must have the type `element` if one is given."""
    array = np.asarray(out) if isinstance(out, np.ndarray) else _memory_of(out, what)
    if not array.flags.writeable:
        raise ValueError(f"{what} is read-only")
    if 0 in array.strides and array.size:
        steps = zip(array.shape, array.strides, strict=True)
        if any(length > 1 and stride == 0 for length, stride in steps):
            raise ShapeError(f"{what} is broadcast, so its items have no memory of their own")
    if element is None or has_type(array, element.dtype):
        return array
    if type_name(array.dtype) != element.name:
        expected = element.name if element.is_narrow_float else element.dtype
        raise DTypeError(f"{what}: expected {expected}, got {type_name(array.dtype)}")
    return array if element.is_packed else _bits(array, element)


def _memory_of(out: Any, what: str) -> NDArray[Any]:
    try:
        return np.asarray(memoryview(out))
    except TypeError:
        if not hasattr(out, "__dlpack__"):
            raise DTypeError(
                f"{what}: expected a writable array, buffer or DLPack exporter, "
                f"got {type(out).__name__}"
            ) from None
    except BufferError as error:
        # As for JAX's bfloat16. Its arrays are immutable, which its capsules do not say.
        raise ValueError(f"{what} cannot be written: {error}") from None
    return _exported(out, what, writes=True)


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

    if element.is_narrow_float:
        stored = to_bits(array, element)
        rounded = from_bits(stored, element)
        # One float8 has no infinity.
        overflowed = np.isinf(rounded) & np.isfinite(array) | np.isnan(rounded) & ~np.isnan(array)
    else:
        with np.errstate(over="ignore"):
            stored = array.astype(element.dtype)
        overflowed = np.isinf(stored) & np.isfinite(array)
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
