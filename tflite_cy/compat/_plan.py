"""Which tensors go into and out of each step of an execution plan."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tflite_cy._session.session import Session


class Step(NamedTuple):
    """A node, or a whole partition if it has a `delegate`. Its outputs are those that are read."""

    delegate: str | None
    inputs: list[int]
    outputs: list[int]


def steps_of(session: Session, subgraph: int) -> list[Step]:
    """The caller holds the lock."""
    graph = session.native.layout.subgraphs[subgraph]
    readers = Counter(index for node in graph.operators for index in node.inputs)
    readers.update(graph.outputs)
    steps = []
    for members, delegate, _ in session.native.plans[subgraph]:
        nodes = [graph.operators[at] for at in members if at < len(graph.operators)]
        reads = Counter(index for node in nodes for index in node.inputs)
        writes = {index for node in nodes for index in node.outputs}
        outputs = [at for at in writes if readers[at] > reads[at]]
        steps.append(Step(delegate, sorted(reads.keys() - writes - {-1}), sorted(outputs)))
    return steps


def placed_tensors(session: Session, subgraph: int) -> frozenset[int]:
    """The tensors that each planning gives memory. Any other may hold a pointer to freed memory.

    What XNNPACK would have hidden stays hidden, since its memory is reused.
    """
    placed = {index for step in steps_of(session, subgraph) for index in step.outputs}
    graph, kernels = session.native.layout.subgraphs[subgraph], session.native.kernels
    claims = kernels.claims if kernels else {}
    withheld = {
        at for (own, at), claim in claims.items() if own == subgraph and claim.precedes_xnnpack
    }
    hidden = {
        at
        for node in withheld
        for at in graph.operators[node].inputs + graph.operators[node].outputs
    }
    hidden -= set(graph.outputs)
    for members, delegate, _ in session.native.plans[subgraph] if hidden else ():
        for at in set(members) - withheld:
            if delegate != "XNNPACK" and at < len(graph.operators):
                hidden -= {*graph.operators[at].inputs, *graph.operators[at].outputs}
    return frozenset(placed - hidden)
