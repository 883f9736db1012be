"""Opens the library, model and entry point that the arguments name."""

import io
import os
from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, BinaryIO

from tflite_cy import Interpreter, Library, Model, Signature
from tflite_cy.errors import AllocationError, ShapeError, UnresolvedOpError
from tflite_cy.inspection import EntryPoint

from ._failures import CommandError
from ._terminal import Terminal

Runner = Interpreter | Signature
# More than the library takes for a label file, so that it still refuses one that is too large.
_LABEL_BYTES_READ = 65 << 20


def open_library(arguments: Namespace) -> Library:
    return Library.default() if arguments.library is None else Library(arguments.library)


def open_model(arguments: Namespace, library: Library) -> Model:
    return Model(arguments.model, member=arguments.member, library=library)


def label_file(arguments: Namespace) -> Callable[[], BinaryIO | None]:
    """Give a function that opens --labels anew. It is read only once, since it may be a pipe."""
    if arguments.labels is None:
        return lambda: None
    with open(arguments.labels, "rb") as file:
        content = file.read(_LABEL_BYTES_READ)

    def reopened() -> BinaryIO:
        copy = io.BytesIO(content)
        copy.name = arguments.labels
        return copy

    return reopened


def has_tensorflow() -> bool:
    return find_spec("tensorflow") is not None


def interpreter_options(model: Model, library: Library, arguments: Namespace) -> dict[str, Any]:
    options = {"library": library, "optimize": arguments.optimize}
    if not (model.flex_ops and has_tensorflow()):
        return options
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from tflite_cy.eager import EagerDelegate

    return options | {"delegates": [EagerDelegate()]}


def choose_signature(model: Model, key: str | None, terminal: Terminal) -> str | None:
    """Give the key of the signature to run, or None for the main graph."""
    keys = ", ".join(model.signatures) or "none"
    if key is None and len(model.signatures) > 1:
        key = "serving_default"
        if key not in model.signatures:
            raise CommandError(f"the model has several signatures, so give --signature: {keys}")
        terminal.note(f"running serving_default. --signature chooses among {keys}")
    if key is not None and key not in model.signatures:
        raise CommandError(f"there is no signature {key!r}; the model has {keys}")
    return key


def runner_for(interpreter: Interpreter, key: str | None) -> Runner:
    return interpreter if key is None else interpreter.signature(key)


def try_to_prepare(runner: Runner, entry: EntryPoint) -> bool:
    """Prepare the graph at its declared shapes. Give False if it may need other lengths."""
    try:
        runner.allocate_tensors()
    except (AllocationError, ShapeError) as error:
        is_fixed = not any(-1 in port.shape_signature for port in entry.arguments)
        if is_fixed or isinstance(error, UnresolvedOpError):
            raise
        return False
    return True
