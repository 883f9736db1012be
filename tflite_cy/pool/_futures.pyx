"""What a pool's callers wait for: a result, or their turn. Ctrl-C cannot leave any locked."""

cimport cython

import concurrent.futures
from collections import deque
from time import monotonic

from tflite_cy.errors import ClosedError

cdef object StandardFuture = concurrent.futures.Future


@cython.final
cdef class Receipt(Latch):
    """The part of a `Future` that `Pool.map` needs. The benchmarks time it against a real one."""

    def cancel(self):
        self.is_cancelled = True
        if self.on_cancel is not None:
            self.on_cancel()

    def set_running_or_notify_cancel(self):
        if self.is_cancelled:
            self.set_exception(ClosedError("the pool is closed"))
        return not self.is_open()

    cpdef set_result(self, object value):
        self.value = value
        self.open()

    def set_exception(self, error):
        self.error = error
        self.open()

    cpdef object result(self):
        while not self.wait():
            pass
        if self.error is None:
            return self.value
        error, self.error = self.error, None  # Its traceback will hold the caller's frame.
        raise error


@cython.final
cdef class Turns:
    """Lends items, first come first served."""

    def __init__(self, list items not None):
        # A waiter is a `Receipt`, or a job to start.
        self.idle, self.waiting = items.copy(), deque()
        # Bound now, since a critical section may make no object that the collector tracks.
        self.join, self.take_first = self.waiting.append, self.waiting.popleft

    cdef object borrow(self):
        cdef Receipt turn
        with cython.critical_section(self):
            if self.idle:
                return self.idle.pop()
        turn = Receipt()
        with cython.critical_section(self):
            if self.idle:
                return self.idle.pop()
            self.join(turn)
        try:
            return turn.result()
        except BaseException:
            with cython.critical_section(self):
                for position in range(len(self.waiting)):
                    if self.waiting[position] is turn:
                        del self.waiting[position]
                        break
            if turn.is_open():
                self.give_back(turn.value)
            raise

    cdef int queue(self, object job) except -1:
        """Call `job.start()` when its turn comes. The job then owes an item."""
        with cython.critical_section(self):
            if not self.idle:
                self.join(job)
                return 0
            self.idle.pop()
        job.start()
        return 0

    cdef int give_back(self, object item) except -1:
        with cython.critical_section(self):
            if not self.waiting:
                self.idle.append(item)
                return 0
            waiter = self.take_first()
            if type(waiter) is Receipt:
                (<Receipt>waiter).set_result(item)
                return 0
        waiter.start()
        return 0


@cython.final
cdef class Backlog:
    """Counts the calls that wait under `max_queue`, in a time that does not grow with them."""

    def __cinit__(self):
        self.jobs, self.per_stream = {}, {}

    cdef int add(self, object job, object stream) except -1:
        with cython.critical_section(self):
            self.jobs[job] = stream
            if stream is not None:
                # A stream runs one call at a time.
                self.behind_own_stream += stream in self.per_stream
                self.per_stream[stream] = self.per_stream.get(stream, 0) + 1
        return 0

    cdef int discard(self, object job) except -1:
        with cython.critical_section(self):
            stream = self.jobs.pop(job, None)
            if stream is not None:
                if others := self.per_stream.pop(stream) - 1:
                    self.per_stream[stream] = others
                    self.behind_own_stream -= 1
        return 0

    cdef Py_ssize_t count_waiting(self, Py_ssize_t callers, Py_ssize_t runners) except -1:
        """Count the calls that could not run now, however quick the threads were to take them."""
        cdef Py_ssize_t calls
        with cython.critical_section(self):
            calls = len(self.jobs) + callers
            return calls - min(calls - self.behind_own_stream, runners)


class Future(StandardFuture):
    """A standard future, whose lock an interrupted caller cannot keep from the pool's threads."""

    def __init__(self):
        StandardFuture.__init__(self)
        self._end, self._on_end = Latch(), None
        StandardFuture.add_done_callback(self, _open_end)

    def result(self, timeout=None):
        wait_for(self, timeout)
        return unlocking(StandardFuture.result, (self,))

    def exception(self, timeout=None):
        wait_for(self, timeout)
        return unlocking(StandardFuture.exception, (self,))

    def add_done_callback(self, fn):
        unlocking(StandardFuture.add_done_callback, (self, fn))

    def cancel(self):
        return unlocking(StandardFuture.cancel, (self,))

    def cancelled(self):
        return unlocking(StandardFuture.cancelled, (self,))

    def running(self):
        return unlocking(StandardFuture.running, (self,))

    def done(self):
        return unlocking(StandardFuture.done, (self,))

    def __repr__(self):
        return unlocking(StandardFuture.__repr__, (self,))


def _open_end(future):
    on_end, future._on_end = future._on_end, None
    if on_end is not None:
        on_end()
    future._end.open()


cdef int wait_for(object future, object timeout) except -1:
    """Stands in for `Condition.wait`, which can turn Ctrl-C into a `RuntimeError`."""
    cdef double left = float("inf") if timeout is None else timeout
    cdef double deadline = monotonic() + left
    # An interrupted `cancel` may never open the latch.
    while not (<Latch>future._end).wait(max(left, 0)) and not future.done():
        left = deadline - monotonic()
        if not left > 0:
            raise concurrent.futures.TimeoutError()
    return 0


cdef object unlocking(object method, tuple arguments):
    """Call a standard method, and release the lock if an exception made it skip that."""
    try:
        return method(*arguments)
    except BaseException:
        try:
            arguments[0]._condition.release()
        except RuntimeError:
            pass  # This thread does not hold it.
        raise
