"""Reads a table that holds only plain numbers with NumPy, several times faster than by cells."""

from __future__ import annotations

import io
import re
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._numbers import LARGEST

# Past this, a float64 rounds whole numbers.
_LARGEST_WHOLE = 2**53 - 1


def read_plain(
    data: bytes, first_line: int, delimiter: str, decimal_mark: str, takes_integers: bool
) -> NDArray[Any] | None:
    """Give [row, column], or None if anything needs a closer look, as each fault does.

    `decimal_mark` is "" if the numbers may have none.
    """
    allowed = re.escape(delimiter if takes_integers else f"{delimiter}{decimal_mark}eE")
    other = re.compile(rf"[^-+0-9 \n{allowed}]".encode())
    start = sum(map(len, islice(io.BytesIO(data), first_line - 1)))
    if decimal_mark == delimiter or other.search(data, start):
        return None
    lines = io.BytesIO(data.replace(b",", b".") if decimal_mark == "," else data)
    lines.seek(start)
    try:
        table = np.loadtxt(lines, delimiter=delimiter.strip(" ") or None, ndmin=2)
    except ValueError:
        return None
    if max(table.max(), -table.min()) > (_LARGEST_WHOLE if takes_integers else LARGEST):
        return None
    return table.astype(np.int64) if takes_integers else table
