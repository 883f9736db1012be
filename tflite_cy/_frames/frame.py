"""The public class `Frame`."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tflite_cy._arrays.coerce import as_array, as_numbers
from tflite_cy._arrays.dtypes import type_name
from tflite_cy._pickling import checked_state, versioned
from tflite_cy._quantize import refusal
from tflite_cy._runtime.tensor_memory import FrameBase
from tflite_cy.errors import DTypeError, ShapeError

from .layout import ImageLayout, image_layout
from .placement import FittedAxis, Placement, Region, fitted_axes
from .resampler import Resampler
from .scaling import Numbers, Scaling, level_table

if TYPE_CHECKING:
    from collections.abc import Collection, Sequence

    from numpy.typing import ArrayLike, NDArray

    from tflite_cy._arrays.shapes import Shape
    from tflite_cy._model.model import Model
    from tflite_cy._runtime.tensor_memory import TensorMemory

# Each order's number of channels, and which of them are red, green and blue.
_ORDERS = {
    "rgb": (3, (0, 1, 2)),
    "bgr": (3, (2, 1, 0)),
    "rgba": (4, (0, 1, 2)),
    "bgra": (4, (2, 1, 0)),
    "grey": (1, (0, 0, 0)),
}
_USUAL_ORDERS = {1: "grey", 3: "rgb", 4: "rgba"}
_FITS, _FILTERS = ("stretch", "letterbox", "crop"), ("bilinear", "area")
# The bytes of Pillow's other modes are palette indices or other colours, or are no bytes.
_DIRECT_MODES = ("L", "RGB", "RGBA", "RGBX")
_CONVERTED_MODES = ("1", "P", "PA", "LA", "CMYK", "YCbCr", "HSV")
# Up to here, the sums of resample.c cannot overflow.
_LONGEST_SIDE = 1 << 23
_UINT8, _NO_SCALING = np.dtype(np.uint8), Scaling()


class Frame(FrameBase):
    """Pixels of any size, and how they are to fill a model's input.

    It only describes, and views `pixels` with no copy. The call that takes it crops, resizes,
    reorders, normalizes and quantizes straight into the tensor, in one pass without the GIL.

    Parameters
    ----------
    pixels : array, buffer or Pillow image
        uint8 ``[height, width]`` or ``[height, width, channels]``, with any strides. Pillow
        copies an image's pixels to hand them over.
    order : {"rgb", "bgr", "rgba", "bgra", "grey"}, optional
        By default, RGB order for the number of channels. OpenCV's is "bgr". Alpha is dropped.
    fit : {"stretch", "letterbox", "crop"}
        The last two keep the proportions, and are centred.
    filter : {"bilinear", "area"}
        "area" averages every pixel, so it is slower and does not alias.
    roi : (left, top, right, bottom), optional
        The part to use, rounded to whole pixels. It may reach outside the frame.
    fill : int
        The pixel value of the padding, and of what lies outside the frame.
    mean, std : float or sequence of float, optional
        The input takes ``(pixel - mean) / std``. Three values are for red, green and blue. By
        default those of the metadata serve, or else an 8-bit input takes the pixels.
    """

    __module__ = "tflite_cy"
    __slots__ = ("_fill", "_filter", "_fit", "_order", "_pixels", "_region", "_scaling")

    def __init__(
        self,
        pixels: Any,
        *,
        order: str | None = None,
        fit: str = "stretch",
        filter: str = "bilinear",
        roi: Sequence[float] | NDArray[Any] | None = None,
        fill: int = 0,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
    ) -> None:
        self._pixels = _checked_pixels(pixels)
        height, width, channels = self._pixels.shape
        self._order = _USUAL_ORDERS[channels] if order is None else _choice("order", order, _ORDERS)
        if _ORDERS[self._order][0] != channels:
            fitting = [name for name in _ORDERS if _ORDERS[name][0] == channels]
            raise ShapeError(
                f"order={order!r} does not fit a frame of shape {self._pixels.shape}. "
                f"Use {' or '.join(map(repr, fitting))}."
            )
        self._fit, self._filter = _choice("fit", fit, _FITS), _choice("filter", filter, _FILTERS)
        self._region = (0, 0, width, height) if roi is None else _checked_region(roi)
        self._fill = _checked_fill(fill)
        self._scaling = _scaling_of(mean, std)

    def placement(self, tensor: Any) -> Placement:
        """Give the way back from an input to this frame's pixels.

        `tensor` is an input of an interpreter, a signature or a `Model`. A free height or width
        is the frame's, unless the tensor has been resized.
        """
        try:
            shape, declared = tensor.shape, tensor.shape_signature
        except AttributeError:
            raise TypeError(
                f"placement() takes an input, such as net.inputs[0], got {type(tensor).__name__}"
            ) from None
        # A model's own inputs cannot be resized, and have no `quantize`.
        layout = _layout_of(shape, declared, hasattr(tensor, "quantize"), "the tensor")
        height, width, _ = self._pixels.shape
        return Placement._of(height, width, *self._axes(layout))

    def _axes(self, layout: ImageLayout) -> tuple[FittedAxis, FittedAxis]:
        left, top, right, bottom = region = self._region
        height = bottom - top if layout.height == -1 else layout.height
        width = right - left if layout.width == -1 else layout.width
        return fitted_axes(region, self._fit, height, width)

    def _source(
        self,
        memory: TensorMemory,
        model: Model | None,
        keeps_size: bool,
        mean: Any,
        std: Any,
        predicts: bool = False,
    ) -> Resampler:
        """Make ready to fill an input. `model` is None unless its metadata can be about that."""
        given, shape, what = self._scaling, memory.shape, memory.label
        if mean is not None or std is not None:
            if not given.is_raw:
                raise ValueError(f"{what}: give mean and std to the Frame or to the call, not both")
            given = _scaling_of(mean, std)
        layout = _layout_of(shape, memory.shape_signature, keeps_size, what)
        element, quantization = memory.element, memory.quantization
        channel_axis = len(shape) - (3 if layout.channels_first else 1)
        if quantization is not None and quantization.axis not in (None, channel_axis):
            raise ShapeError(f"{what} is quantized along an axis that is not its channels")
        stated = _NO_SCALING
        if model is not None and given.is_raw and memory.offers_reals:
            stated = _stated_scaling(model, memory.index)
        table = level_table(element, quantization, layout.channels, given, stated, what)
        if predicts and table.doubtful_reals is not None:
            self._check_range(memory, table.doubtful_reals, channel_axis)
        rows, columns = self._axes(layout)
        return Resampler(
            self._pixels,
            _ORDERS[self._order][1],
            rows,
            columns,
            self._fill,
            self._filter == "area",
            layout,
            layout.shape(rows.input_length, columns.input_length, len(shape)),
            table,
        )

    def _check_range(self, memory: TensorMemory, reals: NDArray[np.float32], axis: int) -> None:
        """Refuse a `mean` and `std` that put a grid of the pixels mostly far out of range."""
        left, top, right, bottom = (max(edge, 0) for edge in self._region)
        region = self._pixels[top:bottom, left:right]
        grid = region[:: 1 + region.shape[0] // 64, :: 1 + region.shape[1] // 64]
        levels = grid[..., list(_ORDERS[self._order][1])].reshape(-1, 3)
        if len(reals) == 1:
            levels = levels.mean(axis=1, keepdims=True).astype(np.uint8)
        # The channels are last here, and `axis` has to be theirs.
        shape = (1,) * axis + (len(reals),)
        refusal.check(memory, reals[np.arange(len(reals)), levels], shape, 1)

    def _detached(self) -> Frame:
        """Give a frame that fills an input alike, from a copy of only the pixels that count."""
        state = self.__getstate__()
        left, top, right, bottom = self._region
        height, width, _ = self._pixels.shape
        x, y = min(max(left, 0), width - 1), min(max(top, 0), height - 1)
        state["options"]["roi"] = left - x, top - y, right - x, bottom - y
        pixels = self._pixels[y : max(bottom, y + 1), x : max(right, x + 1)]
        return Frame(pixels.copy("K"), **state["options"])

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise DTypeError(
            "a Frame is no array. Give one to predict(), run() or Tensor.quantize(), or many to "
            "Pool.map()."
        )

    def __getstate__(self) -> dict[str, Any]:
        options = {"order": self._order, "fit": self._fit, "filter": self._filter}
        mean, std, _ = self._scaling
        rest = {"roi": self._region, "fill": self._fill, "mean": mean, "std": std}
        return versioned(pixels=self._pixels, options=options | rest)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Frame.__init__(self, checked_state(state, "Frame")["pixels"], **state["options"])

    def __repr__(self) -> str:
        height, width, _ = self._pixels.shape
        roi = "" if self._region == (0, 0, width, height) else f", roi={self._region}"
        return f"<Frame {width}x{height} {self._order}, {self._fit}, {self._filter}{roi}>"


def _checked_pixels(pixels: Any) -> NDArray[np.uint8]:
    """Give a view of our own with three axes, since the caller could reshape theirs."""
    if type(pixels) is not np.ndarray:
        pixels = _as_array(pixels)
    if pixels.dtype is not _UINT8 and type_name(pixels.dtype) != "uint8":
        raise DTypeError(
            f"a frame's pixels must be uint8, from 0 to 255, got {type_name(pixels.dtype)}"
        )
    view: NDArray[np.uint8] = pixels[..., None] if pixels.ndim == 2 else pixels.view()
    if view.ndim != 3 or view.shape[2] not in _USUAL_ORDERS:
        is_planar = view.ndim == 3 and view.shape[0] in _USUAL_ORDERS
        raise ShapeError(
            "a frame has the shape [height, width], or [height, width, channels] with 1, 3 or 4 "
            f"channels, got {pixels.shape}"
            + (". If the channels come first, pass pixels.transpose(1, 2, 0)." if is_planar else "")
        )
    if not view.size:
        raise ShapeError(f"the frame is empty: its shape is {pixels.shape}")
    if max(view.shape) > _LONGEST_SIDE:
        raise ShapeError(f"a frame's sides are at most {_LONGEST_SIDE:,}, got {pixels.shape}")
    return view


def _as_array(pixels: Any) -> NDArray[Any]:
    if pixels is None:
        raise DTypeError("the frame is None. OpenCV gives that when it cannot read one.")
    if isinstance(pixels, str) or hasattr(pixels, "__fspath__"):
        raise DTypeError("a Frame takes pixels, not a path. Read the file first, as with Pillow.")
    if hasattr(pixels, "getbands") and pixels.mode not in _DIRECT_MODES:
        if pixels.mode not in _CONVERTED_MODES:
            raise DTypeError(f"a frame's pixels must be uint8, got Pillow's mode {pixels.mode!r}")
        pixels = pixels.convert("RGBA")
    return as_array(memoryview(pixels) if isinstance(pixels, bytes) else pixels, "the frame")


def _choice(name: str, value: Any, choices: Collection[str]) -> str:
    word = value.lower().replace("gray", "grey") if isinstance(value, str) else ""
    if word not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return word


def _checked_region(roi: Any) -> Region:
    try:
        left, top, right, bottom = (round(float(+edge)) for edge in roi)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(
            f"roi must be four finite numbers, (left, top, right, bottom), got {roi!r}"
        ) from None
    if right <= left or bottom <= top:
        raise ShapeError(f"roi is empty: it is (left, top, right, bottom) in pixels, got {roi!r}")
    if max(abs(left), abs(top), right - left, bottom - top) > _LONGEST_SIDE:
        raise ShapeError(f"roi's corner and sides are at most {_LONGEST_SIDE:,}, got {roi!r}")
    return left, top, right, bottom


def _checked_fill(fill: Any) -> int:
    try:
        if 0 <= (level := operator.index(fill)) <= 255:
            return level
    except TypeError:
        pass
    raise ValueError(f"fill must be one pixel value, an int from 0 to 255, got {fill!r}")


def _scaling_of(mean: Any, std: Any) -> Scaling:
    if mean is None and std is None:
        return _NO_SCALING
    scaling = Scaling(_numbers("mean", mean), _numbers("std", std))
    if scaling.std and 0 in scaling.std:
        raise ValueError(f"std must not be 0, got {std!r}")
    return scaling


def _numbers(name: str, value: Any) -> Numbers:
    if value is None:
        return None
    if type(value) is float or type(value) is int:
        numbers = (float(value),)
    elif (array := as_numbers(value, name)).dtype.kind in "iuf":
        numbers = tuple(array.ravel().tolist())
    else:
        raise DTypeError(f"{name} must be numbers, got {value!r}")
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} must be one finite number, or three, got {value!r}")
    return numbers


def _stated_scaling(model: Model, tensor: int) -> Scaling:
    for index, about in zip(model._layout.subgraphs[0].inputs, model.metadata.inputs, strict=False):
        if index == tensor:
            return Scaling(about.mean, about.std)
    return _NO_SCALING


@lru_cache(maxsize=16)
def _layout_of(shape: Shape, declared: Shape, keeps_size: bool, what: str) -> ImageLayout:
    """With `keeps_size`, a free side that has a length keeps it. A file gives it 1 to stand in."""
    if len(declared) != len(shape):
        declared = shape
    wanted = tuple(
        -1 if free == -1 and (now == 1 or axis == 0 or not keeps_size) else now
        for axis, (now, free) in enumerate(zip(shape, declared, strict=True))
    )
    layout = image_layout(wanted, channels=(1, 3), may_be_thin=len(wanted) == 4)
    if layout is None or 0 in wanted or max(wanted) > _LONGEST_SIDE:
        raise ShapeError(
            f"{what} has shape {wanted}, and a Frame fills one image of 1 or 3 channels, such as "
            "(1, height, width, 3) or (1, 3, height, width)"
        )
    return layout
