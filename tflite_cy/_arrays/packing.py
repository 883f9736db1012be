"""Stored forms that are not plain arrays: strings, packed integers and bfloat16."""

from __future__ import annotations

import itertools
import math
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


def to_bfloat16(values: NDArray[Any]) -> NDArray[np.uint16]:
    """Round to the nearest bfloat16, ties to even, and give the bit patterns."""
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32).ravel()
    bits = floats.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(floats), 0x7FC0, rounded).astype(np.uint16).reshape(values.shape)


def from_bfloat16(bits: NDArray[Any]) -> NDArray[np.float32]:
    return (bits.ravel().astype(np.uint32) << 16).view(np.float32).reshape(bits.shape)
