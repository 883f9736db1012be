"""Reads label files, in the forms that models and their zoos ship."""

import csv
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tflite_cy._schema.delimited import Row, find_delimiter, split_rows

from .label_maps import numbered_names

Labels = tuple[str, ...]

_INDEXED_LINE = r"([0-9]{1,9})( *[:,]\s*|\s+|$)(.*)"
_INDEX_TITLES = ("", "#", "index", "idx", "id", "class", "classid", "classindex", "labelid")
_LABEL_TITLES = ("displayname", "name", "label", "classname", "labelname", "category", "class")
# Gaps are filled, so one huge index must not cost memory out of proportion to the file.
_MAX_GAPS = 100_000
# Names that start with a number, such as coins, do not count this far almost without a gap.
_LONG_RUN = 10


class _Numbering(NamedTuple):
    """Labels by the number that starts their line, in the file's order.

    Attributes
    ----------
    is_clear : bool
        Whether the numbers are sure to be an index, and no part of the names.
    """

    labels: dict[int, str]
    is_clear: bool

    def counts_from(self, start: int) -> bool:
        return list(self.labels) == list(range(start, start + len(self.labels)))


def parse_labels(text: str, *, keeps_order: bool = False) -> Labels:
    """Read one label a line, so that ``labels[i]`` names class ``i``.

    Any line ending, surrounding spaces and trailing blank lines are dropped.
    So is a clear index column (``0 cat``, ``0: cat``, ``0,cat``), which then decides each label's
    position; an index that is left out gets ``""``. Such a table may be CSV, with quotes, and with
    a header that names its column of labels. With `keeps_order`, only a column that counts
    0, 1, 2... is an index. A JSON, YAML or .pbtxt file is read by its own numbers.
    """
    if (names := numbered_names(text)) is not None:
        return labels_by_index(names)
    lines = _lines(text)
    numbering = _numbering(lines)
    if numbering and numbering.is_clear and (numbering.counts_from(0) or not keeps_order):
        return labels_by_index(numbering.labels) or lines
    return lines


def possible_labels(text: str) -> list[Labels]:
    """Every fair reading of a file, the likeliest first, for a model's class count to choose."""
    if (names := numbered_names(text)) is not None:
        return from_zero_or_one(labels_by_index(names))
    lines = _lines(text)
    numbering = _numbering(lines)
    by_line = [lines, tuple(filter(None, lines))]
    if not numbering or not (by_index := labels_by_index(numbering.labels)):
        return by_line
    if numbering.is_clear:
        return from_zero_or_one(by_index)
    if numbering.counts_from(1):
        return [by_index[1:], by_index]
    return by_line + from_zero_or_one(by_index)


def from_zero_or_one(labels: Labels) -> list[Labels]:
    """Labels that leave class 0 unnamed may be numbered from 1."""
    return [labels, labels[1:]] if labels[:1] == ("",) else [labels]


def labels_by_index(labels: dict[int, str]) -> Labels:
    """Put each label at its index. Empty if the indices cannot be class numbers."""
    if not labels or min(labels) < 0 or max(labels) >= len(labels) + _MAX_GAPS:
        return ()
    return tuple(labels.get(index, "") for index in range(max(labels) + 1))


def _lines(text: str) -> Labels:
    # Not splitlines(), which also breaks at characters that a label may contain.
    text = text.rstrip()
    return tuple(line.strip() for line in re.split("\r\n|\r|\n", text)) if text else ()


def _numbering(lines: Labels) -> _Numbering | None:
    return (_read_csv(lines) or _read_index_column(lines)) if lines else None


def _read_csv(lines: Labels) -> _Numbering | None:
    if re.fullmatch("sep=.?", lines[0]):  # Excel's hint
        lines = lines[1:]
    delimiter = find_delimiter(lines, ",;\t|", lambda rows, _: bool(_read_table(rows)), enough=1)
    return _read_table(split_rows(lines, delimiter)) if delimiter else None


def _read_table(table: Iterable[Row]) -> _Numbering | None:
    """Read a table with an index: its first column, unless a header names another."""
    try:
        rows = [[cell.strip() for cell in cells] for _, cells in table if any(cells)]
    except csv.Error:
        return None
    header = _find_header(rows)
    start, index_column, column = header or (0, 0, 1)
    rows = rows[start:]
    if len({len(row) for row in rows}) != 1 or len(rows[0]) <= max(index_column, column):
        return None
    if not header and any(any(row[2:]) for row in rows):
        return None
    indices = [_index(row[index_column]) for row in rows]
    labels = {at: row[column] for at, row in zip(indices, rows, strict=True) if at is not None}
    if len(labels) == len(rows) and (header or _is_index_before_a_mark(labels)):
        return _Numbering(labels, is_clear=True)
    return None


def _index(cell: str) -> int | None:
    # A column of floats is saved as 0.0, 1.0.
    match = re.fullmatch(r"([0-9]{1,9})(\.0)?", cell)
    return int(match[1]) if match else None


def _find_header(rows: list[list[str]]) -> tuple[int, int, int] | None:
    """Give the row below the header, and the index's and labels' columns. A title may be above."""
    for start, row in enumerate(rows, 1):
        if _index(row[0]) is not None:
            break
        titles = [re.sub("[ _-]", "", cell.lower()) for cell in row]
        named = [at for title in _LABEL_TITLES for at, found in enumerate(titles) if found == title]
        for index, title in enumerate(titles):
            # Only a first column is an index without a title.
            is_index = title in _INDEX_TITLES and (title or not index)
            if is_index and named and index != named[0]:
                return start, index, named[0]
    return None


def _read_index_column(lines: Labels) -> _Numbering | None:
    """Read the numbers that start the lines, unless they must belong to the labels."""
    pattern = re.compile(_INDEXED_LINE)
    labels: dict[int, str] = {}
    marks = set()
    for line in filter(None, lines):
        match = pattern.fullmatch(line)
        if match is None or int(match[1]) in labels:
            return None
        labels[int(match[1])] = match[3]
        marks |= {match[2]} if match[3] else set()
    if marks and all("\t" in mark or ": " in mark for mark in marks):
        return _Numbering(labels, is_clear=True)
    if all(mark.strip() for mark in marks):
        return _Numbering(labels, is_clear=True) if _is_index_before_a_mark(labels) else None

    # After only a space, a number may well be the first word of a name.
    if not _could_be_index(labels):
        return None
    is_long_run = len(labels) >= _LONG_RUN and 4 * len(labels) > 3 * max(labels)
    if is_long_run or max(labels) == len(labels) - 1:
        return _Numbering(labels, is_clear=True)
    units = [label.split()[0] for label in labels.values() if label]
    if not _mostly_differ(units):
        return None  # "1 rupee coin", "5 rupee note"
    return _Numbering(labels, is_clear=0 in labels and 1 in labels)


def _is_index_before_a_mark(labels: dict[int, str]) -> bool:
    is_one_number = all(label[:1].isdigit() for label in labels.values())  # "1,5", "4:3"
    return _could_be_index(labels) and (not is_one_number or max(labels) == len(labels) - 1)


def _could_be_index(labels: dict[int, str]) -> bool:
    names = [label for label in labels.values() if label]
    if 2 * len(names) <= len(labels):
        return False  # "0", "1", "2"
    if not _mostly_differ(names):
        return False  # "1 star", "2 stars"
    if min(labels) == 0:
        return True
    return min(labels) == 1 and len(labels) > 1 and max(labels) < 2 * len(labels)


def _mostly_differ(names: Collection[str]) -> bool:
    """Plurals do not count as different, and fillers such as ``???`` do not count at all."""
    words = [re.sub(r"s\b", "", name) for name in names if re.search(r"\w", name)]
    return not words or 2 * len(set(words)) > len(words)
