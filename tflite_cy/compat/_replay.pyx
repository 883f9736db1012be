"""Finds the values of inner tensors that an invoke did not keep.

A twin session, which keeps every tensor, repeats the invoke. So the program's own session, with its
views, outputs and state, is left alone. Before its next invoke, that session is rebuilt to keep the
tensors that were asked for, and a program that goes on reading them needs no more repeats.
"""

cimport cython

from tflite_cy._library.messages import log
from tflite_cy._schema.op_traits import unpacked_weights
from tflite_cy.errors import TFLiteError

from . import _messages


@cython.final
cdef class Replay:
    """Serves one entry point. Every method needs the session's lock."""

    def __init__(self, Session session not None, Graph graph not None):
        from tflite_cy._session.state_parts import find_state

        from ._preserve import preserved_tensors

        self.session, self.graph, self.wanted = session, graph, set()
        self.numbers, self.weights = preserved_tensors(session.builder.program.layout, graph.index)
        try:
            self.has_state = bool(find_state(session.native, session.builder.options).parts)
            self.is_capturable = True
        except TFLiteError:
            self.has_state = True

    cdef str obstacle(self, int subgraph, int index, bint was_first):
        """Note that a tensor is wanted, and say why a repeat could not give it, if so.

        `was_first` says that the invoke began from the state that a new session has.
        """
        if (subgraph, index) not in self.numbers:
            return _messages.NEVER_COMPUTED if subgraph == self.graph.index else _messages.IN_CALLEE
        if self.session.builder.options.delegates:
            return _messages.not_kept("a delegate must not run twice")
        if not self.is_capturable:
            return _messages.not_kept("the model has random ops or hidden state")
        if subgraph == 0 and index not in unpacked_weights(self.graph.layout):
            self.wanted.add(index)
        if self.has_state and not was_first:
            return _messages.not_kept("the model's state has moved on")
        return None

    cdef TensorMemory find(self, int subgraph, int index, long long invoke, dict inputs):
        """Give the twin's tensor, for one with no `obstacle`.

        `inputs` are that invoke's from `Graph.save_inputs`, or None if the graph still holds them.
        """
        from ._preserve import preserving

        cdef int number = self.numbers[subgraph, index]
        cdef bint is_weight = number in self.weights
        if (
            self.twin is None or (is_weight and not self.twin_has_weights)
            or (self.has_state and self.repeated != invoke)
        ):
            self.twin, self.repeated, self.twin_has_weights = None, 0, is_weight
            builder, _ = preserving(self.session.builder, keeps_weights=is_weight)
            self.twin = Session(builder, guards_state=False)
        with self.twin:
            if self.repeated != invoke:
                self.repeated = 0
                self.run_twin(self.graph.save_inputs({}) if inputs is None else inputs)
                self.repeated = invoke
            graph = self.twin.graph(self.graph.index)
            memory = graph.memory(number)
            graph.look_up(memory)
            graph.require_data(memory)
        return memory

    cdef int run_twin(self, dict inputs) except -1:
        cdef Graph graph = self.twin.graph(self.graph.index)
        cdef int status
        self.twin.resize(
            graph, {memory.index: shape for memory, (shape, _) in inputs.items()}, "a repeat"
        )
        graph.restore_inputs({graph.memory(memory.index): inputs[memory] for memory in inputs})
        self.twin.ready(graph)
        with nogil:
            status = graph.step(True)
        return self.twin.finish_or_rerun(graph, status)

    cdef int keep_wanted(self, set others) except -1:
        """Rebuild the session so that it keeps the wanted tensors. No view may live.

        `others` could be read so far, and a new plan might reuse their memory.
        """
        from tflite_cy._rewrite.keep_tensors import keep_tensors

        cdef Session session = self.session
        cdef Graph other
        for other in session.graphs.values():
            if other is not self.graph and other.has_results:
                return 0  # A rebuild would lose them.
        builder, self.twin, state = session.builder, None, None
        try:
            if self.has_state:
                state = session.save_state()
            kept = (self.wanted | others) - unpacked_weights(self.graph.layout)
            program = keep_tensors(builder.program, sorted(kept))
            session.reconfigure(builder._replace(program=program), "keeping an inner tensor")
        except (TFLiteError, MemoryError) as error:
            log(f"inner tensors cannot be kept: {error}")
        finally:
            self.wanted.clear()
            if state is not None:
                load_despite_interrupt(session, state)
        return 0


cdef int load_despite_interrupt(Session session, object state) except -1:
    try:
        session.load_state(state)
    except KeyboardInterrupt:
        session.load_state(state)
        raise
    return 0
