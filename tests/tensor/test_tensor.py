"""Copying into and out of a tensor."""

import array
import ctypes

import numpy as np
import pytest
from support import toy_models as toy

import tflite_cy as tfl

GRID = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=["interpreter", "standalone"])
def make(request):
    """Gives a writable tensor of each kind."""

    def make(dtype="float32", shape=(2, 3), **quantization):
        if request.param == "interpreter":
            return tfl.Interpreter(toy.identity(dtype, shape, **quantization)).inputs[0]
        parameters = tfl.Quantization(**quantization) if quantization else None
        return tfl.Tensor.zeros(shape, dtype, parameters)

    return make


def unaligned(values):
    copy = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


# Each holds GRID in memory of its own, and is writable.
LAYOUTS = {
    "plain": lambda: GRID.copy(),
    "Fortran": lambda: np.asfortranarray(GRID),
    "strided": lambda: GRID.repeat(2, axis=1)[:, ::2],
    "reversed": lambda: GRID[::-1, ::-1].copy()[::-1, ::-1],
    "byte-swapped": lambda: GRID.astype(GRID.dtype.newbyteorder()),
    "unaligned": lambda: unaligned(GRID),
    "memoryview": lambda: memoryview(GRID.copy()),
    "strided memoryview": lambda: memoryview(np.asfortranarray(GRID)),
    "ctypes": lambda: (ctypes.c_float * 3 * 2)((1, 2, 3), (4, 5, 6)),
    "big-endian ctypes": lambda: (ctypes.c_float.__ctype_be__ * 3 * 2)((1, 2, 3), (4, 5, 6)),
    "Tensor": lambda: tfl.Tensor(GRID),
}
SOURCES = LAYOUTS | {
    "array.array": lambda: array.array("f", GRID.flat),
    "bytes": GRID.tobytes,
    "bytearray": lambda: bytearray(GRID.tobytes()),
    "view of bytes": lambda: memoryview(GRID.tobytes()),
    "lists": GRID.tolist,
    "tuples of ints": lambda: ((1, 2, 3), (4, 5, 6)),
    "list of rows": lambda: list(GRID),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_write_takes(make, kind):
    tensor = make()
    tensor.write(SOURCES[kind]())
    np.testing.assert_array_equal(tensor.read(), GRID, strict=True)


@pytest.mark.parametrize("method", ["read", "dequantize"])
@pytest.mark.parametrize("kind", LAYOUTS)
def test_out_takes(make, kind, method):
    tensor, out = make(), LAYOUTS[kind]()
    tensor.write(-GRID)
    assert getattr(tensor, method)(out=out) is out
    np.testing.assert_array_equal(np.asarray(out), -GRID)


def test_write_takes_a_value_without_its_leading_axis_of_one(make):
    tensor = make(shape=(1, 2, 3))
    tensor.write(GRID)
    assert tensor.read().tolist() == [GRID.tolist()]


def test_write_and_read_both_copy(make):
    tensor, source = make(), GRID.copy()
    tensor.write(source)
    source[...] = tensor.read()[...] = 0
    np.testing.assert_array_equal(tensor.read(), GRID)


@pytest.mark.parametrize(
    ("value", "error", "cause"),
    [
        (GRID.astype(np.float64), tfl.DTypeError, "expected float32, got float64"),
        (GRID.astype(np.int32), tfl.DTypeError, "expected float32, got int32"),
        (array.array("i", range(6)), tfl.DTypeError, "got int32"),
        (np.zeros(24, np.uint8), tfl.DTypeError, "got uint8"),
        (GRID.astype(object), tfl.DTypeError, "got object"),
        (GRID.T.copy(), tfl.ShapeError, r"expected shape \(2, 3\), got \(3, 2\)"),
        (GRID.ravel(), tfl.ShapeError, r"got \(6,\)"),
        (GRID[0], tfl.ShapeError, r"got \(3,\)"),
        (array.array("f", range(5)), tfl.ShapeError, "expected 6 values.*got 5"),
        (bytes(23), tfl.ShapeError, "expected 24 raw bytes, got 23"),
        (bytes(25), tfl.ShapeError, "expected 24 raw bytes, got 25"),
        (1.0, tfl.ShapeError, "expected 6 values"),
        ([[1, 2, 3], [4, 5]], tfl.ShapeError, "ragged"),
        ([[1, 2, 3], [4, 5, None]], tfl.DTypeError, "NoneType"),
        ([[1, 2, 3], [4, 5, "6"]], tfl.DTypeError, "strings"),
        ([[1, 2, 3], [4, 5, 6j]], tfl.DTypeError, "complex"),
        ([[1, 2, 3], [4, 5, 1e39]], tfl.DTypeError, "does not fit float32"),
        (object(), tfl.DTypeError, "got object"),
        (None, tfl.DTypeError, "NoneType"),
        ({"x": 1}, tfl.DTypeError, "dict"),
    ],
    ids=lambda part: part if isinstance(part, str) else type(part).__name__,
)
def test_a_refused_write_changes_nothing(make, value, error, cause):
    tensor = make()
    tensor.write(-GRID)
    with pytest.raises(error, match=cause):
        tensor.write(value)
    np.testing.assert_array_equal(tensor.read(), -GRID)


@pytest.mark.parametrize(
    ("dtype", "fits", "too_much"),
    [
        ("int8", [-128, 127], [-129, 128, 1.5, float("nan"), float("inf")]),
        ("uint8", [0, 255], [-1, 256]),
        ("int64", [-(2**63), 2**63 - 1], [2**63, -(2**63) - 1, 10**5000]),
        ("uint64", [1, 2**64 - 1], [-1, 2**64]),
        ("bool", [True, False], [2, -1, 0.5]),
        ("float16", [65504, float("inf")], [70000, 10**400]),
    ],
    ids=["int8", "uint8", "int64", "uint64", "bool", "float16"],
)
def test_python_numbers_must_fit(make, dtype, fits, too_much):
    tensor = make(dtype, [2])
    tensor.write(fits)
    for number in too_much:
        with pytest.raises(tfl.DTypeError, match=f"does not fit {dtype}"):
            tensor.write([0, number])
    assert tensor.read().tolist() == fits


@pytest.mark.parametrize("method", ["read", "dequantize"])
@pytest.mark.parametrize(
    ("out", "error", "cause"),
    [
        (np.zeros((2, 3)), tfl.DTypeError, "expected float32, got float64"),
        (np.zeros((3, 2), np.float32), tfl.ShapeError, r"expected shape \(2, 3\)"),
        (np.zeros((2, 2, 3), np.float32), tfl.ShapeError, r"expected shape \(2, 3\)"),
        (np.frombuffer(bytes(24), np.float32).reshape(2, 3), ValueError, "read-only"),
        ([[0] * 3] * 2, tfl.DTypeError, "got list"),
    ],
)
def test_a_refused_out_is_left_alone(make, method, out, error, cause):
    tensor = make()
    tensor.write(GRID)
    with pytest.raises(error, match=cause):
        getattr(tensor, method)(out=out)
    assert not np.any(out)


@pytest.mark.parametrize("turn", [np.transpose, np.flip, np.asarray])
def test_overlapping_copies(make, turn):
    square = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    tensor = make(shape=square.shape)
    tensor.write(square)
    tensor.write(turn(np.asarray(tensor)))
    np.testing.assert_array_equal(tensor.read(), turn(square))
    tensor.read(out=turn(np.asarray(tensor)))
    np.testing.assert_array_equal(tensor.read(), square)


def test_conversions_in_place(make):
    tensor = make("int32", [100], scale=0.5, zero_point=3)
    reals = np.asarray(tensor).view(np.float32)
    reals[:] = np.arange(100)
    tensor.quantize(reals)
    assert tensor.read().tolist() == list(range(3, 203, 2))
    assert tensor.dequantize(out=reals).tolist() == list(range(100))


def test_readinto_fills_only_the_start(make):
    tensor = make()
    tensor.write(GRID)
    raw, typed = bytearray(b"\xff" * 26), array.array("f", [9] * 7)
    assert (tensor.readinto(raw), tensor.readinto(typed)) == (24, 6)
    assert (raw, typed.tolist()) == (GRID.tobytes() + b"\xff\xff", [1, 2, 3, 4, 5, 6, 9])


@pytest.mark.parametrize(
    ("buffer", "error", "cause"),
    [
        (bytearray(23), tfl.ShapeError, "needs 24 items, got 23"),
        (np.zeros(5, np.float32), tfl.ShapeError, "needs 6 items, got 5"),
        (np.zeros((2, 3), np.float32), tfl.ShapeError, "flat"),
        (np.zeros(6, np.int32), tfl.DTypeError, "got int32"),
        (bytes(24), ValueError, "read-only"),
    ],
)
def test_readinto_refuses(make, buffer, error, cause):
    tensor = make()
    tensor.write(GRID)
    with pytest.raises(error, match=cause):
        tensor.readinto(buffer)
    assert not any(bytes(buffer))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float32", 2.5), ("int64", -7), ("bool", True), ("complex64", 1j), ("string", b"a\0")],
)
def test_item_gives_a_python_value(make, shape, dtype, value):
    tensor = make(dtype, shape)
    tensor.write(value)
    assert (tensor.item(), type(tensor.item())) == (value, type(value))


@pytest.mark.parametrize("shape", [(2,), (0,)])
def test_item_needs_one_value(make, shape):
    with pytest.raises(tfl.ShapeError, match="exactly one"):
        make(shape=shape).item()


def test_top_k_gives_flat_indices_and_real_scores(make):
    tensor = make("int8", [1, 5], scale=0.5, zero_point=-10)
    tensor.write([[0, 20, -10, 20, 10]])
    for k in (0, 1, 3, 5, 9):
        indices, scores = tensor.top_k(k)
        assert (indices.tolist(), scores.tolist()) == ([1, 3, 4, 0, 2][:k], [15, 15, 10, 5, 0][:k])
        assert scores.dtype == np.float32
    with pytest.raises(ValueError, match="negative"):
        tensor.top_k(-1)


def test_top_k_puts_nan_last():
    tensor = tfl.Tensor([np.nan, -np.inf, 2, np.nan], "float32")
    assert [tensor.top_k(k)[0].tolist() for k in (1, 3)] == [[2], [2, 1, 0]]


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "stored", "reals"),
    [
        ("int8", 0.5, -10, [-10, 0, 10, 20], [0, 5, 10, 15]),
        ("uint8", 0.25, 128, [128, 132, 124, 0], [0, 1, -1, -32]),
        ("int16", 0.125, 0, [-32768, 0, 1, 32767], [-4096, 0, 0.125, 4095.875]),
        ("int32", 2.0, 5, [5, 6, 4, 1_000_005], [0, 2, -2, 2e6]),
        ("int64", 2.0, 0, [0, 1, -1, 2**40], [0, 2, -2, 2.0**41]),
    ],
)
def test_quantize_and_dequantize(make, dtype, scale, zero_point, stored, reals):
    tensor = make(dtype, [4], scale=scale, zero_point=zero_point)
    assert tensor.quantization == tfl.Quantization(scale, zero_point, None)
    tensor.quantize(np.array(reals, np.float32))
    assert tensor.read().tolist() == stored
    np.testing.assert_array_equal(tensor.dequantize(), np.array(reals, np.float32), strict=True)


def test_quantize_rounds_to_even_and_saturates(make):
    tensor = make("int8", [7], scale=0.5, zero_point=-9)
    tensor.quantize([0.25, 0.75, -0.25, np.nan, np.inf, -np.inf, 1e30])
    assert tensor.read().tolist() == [-9, -7, -9, -9, 127, -128, 127]


@pytest.mark.parametrize("axis", [0, 1])
def test_per_channel_quantization(make, axis):
    scales, zero_points = [0.5, 0.25, 1][: 2 + axis], [1, -2, 3][: 2 + axis]
    tensor = make("int8", scale=scales, zero_point=zero_points, axis=axis)
    scale, zero_point, found_axis = tensor.quantization
    assert (scale.tolist(), zero_point.tolist(), found_axis) == (scales, zero_points, axis)
    tensor.quantize(GRID)
    expected = [[[3, 5, 7], [14, 18, 22]], [[3, 6, 6], [9, 18, 9]]][axis]
    assert tensor.read().tolist() == expected
    np.testing.assert_array_equal(tensor.dequantize(), GRID)


@pytest.mark.parametrize("source", ["uint8", "int16", "float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("mean", "std"),
    [(127.5, 127.5), ([120, 115, 100], (58.4, 57.1, 57.4)), (None, 255), (np.arange(3), None)],
)
def test_mean_and_std_come_first(make, source, mean, std):
    pixels = np.random.default_rng(0).integers(0, 256, (1, 5, 7, 3)).astype(source)
    normal = pixels.astype(np.float32) - np.float32(0 if mean is None else mean)
    normal /= np.float32(1 if std is None else std)
    floats = make(shape=pixels.shape)
    floats.quantize(pixels, mean, std)
    np.testing.assert_array_equal(floats.read(), normal)
    integers = make("int8", pixels.shape, scale=0.02, zero_point=-3)
    integers.quantize(pixels, mean=mean, std=std)
    expected = np.clip(np.rint(normal / np.float32(0.02)) - 3, -128, 127)
    np.testing.assert_array_equal(integers.read(), expected)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"std": 0}, ValueError, "std not 0"),
        ({"mean": np.nan}, ValueError, "finite"),
        ({"mean": [1, 2]}, tfl.ShapeError, "broadcast"),
        ({"mean": "red"}, tfl.DTypeError, "numbers"),
    ],
)
def test_bad_normalization_changes_nothing(make, options, error, cause):
    tensor = make("int8", scale=0.5, zero_point=0)
    with pytest.raises(error, match=cause):
        tensor.quantize(GRID, **options)
    assert not tensor.read().any()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_dequantize_copies_floats(make, dtype):
    tensor = make(dtype)
    tensor.quantize(GRID)
    assert tensor.quantization is None
    assert not np.shares_memory(tensor.dequantize(), np.asarray(tensor))
    np.testing.assert_array_equal(tensor.dequantize(), GRID, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int64", "bool", "string", "complex64"])
def test_real_values_need_floats_or_quantization(make, dtype):
    tensor = make(dtype)
    for call in (tensor.dequantize, lambda: tensor.top_k(1), lambda: tensor.quantize(GRID)):
        with pytest.raises(tfl.DTypeError, match=f"{dtype} with no quantization"):
            call()


def test_an_empty_tensor_dequantizes_to_empty(make):
    tensor = make("int8", (0, 3), scale=0.5, zero_point=0)
    tensor.quantize(np.zeros((0, 3)), mean=[1, 2, 3])
    assert (tensor.dequantize().shape, tensor.top_k(2)[0].size) == ((0, 3), 0)


def test_attributes_and_repr():
    net = tfl.Interpreter(toy.quantized(shape=[-1, 4]))
    x, y = net.inputs[0], net.outputs[0]
    assert (x.name, x.index, x.shape, x.shape_signature) == ("x", 0, (1, 4), (-1, 4))
    assert (x.readonly, y.readonly, y.index, y.is_valid) == (False, True, 1, True)
    assert repr(x) == "<Tensor input 'x' int8[1, 4] scale=0.5 zero_point=-10>"
    assert repr(y) == "<Tensor output 'y' int8[1, 4] scale=1 zero_point=-10 read-only>"
    net.close()
    assert "close()" in repr(x)
