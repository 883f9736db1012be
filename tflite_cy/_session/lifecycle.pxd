from tflite_cy._system.sync cimport tfcy_atomic, tfcy_lock
from tflite_cy._runtime.interpreter cimport NativeInterpreter


cdef enum:
    # Values of `stop_request`.
    CANCELLED = 1
    ABANDONED = 2


cdef class Generation:
    cdef readonly long number
    cdef str ended_by
    cdef tfcy_atomic has_ended


cdef class Lifecycle:
    cdef tfcy_lock lock
    cdef tfcy_atomic closed
    cdef tfcy_atomic stop_request   # read between batch rows
    cdef long forks_seen
    cdef str closed_reason
    cdef Generation generation
    cdef readonly NativeInterpreter native
    cdef readonly list helpers      # sessions that a batch's workers use
    cdef object stream_runner       # on the session in which streams take turns, or None
    cdef readonly set worker_threads

    cpdef Generation current_generation(self)
    cdef int enter_slowly(self) except -1
    cdef int wait(self) except -1
    cdef set holders(self)
    cdef bint waits_for(self, object thread) except -1
    cdef int notice_fork(self) except -1
    cdef void free_if_idle(self) noexcept
    cdef void release_memory(self) noexcept
    cdef int drop_helpers(self) except -1
    cdef int advance(self, str call) except -1
