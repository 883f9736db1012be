"""A plugin that throws a C++ exception gives an error, and the process lives."""

import os
import shlex
import subprocess

import numpy as np
import pytest
from support import toy_models as toy
from support.float_mode import flushes
from support.isolation import isolated
from support.model_builder import ModelBuilder
from support.processes import TESTS, run_script

import tflite_cy as tfl
from tflite_cy import compat

X = np.array([5, 7], np.float32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    target = tmp_path_factory.mktemp("plugin") / "libthrowing.so"
    sources = TESTS / "native" / "plugin.c", TESTS / "native" / "throwing.cpp"
    flags = "-shared", "-fPIC", "-fexceptions", "-lstdc++", "-o", target
    subprocess.run([*shlex.split(os.environ.get("CC", "cc")), *sources, *flags], check=True)
    return str(target)


def load(path, step, mode=""):
    return tfl.load_delegate(path, {"throw": step, "mode": mode, "offset": 100})


@isolated
def test_while_it_is_created(path):
    with pytest.raises(tfl.DelegateError, match=r"libthrowing.*C\+\+ exception.*gave up in create"):
        load(path, "create")


@pytest.mark.parametrize("mode", ["", "static"])
@pytest.mark.parametrize(
    ("step", "reason"), [("claim", "unknown type"), ("init", "in init"), ("prepare", "in prepare")]
)
@isolated
def test_while_it_takes_a_graph(path, step, reason, mode):
    with pytest.raises(tfl.DelegateError, match=f"libthrowing.*{reason}"):
        tfl.Interpreter(toy.add(shape=[2]), delegates=[load(path, step, mode)]).run(X, X)
    net = tfl.Interpreter(toy.add(shape=[2]))
    net.run(X, X)
    with pytest.raises(tfl.DelegateError, match=reason):
        net.apply_delegate(load(path, step, mode))
    assert net.run(X, X).tolist() == [10, 14]


@pytest.mark.parametrize("options", [{}, {"xnnpack": False}, {"profile": True}])
@isolated
def test_while_it_runs_and_the_next_call_is_right(path, options):
    net = tfl.Interpreter(toy.two_signatures(), delegates=[load(path, "invoke")], **options)
    for _ in range(3):
        with pytest.raises(tfl.InvokeError, match="gave up in invoke"):
            net.run(-X, X)
        assert net.run(X, X)["sum"].tolist() == [110, 114]


@isolated
def test_on_other_threads_and_in_compat(path):
    model, plugin = toy.add(shape=[2]), load(path, "invoke")
    rows = np.stack([X, X, X, -X])
    with pytest.raises(tfl.InvokeError, match="gave up"):
        tfl.Interpreter(model, delegates=[plugin]).run_batch(rows, rows, workers=2)
    with tfl.Pool(model, 1, delegates=[plugin]) as pool:
        with pytest.raises(tfl.InvokeError, match="gave up"):
            pool.submit(-X, X).result()
        assert pool.submit(X, X).result().tolist() == [110, 114]
    delegates = [compat.load_delegate(path, {"throw": "invoke"})]
    official = compat.Interpreter(model_content=model, experimental_delegates=delegates)
    official.allocate_tensors()
    official.set_tensor(official.get_input_details()[0]["index"], -X)
    with pytest.raises(RuntimeError, match="gave up"):
        official.invoke()


@pytest.mark.parametrize("defers", [False, True])
@isolated
def test_while_it_hands_over_a_result(path, defers):
    plugin = load(path, "copy", "handles")
    net = tfl.Interpreter(toy.add(shape=[2]), delegates=[plugin], allow_buffer_handle_output=defers)
    with pytest.raises(tfl.InvokeError, match="gave up in copy"):
        net.invoke()
        net.outputs[0].read()


@isolated
def test_while_it_hands_over_to_another_node_or_a_signature(path):
    model = ModelBuilder()
    g = model.main
    x, doubled, y = g.input("x", shape=[2]), g.tensor("sum", shape=[2]), g.output("y", shape=[2])
    g.op("ADD", [x, x], [doubled])
    g.op("NEG", [doubled], [y])
    model.signature("negated", g, {"x": x}, {"y": y})
    g = model.subgraph("doubled")
    x, y = g.input("x", shape=[2]), g.output("y", shape=[2])
    g.op("ADD", [x, x], [y])
    model.signature("doubled", g, {"x": x}, {"y": y})
    net = tfl.Interpreter(model.build(), delegates=[load(path, "copy", "handles")])
    for key in ("negated", "doubled"):
        with pytest.raises(tfl.InvokeError, match="gave up in copy"):
            net.signature(key).run(X)


def test_a_build_without_the_catcher_warns_and_still_takes_plugins(path):
    script = """
        import sys
        sys.modules["tflite_cy._runtime.catching"] = None
        import tflite_cy as tfl
        from support import toy_models as toy

        plugin = tfl.load_delegate(sys.argv[1], {"offset": 100})
        print(tfl.Interpreter(toy.add(shape=[1]), delegates=[plugin]).run([1], [2]).item())
    """
    done = run_script(script, path)
    assert done.stdout == "103.0\n" and "without a C++ compiler" in done.stderr


@isolated
def test_the_runtime_s_flush_to_zero_ends_with_the_call(path):
    net = tfl.Interpreter(toy.add(shape=[2]), delegates=[load(path, "invoke")])
    with pytest.raises(tfl.InvokeError, match="gave up in invoke"):
        net.run(-X, X)
    assert not flushes()
