"""Views a PyAV `VideoFrame`, upright and in its own colours. Nothing here imports PyAV."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy.errors import MediaError, ShapeError

from .packed import Packed, packed_of
from .yuv import BT601, BT709, BT2020, Plane, Yuv, interleaved_planes, matrix_of, yuyv_planes

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The formats with a plane for each of Y, U and V, and by how many bits U's height and width shrink.
_PLANAR = {
    **dict.fromkeys(("yuv420p", "yuvj420p"), (1, 1)),
    **dict.fromkeys(("yuv422p", "yuvj422p"), (0, 1)),
    **dict.fromkeys(("yuv444p", "yuvj444p"), (0, 0)),
}
_VIEWED_FORMATS = {*_PLANAR, "nv12", "nv21", "yuyv422"}
# By FFmpeg's AVColorSpace, in which 2 is unspecified.
_STANDARDS = {1: BT709, 2: BT601, 5: BT601, 6: BT601, 9: BT2020}
# In FFmpeg's AVColorRange.
_UNSPECIFIED_RANGE, _FULL_RANGE = 0, 2


class _Orientation(NamedTuple):
    """What stands a picture upright. The flips come after the transposition."""

    transposes: bool
    flips_rows: bool
    flips_columns: bool

    def upright(self, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
        turned = array.swapaxes(0, 1) if self.transposes else array
        return turned[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]

    def upright_plane(self, plane: Plane, height: int, width: int) -> Plane:
        """A flipped side of odd length starts with a pixel that has its chroma to itself."""
        y_shift, x_shift = plane.y_shift, plane.x_shift
        if self.transposes:
            y_shift, x_shift, height, width = x_shift, y_shift, width, height
        y_phase = -height % (1 << y_shift) if self.flips_rows else 0
        x_phase = -width % (1 << x_shift) if self.flips_columns else 0
        return Plane(self.upright(plane.samples), y_shift, x_shift, y_phase, x_phase)


class VideoView:
    """Follows a frame's memory, which `make_writable` can replace and so let be freed."""

    __slots__ = ("_address", "_first_plane", "_frame", "_pixels")

    def __init__(self, frame: Any) -> None:
        if not (frame.width and frame.height):
            raise ShapeError(f"the frame is empty: it is {frame.width}x{frame.height}")
        self._frame, self._first_plane = frame, frame.planes[0]
        self._address, self._pixels = self._first_plane.buffer_ptr, _pixels_of(frame)

    def pixels(self) -> Packed | Yuv:
        if (address := self._first_plane.buffer_ptr) != self._address:
            self._pixels = _pixels_of(self._frame)
            self._address = address
        return self._pixels


def is_video_frame(source: object) -> bool:
    return hasattr(source, "planes") and hasattr(source, "reformat")


def _pixels_of(frame: Any) -> Packed | Yuv:
    name, orientation = frame.format.name, _orientation(frame)
    standard, stored = _STANDARDS.get(frame.colorspace), frame.planes
    # Older releases of PyAV export the wrong memory for rows that run upwards.
    if name not in _VIEWED_FORMATS or not standard or any(each.line_size < 0 for each in stored):
        return packed_of(orientation.upright(_converted(frame)), "rgb")
    height, width = frame.height, frame.width
    planes = _planes(stored, name, height, width)
    if any(orientation):
        planes = tuple(orientation.upright_plane(plane, height, width) for plane in planes)
    return Yuv(planes, name, matrix_of(standard, _is_full_range(frame)))


def _is_full_range(frame: Any) -> bool:
    return bool(frame.format.name.startswith("yuvj") or frame.color_range == _FULL_RANGE)


def _converted(frame: Any) -> NDArray[np.uint8]:
    # Older releases of PyAV ignore a frame's tags unless the result has another colour space.
    # That changes nothing else, since the result is RGB.
    tags = {
        "src_color_range": _FULL_RANGE if _is_full_range(frame) else _UNSPECIFIED_RANGE,
        "dst_colorspace": "ITU601" if _STANDARDS.get(frame.colorspace) is BT709 else "ITU709",
    }
    try:
        rgb: NDArray[np.uint8] = frame.to_ndarray(format="rgb24", **tags)
    except sys.modules["av"].FFmpegError as error:
        raise MediaError(f"PyAV cannot convert this {frame.format.name} frame: {error}") from error
    return rgb


def _planes(stored: Any, name: str, height: int, width: int) -> tuple[Plane, ...]:
    def rows(number: int, length: int) -> NDArray[np.uint8]:
        plane = stored[number]
        # NumPy's frombuffer holds the plane, and so the frame.
        memory = np.frombuffer(plane, np.uint8)
        return np.ndarray((plane.height, length), np.uint8, memory, 0, (plane.line_size, 1))

    even_width = width + width % 2
    if name == "yuyv422":
        return yuyv_planes(rows(0, 2 * even_width).reshape(height, even_width, 2), width)
    luma = Plane(rows(0, width))
    if name in _PLANAR:
        return luma, *(Plane(rows(at, stored[at].width), *_PLANAR[name]) for at in (1, 2))
    return luma, *interleaved_planes(rows(1, even_width), name)


def _orientation(frame: Any) -> _Orientation:
    """Go by the nearest quarter turn. A stored x, y is shown at ``a x + c y, b x + d y``."""
    a, b, c, d = _display_matrix(frame)
    if abs(b) > abs(a):
        return _Orientation(True, flips_rows=b < 0, flips_columns=c < 0)
    return _Orientation(False, flips_rows=d < 0, flips_columns=a < 0)


def _display_matrix(frame: Any) -> tuple[float, float, float, float]:
    try:
        # In older releases, `frame.side_data` makes a cycle that keeps each frame's memory.
        side_data = sys.modules["av.sidedata.sidedata"].SideDataContainer(frame)
        a, b, _, c, d = memoryview(side_data["DISPLAYMATRIX"]).cast("i")[:5]
    except (KeyError, ValueError):
        # There is no matrix, or there is side data of a type that this PyAV cannot list.
        angle = math.radians(frame.rotation)
        return math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle)
    return a, b, c, d
