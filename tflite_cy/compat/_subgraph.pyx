"""Resizes, copies and views by the official binding's rules, kept memory-safe."""

cimport cython
cimport numpy as cnp
from libc.string cimport memmove

from tflite_cy._library.capi cimport MEMORY_ARENA, MEMORY_DYNAMIC, MEMORY_PERSISTENT, TfLiteTensor
from tflite_cy._runtime.tensor_memory cimport CONSTANT, INNER, INPUT, LARGE_COPY
from tflite_cy._library.sync cimport tfcy_load
from tflite_cy._tensor.tensor cimport pin
from tflite_cy._arrays.type_codes cimport STRING

import operator

import numpy as np

from tflite_cy._arrays.packing import encode
from tflite_cy._arrays.shapes import checked_shape
from tflite_cy._arrays.coerce import has_type, typed_array
from tflite_cy.errors import AllocationError, DTypeError, ShapeError
from . import _messages
from ._plan import placed_tensors

cnp.import_array()


cdef Py_ssize_t checked_index(object key, Py_ssize_t count, str kind) except -1:
    cdef Py_ssize_t index = key if type(key) is int else operator.index(key)
    if not 0 <= index < count:
        raise _messages.invalid_index(kind, index, count)
    return index


cdef cnp.ndarray staged(Slot slot, object value):
    """Give `value` as a contiguous array of the tensor's type. It may run the caller's code."""
    if slot.takes_directly(value, False):
        return <cnp.ndarray>value
    array = np.asarray(value)
    if slot.place.affine.type == STRING:
        is_right = array.dtype.kind in "OSUT"
        # NumPy's own string types would drop the trailing NULs of a list's items.
        array = np.array(value, object) if is_right else array
    else:
        if array.dtype == np.int8 and is_float8(slot):
            array = array.view(np.uint8)
        is_right = has_type(array, slot.dtype) and not slot.element.is_opaque
    if not is_right:
        raise _messages.wrong_type(slot, array.dtype)
    try:
        return np.asarray(typed_array(array, slot.element, slot.label), slot.dtype, order="C")
    except DTypeError as error:
        raise ValueError(f"Cannot set tensor: {error}") from None


cdef inline bint is_float8(Slot slot) except -1:
    """The official binding shows these bits as int8."""
    return slot.place.bits == 8 and slot.element.name.startswith("float8")


@cython.final
cdef class Subgraph:
    """A graph whose resizes wait for an allocation. Every method needs the session's lock."""

    cdef Slot slot(self, object key):
        cdef Py_ssize_t index = checked_index(key, len(self.slots), "tensor")
        if self.slots[index] is None:
            self.slots[index] = self.graph.slot(index)
        return <Slot>self.slots[index]

    cdef tuple shape_of(self, Slot slot):
        if slot.place.index in self.requested:
            return self.requested[slot.place.index]
        self.graph.look_up(slot)
        return slot.current_shape()

    cdef bint is_ready(self) noexcept:
        return self.graph.is_allocated and not self.requested

    cdef int refuse_views(self) except -1:
        for slot in self.viewed:
            if tfcy_load(&(<Slot>slot).place.exports):
                raise RuntimeError(_messages.IN_USE)
        return 0

    cdef int request(self, Slot slot, tuple shape) except -1:
        """Only an input's shape counts. Programs resize outputs too, which planning overrules."""
        if shape == self.shape_of(slot):
            return 0
        if slot.role == CONSTANT:
            raise RuntimeError(f"Attempting to resize a fixed-size tensor: {slot.label}")
        if slot.role != INPUT and self.is_variable(slot):
            raise NotImplementedError(f"the TFLite C API cannot resize a variable: {slot.label}")
        try:
            checked_shape(shape, slot.place.bits, slot.label, self.graph.native.uses_xnnpack)
        except ShapeError as error:
            raise _messages.planning_error(error) from None
        self.requested[slot.place.index] = shape
        self.early_strings.pop(slot, None)
        return 0

    cdef int allocate(self) except -1:
        """The caller has made sure that there is no view."""
        shapes = {at: shape for at, shape in self.requested.items() if self.slot(at).role == INPUT}
        try:
            self.session.resize(self.graph, shapes, "allocate_tensors()")
        except (AllocationError, ShapeError) as error:
            raise _messages.planning_error(error) from error.__cause__
        self.requested.clear()
        while self.early_strings:
            slot, array = self.early_strings.popitem()
            self.write(slot, array)
        return 0

    cdef int invoke(self) except -1:
        cdef Graph graph = self.graph
        cdef int status
        self.session.ready(graph)
        with nogil:
            status = graph.step(False)
        return self.session.finish(graph, status)

    cdef bint is_variable(self, Slot slot) except -1:
        return self.graph.layout.tensors[slot.place.index].is_variable

    cdef str find_data(self, Slot slot):
        """Make `slot.place` safe to use, or say why it has no data. A pointer proves nothing."""
        cdef Graph graph = self.graph
        if not slot.is_plain and slot.element.is_opaque:
            return f"{slot.label} is a {slot.element.name}, which has no readable values"
        if slot.role != CONSTANT:
            if not graph.is_allocated or (self.requested and slot.place.index in self.requested):
                return _messages.NO_DATA
            if slot.role != INPUT and not (slot.role == INNER and self.is_variable(slot)):
                if not graph.is_static and not graph.has_results:
                    return _messages.NOT_COMPUTED
                if slot.role == INNER:
                    if self.placed_by is not graph.native.plans:
                        self.placed = placed_tensors(self.session, graph.index)
                        self.placed_by = graph.native.plans
                    if self.hides_inner or slot.place.index not in self.placed:
                        return _messages.NOT_KEPT
        # The graph itself keeps its inputs and outputs up to date.
        if slot.role == INNER or slot.role == CONSTANT:
            graph.look_up(slot)
        return _messages.NO_DATA if slot.place.data == NULL else None

    cdef bint is_writable(self, Slot slot) except -1:
        """Kernels trust a constant, and whatever else is computed only once, not to change."""
        if slot.role == INPUT:
            return True
        cdef int kind = self.graph.native.memory_kind(self.graph.index, slot.place.index)
        return kind == MEMORY_ARENA or kind == MEMORY_DYNAMIC or (
            kind == MEMORY_PERSISTENT and self.is_variable(slot)
        )

    cdef int write(self, Slot slot, cnp.ndarray array) except -1:
        cdef str problem = self.find_data(slot)
        cdef bint is_string = slot.place.affine.type == STRING
        if problem is not None or not slot.has_shape(
            cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array)
        ):
            given, wanted = (<object>array).shape, self.shape_of(slot)
            if given != wanted:
                raise _messages.wrong_shape(slot.place.index, given, wanted)
            if not (is_string and slot.role == INPUT):
                raise ValueError(_messages.UNALLOCATED)
            self.early_strings[slot] = array
            return 0
        if not self.is_writable(slot):
            raise ValueError(f"Cannot set tensor: {slot.label} is a constant")
        if not slot.is_plain:
            array = encode(array, slot.element)
            if is_string:
                return self.graph.store_strings(slot, array)
        cdef char *source = cnp.PyArray_BYTES(array)
        if cnp.PyArray_NBYTES(array) != slot.place.nbytes:
            raise ValueError("Cannot set tensor: another thread changed the array's type")
        if slot.place.nbytes < LARGE_COPY:
            memmove(slot.place.data, source, slot.place.nbytes)
        else:
            with nogil:
                memmove(slot.place.data, source, slot.place.nbytes)
        return 0

    cdef object read(self, Slot slot):
        cdef str problem = self.find_data(slot)
        if problem is None:
            return presented(slot, slot.read(False, None))
        if slot.role != CONSTANT or not slot.is_plain:
            raise ValueError(problem)
        # A sparse constant gives the values that it stores, flat.
        cdef TfLiteTensor *tensor = self.graph.native.tensor(self.graph.index, slot.place.index)
        cdef char *data = <char *>self.graph.native.api.TensorData(tensor)
        cdef Py_ssize_t nbytes = self.graph.native.api.TensorByteSize(tensor) if data else 0
        return np.frombuffer(data[:nbytes], slot.dtype, nbytes // slot.dtype.itemsize).copy()

    cdef object view(self, Slot slot):
        cdef str problem = self.find_data(slot)
        if problem is not None:
            raise ValueError(problem)
        if not slot.is_plain:
            raise ValueError(
                f"{slot.label} is {slot.element.name}, which cannot be viewed as an array. "
                "Use get_tensor() and set_tensor()."
            )
        cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
            slot.place.ndim, slot.place.dims, slot.dtype.type_num, slot.place.data
        )
        if not self.is_writable(slot):
            cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        if slot.role != CONSTANT and slot not in self.viewed:
            self.viewed.append(slot)
        cnp.set_array_base(array, pin(self.graph, slot))
        return presented(slot, array)


cdef object presented(Slot slot, object array):
    if slot.dtype.type_num == cnp.NPY_UINT8 and slot.quantization is None and is_float8(slot):
        array = array.view(np.int8)
    return array[()] if slot.place.ndim == 0 and slot.place.affine.type != STRING else array


cdef Subgraph new_subgraph(Session session, int index):
    cdef Subgraph subgraph = Subgraph.__new__(Subgraph)
    subgraph.session, subgraph.graph = session, session.graph(index)
    subgraph.slots = [None] * len(subgraph.graph.layout.tensors)
    subgraph.requested, subgraph.early_strings, subgraph.viewed = {}, {}, []
    return subgraph
