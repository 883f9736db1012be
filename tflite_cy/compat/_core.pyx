"""The calls that a program makes for every frame."""

cimport cython
cimport numpy as cnp

from tflite_cy._system.sync cimport tfcy_load
from tflite_cy._runtime.tensor_memory cimport CONSTANT, INPUT, TensorMemory
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport Session

from ._subgraph cimport Subgraph, checked_index, new_subgraph, staged

from . import _messages

cnp.import_array()


cdef class InterpreterBase:
    cdef Session session
    cdef Subgraph main
    cdef list subgraphs
    cdef dict bodies            # see `Bodies`
    cdef long long invokes
    cdef readonly bint _has_allocated

    def _attach(self, Session session not None, dict bodies not None):
        cdef list subgraphs = [None] * len(session.native.layout.subgraphs)
        with cython.critical_section(self):
            if self.subgraphs is not None:
                raise TypeError("an Interpreter cannot be initialised twice")
            self.subgraphs = subgraphs
        self.bodies = bodies
        self.main = self.subgraphs[0] = new_subgraph(session, 0)
        self.session = session

    cdef inline int enter(self) except -1:
        if self.session is None:
            raise ValueError("Interpreter was not initialized.")
        return self.session.enter()

    cdef inline int enter_to_write(self) except -1:
        if self.session is None or not self.main.guard.is_invoking:
            return self.enter()
        self.session.enter()
        try:
            return self.main.guard.note_overlap()
        except BaseException:
            self.session.leave()
            raise

    cdef Subgraph subgraph(self, object key):
        cdef Py_ssize_t index = checked_index(key, len(self.subgraphs), "subgraph")
        cdef Subgraph subgraph = self.subgraphs[index]
        if subgraph is None:
            self.subgraphs[index] = subgraph = new_subgraph(self.session, index)
        return subgraph

    cdef tuple locate_inlined(self, Subgraph body, TensorMemory memory):
        """Give the graph that last ran a body's nodes, and its tensor for one of the body's."""
        cdef Subgraph host = None, candidate
        if memory.role == CONSTANT or body.graph.index not in self.bodies:
            return body, memory
        hosts = self.bodies[body.graph.index]
        for index in hosts:
            candidate = self.subgraph(index)
            if host is None or candidate.invoked_at > host.invoked_at:
                host = candidate
        return host, host.graph.memory(hosts[host.graph.index][memory.place.index])

    cdef Subgraph last_caller(self, Subgraph body):
        """Give the entry point that calls a subgraph, at any depth, and ran last; or None."""
        cdef Subgraph caller = None, candidate
        graphs = self.session.native.layout.subgraphs
        latest = 0
        for candidate in self.subgraphs:
            if candidate is not None and candidate.invoked_at > latest:
                reached = [candidate.graph.index]
                for index in reached:
                    reached += {*graphs[index].callees} - {*reached}
                if body.graph.index in reached:
                    caller, latest = candidate, candidate.invoked_at
        return caller

    def _shape_of(self, tensor_index, subgraph_index):
        cdef Subgraph subgraph
        self.enter()
        try:
            subgraph = self.subgraph(subgraph_index)
            subgraph, memory = self.locate_inlined(subgraph, subgraph.memory(tensor_index))
            return subgraph.shape_of(memory)
        finally:
            self.session.leave()

    def _request_shape(self, tensor_index, tuple shape not None):
        self.enter()
        try:
            self.main.refuse_views()
            self.main.request(self.main.memory(tensor_index), shape)
        finally:
            self.session.leave()

    def allocate_tensors(self):
        """Plan the main graph's memory, unless nothing has changed. Refused while a view lives."""
        self.enter()
        try:
            self.main.refuse_views()
            if not self.main.is_ready():
                self._has_allocated = True
                self.main.allocate()
        finally:
            self.session.leave()

    def set_tensor(self, tensor_index, value):
        """Copy `value`, of exactly the tensor's type and shape, into it."""
        cdef TensorMemory memory
        self.enter_to_write()
        try:
            memory = self.main.memory(tensor_index)
            if memory.takes_directly(value, False):
                self.main.write(memory, <cnp.ndarray>value)
                return
        finally:
            self.session.leave()
        cdef cnp.ndarray array = staged(memory, value)
        self.enter()
        try:
            self.main.write(memory, array)
        finally:
            self.session.leave()

    def invoke(self):
        """Run the main graph, without the GIL. Refused while a view lives."""
        self.enter_to_write()
        try:
            self.main.refuse_views()
            self.main.guard.before_invoke(self.main.memories)
            if not self.main.is_ready():
                raise RuntimeError(_messages.NOT_READY)
            self.main.guard.begin_round()
            self.main.guard.is_invoking = True
            self.invokes += 1
            self.main.invoke(self.invokes)
        finally:
            self.main.guard.is_invoking = False
            self.session.leave()

    def get_tensor(self, tensor_index, subgraph_index=0):
        """Give a writable copy of a tensor, or a NumPy scalar if its rank is 0.

        For an inner tensor that the last invoke did not keep, that invoke is repeated on a copy of
        the model. Where that could give other values, this raises `ValueError`.
        """
        cdef Subgraph subgraph, caller
        cdef TensorMemory memory
        self.enter()
        try:
            subgraph = self.subgraph(subgraph_index)
            memory = subgraph.memory(tensor_index)
            if subgraph is not self.main:
                subgraph, memory = self.locate_inlined(subgraph, memory)
                if subgraph.is_called and memory.role != CONSTANT:
                    caller = self.last_caller(subgraph)
                    if caller is not None:
                        return caller.recomputed(subgraph.graph.index, memory)
            return subgraph.read(memory)
        finally:
            self.session.leave()

    def tensor(self, tensor_index):
        """Give a function that views a tensor with no copy.

        The function stays valid for ever. Drop each array that it gives before the next resize,
        allocation or invoke. An inner tensor that was not kept comes as from `get_tensor`.
        """
        cdef Viewer viewer = Viewer.__new__(Viewer)
        viewer.interpreter, viewer.index = self, tensor_index
        return viewer

    def reset_all_variables(self):
        """Zero the main graph's variable tensors. Resource variables keep their values."""
        cdef Graph graph
        self.enter()
        try:
            graph = self.main.graph
            # If it is not allocated, the allocation will zero them.
            if graph.is_allocated and any([info.is_variable for info in graph.layout.tensors]):
                graph.native.reset_variables()
        finally:
            self.session.leave()


# Released pickles of its methods use this name.
Engine = InterpreterBase


@cython.final
cdef class Viewer:
    """Call it for a view of one tensor."""

    cdef InterpreterBase interpreter
    cdef object index
    cdef object __weakref__

    def __init__(self):
        raise TypeError("take this function from Interpreter.tensor()")

    def __call__(self):
        cdef InterpreterBase interpreter = self.interpreter
        if interpreter is None:
            raise TypeError("take this function from Interpreter.tensor()")
        interpreter.enter()
        try:
            return interpreter.main.view(interpreter.main.memory(self.index))
        finally:
            interpreter.session.leave()


cdef class SignatureCall:
    cdef InterpreterBase interpreter
    cdef Subgraph subgraph
    cdef tuple input_names, input_memories, output_names, output_memories

    def _attach(
        self, InterpreterBase interpreter not None, subgraph_index, dict inputs, dict outputs
    ):
        interpreter.enter()
        try:
            if self.interpreter is not None:
                raise TypeError("a SignatureRunner cannot be initialised twice")
            self.subgraph = interpreter.subgraph(subgraph_index)
            self.input_names, self.output_names = tuple(inputs), tuple(outputs)
            self.input_memories = tuple([self.subgraph.memory(at) for at in inputs.values()])
            self.output_memories = tuple([self.subgraph.memory(at) for at in outputs.values()])
            self.interpreter = interpreter
        finally:
            interpreter.session.leave()

    def __call__(self, **inputs):
        if self.interpreter is None:
            raise ValueError("SignatureRunner was not initialized.")
        cdef Subgraph subgraph = self.subgraph
        cdef Py_ssize_t position
        cdef list arrays = self.arranged(inputs)
        cdef dict results = {}
        cdef TensorMemory memory
        subgraph.session.enter()
        try:
            if subgraph.viewed:
                subgraph.guard.check_views(subgraph.viewed)
            if not self.fits(arrays):
                self.fit(arrays)
            elif not subgraph.graph.is_static:
                subgraph.refuse_views()
            for position in range(len(arrays)):
                subgraph.write(
                    <TensorMemory>self.input_memories[position], <cnp.ndarray>arrays[position]
                )
            subgraph.guard.begin_round()
            self.interpreter.invokes += 1
            subgraph.invoke(self.interpreter.invokes)
            for memory in subgraph.viewed:
                if memory.role == INPUT and tfcy_load(&memory.place.exports):
                    subgraph.before_change(memory)
            for position in range(len(self.output_memories)):
                values = subgraph.read(<TensorMemory>self.output_memories[position])
                results[self.output_names[position]] = values
        finally:
            subgraph.session.leave()
        return results

    cdef list arranged(self, dict inputs):
        cdef Py_ssize_t position, count = len(self.input_names)
        if len(inputs) != count:
            raise _messages.wrong_count(self.input_names, inputs)
        try:
            arrays = [inputs[name] for name in self.input_names]
        except KeyError:
            raise _messages.wrong_name(self.input_names, inputs) from None
        for position in range(count):
            arrays[position] = staged(<TensorMemory>self.input_memories[position], arrays[position])
        return arrays

    cdef bint fits(self, list arrays) except -1:
        cdef cnp.ndarray array
        cdef Py_ssize_t position
        for position in range(len(arrays)):
            array = <cnp.ndarray>arrays[position]
            if not (<TensorMemory>self.input_memories[position]).has_shape(
                cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array)
            ):
                return False
        return self.subgraph.is_ready()

    cdef int fit(self, list arrays) except -1:
        self.subgraph.refuse_views()
        # With such a delegate, a resize rebuilds every subgraph.
        if self.subgraph.graph.native.has_static_only_delegate:
            self.interpreter.main.refuse_views()
        for memory, array in zip(self.input_memories, arrays):
            self.subgraph.request(memory, array.shape)
        self.interpreter._has_allocated = True
        return self.subgraph.allocate()
