"""What a program must know to feed the main graph or a signature. It needs no runtime."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy._arrays.dtypes import ElementType
from tflite_cy._arrays.quantization import Quantization
from tflite_cy._arrays.shapes import Shape, fitted_shape
from tflite_cy._frames.layout import ImageLayout, image_layout
from tflite_cy._frames.scaling import NO_SCALING, Scaling, raw_levels, stated_scaling, usual_scaling
from tflite_cy._model.declared import declared_quantization
from tflite_cy._model.io_names import NamedSequence, Names, main_ports, signature_ports
from tflite_cy._model.model import Model
from tflite_cy._schema.description import TensorInfo
from tflite_cy._schema.metadata import TensorMetadata
from tflite_cy.errors import ModelError


@dataclass(frozen=True, slots=True, eq=False)
class Port:
    """An input or an output, as the file declares it.

    Attributes
    ----------
    name, index, dtype, shape, shape_signature, quantization
        As for a `Tensor`.
    label : str
        What messages call it.
    type_name : str
        Such as "int8", or "int4" or "string", which NumPy lacks.
    metadata : TensorMetadata or None
        None if the model has none for it, or it is corrupt.
    """

    name: str
    label: str
    index: int
    type_name: str
    dtype: np.dtype[Any]
    shape: Shape
    shape_signature: Shape
    quantization: Quantization | None
    metadata: TensorMetadata | None
    _element: ElementType = field(repr=False)
    _stated: Scaling = field(repr=False)

    @property
    def takes_reals(self) -> bool:
        """Whether it is a float or quantized, and so holds real values."""
        return self._element.takes_reals(self.quantization)

    @property
    def real_range(self) -> tuple[float, float] | None:
        """The least and greatest real value, if it is quantized with one scale."""
        if self.quantization is None or self.quantization.axis is not None:
            return None
        scale, zero_point, _ = self.quantization
        low, high = ((limit - int(zero_point)) * float(scale) for limit in self._element.limits)
        return low, high

    @property
    def image_layout(self) -> ImageLayout | None:
        """How it holds an image, or None if its shape is not an image's."""
        return image_layout(self.shape_signature)

    def fitted(self, shape: Shape) -> Shape | None:
        """Give the shape that `run` would take an array of `shape` as, or None if it would not."""
        return fitted_shape(tuple(shape), self.shape, self.shape_signature)

    def pixel_scaling(self) -> Scaling | None:
        """Give the `mean`, `std` and `doubt` that pixels get by default, or None if it has none."""
        return usual_scaling(self._element, self.quantization, self._stated)

    def raw_pixels(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """Give what it stores for pixels that are not scaled: for int8, each minus 128."""
        return raw_levels(pixels, self._element)


class Ports(NamedSequence[Port]):
    """Inputs or outputs, by position or by name."""

    def __init__(self, names: Names, ports: Sequence[Port]) -> None:
        self._names, self._ports = names, ports

    def _item(self, key: int | str) -> Port:
        return self._ports[self._names.position(key)]

    def _positions_of(self, item: object) -> list[int]:
        return [at for at, port in enumerate(self._ports) if port is item]

    def __repr__(self) -> str:
        forms = [f"{port.type_name}{list(port.shape_signature)}" for port in self._ports]
        return f"<{self._names.kind}s {self._names.listing(forms)}>"


@dataclass(frozen=True, slots=True, eq=False)
class EntryPoint:
    """The main graph or a signature.

    Attributes
    ----------
    subgraph : int
        The graph that it runs. The main one is 0.
    inputs, outputs : Ports
    arguments : Ports
        The inputs that `run` takes, which leaves constants out.
    """

    subgraph: int
    inputs: Ports
    outputs: Ports
    arguments: Ports

    @property
    def has_free_size(self) -> bool:
        """Whether an argument has a free axis other than the first of several, a batch's."""
        shapes = [port.shape_signature for port in self.arguments]
        return any(-1 in (shape[1:] or shape) for shape in shapes)


def entry_point(model: Model, signature: str | None = None) -> EntryPoint:
    """Describe the signature with that key, or else the main graph. It needs no runtime."""
    layout = model._layout
    chosen = next((each for each in layout.signatures if each.key == signature), None)
    if chosen is None and signature is not None:
        raise KeyError(f"no signature is named {signature!r}; the keys are {[*model.signatures]}")
    graph = layout.subgraphs[chosen.subgraph if chosen else 0]
    takes, gives = signature_ports(layout, chosen) if chosen else main_ports(layout)

    metadata: dict[int, TensorMetadata] = {}
    scalings: dict[int, Scaling] = {}
    if graph.index == 0:
        with suppress(ModelError):
            metadata.update(zip(graph.outputs, model.metadata.outputs, strict=False))
            metadata.update(zip(graph.inputs, model.metadata.inputs, strict=False))
            scalings = {index: stated_scaling(model, index) for index in graph.inputs}
    inputs, outputs = (
        [
            _port(
                name,
                side.names.kind,
                graph.tensors[index],
                metadata.get(index),
                scalings.get(index, NO_SCALING),
            )
            for name, index in zip(side.names.names, side.indices, strict=True)
        ]
        for side in (takes, gives)
    )
    taken = [at for at, index in enumerate(takes.indices) if not graph.tensors[index].is_constant]
    arguments = Ports(takes.names.subset(taken), [inputs[at] for at in taken])
    return EntryPoint(
        graph.index, Ports(takes.names, inputs), Ports(gives.names, outputs), arguments
    )


def _port(
    name: str, kind: str, info: TensorInfo, metadata: TensorMetadata | None, stated: Scaling
) -> Port:
    return Port(
        name=name,
        label=info.label(kind),
        index=info.index,
        type_name=info.element.name,
        dtype=info.element.dtype,
        shape=info.shape,
        shape_signature=info.shape_signature,
        quantization=declared_quantization(info),
        metadata=metadata,
        _element=info.element,
        _stated=stated,
    )
