from tflite_cy._runtime.interpreter cimport NativeInterpreter
from tflite_cy._runtime.tensor_memory cimport Place, TensorMemory


cdef struct Link:
    Place *source
    Place *target
    Place *snapshot     # set if `target` is also an output, to keep that one's values
    float *scratch      # set if the state must be requantized
    bint can_swap
    bint is_pending     # the state is still only in `source`


cdef class Feedback:
    cdef Link *links
    cdef int count
    cdef readonly list pairs
    cdef list scratch_arrays
    cdef dict snapshots     # by fed input

    cdef TensorMemory as_output(self, TensorMemory memory)
    cdef int check_binding(self, TensorMemory memory, TensorMemory given, list edges) except -1
    cdef int check_shapes(self, dict memories) except -1
    cdef int attach(self, NativeInterpreter native, bint is_static) except -1
    cdef int clear(self) except -1
    cdef bint flush(self, Place *place) noexcept
    cdef void before_invoke(self, NativeInterpreter native) noexcept nogil
    cdef bint after_invoke(self) noexcept nogil


cdef int place_at(NativeInterpreter native, Place *place, char *data) noexcept nogil
