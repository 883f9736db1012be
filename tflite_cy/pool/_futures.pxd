from tflite_cy._runtime.thread_group cimport Latch


cdef class Receipt(Latch):
    cdef object value
    cdef object error
    cdef bint is_cancelled

    cpdef set_result(self, object value)
    cpdef object result(self)


cdef class Turns:
    cdef list idle
    cdef readonly list waiting

    cdef object borrow(self)
    cdef int queue(self, object job) except -1
    cdef int give_back(self, object item) except -1
