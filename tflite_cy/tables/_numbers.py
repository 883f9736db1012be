"""Turns the rows of a table into numbers. What is in doubt is refused."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tflite_cy._schema.delimited import Row
from tflite_cy.errors import TFLiteError

_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MISSING = re.compile(r"#.*[!?]|#?n/?a|nan|null|none|[-+]?inf(inity)?|[-?.]+", re.IGNORECASE)
_TRUTHS = {"true": "1", "false": "0"}
LARGEST = float(np.finfo(np.float32).max)


class TableError(TFLiteError, ValueError):
    """The file is not a table of numbers, or can be read in more than one way."""


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or cell.lower() in _TRUTHS


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def convert(rows: list[Row], model: Row, start: int, takes_integers: bool) -> NDArray[Any]:
    """Give [row, column], from column `start` on. Each row must be as wide as `model`."""
    if {len(row.cells) for row in rows} == {len(model.cells)}:
        # As one long row they are far quicker. After an error, the loop below finds its line.
        cells = [cell for row in rows for cell in row.cells[start:]]
        with suppress(TableError):
            return _converted(_numbers(Row(0, cells), 0), takes_integers).reshape(len(rows), -1)
    table = []
    for row in rows:
        _check_width(row, model)
        table.append(_converted(_numbers(row, start), takes_integers))
    return np.array(table)


def _check_width(row: Row, model: Row) -> None:
    if len(row.cells) != len(model.cells):
        count = len(row.cells)
        raise TableError(
            f"line {row.line} has {count:,} value{'s' * (count != 1)}, ending in "
            f"{row.cells[-1][:40]!r}, and line {model.line} has {len(model.cells):,}. "
            "Each row needs one in every column"
        )


def _numbers(row: Row, start: int) -> Row:
    cells = row.cells[start:]
    if all(map(_NUMBER.fullmatch, cells)):
        return Row(row.line, cells)
    for column, cell in enumerate(cells, start + 1):
        if not is_number(cell):
            cause = "is not a number. Remove columns of text, units and thousands separators"
            if not cell or is_missing(cell):
                cause = "is a missing value, or not finite. Fill it in, or remove the row"
            raise TableError(f"line {row.line}, column {column}: {cell[:40]!r} {cause}")
    return Row(row.line, [_TRUTHS.get(cell.lower(), cell) for cell in cells])


def _converted(row: Row, takes_integers: bool) -> NDArray[Any]:
    if takes_integers:
        with suppress(ValueError, OverflowError):
            return np.array(list(map(int, row.cells)), np.int64)
        # Not through a float, which would round those past 2**53.
        exact = [Decimal(cell.replace(",", ".")) for cell in row.cells]
        for cell, value in zip(row.cells, exact, strict=True):
            if not -(2**63) <= value < 2**63 or value != int(value):
                refuse(row.line, cell, "is not a 64-bit whole number, and the input takes integers")
        return np.array(list(map(int, exact)), np.int64)
    values = np.array([float(cell.replace(",", ".")) for cell in row.cells])
    if abs(values).max() > LARGEST:
        refuse(row.line, row.cells[abs(values).argmax()], "is too large for a 32-bit float")
    return values


def refuse(line: int, cell: str, cause: str) -> NoReturn:
    raise TableError(f"line {line}: {cell[:40]!r} {cause}")


class DecimalMarks:
    """A file may have points or commas, and one number that shows which marks its decimals."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[int, str]] = {}
        self._is_settled = False

    @property
    def certain(self) -> str:
        """The decimal mark, if the rows so far leave no doubt of it, or else an empty string."""
        return next(iter(self._first)) if self._is_settled and len(self._first) == 1 else ""

    def see(self, rows: list[Row], start: int) -> None:
        """Look at the numbers from column `start` on."""
        cells = [cell for row in rows for cell in row.cells[start:]]
        joined = "".join(cells)
        marks = [mark for mark in ".," if mark in joined]
        firsts = [
            next((line, mark, cell) for line, row in rows for cell in row[start:] if mark in cell)
            for mark in marks
            if mark not in self._first
        ]
        for line, mark, cell in sorted(firsts, key=lambda first: first[0]):
            self._first[mark] = line, cell
        if marks and not self._is_settled:
            marked = (cell for cell in cells if "." in cell or "," in cell)
            self._is_settled = not all(map(_MAYBE_THOUSANDS.fullmatch, marked))

    def check(self, delimiter: str, note: Callable[[str], None]) -> None:
        if len(self._first) == 2:
            (line, cell), later = self._first.values()
            cause = f"has another decimal mark than {cell!r} in line {line}. Use points or commas"
            refuse(*later, cause)
        for mark, (line, cell) in () if self._is_settled else self._first.items():
            if mark == "," or delimiter == ";":
                whole = cell.replace(mark, "")
                refuse(line, cell, f"may have decimals or thousands. Write {cell}0 or {whole}.")
            if delimiter == "\t":
                note(f"taking the point of {cell} in line {line} as a decimal point")
