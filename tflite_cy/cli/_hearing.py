"""Takes a sound's windows as they come: it shows them, saves them and sums them up."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable

from tflite_cy.tasks import Summary, Window

from ._results import Heard, Outcome, Record, Results
from ._samples import Sample
from ._saving import Writer
from ._showing import window_line
from ._terminal import Terminal, counted
from ._totals import Totals


class Hearing:
    def __init__(
        self, results: Results, writer: Writer | None, arguments: Namespace, terminal: Terminal
    ) -> None:
        self._results, self._writer = results, writer
        self._arguments, self._terminal = arguments, terminal

    def outcome(
        self, name: str, windows: Iterable[Window], total: int | None, drops_unit_axis: list[bool]
    ) -> Outcome:
        """`total` is the number of windows, if that is known."""
        arguments, results, writer = self._arguments, self._results, self._writer
        summary, count = Summary(arguments.summary), 0
        samples: list[Sample] = []
        totals: list[Totals] = []
        timeline: list[Record] = []
        for count, window in enumerate(windows, 1):
            if count == 1:
                totals = list(map(Totals, window.outputs))
                if arguments.timeline and not arguments.json:
                    self._terminal.heading(name, counted(total, "window") if total else "")
            if count == 1 or (writer and writer.keeps_windows):
                samples.append(window.outputs)
            summary.add(window)
            for each, values in zip(totals, window.outputs, strict=True):
                each.add(values)
            if arguments.timeline or not window.scores.size:
                timeline += self._pass_on(name, window)
        ranked = results.ranker.rank_sound(summary)
        for skipped in {each.skipped for each in ranked if each is not None and each.skipped}:
            self._terminal.note(f"{name}: left out {counted(skipped, 'window')} that gave NaN")
        heard = Heard(ranked, totals, timeline)
        return Outcome(name, samples, drops_unit_axis, None, {}, count, count > 1, heard)

    def _pass_on(self, name: str, window: Window) -> list[Record]:
        """Save or print it at once, so that it takes no memory. Give what --json must keep."""
        arguments = self._arguments
        ranked = self._results.ranker.rank_sound(window)
        if self._writer:
            self._writer.add_window(name, window, ranked)
        if not arguments.timeline:
            return []
        record = self._results.window_record(window, ranked)
        if arguments.json:
            return [record]
        if arguments.threshold is None:
            self._terminal.lines([window_line(record, arguments.top)])
        elif any(ranked) or not window.scores.size:
            self._terminal.lines([window_line(record, arguments.top or window.scores.size)])
        return []
