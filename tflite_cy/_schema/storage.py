"""Where a model's constants lie: inside the flatbuffer, or appended to it."""

from tflite_cy.errors import ModelError

from .description import Extent
from .fields import BufferField, ModelField
from .reader import Table


def inline_extent(table: Table, field: int) -> Extent | None:
    if not table.has(field):
        return None
    start, nbytes = table.span(field, 1)
    return Extent(start, start + nbytes, False)


def appended_extent(table: Table, offset_field: int, size_field: int) -> Extent | None:
    start = table.uint64(offset_field)
    if start <= 1:  # 1 is the converter's placeholder
        return None
    end = start + table.uint64(size_field)
    if end > table.reader.size:
        raise ModelError(
            f"the model is truncated or corrupt: it has {table.reader.size:,} bytes, "
            f"but data stored after its flatbuffer ends at byte {end:,}"
        )
    return Extent(start, end, True)


def read_buffers(model: Table) -> list[Extent | None]:
    """The extent of each of the model's buffers, or None for one without data."""
    return [
        inline_extent(buffer, BufferField.DATA)
        or appended_extent(buffer, BufferField.OFFSET, BufferField.SIZE)
        for buffer in model.tables(ModelField.BUFFERS)
    ]
