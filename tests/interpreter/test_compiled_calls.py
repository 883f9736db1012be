"""The usual calls run no Python code, and give what the general path gives."""

import sys

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import assert_same, noise

import tflite_cy as tfl

f32 = np.float32
SHAPE = (1, 3, 2, 3)


def python_calls(call):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        result = call()
    finally:
        sys.setprofile(None)
    return result, calls[1:]


def copying(dtype, outputs):
    model = mb.ModelBuilder()
    g = model.main
    options = {} if dtype == "float32" else {"scale": 0.05, "zero_point": 3}
    x = g.input("x", dtype, SHAPE, **options)
    for at in range(outputs):
        g.op("RESHAPE", [x, g.constant([18])], [g.output(f"y{at}", dtype, [18], **options)])
    return model.build()


COMPILED = [
    (127.5, 127.5),
    (1, None),
    (None, f32(0.3)),
    (np.float64(0.1), 3),
    ((0.4, 0.5, 1), [0.2, 0.3, f32(2)]),
    (0.5, (1, 2, 3)),
    ([0.7], (2,)),
    (np.array([1.5, 2, 3]), 4),
    (np.array([1, 2, 3], f32).reshape(3, 1, 1), np.array([2, 3, 4.0]).reshape(1, 3, 1, 1)),
    (np.array([[1], [2.5]]), np.array(2.0)),
]
GENERAL = [
    (np.array([1, 2, 3]), True),
    (np.array([1.0, 2, 3]).reshape(3, 1, 1), [1, 2, 3]),
    (np.arange(6.0).reshape(2, 3), 2**70),
    (np.arange(6.0)[::2], np.array([1, 2, 3], ">f4")),
]


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_mean_and_std(dtype, outputs):
    net, levels = tfl.Interpreter(copying(dtype, outputs)), noise(*SHAPE, dtype="uint8") // 48
    for x in noise(*SHAPE), noise(*SHAPE[1:], dtype="float64"), levels:
        for at, (mean, std) in enumerate(COMPILED + GENERAL):
            if np.ndim(std) > x.ndim:
                continue
            reals = x.astype(f32) - np.array(0 if mean is None else mean, f32)
            expected = net.predict(reals / np.array(1 if std is None else std, f32))
            got, calls = python_calls(lambda: net.predict(x, mean=mean, std=std))  # noqa: B023
            assert_same(got, expected)
            assert bool(calls) == (at >= len(COMPILED)), (mean, std, calls)


@pytest.mark.parametrize(
    ("mean", "std", "error"),
    [
        (0, 0, "not 0"),
        (0, [1, 1e-60, 1], "not 0"),
        (float("nan"), 1, "finite"),
        (1e60, 1, "finite"),
        ([1, 2], 1, "broadcast"),
        ([], 1, "broadcast"),
        ([1, 2, 3], [1, 2], "broadcast"),
        (np.ones((3, 1, 1, 1, 1)), 1, "broadcast"),
        (["a", 2, 3], 1, "numbers"),
    ],
)
def test_a_bad_mean_or_std_is_still_refused(mean, std, error):
    with pytest.raises((ValueError, TypeError), match=error):
        tfl.Interpreter(copying("int8", 1)).predict(noise(*SHAPE), mean=mean, std=std)


def test_a_mean_that_is_changed_in_place_is_read_again():
    net, mean = tfl.Interpreter(toy.identity(shape=(1, 2))), np.zeros(2, f32)
    for value in (1, 2):
        mean[:] = value
        assert net.predict(np.zeros((1, 2), f32), mean=mean).tolist() == [[-value, -value]]


@pytest.mark.parametrize("outputs", [1, 2])
def test_mean_and_std_for_a_view_of_the_input_itself(outputs):
    net, x = tfl.Interpreter(copying("float32", outputs)), noise(*SHAPE)
    view, out = np.asarray(net.inputs[0]), np.empty((outputs, 18), f32)
    view[...] = x
    net.predict(view, mean=(1, 2, 3), std=2, out=list(out))
    assert_same(out[-1], ((x - f32([1, 2, 3])) / 2).ravel())


def test_mean_and_std_in_a_call_that_resizes():
    net, x = tfl.Interpreter(toy.identity(shape=(-1, 2))), noise(3, 2)
    assert_same(net.predict(x, mean=np.arange(3.0)[:, None]), x - f32([[0], [1], [2]]))


def test_several_inputs_and_outputs():
    net, x, a = tfl.Interpreter(toy.two_signatures((2,))), noise(2), noise(2, seed=1)
    net.allocate_tensors()
    for arguments in (x, a), ({"a": a, "x": x},), (x.astype(float), a):
        results, calls = python_calls(lambda: net.predict(*arguments))  # noqa: B023
        assert not calls
        assert_same(results["sum"], x + a)
        assert_same(results["difference"], x - a)
    with pytest.raises(KeyError, match="no input is named 'b'"):
        net.run({"x": x, "b": a})
