"""Models that cannot be prepared at the length of 1 that stands in for a free axis."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from support import model_builder as mb
from support.command_line import write

import tflite_cy as tfl

QUICK = "--seconds", 0.01
PICTURES = np.arange(3 * 16 * 12, dtype=np.float32).reshape(3, 16, 12, 1) % 256


def cnn(batch=1, *, is_stateful=False, has_signatures=False):
    model = mb.ModelBuilder()
    for g in [model.main, model.subgraph("other")] if has_signatures else [model.main]:
        x = g.input("x", shape=[batch, -1, -1, 1])
        filtered, y = g.tensor(shape=[batch, -1, -1, 2]), g.output("y", shape=[batch, 2])
        weights = g.constant(np.ones((2, 3, 3, 1), np.float32)), g.constant([0.0, 1.0])
        g.op("CONV_2D", [x, *weights], [filtered], padding=1)  # VALID
        g.op("REDUCE_MAX", [filtered, g.constant([1, 2])], [y])
        if is_stateful:
            handle = g.tensor("handle", "resource")
            g.op("VAR_HANDLE", [], [handle], shared_name="last")
            g.op("ASSIGN_VARIABLE", [handle, y], [])
        if has_signatures:
            model.signature(f"graph{g.index}", g, {"x": x}, {"y": y})
    return write("cnn.tflite", model.build())


def reshaping(shape, target):
    model = mb.ModelBuilder()
    g = model.main
    y = g.output("y", shape=target)
    g.op("RESHAPE", [g.input("x", shape=shape), g.constant(target)], [y])
    return write("reshaping.tflite", model.build())


@pytest.mark.parametrize("batch", [1, -1])
@pytest.mark.parametrize("is_stateful", [False, True])
def test_run_gives_what_the_api_gives(cli, batch, is_stateful):
    name = cnn(batch, is_stateful=is_stateful)
    expected = np.concatenate([tfl.Interpreter(name).run(picture) for picture in PICTURES])
    assert_array_equal(cli.saved(name, write("one.npy", PICTURES[:1])), expected[:1])
    assert_array_equal(cli.saved(name, write("stack.npy", PICTURES)), expected)
    assert_array_equal(cli.saved(name, "stack.npy", "--independent"), expected)
    assert len(cli.json("run", name, "stack.npy")["results"]) == 3
    Image.fromarray(PICTURES[0, ..., 0].astype(np.uint8)).save("one.png")
    assert_array_equal(cli.saved(name, "one.png", "--std", 1), expected[:1])


@pytest.mark.parametrize("is_stateful", [False, True])
def test_a_file_that_is_too_small_fails_alone(cli, is_stateful):
    small, good = write("small.npy", PICTURES[:1, :1]), write("good.npy", PICTURES[:1])
    report = json.loads(cli("run", cnn(is_stateful=is_stateful), small, good, "--json").out)
    assert [error["file"] for error in report["errors"]] == [small]
    assert [result["file"] for result in report["results"]] == [good]


def test_a_signature(cli):
    words = cnn(has_signatures=True), write("x.npy", np.ones((1, 4, 4, 1))), "--signature", "graph1"
    assert cli.saved(*words).tolist() == [[9, 10]]
    assert cli.json("bench", *words, *QUICK)["input_shapes"] == [[1, 4, 4, 1]]


def test_a_first_axis_that_cannot_be_1_counts_no_samples(cli):
    rows = np.arange(12.0).reshape(4, 3)
    assert_array_equal(
        cli.saved(reshaping([-1, 3], [-1, 6]), write("x.npy", rows)), rows.reshape(2, 6)
    )
    assert cli.json("inspect", "reshaping.tflite")["problem"] is None


def test_bench_and_inspect(cli):
    words = "bench", cnn(-1), write("x.npy", PICTURES), *QUICK, "--profile", "--tune"
    assert cli.json(*words)["input_shapes"] == [[1, 16, 12, 1]]
    made_up = cli.json("bench", "cnn.tflite", *QUICK, "--profile", "--tune")
    assert made_up["input_shapes"] == [[1, 64, 64, 1]] and "[1, 64, 64, 1]" in made_up["notes"][0]
    report = cli.json("inspect", "cnn.tflite")
    assert (report["problem"], report["static"], report["notes"]) == (None, True, [])
    assert report["inputs"][0]["shape"] == [-1, -1, -1, 1]


def test_a_size_that_cannot_be_guessed(cli):
    name = reshaping([1, -1], [7, 11])
    assert cli.saved(name, write("x.npy", np.ones(77))).shape == (7, 11)
    assert "give an INPUT" in cli.fails("bench", name, *QUICK)
    result = cli.ok("inspect", name)
    assert "Cannot run" not in result.out and "size that was not tried" in result.err


def test_a_free_batch_does_not_hide_a_broken_graph(cli):
    model = mb.ModelBuilder()
    g = model.main
    g.op("ADD", [g.input(shape=[-1, 2]), g.input(shape=[-1, 3])], [g.output()])
    assert "Cannot run" in cli.ok("inspect", write("broken.tflite", model.build())).out
