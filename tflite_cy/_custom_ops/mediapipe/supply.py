"""Gives our kernels to the nodes of MediaPipe's ops that nothing else supplies."""

from __future__ import annotations

from array import array
from typing import TYPE_CHECKING

from tflite_cy._optimize.nodes.host import KernelHost
from tflite_cy._runtime.plan import RUNTIME_LACKS_OP, Runner
from tflite_cy._schema.op_traits import MEDIAPIPE_OPS
from tflite_cy.errors import ModelError

from .settings import settings_of

if TYPE_CHECKING:
    from tflite_cy._runtime.interpreter import NativeInterpreter


def supply_kernels(native: NativeInterpreter) -> None:
    """Call it before any delegate, which may prepare the graph, and can still take the nodes."""
    host, decided = KernelHost(native.library, 1), []
    native.hold(host)
    for step in native.plan.run_by(Runner.NOBODY):
        graph = native.layout.subgraphs[step.subgraph]
        node = graph.operators[step.index]
        if node.name not in MEDIAPIPE_OPS:
            continue
        try:
            numbers, indices = settings_of(graph, node)
        except ModelError as error:
            decided.append(step.given_to(Runner.NOBODY, str(error)))
        else:
            host.supply(native, graph.index, node, numbers, array("i", indices).tobytes())
            decided.append(step.given_to(Runner.SUPPLIED, RUNTIME_LACKS_OP))
    host.install(native)
    native.record(decided)
