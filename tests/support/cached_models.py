"""Models for the weight cache, which other processes must be able to import."""

import numpy as np

import tflite_cy as tfl
from support import model_builder as mb

ONES = np.ones((1, 64), np.float32)


def scaling(factor):
    """`y = factor * x`. Two such models differ only in their weights."""
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input("x", shape=[-1, 64]), g.constant(factor * np.eye(64, dtype=np.float32)), -1]
    g.op("FULLY_CONNECTED", operands, [g.output("y", shape=[-1, 64])])
    return model.build()


def check(factor, folder, **options):
    net = tfl.Interpreter(scaling(factor), weight_cache=folder, **options)
    np.testing.assert_array_equal(net.run(ONES), factor * ONES)
    return net
