"""Writes the photo with what a detector or a segmenter found in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from tflite_cy import Frame, Placement
from tflite_cy.errors import ShapeError

from ._failures import CommandError, UsageError
from ._files import Job, kind_of
from ._images import open_image
from ._loading import Runner
from ._ranking import Ranker, Ranking, Rankings, are_shares, label_of, share_text
from ._results import Outcome, Record
from ._samples import Sample
from ._terminal import Terminal, counted, plain

if TYPE_CHECKING:
    from PIL.Image import Image

    from ._drawing import Caption

_LOWEST_SCORE = 0.5
_LONGEST_LABEL = 40
# A mask's classes are drawn through a palette of 256.
_MOST_CLASSES = 255


class PngWriter:
    def __init__(
        self, jobs: list[Job], runner: Runner, ranker: Ranker, top: int | None, terminal: Terminal
    ) -> None:
        if len(runner.inputs) != 1 or not (ranker.is_detector or ranker.may_segment()):
            raise UsageError(
                "a .png shows the boxes of a model that takes one image and ends in "
                "TFLite_Detection_PostProcess, or a segmenter's mask, and this model is not known "
                "to be either. Save a .npz or, for a segmenter, name its classes with --labels."
            )
        try:
            Frame(np.zeros((1, 1, 3), np.uint8)).placement(runner.inputs[0])
        except ShapeError:
            raise UsageError("a .png needs a model that takes a grey or an RGB image") from None
        if len(jobs) != 1:
            raise UsageError(f"a .png shows one image, and there are {len(jobs):,} inputs")
        (self._path,) = jobs[0].paths
        try:
            kind = kind_of(self._path)
        except CommandError as error:
            raise CommandError(f"{self._path}: {error}") from None
        if kind != "image":
            raise UsageError(f"a .png is drawn on an image, and {self._path} is not one")
        self._runner, self._ranker, self._top, self._terminal = runner, ranker, top, terminal

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        self._photo = photo = open_image(self._path, "RGB", self._terminal.note)
        placement = Frame(photo).placement(self._runner.inputs[0])
        if self._ranker.is_detector:
            self._detail = self._draw_boxes(photo, placement, outcome.samples[0])
        else:
            ranked = [each[0] for each in rankings]
            self._detail = self._draw_mask(photo, placement, outcome.samples[0], ranked)

    def write(self, file: BinaryIO) -> str:
        # A grey or CMYK photo's profile does not fit the RGB that it has become.
        profile = self._photo.info.get("icc_profile") or b""
        self._photo.info.clear()
        self._photo.save(file, "PNG", icc_profile=profile if profile[16:20] == b"RGB " else None)
        return self._detail

    def _draw_boxes(self, photo: Image, placement: Placement, outputs: Sample) -> str:
        from ._drawing import draw_boxes

        found = [
            each for each in self._ranker.detections(outputs) if np.isfinite(each["box"]).all()
        ]
        shown = [each for each in found if self._top or each["score"] >= _LOWEST_SCORE][: self._top]
        if len(shown) < len(found) and not self._top:
            self._terminal.note(
                f"drawing only what scores {_LOWEST_SCORE} or more. --top K draws the best K"
            )
        edges = placement.boxes([each["box"] for each in shown]).reshape(-1, 2, 2)
        corners = np.sort(edges, axis=1).round().clip(0, (photo.height - 1, photo.width - 1))
        boxes = [
            (left, top, right, bottom)
            for (top, left), (bottom, right) in corners.astype(int).tolist()
        ]
        draw_boxes(photo, boxes, _captions(shown, [f"{each['score']:.2f}" for each in shown]))
        return counted(len(shown), "detection")

    def _draw_mask(
        self, photo: Image, placement: Placement, outputs: Sample, ranked: list[Ranking | None]
    ) -> str:
        from ._drawing import draw_mask

        each = zip(self._ranker.class_maps, outputs, ranked, strict=True)
        for class_map, values, shares in each:
            classes = class_map.classes(values) if class_map and are_shares(shares) else None
            if class_map is None or classes is None or shares is None:
                continue
            shares = shares[: min(self._top or _MOST_CLASSES, _MOST_CLASSES)]
            positions = np.full(classes.max() + 1, _MOST_CLASSES, np.uint8)
            positions[[entry["index"] for entry in shares]] = range(len(shares))
            captions = _captions(shares, [share_text(entry["share"]) for entry in shares])
            draw_mask(photo, placement.mask(positions[classes]), captions)
            return f"a mask of {len(shares)} {'class' if len(shares) == 1 else 'classes'}"
        raise CommandError(
            f"cannot draw {self._path}: the output does not look like a mask. "
            "If it is one, name its classes with --labels."
        )


def _captions(entries: Ranking, amounts: list[str]) -> list[Caption]:
    from ._drawing import Caption, colour

    classes = list(dict.fromkeys(entry["index"] for entry in entries if not _is_background(entry)))
    return [
        Caption(
            plain(label_of(entry))[:_LONGEST_LABEL],
            f"class {entry['index']}",
            amount,
            None if _is_background(entry) else colour(classes.index(entry["index"])),
        )
        for entry, amount in zip(entries, amounts, strict=True)
    ]


def _is_background(entry: Record) -> bool:
    """A mask's class 0 is, unless its label says otherwise."""
    label = entry["label"] or "background"
    return "share" in entry and entry["index"] == 0 and "background" in label.lower()
