"""Which arrays are stacks of samples, and that each row stays with its input."""

import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import model_builder as mb
from support import toy_models as toy
from support.command_line import echo, read_table, write

import tflite_cy as tfl

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)
CLASSES = [3, 0, 2, 1, 3]


def flatten(g, x, size, **tensor_options):
    """As Keras exports Flatten: the batch's length is read at run time, so the graph is dynamic."""
    shape, batch = g.tensor(dtype="int32", shape=[4]), g.tensor(dtype="int32", shape=[])
    target, flat = g.tensor(dtype="int32", shape=[2]), g.tensor(shape=[-1, size], **tensor_options)
    g.op("SHAPE", [x], [shape])
    g.op("STRIDED_SLICE", [shape, *map(g.constant, [[0], [1], [1]])], [batch], shrink=1)
    g.op("PACK", [batch, g.constant(size)], [target], count=2)
    g.op("RESHAPE", [x, target], [flat])
    return flat


def classifier(sample_shape, batch=-1):
    """An int8 model with a free batch, whose class is the place of the largest of four values."""
    model = mb.ModelBuilder()
    g, stored = model.main, {"dtype": "int8", "scale": 1 / 32, "zero_point": 0}
    flat = flatten(g, g.input("x", shape=[-1, *sample_shape], **stored), 4, **stored)
    g.op("SOFTMAX", [flat], [g.output("y", "int8", [batch, 4], scale=1 / 256, zero_point=-128)])
    return write("model.tflite", model.build())


def saved_rows():
    with np.load("out.npz") as saved:
        return saved[saved.files[0]], saved["_files"].tolist()


@pytest.mark.parametrize("batch", [-1, 1], ids=["declared", "undeclared"])
@pytest.mark.parametrize("shape", [(4,), (2, 2), (2, 2, 1), (1, 2, 2, 1)])
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.csv"])
def test_a_stack_for_a_keras_flatten_is_many_samples(cli, batch, shape, name):
    model, rows = classifier(shape, batch), np.eye(4, dtype=np.float32)[CLASSES]
    stack = rows.reshape(5, *shape)
    np.save("x.npy", stack), np.savez("x.npz", stack), np.savetxt("x.csv", rows, delimiter=",")
    net = tfl.Interpreter(model)
    expected = net.predict(stack)
    assert not net.is_static
    assert "5 samples" in cli.ok("run", model, name, "-o", "out.csv").out
    assert read_table()[0] == ["file", "sample", "label", "index", "score"]
    assert [(row[1], row[3]) for row in read_table()[1:]] == list(enumerate(CLASSES))
    assert_array_equal(cli.saved(model, name), expected, strict=True)
    tops = [result["outputs"][0]["top"] for result in cli.json("run", model, name)["results"]]
    assert [(top[0]["index"], len(top)) for top in tops] == [(index, 4) for index in CLASSES]


def test_files_of_one_sample_give_the_same_rows_as_a_stack(cli):
    model, stack = classifier((2, 2, 1)), np.eye(4, dtype=np.float32).reshape(4, 2, 2)
    names = [write(f"{row}.npy", sample) for row, sample in enumerate(stack)]
    expected = cli.saved(model, write("x.npy", stack))
    assert expected.shape == (4, 4)
    assert_array_equal(cli.saved(model, *names), expected, strict=True)
    assert cli.json("bench", model, "x.npy", "--seconds", 0.01)["input_shapes"] == [[1, 2, 2, 1]]


def test_a_vector_of_samples(cli):
    builder = mb.ModelBuilder()
    g = builder.main
    g.op("GATHER", [g.constant(ROWS), g.input("ids", "int32", [-1])], [g.output(shape=[-1, 4])])
    model = write("model.tflite", builder.build())
    cli.ok("run", model, write("x.npy", np.array([2, 0, 1, 2])), "-o", "out.csv")
    assert [row[2:] for row in read_table()[1:]] == ROWS[[2, 0, 1, 2]].tolist()
    assert len(cli.json("run", echo([-1]), write("signal.npy", ROWS[0]))["results"]) == 1


@pytest.mark.parametrize("op", ["CUMSUM", "SUM", "WHERE"])
def test_rows_that_the_model_takes_together_are_one_sample(cli, op):
    builder = mb.ModelBuilder()
    g = builder.main
    flat = flatten(g, g.input("x", shape=[-1, 3]), 3)
    if op == "WHERE":
        g.op(op, [flat], [g.output("y", "int64", [-1, 2])])
    else:
        options = {"keep_dims": 1} if op == "SUM" else {}
        g.op(op, [flat, g.constant(0)], [g.output("y", shape=[-1, 3])], **options)
    model, x = write("model.tflite", builder.build()), np.eye(3, dtype=np.float32)
    assert_array_equal(cli.saved(model, write("x.npy", x)), tfl.Interpreter(model).run(x))
    assert len(cli.json("run", model, "x.npy")["results"]) == 1


@pytest.mark.parametrize("inputs", [["in/a.npy", "in/b.npy", "in/c.npy"], ["in"]])
def test_no_npy_is_saved_when_a_file_fails(cli, inputs):
    write("in/a.npy", ROWS[:2]), write("in/b.npy", b"damaged"), write("in/c.npy", ROWS[2])
    words = "run", echo([1, 4]), *inputs, "-o"
    for name in ("new.npy", write("old.npy", b"old")):
        status, out, err = cli(*words, name)
        assert status == 1 and "Saved" not in out
        assert f"{name} was not written" in err and ".npz or a .csv" in err
    assert sorted(os.listdir()) == ["echo.tflite", "in", "old.npy"]
    assert Path("old.npy").read_bytes() == b"old"

    files = [str(Path("in", name)) for name in ("a.npy", "a.npy", "c.npy")]
    assert cli(*words, "out.npz").status == cli(*words, "out.csv").status == 1
    assert_array_equal(saved_rows()[0], ROWS)
    assert saved_rows()[1] == [row[0] for row in read_table()[1:]] == files


@pytest.mark.parametrize("row", [0, 1, 20_000, 29_999])
def test_an_error_names_its_file_and_row(cli, row):
    builder = mb.ModelBuilder()
    g = builder.main
    g.op("GATHER", [g.constant(ROWS[0]), g.input("at", "int32", [1])], [g.output(shape=[1])])
    model, indices = write("model.tflite", builder.build()), np.ones((30_000, 1), np.int32)
    good = write("good.npy", indices[:2])
    indices[row] = 9
    alone = cli.fails("run", model, write("x.npy", indices[row]))
    in_stack = cli.fails("run", model, write("x.npy", indices), "-o", "out.csv")
    assert in_stack == alone.replace("x.npy: ", f"x.npy: row {row}: ")
    assert not os.path.exists("out.csv")
    report = json.loads(cli("run", model, "x.npy", good, "-o", "out.npz", "--json").out)
    assert [error["file"] for error in report["errors"]] == ["x.npy"]
    assert saved_rows()[1] == [good, good]


def test_nan_far_down_a_stack_is_named(cli):
    rows = np.ones((70_000, 4), np.float32)
    rows[69_998, 2] = np.nan
    words = "run", classifier((4,)), write("x.npy", rows), "-o", write("out.npy", b"old")
    line = cli.fails(*words)
    assert line.startswith("error: x.npy: row 69998: ") and "NaN" in line
    assert "Other rows" not in line and Path("out.npy").read_bytes() == b"old"


def test_an_error_names_its_row_where_shapes_vary(cli):
    words = write("model.tflite", toy.runtime_reshape()), write("x.npy", np.arange(6.0))
    shapes = write("shapes.npy", np.array([[2, 3], [3, 2], [4, 4]]))
    assert "shapes.npy: row 2: " in cli.fails("run", *words, shapes)


def test_state_and_scaling_in_a_long_stack(cli):
    words = write("model.tflite", toy.accumulator()), write("x.npy", np.full((5000, 2), 7.0))
    flags = "--mean", "1,3", "--std", 2
    assert_allclose(cli.saved(*words, *flags), np.arange(1, 5001)[:, None] * [3, 2])
    assert_allclose(cli.saved(*words, *flags, "--independent"), [[3, 2]] * 5000)


@pytest.mark.parametrize("source", ["x.npy", "x.csv"])
@pytest.mark.parametrize("target", ["out.npy", "out.npz", "out.csv"])
def test_a_row_costs_no_python_object(cli, source, target):
    values = np.arange(1, 30_001, dtype=np.float32)[:, None] / 8
    np.save("x.npy", values), np.savetxt("x.csv", values, "%.3f")
    cli.ok("run", echo([1, 1]), write("warm.npy", values[:2]), "-o", target)
    tracemalloc.start()
    try:
        cli.ok("run", "echo.tflite", source, "-o", target)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60 * len(values)
    if target == "out.csv":
        assert read_table()[1:] == [[source, *pair] for pair in enumerate(values[:, 0].tolist())]
    else:
        assert_array_equal(saved_rows()[0] if target == "out.npz" else np.load(target), values)
