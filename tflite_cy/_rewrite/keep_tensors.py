"""Makes a copy of a model in which inner tensors are outputs, so that they keep their data."""

from collections.abc import Iterable

import numpy as np

from tflite_cy._model.program import Program
from tflite_cy._schema.description import Subgraph
from tflite_cy._schema.fields import SubgraphField
from tflite_cy._schema.op_traits import unpacked_weights
from tflite_cy.errors import ModelError

from .writer import ModelWriter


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
    writer = ModelWriter(buffer)
    graph = writer.graphs[0]
    if not graph.has(SubgraphField.OUTPUTS):
        raise ModelError("the main graph has no list of outputs to add to")
    outputs = (*graph.ints(SubgraphField.OUTPUTS), *indices)
    _, tensor_count = graph.span(SubgraphField.TENSORS, 4)
    for index in outputs:
        if not 0 <= index < tensor_count:
            raise IndexError(f"no tensor {index}: the main graph has {tensor_count} tensors")
    writer.replace_vector(graph, SubgraphField.OUTPUTS, np.array(outputs, np.int32))
    return writer.finish(changes="more outputs")
