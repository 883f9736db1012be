"""Where a frame lands in an input, and the way back from there."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._arrays.coerce import as_numbers
from tflite_cy._model.immutable import Immutable
from tflite_cy._pickling import checked_state, versioned
from tflite_cy.errors import DTypeError, ShapeError

from .loops import map_boxes, map_points
from .turn import Turn

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from .layout import Region

# Of a frame's or a placement's pickle that holds what format 1 cannot: a turn, a mirror or YUV.
LATER_FORMAT = 2


class FittedAxis(NamedTuple):
    """The pixels from `start` in the frame become those from `to_start` in the input."""

    start: int
    length: int
    to_start: int
    to_length: int
    input_length: int

    def shown(self, frame_length: int) -> slice:
        """Give the frame's pixels that the input shows."""
        return _within(self.start, self.start + self.length, frame_length)

    def cells(self, places: NDArray[np.float64], count: int) -> NDArray[np.intp]:
        """Give which of `count` cells across the input has each of these places in the frame."""
        in_input = (places - self.start) * (self.to_length / self.length) + self.to_start
        return (in_input * (count / self.input_length)).astype(np.intp)

    def holds(self, places: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (places >= self.start) & (places < self.start + self.length)


# The frame's height and width, the rows, the columns, the turn, and whether it is mirrored.
Parts = tuple[int, int, FittedAxis, FittedAxis, Turn | None, bool]


def _within(start: int, stop: int, length: int) -> slice:
    first = min(max(start, 0), length)
    return slice(first, max(min(stop, length), first))


def _centres(pixels: slice) -> NDArray[np.float64]:
    return np.arange(pixels.start, pixels.stop, dtype=np.float64) + 0.5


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
    _parts: Parts

    def __init__(self) -> None:
        raise TypeError("take a Placement from Frame.placement()")

    @classmethod
    def _of(cls, parts: Parts) -> Placement:
        placement = cls.__new__(cls)
        object.__setattr__(placement, "_parts", parts)
        return placement

    def points(self, xy: ArrayLike) -> NDArray[np.float64]:
        """Map ``[..., 2]`` of x and y, from fractions of the input to pixels.

        A point in the padding lands outside the frame.
        """
        points = _coordinates(xy, 2, "points are x and y")
        map_points(self._parts, points)
        return points

    def boxes(self, top_left_bottom_right: ArrayLike) -> NDArray[np.float64]:
        """Map ``[..., 4]`` from fractions of the input to pixels, clipped to the frame.

        They stay in that order, which is the order of TFLite's detectors. With an `angle`, each
        is the upright box around its turned corners.
        """
        boxes = _coordinates(top_left_bottom_right, 4, "boxes are top, left, bottom and right")
        map_boxes(self._parts, boxes, False)
        return boxes

    def mask(self, array: ArrayLike) -> NDArray[Any]:
        """Map ``[h, w]`` values that cover the input, at any resolution, to the frame's size.

        Each pixel takes the nearest value, so classes never blend and the type stays. Pixels that
        the input did not show are 0.
        """
        height, width, rows, columns, turn, mirrors = self._parts
        values = as_numbers(array, "the mask")
        if values.ndim != 2 or not values.size:
            raise ShapeError(
                f"a mask has the shape [height, width], got {values.shape}. Drop the batch axis, "
                "and take one channel or the argmax of them."
            )
        if mirrors:
            values = values[:, ::-1]
        if turn is not None:
            return self._turned_mask(values, turn)
        down, across = rows.shown(height), columns.shown(width)
        row_cells = rows.cells(_centres(down), values.shape[0])
        column_cells = columns.cells(_centres(across), values.shape[1])
        shown = values.take(column_cells, axis=1).take(row_cells, axis=0)
        if shown.shape == (height, width):
            return shown
        mask = np.zeros((height, width), values.dtype)
        mask[down, across] = shown
        return mask

    def _turned_mask(self, values: NDArray[Any], turn: Turn) -> NDArray[Any]:
        height, width, rows, columns, _, _ = self._parts
        left, top, right, bottom = turn.reach(
            (columns.start, rows.start, columns.start + columns.length, rows.start + rows.length)
        )
        down, across = _within(top, bottom, height), _within(left, right, width)
        x, y = turn.undone().apply(_centres(across), _centres(down)[:, None])
        is_shown = columns.holds(x) & rows.holds(y)
        # Rounding can put a place that is just within an edge in the cell beyond it.
        row_cells = rows.cells(y[is_shown], values.shape[0]).clip(max=values.shape[0] - 1)
        column_cells = columns.cells(x[is_shown], values.shape[1]).clip(max=values.shape[1] - 1)
        mask = np.zeros((height, width), values.dtype)
        mask[down, across][is_shown] = values[row_cells, column_cells]
        return mask

    def __getstate__(self) -> dict[str, Any]:
        height, width, rows, columns, turn, mirrors = self._parts
        state = versioned(size=(height, width), axes=(tuple(rows), tuple(columns)))
        if turn is not None or mirrors:
            state.update(format=LATER_FORMAT, turn=turn and tuple(turn), mirror=mirrors)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        axes = map(FittedAxis._make, checked_state(state, "Placement", LATER_FORMAT)["axes"])
        turn = Turn._make(state["turn"]) if state.get("turn") else None
        object.__setattr__(
            self, "_parts", (*state["size"], *axes, turn, state.get("mirror", False))
        )

    def __repr__(self) -> str:
        height, width, rows, columns, _, _ = self._parts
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
    return array.astype(np.float64, order="C")
