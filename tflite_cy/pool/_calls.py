"""A queued call, and the copies that let its caller reuse the arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tflite_cy._arrays.coerce import as_array, is_flat_buffer, is_raw_bytes
from tflite_cy._arrays.shapes import MAX_RANK
from tflite_cy._runtime.tensor_memory import FrameBase
from tflite_cy.errors import DTypeError, ShapeError


class Call(NamedTuple):
    """One `run`, or one `predict` if `real`."""

    arrays: tuple[Any, ...]
    real: bool
    mean: Any = None
    std: Any = None
    out: Any = None


def blank_call(predict: bool, mean: Any, std: Any) -> Call:
    if not predict and (mean is not None or std is not None):
        raise TypeError("mean and std apply to real values, so they need predict=True")
    return Call((), bool(predict), copied(mean), copied(std))


def copied(value: Any, depth: int = 0) -> Any:
    """Give a value that `run` takes as it would `value`, but that shares no memory with it."""
    if isinstance(value, np.ndarray):
        array = np.array(value, order="C")
        if array.dtype.hasobject:
            for index, item in np.ndenumerate(array):
                if isinstance(item, bytearray):
                    array[index] = bytes(item)
        return array
    if value is None or isinstance(value, (int, float, complex, str, bytes, range, np.generic)):
        return value
    if isinstance(value, FrameBase):
        return value._detached()  # type: ignore[attr-defined]
    if depth > MAX_RANK + 2:
        raise ShapeError("the nested lists are too deep")
    if isinstance(value, (list, tuple)):
        items = [copied(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {key: copied(item, depth + 1) for key, item in value.items()}
    if is_raw_bytes(value):
        return bytearray(value) if isinstance(value, bytearray) else memoryview(bytes(value))
    try:
        array = copied(as_array(value, "the input"))
    except DTypeError:
        return value  # The call refuses it, and names the tensor.
    stays_buffer = is_flat_buffer(value, array) and array.dtype.kind in "biufc"
    return memoryview(array) if stays_buffer else array
