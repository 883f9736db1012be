"""Reads a table of numbers as people and spreadsheets save it. What is in doubt is refused."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tflite_cy._describe import Row, decode_text, find_delimiter, split_rows

from ._failures import CommandError
from ._terminal import counted

SUFFIXES = (".csv", ".tsv", ".txt")
# Of those that find as many numbers, the first wins.
_DELIMITERS = "\t;|, "
_ROWS_TRIED = 50
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MISSING = re.compile(r"#.*[!?]|#?n/?a|nan|null|none|[-+]?inf(inity)?|[-?.]+", re.IGNORECASE)
_TRUTHS = {"true": "1", "false": "0"}
_LARGEST = float(np.finfo(np.float32).max)


def read_csv(
    path: Path, takes_one_value: bool, takes_integers: bool, note: Callable[[str], None]
) -> NDArray[Any]:
    """Give [row, column]."""

    def tell(message: str) -> None:
        note(f"{path}: {message}")

    text = decode_text(path.read_bytes(), "the file").replace("\N{MINUS SIGN}", "-")
    lines = io.StringIO(text, newline=None).readlines()
    delimiter = find_delimiter(lines, _DELIMITERS, _count_numbers) or _DELIMITERS[0]
    if takes_one_value and delimiter == "," and _names_one_column(lines):
        tell("taking commas as decimal commas, since the header names one column")
        delimiter = ";"
    above, rows = _split_header(_tidied(split_rows(lines, delimiter)))
    first = next(rows, None)
    if first is None:
        raise CommandError("it has no row of numbers. A CSV gives a model numbers only")

    # Spaces split names too, so such a header does not count the columns.
    header = above[-1] if above and len(above[-1].cells) > 1 and delimiter != " " else None
    start = int(header is not None and not header.cells[0])
    _check_top(above, first, delimiter, tell)
    if above and above != [header]:
        tell(f"taking what is above line {first.line} as a title or a header")
    if start:
        tell("leaving out the first column, which has no name, as an index")
    if header:
        names = ", ".join(header.cells[start:])
        tell(f"the model gets the columns in this order: {names[:200]}{'...' * (len(names) > 200)}")

    marks = _DecimalMarks()
    table: list[NDArray[Any]] = []
    for row in chain([first], rows):
        _check_width(row, header or first)
        row = Row(row.line, _numbers(row, start))
        marks.see(row)
        table.append(_converted(row, takes_integers))
    marks.check(delimiter, tell)
    top = above[-1].line + 1 if above else first.line
    if len(first.cells) == 1 and row.line - top >= len(table):
        tell("leaving out empty lines. If they are missing values, later samples have moved up")
    return np.array(table)


def _names_one_column(lines: list[str]) -> bool:
    above, _ = _split_header(_tidied(split_rows(lines, ";")))
    return bool(above) and "," not in above[-1].cells[0]


def _check_top(above: list[Row], first: Row, delimiter: str, note: Callable[[str], None]) -> None:
    """Refuse a line that may be a header as well as a sample."""
    if above and len(first.cells) == 1:
        line, (cell, *_) = above[-1]
        if any(map(_is_number, cell.split())):
            _refuse(line, cell, "may be a sample or a header. Leave only the number, or only words")
    elif not above and _counts_up(first.cells):
        if len(first.cells) > 1:
            _refuse(
                first.line,
                delimiter.join(first.cells),
                "may be a sample, or the column numbers that pandas writes. "
                "Put a line of names above it, or delete it.",
            )
        note(f"taking the 0 in line {first.line} as a sample, not as pandas' column number")


def _tidied(rows: Iterator[Row]) -> Iterator[Row]:
    """Leave out empty rows, and the empty cells that a spreadsheet pads a row with."""
    try:
        for line, raw in rows:
            cells = list(map(str.strip, raw))
            while cells and not cells[-1]:
                cells.pop()
            # The second is Excel's hint at the delimiter.
            if cells and not (line == 1 and cells[0].startswith("sep=")):
                yield Row(line, cells)
    except csv.Error as error:
        raise CommandError(str(error)) from None


def _count_numbers(rows: Iterator[Row], delimiter: str) -> int:
    count = 0
    with suppress(CommandError):
        for row in islice(_tidied(rows), _ROWS_TRIED):
            # Spaces also split a title into words, some of which may be numbers.
            if delimiter != " " or all(map(_is_number, row.cells)):
                count += sum(map(_is_number, row.cells))
    return count


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _TRUTHS


def _is_header(cells: list[str]) -> bool:
    """Only what cannot be a damaged sample, such as "N/A" or "5 kg", is passed over."""
    if not cells[0] and _counts_up(cells[1:]):
        return True  # pandas, with its index
    if any(_is_number(cell) or _MISSING.fullmatch(cell) for cell in cells):
        return False
    return any(re.match(r"\W*[^\W\d]|\d+x\d+$", cell) for cell in cells)


def _counts_up(cells: list[str]) -> bool:
    return cells == list(map(str, range(len(cells))))


def _split_header(rows: Iterator[Row]) -> tuple[list[Row], Iterator[Row]]:
    """Give the rows down to the header, and the rest. A title above a header can be anything."""
    above: list[Row] = []
    rest: list[Row] = []
    for row in rows:
        rest.append(row)
        if _is_header(row.cells):
            above += rest
            rest.clear()
        elif 2 * sum(map(_is_number, row.cells)) > len(row.cells):
            break
    return above, chain(rest, rows)


def _check_width(row: Row, model: Row) -> None:
    if len(row.cells) != len(model.cells):
        raise CommandError(
            f"line {row.line} has {counted(len(row.cells), 'value')}, ending in "
            f"{row.cells[-1][:40]!r}, and line {model.line} has {len(model.cells):,}. "
            "Each row needs one in every column"
        )


def _numbers(row: Row, start: int) -> list[str]:
    cells = row.cells[start:]
    if all(map(_NUMBER.fullmatch, cells)):
        return cells
    for column, cell in enumerate(cells, start + 1):
        if not _is_number(cell):
            cause = "is not a number. Remove columns of text, units and thousands separators"
            if not cell or _MISSING.fullmatch(cell):
                cause = "is a missing value, or not finite. Fill it in, or remove the row"
            raise CommandError(f"line {row.line}, column {column}: {cell[:40]!r} {cause}")
    return [_TRUTHS.get(cell.lower(), cell) for cell in cells]


def _converted(row: Row, takes_integers: bool) -> NDArray[Any]:
    values = np.array([float(cell.replace(",", ".")) for cell in row.cells])
    if takes_integers:
        # Not through a float, which would round those past 2**53.
        exact = [Decimal(cell.replace(",", ".")) for cell in row.cells]
        for cell, value in zip(row.cells, exact, strict=True):
            if not -(2**63) <= value < 2**63 or value != int(value):
                _refuse(
                    row.line, cell, "is not a 64-bit whole number, and the input takes integers"
                )
        return np.array(list(map(int, exact)), np.int64)
    if abs(values).max() > _LARGEST:
        _refuse(row.line, row.cells[abs(values).argmax()], "is too large for a 32-bit float")
    return values


def _refuse(line: int, cell: str, cause: str) -> NoReturn:
    raise CommandError(f"line {line}: {cell[:40]!r} {cause}")


class _DecimalMarks:
    """A file may have points or commas, and one number that shows which marks its decimals."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[int, str]] = {}
        self._is_settled = False

    def see(self, row: Row) -> None:
        joined = "".join(row.cells)
        for mark in ".,":
            if mark in joined and not (self._is_settled and mark in self._first):
                marked = [cell for cell in row.cells if mark in cell]
                self._first.setdefault(mark, (row.line, marked[0]))
                self._is_settled |= not all(map(_MAYBE_THOUSANDS.fullmatch, marked))

    def check(self, delimiter: str, note: Callable[[str], None]) -> None:
        if len(self._first) == 2:
            (line, cell), later = self._first.values()
            cause = f"has another decimal mark than {cell!r} in line {line}. Use points or commas"
            _refuse(*later, cause)
        for mark, (line, cell) in () if self._is_settled else self._first.items():
            if mark == "," or delimiter == ";":
                whole = cell.replace(mark, "")
                _refuse(line, cell, f"may have decimals or thousands. Write {cell}0 or {whole}.")
            if delimiter == "\t":
                note(f"taking the point of {cell} in line {line} as a decimal point")
