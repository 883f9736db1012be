"""Runs the command line in this process, in a scratch folder."""

import csv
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


def image_model(op, channels, description="test model"):
    """Write a model that applies one op to an 8 by 8 image."""
    model = mb.ModelBuilder(description)
    g = model.main
    x = g.input("x", shape=[1, 8, 8, channels])
    if op == "ARG_MAX":
        g.op(op, [x, g.constant([3])], [g.output("y", "int32", [1, 8, 8])])
    else:
        g.op(op, [x], [g.output("y", shape=[1, 8, 8, channels])])
    return write("image.tflite", model.build())


def box_model(boxes, scores):
    """Write a detector that finds these in any image. Box `i` is of class `i`."""
    model = mb.ModelBuilder()
    g, count = model.main, len(boxes)
    g.input("image", "uint8", [1, 8, 8, 3])
    top, left, bottom, right = np.float32(boxes).T
    anchors = np.stack([(top + bottom) / 2, (left + right) / 2, bottom - top, right - left], 1)
    logits = np.float32([np.pad(np.diag(scores), [(0, 0), (1, 0)])])
    operands = map(g.constant, [np.zeros((1, count, 4), np.float32), logits, anchors])
    options = {"num_classes": count, "max_detections": count, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.99}
    options |= {f"{axis}_scale": 1.0 for axis in "yxhw"}
    g.custom("TFLite_Detection_PostProcess", [*operands], [g.output() for _ in range(4)], options)
    return write("boxes.tflite", model.build())


def read_table(name="out.csv"):
    """Give the rows of a saved CSV, in which whatever is not in quotes must be a number."""
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
