"""The public class `Segmenter`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tflite_cy.errors import InvokeError

from ._class_maps import find_class_maps
from ._task import Head, PictureTask

if TYPE_CHECKING:
    from tflite_cy._frames.frame import Frame

    from ._entry import Entry
    from ._labels import OutputLabels
    from ._results import Segments
    from ._task import Arrays, View


class _MaskHead(Head):
    def __init__(self, entry: Entry, labels: OutputLabels) -> None:
        super().__init__(entry)
        entry.require_image("segmenter")
        maps = [each for each in find_class_maps(entry, labels) if each]
        if not maps:
            raise entry.refusal("segmenter", "no output gives each pixel a class.")
        self._map = chosen = maps[0]
        self._names = labels.for_one(chosen.output, chosen.class_count)
        if chosen.may_be_picture and not self._names:
            reason = "its output may be a picture. If it has classes, name them with labels=."
            raise entry.refusal("segmenter", reason)

    def read(self, outputs: Arrays, view: View | None) -> Segments:
        segments = self._map.read(self.entry, outputs, self._names, view)
        if segments is None:
            raise InvokeError(f"output {self._map.output.name!r} has NaN, or a class out of range")
        return segments


class Segmenter(PictureTask[_MaskHead]):
    """Gives each pixel a class. It takes `Classifier`'s arguments, but for `output`."""

    __module__ = "tflite_cy"

    def _find_head(self, entry: Entry, labels: OutputLabels) -> _MaskHead:
        return _MaskHead(entry, labels)

    def segment(self, picture: Any) -> Segments:
        """Run the model, without the GIL, on a path, a Pillow image, an RGB array or a `Frame`."""
        head, outputs, view = self._look(picture)
        return head.read(outputs, view)

    def decode(self, outputs: Any, frame: Frame | None = None) -> Segments:
        """As `segment`, for the outputs of a call of your own on `frame`.

        With no frame, the mask has the output's size.
        """
        head, arrays, view = self._given(outputs, frame)
        return head.read(arrays, view)
