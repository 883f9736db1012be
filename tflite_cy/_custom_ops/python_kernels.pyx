"""Runs custom ops and delegates that are written in Python.

The runtime borrows the objects in `Callbacks.owned`. It calls back only while it builds, allocates
or invokes, and no `free` callback is set, so it may outlive them.

The runtime flushes denormals to zero while it invokes. Each callback therefore switches to the
caller's floating-point mode before any Python code can run, even a finalizer, and back at its end.
"""

cimport cython
cimport numpy as cnp
from libc.stdlib cimport calloc, free

from tflite_cy._library.capi cimport TfLiteOperator, TfLiteTensor, members
from tflite_cy._library.structs cimport (
    DELEGATE_ALLOWS_DYNAMIC_TENSORS,
    MEMORY_CONSTANT,
    MEMORY_DYNAMIC,
    OP_CUSTOM,
    OP_DELEGATE,
    STATUS_ERROR,
    STATUS_OK,
    listed,
    tflk_context,
    tflk_delegate,
    tflk_delegate_builder,
    tflk_ints,
    tflk_make_dynamic,
    tflk_node,
    tflk_opaque_partition,
    tflk_registration,
)
from tflite_cy._runtime.delegates cimport handle_of
from tflite_cy._runtime.interpreter cimport NativeInterpreter, fork_count
from tflite_cy._runtime.tensor_memory cimport (
    INNER,
    TensorMemory,
    Transfer,
    locate,
    move_in,
    native_memory,
)
from tflite_cy._system.float_mode cimport tfcy_float_mode, tfcy_get_float_mode, tfcy_set_float_mode

import struct
import sys
from functools import partial

from tflite_cy._arrays.coerce import as_array
from tflite_cy._arrays.shapes import checked_shape
from tflite_cy.errors import ClosedError, DTypeError, InvokeError, ShapeError

from . import base

cnp.import_array()

# A variant or resource tensor holds this mark and a number. WHILE and IF copy it like any bytes.
cdef bytes TOKEN_MARK = b"tflitecy"

cdef enum:
    TOKEN_SIZE = 16
    FIRST_SWEEP = 64


# The runtime takes a delegate with a builder and no `prepare` for an opaque one.
cdef struct OpaqueDelegate:
    tflk_delegate head
    tflk_delegate_builder builder


cdef int subgraph_of(NativeInterpreter native, tflk_context *context) noexcept:
    cdef int subgraph
    for subgraph in range(native.subgraph_count):
        if native.contexts[subgraph] == context:
            return subgraph
    return 0


cdef int inherit_side_effects(tflk_context *context, void *delegate) except -1:
    """Stop the next delegate from reordering a partition that hides a resource within it."""
    cdef tflk_ints *plan
    cdef tflk_node *node
    cdef tflk_node *inner
    cdef tflk_registration *kernel
    context.get_plan(context, &plan)
    for index in listed(plan):
        context.get_node(context, index, &node, &kernel)
        if kernel.code == OP_DELEGATE and node.delegate == delegate:
            for replaced in listed((<tflk_opaque_partition *>node.options).nodes):
                context.get_node(context, replaced, &inner, &kernel)
                if inner.may_have_side_effect:
                    node.may_have_side_effect = True
    return 0


cdef object token_in(NativeInterpreter native, TfLiteTensor *tensor):
    cdef char *data = <char *>native.api.TensorData(tensor)
    if (
        data == NULL
        or members(tensor).memory != MEMORY_DYNAMIC
        or native.api.TensorByteSize(tensor) != TOKEN_SIZE
    ):
        return None
    return data[:TOKEN_SIZE]


@cython.final
cdef class Provider:
    """A custom op or a delegate, in one native interpreter."""

    cdef void *owner        # borrowed, or the cycle would keep native memory until a collection
    cdef object implementation
    cdef bytes name
    cdef object scope
    cdef dict unmatched     # wiring -> the custom nodes that have no kernel yet

    cdef Callbacks callbacks(self):
        return <Callbacks>self.owner

    cdef tfcy_float_mode enter_caller_mode(self) noexcept:
        """Give the runtime's floating-point mode, which the callback must put back."""
        cdef tfcy_float_mode runtime_mode = tfcy_get_float_mode()
        tfcy_set_float_mode((<Callbacks>self.owner).native.caller_mode)
        return runtime_mode

    cdef TfLiteOperator *new_operator(self, int code, int version) except NULL:
        cdef NativeInterpreter native = self.callbacks().native
        cdef TfLiteOperator *op = native.api.OperatorCreate(
            code, self.name, version, <void *>self
        )
        if op == NULL:
            raise MemoryError()
        native.api.OperatorSetInitWithData(
            op, init_partition if code == OP_DELEGATE else init_node
        )
        native.api.OperatorSetPrepareWithData(op, prepare_kernel)
        native.api.OperatorSetInvokeWithData(op, invoke_kernel)
        return op

    cdef Kernel new_kernel(self, tflk_context *context, tuple nodes):
        cdef Kernel kernel = Kernel.__new__(Kernel)
        kernel.provider = self
        kernel.native = self.callbacks().native
        kernel.subgraph = subgraph_of(kernel.native, context)
        kernel.nodes, kernel.index = nodes, -1
        kernel.constants = {}
        kernel.label = self.name.decode()
        self.callbacks().owned.append(kernel)
        return kernel

    cdef int match_node(self, int subgraph, tuple inputs, tuple outputs) except -1:
        """The runtime does not say which node it prepares. Twins come in the model's order."""
        if self.unmatched is None:
            unmatched = {}
            name = self.name.decode()
            for graph in self.callbacks().native.layout.subgraphs:
                for entry in graph.operators:
                    if entry.is_custom and entry.name == name:
                        wiring = graph.index, entry.inputs, entry.outputs
                        unmatched.setdefault(wiring, []).append(entry.index)
            self.unmatched = unmatched
        return self.unmatched[subgraph, inputs, outputs].pop(0)

    cdef int claim(self, tflk_context *context, void *delegate) except -1:
        cdef NativeInterpreter native = self.callbacks().native
        cdef tflk_ints *plan
        cdef tflk_node *node
        cdef tflk_registration *kernel
        graph = native.layout.subgraphs[subgraph_of(native, context)]
        context.get_plan(context, &plan)
        claimed = []
        for index in listed(plan):
            context.get_node(context, index, &node, &kernel)
            if kernel.code != OP_DELEGATE and self.implementation.claims(
                base.Node(graph, index, self.scope)
            ):
                claimed.append(index)
        if not claimed:
            return STATUS_OK
        # The runtime takes the operator, and keeps the first one of each name and version.
        cdef TfLiteOperator *op = self.new_operator(OP_DELEGATE, len(native.delegates))
        cdef bytes nodes = struct.pack(f"{len(claimed) + 1}i", len(claimed), *claimed)
        cdef int status = native.api.OpaqueContextReplaceNodeSubsetsWithDelegateKernels(
            context, op, <tflk_ints *><char *>nodes, delegate
        )
        if status == STATUS_OK:
            inherit_side_effects(context, delegate)
        return status


@cython.final
cdef class Kernel:
    """One custom node, or one partition."""

    cdef Provider provider
    cdef NativeInterpreter native
    cdef int subgraph
    cdef tuple nodes        # a partition's; None for a custom node
    cdef int index          # a custom node's, once it is matched
    cdef str label
    cdef list inputs        # a TensorMemory each, or None if omitted
    cdef list outputs
    cdef dict constants
    cdef object function
    cdef object shape_function
    cdef bint has_declared_shapes
    cdef bint was_cut_short     # an invoke failed after it began to store its results

    cdef TensorMemory new_memory(self, int index):
        info = self.native.layout.subgraphs[self.subgraph].tensors[index]
        return native_memory(self.native.api, self.native.tensor(self.subgraph, index), info, INNER)

    cdef TfLiteTensor *look_up(self, TensorMemory memory) noexcept:
        cdef TfLiteTensor *tensor = self.native.tensor(self.subgraph, memory.place.index)
        locate(&memory.place, self.native.api, tensor)
        return tensor

    cdef int bind(self, tflk_node *native_node) except -1:
        graph = self.native.layout.subgraphs[self.subgraph]
        implementation = self.provider.implementation
        inputs, outputs = listed(native_node.inputs), listed(native_node.outputs)
        if self.nodes is None:
            if self.index < 0:
                self.index = self.provider.match_node(self.subgraph, inputs, outputs)
            node = base.Node(graph, self.index, self.provider.scope)
            self.label = repr(node)
            if isinstance(implementation, base.CustomOp):
                self.shape_function = partial(implementation.output_shapes, node)
                function = partial(implementation.run, node)
            else:
                function = implementation
        else:
            inputs = tuple([index for index in inputs if index >= 0])
            partition = base.make_partition(
                graph, self.nodes, inputs, outputs, self.provider.scope
            )
            listing = ", ".join(map(repr, partition.nodes[:4]))
            self.label = f"{self.provider.name.decode()} on {listing}" + (
                ", ..." if len(partition.nodes) > 4 else ""
            )
            self.shape_function = partial(implementation.output_shapes, partition)
            function = implementation.compile(partition)
            if not callable(function):
                raise TypeError(f"compile() must return a callable, got {function!r}")
        self.inputs = [None if index < 0 else self.new_memory(index) for index in inputs]
        self.outputs = [self.new_memory(index) for index in outputs if index >= 0]
        self.function = function
        return 0

    cdef int prepare(self, tflk_node *node) except -1:
        cdef TensorMemory memory
        if self.function is None:
            self.bind(node)
        shapes = None
        if self.shape_function is not None:
            for memory in self.inputs:
                if memory is not None:
                    self.look_up(memory)
            shapes = self.shape_function(
                *[None if memory is None else memory.current_shape() for memory in self.inputs]
            )
        self.has_declared_shapes = shapes is not None
        if shapes is None:
            for memory in self.outputs:
                tflk_make_dynamic(members(self.look_up(memory)))
            return 0
        shapes = list(shapes)
        if len(shapes) != len(self.outputs):
            raise ShapeError(f"expected {len(self.outputs)} output shapes, got {len(shapes)}")
        for memory, shape in zip(self.outputs, shapes):
            self.resize(memory, shape)
        return 0

    cdef int resize(self, TensorMemory memory, object shape) except -1:
        shape = checked_shape(shape, memory.place.bits, memory.label, self.native.uses_xnnpack)
        cdef tflk_context *context = self.native.contexts[self.subgraph]
        if self.native.set_dims(context, self.look_up(memory), shape) != STATUS_OK:
            raise ShapeError(f"{memory.label} cannot take shape {shape}: {self.native.take_log()}")
        self.look_up(memory)
        return 0

    cdef int invoke(self) except -1:
        inputs = [None if memory is None else self.load(memory) for memory in self.inputs]
        results = self.function(*inputs)
        cdef Py_ssize_t count = len(self.outputs)
        # A lone output's list is its value, not a list of results.
        if not isinstance(results, tuple) and not (isinstance(results, list) and count != 1):
            results = () if results is None else (results,)
        if len(results) != count:
            raise ShapeError(f"expected {count} outputs, got {len(results)}")
        if self.was_cut_short and not self.has_declared_shapes:
            self.announce_shapes()
        self.was_cut_short = True
        for memory, value in zip(self.outputs, results):
            self.store(memory, value)
        self.was_cut_short = False
        return 0

    cdef int announce_shapes(self) except -1:
        """Make the runtime prepare later nodes again. It forgets the resizes of a failed invoke."""
        cdef TensorMemory memory
        cdef tflk_context *context = self.native.contexts[self.subgraph]
        for memory in self.outputs:
            if not memory.element.is_opaque:
                self.look_up(memory)
                shape = memory.current_shape()
                for dims in ((1,), (2,), shape):
                    if self.native.set_dims(context, self.look_up(memory), dims) != STATUS_OK:
                        raise MemoryError(f"{memory.label} got no memory for shape {dims}")
        return 0

    cdef object load(self, TensorMemory memory):
        if memory in self.constants:
            return self.constants[memory]
        cdef TfLiteTensor *tensor = self.look_up(memory)
        if not memory.is_plain and memory.element.is_opaque:
            token = token_in(self.native, tensor)
            if token not in self.provider.callbacks().values:
                raise DTypeError(
                    f"{memory.label} is a {memory.element.name} that no Python node made"
                )
            return self.provider.callbacks().values[token]
        if memory.place.data == NULL:
            raise InvokeError(f"{memory.label} has no data")
        values = memory.read(False, None)
        if members(tensor).memory == MEMORY_CONSTANT:
            self.constants[memory] = values = base.constant_copy(values)
        return values

    cdef int store(self, TensorMemory memory, object value) except -1:
        cdef Transfer transfer
        cdef bytes token
        if not memory.is_plain and memory.element.is_opaque:
            token = self.provider.callbacks().token_for(value)
            return self.native.store_bytes(self.subgraph, memory.place.index, token, TOKEN_SIZE)

        source = memory.stage(value, False, None, None)
        self.look_up(memory)
        if source is value:
            shape = value.shape
        elif source.size is None:
            shape = memory.current_shape()
        else:
            shape = as_array(value, memory.label).shape if source.shape is None else source.shape
        if shape != memory.current_shape() and self.has_declared_shapes:
            raise ShapeError(
                f"{memory.label}: declared shape {memory.current_shape()}, got {shape}"
            )
        if shape != memory.current_shape() or memory.place.data == NULL:
            self.resize(memory, shape)
        if not memory.fits(source):
            raise ShapeError(f"{memory.label}: the result does not fill shape {shape}")

        memory.set_source(&transfer, source, False)
        if memory.place.bits == 0:
            return self.native.store_bytes(
                self.subgraph, memory.place.index, transfer.host, transfer.host_nbytes
            )
        if memory.place.data == NULL:
            raise MemoryError(f"{memory.label} got no memory for shape {shape}")
        move_in(&transfer)
        return 0


cdef void *init_kernel(Provider provider, tflk_context *context, tflk_ints *nodes) noexcept:
    cdef tfcy_float_mode runtime_mode = provider.enter_caller_mode()
    try:
        kernel = provider.new_kernel(context, None if nodes == NULL else listed(nodes))
        return <void *>kernel
    finally:
        tfcy_set_float_mode(runtime_mode)


cdef void *init_node(
    void *data, tflk_context *context, const char *options, size_t n
) noexcept with gil:
    # Its subgraph is not known until it is prepared.
    return init_kernel(<Provider>data, context, NULL)


cdef void *init_partition(
    void *data, tflk_context *context, const char *parameters, size_t n
) noexcept with gil:
    return init_kernel(<Provider>data, context, (<tflk_opaque_partition *>parameters).nodes)


cdef int run_kernel(tflk_context *context, tflk_node *node, bint prepares) noexcept:
    if node.state == NULL:
        return STATUS_ERROR
    cdef Kernel kernel = <Kernel>node.state
    cdef tfcy_float_mode runtime_mode = kernel.provider.enter_caller_mode()
    try:
        if prepares:
            kernel.subgraph = subgraph_of(kernel.native, context)
            kernel.prepare(node)
        else:
            kernel.invoke()
        if kernel.native.forks_at_birth != fork_count and not kernel.native.survives_fork:
            raise ClosedError("it called fork(), and the runtime's threads did not survive")
    except BaseException as error:
        kernel.provider.callbacks().failure = kernel.label, error
        return STATUS_ERROR
    finally:
        tfcy_set_float_mode(runtime_mode)
    return STATUS_OK


cdef int prepare_kernel(void *data, tflk_context *context, tflk_node *node) noexcept with gil:
    return run_kernel(context, node, True)


cdef int invoke_kernel(void *data, tflk_context *context, tflk_node *node) noexcept with gil:
    return run_kernel(context, node, False)


cdef int prepare_delegate(tflk_context *context, void *delegate, void *data) noexcept with gil:
    cdef Provider provider = <Provider>data
    cdef tfcy_float_mode runtime_mode = provider.enter_caller_mode()
    try:
        return provider.claim(context, delegate)
    except BaseException as error:
        provider.callbacks().failure = f"{provider.name.decode()}.claims()", error
        return STATUS_ERROR
    finally:
        tfcy_set_float_mode(runtime_mode)


@cython.final
cdef class Callbacks:
    """The Python side of one native interpreter."""

    cdef NativeInterpreter native
    cdef list owned         # objects that the runtime points to
    cdef dict values        # token -> a variant or resource value, during an invoke
    cdef unsigned long long last_token
    cdef Py_ssize_t sweep_at
    cdef object failure

    def __init__(self, NativeInterpreter native not None, custom_ops):
        """Register the custom ops, which must come before the interpreter is created."""
        self.native = native
        self.owned = []
        self.values = {}
        self.sweep_at = FIRST_SWEEP
        for name, op in custom_ops.items():
            self.add_op(name, op, native.layout.custom_op_versions.get(name, ()))

    @property
    def is_used(self):
        return bool(self.owned)

    def _provider(self, str name, implementation):
        cdef Provider provider = Provider.__new__(Provider)
        provider.owner, provider.implementation = <void *>self, implementation
        provider.name, provider.scope = name.encode(), base.Scope()
        self.owned.append(provider)
        # Creating the interpreter calls back too, and is no `NativeInterpreter.call`.
        self.native.has_python_nodes, self.native.caller_mode = True, tfcy_get_float_mode()
        return provider

    cdef add_op(self, str name, implementation, versions):
        self.native.library.require("custom ops")
        cdef Provider provider = self._provider(name, implementation)
        for version in versions:
            self.native.operators.append(handle_of(
                provider.new_operator(OP_CUSTOM, version), self.native.api.OperatorDelete,
                provider.name, name,
            ))

    def wrap_delegate(self, implementation):
        self.native.library.require("Python delegates")
        name = type(implementation).__name__
        cdef Provider provider = self._provider(name, implementation)
        cdef OpaqueDelegate *delegate = <OpaqueDelegate *>calloc(1, sizeof(OpaqueDelegate))
        if delegate == NULL:
            raise MemoryError()
        delegate.head.builder = &delegate.builder
        delegate.builder.data, delegate.builder.prepare = <void *>provider, prepare_delegate
        delegate.builder.flags = DELEGATE_ALLOWS_DYNAMIC_TENSORS
        return handle_of(delegate, free, provider.name, name)

    def raise_failure(self, error_type):
        """If a callback failed, raise its error as the cause of an `error_type`."""
        if self.failure is None:
            return
        (label, error), self.failure = self.failure, None
        if not isinstance(error, Exception):
            raise error
        try:
            text = f"{type(error).__name__}: {error}"
        except Exception:
            text = type(error).__name__
        raise error_type(f"{label} failed: {text}") from error

    def end_invoke(self):
        if self.values:
            self.values.clear()
            self.sweep_at = FIRST_SWEEP
        for item in self.owned:
            if type(item) is Provider:
                pending = (<Provider>item).scope.after_invoke
                while pending:
                    pending.pop()()

    cdef object token_for(self, object value):
        if len(self.values) >= self.sweep_at:
            self.sweep()
        self.last_token += 1
        token = TOKEN_MARK + int(self.last_token).to_bytes(8, sys.byteorder)
        self.values[token] = value
        return token

    cdef int sweep(self) except -1:
        """Drop the values that no tensor names any more, or a long loop would pile them up."""
        live = set()
        for graph in self.native.layout.subgraphs:
            for info in graph.tensors:
                if info.element.is_opaque:
                    live.add(token_in(self.native, self.native.tensor(graph.index, info.index)))
        self.values = {token: value for token, value in self.values.items() if token in live}
        self.sweep_at = 2 * len(self.values) + FIRST_SWEEP
        return 0
