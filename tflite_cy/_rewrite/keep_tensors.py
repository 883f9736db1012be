"""Makes a copy of a model in which inner tensors are outputs, so that they keep their data."""

import struct
from collections.abc import Iterable

from tflite_cy._arrays.memory import ALIGNMENT, allocate
from tflite_cy._model.program import Program
from tflite_cy._rewrite.writer import appended_offsets
from tflite_cy._schema.description import Subgraph
from tflite_cy._schema.fields import ModelField, SubgraphField
from tflite_cy._schema.op_traits import unpacked_weights
from tflite_cy._schema.reader import Reader
from tflite_cy.errors import ModelError

# A flatbuffer must end before this offset, whatever is appended to it.
_FLATBUFFER_LIMIT = 2**31 - 2


def activations_of(graph: Subgraph) -> list[int]:
    """Find the tensors that nodes compute, in their order, less weights, handles and variables."""
    others = {-1, *graph.inputs, *unpacked_weights(graph)}
    written = dict.fromkeys(at for node in graph.operators for at in node.outputs)
    return [
        info.index
        for info in (graph.tensors[at] for at in written if at not in others)
        if not (info.is_constant or info.is_variable or info.element.is_opaque)
    ]


def keep_tensors(program: Program, indices: Iterable[int]) -> Program:
    """Give a program in which these tensors of the main graph stay readable after an invoke."""
    graph = program.layout.subgraphs[0]
    readable = {*graph.inputs, *graph.outputs}
    hidden = [at for at in indices if at not in readable and not graph.tensors[at].is_constant]
    if not hidden:
        return program
    return Program(with_extra_outputs(program.buffer, hidden), program.model_nodes)


def with_extra_outputs(buffer: memoryview, indices: Iterable[int]) -> memoryview:
    """Copy a model, with the tensors `indices` appended to its main graph's outputs.

    `buffer` must have passed `read_layout`. The copy is read-only, aligned and padded.
    """
    model = Reader(buffer).root()
    graph = model.tables(ModelField.SUBGRAPHS)[0]
    if not graph.has(SubgraphField.OUTPUTS):
        raise ModelError("the main graph has no list of outputs to add to")
    outputs = (*graph.ints(SubgraphField.OUTPUTS), *indices)
    _, tensor_count = graph.span(SubgraphField.TENSORS, 4)
    for index in outputs:
        if not 0 <= index < tensor_count:
            raise IndexError(f"no tensor {index}: the main graph has {tensor_count} tensors")

    vector = struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)
    # Whole alignment units, so that data which has to move stays aligned.
    gap = (len(vector) // ALIGNMENT + 2) * ALIGNMENT
    # Too far out, the vector goes between the flatbuffer and the appended data instead.
    moved = appended_offsets(model) if len(buffer) + gap > _FLATBUFFER_LIMIT else {}
    split = min(moved.values(), default=len(buffer))
    field = graph.field_position(SubgraphField.OUTPUTS)
    if split + gap > _FLATBUFFER_LIMIT or max([field + 4, *(at + 8 for at in moved)]) > split:
        raise ModelError("the model's flatbuffer has no room for more outputs")

    copy = allocate(len(buffer) + gap)
    copy[:split] = buffer[:split]
    copy[split + gap :] = buffer[split:]
    start = split + -split % 4
    copy[start : start + len(vector)] = vector
    struct.pack_into("<I", copy, field, start - field)
    for position, offset in moved.items():
        struct.pack_into("<Q", copy, position, offset + gap)
    return copy.toreadonly()
