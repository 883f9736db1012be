from collections.abc import Sequence
from typing import final

from .delegates import Handle
from .interpreter import NativeInterpreter

@final
class Survey: ...

def nodes_chosen_by(
    delegate: Handle, native: NativeInterpreter, subgraph: int
) -> tuple[int, ...]: ...
def run_on_bytes(
    native: NativeInterpreter, feeds: Sequence[Sequence[bytes]]
) -> list[list[bytes]]: ...
