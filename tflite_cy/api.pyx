"""Lets another Cython extension invoke and reach tensor data in its own `nogil` loop."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from tflite_cy._interpreter.runner cimport Runner
from tflite_cy._library.structs cimport STATUS_OK
from tflite_cy._system.sync cimport tfcy_atomic, tfcy_coarse_nanoseconds, tfcy_thread
from tflite_cy._runtime.tensor_memory cimport INPUT, TensorMemory
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport SIGNAL_NANOSECONDS, Session
from tflite_cy._tensor.tensor cimport pin

from tflite_cy.errors import ClosedError, DTypeError, InvokeError

__all__ = ["Lease"]


@cython.final
@cython.no_gc_clear
cdef class _State:
    """Kept out of `Lease`, whose layout clients compile in."""

    cdef Runner runner
    cdef Session session
    cdef Graph graph
    cdef list pins
    cdef tfcy_atomic thread     # the one inside the `with` block, or 0
    cdef int64_t next_signal_check

    def __dealloc__(self):
        # A lease that is dropped inside its block must not keep the lock for ever.
        if self.thread != 0:
            self.pins = None
            self.session.leave()

    cdef int check(self) except -1 nogil:
        if self.thread != tfcy_thread():
            with gil:
                raise ClosedError("a Lease works only inside its `with` block, on that thread")
        return 0

    cdef TensorData describe(self, TensorMemory memory) except *:
        self.check()
        if not memory.place.bits:
            raise DTypeError(f"{memory.label} is {memory.element.name}, which has no fixed layout")
        self.session.open_data(self.graph, memory, memory.role == INPUT)
        return TensorData(
            memory.place.data, memory.place.nbytes, memory.place.size, memory.place.ndim,
            <Py_ssize_t *>memory.place.dims, memory.place.affine.type, memory.role != INPUT,
        )

    cdef int check_status(self, int status) except -1:
        self.next_signal_check = tfcy_coarse_nanoseconds() + SIGNAL_NANOSECONDS
        self.session.finish(self.graph, status)
        self.session.should_stop()
        PyErr_CheckSignals()
        return 0


cdef class Lease:
    """Holds an interpreter's or a signature's lock for the length of a ``with`` block.

    Inside it, Cython code can call ``input(i)``, ``output(i)`` and ``invoke()`` without the GIL.
    The first two take the GIL for a moment, so in a static graph call them before the loop: their
    pointers hold until the block ends. In a dynamic graph they hold until the next ``invoke()``.
    """

    def __cinit__(self, Runner interpreter not None):
        cdef _State state = _State.__new__(_State)
        state.runner, state.session = interpreter, interpreter.session()
        state.graph = interpreter._graph
        self.state = state

    def __enter__(self):
        cdef _State state = <_State>self.state
        state.session.enter()
        try:
            state.session.ready(state.graph)
            state.session.begin_loop(state.graph)
            # Counted as views, so that feedback never swaps the pointers.
            state.pins = [pin(state.graph, memory) for memory in state.graph.edges]
        except BaseException:
            state.session.leave()
            raise
        state.thread = tfcy_thread()
        return self

    def __exit__(self, *exception):
        cdef _State state = <_State>self.state
        state.check()
        state.thread, state.pins = 0, None
        state.session.leave()

    cdef TensorData input(self, Py_ssize_t position) except * nogil:
        with gil:
            state = <_State>self.state
            return state.describe(state.runner.all_inputs._memory(position))

    cdef TensorData output(self, Py_ssize_t position) except * nogil:
        with gil:
            state = <_State>self.state
            return state.describe(state.runner.all_outputs._memory(position))

    cdef int invoke(self) except -1 nogil:
        """Raises as `Interpreter.invoke` does, and also on `cancel()` and Ctrl-C."""
        (<_State>self.state).check()
        if (<_State>self.state).session.must_be_reset():
            with gil:
                raise InvokeError("the last invoke failed. Leave the block and call reset().")
        cdef int status = (<_State>self.state).graph.step(True)
        (<_State>self.state).session.note_invoke((<_State>self.state).graph)
        if (
            status != STATUS_OK
            or (<_State>self.state).session.is_told_to_stop()
            or tfcy_coarse_nanoseconds() > (<_State>self.state).next_signal_check
        ):
            with gil:
                (<_State>self.state).check_status(status)
        return 0
