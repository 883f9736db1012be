from typing import final

from tflite_cy._library.library import Library
from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._schema.description import Operator

def instruction_set() -> str: ...
def plan_for_lanes(lanes: int) -> None: ...

@final
class Packed: ...

@final
class Site: ...

@final
class KernelHost:
    def __init__(self, library: Library, threads: int) -> None: ...
    @property
    def all_have_run(self) -> bool: ...
    def knows(self, op: str, precedes_xnnpack: bool) -> bool: ...
    def offer(
        self,
        native: NativeInterpreter,
        subgraph: int,
        operator: Operator,
        precedes_xnnpack: bool,
        settings: tuple[float, ...],
        shared: dict[object, object],
    ) -> str | None: ...
    def supply(
        self,
        native: NativeInterpreter,
        subgraph: int,
        operator: Operator,
        settings: tuple[float, ...],
        packed: bytes,
    ) -> None: ...
    def install(self, native: NativeInterpreter) -> None: ...

@final
class Disguise:
    def __init__(self, native: NativeInterpreter, subgraph: int, index: int) -> None: ...
    def remove(self) -> None: ...
