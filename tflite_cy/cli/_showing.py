"""Prints the results of `run` for people."""

from __future__ import annotations

from collections.abc import Iterator

from ._ranking import BestClasses, Ranking, Rankings, are_shares, label_of, share_text
from ._results import Outcome, Record, Results
from ._sound import Windows
from ._summary import summary_row
from ._terminal import Bar, Terminal, counted

_CLASSES_IN_A_WINDOW = 3


def show_outcome(
    outcome: Outcome,
    rankings: Rankings,
    results: Results,
    top: int | None,
    terminal: Terminal,
) -> None:
    is_detector = results.ranker.is_detector
    summaries = []
    for position, summary in enumerate(results.overall(outcome)):
        tops = rankings[position]
        if isinstance(tops, list) and None in tops:
            summaries.append(summary_row(summary))
            continue
        if len(results.names) > 1 and not is_detector:
            terminal.lines([f"{summary['name']}:"])
        if len(tops) == 1:
            terminal.table(_ranking_rows((tops[0] or [])[:top], not top), right=[1])
        else:
            terminal.lines(_sample_lines(tops, top))
    if summaries and not is_detector:
        terminal.table(summaries)


def window_line(record: Record, windows: Windows, top: int | None) -> str:
    """Give a window's classes or, if it has none, its values."""
    outputs = record["outputs"]
    parts = [
        _in_a_line(output["top"] if top else _without_zeros(output["top"])[:_CLASSES_IN_A_WINDOW])
        for output in outputs
        if output["top"]
    ] or [" ".join(summary_row(output)[::2]) for output in outputs]
    width = len(_clock(windows.length / windows.rate))
    start, end = (_clock(record[key]).rjust(width) for key in ("start", "end"))
    return f"{start} to {end}  {'  ||  '.join(parts)}"


def length_text(outcome: Outcome) -> str:
    noun = "window" if outcome.windows else "sample"
    return counted(outcome.length, noun) if outcome.is_stack else ""


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes}:{milliseconds / 1000:06.3f}"


def _without_zeros(top: Ranking) -> Ranking:
    """A quantized model gives most classes exactly 0, and their order means nothing."""
    return top[:1] + [entry for entry in top[1:] if entry["score"]] if _are_fractions(top) else top


def _are_fractions(top: Ranking) -> bool:
    return all(0 <= entry["score"] <= 1 for entry in top)


def _ranking_rows(top: Ranking, drops_zeros: bool) -> list[list[str | Bar]]:
    if are_shares(top):
        return [[label_of(entry), _amount(entry), Bar(entry["share"])] for entry in top]
    are_fractions = _are_fractions(top)
    return [
        [
            label_of(entry),
            _amount(entry),
            Bar(entry["score"]) if are_fractions else "",
            "box " + " ".join(f"{edge:.2f}" for edge in entry["box"]) if "box" in entry else "",
        ]
        for entry in (_without_zeros(top) if drops_zeros else top)
    ]


def _sample_lines(tops: BestClasses | list[Ranking | None], count: int | None) -> Iterator[str]:
    width = len(str(len(tops) - 1))
    for row, top in enumerate(tops):
        shown = (top or [])[: count if are_shares(top) else count or 1]
        yield f"{row:>{width}}  {_in_a_line(shown)}"


def _in_a_line(top: Ranking) -> str:
    return "  |  ".join(f"{label_of(entry)}  {_amount(entry)}" for entry in top)


def _amount(entry: Record) -> str:
    return share_text(entry["share"]) if "share" in entry else f"{entry['score']:.3f}"
