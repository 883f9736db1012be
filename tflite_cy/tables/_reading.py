"""Reads a table of numbers as people and spreadsheets save it. What is in doubt is refused."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy._schema.delimited import Row, find_delimiter, split_rows
from tflite_cy._schema.text import decode_text
from tflite_cy.errors import ModelError

from ._numbers import DecimalMarks, TableError, convert, is_missing, is_number, refuse
from ._plain import read_plain

# Of those that find as many numbers, the first wins.
_DELIMITERS = "\t;|, "
_ROWS_TRIED = 50
# Those rows lie within these lines, even among many empty ones.
_LINES_TRIED = 2000
_CELLS_AT_ONCE = 512


def read_csv(
    path: str | os.PathLike[str],
    *,
    integers: bool = False,
    one_column: bool = False,
    note: Callable[[str], None] | None = None,
) -> NDArray[Any]:
    """Give a file's numbers as float64 [row, column], or raise a `TableError` that names the line.

    Parameters
    ----------
    integers : bool
        Give int64, exactly, and refuse any other number.
    one_column : bool
        Expect one, so that under a single name ``1,5`` is one and a half.
    note : callable, optional
        Gets a sentence for each assumption, such as that a line is a title.
    """

    def tell(message: str) -> None:
        if note:
            note(f"{path}: {message}")

    try:
        data = decode_text(Path(path).read_bytes(), "the file").encode().rstrip()
    except ModelError as error:
        raise TableError(str(error)) from None
    for old, new in (("\N{MINUS SIGN}", b"-"), ("\r\n", b"\n"), ("\r", b"\n")):
        data = data.replace(old.encode(), new)
    head = list(islice(_lines(data), _LINES_TRIED))
    delimiter = find_delimiter(head, _DELIMITERS, _count_numbers) or _DELIMITERS[0]
    if one_column and delimiter == "," and _names_one_column(head):
        tell("taking commas as decimal commas, since the header names one column")
        delimiter = ";"
    above, rows = _split_header(_tidied(split_rows(_lines(data), delimiter)))
    first = next(rows, None)
    if first is None:
        raise TableError("it has no row of numbers. A CSV gives a model numbers only")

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

    model, marks = header or first, DecimalMarks()
    blocks = _blocks(chain([first], rows), max(1, _CELLS_AT_ONCE // len(first.cells)))
    parts: list[NDArray[Any]] = []
    for block in blocks:
        parts.append(convert(block, model, start, integers))
        marks.see(block, start)
        last_line = block[-1].line
        # The first block shows the decimal mark, and then NumPy may be able to read them all.
        if len(parts) == 1:
            plain = read_plain(data, first.line, delimiter, marks.certain, integers)
            if plain is not None and plain.shape[1] == len(model.cells):
                parts, last_line = [plain[:, start:]], 1 + data.count(b"\n")
                break
    marks.check(delimiter, tell)
    table = np.concatenate(parts)
    if len(first.cells) == 1:
        top = above[-1].line + 1 if above else first.line
        _check_no_empty_cell(data, top)
        if last_line - top >= len(table):
            tell("leaving out empty lines. If they are missing values, later samples have moved up")
    return table


def _lines(data: bytes) -> Iterator[str]:
    """Give one line at a time. A list of them, or a StringIO, takes many times the file's size."""
    return io.TextIOWrapper(io.BytesIO(data), "utf-8")


def _blocks(rows: Iterator[Row], size: int) -> Iterator[list[Row]]:
    """Give the rows above a line that is not CSV too, so that the first fault is the one told."""
    for first in rows:
        block = [first]
        try:
            block.extend(islice(rows, size - 1))
        except TableError:
            yield block
            raise
        yield block


def _check_no_empty_cell(data: bytes, top: int) -> None:
    """In a single column, pandas and Python write a missing value as "", to tell it from a gap."""
    for line, text in enumerate(_lines(data), 1) if b'""' in data else ():
        if line >= top and text.strip() == '""':
            refuse(line, '""', "is a missing value. Fill it in, or remove the row")


def _names_one_column(lines: list[str]) -> bool:
    above, _ = _split_header(_tidied(split_rows(lines, ";")))
    return bool(above) and "," not in above[-1].cells[0]


def _check_top(above: list[Row], first: Row, delimiter: str, note: Callable[[str], None]) -> None:
    """Refuse a line that may be a header as well as a sample."""
    if above and len(first.cells) == 1:
        line, (cell, *_) = above[-1]
        if any(map(is_number, cell.split())):
            refuse(line, cell, "may be a sample or a header. Leave only the number, or only words")
    elif not above and _counts_up(first.cells):
        if len(first.cells) > 1:
            refuse(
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
        raise TableError(str(error)) from None


def _count_numbers(rows: Iterator[Row], delimiter: str) -> int:
    count = 0
    with suppress(TableError):
        for row in islice(_tidied(rows), _ROWS_TRIED):
            # Spaces also split a title into words, some of which may be numbers.
            if delimiter != " " or all(map(is_number, row.cells)):
                count += sum(map(is_number, row.cells))
    return count


def _is_header(cells: list[str]) -> bool:
    """Only what cannot be a damaged sample, such as "N/A" or "5 kg", is passed over."""
    if not cells[0] and _counts_up(cells[1:]):
        return True  # pandas, with its index
    if any(is_number(cell) or is_missing(cell) for cell in cells):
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
        elif 2 * sum(map(is_number, row.cells)) > len(row.cells):
            break
    return above, chain(rest, rows)
