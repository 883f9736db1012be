"""The engine takes a kind of node only if the runtime rounds it as the engine does."""

from typing import NamedTuple

import numpy as np
import pytest
from support.engine_networks import Network
from support.engine_runs import check, left_by_engine, needs_engine, taken_by_engine
from support.kernel_cases import IS_OLD_RUNTIME

import tflite_cy as tfl
from tflite_cy._optimize.engine import rounding
from tflite_cy._session.reference import PlainRuntime

pytestmark = needs_engine
LAYERS = ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"]
XNNPACKS = [*LAYERS, "ADD", "SUB", "MUL", "MEAN", "RESIZE_BILINEAR"]
BUILTINS = ["AVERAGE_POOL_2D", "RESIZE_NEAREST_NEIGHBOR"]
KINDS = [f"{op} {element}" for op in XNNPACKS + BUILTINS for element in ("int8", "uint8")]
KINDS += [f"{op} dynamic" for op in LAYERS]
KINDS += ["CONV_2D dynamic by row", "CONV_2D int8 with gaps", "RESIZE_NEAREST_NEIGHBOR float32"]
KINDS += [f"{op} float32" for op in (*LAYERS[1:], "AVERAGE_POOL_2D", "RESIZE_BILINEAR")]
KINDS += ["MAX_POOL_2D float32 newer", "MEAN float32 newer"]


def plain():
    return PlainRuntime(tfl.Library.default(), False)


class Altered(NamedTuple):
    """The real runtime, whose results then pass through `alter`."""

    alter: object

    @property
    def key(self):
        return self

    def run(self, program, feeds):
        (results,), in_xnnpack = plain().run(program, feeds)
        return [self.alter(program, feeds[0], results)], in_xnnpack


@pytest.mark.default_runtime
@pytest.mark.parametrize("kind", KINDS)
def test_the_default_runtime_matches(kind, row):
    assert rounding._compare(plain(), kind)


def test_only_an_older_runtime_inverts_a_dynamic_factor_twice():
    assert rounding.matches(plain(), "FULLY_CONNECTED dynamic inverted") == IS_OLD_RUNTIME


@pytest.mark.parametrize("op", ["MAX_POOL_2D", "MEAN"])
def test_each_runtime_has_one_way_with_nan(op):
    found = [rounding.matches(plain(), f"{op} float32{way}") for way in ("", " newer")]
    assert found == [IS_OLD_RUNTIME, not IS_OLD_RUNTIME]


def test_a_pointwise_dynamic_layer_has_one_kind_of_range():
    kinds = ["CONV_2D dynamic by row", "CONV_2D dynamic pointwise"]
    assert sorted(rounding.matches(plain(), kind) for kind in kinds) == [False, True]


@pytest.mark.parametrize("kind", KINDS)
def test_one_other_value_is_refused(kind):
    def nudge(program, feed, results):
        values = np.frombuffer(results[0], np.uint8).copy()
        if kind.split()[1] in ("dynamic", "float32"):
            values.view(np.float32)[-1] = 123
        else:
            values[-2] ^= 1
        return [values.tobytes()]

    assert not rounding.matches(Altered(nudge), kind)


@pytest.mark.parametrize("element", ["int8", "uint8"])
@pytest.mark.parametrize("op", [*LAYERS, "MUL", "MEAN", "RESIZE_BILINEAR"])
def test_the_rounding_of_the_builtin_kernels_is_refused(op, element):
    """They round in fixed point, much as XNNPACK does on Arm."""

    def builtin(program, feed, results):
        net = tfl.Interpreter(bytes(program.buffer), xnnpack=False)
        pairs = zip(feed, net.inputs, strict=True)
        return [net.run(*[np.frombuffer(b, x.dtype).reshape(x.shape) for b, x in pairs]).tobytes()]

    assert not rounding.matches(Altered(builtin), f"{op} {element}")


def test_only_the_nodes_of_a_refused_kind_are_left(monkeypatch):
    monkeypatch.setitem(rounding._verdicts, (plain().key, "DEPTHWISE_CONV_2D int8"), False)
    n = Network()
    n.conv(n.depthwise(n.conv(n.input([1, 8, 8, 3]), 8)), 8)
    net = check(n, may_leave=["this runtime computes it in another way"])
    assert (taken_by_engine(net), set(left_by_engine(net))) == ({0, 2}, {1})
