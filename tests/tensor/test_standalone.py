"""Tensors that own their memory."""

import array
import ctypes

import numpy as np
import pytest

import tflite_cy as tfl


@pytest.mark.parametrize(
    "data",
    [
        True,
        7,
        2.5,
        1j,
        2**63,
        [],
        [[1, 2], [3, 4]],
        [1, 2.5],
        np.float16(1),
        np.arange(6, dtype=np.int8).reshape(2, 3).T,
        array.array("H", [1, 2]),
        (ctypes.c_int32 * 2)(1, 2),
        memoryview(np.ones((2, 2), np.float32)),
    ],
    ids=lambda data: type(data).__name__,
)
def test_the_type_is_inferred_as_numpy_does(data):
    np.testing.assert_array_equal(tfl.Tensor(data).read(), np.asarray(data), strict=True)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"one\0", b"one\0"),
        ("é", b"\xc3\xa9"),
        (["a", b"b\0"], [b"a", b"b\0"]),
        ([b"\xff", "é"], [b"\xff", b"\xc3\xa9"]),
        (np.array([["ab"], ["c"]]), [[b"ab"], [b"c"]]),
    ],
)
def test_strings(data, expected):
    tensor = tfl.Tensor(data)
    assert (tensor.dtype, tensor.read().tolist()) == (object, expected)


def test_a_string_tensor_can_grow():
    tensor = tfl.Tensor.zeros(2, "string")
    assert tensor.read().tolist() == [b"", b""]
    tensor.write(["x" * 1000, "y"])
    assert (tensor.read().tolist(), tensor.nbytes) == ([b"x" * 1000, b"y"], 16 + 1001)


def test_dtype_shape_and_quantization():
    tensor = tfl.Tensor([-10, 0, 10, 20], "int8", (2, 2), tfl.Quantization(0.5, -10))
    assert tensor.dequantize().tolist() == [[0, 5], [10, 15]]
    assert (tensor.name, tensor.index, tensor.readonly) == ("", None, False)
    assert repr(tensor) == "<Tensor standalone int8[2, 2] scale=0.5 zero_point=-10>"


def test_foreign_byte_order_becomes_native():
    tensor = tfl.Tensor(np.array([1, 2], np.dtype("int32").newbyteorder()))
    np.testing.assert_array_equal(np.asarray(tensor), np.array([1, 2], np.int32), strict=True)


def test_the_source_is_copied():
    values, raw = np.ones(4, np.uint8), bytearray([1] * 4)
    tensors = [tfl.Tensor(values), tfl.Tensor.frombytes(raw, "uint8", [4])]
    values[0] = raw[0] = 9
    assert [tensor.tobytes() for tensor in tensors] == [b"\1" * 4] * 2


@pytest.mark.parametrize("size", [1, 3, 64, 1000, 1 << 20])
def test_memory_is_aligned_and_zeroed(size):
    view = np.asarray(tfl.Tensor.zeros([size], np.uint8))
    assert (view.ctypes.data % 64, view.size, view.any()) == (0, size, False)


def test_a_view_outlives_close():
    with tfl.Tensor(np.ones(1 << 20)) as tensor:
        view = np.asarray(tensor)
    with pytest.raises(tfl.ClosedError):
        tensor.read()
    del tensor
    assert view.sum() == 1 << 20


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((object(),), tfl.DTypeError, "got object"),
        ((None,), tfl.DTypeError, "NoneType"),
        (([[1], [2, 3]],), tfl.ShapeError, "ragged"),
        (([1, "a"],), tfl.DTypeError, "got int"),
        ((2**70,), tfl.DTypeError, "does not fit"),
        ((np.zeros(2), "float32"), tfl.DTypeError, "expected float32, got float64"),
        (([300], "uint8"), tfl.DTypeError, "300 does not fit"),
        ((np.zeros(2, "datetime64[s]"),), tfl.DTypeError, "no datetime64"),
        (([1], "no such type"), tfl.DTypeError, "not an element type"),
        (([1, 2, 3], None, (2, 2)), tfl.ShapeError, "holds 4 values, got 3"),
        (([1.0], None, None, (0.5, 0)), tfl.DTypeError, "only integer"),
        (([1], "int8", None, (0.5, 200)), tfl.DTypeError, "zero_point"),
        (([1, 2], "int8", None, ([1, 1, 1], 0, 0)), tfl.ShapeError, "expected 2 scales"),
    ],
)
def test_refused_data(arguments, error, cause):
    with pytest.raises(error, match=cause):
        tfl.Tensor(*arguments)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [([2, -1], "negative"), ([1] * 33, "rank 33"), ([1 << 30] * 2, "memory"), ([1.5], "ints")],
)
def test_refused_shapes(shape, cause):
    with pytest.raises(tfl.ShapeError, match=cause):
        tfl.Tensor.zeros(shape, "float32")


def test_frombytes_checks_its_bytes():
    with pytest.raises(tfl.ShapeError, match="takes 8 bytes, got 7"):
        tfl.Tensor.frombytes(bytes(7), "int32", [2])
    with pytest.raises(tfl.DTypeError, match="bytes-like"):
        tfl.Tensor.frombytes("text", "uint8", [4])
    packed = tfl.Tensor(["ab", "c"]).tobytes()
    for raw, count in [(packed, 3), (b"", 2), (packed[:-1], 2), (packed[:8] + b"\xff" * 11, 2)]:
        with pytest.raises(ValueError, match="string") as caught:
            tfl.Tensor.frombytes(raw, "string", [count])
        assert isinstance(caught.value, tfl.TFLiteError)
