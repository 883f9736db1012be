cdef extern from "_arrays/type_codes.h":
    enum:
        FLOAT32 "TFCY_FLOAT32"
        INT32 "TFCY_INT32"
        UINT8 "TFCY_UINT8"
        STRING "TFCY_STRING"
        INT16 "TFCY_INT16"
        INT8 "TFCY_INT8"
        FLOAT64 "TFCY_FLOAT64"
