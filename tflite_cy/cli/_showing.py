"""Prints the results of `run` for people."""

from __future__ import annotations

from collections.abc import Iterator

from ._ranking import Ranking, Rankings
from ._results import Outcome, Record, Results, are_shares
from ._summary import summary_row
from ._terminal import Bar, Terminal, counted

_CLASSES_IN_A_LINE = 3


def show_outcome(
    outcome: Outcome,
    rankings: Rankings,
    results: Results,
    top: int | None,
    terminal: Terminal,
) -> None:
    summaries = []
    are_ranked = [not (isinstance(each, list) and None in each) for each in rankings]
    is_detector = results.ranker.is_detector and any(are_ranked)
    for ranked, is_ranked, summary in zip(
        rankings, are_ranked, results.overall(outcome), strict=True
    ):
        if not is_ranked:
            summaries.append(summary_row(summary))
            continue
        if len(results.names) > 1 and not is_detector:
            terminal.lines([f"{summary['name']}:"])
        tops = results.listed(ranked)
        if len(ranked) == 1:
            rows = _ranking_rows((next(tops) or [])[:top], not top, outcome.is_stack)
            terminal.table(rows, right=[1])
        else:
            terminal.lines(_sample_lines(tops, len(ranked), top))
    if summaries and not is_detector:
        terminal.table(summaries)


def frame_line(record: Record, top: int | None) -> str:
    """Give what one frame of a video holds."""
    return f"{_clock(record['time'])}  frame {record['frame']}  {_brief(record['outputs'], top)}"


def window_line(record: Record, top: int | None) -> str:
    return f"{_clock(record['start'])} to {_clock(record['end'])}  {_brief(record['outputs'], top)}"


def _brief(outputs: list[Record], top: int | None) -> str:
    """Give the best of each output in one line or, if none is ranked, their values."""
    parts = []
    for output in outputs:
        if (ranking := output["shares"] or output["top"]) is not None:
            is_cut = not top and not any("box" in entry for entry in ranking)
            best = _without_zeros(ranking)[:_CLASSES_IN_A_LINE] if is_cut else ranking[:top]
            parts.append(_in_a_line(best))
    return "  ||  ".join(parts or [" ".join(summary_row(output)[::2]) for output in outputs])


def length_text(outcome: Outcome) -> str:
    noun = "window" if outcome.heard else "sample"
    return counted(outcome.length, noun) if outcome.is_stack else ""


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes}:{milliseconds / 1000:06.3f}"


def _without_zeros(top: Ranking) -> Ranking:
    """A quantized model gives most classes exactly 0, and their order means nothing."""
    return top[:1] + [entry for entry in top[1:] if entry["score"]] if _are_fractions(top) else top


def _are_fractions(top: Ranking) -> bool:
    return all(0 <= entry.get("score", -1) <= 1 for entry in top)


def _ranking_rows(top: Ranking, drops_zeros: bool, shows_times: bool) -> list[list[str | Bar]]:
    if are_shares(top):
        return [[_label(entry), _amount(entry), Bar(entry["share"])] for entry in top]
    are_fractions = _are_fractions(top)
    return [
        [
            _label(entry),
            _amount(entry),
            Bar(entry["score"]) if are_fractions else "",
            "box " + " ".join(f"{edge:.2f}" for edge in entry["box"]) if "box" in entry else "",
            f"at {_clock(entry['time'])}" if shows_times and "time" in entry else "",
        ]
        for entry in (_without_zeros(top) if drops_zeros else top)
    ]


def _sample_lines(tops: Iterator[Ranking | None], length: int, count: int | None) -> Iterator[str]:
    width = len(str(length - 1))
    for row, top in enumerate(tops):
        shown = (top or [])[: count if are_shares(top) else count or 1]
        yield f"{row:>{width}}  {_in_a_line(shown)}"


def _in_a_line(top: Ranking) -> str:
    return "  |  ".join(f"{_label(entry)}  {_amount(entry)}" for entry in top) or "none"


def _label(entry: Record) -> str:
    return str(entry["label"] or f"class {entry['index']}")


def _amount(entry: Record) -> str:
    if "share" not in entry:
        return f"{entry['score']:.3f}"
    return f"{entry['share']:.1%}" if entry["share"] >= 0.0005 else "<0.1%"
