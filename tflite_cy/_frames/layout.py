"""Which shapes hold an image, and how."""

from typing import NamedTuple

from tflite_cy._arrays.shapes import Shape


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
