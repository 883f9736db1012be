"""A pool's interpreters and threads. They never keep the `Pool` alive.

This is compiled so that Ctrl-C can come only in a wait or in the model's call. No critical section
makes an object that the collector tracks, since a collection may stop the workers.
"""

cimport cython

from tflite_cy._interpreter.runner cimport ABSENT, Runner
from tflite_cy._interpreter.stream cimport Host, Stream
from tflite_cy._system.sync cimport tfcy_nanoseconds
from tflite_cy._runtime.thread_group cimport Latch, ThreadGroup

from ._futures cimport Backlog, Receipt, Turns

import atexit
import gc
import os
import weakref
from contextlib import suppress
from queue import SimpleQueue
from threading import get_ident
from time import monotonic

from tflite_cy._interpreter.stream import initial_state
from tflite_cy.errors import ClosedError, InvokeError, TFLiteError

from ._errors import PoolFull

# How long an exiting process waits for calls that cannot be cancelled.
cdef double EXIT_SECONDS = 2.0

cdef set all_workers = set()    # of weak references


@cython.final
cdef class Replicas:
    """The interpreters of one model. A call stays with those that accepted it.

    Attributes
    ----------
    refusal : str
        Why only streams may run, if so.
    """

    cdef readonly list runners
    cdef readonly str refusal
    cdef readonly dict input_shapes
    cdef public object initial      # a new stream's state, once it is known
    cdef public object start        # any other call's, or None for a reset
    cdef Turns turns
    cdef Py_ssize_t users           # guarded by the `Workers`
    cdef set batch_threads          # those that help a stream's batch, on any runner

    def __init__(self, list runners not None, str refusal not None):
        self.runners, self.refusal, self.turns = runners, refusal, Turns(runners)
        self.input_shapes, self.batch_threads = runners[0]._session.input_shapes(), set()
        for runner in runners:
            (<Runner?>runner)._session.worker_threads = self.batch_threads

    cpdef close(self):
        for runner in self.runners:
            runner._session.close()


@cython.final
cdef class Job:
    """A call for one of the pool's threads."""

    cdef object future
    cdef tuple call
    cdef Stream stream          # or None
    cdef Replicas replicas
    cdef object jobs
    cdef Backlog backlog        # or None

    def start(self):
        self.jobs.put(self)

    def drop(self):
        """A cancelled job waits for a thread, but no longer counts, so it must hold nothing."""
        self.backlog.discard(self)
        if type(self.future) is not Receipt:
            self.call = None

    cdef int leave_backlog(self) except -1:
        if self.backlog is not None:
            self.backlog.discard(self)
            if type(self.future) is Receipt:
                (<Receipt>self.future).on_cancel = None
        return 0


@cython.final
cdef class PoolHost(Host):
    """A stream's calls wait for their turn, and only then for a runner."""

    cdef Workers workers
    cdef Replicas replicas
    cdef Turns turns

    cdef Runner begin(self, bint runs):
        self.workers.check_may_wait()
        if runs:
            self.workers.admit(self.workers.callers, get_ident(), self.replicas)
            return self.workers.borrow(self.replicas, self.turns)
        if self.workers.is_inherited:
            self.workers.check_open()
        self.turns.borrow()
        return None

    cdef int end(self, Runner runner) except -1:
        self.turns.give_back(None)
        return 0 if runner is None else self.workers.give_back(self.replicas, runner)

    cdef int catch_up(self) except -1:
        return self.end(self.begin(False))


@cython.final
cdef class Workers:
    """Lends runners, first come first served, to callers and to its own threads alike."""

    cdef readonly str closed_reason
    cdef readonly double call_seconds
    cdef Replicas replicas
    cdef set retired            # replicas that still have calls to finish
    cdef Py_ssize_t max_queue   # 0 for no bound
    cdef Backlog backlog        # kept only with a bound
    cdef set callers            # threads in a call of their own
    cdef set serving            # the pool's threads that are in a job's call
    cdef set unfinished         # accepted jobs
    cdef set streams            # weak references to the open ones
    cdef object jobs
    cdef ThreadGroup threads
    cdef bint has_all_threads
    cdef bint is_inherited
    cdef bint is_ending
    cdef Latch freed
    cdef object pool_reference
    cdef object __weakref__

    def __init__(self, pool, Replicas replicas not None, Py_ssize_t max_queue):
        """They stop when `pool` is collected."""
        self.closed_reason, self.call_seconds = "", 1.0
        self.replicas, self.retired, self.max_queue = replicas, set(), max_queue
        self.callers, self.serving, self.streams = set(), set(), set()
        self.unfinished, self.jobs = set(), SimpleQueue()
        self.backlog = Backlog() if max_queue else None
        self.threads, self.freed = ThreadGroup("tflite_cy pool"), Latch()
        self.pool_reference = weakref.ref(pool, self.stop)
        all_workers.add(weakref.ref(self, all_workers.discard))

    cpdef Replicas current(self):
        with cython.critical_section(self):
            return self.replicas

    @property
    def waiting(self):
        return self.current().turns.waiting

    cpdef check_open(self):
        if self.closed_reason:
            raise ClosedError(self.closed_reason)

    cdef bint is_in_call(self) except -1:
        caller = get_ident()
        with cython.critical_section(self):
            return (
                caller in self.callers or caller in self.serving
                or caller in self.replicas.batch_threads
            )

    cpdef check_may_wait(self):
        if self.is_in_call() or self.threads.is_current():
            raise reentry_error()

    cdef Replicas admit(self, set group, object member, Replicas replicas):
        """Keep these replicas, or else the current ones, until `member` is dismissed."""
        with cython.critical_section(self):
            if not self.closed_reason:
                replicas = self.replicas if replicas is None else replicas
                group.add(member)
                replicas.users += 1
                return replicas
        raise ClosedError(self.closed_reason)

    cdef int dismiss(self, set group, object member, Replicas replicas) except -1:
        with cython.critical_section(self):
            group.discard(member)
            replicas.users -= 1
        if self.retired:
            self.close_if_spent(replicas)
        return self.free_if_idle()

    cdef int close_if_spent(self, Replicas replicas) except -1:
        with cython.critical_section(self):
            if replicas.users or replicas not in self.retired:
                return 0
            self.retired.discard(replicas)
        replicas.close()
        return 0

    cdef Runner borrow(self, Replicas replicas, Turns first):
        """Wait as a caller who was admitted, for the turn in `first` and then for a runner."""
        cdef bint has_turn = False
        try:
            if first is not None:
                first.borrow()
                has_turn = True
            return replicas.turns.borrow()
        except BaseException:
            if has_turn:
                first.give_back(None)
            self.dismiss(self.callers, get_ident(), replicas)
            raise

    cdef int give_back(self, Replicas replicas, Runner runner) except -1:
        replicas.turns.give_back(runner)
        return self.dismiss(self.callers, get_ident(), replicas)

    def perform(self, call):
        """Do a call on this thread."""
        if self.is_in_call():
            raise reentry_error()
        cdef Replicas replicas = self.admit(self.callers, get_ident(), None)
        cdef Runner runner = self.borrow(replicas, None)
        try:
            return self.call_on(runner, replicas, <tuple>call, None)
        finally:
            self.give_back(replicas, runner)

    cdef object call_on(self, Runner runner, Replicas replicas, tuple call, Stream stream):
        cdef tuple arrays = call[0]
        _, real, mean, std, out = call
        array, more = arrays[0] if arrays else ABSENT, arrays[1:]
        began = tfcy_nanoseconds()
        if stream is not None:
            return stream.call_on(runner, array, more, out, real, mean, std)
        if replicas.refusal:
            raise ValueError(replicas.refusal)
        if runner._session.is_stateful:
            restart(runner, replicas.start)
        result = runner.call(array, more, out, real, mean, std)
        self.call_seconds = (tfcy_nanoseconds() - began) / 1e9
        return result

    def submit(self, future, call, Stream stream=None):
        """Queue a call. With too many waiting, refuse one whose future is no `Receipt`."""
        cdef Job job = Job()
        cdef PoolHost host = None if stream is None else stream.open_host()
        job.future, job.call, job.stream, job.jobs = future, tuple(call), stream, self.jobs
        self.check_open()
        if not self.has_all_threads:
            self.threads.locked(self._start_threads)
        if self.max_queue and type(future) is not Receipt:
            self.threads.locked(self._accept_if_room, job, host)
        else:
            self.accept(job, host)
        return future

    cdef int accept(self, Job job, PoolHost host) except -1:
        job.replicas = self.admit(self.unfinished, job, None if host is None else host.replicas)
        if self.backlog is not None:
            job.backlog = self.backlog
            self.backlog.add(job, job.stream)
            if type(job.future) is Receipt:
                (<Receipt>job.future).on_cancel = job.drop
            else:
                job.future._on_end = job.drop
        if host is None:
            self.jobs.put(job)
        else:
            host.turns.queue(job)
        return 0

    def _accept_if_room(self, Job job, PoolHost host):
        runners = len(self.current().runners)
        if self.backlog.count_waiting(len(self.callers), runners) >= self.max_queue:
            raise PoolFull(f"the pool's queue is full: max_queue is {self.max_queue}")
        self.accept(job, host)

    def open_stream(self, kind, state):
        """Give a new stream of the class `kind`, which bars a `switch` until it is forgotten."""
        cdef PoolHost host = PoolHost()
        cdef Replicas replicas = self.current()
        self.check_open()
        if replicas.initial is None:
            self.find_initial_state()
        host.workers, host.replicas, host.turns = self, replicas, Turns([None])
        host.builder = replicas.runners[0]._session.builder
        if replicas.initial is not None:
            stream = kind._on(host, replicas.initial, state)
            reference = weakref.ref(stream, self.streams.discard)
            hash(reference)  # `discard` needs it, and it cannot be found once the stream is gone.
            with cython.critical_section(self):
                if self.replicas is replicas:
                    self.streams.add(reference)
                    return stream
        # A reload came between.
        return self.open_stream(kind, state)

    def forget_stream(self, stream):
        self.streams.discard(weakref.ref(stream))

    cdef int find_initial_state(self) except -1:
        self.check_may_wait()
        cdef Replicas replicas = self.admit(self.callers, get_ident(), None)
        cdef Runner runner = self.borrow(replicas, None)
        try:
            replicas.initial = initial_state(runner, replicas.input_shapes)
        finally:
            self.give_back(replicas, runner)
        return 0

    def check_may_switch(self):
        self.check_open()
        if self.streams:
            gc.collect()  # An error's traceback can hold a stream that nobody can close any more.
        if count := len(self.streams):
            raise InvokeError(
                f"a pool cannot be reloaded while streams are open, and it has {count}: their "
                "state is of the old model. Close them first."
            )

    def switch(self, Replicas replicas not None):
        """Give new calls to `replicas`. The old ones are freed after their last call."""
        cdef Replicas old = None
        while old is None:
            self.check_may_switch()
            with cython.critical_section(self):
                if not (self.closed_reason or self.streams):
                    old, self.replicas = self.replicas, replicas
                    self.retired.add(old)
        self.close_if_spent(old)

    def _start_threads(self):
        self.threads.start([self._serve] * (len(self.current().runners) - len(self.threads)))
        self.has_all_threads = True

    def _serve(self):
        cdef Job job
        while not self.is_inherited and (job := self.jobs.get()) is not None:
            try:
                self.complete(job)
            except BaseException:
                pass  # A future's callback may raise even SystemExit, which must not cost a thread.
            job.leave_backlog()
            if job.stream is not None:
                job.stream.host.end(None)
            self.dismiss(self.unfinished, job, job.replicas)
            job = None
        self.jobs.put(None)

    cdef int complete(self, Job job) except -1:
        if job.future.set_running_or_notify_cancel():
            try:
                result = self.result_of(job)
            except BaseException as error:
                job.future.set_exception(error)
            else:
                job.future.set_result(result)
        return 0

    cdef object result_of(self, Job job):
        cdef Runner runner = job.replicas.turns.borrow()
        thread = get_ident()
        try:
            self.serving.add(thread)
            return self.call_on(runner, job.replicas, job.call, job.stream)
        finally:
            # Before its result shows, so that whoever sees that finds room.
            job.leave_backlog()
            self.serving.discard(thread)
            job.replicas.turns.give_back(runner)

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
        self.current().close()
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
        for job in self.unfinished.copy():
            (<Job>job).future.cancel()
        for replicas in (self.current(), *self.retired.copy()):
            for runner in replicas.runners:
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
        for replicas in (self.replicas, *self.retired):
            (<Replicas>replicas).turns.waiting.clear()
        self.jobs = SimpleQueue()
        while self.unfinished:
            future = (<Job>self.unfinished.pop()).future
            # A Future starts afresh, with a new lock and none of the parent's callbacks.
            future.__init__()
            future.set_exception(ClosedError(self.closed_reason))
        return 0


cdef int restart(Runner runner, object start) except -1:
    runner._session.enter()
    try:
        runner._session.start_from(runner._graph, start)
    finally:
        runner._session.leave()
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
