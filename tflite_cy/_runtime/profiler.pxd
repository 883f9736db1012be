from libc.stdint cimport int64_t

from tflite_cy._library.structs cimport tflk_profiler


cdef enum:
    MAX_DEPTH = 64

cdef struct Tally:
    char name[64]
    int64_t subgraph
    int64_t index
    int partition       # -1 for a node of the model; else which run of a delegate's own ops
    int64_t calls
    int64_t nanoseconds

cdef struct Tallies:
    Tally *items
    int count
    int capacity
    int cursor
    int depth
    int open_items[MAX_DEPTH]
    int64_t start_times[MAX_DEPTH]
    int64_t top_subgraph
    int64_t last_index
    int partition


cdef class Profiler:
    cdef tflk_profiler callbacks
    cdef Tallies tallies

    cdef void begin_invoke(self, int subgraph) noexcept nogil
