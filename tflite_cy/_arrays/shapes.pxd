# The compiled part of shapes.py. Everything is inline, so a cimport loads no module.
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
