"""A batch's row loop, which runs without the GIL."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t

from tflite_cy._arrays.shapes cimport MAX_RANK, same_shape
from tflite_cy._library.structs cimport STATUS_OK
from tflite_cy._quantize.functions cimport screen_into
from tflite_cy._system.sync cimport tfcy_coarse_nanoseconds
from tflite_cy._runtime.tensor_memory cimport (
    Place,
    TensorMemory,
    Transfer,
    move_in,
    move_out,
    normalized_reals,
    payload_of,
)
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport SIGNAL_NANOSECONDS, Session

from .runner cimport Runner
from .screening cimport judge, quantizes, screen

from tflite_cy.errors import ShapeError

cnp.import_array()

cdef enum:
    STATUS_OTHER_SHAPE = -1
    STATUS_REFUSED = -2

cdef struct Expected:
    int ndim
    cnp.npy_intp dims[MAX_RANK]


def has_native_loop(Runner runner not None, bint real):
    cdef TensorMemory memory
    for memory in runner._arguments:
        if not memory.is_plain or (
            real and memory.quantization is not None and not memory.has_kernel
        ):
            return False
    for memory in runner._results:
        if not memory.gives_directly(real and memory.decodes_reals):
            return False
    return True


def may_refuse(TensorMemory memory not None, source, Py_ssize_t rows):
    """Screen staged real samples, and store nothing. False says that `predict` takes them all."""
    cdef Transfer transfer
    if not (memory.has_kernel and rows) or memory.place.affine.channels > 1:
        return True
    memory.set_source(&transfer, source, True)
    if not quantizes(&transfer):
        return False
    cdef Py_ssize_t count = cnp.PyArray_SIZE(payload_of(source))
    cdef bytearray unused = bytearray(count * memory.place.bits // 8)
    return screen_into(
        transfer.host, transfer.real_type, <char *>unused, count, count // rows,
        &memory.place.affine, &transfer.normalization if transfer.normalization.channels else NULL,
    )


def shape_mismatch(TensorMemory memory not None, tuple shape, tuple expected):
    return ShapeError(
        f"{memory.label} has shape {shape}, but the batch expects {expected}. Results whose shape "
        "differs between rows cannot be stacked: call run() on each sample."
    )


cdef class RowLoop:
    """Runs contiguous rows through one runner, whose lock the caller holds.

    A row here is one invoke, which joins `group` of the user's samples.

    Attributes
    ----------
    done : int
        How many rows of the last call to `run` are complete.
    """

    cdef Runner runner
    cdef Session owner
    cdef bint real
    cdef list shapes
    cdef Transfer *outputs
    cdef Expected *expected
    cdef Py_ssize_t group, input_count, output_count
    cdef object refusal
    cdef readonly Py_ssize_t done

    def __init__(
        self, Runner runner not None, Session owner not None, bint real, list shapes,
        Py_ssize_t group,
    ):
        self.group = group
        self.runner, self.owner, self.real, self.shapes = runner, owner, real, shapes
        self.input_count, self.output_count = len(runner._arguments), len(runner._results)
        self.outputs = <Transfer *>PyMem_Calloc(self.output_count, sizeof(Transfer))
        self.expected = <Expected *>PyMem_Calloc(self.output_count, sizeof(Expected))
        if self.outputs == NULL or self.expected == NULL:
            raise MemoryError()
        for position, shape in enumerate(shapes):
            self.expected[position].ndim = len(shape)
            for axis, length in enumerate(shape):
                self.expected[position].dims[axis] = length

    def __dealloc__(self):
        PyMem_Free(self.outputs)
        PyMem_Free(self.expected)

    def run(self, tuple sources, list targets, Py_ssize_t rows):
        """Fill `targets`, or stop early if the batch is told to. Each array holds `rows` rows."""
        cdef Runner runner = self.runner
        cdef Graph graph = runner._graph
        cdef TensorMemory memory
        cdef int status = STATUS_OK
        self.done = 0
        runner._session.ready(graph)
        sources = runner.set_sources(sources, self.real, "", NULL)
        for position in range(self.input_count):
            runner.transfers[position].host_nbytes //= rows
        for position, memory in enumerate(runner._results):
            if not memory.set_target(
                &self.outputs[position], targets[position], self.real and memory.decodes_reals
            ):
                raise ValueError(f"out for {memory.label} changed during the batch")
            self.outputs[position].host_nbytes //= rows

        while self.done < rows and status == STATUS_OK and not self.owner.should_stop():
            with nogil:
                status = self.run_rows(graph, runner.transfers, rows)
            if status == STATUS_REFUSED:
                if self.done:
                    runner._session.finish(graph, STATUS_OK)
                raise self.take_refusal()
            if status != STATUS_OTHER_SHAPE:
                runner._session.finish(graph, status)
            PyErr_CheckSignals()
        if status == STATUS_OTHER_SHAPE:
            runner._session.finish(graph, STATUS_OK)
            for memory, shape in zip(runner._results, self.shapes):
                graph.require_data(memory)
                if memory.current_shape() != shape:
                    raise shape_mismatch(memory, memory.current_shape(), shape)

    cdef int run_rows(self, Graph graph, Transfer *inputs, Py_ssize_t rows) noexcept nogil:
        """Run rows until they end, something fails, or it is time to look for Ctrl-C."""
        cdef int64_t deadline = tfcy_coarse_nanoseconds() + SIGNAL_NANOSECONDS
        cdef Py_ssize_t position
        cdef int status
        while True:
            for position in range(self.input_count):
                if not quantizes(&inputs[position]):
                    move_in(&inputs[position])
                elif screen(&inputs[position], inputs[position].place.data, self.group):
                    if self.refuses(position, &inputs[position]):
                        return STATUS_REFUSED
                inputs[position].host += inputs[position].host_nbytes
            status = graph.step(True)
            if status != STATUS_OK:
                return status
            if (self.done == 0 or not graph.is_static) and not self.has_expected_shapes():
                return STATUS_OTHER_SHAPE
            for position in range(self.output_count):
                move_out(&self.outputs[position])
                self.outputs[position].host += self.outputs[position].host_nbytes
            self.done += 1
            if (
                self.done == rows
                or self.owner.is_told_to_stop()
                or tfcy_coarse_nanoseconds() > deadline
            ):
                return STATUS_OK

    cdef bint refuses(self, Py_ssize_t position, Transfer *transfer) noexcept with gil:
        """Judge a doubtful row, and keep what that raises, Ctrl-C included."""
        try:
            judge(self.runner._arguments[position], normalized_reals(transfer), self.group, "")
        except BaseException as error:
            self.refusal = error
        return self.refusal is not None

    cdef object take_refusal(self):
        """The traceback will hold this loop, so let go of the error."""
        error, self.refusal = self.refusal, None
        return error

    cdef bint has_expected_shapes(self) noexcept nogil:
        cdef Py_ssize_t position
        cdef Expected *expected
        cdef Place *place
        for position in range(self.output_count):
            expected, place = &self.expected[position], self.outputs[position].place
            if place.data == NULL or not same_shape(
                place.ndim, place.dims, expected.ndim, expected.dims
            ):
                return False
        return True
