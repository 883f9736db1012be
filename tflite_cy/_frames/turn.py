"""The geometry of a region that is turned about its centre."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .layout import Region

    Coordinates = NDArray[np.float64]


class Turn(NamedTuple):
    """Clockwise in the frame, whose y runs down, about the point `x`, `y`."""

    cos: float
    sin: float
    x: float
    y: float

    @classmethod
    def of(cls, region: Region, degrees: float) -> Turn:
        left, top, right, bottom = region
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        if degrees % 90 == 0:
            cos, sin = round(cos), round(sin)
        return cls(cos, sin, (left + right) / 2, (top + bottom) / 2)

    def undone(self) -> Turn:
        return self._replace(sin=-self.sin)

    def apply(self, x: Coordinates, y: Coordinates) -> tuple[Coordinates, Coordinates]:
        right, down = x - self.x, y - self.y
        return (
            (self.x + right * self.cos) - down * self.sin,
            (self.y + right * self.sin) + down * self.cos,
        )

    def reach(self, region: Region) -> Region:
        """Give a region that holds every pixel that is mixed into this one, once it is turned."""
        left, top, right, bottom = region
        xs, ys = self.apply(np.array([left, right], float), np.array([[top], [bottom]], float))
        return (
            math.floor(xs.min()) - 1,
            math.floor(ys.min()) - 1,
            math.ceil(xs.max()) + 1,
            math.ceil(ys.max()) + 1,
        )
