"""Conversion between real values and quantized integers. The loops are in quantize*.c."""

cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.float cimport FLT_MAX
from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, uintptr_t

from tflite_cy._arrays.type_codes cimport FLOAT32, FLOAT64, INT8, INT16, INT32, UINT8
from tflite_cy._system.cpu cimport tfcy_features, usable_features

import numpy as np

from tflite_cy._arrays.quantization import checked
from tflite_cy.errors import DTypeError, ShapeError


cdef extern from "_quantize/quantize.h" nogil:
    ctypedef struct tflq_parameters:
        Py_ssize_t channels
        Py_ssize_t inner
        const void *factors
        const void *offsets

    void tflq_quantize(
        const void *source, int source_type, void *target, int target_type, Py_ssize_t count,
        const tflq_parameters *affine, const tflq_parameters *normalization,
    )
    bint tflq_screen(
        const void *source, int source_type, void *target, int target_type, Py_ssize_t count,
        Py_ssize_t row_length, const tflq_parameters *affine, const tflq_parameters *normalization,
    )
    void tflq_dequantize(
        const void *source, int source_type, void *target, Py_ssize_t count,
        const tflq_parameters *affine,
    )
    void tflq_follow(const tfcy_features *usable)
    const char *tflq_kernel_in_use()


cdef enum:
    UNSUPPORTED = 0
    # Less work than this takes microseconds, and getting the GIL back can take milliseconds.
    RELEASE_GIL_FROM = 65536

# An `Affine`, with room for the per-tensor values that it may point to.
cdef struct StoredAffine:
    Affine affine
    float scale
    int32_t zero_point

cnp.import_array()
tflq_follow(&usable_features)

WIDTHS_ABOVE, WIDTHS_BELOW = TFLQ_WIDTHS_ABOVE, TFLQ_WIDTHS_BELOW
FEW_VALUES, SMALL_SHARE = TFLQ_FEW_VALUES, TFLQ_SMALL_SHARE

cdef cnp.dtype FLOAT32_DTYPE = np.dtype(np.float32)
cdef object float32_scalar = np.float32
cdef object int32_scalar = np.int32
# Calling np.dtype would take longer than quantizing a thousand values.
cdef dict DTYPE_OF_SCALAR = {t: np.dtype(t) for t in (np.int8, np.uint8, np.int16, np.int32)}


cdef void quantize_into(
    const void *source, int source_type, void *target, Py_ssize_t count,
    const Affine *affine, const Normalization *normalization,
) noexcept nogil:
    cdef tflq_parameters steps, moments
    steps = tflq_parameters(affine.channels, affine.inner, affine.scale, affine.zero_point)
    if normalization == NULL:
        tflq_quantize(source, source_type, target, affine.type, count, &steps, NULL)
    else:
        moments = tflq_parameters(
            normalization.channels, normalization.inner, normalization.std, normalization.mean
        )
        tflq_quantize(source, source_type, target, affine.type, count, &steps, &moments)


cdef bint screen_into(
    const void *source, int source_type, void *target, Py_ssize_t count, Py_ssize_t row_length,
    const Affine *affine, const Normalization *normalization,
) noexcept nogil:
    cdef tflq_parameters steps, moments
    steps = tflq_parameters(affine.channels, affine.inner, affine.scale, affine.zero_point)
    if normalization != NULL:
        moments = tflq_parameters(
            normalization.channels, normalization.inner, normalization.std, normalization.mean
        )
    return tflq_screen(
        source, source_type, target, affine.type, count, row_length, &steps,
        NULL if normalization == NULL else &moments,
    )


cdef void dequantize_into(
    const void *source, void *target, Py_ssize_t count, const Affine *affine
) noexcept nogil:
    cdef tflq_parameters steps
    steps = tflq_parameters(affine.channels, affine.inner, affine.scale, affine.zero_point)
    tflq_dequantize(source, affine.type, target, count, &steps)


def quantize(x, scale, zero_point, dtype, *, axis=None, out=None):
    """Convert real values to integers: ``clip(rint(x / scale) + zero_point)``.

    The division is in float32. Ties round to even, values out of range saturate and NaN becomes
    `zero_point`, with the same result on every CPU. A C-contiguous float32, float64 or uint8 array
    is read in place, and anything else is copied first. Large inputs release the GIL.

    Parameters
    ----------
    x : array_like
        Real numbers. They are rounded to float32 first.
    scale : float or sequence of float
        The size of one step. A sequence has an entry for each index of `axis`.
    zero_point : int or sequence of int
        The integer that means zero. A sequence has an entry for each index of `axis`.
    dtype : dtype
        int8, uint8, int16 or int32.
    axis : int, optional
        The axis of the channels, for per-channel parameters.
    out : ndarray or writable buffer, optional
        Takes the result, and must have its type and shape. If it is strided, byte-swapped or
        overlaps `x`, it is filled through a copy.

    Returns
    -------
    ndarray
        `out`, or a new array with the shape of `x`.

    Raises
    ------
    DTypeError
        If a type is wrong, or a zero point does not fit `dtype`.
    ShapeError
        If `out`, `axis` or the number of parameters does not fit `x`.
    ValueError
        If a scale is negative or not finite, or `out` is read-only.
    """
    cdef StoredAffine stored
    cdef cnp.dtype target_dtype = quantized_dtype(dtype)
    cdef cnp.ndarray source = real_array(x)
    _owner = fill_affine(&stored, scale, zero_point, axis, source, target_dtype)
    return convert(source, target_dtype, out, &stored.affine, False)


def dequantize(q, scale, zero_point, *, axis=None, out=None):
    """Convert integers to real values: ``(q - zero_point) * scale``, as float32.

    The subtraction cannot overflow, and a scale of 0 gives zeros. A C-contiguous int8, uint8,
    int16 or int32 array is read in place, and anything else is copied first. Large inputs release
    the GIL.

    Parameters
    ----------
    q : array_like
        Integers that fit int32.
    scale : float or sequence of float
        The size of one step. A sequence has an entry for each index of `axis`.
    zero_point : int or sequence of int
        The integer that means zero. A sequence has an entry for each index of `axis`.
    axis : int, optional
        The axis of the channels, for per-channel parameters.
    out : ndarray or writable buffer, optional
        Takes the result, and must be float32 with the shape of `q`. If it is strided,
        byte-swapped or overlaps `q`, it is filled through a copy.

    Returns
    -------
    ndarray
        `out`, or a new float32 array with the shape of `q`.

    Raises
    ------
    DTypeError
        If a type is wrong, or a zero point does not fit the type of `q`.
    ShapeError
        If `out`, `axis` or the number of parameters does not fit `q`.
    ValueError
        If a scale is negative or not finite, or `out` is read-only.
    """
    cdef StoredAffine stored
    cdef cnp.ndarray source = integer_array(q)
    _owner = fill_affine(&stored, scale, zero_point, axis, source, source.descr)
    return convert(source, FLOAT32_DTYPE, out, &stored.affine, True)


quantize.__module__ = dequantize.__module__ = "tflite_cy"


cdef int type_code(cnp.dtype dtype) noexcept:
    """Return the TfLiteType of a type that the kernels know, in either byte order."""
    cdef int number = dtype.type_num
    if number == cnp.NPY_FLOAT:
        return FLOAT32
    if number == cnp.NPY_BYTE:
        return INT8
    if number == cnp.NPY_UBYTE:
        return UINT8
    if number == cnp.NPY_DOUBLE:
        return FLOAT64
    if number == cnp.NPY_SHORT:
        return INT16
    if number == cnp.NPY_INT or (number == cnp.NPY_LONG and sizeof(long) == 4):
        return INT32
    return UNSUPPORTED


cdef inline bint is_plain(cnp.ndarray array) noexcept:
    return cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISNOTSWAPPED(array)


cdef cnp.dtype quantized_dtype(given):
    cdef cnp.dtype dtype
    if type(given) is type and given in DTYPE_OF_SCALAR:
        return DTYPE_OF_SCALAR[given]
    try:
        dtype = given if isinstance(given, cnp.dtype) else np.dtype(given)
    except (TypeError, ValueError):
        raise DTypeError(f"dtype must be int8, uint8, int16 or int32, got {given!r}") from None
    if type_code(dtype) not in (INT8, UINT8, INT16, INT32):
        raise DTypeError(f"dtype must be int8, uint8, int16 or int32, got {dtype}")
    return dtype


cdef cnp.ndarray as_array(values):
    if cnp.PyArray_CheckExact(values):
        return <cnp.ndarray>values
    try:
        return np.asarray(values)
    except ValueError as error:
        if type(error) is not ValueError:  # A closed tensor, say, explains itself.
            raise
        raise ShapeError(f"the values do not form an array: {error}") from None


cdef cnp.ndarray plain_array(cnp.ndarray array):
    if is_plain(array):
        return array
    return array.astype(array.descr.newbyteorder("="), order="C")


cdef cnp.ndarray real_array(values):
    cdef cnp.ndarray array = as_array(values)
    if type_code(array.descr) in (FLOAT32, FLOAT64, UINT8):
        return plain_array(array)
    if not np.can_cast(array.descr, FLOAT32_DTYPE, "same_kind") or array.descr.kind == b"c":
        raise DTypeError(f"quantize takes real numbers, got {array.descr}")
    with np.errstate(over="ignore"):  # Infinity saturates, as the value itself would.
        return array.astype(FLOAT32_DTYPE, order="C")


cdef cnp.ndarray integer_array(values):
    cdef cnp.ndarray array = as_array(values)
    if type_code(array.descr) in (INT8, UINT8, INT16, INT32):
        return plain_array(array)
    # NumPy makes an empty list float64, which says nothing about what the caller meant.
    if cnp.PyArray_SIZE(array) == 0 and isinstance(values, (list, tuple)):
        return array.astype(np.int32)
    if not cnp.PyArray_ISINTEGER(array):
        raise DTypeError(f"dequantize takes integers, got {array.descr}")
    low, high = int(array.min(initial=0)), int(array.max(initial=0))
    if low < INT32_MIN or high > INT32_MAX:
        raise DTypeError(
            f"dequantize takes integers that fit int32, got {low if low < INT32_MIN else high}"
        )
    return array.astype(np.int32, order="C")


cdef Py_ssize_t values_after_axis(cnp.ndarray array, int axis) noexcept:
    cdef Py_ssize_t count = 1
    cdef int later
    for later in range(axis + 1, array.ndim):
        count *= array.shape[later]
    return count


cdef tuple shape_of(cnp.ndarray array):
    return (<object>array).shape


cdef bint take_simple_scalars(StoredAffine *stored, scale, zero_point) except -1:
    """Accept the usual valid parameters without calling Python. `checked` judges all others."""
    cdef int overflow, code = stored.affine.type
    if not (isinstance(scale, float) or type(scale) is float32_scalar):
        return False
    if not (type(zero_point) is int or type(zero_point) is int32_scalar):
        return False
    cdef double step = scale
    cdef long long zero = PyLong_AsLongLongAndOverflow(zero_point, &overflow)
    cdef long long low = (
        -128 if code == INT8 else 0 if code == UINT8 else -32768 if code == INT16 else INT32_MIN
    )
    cdef long long high = 255 if code == UINT8 else -low - 1
    if overflow or not (0 < step <= FLT_MAX and low <= zero <= high):
        return False
    stored.scale = <float>step
    stored.zero_point = <int32_t>zero
    return True


cdef object fill_affine(
    StoredAffine *stored, scale, zero_point, axis, cnp.ndarray source, cnp.dtype dtype
):
    """Fill `stored` with validated parameters, and return the owner of any memory it points to."""
    stored.affine = Affine(type_code(dtype), 1, 1, &stored.scale, &stored.zero_point)
    if axis is None and take_simple_scalars(stored, scale, zero_point):
        return None
    scale, zero_point, axis = checked((scale, zero_point, axis), shape_of(source), dtype)
    if axis is None:
        stored.scale = scale
        stored.zero_point = zero_point
        return None
    stored.affine.channels = len(scale)
    stored.affine.inner = values_after_axis(source, axis)
    stored.affine.scale = <const float *>cnp.PyArray_DATA(scale)
    stored.affine.zero_point = <const int32_t *>cnp.PyArray_DATA(zero_point)
    return scale, zero_point


cdef cnp.ndarray checked_out(out, cnp.ndarray source, cnp.dtype dtype):
    cdef cnp.ndarray array
    if cnp.PyArray_Check(out):
        array = <cnp.ndarray>out
    elif PyObject_CheckBuffer(out):
        array = np.asarray(memoryview(out))
    else:
        raise DTypeError(f"out must be an array or a writable buffer, got {type(out).__name__}")
    if type_code(array.descr) != type_code(dtype):
        raise DTypeError(f"out must be {dtype.name}, got {array.descr}")
    if not cnp.PyArray_SAMESHAPE(array, source):
        raise ShapeError(f"out must have shape {shape_of(source)}, got {shape_of(array)}")
    if not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("out is read-only; pass a writable array, or leave it out")
    return array


cdef bint overlap(cnp.ndarray a, cnp.ndarray b, Py_ssize_t count) noexcept:
    """Return whether two contiguous arrays of `count` values share memory."""
    cdef uintptr_t a_start = <uintptr_t>a.data, b_start = <uintptr_t>b.data
    return (
        a_start < b_start + <uintptr_t>(count * cnp.PyArray_ITEMSIZE(b))
        and b_start < a_start + <uintptr_t>(count * cnp.PyArray_ITEMSIZE(a))
    )


cdef cnp.ndarray empty_like(cnp.ndarray source, cnp.dtype dtype):
    return <cnp.ndarray>cnp.PyArray_SimpleNew(source.ndim, source.shape, dtype.type_num)


cdef object convert(
    cnp.ndarray source, cnp.dtype dtype, out, const Affine *affine, bint dequantizing
):
    """Run a kernel over the plain array `source`, into `out` or a new array of `dtype`."""
    cdef Py_ssize_t count = cnp.PyArray_SIZE(source)
    cdef cnp.ndarray destination = None, target
    if out is not None:
        destination = checked_out(out, source, dtype)
    if out is not None and is_plain(destination) and not overlap(source, destination, count):
        target = destination
    else:
        target = empty_like(source, dtype)

    cdef const void *values = source.data
    cdef void *results = target.data
    cdef int source_type = type_code(source.descr)
    if count < RELEASE_GIL_FROM:
        run_kernel(values, source_type, results, count, affine, dequantizing)
    else:
        with nogil:
            run_kernel(values, source_type, results, count, affine, dequantizing)

    if out is None:
        return target if cnp.PyArray_IsNativeByteOrder(dtype.byteorder) else target.astype(dtype)
    if target is not destination:
        cnp.PyArray_CopyInto(destination, target)
    return out


cdef inline void run_kernel(
    const void *source, int source_type, void *target, Py_ssize_t count,
    const Affine *affine, bint dequantizing,
) noexcept nogil:
    if dequantizing:
        dequantize_into(source, target, count, affine)
    else:
        quantize_into(source, source_type, target, count, affine, NULL)


def kernel_in_use():
    """Return the name of the kernel in use."""
    return tflq_kernel_in_use().decode("ascii")
