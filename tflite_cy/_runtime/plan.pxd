cdef class Step:
    cdef readonly int subgraph
    cdef readonly int index
    cdef readonly tuple nodes
    cdef readonly object runner
    cdef readonly str reason
    cdef readonly str name


cdef class Plan:
    cdef readonly tuple subgraphs

    cpdef list run_by(self, runner)
    cdef Plan with_steps(self, list changed)
