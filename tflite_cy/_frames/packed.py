"""Pixels that are held as RGB or grey levels."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tflite_cy.errors import ShapeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .layout import Region

# Each order's number of channels, and which of them are red, green and blue.
PACKED_ORDERS = {
    "rgb": (3, (0, 1, 2)),
    "bgr": (3, (2, 1, 0)),
    "rgba": (4, (0, 1, 2)),
    "bgra": (4, (2, 1, 0)),
    "grey": (1, (0, 0, 0)),
}
_USUAL_ORDERS = {1: "grey", 3: "rgb", 4: "rgba"}


class Packed(NamedTuple):
    """`levels` is ``[height, width, channels]``, and `colours` are the channels of R, G and B."""

    levels: NDArray[np.uint8]
    order: str
    colours: tuple[int, int, int]

    @property
    def size(self) -> tuple[int, int]:
        height, width, _ = self.levels.shape
        return height, width

    def cropped(self, region: Region) -> Packed:
        """View a region that lies within the frame."""
        left, top, right, bottom = region
        return Packed(self.levels[top:bottom, left:right], self.order, self.colours)

    def copied(self) -> Packed:
        return Packed(self.levels.copy("K"), self.order, self.colours)

    def rgb(self, y_step: int = 1, x_step: int = 1) -> NDArray[np.uint8]:
        """Give a new ``[rows, columns, 3]`` of all the pixels, or of a grid of them."""
        return self.levels[::y_step, ::x_step].take(self.colours, axis=2)


def packed_of(array: NDArray[np.uint8], order: str | None) -> Packed:
    """Take a view of our own with three axes, since the caller could reshape theirs."""
    view = array[..., None] if array.ndim == 2 else array.view()
    if view.ndim != 3 or (channels := view.shape[2]) not in _USUAL_ORDERS:
        raise ShapeError(
            "a frame has the shape [height, width], or [height, width, channels] with 1, 3 or 4 "
            f"channels, got {array.shape}{_advice(view.shape)}"
        )
    order = order or _USUAL_ORDERS[channels]
    expected, colours = PACKED_ORDERS[order]
    if expected != channels:
        fitting = [name for name, (count, _) in PACKED_ORDERS.items() if count == channels]
        raise ShapeError(
            f"order={order!r} does not fit a frame of shape {view.shape}. "
            f"Use {' or '.join(map(repr, fitting))}."
        )
    return Packed(view, order, colours)


def _advice(shape: tuple[int, ...]) -> str:
    if len(shape) == 3 and shape[2] == 2:
        return ". If it is YUYV, pass order='yuyv'."
    if len(shape) == 3 and shape[0] in _USUAL_ORDERS:
        return ". If the channels come first, pass pixels.transpose(1, 2, 0)."
    return ""
