"""Bounds-checked access to flatbuffer tables, by field number.

`flatbuffers.Table` trusts its input: it cuts short a string that runs off the end, and lets a few
shared vectors cost any amount of work. This reader decodes with the package's packers, checks each
offset and keeps a budget.
"""

from __future__ import annotations

import struct
from typing import Any

from tflite_cy.errors import ModelError

_MAX_FIELDS = 16
_TABLE_COST = 32
# Writers may share strings and shapes, so honest files can cost more than their size.
_BUDGET_PER_BYTE = 8
_BASE_BUDGET = 1 << 16


class Reader:
    """One pass over a flatbuffer, whose total work is bounded by the buffer's size."""

    def __init__(self, buffer: memoryview, subject: str = "the model") -> None:
        from flatbuffers import packer

        self.buffer = buffer
        self.size = len(buffer)
        self.int8: struct.Struct = packer.int8
        self.uint8: struct.Struct = packer.uint8
        self.int32: struct.Struct = packer.int32
        self.uint32: struct.Struct = packer.uint32
        self.uint64: struct.Struct = packer.uint64
        self._voffset: struct.Struct = packer.voffset
        self._subject = subject
        self._budget = _BASE_BUDGET + _BUDGET_PER_BYTE * self.size
        self._vtables: dict[int, tuple[int, ...]] = {}

    def root(self) -> Table:
        return self.table_at(self.number(self.uint32, 0))

    def table_at(self, position: int) -> Table:
        self.spend(_TABLE_COST)
        vtable = position - self.number(self.int32, position)
        fields = self._vtables.get(vtable)
        if fields is None:
            fields = self._vtables[vtable] = self._read_vtable(vtable)
        return Table(self, position, fields)

    def number(self, packer: struct.Struct, position: int) -> int:
        if not 0 <= position <= self.size - packer.size:
            raise self._out_of_bounds(position, packer.size)
        value: int = packer.unpack_from(self.buffer, position)[0]
        return value

    def numbers(self, code: str, position: int, count: int) -> tuple[Any, ...]:
        """Read `count` little-endian values of a `struct` type code."""
        nbytes = count * struct.calcsize("<" + code)
        self.require(position, nbytes)
        self.spend(nbytes)
        return struct.unpack_from(f"<{count}{code}", self.buffer, position)

    def require(self, position: int, nbytes: int) -> None:
        if position < 0 or position + nbytes > self.size:
            raise self._out_of_bounds(position, nbytes)

    def spend(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise ModelError(
                f"{self._subject} is corrupt: it describes far more data than "
                f"its {self.size:,} bytes can hold"
            )

    def _read_vtable(self, position: int) -> tuple[int, ...]:
        nbytes = self.number(self._voffset, position)
        count = min(max(nbytes // 2 - 2, 0), _MAX_FIELDS)
        return self.numbers("H", position + 4, count) + (0,) * (_MAX_FIELDS - count)

    def _out_of_bounds(self, position: int, nbytes: int) -> ModelError:
        if position < 0:
            return ModelError(f"{self._subject} is corrupt: it refers to data before its start")
        return ModelError(
            f"{self._subject} is truncated or corrupt: it has {self.size:,} bytes, "
            f"but refers to data up to byte {position + nbytes:,}"
        )


class Table:
    """A table. An absent field reads as its default, as None or as empty."""

    __slots__ = ("_fields", "position", "reader")

    def __init__(self, reader: Reader, position: int, fields: tuple[int, ...]) -> None:
        self.reader = reader
        self.position = position
        self._fields = fields

    def has(self, field: int) -> bool:
        return self._fields[field] != 0

    def field_position(self, field: int) -> int:
        """Where a field that is present is stored in the buffer."""
        return self.position + self._fields[field]

    def int8(self, field: int) -> int:
        return self._number(field, self.reader.int8)

    def uint8(self, field: int) -> int:
        return self._number(field, self.reader.uint8)

    def int32(self, field: int, default: int = 0) -> int:
        return self._number(field, self.reader.int32, default)

    def uint32(self, field: int) -> int:
        return self._number(field, self.reader.uint32)

    def uint64(self, field: int) -> int:
        return self._number(field, self.reader.uint64)

    def table(self, field: int) -> Table | None:
        return self.reader.table_at(self._follow(field)) if self._fields[field] else None

    def union(self, tag_field: int, tag: int) -> Table | None:
        """The union's member if it has that tag. The value's field follows the tag's."""
        return self.table(tag_field + 1) if self.uint8(tag_field) == tag else None

    def tables(self, field: int) -> list[Table]:
        start, count = self.span(field, 4)
        offsets = self.reader.numbers("I", start, count)
        return [self.reader.table_at(start + 4 * i + offset) for i, offset in enumerate(offsets)]

    def ints(self, field: int) -> tuple[int, ...]:
        return self.reader.numbers("i", *self.span(field, 4)) if self._fields[field] else ()

    def floats(self, field: int) -> tuple[float, ...]:
        return self.reader.numbers("f", *self.span(field, 4))

    def blob(self, field: int) -> bytes | None:
        if not self._fields[field]:
            return None
        start, nbytes = self.span(field, 1)
        self.reader.spend(nbytes)
        return self.reader.buffer[start : start + nbytes].tobytes()

    def text(self, field: int) -> str | None:
        raw = self.blob(field)
        return None if raw is None else raw.decode(errors="replace")

    def span(self, field: int, itemsize: int) -> tuple[int, int]:
        """A vector's start and item count, checked but not read."""
        if not self._fields[field]:
            return 0, 0
        position = self._follow(field)
        count = self.reader.number(self.reader.uint32, position)
        self.reader.require(position + 4, count * itemsize)
        return position + 4, count

    def _number(self, field: int, packer: struct.Struct, default: int = 0) -> int:
        offset = self._fields[field]
        return self.reader.number(packer, self.position + offset) if offset else default

    def _follow(self, field: int) -> int:
        position = self.position + self._fields[field]
        return position + self.reader.number(self.reader.uint32, position)
