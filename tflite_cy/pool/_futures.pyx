"""What holds the result of a queued call. Ctrl-C cannot leave either kind locked."""

cimport cython

import concurrent.futures
from time import monotonic

from tflite_cy.errors import ClosedError

cdef object StandardFuture = concurrent.futures.Future


@cython.final
cdef class Receipt(Latch):
    """The part of a `Future` that `Pool.map` needs. The benchmarks time it against a real one."""

    def cancel(self):
        self.is_cancelled = True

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


class Future(StandardFuture):
    """A standard future, whose lock an interrupted caller cannot keep from the pool's threads."""

    def __init__(self):
        StandardFuture.__init__(self)
        self._end = Latch()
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
