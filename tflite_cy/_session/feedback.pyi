from typing import final

from tflite_cy._runtime.tensor_memory import TensorMemory

@final
class Feedback:
    def __init__(self, pairs: list[tuple[TensorMemory, TensorMemory]]) -> None: ...
    @property
    def pairs(self) -> list[tuple[TensorMemory, TensorMemory]]: ...
