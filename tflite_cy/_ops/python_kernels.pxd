from tflite_cy._runtime.interpreter cimport NativeInterpreter


cdef class Callbacks:
    cdef NativeInterpreter native
    cdef list owned         # objects that the runtime points to
    cdef dict values        # token -> a variant or resource value, during an invoke
    cdef unsigned long long last_token
    cdef Py_ssize_t sweep_at
    cdef object failure

    cdef void end_invoke(self) noexcept
    cdef object token_for(self, object value)
    cdef int sweep(self) except -1
    cpdef raise_failure(self, object error_type)
