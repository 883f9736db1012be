"""Writes the results as a table for a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from typing import Any, BinaryIO

from ._failures import CommandError
from ._ranking import Ranking, are_shares
from ._results import Outcome, Rankings, Results, Sample
from ._summary import number
from ._terminal import counted

Row = dict[str, Any]
# A spreadsheet has 16,384 columns.
_MOST_VALUES = 16_000
_PLACE = ("file", "sample", "start", "end")
_EDGES = ("top", "left", "bottom", "right")
_FORMULA_STARTS = ("=", "+", "-", "@")


class CsvWriter:
    def __init__(self, results: Results, top: int | None, by_time: bool) -> None:
        self._results, self._top, self._by_time = results, top, by_time
        self._rows: list[Row] = []

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        for place, sample, ranked in self._parts(outcome, rankings):
            self._rows += (
                {"file": outcome.name, **place, **row} for row in self._cells(sample, ranked)
            )

    def write(self, file: BinaryIO) -> str:
        used = dict.fromkeys(key for row in self._rows for key in row)
        columns = list(dict.fromkeys(key for key in (*_PLACE, *used) if key in used))
        # Without the mark, Excel takes UTF-8 for the local code page.
        text = io.TextIOWrapper(file, "utf-8-sig", "backslashreplace", newline="")
        # In quotes, text stays one cell where the spreadsheet splits at semicolons too.
        table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(map(_cell, columns))
        table.writerows([_cell(row.get(key)) for key in columns] for row in self._rows)
        text.detach()
        return counted(len(self._rows), "row")

    def _parts(
        self, outcome: Outcome, rankings: Rankings
    ) -> Iterator[tuple[Row, Sample | None, list[Ranking | None]]]:
        """Give each sample or window. A sound as a whole has classes, but no values."""
        results, windows = self._results, outcome.windows
        if not windows:
            for row, sample in enumerate(outcome.samples):
                yield {"sample": row} if outcome.has_rows else {}, sample, rankings[row]
        elif any(rankings[0]) and not (self._by_time or results.ranker.is_detector):
            yield {}, None, rankings[0]
        else:
            for row, sample in enumerate(outcome.samples):
                start, end = windows.seconds(row)
                yield {"start": start, "end": end}, sample, results.window_rankings(sample)

    def _cells(self, sample: Sample | None, rankings: list[Ranking | None]) -> list[Row]:
        """Give a row for each detection, or each class of a mask, or else a single one."""
        names, ranker = self._results.names, self._results.ranker
        if ranker.is_detector and sample:
            found = ranker.detections(sample)[: self._top]
            rows = [_entry(each) | dict(zip(_EDGES, each["box"], strict=True)) for each in found]
            return rows or [dict.fromkeys(("label", "index", "score", *_EDGES))]
        row: Row = {}
        shares: list[Row] = []
        for position, (name, ranking) in enumerate(zip(names, rankings, strict=True)):
            if names.count(name) > 1 or name in (*_PLACE, ""):
                name = f"{name}_{position}"
            prefix = f"{name} " if len(names) > 1 else ""
            if ranking and are_shares(ranking):
                shares += (_entry(each, prefix) for each in ranking[: self._top])
            elif ranking:
                for rank, each in enumerate(ranking[: self._top or 1], 1):
                    row |= _entry(each, prefix, f"_{rank}" if rank > 1 else "")
            elif sample:
                values = sample[position]
                if len(row) + values.size > _MOST_VALUES:
                    raise CommandError(
                        f"cannot save a CSV: output {name!r} has {values.size:,} values, and a "
                        f"row holds {_MOST_VALUES:,} in all. Save a .npz."
                    )
                for at, value in enumerate(values.flat):
                    row[name if values.size == 1 else f"{name}[{at}]"] = number(value)
        return [row | each for each in shares] or [row]


def _entry(entry: Row, prefix: str = "", suffix: str = "") -> Row:
    keys = ("label", "index", "share" if "share" in entry else "score")
    return {f"{prefix}{key}{suffix}": entry[key] for key in keys}


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return complex(*value)
    if not isinstance(value, str):
        return value
    # Python 3.10 cannot write a NUL.
    text = value.replace("\0", "\\x00")
    could_run = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if could_run else text
