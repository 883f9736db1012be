"""Keeps a library whose logger has no switch from printing."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .messages import is_runtime_line, log

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def runtime_stderr_logged() -> Iterator[None]:
    """Send the runtime's lines on descriptor 2 to `logging`. Anyone else's come out afterwards."""
    with _lock:
        try:
            os.fstat(2)
            capture = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError:
            yield
            return
        with capture, open(os.dup(2), "wb") as stderr:
            try:
                os.dup2(capture.fileno(), 2)
                yield
            finally:
                os.dup2(stderr.fileno(), 2)
                capture.seek(0)
                for line in capture:
                    if is_runtime_line(line):
                        log(line.decode(errors="replace").strip())
                    else:
                        stderr.write(line)
