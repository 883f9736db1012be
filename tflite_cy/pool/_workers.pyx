"""A pool's interpreters and threads. They never keep the `Pool` alive.

This is compiled so that Ctrl-C can come only in a wait or in the model's call. No critical section
makes an object that the collector tracks, since a collection may stop the workers.
"""

cimport cython

from tflite_cy._library.sync cimport tfcy_nanoseconds
from tflite_cy._runtime.thread_group cimport Latch, ThreadGroup

from ._futures cimport Receipt

import atexit
import os
import weakref
from contextlib import suppress
from queue import SimpleQueue
from threading import get_ident
from time import monotonic

from tflite_cy._session.session import Session
from tflite_cy.errors import ClosedError, InvokeError, TFLiteError

# How long an exiting process waits for calls that cannot be cancelled.
cdef double EXIT_SECONDS = 2.0

cdef set all_workers = set()    # of weak references


@cython.final
cdef class Workers:
    """Lends runners, first come first served, to callers and to its own threads alike."""

    cdef readonly str closed_reason
    cdef readonly double call_seconds
    cdef list runners
    cdef list idle
    cdef readonly list waiting  # a Receipt for each caller that has no runner yet
    cdef set callers            # thread identifiers
    cdef set unfinished         # the futures of accepted jobs
    cdef object jobs
    cdef ThreadGroup threads
    cdef bint has_all_threads
    cdef bint is_inherited
    cdef bint is_ending
    cdef Latch freed
    cdef object pool_reference
    cdef object __weakref__

    def __init__(self, pool, list runners not None):
        """They stop when `pool` is collected."""
        self.closed_reason, self.call_seconds = "", 1.0
        self.runners, self.idle, self.waiting = runners, runners.copy(), []
        self.callers, self.unfinished, self.jobs = set(), set(), SimpleQueue()
        self.threads, self.freed = ThreadGroup("tflite_cy pool"), Latch()
        self.pool_reference = weakref.ref(pool, self.stop)
        all_workers.add(weakref.ref(self, all_workers.discard))

    cpdef check_open(self):
        if self.closed_reason:
            raise ClosedError(self.closed_reason)

    cdef bint is_in_call(self) except -1:
        caller = get_ident()
        with cython.critical_section(self):
            return caller in self.callers

    def check_may_wait(self):
        if self.is_in_call() or self.threads.is_current():
            raise reentry_error()

    cdef int admit(self, set group, object member, bint is_accepted) except -1:
        """Keep the runners until `member` is dismissed."""
        with cython.critical_section(self):
            if is_accepted or not self.closed_reason:
                group.add(member)
                return 0
        raise ClosedError(self.closed_reason)

    cdef int dismiss(self, set group, object member) except -1:
        with cython.critical_section(self):
            group.discard(member)
        return self.free_if_idle()

    cpdef object perform(self, call, bint is_accepted=False):
        """Do a call on this thread. One that `is_accepted` still runs after `stop`."""
        if self.is_in_call():
            raise reentry_error()
        arrays, real, mean, std, out = call
        caller, runner = get_ident(), None
        self.admit(self.callers, caller, is_accepted)
        try:
            runner = self.borrow()
            began = tfcy_nanoseconds()
            if runner._session.is_stateful:
                runner._session.locked(Session.reset)
            if real:
                result = runner.predict(*arrays, out=out, mean=mean, std=std)
            else:
                result = runner.run(*arrays, out=out)
            self.call_seconds = (tfcy_nanoseconds() - began) / 1e9
            return result
        finally:
            if runner is not None:
                self.give_back(runner)
            self.dismiss(self.callers, caller)

    cdef object borrow(self):
        cdef Receipt turn
        with cython.critical_section(self):
            if self.idle:
                return self.idle.pop()
        turn = Receipt()
        with cython.critical_section(self):
            if self.idle:
                return self.idle.pop()
            self.waiting.append(turn)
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

    cdef int give_back(self, object runner) except -1:
        with cython.critical_section(self):
            if self.waiting:
                (<Receipt>self.waiting.pop(0)).set_result(runner)
            else:
                self.idle.append(runner)
        return 0

    def submit(self, future, call):
        if not self.has_all_threads:
            self.check_open()
            self.threads.locked(self._start_threads)
        job = future, call
        self.admit(self.unfinished, future, False)
        self.jobs.put(job)
        return future

    def _start_threads(self):
        self.threads.start([self._serve] * (len(self.runners) - len(self.threads)))
        self.has_all_threads = True

    def _serve(self):
        while not self.is_inherited and (job := self.jobs.get()) is not None:
            future, call = job
            try:
                self.complete(future, call)
            except BaseException:
                pass  # A future's callback may raise even SystemExit, which must not cost a thread.
            self.dismiss(self.unfinished, future)
            job = future = call = None
        self.jobs.put(None)

    cdef int complete(self, future, call) except -1:
        if future.set_running_or_notify_cancel():
            try:
                result = self.perform(call, True)
            except BaseException as error:
                future.set_exception(error)
            else:
                future.set_result(result)
        return 0

    def stop(self, pool_reference=None):
        """Refuse new calls. Whoever ends the last accepted one frees the runners."""
        self.pool_reference = None
        with cython.critical_section(self):
            self.closed_reason = self.closed_reason or "the pool is closed"
        self.free_if_idle()

    cdef int free_if_idle(self) except -1:
        with cython.critical_section(self):
            if not self.closed_reason or self.callers or self.unfinished or self.is_ending:
                return 0
            self.is_ending = True
        self.jobs.put(None)
        for runner in self.runners:
            runner._session.close()
        self.freed.open()
        return 0

    def close(self):
        self.stop()
        if not (self.is_inherited or self.is_in_call() or self.threads.is_current()):
            while not self.freed.wait():
                pass
            self.threads.join()

    cdef int abort(self) except -1:
        """Stop, and drop the work that remains."""
        self.stop()
        for future in self.unfinished.copy():
            future.cancel()
        for runner in self.runners:
            with suppress(TFLiteError):
                runner._session.cancel()
        return 0

    cdef int fail_after_fork(self) except -1:
        """In a forked child, fail what the vanished threads owe. They may hold any lock."""
        self.is_inherited = self.is_ending = True
        self.closed_reason = (
            "a pool does not survive fork(). Create one in the child process, or start processes "
            "with the 'spawn' method."
        )
        self.waiting.clear()
        self.jobs = SimpleQueue()
        while self.unfinished:
            future = self.unfinished.pop()
            # A Future starts afresh, with a new lock and none of the parent's callbacks.
            future.__init__()
            future.set_exception(ClosedError(self.closed_reason))
        return 0


cdef object reentry_error():
    return InvokeError(
        "a pool cannot wait for itself from inside one of its own calls. Use submit() there."
    )


cdef list living_workers():
    cdef Workers workers
    return [
        workers for workers in [reference() for reference in all_workers.copy()]
        if workers is not None and not workers.is_inherited
    ]


@atexit.register
def _abort_all():
    """Get the threads out of the runtime before the process tears it down."""
    cdef Workers workers
    living, deadline = living_workers(), monotonic() + EXIT_SECONDS
    while living and monotonic() < deadline:
        # Repeated, because the runtime forgets a cancel that comes just before an invoke.
        for workers in living:
            workers.abort()
        workers.freed.wait(0.02)
        living = [workers for workers in living if not workers.freed.is_open()]


def _fail_all_after_fork():
    cdef Workers workers
    for workers in living_workers():
        workers.fail_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_fail_all_after_fork)
