"""The private owner of a native interpreter: its graphs, its state, its resizes and its rebuilds.

It alone writes the flags that say whether there is state. All methods need the lock but for those
that take it. `Lifecycle` has the lock itself, and what any thread may do without it.
"""

cimport cython

from tflite_cy._system.sync cimport tfcy_swap
from tflite_cy._runtime.tensor_memory cimport INPUT, OUTPUT

from .feedback cimport Feedback
from .lifecycle cimport CANCELLED
from .state_access cimport unassigned_among

from contextlib import suppress

from tflite_cy._arrays.shapes import fitted_shape
from tflite_cy._library.messages import blames_unassigned_variable, log
from tflite_cy._schema.op_traits import hidden_state_writers
from tflite_cy.errors import (
    AllocationError,
    DelegateError,
    InvokeCancelled,
    InvokeError,
    ModelError,
    ShapeError,
    TensorInUseError,
    TFLiteError,
    UnresolvedOpError,
)

cdef str HALF_DONE = "the last call stopped halfway through its state. Call reset()."
cdef frozenset NO_NODES = frozenset()


# Without gc_clear it is still whole when a collected `Lease` leaves it.
@cython.final
@cython.no_gc_clear
cdef class Session(Lifecycle):
    def __init__(self, builder, bint guards_state=True, dict shapes=None):
        """Without `guards_state`, a resize plans in place and a failure needs no reset.

        `shapes` are the `input_shapes()` of another session of the same model.
        """
        options, shapes = builder.options, shapes or {}
        self.builder = builder
        self.graphs = {}
        self.checked_groups, self.unfit = {}, NO_NODES
        self.is_stateful = guards_state and (builder.model.is_stateful or bool(options.feedback))
        self.profiler = Profiler() if options.profile else None
        self.native, self.callbacks = builder.build(shapes, self.profiler)
        cdef Graph graph, main = self.graph(0)
        if options.feedback:
            main.feedback = Feedback([
                (main.memory(main.layout.outputs[source]), main.memory(main.layout.inputs[target]))
                for source, target in options.feedback.items()
            ])
            main.plans_state = main.writes_state = True
        for index, resized in shapes.items():
            self.graph(index).resized = dict(resized)
        for graph in list(self.graphs.values()):
            if graph.resized:
                self.allocate(graph)

    def __enter__(self):
        self.enter()
        return self

    def __exit__(self, *exception):
        self.leave()

    def locked(self, function, *arguments):
        """Give `function(self, *arguments)`, called with the lock.

        From Python 3.14, Ctrl-C can make a `with` block in Python code skip its exit.
        """
        self.enter()
        try:
            return function(self, *arguments)
        finally:
            self.leave()

    cdef void release_memory(self) noexcept:
        for graph in self.graphs.values():
            (<Graph>graph).detach()
        self.callbacks = self.access = self.initial = self.loaded = self.carried = None

    cpdef begin_loop(self, Graph graph):
        """Forget any request to stop that came before this batch or lease.

        `graph` is None if the loop will run only on helpers.
        """
        self.loop_plans_state = graph is not None and graph.plans_state
        tfcy_swap(&self.stop_request, 0)

    cpdef bint should_stop(self) except -1:
        """Say whether the loop was abandoned. Raise if it was cancelled."""
        if tfcy_load(&self.stop_request) == CANCELLED:
            # A signal cannot go on from an unknown row. Trained weights are whole between rows.
            self.needs_reset |= self.holds_state and self.loop_plans_state
            raise InvokeCancelled("the call was cancelled")
        return self.is_told_to_stop()

    cpdef Graph graph(self, int index):
        if index not in self.graphs:
            self.graphs[index] = Graph(self.native, self.callbacks, index)
        return self.graphs[index]

    def input_shapes(self):
        return {index: dict(graph.resized) for index, graph in self.graphs.items()}

    def helper(self):
        """Give a session like this one, whose calls happen inside this one's."""
        cdef Session helper = Session(self.builder.for_helper(), True, self.input_shapes())
        helper.worker_threads = self.worker_threads
        return helper

    def take_shapes(self, dict shapes not None):
        """Go to another session's `input_shapes()`. A change may reset the state."""
        cdef Graph graph
        self.taken_shapes = None
        for index in sorted({*shapes, *self.graphs}):
            graph = self.graph(index)
            wanted = {at: graph.layout.tensors[at].shape for at in graph.resized}
            wanted.update(shapes.get(index, ()))
            # A run sets the free axes itself, and their declared lengths may not even allocate.
            if wanted and (self.is_stateful or not differs_only_on_free_axes(graph, wanted)):
                self.resize(graph, wanted, "a stream", False)
        self.taken_shapes = shapes

    cpdef allocate(self, Graph graph):
        if graph.is_allocated:
            return
        if self.native.is_damaged:
            self.repair()
        try:
            graph.allocate()
        except AllocationError as error:
            if self.fall_back(error, None, graph, {}):
                return
            if self.builder.options.allow_fp16 and self.native.is_damaged:
                error.args = (f"{error} Try without allow_fp16.",)
            raise

    cdef int get_ready(self, Graph graph) except -1:
        if self.native.is_damaged:
            self.repair()
        self.allocate(graph)
        if not graph.is_static:
            graph.refuse_views("invoking a dynamic graph")
        if self.needs_reset:
            raise InvokeError(HALF_DONE)
        if graph.aliased_outputs:
            raise InvokeError("one tensor is bound to an output and to another slot. Rebind one.")
        if graph.awaits_variables:
            self.check_variables(graph, True)
            graph.awaits_variables = False
        return 0

    cdef int check_variables(self, Graph graph, bint surely) except -1:
        """Name the variables with no value that `graph` is sure to read, or else might read."""
        from .unassigned import needed_variables, unassigned_error

        names = unassigned_among(self.native, needed_variables(self.native, graph.index, surely))
        if names:
            raise unassigned_error(self.native.program, names)
        return 0

    cdef int fail(self, Graph graph, int status, bint may_rerun) except -1:
        """Raise for an invoke that failed, unless it can run again with less for XNNPACK."""
        cdef bint held_state = self.holds_state
        self.note_invoke(graph)
        self.needs_reset = self.is_stateful and graph.writes_state
        is_torn = graph.may_have_torn_state()
        if not is_torn:
            self.holds_state, self.needs_reset = held_state, False
        try:
            graph.raise_for(status)
        except InvokeError as error:
            if blames_unassigned_variable(str(error)):
                self.check_variables(graph, False)
            # Python nodes would run twice.
            may_rerun = may_rerun and not is_torn and self.callbacks is None
            if not (may_rerun and self.fall_back(error, None, graph, {})):
                raise
        with nogil:
            status = graph.step(True)
        return self.finish_or_rerun(graph, status)

    cdef bint fall_back(self, object error, str call, Graph graph, dict shapes) except -1:
        """If `error` says that XNNPACK refused some nodes, try to rebuild without it for those."""
        unfit = self.unfit | self.builder.refused_nodes(self.native, error)
        if unfit == self.unfit or self.needs_reset:
            return False
        try:
            self.rebuild(self.builder, call, graph, shapes, self.state_to_carry(False), unfit)
        except TFLiteError:
            return False
        log(f"running some nodes without XNNPACK or the engine: {error}")
        return True

    cdef int open_data(self, Graph graph, TensorMemory memory, bint writes) except -1:
        """Make `memory.place` safe to use until the lock is released."""
        if memory.role == INPUT or memory.role == OUTPUT:
            self.allocate(graph)
        if memory.role == OUTPUT and graph.native.make_readable(graph.index, memory.place.index):
            raise InvokeError(f"{memory.label} is stuck in a delegate: {graph.native.take_log()}")
        graph.look_up(memory)
        graph.require_data(memory)
        if graph.feedback is not None and graph.feedback.flush(&memory.place) and writes:
            self.holds_state = True
        return 0

    def resize(self, Graph graph not None, dict shapes, str call, bint keeps_state=True):
        """Give inputs new shapes, by tensor index, and allocate. Say whether any changed.

        It resets feedback and variable tensors. Without `keeps_state`, it may reset all the rest.
        """
        changes = {
            index: shape for index, shape in shapes.items()
            if shape != graph.memory(index).current_shape()
        }
        if not changes:
            self.allocate(graph)
            return False
        from .resize import (
            check_shapes,
            may_overflow_arena,
            may_overflow_xnnpack,
            resize_error,
            try_apart,
        )

        check_shapes(graph, changes, self.native.uses_xnnpack)
        graph.refuse_views(call)
        is_large = may_overflow_arena(self.native.library, graph, changes)
        keeps_state = keeps_state and self.holds_state
        if keeps_state:
            # Planning in place keeps all else, but even a failure would clear these.
            must_rebuild = self.is_stateful and graph.plans_state
        else:
            must_rebuild = self.is_stateful or is_large or bool(self.unfit)
        must_rebuild = must_rebuild or not self.can_plan_in_place(graph)
        must_rebuild = must_rebuild or may_overflow_xnnpack(self.native, graph, changes)
        kept = self.state_to_carry(True) if keeps_state and must_rebuild else None
        self.access = self.initial = None
        try:
            if self.builder.prepares_at_once or (is_large and not must_rebuild):
                try_apart(self.builder, graph.index, {**graph.resized, **changes})
            if must_rebuild:
                self.rebuild(self.builder, call, graph, changes, kept, NO_NODES)
            else:
                try:
                    graph.resize_in_place(changes)
                except AllocationError as error:
                    if not self.fall_back(error, call, graph, changes):
                        raise
        except UnresolvedOpError:
            raise
        except (AllocationError, DelegateError) as error:
            if self.native.is_damaged:
                with suppress(TensorInUseError):
                    self.repair()
            raise resize_error(graph, changes, error) from error.__cause__
        self.advance(call)
        return True

    cdef bint can_plan_in_place(self, Graph graph) except -1:
        """That cannot undo a binding, or a delegate that has fixed its shapes."""
        cdef TensorMemory memory
        return not (
            self.native.has_static_only_delegate or self.native.is_damaged
            or any([memory.storage is not None for memory in graph.edges])
        )

    def resize_for_run(self, Graph graph not None, dict shapes):
        """Resize unasked, which must not cost any state. `shapes` is keyed by `TensorMemory`."""
        changed = {memory.index: shape for memory, shape in shapes.items() if shape != memory.shape}
        clears_state = changed and self.holds_state and self.is_stateful and (
            graph.plans_state or (
                not self.can_plan_in_place(graph)
                and any([(<Graph>each).plans_state for each in self.graphs.values()])
            )
        )
        if clears_state:
            if self.has_foreign_state:
                return self.resize_around_state(graph, changed)
            raise ShapeError(
                f"the new shapes {list(changed.values())} need a resize, which would erase the "
                "interpreter's state. Call reset() or resize_input() first."
            )
        self.resize(graph, changed, "a run that resized an input")

    cdef resize_around_state(self, Graph graph, dict shapes):
        """A failure loses the state, so only a stream, which has a copy, may come here."""
        kept = self.save_state()
        self.resize(graph, shapes, "a stream", False)
        self.load_state(self.save_state().holding(kept.form, kept.data))

    cdef int repair(self) except -1:
        """Replace a damaged native interpreter, unless that would cost its state."""
        if self.needs_reset:
            return 0
        try:
            kept = self.state_to_carry(False)
        except ModelError:
            self.needs_reset = True
            return 0
        return self.rebuild(self.builder, None, None, None, kept, self.unfit)

    def reconfigure(self, builder, str call):
        """Go on with other options and the same state, or else change nothing."""
        self.refuse_compiled_state()
        self.rebuild(builder, call, None, None, self.state_to_carry(False), NO_NODES)
        self.drop_helpers()
        self.checked_groups.clear()
        self.advance(call)

    def reset_if_used(self):
        if self.holds_state or self.needs_reset:
            self.reset()

    def reset(self):
        cdef Graph graph, main = self.graphs[0]
        layout = self.builder.program.layout
        # The runtime's own reset misses resource variables, other subgraphs and delegates' state.
        needs_more = layout.has_hidden_state or (
            layout.has_variable_tensors
            and (len(layout.subgraphs) > 1 or self.builder.options.delegates)
        )
        if self.native.is_damaged or (needs_more and self.initial is None) or (
            self.has_run and self.builder.options.delegates and self._has_compiled_state()
        ):
            self.rebuild(self.builder, None, None, None, None, self.unfit)
            if needs_more:
                self._note_initial_state()
            return
        if needs_more:
            self.load_state(self.initial)
        elif main.is_allocated and layout.has_variable_tensors:
            self.native.reset_variables()
        if main.is_allocated and main.feedback is not None:
            main.feedback.clear()
        for graph in self.graphs.values():
            graph.has_results = False
        self.holds_state = self.has_run = self.needs_reset = False
        self.loaded = None

    def _has_compiled_state(self):
        from .state_parts import compiling_delegates

        return bool(compiling_delegates(self.native, self.builder.options))

    def _note_initial_state(self):
        """Let later resets do without a rebuild, if the whole state can be captured."""
        options = self.builder.options
        is_plain = self.callbacks is None and not (options.delegates or options.use_nnapi)
        if is_plain and self.is_stateful and any([g.is_allocated for g in self.graphs.values()]):
            try:
                initial = self.save_state()
            except TFLiteError:
                return
            self.initial = None if self.access.has_absent else initial

    cdef StateAccess state_access(self):
        if self.native.is_damaged:
            self.repair()
        if self.access is None:
            self.access = self.access_to(None)
        return self.access

    cdef StateAccess access_to(self, object is_wanted):
        """Reach the parts of the state that `is_wanted` picks, or with None all of them."""
        from .state_parts import find_state

        cdef Graph graph
        allocated = [graph.index for graph in self.graphs.values() if graph.is_allocated]
        parts, graphs, initializers = find_state(self.native, self.builder.options, allocated)
        # Nothing may run on a damaged one, but what it holds can still be read.
        if not self.native.is_damaged:
            for index in graphs:
                self.allocate(self.graph(index))
            # Or the first invoke would run them, and undo a `load_state`.
            for index, node in initializers:
                status = self.native.run_initializer(index, node)
                if self.callbacks is not None:
                    self.callbacks.end_invoke()
                if status != STATUS_OK:
                    self.graph(index).raise_for(status)
        return StateAccess(self.graphs[0], tuple(filter(is_wanted, parts)), {
            graph.index: dict(graph.resized) for graph in self.graphs.values() if graph.resized
        })

    cdef Snapshot state_to_carry(self, bint is_resizing):
        """Give what a rebuild must keep, or None. A resize keeps only the resource variables."""
        cdef Graph graph, main = self.graphs[0]
        if self.carried is not None:
            if not is_resizing:
                return self.carried
            self.repair()
        # Without `guards_state`, planning may have left variable tensors with no memory.
        keeps_all = self.is_stateful and not is_resizing
        layout = self.native.layout
        # A copy may have been given weights by a signature that it has never opened itself.
        if not (keeps_all or layout.has_hidden_state and any([
            hidden_state_writers(layout, layout.subgraphs[index]) for index in layout.entry_points
        ])):
            return None
        if self.needs_reset:
            raise InvokeError(HALF_DONE)
        # A view or a bound tensor can change fed state unnoticed.
        if not (self.holds_state or (main.feedback is not None and main.is_allocated)):
            return None
        from .state_parts import OR_RESET, RESOURCE_VARIABLE

        placed = [graph.index for graph in self.graphs.values() if keeps_all and graph.is_allocated]
        try:
            if keeps_all and not self.native.is_damaged:
                return self.save_state()
            return self.access_to(
                lambda part: part.key[0] == RESOURCE_VARIABLE or part.subgraph in placed
            ).save(self.holds_state)
        except ModelError as error:
            if self.holds_state and self.is_stateful:
                raise ModelError(f"{str(error).rstrip('.')}.{OR_RESET}") from None
            return None

    cpdef Snapshot save_state(self):
        if self.native.is_damaged:
            self.repair()
        if self.needs_reset:
            raise InvokeError(HALF_DONE)
        return self.state_access().save(self.holds_state)

    def fresh_state(self, dict shapes):
        """Reset, and give what a new session with these `input_shapes()` would hold."""
        self.take_shapes(shapes)
        self.reset_if_used()
        return self.save_state()

    def state_for_copy(self):
        """Give the whole state, or None where a new session would start from the same."""
        self.refuse_compiled_state()
        if self.native.is_damaged:
            self.repair()
        return self.state_to_carry(False)

    def refuse_compiled_state(self):
        if self.has_run and self.builder.options.delegates:
            from .state_parts import refuse_compiled_state

            refuse_compiled_state(self.native, self.builder.options)

    def state_template(self):
        """Give a snapshot to fit a state to, even if this session's own is half done."""
        if self.must_be_reset():
            return self.helper().save_state()
        return self.save_state()

    cpdef load_state(self, Snapshot snapshot):
        """The snapshot must have been saved with these shapes, or be fitted to one that was."""
        if self.native.is_damaged or not self.state_access().can_load(snapshot):
            self.rebuild(self.builder, None, None, None, None, self.unfit)
        cdef StateAccess access = self.state_access()
        self.needs_reset = True
        access.load(snapshot)
        self.holds_state, self.needs_reset = snapshot.is_used and bool(snapshot.parts), False
        self.loaded = snapshot

    cpdef start_from(self, Graph graph, Snapshot start):
        """Get ready for a call of `graph` that starts from `start`, or with None from a reset."""
        if start is None:
            self.reset_if_used()
        elif self.loaded is not start or graph.writes_state or self.must_be_reset():
            if self.must_be_reset():
                self.reset()
            if not self.state_access().fits(start):
                self.take_shapes(start.input_shapes)
            self.load_state(start)
            self.has_foreign_state = True

    cdef int resume(self, Snapshot snapshot) except -1:
        """Take a stream's shapes and its state."""
        if not self.is_stateful:
            if self.taken_shapes != snapshot.input_shapes:
                self.take_shapes(snapshot.input_shapes)
            return 0
        if self.access is None or (
            self.access.input_shapes is not snapshot.input_shapes
            and self.access.input_shapes != snapshot.input_shapes
        ):
            self.take_shapes(snapshot.input_shapes)
        self.load_state(snapshot)
        self.access.input_shapes = snapshot.input_shapes
        self.has_foreign_state = snapshot.is_foreign
        return 0

    cdef int rebuild(
        self, object builder, str call, Graph target, dict shapes, Snapshot kept, frozenset unfit
    ) except -1:
        """Replace the native interpreter with one that holds only `kept`, or change nothing.

        With no `call`, the views of a static main graph survive. `target` gets `shapes`, and is
        allocated.
        """
        cdef Graph graph, replacement
        for graph in self.graphs.values():
            if call is not None or graph.index != 0 or not graph.is_static:
                graph.refuse_views(call or "resetting the native interpreter")
        all_shapes = self.input_shapes()
        if target is not None:
            all_shapes[target.index].update(shapes)
        native, callbacks, pairs, unfit = self.replacements(builder, all_shapes, target, unfit)
        if kept is not None and builder is not self.builder:
            from .state_parts import check_carries

            try:
                check_carries(native, builder.options)
            except DelegateError:
                if kept.is_used:
                    raise
                kept = None

        with cython.critical_section(self):
            native, self.native = self.native, native
        self.callbacks, self.builder, self.unfit = callbacks, builder, unfit
        self.holds_state = self.has_run = self.needs_reset = False
        self.access = self.initial = self.loaded = None
        self.carried = kept
        for graph in self.graphs.values():
            graph.resized = all_shapes[graph.index]
        try:
            for graph, replacement in pairs:
                graph.adopt(replacement)
            if kept is not None:
                keys = {part.key for part in kept.parts}
                self.access_to(lambda part: part.key in keys).load(kept)
        except BaseException:
            # Ctrl-C can stop the move halfway. The next call then rebuilds again.
            self.native.is_damaged = True
            raise
        finally:
            self.holds_state = kept is not None and kept.is_used and bool(kept.parts)
        self.carried = None
        return 0

    cdef tuple replacements(self, object builder, dict shapes, Graph target, frozenset unfit):
        """Build a native interpreter, and pair each graph with its like there, ready to adopt."""
        cdef Graph graph, replacement
        native, callbacks = builder.build(shapes, self.profiler, unfit)
        pairs = []
        try:
            for graph in self.graphs.values():
                replacement = Graph(native, callbacks, graph.index)
                if graph.is_allocated or graph is target:
                    replacement.allocate()
                    graph.check_replacement(replacement)
                pairs.append((graph, replacement))
        except AllocationError as error:
            more = unfit | builder.refused_nodes(native, error)
            if more != unfit:
                with suppress(AllocationError):
                    return self.replacements(builder, shapes, target, more)
            raise
        return native, callbacks, pairs, unfit


cdef bint differs_only_on_free_axes(Graph graph, dict shapes) except -1:
    cdef TensorMemory memory
    for index, shape in shapes.items():
        memory = graph.memory(index)
        if fitted_shape(shape, memory.current_shape(), memory.shape_signature) != shape:
            return False
    return True
