from tflite_cy._runtime.tensor_memory cimport TensorMemory
from tflite_cy._session.graph cimport Graph
from tflite_cy._session.lifecycle cimport Generation
from tflite_cy._session.session cimport Session


cdef class Tensor:
    cdef Session session        # None for a standalone tensor
    cdef Graph graph
    cdef Generation generation
    cdef TensorMemory memory
    cdef bint is_closed
    cdef bint exports_bytes
    cdef object export          # of the view whose `obj` this handle is, or None
    cdef dict lasting_exports   # by address, others that end only with this handle; or None
    cdef object __weakref__

    cdef TensorMemory live_memory(self)
    cdef TensorMemory acquire(self, int need)
    cdef void release(self) noexcept
    cdef int store(self, object value, bint real, object mean, object std) except -1
    cdef object load(self, bint real, object out)


cdef Tensor handle_for(Session session, Graph graph, TensorMemory memory)
cdef str form_of(Graph graph, TensorMemory memory)
cdef object copy_if_own(object value, Session session)
cdef object described_model(Session session, Graph graph)
cdef object pin(Graph graph, TensorMemory memory)
