"""One subgraph of a native interpreter: its tensors, and whether their memory can be trusted.

Every method needs the session's lock.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from tflite_cy._arrays.type_codes cimport STRING
from tflite_cy._library.capi cimport TfLiteTensor
from tflite_cy._library.structs cimport (
    MEMORY_ARENA,
    MEMORY_CONSTANT,
    MEMORY_CUSTOM,
    MEMORY_DYNAMIC,
    MEMORY_PREPARED,
    MEMORY_VARIANT,
    STATUS_CANCELLED,
    STATUS_OK,
    STATUS_UNRESOLVED_OPS,
)
from tflite_cy._system.sync cimport tfcy_load
from tflite_cy._runtime.tensor_memory cimport (
    CONSTANT,
    INNER,
    INPUT,
    OUTPUT,
    Role,
    locate,
    native_memory,
)

from .feedback cimport place_at

from tflite_cy._arrays.shapes import check_rank
from tflite_cy._library.messages import failed_step
from tflite_cy._schema.op_traits import hidden_state_writers, needs_guard, shape_operands
from tflite_cy.errors import (
    AllocationError,
    DTypeError,
    InvokeCancelled,
    InvokeError,
    ShapeError,
    TensorInUseError,
)

cdef enum:
    STATUS_FEEDBACK_MISMATCH = 100


cdef int refuse_unresolved(NativeInterpreter native, subgraphs) except -1:
    from tflite_cy._custom_ops.missing import unresolved_error, unresolved_ops

    if ops := unresolved_ops(native, subgraphs):
        raise unresolved_error(ops, native)
    return 0


cdef int guard(NativeInterpreter native) except -1:
    """A graph that runs only on the shapes that it declares is spared the time that this takes."""
    if not native.is_guarded:
        from tflite_cy._guard.plans import install_guard

        install_guard(native)
    return 0


cdef void end_invoke(callbacks) noexcept:
    callbacks.end_invoke()


@cython.final
cdef class Graph:
    def __init__(self, NativeInterpreter native not None, callbacks, int index):
        cdef Role role
        self.native, self.callbacks, self.index = native, callbacks, index
        self.layout = layout = native.layout.subgraphs[index]
        self.shape_operands = shape_operands(layout)
        self.resized = {}
        self.awaits_variables = native.layout.reads_variables
        self.writers = frozenset()
        if native.layout.has_hidden_state:
            self.writers = hidden_state_writers(native.layout, layout)
        self.plans_state = native.layout.has_variable_tensors and (
            bool(layout.callees) or any([info.is_variable for info in layout.tensors])
        )
        self.writes_state = self.plans_state or bool(self.writers)
        self.bound_uses = {}
        self.memories = {}
        for tensor in dict.fromkeys((*layout.inputs, *layout.outputs)):
            role = INPUT if tensor in layout.inputs else OUTPUT
            if native.memory_kind(index, tensor) == MEMORY_CONSTANT:
                role = CONSTANT
            self.memories[tensor] = native_memory(
                native.api, native.tensor(index, tensor), layout.tensors[tensor], role
            )
        self.edges = list(self.memories.values())
        self.places = <Place **>PyMem_Calloc(len(self.edges), sizeof(Place *))
        if self.places == NULL:
            raise MemoryError()
        for memory in self.edges:
            self.places[self.edge_count] = &(<TensorMemory>memory).place
            self.edge_count += 1

    def __dealloc__(self):
        PyMem_Free(self.places)

    cpdef TensorMemory memory(self, int index):
        cdef NativeInterpreter native = self.native
        if index not in self.memories:
            self.memories[index] = native_memory(
                native.api, native.tensor(self.index, index), self.layout.tensors[index],
                CONSTANT if native.memory_kind(self.index, index) == MEMORY_CONSTANT else INNER,
            )
        return self.memories[index]

    cdef int look_up(self, TensorMemory memory) except -1:
        locate(&memory.place, self.native.api, self.native.tensor(self.index, memory.place.index))
        return 0

    cdef int require_data(self, TensorMemory memory) except -1:
        """A non-NULL pointer proves nothing: planning leaves old ones on tensors that it skips."""
        if memory.role == INNER:
            raise AllocationError(
                f"{memory.label} is an inner tensor, whose memory is reused or never placed. "
                f"Create the interpreter with keep=[{memory.place.index}] to read it."
            )
        if memory.role == OUTPUT and not self.is_static and not self.has_results:
            raise AllocationError(
                f"{memory.label} has no data yet: a dynamic graph places its outputs while it "
                "runs. Call invoke() first."
            )
        if not memory.is_plain and memory.element.is_opaque:
            raise DTypeError(
                f"{memory.label} is a {memory.element.name}, which has no readable values"
            )
        if memory.place.data == NULL:
            reason = (
                "it is stored sparse" if memory.role == CONSTANT
                else "the runtime ran out of memory for it, or no node computes it"
            )
            raise AllocationError(f"{memory.label} has no data: {reason}")
        return 0

    cdef int refuse_views(self, str call) except -1:
        cdef TensorMemory memory
        for memory in self.edges:
            if memory.role != CONSTANT and tfcy_load(&memory.place.exports):
                raise TensorInUseError(
                    f"{call} might move the memory of {memory.label}, which has a live view. "
                    "Delete or release its arrays and memoryviews first, or copy with read()."
                )
        return 0

    cdef int allocate(self) except -1:
        """Plan the memory, and fill it with zeros: the arena starts uninitialised."""
        cdef TensorMemory memory
        self.is_allocated = self.has_results = False
        # The runtime finds an op that follows a dynamic tensor only when it reaches it.
        if self.native.layout.custom_op_versions:
            refuse_unresolved(self.native, [self.index])
        if self.native.was_resized or self.callbacks is not None or needs_guard(self.layout):
            guard(self.native)
        if self.native.allocate(self.index) != STATUS_OK:
            if self.callbacks is not None:
                self.callbacks.raise_failure(AllocationError)
            raise AllocationError(f"the graph cannot be prepared: {self.native.take_log()}")
        for memory in self.edges:
            self.look_up(memory)
        self.check_computed_ranks()
        self.is_static = self.find_static()
        if not self.is_static:
            guard(self.native)
        for memory in self.edges:
            if memory.role == INPUT and memory.place.affine.type == STRING:
                from tflite_cy._arrays.packing import empty_strings

                # The runtime crashes on a string tensor that was never written.
                self.store_strings(memory, empty_strings(memory.place.size))
            elif memory.role == INPUT and memory.place.bits and memory.place.data == NULL:
                # Older runtimes ignore a failed malloc, and go on with an arena at address 0.
                self.native.is_damaged = True
                raise AllocationError(f"the runtime gave {memory.label} no memory")
            elif (
                (memory.role == INPUT or self.is_static)
                and self.native.memory_kind(self.index, memory.place.index) == MEMORY_ARENA
                and memory.place.data != NULL
            ):
                memory.fill_with_zero(False)
        if self.feedback is not None:
            if self.is_static:
                self.feedback.check_shapes(self.memories)
            self.feedback.attach(self.native, self.is_static)
        self.is_allocated = True
        return 0

    cdef int check_computed_ranks(self) except -1:
        """An inner tensor's rank is the length of a shape operand, which a resize can change."""
        cdef TfLiteTensor *tensor
        for index in self.shape_operands:
            tensor = self.native.tensor(self.index, index)
            if self.native.api.TensorNumDims(tensor) == 1:
                what = f"the result shaped by {self.layout.tensors[index].name!r}"
                check_rank(self.native.api.TensorDim(tensor, 0), what, self.native.uses_xnnpack)
        return 0

    cdef bint find_static(self) except -1:
        """Whether an invoke is sure to move nothing. The runtime has no getter for that."""
        cdef NativeInterpreter native = self.native
        cdef TensorMemory memory
        cdef int index
        for index in range(len(self.layout.tensors)):
            if native.memory_kind(self.index, index) in (MEMORY_DYNAMIC, MEMORY_VARIANT):
                return False
        for memory in self.edges:
            if memory.role != CONSTANT and memory.place.data == NULL:
                return False
        # A RESHAPE to a computed shape looks static until it runs.
        operators = self.layout.operators
        for step in native.plan.subgraphs[self.index]:
            node = operators[step.nodes[0]]
            if node.name == "RESHAPE" and len(node.inputs) == 2 and step.delegate is None:
                if node.inputs[1] < 0 or native.memory_kind(self.index, node.inputs[1]) not in (
                    MEMORY_CONSTANT, MEMORY_PREPARED
                ):
                    return False
        return True

    cdef int store_strings(self, TensorMemory memory, object payload) except -1:
        cdef bytes packed = bytes(payload)
        self.native.store_bytes(self.index, memory.place.index, packed, len(packed))
        return self.look_up(memory)

    cdef dict save_inputs(self, dict new_shapes):
        """Copy the inputs' values. Those that `new_shapes` changes matter only if that fails."""
        cdef TensorMemory memory
        saved = {}
        for memory in self.edges if self.is_allocated else ():
            if (
                memory.role == INPUT and memory.place.data != NULL
                and not memory.place.is_bound and not memory.element.is_opaque
            ):
                shape = memory.current_shape()
                try:
                    saved[memory] = shape, memory.place.data[:memory.place.nbytes]
                except MemoryError:
                    # Or an input that took most of the memory could never shrink again.
                    if new_shapes.get(memory.place.index, shape) == shape:
                        raise
        return saved

    cdef int restore_inputs(self, dict saved) except -1:
        cdef TensorMemory memory
        cdef bytes data
        for memory, (shape, data) in saved.items():
            if shape != memory.current_shape():
                continue
            if memory.place.affine.type == STRING:
                self.store_strings(memory, data)
            else:
                memcpy(memory.place.data, <char *>data, memory.place.nbytes)
        return 0

    cpdef int resize_in_place(self, dict shapes) except -1:
        """Resize and allocate, or else put the old shapes and inputs back."""
        saved = self.save_inputs(shapes)
        old_shapes = {index: self.memories[index].shape for index in shapes}
        was_allocated = self.is_allocated
        self.is_allocated = False
        try:
            for index, shape in shapes.items():
                self.native.resize(self.index, index, shape)
            self.allocate()
        except BaseException:
            for index, shape in old_shapes.items():
                self.native.resize(self.index, index, shape)
                self.look_up(self.memories[index])
            if was_allocated:
                self.allocate()
            raise
        finally:
            if self.is_allocated:
                self.restore_inputs(saved)
        self.resized.update(shapes)
        return 0

    cdef int check_replacement(self, Graph replacement) except -1:
        """Make sure that `adopt` cannot fail."""
        cdef TensorMemory memory, new
        if self.feedback is not None and replacement.is_static:
            self.feedback.check_shapes(replacement.memories)
        for memory in self.edges:
            new = replacement.memories[memory.place.index]
            if memory.place.is_bound:
                if memory.role == OUTPUT and not replacement.is_static:
                    raise ShapeError(f"{memory.label} is bound, and would no longer be static")
                if new.place.nbytes > memory.storage.nbytes:
                    raise ShapeError(
                        f"{memory.label} would need {new.place.nbytes} bytes, and is bound to a "
                        f"tensor of {memory.storage.nbytes}"
                    )
            elif memory.role != CONSTANT and tfcy_load(&memory.place.exports) and not (
                replacement.is_static and new.place.nbytes == memory.place.nbytes
                and self.native.api.InterpreterSetCustomAllocationForTensor != NULL
            ):
                self.refuse_views("rebuilding")
        return 0

    cdef int adopt(self, Graph replacement) except -1:
        """Move to the replacement's native interpreter. Bound and viewed memory stays put."""
        cdef TensorMemory memory
        cdef char *old_data
        cdef char *fresh_data
        cdef NativeInterpreter retired = self.native
        saved = self.save_inputs(self.resized)
        self.native, self.callbacks = replacement.native, replacement.callbacks
        self.layout, self.writers = replacement.layout, replacement.writers
        self.awaits_variables = replacement.awaits_variables
        self.is_allocated, self.is_static = replacement.is_allocated, replacement.is_static
        self.has_results = False
        for memory in self.edges:
            old_data = memory.place.data
            self.look_up(memory)
            if memory.place.is_bound:
                place_at(self.native, &memory.place, memory.bound_data)
            elif (
                memory.role != CONSTANT and memory.place.nbytes and tfcy_load(&memory.place.exports)
            ):
                fresh_data = memory.place.data
                if place_at(self.native, &memory.place, old_data) != STATUS_OK:
                    # Its values never change, and each view keeps its own memory alive.
                    memory.storage = None
                    continue
                memcpy(old_data, fresh_data, memory.place.nbytes)
                if memory.storage is None:
                    memory.storage = retired
            else:
                memory.storage = None
        if self.is_allocated:
            self.restore_inputs(saved)
            if self.feedback is not None:
                self.feedback.attach(self.native, self.is_static)
        return 0

    cdef int bind(self, TensorMemory memory, TensorMemory given) except -1:
        if memory.element is not given.element or not memory.place.bits:
            raise DTypeError(
                f"{memory.label} is {memory.element.name}, and cannot be bound to a tensor of "
                f"{given.element.name}" + ("" if memory.place.bits else ": its size varies")
            )
        if given.quantization is not None and not memory.stores_like(given):
            raise DTypeError(
                f"{memory.label} has the quantization {memory.quantization}, and the tensor has "
                f"{given.quantization}. Give the tensor the same, or none."
            )
        if not memory.has_shape(given.place.ndim, given.place.dims):
            raise ShapeError(
                f"{memory.label}: expected a tensor of shape {memory.current_shape()}, "
                f"got {given.current_shape()}"
            )
        if memory.role == OUTPUT and not self.is_static:
            raise ShapeError(
                f"{memory.label} cannot be bound: the graph is dynamic, so it may grow"
            )
        if self.native.memory_kind(0, memory.place.index) not in (MEMORY_ARENA, MEMORY_CUSTOM):
            raise AllocationError(f"{memory.label} cannot be bound: it is a constant or a variable")
        if tfcy_load(&memory.place.exports):
            raise TensorInUseError(
                f"binding would move the memory of {memory.label}, which has a live view. "
                "Delete or release the view, and view the bound tensor instead."
            )
        if self.native.api.InterpreterSetCustomAllocationForTensor == NULL:
            self.native.library.require("binding")
        if self.feedback is not None:
            self.feedback.flush(&memory.place)
        if place_at(self.native, &memory.place, given.bound_data) != STATUS_OK:
            raise AllocationError(f"{memory.label} cannot be bound: {self.native.take_log()}")
        if memory.place.is_bound:
            self.count_use(memory, -1)
        memory.storage, memory.bound_data = given.storage, given.bound_data
        memory.place.is_bound = True
        return self.count_use(memory, 1)

    cdef int count_use(self, TensorMemory memory, int change) except -1:
        """Swapping two buffers passes through an aliased state, so only an invoke refuses it."""
        cdef object address = <size_t>memory.bound_data
        cdef int uses, outputs
        uses, outputs = self.bound_uses.pop(address, (0, 0))
        self.aliased_outputs -= outputs if uses > 1 else 0
        uses += change
        outputs += change if memory.role == OUTPUT else 0
        self.aliased_outputs += outputs if uses > 1 else 0
        if uses:
            self.bound_uses[address] = uses, outputs
        return 0

    cdef void detach(self) noexcept:
        """Let go of native memory. Views keep what they need."""
        self.native = self.callbacks = None
        for memory in self.edges:
            (<TensorMemory>memory).storage = None

    cdef int step(self, bint reads_outputs) noexcept nogil:
        """Invoke, and give a status for `raise_for`."""
        cdef int position
        cdef Place *place
        if self.feedback is not None:
            self.feedback.before_invoke(self.native)
            reads_outputs = True
        cdef int status = self.native.invoke(self.index)
        if self.callbacks is not None:
            with gil:
                end_invoke(self.callbacks)
        if not self.is_static or self.native.defers_outputs:
            reads_outputs |= self.native.fetches_outputs
            for position in range(self.edge_count):
                place = self.places[position]
                if status == STATUS_OK and (
                    reads_outputs or place.is_bound or tfcy_load(&place.exports)
                ):
                    status = self.native.make_readable(self.index, place.index)
                locate(place, self.native.api, self.native.tensor(self.index, place.index))
        self.has_results = status == STATUS_OK
        if self.has_results and self.feedback is not None and not self.feedback.after_invoke():
            return STATUS_FEEDBACK_MISMATCH
        return status

    cdef bint may_have_torn_state(self) except -1:
        """After a failed invoke: whether it could have changed some of the state, and not all."""
        if self.plans_state or not self.writers:
            return self.plans_state
        last = failed_step(self.native.peek_log())
        for step in self.native.plan.subgraphs[self.index]:
            if not self.writers.isdisjoint(step.nodes):
                return True
            if step.index == last:
                break
        return False

    cdef int raise_for(self, int status) except -1:
        self.native.note_status(status)
        if self.callbacks is not None:
            self.callbacks.raise_failure(InvokeError)
        if status == STATUS_CANCELLED:
            raise InvokeCancelled("the call was cancelled")
        if status == STATUS_FEEDBACK_MISMATCH:
            self.feedback.check_shapes(self.memories)
        if status == STATUS_UNRESOLVED_OPS:
            refuse_unresolved(self.native, range(self.native.subgraph_count))
        raise InvokeError(f"the model failed to run: {self.native.take_log()}")
