"""What a job gave, and that as the records which --json prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tflite_cy import Classes, Frame

from ._ranking import Ranker, Ranking, Rankings, Result, batch_entries
from ._samples import Sample, Samples, joined
from ._sound import Windows
from ._summary import summarize
from ._totals import Totals, mean_scores

Record = dict[str, Any]


class Outcome(NamedTuple):
    """What a job gave.

    Attributes
    ----------
    samples : Samples
        The outputs for each sample. Of a sound that is not being saved, only the first window's.
    totals : list of Totals
        For a sound: each output over all its windows.
    timeline : list
        With --timeline and --json: a record for each window.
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
    windows: Windows | None = None
    totals: Sequence[Totals] = ()
    timeline: Sequence[Record] = ()

    @property
    def has_rows(self) -> bool:
        return self.is_stack and not self.windows

    def whole(self) -> Sample:
        return joined(self.samples, self.drops_unit_axis) if self.is_stack else self.samples[0]


class Results:
    def __init__(self, names: Sequence[str], ranker: Ranker) -> None:
        self.names, self.ranker = names, ranker

    def overall(self, outcome: Outcome) -> list[Record]:
        """Sum up each output over the whole job."""
        if not (outcome.windows and outcome.is_stack):
            return self._summarized(outcome.whole())
        each = zip(outcome.totals, self.names, outcome.drops_unit_axis, strict=True)
        return [totals.summary(name, drops) for totals, name, drops in each]

    def rankings(self, outcome: Outcome) -> Rankings:
        """One for each sample, but one for all the windows of a sound."""
        if outcome.windows:
            return self.ranker.rank_all([[totals.scores() for totals in outcome.totals]])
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
                "timeline": outcome.timeline or None,
            }

    def window_rankings(self, sample: Sample) -> list[Result]:
        return self.ranker.rank(list(map(mean_scores, sample)))

    def window_record(self, windows: Windows, index: int, sample: Sample) -> Record:
        start, end = windows.seconds(index)
        outputs = _outputs(
            self._summarized(sample), list(self.listed(self.window_rankings(sample)))
        )
        return {"start": start, "end": end, "outputs": outputs}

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
