# The compiled part of shapes.py. Everything is inline, so a cimport loads no module.
cimport numpy as cnp
from numpy cimport npy_intp


cdef enum:
    MAX_RANK = 32


cdef inline bint same_shape(
    int ndim, const npy_intp *dims, int other_ndim, const npy_intp *other_dims
) noexcept nogil:
    cdef int axis
    if ndim != other_ndim:
        return False
    for axis in range(ndim):
        if dims[axis] != other_dims[axis]:
            return False
    return True


cdef inline bint fits_shape(
    int ndim, const npy_intp *dims, int wanted_ndim, const npy_intp *wanted_dims
) noexcept nogil:
    """Whether a value has the wanted shape, or that shape less a leading axis of 1."""
    cdef bint lacks_axis = ndim == wanted_ndim - 1 and wanted_dims[0] == 1
    return same_shape(ndim, dims, wanted_ndim - lacks_axis, wanted_dims + lacks_axis)


cdef inline (char *, Py_ssize_t) span_of(cnp.ndarray array) noexcept:
    """Give the lowest address in an array, and the number of bytes from there to its highest."""
    cdef char *start = cnp.PyArray_BYTES(array)
    cdef Py_ssize_t reach, nbytes = cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, axis) == 0:
            return <char *>NULL, 0
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        start += min(reach, 0)
        nbytes += max(reach, -reach)
    return start, nbytes
