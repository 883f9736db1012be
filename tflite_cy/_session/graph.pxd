from tflite_cy._ops.python_kernels cimport Callbacks
from .feedback cimport Feedback
from tflite_cy._runtime.interpreter cimport Native
from tflite_cy._runtime.tensor_memory cimport Place, Slot


cdef class Graph:
    cdef readonly int index
    cdef readonly object layout
    cdef Native native
    cdef Callbacks callbacks
    cdef Feedback feedback
    cdef dict slots             # by tensor index, for every tensor that was asked for
    cdef list edges             # the slots of the inputs, the outputs and the kept tensors
    cdef Place **places         # the same, for use without the GIL
    cdef int edge_count
    cdef list shape_operands
    cdef readonly dict resized  # the input shapes that were set, by tensor index
    cdef readonly bint is_allocated
    cdef readonly bint is_static
    cdef bint has_results       # an invoke has succeeded, and nothing was planned since
    cdef bint has_aliased_output

    cpdef Slot slot(self, int index)
    cdef int look_up(self, Slot slot) except -1
    cdef int require_data(self, Slot slot) except -1
    cdef int refuse_views(self, str call) except -1
    cdef int allocate(self) except -1
    cdef int check_computed_ranks(self) except -1
    cdef bint find_static(self) except -1
    cdef int store_strings(self, Slot slot, object payload) except -1
    cdef dict save_inputs(self)
    cdef int restore_inputs(self, dict saved) except -1
    cdef int resize_in_place(self, dict shapes) except -1
    cdef int check_successor(self, Graph successor) except -1
    cdef int adopt(self, Graph successor) except -1
    cdef int bind(self, Slot slot, Slot given) except -1
    cdef void detach(self) noexcept
    cdef int step(self, bint reads_outputs) noexcept nogil
    cdef int raise_for(self, int status) except -1
