"""`batch_size` never changes a result, even for a model that mixes the samples that it joins."""

import numpy as np
import pytest
from support import model_builder as mb
from support.batches import HOOKED, assert_same, noise, numbered

import tflite_cy as tfl

SHAPE = [-1, 4]


def mixing(kind):
    model = mb.ModelBuilder()
    g = model.main
    x, y, first = g.input("x", shape=SHAPE), g.output("y", shape=SHAPE), g.constant([0])
    mean, other = g.tensor(shape=[1, 4]), g.tensor(shape=[1, 4])
    if kind == "running total":
        g.op("CUMSUM", [x, g.constant(0)], [y])
    elif kind == "reversed":
        g.op("REVERSE_V2", [x, first], [y])
    elif kind == "times the count":
        ones = g.tensor(shape=SHAPE)
        g.op("POW", [x, g.constant(0.0)], [ones])
        g.op("SUM", [ones, first], [other], keep_dims=1)
        g.op("MUL", [x, other], [y])
    else:
        g.op("MEAN", [x, first], [mean], keep_dims=1)
        g.op("MUL", [mean, g.constant(1e-4 if kind == "faintly" else 1.0)], [other])
        g.op("SUB", [x, other], [y])
    return model.build()


KINDS = ["less the mean", "faintly", "running total", "reversed", "times the count"]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_mixes_rows_runs_them_alone(kind, workers):
    net, x = tfl.Interpreter(mixing(kind)), noise(23, 4)
    for size in (4, 4, 2, 23):
        assert_same(net.run_batch(x, batch_size=size, workers=workers), net.run_batch(x))


@pytest.mark.parametrize("value", [0, 3])
def test_equal_rows_do_not_hide_it(value):
    net, x = tfl.Interpreter(mixing("less the mean")), np.full((40, 4), value, np.float32)
    net.run_batch(x, batch_size=4)
    x[17] = 8
    assert_same(net.run_batch(x, batch_size=4), net.run_batch(x))


class Recorded(tfl.CustomOp):
    def __init__(self, function):
        self.function, self.lengths = function, []

    def output_shapes(self, node, shape):
        return [shape]

    def run(self, node, x):
        self.lengths.append(len(x))
        return self.function(x)


def test_each_size_is_compared_for_itself():
    hook = Recorded(lambda x: x[::-1] if len(x) == 3 else x)
    net = tfl.Interpreter(HOOKED, custom_ops={"Hook": hook})
    for count, lengths in ((8, [4, 4]), (11, [1] * 11), (10, [4, 4, 2])):
        for _ in range(2):
            hook.lengths.clear()
            assert_same(net.run_batch(numbered(count), batch_size=4), numbered(count))
        assert hook.lengths == lengths


def test_results_that_are_all_alike_prove_nothing_for_later_batches():
    hook = Recorded(lambda x: np.broadcast_to(x.max(axis=0) > 50, x.shape).astype(np.float32))
    net, x = tfl.Interpreter(HOOKED, custom_ops={"Hook": hook}), numbered(8)
    assert not net.run_batch(x, batch_size=4).any()
    assert_same(net.run_batch(10 * x, batch_size=4), net.run_batch(10 * x))
