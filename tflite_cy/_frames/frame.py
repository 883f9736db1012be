"""The public class `Frame`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from tflite_cy._pickling import checked_state, versioned
from tflite_cy._quantize import refusal
from tflite_cy._runtime.tensor_memory import FrameBase
from tflite_cy.errors import DTypeError, ShapeError

from .layout import ImageLayout, Region, input_layout
from .loops import grid_checksum
from .options import (
    FILTERS,
    FITS,
    UNTOLD_FILL,
    UNTOLD_FIT,
    checked_angle,
    checked_fill,
    checked_mirror,
    checked_region,
    choice,
)
from .pictures import SUFFIXES, read_picture
from .placement import LATER_FORMAT, FittedAxis, Parts, Placement, fitted_axes
from .resampler import Resampler
from .scaling import NO_SCALING, Scaling, level_table, scaling_of, stated_scaling
from .sources import held_pixels
from .turn import Turn
from .video import VideoView
from .yuv import Yuv

if TYPE_CHECKING:
    import os
    from collections.abc import Sequence
    from typing import IO

    from numpy.typing import ArrayLike, NDArray
    from PIL.Image import Image

    from tflite_cy._model.model import Model
    from tflite_cy._runtime.tensor_memory import TensorMemory

    from .packed import Packed

# The most rows, and columns, in the grids of a fingerprint and of a check of the range.
_FINGERPRINT_GRID, _RANGE_GRID = 12, 64


class Frame(FrameBase):
    """Pixels of any size, and how they are to fill a model's input.

    It only describes, and views `pixels` with no copy. The call that takes it crops, resizes,
    reorders, normalizes and quantizes straight into the tensor, in one pass without the GIL.

    Parameters
    ----------
    pixels : array, buffer, Pillow image or PyAV VideoFrame
        uint8 ``[height, width]`` or ``[height, width, channels]``, with any strides. A Pillow
        image is copied, upright by its EXIF tag, and over white if it is transparent. A PyAV
        frame is upright too, and gives its own order.
    order : {"rgb", "bgr", "rgba", "bgra", "grey", "i420", "nv12", "nv21", "yuyv"}, optional
        By default, RGB order for the number of channels. OpenCV's is "bgr". Alpha is dropped.
        ``[height, width]`` needs an order to fill three channels. "yuyv" is
        ``[height, width, 2]``, and the other YUV orders are ``[height * 3 / 2, width]``.
    fit : {"stretch", "letterbox", "crop"}
        The last two keep the proportions, and are centred.
    filter : {"bilinear", "area"}
        "area" averages every pixel, so it is slower and does not alias.
    roi : (left, top, right, bottom), optional
        The part to use, rounded to whole pixels. It may reach outside the frame.
    angle : float
        Turns the `roi` about its centre, in degrees clockwise in the frame. Bilinear only.
    mirror : bool
        Swaps the input's left and right.
    fill : int
        The pixel value of the padding, and of what lies outside the frame.
    mean, std : float or sequence of float, optional
        The input takes ``(pixel - mean) / std``. Three values are for red, green and blue. By
        default those of the metadata serve, or else an 8-bit input takes the pixels.
    """

    __module__ = "tflite_cy"
    __slots__ = (
        "_angle",
        "_fill",
        "_filter",
        "_fit",
        "_held",
        "_may_be_yuv",
        "_mirror",
        "_notes",
        "_profile",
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
        fit: str = UNTOLD_FIT,
        filter: str = "bilinear",
        roi: Sequence[float] | NDArray[Any] | None = None,
        angle: float = 0,
        mirror: bool = False,
        fill: int = UNTOLD_FILL,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
    ) -> None:
        self._held, self._notes, self._may_be_yuv = held_pixels(pixels, order)
        # A file's colour profile, which a drawing on it needs too.
        self._profile: bytes | None = None
        self._fit = fit if fit is UNTOLD_FIT else choice("fit", fit, FITS)
        self._filter = choice("filter", filter, FILTERS)
        self._region = _whole(self._pixels) if roi is None else checked_region(roi)
        self._angle = 0.0 if type(angle) is int and not angle else checked_angle(angle)
        if self._angle and self._filter == "area":
            raise ValueError("a roi with an angle is read with filter='bilinear' only, got 'area'")
        self._mirror = mirror is not False and checked_mirror(mirror)
        self._fill = fill if fill is UNTOLD_FILL else checked_fill(fill)
        self._scaling = scaling_of(mean, std)

    @classmethod
    def open(cls, source: str | os.PathLike[str] | IO[bytes], **keywords: Any) -> Frame:
        """Read a picture from a path or a binary file, as a viewer shows it.

        It takes `Frame`'s keywords, and `filter` defaults to "area" unless there is an `angle`.
        A file that is damaged, or of a format outside `SUFFIXES`, raises `MediaError`.
        """
        if not checked_angle(keywords.get("angle", 0)):
            keywords.setdefault("filter", "area")
        frame = cls(picture := read_picture(source), **keywords)
        frame._profile = picture.profile
        return frame

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height of the upright picture."""
        height, width = self._pixels.size
        return width, height

    @property
    def notes(self) -> tuple[str, ...]:
        """What is doubtful about a picture with wide pixels, such as a range that was assumed."""
        return self._notes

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
        return Placement._of(self._placed_in(layout))

    def _placed_in(self, layout: ImageLayout) -> Parts:
        return *self._pixels.size, *self._axes(layout), self._turn(), self._mirror

    @property
    def _pixels(self) -> Packed | Yuv:
        held = self._held
        return held.pixels() if isinstance(held, VideoView) else held

    def _twin(self) -> Frame:
        frame = Frame.__new__(Frame)
        for name in Frame.__slots__:
            setattr(frame, name, getattr(self, name))
        return frame

    def _following(self, fit: str, fill: int, scaling: Scaling) -> Frame:
        """Give a frame of the same pixels, with these settings where this one was told none."""
        frame = self._twin()
        if self._fit is UNTOLD_FIT:
            frame._fit = fit
        if self._fill is UNTOLD_FILL:
            frame._fill = fill
        if self._scaling.is_raw:
            frame._scaling = scaling
        return frame

    def _image(self) -> Image:
        """Give a new RGB image of the whole frame, whatever its `roi`."""
        from PIL import Image

        image = Image.fromarray(self._pixels.rgb())
        if self._profile:
            image.info["icc_profile"] = self._profile
        return image

    def _fingerprint(self) -> int:
        """Give a checksum of a grid of the pixels, which tells if a camera has reused them."""
        pixels = self._pixels
        levels = pixels.planes[0].samples if isinstance(pixels, Yuv) else pixels.levels
        return grid_checksum(levels, _FINGERPRINT_GRID)

    def _turn(self) -> Turn | None:
        return Turn.of(self._region, self._angle) if self._angle else None

    def _read_region(self) -> Region:
        """Give the part of the frame that can be read, or else the one pixel nearest to that."""
        turn, (height, width) = self._turn(), self._pixels.size
        left, top, right, bottom = turn.reach(self._region) if turn else self._region
        x, y = min(max(left, 0), width - 1), min(max(top, 0), height - 1)
        return x, y, min(max(right, x + 1), width), min(max(bottom, y + 1), height)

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
                f"{what} takes colour, and pixels of shape {self._pixels.size} may be grey or "
                "YUV. Give the Frame order='grey', or order='i420', 'nv12' or 'nv21'."
            )
        element, quantization = memory.element, memory.quantization
        channel_axis = len(shape) - (3 if layout.channels_first else 1)
        if quantization is not None and quantization.axis not in (None, channel_axis):
            raise ShapeError(f"{what} is quantized along an axis that is not its channels")
        stated = NO_SCALING
        if model is not None and given.is_raw and not given.is_sure and memory.offers_reals:
            stated = stated_scaling(model, memory.index)
        table = level_table(element, quantization, layout.channels, given, stated, what)
        if predicts and table.doubtful_reals is not None:
            self._check_range(memory, table.doubtful_reals, channel_axis)
        rows, columns = self._axes(layout)
        return Resampler(
            self._pixels,
            rows,
            columns,
            layout,
            layout.shape(rows.input_length, columns.input_length, len(shape)),
            table,
            self._fill,
            self._filter == "area",
            self._turn(),
            self._mirror,
        )

    def _check_range(self, memory: TensorMemory, reals: NDArray[np.float32], axis: int) -> None:
        """Refuse a `mean` and `std` that put a grid of the pixels mostly far out of range."""
        read = self._pixels.cropped(self._read_region())
        levels = read.rgb(*(1 + length // _RANGE_GRID for length in read.size)).reshape(-1, 3)
        if len(reals) == 1:
            levels = levels.mean(axis=1, keepdims=True).astype(np.uint8)
        # The channels are last here, and `axis` has to be theirs.
        shape = (1,) * axis + (len(reals),)
        refusal.check(memory, reals[np.arange(len(reals)), levels], shape, 1)

    def _detached(self) -> Frame:
        """Give a frame that fills an input alike, from a copy of only the pixels that count."""
        frame, read = self._twin(), self._read_region()
        (x, y, _, _), (left, top, right, bottom) = read, self._region
        frame._held = self._pixels.cropped(read).copied()
        frame._region = left - x, top - y, right - x, bottom - y
        return frame

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise DTypeError(
            "a Frame is no array. Give one to predict(), run() or Tensor.quantize(), or many to "
            "Pool.map()."
        )

    def __getstate__(self) -> dict[str, Any]:
        """What the frame was not told is left out, so that it stays untold."""
        options: dict[str, Any] = {"filter": self._filter, "roi": self._region}
        options |= {"mean": self._scaling.mean, "std": self._scaling.std}
        if self._fit is not UNTOLD_FIT:
            options["fit"] = self._fit
        if self._fill is not UNTOLD_FILL:
            options["fill"] = self._fill
        if self._angle or self._mirror:
            options |= {"angle": self._angle, "mirror": self._mirror}
        state, pixels = versioned(options=options, notes=self._notes), self._pixels
        if isinstance(pixels, Yuv):
            # Cropping leaves I420's U and V each with only its own rows.
            state["yuv"] = pixels.cropped(_whole(pixels)).state()
        elif self._may_be_yuv:
            state["pixels"] = pixels.levels[..., 0]
        else:
            state["pixels"], options["order"] = pixels.levels, pixels.order
        if "yuv" in state or "angle" in options:
            state["format"] = LATER_FORMAT
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        checked_state(state, "Frame", LATER_FORMAT)
        pixels = Yuv.from_state(state["yuv"]) if "yuv" in state else state["pixels"]
        Frame.__init__(self, pixels, **state["options"])
        self._notes = state.get("notes", ())

    def __repr__(self) -> str:
        height, width = self._pixels.size
        words = [f"{width}x{height} {self._pixels.order}", self._fit, self._filter]
        words += [f"roi={self._region}"] * (self._region != _whole(self._pixels))
        words += [f"angle={self._angle:g}"] * bool(self._angle) + ["mirrored"] * self._mirror
        return f"<Frame {', '.join(words)}>"


def _whole(pixels: Packed | Yuv) -> Region:
    height, width = pixels.size
    return 0, 0, width, height
