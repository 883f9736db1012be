from tflite_cy._runtime.interpreter cimport NativeInterpreter
from tflite_cy._runtime.tensor_memory cimport Place, TensorMemory

from .feedback cimport Feedback


cdef class Graph:
    cdef readonly int index
    cdef readonly object layout
    cdef NativeInterpreter native
    cdef object callbacks       # None unless the model has Python nodes
    cdef Feedback feedback
    cdef dict memories          # by tensor index, for every tensor that was asked for
    cdef list edges             # those of the inputs, the outputs and the kept tensors
    cdef Place **places         # the same, for use without the GIL
    cdef int edge_count
    cdef list shape_operands
    cdef readonly dict resized  # the input shapes that were set, by tensor index
    cdef readonly bint is_allocated
    cdef readonly bint is_static
    cdef bint has_results       # an invoke has succeeded, and nothing was planned since
    cdef bint plans_state       # it has feedback or variable tensors, which planning clears
    cdef readonly bint writes_state     # an invoke can affect later ones
    cdef frozenset writers      # the nodes that can change any other state
    cdef bint awaits_variables  # it reads some that may not have been assigned yet
    cdef dict bound_uses        # by a bound tensor's address: its (slots, outputs among them)
    cdef int aliased_outputs    # those that share their bound tensor

    cpdef TensorMemory memory(self, int index)
    cdef int look_up(self, TensorMemory memory) except -1
    cdef int require_data(self, TensorMemory memory) except -1
    cdef int refuse_views(self, str call) except -1
    cdef int allocate(self) except -1
    cdef int check_computed_ranks(self) except -1
    cdef bint find_static(self) except -1
    cdef int store_strings(self, TensorMemory memory, object payload) except -1
    cdef dict save_inputs(self, dict new_shapes)
    cdef int restore_inputs(self, dict saved) except -1
    cpdef int resize_in_place(self, dict shapes) except -1
    cdef int check_replacement(self, Graph replacement) except -1
    cdef int adopt(self, Graph replacement) except -1
    cdef int bind(self, TensorMemory memory, TensorMemory given) except -1
    cdef int count_use(self, TensorMemory memory, int change) except -1
    cdef void detach(self) noexcept
    cdef int step(self, bint reads_outputs) noexcept nogil
    cdef bint may_have_torn_state(self) except -1
    cdef int raise_for(self, int status) except -1
