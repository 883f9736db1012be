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


TIED = ("bias", "stride", "scale", "axis", "block scales", "input scale", "op")


def tied(difference, channels=32):
    """Two nodes with one buffer of weights, which differ as `TIED` names it, or in "size"."""
    model = mb.ModelBuilder()
    g = model.main
    random = np.random.default_rng(1)
    kernel = (channels, 2, 2, channels)
    if difference in ("stride", "op", "size", None):
        weights = g.constant(random.normal(size=kernel).astype(np.float32), name="tied")
    else:
        values = random.integers(-7, 8, (channels, channels))
        data = mb.pack_values(values, "int4" if difference == "block scales" else "int8")
        shared = {2: mb.u32(model.buffer(data))}
    for n in range(2):
        second = {name: n * (name == difference) for name in (*TIED, "size")}
        if difference in ("stride", "op", "size", None):
            side, stride = 4 + second["size"], 1 + second["stride"]
            x = g.input(f"x{n}", shape=[1, side, side, channels])
            shape = [1, side * stride, side * stride, channels]
            y = g.output(f"y{n}", shape=shape)
            if second["op"]:
                g.op("CONV_2D", [x, weights, g.constant(np.zeros(channels, np.float32))], [y])
            else:
                operands = [g.constant(shape), weights, x]
                g.op("TRANSPOSE_CONV", operands, [y], stride_w=stride, stride_h=stride)
            continue
        is_int8 = difference == "input scale"
        kind = {"dtype": "int8", "scale": 1.0 + second["input scale"]} if is_int8 else {}
        x = g.input(f"x{n}", shape=[1, channels], **kind)
        y = g.output(f"y{n}", shape=[1, channels], **kind)
        if difference == "block scales":
            scales = g.constant(np.full((channels, channels // 32), 1 + n, np.float16))
            blocks = {4: mb.u8(2), 5: {0: mb.i32(scales), 1: mb.i32(-1), 2: mb.i32(32)}}
            weights = g.tensor("tied", "int4", values.shape, fields=shared | {4: blocks})
        else:
            scale = np.linspace(1, 2 + second["scale"], channels)
            weights = g.tensor(
                "tied", "int8", values.shape, scale=scale, axis=second["axis"], fields=shared
            )
        bias = g.constant(np.full(channels, n, np.float32)) if difference == "bias" else -1
        g.op("FULLY_CONNECTED", [x, weights, bias], [y], version=9)
    return model.build()


def marked(differences):
    """As parameters of a test. Only a new runtime reads weights that are quantized by blocks."""
    import pytest

    marks = {"block scales": pytest.mark.default_runtime}
    return [pytest.param(name, marks=marks.get(name, ())) for name in sorted(differences)]
