"""Python code within the runtime has the caller's floating-point mode, and no mode leaks."""

import ctypes

import numpy as np
import pytest
from support import toy_models as toy
from support.float_mode import flushes
from support.model_builder import ModelBuilder
from support.processes import TESTS, compile_shared

import tflite_cy as tfl

TINY = np.float32([2**-126])
X = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def set_flushing(tmp_path_factory):
    target = tmp_path_factory.mktemp("mode") / "libmode.so"
    return ctypes.CDLL(str(compile_shared(TESTS / "native" / "float_mode.c", target))).set_flushing


@pytest.fixture(params=[False, True], ids=["denormals", "flushing"])
def mode(request, set_flushing):
    set_flushing(request.param)
    assert flushes() == request.param
    yield request.param
    after = flushes()
    set_flushing(False)
    assert after == request.param


def chain(*ops):
    """Each of `ops` is "MUL", which quarters its input, or a custom op's name."""
    model = ModelBuilder()
    g = model.main
    x = g.input("x", shape=[1])
    for op in ops:
        x, before = g.tensor(shape=[1]), x
        if op == "MUL":
            g.op(op, [before, g.constant([0.25])], [x])
        else:
            g.custom(op, [before], [x])
    g.outputs.append(x)
    return model.build()


def test_a_function_computes_denormals():
    net = tfl.Interpreter(chain("Quarter"), custom_ops={"Quarter": lambda x: x / 4})
    assert net.run(TINY).tolist() == [2**-128]


def test_every_callback_has_the_caller_s_mode(mode):
    seen = {}

    def note(what):
        seen.setdefault(what, set()).add(flushes())

    class Result(np.ndarray):
        def __del__(self):
            note("finalizer")

    class Op(tfl.CustomOp):
        def output_shapes(self, node, shape):
            note("op's shapes")

        def run(self, node, x):
            note("op")
            return x.view(Result)

    class Claiming(tfl.Delegate):
        def claims(self, node):
            note("claims")
            return node.op == "Claimed"

        def compile(self, partition):
            note("compile")
            return lambda x: note("partition") or x

        def output_shapes(self, partition, shape):
            note("partition's shapes")

    # What follows a dynamic tensor is prepared during the invoke.
    net = tfl.Interpreter(
        chain("Op", "Claimed", "Op"), custom_ops={"Op": Op()}, delegates=[Claiming()]
    )
    net.run([1.0])
    net.run_batch(np.ones((3, 1), np.float32))
    assert list(seen.values()) == [{mode}] * 7


def test_the_mode_is_that_of_each_call(set_flushing):
    seen = []
    net = tfl.Interpreter(chain("Op"), custom_ops={"Op": lambda x: seen.append(flushes()) or x})
    for is_on in (False, True, False):
        set_flushing(is_on)
        net.run([1.0])
    assert seen == [False, True, False]


def test_the_runtime_gets_its_own_mode_back():
    alone = tfl.Interpreter(chain("MUL"), xnnpack=False).run(TINY)
    net = tfl.Interpreter(chain("Op", "MUL"), custom_ops={"Op": lambda x: x}, xnnpack=False)
    assert net.run(TINY).tobytes() == alone.tobytes()


def test_an_op_that_runs_another_interpreter(mode):
    seen = []
    inner = tfl.Interpreter(chain("Op"), custom_ops={"Op": lambda x: seen.append(flushes()) or x})

    def outer(x):
        result = inner.run(x)
        seen.append(flushes())
        return result

    tfl.Interpreter(chain("Op"), custom_ops={"Op": outer}).run([1.0])
    assert seen == [mode, mode]


def test_no_call_leaks_a_mode(mode, set_flushing):
    def changes_it_and_fails(x):
        set_flushing(not mode)
        raise KeyError

    with pytest.raises(tfl.InvokeError):
        tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": changes_it_and_fails}).run(X)
    assert flushes() == mode
    with pytest.raises(tfl.InvokeError):
        tfl.Interpreter(toy.string_gather()).run(["a"], [5])
    assert flushes() == mode
    for threads in (1, 2):
        tfl.Interpreter(toy.add(), num_threads=threads).run(X, X)
        assert flushes() == mode
