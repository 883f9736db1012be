from tflite_cy._runtime.thread_group cimport Latch


cdef class Receipt(Latch):
    cdef object value
    cdef object error
    cdef bint is_cancelled
    cdef object on_cancel       # a function, or None

    cpdef set_result(self, object value)
    cpdef object result(self)


cdef class Turns:
    cdef list idle
    cdef readonly object waiting    # a deque
    cdef object join, take_first    # its methods

    cdef object borrow(self)
    cdef int queue(self, object job) except -1
    cdef int give_back(self, object item) except -1


cdef class Backlog:
    cdef dict jobs          # from each job that is neither done nor cancelled to its stream or None
    cdef dict per_stream    # how many of them each stream has
    cdef Py_ssize_t behind_own_stream

    cdef int add(self, object job, object stream) except -1
    cdef int discard(self, object job) except -1
    cdef Py_ssize_t count_waiting(self, Py_ssize_t callers, Py_ssize_t runners) except -1
