cimport numpy as cnp

from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport Session
from tflite_cy._runtime.tensor_memory cimport Slot


cdef class Subgraph:
    cdef Session session
    cdef Graph graph
    cdef list slots             # by tensor index; None until it is asked for
    cdef dict requested         # the shapes that wait, by tensor index
    cdef dict early_strings     # strings that were set before the allocation, by slot
    cdef list viewed            # the slots that have had a view
    cdef frozenset placed       # the inner tensors that have memory under `placed_by`
    cdef list placed_by
    cdef bint hides_inner

    cdef Slot slot(self, object key)
    cdef tuple shape_of(self, Slot slot)
    cdef bint is_ready(self) noexcept
    cdef int refuse_views(self) except -1
    cdef int request(self, Slot slot, tuple shape) except -1
    cdef int allocate(self) except -1
    cdef int invoke(self) except -1
    cdef bint is_variable(self, Slot slot) except -1
    cdef str find_data(self, Slot slot)
    cdef bint is_writable(self, Slot slot) except -1
    cdef int write(self, Slot slot, cnp.ndarray array) except -1
    cdef object read(self, Slot slot)
    cdef object view(self, Slot slot)


cdef Subgraph new_subgraph(Session session, int index)
cdef Py_ssize_t checked_index(object key, Py_ssize_t count, str kind) except -1
cdef cnp.ndarray staged(Slot slot, object value)
