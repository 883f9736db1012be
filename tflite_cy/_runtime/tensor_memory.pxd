cimport numpy as cnp
from libc.string cimport memmove

from tflite_cy._arrays.shapes cimport MAX_RANK
from tflite_cy._library.capi cimport Api, TfLiteTensor
from tflite_cy._system.sync cimport tfcy_atomic, tfcy_load
from tflite_cy._quantize.functions cimport Affine, Normalization, dequantize_into, quantize_into


cdef enum:
    # Below this many bytes, dropping the GIL costs more than it gives other threads.
    LARGE_COPY = 1 << 16
    # The `real_type` of a transfer from a `FrameSource`.
    COMPUTED = -1

cdef enum Role:
    STANDALONE
    INPUT
    OUTPUT
    CONSTANT
    INNER

# Where a tensor's data was when it was last looked up. Loops without the GIL use this.
cdef struct Place:
    char *data              # NULL if the runtime has not placed it
    Py_ssize_t nbytes
    Py_ssize_t size
    int ndim
    cnp.npy_intp dims[MAX_RANK]
    int index
    int bits
    int axis
    Affine affine
    tfcy_atomic exports
    bint stacks_samples     # its first axis is declared as -1 or 1
    bint is_bound
    bint is_snapshot        # it is not in the runtime, and so is never looked up

# A move between a caller's contiguous array and a tensor.
cdef struct Transfer:
    Place *place
    char *host
    Py_ssize_t host_nbytes
    int real_type           # the host's type if it holds real values, else 0
    Normalization normalization     # unused if it has no channels
    void (*compute)(const void *work, char *tensor) noexcept nogil      # only if COMPUTED
    const void *work
    char *draft             # the new stored values or the old, until the call is accepted


cdef class FrameBase:
    pass


cdef class FrameSource:
    cdef readonly tuple shape
    cdef readonly object size

    cdef void set_transfer(self, Transfer *transfer) noexcept
    cdef FrameSource copy(self)


cdef class TensorMemory:
    cdef Place place
    cdef Role role
    cdef readonly object element
    cdef readonly cnp.dtype dtype
    cdef readonly str name
    cdef readonly str label
    cdef readonly object quantization
    cdef readonly tuple shape_signature
    cdef readonly bint is_plain         # its memory is an array of `dtype`
    cdef readonly bint has_kernel       # the quantize kernels can fill it
    cdef readonly bint decodes_reals    # `predict` converts it on the way out
    cdef bytes format
    cdef object affine_arrays
    cdef object storage                 # owns the data, unless the runtime does
    cdef char *bound_data               # the start of a standalone tensor's storage
    cdef object bound_as                # the input or output that it was bound through
    cdef TensorMemory original          # what a snapshot is a copy of
    cdef char *draft
    cdef Py_ssize_t draft_nbytes

    cdef int describe(self, object element, object quantization) except -1
    cdef tuple current_shape(self)
    cdef bint has_shape(self, int ndim, const cnp.npy_intp *dims) noexcept
    cdef bint stores_like(self, TensorMemory other) noexcept
    cdef bint takes_directly(self, object value, bint real) noexcept
    cpdef object stage(self, object value, bint real, object mean, object std)
    cdef bint fits(self, object source) except -1
    cdef object shape_error(self, object source)
    cdef int set_source(self, Transfer *transfer, object source, bint real) except -1
    cpdef cnp.dtype result_dtype(self, bint real)
    cdef cnp.ndarray target_array(self, object out, bint real)
    cdef cnp.ndarray new_result(self, bint real)
    cdef bint gives_directly(self, bint real) noexcept
    cdef bint set_target(self, Transfer *transfer, object out, bint real) except -1
    cdef int check_out_shape(self, cnp.ndarray out, str note) except -1
    cdef object read(self, bint real, object out)
    cdef int fill_with_zero(self, bint real) except -1
    cdef int resize_draft(self) except -1

    cdef inline char *make_draft(self) except NULL:
        """Give spare memory of the tensor's size, which the next call reuses."""
        if self.draft_nbytes != self.place.nbytes or self.draft == NULL:
            self.resize_draft()
        return self.draft


cdef TensorMemory native_memory(const Api *api, TfLiteTensor *tensor, object info, Role role)
cdef void locate(Place *place, const Api *api, TfLiteTensor *tensor) noexcept nogil
cdef void set_extent(Place *place) noexcept nogil
cdef cnp.ndarray payload_of(object source)
cdef object copy_source(object source)
cdef bytes stored_bytes(const Transfer *transfer)
cdef object normalized_reals(const Transfer *transfer)


cdef inline bint is_held(Place *place) noexcept nogil:
    """Whether a caller may have an array over this memory."""
    return place.is_bound or tfcy_load(&place.exports)


cdef inline bint overlaps(const char *start, Py_ssize_t nbytes, const Place *place) noexcept nogil:
    return (
        <size_t>start < <size_t>place.data + place.nbytes
        and <size_t>place.data < <size_t>start + nbytes
    )


cdef inline bint is_unsafe_overlap(const Transfer *transfer) noexcept nogil:
    """A plain copy may overlap its tensor; a kernel's may not."""
    return transfer.real_type and overlaps(transfer.host, transfer.host_nbytes, transfer.place)


cdef inline void move_in(const Transfer *transfer) noexcept nogil:
    cdef Place *place = transfer.place
    if transfer.real_type == 0:
        memmove(place.data, transfer.host, place.nbytes)
    elif transfer.real_type == COMPUTED:
        transfer.compute(transfer.work, place.data)
    else:
        quantize_into(
            transfer.host, transfer.real_type, place.data, place.size, &place.affine,
            &transfer.normalization if transfer.normalization.channels else NULL,
        )


cdef inline void move_out(const Transfer *transfer) noexcept nogil:
    cdef Place *place = transfer.place
    if transfer.real_type == 0:
        memmove(transfer.host, place.data, place.nbytes)
    else:
        dequantize_into(place.data, transfer.host, place.size, &place.affine)
