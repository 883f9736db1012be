from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from typing_extensions import Buffer

_Integer = TypeVar("_Integer", np.int8, np.uint8, np.int16, np.int32)
_Out = TypeVar("_Out", bound=NDArray[Any] | Buffer)

WIDTHS_ABOVE: int
WIDTHS_BELOW: int
FEW_VALUES: int
SMALL_SHARE: int

@overload
def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike,
    dtype: type[_Integer] | np.dtype[_Integer],
    *,
    axis: int | None = None,
    out: None = None,
) -> NDArray[_Integer]: ...
@overload
def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike,
    dtype: DTypeLike,
    *,
    axis: int | None = None,
    out: None = None,
) -> NDArray[np.integer[Any]]: ...
@overload
def quantize(
    x: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike,
    dtype: DTypeLike,
    *,
    axis: int | None = None,
    out: _Out,
) -> _Out: ...
@overload
def dequantize(
    q: ArrayLike,
    scale: ArrayLike,
    zero_point: ArrayLike,
    *,
    axis: int | None = None,
    out: None = None,
) -> NDArray[np.float32]: ...
@overload
def dequantize(
    q: ArrayLike, scale: ArrayLike, zero_point: ArrayLike, *, axis: int | None = None, out: _Out
) -> _Out: ...
def kernel_in_use() -> str: ...
