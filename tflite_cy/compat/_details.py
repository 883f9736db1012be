"""The dicts that describe tensors, in the official binding's form."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._schema.sparsity import sparsity_parameters

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._arrays.dtypes import ElementType
    from tflite_cy._schema.description import TensorInfo


def scalar_type(element: ElementType) -> type[np.generic]:
    if element.name == "string":
        return np.bytes_
    return np.int8 if element.name.startswith("float8") else element.dtype.type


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

    @classmethod
    def read(
        cls, info: TensorInfo, read_constant: Callable[[int], NDArray[Any]], compresses: bool
    ) -> TensorDetails:
        stored = info.quantization
        scales: NDArray[Any] = np.zeros(0, np.float32)
        zero_points, axis, block_size, legacy = np.zeros(0, np.int32), 0, 0, (0.0, 0)
        if stored is not None and stored.blockwise is not None:
            axis, block_size = stored.axis, stored.blockwise.block_size
            scales = np.ravel(read_constant(stored.blockwise.scales))
            if stored.blockwise.zero_points >= 0:
                zero_points = np.ravel(read_constant(stored.blockwise.zero_points)).astype(np.int32)
        elif stored is not None and stored.scale_bytes:
            axis, scales = stored.axis, stored.scales
            zero_points = stored.zero_points.astype(np.int32)
            if scales.size == zero_points.size == 1:
                legacy = (float(scales[0]), int(zero_points[0]))
            if compresses and np.unique(zero_points).size == 1:
                zero_points = zero_points[:1]
        is_declared = info.has_shape_signature and not info.is_constant
        signature = info.shape_signature if is_declared else ()
        dtype = scalar_type(info.element)
        return cls(info, dtype, signature, legacy, scales, zero_points, axis, block_size)

    def details(self, shape: tuple[int, ...]) -> dict[str, Any]:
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
            "sparsity_parameters": sparsity_parameters(self.info),
        }
