"""Writes the results as a table for a spreadsheet."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, BinaryIO, NamedTuple

from ._failures import CommandError
from ._ranking import BestClasses, Ranking, Rankings, are_shares
from ._results import Outcome, Results
from ._samples import Sample, Stack
from ._summary import number, numbers
from ._terminal import counted

Row = dict[str, Any]
# A spreadsheet has 16,384 columns.
_MOST_VALUES = 16_000
_PLACE = ("file", "sample", "start", "end")
_EDGES = ("top", "left", "bottom", "right")
_FORMULA_STARTS = ("=", "+", "-", "@")


class _Block(NamedTuple):
    """Rows that have the same columns. A column gives its `length` cells once, when written."""

    length: int
    columns: dict[str, Iterable[Any]]


class CsvWriter:
    def __init__(self, results: Results, top: int | None, by_time: bool) -> None:
        self._results, self._top, self._by_time = results, top, by_time
        self._blocks: list[_Block] = []

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        if isinstance(outcome.samples, Stack) and not self._results.ranker.finds_regions:
            self._blocks.append(self._stack_block(outcome.name, outcome.samples, rankings))
            return
        for place, sample, ranked in self._parts(outcome, rankings):
            for cells in self._cells(sample, ranked):
                row = {"file": outcome.name, **place, **cells}
                self._blocks.append(_Block(1, {key: (_cell(row[key]),) for key in row}))

    def write(self, file: BinaryIO) -> str:
        used = dict.fromkeys(key for block in self._blocks for key in block.columns)
        columns = list(dict.fromkeys(key for key in (*_PLACE, *used) if key in used))
        # Without the mark, Excel takes UTF-8 for the local code page.
        file.write(codecs.BOM_UTF8)
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        # In quotes, text stays one cell where the spreadsheet splits at semicolons too.
        table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(map(_cell, columns))
        for length, cells in self._blocks:
            filled = [cells.get(key, repeat(None, length)) for key in columns]
            table.writerows(zip(*filled, strict=True))
        text.detach()
        return counted(sum(block.length for block in self._blocks), "row")

    def _stack_block(self, file: str, stack: Stack, rankings: Rankings) -> _Block:
        """As `_cells` for each sample, but by column, so that no row is held in memory."""
        length = len(stack)
        columns: Row = {}
        for position, (rows, best) in enumerate(zip(stack.outputs, rankings, strict=True)):
            if isinstance(best, BestClasses):
                for rank in range(len(best[0]))[: self._top or 1]:
                    entries = best.columns(rank)
                    entries["label"] = map(_cell, entries["label"])
                    columns |= _entry(entries, self._prefix(position), rank)
                continue
            keys = self._value_keys(position, rows.size // length, len(columns))
            for key, values in zip(keys, rows.reshape(length, len(keys)).T, strict=True):
                is_plain = values.dtype.kind in "biuf"
                columns[key] = numbers(values) if is_plain else map(_cell, numbers(values))
        place = {"file": repeat(_cell(file), length), "sample": range(length)}
        return _Block(length, place | columns)

    def _parts(
        self, outcome: Outcome, rankings: Rankings
    ) -> Iterator[tuple[Row, Sample | None, list[Ranking | None]]]:
        """Give each sample or window. A sound as a whole has classes, but no values."""
        results, windows = self._results, outcome.windows
        overall = [each[0] for each in rankings]
        if not windows:
            for row, sample in enumerate(outcome.samples):
                ranked = [each[row] for each in rankings]
                yield {"sample": row} if outcome.has_rows else {}, sample, ranked
        elif any(overall) and not (self._by_time or results.ranker.is_detector):
            yield {}, None, overall
        else:
            for row, sample in enumerate(outcome.samples):
                start, end = windows.seconds(row)
                yield {"start": start, "end": end}, sample, results.window_rankings(sample)

    def _cells(self, sample: Sample | None, rankings: list[Ranking | None]) -> list[Row]:
        """Give a row for each detection, or each class of a mask, or else a single one."""
        ranker = self._results.ranker
        if ranker.is_detector and sample:
            found = ranker.detections(sample)[: self._top]
            rows = [_entry(each) | dict(zip(_EDGES, each["box"], strict=True)) for each in found]
            return rows or [dict.fromkeys(("label", "index", "score", *_EDGES))]
        row: Row = {}
        shares: list[Row] = []
        for position, ranking in enumerate(rankings):
            prefix = self._prefix(position)
            if ranking and are_shares(ranking):
                shares += (_entry(each, prefix) for each in ranking[: self._top])
            elif ranking:
                for rank, each in enumerate(ranking[: self._top or 1]):
                    row |= _entry(each, prefix, rank)
            elif sample:
                keys = self._value_keys(position, sample[position].size, len(row))
                row.update(zip(keys, map(number, sample[position].flat), strict=True))
        return [row | each for each in shares] or [row]

    def _name(self, position: int) -> str:
        names = self._results.names
        name = names[position]
        return f"{name}_{position}" if names.count(name) > 1 or name in (*_PLACE, "") else name

    def _prefix(self, position: int) -> str:
        return f"{self._name(position)} " if len(self._results.names) > 1 else ""

    def _value_keys(self, position: int, size: int, taken: int) -> list[str]:
        """Name the columns of an output's values, in a row that has `taken` cells so far."""
        name = self._name(position)
        if taken + size > _MOST_VALUES:
            raise CommandError(
                f"cannot save a CSV: output {name!r} has {size:,} values, and a "
                f"row holds {_MOST_VALUES:,} in all. Save a .npz."
            )
        return [name] if size == 1 else [f"{name}[{at}]" for at in range(size)]


def _entry(entry: Row, prefix: str = "", rank: int = 0) -> Row:
    keys = ("label", "index", "share" if "share" in entry else "score")
    suffix = f"_{rank + 1}" if rank else ""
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
