"""The dicts that describe tensors, in the official binding's form."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._arrays.dtypes import BY_NAME
from tflite_cy._schema.fields import BlockwiseField, TensorField
from tflite_cy._schema.reader import Reader, Table
from tflite_cy._schema.sparsity import block_size, sparsity_parameters
from tflite_cy._schema.tensors import blockwise_quantization

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._schema.description import TensorInfo

# Fields of the schema's QuantizationParameters.
_SCALES, _ZERO_POINTS, _AXIS = 2, 3, 6


def scalar_type(type_name: str) -> type[np.generic]:
    if type_name == "string":
        return np.bytes_
    return np.int8 if type_name.startswith("float8") else BY_NAME[type_name].dtype.type


class TensorDetails(NamedTuple):
    """What the file says about a tensor. Its shape can change, so it is not here."""

    info: TensorInfo
    dtype: type[np.generic]
    signature: tuple[int, ...]
    quantization: tuple[float, int]
    scales: NDArray[Any]
    zero_points: NDArray[np.int32]
    axis: int
    block_size: int
    is_sparse: bool

    @classmethod
    def read(
        cls,
        buffer: memoryview,
        info: TensorInfo,
        read_constant: Callable[[int], NDArray[Any]],
        compresses: bool,
    ) -> TensorDetails:
        table = Reader(buffer).table_at(info.position)
        parameters, blockwise = table.table(TensorField.QUANTIZATION), blockwise_quantization(table)
        scales: NDArray[Any] = np.zeros(0, np.float32)
        zero_points, axis, legacy = np.zeros(0, np.int32), 0, (0.0, 0)
        if parameters is not None and blockwise is not None:
            axis = parameters.int32(_AXIS)
            scales = np.ravel(read_constant(blockwise.int32(BlockwiseField.SCALES)))
            if (holder := blockwise.int32(BlockwiseField.ZERO_POINTS)) >= 0:
                zero_points = np.ravel(read_constant(holder)).astype(np.int32)
        elif parameters is not None and parameters.span(_SCALES, 4)[1]:
            axis = parameters.int32(_AXIS)
            scales = _vector(parameters, _SCALES, "<f4").astype(np.float32)
            zero_points = _vector(parameters, _ZERO_POINTS, "<i8").astype(np.int32)
            if scales.size == zero_points.size == 1:
                legacy = (float(scales[0]), int(zero_points[0]))
            if compresses and np.unique(zero_points).size == 1:
                zero_points = zero_points[:1]
        is_declared = table.span(TensorField.SHAPE_SIGNATURE, 4)[1] and not info.is_constant
        return cls(
            info,
            scalar_type(info.type_name),
            info.shape_signature if is_declared else (),
            legacy,
            scales,
            zero_points,
            axis,
            block_size(buffer, info),
            table.has(TensorField.SPARSITY),
        )

    def details(self, buffer: memoryview, shape: tuple[int, ...]) -> dict[str, Any]:
        """Give a dict that shares nothing, since callers edit the arrays in it."""
        return {
            "name": self.info.name,
            "index": self.info.index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(self.signature or shape, np.int32),
            "dtype": self.dtype,
            "quantization": self.quantization,
            "quantization_parameters": {
                "scales": self.scales.copy(),
                "zero_points": self.zero_points.copy(),
                "quantized_dimension": self.axis,
                "block_size": self.block_size,
            },
            "sparsity_parameters": sparsity_parameters(buffer, self.info) if self.is_sparse else {},
        }


def _vector(table: Table, field: int, dtype: str) -> NDArray[Any]:
    start, count = table.span(field, np.dtype(dtype).itemsize)
    return np.frombuffer(table.reader.buffer, dtype, count, start)
