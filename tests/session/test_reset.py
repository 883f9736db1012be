"""State, and forgetting it."""

import numpy as np
import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

STEP = np.array([[1, 2]], np.float32)


@pytest.fixture(
    params=[(m, x) for m in (toy.accumulator, toy.variable_tensor) for x in (True, False)]
)
def net(request):
    build, xnnpack = request.param
    return tfl.Interpreter(build(), xnnpack=xnnpack)


def totals(net, count=3):
    return [net.run(STEP)[0, 1] for _ in range(count)]


def test_state_carries_until_a_reset(net):
    net.reset()
    for _ in range(2):
        assert totals(net) == [2, 4, 6]
        net.reset()


def test_allocating_again_or_a_resize_to_the_same_shape_keeps_state(net):
    totals(net)
    net.allocate_tensors()
    net.resize_input(0, [1, 2])
    assert totals(net, 1) == [8]


def test_handles_and_views_survive(net):
    handle = net.outputs[0]
    x, total = np.asarray(net.inputs[0]), memoryview(handle)
    for scale in (1, 10, 100):
        x[...] = STEP * scale
        for count in (1, 2, 3):
            net.invoke()
            assert total.tolist() == handle.read().tolist() == (STEP * scale * count).tolist()
        net.reset()
    assert net.generation == 0
    net.close()
    x[...] = 1
    assert x.tolist() == [[1, 1]]


def test_views_taken_between_resets_all_stay_live(net):
    views = []
    for _ in range(3):
        views.append(np.asarray(net.outputs[0]))
        net.reset()
        totals(net, 2)
        assert [view.tolist() for view in views] == [[[2, 4]]] * len(views)
    views.clear()
    net.reset()
    assert totals(net) == [2, 4, 6]


def test_bindings_stay(net):
    x, total = tfl.Tensor(STEP), tfl.Tensor.zeros((1, 2), "float32")
    net.bind_input(0, x)
    net.bind_output(0, total)
    for _ in range(2):
        net.invoke()
        net.invoke()
        assert total.read().tolist() == [[2, 4]]
        net.reset()


def test_a_rebuild_keeps_the_state(net):
    totals(net)
    net.num_threads = 2
    assert totals(net) == [8, 10, 12]


def test_run_does_not_resize_over_state_and_shapes_survive_a_reset():
    model = mb.ModelBuilder()
    g = model.main
    x, eye = g.input("x", shape=[1, 2]), g.constant(np.eye(2, dtype=np.float32))
    operands = [x, eye, eye, g.constant([0.0, 0.0]), g.tensor(shape=[1, 2], variable=True)]
    g.op("RNN", operands, [g.output("total", shape=[1, 2])])
    g.op("RELU", [g.input("free", shape=[-1])], [g.output("same", shape=[-1])])
    net = tfl.Interpreter(model.build())

    def total(size):
        return net.run(STEP, np.ones(size, np.float32))["total"][0, 0]

    assert [total(3), total(3)] == [1, 2]
    with pytest.raises(tfl.ShapeError, match=r"erase.*state"):
        total(4)
    assert total(3) == 3
    net.resize_input("free", [5])
    assert total(5) == 1
    net.reset()
    assert net.inputs["free"].shape == (5,)
    assert total(4) == 1


def test_a_failed_invoke_asks_for_a_reset():
    def edit(model, g):
        eye, state = g.constant(np.eye(2, dtype=np.float32)), g.tensor(shape=[1, 2], variable=True)
        total = g.tensor(shape=[1, 2])
        g.op("RNN", [g.constant(STEP), eye, eye, g.constant([0.0, 0.0]), state], [total])
        g.op("GATHER", [total, g.input("row", "int32")], [g.output("total", shape=[2])])

    net = tfl.Interpreter(defects.edited(edit))
    with pytest.raises(tfl.InvokeError, match="out of bounds"):
        net.run([0, 0], 5)
    with pytest.raises(tfl.InvokeError, match=r"reset\(\)"):
        net.run([0, 0], 0)
    net.reset()
    assert net.run([0, 0], 0)["total"].tolist() == [1, 2]


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("name", ["mnist_lstm_float", "vad"])
def test_a_real_model_streams_like_a_new_one_after_a_reset(real_model, name, xnnpack):
    net = tfl.Interpreter(real_model(name), xnnpack=xnnpack)
    x, y = np.asarray(net.inputs[0]), np.asarray(net.outputs[0])
    noise = np.random.default_rng(0).random((40, *x.shape))
    frames = (noise * 255 - 128 if x.dtype.kind == "i" else noise).astype(x.dtype)

    def stream():
        results = []
        for frame in frames:
            x[...] = frame
            net.invoke()
            results.append(y.tolist())
        return results

    new = tfl.Interpreter(net.model, xnnpack=xnnpack)
    expected = [new.run(frame).tolist() for frame in frames]
    assert stream() == expected
    assert stream() != expected
    net.reset()
    assert stream() == expected
