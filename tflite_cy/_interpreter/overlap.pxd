"""Whether a caller's arrays, of any strides, share memory with a tensor or with each other."""

cimport numpy as cnp

from tflite_cy._arrays.shapes cimport span_of
from tflite_cy._runtime.tensor_memory cimport Place, overlaps


cdef inline bint reaches(cnp.ndarray array, const Place *place) noexcept:
    cdef (char *, Py_ssize_t) span = span_of(array)
    return overlaps(span[0], span[1], place)


cdef inline tuple first_overlap(tuple targets, tuple results):
    """Give the positions of two targets that share memory for different results, or None."""
    cdef Place earlier
    cdef Py_ssize_t first, second
    for first in range(len(targets) - 1):
        earlier.data, earlier.nbytes = span_of(<cnp.ndarray>targets[first])
        for second in range(first + 1, len(targets)):
            if reaches(<cnp.ndarray>targets[second], &earlier) and collide(
                targets[first], targets[second], results[first] is results[second]
            ):
                return first, second
    return None


cdef inline bint collide(first, second, bint is_same_result) except -1:
    import numpy as np

    if is_same_result and first.__array_interface__ == second.__array_interface__:
        return False
    # Columns of one array lie within each other's span, and share nothing.
    try:
        return np.shares_memory(first, second, 100_000)
    except np.exceptions.TooHardError:
        return True
