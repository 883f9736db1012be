"""Pixels that are held as Y, U and V, as cameras and video decoders give them."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy.errors import ShapeError

from .layout import ImageLayout, Region
from .placement import fitted_axes
from .resampler import Resampler
from .scaling import LevelTable

if TYPE_CHECKING:
    from numpy.typing import NDArray

YUV_ORDERS = ("i420", "nv12", "nv21", "yuyv")
# The shares of red and of blue in each standard's Y.
BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)
_LEVELS_AS_THEY_ARE = LevelTable(bytes(range(256)) * 3)


class Matrix(NamedTuple):
    """From YUV to RGB, in the fixed point of `tflf_matrix` in resample.h."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int


@cache
def matrix_of(shares: tuple[float, float], is_full_range: bool) -> Matrix:
    """In the limited range, Y runs from 16 to 235, and U and V from 16 to 240."""
    red, blue = shares
    green = 1 - red - blue
    black, luma, chroma = (0, 1.0, 1.0) if is_full_range else (16, 255 / 219, 255 / 224)
    red_v, blue_u = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma
    factors = red_v, -blue_u * blue / green, -red_v * red / green, blue_u
    return Matrix(black, round(luma * 2**14), *(round(factor * 2**13) for factor in factors))


class Plane(NamedTuple):
    """The samples of Y, U or V. Along each axis, pixel i has the sample ``(i + phase) >> shift``.

    `samples` is ``[rows, columns]``, or ``[pairs of rows, 2, columns]``. An I420 array has two
    rows of chroma in each of its own, so they are not evenly spaced if those are padded.
    """

    samples: NDArray[np.uint8]
    y_shift: int = 0
    x_shift: int = 0
    y_phase: int = 0
    x_phase: int = 0

    def cropped(self, region: Region) -> Plane:
        left, top, right, bottom = region
        samples, y_shift, x_shift, y_phase, x_phase = self
        rows, y_phase = _covering(top + y_phase, bottom + y_phase, y_shift + (samples.ndim == 3))
        columns, x_phase = _covering(left + x_phase, right + x_phase, x_shift)
        return Plane(samples[rows, ..., columns], y_shift, x_shift, y_phase, x_phase)

    def at(self, ys: NDArray[np.intp], xs: NDArray[np.intp]) -> NDArray[np.uint8]:
        rows, columns = (ys + self.y_phase) >> self.y_shift, (xs + self.x_phase) >> self.x_shift
        place = (rows >> 1, rows & 1, columns) if self.samples.ndim == 3 else (rows, columns)
        return np.asarray(self.samples[place])


def _covering(start: int, stop: int, shift: int) -> tuple[slice, int]:
    """Give the samples of these pixels, and the phase that the first pixel then has."""
    return slice(start >> shift, ((stop - 1) >> shift) + 1), start % (1 << shift)


class Yuv(NamedTuple):
    """The same methods as `Packed` has. The first plane has a sample for each pixel."""

    planes: tuple[Plane, ...]
    order: str
    matrix: Matrix

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.planes[0].samples.shape
        return height, width

    def cropped(self, region: Region) -> Yuv:
        return self._replace(planes=tuple(plane.cropped(region) for plane in self.planes))

    def copied(self) -> Yuv:
        planes = (plane._replace(samples=plane.samples.copy("K")) for plane in self.planes)
        return self._replace(planes=tuple(planes))

    def rgb(self, y_step: int = 1, x_step: int = 1) -> NDArray[np.uint8]:
        height, width = self.size
        if y_step > 1 or x_step > 1:
            ys, xs = np.arange(0, height, y_step)[:, None], np.arange(0, width, x_step)
            return self._replace(planes=tuple(Plane(each.at(ys, xs)) for each in self.planes)).rgb()
        axes = fitted_axes((0, 0, width, height), "stretch", height, width)
        layout = ImageLayout(height, width, 3, channels_first=False)
        return Resampler(self, *axes, layout, (height, width, 3), _LEVELS_AS_THEY_ARE).levels()

    def state(self) -> tuple[Any, ...]:
        """Give it as plain tuples, so that a pickle names no private class."""
        return tuple(map(tuple, self.planes)), self.order, tuple(self.matrix)

    @classmethod
    def from_state(cls, state: tuple[Any, ...]) -> Yuv:
        planes, order, matrix = state
        return cls(tuple(map(Plane._make, planes)), order, Matrix._make(matrix))


def interleaved_planes(chroma: NDArray[np.uint8], order: str) -> tuple[Plane, Plane]:
    """Give U and V from the rows that NV12 and NV21 have after their Y."""
    first, second = Plane(chroma[:, 0::2], 1, 1), Plane(chroma[:, 1::2], 1, 1)
    return (first, second) if order == "nv12" else (second, first)


def yuyv_planes(pairs: NDArray[np.uint8], width: int) -> tuple[Plane, ...]:
    """Give Y, U and V from ``[height, an even width, 2]``."""
    u, v = Plane(pairs[:, 0::2, 1], x_shift=1), Plane(pairs[:, 1::2, 1], x_shift=1)
    return Plane(pairs[:, :width, 0]), u, v


def yuv_of(array: NDArray[np.uint8], order: str) -> Yuv:
    """View an array that has the shape in which OpenCV takes this order."""
    if order != "yuyv":
        planes = _planes_420(array, order)
    elif array.ndim == 3 and array.shape[2] == 2 and array.shape[1] % 2 == 0:
        planes = yuyv_planes(array, array.shape[1])
    else:
        raise ShapeError(
            f"order='yuyv' takes the shape [height, width, 2] with an even width, got {array.shape}"
        )
    return Yuv(planes, order, matrix_of(BT601, False))


def _planes_420(array: NDArray[np.uint8], order: str) -> tuple[Plane, ...]:
    rows = array[..., 0] if array.shape[2:] == (1,) else array
    if rows.ndim != 2 or rows.shape[0] % 3 or rows.shape[1] % 2:
        raise ShapeError(
            f"order={order!r} takes the shape [height * 3 / 2, width] with an even height and "
            f"width, got {array.shape}"
        )
    height, width = rows.shape[0] // 3 * 2, rows.shape[1]
    luma, chroma = Plane(rows[:height]), rows[height:]
    if order != "i420":
        return luma, *interleaved_planes(chroma, order)
    # Splitting an axis never copies. V starts where U's rows end, which may be within a pair.
    pairs = chroma.reshape(height // 2, 2, width // 2)
    return luma, Plane(pairs, 1, 1), Plane(pairs, 1, 1, y_phase=height)
