"""Who runs each node of an interpreter, and why.

A plan never changes. `NativeInterpreter` replaces its own whenever a delegate is applied or a
choice is recorded, so every reader sees the same, current answer.
"""

cimport cython

from tflite_cy._library.structs cimport (
    OP_CUSTOM,
    OP_DELEGATE,
    listed,
    tflk_ints,
    tflk_node,
    tflk_opaque_partition,
    tflk_partition,
    tflk_registration,
)

from .delegates cimport Handle, is_opaque_delegate

from enum import Enum


class Runner(Enum):
    RUNTIME = "the op's own kernel: a builtin one, or a custom op of the user's"
    XNNPACK = "XNNPACK"
    ENGINE = "our convolution engine, which is a delegate too"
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
UNFIT_FOR_XNNPACK = "XNNPACK would fail on it, or get it wrong"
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
    """The steps of an interpreter.

    Attributes
    ----------
    subgraphs : tuple
        A tuple of steps for each subgraph, in the order in which they run.
    left_by_engine : dict
        By (subgraph, node), why the engine left each node that it looked at.
    """

    def __cinit__(self, tuple subgraphs not None, dict left_by_engine not None):
        self.subgraphs, self.left_by_engine = subgraphs, left_by_engine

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
            (step.subgraph, node)
            for steps in self.subgraphs for step in steps for node in step.nodes
            if step.reason == BEATS_XNNPACK or step.runner is Runner.ENGINE
        ])

    cdef Plan with_steps(self, list changed):
        """Give a plan in which these take the places of the steps with the same numbers."""
        cdef Step step
        new = {(step.subgraph, step.index): step for step in changed}
        return Plan(tuple([
            tuple([new.get((step.subgraph, step.index), step) for step in steps])
            for steps in self.subgraphs
        ]), self.left_by_engine)


# `read_steps` runs inside the runtime, where a KeyboardInterrupt would be lost, so it may run no
# bytecode. Looking up a member of an enum does.
cdef object BY_RUNTIME = Runner.RUNTIME, BY_NOBODY = Runner.NOBODY
cdef object BY_XNNPACK = Runner.XNNPACK, BY_ENGINE = Runner.ENGINE, BY_DELEGATE = Runner.DELEGATE


cdef tuple read_steps(
    tflk_context *context, int subgraph, Plan previous, list delegates, set stand_ins
):
    """Read a subgraph's steps from the runtime, which shows them only while it applies a delegate.

    A node that no delegate has keeps its step in `previous`, with what was recorded there.
    `stand_ins` has the addresses of the operators that run nothing.
    """
    cdef tflk_ints *order
    cdef tflk_node *node
    cdef tflk_registration *kernel
    cdef Step step
    cdef int index
    earlier = {}
    if previous is not None:
        for step in previous.subgraphs[subgraph]:
            earlier[step.index] = step
    steps = []
    context.get_plan(context, &order)
    for index in order.at[:order.size]:
        context.get_node(context, index, &node, &kernel)
        if kernel.code == OP_DELEGATE and node.options != NULL:
            steps.append(read_partition(subgraph, index, node, delegates))
        elif index in earlier:
            steps.append(earlier[index])
        elif <size_t>kernel.external in stand_ins or (
            kernel.code == OP_CUSTOM and kernel.prepare == NULL and kernel.external == NULL
        ):
            steps.append(Step(subgraph, index, (index,), BY_NOBODY, RUNTIME_LACKS_OP))
        else:
            steps.append(Step(subgraph, index, (index,), BY_RUNTIME, NOT_TAKEN))
    return tuple(steps)


cdef Step read_partition(int subgraph, int index, tflk_node *node, list delegates):
    cdef void *owner = (<tflk_partition *>node.options).delegate
    cdef Handle delegate
    nodes = listed(
        (<tflk_opaque_partition *>node.options).nodes
        if is_opaque_delegate(owner)
        else (<tflk_partition *>node.options).nodes
    )
    for delegate in delegates:
        if delegate.pointer == owner:
            runner = BY_ENGINE if delegate.is_engine else BY_DELEGATE
            runner = BY_XNNPACK if delegate.is_xnnpack else runner
            return Step(subgraph, index, nodes, runner, DELEGATED, delegate.label)
    # The only one that the runtime applies by itself.
    return Step(subgraph, index, nodes, BY_DELEGATE, DELEGATED, "NNAPI")
