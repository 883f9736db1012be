"""Copies the state of one native interpreter out and in. Every method needs the session's lock."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy, memset

from tflite_cy._library.capi cimport members
from tflite_cy._library.structs cimport tflk_tensor

from .graph cimport Graph

from tflite_cy.errors import AllocationError, InvokeError


@cython.final
@cython.no_gc
cdef class Snapshot:
    """A state's values, which never change.

    Attributes
    ----------
    parts, form : tuple
        See `state_parts`.
    data : bytes
        The parts' values, end to end.
    input_shapes : dict
        Those of the session that it came from.
    is_used : bool
        Whether a resize would lose anything.
    is_foreign : bool
        The values are a `State`'s, and may have been taken at other `input_shapes`.
    """

    def holding(self, tuple form not None, bytes data not None, bint is_used=True):
        """Give one for the same parts, with other values."""
        from .state_parts import check_form

        check_form(self.parts, self.form, form)
        sizes = [
            0 if shape is None else part.element.nbytes(shape)
            for part, (_, _, shape) in zip(self.parts, form)
        ]
        if sum(sizes) != len(data):
            raise ValueError(f"the state has {len(data)} bytes, and its shapes need {sum(sizes)}")
        cdef Snapshot snapshot = snapshot_of(
            self.parts, self.form if form == self.form else form, data, self.input_shapes, is_used
        )
        snapshot.is_foreign = True
        return snapshot


cdef list unassigned_among(NativeInterpreter native, list names):
    """Give the resource variables that have no value. XNNPACK must not run their ops."""
    cdef tfcy_stand_in stand_in
    cdef tfcy_variable variable
    memset(&stand_in, 0, sizeof(stand_in))
    tfcy_stand_in_init(&stand_in, native.contexts[0], native.allocates_dims)
    variables, found = native.program.variables, []
    codes = {
        graph.tensors[node.outputs[0]].element.code
        for graph, node, _ in variables.accesses if node.outputs
    }
    for name in names:
        subgraph, node = variables.handles[name]
        for code in codes:
            variable.id, variable.type = native.variable_id(subgraph, node), code
            # No variable has this shape, so a read with the right type only reports its own.
            variable.rank, variable.dims[0], variable.bytes = 1, -1, 0
            reading = tfcy_read_variable(&stand_in, native.read_variable, &variable, NULL)
            if reading == TFCY_RESHAPED:
                break
        else:
            found.append(name)
    return found


cdef Snapshot snapshot_of(tuple parts, tuple form, bytes data, dict input_shapes, bint is_used):
    cdef Snapshot snapshot = Snapshot.__new__(Snapshot)
    snapshot.parts, snapshot.form, snapshot.data = parts, form, data
    snapshot.input_shapes, snapshot.is_used = input_shapes, is_used
    return snapshot


@cython.final
@cython.no_gc
cdef class StateAccess:
    """It holds until the next resize or rebuild."""

    def __init__(self, Graph main not None, tuple parts not None, dict input_shapes not None):
        """The parts' graphs must be allocated, and their initializers must have run."""
        from .state_parts import FED_INPUT, RESOURCE_VARIABLE

        cdef Location *location
        cdef tflk_tensor *tensor
        cdef NativeInterpreter native = main.native
        self.native, self.feedback = native, main.feedback
        self.parts, self.input_shapes = parts, input_shapes
        self.locations = <Location *>PyMem_Calloc(len(parts), sizeof(Location))
        if self.locations == NULL:
            raise MemoryError()
        self.count = len(parts)
        tfcy_stand_in_init(&self.stand_in, native.contexts[0], native.allocates_dims)
        for position, part in enumerate(parts):
            location = &self.locations[position]
            location.subgraph, location.tensor = part.subgraph, part.at
            location.variable.type = part.element.code
            if part.key[0] == RESOURCE_VARIABLE:
                # The first `save` finds its shape.
                location.tensor, location.is_absent = -1, True
                location.variable.id = native.variable_id(part.subgraph, part.at)
                continue
            if part.key[0] == FED_INPUT:
                location.fed = &main.memory(part.at).place
            tensor = members(native.tensor(part.subgraph, part.at))
            if tensor.dims.size > TFCY_VARIABLE_RANK or (tensor.bytes and tensor.data == NULL):
                raise AllocationError(f"the runtime gave {part.label} no memory")
            location.variable.rank = tensor.dims.size
            memcpy(location.variable.dims, tensor.dims.at, tensor.dims.size * sizeof(int))
        self.describe()

    def __dealloc__(self):
        PyMem_Free(self.locations)

    cdef int describe(self) except -1:
        """Derive the sizes and the form from the locations' shapes."""
        cdef Location *location
        cdef size_t size
        cdef int axis
        form = []
        self.form, self.nbytes, self.has_absent = None, 0, False
        for position, part in enumerate(self.parts):
            location, size = &self.locations[position], 1
            for axis in range(location.variable.rank):
                size *= location.variable.dims[axis]
            if location.is_absent:
                # No variable has this shape, so a read of one that appears will report its own.
                location.variable.rank, location.variable.dims[0], size = 1, -1, 0
            location.variable.bytes = (size * <size_t>part.element.bits + 7) // 8
            self.nbytes += location.variable.bytes
            self.has_absent |= location.is_absent
            shape = tuple([location.variable.dims[axis] for axis in range(location.variable.rank)])
            form.append((part.key, part.element.name, None if location.is_absent else shape))
        self.form = tuple(form)
        return 0

    cdef int take_form(self, tuple form) except -1:
        """Expect the resource variables to have the shapes in `form`."""
        cdef Location *location
        if form != self.form:
            self.form = None
            for position, (_, _, shape) in enumerate(form):
                location = &self.locations[position]
                if location.tensor < 0:
                    if len(shape or ()) > TFCY_VARIABLE_RANK:
                        raise ValueError(f"the state has a variable of rank {len(shape)}")
                    location.is_absent, location.variable.rank = shape is None, 0
                    for length in shape or ():
                        location.variable.dims[location.variable.rank] = length
                        location.variable.rank += 1
            self.describe()
        if form != self.form:
            raise InvokeError("the state does not fit the shapes that the inputs now have")
        # From now on the two are one object, which is quick to see.
        self.form = form
        return 0

    cdef char *tensor_data(self, Location *location) noexcept:
        if location.fed == NULL:
            return <char *>members(self.native.tensor(location.subgraph, location.tensor)).data
        self.feedback.flush(location.fed)
        return location.fed.data

    cdef Snapshot save(self, bint is_used):
        cdef Location *location
        cdef tfcy_reading reading
        cdef Py_ssize_t position
        if self.form is None:
            self.describe()
        cdef bytes data = PyBytes_FromStringAndSize(NULL, self.nbytes)
        cdef char *cursor = PyBytes_AS_STRING(data)
        for position in range(self.count):
            location = &self.locations[position]
            if location.tensor < 0:
                reading = tfcy_read_variable(
                    &self.stand_in, self.native.read_variable, &location.variable, cursor
                )
                if reading == TFCY_RESHAPED:
                    self.form, location.is_absent = None, False
                elif reading == TFCY_UNREADABLE and not location.is_absent:
                    self.form, location.is_absent = None, True
            elif location.variable.bytes:
                memcpy(cursor, self.tensor_data(location), location.variable.bytes)
            cursor += location.variable.bytes
        if self.form is None:
            return self.save(is_used)
        return snapshot_of(self.parts, self.form, data, self.input_shapes, is_used)

    cdef bint fits(self, Snapshot snapshot) except -1:
        """Whether its feedback and variable tensors have the shapes that they have here."""
        if self.form is None:
            self.describe()
        return snapshot.form is self.form or all([
            self.locations[position].tensor < 0 or entry == self.form[position]
            for position, entry in enumerate(snapshot.form)
        ])

    cdef bint can_load(self, Snapshot snapshot) except -1:
        """Only a new native interpreter can forget that a variable was assigned."""
        if snapshot.form is not self.form:
            self.take_form(snapshot.form)
        if not self.has_absent:
            return True
        return not any([
            wanted[2] is None and present[2] is not None
            for wanted, present in zip(snapshot.form, self.save(False).form)
        ])

    cdef int load(self, Snapshot snapshot) except -1:
        cdef Location *location
        cdef Py_ssize_t position
        cdef const char *cursor = PyBytes_AS_STRING(snapshot.data)
        if snapshot.form is not self.form:
            self.take_form(snapshot.form)
        for position in range(self.count):
            location = &self.locations[position]
            if location.tensor >= 0:
                if location.variable.bytes:
                    memcpy(self.tensor_data(location), cursor, location.variable.bytes)
            elif not location.is_absent and tfcy_assign_variable(
                &self.stand_in, self.native.assign_variable, &location.variable, cursor
            ):
                raise InvokeError(f"the runtime cannot assign {self.parts[position].label}")
            cursor += location.variable.bytes
        return 0
