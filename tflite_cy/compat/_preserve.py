"""Writes the copy of a model that ``experimental_preserve_all_tensors`` runs.

Every tensor that a node computes is an output there, so that it keeps its data.
"""

from __future__ import annotations

from typing import NamedTuple

from tflite_cy._model.program import Program
from tflite_cy._rewrite.writer import ModelWriter
from tflite_cy._schema.op_traits import unpacked_weights

from ._inlining import InlinedGraph, written_tensors


class Preserved(NamedTuple):
    """`bodies[body][host]` has the numbers of a body's tensors in a subgraph that runs it."""

    program: Program
    bodies: dict[int, dict[int, list[int]]]
    allows_xnnpack: bool


def preserve_all(program: Program) -> Preserved:
    layout = program.layout
    entry_points = {0, *(entry.subgraph for entry in layout.signatures)}
    entry_points -= {callee for graph in layout.subgraphs for callee in graph.callees}
    # XNNPACK never writes the weights that it unpacks, and it trusts declared shapes.
    allows_xnnpack = True
    writer, model_nodes = ModelWriter(program.buffer), list(program.model_nodes)
    bodies: dict[int, dict[int, list[int]]] = {}
    for index in sorted(entry_points):
        inlined = InlinedGraph(layout, index)
        graph, model_nodes[index] = inlined.graph, inlined.model_nodes
        kept = {at for at in written_tensors(graph) if not graph.tensors[at].element.is_opaque}
        kept -= {*graph.inputs, *graph.outputs}
        if not (inlined.shapes_agree and kept.isdisjoint(unpacked_weights(graph))):
            allows_xnnpack = False
        nodes = zip(inlined.node_sources, graph.operators, strict=True)
        tensors = [writer.tensor(source, at) for source, at in inlined.tensor_sources]
        writer.replace_graph(index, tensors, nodes, [*graph.outputs, *sorted(kept)])
        for body, numbers in inlined.bodies.items():
            bodies.setdefault(body, {})[index] = numbers
    return Preserved(Program(writer.finish(), model_nodes), bodies, allows_xnnpack)
