"""A pool's interpreters and threads. They never refer to the `Pool`, so it can be collected."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from tflite_cy.errors import ClosedError, InvokeError, TFLiteError

if TYPE_CHECKING:
    from tflite_cy._interpreter.interpreter import Interpreter
    from tflite_cy._interpreter.runner import Runner

    Promise: TypeAlias = "Future[Any] | Receipt"

_P = TypeVar("_P", bound="Promise")

# How long an exiting process waits for calls that cannot be cancelled.
_EXIT_SECONDS = 2.0
# Waits wake this often, because a Ctrl-C that lands just before one does not interrupt it.
_SIGNAL_SECONDS = 0.1

_all_workers: weakref.WeakValueDictionary[int, Workers] = weakref.WeakValueDictionary()


class Call(NamedTuple):
    """One `run`, or one `predict` if `real`."""

    arrays: tuple[Any, ...]
    real: bool
    mean: Any = None
    std: Any = None
    out: Any = None


class Receipt:
    """The part of a `Future` that `Pool.map` needs. The benchmarks time it against a real one."""

    __slots__ = ("_error", "_is_cancelled", "_latch", "_value", "is_done")

    def __init__(self) -> None:
        self.is_done = self._is_cancelled = False
        self._error: BaseException | None = None
        self._latch = threading.Lock()
        self._latch.acquire()

    def cancel(self) -> bool:
        self._is_cancelled = True
        return True

    def set_running_or_notify_cancel(self) -> bool:
        if self._is_cancelled:
            self.set_exception(ClosedError("the pool is closed"))
        return not self.is_done

    def set_result(self, value: Any) -> None:
        self._value, self.is_done = value, True
        self._latch.release()

    def set_exception(self, error: BaseException) -> None:
        self._error = error
        self.set_result(None)

    def wait(self, timeout: float) -> None:
        if not self.is_done:
            self._latch.acquire(timeout=timeout)

    def result(self) -> Any:
        while not self.is_done:
            self.wait(_SIGNAL_SECONDS)
        if self._error is None:
            return self._value
        try:
            raise self._error
        finally:
            self._error = None  # Its traceback holds this frame.


class _Worker(NamedTuple):
    interpreter: Interpreter
    runner: Runner


class Workers:
    """Lends interpreters, first come first served, to callers and to its own threads alike."""

    def __init__(self, signature: str | None, resets: bool) -> None:
        self.signature, self.resets = signature, resets
        self.closed_reason = ""
        self.call_seconds = 1.0
        self.folder: str | None = None
        self.is_inherited = False
        # Re-entrant, since the collector or a signal handler may stop the workers at any point.
        self.lock = threading.RLock()
        self.members: list[_Worker] = []
        self.idle: list[_Worker] = []
        # Callers go by their thread identifiers.
        self.callers: set[int] = set()
        self.lent: dict[int, _Worker] = {}
        self.waiting: deque[tuple[int, SimpleQueue[None]]] = deque()
        self.threads: list[threading.Thread] = []
        self.ended = 0
        self.jobs: SimpleQueue[tuple[Promise, Call] | None] = SimpleQueue()
        self.unfinished: set[Promise] = set()
        self.freed = threading.Event()
        _all_workers[id(self)] = self

    def fill(self, interpreters: list[Interpreter]) -> None:
        key = self.signature
        self.members = [
            _Worker(net, net if key is None else net.signature(key)) for net in interpreters
        ]
        self.idle = self.members.copy()

    def make_folder(self) -> str:
        """Make a private folder that lasts as long as the interpreters."""
        import shutil
        import tempfile
        from multiprocessing.util import Finalize

        self.folder = tempfile.mkdtemp(prefix="tflite_cy-")
        # A child of multiprocessing skips atexit but runs these, each only in its own process.
        Finalize(self, shutil.rmtree, (self.folder, True), exitpriority=0)
        return self.folder

    def remove_folder(self) -> None:
        if self.folder is not None:
            import shutil

            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder = None

    def check_open(self) -> None:
        if self.closed_reason:
            raise ClosedError(self.closed_reason)

    def is_in_callback(self) -> bool:
        return threading.get_ident() in self.callers or threading.current_thread() in self.threads

    def check_may_wait(self) -> None:
        if self.is_in_callback():
            raise _reentry()

    def perform(self, call: Call, is_accepted: bool = False) -> Any:
        """Do a call on this thread. One that `is_accepted` still runs after `stop`."""
        caller = threading.get_ident()
        if caller in self.callers:
            raise _reentry()
        try:
            self.callers.add(caller)
            if not is_accepted:
                self.check_open()
            interpreter, runner = self.borrow(caller)
            began = time.perf_counter()
            if self.resets:
                interpreter.reset()
            arrays, real, mean, std, out = call
            if real:
                result = runner.predict(*arrays, out=out, mean=mean, std=std)
            else:
                result = runner.run(*arrays, out=out)
            self.call_seconds = time.perf_counter() - began
            return result
        finally:
            self.give_back(caller)

    def borrow(self, caller: int) -> _Worker:
        with self.lock:
            if self.idle:
                self.lent[caller] = worker = self.idle.pop()
                return worker
            turn: SimpleQueue[None] = SimpleQueue()
            self.waiting.append((caller, turn))
        while caller not in self.lent:
            with suppress(Empty):
                turn.get(timeout=_SIGNAL_SECONDS)
        return self.lent[caller]

    def give_back(self, caller: int) -> None:
        """Undo as much of `borrow` as happened, since Ctrl-C may have cut it short."""
        with self.lock:
            worker = self.lent.pop(caller, None)
            if worker is None:
                self.waiting = deque(entry for entry in self.waiting if entry[0] != caller)
            elif self.waiting:
                successor, turn = self.waiting.popleft()
                self.lent[successor] = worker
                turn.put(None)
            else:
                self.idle.append(worker)
        self.callers.discard(caller)
        if self.closed_reason:
            self.free_if_idle()

    def submit(self, future: _P, call: Call) -> _P:
        self.check_open()
        if len(self.threads) < len(self.members):
            self.start_threads()
        self.unfinished.add(future)
        self.jobs.put((future, call))
        # If the workers stopped meanwhile, the job may be behind the mark that ends the threads.
        if self.closed_reason and future.cancel():
            self.unfinished.discard(future)
            self.check_open()
        return future

    def start_threads(self) -> None:
        with self.lock:
            while len(self.threads) < len(self.members) and not self.closed_reason:
                thread = threading.Thread(target=self.serve, name="tflite_cy pool", daemon=True)
                self.threads.append(thread)
                try:
                    thread.start()
                except RuntimeError:
                    self.threads.pop()
                    raise

    def serve(self) -> None:
        while not self.is_inherited and (job := self.jobs.get()) is not None:
            # A future's callback may raise even SystemExit, which must not cost a worker.
            with suppress(BaseException):
                self.complete(*job)
            self.unfinished.discard(job[0])
            del job
        self.jobs.put(None)
        with self.lock:
            self.ended += 1
        self.free_if_idle()

    def complete(self, future: Promise, call: Call) -> None:
        if future.set_running_or_notify_cancel():
            try:
                result = self.perform(call, is_accepted=True)
            except BaseException as error:
                future.set_exception(error)
                del future  # The traceback holds this frame.
            else:
                future.set_result(result)

    def stop(self) -> None:
        """Refuse new calls. Whoever ends the last accepted one frees the interpreters."""
        if not self.closed_reason:
            self.closed_reason = "the pool is closed"
            self.jobs.put(None)
        self.free_if_idle()

    def free_if_idle(self) -> None:
        with self.lock:
            if self.is_inherited or self.callers or self.ended < len(self.threads):
                return
            for worker in self.members:
                worker.interpreter.close()
            self.remove_folder()
            if not self.freed.is_set():
                self.freed.set()

    def join(self) -> None:
        if not self.is_inherited and not self.is_in_callback():
            while not self.freed.wait(_SIGNAL_SECONDS):
                pass
            for thread in self.threads:
                thread.join()

    def abort(self) -> None:
        """Stop, and drop the work that remains."""
        self.stop()
        for future in self.unfinished.copy():
            future.cancel()
        for worker in self.members:
            with suppress(TFLiteError):
                worker.interpreter.cancel()

    def fail_after_fork(self) -> None:
        """In a forked child, fail what the vanished threads owe. They may hold any lock."""
        self.is_inherited, self.folder, self.lock = True, None, threading.RLock()
        self.closed_reason = (
            "a pool does not survive fork(). Create one in the child process, or start processes "
            "with the 'spawn' method."
        )
        self.waiting.clear()
        self.jobs = SimpleQueue()
        while self.unfinished:
            future = self.unfinished.pop()
            # It starts afresh, with a new lock and none of the parent's callbacks.
            future.__init__()  # type: ignore[misc]
            future.set_exception(ClosedError(self.closed_reason))


def _reentry() -> InvokeError:
    return InvokeError(
        "a pool cannot wait for itself from inside one of its own calls. Use submit() there."
    )


def _living_workers() -> list[Workers]:
    return [
        workers
        for ref in _all_workers.valuerefs()
        if (workers := ref()) and not workers.is_inherited
    ]


@atexit.register
def _abort_all() -> None:
    """Get the threads out of the runtime before the process tears it down."""
    living, deadline = _living_workers(), time.monotonic() + _EXIT_SECONDS
    while living and time.monotonic() < deadline:
        # Repeated, because the runtime forgets a cancel that comes just before an invoke.
        for workers in living:
            workers.abort()
        living[0].freed.wait(0.02)
        living = [workers for workers in living if not workers.freed.is_set()]
    for workers in living:
        workers.remove_folder()


def _fail_all_after_fork() -> None:
    for workers in _living_workers():
        workers.fail_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_fail_all_after_fork)
