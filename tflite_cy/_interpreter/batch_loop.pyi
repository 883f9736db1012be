from typing import Any

from numpy.typing import NDArray
from typing_extensions import disjoint_base

from tflite_cy._runtime.tensor_memory import TensorMemory
from tflite_cy._session.session import Session
from tflite_cy.errors import ShapeError

from .runner import Runner

def has_native_loop(runner: Runner, real: bool) -> bool: ...
def may_refuse(memory: TensorMemory, source: object, rows: int) -> bool: ...
def shape_mismatch(
    memory: TensorMemory, shape: tuple[int, ...], expected: tuple[int, ...]
) -> ShapeError: ...

@disjoint_base
class RowLoop:
    def __init__(
        self, runner: Runner, owner: Session, real: bool, shapes: list[tuple[int, ...]], group: int
    ) -> None: ...
    @property
    def done(self) -> int: ...
    def run(self, sources: tuple[Any, ...], targets: list[NDArray[Any]], rows: int) -> None: ...
