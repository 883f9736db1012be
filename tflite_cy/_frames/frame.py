"""The public class `Frame`."""

from __future__ import annotations

import operator
import zlib
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from tflite_cy._arrays.coerce import as_array
from tflite_cy._arrays.dtypes import type_name
from tflite_cy._pickling import checked_state, versioned
from tflite_cy._quantize import refusal
from tflite_cy._runtime.tensor_memory import FrameBase
from tflite_cy.errors import DTypeError, ShapeError

from .layout import LONGEST_SIDE, ImageLayout, input_layout
from .pictures import SUFFIXES, Picture, picture_of, read_picture
from .placement import FittedAxis, Placement, Region, fitted_axes
from .resampler import Resampler
from .scaling import NO_SCALING, Scaling, level_table, scaling_of, stated_scaling

if TYPE_CHECKING:
    import os
    from collections.abc import Collection, Sequence
    from typing import IO

    from numpy.typing import ArrayLike, NDArray
    from PIL.Image import Image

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
_UINT8 = np.dtype(np.uint8)
# The rows, and the columns, that a fingerprint samples.
_SAMPLES = 16


class _DefaultWord(str):
    """Equal to the word, and yet told apart from a caller's by `is`."""

    __slots__ = ()


class _DefaultLevel(int):
    """Equal to the level, and yet told apart from a caller's by `is`."""


_UNTOLD_FIT, _UNTOLD_FILL = _DefaultWord("stretch"), _DefaultLevel(0)


class Frame(FrameBase):
    """Pixels of any size, and how they are to fill a model's input.

    It only describes, and views `pixels` with no copy. The call that takes it crops, resizes,
    reorders, normalizes and quantizes straight into the tensor, in one pass without the GIL.

    Parameters
    ----------
    pixels : array, buffer or Pillow image
        uint8 ``[height, width]`` or ``[height, width, channels]``, with any strides. A Pillow
        image is copied, upright by its EXIF tag, and over white if it is transparent.
    order : {"rgb", "bgr", "rgba", "bgra", "grey"}, optional
        By default, RGB order for the number of channels. OpenCV's is "bgr". Alpha is dropped.
        ``[height, width]`` needs an order to fill three channels.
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
    __slots__ = (
        "_fill",
        "_filter",
        "_fit",
        "_may_be_yuv",
        "_notes",
        "_order",
        "_pixels",
        "_region",
        "_scaling",
    )

    SUFFIXES: ClassVar[tuple[str, ...]] = SUFFIXES
    """The suffixes of the formats that `open` reads."""

    def __init__(
        self,
        pixels: Any,
        *,
        order: str | None = None,
        fit: str = _UNTOLD_FIT,
        filter: str = "bilinear",
        roi: Sequence[float] | NDArray[Any] | None = None,
        fill: int = _UNTOLD_FILL,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
    ) -> None:
        self._notes: tuple[str, ...] = ()
        if type(pixels) is not np.ndarray:
            if hasattr(pixels, "getbands"):
                pixels = picture_of(pixels)
            if isinstance(pixels, Picture):
                order = _order_of_picture(pixels, order)
                pixels, self._notes = pixels
            pixels = _as_array(pixels)
        self._pixels = _checked_pixels(pixels)
        self._may_be_yuv = order is None and pixels.ndim == 2
        height, width, channels = self._pixels.shape
        self._order = _USUAL_ORDERS[channels] if order is None else _choice("order", order, _ORDERS)
        if _ORDERS[self._order][0] != channels:
            fitting = [name for name in _ORDERS if _ORDERS[name][0] == channels]
            raise ShapeError(
                f"order={order!r} does not fit a frame of shape {self._pixels.shape}. "
                f"Use {' or '.join(map(repr, fitting))}."
            )
        self._fit = fit if fit is _UNTOLD_FIT else _choice("fit", fit, _FITS)
        self._filter = _choice("filter", filter, _FILTERS)
        self._region = (0, 0, width, height) if roi is None else _checked_region(roi)
        self._fill = fill if fill is _UNTOLD_FILL else _checked_fill(fill)
        self._scaling = scaling_of(mean, std)

    @classmethod
    def open(cls, source: str | os.PathLike[str] | IO[bytes], **keywords: Any) -> Frame:
        """Read a picture from a path or a binary file, as a viewer shows it.

        It takes `Frame`'s keywords, and `filter` defaults to "area". A file that is damaged, or
        of a format outside `SUFFIXES`, raises `MediaError`.
        """
        return cls(read_picture(source), **{"filter": "area", **keywords})

    @property
    def notes(self) -> tuple[str, ...]:
        """What is doubtful about a picture with wide pixels, such as a range that was assumed."""
        return self._notes

    @property
    def _size(self) -> tuple[int, int]:
        """The height and the width of the upright picture."""
        height, width, _ = self._pixels.shape
        return height, width

    def _following(self, fit: str, fill: int, scaling: Scaling) -> Frame:
        """Give a frame of the same pixels, with these settings where this one was told none."""
        frame = Frame.__new__(Frame)
        for name in Frame.__slots__:
            setattr(frame, name, getattr(self, name))
        if self._fit is _UNTOLD_FIT:
            frame._fit = fit
        if self._fill is _UNTOLD_FILL:
            frame._fill = fill
        if self._scaling.is_raw:
            frame._scaling = scaling
        return frame

    def _image(self) -> Image:
        """Give a new RGB image of the whole frame, whatever its `roi`."""
        from PIL import Image

        return Image.fromarray(self._pixels[..., list(_ORDERS[self._order][1])])

    def _fingerprint(self) -> int:
        """Give a checksum of a grid of the pixels, which tells if a camera has reused them."""
        height, width, _ = self._pixels.shape
        grid = self._pixels[:: 1 + height // _SAMPLES, :: 1 + width // _SAMPLES]
        return zlib.crc32(grid.tobytes())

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
        layout = input_layout(shape, declared, hasattr(tensor, "quantize"), "the tensor")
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
            given = scaling_of(mean, std)
        layout = input_layout(shape, memory.shape_signature, keeps_size, what)
        if self._may_be_yuv and layout.channels == 3:
            raise ShapeError(
                f"{what} takes colour, and pixels of shape {self._size} may be grey or YUV. Give "
                "the Frame order='grey', or order='i420', 'nv12' or 'nv21'."
            )
        element, quantization = memory.element, memory.quantization
        channel_axis = len(shape) - (3 if layout.channels_first else 1)
        if quantization is not None and quantization.axis not in (None, channel_axis):
            raise ShapeError(f"{what} is quantized along an axis that is not its channels")
        stated = NO_SCALING
        if model is not None and given.is_raw and memory.offers_reals:
            stated = stated_scaling(model, memory.index)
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
        pixels = state["pixels"][y : max(bottom, y + 1), x : max(right, x + 1)]
        return Frame(pixels.copy("K"), **state["options"])

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise DTypeError(
            "a Frame is no array. Give one to predict(), run() or Tensor.quantize(), or many to "
            "Pool.map()."
        )

    def __getstate__(self) -> dict[str, Any]:
        """What the frame was not told is left out, so that it stays untold."""
        options: dict[str, Any] = {"filter": self._filter, "roi": self._region}
        options |= {"mean": self._scaling.mean, "std": self._scaling.std}
        if self._fit is not _UNTOLD_FIT:
            options["fit"] = self._fit
        if self._fill is not _UNTOLD_FILL:
            options["fill"] = self._fill
        if not self._may_be_yuv:
            options["order"] = self._order
        pixels = self._pixels[..., 0] if self._may_be_yuv else self._pixels
        return versioned(pixels=pixels, options=options, notes=self._notes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        Frame.__init__(self, checked_state(state, "Frame")["pixels"], **state["options"])
        self._notes = state.get("notes", ())

    def __repr__(self) -> str:
        height, width, _ = self._pixels.shape
        roi = "" if self._region == (0, 0, width, height) else f", roi={self._region}"
        return f"<Frame {width}x{height} {self._order}, {self._fit}, {self._filter}{roi}>"


def _checked_pixels(pixels: Any) -> NDArray[np.uint8]:
    """Give a view of our own with three axes, since the caller could reshape theirs."""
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
    if max(view.shape) > LONGEST_SIDE:
        raise ShapeError(f"a frame's sides are at most {LONGEST_SIDE:,}, got {pixels.shape}")
    return view


def _as_array(pixels: Any) -> NDArray[Any]:
    if pixels is None:
        raise DTypeError("the frame is None. OpenCV gives that when it cannot read one.")
    if isinstance(pixels, str) or hasattr(pixels, "__fspath__"):
        raise DTypeError("a Frame takes pixels, not a path. Use Frame.open().")
    return as_array(memoryview(pixels) if isinstance(pixels, bytes) else pixels, "the frame")


def _order_of_picture(picture: Picture, order: str | None) -> str | None:
    """An order of colours suits any picture, though it has lost its alpha or is grey."""
    if order is None or (order := _choice("order", order, _ORDERS)) == "grey":
        return order
    return "grey" if picture.levels.shape[2] == 1 else order.removesuffix("a")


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
    if max(abs(left), abs(top), right - left, bottom - top) > LONGEST_SIDE:
        raise ShapeError(f"roi's corner and sides are at most {LONGEST_SIDE:,}, got {roi!r}")
    return left, top, right, bottom


def _checked_fill(fill: Any) -> int:
    try:
        if 0 <= (level := operator.index(fill)) <= 255:
            return level
    except TypeError:
        pass
    raise ValueError(f"fill must be one pixel value, an int from 0 to 255, got {fill!r}")
