"""Tells a segmenter's output from heat maps, depth maps and pictures, and reads its classes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tflite_cy._frames.placement import Placement
from tflite_cy._schema.op_traits import KEEPS_PIXEL_CLASSES, SOFTMAX_OPS, last_node
from tflite_cy.errors import ShapeError

from ._results import Segments

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._frames.layout import ImageLayout
    from tflite_cy._model.labels import Labels

    from ._entry import Entry, Output
    from ._labels import OutputLabels
    from ._task import Arrays, View

# Heat maps of keypoints, and FOMO's grids, are mostly coarser than this.
COARSEST = 4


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

    output: Output
    class_count: int
    class_axis: int | None
    holds_indices: bool
    is_certain: bool

    @property
    def is_foreground(self) -> bool:
        return self.class_axis is None and not self.holds_indices

    @property
    def may_be_picture(self) -> bool:
        return not self.is_certain and self.class_count in (3, 4)

    def read(
        self, entry: Entry, outputs: Arrays, names: Labels, view: View | None
    ) -> Segments | None:
        """Give None if some pixel has no class."""
        values = self._values(outputs)
        if values.dtype.kind == "f" and np.isnan(values.min()):
            return None
        if self.class_axis is not None:
            cells = values.argmax(self.class_axis)
        elif not self.holds_indices:
            cells, names = values > 0.5, names or ("background", "foreground")
        elif 0 <= values.min() <= values.max() < self.class_count:
            cells = values
        else:
            return None
        cells = cells.astype(np.uint8 if self.class_count <= 256 else np.int32)
        placement = view and Placement._of(view.frame._placed_in(entry.layout()))
        return Segments(cells, placement, names, view and view.picture)

    def _values(self, outputs: Arrays) -> NDArray[Any]:
        """Give the real values, with no axis for the batch or for a single channel."""
        output = self.output
        values = output.reals(outputs[output.position])
        is_sample = values.ndim == output.rank and len(values) == 1 and values.size
        axis = self.class_axis
        if not is_sample or (axis is not None and values.shape[1 + axis] != self.class_count):
            raise ShapeError(
                f"expected one sample of output {output.name!r}, {output.shape}, got {values.shape}"
            )
        if self.class_axis is not None or values.ndim == 3:
            return np.asarray(values[0])
        return values[0, ..., 0] if output.shape[3] == 1 else values[0, 0]

    def looks_like_a_mask(self, outputs: Arrays) -> bool:
        values = self._values(outputs)
        if self.is_foreground:
            # A mask has sharp edges. Depths and the blobs of a heat map are mostly in between.
            unsure = np.mean((values > 0.1) & (values < 0.9))
            return bool(unsure <= 0.2 and unsure <= np.mean(values >= 0.9))
        if self.class_count != 2 or self.class_axis is None:
            return False
        # The logits of two classes mirror each other, and lie far apart.
        first, second = np.moveaxis(values.astype(np.float64), self.class_axis, 0)
        gap = np.median(abs(first - second))
        return bool(gap > 2 and np.median(abs(first + second)) < gap / 3)


def find_class_maps(entry: Entry, labels: OutputLabels) -> list[ClassMap | None]:
    """Give one for each output. A foreground's one label then names class 1."""
    image = entry.photo
    maps = [image and _class_map(entry, output, image) for output in entry.outputs]
    for each in maps:
        if each and each.is_foreground:
            labels.allow_unnamed_background(each.output)
    return maps


def _class_map(entry: Entry, output: Output, image: ImageLayout) -> ClassMap | None:
    shape, (kind, choices) = output.shape, ending_of(entry, output)
    if len(shape) not in (3, 4) or shape[0] not in (1, -1):
        return None
    first, middle, last = (*shape[1:], 1)[:3]
    layouts = [(first, middle, last, 2), (middle, last, first, 0)]
    for height, width, channels, axis in layouts[:: -1 if image.channels_first else 1]:
        if channels < 1 or not _covers(height, width, image):
            continue
        if kind == "arg max" and channels == 1 and choices > 1 and not output.gives_reals:
            return ClassMap(output, choices, None, holds_indices=True, is_certain=True)
        if kind == "softmax" and channels == choices > 1:
            return ClassMap(output, channels, axis, holds_indices=False, is_certain=True)
        if not (len(entry.outputs) == 1 and output.gives_reals and (height, width) == image[:2]):
            continue
        if kind == "sigmoid" and channels == 1:
            return ClassMap(output, 2, None, holds_indices=False, is_certain=entry.says("segment"))
        if kind == "other" and channels > 1:
            # Three or four channels may be a picture, whatever the model says of itself.
            is_certain = entry.says("segment") and channels not in (3, 4)
            return ClassMap(output, channels, axis, holds_indices=False, is_certain=is_certain)
    return None


def ending_of(
    entry: Entry, output: Output
) -> tuple[Literal["arg max", "softmax", "sigmoid", "other"], int]:
    """Give the last op that changes what the values mean, and how many it chooses among."""
    graph = entry.graph
    node = last_node(graph, output.info.index, KEEPS_PIXEL_CLASSES)
    if node is None or not node.inputs:
        return "other", 0
    taken, given = graph.tensors[node.inputs[0]].shape, graph.tensors[node.outputs[0]].shape
    if node.name == "ARG_MAX":
        return "arg max", math.prod(taken) // max(math.prod(given), 1)
    if node.name in SOFTMAX_OPS and taken:
        return "softmax", taken[-1]
    return "sigmoid" if node.name == "LOGISTIC" else "other", 0


def _covers(height: int, width: int, image: ImageLayout) -> bool:
    """Whether a grid is the image's own, or that at a somewhat smaller scale."""
    if -1 in image[:2]:
        return (height, width) == image[:2]
    is_in_range = max(2, image.height // COARSEST) <= height <= image.height
    return is_in_range and is_in_proportion(height, width, image)


def is_in_proportion(height: int, width: int, image: ImageLayout) -> bool:
    return width > 1 and abs(width - height * image.width / image.height) <= 1
