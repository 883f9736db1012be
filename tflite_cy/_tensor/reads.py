"""The ways of reading a tensor that are plain NumPy."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tflite_cy._arrays.coerce import has_type, writable_array
from tflite_cy._arrays.dtypes import element_for, type_name
from tflite_cy.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    class _Readable(Protocol):
        @property
        def dtype(self) -> np.dtype[Any]: ...
        def read(self) -> NDArray[Any]: ...
        def tobytes(self) -> bytes: ...


def read_into(tensor: _Readable, buffer: Any, what: str) -> int:
    target = writable_array(buffer, None, f"the buffer for {what}")
    if target.ndim != 1:
        raise ShapeError(f"the buffer for {what} must be flat, got shape {target.shape}")
    element = element_for(tensor.dtype)
    if element.is_narrow_float and type_name(target.dtype) == element.name:
        target = target.view(element.dtype)
    holds_bytes = target.dtype in (np.uint8, "S1")
    if has_type(target, tensor.dtype) and not holds_bytes:
        items = tensor.read().ravel()
    elif holds_bytes:
        items = np.frombuffer(tensor.tobytes(), target.dtype)
    else:
        raise DTypeError(
            f"the buffer for {what}: expected bytes or {tensor.dtype}, "
            f"got {type_name(target.dtype)}"
        )
    if target.size < items.size:
        raise ShapeError(f"the buffer for {what} needs {items.size} items, got {target.size}")
    target[: items.size] = items
    return items.size


def top_k(values: NDArray[np.float32], k: int) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Ties go to the lower index, and NaN comes last."""
    if operator.index(k) < 0:
        raise ValueError(f"k cannot be negative, got {k}")
    scores = values.ravel()
    costs = -scores
    candidates = np.arange(scores.size)
    if 0 < k < scores.size:
        # Sorting only what can win keeps a large vocabulary cheap.
        candidates = np.flatnonzero(~(costs > np.partition(costs, k - 1)[k - 1]))
    best = candidates[np.argsort(costs[candidates], kind="stable")[:k]]
    return best, scores[best]
