"""What the tests of batches, feedback and pools share."""

import threading

import numpy as np

import tflite_cy as tfl
from support import model_builder as mb
from support import toy_models as toy

# Only a failing test waits this long.
PATIENCE = 30


def noise(*shape, dtype="float32", seed=0):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def numbered(count):
    """Samples for `hooked`, each filled with its own row number."""
    return np.repeat(np.arange(count, dtype=np.float32), 2).reshape(count, 2)


def assert_same(got, expected):
    np.testing.assert_array_equal(got, expected, strict=True)


def hook_options(hook):
    """Options for `HOOKED`, which doubles `x[1, 2]` after calling `hook` with its first value."""

    class Hook(tfl.CustomOp):
        def output_shapes(self, node, shape):
            return [shape]

        def run(self, node, x):
            hook(int(x.flat[0]))
            return 2 * x

    return {"custom_ops": {"Hook": Hook()}}


HOOKED = toy.custom_op("Hook", shape=(1, 2))


def hooked(hook):
    return tfl.Interpreter(HOOKED, **hook_options(hook))


def failing_at(bad_row):
    def hook(row):
        if row == bad_row:
            raise ArithmeticError("bad sample")

    return hook


class Gate:
    """A hook that holds every call until it is opened, and lists the rows that came."""

    def __init__(self):
        self.rows = []
        self._arrivals, self._opened = threading.Semaphore(0), threading.Event()

    def __call__(self, row):
        self.rows.append(row)
        self._arrivals.release()
        assert self._opened.wait(PATIENCE)

    def await_arrivals(self, count=1):
        for _ in range(count):
            assert self._arrivals.acquire(timeout=PATIENCE)

    def open(self):
        self._opened.set()


def wide_dense(size=520):
    """`y[-1, size] = x @ weights.T`, with over 1 MB of weights. Gives the model and those."""
    model = mb.ModelBuilder()
    g = model.main
    weights = noise(size, size)
    operands = [g.input("x", shape=[-1, size]), g.constant(weights), -1]
    g.op("FULLY_CONNECTED", operands, [g.output("y", shape=[-1, size])])
    return model.build(), weights
