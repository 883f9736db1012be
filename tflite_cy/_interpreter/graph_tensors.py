"""What `Interpreter.tensors` is."""

from __future__ import annotations

from collections.abc import Callable

from tflite_cy._model.io_names import NamedSequence, Names
from tflite_cy._tensor.tensor import Tensor


class GraphTensors(NamedSequence[Tensor]):
    """Every tensor of the main graph, by index or by name. Each lookup gives a new handle."""

    def __init__(self, names: Names, find: Callable[[int | str], Tensor]) -> None:
        self._names, self._find = names, find

    def _item(self, key: int | str) -> Tensor:
        return self._find(key)

    def _positions_of(self, item: object) -> list[int]:
        if not isinstance(item, Tensor) or (index := item.index) is None or index >= len(self):
            return []
        return [index] if self._find(index)._is_same_tensor(item) else []

    def __repr__(self) -> str:
        return f"<tensors of the main graph: {len(self)}>"
