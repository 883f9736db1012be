"""Carries state from outputs of the main graph to its inputs."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memmove

from tflite_cy._arrays.shapes cimport same_shape
from tflite_cy._arrays.type_codes cimport FLOAT32
from tflite_cy._library.structs cimport MEMORY_ARENA, STATUS_OK, tflk_custom_allocation
from tflite_cy._quantize.functions cimport dequantize_into, quantize_into
from tflite_cy._runtime.tensor_memory cimport INPUT, OUTPUT, is_held, set_extent

import numpy as np

from tflite_cy._arrays.memory import ALIGNMENT, PADDING, allocate
from tflite_cy.errors import AllocationError, DTypeError, ShapeError

cnp.import_array()

cdef enum:
    # XNNPACK sets itself up again whenever a pointer changes, which costs more than a small copy.
    SWAP_BYTES = 1 << 16


cdef int place_at(NativeInterpreter native, Place *place, char *data) noexcept nogil:
    """Point a tensor of the main graph at our own aligned, padded memory. There is no undo.

    It takes effect at once. The runtime's own size check misses overflows, so callers check.
    """
    cdef tflk_custom_allocation allocation = tflk_custom_allocation(data, place.nbytes)
    cdef int status = native.api.InterpreterSetCustomAllocationForTensor(
        native.interpreter, place.index, &allocation, 0
    )
    if status == STATUS_OK and place.nbytes:
        place.data = data
    return status


cdef void copy(Link *link) noexcept nogil:
    cdef const char *reals = link.source.data
    link.is_pending = False
    if link.scratch == NULL:
        memmove(link.target.data, link.source.data, link.target.nbytes)
        return
    if link.source.affine.type != FLOAT32:
        dequantize_into(link.source.data, link.scratch, link.target.size, &link.source.affine)
        reals = <char *>link.scratch
    quantize_into(reals, FLOAT32, link.target.data, link.target.size, &link.target.affine, NULL)


cdef int fit_snapshot(TensorMemory snapshot) except -1:
    """Give it its original's shape. Storage of the right size stays, since it may be viewed."""
    cdef Place *place = &snapshot.place
    cdef Place *original = &snapshot.original.place
    if snapshot.storage is None or place.nbytes != original.nbytes:
        snapshot.storage = np.asarray(allocate(original.nbytes or ALIGNMENT))
        place.data = cnp.PyArray_BYTES(snapshot.storage)
    place.ndim, place.dims = original.ndim, original.dims
    set_extent(place)
    return 0


@cython.final
cdef class Feedback:
    def __init__(self, list pairs):
        cdef TensorMemory source, target
        targets = [pair[1] for pair in pairs]
        for source, target in pairs:
            if targets.count(target) > 1:
                raise ValueError(f"feedback: {target.label} is fed by two outputs")
            if target.role != INPUT or (source in targets and source is not target):
                raise ValueError(
                    f"feedback: {source.label} cannot feed {target.label}, since one is a "
                    "constant or is itself a fed input"
                )
            if not target.place.bits or not (
                source.stores_like(target) or (source.has_kernel and target.has_kernel)
            ):
                raise DTypeError(
                    f"feedback: {source.label} ({source.element.name}) cannot feed "
                    f"{target.label} ({target.element.name})"
                )
        self.pairs, self.snapshots = pairs, {}
        self.links = <Link *>PyMem_Calloc(len(pairs), sizeof(Link))
        if self.links == NULL:
            raise MemoryError()
        for source, target in pairs:
            self.links[self.count].source = &source.place
            self.links[self.count].target = &target.place
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.links)

    cdef TensorMemory as_output(self, TensorMemory memory):
        """Give where an output is read. A fed input is overwritten, so it is read from a copy."""
        cdef TensorMemory snapshot
        for position in range(self.count):
            if self.links[position].target == &memory.place and memory not in self.snapshots:
                snapshot = TensorMemory.__new__(TensorMemory)
                snapshot.role, snapshot.original, snapshot.name = OUTPUT, memory, memory.name
                snapshot.label = memory.label.replace("input", "output", 1)
                snapshot.shape_signature = memory.shape_signature
                snapshot.place.index, snapshot.place.is_snapshot = memory.place.index, True
                snapshot.describe(memory.element, memory.quantization)
                fit_snapshot(snapshot)
                self.snapshots[memory] = snapshot
                self.links[position].snapshot = &snapshot.place
        return self.snapshots.get(memory, memory)

    cdef int check_binding(self, TensorMemory memory, TensorMemory given, list edges) except -1:
        """Refuse to let state share its storage with another input."""
        cdef TensorMemory other
        if memory.place.is_snapshot:
            raise AllocationError(f"{memory.label} cannot be bound: it is also a fed input")
        fed = [pair[1] for pair in self.pairs]
        for other in (edges if memory in fed else fed) if memory.role == INPUT else ():
            if other is not memory and other.role == INPUT and other.bound_data == given.bound_data:
                raise AllocationError(
                    f"{memory.label} cannot share a tensor with {other.label}: feedback would "
                    "overwrite one with the other. Bind a tensor of its own."
                )
        return 0

    cdef int check_shapes(self, dict memories) except -1:
        """`memories` are this graph's, or those of one that is to replace it."""
        for source, target in self.pairs:
            source, target = memories[source.index], memories[target.index]
            if source.shape != target.shape:
                raise ShapeError(
                    f"feedback: {source.label} has shape {source.shape}, but feeds "
                    f"{target.label} of shape {target.shape}"
                )
        return 0

    cdef int attach(self, NativeInterpreter native, bint is_static) except -1:
        """Get ready for newly planned memory."""
        cdef TensorMemory source, target
        cdef Link *link
        cdef cnp.ndarray block
        cdef Py_ssize_t half
        self.scratch_arrays = []
        for position, (source, target) in enumerate(self.pairs):
            link = &self.links[position]
            link.scratch, link.can_swap = NULL, False
            if not source.stores_like(target):
                block = np.empty(target.place.size + 1, np.float32)
                self.scratch_arrays.append(block)
                link.scratch = <float *>cnp.PyArray_DATA(block)
            elif (
                is_static and target.place.nbytes >= SWAP_BYTES and source.role == OUTPUT
                and source.storage is None and target.storage is None
                and native.memory_kind(0, source.place.index) == MEMORY_ARENA
                and native.memory_kind(0, target.place.index) == MEMORY_ARENA
                and native.api.InterpreterSetCustomAllocationForTensor != NULL
            ):
                half = target.place.nbytes + PADDING
                half += -half % ALIGNMENT
                source.storage = target.storage = block = np.asarray(allocate(2 * half))
                place_at(native, link.source, cnp.PyArray_BYTES(block))
                place_at(native, link.target, cnp.PyArray_BYTES(block) + half)
                link.can_swap = True
        for snapshot in self.snapshots.values():
            fit_snapshot(snapshot)
        return self.clear()

    cdef int clear(self) except -1:
        for position, (_, target) in enumerate(self.pairs):
            self.links[position].is_pending = False
            (<TensorMemory>target).fill_with_zero(True)
        for snapshot in self.snapshots.values():
            (<TensorMemory>snapshot).fill_with_zero(False)
        return 0

    cdef bint flush(self, Place *place) noexcept:
        """Bring a tensor up to date before a caller uses it. Say whether it is a fed input."""
        cdef bint is_fed = False
        cdef Link *link
        for position in range(self.count):
            link = &self.links[position]
            is_fed = is_fed or place == link.target
            if link.is_pending and (place == link.target or place == link.source):
                copy(link)
        return is_fed

    cdef void before_invoke(self, NativeInterpreter native) noexcept nogil:
        # Swapping only now leaves the output readable until it would be overwritten anyway.
        cdef Link *link
        cdef char *state
        cdef int position
        for position in range(self.count):
            link = &self.links[position]
            if link.is_pending:
                state = link.source.data
                place_at(native, link.source, link.target.data)
                place_at(native, link.target, state)
                link.is_pending = False

    cdef bint after_invoke(self) noexcept nogil:
        """Give False if a dynamic output came out in a shape that its input cannot take."""
        cdef Link *link
        cdef int position
        for position in range(self.count):
            link = &self.links[position]
            if link.source.data == NULL or not same_shape(
                link.source.ndim, link.source.dims, link.target.ndim, link.target.dims
            ):
                return False
            if link.snapshot != NULL and link.snapshot.nbytes == link.target.nbytes:
                memmove(link.snapshot.data, link.target.data, link.target.nbytes)
            if link.can_swap and not is_held(link.source) and not is_held(link.target):
                link.is_pending = True
            else:
                copy(link)
        return True
