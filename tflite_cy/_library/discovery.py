"""Where to look for a TFLite C library, in order."""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import NamedTuple

ENVIRONMENT_VARIABLE = "TFLITE_CY_LIBRARY"
WHEEL = "the litert-lm-api wheel"
SYSTEM = "the system's library path"


class Candidate(NamedTuple):
    """A place to look. `problem` says why it gave no library, once that is known."""

    origin: str
    path: str | None
    problem: str | None = None


def candidates(cpu_runs_wheel: bool) -> Iterator[Candidate]:
    """Yield the places to try. An explicit choice is the only one, so that it never falls back."""
    chosen = os.environ.get(ENVIRONMENT_VARIABLE)
    if chosen:
        yield Candidate(ENVIRONMENT_VARIABLE, chosen)
        return
    yield _in_wheel(cpu_runs_wheel)
    for stem in ("tensorflowlite_c", "tensorflow-lite"):
        yield Candidate(SYSTEM, _file_names(stem)[0])


def loadable_path(path: str | os.PathLike[str]) -> str:
    """Make a user's path absolute, but leave a bare name that is no file to the system's search."""
    text = os.fsdecode(path)
    return os.path.abspath(text) if os.path.dirname(text) or os.path.exists(text) else text


def _file_names(stem: str) -> tuple[str, ...]:
    if sys.platform == "win32":
        return f"{stem}.dll", f"lib{stem}.dll"
    if sys.platform == "darwin":
        return f"lib{stem}.dylib", f"lib{stem}.so"
    return (f"lib{stem}.so",)


def _in_wheel(cpu_runs_wheel: bool) -> Candidate:
    # Importing the package would load much that is not needed.
    try:
        spec = find_spec("litert_lm")
    except ValueError:
        spec = None
    if spec is None or not spec.submodule_search_locations:
        return Candidate(WHEEL, None, "not installed")
    for folder in spec.submodule_search_locations:
        for name in _file_names("litert-lm"):
            path = os.path.abspath(os.path.join(folder, name))
            if os.path.isfile(path):
                return Candidate(WHEEL, path, None if cpu_runs_wheel else "needs a CPU with AVX")
    return Candidate(WHEEL, None, "installed, but holds no library for this platform")
