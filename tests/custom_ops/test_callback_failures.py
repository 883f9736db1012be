"""Callbacks that raise, call back in or hold their interpreter, as custom ops and as delegates."""

import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.interrupts import is_interrupted
from support.isolation import isolated
from support.leaks import check_flat, failing, in_turn
from support.model_builder import ModelBuilder
from support.toy_models import custom_op

import tflite_cy as tfl

X = np.arange(3, dtype=np.float32)
KINDS = ["custom op", "dynamic delegate", "static delegate"]


class Calling(tfl.Delegate):
    def __init__(self, function, declares):
        self.function, self.declares = function, declares

    def claims(self, node):
        return node.is_custom

    def output_shapes(self, partition, shape):
        return [shape] if self.declares else None

    def run(self, partition, x):
        return self.function(x)


def negating(kind, function):
    """An interpreter of `y = -function(x)`."""
    model = ModelBuilder()
    g = model.main
    hidden = g.tensor(shape=[3])
    g.custom("Op", [g.input("x", shape=[3])], [hidden])
    g.op("NEG", [hidden], [g.output("y", shape=[3])])
    if kind == "custom op":
        return tfl.Interpreter(model.build(), custom_ops={"Op": function})
    return tfl.Interpreter(model.build(), delegates=[Calling(function, kind == "static delegate")])


@pytest.fixture(params=KINDS)
def around(request):
    return partial(negating, request.param)


def refuse_negative(x):
    if x.min() < 0:
        raise ValueError("negative")
    return x


def once(action):
    """A callback that copies, and does `action` on its first call."""
    pending = [action]

    def function(x):
        if pending:
            pending.pop()()
        return x

    return function


def throw(error):
    raise error


def test_an_exception_is_the_cause(around, capfd):
    error = LookupError("not found")
    net = around(once(lambda: throw(error)))
    with pytest.raises(tfl.InvokeError, match=r"node 0 \(Op\).*LookupError: not found") as caught:
        net.run(X)
    assert caught.value.__cause__ is error
    assert_array_equal(net.run(X), -X)
    assert capfd.readouterr() == ("", "")


def test_an_exception_that_cannot_be_printed_is_still_the_cause(around):
    class Unprintable(Exception):
        def __str__(self):
            raise TypeError

    with pytest.raises(tfl.InvokeError, match="Unprintable") as caught:
        around(lambda x: throw(Unprintable())).run(X)
    assert type(caught.value.__cause__) is Unprintable


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("workers", [None, 1, 2])
def test_an_interrupt_stays_itself(around, kind, workers):
    error = kind()
    net = around(lambda x: throw(error) if x[0] else x)
    with pytest.raises(kind) as caught:
        net.run_batch(np.tile(X + 1, (40, 1)), workers=workers) if workers else net.run(X + 1)
    assert caught.value is error
    assert_array_equal(net.run(X), -X)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_failure_in_a_batch(around, workers):
    net, samples = around(refuse_negative), np.tile(X, (60, 1))
    samples[[25, 45]] = -1
    with pytest.raises(tfl.InvokeError, match="ValueError: negative") as caught:
        net.run_batch(samples, workers=workers)
    assert type(caught.value.__cause__) is ValueError
    assert_array_equal(net.run_batch(abs(samples), workers=workers), -abs(samples))


@pytest.mark.parametrize(
    "call",
    [
        lambda net: net.invoke(),
        lambda net: net.run(X),
        lambda net: net.run_batch([X]),
        lambda net: net.reset(),
        lambda net: net.resize_input(0, [9]),
        lambda net: net.inputs[0].write(X),
        lambda net: np.asarray(net.outputs[0]),
    ],
)
def test_re_entry_raises(around, call):
    net = around(once(lambda: call(net)))
    with pytest.raises(tfl.InvokeError, match="inside one of its own calls"):
        net.run(X)
    assert_array_equal(net.run(X), -X)


def test_a_callback_may_run_another_interpreter(around):
    assert_array_equal(around(around(np.square).run).run(X), X * X)


def test_close_from_a_callback_lets_the_call_finish(around):
    net = around(once(lambda: (net.close(), gc.collect())))
    assert_array_equal(net.run(X), -X)
    with pytest.raises(tfl.ClosedError):
        net.run(X)


def test_cancel_from_a_callback_stops_at_the_next_node(around):
    net = around(once(lambda: net.cancel()))
    with pytest.raises(tfl.InvokeCancelled):
        net.run(X)
    assert_array_equal(net.run(X), -X)


@pytest.mark.parametrize("fails", [False, True])
def test_a_cycle_through_a_callback_is_collected(around, fails):
    class Owner:
        def function(self, x):
            return refuse_negative(x)

    owner = Owner()
    owner.net = around(owner.function)
    owner.net.run_batch([X, X], workers=2)
    if fails:
        with pytest.raises(tfl.InvokeError):
            owner.net.run(-X)
    watcher = weakref.ref(owner)
    del owner
    gc.collect()
    assert watcher() is None


@pytest.mark.memory
@pytest.mark.parametrize("kind", KINDS)
@isolated
def test_memory_is_flat(kind):
    net = negating(kind, refuse_negative)
    check_flat(in_turn(lambda: net.run(X), failing(tfl.InvokeError, net.run, -X)), 10_000)


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("channels", [0, 2])
def test_a_result_that_a_convolution_cannot_take(xnnpack, channels):
    model = ModelBuilder()
    g = model.main
    inner = g.tensor("inner", shape=(1, 2, 2, 3))
    g.custom("Cut", [g.input("x", shape=(1, 2, 2, 3))], [inner])
    weights = [g.constant(np.ones(shape), "float32") for shape in [(1, 1, 1, 3), 1]]
    g.op("CONV_2D", [inner, *weights], [g.output("y", shape=(1, 2, 2, 1))])
    kept = [channels]
    ops = {"Cut": lambda x: x[..., : kept[0]]}
    net = tfl.Interpreter(model.build(), custom_ops=ops, xnnpack=xnnpack)
    x = np.ones((1, 2, 2, 3), np.float32)
    with pytest.raises(tfl.InvokeError):
        net.run(x)
    kept[0] = 3
    assert net.run(x).ravel().tolist() == [4, 4, 4, 4]


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("size", [1, 2, 5000])
@isolated
def test_later_nodes_learn_a_shape_that_came_with_a_failure(size, xnnpack):
    model = ModelBuilder()
    g = model.main
    inner = g.tensor(shape=[-1])
    g.custom("Op", [g.input("size", "int32")], [inner, g.output("other", shape=[1])])
    g.op("NEG", [inner], [g.output("y", shape=[-1])])
    others = iter([[0.0], ["not a number"], [0.0]])
    ops = {"Op": lambda size: (np.ones(size, np.float32), next(others))}
    net = tfl.Interpreter(model.build(), custom_ops=ops, xnnpack=xnnpack)
    net.run(3)
    with pytest.raises(tfl.InvokeError, match="other"):
        net.run(size)
    assert net.run(size)["y"].tolist() == [-1] * size


def test_nodes_are_prepared_again_after_an_interrupt_at_any_point():
    class Factor(tfl.CustomOp):
        def run(self, node, x):
            return x * node.options["factor"]

    model = ModelBuilder()
    g = model.main
    x = g.input("x", shape=[3])
    for factor in (2, 3):
        g.custom("Op", [x], [g.output(f"y{factor}", shape=[3])], {"factor": factor})
    build = partial(tfl.Interpreter, tfl.Model(model.build()), custom_ops={"Op": Factor()})
    build().run(X)
    for point in itertools.count():
        net = build()
        if not is_interrupted(partial(net.run, X), point):
            break
        assert_array_equal(net.run(X), [2 * X, 3 * X])
    assert point > 10


@isolated
def test_callbacks_that_call_each_others_interpreters_do_not_deadlock():
    both_inside, nets = threading.Barrier(2), []

    def call_other(other, x):
        both_inside.wait()
        assert nets[other].inputs[0].shape == (2, 3)
        return x

    nets += [
        tfl.Interpreter(custom_op(), custom_ops={"Sinh": partial(call_other, other)})
        for other in (1, 0)
    ]
    with ThreadPoolExecutor(2) as threads:
        errors = [future.exception() for future in [threads.submit(net.invoke) for net in nets]]
    assert any(errors)
    assert all("would wait for ever" in str(error) for error in errors if error)
