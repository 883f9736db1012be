ctypedef void (*Destructor)(void *) noexcept nogil


cdef class Handle:
    cdef void *pointer
    cdef Destructor destroy
    cdef object needs           # whatever the native object points into
    cdef readonly str label
    cdef bint is_xnnpack


cdef Handle handle_of(void *pointer, Destructor destroy, object needs, str label)
cdef bint is_opaque_delegate(void *delegate) noexcept
