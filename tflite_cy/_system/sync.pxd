from libc.stdint cimport int64_t


cdef extern from "_system/sync.h" nogil:
    ctypedef Py_ssize_t tfcy_atomic
    tfcy_atomic tfcy_load(tfcy_atomic *)
    tfcy_atomic tfcy_swap(tfcy_atomic *, tfcy_atomic)
    tfcy_atomic tfcy_add(tfcy_atomic *, tfcy_atomic)
    bint tfcy_claim(tfcy_atomic *, tfcy_atomic)

    int64_t tfcy_nanoseconds()
    int64_t tfcy_coarse_nanoseconds()

    ctypedef struct tfcy_lock:
        tfcy_atomic owner
        tfcy_atomic waiters
    tfcy_atomic tfcy_thread()
    bint tfcy_lock_init(tfcy_lock *)
    void tfcy_lock_destroy(tfcy_lock *)
    bint tfcy_lock_try(tfcy_lock *)
    bint tfcy_lock_wait(tfcy_lock *)
    void tfcy_lock_release(tfcy_lock *)
