from typing import final

from tflite_cy._runtime.tensor_memory import Slot

@final
class Feedback:
    def __init__(self, pairs: list[tuple[Slot, Slot]]) -> None: ...
    @property
    def pairs(self) -> list[tuple[Slot, Slot]]: ...
