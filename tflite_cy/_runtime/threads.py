"""How many threads there are to use, and how many may be asked for."""

import math
import operator
import os
import sys

MAX_THREADS = 256


def core_count() -> int:
    """The CPUs that this process may use, and that its container's quota can keep busy."""
    from tflite_cy._system.cgroup import cpu_quota

    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, math.ceil(cpu_quota() or sys.maxsize))


def checked_count(value: int, name: str, most: int = sys.maxsize) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, got {value!r}") from None
    if not 1 <= count <= most:
        bounds = "at least 1" if most == sys.maxsize and count < 1 else f"from 1 to {most}"
        raise ValueError(f"{name} must be {bounds}, got {count}")
    return count


def check_threads(count: int) -> None:
    """Make sure that `count` threads can start. Older runtimes hang on one that cannot."""
    if count <= (os.cpu_count() or 1):
        return
    from .thread_group import Latch, ThreadGroup

    def idle() -> None:
        while not release.wait():
            pass

    release = Latch()
    try:
        ThreadGroup("tflite_cy trial").run([idle] * (count - 1), lambda: None, release.open)
    except RuntimeError:
        raise ValueError(f"this process cannot start {count} threads: lower num_threads") from None
