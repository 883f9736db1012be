from typing import Any, final

from tflite_cy._runtime.interpreter import NativeInterpreter

@final
class Site: ...

@final
class Guard:
    def __init__(
        self, native: NativeInterpreter, shadow: NativeInterpreter | None, is_older: bool
    ) -> None: ...
    def install(self, native: NativeInterpreter, sites: list[Any]) -> None: ...

def operands_of(native: NativeInterpreter, subgraph: int, index: int) -> tuple[int, ...]: ...
