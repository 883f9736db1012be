from tflite_cy._runtime.tensor_memory cimport TensorMemory, Transfer
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport Session

from .normalization cimport Scaling
from .tensors cimport Tensors

# The default for a call's first argument.
cdef object ABSENT


cdef class Runner:
    cdef readonly Session _session
    cdef readonly Graph _graph
    cdef tuple ports
    cdef Tensors all_inputs
    cdef Tensors all_outputs
    # What `run` takes and gives: no constants and no fed-back state.
    cdef readonly tuple _arguments
    cdef readonly tuple _results
    cdef readonly object _argument_names
    cdef readonly object _result_names
    cdef TensorMemory only_argument         # set if there is exactly one of each
    cdef TensorMemory only_result
    cdef bint repeats_argument      # the graph lists one of them twice
    cdef set argument_keys
    cdef Transfer *transfers        # one for each argument; guarded by the lock
    cdef object __weakref__

    cdef Session session(self)
    cdef object call(self, array, tuple more, out, bint real, mean, std)
    cdef object call_simply(self, array, out, bint real, Scaling *scaling)
    cdef object call_with(self, tuple sources, out, bint real, Scaling *scaling)
    cpdef tuple _arranged(self, tuple values)
    cdef tuple sources_for(self, tuple values, bint real, object mean, object std)
    cdef object staged(self, Py_ssize_t position, object value, bint real, object mean, object std)
    cdef tuple arranged_out(self, object out)
    cdef tuple targets_for(self, tuple given, bint real)
    cdef tuple set_sources(self, tuple sources, bint real, str note, Scaling *scaling)
    cdef int check_same(self, Py_ssize_t first, Py_ssize_t second, str note) except -1
    cdef object conflict(self, Py_ssize_t first, Py_ssize_t second, str note)
    cdef int execute(
        self, tuple sources, tuple targets, bint real, Scaling *scaling, Py_ssize_t rows
    ) except -1
    cdef int make_drafts(self, tuple sources, Py_ssize_t rows, str note) except -1
    cdef int check_targets(self, tuple targets, str note) except -1
    cdef bint lies_in_state(self, object target) except -1
    cdef object result(self, Py_ssize_t position, tuple targets, bint real)
    cdef list results(self, tuple targets, bint real)
    cpdef object _packaged(self, object results)
