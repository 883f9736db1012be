"""What a user sees of the guard: refusals that name the node, and legal shapes that still run."""

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.isolation import isolated

import tflite_cy as tfl
from tflite_cy import compat

both_ways = pytest.mark.parametrize("xnnpack", [True, False])


def ones(*shape):
    return np.ones(shape, np.float32)


def one_node(op, count):
    model = mb.ModelBuilder()
    g = model.main
    g.op(op, [g.input(shape=[-1, -1]) for _ in range(count)], [g.output(shape=[-1, -1])])
    return model.build()


@both_ways
@isolated
def test_an_empty_result_is_given(xnnpack):
    net = tfl.Interpreter(one_node("LOG_SOFTMAX", 1), xnnpack=xnnpack)
    assert net.run(ones(4, 0)).shape == (4, 0)
    np.testing.assert_allclose(net.run(ones(3, 2)), np.full((3, 2), np.log(0.5)), 1e-6)


@both_ways
@pytest.mark.parametrize("rows", [0, 1])
@isolated
def test_operands_that_must_match_are_refused_by_name(xnnpack, rows):
    net = tfl.Interpreter(one_node("ATAN2", 2), xnnpack=xnnpack)
    with pytest.raises(tfl.ShapeError, match=rf"node 0 \(ATAN2\).*\(4, 4\), \({rows}, 4\)"):
        net.run(ones(4, 4), ones(rows, 4))
    np.testing.assert_allclose(net.run(ones(4, 4), ones(4, 4)), np.full((4, 4), np.pi / 4), 1e-6)


@isolated
def test_compat_is_guarded_too():
    old = compat.Interpreter(model_content=one_node("ATAN2", 2))
    old.resize_tensor_input(0, [4, 4])
    with pytest.raises(RuntimeError, match="ATAN2"):
        old.allocate_tensors()


@both_ways
def test_a_refusal_names_the_op_and_the_sizes_in_a_public_class(xnnpack):
    model = mb.ModelBuilder()
    g = model.main
    x, doubled = g.input(shape=[1, 2, 3]), g.tensor(shape=[1, 2, 3])
    g.op("ADD", [x, x], [doubled])
    g.op("RESHAPE", [doubled, g.constant([1, 6])], [g.output(shape=[1, 6])])
    net = tfl.Interpreter(model.build(), xnnpack=xnnpack)
    with pytest.raises(tfl.ShapeError, match=r"node 1 \(RESHAPE\).*\(4, 2, 3\)") as caught:
        net.resize_input(0, (4, 2, 3))
    assert caught.type is tfl.ResizeError and "24 != 6" in str(caught.value)
    assert net.run(ones(1, 2, 3)).tolist() == [[2] * 6]


@both_ways
def test_a_real_state_input_of_another_size(real_model, xnnpack):
    net = tfl.Interpreter(real_model("dtln_model_1"), xnnpack=xnnpack)
    with pytest.raises(tfl.ShapeError, match="STRIDED_SLICE"):
        net.resize_input(1, (1, 1, 128, 2))
        net.run(ones(1, 1, 257), ones(1, 1, 128, 2))


@both_ways
@isolated
def test_what_follows_an_empty_where_keeps_working(xnnpack):
    model = mb.ModelBuilder()
    g = model.main
    mask, places = g.input("", "bool", [3]), g.tensor("", "int64", [-1, 1])
    rows, products = g.tensor(shape=[-1, 2]), g.tensor(shape=[-1, 2])
    g.op("WHERE", [mask], [places])
    g.op("GATHER_ND", [g.constant([[1.0, 2], [3, 4], [5, 6]]), places], [rows])
    g.op("FULLY_CONNECTED", [rows, g.constant([[1.0, 0], [0, 2]]), -1], [products])
    g.op("SOFTMAX", [products], [g.output(shape=[-1, 2])])
    g.op("SUM", [products, g.constant([0])], [g.output(shape=[2])])
    net = tfl.Interpreter(model.build(), xnnpack=xnnpack)
    for chosen, total in [([1, 0, 1], [6, 16]), ([0, 0, 0], [0, 0]), ([0, 1, 0], [3, 8])]:
        shares, found = net.run(np.array(chosen, bool))
        assert (shares.shape, found.tolist()) == ((sum(chosen), 2), total)


@both_ways
@isolated
def test_a_shape_that_is_found_while_running_is_judged_then(xnnpack):
    model = mb.ModelBuilder()
    g = model.main
    places, floats = g.tensor("", "int64", [-1, 1]), g.tensor(shape=[-1, 1])
    g.op("WHERE", [g.input("", "bool", [3])], [places])
    g.op("CAST", [places], [floats])
    g.op("ATAN2", [g.constant(ones(3, 1)), floats], [g.output(shape=[3, 1])])
    net = tfl.Interpreter(model.build(), xnnpack=xnnpack)
    with pytest.raises(tfl.InvokeError, match=r"ATAN2.*\(3, 1\), \(1, 1\)"):
        net.run([True, False, False])
    np.testing.assert_allclose(net.run([True] * 3).ravel(), np.arctan2(1, [0, 1, 2]), 1e-6)


@both_ways
@isolated
def test_a_variable_cannot_take_a_new_batch(xnnpack):
    net = tfl.Interpreter(toy.accumulator(), xnnpack=xnnpack)
    with pytest.raises(tfl.ShapeError, match="ASSIGN_VARIABLE"):
        net.resize_input(0, (400, 2))
    assert [net.run(ones(1, 2))[0, 0] for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("xnnpack", [None, False])
def test_a_dense_layer_drops_none_of_its_input(xnnpack):
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    with pytest.raises(tfl.ResizeError, match=r"FULLY_CONNECTED.*whole rows"):
        net.resize_input(0, (2, 3))


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"xnnpack": False}], ids=str)
def test_a_detectors_rows_past_its_count_are_zeros(options):
    net = tfl.Interpreter(toy.detector(nms_score_threshold=0.5), **options)
    boxes = np.arange(24, dtype=np.float32).reshape(1, 6, 4) * [50, 50, 0, 0]
    *_, count = net.run(boxes.astype(np.float32), np.ones((1, 6, 3), np.float32))
    assert count.item() == 3
    results = net.run(boxes.astype(np.float32), np.zeros((1, 6, 3), np.float32))
    assert not any(result.any() for result in results)


@pytest.mark.parametrize("op", ["RESIZE_BILINEAR", "MAX_POOL_2D", "AVERAGE_POOL_2D"])
def test_other_channels_after_a_run(op):
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input(shape=[1, 6, 6, 2]), *[g.constant([9, 9])] * (op == "RESIZE_BILINEAR")]
    side = 9 if op == "RESIZE_BILINEAR" else 6
    g.op(op, operands, [g.output(shape=[1, side, side, 2])])
    net, plain = (tfl.Interpreter(model.build(), xnnpack=flag) for flag in (None, False))
    for channels in (2, 1, 3, 2):
        x = np.random.default_rng(channels).random((1, 6, 6, channels), np.float32)
        net.resize_input(0, x.shape), plain.resize_input(0, x.shape)
        np.testing.assert_allclose(net.run(x), plain.run(x), atol=1e-5)
