"""The native kernels of one interpreter: which nodes they take, and the memory that they share.

It holds no reference to the interpreter, which holds it for as long as a node may run.
"""

cimport cython
from libc.string cimport memcpy

from tflite_cy._library.capi cimport Context, Node, Registration
from tflite_cy._library.library cimport Library
from tflite_cy._runtime.interpreter cimport NativeInterpreter


cdef extern from "_optimize/nodes/install.h" nogil:
    ctypedef struct tflk_site
    ctypedef struct tflk_loops
    ctypedef struct tflk_context
    ctypedef struct tflk_node

    ctypedef struct tflk_registration:
        const char *custom_name

    ctypedef struct tflk_host:
        const tflk_loops *loops
        int lanes
        int threads
        int runtime
        bint is_older
        void *scratch

    ctypedef struct tflk_kernel:
        const char *name
        const char *ops
        bint precedes_xnnpack
        void *(*pack)(tflk_site *) noexcept nogil
        void *measure

    enum: TFLK_MAX_SETTINGS
    const tflk_kernel *tflk_kernels[]
    int tflk_runtime_of(const char *version)
    const tflk_loops *tflk_loops_at(int index)
    const char *tflk_loops_name(const tflk_loops *)
    int tflk_lanes(const tflk_loops *)
    bint tflk_takes_8bit_convolutions(const tflk_host *)
    tflk_site *tflk_match(
        tflk_host *, const tflk_kernel *, const char *op, tflk_context *, tflk_node *,
        const tflk_registration *, const double *settings)
    void tflk_hide(tflk_site *, tflk_registration *)
    void tflk_install(tflk_site *, tflk_node *, tflk_registration *, const void *packed)
    bint tflk_has_run(const tflk_site *)
    void tflk_delete(tflk_site *)
    void *tflk_allocate(size_t size)
    void tflk_release(void *block)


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


def instruction_sets():
    """Name the sets of loops that this CPU runs, slowest first."""
    names = []
    while tflk_loops_at(len(names)) != NULL:
        names.append(tflk_loops_name(tflk_loops_at(len(names))).decode())
    return tuple(names)


cdef const tflk_loops *loops = tflk_loops_at(len(instruction_sets()) - 1)
cdef int lanes = tflk_lanes(loops)


def use_instruction_set(name, int planned_lanes=0):
    """Make later interpreters use other loops, for tests.

    With `planned_lanes`, nodes are chosen as for vectors of that width. Only so do the portable
    loops run the kernels that would not pay with them.
    """
    global loops, lanes
    loops = tflk_loops_at(instruction_sets().index(name))
    lanes = planned_lanes or tflk_lanes(loops)


@cython.final
@cython.no_gc
cdef class Packed:
    """What a kernel worked out from a node's constants. It never changes."""

    cdef void *block

    def __dealloc__(self):
        tflk_release(self.block)


@cython.final
@cython.no_gc
cdef class Claim:
    """A node that a kernel will run."""

    cdef tflk_site *site
    cdef int number         # the kernel's
    cdef Packed packed
    cdef bint is_installed
    cdef readonly str name
    cdef readonly bint precedes_xnnpack

    def __dealloc__(self):
        if self.site != NULL:
            tflk_delete(self.site)

    @property
    def has_run(self):
        """For tests, which a kernel that always declines would pass."""
        return tflk_has_run(self.site)


@cython.final
@cython.no_gc
cdef class KernelHost:
    cdef tflk_host host
    cdef readonly dict claims   # by subgraph and node

    def __init__(self, Library library not None, int threads):
        self.host.loops, self.host.lanes = loops, lanes
        self.host.threads = threads
        self.host.runtime = tflk_runtime_of(library.version.encode())
        self.host.is_older = library._is_older
        self.claims = {}

    def __dealloc__(self):
        tflk_release(self.host.scratch)

    @property
    def takes_8bit_convolutions(self):
        return tflk_takes_8bit_convolutions(&self.host)

    def knows(self, str op, bint precedes_xnnpack):
        return (op, precedes_xnnpack) in candidates

    cdef Claim match(self, NativeInterpreter native, int subgraph, operator, kind, tuple settings):
        cdef Context *context = native.contexts[subgraph]
        cdef Node *node
        cdef Registration *registration
        cdef double numbers[TFLK_MAX_SETTINGS]
        for at in range(TFLK_MAX_SETTINGS):
            numbers[at] = settings[at] if at < len(settings) else 0
        native.get_node(context, operator.index, &node, &registration)
        cdef Claim claim = Claim.__new__(Claim)
        for claim.number in candidates[operator.name, kind]:
            claim.site = tflk_match(
                &self.host, tflk_kernels[claim.number], operator.name.encode(),
                <tflk_context *>context, <tflk_node *>node, <tflk_registration *>registration,
                numbers,
            )
            if claim.site != NULL:
                return claim
        return None

    def offer(
        self, NativeInterpreter native not None, int subgraph, operator, bint precedes_xnnpack,
        tuple settings, dict shared,
    ):
        """Let the first kernel that matches claim a node. `shared` keeps the packed weights."""
        cdef Claim claim = self.match(native, subgraph, operator, precedes_xnnpack, settings)
        if claim is None:
            return
        cdef const tflk_kernel *kernel = tflk_kernels[claim.number]
        if kernel.pack != NULL:
            key = subgraph, operator.index, claim.number, self.host.runtime
            claim.packed = shared.get(key) or shared.setdefault(key, pack(kernel, claim.site))
        claim.name, claim.precedes_xnnpack = kernel.name.decode(), precedes_xnnpack
        self.claims[subgraph, operator.index] = claim
        if precedes_xnnpack:
            tflk_hide(claim.site, registration_of(native, subgraph, operator.index))

    def supply(
        self, NativeInterpreter native not None, int subgraph, operator, settings, bytes packed
    ):
        """Claim a node of a custom op that the runtime lacks. The caller has checked the node."""
        cdef Claim claim = self.match(native, subgraph, operator, None, tuple(settings))
        cdef Packed copy = Packed.__new__(Packed)
        copy.block = tflk_allocate(len(packed))
        if claim is None or copy.block == NULL:
            raise MemoryError(f"no memory for the kernel of {operator.name}")
        memcpy(copy.block, <const char *>packed, len(packed))
        claim.name, claim.packed = operator.name, copy
        self.claims[subgraph, operator.index] = claim

    def install(self, NativeInterpreter native not None):
        """Put each new claim into effect. No delegate that takes nodes may follow."""
        cdef Claim claim
        cdef Node *node
        cdef Registration *registration
        for (subgraph, index), claim in self.claims.items():
            if not claim.is_installed:
                native.get_node(native.contexts[<int>subgraph], index, &node, &registration)
                tflk_install(
                    claim.site, <tflk_node *>node, <tflk_registration *>registration,
                    NULL if claim.packed is None else claim.packed.block,
                )
                claim.is_installed = True


cdef tflk_registration *registration_of(NativeInterpreter native, int subgraph, int index) noexcept:
    cdef Node *node
    cdef Registration *registration
    native.get_node(native.contexts[subgraph], index, &node, &registration)
    return <tflk_registration *>registration


@cython.final
cdef class Disguise:
    """Makes a custom node look like an op that no delegate knows, until `remove`."""

    cdef NativeInterpreter native
    cdef int subgraph, index
    cdef const char *name

    def __init__(self, NativeInterpreter native not None, int subgraph, int index):
        cdef tflk_registration *registration = registration_of(native, subgraph, index)
        self.native, self.subgraph, self.index = native, subgraph, index
        self.name, registration.custom_name = registration.custom_name, b"hidden"

    def remove(self):
        registration_of(self.native, self.subgraph, self.index).custom_name = self.name


cdef Packed pack(const tflk_kernel *kernel, tflk_site *site):
    cdef Packed packed = Packed.__new__(Packed)
    with nogil:
        packed.block = kernel.pack(site)
    if packed.block == NULL:
        raise MemoryError("no memory for the packed weights")
    return packed
