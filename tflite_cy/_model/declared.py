"""The values of `Model.inputs` and `Model.outputs`: tensors as the file declares them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._arrays.quantization import Quantization

from .detector import shape_or_detected
from .io_names import NamedSequence, Ports

if TYPE_CHECKING:
    from tflite_cy._schema.description import Subgraph, TensorInfo


@dataclass(frozen=True, slots=True, eq=False)
class DeclaredTensor:
    """An input or an output of a model. Each attribute means what it does for a `Tensor`.

    Two are equal if a caller could not tell them apart, so `index` may differ.
    """

    name: str
    index: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]
    quantization: Quantization | None

    def _interface(self) -> tuple[Any, ...]:
        parameters = [tuple(np.array(part, ndmin=1).tolist()) for part in self.quantization or ()]
        # Only its tag tells bfloat16 from uint16.
        element = self.dtype, *(self.dtype.metadata or {}).values()
        return self.name, element, self.shape, self.shape_signature, *parameters

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DeclaredTensor):
            return NotImplemented
        return self._interface() == other._interface()

    def __hash__(self) -> int:
        return hash(self._interface())


class DeclaredTensors(NamedSequence[DeclaredTensor]):
    """A model's inputs or outputs, by position or by name."""

    def __init__(self, graph: Subgraph, ports: Ports) -> None:
        self._names = ports.names
        self._tensors = [_declared(graph, graph.tensors[index]) for index in ports.indices]
        self._forms = [declared_form(graph, index) for index in ports.indices]

    def _item(self, key: int | str) -> DeclaredTensor:
        return self._tensors[self._names.position(key)]

    def _positions_of(self, item: object) -> list[int]:
        return [at for at, tensor in enumerate(self._tensors) if tensor is item]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DeclaredTensors):
            return NotImplemented
        return self._tensors == other._tensors

    def __hash__(self) -> int:
        return hash(tuple(self._tensors))

    def __repr__(self) -> str:
        return f"<{self._names.kind}s {self._names.listing(self._forms)}>"


def _declared(graph: Subgraph, info: TensorInfo) -> DeclaredTensor:
    return DeclaredTensor(
        info.name,
        info.index,
        info.element.tagged_dtype,
        shape_or_detected(graph, info.index, info.shape),
        info.shape_signature,
        declared_quantization(info),
    )


def declared_form(graph: Subgraph, index: int) -> str:
    """A tensor's type and shape as a repr shows them, with -1 for an axis that varies."""
    info = graph.tensors[index]
    return f"{info.element.name}{list(shape_or_detected(graph, index, info.shape_signature))}"


def declared_quantization(info: TensorInfo) -> Quantization | None:
    stored = info.quantization
    if stored is None or not info.element.is_integer or not stored.scales.any():
        return None
    # One zero point may stand for all channels, and none means 0.
    zero_points = np.resize(stored.zero_points, stored.scales.size).astype(np.int32)
    if stored.scales.size == 1:
        return Quantization(stored.scales.item(), zero_points.item())
    # Copies, so that they do not keep the model's bytes alive.
    scales = stored.scales.copy()
    scales.flags.writeable = zero_points.flags.writeable = False
    return Quantization(scales, zero_points, stored.axis)
