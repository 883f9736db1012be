"""Which tensors go into and out of each step of an execution plan."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tflite_cy._runtime.interpreter import NativeInterpreter
    from tflite_cy._session.session import Session


class Step(NamedTuple):
    """A node, or a whole partition if it has a `delegate`. Its outputs are those that are read."""

    delegate: str | None
    inputs: list[int]
    outputs: list[int]


def steps_of(session: Session, subgraph: int) -> list[Step]:
    """The official binding's steps, so without the optimizer. The caller holds the lock."""
    native = session.native
    if native.kernels and any(claim.precedes_xnnpack for claim in native.kernels.claims.values()):
        native, _ = session.builder._replace(level=False).build(session.input_shapes(), None)
    return _steps(native, subgraph)


def _steps(native: NativeInterpreter, subgraph: int) -> list[Step]:
    graph = native.layout.subgraphs[subgraph]
    readers = Counter(index for node in graph.operators for index in node.inputs)
    readers.update(graph.outputs)
    steps = []
    for members, delegate, _ in native.plans[subgraph]:
        nodes = [graph.operators[at] for at in members if at < len(graph.operators)]
        reads = Counter(index for node in nodes for index in node.inputs)
        writes = {index for node in nodes for index in node.outputs}
        outputs = [at for at in writes if readers[at] > reads[at]]
        steps.append(Step(delegate, sorted(reads.keys() - writes - {-1}), sorted(outputs)))
    return steps


def placed_tensors(session: Session, subgraph: int) -> frozenset[int]:
    """The tensors that each planning gives memory. Any other may hold a pointer to freed memory.

    What XNNPACK would hide stays hidden under the optimizer, since its memory is reused.
    """
    official, real = (
        frozenset(index for step in steps for index in step.outputs)
        for steps in (steps_of(session, subgraph), _steps(session.native, subgraph))
    )
    return official & real
