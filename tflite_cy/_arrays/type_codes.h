/* The TfLiteType values that compiled code tests for. dtypes.py has the whole table. */
#ifndef TFCY_TYPE_CODES_H
#define TFCY_TYPE_CODES_H

enum {
    TFCY_FLOAT32 = 1,
    TFCY_INT32 = 2,
    TFCY_UINT8 = 3,
    TFCY_INT64 = 4,
    TFCY_STRING = 5,
    TFCY_BOOL = 6,
    TFCY_INT16 = 7,
    TFCY_COMPLEX64 = 8,
    TFCY_INT8 = 9,
    TFCY_FLOAT16 = 10,
    TFCY_FLOAT64 = 11,
    TFCY_TYPE_LIMIT
};

#endif
