"""Ctrl-C at seeded random moments, or at a chosen one."""

import faulthandler
import itertools
import random
import signal
import sys

from support.isolation import PATIENCE
from support.processes import LONG


class CtrlC:
    """Interrupts calls until enough have been hit. It takes SIGALRM, so isolate the test."""

    def __init__(self, hits=300, presses=1):
        self.hits_left, self.presses = hits * (10 if LONG else 1), presses
        self.random, self.reach = random.Random(0), {}
        # Python prints and drops an exception that lands in a finalizer or a weakref's callback.
        self.dropped = []
        sys.unraisablehook = self.dropped.append
        signal.signal(signal.SIGALRM, self.handle)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)

    @property
    def wants_more(self):
        return self.hits_left > 0

    def during(self, call, *arguments, **options):
        """Give the call's result, or None if it was interrupted."""
        key = getattr(call, "__qualname__", call)
        if key not in self.reach:
            # A first call may import, and Python's import does not survive every interrupt.
            self.reach[key] = 1e-4
            return call(*arguments, **options)
        # The longest delay follows the call's duration, so that about two in three are hit.
        reach = self.reach[key]
        self.pressed = 0
        self.dropped.clear()
        try:
            result = self.expose(reach, call, arguments, options)
        except KeyboardInterrupt:
            self.hits_left -= 1
            self.reach[key] = reach * 1.1
            return None
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        dropped = {entry.exc_type for entry in self.dropped}
        assert dropped == ({KeyboardInterrupt} if self.pressed else set()), "Ctrl-C was swallowed"
        self.reach[key] = max(reach / 1.2, 1e-5)
        return result

    def expose(self, reach, call, arguments, options):
        signal.setitimer(signal.ITIMER_REAL, self.random.uniform(1e-6, reach))
        return call(*arguments, **options)

    def handle(self, number, frame):
        while frame is not None and frame.f_code is not CtrlC.expose.__code__:
            frame = frame.f_back
        if frame is not None:
            self.pressed += 1
            if self.pressed < self.presses:
                signal.setitimer(signal.ITIMER_REAL, 10 ** self.random.uniform(-5.5, -3.5))
            raise KeyboardInterrupt


def is_interrupted(call, point):
    """Raise as Ctrl-C would, on entering the Python function that `call` reaches at `point`."""
    entered = itertools.count()

    def trace(frame, event, argument):
        # An import has weakref callbacks, in which Python would swallow the exception.
        if "importlib" not in frame.f_code.co_filename and next(entered) == point:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def is_interrupted_twice(call, point):
    """Raise as the builtin that `call` reaches at `point` returns, and again on the next line."""
    returned, has_raised = itertools.count(), []

    def profile(frame, event, argument):
        if event == "c_return" and frame is not here and next(returned) == point:
            has_raised.append(True)
            raise KeyboardInterrupt

    def trace(frame, event, argument):
        if event == "line" and has_raised:
            raise KeyboardInterrupt
        return trace

    here = sys._getframe()
    sys.settrace(trace)
    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        sys.settrace(None)
    return False
