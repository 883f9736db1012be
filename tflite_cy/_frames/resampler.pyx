"""A frame on its way into one input."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport uint8_t, uint64_t

from tflite_cy._arrays.shapes cimport span_of
from tflite_cy._runtime.tensor_memory cimport COMPUTED, FrameSource, Transfer
from tflite_cy._system.cpu cimport TFCY_AVX2, TFCY_NEON, usable_features

cnp.import_array()


cdef extern from "_frames/resample.h" nogil:
    ctypedef struct tflf_range:
        Py_ssize_t start, length

    ctypedef struct tflf_axis:
        Py_ssize_t frame_length, stride, tensor_length
        tflf_range origin "from"
        tflf_range to

    ctypedef struct tflf_job:
        const uint8_t *pixels
        Py_ssize_t colours[3]
        tflf_axis x, y
        uint8_t fill
        bint averages_areas, uses_simd, channels_first
        int channels, item_size
        const char *table
        const float *normalization

    uint64_t tflf_scratch_size(const tflf_job *job)
    void tflf_resample(const tflf_job *job, void *scratch, char *tensor)


cdef struct Work:
    tflf_job job
    void *scratch


cdef void resample(const void *work, char *tensor) noexcept nogil:
    tflf_resample(&(<const Work *>work).job, (<const Work *>work).scratch, tensor)


cdef int set_axis(tflf_axis *axis, cnp.ndarray pixels, int number, fitted) except -1:
    axis.frame_length = cnp.PyArray_DIM(pixels, number)
    # NumPy allows any stride on an axis of length 1.
    axis.stride = cnp.PyArray_STRIDE(pixels, number) if axis.frame_length > 1 else 0
    axis.origin.start, axis.origin.length, axis.to.start, axis.to.length, axis.tensor_length = (
        <tuple>fitted
    )
    return 0


@cython.final
cdef class Resampler(FrameSource):
    """It takes all its memory now, so that storing cannot fail. It serves one call at a time.

    `Frame` has checked every argument.
    """

    cdef Work work
    cdef cnp.ndarray pixels
    cdef tuple arguments

    def __init__(
        self, cnp.ndarray pixels not None, colours, rows, columns, int fill, bint averages_areas,
        layout, tuple shape, table,
    ):
        cdef tflf_job *job = &self.work.job
        self.arguments = colours, rows, columns, fill, averages_areas, layout, shape, table
        self.pixels, self.shape = pixels, shape
        job.pixels = <uint8_t *>cnp.PyArray_DATA(pixels)
        for colour in range(3):
            # A frame's `__init__` can be called again, and fail halfway.
            if colours[colour] >= cnp.PyArray_DIM(pixels, 2):
                raise ValueError("the frame's order does not fit its pixels")
            job.colours[colour] = <Py_ssize_t>colours[colour] * cnp.PyArray_STRIDE(pixels, 2)
        set_axis(&job.y, pixels, 0, rows)
        set_axis(&job.x, pixels, 1, columns)
        job.fill, job.averages_areas = fill, averages_areas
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

    cdef void set_transfer(self, Transfer *transfer) noexcept:
        transfer.host, transfer.host_nbytes = span_of(self.pixels)
        transfer.real_type, transfer.compute, transfer.work = COMPUTED, resample, &self.work

    cdef FrameSource copy(self):
        return Resampler(self.pixels.copy(), *self.arguments)
