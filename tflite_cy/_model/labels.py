"""Reads label files, in the forms that models and their zoos ship."""

import csv
import re

_INDEXED_LINE = r"([0-9]{1,9})( *[:,]\s*|\s+|$)(.*)"
_INDEX_TITLES = ("", "#", "index", "idx", "id", "class", "classid", "classindex", "labelid")
_LABEL_TITLES = ("displayname", "name", "label", "classname", "labelname", "category", "class")
# Gaps are filled, so one huge index must not cost memory out of proportion to the file.
_MAX_GAPS = 100_000


def parse_labels(text: str) -> tuple[str, ...]:
    """Read one label a line, so that ``labels[i]`` names class ``i``.

    Any line ending, surrounding spaces and trailing blank lines are dropped.
    So is an index column (``0 cat``, ``0: cat``, ``0,cat``), which then decides each label's
    position; an index that is left out gets ``""``. Such a table may be CSV, with quotes, and with
    a header that names its column of labels.
    """
    text = text.rstrip()
    if not text:
        return ()
    # Not splitlines(), which also breaks at characters that a label may contain.
    lines = [line.strip() for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]
    return labels_by_index(_read_csv(lines) or _read_index_column(lines)) or tuple(lines)


def labels_by_index(labels: dict[int, str]) -> tuple[str, ...]:
    """Put each label at its index. Empty if the indices cannot be class numbers."""
    if not labels or min(labels) < 0 or max(labels) >= len(labels) + _MAX_GAPS:
        return ()
    return tuple(labels.get(index, "") for index in range(max(labels) + 1))


def _read_csv(lines: list[str]) -> dict[int, str]:
    """The labels by index, or nothing if the lines are not a table that starts with an index."""
    if re.fullmatch("sep=.?", lines[0]):  # Excel's hint
        lines = lines[1:]
    for delimiter in ",;\t":
        try:
            table = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            rows = [[cell.strip() for cell in row] for row in table if any(row)]
        except csv.Error:
            continue
        if not rows or len({len(row) for row in rows}) > 1 or len(rows[0]) < 2:
            continue
        titles = [re.sub("[ _-]", "", cell.lower()) for cell in rows[0]]
        named = [titles.index(title, 1) for title in _LABEL_TITLES if title in titles[1:]]
        has_header = titles[0] in _INDEX_TITLES and bool(named)
        column, rows = (named[0], rows[1:]) if has_header else (1, rows)
        if not has_header and any(any(row[2:]) for row in rows):
            continue
        # A column of floats is saved as 0.0, 1.0.
        indices = [re.fullmatch(r"([0-9]{1,9})(\.0)?", row[0]) for row in rows]
        labels = {int(at[1]): row[column] for at, row in zip(indices, rows, strict=True) if at}
        if len(labels) == len(rows) and (has_header or _looks_like_numbering(labels)):
            return labels
    return {}


def _read_index_column(lines: list[str]) -> dict[int, str]:
    """The labels by index, or nothing if the leading numbers belong to the labels."""
    pattern = re.compile(_INDEXED_LINE)
    labels: dict[int, str] = {}
    is_marked = True
    for line in filter(None, lines):
        match = pattern.fullmatch(line)
        if match is None or int(match[1]) in labels:
            return {}
        labels[int(match[1])] = match[3]
        is_marked &= "\t" in match[2] or ": " in match[2]
    return labels if is_marked or _looks_like_numbering(labels) else {}


def _looks_like_numbering(labels: dict[int, str]) -> bool:
    words = [label for label in labels.values() if label]
    if 2 * len(words) <= len(labels):
        return False  # "0", "1", "2"
    if len(words) > 1 and len({word.removesuffix("s") for word in words}) == 1:
        return False  # "1 star", "2 stars"
    if min(labels) == 0:
        return True
    return min(labels) == 1 and len(labels) > 1 and max(labels) < 2 * len(labels)
