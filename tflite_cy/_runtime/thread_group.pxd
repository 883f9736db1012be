from tflite_cy._system.sync cimport tfcy_atomic


cdef class Latch:
    cdef tfcy_atomic opened
    cdef object lock        # held until the latch opens

    cpdef bint is_open(self) noexcept
    cpdef open(self)
    cpdef bint wait(self, double seconds=*) except -1


cdef class ThreadGroup:
    cdef str name
    cdef long forks_at_birth
    cdef object lock
    cdef list threads       # each with a latch that opens when its function ends
    cdef dict unjoined      # a set of threads, with an atomic `pop`

    cdef int wait_through_signals(self, list latches) except -1
