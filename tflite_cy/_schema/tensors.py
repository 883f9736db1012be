"""Reading and checking of tensors."""

import math
from itertools import pairwise

from tflite_cy._arrays.dtypes import BY_FILE_CODE, STRING, ElementType
from tflite_cy._arrays.shapes import MAX_RANK
from tflite_cy.errors import ModelError

from .description import Blockwise, Extent, QuantizationInfo, TensorInfo
from .fields import BlockwiseField, QuantizationField, TensorField
from .reader import Reader, Table


class TensorReader:
    """Reads the tensors of every subgraph."""

    def __init__(self, reader: Reader, buffers: list[Extent | None]) -> None:
        self._reader = reader
        self._buffers = buffers
        self._string_counts: dict[Extent, int] = {}

    def read_all(self, tables: list[Table], subgraph: int) -> tuple[TensorInfo, ...]:
        tensors = []
        for index, table in enumerate(tables):
            name = table.text(TensorField.NAME) or ""
            try:
                tensors.append(self._read(table, index, name, len(tables)))
            except ModelError as error:
                where = f"tensor {index} ({name[:80]!r}) of subgraph {subgraph}"
                raise ModelError(f"{where}: {error}") from None
        return tuple(tensors)

    def _read(self, table: Table, index: int, name: str, tensor_count: int) -> TensorInfo:
        code = table.int8(TensorField.TYPE)
        element = BY_FILE_CODE.get(code)
        if element is None:
            raise ModelError(f"unknown tensor type {code}; the model is corrupt or too new")

        shape = table.ints(TensorField.SHAPE)
        if len(shape) > MAX_RANK:
            raise ModelError(f"rank {len(shape)} is above the limit of {MAX_RANK}")
        if shape and min(shape) < 0:
            raise ModelError(f"shape {list(shape)} has a negative dimension")
        signature = table.ints(TensorField.SHAPE_SIGNATURE)

        data, sparsity = self._find_data(table), table.table(TensorField.SPARSITY)
        if data is not None:
            if element is STRING:
                self._check_strings(data, shape)
            elif sparsity is None:
                _check_dense(data, shape, element)

        return TensorInfo(
            index,
            name,
            element,
            shape,
            signature if len(signature) == len(shape) else shape,
            bool(signature),
            table.uint8(TensorField.IS_VARIABLE) != 0,
            data,
            _read_quantization(table.table(TensorField.QUANTIZATION), tensor_count),
            sparsity,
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
        count: int = self._reader.numbers("i", extent.start, 1)[0] if nbytes >= 4 else -1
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


def _check_dense(extent: Extent, shape: tuple[int, ...], element: ElementType) -> None:
    needed = element.nbytes(shape)
    if extent.end - extent.start < needed:
        raise ModelError(
            f"the constant is shorter than its shape: it has {extent.end - extent.start:,} bytes, "
            f"but {element.name}{list(shape)} needs {needed:,}"
        )


def _read_quantization(table: Table | None, tensor_count: int) -> QuantizationInfo | None:
    if table is None:
        return None
    blockwise = table.union(QuantizationField.DETAILS, BlockwiseField.UNION_TAG)
    return QuantizationInfo(
        table.view(QuantizationField.SCALE, 4),
        table.view(QuantizationField.ZERO_POINT, 8),
        table.int32(QuantizationField.AXIS),
        None if blockwise is None else _read_blockwise(blockwise, tensor_count),
    )


def _read_blockwise(table: Table, tensor_count: int) -> Blockwise:
    scales = table.int32(BlockwiseField.SCALES)
    zero_points = table.int32(BlockwiseField.ZERO_POINTS)
    if not (0 <= scales < tensor_count and -1 <= zero_points < tensor_count):
        raise ModelError(
            f"its blockwise scales (tensor {scales}) or zero points (tensor {zero_points}) "
            f"are out of range; the subgraph has {tensor_count} tensors"
        )
    return Blockwise(scales, zero_points, table.int32(BlockwiseField.BLOCK_SIZE))
