"""Finds the nodes that XNNPACK accepts and then cannot run, so that builtin kernels can.

XNNPACK checks a node loosely when it chooses it. It may still fail when it builds the partition,
which the runtime reports only at the first allocation, or on the shapes that it is given later.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tflite_cy._library.messages import nodes_that_xnnpack_dropped, step_that_xnnpack_refused
from tflite_cy._runtime.plan import Runner

if TYPE_CHECKING:
    from tflite_cy._runtime.interpreter import NativeInterpreter
    from tflite_cy._runtime.plan import Step
    from tflite_cy._schema.description import Operator, Subgraph

# Each is (subgraph, node).
Nodes = frozenset[tuple[int, int]]


def unbuilt_nodes(native: NativeInterpreter, partitions: list[Step], text: str) -> Nodes:
    """`text` is the log of applying XNNPACK, which names a node if one is to blame.

    It stops at the first such node, so all that are like it go too: each try is a new build.
    """
    named, found = nodes_that_xnnpack_dropped(text), set()
    for partition in partitions:
        graph = native.layout.subgraphs[partition.subgraph]
        nodes = [graph.operators[at] for at in partition.nodes]
        sparse = {at for node in nodes if node.name == "DENSIFY" for at in node.outputs}
        blamed = {_form(graph, node, sparse) for node in nodes if (node.name, node.index) in named}
        found |= {
            (graph.index, node.index)
            for node in nodes
            if not blamed or _form(graph, node, sparse) in blamed
        }
    return frozenset(found)


def refused_nodes(native: NativeInterpreter, error: Exception) -> Nodes:
    """Give those of the partition that could not take its shapes, if that is what `error` says."""
    index = step_that_xnnpack_refused(str(error))
    # The text does not say which subgraph it was in.
    return frozenset(
        (partition.subgraph, node)
        for partition in native.plan.run_by(Runner.XNNPACK)
        if partition.index == index
        for node in partition.nodes
    )


def _form(graph: Subgraph, node: Operator, sparse: set[int]) -> object:
    operands = [(graph.tensors[at].element.name, at in sparse) for at in node.inputs if at >= 0]
    return node.name, *operands[:2]
