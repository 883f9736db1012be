"""Starts threads and waits for them, in ways that Ctrl-C cannot leave half done.

A signal's exception can come between any two bytecodes of the main thread, even inside
`threading`, which then keeps its locks. Compiled code gets one only where it waits or calls Python.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from tflite_cy._system.sync cimport tfcy_load, tfcy_swap

from .interpreter cimport fork_count

import _thread
import threading
from contextvars import copy_context

# Waits wake this often, because a Ctrl-C that lands just before one does not interrupt it.
cdef double SIGNAL_SECONDS = 0.1


cdef class Latch:
    """An event that is set once."""

    def __cinit__(self):
        self.lock = _thread.allocate_lock()
        self.lock.acquire()

    cpdef bint is_open(self) noexcept:
        return tfcy_load(&self.opened) != 0

    cpdef open(self):
        if not tfcy_swap(&self.opened, 1):
            self.lock.release()

    cpdef bint wait(self, double seconds=1.0) except -1:
        """Say whether it is open. It may give up early, so call it in a loop."""
        lock = self.lock
        if self.is_open():
            return True
        if lock.acquire(True, min(seconds, SIGNAL_SECONDS)):
            lock.release()
        else:
            PyErr_CheckSignals()
        return self.is_open()


@cython.final
cdef class ThreadGroup:
    """Daemon threads. In a forked child they count as ended."""

    def __init__(self, str name not None):
        self.name, self.forks_at_birth = name, fork_count
        self.lock, self.threads, self.unjoined = _thread.RLock(), [], {}

    def __len__(self):
        return len(self.threads)

    def is_current(self):
        """Whether the calling thread is one of these."""
        ident = _thread.get_ident()
        return any([thread.ident == ident and not end.is_open() for thread, end in self.threads])

    def locked(self, function, *arguments):
        """Give `function(*arguments)`, called with the group's lock."""
        with self.lock:
            return function(*arguments)

    def start(self, list functions not None):
        """Call each on a new thread. Those that started before a failure stay in the group."""
        if not functions:
            return
        launched, errors = Latch(), []
        # `Thread.start` is Python code, so it runs on a thread that gets no signals.
        _thread.start_new_thread(copy_context().run, (self._launch, functions, launched, errors))
        self.wait_through_signals([launched])
        if errors:
            raise errors.pop()

    def _launch(self, list functions, Latch launched, list errors):
        try:
            for function in functions:
                end = Latch()
                thread = threading.Thread(None, _run, self.name, (function, end), daemon=True)
                # Listed first, since the function may ask `is_current` at once.
                self.threads.append((thread, end))
                try:
                    thread.start()
                except BaseException:
                    self.threads.remove((thread, end))
                    end.open()
                    raise
                self.unjoined[thread] = True
        except BaseException as error:
            errors.append(error)
        finally:
            launched.open()

    def wait(self, double seconds):
        """Wait a little for the functions, and say whether all have ended."""
        for _, end in self.threads:
            if self.forks_at_birth == fork_count and not end.wait(seconds):
                return False
        return True

    def join(self):
        """Wait for every function to end. A signal's exception is raised only after that."""
        threads = self.threads.copy()
        self.wait_through_signals([end for _, end in threads])
        for thread, _ in threads:
            # Only once each: an interrupted `Thread.join` can keep its lock, and hang the next.
            if self.unjoined.pop(thread, False):
                thread.join()

    def run(self, list functions not None, meanwhile, stop):
        """Start `functions` and call `meanwhile`. However that ends, call `stop` and join.

        `stop` must be compiled, or Ctrl-C could skip it.
        """
        try:
            self.start(functions)
            meanwhile()
        finally:
            stop()
            self.join()

    cdef int wait_through_signals(self, list latches) except -1:
        cdef Latch latch
        cdef list errors = []
        for latch in latches:
            while not latch.is_open() and self.forks_at_birth == fork_count:
                try:
                    latch.wait()
                except BaseException as error:
                    errors[:] = [error]
        if errors:
            raise errors.pop()
        return 0


def _run(function, Latch end):
    try:
        function()
    finally:
        end.open()
