"""Keeps a thread from taking another's answer for its own.

A program's lock cannot be seen, and work may pass from thread to thread. So a call is refused only
if its own thread has lost something: an input that no invoke saw, or results that nobody read.
A round is an invoke on new inputs, with any repeats of it.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from tflite_cy._system.sync cimport tfcy_add
from tflite_cy._runtime.tensor_memory cimport CONSTANT, INPUT
from tflite_cy._tensor.tensor cimport pin

from _thread import _local

from . import _messages


@cython.final
cdef class Caller:
    """What one thread has done to one graph."""

    def __cinit__(self, size_t tensor_count):
        self.lost_inputs, self.asked_shapes = {}, {}
        self.views = <tfcy_atomic *>PyMem_Calloc(tensor_count, sizeof(tfcy_atomic))
        if self.views == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.views)


@cython.final
@cython.no_gc
cdef class TakenView:
    """An array's base, which counts as its taker's view wherever the array goes."""

    cdef Caller taker
    cdef int index
    cdef object export

    def __dealloc__(self):
        if self.taker is not None:
            tfcy_add(&self.taker.views[self.index], -1)


@cython.final
cdef class RaceGuard:
    """Every method needs the session's lock."""

    def __init__(self, Graph graph not None):
        self.graph, layout = graph, graph.layout
        self.callers = _local()
        self.setters = [None] * len(layout.tensors)
        self.uses = <Use *>PyMem_Calloc(len(layout.tensors), sizeof(Use))
        if self.uses == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.uses)

    cdef int switch_caller(self) except -1:
        if not hasattr(self.callers, "caller"):
            self.callers.caller = Caller(len(self.setters))
        self.caller, self.serial = self.callers.caller, thread_serial
        return 0

    cdef object contents(self, TensorMemory memory):
        """An input's values, or None if they are not known. A view may be about to write."""
        if not (self.graph.is_allocated and memory.role == INPUT and memory.place.bits):
            return None
        if memory.place.data == NULL or tfcy_load(&memory.place.exports):
            return None
        return memory.current_shape(), memory.place.data[:memory.place.nbytes]

    cdef int require_contents(self, TensorMemory memory, object expected) except -1:
        if expected is None or expected != self.contents(memory):
            raise _messages.race(f"replaced {memory.label} after this thread set it")
        return 0

    cdef int note_overlap(self) except -1:
        """This call began during another thread's invoke, which no lock or hand-over allows."""
        self.identify()
        self.caller.has_overlapped = self.invoker.has_overlapped = True
        return 0

    cdef int note_resize(self, TensorMemory memory, tuple shape, bint changes) except -1:
        if memory.role == INPUT:
            self.identify()
            self.caller.asked_shapes[memory.place.index] = shape
            if changes:
                self.take_input(memory)
                self.resizer = self.caller
        return 0

    cdef int note_allocation(self) except -1:
        self.identify()
        self.take_results()
        self.has_new_inputs = True
        return 0

    cdef object new_view(self, TensorMemory memory):
        """Give an array's base. Viewing an input counts as setting it, and any other as reading."""
        if memory.role == INPUT:
            self.before_set(memory)
        else:
            self.before_read(memory)
        cdef TakenView view = TakenView.__new__(TakenView)
        view.export = pin(self.graph, memory)
        view.taker, view.index = self.caller, memory.place.index
        tfcy_add(&self.caller.views[view.index], 1)
        return view

    cdef bint has_others_view(self, TensorMemory memory) noexcept:
        # A view may end at any moment. Read in this order, that can never hide another's.
        cdef tfcy_atomic total = tfcy_load(&memory.place.exports)
        return total > tfcy_load(&self.caller.views[memory.place.index])

    cdef int note_contested_set(self, TensorMemory memory) except -1:
        cdef int index = memory.place.index
        self.take_input(memory)
        self.setters[index] = self.caller
        self.caller.asked_shapes.pop(index, None)
        self.caller.lost_inputs.pop(index, None)
        if self.has_others_view(memory):
            self.caller.lost_inputs[index] = None
        is_result = index in self.graph.layout.outputs or memory.role != INPUT
        if is_result and self.owner is not self.caller:
            self.take_results()
        return 0

    cdef int take_input(self, TensorMemory memory) except -1:
        cdef int index = memory.place.index
        cdef Caller setter = self.setters[index]
        if setter is not None and setter is not self.caller:
            if self.uses[index].set_for > self.round and index not in setter.lost_inputs:
                setter.lost_inputs[index] = self.contents(memory)
            setter.replaced_for = setter.replaced_for or self.round + 1
            self.setters[index] = None
        return 0

    cdef int take_results(self) except -1:
        cdef int index
        if self.owner is not None and self.owner is not self.caller:
            self.owner.read_before_loss = {
                index for index in range(len(self.setters))
                if self.uses[index].read_in == self.round
            }
        self.owner = None
        return 0

    cdef int check_shape(self, TensorMemory memory, tuple given) except -1:
        """Name the cause if a value does not fit because of another thread's resize."""
        self.identify()
        if self.resizer is not None and self.resizer is not self.caller:
            if self.caller.asked_shapes.get(memory.place.index) == given:
                raise _messages.race(f"resized an input after this thread resized {memory.label}")
        return 0

    cdef int check_inputs(self, list memories) except -1:
        cdef Caller caller = self.caller, setter
        cdef int index
        for index, expected in caller.lost_inputs.items():
            self.require_contents(memories[index], expected)
        if caller.has_overlapped and caller.replaced_for:
            raise _messages.race("replaced an input after this thread set it")
        # Both threads set the same values, so each has a round to come.
        for index in caller.lost_inputs:
            caller.set_for = max(caller.set_for, self.round + 1)
            setter = self.setters[index]
            if setter is not None and self.uses[index].set_for > self.round:
                self.uses[index].set_for = setter.set_for = self.round + 2
        caller.lost_inputs.clear()
        return 0

    cdef int check_views(self, list viewed) except -1:
        """A signature call may run under a view, unless that is part of another thread's round."""
        cdef TensorMemory memory
        cdef Caller owner = self.owner
        self.identify()
        cdef bint is_anothers = owner is not None and owner is not self.caller and owner.has_invoked
        for memory in viewed:
            if (
                self.has_others_view(memory) if memory.role == INPUT
                else is_anothers and tfcy_load(&owner.views[memory.place.index])
            ):
                raise _messages.race(f"has a view of {memory.label}")
        return 0

    cdef int check_read(self, TensorMemory memory) except -1:
        cdef Caller caller = self.caller
        cdef int index = memory.place.index
        if index in caller.lost_inputs:
            self.require_contents(memory, caller.lost_inputs[index])
        if memory.role == CONSTANT or self.owner is caller:
            return 0
        if memory.role == INPUT and index not in self.graph.layout.outputs:
            return 0
        cdef bint is_lost = caller.has_overlapped and 0 < caller.replaced_for <= self.round
        # A thread that has fed a later round is waiting for that one.
        if caller.read_before_loss is not None and not caller.owned < caller.set_for <= self.round:
            # One that has had its answer may be given another's, unless its maker has taken that.
            is_lost |= (
                index not in caller.read_before_loss or caller.owned == self.round
                or (caller.reads_twice and self.uses[index].owner_read_in == self.round)
            )
        if is_lost:
            raise _messages.race(f"overwrote {memory.label} before this thread read it")
        caller.read_before_loss = None
        return 0
