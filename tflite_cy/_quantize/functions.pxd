from libc.stdint cimport int32_t


cdef extern from "_quantize/quantize.h":
    enum:
        TFLQ_WIDTHS_ABOVE
        TFLQ_WIDTHS_BELOW
        TFLQ_FEW_VALUES
        TFLQ_SMALL_SHARE


# In both structs, element i of a C-ordered array belongs to channel (i // inner) % channels.
cdef struct Affine:
    int type                    # the stored type, as a TfLiteType value
    Py_ssize_t channels
    Py_ssize_t inner
    const float *scale
    const int32_t *zero_point

cdef struct Normalization:
    Py_ssize_t channels
    Py_ssize_t inner
    const float *mean
    const float *std


# `source_type` is FLOAT32, FLOAT64 or UINT8. `normalization` may be NULL. An `affine` of type
# FLOAT32 stores the normalized values and ignores its other fields. Nothing may overlap.
cdef void quantize_into(
    const void *source, int source_type, void *target, Py_ssize_t count,
    const Affine *affine, const Normalization *normalization,
) noexcept nogil

# The same, for an integer `affine`. Gives True if `refusal.check` might refuse a row of the values.
cdef bint screen_into(
    const void *source, int source_type, void *target, Py_ssize_t count, Py_ssize_t row_length,
    const Affine *affine, const Normalization *normalization,
) noexcept nogil

cdef void dequantize_into(
    const void *source, void *target, Py_ssize_t count, const Affine *affine
) noexcept nogil
