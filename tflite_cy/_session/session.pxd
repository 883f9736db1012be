from tflite_cy._library.structs cimport STATUS_OK
from tflite_cy._system.sync cimport tfcy_load, tfcy_lock_release, tfcy_lock_try
from tflite_cy._runtime.interpreter cimport fork_count
from tflite_cy._runtime.profiler cimport Profiler
from tflite_cy._runtime.tensor_memory cimport TensorMemory

from .graph cimport Graph
from .lifecycle cimport Lifecycle
from .state_access cimport Snapshot, StateAccess


cdef enum:
    # How long a loop without the GIL may go without looking for Ctrl-C.
    SIGNAL_NANOSECONDS = 50_000_000


cdef class Session(Lifecycle):
    cdef readonly object builder
    cdef object callbacks       # None unless the model has Python nodes
    cdef readonly Profiler profiler
    cdef dict graphs
    cdef readonly bint is_stateful
    cdef bint holds_state           # it may differ from a new interpreter's
    cdef bint has_run               # since the last build or reset, for the sake of delegates
    cdef bint needs_reset
    cdef bint loop_plans_state      # of the graph that a batch or a lease is running
    cdef bint has_foreign_state     # the stream now served has not run since it was given a `State`
    cdef dict taken_shapes          # those of the last `take_shapes`
    cdef StateAccess access     # None until it is needed, and again after planning
    cdef Snapshot initial       # what a reset goes back to, if that is known
    cdef Snapshot loaded        # what `load_state` was last given, until a reset or a rebuild
    cdef Snapshot carried       # the state, while a rebuild has yet to give it to `native`
    cdef frozenset unfit        # the nodes whose present shapes XNNPACK cannot take
    cdef readonly dict checked_groups   # what `batch_groups` found

    cdef void release_memory(self) noexcept
    cpdef begin_loop(self, Graph graph)
    cpdef bint should_stop(self) except -1
    cpdef Graph graph(self, int index)
    cpdef allocate(self, Graph graph)
    cdef int get_ready(self, Graph graph) except -1
    cdef int open_data(self, Graph graph, TensorMemory memory, bint writes) except -1
    cdef bint can_plan_in_place(self, Graph graph) except -1
    cdef int check_variables(self, Graph graph, bint surely) except -1
    cdef int fail(self, Graph graph, int status, bint may_rerun) except -1
    cdef bint fall_back(self, object error, str call, Graph graph, dict shapes) except -1
    cdef resize_around_state(self, Graph graph, dict shapes)
    cdef int repair(self) except -1
    cdef StateAccess state_access(self)
    cdef StateAccess access_to(self, object is_wanted)
    cdef Snapshot state_to_carry(self, bint is_resizing)
    cpdef Snapshot save_state(self)
    cpdef load_state(self, Snapshot snapshot)
    cpdef start_from(self, Graph graph, Snapshot start)
    cdef int resume(self, Snapshot snapshot) except -1
    cdef int rebuild(
        self, object builder, str call, Graph target, dict shapes, Snapshot kept, frozenset unfit
    ) except -1
    cdef tuple replacements(self, object builder, dict shapes, Graph target, frozenset unfit)

    # These surround every invoke, so they are inline.

    cdef inline int enter(self) except -1:
        if self.forks_seen != fork_count or not tfcy_lock_try(&self.lock):
            return self.enter_slowly()
        if tfcy_load(&self.closed):
            self.leave()
            return self.enter_slowly()
        return 0

    cdef inline void leave(self) noexcept:
        tfcy_lock_release(&self.lock)
        if tfcy_load(&self.closed):
            self.free_if_idle()

    cdef inline int ready(self, Graph graph) except -1:
        """Make every check that comes before an invoke."""
        if (
            not (graph.is_allocated and graph.is_static)
            or self.must_be_reset() or graph.aliased_outputs > 0 or graph.awaits_variables
        ):
            self.get_ready(graph)
        return 0

    cdef inline bint must_be_reset(self) noexcept nogil:
        return self.needs_reset or self.native.is_damaged

    cdef inline bint is_told_to_stop(self) noexcept nogil:
        return tfcy_load(&self.stop_request) != 0

    cdef inline void note_invoke(self, Graph graph) noexcept nogil:
        self.has_run = True
        self.holds_state |= graph.writes_state

    cdef inline int finish(self, Graph graph, int status) except -1:
        if status != STATUS_OK:
            return self.fail(graph, status, False)
        self.note_invoke(graph)
        return 0

    cdef inline int finish_or_rerun(self, Graph graph, int status) except -1:
        """For a caller that holds no pointer into the graph, and has read no result yet."""
        if status != STATUS_OK:
            return self.fail(graph, status, True)
        self.note_invoke(graph)
        return 0
