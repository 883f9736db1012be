"""One-node models with float values and quantized weights, each with a twin in plain floats."""

from typing import NamedTuple

import numpy as np

from support import model_builder as mb
from support.sweep_cases import bias, setting, state, w, x


class Hybrid(NamedTuple):
    """`axis` is that of the weights' output channels."""

    op: str
    operands: tuple
    axis: int = 0
    options: dict = {}  # noqa: RUF012


_CELL = (w(8, 6), w(8, 8), bias(8), state(2, 8))
_GATES = (*[w(8, 6)] * 4, *[w(8, 8)] * 4, *[None] * 3, *[bias(8)] * 4, None, None)
_STATES = (state(2, 8), state(2, 8))
HYBRIDS = {
    "depthwise": Hybrid("DEPTHWISE_CONV_2D", (x(1, 4, 4, 8), w(1, 3, 3, 8), bias(8)), 3),
    "convolution": Hybrid("CONV_2D", (x(1, 4, 4, 4), w(8, 3, 3, 4), bias(8))),
    "transposed": Hybrid("TRANSPOSE_CONV", (setting([1, 4, 4, 8]), w(8, 3, 3, 4), x(1, 4, 4, 4))),
    "dense": Hybrid("FULLY_CONNECTED", (x(2, 32), w(8, 32), bias(8))),
    "matmul": Hybrid("BATCH_MATMUL", (x(2, 4, 6), w(6, 8)), 1),
    "adjoint matmul": Hybrid("BATCH_MATMUL", (x(2, 4, 6), w(8, 6)), 0, {"adj_y": 1}),
    "embedding": Hybrid("EMBEDDING_LOOKUP", (setting([1, 7, 2]), w(8, 6))),
    "rnn": Hybrid("RNN", (x(2, 6), *_CELL)),
    "sequence rnn": Hybrid("UNIDIRECTIONAL_SEQUENCE_RNN", (x(2, 3, 6), *_CELL)),
    "svdf": Hybrid("SVDF", (x(2, 6), w(8, 6), w(8, 3), bias(8), state(2, 24))),
    "lstm": Hybrid("LSTM", (x(2, 6), *_GATES, *_STATES)),
    "sequence lstm": Hybrid("UNIDIRECTIONAL_SEQUENCE_LSTM", (x(2, 3, 6), *_GATES, *_STATES)),
}


class Form(NamedTuple):
    """How weights are quantized. `axis` is "first", "channels" or "other"."""

    scales: str
    axis: str
    zero_point: int = 0


FORMS = {
    "one scale": Form("one", "first"),
    "one scale, on the channels": Form("one", "channels"),
    "one scale, on another axis": Form("one", "other"),
    "per channel": Form("many", "channels"),
    "equal scales": Form("equal", "channels"),
    "along another axis": Form("many", "other"),
    "a zero point": Form("one", "first", 3),
    "zero points": Form("many", "channels", 3),
}


def _weights(graph, shape, case, form, dtype, generator):
    others = [at for at, length in enumerate(shape) if at != case.axis and length > 1]
    axis = {"first": 0, "channels": case.axis, "other": others[-1]}[form.axis]
    scales = np.linspace(0.02, 0.1, 1 if form.scales == "one" else shape[axis])
    scales = np.full(len(scales), 0.05) if form.scales == "equal" else scales
    stored = generator.integers(0 if dtype == "uint8" else -7, 8, shape)
    if dtype is None:
        along = [-1 if at == axis else 1 for at in range(len(shape))]
        return graph.constant((stored - form.zero_point) * scales.reshape(along), "float32")
    return graph.constant(stored, dtype, scale=scales, axis=axis, zero_point=form.zero_point)


def build(case, form, dtype, result_shape=(1,)):
    """Give a model and its inputs. With no `dtype` the weights are the floats that int8 means."""
    model, generator = mb.ModelBuilder(), np.random.default_rng(0)
    g, operands, inputs = model.main, [], []
    for operand in case.operands:
        role, shape = (operand.role, operand.shape) if operand else (None, None)
        if role == "data":
            operands.append(g.input(shape=shape))
            inputs.append(generator.uniform(-1, 1, shape).astype(np.float32))
        elif role == "weight":
            operands.append(_weights(g, shape, case, form, dtype, generator))
        elif role == "variable":
            operands.append(g.tensor(shape=shape, variable=True))
        elif role is None:
            operands.append(-1)
        else:
            operands.append(g.constant(operand.values or np.zeros(shape, np.float32)))
    g.op(case.op, operands, [g.output(shape=result_shape)], **case.options)
    return model.build(), inputs


def depthwise_with_one_scale(channels=64):
    """On ones, each channel gives 9. Ultralytics' exports have such nodes."""
    model = mb.ModelBuilder()
    g = model.main
    weights = g.constant(np.full((1, 3, 3, channels), 2, np.int8), name="weights", scale=0.5)
    operands = [g.input(shape=[1, 3, 3, channels]), weights, g.constant([0.0] * channels)]
    result = g.output(shape=[1, 1, 1, channels])
    g.op("DEPTHWISE_CONV_2D", operands, [result], padding=mb.VALID, version=4)
    return model.build()
