"""Resource variables outlast the resizes that `run` makes, so that train and then infer works."""

import numpy as np
import pytest
from support import model_builder as mb

import tflite_cy as tfl


def trainable():
    """`infer` gives `x * weight`. `train` adds the mean of `x` to the weight, which starts at 1."""
    model = mb.ModelBuilder()
    infer, train, init = model.main, model.subgraph("train"), model.subgraph("init")
    handles = [graph.tensor("", "resource") for graph in (infer, train, init)]
    weights = [graph.tensor(shape=[1, 1]) for graph in (infer, train)]
    for graph, handle in zip((infer, train, init), handles, strict=True):
        if graph is not init:
            graph.op("CALL_ONCE", [], [], init=init)
        graph.op("VAR_HANDLE", [], [handle], shared_name="weight")
        if graph is not init:
            graph.op("READ_VARIABLE", [handle], [weights[graph.index]])
    init.op("ASSIGN_VARIABLE", [handles[2], init.constant([[1.0]])], [])
    infer.op(
        "MUL", [infer.input("x", shape=[-1, 1]), weights[0]], [infer.output("y", shape=[-1, 1])]
    )
    mean, new = train.tensor(shape=[1, 1]), train.output("weight", shape=[1, 1])
    train.op("MEAN", [train.input("x", shape=[-1, 1]), train.constant([0])], [mean], keep_dims=1)
    train.op("ADD", [weights[1], mean], [new])
    train.op("ASSIGN_VARIABLE", [handles[1], new], [])
    model.signature("infer", infer)
    model.signature("train", train)
    return model.build()


def rows(count, value=1):
    return np.full((count, 1), value, np.float32)


@pytest.fixture(params=[True, False], ids=["xnnpack", "builtin"])
def trained(request):
    net = tfl.Interpreter(trainable(), xnnpack=request.param)
    net.signature("train").run(rows(8, 4))
    return net


@pytest.mark.parametrize("count", [3, 100_000])
def test_run_resizes_and_keeps_them(trained, count):
    assert np.array_equal(trained.signature("infer").run(rows(count)), rows(count, 5))
    assert trained.signature("train").run(rows(2, 2)).item() == 7
    assert trained.predict(rows(2)).tolist() == [[7], [7]]


def test_an_explicit_resize_is_a_reset(trained):
    trained.signature("infer").resize_input(0, (3, 1))
    assert np.array_equal(trained.run(rows(3)), rows(3))


def test_a_refused_resize_keeps_them(trained):
    with pytest.raises(tfl.ShapeError):
        trained.run(np.ones((3, 2), np.float32))
    assert np.array_equal(trained.run(rows(3)), rows(3, 5))
