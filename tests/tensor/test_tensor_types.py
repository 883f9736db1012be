"""Every element type at every rank, in an interpreter and standalone."""

import math

import numpy as np
import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

NUMPY_TYPES = ["float16", "float32", "float64", "bool", "complex64", "complex128"]
NUMPY_TYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
SHAPES = [(), (5,), (2, 3), (2, 1, 3), (1, 2, 3, 2), (2, 1, 2, 1, 3), (2, 1, 3, 1, 2, 2)]
SHAPES += [(0,), (2, 0, 3)]
WORDS = [b"", b"plain", b"nul\0inside", b"trailing\0\0", b"\xff\xfe", "é".encode()]


def values_of(name, shape):
    counts = np.arange(1, math.prod(shape) + 1)
    if name == "string":
        flat = np.array([WORDS[n % len(WORDS)] for n in counts], object)
    elif name in ("int4", "uint4", "int2"):
        span = 2 ** int(name[-1])
        flat = (counts % span).astype("uint8") if name[0] == "u" else counts % span - span // 2
        flat = flat.astype("uint8" if name[0] == "u" else "int8")
    elif name == "bool":
        flat = counts % 3 == 1
    elif np.dtype(name).kind in "iu":
        flat = (np.iinfo(name).max - counts.astype(object)).astype(name)
    else:
        flat = (counts * (0.5 - 2j if name.startswith("complex") else -0.5)).astype(name)
    return flat.reshape(shape)


def assert_holds(tensor, values, name):
    stored = mb.pack_values(values, name)
    assert (tensor.shape, tensor.ndim, tensor.size) == (values.shape, values.ndim, values.size)
    assert (tensor.dtype, tensor.nbytes, tensor.tobytes()) == (values.dtype, len(stored), stored)
    np.testing.assert_array_equal(tensor.read(), values, strict=True)
    np.testing.assert_array_equal(np.asarray(tensor), values, strict=True)


EVERY_TYPE = [*NUMPY_TYPES, "string", "int4"]
NEWER_TYPES = [pytest.param(name, marks=pytest.mark.default_runtime) for name in ("uint4", "int2")]


@pytest.mark.parametrize("name", EVERY_TYPE + NEWER_TYPES)
def test_an_interpreter_holds_the_type_at_every_rank(name):
    for shape in SHAPES:
        values = values_of(name, shape)
        net = tfl.Interpreter(toy.identity(name, shape))
        net.inputs[0].write(values)
        net.invoke()
        assert_holds(net.outputs[0], values, name)
        other = values.ravel()[::-1].reshape(shape)
        np.testing.assert_array_equal(net.run(other), other, strict=True)


@pytest.mark.parametrize("name", [*EVERY_TYPE, "uint4", "int2"])
def test_a_standalone_tensor_round_trips_through_bytes_at_every_rank(name):
    for shape in SHAPES:
        values = values_of(name, shape)
        tensor = tfl.Tensor(values, name)
        assert_holds(tensor, values, name)
        assert_holds(tfl.Tensor.frombytes(tensor.tobytes(), tensor.dtype, shape), values, name)
        assert_holds(tfl.Tensor(values.tolist(), name, shape), values, name)


@pytest.mark.parametrize("name", NUMPY_TYPES)
def test_a_view_has_the_true_format_and_shape(name):
    for shape in SHAPES:
        values = values_of(name, shape)
        tensor = tfl.Interpreter(toy.identity(name, shape)).inputs[0]
        view, expected = memoryview(tensor), memoryview(values)
        assert (view.shape, view.itemsize, view.nbytes) == (shape, values.itemsize, values.nbytes)
        assert np.asarray(view).dtype == np.asarray(expected).dtype
        assert view.c_contiguous and not view.readonly
        tensor.view(name)[...] = values
        assert tensor.data.tobytes() == tensor.tobytes() == values.tobytes()


@pytest.mark.parametrize("name", EVERY_TYPE)
def test_a_constant_is_readable_and_read_only(name):
    values = values_of(name, (2, 3))
    net = tfl.Interpreter(
        defects.edited(lambda model, graph: graph.constant(values, name, "table"))
    )
    constant = net.tensor("table")
    assert_holds(constant, values, name)
    assert constant.readonly
    with pytest.raises(ValueError, match="read-only"):
        constant.write(values)


@pytest.mark.parametrize("name", ["string", "int4"])
def test_a_type_with_no_array_layout_has_no_typed_view(name):
    with pytest.raises(tfl.DTypeError, match=r"read\(\)"):
        memoryview(tfl.Interpreter(toy.identity(name)).inputs[0])


def test_packed_values_are_range_checked_and_dequantized():
    tensor = tfl.Interpreter(toy.identity("int4", [5], scale=0.5)).inputs[0]
    tensor.quantize([-100.0, -0.25, 0.75, 3.5, 100.0])
    assert tensor.read().tolist() == [-8, 0, 2, 7, 7]
    assert tensor.dequantize().tolist() == [-4, 0, 1, 3.5, 3.5]
    assert bytes(tensor.data) == b"\x08\x72\x07"
    with pytest.raises(tfl.DTypeError, match="8 does not fit int4"):
        tensor.write(np.array([0, 0, 0, 0, 8], np.int8))


def test_bfloat16_reads_as_bits_and_dequantizes_to_floats():
    for shape in SHAPES:
        reals = values_of("float32", shape)
        net = tfl.Interpreter(toy.identity("bfloat16", shape))
        np.testing.assert_array_equal(net.predict(reals), reals, strict=True)
        tensor = net.outputs[0]
        assert tensor.tobytes() == mb.pack_values(reals, "bfloat16")
        assert (tensor.read().dtype, tensor.read().tobytes()) == (np.uint16, tensor.tobytes())
        copy = tfl.Tensor.frombytes(tensor.tobytes(), tensor.dtype, shape)
        np.testing.assert_array_equal(copy.dequantize(), reals, strict=True)


def test_strings_start_empty_take_str_and_keep_their_shape():
    tensor = tfl.Interpreter(toy.identity("string", [2, 2])).inputs[0]
    assert tensor.read().tolist() == [[b"", b""], [b"", b""]]
    tensor.write([["é", b"a\0"], ["", "x" * 10_000]])
    expected = [[b"\xc3\xa9", b"a\0"], [b"", b"x" * 10_000]]
    assert (tensor.shape, tensor.read().tolist()) == ((2, 2), expected)
    for bad, error in [([["a", 1], ["b", "c"]], tfl.DTypeError), (["a"] * 3, tfl.ShapeError)]:
        with pytest.raises(error):
            tensor.write(bad)
    assert tensor.read().tolist() == expected


def test_strings_pass_through_a_kernel():
    net = tfl.Interpreter(toy.string_gather())
    assert net.run(WORDS, [3, 2, 4]).tolist() == [WORDS[3], WORDS[2], WORDS[4]]
    assert net.run(["a", "b"], [1]).tolist() == [b"b"]


def test_a_model_above_rank_6_runs_without_xnnpack():
    shape = (1, 2) * 4
    net, ones = tfl.Interpreter(toy.add(shape=shape)), np.ones(shape, np.float32)
    np.testing.assert_array_equal(net.run(ones, ones), 2 * ones, strict=True)
    assert [step.runner for step in net.execution_plan] == ["builtin"]
    with pytest.raises(tfl.ShapeError, match=r"rank 8.*xnnpack=False"):
        tfl.Interpreter(toy.add(shape=shape), xnnpack=True)
