cimport numpy as cnp

from tflite_cy._runtime.tensor_memory cimport TensorMemory
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport Session

from ._race_guard cimport RaceGuard
from ._replay cimport Replay


cdef class Subgraph:
    cdef Session session
    cdef Graph graph
    cdef RaceGuard guard
    cdef list memories          # by tensor index; None until it is asked for
    cdef dict requested         # the shapes that wait, by tensor index
    cdef dict early_strings     # packed strings that were set before the allocation, by memory
    cdef list viewed            # those that have had a view
    cdef dict placed            # see `placed_tensors`; for the plan `placed_by`
    cdef object placed_by
    cdef set cleared            # the inner tensors that were zeroed; None once the plan has run
    cdef long long invoked_at   # how many invokes its interpreter had made by its last
    cdef bint is_called         # by a node of another subgraph
    cdef set read_in_place      # the inner tensors that were found in their own memory
    cdef Replay replay          # None until an inner tensor needs it
    cdef bint holds_inputs      # they are as the last invoke saw them
    cdef dict saved_inputs      # or else a copy of those, or None
    cdef bint variable_was_set  # by the program
    cdef long long first_invoke     # what `invoked_at` was after its first

    cdef TensorMemory memory(self, object key)
    cdef tuple shape_of(self, TensorMemory memory)
    cdef bint is_ready(self) noexcept
    cdef bint has_view(self) except -1
    cdef int refuse_views(self) except -1
    cdef int request(self, TensorMemory memory, tuple shape) except -1
    cdef int allocate(self) except -1
    cdef int invoke(self, long long number) except -1
    cdef int before_change(self, TensorMemory memory) except -1
    cdef bint is_variable(self, TensorMemory memory) except -1
    cdef bint is_overwritten(self, int index) except -1
    cdef str find_inner_data(self, TensorMemory memory)
    cdef object recomputed(self, int subgraph, TensorMemory memory)
    cdef str find_data(self, TensorMemory memory)
    cdef bint is_writable(self, TensorMemory memory) except -1
    cdef int write(self, TensorMemory memory, cnp.ndarray array) except -1
    cdef object read(self, TensorMemory memory)
    cdef object view(self, TensorMemory memory)


cdef Subgraph new_subgraph(Session session, int index)
cdef Py_ssize_t checked_index(object key, Py_ssize_t count, str kind) except -1
cdef cnp.ndarray staged(TensorMemory memory, object value)
