"""Stored forms that are not plain arrays: strings, packed integers, bfloat16 and float8."""

from __future__ import annotations

import itertools
import math
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy.errors import ShapeError

from .dtypes import STRING, ElementType

if TYPE_CHECKING:
    from numpy.typing import NDArray


def encode(values: NDArray[Any], element: ElementType) -> NDArray[Any]:
    """Give a contiguous array that holds the stored bytes. It copies only if it must."""
    if element is STRING:
        return np.frombuffer(pack_strings(values.ravel().tolist()), np.uint8)
    if element.is_packed:
        return _pack_bits(values, element.bits)
    return np.ascontiguousarray(values, element.dtype)


def decode(raw: bytes, element: ElementType, shape: tuple[int, ...]) -> NDArray[Any]:
    """Give a new array of the values in a string or packed tensor's bytes."""
    count = math.prod(shape)
    if element is STRING:
        values = np.empty(count, object)
        values[:] = unpack_strings(raw, count)
        return values.reshape(shape)
    # Shifting each field to the top and back again extends its sign.
    lifts = np.arange(8 - element.bits, -1, -element.bits, dtype=np.uint8)
    lifted = (np.frombuffer(raw, np.uint8)[:, None] << lifts).view(element.dtype)
    fields: NDArray[Any] = lifted >> element.dtype.type(8 - element.bits)
    return fields.ravel()[:count].reshape(shape)


def _pack_bits(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """The first value goes in the lowest bits."""
    per_byte = 8 // bits
    fields = np.zeros(-(-values.size // per_byte) * per_byte, np.uint8)
    fields[: values.size] = values.ravel().astype(np.uint8) & (1 << bits) - 1
    shifted = fields.reshape(-1, per_byte) << np.arange(0, 8, bits, dtype=np.uint8)
    packed: NDArray[np.uint8] = np.bitwise_or.reduce(shifted, axis=1)
    return packed


def pack_strings(strings: list[bytes]) -> bytes:
    """Lay out an int32 count, count + 1 int32 offsets from the start, and then the bytes."""
    offsets = list(itertools.accumulate(map(len, strings), initial=4 * (len(strings) + 2)))
    if offsets[-1] >= 2**31:
        raise ShapeError(f"a string tensor holds under 2 GiB, got {offsets[-1]:,} bytes")
    return b"".join([np.array([len(strings), *offsets], np.int32).tobytes(), *strings])


def empty_strings(count: int) -> NDArray[np.int32]:
    """What `pack_strings` gives for `count` empty strings."""
    header = np.full(count + 2, 4 * (count + 2), np.int32)
    header[0] = count
    return header


def unpack_strings(raw: bytes, count: int) -> list[bytes]:
    """Reverse `pack_strings`, trusting nothing in `raw`."""
    if count == 0 and not raw:
        return []
    header_size = 4 * (count + 2)
    if len(raw) < header_size:
        raise ShapeError(f"{count} strings need at least {header_size} bytes, got {len(raw)}")
    stored_count, *offsets = np.frombuffer(raw, np.int32, count + 2).tolist()
    if stored_count != count:
        raise ShapeError(f"expected {count} packed strings, but the header says {stored_count}")
    if offsets[0] != header_size or offsets[-1] > len(raw) or offsets != sorted(offsets):
        raise ShapeError("the offsets of the packed strings are out of order or out of range")
    return [raw[start:stop] for start, stop in itertools.pairwise(offsets)]


def to_bits(values: NDArray[Any], element: ElementType) -> NDArray[Any]:
    """Round to the nearest bfloat16 or float8, ties to even, and give the bit patterns."""
    if element.name == "bfloat16":
        with np.errstate(over="ignore"):
            floats = values.astype(np.float32).ravel()
        bits = floats.view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.where(np.isnan(floats), 0x7FC0, rounded).astype(np.uint16).reshape(values.shape)
    reals = values.astype(np.float64).ravel()
    midpoints, _ = _float8_tables(element.name)
    below, above = (np.searchsorted(midpoints, abs(reals), side) for side in ("left", "right"))
    codes = np.where(np.isnan(reals), 0x7F, np.where(below % 2, above, below))
    signs = np.where(np.signbit(reals), 0x80, 0)
    return np.asarray(codes + signs, np.uint8).reshape(values.shape)


def from_bits(bits: NDArray[Any], element: ElementType) -> NDArray[np.float32]:
    if element.name == "bfloat16":
        return (bits.ravel().astype(np.uint32) << 16).view(np.float32).reshape(bits.shape)
    _, values = _float8_tables(element.name)
    return np.asarray(values[bits])


@cache
def _float8_tables(name: str) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """Give the points at which rounding moves to the next code, and the value of each code."""
    # What is too large becomes infinity, or NaN in the type that has no infinity.
    fraction_bits, bias, overflow_code, overflow = {
        "float8_e4m3fn": (3, 7, 0x7F, np.nan),
        "float8_e5m2": (2, 15, 0x7C, np.inf),
    }[name]
    exponents, fractions = np.divmod(np.arange(0x80), 1 << fraction_bits)
    significands = (exponents > 0) + fractions / (1 << fraction_bits)
    sizes = significands * 2.0 ** (np.maximum(exponents, 1) - bias)
    midpoints = (sizes[:overflow_code] + sizes[1 : overflow_code + 1]) / 2
    sizes[overflow_code], sizes[overflow_code + 1 :] = overflow, np.nan
    return midpoints, np.concatenate([sizes, -sizes]).astype(np.float32)
