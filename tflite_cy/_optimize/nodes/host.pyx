"""The native kernels of one interpreter: their state at each node, and the memory that they share.

It holds no reference to the interpreter, which holds it for as long as a node may run.
"""

cimport cython
from libc.string cimport memcpy

from tflite_cy._library.library cimport Library
from tflite_cy._library.structs cimport OP_CUSTOM, tflk_context, tflk_node, tflk_registration
from tflite_cy._runtime.interpreter cimport NativeInterpreter
from tflite_cy._system.cpu cimport tfcy_features, usable_features


cdef extern from "_optimize/nodes/install.h" nogil:
    ctypedef struct tflk_site
    ctypedef struct tflk_loops

    ctypedef struct tflk_host:
        tfcy_features features
        const tflk_loops *loops
        int lanes
        int threads
        bint allocates_dims
        bint has_known_rounding
        bint scales_int16_dense_as_reals
        bint has_plain_int8_matmul
        void *scratch

    ctypedef struct tflk_kernel:
        const char *name
        const char *ops
        bint precedes_xnnpack
        void *(*pack)(tflk_site *) noexcept nogil
        void *measure

    enum: TFLK_MAX_SETTINGS
    const tflk_kernel *tflk_kernels[]
    const tflk_loops *tflk_loops_for(tfcy_features)
    const char *tflk_loops_name(const tflk_loops *)
    int tflk_lanes(const tflk_loops *)
    tflk_site *tflk_match(
        tflk_host *, const tflk_kernel *, const char *op, tflk_context *, tflk_node *,
        const tflk_registration *, const double *settings)
    void tflk_hide(tflk_site *, tflk_registration *)
    void tflk_install(tflk_site *, tflk_node *, tflk_registration *, const void *packed)
    bint tflk_has_run(const tflk_site *)
    void tflk_delete(tflk_site *)
    void *tfcy_allocate(size_t size)
    void tfcy_release(void *block)


cdef dict list_kernels():
    cdef int number = 0
    found = {}
    while tflk_kernels[number] != NULL:
        kind = None if tflk_kernels[number].measure else tflk_kernels[number].precedes_xnnpack
        for op in tflk_kernels[number].ops.decode().split():
            found.setdefault((op, kind), []).append(number)
        number += 1
    return found


# The kernels' numbers, by the op's name and by whether they come before XNNPACK. That is None
# for the kernel of a custom op that the runtime lacks.
cdef dict candidates = list_kernels()


cdef int planned_lanes = 0


def instruction_set():
    """Name the loops that a new interpreter gets."""
    return tflk_loops_name(tflk_loops_for(usable_features)).decode()


def plan_for_lanes(int lanes):
    """For tests: choose nodes as for vectors of so many floats, or with 0 for the real ones.

    Only so do the portable loops run the kernels that would not pay with them.
    """
    global planned_lanes
    planned_lanes = lanes


@cython.final
@cython.no_gc
cdef class Packed:
    """What a kernel worked out from a node's constants. It never changes."""

    cdef void *block

    def __dealloc__(self):
        tfcy_release(self.block)


@cython.final
@cython.no_gc
cdef class Site:
    """A node, and the kernel that will run it."""

    cdef tflk_site *pointer
    cdef int number         # the kernel's
    cdef Packed packed

    def __dealloc__(self):
        if self.pointer != NULL:
            tflk_delete(self.pointer)


@cython.final
@cython.no_gc
cdef class KernelHost:
    cdef tflk_host host
    cdef dict sites     # by subgraph and node

    def __init__(self, Library library not None, int threads):
        capabilities = library._capabilities
        self.host.features, self.host.loops = usable_features, tflk_loops_for(usable_features)
        self.host.lanes = planned_lanes or tflk_lanes(self.host.loops)
        self.host.threads = threads
        self.host.allocates_dims = capabilities.allocates_dims
        self.host.has_known_rounding = capabilities.has_known_rounding
        self.host.scales_int16_dense_as_reals = capabilities.scales_int16_dense_as_reals
        self.host.has_plain_int8_matmul = capabilities.has_plain_int8_matmul
        self.sites = {}

    def __dealloc__(self):
        tfcy_release(self.host.scratch)

    @property
    def all_have_run(self):
        """For tests, which a kernel that always declines would pass."""
        return all([tflk_has_run((<Site>site).pointer) for site in self.sites.values()])

    def knows(self, str op, bint precedes_xnnpack):
        return (op, precedes_xnnpack) in candidates

    cdef Site match(self, NativeInterpreter native, int subgraph, operator, kind, tuple settings):
        cdef tflk_context *context = native.contexts[subgraph]
        cdef tflk_node *node
        cdef tflk_registration *registration
        cdef double numbers[TFLK_MAX_SETTINGS]
        for at in range(TFLK_MAX_SETTINGS):
            numbers[at] = settings[at] if at < len(settings) else 0
        native.get_node(context, operator.index, &node, &registration)
        cdef Site site = Site.__new__(Site)
        for site.number in candidates[operator.name, kind]:
            site.pointer = tflk_match(
                &self.host, tflk_kernels[site.number], operator.name.encode(),
                context, node, registration, numbers,
            )
            if site.pointer != NULL:
                return site
        return None

    def offer(
        self, NativeInterpreter native not None, int subgraph, operator, bint precedes_xnnpack,
        tuple settings, dict shared,
    ):
        """Give a node to the first kernel that matches, and give its name, or else None.

        `shared` keeps the packed weights.
        """
        cdef Site site = self.match(native, subgraph, operator, precedes_xnnpack, settings)
        if site is None:
            return None
        cdef const tflk_kernel *kernel = tflk_kernels[site.number]
        if kernel.pack != NULL:
            key = subgraph, operator.index, site.number, self.host.scales_int16_dense_as_reals
            site.packed = shared.get(key) or shared.setdefault(key, pack(kernel, site.pointer))
        self.sites[subgraph, operator.index] = site
        if precedes_xnnpack:
            tflk_hide(site.pointer, registration_of(native, subgraph, operator.index))
        return kernel.name.decode()

    def supply(
        self, NativeInterpreter native not None, int subgraph, operator, settings, bytes packed
    ):
        """Take a node of a custom op that the runtime lacks. The caller has checked the node."""
        cdef Site site = self.match(native, subgraph, operator, None, tuple(settings))
        cdef Packed copy = Packed.__new__(Packed)
        copy.block = tfcy_allocate(len(packed))
        if site is None or copy.block == NULL:
            raise MemoryError(f"no memory for the kernel of {operator.name}")
        memcpy(copy.block, <const char *>packed, len(packed))
        site.packed = copy
        self.sites[subgraph, operator.index] = site

    def install(self, NativeInterpreter native not None):
        """Give the nodes their kernels, once. Only a supplied one may still go to a delegate."""
        cdef Site site
        cdef tflk_node *node
        cdef tflk_registration *registration
        cdef void *packed
        for (subgraph, index), site in self.sites.items():
            native.get_node(native.contexts[<int>subgraph], index, &node, &registration)
            packed = NULL if site.packed is None else site.packed.block
            tflk_install(site.pointer, node, registration, packed)


cdef tflk_registration *registration_of(NativeInterpreter native, int subgraph, int index) noexcept:
    cdef tflk_node *node
    cdef tflk_registration *registration
    native.get_node(native.contexts[subgraph], index, &node, &registration)
    return registration


@cython.final
cdef class Disguise:
    """Makes a node look like an op that no delegate knows, until `remove`."""

    cdef NativeInterpreter native
    cdef int subgraph, index, code
    cdef const char *name

    def __init__(self, NativeInterpreter native not None, int subgraph, int index):
        cdef tflk_registration *registration = registration_of(native, subgraph, index)
        self.native, self.subgraph, self.index = native, subgraph, index
        self.name, registration.custom_name = registration.custom_name, b"hidden"
        self.code, registration.code = registration.code, OP_CUSTOM

    def remove(self):
        cdef tflk_registration *kernel = registration_of(self.native, self.subgraph, self.index)
        kernel.code, kernel.custom_name = self.code, self.name


cdef Packed pack(const tflk_kernel *kernel, tflk_site *site):
    cdef Packed packed = Packed.__new__(Packed)
    with nogil:
        packed.block = kernel.pack(site)
    if packed.block == NULL:
        raise MemoryError("no memory for the packed weights")
    return packed
