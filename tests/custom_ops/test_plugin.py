"""Delegate plugins, through a small one in C that really runs a node."""

import ctypes
import gc

import numpy as np
import pytest
from support import toy_models as toy
from support.processes import TESTS, compile_shared

import tflite_cy as tfl

SOURCE = TESTS / "native" / "plugin.c"
X, A = np.array([5, 7], np.float32), np.array([1, 2], np.float32)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return compile_shared(SOURCE, tmp_path_factory.mktemp("plugin") / "libtest.so")


@pytest.fixture
def plugin(path):
    """Loads the plugin, which then adds 100 to each sum that it computes."""
    return lambda mode="", offset=100: tfl.load_delegate(path, {"mode": mode, "offset": offset})


@pytest.fixture
def counter(path):
    return lambda name: ctypes.c_int.in_dll(ctypes.CDLL(str(path)), name).value


@pytest.fixture(autouse=True)
def silence(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def runners(net):
    return {step.op: step.runner for step in net.execution_plan}


def test_a_plugin_runs_its_node_and_xnnpack_the_rest(plugin):
    net = tfl.Interpreter(toy.two_signatures(), delegates=[plugin()])
    assert runners(net) == {"ADD": "libtest.so", "SUB": "XNNPACK"}
    assert [result.tolist() for result in net.run(X, A)] == [[106, 109], [4, 5]]


def test_delegates_apply_in_order(plugin):
    net = tfl.Interpreter(toy.add(shape=[2]), delegates=[plugin(offset=10), plugin(offset=20)])
    assert net.run(X, A).tolist() == [16, 19]


def test_the_three_load_errors_differ(plugin, tmp_path):
    with pytest.raises(tfl.DelegateError, match=r"cannot load the delegate library.*absent\.so"):
        tfl.load_delegate(tmp_path / "absent.so")
    for symbol in ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate"):
        lacking = compile_shared(SOURCE, tmp_path / f"{len(symbol)}.so", f"-D{symbol}=renamed")
        with pytest.raises(tfl.DelegateError, match=f"not a TFLite delegate plugin.*{symbol}"):
            tfl.load_delegate(lacking)
    with pytest.raises(tfl.DelegateError, match=r"refused.*no test device is attached"):
        plugin("refuse")


def test_only_delegates_are_taken(path):
    with pytest.raises(tfl.DelegateError, match=r"load_delegate\(\)"):
        tfl.Interpreter(toy.add(), delegates=[str(path)])
    with pytest.raises(tfl.DelegateError, match="NUL"):
        tfl.load_delegate(path, {"mode": "a\0b"})


def test_apply_delegate_keeps_shapes_and_inputs(plugin):
    net = tfl.Interpreter(toy.add(shape=[-1]))
    assert net.run(X, A).tolist() == [6, 9]
    net.apply_delegate(plugin())
    net.invoke()
    assert net.outputs[0].read().tolist() == [106, 109]


def test_a_failing_prepare_keeps_the_old_interpreter(plugin):
    with pytest.raises(tfl.DelegateError, match=r"libtest.so.*rejects this graph"):
        tfl.Interpreter(toy.add(), delegates=[plugin("reject")])
    net = tfl.Interpreter(toy.accumulator())
    handle = net.outputs[0]
    net.run(A)
    with pytest.raises(tfl.DelegateError, match="rejects this graph"):
        net.apply_delegate(plugin("reject"))
    net.invoke()
    assert handle.read().tolist() == [[2, 4]]
    net.num_threads = 2  # The failed delegate is not tried again.
    assert net.run(A).tolist() == [[3, 6]]


def test_a_failing_invoke_does_not_fall_back(plugin):
    net = tfl.Interpreter(toy.add(shape=[2]), delegates=[plugin("broken")])
    for _ in range(2):
        with pytest.raises(tfl.InvokeError, match="overheated"):
            net.run(X, A)


@pytest.mark.parametrize("mode", ["", "static"])
def test_a_plugin_stays_through_resizes_good_and_bad(plugin, mode):
    net = tfl.Interpreter(toy.two_signatures(), delegates=[plugin(mode)])
    for size in (3, 1000, 2):
        ones = np.ones(size, np.float32)
        assert [result.tolist() for result in net.run(ones, ones)] == [[102] * size, [0] * size]
    with pytest.raises(tfl.ShapeError, match="cannot broadcast"):
        net.resize_input("a", [1])
    assert net.run(X, A)["sum"].tolist() == [106, 109]


def test_a_static_only_plugin_refuses_a_dynamic_graph(plugin):
    net = tfl.Interpreter(toy.where(2))
    with pytest.raises(tfl.DelegateError, match="only static graphs"):
        net.apply_delegate(plugin("static"))
    assert net.run([False, True]).tolist() == [[1]]


@pytest.mark.parametrize("mode", ["", "static"])
def test_a_plugin_stays_through_a_reset_under_views(plugin, mode):
    net = tfl.Interpreter(toy.accumulator(), delegates=[plugin(mode)])
    total = np.asarray(net.outputs[0])
    for _ in range(2):
        net.run(A)
        net.run(A)
        assert total.tolist() == [[202, 204]]
        net.reset()


def test_each_interpreter_has_a_delegate_that_dies_with_its_last_view(plugin, counter):
    gc.collect()
    before, shared = counter("live_delegates"), plugin()
    first, second = (tfl.Interpreter(toy.add(), delegates=[shared]) for _ in range(2))
    assert counter("live_delegates") == before + 2
    view = memoryview(second.outputs[0])
    first.close()
    second.close()
    assert counter("live_delegates") == before + 1
    view.release()
    assert counter("live_delegates") == before


def test_num_threads_reaches_the_runtime(plugin, counter):
    net = tfl.Interpreter(toy.add(), delegates=[plugin()], num_threads=3)
    assert counter("threads_seen") == 3
    net.num_threads = 2
    assert counter("threads_seen") == 2


@pytest.mark.parametrize("allowed", [True, False])
def test_buffer_handle_outputs_are_copied_only_when_read(plugin, counter, allowed):
    net = tfl.Interpreter(
        toy.add(shape=[2]), delegates=[plugin("handles")], allow_buffer_handle_output=allowed
    )
    net.inputs[0].write(X)
    before = counter("copies_from_device")
    for _ in range(3):
        net.invoke()
    assert counter("copies_from_device") - before == (0 if allowed else 3)
    for _ in range(2):
        assert net.outputs[0].read().tolist() == [105, 107]
    assert counter("copies_from_device") - before == (1 if allowed else 3)
    assert net.run(X, A).tolist() == [106, 109]


@pytest.mark.parametrize("kind", ["view", "binding"])
def test_an_output_that_is_viewed_or_bound_is_never_left_on_the_device(plugin, kind):
    net = tfl.Interpreter(
        toy.add(shape=[2]), delegates=[plugin("handles")], allow_buffer_handle_output=True
    )
    output = net.outputs[0] if kind == "view" else tfl.Tensor.zeros([2], "float32")
    if kind == "binding":
        net.bind_output(0, output)
    view = np.asarray(output)
    net.inputs[0].write(X)
    net.invoke()
    assert view.tolist() == [105, 107]
