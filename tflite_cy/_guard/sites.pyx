"""Owns the guard's sites for one interpreter, which holds it for as long as a node may run."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from tflite_cy._library.capi cimport c_bool
from tflite_cy._library.structs cimport (
    listed,
    tflk_context,
    tflk_ints,
    tflk_node,
    tflk_registration,
    tflk_step,
)
from tflite_cy._runtime.interpreter cimport NativeInterpreter


cdef extern from "_guard/site.h" nogil:
    ctypedef struct tflg_check

    ctypedef struct tflg_checks:
        const tflg_check *at
        int count

    ctypedef struct tflg_host:
        bint allocates_dims
        c_bool *has_refused
        size_t *shadow_log_length
        const char *shadow_log

    ctypedef struct tflg_site:
        tflg_host *host
        tflk_context *context
        tflk_node *node
        tflk_step prepare
        const char *label
        tflg_checks checks
        tflg_checks xnnpack_checks
        int empties
        const int *usual_shapes
        int usual_count
        bint is_fixed
        tflk_ints **spare_dims
        tflg_site *next
        bint is_opaque
        size_t *shadow_capacity
        void *check_values

    void *tflg_value_check(const char *op, bint runtime_checks_operands)
    void tflg_install(tflg_site *, tflk_registration *)


cdef tflg_checks checks_in(bytes packed):
    return tflg_checks(<const tflg_check *><const char *>packed, len(packed) // (5 * sizeof(int)))


@cython.final
@cython.no_gc
cdef class Site:
    cdef tflg_site site
    cdef tflk_registration *registration
    cdef object plan            # owns what the site points to

    def __dealloc__(self):
        PyMem_Free(self.site.spare_dims)


@cython.final
@cython.no_gc
cdef class Guard:
    cdef tflg_host host
    cdef NativeInterpreter shadow
    cdef list sites
    cdef bint runtime_checks_operands
    cdef size_t *shadow_capacities      # by subgraph

    def __init__(self, NativeInterpreter native not None, NativeInterpreter shadow):
        self.host.allocates_dims = native.allocates_dims
        self.runtime_checks_operands = native.library._capabilities.checks_operands
        self.host.has_refused = &native.guard_has_refused
        self.shadow = shadow
        self.sites = []
        self.shadow_capacities = <size_t *>PyMem_Calloc(native.subgraph_count, sizeof(size_t))
        if self.shadow_capacities == NULL:
            raise MemoryError()
        if shadow is not None:
            self.host.shadow_log_length, self.host.shadow_log = &shadow.log.length, shadow.log.text

    def __dealloc__(self):
        PyMem_Free(self.shadow_capacities)

    def install(self, NativeInterpreter native not None, list sites):
        """Each site is (subgraph, node, plan, inner). No Ctrl-C can come between two of them."""
        native.hold(self)
        native.is_guarded = True
        for subgraph, index, plan, inner in sites:
            self.watch(native, subgraph, index, plan, inner)

    cdef int watch(
        self, NativeInterpreter native, int subgraph, int index, plan, list inner
    ) except -1:
        """Stand in front of a node. `inner` has a partition's nodes, as (number, plan)."""
        cdef Site outer = self.new_site(native, subgraph, index, plan)
        cdef tflg_site *last = &outer.site
        # A node of the user's own checks for itself, and one that nothing supplies must show that.
        if outer.registration.external != NULL or outer.registration.prepare == NULL:
            return 0
        for number, inner_plan in inner:
            last.next = &self.new_site(self.shadow, subgraph, number, inner_plan).site
            last = last.next
            if inner_plan.keeps_results:
                last.prepare = NULL
        tflg_install(&outer.site, outer.registration)
        return 0

    cdef Site new_site(self, NativeInterpreter native, int subgraph, int index, plan):
        cdef Site made = Site.__new__(Site)
        cdef tflg_site *site = &made.site
        cdef tflk_node *node
        native.get_node(native.contexts[subgraph], index, &node, &made.registration)
        site.spare_dims = <tflk_ints **>PyMem_Calloc(node.inputs.size + 1, sizeof(void *))
        if site.spare_dims == NULL:
            raise MemoryError()
        made.plan = plan
        site.shadow_capacity = &self.shadow_capacities[subgraph]
        site.host, site.context = &self.host, native.contexts[subgraph]
        site.node, site.prepare = node, made.registration.prepare
        label, usual_shapes = plan.label, plan.usual_shapes
        site.label = <bytes>label
        site.check_values = tflg_value_check(plan.op, self.runtime_checks_operands)
        site.checks, site.xnnpack_checks = checks_in(plan.checks), checks_in(plan.xnnpack_checks)
        site.usual_shapes = <const int *><const char *><bytes>usual_shapes
        site.usual_count, site.is_fixed = plan.usual_count, plan.is_fixed
        site.empties, site.is_opaque = plan.empties, plan.is_opaque
        self.sites.append(made)
        return made


def operands_of(NativeInterpreter native not None, int subgraph, int index):
    """Give the inputs of a node that the model lacks, such as a partition."""
    cdef tflk_node *node
    cdef tflk_registration *registration
    native.get_node(native.contexts[subgraph], index, &node, &registration)
    return listed(node.inputs)
