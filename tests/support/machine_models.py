"""The models of the state machine, each with what it computes in NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import tflite_cy as tfl
from support import model_builder as mb
from support import toy_models as toy
from support.stateful_models import trainable

f32 = np.float32
# Enough for the allocator to unmap a block when it is freed, and for feedback to swap buffers.
LARGE = 40_000


class Entry(NamedTuple):
    """A graph.

    Attributes
    ----------
    shapes : callable
        From a length to the inputs' shapes. The first of `lengths` is the model's own.
    compute : callable
        From the state, and the inputs, to the outputs.
    learn : callable
        From a first input to what it adds to the state of a stateful model.
    """

    shapes: Callable
    compute: Callable
    lengths: tuple = (1, 2, 5, LARGE)
    dtypes: tuple = (f32,)
    key: str | None = None
    learn: Callable = np.asarray


class Case(NamedTuple):
    model: tfl.Model
    entries: tuple
    is_static: bool = True
    options: dict = {}  # noqa: RUF012


def reshaping():
    """The runtime lets RESHAPE share its operand's memory."""
    model = mb.ModelBuilder()
    g = model.main
    x, twice = g.input("x", shape=[-1, 2]), g.tensor("twice", shape=[-1, 2])
    g.op("ADD", [x, x], [twice])
    g.op("RESHAPE", [twice, g.constant([-1])], [g.output("flat", shape=[-1])])
    g.op("RESHAPE", [x, g.constant([-1])], [g.output("same", shape=[-1])])
    return model.build()


def after_where():
    """The output lies in the arena, which is planned again in the middle of each invoke."""
    model = mb.ModelBuilder()
    g = model.main
    found, real = g.tensor("found", "int64", [-1, 1]), g.tensor("real", shape=[-1, 1])
    g.op("WHERE", [g.input("mask", "bool", [-1])], [found])
    g.op("CAST", [found], [real])
    g.op("ADD", [real, real], [g.output("y", shape=[-1, 1])])
    return model.build()


def _dense(total, x):
    return [np.maximum(x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)]


def _case(data, *entries, **rest):
    return Case(tfl.Model(data), entries, **rest)


CASES = {
    "static": _case(toy.dense(), Entry(lambda n: [(n, 4)], _dense)),
    "reshaping": _case(
        reshaping(), Entry(lambda n: [(n, 2)], lambda _, x: [2 * x.ravel(), x.ravel()])
    ),
    "signatures": _case(
        toy.two_signatures(),
        Entry(
            lambda n: [(n,)] * 2, lambda _, x, a: [x + a, x - a], dtypes=(f32, f32), key="combine"
        ),
        Entry(lambda n: [(n,)], lambda _, x: [3 * x], key="scale"),
    ),
    "dynamic": _case(
        after_where(),
        Entry(lambda n: [(n,)], lambda _, x: [2 * np.argwhere(x).astype(f32)], dtypes=(bool,)),
        is_static=False,
    ),
    "python op": _case(
        toy.custom_op("Repeat", shape=(-1,)),
        Entry(lambda n: [(n,)], lambda _, x: [x.repeat(int(x[0]) + 1)]),
        is_static=False,
        options={"custom_ops": {"Repeat": lambda x: x.repeat(int(x[0]) + 1)}},
    ),
    "strings": _case(
        toy.string_gather(),
        Entry(lambda n: [(n,), (2,)], lambda _, x, at: [x[at]], (3, 4, 500), (object, np.int32)),
        is_static=False,
    ),
    "resource": _case(
        toy.accumulator((1, LARGE)),
        Entry(lambda n: [(1, n)], lambda total, x: [total], (LARGE,)),
    ),
    "trained": _case(
        trainable(),
        Entry(
            lambda n: [(n, 1)],
            lambda total, x: [x * (1 + total)],
            (1, 2, 5),
            key="infer",
            learn=lambda x: 0,
        ),
        Entry(
            lambda n: [(n, 1)],
            lambda total, x: [np.full((1, 1), 1 + np.max(total), f32)],
            (1, 2, 4),
            key="train",
            learn=lambda x: x.mean(),
        ),
    ),
    "variable": _case(
        toy.variable_tensor(), Entry(lambda n: [(n, 2)], lambda total, x: [total], (1,))
    ),
    "feedback": _case(
        toy.explicit_state((1, LARGE)),
        Entry(
            lambda n: [(1, n)] * 2,
            lambda _, x, state: [2 * (state + x), state + x],
            (LARGE, 2),
            (f32, f32),
        ),
        options={"feedback": {"next_state": "state"}},
    ),
}
