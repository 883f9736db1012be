"""Who runs each node of an interpreter, and why.

A plan never changes. `NativeInterpreter` replaces its own whenever a delegate is applied or a
choice is recorded, so every reader sees the same, current answer.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Runner(Enum):
    RUNTIME = "the op's own kernel: a builtin one, or a custom op of the user's"
    XNNPACK = "XNNPACK"
    DELEGATE = "any other delegate"
    OPTIMIZER = "a kernel of ours, in the place of a slower one"
    SUPPLIED = "a kernel of ours, for a custom op that the runtime lacks"
    NOBODY = "nothing: the op is unresolved"


# The usual reasons. A kernel that fails or refuses a node gives one of its own.
DELEGATED = "the delegate took it"
NOT_TAKEN = "no delegate or kernel of ours took it"
NO_KERNEL_FITS = "our kernels for this op do not take, or do not speed up, such a node"
BEATS_XNNPACK = "our kernel is quicker than XNNPACK's"
BEATS_BUILTIN = "our kernel is quicker than the builtin one"
RUNTIME_LACKS_OP = "the runtime lacks this op"


class Step(NamedTuple):
    """One node, or a partition of nodes that a delegate runs together.

    Attributes
    ----------
    index : int
        The runtime's number for the step. A partition's comes after those of the nodes.
    nodes : tuple of int
        In the program that runs, which may be a rewrite of the user's model.
    name : str
        The delegate's label or the optimization's name, and else empty.
    """

    subgraph: int
    index: int  # type: ignore[assignment]
    nodes: tuple[int, ...]
    runner: Runner
    reason: str
    name: str = ""

    @property
    def delegate(self) -> str | None:
        """The label of the delegate that runs this partition, or None for a single node."""
        return self.name if self.reason == DELEGATED else None

    def given_to(self, runner: Runner, reason: str, name: str = "") -> Step:
        return Step(self.subgraph, self.index, self.nodes, runner, reason, name)


class Plan(NamedTuple):
    """Each subgraph's steps, in the order in which they run."""

    subgraphs: tuple[tuple[Step, ...], ...]

    def run_by(self, runner: Runner) -> list[Step]:
        return [step for steps in self.subgraphs for step in steps if step.runner is runner]

    def nodes_run_by(self, runner: Runner) -> set[tuple[int, int]]:
        """Each as (subgraph, node)."""
        return {(step.subgraph, node) for step in self.run_by(runner) for node in step.nodes}

    def taken_from_xnnpack(self) -> list[tuple[int, int]]:
        """The (subgraph, node) of each, in order. XNNPACK's partitions and weights depend on it."""
        ours = self.run_by(Runner.OPTIMIZER)
        return sorted([(s.subgraph, s.index) for s in ours if s.reason == BEATS_XNNPACK])

    def with_steps(self, changed: Iterable[Step]) -> Plan:
        """Give a plan in which these take the places of the steps with the same numbers."""
        new = {(step.subgraph, step.index): step for step in changed}
        if not new:
            return self
        subgraphs = [[new.get((s.subgraph, s.index), s) for s in steps] for steps in self.subgraphs]
        return Plan(tuple(map(tuple, subgraphs)))
