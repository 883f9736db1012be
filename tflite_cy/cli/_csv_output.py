"""Writes the results as a table for a spreadsheet."""

from __future__ import annotations

import codecs
import csv
import io
import pickle
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tflite_cy import Classes, Detections, Segments
from tflite_cy.tasks import Window

from ._failures import CommandError
from ._ranking import Rankings, Result, columns, entries
from ._results import Outcome, Results
from ._samples import Sample, Stack
from ._saving import Writer
from ._summary import number, numbers
from ._terminal import counted

Row = dict[str, Any]
# A spreadsheet has 16,384 columns.
_MOST_VALUES = 16_000
_PLACE = ("file", "sample", "frame", "time", "start", "end")
_EDGES = ("top", "left", "bottom", "right")
_NO_DETECTION: Row = dict.fromkeys(("label", "index", "score", *_EDGES))
_FORMULA_STARTS = ("=", "+", "-", "@")


class _Block(NamedTuple):
    """Rows that have the same columns. A column gives its `length` cells once, when written."""

    length: int
    columns: dict[str, Iterable[Any]]


class CsvWriter(Writer):
    """The columns are known only at the end, so the rows wait in a temporary file."""

    def __init__(self, results: Results, arguments: Namespace, folder: Path) -> None:
        self._results, self._top, self._by_time = results, arguments.top, arguments.timeline
        self._has_threshold = arguments.threshold is not None
        self._has_best_times = arguments.summary == "max"
        # The names that an output's column must keep clear of. A video adds its own.
        self._places = {"", "file", "sample", "start", "end"}
        # Each pickle in it is a row, or the position of a stack's rows in `_stacks`.
        self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._stacks: list[_Block] = []
        self._used: Row = {}

    def begin_file(self) -> None:
        self._mark = self._spool.tell(), dict(self._used)

    def end_file(self, name: str) -> None:
        """A video has no row for a frame with no detection, and so may have none yet."""
        if self._spool.tell() == self._mark[0] and not (self._has_threshold and self._by_time):
            self._add_row({"file": name, "frame": None, "time": None} | _NO_DETECTION)

    def undo_file(self) -> None:
        start, self._used = self._mark
        self._spool.truncate(self._spool.seek(start))

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        if outcome.heard:
            self._add_sound(outcome.name, outcome.heard.ranked)
            return
        samples = outcome.samples
        self._places |= outcome.moment.keys()
        if isinstance(samples, Stack) and all(map(_is_by_column, rankings)):
            self._stacks.append(block := self._stack_block(outcome.name, samples, rankings))
            self._keep(len(self._stacks) - 1, block.columns)
            return
        for row, sample in enumerate(samples):
            place = {"sample": row} if outcome.has_rows else outcome.moment
            for cells in self._cells(sample, [each[row] for each in rankings]):
                if not (outcome.moment and cells is _NO_DETECTION):
                    self._add_row({"file": outcome.name, **place, **cells})

    def _add_sound(self, name: str, ranked: Sequence[Result]) -> None:
        """A sound as a whole has classes, but no values. Its windows may have the rows instead."""
        if self._by_time or self._spool.tell() != self._mark[0]:
            return
        if not self._has_threshold:
            self._add_row({"file": name} | self._cells(None, ranked)[0])
            return
        self._add_heard({"file": name}, ranked, ["time"] * self._has_best_times)
        if not any(ranked):
            self._add_row({"file": name})

    def add_window(self, name: str, window: Window, ranked: Sequence[Result]) -> None:
        place = {"file": name, "start": window.start, "end": window.end}
        if self._has_threshold and window.scores.size:
            self._add_heard(place, ranked)
        else:
            (cells,) = self._cells(window.outputs, ranked)
            self._add_row(place | cells)

    def _add_heard(self, place: Row, ranked: Sequence[Result], more: Sequence[str] = ()) -> None:
        """A row for each class that reached the threshold. The header is the same if none did."""
        by_output = {at: each for at, each in enumerate(ranked) if each is not None}
        keys = (*place, *["output"] * (len(by_output) > 1), "label", "index", "score", *more)
        self._used |= dict.fromkeys(keys)
        for position, result in by_output.items():
            for entry in entries(result):
                row = place | {"output": self._results.names[position]} | entry
                self._add_row({key: row[key] for key in keys})

    def _add_row(self, row: Row) -> None:
        self._keep({key: _cell(value) for key, value in row.items()}, row)

    def _keep(self, item: Row | int, keys: Iterable[str]) -> None:
        self._used |= dict.fromkeys(keys)
        pickle.dump(item, self._spool)

    def _blocks(self) -> Iterator[_Block]:
        with self._spool as spool:
            end = spool.tell()
            spool.seek(0)
            while spool.tell() < end:
                item = pickle.load(spool)
                is_stack = isinstance(item, int)
                yield self._stacks[item] if is_stack else _Block(1, {k: [item[k]] for k in item})

    def write(self, file: BinaryIO) -> str:
        # Without a video's `frame`, `time` is that of a sound's class, and follows its score.
        first = [key for key in _PLACE if key != "time" or "frame" in self._used]
        keys = list(dict.fromkeys(key for key in (*first, *self._used) if key in self._used))
        # Without the mark, Excel takes UTF-8 for the local code page.
        file.write(codecs.BOM_UTF8)
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        # In quotes, text stays one cell where the spreadsheet splits at semicolons too.
        table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(map(_cell, keys))
        count = 0
        for length, cells in self._blocks():
            table.writerows(
                zip(*[cells.get(key, repeat(None, length)) for key in keys], strict=True)
            )
            count += length
        text.detach()
        return counted(count, "row")

    def _stack_block(self, file: str, stack: Stack, rankings: Rankings) -> _Block:
        """As `_cells` for each sample, but by column, so that no row is held in memory."""
        length = len(stack)
        cells: Row = {}
        for position, (rows, best) in enumerate(zip(stack.outputs, rankings, strict=True)):
            if isinstance(best, Classes):
                for rank in range(len(best[0]))[: self._top or 1]:
                    ranked = columns(best, rank)
                    ranked["label"] = map(_cell, ranked["label"])
                    cells |= _entry(ranked, self._prefix(position), rank)
                continue
            keys = self._value_keys(position, rows.size // length, len(cells))
            for key, values in zip(keys, rows.reshape(length, len(keys)).T, strict=True):
                is_plain = values.dtype.kind in "biuf"
                cells[key] = numbers(values) if is_plain else map(_cell, numbers(values))
        place = {"file": repeat(_cell(file), length), "sample": range(length)}
        return _Block(length, place | cells)

    def _cells(self, sample: Sample | None, results: Sequence[Result]) -> list[Row]:
        """Give a row for each detection, or each class of a mask, or else a single one."""
        for found in results:
            if isinstance(found, Detections):
                return list(map(_detection, entries(found))) or [_NO_DETECTION]
        row: Row = {}
        shares: list[Row] = []
        for position, result in enumerate(results):
            prefix = self._prefix(position)
            if isinstance(result, Segments):
                shares += (_entry(each, prefix) for each in entries(result[: self._top]))
            elif result is not None:
                best = entries(result[: self._top or 1]) or [dict.fromkeys(columns(result))]
                for rank, each in enumerate(best):
                    is_whole_sound = sample is None and self._has_best_times
                    row |= _entry(each, prefix, rank, ["time"] * is_whole_sound)
            elif sample:
                keys = self._value_keys(position, sample[position].size, len(row))
                row.update(zip(keys, map(number, sample[position].flat), strict=True))
        return [row | each for each in shares] or [row]

    def _name(self, position: int) -> str:
        names = self._results.names
        name = names[position]
        return f"{name}_{position}" if names.count(name) > 1 or name in self._places else name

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


def _is_by_column(ranked: Classes | list[Result]) -> bool:
    return isinstance(ranked, Classes) or ranked.count(None) == len(ranked)


def _detection(entry: Row) -> Row:
    row = _entry(entry) | dict(zip(_EDGES, entry["box"], strict=True))
    for at, point in enumerate(entry.get("keypoints", ())):
        row |= zip((f"x[{at}]", f"y[{at}]", f"visibility[{at}]"), point, strict=True)
    return row


def _entry(entry: Row, prefix: str = "", rank: int = 0, more: Sequence[str] = ()) -> Row:
    keys = ("label", "index", "share" if "share" in entry else "score", *more)
    suffix = f"_{rank + 1}" if rank else ""
    return {f"{prefix}{key}{suffix}": entry.get(key) for key in keys}


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return complex(*value)
    if not isinstance(value, str):
        return value
    # Python 3.10 cannot write a NUL.
    text = value.replace("\0", "\\x00")
    could_run = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if could_run else text
