"""Who runs each node of an interpreter, and why.

A plan never changes. `NativeInterpreter` replaces its own whenever a delegate is applied or a
choice is recorded, so every reader sees the same, current answer.
"""

cimport cython

from enum import Enum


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


@cython.final
@cython.no_gc
cdef class Step:
    """One node, or a partition of nodes that a delegate runs together.

    Attributes
    ----------
    subgraph : int
    index : int
        The runtime's number for the step. A partition's comes after those of the nodes.
    nodes : tuple of int
        In the program that runs, which may be a rewrite of the user's model.
    runner : Runner
    reason : str
    name : str
        The delegate's label or the optimization's name, and else empty.
    """

    def __cinit__(self, int subgraph, int index, tuple nodes, runner, str reason, str name=""):
        self.subgraph, self.index, self.nodes = subgraph, index, nodes
        self.runner, self.reason, self.name = runner, reason, name

    @property
    def delegate(self):
        """The label of the delegate that runs this partition, or None for a single node."""
        return self.name if self.reason == DELEGATED else None

    def given_to(self, runner, str reason, str name=""):
        return Step(self.subgraph, self.index, self.nodes, runner, reason, name)


@cython.final
@cython.no_gc
cdef class Plan:
    """`subgraphs` has a tuple of steps for each subgraph, in the order in which they run."""

    def __cinit__(self, tuple subgraphs not None):
        self.subgraphs = subgraphs

    cpdef list run_by(self, runner):
        cdef Step step
        return [step for steps in self.subgraphs for step in steps if step.runner is runner]

    def nodes_run_by(self, runner):
        """Give a set of (subgraph, node)."""
        return {(step.subgraph, node) for step in self.run_by(runner) for node in step.nodes}

    def taken_from_xnnpack(self):
        """The (subgraph, node) of each, in order. XNNPACK's partitions and weights depend on it."""
        cdef Step step
        return sorted([
            (step.subgraph, step.index)
            for steps in self.subgraphs for step in steps if step.reason == BEATS_XNNPACK
        ])

    cdef Plan with_steps(self, list changed):
        """Give a plan in which these take the places of the steps with the same numbers."""
        cdef Step step
        new = {(step.subgraph, step.index): step for step in changed}
        return Plan(tuple([
            tuple([new.get((step.subgraph, step.index), step) for step in steps])
            for steps in self.subgraphs
        ]))
