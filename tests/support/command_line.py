"""Runs the command line in this process, in a scratch folder."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from support import model_builder as mb
from tflite_cy.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *words):
        return Result(main([str(word) for word in words]), *self._capture.readouterr())

    def ok(self, *words):
        result = self(*words)
        assert result.status == 0, result.err
        return result

    def json(self, *words):
        return json.loads(self.ok(*words, "--json").out, parse_constant=pytest.fail)

    def fails(self, *words, status=1):
        """Give the one line of an error."""
        result = self(*words)
        assert (result.status, result.out) == (status, "")
        (line,) = [line for line in result.err.splitlines() if not line.startswith("note: ")]
        assert line.startswith("error: ")
        return line

    def saved(self, *words):
        """Run a model of one output, and give what -o saves."""
        self.ok("run", *words, "-o", "saved.npy")
        return np.load("saved.npy")


def write(name, content):
    """Write an array as .npy, or bytes as they are, and give the name."""
    Path(name).parent.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        Path(name).write_bytes(content)
    else:
        with open(name, "wb") as file:
            np.save(file, content)
    return name


def echo(shape, dtype="float32", *, name="x", labels=None, metadata=None, **tensor_options):
    """Write a model whose output is its input, which shows what a file was turned into."""
    model = mb.ModelBuilder()
    model.main.outputs.append(model.main.input(name, dtype, shape, **tensor_options))
    if metadata:
        inputs = [mb.tensor_metadata(**metadata)]
        model.metadata("TFLITE_METADATA", mb.support_metadata(name, name, inputs=inputs))
    files = labels and {"labels.txt": "\n".join(labels)}
    return write("echo.tflite", model.build(files=files))
