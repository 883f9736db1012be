"""Reads the usual forms of `mean` and `std` with no Python call.

Whatever this declines, errors included, goes to `staging`, which gives the same values.
"""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongAndOverflow
from libc.math cimport fabsf, isfinite

from tflite_cy._arrays.type_codes cimport FLOAT32, FLOAT64, UINT8
from tflite_cy._runtime.tensor_memory cimport TensorMemory, Transfer


cdef extern from "numpy/arrayscalars.h":
    """
    #define TFCY_IS_FLOAT32(value) (Py_TYPE(value) == &PyFloatArrType_Type)
    #define TFCY_IS_FLOAT64(value) (Py_TYPE(value) == &PyDoubleArrType_Type)
    #define TFCY_FLOAT32_OF(value) PyArrayScalar_VAL(value, Float)
    """
    bint TFCY_IS_FLOAT32(object value)
    bint TFCY_IS_FLOAT64(object value)
    float TFCY_FLOAT32_OF(object value)


cdef enum:
    MOST_CHANNELS = 512
    LARGE_OFFSET = 1024     # as in `staging`, which then works in double precision

cdef struct Parameter:
    Py_ssize_t count
    int axis                # from the end, so 1 is the last; 0 for a single value
    float values[MOST_CHANNELS]

cdef struct Scaling:
    Py_ssize_t inner
    Parameter mean
    Parameter std


cdef inline bint is_normalizable(TensorMemory memory, object value) except -1:
    cdef cnp.ndarray array = <cnp.ndarray>value
    if not (
        memory.has_kernel and cnp.PyArray_CheckExact(value) and cnp.PyArray_SIZE(array) > 0
        and cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISNOTSWAPPED(array)
    ):
        return False
    if cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT or cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE:
        return True
    # A tag can mark bytes as the bit patterns of float8.
    return cnp.PyArray_TYPE(array) == cnp.NPY_UBYTE and not value.dtype.metadata


cdef inline bint read_number(float *number, object value) noexcept:
    cdef int overflows = 0
    if type(value) is float or TFCY_IS_FLOAT64(value):
        number[0] = <float>PyFloat_AS_DOUBLE(value)
    elif TFCY_IS_FLOAT32(value):
        number[0] = TFCY_FLOAT32_OF(value)
    elif type(value) is int:
        number[0] = <float><double>PyLong_AsLongAndOverflow(value, &overflows)
    else:
        return False
    return not overflows


cdef inline bint read_array(Parameter *parameter, cnp.ndarray array, int rank) noexcept:
    """It may vary along one axis."""
    cdef int axis, ndim = cnp.PyArray_NDIM(array), kind = cnp.PyArray_TYPE(array)
    cdef Py_ssize_t at
    parameter.count = cnp.PyArray_SIZE(array)
    if not (
        cnp.PyArray_ISCARRAY_RO(array) and ndim <= rank and 0 < parameter.count <= MOST_CHANNELS
        and (kind == cnp.NPY_FLOAT or kind == cnp.NPY_DOUBLE)
    ):
        return False
    for axis in range(ndim if parameter.count > 1 else 0):
        if cnp.PyArray_DIM(array, axis) == parameter.count:
            parameter.axis = ndim - axis
    for at in range(parameter.count):
        if kind == cnp.NPY_FLOAT:
            parameter.values[at] = (<float *>cnp.PyArray_DATA(array))[at]
        else:
            parameter.values[at] = <float>(<double *>cnp.PyArray_DATA(array))[at]
    return parameter.count == 1 or parameter.axis > 0


cdef inline bint read_parameter(Parameter *parameter, value, float usual, int rank) except -1:
    cdef Py_ssize_t at
    cdef tuple items
    parameter.count, parameter.axis, parameter.values[0] = 1, 0, usual
    if value is None or read_number(parameter.values, value):
        return True
    if cnp.PyArray_CheckExact(value):
        return read_array(parameter, <cnp.ndarray>value, rank)
    if type(value) is not tuple and type(value) is not list:
        return False
    items = tuple(value)
    parameter.count, parameter.axis = len(items), len(items) > 1
    if not (0 < parameter.count <= MOST_CHANNELS and rank):
        return False
    for at in range(parameter.count):
        if not read_number(&parameter.values[at], items[at]):
            return False
    return True


cdef inline bint read_scaling(Scaling *scaling, object source, object mean, object std) except -1:
    """Give `mean` and `std` one value for each channel of a source that `is_normalizable`."""
    cdef cnp.ndarray array = <cnp.ndarray>source
    cdef int rank = cnp.PyArray_NDIM(array)
    cdef Py_ssize_t at
    if not (
        read_parameter(&scaling.mean, mean, 0, rank) and read_parameter(&scaling.std, std, 1, rank)
    ):
        return False
    cdef Parameter *wide = &scaling.mean if scaling.mean.axis else &scaling.std
    cdef Parameter *other = &scaling.std if scaling.mean.axis else &scaling.mean
    if other.axis and (other.axis != wide.axis or other.count != wide.count):
        return False
    if wide.axis and cnp.PyArray_DIM(array, rank - wide.axis) != wide.count:
        return False
    for at in range(other.count, wide.count):
        other.values[at] = other.values[0]
    other.count, scaling.inner = wide.count, 1
    for at in range(1, wide.axis):
        scaling.inner *= cnp.PyArray_DIM(array, rank - at)
    for at in range(wide.count):
        if not (
            isfinite(scaling.mean.values[at]) and isfinite(scaling.std.values[at])
            and scaling.std.values[at] != 0
        ):
            return False
        if cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE and (
            fabsf(scaling.mean.values[at]) > LARGE_OFFSET * fabsf(scaling.std.values[at])
        ):
            return False
    return True


cdef inline void set_normalized(Transfer *transfer, object source, Scaling *scaling) noexcept:
    """Amend a transfer that was pointed at `source`. It borrows `scaling`."""
    cdef int kind = cnp.PyArray_TYPE(<cnp.ndarray>source)
    transfer.real_type = (
        FLOAT32 if kind == cnp.NPY_FLOAT else FLOAT64 if kind == cnp.NPY_DOUBLE else UINT8
    )
    transfer.normalization.channels = scaling.mean.count
    transfer.normalization.inner = scaling.inner
    transfer.normalization.mean = scaling.mean.values
    transfer.normalization.std = scaling.std.values
