from typing import final

import numpy as np
from numpy.typing import NDArray

from tflite_cy._runtime.tensor_memory import FrameSource

from .layout import ImageLayout
from .placement import FittedAxis
from .scaling import LevelTable

@final
class Resampler(FrameSource):
    def __init__(
        self,
        pixels: NDArray[np.uint8],
        colours: tuple[int, int, int],
        rows: FittedAxis,
        columns: FittedAxis,
        fill: int,
        averages_areas: bool,
        layout: ImageLayout,
        shape: tuple[int, ...],
        table: LevelTable,
    ) -> None: ...
