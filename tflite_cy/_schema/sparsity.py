"""How a sparse constant is stored. Few callers need it, so it is read on demand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy.errors import ModelError

from .description import TensorInfo
from .fields import DimensionField, SparsityField
from .reader import Reader, Table

_DENSE = 0
_INDEX_TYPE_BY_TAG = {1: "<i4", 2: "<u2", 3: "u1"}


def sparsity_parameters(tensor: TensorInfo) -> dict[str, Any]:
    """A tensor's sparsity as the official binding reports it: empty for a dense tensor."""
    if tensor.sparsity is None or not tensor.is_constant:
        return {}
    # A reader of its own, for the budget: any number of dimensions can share one vector.
    sparsity = Table(Reader(tensor.sparsity.reader.buffer), tensor.sparsity.position)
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
