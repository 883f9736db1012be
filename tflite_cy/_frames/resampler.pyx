"""A frame on its way into one input."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport int16_t, uint8_t, uint64_t, uintptr_t

from tflite_cy._arrays.shapes cimport span_of
from tflite_cy._runtime.tensor_memory cimport COMPUTED, FrameSource, Transfer
from tflite_cy._system.cpu cimport TFCY_AVX2, TFCY_NEON, usable_features

import numpy as np

cnp.import_array()


cdef extern from "_frames/resample.h" nogil:
    ctypedef struct tflf_range:
        Py_ssize_t start, length

    ctypedef struct tflf_axis:
        Py_ssize_t frame_length, stride, tensor_length
        tflf_range origin "from"
        tflf_range to

    ctypedef struct tflf_sampling:
        int shift
        Py_ssize_t phase

    ctypedef struct tflf_plane:
        const uint8_t *samples
        Py_ssize_t stride, second_row, pair_stride, width
        tflf_sampling x, y

    ctypedef struct tflf_matrix:
        uint8_t black
        int16_t luma, red_v, green_u, green_v, blue_u

    ctypedef struct tflf_yuv:
        tflf_plane planes[3]
        tflf_matrix matrix

    ctypedef struct tflf_turn:
        double cos, sin, x, y

    ctypedef struct tflf_job:
        const tflf_yuv *yuv
        const tflf_turn *turn
        const uint8_t *pixels
        Py_ssize_t colours[3]
        tflf_axis x, y
        uint8_t fill
        bint averages_areas, mirrors, uses_simd, channels_first
        int channels, item_size
        const char *table
        const float *normalization

    uint64_t tflf_scratch_size(const tflf_job *job)
    void tflf_resample(const tflf_job *job, void *scratch, char *tensor)


cdef struct Work:
    tflf_job job
    tflf_yuv yuv
    tflf_turn turn
    void *scratch


cdef void resample(const void *work, char *tensor) noexcept nogil:
    tflf_resample(&(<const Work *>work).job, (<const Work *>work).scratch, tensor)


cdef Py_ssize_t stride_of(cnp.ndarray array, int axis) noexcept:
    # NumPy allows any stride on an axis of length 1.
    return cnp.PyArray_STRIDE(array, axis) if cnp.PyArray_DIM(array, axis) > 1 else 0


cdef int set_axis(tflf_axis *axis, cnp.ndarray pixels, int number, fitted) except -1:
    axis.frame_length, axis.stride = cnp.PyArray_DIM(pixels, number), stride_of(pixels, number)
    axis.origin.start, axis.origin.length, axis.to.start, axis.to.length, axis.tensor_length = (
        <tuple>fitted
    )
    return 0


cdef int set_plane(tflf_plane *plane, given) except -1:
    cdef cnp.ndarray samples
    samples, plane.y.shift, plane.x.shift, plane.y.phase, plane.x.phase = <tuple>given
    cdef int last = cnp.PyArray_NDIM(samples) - 1
    plane.samples = <uint8_t *>cnp.PyArray_DATA(samples)
    plane.width, plane.stride = cnp.PyArray_DIM(samples, last), stride_of(samples, last)
    plane.second_row = stride_of(samples, last - 1)
    plane.pair_stride = stride_of(samples, 0) if last == 2 else 2 * plane.second_row
    return 0


cdef int set_yuv(tflf_yuv *yuv, planes, matrix) except -1:
    cdef tflf_matrix *by = &yuv.matrix
    by.black, by.luma, by.red_v, by.green_u, by.green_v, by.blue_u = <tuple>matrix
    for number in range(3):
        set_plane(&yuv.planes[number], planes[number])
    return 0


@cython.final
cdef class Resampler(FrameSource):
    """It takes all its memory now, so that storing cannot fail. It serves one call at a time.

    `Frame` has checked every argument.
    """

    cdef Work work
    cdef object pixels
    # All that is read: the packed levels, or Y, U and V.
    cdef tuple arrays
    cdef tuple arguments

    def __init__(
        self, pixels, rows, columns, layout, tuple shape, table, int fill=0,
        bint averages_areas=False, turn=None, bint mirrors=False,
    ):
        cdef tflf_job *job = &self.work.job
        cdef tflf_turn *about = &self.work.turn
        cdef cnp.ndarray first
        self.arguments = rows, columns, layout, shape, table, fill, averages_areas, turn, mirrors
        self.pixels, self.shape = pixels, shape
        if cnp.PyArray_Check(pixels[0]):
            first, _, colours = <tuple>pixels
            self.arrays, job.pixels = (first,), <uint8_t *>cnp.PyArray_DATA(first)
            for colour in range(3):
                job.colours[colour] = <Py_ssize_t>colours[colour] * stride_of(first, 2)
        else:
            planes, _, matrix = <tuple>pixels
            set_yuv(&self.work.yuv, planes, matrix)
            self.arrays, job.yuv = tuple([plane.samples for plane in planes]), &self.work.yuv
            first = self.arrays[0]
        set_axis(&job.y, first, 0, rows)
        set_axis(&job.x, first, 1, columns)
        if turn is not None:
            about.cos, about.sin, about.x, about.y = <tuple>turn
            job.turn = about
        job.fill, job.averages_areas, job.mirrors = fill, averages_areas, mirrors
        job.uses_simd = usable_features & (TFCY_AVX2 | TFCY_NEON) != 0
        job.channels, job.channels_first = layout.channels, layout.channels_first
        items, normalization, _ = <tuple>table
        job.table, job.item_size = <bytes?>items, len(items) // (256 * job.channels)
        if normalization is not None:
            job.normalization = <float *>cnp.PyArray_DATA(<cnp.ndarray?>normalization)
        self.size = <object>job.y.tensor_length * job.x.tensor_length * job.channels
        self.work.scratch = PyMem_Malloc(min(tflf_scratch_size(job), <uint64_t>PY_SSIZE_T_MAX))
        if self.work.scratch == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_Free(self.work.scratch)

    def levels(self):
        """Give a new array of what a uint8 input would store."""
        if self.work.job.item_size != 1:
            raise ValueError("the table's items are not bytes")
        cdef cnp.ndarray stored = np.empty(self.shape, np.uint8)
        cdef char *target = cnp.PyArray_BYTES(stored)
        with nogil:
            resample(&self.work, target)
        return stored

    cdef void set_transfer(self, Transfer *transfer) noexcept:
        cdef uintptr_t low = <uintptr_t>-1, high = 0
        cdef char *start
        cdef Py_ssize_t nbytes
        # One span holds them all, so that a tensor which overlaps any of them is noticed.
        for array in self.arrays:
            start, nbytes = span_of(<cnp.ndarray>array)
            low, high = min(low, <uintptr_t>start), max(high, <uintptr_t>start + nbytes)
        transfer.host = <char *>low
        transfer.host_nbytes = min(high - low, <uintptr_t>PY_SSIZE_T_MAX)
        transfer.real_type, transfer.compute, transfer.work = COMPUTED, resample, &self.work

    cdef FrameSource copy(self):
        return Resampler(self.pixels.copied(), *self.arguments)
