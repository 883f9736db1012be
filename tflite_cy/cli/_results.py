"""What a job gave, and that as the records which --json prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tflite_cy import Classes, Frame, SoundClasses
from tflite_cy.tasks import Window

from ._ranking import Ranker, Ranking, Rankings, Result, batch_entries
from ._samples import Sample, Samples, joined
from ._summary import summarize
from ._totals import Totals

Record = dict[str, Any]


class Heard(NamedTuple):
    """A whole sound: each output's classes and values, and with --timeline --json each window."""

    ranked: list[SoundClasses | None]
    totals: list[Totals]
    timeline: list[Record]


class Outcome(NamedTuple):
    """What a job gave.

    Attributes
    ----------
    samples : Samples
        The outputs for each sample. Of a sound that no array will hold, only the first window's.
    drops_unit_axis : list of bool
        For each output, whether a leading axis of 1 is left out of a stack's rows.
    frame : Frame or None
        The picture in the first input.
    moment : dict
        For one frame of a video: its `frame` and `time`.
    """

    name: str
    samples: Samples
    drops_unit_axis: list[bool]
    frame: Frame | None
    moment: Record
    length: int = 1
    is_stack: bool = False
    heard: Heard | None = None

    @property
    def has_rows(self) -> bool:
        return self.is_stack and not self.heard

    def whole(self) -> Sample:
        return joined(self.samples, self.drops_unit_axis) if self.is_stack else self.samples[0]


class Results:
    def __init__(self, names: Sequence[str], ranker: Ranker) -> None:
        self.names, self.ranker = names, ranker

    def overall(self, outcome: Outcome) -> list[Record]:
        """Sum up each output over the whole job."""
        if not (outcome.heard and outcome.is_stack):
            return self._summarized(outcome.whole())
        each = zip(outcome.heard.totals, self.names, outcome.drops_unit_axis, strict=True)
        return [totals.summary(name, drops) for totals, name, drops in each]

    def rankings(self, outcome: Outcome) -> Rankings:
        """One for each sample, but one for all the windows of a sound."""
        if outcome.heard:
            return [[each] for each in outcome.heard.ranked]
        return self.ranker.rank_all(outcome.samples, outcome.frame)

    def listed(self, ranked: Classes | list[Result]) -> Iterator[Ranking | None]:
        """Give the entries to print for each sample of one output."""
        return (
            batch_entries(ranked)
            if isinstance(ranked, Classes)
            else map(self.ranker.listed, ranked)
        )

    def records(self, outcome: Outcome, rankings: Rankings) -> Iterator[Record]:
        has_rows = outcome.has_rows
        rows = map(self._summarized, outcome.samples) if has_rows else [self.overall(outcome)]
        listed = map(self.listed, rankings)
        for row, (summaries, *ranked) in enumerate(zip(rows, *listed, strict=True)):
            yield {
                "file": outcome.name,
                "sample": row if has_rows else None,
                **outcome.moment,
                "outputs": _outputs(summaries, ranked),
                "timeline": (outcome.heard and outcome.heard.timeline) or None,
            }

    def window_record(self, window: Window, ranked: Sequence[Result]) -> Record:
        outputs = _outputs(self._summarized(window.outputs), [*map(self.ranker.listed, ranked)])
        return {"start": window.start, "end": window.end, "outputs": outputs}

    def _summarized(self, sample: Sample) -> list[Record]:
        return [summarize(name, values) for name, values in zip(self.names, sample, strict=True)]


def are_shares(ranking: Ranking | None) -> bool:
    return bool(ranking and "share" in ranking[0])


def _outputs(summaries: list[Record], rankings: list[Ranking | None]) -> list[Record]:
    return [
        summary
        | {"top": None, "shares": None}
        | {"shares" if are_shares(ranking) else "top": ranking}
        for summary, ranking in zip(summaries, rankings, strict=True)
    ]
