"""Reading and checking of tensors."""

import math
from itertools import pairwise

from tflite_cy._arrays.shapes import MAX_RANK
from tflite_cy.errors import ModelError

from .description import TensorInfo
from .fields import BlockwiseField, QuantizationField, TensorField
from .reader import Reader, Table
from .storage import Extent

# Name and bits per element (0 where that varies), in the order of the file's type codes.
_TYPES = (
    ("float32", 32),
    ("float16", 16),
    ("int32", 32),
    ("uint8", 8),
    ("int64", 64),
    ("string", 0),
    ("bool", 8),
    ("int16", 16),
    ("complex64", 64),
    ("int8", 8),
    ("float64", 64),
    ("complex128", 128),
    ("uint64", 64),
    ("resource", 0),
    ("variant", 0),
    ("uint32", 32),
    ("uint16", 16),
    ("int4", 4),
    ("bfloat16", 16),
    ("int2", 2),
    ("uint4", 4),
    ("float8_e4m3fn", 8),
    ("float8_e5m2", 8),
)


class TensorReader:
    """Reads the tensors of every subgraph, and notes where their constants lie."""

    def __init__(self, reader: Reader, buffers: list[Extent | None]) -> None:
        self.constants_end = 0
        self.has_appended_data = False
        self._reader = reader
        self._buffers = buffers
        self._string_counts: dict[Extent, int] = {}

    def read_all(self, tables: list[Table], subgraph: int) -> tuple[TensorInfo, ...]:
        tensors = []
        for index, table in enumerate(tables):
            name = table.text(TensorField.NAME) or ""
            try:
                tensors.append(self._read(table, index, name))
                _check_blockwise(table, len(tables))
            except ModelError as error:
                where = f"tensor {index} ({name[:80]!r}) of subgraph {subgraph}"
                raise ModelError(f"{where}: {error}") from None
        return tuple(tensors)

    def _read(self, table: Table, index: int, name: str) -> TensorInfo:
        code = table.int8(TensorField.TYPE)
        if not 0 <= code < len(_TYPES):
            raise ModelError(f"unknown tensor type {code}; the model is corrupt or too new")
        type_name, bits = _TYPES[code]

        shape = table.ints(TensorField.SHAPE)
        if len(shape) > MAX_RANK:
            raise ModelError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
        if shape and min(shape) < 0:
            raise ModelError(f"shape {list(shape)} has a negative dimension")
        signature = table.ints(TensorField.SHAPE_SIGNATURE)

        extent = self._find_data(table)
        if extent is not None:
            self.constants_end = max(self.constants_end, extent.end)
            self.has_appended_data |= extent.is_appended
            if type_name == "string":
                self._check_strings(extent, shape)
            elif not table.has(TensorField.SPARSITY):
                _check_dense(extent, shape, type_name, bits)

        return TensorInfo(
            index=index,
            name=name,
            type_name=type_name,
            shape=shape,
            shape_signature=signature if len(signature) == len(shape) else shape,
            is_variable=table.uint8(TensorField.IS_VARIABLE) != 0,
            is_constant=extent is not None,
            position=table.position,
        )

    def _find_data(self, table: Table) -> Extent | None:
        if table.uint32(TensorField.EXTERNAL_BUFFER):
            raise ModelError(
                "its weights are in a separate file, which the TFLite C API cannot load; "
                "export the model with its weights inside"
            )
        index = table.uint32(TensorField.BUFFER)
        if index == 0:
            return None
        if index >= len(self._buffers):
            raise ModelError(
                f"buffer index {index} is out of range; the model has {len(self._buffers)} buffers"
            )
        return self._buffers[index]

    def _check_strings(self, extent: Extent, shape: tuple[int, ...]) -> None:
        if extent not in self._string_counts:
            self._string_counts[extent] = self._count_strings(extent)
        count = self._string_counts[extent]
        if count < math.prod(shape):
            raise ModelError(
                f"the string constant has a bad header: it counts {count} strings, "
                f"but shape {list(shape)} needs {math.prod(shape)}"
            )

    def _count_strings(self, extent: Extent) -> int:
        """Check the header: a count, then one more offset than that."""
        nbytes = extent.end - extent.start
        count = self._reader.number(self._reader.int32, extent.start) if nbytes >= 4 else -1
        if count == 0:
            return 0
        header_size = 4 * (count + 2)
        if count < 0 or header_size > nbytes:
            raise ModelError(
                f"the string constant has a bad header: its count does not fit its {nbytes} bytes"
            )
        offsets = self._reader.numbers("i", extent.start + 4, count + 1)
        if any(start > end for start, end in pairwise((header_size, *offsets, nbytes))):
            raise ModelError(
                "the string constant has a bad header: its offsets are out of order or out of range"
            )
        return count


def _check_dense(extent: Extent, shape: tuple[int, ...], type_name: str, bits: int) -> None:
    needed = (math.prod(shape) * bits + 7) // 8
    if extent.end - extent.start < needed:
        raise ModelError(
            f"the constant is shorter than its shape: it has {extent.end - extent.start:,} bytes, "
            f"but {type_name}{list(shape)} needs {needed:,}"
        )


def blockwise_quantization(tensor: Table) -> Table | None:
    quantization = tensor.table(TensorField.QUANTIZATION)
    if quantization is None:
        return None
    return quantization.union(QuantizationField.DETAILS, BlockwiseField.UNION_TAG)


def _check_blockwise(tensor: Table, tensor_count: int) -> None:
    blockwise = blockwise_quantization(tensor)
    if blockwise is None:
        return
    scales = blockwise.int32(BlockwiseField.SCALES)
    zero_points = blockwise.int32(BlockwiseField.ZERO_POINTS)
    if not (0 <= scales < tensor_count and -1 <= zero_points < tensor_count):
        raise ModelError(
            f"its blockwise scales (tensor {scales}) or zero points (tensor {zero_points}) "
            f"are out of range; the subgraph has {tensor_count} tensors"
        )
