"""Standalone tensors as the storage of inputs and outputs."""

import numpy as np
import pytest
from support import toy_models as toy

import tflite_cy as tfl

X = np.array([[1, 2, 3, 4]], np.float32)


def dense(x):
    return np.maximum(x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0).tolist()


def zeros(*shape):
    return tfl.Tensor.zeros(shape, np.float32)


@pytest.fixture(params=[True, False], ids=["xnnpack", "builtin"])
def net(request):
    return tfl.Interpreter(toy.dense(), xnnpack=request.param)


def test_double_buffering_copies_nothing(net):
    pairs, handle = [(zeros(1, 4), zeros(1, 3)) for _ in range(2)], net.outputs[0]
    views = [(np.asarray(x), np.asarray(y)) for x, y in pairs]
    for frame in range(1, 7):
        (x, y), (x_view, y_view) = pairs[frame % 2], views[frame % 2]
        net.bind_input("x", x)
        net.bind_output(0, y)
        x_view[...] = X * frame
        net.invoke()
        assert y_view.tolist() == handle.read().tolist() == dense(X * frame)
        assert np.shares_memory(np.asarray(net.inputs[0]), x_view)
        if frame > 1:
            assert views[1 - frame % 2][1].tolist() == dense(X * (frame - 1))
    assert net.generation == 0


def test_run_goes_through_bound_memory(net):
    x, y = zeros(1, 4), zeros(1, 3)
    net.bind_input(0, x)
    net.bind_output(0, y)
    assert net.run(X).tolist() == y.read().tolist() == dense(X)
    assert x.read().tolist() == X.tolist()
    assert net.run(x, out=y) is y
    assert y.read().tolist() == dense(X)


def test_bound_memory_outlives_its_tensor():
    size = 1 << 20
    net = tfl.Interpreter(toy.add(shape=[size]))
    with tfl.Tensor(np.ones(size, np.float32)) as ones, zeros(size) as total:
        net.bind_input("a", ones)
        net.bind_input("b", ones)
        net.bind_output("sum", total)
    del ones, total
    net.invoke()
    view = np.asarray(net.outputs[0])
    net.close()
    assert (view == 2).all()


def test_a_bound_tensor_outlives_the_interpreter(net):
    y = zeros(1, 3)
    net.bind_output(0, y)
    net.run(X)
    net.close()
    assert y.read().tolist() == dense(X)


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_resize_that_outgrows_a_binding_is_refused(net, side):
    net.resize_input(0, [2, 4])
    bound = zeros(2, 4 if side == "input" else 3)
    getattr(net, f"bind_{side}")(0, bound)
    batch = np.concatenate([X, 2 * X])
    for grow in (lambda: net.resize_input(0, [3, 4]), lambda: net.run(X.repeat(500, axis=0))):
        with pytest.raises(tfl.ShapeError, match=f"{side} .* bound"):
            grow()
        assert net.run(batch).tolist() == dense(batch)
    assert net.run(3 * X).tolist() == dense(3 * X)
    assert bound.read()[:1].tolist() == ((3 * X).tolist() if side == "input" else dense(3 * X))


def test_bindings_survive_a_rebuild(net):
    x, y = tfl.Tensor(X), zeros(1, 3)
    net.bind_input(0, x)
    net.bind_output(0, y)
    net.num_threads = 2
    net.invoke()
    assert (x.read().tolist(), y.read().tolist()) == (X.tolist(), dense(X))


def test_a_view_blocks_binding_only_for_its_own_slot(net):
    view = np.asarray(net.inputs[0])
    with pytest.raises(tfl.TensorInUseError, match="'x'"):
        net.bind_input(0, zeros(1, 4))
    y = zeros(1, 3)
    net.bind_output(0, y)
    view[...] = X
    net.invoke()
    assert y.read().tolist() == dense(X)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda net: X, tfl.DTypeError, "standalone"),
        (lambda net: net.inputs[0], tfl.DTypeError, "standalone"),
        (lambda net: tfl.Tensor.zeros((1, 4), "int32"), tfl.DTypeError, "int32"),
        (lambda net: zeros(1, 3), tfl.ShapeError, r"\(1, 4\), got \(1, 3\)"),
        (lambda net: zeros(4, 1), tfl.ShapeError, r"got \(4, 1\)"),
        (lambda net: tfl.Tensor.__new__(tfl.Tensor), tfl.ClosedError, "closed"),
    ],
)
def test_a_refused_binding_changes_nothing(net, make, error, cause):
    net.inputs[0].write(X)
    with pytest.raises(error, match=cause):
        net.bind_input(0, make(net))
    net.invoke()
    assert net.outputs[0].read().tolist() == dense(X)


def test_a_dynamic_graph_binds_inputs_but_not_outputs():
    net = tfl.Interpreter(toy.where(3))
    net.bind_input(0, tfl.Tensor([False, False, True]))
    net.invoke()
    with pytest.raises(tfl.ShapeError, match="dynamic"):
        net.bind_output(0, tfl.Tensor.zeros((1, 1), "int64"))
    assert net.outputs[0].read().tolist() == [[2]]


def test_strings_cannot_be_bound():
    with pytest.raises(tfl.DTypeError, match="size varies"):
        tfl.Interpreter(toy.string_gather()).bind_input(0, tfl.Tensor(["a", "b", "c"]))


def test_two_buffers_can_swap_but_not_alias():
    net = tfl.Interpreter(toy.add(shape=[2]))
    net.inputs["b"].write([1, 2])
    first, second = zeros(2), zeros(2)
    for _ in range(3):
        net.bind_input("a", first)
        net.bind_output(0, second)
        net.invoke()
        first, second = second, first
    assert first.read().tolist() == [3, 6]
    net.bind_input("a", first)
    with pytest.raises(tfl.InvokeError, match="Rebind"):
        net.invoke()


def test_a_tensor_with_other_quantization_is_refused():
    net = tfl.Interpreter(toy.identity("int8", [1, 2], scale=0.5))
    with pytest.raises(tfl.DTypeError, match="quantization"):
        net.bind_input(0, tfl.Tensor.zeros((1, 2), "int8", tfl.Quantization(0.25, 0)))
    same = tfl.Tensor.zeros((1, 2), "int8", tfl.Quantization(0.5, 0))
    net.bind_input(0, same)
    same.quantize([[1.0, -2.0]])
    assert net.inputs[0].dequantize().tolist() == [[1.0, -2.0]]
