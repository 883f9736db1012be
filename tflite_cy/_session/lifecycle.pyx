"""What any thread may do to a session at any time: wait for its lock, cancel it, close it, or fork.

`Session` adds all that is done with the lock in hand.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from tflite_cy._system.sync cimport (
    tfcy_add,
    tfcy_claim,
    tfcy_load,
    tfcy_lock_destroy,
    tfcy_lock_init,
    tfcy_lock_release,
    tfcy_lock_try,
    tfcy_lock_wait,
    tfcy_swap,
    tfcy_thread,
)
from tflite_cy._runtime.interpreter cimport fork_count

import os
from sys import is_finalizing

from tflite_cy.errors import ClosedError, InvokeError

# The session that each blocked thread is waiting for.
cdef dict awaited = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=awaited.clear)


@cython.final
@cython.no_gc
cdef class Generation:
    """The time between two plannings of tensor memory. A handle belongs to one."""


@cython.no_gc_clear
cdef class Lifecycle:
    def __cinit__(self):
        if not tfcy_lock_init(&self.lock):
            raise MemoryError()
        self.forks_seen = fork_count
        self.closed_reason = "the interpreter is closed"
        self.generation = Generation.__new__(Generation)
        self.helpers, self.worker_threads = [], set()

    def __dealloc__(self):
        if self.forks_seen == fork_count:
            tfcy_lock_destroy(&self.lock)

    @property
    def is_closed(self):
        return tfcy_load(&self.closed) != 0

    cpdef Generation current_generation(self):
        with cython.critical_section(self):
            return self.generation

    cdef int enter_slowly(self) except -1:
        if self.forks_seen != fork_count:
            self.notice_fork()
        if not tfcy_lock_try(&self.lock):
            self.wait()
        if tfcy_load(&self.closed):
            tfcy_lock_release(&self.lock)
            self.free_if_idle()
            raise ClosedError(self.closed_reason)
        return 0

    cdef int wait(self) except -1:
        cdef bint acquired = False
        thread = <size_t>tfcy_thread()
        if thread in self.holders() and not tfcy_load(&self.closed):
            raise InvokeError(
                "the interpreter was used from inside one of its own calls. A callback may call "
                "only close() and cancel()."
            )
        tfcy_add(&self.lock.waiters, 1)
        try:
            while not acquired:
                awaited[thread] = self
                if tfcy_load(&self.closed):
                    raise ClosedError(self.closed_reason)
                with nogil:
                    acquired = tfcy_lock_wait(&self.lock)
                if not acquired:
                    PyErr_CheckSignals()
                    if is_finalizing():
                        raise ClosedError("Python is exiting while a daemon thread holds the lock")
                    if self.waits_for(thread):
                        raise InvokeError(
                            "callbacks of two interpreters are calling each other from two "
                            "threads, and would wait for ever"
                        )
        finally:
            awaited.pop(thread, None)
            tfcy_add(&self.lock.waiters, -1)
        return 0

    cdef set holders(self):
        """The threads inside the running call: the lock's owner, and its batch's workers."""
        return self.worker_threads | {<size_t>tfcy_load(&self.lock.owner)}

    cdef bint waits_for(self, object thread) except -1:
        """Whether the running call is stuck behind a lock that `thread` holds."""
        cdef Lifecycle session
        reached = [self]
        for session in reached:
            if thread in session.holders():
                return True
            reached += {awaited.get(holder) for holder in session.holders()} - {None, *reached}
        return False

    cdef int notice_fork(self) except -1:
        """Only the forking thread lives on in a child: no pool thread, no other lock holder."""
        with cython.critical_section(self):
            if self.forks_seen == fork_count:
                return 0
            owner = tfcy_load(&self.lock.owner)
            was_in_call = owner != 0
            # A vanished thread may hold the old locks, so they are left behind.
            if not tfcy_lock_init(&self.lock):
                raise MemoryError()
            if was_in_call:
                # Whoever was in that call still uses the memory, or left it half changed.
                self.lock.owner = owner
            self.forks_seen = fork_count
            self.helpers, self.stream_runner = [], None
        if self.native is not None and (was_in_call or not self.native.survives_fork):
            reason = "was in a call" if was_in_call else "has threads or a plugin"
            self.closed_reason = (
                f"this interpreter {reason}, and so did not survive fork(). Create one in the "
                "child process, or start processes with the 'spawn' method."
            )
            tfcy_swap(&self.closed, 1)
            self.advance("fork()")
        return 0

    def check_not_forked(self):
        """Stop a call whose callback forked, in the child: its other threads are gone."""
        if self.forks_seen != fork_count:
            self.notice_fork()
            raise ClosedError(self.closed_reason)

    def close(self):
        self.notice_fork()
        if not tfcy_swap(&self.closed, 1):
            self.advance("close()")
        self.free_if_idle()

    cdef void free_if_idle(self) noexcept:
        if not tfcy_claim(&self.lock.owner, tfcy_thread()):
            return
        with cython.critical_section(self):
            native, self.native = self.native, None
        self.drop_helpers()
        self.release_memory()
        del native
        tfcy_lock_release(&self.lock)

    cdef void release_memory(self) noexcept:
        """Let go of all else that holds native memory."""

    cdef int drop_helpers(self) except -1:
        with cython.critical_section(self):
            helpers, self.helpers = self.helpers, []
            runner, self.stream_runner = self.stream_runner, None
        del helpers, runner
        return 0

    def cancel(self):
        cdef NativeInterpreter native
        with cython.critical_section(self):
            native, helpers, runner = self.native, tuple(self.helpers), self.stream_runner
        if native is None:
            return
        native.library.require("cancellation")
        tfcy_swap(&self.stop_request, CANCELLED)
        # The runtime forgets a cancel that comes before an invoke, and so does a batch.
        native.api.InterpreterCancel(native.interpreter)
        for helper in helpers if runner is None else (*helpers, runner._session):
            helper.cancel()

    def abandon_loop(self):
        """Make every worker of a batch stop at its next row."""
        tfcy_claim(&self.stop_request, ABANDONED)

    cdef int advance(self, str call) except -1:
        cdef Generation successor = Generation.__new__(Generation)
        with cython.critical_section(self):
            successor.number = self.generation.number + 1
            self.generation.ended_by = call
            tfcy_swap(&self.generation.has_ended, 1)
            if tfcy_load(&self.closed):
                successor.ended_by, successor.has_ended = call, 1
            self.generation = successor
        return 0
