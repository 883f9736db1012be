"""Adds up the runtime's per-op events, without the GIL."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memset, strncmp, strncpy

from tflite_cy._system.sync cimport tfcy_nanoseconds


cdef int find_tally(
    Tallies *tallies, const char *name, int64_t subgraph, int64_t index, int partition
) noexcept nogil:
    cdef Tally *item
    cdef int step, position
    if name == NULL:
        name = ""
    # Ops come in the same order each time, so the search starts after the last hit.
    for step in range(tallies.count):
        position = (tallies.cursor + 1 + step) % tallies.count
        item = &tallies.items[position]
        if (
            item.index == index and item.subgraph == subgraph and item.partition == partition
            and strncmp(item.name, name, sizeof(item.name) - 1) == 0
        ):
            tallies.cursor = position
            return position
    if tallies.count == tallies.capacity:
        item = <Tally *>realloc(tallies.items, (2 * tallies.capacity + 16) * sizeof(Tally))
        if item == NULL:
            return -1
        tallies.items, tallies.capacity = item, 2 * tallies.capacity + 16
    item = &tallies.items[tallies.count]
    memset(item, 0, sizeof(Tally))
    strncpy(item.name, name, sizeof(item.name) - 1)
    item.subgraph, item.index, item.partition = subgraph, index, partition
    tallies.cursor = tallies.count
    tallies.count += 1
    return tallies.cursor


cdef void add(Tallies *tallies, int position, int64_t nanoseconds) noexcept nogil:
    if position >= 0:
        tallies.items[position].calls += 1
        tallies.items[position].nanoseconds += nanoseconds


cdef uint32_t begin_op(
    tflk_profiler *profiler, const char *name, int64_t index, int64_t subgraph
) noexcept nogil:
    cdef Tallies *tallies = <Tallies *>profiler.data
    if tallies.depth < MAX_DEPTH:
        tallies.open_items[tallies.depth] = find_tally(tallies, name, subgraph, index, -1)
        tallies.start_times[tallies.depth] = tfcy_nanoseconds()
    tallies.depth += 1
    return tallies.depth


cdef void end_op(tflk_profiler *profiler, uint32_t depth) noexcept nogil:
    cdef Tallies *tallies = <Tallies *>profiler.data
    if 0 < depth <= <uint32_t>tallies.depth:
        tallies.depth = depth - 1
        if tallies.depth < MAX_DEPTH:
            add(
                tallies, tallies.open_items[tallies.depth],
                tfcy_nanoseconds() - tallies.start_times[tallies.depth],
            )


cdef void finished_op(
    tflk_profiler *profiler, const char *name, uint64_t microseconds, int64_t index,
    int64_t subgraph,
) noexcept nogil:
    cdef Tallies *tallies = <Tallies *>profiler.data
    cdef int partition = 0
    # A delegate numbers its ops afresh in each partition. A loop's body would count without end.
    if subgraph == tallies.top_subgraph:
        tallies.partition += index <= tallies.last_index
        tallies.last_index = index
        partition = tallies.partition
    add(tallies, find_tally(tallies, name, subgraph, index, partition), microseconds * 1000)


# The runtime calls all six callbacks without checking for NULL.
cdef void ignore_event(tflk_profiler *profiler, const char *name, uint64_t status) noexcept nogil:
    pass


cdef void ignore_op_event(
    tflk_profiler *profiler, const char *name, int64_t index, int64_t subgraph, uint64_t status
) noexcept nogil:
    pass


cdef void ignore_settings(
    tflk_profiler *profiler, const char *name, const void *settings
) noexcept nogil:
    pass


@cython.final
cdef class Profiler:
    def __cinit__(self):
        self.callbacks = tflk_profiler(
            data=&self.tallies, event=ignore_event, op_event=ignore_op_event,
            settings=ignore_settings, begin_op=begin_op, end_op=end_op, finished_op=finished_op,
        )

    def __dealloc__(self):
        free(self.tallies.items)

    cdef void begin_invoke(self, int subgraph) noexcept nogil:
        self.tallies.top_subgraph = subgraph
        self.tallies.last_index = -1
        self.tallies.partition = 0
        self.tallies.depth = 0

    def totals(self):
        """Give (name, subgraph, node or None, calls, seconds) for each op, by first use."""
        cdef Tally item
        return [
            (
                item.name.decode("utf-8", "replace"), item.subgraph,
                item.index if item.partition < 0 else None, item.calls, item.nanoseconds / 1e9,
            )
            for item in self.tallies.items[:self.tallies.count]
        ]
