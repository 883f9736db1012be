"""TensorDetails about a tensor that few callers need, read on demand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy.errors import ModelError

from .description import TensorInfo
from .fields import BlockwiseField, DimensionField, SparsityField, TensorField
from .reader import Reader, Table
from .tensors import blockwise_quantization

_DENSE = 0
_INDEX_TYPE_BY_TAG = {1: "<i4", 2: "<u2", 3: "u1"}


def block_size(buffer: memoryview, tensor: TensorInfo) -> int:
    """The block size of a tensor's blockwise quantization, or 0 if it has none."""
    blockwise = blockwise_quantization(Reader(buffer).table_at(tensor.position))
    return 0 if blockwise is None else blockwise.int32(BlockwiseField.BLOCK_SIZE)


def sparsity_parameters(buffer: memoryview, tensor: TensorInfo) -> dict[str, Any]:
    """A tensor's sparsity as the official binding reports it: empty for a dense tensor."""
    sparsity = Reader(buffer).table_at(tensor.position).table(TensorField.SPARSITY)
    if sparsity is None or not tensor.is_constant:
        return {}
    parameters: dict[str, Any] = {
        "traversal_order": np.array(sparsity.ints(SparsityField.TRAVERSAL_ORDER), np.int32)
    }
    if sparsity.has(SparsityField.BLOCK_MAP):
        parameters["block_map"] = np.array(sparsity.ints(SparsityField.BLOCK_MAP), np.int32)
    parameters["dim_metadata"] = [
        _read_dimension(table) for table in sparsity.tables(SparsityField.DIMENSIONS)
    ]
    return parameters


def _read_dimension(table: Table) -> dict[str, Any]:
    if table.int8(DimensionField.FORMAT) == _DENSE:
        return {"format": 0, "dense_size": table.int32(DimensionField.DENSE_SIZE)}
    return {
        "format": 1,
        "array_segments": _read_indices(table, DimensionField.SEGMENTS),
        "array_indices": _read_indices(table, DimensionField.INDICES),
    }


def _read_indices(dimension: Table, tag_field: int) -> NDArray[np.int32]:
    type_code = _INDEX_TYPE_BY_TAG.get(dimension.uint8(tag_field))
    holder = dimension.table(tag_field + 1)
    if type_code is None or holder is None:
        raise ModelError("a sparse dimension of the tensor has no indices")
    dtype = np.dtype(type_code)
    start, count = holder.span(0, dtype.itemsize)
    holder.reader.spend(count * dtype.itemsize)
    return np.frombuffer(holder.reader.buffer, dtype, count, start).astype(np.int32)
