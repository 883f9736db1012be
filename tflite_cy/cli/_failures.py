"""What can end a command, put in words for someone who is not writing Python."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tflite_cy.errors import MediaError, RangeError
from tflite_cy.inspection import explain_error

# What a `RangeError` tells a programmer, and what to say in its place.
_RANGE_ADVICE = {
    "Pass a mean and std": "Give a --mean and --std",
    ", or pass uint8 pixels in a Frame": "",
    ", as np.nan_to_num does": "",
    " Other rows may have run, and the inputs and out may have changed.": "",
}


class CommandError(Exception):
    """A failure whose message is ready to print."""


class UsageError(CommandError):
    """The arguments themselves are wrong."""


class SetupError(CommandError):
    """Every other file would fail in the same way, so there is no point in going on."""


class SoundSetupError(SetupError):
    """Every other sound would fail in the same way."""


def explain(error: Exception, subject: str | None = None) -> str:
    """`subject` is a file that the caller names itself."""
    if isinstance(error, CommandError | ImportError):
        return str(error)
    if isinstance(error, MediaError):
        return explain_error(error).removeprefix(f"{subject}: ")
    if isinstance(error, OSError) and error.strerror:
        names_file = error.filename and str(error.filename) != subject
        return f"{error.filename}: {error.strerror}" if names_file else error.strerror
    if isinstance(error, RangeError):
        text = str(error)
        for in_python, here in _RANGE_ADVICE.items():
            text = text.replace(in_python, here)
        error = RangeError(text)
    return explain_error(error)


@contextmanager
def on_interrupt(handler: Any) -> Iterator[None]:
    """Switch between Python's and the system's answer to Ctrl-C. Anyone else's stays."""
    before = signal.getsignal(signal.SIGINT)
    is_ours = before in (signal.default_int_handler, signal.SIG_DFL)
    if not is_ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
