"""The plan says who runs each node and why, and is always current."""

import numpy as np
import pytest
from support import mediapipe_ops, optimizable
from support.case_maker import Maker

import tflite_cy as tfl
from tflite_cy._optimize import pipeline
from tflite_cy._runtime import plan as reasons
from tflite_cy._runtime.delegates import create_xnnpack
from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._runtime.plan import Runner

MODEL = optimizable.spectra()


def choices(model=MODEL, **options):
    """By node of the main graph: who runs it, why, and under which name."""
    steps = tfl.Interpreter(model, **options)._session.native.plan.subgraphs[0]
    return {node: (step.runner, step.reason, step.name) for step in steps for node in step.nodes}


def test_each_node_has_a_runner_and_a_reason(without_engine):
    found = choices()
    assert sorted(found) == list(range(len(tfl.Model(MODEL)._layout.subgraphs[0].operators)))
    assert found[0] == (Runner.OPTIMIZER, reasons.BEATS_XNNPACK, "thin_convolution")
    assert found[1] == (Runner.XNNPACK, reasons.DELEGATED, "XNNPACK")
    assert found[3] == (Runner.OPTIMIZER, reasons.BEATS_BUILTIN, "fft")
    assert choices(optimize=False)[3] == (Runner.RUNTIME, reasons.NOT_TAKEN, "")


def test_a_users_delegate():
    class Spectra(tfl.Delegate):
        def claims(self, node):
            return node.op == "RFFT2D"

    assert choices(delegates=[Spectra()])[3] == (Runner.DELEGATE, reasons.DELEGATED, "Spectra")


def test_why_a_kernel_left_a_node(monkeypatch):
    m = Maker(0)
    operands = [m.graph.input("", "int32", [20, 20]), m.graph.constant(np.int32([1]))]
    m.graph.op("ARG_MAX", operands, [m.graph.output("", "int32", [20])])
    assert choices(m.model.build()) == {0: (Runner.RUNTIME, reasons.NO_KERNEL_FITS, "")}

    monkeypatch.setattr(pipeline, "settings_of", lambda *_: 1 / 0)
    runner, reason, _ = choices()[3]
    assert runner is Runner.RUNTIME and "ZeroDivisionError" in reason


def test_ops_that_the_runtime_lacks():
    supplied = mediapipe_ops.unpool(np.random.default_rng(0), 1).model()
    assert choices(supplied, xnnpack=False) == {0: (Runner.SUPPLIED, reasons.RUNTIME_LACKS_OP, "")}

    m = Maker(0)
    m.graph.custom("Unheard", [m.graph.input("", shape=[1])], [m.graph.output("", shape=[1])])
    assert choices(m.model.build()) == {0: (Runner.NOBODY, reasons.RUNTIME_LACKS_OP, "")}


def test_a_delegate_gives_a_new_plan_and_leaves_the_old_one():
    library = tfl.Library.default()
    native = NativeInterpreter(library, tfl.Model(MODEL)._program)
    native.create("the model", 1, False, False, None)
    before = native.plan
    native.apply(create_xnnpack(library, 1, False, False, None))
    assert (0, 0) in native.plan.nodes_run_by(Runner.XNNPACK)
    assert {step.runner for step in before.subgraphs[0]} == {Runner.RUNTIME}
    with pytest.raises(AttributeError):
        native.plan = before
    with pytest.raises(AttributeError):
        before.subgraphs[0][0].runner = Runner.XNNPACK
