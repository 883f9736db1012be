"""Bounds-checked access to flatbuffer tables, by field number.

`flatbuffers.Table` trusts its input: it cuts short a string that runs off the end, and lets a few
shared vectors cost any amount of work. This reader checks each offset and keeps a budget. It is
compiled because every load reads each tensor and node. Like the runtime, it is little-endian only.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport INT64_MAX, int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

import struct

from tflite_cy.errors import ModelError

cdef enum:
    MAX_FIELDS = 16
    TABLE_COST = 32
    # Writers may share strings and shapes, so honest files can cost more than their size.
    BUDGET_PER_BYTE = 8
    BASE_BUDGET = 1 << 16


@cython.final
@cython.no_gc
cdef class Reader:
    """One pass over a flatbuffer, whose total work is bounded by the buffer's size."""

    cdef readonly object buffer
    cdef readonly int64_t size
    cdef Py_buffer view
    cdef str subject
    cdef int64_t budget

    def __cinit__(self, buffer, str subject="the model"):
        PyObject_GetBuffer(buffer, &self.view, PyBUF_SIMPLE)
        self.buffer, self.size, self.subject = buffer, self.view.len, subject
        self.budget = BASE_BUDGET + BUDGET_PER_BYTE * self.size

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    def root(self):
        return Table(self, self.follow(0))

    def numbers(self, str code, int64_t position, int64_t count):
        """Read `count` values of a `struct` type code."""
        cdef int64_t nbytes = count * struct.calcsize("<" + code)
        self.at(position, nbytes)
        self.spend(nbytes)
        return struct.unpack_from(f"<{count}{code}", self.buffer, position)

    cpdef spend(self, int64_t cost):
        self.budget -= cost
        if self.budget < 0:
            raise ModelError(
                f"{self.subject} is corrupt: it describes far more data than "
                f"its {self.size:,} bytes can hold"
            )

    def end_pass(self):
        """Drop the budget, so that tables which were kept can be read any number of times."""
        self.budget = INT64_MAX

    cdef const char *at(self, int64_t position, int64_t nbytes) except NULL:
        """Every read goes through here."""
        if position < 0:
            raise ModelError(f"{self.subject} is corrupt: it refers to data before its start")
        if nbytes < 0 or nbytes > self.size - position:
            raise ModelError(
                f"{self.subject} is truncated or corrupt: it has {self.size:,} bytes, "
                f"but refers to data up to byte {position + nbytes:,}"
            )
        return <const char *>self.view.buf + position

    cdef int64_t uint32_at(self, int64_t position) except -1:
        cdef uint32_t value
        memcpy(&value, self.at(position, 4), 4)
        return value

    cdef int64_t follow(self, int64_t position) except -1:
        return position + self.uint32_at(position)


@cython.final
@cython.no_gc
cdef class Table:
    """A table. An absent field reads as its default, as None or as empty."""

    cdef readonly Reader reader
    cdef readonly int64_t position
    cdef uint16_t offsets[MAX_FIELDS]

    def __cinit__(self, Reader reader not None, int64_t position):
        cdef uint16_t vtable_size
        self.reader, self.position = reader, position
        reader.spend(TABLE_COST)
        cdef int64_t vtable = position - <int32_t>reader.uint32_at(position)
        memcpy(&vtable_size, reader.at(vtable, 2), 2)
        cdef int count = min(max(vtable_size // 2 - 2, 0), <int>MAX_FIELDS)
        memcpy(self.offsets, reader.at(vtable + 4, 2 * count), 2 * count)

    cpdef bint has(self, unsigned int field) noexcept:
        return field < MAX_FIELDS and self.offsets[field] != 0

    cpdef int64_t field_position(self, unsigned int field) except -1:
        """Where a field that is present is stored in the buffer."""
        if not self.has(field):
            raise KeyError(f"the table has no field {field}")
        return self.position + self.offsets[field]

    def scalar_fields(self):
        """The bytes of each field that is not absent, for comparing tables of unknown scalars."""
        cdef uint16_t size
        cdef int64_t vtable = self.position - <int32_t>self.reader.uint32_at(self.position)
        memcpy(&size, self.reader.at(vtable + 2, 2), 2)
        present = sorted([(self.offsets[at], at) for at in range(MAX_FIELDS) if self.offsets[at]])
        ends = [offset for offset, _ in present[1:]] + [size]
        # Padding is zeros, and so are a small number's last bytes.
        return {
            field: bytes(self.reader.buffer[self.position:][offset:end]).rstrip(b"\0")
            for (offset, field), end in zip(present, ends)
        }

    cdef int load(self, unsigned int field, void *value, int nbytes) except -1:
        if self.has(field):
            memcpy(value, self.reader.at(self.field_position(field), nbytes), nbytes)
        return 0

    def int8(self, unsigned int field):
        cdef int8_t value = 0
        self.load(field, &value, 1)
        return value

    def uint8(self, unsigned int field):
        cdef uint8_t value = 0
        self.load(field, &value, 1)
        return value

    def int32(self, unsigned int field, int32_t default=0):
        self.load(field, &default, 4)
        return default

    def uint32(self, unsigned int field):
        cdef uint32_t value = 0
        self.load(field, &value, 4)
        return value

    def uint64(self, unsigned int field):
        cdef uint64_t value = 0
        self.load(field, &value, 8)
        return value

    cpdef Table table(self, unsigned int field):
        if not self.has(field):
            return None
        return Table.__new__(Table, self.reader, self.reader.follow(self.field_position(field)))

    def union(self, unsigned int tag_field, int tag):
        """The union's member if it has that tag. The value's field follows the tag's."""
        return self.table(tag_field + 1) if self.uint8(tag_field) == tag else None

    cdef int64_t find_vector(self, unsigned int field, int itemsize, int64_t *start) except -1:
        start[0] = 0
        if not self.has(field):
            return 0
        cdef int64_t position = self.reader.follow(self.field_position(field))
        cdef int64_t count = self.reader.uint32_at(position)
        start[0] = position + 4
        self.reader.at(start[0], count * itemsize)
        return count

    def span(self, unsigned int field, int itemsize):
        """A vector's start and item count, checked but not read."""
        cdef int64_t start, count = self.find_vector(field, itemsize, &start)
        return start, count

    def view(self, unsigned int field, int itemsize):
        """A vector's bytes, checked but not copied."""
        cdef int64_t start, count = self.find_vector(field, itemsize, &start)
        return self.reader.buffer[start:start + count * itemsize]

    def tables(self, unsigned int field):
        cdef int64_t i, start, count = self.find_vector(field, 4, &start)
        self.reader.spend(4 * count)
        return [
            Table.__new__(Table, self.reader, self.reader.follow(start + 4 * i))
            for i in range(count)
        ]

    def ints(self, unsigned int field):
        cdef int64_t i, start, count = self.find_vector(field, 4, &start)
        self.reader.spend(4 * count)
        return tuple([<int32_t>self.reader.uint32_at(start + 4 * i) for i in range(count)])

    def floats(self, unsigned int field):
        return self.reader.numbers("f", *self.span(field, 4))

    cpdef bytes blob(self, unsigned int field):
        if not self.has(field):
            return None
        cdef int64_t start, nbytes = self.find_vector(field, 1, &start)
        self.reader.spend(nbytes)
        return self.reader.at(start, nbytes)[:nbytes]

    def text(self, unsigned int field):
        """A name or a note. One that is not UTF-8 must not stop a model from running."""
        raw = self.blob(field)
        return None if raw is None else raw.decode("utf-8", "replace")
