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
from tflite_cy.errors import AllocationError, DTypeError, ShapeError, TFLiteError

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

    cdef bint has_view(self) except -1:
        for memory in self.viewed:
            if tfcy_load(&(<TensorMemory>memory).place.exports):
                return True
        return False

    cdef int refuse_views(self) except -1:
        if self.viewed and self.has_view():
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
        if not self.graph.has_results:
            self.cleared, self.holds_inputs, self.saved_inputs = set(), False, None
        while self.early_strings:
            memory, packed = self.early_strings.popitem()
            self.graph.store_strings(memory, packed)
        return 0

    cdef int invoke(self, long long number) except -1:
        """`number` counts the interpreter's invokes, of any subgraph, from 1."""
        cdef Graph graph = self.graph
        cdef int status
        if self.replay is not None and self.replay.wanted and not self.has_view():
            self.replay.keep_wanted(self.read_in_place)
        self.session.ready(graph)
        self.invoked_at, self.first_invoke = number, self.first_invoke or number
        self.holds_inputs, self.saved_inputs, self.cleared = True, None, None
        with nogil:
            status = graph.step(False)
        return self.session.finish_or_rerun(graph, status)

    cdef int before_change(self, TensorMemory memory) except -1:
        """The program may write a tensor now, or through a view at any later time.

        A `Replay` needs the last invoke's inputs. They are copied only where one is likely: after
        the first invoke, and once the program has needed one.
        """
        if memory.role != INPUT:
            self.variable_was_set |= self.is_variable(memory)
        elif self.holds_inputs:
            if self.invoked_at == self.first_invoke or self.replay is not None:
                self.saved_inputs = self.graph.save_inputs({})
            self.holds_inputs = False
        return 0

    cdef bint is_variable(self, TensorMemory memory) except -1:
        return self.graph.layout.tensors[memory.place.index].is_variable

    cdef bint is_overwritten(self, int index) except -1:
        """Whether a placed tensor shares memory with any that is not known to be written earlier.

        That takes in the kernels' scratch tensors, and results that no node reads.
        """
        cdef NativeInterpreter native = self.graph.native
        cdef TfLiteTensor *tensor = native.tensor(self.graph.index, index)
        cdef size_t start = <size_t>native.api.TensorData(tensor), other_start
        cdef size_t end = start + native.api.TensorByteSize(tensor)
        cdef int other
        position = self.placed[index]
        for other in range(<int>native.contexts[self.graph.index].tensor_count):
            tensor = native.tensor(self.graph.index, other)
            other_start = <size_t>native.api.TensorData(tensor)
            if 0 < other_start < end and start < other_start + native.api.TensorByteSize(tensor):
                if other != index and self.placed.get(other, position) >= position:
                    return True
        return False

    cdef str find_inner_data(self, TensorMemory memory):
        """Give `NOT_KEPT` unless the tensor's memory holds its own values."""
        cdef Graph graph = self.graph
        cdef int index = memory.place.index
        if self.placed_by is not graph.native.plan:
            self.placed = placed_tensors(graph.native, graph.index)
            self.placed_by = graph.native.plan
        if index not in self.placed or (self.cleared is None and not graph.has_results):
            return _messages.NOT_KEPT
        if index not in graph.layout.outputs and self.is_overwritten(index):
            return _messages.NOT_KEPT
        if graph.native.make_readable(graph.index, index):
            return f"{memory.label} is stuck in a delegate: {graph.native.take_log()}"
        graph.look_up(memory)
        if memory.place.data == NULL:
            return _messages.NOT_KEPT
        if not graph.has_results and index not in self.cleared:
            if graph.native.memory_kind(graph.index, index) == MEMORY_ARENA:
                memory.fill_with_zero(False)
            self.cleared.add(index)
        self.read_in_place.add(index)
        return None

    cdef object recomputed(self, int subgraph, TensorMemory memory):
        """Give a copy of a tensor that is `NOT_KEPT`, of this graph or of a body that it calls."""
        cdef int index = memory.place.index
        if not self.graph.has_results:
            if subgraph != self.graph.index:
                raise ValueError(_messages.IN_CALLEE)
            if self.cleared is None or index not in self.placed:
                raise ValueError(_messages.NOT_KEPT)
            # No invoke has used this plan, so the tensor is blank, as the outputs are.
            self.graph.look_up(memory)
            return presented(memory, np.zeros(memory.current_shape(), memory.dtype))
        if self.replay is None:
            self.replay = Replay(self.session, self.graph)
        was_first = self.invoked_at == 1 and not self.variable_was_set
        problem = self.replay.obstacle(subgraph, index, was_first)
        if problem is None and not self.holds_inputs and self.saved_inputs is None:
            problem = _messages.not_kept("an input has been set or viewed")
        if problem is not None:
            raise ValueError(problem)
        try:
            memory = self.replay.find(subgraph, index, self.invoked_at, self.saved_inputs)
        except TFLiteError as error:
            raise ValueError(f"Tensor data is null: the invoke's repeat failed: {error}") from error
        return presented(memory, memory.read(False, None))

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
                if memory.role == INNER:
                    return self.find_inner_data(memory)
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
        self.before_change(memory)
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
        if problem is _messages.NOT_KEPT:
            return self.recomputed(self.graph.index, memory)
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
            if problem is not _messages.NOT_KEPT:
                raise ValueError(problem)
        if not memory.is_plain:
            raise ValueError(
                f"{memory.label} is {memory.element.name}, which cannot be viewed as an array. "
                "Use get_tensor() and set_tensor()."
            )
        if problem is not None:
            return self.recomputed(self.graph.index, memory)
        self.before_change(memory)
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
    subgraph.read_in_place = set()
    return subgraph
