"""Writes the copy of a model that ``experimental_preserve_all_tensors`` and a `Replay` run.

Every tensor that a node computes is an output there, so that it keeps its data.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tflite_cy._model.program import Program
from tflite_cy._rewrite.writer import ModelWriter
from tflite_cy._schema.op_traits import unpacked_weights

from ._inlining import InlinedGraph, written_tensors

if TYPE_CHECKING:
    from tflite_cy._schema.description import Layout, Subgraph
    from tflite_cy._session.build import InterpreterBuilder

# `bodies[body][host]` has the numbers of a body's tensors in a subgraph that runs it.
Bodies = dict[int, dict[int, list[int]]]


def preserving(
    builder: InterpreterBuilder, keeps_weights: bool = True
) -> tuple[InterpreterBuilder, Bodies]:
    """Give a builder of the copy. `keeps_weights` covers dequantized and densified weights."""
    program = builder.program
    layout = program.layout
    entry_points = {0, *(entry.subgraph for entry in layout.signatures)}
    entry_points -= {callee for graph in layout.subgraphs for callee in graph.callees}
    # XNNPACK never writes the weights that it unpacks, and it trusts declared shapes.
    allows_xnnpack = True
    writer, model_nodes = ModelWriter(program.buffer), list(program.model_nodes)
    bodies: Bodies = {}
    for index in sorted(entry_points):
        inlined = InlinedGraph(layout, index)
        graph, model_nodes[index] = inlined.graph, inlined.model_nodes
        kept, weights = _computed(graph) - {*graph.inputs, *graph.outputs}, unpacked_weights(graph)
        if not keeps_weights:
            kept -= weights
        if not (inlined.shapes_agree and kept.isdisjoint(weights)):
            allows_xnnpack = False
        nodes = zip(inlined.node_sources, graph.operators, strict=True)
        tensors = [writer.tensor(source, at) for source, at in inlined.tensor_sources]
        writer.replace_graph(index, tensors, nodes, [*graph.outputs, *sorted(kept)])
        for body, numbers in inlined.bodies.items():
            bodies.setdefault(body, {})[index] = numbers
    builder = builder if allows_xnnpack else builder.changed(xnnpack=False)
    return builder._replace(program=Program(writer.finish(), model_nodes)), bodies


def preserved_tensors(layout: Layout, entry: int) -> tuple[dict[tuple[int, int], int], set[int]]:
    """Find what an entry point of the copy keeps.

    Returns
    -------
    numbers : dict
        By the subgraph and the index that a tensor has in the model, its number in the copy.
    weights : set
        The numbers that need `keeps_weights`.
    """
    inlined = InlinedGraph(layout, entry)
    graph = inlined.graph
    readable = _computed(graph) | {*graph.inputs}
    readable |= {info.index for info in graph.tensors if info.is_constant}
    parts = {entry: list(range(len(layout.subgraphs[entry].tensors))), **inlined.bodies}
    numbers = {
        (subgraph, index): number
        for subgraph, part in parts.items()
        for index, number in enumerate(part)
        if number in readable
    }
    return numbers, unpacked_weights(graph)


def _computed(graph: Subgraph) -> set[int]:
    return {at for at in written_tensors(graph) if not graph.tensors[at].element.is_opaque}
