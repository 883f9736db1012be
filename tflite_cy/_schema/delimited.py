"""Splits a CSV into rows, and finds its delimiter.

The delimiter is the one that gives most of what the caller expects, such as numbers. Counting
characters, as `csv.Sniffer` does, cannot tell a decimal comma or one in a name from a delimiter.
"""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    """`line` is where the row starts, from 1. A quoted cell can span lines."""

    line: int
    cells: list[str]


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """Give every row, even an empty one. Bad quoting raises a `csv.Error` that names its line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line} is not CSV: {error}") from None


def find_delimiter(
    lines: Sequence[str],
    candidates: str,
    score: Callable[[Iterator[Row], str], int],
    enough: int | None = None,
) -> str | None:
    """Give the candidate with the highest score, the first of equals, or None if all score 0.

    `score` gets the rows that a candidate gives, and the candidate. A score of `enough` ends the
    search.
    """
    best, highest = None, 0
    for delimiter in candidates:
        found = score(split_rows(lines, delimiter), delimiter)
        if found > highest:
            best, highest = delimiter, found
        if found == enough:
            break
    return best
