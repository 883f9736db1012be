"""Checks the keywords of a `Frame`."""

from __future__ import annotations

import math
import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from tflite_cy.errors import ShapeError

from .layout import LONGEST_SIDE, Region

FITS, FILTERS = ("stretch", "letterbox", "crop"), ("bilinear", "area")


class _DefaultWord(str):
    """Equal to the word, and yet told apart from a caller's by `is`."""

    __slots__ = ()


class _DefaultLevel(int):
    """Equal to the level, and yet told apart from a caller's by `is`."""


UNTOLD_FIT, UNTOLD_FILL = _DefaultWord("stretch"), _DefaultLevel(0)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if type(value) is str and value in choices:
        return value
    word = value.lower().replace("gray", "grey") if isinstance(value, str) else ""
    if word not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return word


def checked_region(roi: Any) -> Region:
    try:
        left, top, right, bottom = (round(float(+edge)) for edge in roi)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(
            f"roi must be four finite numbers, (left, top, right, bottom), got {roi!r}"
        ) from None
    if right <= left or bottom <= top:
        raise ShapeError(f"roi is empty: it is (left, top, right, bottom) in pixels, got {roi!r}")
    if max(abs(left), abs(top), right - left, bottom - top) > LONGEST_SIDE:
        raise ShapeError(f"roi's corner and sides are at most {LONGEST_SIDE:,}, got {roi!r}")
    return left, top, right, bottom


def checked_fill(fill: Any) -> int:
    try:
        if 0 <= (level := operator.index(fill)) <= 255:
            return level
    except TypeError:
        pass
    raise ValueError(f"fill must be one pixel value, an int from 0 to 255, got {fill!r}")


def checked_angle(angle: Any) -> float:
    """Give it without its whole turns."""
    try:
        if math.isfinite(degrees := float(+angle)):
            return math.fmod(degrees, 360)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"angle must be one finite number of degrees, got {angle!r}")


def checked_mirror(mirror: Any) -> bool:
    if not isinstance(mirror, bool | np.bool_):
        raise ValueError(f"mirror must be True or False, got {mirror!r}")
    return bool(mirror)
