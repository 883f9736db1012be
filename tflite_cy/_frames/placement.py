"""Where a frame lands in an input, and the way back from there."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._arrays.coerce import as_numbers
from tflite_cy._model.immutable import Immutable
from tflite_cy._pickling import checked_state, versioned
from tflite_cy.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

# Left, top, right and bottom.
Region = tuple[int, int, int, int]


class FittedAxis(NamedTuple):
    """The pixels from `start` in the frame become those from `to_start` in the input."""

    start: int
    length: int
    to_start: int
    to_length: int
    input_length: int

    def in_frame(self, fractions: NDArray[np.float64]) -> NDArray[np.float64]:
        in_input = fractions * self.input_length - self.to_start
        return self.start + in_input * (self.length / self.to_length)

    def cells(self, frame_length: int, count: int) -> tuple[slice, NDArray[np.intp]]:
        """Give the frame's pixels that the input shows, and which of `count` cells has each."""
        first = min(max(self.start, 0), frame_length)
        stop = max(min(self.start + self.length, frame_length), first)
        centres = (np.arange(first, stop) + 0.5 - self.start) * (self.to_length / self.length)
        cells = (centres + self.to_start) * (count / self.input_length)
        return slice(first, stop), cells.astype(np.intp)


@lru_cache(maxsize=16)
def fitted_axes(region: Region, fit: str, height: int, width: int) -> tuple[FittedAxis, FittedAxis]:
    """Give the rows and the columns, for an input of that size."""
    left, top, right, bottom = region
    tall, wide = bottom - top, right - left
    rows = FittedAxis(top, tall, 0, height, height)
    columns = FittedAxis(left, wide, 0, width, width)
    if fit == "stretch":
        return rows, columns
    return _in_proportion(rows, columns, fit), _in_proportion(columns, rows, fit)


def _in_proportion(axis: FittedAxis, other: FittedAxis, fit: str) -> FittedAxis:
    """Shorten the axis, if need be, so that it is scaled as the other one is."""
    if fit == "letterbox":
        length = min(axis.to_length, max(1, round(axis.length * other.to_length / other.length)))
        return axis._replace(to_start=(axis.to_length - length) // 2, to_length=length)
    length = min(axis.length, max(1, round(axis.to_length * other.length / other.to_length)))
    return axis._replace(start=axis.start + (axis.length - length) // 2, length=length)


class Placement(Immutable):
    """Maps a model's results back to a frame's pixels. Take one from `Frame.placement`.

    The frame's top left corner is (0, 0), so the centre of its first pixel is (0.5, 0.5).
    """

    __module__ = "tflite_cy"
    __slots__ = ("_parts",)
    # The frame's height and width, the rows and the columns.
    _parts: tuple[int, int, FittedAxis, FittedAxis]

    def __init__(self) -> None:
        raise TypeError("take a Placement from Frame.placement()")

    @classmethod
    def _of(cls, height: int, width: int, rows: FittedAxis, columns: FittedAxis) -> Placement:
        placement = cls.__new__(cls)
        object.__setattr__(placement, "_parts", (height, width, rows, columns))
        return placement

    def points(self, xy: ArrayLike) -> NDArray[np.float64]:
        """Map ``[..., 2]`` of x and y, from fractions of the input to pixels.

        A point in the padding lands outside the frame.
        """
        _, _, rows, columns = self._parts
        points = _coordinates(xy, 2, "points are x and y")
        points[..., 0] = columns.in_frame(points[..., 0])
        points[..., 1] = rows.in_frame(points[..., 1])
        return points

    def boxes(self, top_left_bottom_right: ArrayLike) -> NDArray[np.float64]:
        """Map ``[..., 4]`` from fractions of the input to pixels, clipped to the frame.

        They stay in that order, which is the order of TFLite's detectors.
        """
        height, width, rows, columns = self._parts
        boxes = _coordinates(top_left_bottom_right, 4, "boxes are top, left, bottom and right")
        boxes[..., 0::2] = rows.in_frame(boxes[..., 0::2]).clip(0, height)
        boxes[..., 1::2] = columns.in_frame(boxes[..., 1::2]).clip(0, width)
        return boxes

    def mask(self, array: ArrayLike) -> NDArray[Any]:
        """Map ``[h, w]`` values that cover the input, at any resolution, to the frame's size.

        Each pixel takes the nearest value, so classes never blend and the type stays. Pixels that
        the input did not show are 0.
        """
        height, width, rows, columns = self._parts
        values = as_numbers(array, "the mask")
        if values.ndim != 2 or not values.size:
            raise ShapeError(
                f"a mask has the shape [height, width], got {values.shape}. Drop the batch axis, "
                "and take one channel or the argmax of them."
            )
        down, row_cells = rows.cells(height, values.shape[0])
        across, column_cells = columns.cells(width, values.shape[1])
        shown = values.take(column_cells, axis=1).take(row_cells, axis=0)
        if shown.shape == (height, width):
            return shown
        mask = np.zeros((height, width), values.dtype)
        mask[down, across] = shown
        return mask

    def __getstate__(self) -> dict[str, Any]:
        height, width, rows, columns = self._parts
        return versioned(size=(height, width), axes=(tuple(rows), tuple(columns)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        axes = map(FittedAxis._make, checked_state(state, "Placement")["axes"])
        object.__setattr__(self, "_parts", (*state["size"], *axes))

    def __repr__(self) -> str:
        height, width, rows, columns = self._parts
        return (
            f"<Placement of a {width}x{height} frame in a "
            f"{columns.input_length}x{rows.input_length} input>"
        )


def _coordinates(values: ArrayLike, count: int, form: str) -> NDArray[np.float64]:
    array = as_numbers(values, form)
    if array.dtype.kind not in "iuf":
        raise DTypeError(f"{form} as real numbers, got {array.dtype}")
    if array.shape == (0,):
        array = array.reshape(0, count)
    if array.shape[-1:] != (count,):
        raise ShapeError(f"{form} along a last axis of {count}, got shape {array.shape}")
    return array.astype(np.float64)
