"""Memory stays flat, on error paths too. Each loop runs apart, with the collector off."""

import ctypes

import numpy as np
import pytest
from support import defects
from support import toy_models as toy
from support.isolation import isolated
from support.leaks import check_flat, failing, in_turn

import tflite_cy as tfl

pytestmark = pytest.mark.memory

f32 = np.float32
X = np.array([[1, 2, 3, 4]], f32)


@isolated
def test_a_leak_is_noticed():
    kept = []
    with pytest.raises(AssertionError, match="grew"):
        check_flat(lambda: kept.append(object()), 2000)
    calloc = ctypes.CDLL(None).calloc
    with pytest.raises(AssertionError, match="bytes"):
        check_flat(lambda: calloc(1, 200), 10_000)


@isolated
def test_a_million_runs():
    net = tfl.Interpreter(toy.dense())
    check_flat(lambda: net.run(X), 10**6)


@isolated
def test_other_calls_and_views():
    net, pair = tfl.Interpreter(toy.quantized()), tfl.Interpreter(toy.two_signatures())
    out, bound, row = np.empty((1, 4), f32), tfl.Tensor.zeros([4], f32), X[0]
    pair.run(row, row)
    actions = in_turn(
        net.invoke,
        lambda: net.predict(X, out=out),
        lambda: net.predict(X, mean=1, std=2),
        lambda: np.asarray(net.inputs[0])[::2],
        lambda: net.outputs[0].data,
        lambda: net.outputs[0].dequantize(),
        lambda: pair.run({"x": row, "a": row}),
        lambda: pair.bind_input(0, bound),
        lambda: tfl.Tensor(X).close(),
    )
    check_flat(actions, 5000)


@isolated
def test_strings_python_ops_batches_and_resizes():
    words, dense = tfl.Interpreter(toy.string_gather()), tfl.Interpreter(toy.dense())
    op = tfl.Interpreter(toy.custom_op(shape=X.shape), custom_ops={"Sinh": np.sinh})
    rows = X.repeat(3, 0)
    actions = in_turn(
        lambda: words.run(["a" * 300, "b"], [0]),
        lambda: op.run(X),
        lambda: dense.run(rows),
        lambda: dense.run_batch(rows),
    )
    check_flat(actions, 2000)


@isolated
def test_calls_that_fail():
    net, words = tfl.Interpreter(toy.dense()), tfl.Interpreter(toy.string_gather())
    op = tfl.Interpreter(toy.custom_op(shape=X.shape), custom_ops={"Sinh": lambda x: 1 // 0})
    fixed, stale = tfl.Interpreter(toy.add()), net.inputs[0]
    net.resize_input(0, [2, 4])
    view = np.asarray(net.inputs[0])
    actions = in_turn(
        failing(tfl.DTypeError, net.run, X.astype(np.int8)),
        failing(tfl.ShapeError, net.run, view, out=np.empty(5, f32)),
        failing(tfl.TensorInUseError, net.run, X),
        failing(tfl.StaleTensorError, memoryview, stale),
        failing(tfl.InvokeError, words.run, ["a" * 300], [7]),
        failing(tfl.InvokeError, op.run, X),
        failing(tfl.InvokeError, op.run_batch, X),
        failing(tfl.ShapeError, fixed.resize_input, 0, [-1]),
    )
    check_flat(actions, 2000)


@isolated
def test_ten_thousand_interpreters():
    model = tfl.Model(toy.dense())

    def cycle():
        with tfl.Interpreter(model) as net:
            net.run(X)

    check_flat(cycle, 10**4)


@isolated
def test_rebuilds_under_a_view_and_interpreters_that_are_only_dropped():
    data, net = toy.custom_op(shape=X.shape), tfl.Interpreter(toy.accumulator((1, 4)))
    view = np.asarray(net.outputs[0])
    actions = in_turn(
        lambda: (net.run(view), net.reset()),
        lambda: np.asarray(tfl.Interpreter(data, custom_ops={"Sinh": np.sinh}).inputs[0]),
    )
    check_flat(actions, 1000)


@isolated
def test_interpreters_that_fail():
    class Refusing(tfl.Delegate):
        def claims(self, node):
            raise LookupError

    unresolved, add = tfl.Model(toy.custom_op()), tfl.Model(toy.add())
    future_op = tfl.Model(defects.edited(lambda m, g: g.op("ADD", [0, 0], [1], version=99)))
    actions = in_turn(
        failing(tfl.ModelError, tfl.Interpreter, defects.defective("op input index")),
        failing(tfl.ModelError, tfl.Interpreter, future_op),
        failing(tfl.DelegateError, tfl.Interpreter, add, delegates=[Refusing()]),
        failing(tfl.UnresolvedOpError, lambda: tfl.Interpreter(unresolved).invoke()),
        failing(tfl.ShapeError, tfl.Interpreter(add).resize_input, 0, [5, 7]),
    )
    check_flat(actions, 1000)
