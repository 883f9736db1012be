"""One tensor's type and place, and the copies into and out of it.

Nothing here takes a lock or checks a lifetime: the callers do. A "source" is an array that
`takes_directly` accepted, a `Staged` or a `FrameSource`.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport int32_t
from libc.string cimport memcmp, memset

from tflite_cy._arrays.shapes cimport fits_shape, same_shape
from tflite_cy._arrays.type_codes cimport FLOAT32, FLOAT64, UINT8

from tflite_cy._library.capi cimport members
from tflite_cy._library.structs cimport TFLK_AFFINE, tflk_affine

from importlib import import_module

import numpy as np

from tflite_cy._arrays.dtypes import element_of
from tflite_cy._arrays.quantization import Quantization
from tflite_cy.errors import ShapeError

cnp.import_array()

cdef cnp.dtype FLOAT32_DTYPE = np.dtype(np.float32)
# The runtime gives an empty tensor no address, and NULL means "not placed" here.
cdef double nowhere[2]
cdef object staging_module = None


cdef object staging():
    """Import the slow path on first use. An import statement would cost it time in each call."""
    global staging_module
    if staging_module is None:
        staging_module = import_module("tflite_cy._arrays.staging")
    return staging_module


cdef void set_extent(Place *place) noexcept nogil:
    """Derive the size, the byte count and the channel stride from the dimensions."""
    cdef int axis
    cdef size_t size = 1
    place.affine.inner = 1
    for axis in range(place.ndim - 1, -1, -1):
        if axis == place.axis and size:
            place.affine.inner = size
        size *= <size_t>place.dims[axis]
    place.size = size
    place.nbytes = (size * place.bits + 7) // 8


cdef void locate(Place *place, const Api *api, TfLiteTensor *tensor) noexcept nogil:
    if place.is_snapshot:
        return
    cdef int axis, ndim = api.TensorNumDims(tensor)
    cdef size_t stored = api.TensorByteSize(tensor)
    cdef bint is_sane = 0 <= ndim <= MAX_RANK
    place.ndim = ndim if is_sane else 0
    for axis in range(place.ndim):
        place.dims[axis] = api.TensorDim(tensor, axis)
        is_sane = is_sane and place.dims[axis] >= 0
    set_extent(place)
    if place.bits == 0:
        place.nbytes = stored
    # A constant can be longer than its shape, and a sparse one is shorter.
    if not is_sane or <size_t>place.nbytes > stored:
        place.data = NULL
    elif place.size == 0 and place.nbytes == 0:
        place.data = <char *>nowhere
    else:
        place.data = <char *>api.TensorData(tensor)


cdef TensorMemory native_memory(const Api *api, TfLiteTensor *tensor, object info, Role role):
    cdef TensorMemory memory = TensorMemory.__new__(TensorMemory)
    element = element_of(api.TensorType(tensor))
    memory.role = role
    memory.name = info.name
    kind = "input" if role == INPUT else "output" if role == OUTPUT else "tensor"
    memory.label = info.label(kind)
    memory.shape_signature = info.shape_signature
    memory.place.stacks_samples = info.shape_signature[:1] in ((-1,), (1,))
    memory.place.index = info.index
    memory.describe(element, read_quantization(tensor) if element.is_integer else None)
    locate(&memory.place, api, tensor)
    return memory


cdef object read_quantization(TfLiteTensor *tensor):
    cdef tflk_affine *affine = members(tensor).affine
    if members(tensor).quantization_kind != TFLK_AFFINE or affine == NULL or affine.scales == NULL:
        return None
    cdef int channels = affine.scales.size
    cdef int known = affine.zero_points.size if affine.zero_points != NULL else 0
    scales = [affine.scales.at[i] for i in range(channels)]
    # The runtime may keep one zero point for all channels.
    zero_points = [affine.zero_points.at[i % known] if known else 0 for i in range(channels)]
    if channels > 1:
        return Quantization(
            np.frombuffer(np.array(scales, np.float32).tobytes(), np.float32),
            np.frombuffer(np.array(zero_points, np.int32).tobytes(), np.int32),
            affine.axis,
        )
    # In a model file, a scale of 0 means that the tensor is not quantized.
    return Quantization(scales[0], zero_points[0]) if any(scales) else None


cdef class FrameBase:
    """Lets a call recognise a `Frame`, whose code loads only if a program makes one."""


cdef class FrameSource:
    """A frame that is ready for one input. A transfer's `host` is the memory that it reads."""

    cdef void set_transfer(self, Transfer *transfer) noexcept:
        pass

    cdef FrameSource copy(self):
        raise NotImplementedError()


cdef cnp.ndarray payload_of(object source):
    return <cnp.ndarray>(source if cnp.PyArray_Check(source) else (<tuple>source)[0])


cdef object copy_source(object source):
    """Copy a source, so that it cannot overlap a tensor."""
    if cnp.PyArray_Check(source):
        return np.array(source)
    if isinstance(source, FrameSource):
        return (<FrameSource>source).copy()
    return source._replace(payload=source.payload.copy())


cdef bytes stored_bytes(const Transfer *transfer):
    """Give what `move_in` would store, for every row if the source is a batch."""
    cdef int kind = transfer.real_type
    if kind == 0:
        return transfer.host[:transfer.host_nbytes]
    if kind == COMPUTED:
        computed = bytearray(transfer.place.nbytes)
        transfer.compute(transfer.work, computed)
        return bytes(computed)
    cdef Py_ssize_t width = 8 if kind == FLOAT64 else 4 if kind == FLOAT32 else 1
    cdef Py_ssize_t count = transfer.host_nbytes // width
    cdef cnp.ndarray stored = np.empty(count * transfer.place.bits // 8, np.uint8)
    quantize_into(
        transfer.host, kind, cnp.PyArray_DATA(stored), count, &transfer.place.affine,
        &transfer.normalization if transfer.normalization.channels else NULL,
    )
    return stored.tobytes()


cdef object normalized_reals(const Transfer *transfer):
    """Give a flat float32 copy of the real values that `move_in` would quantize."""
    cdef Affine as_floats = Affine(FLOAT32, 1, 1, NULL, NULL)
    cdef cnp.ndarray reals = np.empty(transfer.place.size, np.float32)
    quantize_into(
        transfer.host, transfer.real_type, cnp.PyArray_DATA(reals), transfer.place.size, &as_floats,
        &transfer.normalization if transfer.normalization.channels else NULL,
    )
    return reals


cdef inline bint has_dtype(cnp.ndarray array, cnp.dtype dtype) noexcept:
    # PyArray_EquivTypes takes 40 ns to say no.
    return <void *>cnp.PyArray_DESCR(array) == <void *>dtype or (
        (<cnp.dtype>cnp.PyArray_DESCR(array)).kind == dtype.kind
        and cnp.PyArray_ITEMSIZE(array) == dtype.itemsize
        and cnp.PyArray_ISNOTSWAPPED(array)
    )


@cython.final
@cython.no_gc
cdef class TensorMemory:
    def __dealloc__(self):
        PyMem_Free(self.draft)

    cdef int describe(self, object element, object quantization) except -1:
        cdef cnp.ndarray scales, zero_points
        self.element = element
        self.dtype = element.dtype
        self.format = element.format
        self.quantization = quantization
        self.is_plain = element.format is not None
        self.decodes_reals = quantization is not None or element.is_narrow_float
        self.has_kernel = element.code == FLOAT32 or (
            quantization is not None and element.has_quantize_kernel
        )
        self.place.bits = element.bits
        self.place.axis = -1
        self.place.affine.type = element.code
        self.place.affine.channels = 1
        if quantization is not None:
            scales = np.array(quantization.scale, np.float32, ndmin=1)
            zero_points = np.array(quantization.zero_point, np.int32, ndmin=1)
            self.affine_arrays = scales, zero_points
            self.place.affine.channels = scales.size
            self.place.affine.scale = <float *>cnp.PyArray_DATA(scales)
            self.place.affine.zero_point = <int32_t *>cnp.PyArray_DATA(zero_points)
            # The kernels rely on this; a model need not keep to it.
            low, high = element.limits
            self.has_kernel &= all([low <= zero <= high for zero in zero_points.tolist()])
            if quantization.axis is not None:
                self.place.axis = quantization.axis
        return 0

    @property
    def index(self):
        return self.place.index

    @property
    def is_constant(self):
        return self.role == CONSTANT

    @property
    def offers_reals(self):
        """Whether a caller could fill it with real values, through `predict` or `quantize`."""
        return self.role in (INPUT, STANDALONE) and (
            self.has_kernel or self.element.takes_reals(self.quantization)
        )

    @property
    def shape(self):
        return self.current_shape()

    cdef tuple current_shape(self):
        return tuple([self.place.dims[axis] for axis in range(self.place.ndim)])

    cdef bint has_shape(self, int ndim, const cnp.npy_intp *dims) noexcept:
        return same_shape(ndim, dims, self.place.ndim, self.place.dims)

    cdef bint stores_like(self, TensorMemory other) noexcept:
        """Whether the same bytes mean the same values in both."""
        if self.element is not other.element:
            return False
        if self.quantization is None or other.quantization is None:
            return self.quantization is other.quantization
        cdef Affine *mine = &self.place.affine
        cdef Affine *theirs = &other.place.affine
        return (
            self.place.axis == other.place.axis
            and mine.channels == theirs.channels
            and memcmp(mine.scale, theirs.scale, 4 * mine.channels) == 0
            and memcmp(mine.zero_point, theirs.zero_point, 4 * mine.channels) == 0
        )

    cdef bint takes_directly(self, object value, bint real) noexcept:
        if not self.is_plain or not cnp.PyArray_Check(value):
            return False
        cdef cnp.ndarray array = <cnp.ndarray>value
        if not cnp.PyArray_IS_C_CONTIGUOUS(array):
            return False
        if has_dtype(array, self.dtype):
            if not (real and self.decodes_reals):
                return True
            # The bit patterns of bfloat16 and float8, which a tag can mark, are no real values.
            return self.quantization is not None and (
                <void *>cnp.PyArray_DESCR(array) == <void *>self.dtype or not value.dtype.metadata
            )
        cdef int given = cnp.PyArray_TYPE(array)
        return (
            real
            and self.has_kernel
            and (given == cnp.NPY_FLOAT or given == cnp.NPY_DOUBLE)
            and cnp.PyArray_ISNOTSWAPPED(array)
        )

    cpdef object stage(self, object value, bint real, object mean, object std):
        """Give a source for `value`. It may run the caller's code, so it precedes the lock."""
        if mean is None and std is None and self.takes_directly(value, real):
            return value
        if real:
            return staging().stage_real(
                value, self.element, self.quantization, self.has_kernel, mean, std, self.label
            )
        return staging().stage(value, self.element, self.label, self.offers_reals)

    cdef bint fits(self, object source) except -1:
        """Whether the source has this shape, or this shape less a leading axis of 1."""
        if cnp.PyArray_Check(source):
            return fits_shape(
                cnp.PyArray_NDIM(<cnp.ndarray>source), cnp.PyArray_DIMS(<cnp.ndarray>source),
                self.place.ndim, self.place.dims,
            )
        if source.size is None:
            return source.payload.nbytes == self.place.nbytes
        if source.shape is None:
            return source.size == self.place.size
        return self.current_shape() in (source.shape, (1, *source.shape))

    cdef object shape_error(self, object source):
        shape = self.current_shape()
        if source.size is None:
            problem = f"expected {self.place.nbytes} raw bytes, got {source.payload.nbytes}"
        elif source.shape is None:
            problem = f"expected {self.place.size} values for shape {shape}, got {source.size}"
        else:
            problem = f"expected shape {shape}, got {source.shape}"
            if self.role == INPUT:
                problem += f". {staging().shape_advice(source.shape, shape, self.shape_signature)}"
        return ShapeError(f"{self.label}: {problem}.")

    cdef int set_source(self, Transfer *transfer, object source, bint real) except -1:
        """Point a transfer at a source. It borrows the source's memory."""
        transfer.place = &self.place
        if not cnp.PyArray_Check(source) and isinstance(source, FrameSource):
            (<FrameSource>source).set_transfer(transfer)
            return 0
        cdef cnp.ndarray payload = payload_of(source), mean, std
        transfer.host = cnp.PyArray_BYTES(payload)
        transfer.host_nbytes = cnp.PyArray_NBYTES(payload)
        transfer.normalization.channels = 0
        if payload is source:
            real = real and not has_dtype(payload, self.dtype)
        else:
            real = source.is_real
            if source.normalization is not None:
                mean, std, transfer.normalization.inner = source.normalization
                transfer.normalization.channels = cnp.PyArray_SIZE(mean)
                transfer.normalization.mean = <float *>cnp.PyArray_DATA(mean)
                transfer.normalization.std = <float *>cnp.PyArray_DATA(std)
        cdef int given = cnp.PyArray_TYPE(payload)
        transfer.real_type = (
            0 if not real
            else FLOAT32 if given == cnp.NPY_FLOAT
            else FLOAT64 if given == cnp.NPY_DOUBLE
            else UINT8
        )
        return 0

    cpdef cnp.dtype result_dtype(self, bint real):
        return FLOAT32_DTYPE if real else self.dtype

    cdef cnp.ndarray target_array(self, object out, bint real):
        """Give a checked array over `out`. It may run the caller's code, so precedes the lock."""
        cdef Transfer trial
        if self.set_target(&trial, out, real):
            return <cnp.ndarray>out
        from tflite_cy._arrays.coerce import writable_array

        element = element_of(FLOAT32) if real else self.element
        return writable_array(out, element, f"out for {self.label}")

    cdef cnp.ndarray new_result(self, bint real):
        return <cnp.ndarray>cnp.PyArray_SimpleNew(
            self.place.ndim, self.place.dims, cnp.NPY_FLOAT if real else self.dtype.type_num
        )

    cdef bint gives_directly(self, bint real) noexcept:
        return self.has_kernel if real else self.is_plain

    cdef bint set_target(self, Transfer *transfer, object out, bint real) except -1:
        """Point a transfer at `out`, if a native loop can fill it. The shape is not checked."""
        cdef cnp.ndarray array = <cnp.ndarray>out
        if not (
            self.gives_directly(real)
            and cnp.PyArray_Check(out)
            and cnp.PyArray_CHKFLAGS(array, cnp.NPY_ARRAY_C_CONTIGUOUS | cnp.NPY_ARRAY_WRITEABLE)
            and has_dtype(array, FLOAT32_DTYPE if real else self.dtype)
        ):
            return False
        transfer.place = &self.place
        transfer.host = cnp.PyArray_BYTES(array)
        transfer.host_nbytes = cnp.PyArray_NBYTES(array)
        transfer.real_type = FLOAT32 if real and self.quantization is not None else 0
        return True

    cdef int check_out_shape(self, cnp.ndarray out, str note) except -1:
        if not self.has_shape(cnp.PyArray_NDIM(out), cnp.PyArray_DIMS(out)):
            raise ShapeError(
                f"out for {self.label}: expected shape {self.current_shape()}, "
                f"got {(<object>out).shape}{note}"
            )
        return 0

    cdef object read(self, bint real, object out):
        """Copy the values, or the real values, into `out` or a new array.

        `out` is None, or an array from `target_array`.
        """
        cdef Transfer transfer
        if out is not None:
            self.check_out_shape(out, "")
        if not self.gives_directly(real):
            if self.is_plain:
                values = self.read(False, None)
            else:
                from tflite_cy._arrays.packing import decode

                raw = self.place.data[:self.place.nbytes]
                values = decode(raw, self.element, self.current_shape())
            if real:
                values = staging().real_values(values, self.element, self.quantization)
        else:
            values = out
            if not self.set_target(&transfer, out, real) or is_unsafe_overlap(&transfer):
                values = self.new_result(real)
                self.set_target(&transfer, values, real)
            if self.place.nbytes < LARGE_COPY:
                move_out(&transfer)
            else:
                with nogil:
                    move_out(&transfer)
        if out is None or values is out:
            return values
        np.copyto(out, values, "unsafe")  # It may be the int4 of ml_dtypes.
        return out

    cdef int resize_draft(self) except -1:
        PyMem_Free(self.draft)
        self.draft, self.draft_nbytes = <char *>PyMem_Malloc(self.place.nbytes), self.place.nbytes
        if self.draft == NULL:
            raise MemoryError()
        return 0

    cdef int fill_with_zero(self, bint real) except -1:
        cdef Transfer transfer
        if real and self.quantization is not None:
            zeros = self.stage(np.zeros(self.current_shape(), np.float32), True, None, None)
            self.set_source(&transfer, zeros, True)
            move_in(&transfer)
        else:
            memset(self.place.data, 0, self.place.nbytes)
        return 0
