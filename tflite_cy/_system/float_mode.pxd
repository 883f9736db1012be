from libc.stdint cimport uint64_t


cdef extern from "_system/float_mode.h" nogil:
    ctypedef uint64_t tfcy_float_mode
    tfcy_float_mode tfcy_get_float_mode()
    void tfcy_set_float_mode(tfcy_float_mode mode)
