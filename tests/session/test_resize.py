"""Explicit resizes."""

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=[True, False], ids=["xnnpack", "builtin"])
def xnnpack(request):
    return request.param


def fixed_reshape():
    model = mb.ModelBuilder()
    g = model.main
    x, doubled = g.input("x", shape=[-1, 3], fields={0: np.array([2, 3], "int32")}), g.tensor()
    g.op("ADD", [x, x], [doubled])
    g.op("RESHAPE", [doubled, g.constant([6])], [g.output("y", shape=[6])])
    return model.build()


def test_a_resize_allocates_and_says_whether_it_changed(xnnpack):
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    assert net.resize_input("x", (1, 4)) is False
    assert net.resize_input("x", np.array([5, 4])) is True
    assert net.resize_input(0, [5, 4], strict=True) is False
    assert (net.outputs[0].shape, net.inputs[0].shape_signature) == ((5, 3), (-1, 4))
    net.invoke()
    assert net.outputs[0].read().tolist() == [[0.5, 0, 2]] * 5


def test_the_same_shape_is_allowed_under_a_view():
    net = tfl.Interpreter(toy.dense())
    with memoryview(net.inputs[0]):
        assert not net.resize_input(0, [1, 4])


@pytest.mark.parametrize("shape", [(4, 5), (7,), (), (0, 3), (2, 1, 2, 1, 2, 1)])
def test_without_strict_any_axis_and_the_rank_may_change(xnnpack, shape):
    net, ones = tfl.Interpreter(toy.add(), xnnpack=xnnpack), np.ones(shape, np.float32)
    assert net.resize_inputs({"a": shape, 1: shape})
    np.testing.assert_array_equal(net.run(ones, ones), np.full_like(ones, 2), strict=True)


@pytest.mark.parametrize("shape", [(1, 8), (4,), (1, 1, 4)])
def test_strict_lets_only_free_axes_change(shape):
    net = tfl.Interpreter(toy.dense())
    assert net.resize_input(0, (2, 4), strict=True)
    with pytest.raises(tfl.ShapeError, match=r"declares \(-1, 4\)"):
        net.resize_input(0, shape, strict=True)
    assert net.inputs[0].shape == (2, 4)


def test_an_input_that_is_not_resized_keeps_its_values(xnnpack):
    net = tfl.Interpreter(toy.add(shape=[1, 3]), xnnpack=xnnpack)
    net.inputs["b"].write([[1, 2, 3]])
    net.resize_input("a", [1000, 3])
    net.invoke()
    assert net.outputs[0].read().tolist() == [[1, 2, 3]] * 1000


@pytest.mark.parametrize("used", [True, False])
def test_a_shape_that_the_graph_cannot_take_leaves_the_old_one_working(xnnpack, used, capfd):
    net = tfl.Interpreter(fixed_reshape(), xnnpack=xnnpack)
    handle = net.inputs[0]
    if used:
        net.run(GRID)
    for resize in (lambda: net.resize_input(0, [4, 3]), lambda: net.run(GRID.repeat(2, axis=0))):
        with pytest.raises(tfl.ShapeError, match=r"cannot take shape \(4, 3\).*old shapes"):
            resize()
        assert handle.read().tolist() == (GRID * used).tolist()
    assert net.run(GRID).tolist() == [0, 2, 4, 6, 8, 10]
    assert (net.generation, capfd.readouterr()) == (0, ("", ""))


@pytest.mark.parametrize(
    ("second", "error", "cause"),
    [
        ({"b": [4, 4]}, tfl.ShapeError, "cannot take shape"),
        ({"b": [5, -1]}, tfl.ShapeError, "negative"),
        ({"b": [1] * 33}, tfl.ShapeError, "rank 33"),
        ({"b": [1 << 21, 1 << 21]}, tfl.ShapeError, "memory"),
        ({"b": [1 << 70]}, tfl.ShapeError, "memory"),
        ({"b": [5.0, 3]}, tfl.ShapeError, "sequence of ints"),
        ({"b": 5}, tfl.ShapeError, "sequence of ints"),
        ({"c": [5, 3]}, KeyError, r"\['a', 'b'\]"),
        ({2: [5, 3]}, IndexError, "no input 2"),
    ],
)
def test_resize_inputs_is_all_or_nothing(xnnpack, second, error, cause):
    net = tfl.Interpreter(toy.add(), xnnpack=xnnpack)
    net.run(GRID, GRID)
    with pytest.raises(error, match=cause):
        net.resize_inputs({"a": [5, 3], **second})
    net.invoke()
    assert (net.generation, net.outputs[0].read().tolist()) == (0, (2 * GRID).tolist())


def test_rank_7_needs_xnnpack_off():
    with pytest.raises(tfl.ShapeError, match="xnnpack=False"):
        tfl.Interpreter(toy.add()).resize_input(0, [1] * 7)
    net = tfl.Interpreter(toy.add(), xnnpack=False)
    net.resize_inputs({0: [1] * 7, 1: [1] * 7})
    assert net.run(1.0, 2.0).shape == (1,) * 7


def test_resized_strings_start_empty():
    net = tfl.Interpreter(toy.string_gather())
    net.run(["a", "b", "c"], [0, 1])
    net.resize_input("words", [5])
    assert net.inputs["words"].read().tolist() == [b""] * 5


def test_a_per_channel_axis_cannot_outgrow_its_scales():
    net = tfl.Interpreter(toy.identity("int8", [1, 2], scale=[0.5, 2], axis=1))
    with pytest.raises(tfl.ShapeError, match="channel"):
        net.resize_input(0, [1, 5])
    assert net.predict([[1.0, 2.0]]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("name", "shape"), [("conv_fc_mnist", (3, 28, 28, 1)), ("dilated_conv", (2, 20, 24, 3))]
)
def test_real_models_with_free_axes(real_model, name, shape):
    net = tfl.Interpreter(real_model(name))
    batch = np.random.default_rng(0).random(shape, np.float32)
    rows = np.concatenate([net.run(row) for row in batch])
    np.testing.assert_allclose(net.run(batch), rows, rtol=1e-5, atol=1e-5)
