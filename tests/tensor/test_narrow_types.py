"""bfloat16, float8 and the packed integers, against ml_dtypes and as its arrays."""

import ml_dtypes
import numpy as np
import pytest
from support import toy_models as toy
from support.batches import assert_same

import tflite_cy as tfl

FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
X = np.float32([[1, -2, 0.5, 3]])


def in_a_model(*names):
    older = ("bfloat16", "int4")
    new = pytest.mark.default_runtime
    cases = [pytest.param(name, marks=() if name in older else new) for name in names]
    return pytest.mark.parametrize("name", cases)


@pytest.mark.parametrize("name", FLOAT8)
def test_every_float8_has_its_value_and_every_real_its_nearest(name):
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(getattr(ml_dtypes, name)).astype(np.float32)
    assert_same(tfl.Tensor.frombytes(codes, name, 256).dequantize(), values)

    steps = np.unique(values[np.isfinite(values)])
    ties = np.append((steps[1:] + steps[:-1]) / 2, np.float32([464, 61440, 1e30]))
    reals = np.concatenate([values, ties, *(np.nextafter(ties, ties * side) for side in (0, 2))])
    tensor = tfl.Tensor.zeros(reals.shape, name)
    tensor.quantize(reals)
    with np.errstate(all="ignore"):
        expected = reals.astype(getattr(ml_dtypes, name))
    assert_same(tensor.dequantize(), expected.astype(np.float32))
    numbers = ~np.isnan(tensor.dequantize())
    assert_same(tensor.read()[numbers], expected.view(np.uint8)[numbers])


def test_python_numbers_are_float8_values_that_must_fit():
    assert tfl.Tensor([1.0, -2], "float8_e4m3fn").tobytes() == b"\x38\xc0"
    assert tfl.Tensor([1.0, np.inf], "float8_e5m2").tobytes() == b"\x3c\x7c"
    for value, name in [(500, FLOAT8[0]), (np.inf, FLOAT8[0]), (1e5, FLOAT8[1])]:
        with pytest.raises(tfl.DTypeError, match=f"does not fit {name}"):
            tfl.Tensor([value], name)


@in_a_model(*FLOAT8)
def test_predict_takes_and_gives_float8_values(name):
    net = tfl.Interpreter(toy.identity(name, (1, 4)))
    assert_same(net.predict(X), X)
    assert_same(net.predict_batch(X, std=2), X / 2)
    assert net.outputs[0].top_k(1)[0].tolist() == [3]
    with pytest.raises(tfl.DTypeError, match="scale of uint8 values is unknown"):
        net.predict(np.ones((1, 4), np.uint8))


@in_a_model("bfloat16", *FLOAT8, "int4", "uint4", "int2")
def test_an_ml_dtypes_array_is_an_input_and_an_out(name):
    dtype = getattr(ml_dtypes, name)
    values = (np.uint8([[0, 1, 9, 15]]) if name == "uint4" else np.int8([[1, -2, 0, -1]])).astype(
        np.float32
    )
    x, net = values.astype(dtype), tfl.Interpreter(toy.identity(name, (1, 4)))
    for call in (net.run, net.run_batch):
        out = np.zeros_like(x)
        assert call(x, out=out) is out
        assert out.tobytes() == x.tobytes()
    tensor = tfl.Tensor(x[:, ::-1])
    assert tensor.read(out=out).tobytes() == x[:, ::-1].tobytes()
    if "float" in name:
        assert_same(tensor.view(dtype).astype(np.float32), values[:, ::-1])
        assert tensor.readinto(out[0]) == 4


@pytest.mark.parametrize("name", ["bfloat16", *FLOAT8])
@pytest.mark.parametrize("form", [np.asarray, tfl.Tensor])
def test_narrow_floats_are_real_values(name, form):
    x = form(X.astype(getattr(ml_dtypes, name)))
    net = tfl.Interpreter(toy.identity("uint8", (1, 4), scale=0.5, zero_point=100))
    assert_same(net.predict(x), X)
    assert_same(net.predict_batch(x), X)
    assert_same(net.predict(3 * X, mean=x), 2 * X)


def test_a_handle_on_bfloat16_is_real_values_for_its_own_interpreter():
    net = tfl.Interpreter(toy.identity("bfloat16", (1, 4)))
    net.predict(X)
    assert_same(net.predict(net.outputs[0], mean=0, std=0.5), 2 * X)


@pytest.mark.parametrize(("name", "given"), [FLOAT8, ("float16", "bfloat16"), ("int8", "int4")])
def test_one_narrow_type_is_not_taken_for_another(name, given):
    tensor, array = tfl.Tensor.zeros(2, name), np.ones(2, getattr(ml_dtypes, given))
    for call in (tensor.write, tensor.read):
        with pytest.raises(tfl.DTypeError, match=f"expected {name}, got {given}"):
            call(array)
