"""Opens the library, model and entry point that the arguments name."""

import os
from argparse import Namespace
from importlib.util import find_spec
from typing import Any

from tflite_cy._interpreter.interpreter import Interpreter, Signature
from tflite_cy._library.library import Library
from tflite_cy._model.model import Model
from tflite_cy._schema.metadata import TensorMetadata
from tflite_cy.errors import ModelError

from ._failures import CommandError
from ._terminal import Terminal

EntryPoint = Interpreter | Signature


def open_library(arguments: Namespace) -> Library:
    return Library.default() if arguments.library is None else Library(arguments.library)


def has_tensorflow() -> bool:
    return find_spec("tensorflow") is not None


def interpreter_options(model: Model, library: Library) -> dict[str, Any]:
    if not (model.flex_ops and has_tensorflow()):
        return {"library": library}
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from tflite_cy.eager import EagerDelegate

    return {"library": library, "delegates": [EagerDelegate()]}


def entry_point(interpreter: Interpreter, key: str | None, terminal: Terminal) -> EntryPoint:
    signatures = interpreter.model._layout.signatures
    keys = ", ".join(entry.key for entry in signatures) or "none"
    if key is None and len(signatures) > 1:
        key = next((entry.key for entry in signatures if entry.key == "serving_default"), None)
        if key is None:
            raise CommandError(f"the model has several signatures, so give --signature: {keys}")
        terminal.note(f"running serving_default. --signature chooses among {keys}")
    if key is None:
        return interpreter
    if key not in interpreter.model.signatures:
        raise CommandError(f"there is no signature {key!r}; the model has {keys}")
    return interpreter.signature(key)


def tensor_metadata(
    model: Model, entry: EntryPoint, terminal: Terminal
) -> dict[int, TensorMetadata]:
    """What the model says about the entry point's inputs and outputs, by tensor index."""
    try:
        metadata = model.metadata
    except ModelError as error:
        terminal.note(f"ignoring the metadata: {error}")
        return {}
    if entry._graph.index != 0:
        return {}
    graph = model._layout.subgraphs[0]
    outputs = dict(zip(graph.outputs, metadata.outputs, strict=False))
    return outputs | dict(zip(graph.inputs, metadata.inputs, strict=False))
