"""Takes each kind of thing that a `Frame` is made from."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._arrays.coerce import as_array
from tflite_cy._arrays.dtypes import type_name
from tflite_cy.errors import DTypeError, ShapeError

from .layout import LONGEST_SIDE
from .options import choice
from .packed import PACKED_ORDERS, Packed, packed_of
from .pictures import Picture, is_pillow_image, picture_of
from .video import VideoView, is_video_frame
from .yuv import YUV_ORDERS, Yuv, yuv_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ORDERS = (*PACKED_ORDERS, *YUV_ORDERS)
_UINT8 = np.dtype(np.uint8)


def held_pixels(source: Any, order: Any) -> tuple[Packed | Yuv | VideoView, tuple[str, ...], bool]:
    """Give the pixels, the notes about them, and whether grey is only a guess at their order."""
    if order is not None:
        order = choice("order", order, _ORDERS)
    if type(source) is not np.ndarray:
        if isinstance(source, Yuv):
            return source, (), False
        if is_video_frame(source):
            if order is not None:
                raise ValueError(f"a PyAV frame knows its own order, so drop order={order!r}")
            return VideoView(source), (), False
        if is_pillow_image(source):
            source = picture_of(source)
        if isinstance(source, Picture):
            return _viewed(source.levels, _order_of_picture(source, order)), source.notes, False
        source = _as_array(source)
    return _viewed(source, order), (), order is None and source.ndim == 2


def _order_of_picture(picture: Picture, order: str | None) -> str | None:
    """An order of colours suits any picture, though it has lost its alpha or is grey."""
    if order not in ("rgb", "bgr", "rgba", "bgra"):
        return order
    return "grey" if picture.levels.shape[2] == 1 else order.removesuffix("a")


def _as_array(source: Any) -> NDArray[Any]:
    if source is None:
        raise DTypeError("the frame is None. OpenCV gives that when it cannot read one.")
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        raise DTypeError("a Frame takes pixels, not a path. Use Frame.open().")
    return as_array(memoryview(source) if isinstance(source, bytes) else source, "the frame")


def _viewed(array: NDArray[Any], order: str | None) -> Packed | Yuv:
    if array.dtype is not _UINT8 and type_name(array.dtype) != "uint8":
        raise DTypeError(
            f"a frame's pixels must be uint8, from 0 to 255, got {type_name(array.dtype)}"
        )
    pixels = yuv_of(array, order) if order in YUV_ORDERS else packed_of(array, order)
    if not array.size:
        raise ShapeError(f"the frame is empty: its shape is {array.shape}")
    if max(array.shape) > LONGEST_SIDE:
        raise ShapeError(f"a frame's sides are at most {LONGEST_SIDE:,}, got {array.shape}")
    return pixels
