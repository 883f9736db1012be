"""Writes the copy of a model that ``experimental_preserve_all_tensors`` runs.

Every tensor that a node computes is an output there, so that it keeps its data.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple

import flatbuffers
import numpy as np

from tflite_cy._arrays.memory import ALIGNMENT, allocate
from tflite_cy._model.program import Program
from tflite_cy._optimize.keep_tensors import appended_offsets
from tflite_cy._schema.fields import (
    FILE_IDENTIFIER,
    SCHEMA_VERSION,
    ModelField,
    OperatorField,
    SubgraphField,
)
from tflite_cy._schema.op_traits import XNNPACK_ONLY, unpacked_weights
from tflite_cy._schema.reader import Reader
from tflite_cy._schema.writer import GraphWriter

from ._inlining import InlinedGraph, written_tensors

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator


class Preserved(NamedTuple):
    """`bodies[body][host]` has the numbers of a body's tensors in a subgraph that runs it."""

    program: Program
    bodies: dict[int, dict[int, list[int]]]
    allows_xnnpack: bool


def preserve_all(program: Program) -> Preserved:
    layout = program.layout
    entry_points = {0, *(entry.subgraph for entry in layout.signatures)}
    entry_points -= {callee for graph in layout.subgraphs for callee in graph.callees}
    # XNNPACK never writes the weights that it unpacks, and it trusts declared shapes. But nothing
    # else runs its custom ops.
    needs_xnnpack = XNNPACK_ONLY.intersection(layout.custom_op_versions)
    allows_xnnpack = True
    writer, model_nodes = _Writer(program.buffer), list(program.model_nodes)
    bodies: dict[int, dict[int, list[int]]] = {}
    for index in sorted(entry_points):
        inlined = InlinedGraph(layout, index)
        graph, model_nodes[index] = inlined.graph, inlined.model_nodes
        kept = {at for at in written_tensors(graph) if not graph.tensors[at].element.is_opaque}
        kept -= {*graph.inputs, *graph.outputs}
        if needs_xnnpack:
            kept -= unpacked_weights(graph)
        elif not (inlined.shapes_agree and kept.isdisjoint(unpacked_weights(graph))):
            allows_xnnpack = False
        writer.replace_graph(inlined, [*graph.outputs, *sorted(kept)])
        for body, numbers in inlined.bodies.items():
            bodies.setdefault(body, {})[index] = numbers
    return Preserved(Program(writer.finish(), model_nodes), bodies, allows_xnnpack)


class _Writer(GraphWriter):
    """Replaces whole subgraphs. The old file stays out of the builder, which holds only 2 GB."""

    def __init__(self, buffer: memoryview) -> None:
        reader = Reader(buffer)
        reader.end_pass()
        self._model, self._builder, self._origin = reader.root(), flatbuffers.Builder(), 0
        self._graphs = self._model.tables(ModelField.SUBGRAPHS)
        self._tensor_tables = [graph.tables(SubgraphField.TENSORS) for graph in self._graphs]
        self._node_tables = [graph.tables(SubgraphField.OPERATORS) for graph in self._graphs]
        self._written = [self._old(graph) for graph in self._graphs]
        self._opcodes = [self._old(code) for code in self._model.tables(ModelField.OPERATOR_CODES)]
        self._added_opcodes = {}

    def replace_graph(self, inlined: InlinedGraph, outputs: list[int]) -> None:
        index = inlined.graph.index
        self._nodes = []
        for node, (source, at) in zip(inlined.graph.operators, inlined.node_sources, strict=True):
            if at < 0:
                self.add_node(node.name, node.inputs, node.outputs)
            elif source == index:
                self._nodes.append(self._old(self._node_tables[source][at]))
            else:
                self._move_node(source, node)
        tensors = [self._tensor_tables[source][at] for source, at in inlined.tensor_sources]
        fields = self._kept(self._graphs[index], SubgraphField.INPUTS, SubgraphField.NAME)
        fields[SubgraphField.TENSORS] = self._tables([*map(self._old, tensors)])
        fields[SubgraphField.OPERATORS] = self._tables(self._nodes)
        fields[SubgraphField.OUTPUTS] = self._builder.CreateNumpyVector(np.array(outputs, np.int32))
        self._written[index] = self._table(fields)

    def _move_node(self, source: int, node: Operator) -> None:
        old = self._node_tables[source][node.index]
        fields = self._kept(old, OperatorField.CUSTOM_OPTIONS)
        for union in (OperatorField.OPTIONS, OperatorField.OPTIONS_2):
            fields |= {union: np.uint8(old.uint8(union)), **self._kept(old, union + 1)}
        for field in (OperatorField.LARGE_OPTIONS_OFFSET, OperatorField.LARGE_OPTIONS_SIZE):
            fields[field] = np.uint64(old.uint64(field))
        self._add_node(old.uint32(OperatorField.OPCODE), node.inputs, node.outputs, fields)

    def finish(self) -> memoryview:
        # Not the metadata, which can order nodes by their old numbers.
        model = self._kept(self._model, ModelField.BUFFERS, ModelField.SIGNATURES)
        model[ModelField.OPERATOR_CODES] = self._tables(self._opcodes)
        model[ModelField.VERSION] = np.uint32(SCHEMA_VERSION)
        model[ModelField.SUBGRAPHS] = self._tables(self._written)
        self._builder.Prep(ALIGNMENT, 0)
        self._builder.Finish(self._table(model), FILE_IDENTIFIER)
        head, old = self._builder.Output(), self._model.reader.buffer
        copy = allocate(len(head) + len(old))
        copy[: len(head)], copy[len(head) :] = head, old
        for position, offset in appended_offsets(Reader(copy).root()).items():
            struct.pack_into("<Q", copy, position, offset + len(head))
        return copy.toreadonly()
