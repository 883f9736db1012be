from typing import final

from .graph import Graph
from .state_parts import Form, Part

@final
class Snapshot:
    @property
    def parts(self) -> tuple[Part, ...]: ...
    @property
    def form(self) -> Form: ...
    @property
    def data(self) -> bytes: ...
    @property
    def input_shapes(self) -> dict[int, dict[int, tuple[int, ...]]]: ...
    @property
    def is_used(self) -> bool: ...
    def holding(self, form: Form, data: bytes, is_used: bool = True) -> Snapshot: ...

@final
class StateAccess:
    def __init__(
        self,
        main: Graph,
        parts: tuple[Part, ...],
        input_shapes: dict[int, dict[int, tuple[int, ...]]],
    ) -> None: ...
