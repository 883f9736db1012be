"""What `inputs` and `outputs` are."""

cimport cython

from tflite_cy._system.sync cimport tfcy_load
from tflite_cy._tensor.tensor cimport Tensor, form_of, handle_for

from collections.abc import Sequence

from tflite_cy.errors import ClosedError


@cython.final
cdef class Tensors:
    """A graph's inputs or outputs, by position or by name. Each lookup gives a new handle."""

    def __cinit__(self):
        # Cython's `enumerate` does not check a tuple for None.
        self.memories = ()

    def __init__(self):
        raise TypeError("take these from an interpreter's inputs or outputs")

    @property
    def names(self):
        """The signature's names where there is one, else the tensors' own."""
        return self._names.names

    def __len__(self):
        return len(self.memories)

    def __getitem__(self, key):
        if isinstance(key, slice):
            return [self[position] for position in range(len(self))[key]]
        memory = self._memory(key)
        if tfcy_load(&self.session.closed):
            raise ClosedError(self.session.closed_reason)
        return handle_for(self.session, self.graph, memory)

    def __iter__(self):
        return iter(self[:])

    def __contains__(self, item):
        if isinstance(item, str):
            return self._names.find(item) is not None
        return bool(self.matches(item))

    def count(self, item):
        """Count the tensors that have this name, or that this is a handle on."""
        return len(self.matches(item))

    def index(self, item, start=0, stop=None):
        """Give the position of the tensor that has this name, or that this is a handle on."""
        return self._names.first(self.matches(item), item, start, stop)

    cdef list matches(self, object item):
        if isinstance(item, str):
            return self._names.matches(item)
        wanted = (<Tensor>item).live_memory() if isinstance(item, Tensor) else None
        return [position for position, memory in enumerate(self.memories) if memory is wanted]

    def keys(self):
        """The names. One that an earlier tensor has too is replaced by the position."""
        return self._names.keys()

    def values(self):
        return tuple(self)

    def items(self):
        return tuple(zip(self.keys(), self))

    def get(self, key, default=None):
        try:
            return self[key]
        except LookupError:
            return default

    def _ipython_key_completions_(self):
        return self._names.completions()

    def _listing(self, limit=None):
        forms = [form_of(self.graph, memory) for memory in self.memories[:limit]]
        return self._names.listing(forms)

    def __repr__(self):
        if self._names is None:
            return "<tensors of no interpreter>"
        return f"<{self._names.kind}s {self._listing()}>"

    cdef Py_ssize_t position(self, object key) except -1:
        if type(key) is int and 0 <= key < len(self.memories):
            return key
        return self._names.position(key)

    def _memory(self, key):
        return self.memories[self.position(key)]


Sequence.register(Tensors)


cdef Tensors tensors_of(Session session, Graph graph, ports):
    cdef Tensors tensors = Tensors.__new__(Tensors)
    tensors.session, tensors.graph, tensors._names = session, graph, ports.names
    tensors.memories = tuple([graph.memory(index) for index in ports.indices])
    return tensors
