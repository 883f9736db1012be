from tflite_cy._runtime.interpreter cimport Native
from tflite_cy._runtime.tensor_memory cimport Place, Slot


cdef struct Link:
    Place *source
    Place *target
    float *scratch      # set if the state must be requantized
    bint can_swap
    bint is_pending     # the state is still only in `source`


cdef class Feedback:
    cdef Link *links
    cdef int count
    cdef readonly list pairs
    cdef list scratch_arrays

    cdef int check_shapes(self, dict slots) except -1
    cdef int arm(self, Native native, bint is_static) except -1
    cdef int clear(self) except -1
    cdef bint settle(self, Place *place) noexcept
    cdef void before_invoke(self, Native native) noexcept nogil
    cdef bint after_invoke(self) noexcept nogil


cdef int place_at(Native native, Place *place, char *data) noexcept nogil
