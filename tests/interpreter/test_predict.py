"""`predict`: real values in and out."""

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

REALS = np.array([[0, 5, -2.5, 15]], np.float32)
PIXELS = np.array([[0, 100, 200, 255]], np.uint8)


def assert_reals(result, expected):
    np.testing.assert_array_equal(result, np.array(expected, np.float32), strict=True)


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -10), ("uint8", 128), ("int16", 0)])
@pytest.mark.parametrize(
    "value",
    [
        REALS,
        REALS[0],
        REALS.astype(np.float64),
        REALS.astype(np.float16),
        REALS.astype(">f4"),
        REALS.repeat(2, 1)[:, ::2],
        REALS.tolist(),
    ],
)
def test_floats_are_quantized_and_results_dequantized(dtype, zero_point, value):
    net = tfl.Interpreter(toy.quantized(dtype, zero_point=zero_point))
    for _ in range(2):  # An allocated graph takes a shorter path.
        assert_reals(net.predict(value), 2 * REALS)
    np.testing.assert_array_equal(net.inputs[0].read(), REALS * 2 + zero_point)


@pytest.mark.parametrize("target", ["float16", "float32", "float64"])
@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
def test_floats_are_cast_and_float_outputs_come_back_unchanged(source, target):
    values = (REALS.astype(np.float64) / 3).astype(source)
    result = tfl.Interpreter(toy.identity(target, [1, 4])).predict(values)
    np.testing.assert_array_equal(result, values.astype(target), strict=True)


@pytest.mark.parametrize("step", [1, 2])
def test_the_tensors_own_integers_pass_through(step):
    stored = np.array([[-10, 0, 10, 20]], np.int8).repeat(step, 1)[:, ::step]
    assert_reals(tfl.Interpreter(toy.quantized()).predict(stored), [[0, 10, 20, 30]])


@pytest.mark.parametrize("model", [toy.quantized(), toy.dense()], ids=["quantized", "float"])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "bool"])
def test_other_integers_need_mean_and_std(model, dtype):
    with pytest.raises(tfl.DTypeError, match=f"{dtype}.*mean= and std=.*floats"):
        tfl.Interpreter(model).predict(PIXELS.astype(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32", "float64"])
@pytest.mark.parametrize("quantization", [{}, {"scale": 0.125, "zero_point": 128}])
def test_mean_and_std_come_first_whatever_the_type(dtype, quantization):
    net = tfl.Interpreter(
        toy.identity("uint8" if quantization else "float32", [1, 4], **quantization)
    )
    assert_reals(net.predict(PIXELS.astype(dtype), mean=100, std=40), [[-2.5, 0, 2.5, 3.875]])
    assert_reals(net.predict(PIXELS.astype(dtype), mean=[0, 99, 198, 250]), [[0, 1, 2, 5]])


def test_a_changed_mean_array_is_not_served_from_a_cache():
    net, mean = tfl.Interpreter(toy.identity(shape=[1, 4])), np.zeros(4)
    net.predict(REALS, mean=mean)
    mean += 1
    assert_reals(net.predict(REALS, mean=mean), REALS - 1)


def test_several_inputs_take_dicts():
    net = tfl.Interpreter(toy.add(shape=[1, 4]))
    assert_reals(net.predict(PIXELS, REALS, mean={"a": 100}, std={0: 5}), [[-20, 5, 17.5, 46]])
    with pytest.raises(TypeError, match="dict by input"):
        net.predict(REALS, REALS, mean=1)
    with pytest.raises(KeyError, match="'c'"):
        net.predict(REALS, REALS, mean={"c": 1})
    with pytest.raises(tfl.DTypeError, match="input 'b'"):
        net.predict(PIXELS, PIXELS, mean={"a": 1})


def test_integers_with_no_quantization_follow_the_rules_of_run():
    net, ids = tfl.Interpreter(toy.identity("int32", [2])), np.array([3, 2**31 - 1], np.int32)
    np.testing.assert_array_equal(net.predict(ids), ids, strict=True)
    np.testing.assert_array_equal(net.predict(ids.tolist()), ids, strict=True)
    for other in ("int64", "float32"):
        with pytest.raises(tfl.DTypeError, match=f"expected int32, got {other}"):
            net.predict(np.ones(2, other))
    with pytest.raises(tfl.DTypeError, match="drop mean and std"):
        net.predict(ids, mean=1)


def test_only_quantized_outputs_are_converted():
    model = mb.ModelBuilder()
    g = model.main
    x = g.input("x", "int8", [1, 4], scale=0.5)
    g.op("ARG_MAX", [x, g.constant([1])], [g.output("best", "int32", [1])])
    g.outputs.append(x)
    net = tfl.Interpreter(model.build())
    outs = np.zeros(1, np.int32), np.zeros((1, 4), np.float32)
    for best, scores in (net.predict(REALS), net.predict(REALS, out=outs)):
        np.testing.assert_array_equal(best, np.array([3], np.int32), strict=True)
        assert_reals(scores, REALS)
    assert tfl.Interpreter(toy.string_gather()).predict(["a", "b"], [1]).tolist() == [b"b"]


def test_per_channel_values_and_a_resize():
    net = tfl.Interpreter(toy.identity("int8", [-1, 2], scale=[0.5, 2], zero_point=[1, -1], axis=1))
    reals = np.array([[1, 2], [3, 4], [5, 6]], np.float32)
    assert_reals(net.predict(reals), reals)
    assert net.inputs[0].read().tolist() == [[3, 0], [7, 1], [11, 2]]


def test_out_must_be_float32():
    net, out = tfl.Interpreter(toy.quantized()), np.zeros((1, 4), np.float32)
    for _ in range(2):
        assert net.predict(REALS, out=out) is out
        assert_reals(out, 2 * REALS)
        with pytest.raises(tfl.DTypeError, match="expected float32, got int8"):
            net.predict(REALS, out=np.zeros((1, 4), np.int8))


@pytest.mark.parametrize("value", [REALS * 1j, [["a"] * 4], REALS.astype(object)])
def test_values_that_are_not_real_are_refused(value):
    with pytest.raises(tfl.DTypeError, match="expected real numbers"):
        tfl.Interpreter(toy.quantized()).predict(value)


class Hashable(list):
    __hash__ = object.__hash__


@pytest.mark.parametrize("option", ["mean", "std"])
@pytest.mark.parametrize("form", ["tensor", "in a tuple", "list", "own input"])
def test_a_mean_or_std_that_changes_is_read_again(option, form):
    net, x = tfl.Interpreter(toy.identity(shape=(1, 2))), np.float32([[8, 8]])
    tensor = net.inputs[0] if form == "own input" else tfl.Tensor.zeros((1, 2), "float32")
    items = Hashable()
    given = {"in a tuple": (tfl.Tensor([0.0, 0.0], "float32"),), "list": items}.get(form, tensor)
    for call in (net.predict, net.predict_batch):
        for values in ([1, 2], [4, 8]):
            items[:] = values
            (given[0] if form == "in a tuple" else tensor).write(values)
            expected = x - values if option == "mean" else x / values
            assert call(x, **{option: given}).tolist() == expected.tolist()


@pytest.mark.parametrize("given", [np.float64, np.int64, list])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_a_large_mean_costs_no_precision(dtype, given):
    net, start = tfl.Interpreter(toy.identity(dtype, (1, 3))), 1_700_000_001
    times = [[start, start + 5, start + 10]]
    times = times if given is list else np.array(times, given)
    for mean in (start, [start] * 3):
        assert net.predict(times, mean=mean, std=10).tolist() == [[0, 0.5, 1]]
        assert net.predict_batch(times, mean=mean, std=10).tolist() == [[0, 0.5, 1]]


def test_a_large_mean_for_a_quantized_input():
    net, start = tfl.Interpreter(toy.quantized()), 1_700_000_001.0
    steps = np.array([[0.0, 1, 2, 3]])
    assert np.array_equal(net.predict(start + steps, mean=start), net.predict(steps))
