"""The element types: their codes in the C API and in a file, and how each looks from NumPy."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy.errors import DTypeError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class ElementType(NamedTuple):
    """An element type.

    Attributes
    ----------
    code : int
        The C API's TfLiteType. `type_codes.h` names those that compiled code tests for.
    file_code : int
        The model file's TensorType.
    dtype : dtype
        The type of the arrays that are read and written.
    bits : int
        The stored size, or 0 where it is not fixed.
    format : bytes or None
        The buffer protocol's format, or None if the memory is not an array of `dtype`.
    """

    code: int
    file_code: int
    name: str
    dtype: np.dtype[Any]
    bits: int
    format: bytes | None

    @property
    def tagged_dtype(self) -> np.dtype[Any]:
        """Equal to `dtype`, but `element_for` can tell int4 from int8."""
        if self.name == "string" or (self.format and not self.is_narrow_float):
            return self.dtype
        return np.dtype(self.dtype.str, metadata={"tflite": self.name})

    @property
    def is_packed(self) -> bool:
        return 0 < self.bits < 8

    @property
    def is_opaque(self) -> bool:
        return self.bits == 0 and self.name != "string"

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is a float that NumPy lacks, and so is held as bit patterns."""
        return self.name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f" or self.is_narrow_float

    @property
    def boxed_dtype(self) -> np.dtype[Any]:
        """The type for another library's values. NumPy cannot take boxed bits for integers."""
        return np.dtype([(self.name, self.dtype)]) if self.is_narrow_float else self.dtype

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu" and not self.is_float

    @property
    def has_quantize_kernel(self) -> bool:
        return self.name in ("int8", "uint8", "int16", "int32")

    def takes_reals(self, quantization: object) -> bool:
        return quantization is not None or self.is_float

    def nbytes(self, shape: tuple[int, ...]) -> int:
        return (math.prod(shape) * self.bits + 7) // 8

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or bool type."""
        if self.dtype.kind == "i":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.dtype.kind == "b" else (1 << self.bits) - 1


def _plain(code: int, file_code: int, name: str, held_as: str | None = None) -> ElementType:
    dtype = np.dtype(held_as or name)
    letter = {"F": "Zf", "D": "Zd"}.get(dtype.char, dtype.char)
    return ElementType(code, file_code, name, dtype, dtype.itemsize * 8, letter.encode())


_ELEMENTS = (
    _plain(1, 0, "float32"),
    _plain(2, 2, "int32"),
    _plain(3, 3, "uint8"),
    _plain(4, 4, "int64"),
    ElementType(5, 5, "string", np.dtype(object), 0, None),
    _plain(6, 6, "bool"),
    _plain(7, 7, "int16"),
    _plain(8, 8, "complex64"),
    _plain(9, 9, "int8"),
    _plain(10, 1, "float16"),
    _plain(11, 10, "float64"),
    _plain(12, 11, "complex128"),
    _plain(13, 12, "uint64"),
    ElementType(14, 13, "resource", np.dtype(object), 0, None),
    ElementType(15, 14, "variant", np.dtype(object), 0, None),
    _plain(16, 15, "uint32"),
    _plain(17, 16, "uint16"),
    ElementType(18, 17, "int4", np.dtype("int8"), 4, None),
    _plain(19, 18, "bfloat16", held_as="uint16"),
    ElementType(20, 19, "int2", np.dtype("int8"), 2, None),
    ElementType(21, 20, "uint4", np.dtype("uint8"), 4, None),
    _plain(22, 21, "float8_e4m3fn", held_as="uint8"),
    _plain(23, 22, "float8_e5m2", held_as="uint8"),
)
_BY_CODE = {element.code: element for element in _ELEMENTS}
BY_NAME = {element.name: element for element in _ELEMENTS}
BY_FILE_CODE = {element.file_code: element for element in _ELEMENTS}
STRING = BY_NAME["string"]


def element_of(code: int) -> ElementType:
    """Give the element for a TfLiteType. One from a newer runtime is opaque."""
    return _BY_CODE.get(code) or ElementType(code, -1, f"type {code}", np.dtype(object), 0, None)


def is_extension(dtype: np.dtype[Any]) -> bool:
    """Whether another package, such as ml_dtypes, added this type to NumPy."""
    return dtype.type.__module__ != "numpy" and dtype.type is not str


def type_name(dtype: np.dtype[Any]) -> str:
    """Name a type of NumPy or ml_dtypes, or a tagged or boxed one, as an `ElementType` would."""
    if dtype.metadata and "tflite" in dtype.metadata:
        return str(dtype.metadata["tflite"])
    element = BY_NAME.get(dtype.names[0]) if dtype.names else None
    return element.name if element and dtype == element.boxed_dtype else dtype.name


def element_for(dtype: "DTypeLike") -> ElementType:
    """Give the element for a NumPy type, or for a name such as "int4"."""
    if isinstance(dtype, str) and dtype in BY_NAME and not BY_NAME[dtype].is_opaque:
        return BY_NAME[dtype]
    try:
        resolved = np.dtype(dtype)
    except (TypeError, ValueError):
        raise DTypeError(f"{dtype!r} is not an element type") from None
    if resolved.kind in "OSUT":
        return STRING
    element = BY_NAME.get(type_name(resolved))
    if element is None or element.is_opaque:
        raise DTypeError(f"TFLite has no {resolved} type")
    return element
