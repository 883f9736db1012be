"""Gives our kernels to the nodes of MediaPipe's ops that nothing else supplies."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tflite_cy._optimize.nodes.host import KernelHost
from tflite_cy._schema.op_traits import MEDIAPIPE_OPS
from tflite_cy.errors import ModelError

from .settings import settings_of

if TYPE_CHECKING:
    from tflite_cy._runtime.interpreter import NativeInterpreter
    from tflite_cy._schema.description import Operator, Subgraph


def supply_kernels(native: NativeInterpreter) -> None:
    """Call it before any delegate, which may prepare the graph, and can still take the nodes."""
    host = native.custom_kernels = KernelHost(native.library, 1)
    for graph, node in _unresolved_nodes(native):
        with suppress(ModelError):
            numbers, indices = settings_of(graph, node)
            host.supply(native, graph.index, node, numbers, array("i", indices).tobytes())
    host.install(native)
    native.read_plans()


def refusals(native: NativeInterpreter) -> dict[str, str]:
    """By op, why our kernel does not take a node of it."""
    reasons = {}
    for graph, node in _unresolved_nodes(native):
        try:
            settings_of(graph, node)
        except ModelError as error:
            reasons[node.name] = str(error)
    return reasons


def _unresolved_nodes(native: NativeInterpreter) -> Iterator[tuple[Subgraph, Operator]]:
    for graph in native.layout.subgraphs:
        for nodes, _, is_unresolved in native.plans[graph.index]:
            if is_unresolved and graph.operators[nodes[0]].name in MEDIAPIPE_OPS:
                yield graph, graph.operators[nodes[0]]
