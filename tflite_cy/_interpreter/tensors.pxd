from tflite_cy._session.graph cimport Graph
from tflite_cy._session.session cimport Session


cdef class Tensors:
    cdef Session session
    cdef Graph graph
    cdef tuple memories
    cdef readonly object _names

    cdef list matches(self, object item)
    cdef Py_ssize_t position(self, object key) except -1


cdef Tensors tensors_of(Session session, Graph graph, ports)
