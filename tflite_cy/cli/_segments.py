"""Tells a segmenter's output from heat maps, depth maps and pictures, and reads its classes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_cy._describe import Ending
from tflite_cy.inspection import EntryPoint, ImageLayout, Port

# Heat maps of keypoints are mostly coarser than this.
_COARSEST = 4


class ClassMap(NamedTuple):
    """An output that is shaped to give each pixel a class.

    Attributes
    ----------
    class_axis : int or None
        In [height, width, class] or [class, height, width]. None if it has one value a pixel.
    holds_indices : bool
        Whether that value is the class itself, and not the chance of the foreground.
    is_certain : bool
        Whether the model shows that it holds classes. If not, labels or the values must.
    """

    class_count: int
    class_axis: int | None
    holds_indices: bool
    is_certain: bool

    @property
    def is_foreground(self) -> bool:
        return self.class_axis is None and not self.holds_indices

    def classes(self, values: NDArray[Any]) -> NDArray[np.intp] | None:
        """Give [height, width], or None if some pixel has no class."""
        values = values.squeeze()
        if values.ndim != (2 if self.class_axis is None else 3) or np.isnan(values).any():
            return None
        if self.class_axis is not None:
            return np.asarray(values.argmax(self.class_axis))
        classes = (values if self.holds_indices else values > 0.5).astype(np.intp)
        return classes if 0 <= classes.min() <= classes.max() < self.class_count else None

    def looks_like_a_mask(self, values: NDArray[Any]) -> bool:
        if self.is_foreground:
            # A mask has sharp edges. Depths and the blobs of a heat map are mostly in between.
            unsure = np.mean((values > 0.1) & (values < 0.9))
            return bool(unsure <= 0.2 and unsure <= np.mean(values >= 0.9))
        if self.class_count != 2 or self.class_axis is None:
            return False
        # The logits of two classes mirror each other, and lie far apart.
        first, second = np.moveaxis(values.squeeze().astype(np.float64), self.class_axis, 0)
        gap = np.median(abs(first - second))
        return bool(gap > 2 and np.median(abs(first + second)) < gap / 3)


def find_class_maps(
    entry: EntryPoint, endings: list[Ending], says_it_segments: bool
) -> list[ClassMap | None]:
    """Give one for each output."""
    ports = entry.arguments
    image = ports[0].image_layout if len(ports) == 1 else None
    if image is None or len(ports[0].shape_signature) != 4:
        return [None] * len(entry.outputs)
    is_alone = len(entry.outputs) == 1
    return [
        _class_map(port, ending, image, is_alone, says_it_segments)
        for port, ending in zip(entry.outputs, endings, strict=True)
    ]


def _class_map(
    port: Port, ending: Ending, image: ImageLayout, is_alone: bool, says_it_segments: bool
) -> ClassMap | None:
    shape, (kind, choices) = port.shape_signature, ending
    if len(shape) not in (3, 4) or shape[0] not in (1, -1):
        return None
    first, middle, last = (*shape[1:], 1)[:3]
    layouts = [(first, middle, last, 2), (middle, last, first, 0)]
    for height, width, channels, axis in layouts[:: -1 if image.channels_first else 1]:
        if channels < 1 or not _covers(height, width, image):
            continue
        if kind == "arg max" and channels == 1 and choices > 1 and not port.takes_reals:
            return ClassMap(choices, None, holds_indices=True, is_certain=True)
        if kind == "softmax" and channels == choices > 1:
            return ClassMap(channels, axis, holds_indices=False, is_certain=True)
        if not (is_alone and port.takes_reals and (height, width) == image[:2]):
            continue
        if kind == "sigmoid" and channels == 1:
            return ClassMap(2, None, holds_indices=False, is_certain=says_it_segments)
        if kind == "other" and channels > 1:
            # Three or four channels may be a picture, whatever the model says of itself.
            is_certain = says_it_segments and channels not in (3, 4)
            return ClassMap(channels, axis, holds_indices=False, is_certain=is_certain)
    return None


def _covers(height: int, width: int, image: ImageLayout) -> bool:
    """Whether a grid is the image's own, or that at a somewhat smaller scale."""
    if -1 in image[:2]:
        return (height, width) == image[:2]
    is_in_range = max(2, image.height // _COARSEST) <= height <= image.height
    return is_in_range and width > 1 and abs(width - height * image.width / image.height) <= 1
