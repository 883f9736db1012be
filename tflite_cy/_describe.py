"""What the command line needs beyond the public API to rank a model's outputs."""

from __future__ import annotations

from ._model.detector import Detector, find_detector
from ._model.labels import Labels, from_zero_or_one, possible_labels
from ._model.model import Model
from ._model.packed_labels import declared_labels
from ._model.segmenter import Ending, find_ending
from ._schema.metadata import TensorMetadata
from ._schema.op_traits import ends_in_softmax
from ._schema.text import decode_text
from .inspection import EntryPoint

__all__ = [
    "Ending",
    "Labels",
    "TensorMetadata",
    "are_softmax",
    "detector_of",
    "endings",
    "model_labels",
    "output_labels",
    "read_labels",
]


def are_softmax(model: Model, entry: EntryPoint) -> list[bool]:
    graph = model._layout.subgraphs[entry.subgraph]
    return [ends_in_softmax(graph, port.index) for port in entry.outputs]


def endings(model: Model, entry: EntryPoint) -> list[Ending]:
    graph = model._layout.subgraphs[entry.subgraph]
    return [find_ending(graph, port.index) for port in entry.outputs]


def detector_of(model: Model, entry: EntryPoint) -> Detector | None:
    graph = model._layout.subgraphs[entry.subgraph]
    return find_detector(graph, tuple(port.index for port in entry.outputs))


def read_labels(data: bytes, name: str) -> list[Labels]:
    """Every fair reading of a label file, the likeliest first."""
    return possible_labels(decode_text(data, name))


def model_labels(model: Model) -> list[Labels]:
    """As `read_labels`, for `Model.labels`. Those that the metadata declares have one reading."""
    is_declared = declared_labels(model.metadata.outputs, model._archive)
    return [model.labels] if is_declared else from_zero_or_one(model.labels)


def output_labels(model: Model, output: TensorMetadata) -> Labels:
    return declared_labels([output], model._archive) or ()
