from tflite_cy._library.structs cimport tflk_context


cdef class Step:
    cdef readonly int subgraph
    cdef readonly int index
    cdef readonly tuple nodes
    cdef readonly object runner
    cdef readonly str reason
    cdef readonly str name


cdef class Plan:
    cdef readonly tuple subgraphs
    cdef readonly dict left_by_engine

    cpdef list run_by(self, runner)
    cdef Plan with_steps(self, list changed)


cdef tuple read_steps(
    tflk_context *context, int subgraph, Plan previous, list delegates, set stand_ins
)
