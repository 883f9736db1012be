from libc.stdint cimport uint32_t


cdef extern from "_system/cpu.h":
    ctypedef uint32_t tfcy_features
    enum:
        TFCY_AVX2
        TFCY_NEON


# What this CPU has, less what a test has masked.
cdef tfcy_features usable_features
