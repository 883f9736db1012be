from libc.stdint cimport int64_t, uint64_t

from tflite_cy._system.sync cimport tfcy_atomic, tfcy_load
from tflite_cy._runtime.tensor_memory cimport TensorMemory
from tflite_cy._session.graph cimport Graph


cdef extern from *:
    # Unlike a thread's identifier, this is not given again once the thread has ended.
    uint64_t thread_serial "PyThreadState_Get()->id"

# The last round in which each thing happened to a tensor.
cdef struct Use:
    int64_t set_for
    int64_t read_in
    int64_t owner_read_in


cdef class Caller:
    cdef int64_t set_for        # the round that its last input was for
    cdef int64_t replaced_for   # the first round since then with another's input in its place, or 0
    cdef int64_t owned          # the last round that it both fed and ran
    cdef dict lost_inputs       # by tensor index, what it set and no invoke saw, if that is known
    cdef dict asked_shapes      # by tensor index, the resizes that it has not yet set a value for
    cdef set read_before_loss   # None, unless the results of `owned` were overwritten
    cdef tfcy_atomic *views     # by tensor index, how many of the views that it took still live
    cdef bint reads_twice
    cdef bint has_invoked
    cdef bint has_overlapped    # it is known to take no lock


cdef class RaceGuard:
    cdef Graph graph
    cdef object callers         # thread-local, so a thread's record ends with it
    cdef uint64_t serial
    cdef Caller caller          # that of the thread `serial`
    cdef Caller owner           # who both fed and ran this round, or None
    cdef Caller invoker
    cdef Caller resizer
    cdef list setters           # by tensor index
    cdef Use *uses
    cdef int64_t round
    cdef bint has_new_inputs
    cdef bint is_invoking       # read without the lock

    cdef int switch_caller(self) except -1
    cdef object contents(self, TensorMemory memory)
    cdef int require_contents(self, TensorMemory memory, object expected) except -1
    cdef int note_overlap(self) except -1
    cdef int note_resize(self, TensorMemory memory, tuple shape, bint changes) except -1
    cdef int note_allocation(self) except -1
    cdef object new_view(self, TensorMemory memory)
    cdef bint has_others_view(self, TensorMemory memory) noexcept
    cdef int note_contested_set(self, TensorMemory memory) except -1
    cdef int take_input(self, TensorMemory memory) except -1
    cdef int take_results(self) except -1
    cdef int check_shape(self, TensorMemory memory, tuple given) except -1
    cdef int check_inputs(self, list memories) except -1
    cdef int check_views(self, list viewed) except -1
    cdef int check_read(self, TensorMemory memory) except -1

    # These are part of every frame, so they are inline.

    cdef inline int identify(self) except -1:
        return 0 if self.serial == thread_serial else self.switch_caller()

    cdef inline int before_set(self, TensorMemory memory) except -1:
        self.identify()
        if (
            self.setters[memory.place.index] is not self.caller or self.caller.lost_inputs
            or self.caller.asked_shapes or tfcy_load(&memory.place.exports)
        ):
            self.note_contested_set(memory)
        self.uses[memory.place.index].set_for = self.caller.set_for = self.round + 1
        self.caller.replaced_for = 0
        self.has_new_inputs = True
        return 0

    cdef inline int before_invoke(self, list memories) except -1:
        self.identify()
        if self.caller.lost_inputs or self.caller.has_overlapped:
            self.check_inputs(memories)
        if self.invoker is not self.caller:
            self.invoker = self.caller
        self.caller.has_invoked = True
        return 0

    cdef inline int begin_round(self) except -1:
        self.identify()
        if self.caller.set_for > self.round:
            if self.owner is not self.caller:
                self.take_results()
                self.owner = self.caller
            self.caller.owned = self.round + 1
        elif self.has_new_inputs:
            self.owner = None
        else:
            return 0
        self.round += 1
        self.has_new_inputs = False
        if self.caller.read_before_loss is not None:
            self.caller.read_before_loss = None
        return 0

    cdef inline int before_read(self, TensorMemory memory) except -1:
        cdef Use *use = &self.uses[memory.place.index]
        self.identify()
        if self.owner is not self.caller or self.caller.lost_inputs:
            self.check_read(memory)
        if self.owner is self.caller:
            self.caller.reads_twice |= use.owner_read_in == self.round
            use.owner_read_in = self.round
        use.read_in = self.round
        return 0
