"""DLPack capsules, out and in. NumPy's own lack bfloat16 and float8, and vary with its version."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from .shapes cimport MAX_RANK

import numpy as np

from tflite_cy._arrays import dtypes, memory
from tflite_cy.errors import DTypeError, ShapeError

cnp.import_array()

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    # A destructor must not count a reference to its dying capsule, as Cython's declarations do.
    object PyCapsule_New(void *pointer, const char *name, void (*destroy)(PyObject *) noexcept)
    bint is_named "PyCapsule_IsValid"(PyObject *capsule, const char *name)
    void *pointer_in "PyCapsule_GetPointer"(PyObject *capsule, const char *name)

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type kind, cnp.dtype dtype, int ndim, cnp.npy_intp *shape, cnp.npy_intp *strides,
        void *data, int flags, PyObject *parent,
    )

cdef enum:
    # The first version with float8.
    MAJOR = 1
    MINOR = 1
    CPU = 1
    READ_ONLY = 1
    IS_COPIED = 2

cdef struct DLTensor:
    char *data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides        # in items; NULL means C order
    uint64_t byte_offset

cdef struct Unversioned:
    DLTensor tensor
    void *context
    void (*deleter)(Unversioned *) noexcept nogil

cdef struct Versioned:
    uint32_t major
    uint32_t minor
    void *context
    void (*deleter)(Versioned *) noexcept nogil
    uint64_t flags
    DLTensor tensor

# The CPU's memory, also when CUDA or ROCm has pinned it.
cdef tuple HOST_DEVICES = (CPU, 3, 11)
cdef dict KIND_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
cdef dict NARROW_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}


def _type_code(element):
    return NARROW_CODES.get(element.name, KIND_CODES[element.dtype.kind]), element.bits


cdef dict ELEMENTS = {_type_code(each): each for each in dtypes.BY_NAME.values() if each.format}


@cython.final
@cython.no_gc
cdef class _Lent:
    """What a capsule of ours points into. It lives until the consumer calls the deleter."""

    cdef object array
    cdef Unversioned unversioned
    cdef Versioned versioned
    cdef int64_t shape[MAX_RANK]
    cdef int64_t strides[MAX_RANK]


cdef void release(void *lent) noexcept nogil:
    # A consumer may call this on any thread, and after Python has ended.
    if Py_IsInitialized():
        with gil:
            Py_XDECREF(<PyObject *>lent)


cdef void delete_unversioned(Unversioned *managed) noexcept nogil:
    release(managed.context)


cdef void delete_versioned(Versioned *managed) noexcept nogil:
    release(managed.context)


cdef void destroy_capsule(PyObject *capsule) noexcept:
    """A consumer renames the capsule, so one that still has its name was never taken."""
    if is_named(capsule, b"dltensor"):
        delete_unversioned(<Unversioned *>pointer_in(capsule, b"dltensor"))
    elif is_named(capsule, b"dltensor_versioned"):
        delete_versioned(<Versioned *>pointer_in(capsule, b"dltensor_versioned"))


def export(cnp.ndarray array not None, element, bint is_versioned, bint copies):
    """Give a capsule that holds a contiguous array of `element`, or an aligned copy of it."""
    if copies:
        # JAX takes only aligned memory without a second copy.
        block = memory.allocate(array.nbytes or memory.ALIGNMENT)
        copy = np.ndarray((<object>array).shape, array.dtype, block)
        copy[...] = array
        array = copy
    cdef _Lent lent = _Lent.__new__(_Lent)
    cdef int64_t stride = 1
    cdef int axis
    for axis in range(array.ndim - 1, -1, -1):
        lent.shape[axis], lent.strides[axis] = array.shape[axis], stride
        stride *= array.shape[axis] or 1
    code, bits = _type_code(element)
    cdef DLTensor tensor = DLTensor(
        data=cnp.PyArray_BYTES(array), device_type=CPU, device_id=0, ndim=array.ndim, code=code,
        bits=bits, lanes=1, shape=&lent.shape[0], strides=&lent.strides[0], byte_offset=0,
    )
    cdef uint64_t flags = IS_COPIED if copies else 0 if array.flags.writeable else READ_ONLY
    lent.array = array
    if is_versioned:
        lent.versioned = Versioned(MAJOR, MINOR, <void *>lent, delete_versioned, flags, tensor)
        capsule = PyCapsule_New(&lent.versioned, b"dltensor_versioned", destroy_capsule)
    else:
        lent.unversioned = Unversioned(tensor, <void *>lent, delete_unversioned)
        capsule = PyCapsule_New(&lent.unversioned, b"dltensor", destroy_capsule)
    Py_INCREF(lent)
    return capsule


@cython.final
cdef class _Borrowed:
    """The base of an array over another library's memory, which it gives back at the end."""

    cdef Unversioned *unversioned
    cdef Versioned *versioned

    def __dealloc__(self):
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)
        if self.unversioned != NULL and self.unversioned.deleter != NULL:
            self.unversioned.deleter(self.unversioned)


cdef int check_device(device_type, str what) except -1:
    if device_type not in HOST_DEVICES:
        raise DTypeError(
            f"{what}: expected memory on the CPU, got DLPack device type {int(device_type)}. "
            "Copy it to the CPU first."
        )
    return 0


def view(exporter, str what, bint writes):
    """View an exporter's memory. The array is writable only if `writes`, and that is allowed."""
    cdef _Borrowed owner = _Borrowed.__new__(_Borrowed)
    cdef DLTensor *tensor
    if hasattr(exporter, "__dlpack_device__"):
        check_device(exporter.__dlpack_device__()[0], what)
    try:
        capsule = exporter.__dlpack__(max_version=(MAJOR, MINOR), copy=False if writes else None)
    except TypeError:  # The protocol's way to find an exporter from before 1.0.
        capsule = exporter.__dlpack__()
    if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        owner.versioned = <Versioned *>PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        PyCapsule_SetName(capsule, b"used_dltensor_versioned")
        if owner.versioned.major != MAJOR:
            raise DTypeError(f"{what}: expected DLPack 1, got version {owner.versioned.major}")
        tensor = &owner.versioned.tensor
        writes = writes and not owner.versioned.flags & (READ_ONLY | IS_COPIED)
    elif PyCapsule_IsValid(capsule, b"dltensor"):
        owner.unversioned = <Unversioned *>PyCapsule_GetPointer(capsule, b"dltensor")
        PyCapsule_SetName(capsule, b"used_dltensor")
        tensor = &owner.unversioned.tensor
    else:
        raise DTypeError(f"{what}: __dlpack__() gave {capsule!r}, not an unused DLPack capsule")
    check_device(tensor.device_type, what)
    array = array_over(tensor, what, writes)
    cnp.set_array_base(array, owner)
    return array


cdef cnp.ndarray array_over(DLTensor *tensor, str what, bint writes):
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef cnp.npy_intp strides[MAX_RANK]
    element = ELEMENTS.get((tensor.code, tensor.bits))
    if element is None or tensor.lanes != 1:
        raise DTypeError(
            f"{what}: TFLite has no type like DLPack's code {tensor.code} of {tensor.bits} bits"
            + (f" in {tensor.lanes} lanes" if tensor.lanes != 1 else "")
        )
    if not 0 <= tensor.ndim <= MAX_RANK:
        raise ShapeError(f"{what} cannot have rank {tensor.ndim}: the limit is {MAX_RANK}")
    cdef bint is_empty = False
    cdef int axis
    for axis in range(tensor.ndim):
        shape[axis] = tensor.shape[axis]
        strides[axis] = tensor.strides[axis] * (tensor.bits // 8) if tensor.strides else 0
        is_empty = is_empty or shape[axis] == 0
    if tensor.data == NULL and not is_empty:
        raise DTypeError(f"{what}: the DLPack tensor has no memory")
    cdef cnp.dtype dtype = element.boxed_dtype
    Py_INCREF(dtype)
    return PyArray_NewFromDescr(
        cnp.ndarray, dtype, tensor.ndim, shape, strides if tensor.strides else NULL,
        <char *>b"" if is_empty else tensor.data + tensor.byte_offset,
        cnp.NPY_ARRAY_WRITEABLE if writes else 0, NULL,
    )
