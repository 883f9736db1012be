"""`Tensor`: a handle on an interpreter's tensor, or a standalone tensor."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
)
from cpython.ref cimport Py_DECREF, Py_INCREF

from tflite_cy._arrays.shapes cimport MAX_RANK
from tflite_cy._arrays.type_codes cimport STRING
from tflite_cy._library.structs cimport MEMORY_ARENA, MEMORY_CUSTOM, MEMORY_DYNAMIC
from tflite_cy._system.sync cimport tfcy_add, tfcy_load
from tflite_cy._runtime.tensor_memory cimport (
    COMPUTED,
    CONSTANT,
    INPUT,
    LARGE_COPY,
    OUTPUT,
    STANDALONE,
    FrameBase,
    Transfer,
    copy_source,
    is_unsafe_overlap,
    move_in,
    payload_of,
    set_extent,
)

import numpy as np

from tflite_cy._arrays.dtypes import BY_NAME, element_for, is_extension
from tflite_cy.errors import ClosedError, DTypeError, ShapeError, StaleTensorError


cnp.import_array()

cdef enum:
    NEED_SHAPE
    NEED_DATA
    NEED_WRITABLE


@cython.final
@cython.no_gc
cdef class Export:
    """One live view. It keeps the memory alive, whatever becomes of the interpreter."""

    cdef TensorMemory memory
    cdef object owner
    cdef Py_ssize_t shape[MAX_RANK]
    cdef Py_ssize_t strides[MAX_RANK]

    def __dealloc__(self):
        if self.memory is not None:
            tfcy_add(&self.memory.place.exports, -1)


cdef object pin(Graph graph, TensorMemory memory):
    """Count a view of `memory` for as long as the result lives. The caller holds the lock."""
    cdef Export export = Export.__new__(Export)
    export.memory = memory
    export.owner = graph.native if memory.storage is None else memory.storage
    if memory.original is not None:
        export.owner = export.owner, pin(graph, memory.original)
    tfcy_add(&memory.place.exports, 1)
    return export


cdef Tensor handle_for(Session session, Graph graph, TensorMemory memory):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor.session, tensor.graph, tensor.memory = session, graph, memory
    tensor.generation = session.current_generation()
    return tensor


cdef str form_of(Graph graph, TensorMemory memory):
    """The type and the last known shape, for a repr. It takes no lock and allocates no tensor."""
    shape = memory.current_shape()
    if graph is not None and not shape:
        from tflite_cy._model.detector import shape_or_detected

        shape = shape_or_detected(graph.layout, memory.place.index, shape)
    return f"{memory.element.name}{list(shape)}"


cdef object copy_if_own(object value, Session session):
    """Copy a tensor of `session`, since a view of it would block the very call it is passed to."""
    if isinstance(value, Tensor) and session is not None and (<Tensor>value).session is session:
        # An array would forget that these bits are floats.
        is_narrow = (<Tensor>value).live_memory().element.is_narrow_float
        return Tensor(value) if is_narrow else value.read()
    return value


cdef object described_model(Session session, Graph graph):
    """Give the model whose metadata is about this graph's inputs, or None."""
    return None if session is None or graph.index else session.builder.model


cdef TensorMemory standalone_memory(element, tuple shape, quantization, payload):
    from tflite_cy._tensor import standalone

    cdef TensorMemory memory = TensorMemory.__new__(TensorMemory)
    cdef cnp.ndarray storage = standalone.storage_for(element, shape, payload)
    memory.role, memory.name, memory.label = STANDALONE, "", "the tensor"
    memory.shape_signature = shape
    memory.describe(element, standalone.checked_quantization(quantization, element, shape))
    memory.place.index, memory.place.ndim = -1, len(shape)
    for axis, length in enumerate(shape):
        memory.place.dims[axis] = length
    set_extent(&memory.place)
    memory.storage, memory.place.nbytes = storage, storage.size
    memory.place.data = memory.bound_data = cnp.PyArray_BYTES(storage)
    return memory


cdef Tensor tensor_over(TensorMemory memory):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor.memory = memory
    return tensor


cdef Tensor handle_like(Tensor other, TensorMemory memory):
    cdef Tensor tensor = tensor_over(memory)
    tensor.session, tensor.graph, tensor.generation = other.session, other.graph, other.generation
    return tensor


cdef class Tensor:
    """A tensor of an interpreter, or a standalone one that owns aligned, padded memory.

    ``memoryview(t)``, ``np.asarray(t)``, DLPack and Cython's typed memoryviews all view it with no
    copy, except that DLPack copies a constant. A view stays safe for as long as it lives. The
    handle itself goes stale when its interpreter re-plans memory or closes, and then every member
    raises `StaleTensorError`.

    Parameters
    ----------
    data : scalar, nested lists, strings or typed buffer
        Copied. ``bytes`` is one string; see `frombytes` for raw data.
    dtype : dtype or str, optional
        Inferred as NumPy would. A typed buffer is never cast. Also takes "string", "int4",
        "uint4", "int2", "bfloat16", "float8_e4m3fn" and "float8_e5m2".
    shape : sequence of int, optional
        A shape of the same size to give the values.
    quantization : Quantization, optional
    """

    def __init__(self, data, dtype=None, shape=None, quantization=None):
        from tflite_cy._tensor import standalone

        element, shape, payload = standalone.from_values(data, dtype, shape)
        cdef TensorMemory memory = standalone_memory(element, shape, quantization, payload)
        with cython.critical_section(self):
            if self.memory is not None or self.is_closed:
                raise TypeError("a Tensor cannot be initialised twice")
            self.memory = memory

    @staticmethod
    def frombytes(raw, dtype, shape, quantization=None):
        """Make a standalone tensor from a copy of what `tobytes` gives."""
        from tflite_cy._tensor import standalone

        element, shape, payload = standalone.from_bytes(raw, dtype, shape)
        return tensor_over(standalone_memory(element, shape, quantization, payload))

    @staticmethod
    def zeros(shape, dtype, quantization=None):
        """Make a standalone tensor of stored zeros, or of empty strings."""
        from tflite_cy._tensor import standalone

        element = element_for(dtype)
        shape = standalone.checked_dims(shape, element)
        return tensor_over(standalone_memory(element, shape, quantization, None))

    cdef TensorMemory live_memory(self):
        cdef TensorMemory memory
        with cython.critical_section(self):
            memory = self.memory
        if memory is None:
            raise ClosedError("the tensor is closed")
        if self.session is not None and tfcy_load(&self.generation.has_ended):
            advice = "" if self.session.is_closed else " Take a new one from the interpreter."
            raise StaleTensorError(
                f"this handle on {memory.label} was taken before {self.generation.ended_by}."
                f"{advice}"
            )
        return memory

    cdef TensorMemory acquire(self, int need):
        """Give the tensor's memory, looked up afresh, and hold the lock until `release`."""
        cdef TensorMemory memory = self.live_memory()
        if self.session is None:
            return memory
        self.session.enter()
        try:
            self.live_memory()
            if need != NEED_SHAPE:
                self.session.open_data(self.graph, memory, need == NEED_WRITABLE)
            else:
                if memory.role != INPUT and memory.role != CONSTANT:
                    self.session.allocate(self.graph)
                self.graph.look_up(memory)
        except BaseException:
            self.session.leave()
            raise
        return memory

    cdef void release(self) noexcept:
        if self.session is not None:
            self.session.leave()

    @property
    def is_valid(self):
        """False once the handle is stale or closed."""
        try:
            self.live_memory()
        except (ClosedError, StaleTensorError):
            return False
        return True

    @property
    def name(self):
        return self.live_memory().name

    @property
    def index(self):
        """The index in its graph, or None for a standalone tensor."""
        index = self.live_memory().place.index
        return None if self.session is None else index

    @property
    def dtype(self):
        """The type of the arrays that it reads and writes."""
        return self.live_memory().element.tagged_dtype

    @property
    def quantization(self):
        return self.live_memory().quantization

    @property
    def shape_signature(self):
        """The shape that the model declares, with -1 for an axis that varies."""
        return self.live_memory().shape_signature

    @property
    def readonly(self):
        return self.live_memory().role not in (INPUT, STANDALONE)

    def _is_same_tensor(self, Tensor other not None):
        return self.live_memory() is other.live_memory()

    def _extent(self):
        cdef TensorMemory memory = self.acquire(NEED_SHAPE)
        try:
            return memory.current_shape(), memory.place.size, memory.place.nbytes
        finally:
            self.release()

    @property
    def shape(self):
        """In a dynamic graph, an output's shape is a placeholder until the first invoke."""
        return self._extent()[0]

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return self._extent()[1]

    @property
    def nbytes(self):
        """The stored size, which for strings and packed types is not ``size * itemsize``."""
        if self.session is not None and self.live_memory().place.bits == 0:
            return len(self.tobytes())
        return self._extent()[2]

    def __getbuffer__(self, Py_buffer *view, int flags):
        cdef Export export
        cdef int axis, long_axes = 0
        cdef Py_ssize_t stride
        cdef bint is_flat = self.exports_bytes
        cdef bint is_readonly = self.live_memory().role not in (INPUT, STANDALONE)
        cdef TensorMemory memory = self.acquire(NEED_DATA if is_readonly else NEED_WRITABLE)
        try:
            if not memory.is_plain and not (is_flat and memory.place.bits):
                raise DTypeError(
                    f"{memory.label} is {memory.element.name}, which has no typed view. Use read()."
                )
            if is_readonly and flags & PyBUF_WRITABLE:
                raise BufferError(f"{memory.label} is read-only")
            view.buf, view.len = memory.place.data, memory.place.nbytes
            view.ndim = 1 if is_flat else memory.place.ndim
            view.itemsize = stride = 1 if is_flat else memory.place.bits // 8
            export = pin(self.graph, memory)
            # The runtime frees its own copy of the shape on every resize.
            for axis in range(view.ndim - 1, -1, -1):
                export.shape[axis] = view.len if is_flat else memory.place.dims[axis]
                export.strides[axis] = stride
                stride *= export.shape[axis]
                long_axes += export.shape[axis] > 1
            if self.session is not None and flags & ~PyBUF_WRITABLE == PyBUF_ANY_CONTIGUOUS:
                # `np.ndarray(buffer=...)` asks so. It releases the buffer at once, and keeps the
                # pointer and this handle.
                self.lasting_exports = self.lasting_exports or {}
                self.lasting_exports.setdefault(<size_t>view.buf, export)
        finally:
            self.release()
        if flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS and long_axes > 1 and view.len:
            raise BufferError(f"{memory.label} is in C order, not Fortran order")
        view.readonly = is_readonly
        view.format = NULL
        view.shape = view.strides = view.suboffsets = NULL
        if flags & PyBUF_FORMAT:
            view.format = <char *>b"B" if is_flat else <char *>memory.format
        if flags & PyBUF_ND != PyBUF_ND:
            view.ndim = 1
        elif view.ndim:
            view.shape = export.shape
            if flags & PyBUF_STRIDES == PyBUF_STRIDES:
                view.strides = export.strides
        # Given a memoryview, `np.ndarray(buffer=...)` keeps only its `obj`. So that is a handle of
        # its own, which counts as the view too.
        cdef Tensor owner = handle_like(self, memory)
        owner.exports_bytes, owner.export = is_flat, export
        Py_INCREF(export)
        view.internal = <void *>export
        view.obj = owner

    def __releasebuffer__(self, Py_buffer *view):
        Py_DECREF(<object>view.internal)

    def __array__(self, dtype=None, copy=None):
        # NumPy swallows an error from the buffer protocol, and comes here next.
        if self.live_memory().is_plain:
            values = np.asarray(memoryview(self))
        elif copy is False:
            kind = self.live_memory().element.name
            raise ValueError(f"a {kind} tensor cannot be viewed; copy it")
        else:
            values = self.read()
        return np.array(values, dtype) if copy else np.asarray(values, dtype)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Export a view, or a copy where a consumer could write to what it must not."""
        from tflite_cy._arrays import dlpack

        cdef TensorMemory memory = self.live_memory()
        if stream is not None or dl_device not in (None, (1, 0)):
            raise BufferError(f"{memory.label} is on the CPU, and has no stream or other device")
        values = np.asarray(memoryview(self))
        is_versioned = max_version is not None and max_version[0] >= 1
        reason = None
        if self._holds_weights():
            reason = "is part of the model, and some libraries ignore the read-only flag"
        elif not (values.flags.writeable or is_versioned):
            reason = "is read-only, which DLPack before 1.0 cannot say"
        if reason and copy is False:
            raise BufferError(f"{memory.label} {reason}. Leave out copy=False.")
        return dlpack.export(values, memory.element, is_versioned, copy or reason is not None)

    def _holds_weights(self):
        """Whether it is a constant, or was computed once from constants."""
        if not self.readonly:
            return False
        cdef TensorMemory memory = self.acquire(NEED_SHAPE)
        try:
            kind = self.graph.native.memory_kind(self.graph.index, memory.place.index)
        finally:
            self.release()
        return kind not in (MEMORY_ARENA, MEMORY_CUSTOM, MEMORY_DYNAMIC) and (
            memory.role == CONSTANT or not self.graph.layout.tensors[memory.place.index].is_variable
        )

    def __dlpack_device__(self):
        self.live_memory()
        return 1, 0

    @property
    def data(self):
        """The stored bytes as a flat memoryview. No copy."""
        cdef Tensor flat = handle_like(self, self.live_memory())
        flat.exports_bytes = True
        cdef const unsigned char[::1] constant
        cdef unsigned char[::1] writable
        if self.readonly:
            constant = flat
            return memoryview(constant)
        writable = flat
        return memoryview(writable)

    def view(self, dtype):
        """View the data as an array, with no copy, making sure that its type is `dtype`."""
        cdef TensorMemory memory = self.live_memory()
        wanted = element_for(dtype)
        is_own_name = isinstance(dtype, str) and dtype in BY_NAME
        if not is_own_name and not np.dtype(dtype).isnative:
            raise DTypeError(f"{memory.label} is in native byte order, and {dtype} is not")
        if wanted is not memory.element and wanted.name != memory.dtype.name:
            raise DTypeError(f"{memory.label} is {memory.element.name}, not {wanted.name}")
        values = np.asarray(memoryview(self))
        return values if is_own_name or not is_extension(np.dtype(dtype)) else values.view(dtype)

    def write(self, values):
        """Copy in a buffer of the same type, raw bytes, or Python values that fit.

        Nothing is cast, and after an error the tensor is unchanged.
        """
        self.store(values, False, None, None)

    def quantize(self, values, mean=None, std=None):
        """Store ``(values - mean) / std`` in one pass, by the rules of `Interpreter.predict`.

        `mean` and `std` are scalars, or broadcast against `values`: one for each colour, say.
        A `Frame` is fitted to the tensor as well. Releases the GIL for that, or a large tensor.
        """
        if not isinstance(values, FrameBase):
            self._require_reals()
        self.store(values, True, mean, std)

    def _require_reals(self):
        cdef TensorMemory memory = self.live_memory()
        if not memory.has_kernel and not memory.element.takes_reals(memory.quantization):
            raise DTypeError(
                f"{memory.label} is {memory.element.name} with no quantization. "
                "Use read() and write()."
            )

    cdef int store(self, object value, bint real, object mean, object std) except -1:
        cdef Transfer transfer
        cdef TensorMemory memory = self.live_memory()
        if memory.role != INPUT and memory.role != STANDALONE:
            raise ValueError(f"{memory.label} is read-only: only inputs can be written")
        if isinstance(value, FrameBase):
            model = described_model(self.session, self.graph)
            source = value._source(memory, model, True, mean, std)
        else:
            source = memory.stage(value, real, mean, std)
        memory = self.acquire(NEED_WRITABLE)
        try:
            if not memory.fits(source):
                raise memory.shape_error(source)
            if memory.place.affine.type != STRING:
                memory.set_source(&transfer, source, real)
                if is_unsafe_overlap(&transfer):
                    source = copy_source(source)
                    memory.set_source(&transfer, source, real)
                if memory.place.nbytes < LARGE_COPY and transfer.real_type != COMPUTED:
                    move_in(&transfer)
                else:
                    with nogil:
                        move_in(&transfer)
            elif self.session is not None:
                self.graph.store_strings(memory, payload_of(source))
            else:
                memory = standalone_memory(
                    memory.element, memory.current_shape(), None, payload_of(source)
                )
                with cython.critical_section(self):
                    self.memory = None if self.is_closed else memory
        finally:
            self.release()
        return 0

    def read(self, out=None):
        """Copy the values into a new array, or into `out` of the same type and shape."""
        return self.load(False, out)

    def dequantize(self, out=None):
        """Copy the real values out as float32. Releases the GIL for a large tensor."""
        if not self.live_memory().has_kernel:
            self._require_reals()
        return self.load(True, out)

    cdef object load(self, bint real, object out):
        cdef TensorMemory memory = self.live_memory()
        target = None if out is None else memory.target_array(out, real)
        memory = self.acquire(NEED_DATA)
        try:
            values = memory.read(real, target)
        finally:
            self.release()
        return values if out is None else out

    def tobytes(self):
        """Copy the stored bytes. Strings come in the runtime's packed form."""
        cdef TensorMemory memory = self.acquire(NEED_DATA)
        try:
            return memory.place.data[:memory.place.nbytes]
        finally:
            self.release()

    def readinto(self, buffer):
        """Fill the start of a flat buffer of bytes or of this type. Give the items written."""
        from tflite_cy._tensor import reads

        return reads.read_into(self, buffer, self.live_memory().label)

    def item(self):
        """Give the only value as a Python object."""
        values = self.read()
        if values.size != 1:
            raise ShapeError(f"item() needs exactly one value, and the shape is {values.shape}")
        return values.item()

    def top_k(self, k):
        """Give the flat indices and the real values of the `k` largest elements, best first."""
        from tflite_cy._tensor import reads

        return reads.top_k(self.dequantize(), k)

    def close(self):
        """Invalidate this handle. Views, bindings and other handles keep the memory."""
        with cython.critical_section(self):
            self.is_closed = True
            self.memory = None

    def __enter__(self):
        self.live_memory()
        return self

    def __exit__(self, *exception):
        self.close()

    def __repr__(self):
        cdef TensorMemory memory
        try:
            memory = self.live_memory()
        except (ClosedError, StaleTensorError) as error:
            return f"<Tensor: {error}>"
        # No lock and no allocation: a debugger may ask in the middle of a call.
        words = [memory.label if self.session is not None else "standalone"]
        words.append(form_of(self.graph, memory))
        if memory.quantization is not None:
            scale, zero_point, axis = memory.quantization
            per_tensor = axis is None
            words.append(f"scale={scale:g} zero_point={zero_point}" if per_tensor else f"{axis=}")
        if memory.role == OUTPUT or memory.role == CONSTANT:
            words.append("read-only")
        return f"<Tensor {' '.join(words)}>"
