from typing import final

from tflite_cy._custom_ops.python_kernels import Callbacks
from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._runtime.tensor_memory import TensorMemory
from tflite_cy._schema.description import Subgraph

@final
class Graph:
    def __init__(
        self,
        native: NativeInterpreter,
        callbacks: Callbacks | None,
        index: int,
    ) -> None: ...
    @property
    def index(self) -> int: ...
    @property
    def layout(self) -> Subgraph: ...
    @property
    def resized(self) -> dict[int, tuple[int, ...]]: ...
    @property
    def is_allocated(self) -> bool: ...
    @property
    def is_static(self) -> bool: ...
    def memory(self, index: int) -> TensorMemory: ...
    def resize_in_place(self, shapes: dict[int, tuple[int, ...]]) -> int: ...
