from tflite_cy._session.state_access cimport Snapshot

from .runner cimport Runner


cdef class Host:
    cdef readonly object builder

    cdef Runner begin(self, bint runs)
    cdef int end(self, Runner runner) except -1
    cdef int catch_up(self) except -1
    cdef object detached(self, object value)


cdef class Stream:
    cdef Host host
    cdef Snapshot initial
    cdef Snapshot saved         # replaced only during its turn
    cdef bint is_closed
    cdef object __weakref__

    cdef Host open_host(self)
    cdef object call(self, array, tuple more, out, bint real, mean, std)
    cdef object call_on(self, Runner runner, array, tuple more, out, bint real, mean, std)
    cdef object batch(self, tuple arrays, bint real, dict options)
    cdef int keep_state_of(self, Runner runner) except -1
    cdef int keep(self, Snapshot snapshot) except -1
