from tflite_cy._runtime.tensor_memory cimport TensorMemory
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport Session


cdef class Replay:
    cdef Session session
    cdef Graph graph
    cdef Session twin           # None until it is needed
    cdef bint twin_has_weights  # it also keeps those that XNNPACK would unpack
    cdef long long repeated     # the invoke whose values the twin holds, or 0
    cdef dict numbers           # see `preserved_tensors`
    cdef set weights
    cdef bint is_capturable     # the model's state, if it has any
    cdef bint has_state
    cdef set wanted             # the tensors that the session itself should keep

    cdef str obstacle(self, int subgraph, int index, bint was_first)
    cdef TensorMemory find(self, int subgraph, int index, long long invoke, dict inputs)
    cdef int run_twin(self, dict inputs) except -1
    cdef int keep_wanted(self, set others) except -1
