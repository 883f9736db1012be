"""Waiting for what another thread does, in ways that hold however busy the machine is."""

import contextlib
import sys
import threading
import time
from pathlib import Path

from support.batches import PATIENCE


def ever(attempt):
    """Repeat `attempt` with no pause until it gives something true. Say whether it did."""
    deadline = time.monotonic() + PATIENCE
    while not attempt():
        if time.monotonic() > deadline:
            return False
    return True


def wait_until(condition):
    """Poll, and let other threads run meanwhile."""
    assert ever(lambda: condition() or time.sleep(0.001)), "the condition never held"


@contextlib.contextmanager
def no_preemption():
    """A thread now gets the GIL only when another gives it up."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)


def is_blocked(thread):
    """Whether another thread is in a wait, or has ended. Ask under `no_preemption`.

    That the caller runs at all then shows that the thread gave up the GIL. Linux also says whether
    it sleeps, which is the only sign where there is no GIL.
    """
    try:
        status = Path(f"/proc/self/task/{thread.native_id}/stat").read_text()
    except OSError:
        return True
    return status.rpartition(")")[2].split()[0] == "S"


@contextlib.contextmanager
def once_blocked(action):
    """Call `action` on another thread, as soon as the body of the `with` is in a wait."""
    caller, has_entered = threading.current_thread(), False

    def watch():
        wait_until(lambda: has_entered and is_blocked(caller))
        action()

    with no_preemption():
        watcher = threading.Thread(target=watch)
        watcher.start()
        has_entered = True
        try:
            yield
        finally:
            watcher.join()


def submit_blocked(executor, call, *arguments):
    """As `executor.submit`, but it returns only once the call is in a wait."""
    callers = []

    def enter():
        callers.append(threading.current_thread())
        return call(*arguments)

    with no_preemption():
        future = executor.submit(enter)
        wait_until(lambda: callers and is_blocked(callers[0]))
    assert not future.done(), "the call did not wait"
    return future
