"""Lays out the bytes of a changed copy of a model. Only `ModelWriter` uses it.

    new tables | the old file | new vectors

A flatbuffer's offsets point forwards. So new tables, which refer to what they keep of the old
file, go before it, and new vectors, to which old tables refer, go after it. If that is too far
out, the vectors go between the old flatbuffer and the data that is appended to it.
"""

import struct
from collections.abc import Mapping

from tflite_cy._arrays.memory import ALIGNMENT, allocate
from tflite_cy._schema.fields import BufferField, ModelField, OperatorField, SubgraphField
from tflite_cy._schema.reader import Reader, Table

# A flatbuffer must end before this offset, whatever is appended to it.
_FLATBUFFER_LIMIT = 2**31 - 2


def assemble(
    head: bytes | memoryview, model: Table, vectors: Mapping[int, bytes], must_fit: bool
) -> memoryview | None:
    """Give the copy: read-only, aligned and padded. None if `must_fit`, and it has no room.

    Parameters
    ----------
    head : bytes-like
        The new tables with their root, in whole alignment units. Empty to keep the old root.
    model : Table
        The old file's root.
    vectors : mapping
        From the position of a field in the old file to its new vector, which has 4-byte items.
    """
    old = model.reader.buffer
    # Whole alignment units, so that data which has to move stays aligned.
    gap = (sum(map(len, vectors.values())) // ALIGNMENT + 2) * ALIGNMENT if vectors else 0
    room = _FLATBUFFER_LIMIT - len(head) - gap
    appended = _appended_offsets(model) if len(old) > room else {}
    # The old file is cut here to let the vectors in, so each field that is patched must be before.
    split = min(appended.values(), default=len(old))
    field_ends = [*(at + 4 for at in vectors), *(at + 8 for at in appended)]
    if must_fit and (split > room or max(field_ends, default=0) > split):
        return None

    copy = allocate(len(head) + len(old) + gap)
    copy[: len(head)] = head
    body = copy[len(head) :]
    body[:split] = old[:split]
    body[split + gap :] = old[split:]
    start = split + -split % 4
    for field, vector in vectors.items():
        body[start : start + len(vector)] = vector
        struct.pack_into("<I", body, field, start - field)
        start += len(vector)

    # Offsets of appended data count from the file's start. New tables can hold some too.
    shift = len(head) + (gap if appended else 0)
    if head:
        appended = _appended_offsets(Reader(copy).root())
    for field, offset in appended.items():
        struct.pack_into("<Q", copy, field, offset + shift)
    return copy.toreadonly()


def _appended_offsets(model: Table) -> dict[int, int]:
    """Map the position of each field that points past the flatbuffer to its value."""
    fields = [(table, BufferField.OFFSET) for table in model.tables(ModelField.BUFFERS)]
    for graph in model.tables(ModelField.SUBGRAPHS):
        operators = graph.tables(SubgraphField.OPERATORS)
        fields += [(table, OperatorField.LARGE_OPTIONS_OFFSET) for table in operators]
    return {
        table.field_position(field): table.uint64(field)
        for table, field in fields
        if 1 < table.uint64(field) <= model.reader.size
    }
