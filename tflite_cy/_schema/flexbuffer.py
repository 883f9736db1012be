"""Decodes the FlexBuffer that holds a custom op's options.

The `flatbuffers` reader trusts its input, so it gets bytes that check and count each read. Its
`Loads` is not used, as that fails on strings that are not UTF-8, such as a Flex op's NodeDef.
"""

import struct
from typing import Any

from flatbuffers import flexbuffers

from tflite_cy.errors import ModelError

_MAX_DEPTH = 64
_VALUE_COST = 16
# Writers share keys and strings, so honest data can cost more than its size.
_BUDGET_PER_BYTE = 64


def decode_options(raw: bytes) -> object:
    """Turn a FlexBuffer into dicts, lists and scalars; empty options give ``{}``.

    A blob is `bytes`, and so is a string that is not valid UTF-8.

    Raises
    ------
    ModelError
        If `raw` is not a FlexBuffer.
    """
    if not raw:
        return {}
    data = _CheckedBytes(bytes(raw))
    try:
        packed_type, width = data[len(raw) - 2 : len(raw)]
        if width not in (1, 2, 4, 8):
            raise ValueError(f"the root is {width} bytes wide")
        root = flexbuffers.Buf(data, len(raw) - 2 - width)
        return _value(flexbuffers.Ref.PackedType(root, width, packed_type), data, 0)
    except KeyError as error:
        reason = f"a number is {error} bytes wide"
    except (ValueError, TypeError, OverflowError, AssertionError, struct.error) as error:
        reason = str(error) or "a type does not fit its width"
    raise ModelError(f"the custom op's options are not a valid FlexBuffer: {reason}")


class _CheckedBytes:
    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._budget = _BUDGET_PER_BYTE * len(raw)

    def __len__(self) -> int:
        # The reader adds this to an offset before the start, which would wrap it around.
        return 0

    def __getitem__(self, key: int | slice) -> Any:
        start, stop = (key, key + 1) if isinstance(key, int) else (key.start, key.stop)
        if stop is None:  # It is looking for the end of a key.
            stop = self._raw.find(0, max(start, 0)) + 1 or len(self._raw) + 1
        if not 0 <= start <= stop <= len(self._raw):
            raise ValueError(f"it refers to data outside its {len(self._raw)} bytes")
        self.spend(stop - start)
        return self._raw[start] if isinstance(key, int) else self._raw[start:stop]

    def spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise ValueError(f"it describes far more data than its {len(self._raw)} bytes can hold")


def _value(ref: Any, data: _CheckedBytes, depth: int) -> object:
    data.spend(_VALUE_COST)
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")

    def items(vector: Any) -> list[object]:
        return [_value(vector[at], data, depth + 1) for at in range(len(vector))]

    if ref.IsMap:
        return dict(zip(items(ref.AsMap.Keys), items(ref.AsMap.Values), strict=True))
    if ref.IsVector:
        return items(ref.AsVector)
    if ref.IsTypedVector:
        return items(ref.AsTypedVector)
    if ref.IsFixedTypedVector:
        return items(ref.AsFixedTypedVector)
    if not (ref.IsString or ref.IsKey):
        return ref.Value
    string: bytes = ref.AsStringBytes
    try:
        return string.decode()
    except UnicodeDecodeError:
        return string
