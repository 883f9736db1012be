"""Resizes, copies and views by the official binding's rules, kept memory-safe."""

cimport cython
cimport numpy as cnp
from libc.string cimport memmove

from tflite_cy._arrays.type_codes cimport STRING
from tflite_cy._library.capi cimport TfLiteTensor
from tflite_cy._library.structs cimport MEMORY_ARENA, MEMORY_DYNAMIC, MEMORY_PERSISTENT
from tflite_cy._system.sync cimport tfcy_load
from tflite_cy._runtime.interpreter cimport NativeInterpreter
from tflite_cy._runtime.tensor_memory cimport CONSTANT, INNER, INPUT, LARGE_COPY

import operator

import numpy as np

from tflite_cy._arrays.coerce import has_type, typed_array
from tflite_cy._arrays.packing import encode
from tflite_cy._arrays.shapes import checked_shape
from tflite_cy.errors import AllocationError, DTypeError, ShapeError

from . import _messages
from ._plan import placed_tensors

cnp.import_array()


cdef Py_ssize_t checked_index(object key, Py_ssize_t count, str kind) except -1:
    cdef Py_ssize_t index = key if type(key) is int else operator.index(key)
    if not 0 <= index < count:
        raise _messages.invalid_index(kind, index, count)
    return index


cdef cnp.ndarray staged(TensorMemory memory, object value):
    """Give `value` as a contiguous array of the tensor's type. It may run the caller's code."""
    if memory.takes_directly(value, False):
        return <cnp.ndarray>value
    array = np.asarray(value)
    if memory.place.affine.type == STRING:
        is_right = array.dtype.kind in "OSUT"
        if array.ndim == 0 and array.dtype.kind == "S" and not isinstance(value, bytes):
            # Alone, fixed-width bytes have no padding. In a longer array they may have.
            value = array.tobytes()
        # NumPy's own string types would drop the trailing NULs of a list's items.
        array = np.array(value, object) if is_right else array
    else:
        if array.dtype == np.int8 and is_float8(memory):
            array = array.view(np.uint8)
        is_right = has_type(array, memory.dtype) and not memory.element.is_opaque
    if not is_right:
        raise _messages.wrong_type(memory, array.dtype)
    try:
        return np.asarray(typed_array(array, memory.element, memory.label), memory.dtype, order="C")
    except DTypeError as error:
        raise ValueError(f"Cannot set tensor: {error}") from None


cdef inline bint is_float8(TensorMemory memory) except -1:
    """The official binding shows these bits as int8."""
    return memory.place.bits == 8 and memory.element.name.startswith("float8")


@cython.final
cdef class Subgraph:
    """A graph whose resizes wait for an allocation. Every method needs the session's lock."""

    cdef TensorMemory memory(self, object key):
        cdef Py_ssize_t index = checked_index(key, len(self.memories), "tensor")
        if self.memories[index] is None:
            self.memories[index] = self.graph.memory(index)
        return <TensorMemory>self.memories[index]

    cdef tuple shape_of(self, TensorMemory memory):
        if memory.place.index in self.requested:
            return self.requested[memory.place.index]
        self.graph.look_up(memory)
        return memory.current_shape()

    cdef bint is_ready(self) noexcept:
        return self.graph.is_allocated and not self.requested

    cdef int refuse_views(self) except -1:
        for memory in self.viewed:
            if tfcy_load(&(<TensorMemory>memory).place.exports):
                raise RuntimeError(_messages.IN_USE)
        return 0

    cdef int request(self, TensorMemory memory, tuple shape) except -1:
        """Only an input's shape counts. Programs resize outputs too, which planning overrules."""
        if shape == self.shape_of(memory):
            return self.guard.note_resize(memory, shape, False)
        if memory.role == CONSTANT:
            raise RuntimeError(f"Attempting to resize a fixed-size tensor: {memory.label}")
        if memory.role != INPUT and self.is_variable(memory):
            raise NotImplementedError(f"the TFLite C API cannot resize a variable: {memory.label}")
        try:
            checked_shape(shape, memory.place.bits, memory.label, self.graph.native.uses_xnnpack)
        except ShapeError as error:
            raise _messages.planning_error(error) from None
        self.guard.note_resize(memory, shape, True)
        self.requested[memory.place.index] = shape
        self.early_strings.pop(memory, None)
        return 0

    cdef int allocate(self) except -1:
        """The caller has made sure that there is no view."""
        shapes = {
            at: shape for at, shape in self.requested.items() if self.memory(at).role == INPUT
        }
        self.guard.note_allocation()
        try:
            self.session.resize(self.graph, shapes, "allocate_tensors()")
        except (AllocationError, ShapeError) as error:
            raise _messages.planning_error(error) from error.__cause__
        self.requested.clear()
        while self.early_strings:
            memory, packed = self.early_strings.popitem()
            self.graph.store_strings(memory, packed)
        return 0

    cdef int invoke(self) except -1:
        cdef Graph graph = self.graph
        cdef int status
        self.session.ready(graph)
        with nogil:
            status = graph.step(False)
        self.can_repeat, self.is_repeating = True, False
        return self.session.finish_or_rerun(graph, status)

    cdef bint is_variable(self, TensorMemory memory) except -1:
        return self.graph.layout.tensors[memory.place.index].is_variable

    cdef bint is_overwritten(self, int index) except -1:
        """Whether a later node's output, or any node's scratch tensor, shares a tensor's memory."""
        cdef NativeInterpreter native = self.graph.native
        cdef TfLiteTensor *tensor = native.tensor(self.graph.index, index)
        cdef size_t start = <size_t>native.api.TensorData(tensor), other_start
        cdef size_t end = start + native.api.TensorByteSize(tensor)
        later = self.placed[index]
        if not later:
            return False
        count = native.contexts[self.graph.index].tensor_count
        for other in (*later, *range(len(self.graph.layout.tensors), count)):
            tensor = native.tensor(self.graph.index, other)
            other_start = <size_t>native.api.TensorData(tensor)
            if 0 < other_start < end and start < other_start + native.api.TensorByteSize(tensor):
                return True
        return False

    cdef bint repeat_unoptimized(self) except -1:
        """Turn the optimizer off and invoke again, if nothing else could show it."""
        builder = self.session.builder
        if not (self.can_repeat and self.graph.has_results) or self.viewed or self.requested:
            return False
        if builder.model.is_stateful or builder.options.delegates or len(self.session.graphs) > 1:
            return False
        self.is_repeating = True
        self.session.reconfigure(builder._replace(level=False), "reading an inner tensor")
        self.invoke()
        return True

    cdef str find_data(self, TensorMemory memory):
        """Make `memory.place` safe to use, or say why it has no data. A pointer proves nothing."""
        cdef Graph graph = self.graph
        if not memory.is_plain and memory.element.is_opaque:
            return f"{memory.label} is a {memory.element.name}, which has no readable values"
        if memory.role != CONSTANT:
            if not graph.is_allocated and self.is_called:
                return _messages.IN_CALLEE
            if not graph.is_allocated or (self.requested and memory.place.index in self.requested):
                return _messages.NO_DATA
            if memory.role != INPUT and not (memory.role == INNER and self.is_variable(memory)):
                if not graph.is_static and not graph.has_results:
                    return _messages.NOT_COMPUTED
                if self.is_repeating and not graph.has_results:
                    return _messages.INTERRUPTED
                if memory.role == INNER:
                    if self.placed_by is not graph.native.plan:
                        self.placed = placed_tensors(self.session, graph.index)
                        self.placed_by = graph.native.plan
                    if memory.place.index not in self.placed:
                        return _messages.NOT_KEPT
                    if self.is_overwritten(memory.place.index):
                        if not self.repeat_unoptimized():
                            return _messages.NOT_KEPT
                        return self.find_data(memory)
        # The graph itself keeps its inputs and outputs up to date.
        if memory.role == INNER or memory.role == CONSTANT:
            graph.look_up(memory)
        return _messages.NO_DATA if memory.place.data == NULL else None

    cdef bint is_writable(self, TensorMemory memory) except -1:
        """Kernels trust a constant, and whatever else is computed only once, not to change."""
        if memory.role == INPUT:
            return True
        cdef int kind = self.graph.native.memory_kind(self.graph.index, memory.place.index)
        return kind == MEMORY_ARENA or kind == MEMORY_DYNAMIC or (
            kind == MEMORY_PERSISTENT and self.is_variable(memory)
        )

    cdef int write(self, TensorMemory memory, cnp.ndarray array) except -1:
        self.can_repeat = False
        cdef str problem = self.find_data(memory)
        cdef bint is_string = memory.place.affine.type == STRING
        if problem is not None or not memory.has_shape(
            cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array)
        ):
            given, wanted = (<object>array).shape, self.shape_of(memory)
            if given != wanted or not (is_string and memory.role == INPUT):
                self.guard.check_shape(memory, given)
                if given != wanted:
                    raise _messages.wrong_shape(memory.place.index, given, wanted)
                raise ValueError(_messages.UNALLOCATED)
            array = encode(array, memory.element)
            self.guard.before_set(memory)
            self.early_strings[memory] = array
            return 0
        if not self.is_writable(memory):
            raise ValueError(f"Cannot set tensor: {memory.label} is a constant")
        if not memory.is_plain:
            array = encode(array, memory.element)
            if is_string:
                self.guard.before_set(memory)
                self.early_strings.pop(memory, None)
                return self.graph.store_strings(memory, array)
        cdef char *source = cnp.PyArray_BYTES(array)
        if cnp.PyArray_NBYTES(array) != memory.place.nbytes:
            raise ValueError("Cannot set tensor: another thread changed the array's type")
        self.guard.before_set(memory)
        if memory.place.nbytes < LARGE_COPY:
            memmove(memory.place.data, source, memory.place.nbytes)
        else:
            with nogil:
                memmove(memory.place.data, source, memory.place.nbytes)
        return 0

    cdef object read(self, TensorMemory memory):
        self.guard.before_read(memory)
        cdef str problem = self.find_data(memory)
        if problem is None:
            return presented(memory, memory.read(False, None))
        if memory.role != CONSTANT or not memory.is_plain:
            raise ValueError(problem)
        # A sparse constant gives the values that it stores, flat.
        cdef TfLiteTensor *tensor = self.graph.native.tensor(self.graph.index, memory.place.index)
        cdef char *data = <char *>self.graph.native.api.TensorData(tensor)
        cdef Py_ssize_t nbytes = self.graph.native.api.TensorByteSize(tensor) if data else 0
        return np.frombuffer(data[:nbytes], memory.dtype, nbytes // memory.dtype.itemsize).copy()

    cdef object view(self, TensorMemory memory):
        cdef str problem = self.find_data(memory)
        if problem is not None:
            # Another thread may be the cause.
            self.guard.before_read(memory)
            raise ValueError(problem)
        if not memory.is_plain:
            raise ValueError(
                f"{memory.label} is {memory.element.name}, which cannot be viewed as an array. "
                "Use get_tensor() and set_tensor()."
            )
        base = self.guard.new_view(memory)
        cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
            memory.place.ndim, memory.place.dims, memory.dtype.type_num, memory.place.data
        )
        if not self.is_writable(memory):
            cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        if memory.role != CONSTANT and memory not in self.viewed:
            self.viewed.append(memory)
        cnp.set_array_base(array, base)
        return presented(memory, array)


cdef object presented(TensorMemory memory, object array):
    if memory.dtype.type_num == cnp.NPY_UINT8 and memory.quantization is None and is_float8(memory):
        array = array.view(np.int8)
    return array[()] if memory.place.ndim == 0 and memory.place.affine.type != STRING else array


cdef Subgraph new_subgraph(Session session, int index):
    cdef Subgraph subgraph = Subgraph.__new__(Subgraph)
    subgraph.session, subgraph.graph = session, session.graph(index)
    subgraph.guard = RaceGuard(subgraph.graph)
    graphs = session.builder.model._layout.subgraphs
    # Tensors that a rewrite added are not the caller's to ask for.
    subgraph.memories = [None] * len(graphs[index].tensors)
    subgraph.is_called = index != 0 and any([index in graph.callees for graph in graphs])
    subgraph.requested, subgraph.early_strings, subgraph.viewed = {}, {}, []
    return subgraph
