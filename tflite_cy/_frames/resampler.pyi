from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from tflite_cy._runtime.tensor_memory import FrameSource

from .layout import ImageLayout
from .placement import FittedAxis
from .scaling import LevelTable
from .turn import Turn

@final
class Resampler(FrameSource):
    def __init__(
        self,
        pixels: tuple[Any, ...],  # A `Packed` or a `Yuv`.
        rows: FittedAxis,
        columns: FittedAxis,
        layout: ImageLayout,
        shape: tuple[int, ...],
        table: LevelTable,
        fill: int = 0,
        averages_areas: bool = False,
        turn: Turn | None = None,
        mirrors: bool = False,
    ) -> None: ...
    def levels(self) -> NDArray[np.uint8]: ...
