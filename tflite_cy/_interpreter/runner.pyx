"""What the main graph and a signature share. `invoke`, `run` and `predict` are the hot path."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from tflite_cy._arrays.type_codes cimport STRING
from tflite_cy._library.structs cimport STATUS_OK
from tflite_cy._runtime.tensor_memory cimport (
    CONSTANT,
    INPUT,
    LARGE_COPY,
    FrameBase,
    Place,
    copy_source,
    is_held,
    is_unsafe_overlap,
    move_in,
    move_out,
    normalized_reals,
    overlaps,
    payload_of,
    stored_bytes,
)
from tflite_cy._session.feedback cimport Feedback
from tflite_cy._tensor.tensor cimport Tensor, copy_if_own, described_model, handle_for

from .normalization cimport is_normalizable, read_scaling, set_normalized
from .overlap cimport first_overlap, reaches
from .screening cimport NO_BATCH, judge, quantizes, screen
from .tensors cimport tensors_of

from collections.abc import Mapping

import numpy as np

from tflite_cy._arrays.shapes import as_shape, fitted_shape, matches_declared
from tflite_cy._model.io_names import Outputs
from tflite_cy.errors import AllocationError, ClosedError, DTypeError, InvokeError, ShapeError

cnp.import_array()


class _Absent:
    def __repr__(self):
        return "<no input>"


ABSENT = _Absent()


cdef class Runner:
    def __dealloc__(self):
        PyMem_Free(self.transfers)

    def _attach(self, Session session not None, int subgraph, inputs, outputs):
        if self._session is not None:
            raise TypeError(f"{type(self).__name__} cannot be initialised twice")
        with session:
            self._graph = graph = session.graph(subgraph)
            self.all_inputs = tensors_of(session, graph, inputs)
            self.all_outputs = tensors_of(session, graph, outputs)
            fed = feeding = ()
            if self._graph.feedback is not None:
                # A fed tensor is no argument under any name. An output feeds only by position.
                fed = [pair[1] for pair in self._graph.feedback.pairs]
                feeding = session.builder.options.feedback
                self.all_outputs.memories = tuple([
                    self._graph.feedback.as_output(memory) for memory in self.all_outputs.memories
                ])
        taken = [
            position for position, memory in enumerate(self.all_inputs.memories)
            if (<TensorMemory>memory).role == INPUT and memory not in fed
        ]
        given = [
            position for position, listed_at in enumerate(outputs.graph_positions)
            if listed_at not in feeding
        ]
        self._arguments = tuple([self.all_inputs.memories[position] for position in taken])
        self._results = tuple([self.all_outputs.memories[position] for position in given])
        self.repeats_argument = len(set(self._arguments)) < len(taken)
        self._argument_names = inputs.names.subset(taken)
        self.argument_keys = set(self._argument_names.names)
        self._result_names = outputs.names.subset(given)
        self.transfers = <Transfer *>PyMem_Calloc(len(taken), sizeof(Transfer))
        if self.transfers == NULL:
            raise MemoryError()
        if len(taken) == len(given) == 1 and (<TensorMemory>self._results[0]).is_plain:
            self.only_argument, self.only_result = self._arguments[0], self._results[0]
        self.ports = inputs, outputs
        self._session = session

    def _on_session(self, Session session):
        """The same entry point on another session with the same options."""
        twin = Runner()
        twin._attach(session, self._graph.index, *self.ports)
        return twin

    cdef Session session(self):
        if self._session is None:
            raise ClosedError("the interpreter was never initialised")
        return self._session

    def _live_session(self):
        return self.session()

    @property
    def inputs(self):
        """The input tensors, by position or by name."""
        self.session()
        return self.all_inputs

    @property
    def outputs(self):
        """The output tensors, by position or by name."""
        self.session()
        return self.all_outputs

    @property
    def is_static(self):
        """Whether views survive `invoke`. Allocates."""
        with self.session():
            self._session.allocate(self._graph)
            return self._graph.is_static

    def allocate_tensors(self):
        """Plan memory now rather than on first need. Handles and views stay valid."""
        with self.session():
            self._session.allocate(self._graph)

    @cython.always_allow_keywords(False)
    def invoke(self):
        """Run the graph on what its inputs hold. Copies nothing, and releases the GIL."""
        cdef Session session = self.session()
        cdef Graph graph = self._graph
        cdef int status
        session.enter()
        try:
            session.ready(graph)
            with nogil:
                status = graph.step(False)
            session.finish_or_rerun(graph, status)
        finally:
            session.leave()

    # A named first parameter gets the vectorcall protocol, which `*arrays` alone does not.
    def run(self, array=ABSENT, /, *more, out=None):
        """Write, invoke and read as one atomic step, in the model's own types.

        Releases the GIL. An axis that the model declares as -1 is resized to fit, which
        invalidates handles, and a leading axis of 1 may be left off.

        Parameters
        ----------
        array, *more
            One value for each input, or one dict by name. Nothing is cast, except that a `Frame`
            is fitted and scaled.
        out : array, or sequence or dict of arrays, optional

        Returns
        -------
        ndarray or Outputs
            Copies that the caller owns, or the `out` arrays.
        """
        return self.call(array, more, out, False, None, None)

    def predict(self, array=ABSENT, /, *more, out=None, mean=None, std=None):
        """As `run`, but real values go in, and quantized outputs come back as float32.

        Floats are quantized or cast. An array in the input's own integer type passes through. Any
        other integers need `mean` and `std`. A quantized input refuses NaN, and values that are
        mostly far outside its range, with `RangeError`. Other values beyond its range saturate.

        Parameters
        ----------
        mean, std : float, array-like or dict by input, optional
            ``(x - mean) / std`` comes first, in the same pass. Arrays broadcast against the input.
        """
        return self.call(array, more, out, True, mean, std)

    cdef object call(self, array, tuple more, out, bint real, mean, std):
        cdef Scaling scaling
        if mean is None and std is None:
            result = None if more else self.call_simply(array, out, real, NULL)
            if result is not None:
                return result
        elif (
            not more and len(self._arguments) == 1 and is_normalizable(self._arguments[0], array)
            and read_scaling(&scaling, array, mean, std)
        ):
            result = self.call_simply(array, out, real, &scaling)
            return self.call_with((array,), out, real, &scaling) if result is None else result
        self.session()
        values = () if array is ABSENT else (array,) + more
        return self.call_with(self.sources_for(values, real, mean, std), out, real, NULL)

    cdef object call_simply(self, array, out, bint real, Scaling *scaling):
        """The commonest call: one array that fits a static graph of one output. Else None."""
        cdef Session session = self._session
        cdef Graph graph = self._graph
        cdef TensorMemory source = self.only_argument, target = self.only_result
        cdef Transfer inward, outward
        cdef int status
        if session is None or source is None or not (scaling or source.takes_directly(array, real)):
            return None
        cdef bint decodes = real and target.decodes_reals
        session.enter()
        try:
            if not (graph.is_allocated and graph.is_static and source.fits(array)) or (
                target.place.data == NULL
            ):
                return None
            session.ready(graph)
            if out is None:
                out = target.new_result(decodes)
            elif graph.feedback is not None and self.lies_in_state(out):
                return None
            if not target.set_target(&outward, out, decodes):
                return None
            target.check_out_shape(<cnp.ndarray>out, "")
            source.set_source(&inward, array, real)
            if scaling:
                set_normalized(&inward, array, scaling)
            if is_unsafe_overlap(&inward) or is_unsafe_overlap(&outward):
                return None
            inward.draft = source.make_draft() if quantizes(&inward) else NULL
            with nogil:
                if inward.draft == NULL:
                    move_in(&inward)
                else:
                    # Here the draft keeps the old values, so that the invoke waits for no copy.
                    memcpy(inward.draft, inward.place.data, inward.place.nbytes)
                    if screen(&inward, inward.place.data, NO_BATCH):
                        memcpy(inward.place.data, inward.draft, inward.place.nbytes)
                        with gil:
                            judge(source, normalized_reals(&inward), NO_BATCH, "")
                        move_in(&inward)
                status = graph.step(True)
                if status == STATUS_OK:
                    move_out(&outward)
            session.finish(graph, status)
        finally:
            session.leave()
        return out

    cdef object call_with(self, tuple sources, out, bint real, Scaling *scaling):
        """Any other call. `scaling`, if any, is for its only source."""
        cdef Session session = self.session()
        cdef Transfer trial
        cdef TensorMemory memory
        cdef Py_ssize_t count = len(self._results)
        cdef tuple given = None, targets = None
        if out is not None:
            memory = self._results[0] if count == 1 else None
            if memory is not None and memory.set_target(&trial, out, real and memory.decodes_reals):
                given = targets = (out,)
            else:
                given = self.arranged_out(out)
                targets = self.targets_for(given, real)

        session.enter()
        try:
            self.execute(sources, targets, real, scaling, NO_BATCH)
            if count == 1:
                result = self.result(0, targets, real)
                return result if given is None else given[0]
            results = self.results(targets, real)
        finally:
            session.leave()
        return self._packaged(results if given is None else given)

    cdef tuple sources_for(self, tuple values, bint real, object mean, object std):
        cdef Py_ssize_t position, count = len(self._arguments)
        if len(values) != count or (count == 1 and not cnp.PyArray_Check(values[0])):
            values = self._arranged(values)
        if mean is None and std is None:
            for position in range(count):
                if not (<TensorMemory>self._arguments[position]).takes_directly(
                    values[position], real
                ):
                    break
            else:
                return values
        means = stds = (None,) * count
        if mean is not None or std is not None:
            means = self._argument_names.spread(mean, "mean")
            stds = self._argument_names.spread(std, "std")
        return tuple([
            self.staged(position, values[position], real, means[position], stds[position])
            for position in range(count)
        ])

    cdef object staged(self, Py_ssize_t position, object value, bint real, object mean, object std):
        cdef TensorMemory memory = <TensorMemory>self._arguments[position]
        if isinstance(value, FrameBase):
            model = described_model(self._session, self._graph)
            return value._source(memory, model, False, mean, std, real)
        return memory.stage(copy_if_own(value, self._session), real, mean, std)

    cpdef tuple _arranged(self, tuple values):
        """Put a call's positional arguments, or its one dict, in the inputs' order."""
        names = self._argument_names
        if len(values) == 1 and (type(values[0]) is dict or isinstance(values[0], Mapping)):
            if len(values[0]) == len(self._arguments) and values[0].keys() == self.argument_keys:
                return tuple([values[0][name] for name in names.names])
            return names.arranged(values[0])
        return values if len(values) == len(self._arguments) else names.arranged(values)

    cdef tuple arranged_out(self, object out):
        if type(out) in (tuple, list) and len(out) == len(self._results):
            return tuple(out)
        return self._result_names.arranged(
            out if isinstance(out, (tuple, list)) or isinstance(out, Mapping) else (out,)
        )

    cdef tuple targets_for(self, tuple given, bint real):
        """Give a checked array over each object that was given as `out`."""
        cdef TensorMemory memory
        targets = tuple([
            memory.target_array(out, real and memory.decodes_reals)
            for memory, out in zip(self._results, given)
        ])
        if pair := first_overlap(targets, self._results):
            first, second = [self._result_names.names[position] for position in pair]
            raise ShapeError(
                f"out for {first!r} and out for {second!r} overlap, so one result would overwrite "
                "the other. Give each an array of its own."
            )
        return targets

    def _targets_for(self, out, bint real):
        """For a batch, give the objects in `out` in the outputs' order, and an array over each."""
        given = self.arranged_out(out)
        targets = tuple([np.asarray(target) for target in self.targets_for(given, real)])
        for name, target in zip(self._result_names.names, targets):
            is_one_copy = len(targets) == 1 and target.shape[:1] == (1,)
            if (self._session.is_stateful or not is_one_copy) and self._lies_in_tensor(target):
                raise ShapeError(
                    f"out for {name!r} overlaps a tensor that the model is bound to or owns, "
                    "which each row overwrites. Give it an array of its own."
                )
        return given, targets

    def _lies_in_tensor(self, cnp.ndarray array not None):
        """Whether an invoke, or writing the inputs, could change `array`. Takes the lock."""
        cdef TensorMemory memory
        cdef Place room
        with self.session():
            for memory in (*self._graph.edges, *self._results):
                if is_held(&memory.place) and memory.role != CONSTANT:
                    room.data = memory.place.data
                    # A bound tensor can grow to fill its storage.
                    room.nbytes = memory.storage.nbytes if memory.place.is_bound else (
                        memory.place.nbytes
                    )
                    if reaches(array, &room):
                        return True
        return False

    def _fit_sources(self, tuple sources):
        cdef TensorMemory memory
        shapes = {}
        for position, (memory, source) in enumerate(zip(self._arguments, sources)):
            shape = memory.current_shape()
            if not memory.fits(source):
                # A lone number means one sample, whatever size the last call left behind.
                shape = (1,) * memory.place.ndim if source.size == 1 else None
                shape = shape if source.shape is None else source.shape
                if shape is not None:
                    shape = fitted_shape(shape, memory.current_shape(), memory.shape_signature)
                if shape is None:
                    raise memory.shape_error(source)
            if shapes.setdefault(memory, shape) != shape:
                raise self.conflict(self._arguments.index(memory), position, "")
        self._session.resize_for_run(self._graph, shapes)

    cdef tuple set_sources(self, tuple sources, bint real, str note, Scaling *scaling):
        """Point the transfers at the sources, or at copies of those that lie in an input."""
        cdef Py_ssize_t position, other, count = len(sources)
        cdef Transfer *transfer
        cdef Place *place
        for position in range(count):
            transfer = &self.transfers[position]
            (<TensorMemory>self._arguments[position]).set_source(transfer, sources[position], real)
        if scaling:
            set_normalized(self.transfers, sources[0], scaling)
        for other in range(count):
            place = self.transfers[other].place
            if not is_held(place) and not self.repeats_argument:
                continue
            for position in range(count):
                transfer = &self.transfers[position]
                if position < other and (
                    transfer.place == place
                    or (place.is_bound and transfer.place.data == place.data)
                ):
                    self.check_same(position, other, note)
                if overlaps(transfer.host, transfer.host_nbytes, place) and (
                    position != other or transfer.real_type or transfer.host_nbytes != place.nbytes
                ):
                    copies = tuple([copy_source(each) for each in sources])
                    return self.set_sources(copies, real, note, scaling)
        return sources

    cdef int check_same(self, Py_ssize_t first, Py_ssize_t second, str note) except -1:
        """Two arguments that share their storage can both be stored only if they are equal."""
        if stored_bytes(&self.transfers[first]) != stored_bytes(&self.transfers[second]):
            raise self.conflict(first, second, note)
        return 0

    cdef object conflict(self, Py_ssize_t first, Py_ssize_t second, str note):
        names = self._argument_names.names
        is_repeated = self._arguments[first] is self._arguments[second]
        cause = "are one tensor in the model" if is_repeated else "are bound to the same tensor"
        return InvokeError(
            f"the inputs {names[first]!r} and {names[second]!r} {cause}, so they cannot take "
            f"different values{note}"
        )

    cdef int execute(
        self, tuple sources, tuple targets, bint real, Scaling *scaling, Py_ssize_t rows
    ) except -1:
        cdef Transfer *transfer
        cdef Graph graph = self._graph
        cdef Py_ssize_t position, count = len(sources)
        cdef int status
        cdef str note = ""
        for position in range(count):
            if not (<TensorMemory>self._arguments[position]).fits(sources[position]):
                self._fit_sources(sources)
                note = ". The inputs were already resized."
                break
        self._session.ready(graph)
        if targets is not None and graph.is_static:
            self.check_targets(targets, note)

        sources = self.set_sources(sources, real, note, scaling)
        if real:
            self.make_drafts(sources, rows, note)
        for position in range(count):
            if self.transfers[position].place.affine.type == STRING:
                graph.store_strings(self._arguments[position], payload_of(sources[position]))
        with nogil:
            for position in range(count):
                transfer = &self.transfers[position]
                if quantizes(transfer):
                    memcpy(transfer.place.data, transfer.draft, transfer.place.nbytes)
                elif transfer.place.affine.type != STRING:
                    move_in(transfer)
            status = graph.step(True)
        self._session.finish_or_rerun(graph, status)

        for position in range(len(self._results)):
            graph.require_data(<TensorMemory>self._results[position])
        if targets is not None and not graph.is_static:
            self.check_targets(targets, ". The inputs were already written, and the graph ran.")
        return 0

    cdef int make_drafts(self, tuple sources, Py_ssize_t rows, str note) except -1:
        """Quantize beside the inputs, so that refusing one leaves them all as they were."""
        cdef TensorMemory memory
        cdef Transfer *transfer
        cdef Py_ssize_t position
        cdef bint is_doubtful
        for position in range(len(sources)):
            memory, transfer = <TensorMemory>self._arguments[position], &self.transfers[position]
            if quantizes(transfer):
                transfer.draft = memory.make_draft()
                if transfer.host_nbytes < LARGE_COPY:
                    is_doubtful = screen(transfer, transfer.draft, rows)
                else:
                    with nogil:
                        is_doubtful = screen(transfer, transfer.draft, rows)
                if is_doubtful:
                    judge(memory, normalized_reals(transfer), rows, note)
            elif memory.decodes_reals and not memory.has_kernel:
                reals = getattr(sources[position], "reals", None)
                if reals is not None:
                    judge(memory, reals, rows, note)
        return 0

    cdef int check_targets(self, tuple targets, str note) except -1:
        cdef Py_ssize_t position
        for position in range(len(targets)):
            (<TensorMemory>self._results[position]).check_out_shape(
                <cnp.ndarray>targets[position], note
            )
            if self._graph.feedback is not None and self.lies_in_state(targets[position]):
                raise ShapeError(
                    f"out for {self._result_names.names[position]!r} overlaps a fed input, so the "
                    f"result would replace the state{note}"
                )
        return 0

    cdef bint lies_in_state(self, object target) except -1:
        """Whether `target` is an array over a fed input. There must be feedback."""
        cdef Feedback feedback = self._graph.feedback
        cdef int position
        for position in range(feedback.count if cnp.PyArray_Check(target) else 0):
            if reaches(<cnp.ndarray>target, feedback.links[position].target):
                return True
        return False

    cdef object result(self, Py_ssize_t position, tuple targets, bint real):
        cdef TensorMemory memory = <TensorMemory>self._results[position]
        out = None if targets is None else targets[position]
        return memory.read(real and memory.decodes_reals, out)

    cdef list results(self, tuple targets, bint real):
        cdef Py_ssize_t position, count = len(self._results)
        cdef Place *place
        for position in range(1, 0 if targets is None else count):
            place = &(<TensorMemory>self._results[position]).place
            if is_held(place) and any([reaches(target, place) for target in targets[:position]]):
                # An earlier result would land on this one before it is read.
                for target, values in zip(targets, self.results(None, real)):
                    target[...] = values
                return list(targets)
        return [self.result(position, targets, real) for position in range(count)]

    def _run_locked(self, tuple sources, bint real, Py_ssize_t rows=1):
        """Give the list of results for `rows` samples of a batch. The caller holds the lock."""
        self.execute(sources, None, real, NULL, rows)
        return self.results(None, real)

    cpdef object _packaged(self, object results):
        if len(results) == 1:
            return results[0]
        outputs = Outputs(results)
        outputs._names = self._result_names
        return outputs

    def resize_input(self, key, shape, strict=False):
        """Give one input a new shape. See `resize_inputs`."""
        return self._resize({key: shape}, strict, "resize_input()")

    def resize_inputs(self, shapes, strict=False):
        """Give inputs new shapes and allocate, all or nothing. Return whether a shape changed.

        A change invalidates handles, and is refused while a view lives. It resets feedback and
        variable tensors, and keeps resource variables.

        Parameters
        ----------
        shapes : dict
            From an input's position or name to its shape.
        strict : bool
            Let only the axes that the model declares as -1 change.
        """
        return self._resize(shapes, strict, "resize_inputs()")

    def _resize(self, shapes, bint strict, str call):
        cdef TensorMemory memory
        by_index = {}
        for position, shape in self.inputs._names.by_position(shapes).items():
            memory = self.all_inputs.memories[position]
            shape = as_shape(shape, memory.label)
            if by_index.setdefault(memory.place.index, shape) != shape:
                raise ShapeError(f"the model lists {memory.label} twice, so it takes one shape")
            declared = memory.shape_signature
            if strict and not matches_declared(shape, declared):
                raise ShapeError(
                    f"{memory.label} cannot take shape {shape} strictly: the model declares "
                    f"{declared}, and only its -1 axes may change"
                )
        with self._session:
            return self._session.resize(self._graph, by_index, call)

    def _bind(self, Tensors tensors, key, tensor):
        if not isinstance(tensor, Tensor) or (<Tensor>tensor).session is not None:
            raise DTypeError(
                f"only a standalone Tensor can be bound, got {tensor!r}. The runtime reads past "
                "the end of a buffer, so an array will not do: use Tensor.zeros(shape, dtype)."
            )
        cdef Py_ssize_t position = tensors.position(key)
        cdef TensorMemory memory = tensors.memories[position]
        cdef TensorMemory given = (<Tensor>tensor).live_memory()
        port = tensors._names.kind, position
        self._session.enter()
        try:
            self._session.allocate(self._graph)
            if memory.place.is_bound and memory.bound_data != given.bound_data and (
                memory.bound_as != port
            ):
                raise AllocationError(
                    f"{port[0]} {position} cannot have a tensor of its own: in the model it is the "
                    f"same tensor as {memory.bound_as[0]} {memory.bound_as[1]}, which is bound. "
                    "Bind that one."
                )
            if self._graph.feedback is not None:
                self._graph.feedback.check_binding(memory, given, self._graph.edges)
            self._graph.bind(memory, given)
            memory.bound_as = memory.bound_as or port
        finally:
            self._session.leave()

    def _handle(self, int index):
        with self.session():
            return handle_for(self._session, self._graph, self._graph.memory(index))
