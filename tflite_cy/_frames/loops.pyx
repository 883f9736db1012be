"""Short loops that run for each camera frame, where NumPy's calls would cost many times more."""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t, uint64_t

cnp.import_array()


cdef struct Axis:
    double start, length, to_start, to_length, input_length


cdef struct Way:
    double height, width
    Axis rows, columns
    bint turns, mirrors
    double cos, sin, x, y


cdef int set_axis(Axis *axis, fitted) except -1:
    axis.start, axis.length, axis.to_start, axis.to_length, axis.input_length = <tuple>fitted
    return 0


cdef double *start(Way *way, tuple parts, cnp.ndarray values) except NULL:
    """Read a `Placement`'s parts, and give the values to change."""
    if cnp.PyArray_TYPE(values) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISCARRAY(values):
        raise ValueError("the coordinates must be float64, contiguous and writable")
    way.height, way.width, rows, columns, turn, way.mirrors = parts
    set_axis(&way.rows, rows)
    set_axis(&way.columns, columns)
    way.turns = turn is not None
    if way.turns:
        way.cos, way.sin, way.x, way.y = <tuple>turn
    return <double *>cnp.PyArray_DATA(values)


@cython.cdivision(True)
cdef inline double in_frame(const Axis *axis, double fraction) noexcept:
    cdef double in_input = fraction * axis.input_length - axis.to_start
    return axis.start + in_input * (axis.length / axis.to_length)


cdef inline (double, double) mapped(const Way *way, double x, double y) noexcept:
    x, y = in_frame(&way.columns, 1 - x if way.mirrors else x), in_frame(&way.rows, y)
    if not way.turns:
        return x, y
    x, y = x - way.x, y - way.y
    return (way.x + x * way.cos) - y * way.sin, (way.y + x * way.sin) + y * way.cos


cdef inline double clipped(double value, double most) noexcept:
    """NaN stays."""
    return 0 if value < 0 else most if value > most else value


def map_points(tuple parts not None, cnp.ndarray points not None):
    """Change each x and y from fractions of the input to the frame's pixels."""
    cdef Way way
    cdef double *values = start(&way, parts, points)
    cdef Py_ssize_t at
    for at in range(0, cnp.PyArray_SIZE(points) - 1, 2):
        values[at], values[at + 1] = mapped(&way, values[at], values[at + 1])


def map_boxes(tuple parts not None, cnp.ndarray boxes not None, bint x_first):
    """The same for each pair of corners, which are then clipped to the frame."""
    cdef Way way
    cdef double *values = start(&way, parts, boxes)
    cdef double *xs
    cdef double *ys
    cdef double left, top, right, bottom, x1, y1, x2, y2
    cdef Py_ssize_t at
    for at in range(0, cnp.PyArray_SIZE(boxes) - 3, 4):
        xs, ys = values + at + (not x_first), values + at + x_first
        left, top = mapped(&way, xs[2 * way.mirrors], ys[0])
        right, bottom = mapped(&way, xs[2 - 2 * way.mirrors], ys[2])
        if way.turns:
            x1, y1 = mapped(&way, xs[2 * way.mirrors], ys[2])
            x2, y2 = mapped(&way, xs[2 - 2 * way.mirrors], ys[0])
            left, right = min(left, right, x1, x2), max(left, right, x1, x2)
            top, bottom = min(top, bottom, y1, y2), max(top, bottom, y1, y2)
        xs[0], xs[2] = clipped(left, way.width), clipped(right, way.width)
        ys[0], ys[2] = clipped(top, way.height), clipped(bottom, way.height)


def grid_checksum(cnp.ndarray levels not None, Py_ssize_t most):
    """Sum up `most` rows and columns, or fewer, of ``[height, width]`` bytes and any channels."""
    cdef int rank = cnp.PyArray_NDIM(levels)
    if rank not in (2, 3) or cnp.PyArray_TYPE(levels) != cnp.NPY_UINT8 or most < 1:
        raise ValueError("the levels must be uint8, with two axes or three")
    cdef cnp.npy_intp *shape = cnp.PyArray_DIMS(levels)
    cdef cnp.npy_intp *strides = cnp.PyArray_STRIDES(levels)
    cdef Py_ssize_t y = 0, x, channel, channels = shape[2] if rank == 3 else 1
    cdef Py_ssize_t y_step = 1 + shape[0] // most, x_step = 1 + shape[1] // most
    cdef Py_ssize_t channel_stride = strides[2] if rank == 3 else 0
    cdef const uint8_t *row
    cdef uint64_t pixel, checksum = 0
    while y < shape[0]:
        row, x = <uint8_t *>cnp.PyArray_DATA(levels) + y * strides[0], 0
        while x < shape[1]:
            pixel = 0
            for channel in range(channels):
                pixel = pixel << 8 | row[x * strides[1] + channel * channel_stride]
            # FNV-1a's prime, so that a pixel's place counts too.
            checksum = (checksum ^ pixel) * 0x100000001B3ULL
            x += x_step
        y += y_step
    return checksum
