"""Writes the photo with what a detector or a segmenter found in it."""

from __future__ import annotations

from typing import BinaryIO

from tflite_cy import Detections, Segments
from tflite_cy.inspection import Ports

from ._failures import CommandError, UsageError
from ._files import Job, kind_of
from ._ranking import Ranker, Rankings
from ._results import Outcome
from ._saving import Writer
from ._terminal import Terminal, counted

# Among the detection op's boxes, which include its weakest guesses.
_LOWEST_SCORE = 0.5


class PngWriter(Writer):
    def __init__(
        self, jobs: list[Job], ports: Ports, ranker: Ranker, top: int | None, terminal: Terminal
    ) -> None:
        if len(ports) != 1 or not ranker.finds_regions:
            raise UsageError(
                "a .png shows the boxes of a detector that takes one image, or a segmenter's mask, "
                "and this model is not known to be either. Save a .npz or, for a segmenter, name "
                "its classes with --labels."
            )
        if (layout := ports[0].image_layout) is None or layout.channels == 4:
            raise UsageError("a .png needs a model that takes a grey or an RGB image")
        if len(jobs) != 1:
            raise UsageError(f"a .png shows one image, and there are {len(jobs):,} inputs")
        (self._path,) = jobs[0].paths
        try:
            kind = kind_of(self._path)
        except CommandError as error:
            raise CommandError(f"{self._path}: {error}") from None
        if kind != "image":
            raise UsageError(f"a .png is drawn on an image, and {self._path} is not one")
        self._drops_weak = ranker.has_chosen_boxes and not top
        self._top, self._terminal = top, terminal

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        found = [each[0] for each in rankings if isinstance(each[0], Detections | Segments)]
        if not found or found[0] is None:
            raise CommandError(
                f"cannot draw {self._path}: the output does not look like a mask, or boxes. "
                "If it is a mask, name its classes with --labels."
            )
        shown = found[0][: self._top]
        if self._drops_weak and isinstance(shown, Detections) and any(shown.scores < _LOWEST_SCORE):
            self._terminal.note(
                f"drawing only what scores {_LOWEST_SCORE} or more. --top K draws the best K, and "
                "--threshold sets another score"
            )
            shown = shown[shown.scores >= _LOWEST_SCORE]
        self._image = shown.draw()
        mask = f"a mask of {len(shown)} {'class' if len(shown) == 1 else 'classes'}"
        self._detail = mask if isinstance(shown, Segments) else counted(len(shown), "detection")

    def write(self, file: BinaryIO) -> str:
        self._image.save(file, "PNG")
        return self._detail
