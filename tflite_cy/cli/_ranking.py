"""Has the library read the outputs, and turns its results into plain entries."""

from __future__ import annotations

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tflite_cy import Classes, Detections, Frame, Segments, SoundClasses
from tflite_cy.tasks import Analyzer, Summary, Window

from ._loading import Runner
from ._samples import Sample, Samples, Stack
from ._summary import number, numbers
from ._terminal import Terminal

Result = Classes | Detections | Segments | None
# By output, and then by sample. A stack's classes stay one batch, with no object for each row.
Rankings = list[Classes | list[Result]]
# Each entry has an index and a label, and then a share, or a score and perhaps a box or a time.
Ranking = list[dict[str, Any]]
_DEFAULT_COUNT = 5


class Ranker:
    """`has_chosen_boxes` is for the detection op, whose few boxes all count without --threshold."""

    def __init__(
        self, runner: Runner, labels: Any, arguments: Namespace, terminal: Terminal
    ) -> None:
        self.analyzer = Analyzer(runner, labels=labels)
        self._arguments, self._terminal = arguments, terminal
        head = self.analyzer.head
        self.is_detector, self.finds_regions = head not in (None, "mask"), head is not None
        self.has_chosen_boxes = head == "detection op" and arguments.threshold is None
        threshold = 0 if self.has_chosen_boxes else arguments.threshold
        self._options = {} if threshold is None else {"threshold": threshold}
        self._tell_notes()

    def rank(self, outputs: Sample, frame: Frame | None = None) -> list[Result]:
        results = self.analyzer.decode(outputs, frame, top=self._arguments.top, **self._options)
        self._tell_notes()
        self._check_threshold(results)
        return results

    def rank_sound(self, heard: Window | Summary) -> list[SoundClasses | None]:
        """With --threshold, every class that reaches it counts."""
        arguments, threshold = self._arguments, self._arguments.threshold
        results = heard.tops(
            arguments.top or (_DEFAULT_COUNT if threshold is None else sys.maxsize)
        )
        self._check_threshold(results)
        is_raw = not arguments.activation and isinstance(heard, Summary)
        if is_raw and any(
            each and not 0 <= min(each.scores) <= max(each.scores) <= 1 for each in results
        ):
            self._terminal.note(
                "the scores are not from 0 to 1. If they are logits, as BirdNET's are, give "
                "--activation sigmoid or softmax"
            )
        if threshold is None:
            return results
        return [each and each[each.scores >= np.float32(threshold)] for each in results]

    def _check_threshold(self, results: Sequence[Result]) -> None:
        if self._options and not any(isinstance(each, Classes | Detections) for each in results):
            self._terminal.note("--threshold has nothing to act on: no output is known as scores")

    def rank_all(self, samples: Samples, frame: Frame | None = None) -> Rankings:
        if self.finds_regions or self._options or not isinstance(samples, Stack):
            rows = (self.rank(sample, frame) for sample in samples)
            return [list(column) for column in zip(*rows, strict=True)]
        # Only --json shows more than the best class of a stack's sample unasked.
        top = self._arguments.top
        count = top or (_DEFAULT_COUNT if self._arguments.json else 1)
        batches = self.analyzer.rank_batch(samples.outputs, top=count, ranks_all=bool(top))
        self._tell_notes()
        return [[None] * len(samples) if each is None else each for each in batches]

    def listed(self, result: Result) -> Ranking | None:
        """The entries to print."""
        if result is None:
            return None
        is_cut = self.has_chosen_boxes and not self._arguments.top
        return entries(result[:_DEFAULT_COUNT] if is_cut else result)

    def _tell_notes(self) -> None:
        for note in self.analyzer.notes:
            self._terminal.note(note)


def entries(result: Classes | Detections | Segments) -> Ranking:
    """Boxes and keypoints are fractions of the picture, and a box starts with its top."""
    by_key = columns(result)
    rows = [dict(zip(by_key, row, strict=True)) for row in zip(*by_key.values(), strict=True)]
    if isinstance(result, SoundClasses):
        for row, time in zip(rows, result.times.tolist(), strict=True):
            row["time"] = time
    if isinstance(result, Detections):
        for at, row in enumerate(rows):
            left, top, right, bottom = numbers(
                (result.boxes[at] / (result.size * 2)).astype(np.float32)
            )
            row["box"] = [top, left, bottom, right]
            if result.keypoints is not None:
                points = (result.keypoints[at] / (*result.size, 1)).astype(np.float32)
                row["keypoints"] = [list(map(number, point)) for point in points]
    return rows


def columns(
    result: Classes | Detections | Segments, rank: int | None = None
) -> dict[str, Iterator[Any]]:
    """Give each key of the entries with all its values. In a batch, those at one `rank`."""
    key, amounts = (
        ("share", result.shares) if isinstance(result, Segments) else ("score", result.scores)
    )
    classes, names = result.classes, result.names
    if rank is not None:
        classes, amounts = classes[:, rank], amounts[:, rank]
    labels = ((names[at] or None) if 0 <= at < len(names) else None for at in numbers(classes))
    return {"index": numbers(classes), "label": labels, key: numbers(amounts)}


def batch_entries(batch: Classes) -> Iterator[Ranking]:
    """As `entries` for each sample, but quicker."""
    ranks = [zip(*columns(batch, at).values(), strict=True) for at in range(len(batch[0]))]
    for row in zip(*ranks, strict=True):
        yield [{"index": index, "label": label, "score": score} for index, label, score in row]
