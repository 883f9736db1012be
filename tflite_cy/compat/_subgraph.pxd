cimport numpy as cnp

from tflite_cy._runtime.tensor_memory cimport TensorMemory
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport Session

from ._race_guard cimport RaceGuard


cdef class Subgraph:
    cdef Session session
    cdef Graph graph
    cdef RaceGuard guard
    cdef list memories          # by tensor index; None until it is asked for
    cdef dict requested         # the shapes that wait, by tensor index
    cdef dict early_strings     # packed strings that were set before the allocation, by memory
    cdef list viewed            # those that have had a view
    cdef dict placed            # the inner tensors that have memory under `placed_by`
    cdef object placed_by
    cdef long long invoked_at   # how many invokes its interpreter had made by its last
    cdef bint is_called         # by a node of another subgraph
    cdef bint can_repeat        # nothing was set since the last invoke
    cdef bint is_repeating      # the last invoke's results are gone, until it has been repeated

    cdef TensorMemory memory(self, object key)
    cdef tuple shape_of(self, TensorMemory memory)
    cdef bint is_ready(self) noexcept
    cdef int refuse_views(self) except -1
    cdef int request(self, TensorMemory memory, tuple shape) except -1
    cdef int allocate(self) except -1
    cdef int invoke(self) except -1
    cdef bint is_variable(self, TensorMemory memory) except -1
    cdef bint is_overwritten(self, int index) except -1
    cdef bint repeat_unoptimized(self) except -1
    cdef str find_data(self, TensorMemory memory)
    cdef bint is_writable(self, TensorMemory memory) except -1
    cdef int write(self, TensorMemory memory, cnp.ndarray array) except -1
    cdef object read(self, TensorMemory memory)
    cdef object view(self, TensorMemory memory)


cdef Subgraph new_subgraph(Session session, int index)
cdef Py_ssize_t checked_index(object key, Py_ssize_t count, str kind) except -1
cdef cnp.ndarray staged(TensorMemory memory, object value)
