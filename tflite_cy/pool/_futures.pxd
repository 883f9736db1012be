from tflite_cy._runtime.thread_group cimport Latch


cdef class Receipt(Latch):
    cdef object value
    cdef object error
    cdef bint is_cancelled

    cpdef set_result(self, object value)
    cpdef object result(self)
