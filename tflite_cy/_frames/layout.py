"""Which shapes hold an image, and how."""

from functools import lru_cache
from typing import NamedTuple

from tflite_cy._arrays.shapes import Shape
from tflite_cy.errors import ShapeError

# Left, top, right and bottom.
Region = tuple[int, int, int, int]
# Up to here, the sums of resample.c cannot overflow.
LONGEST_SIDE = 1 << 23
# Stand-ins for an image's sides, which find their axes in a shape.
_HEIGHT, _WIDTH = -2, -3


class ImageLayout(NamedTuple):
    """How an input holds an image. A length of -1 is left to the image."""

    height: int
    width: int
    channels: int
    channels_first: bool

    def shape(self, height: int, width: int, rank: int) -> Shape:
        """The shape of one image of that size, in an input of that rank."""
        first = self.channels_first
        axes = (self.channels, height, width) if first else (height, width, self.channels)
        return (1, *axes) if rank == 4 else axes[:rank]


def image_layout(
    declared: Shape, channels: tuple[int, ...] = (1, 3, 4), may_be_thin: bool = False
) -> ImageLayout | None:
    """A side of 1 is more likely a signal's than an image's, so it needs `may_be_thin`."""
    if len(declared) == 4 and declared[0] in (1, -1):
        declared = declared[1:]
    elif len(declared) == 3 and declared[0] == -1 and declared[2] not in channels:
        declared = (1, *declared[1:])
    elif len(declared) == 2 and min(declared) > 1:
        declared = (*declared, 1)
    if len(declared) != 3:
        return None
    first, middle, last = declared
    if last in channels and (may_be_thin or 1 not in (first, middle)):
        return ImageLayout(first, middle, last, channels_first=False)
    if first in channels and (may_be_thin or 1 not in (middle, last)):
        return ImageLayout(middle, last, first, channels_first=True)
    return None


@lru_cache(maxsize=16)
def input_layout(shape: Shape, declared: Shape, keeps_size: bool, what: str) -> ImageLayout:
    """Give how a `Frame` fills an input that has `shape` now.

    With `keeps_size`, a free side that has a length keeps it. A file gives it 1 to stand in.
    """
    if len(declared) != len(shape):
        declared = shape
    lengths = tuple(
        -1 if free == -1 and (now == 1 or not keeps_size) else now
        for now, free in zip(shape, declared, strict=True)
    )
    # A free batch holds one image, however it has been resized.
    wanted = (-1, *lengths[1:]) if declared[:1] == (-1,) else lengths
    layout = _as_declared(lengths, declared) or _frame_layout(wanted)
    if layout is None or 0 in layout[:2] or max(layout[:2]) > LONGEST_SIDE:
        raise ShapeError(
            f"{what} has shape {wanted}, and a Frame fills one image of 1 or 3 channels, such as "
            "(1, height, width, 3) or (1, 3, height, width)"
        )
    return layout


def _frame_layout(shape: Shape) -> ImageLayout | None:
    return image_layout(shape, channels=(1, 3), may_be_thin=len(shape) == 4)


def _as_declared(lengths: Shape, declared: Shape) -> ImageLayout | None:
    """Find the axes in the declared shape, since a side resized to 1 or 3 looks like channels.

    None if it does not tell, or if an axis that is no side has been resized.
    """
    layout = _frame_layout(declared)
    if layout is None:
        return None
    axes = layout.shape(_HEIGHT, _WIDTH, len(declared))
    for axis, (role, length) in enumerate(zip(axes, lengths, strict=True)):
        is_free_batch = axis == 0 and len(declared) == 4 and declared[0] == -1
        if role > 0 and length not in (role, -1) and not is_free_batch:
            return None
    return layout._replace(height=lengths[axes.index(_HEIGHT)], width=lengths[axes.index(_WIDTH)])
