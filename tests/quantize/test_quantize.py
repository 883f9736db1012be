"""What `quantize`, `dequantize` and `checked` accept, return and refuse."""

import array
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.waiting import ever, no_preemption

from tflite_cy._arrays.quantization import Quantization, checked
from tflite_cy._quantize.functions import dequantize, quantize
from tflite_cy.errors import DTypeError, ShapeError

STORED = np.arange(24, dtype=np.int16).reshape(4, 6)
REAL = (STORED.astype(np.float32) - 2) * 2


def swapped(values):
    return values.astype(values.dtype.newbyteorder())


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def strided(values):
    return np.repeat(values, 2, axis=1)[:, ::2]


def backwards(values):
    return values[::-1].copy()[::-1]


WRITABLE_FORMS = [np.copy, swapped, strided, backwards, np.asfortranarray, memoryview]


@pytest.mark.parametrize("form", [*WRITABLE_FORMS, read_only, np.ndarray.tolist])
def test_any_form_of_input(form):
    assert_array_equal(quantize(form(REAL), 2.0, 2, np.int16), STORED, strict=True)
    assert_array_equal(dequantize(form(STORED), 2.0, 2), REAL, strict=True)


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_any_form_of_out(form):
    stored, real = form(np.zeros_like(STORED)), form(np.zeros_like(REAL))
    assert quantize(REAL, 2.0, 2, np.int16, out=stored) is stored
    assert dequantize(STORED, 2.0, 2, out=real) is real
    assert_array_equal(stored, STORED)
    assert_array_equal(real, REAL)


@pytest.mark.parametrize("source_type", ["?", "i1", "u2", "i8", "u8", "f2", ">f8", "g"])
def test_quantize_takes_any_real_type(source_type):
    assert quantize(np.array([0, 1], source_type), 0.5, 1, np.int8).tolist() == [1, 3]


@pytest.mark.parametrize("source_type", ["u2", "u4", "i8", "u8", ">i8"])
def test_dequantize_takes_any_integer_type(source_type):
    assert dequantize(np.array([0, 65535], source_type), 1.0, -1).tolist() == [1, 65536]


@pytest.mark.parametrize("dtype", [np.int16, "int16", np.dtype("i2"), ">i2", "<i2", np.intc])
def test_any_spelling_of_dtype(dtype):
    assert_array_equal(quantize(REAL, 2.0, 2, dtype), STORED.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("scale", "zero_point"),
    [(2, 2.0), (np.float32(2), np.int32(2)), (np.float64(2), np.int8(2)), ([2.0], [2])],
)
def test_any_spelling_of_per_tensor_parameters(scale, zero_point):
    assert_array_equal(dequantize(STORED, scale, zero_point), REAL)


def test_scalars_give_zero_dimensional_arrays():
    stored = quantize(1.5, 0.5, 1, np.int8)
    real = dequantize(np.int8(4), 0.5, 1)
    assert (type(stored), stored.shape, stored.item()) == (np.ndarray, (), 4)
    assert (type(real), real.shape, real.item()) == (np.ndarray, (), 1.5)


def test_empty_gives_empty():
    assert_array_equal(dequantize([], 0.5, 0), np.float32([]), strict=True)
    assert_array_equal(quantize([], 0.5, 0, np.int8), np.int8([]), strict=True)
    assert quantize(np.empty((2, 0)), [1, 2], 0, np.int8, axis=0).shape == (2, 0)
    assert quantize(np.empty((2, 0)), [], [], np.int8, axis=1).shape == (2, 0)


def test_the_axis_is_that_of_the_array_not_of_its_memory():
    q = np.int8([[1, 2, 3], [4, 5, 6]]).T
    assert dequantize(q, [1, 10], [0, 4], axis=-1).tolist() == [[1, 0], [2, 10], [3, 20]]


@pytest.mark.parametrize("start", [0, 1, 150, 300, 399, 400])
def test_out_may_overlap_the_source(start):
    memory = np.zeros(500, np.int8)
    stored, real = memory[start : start + 100], memory[:400].view(np.float32)
    stored[:] = range(100)
    assert dequantize(stored, 0.5, 0, out=real).tolist() == [i / 2 for i in range(100)]
    assert quantize(real, 0.5, 0, np.int8, out=stored).tolist() == list(range(100))


def test_out_may_be_a_standard_array():
    out = array.array("f", [0, 0])
    dequantize([1, 2], 0.5, 0, out=out)
    assert out.tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": [1j]}, DTypeError, "real numbers, got complex128"),
        ({"x": ["1"]}, DTypeError, "real numbers"),
        ({"x": None}, DTypeError, "real numbers, got object"),
        ({"x": [[1], [2, 3]]}, ShapeError, "do not form an array"),
        ({"dtype": np.float32}, DTypeError, "int8, uint8, int16 or int32, got float32"),
        ({"dtype": np.int64}, DTypeError, "got int64"),
        ({"dtype": "int9"}, DTypeError, "got 'int9'"),
        ({"scale": -1.0}, ValueError, "non-negative.*-1.0"),
        ({"scale": np.nan}, ValueError, "finite.*nan"),
        ({"scale": 1e39}, ValueError, "finite as a float32"),
        ({"scale": [1, np.inf, 1], "axis": 1}, ValueError, "finite.*inf"),
        ({"scale": "1"}, DTypeError, "scale must hold real numbers"),
        ({"scale": [1, 2, 3]}, ShapeError, "pass axis="),
        ({"scale": [1, 2, 3], "axis": 0}, ShapeError, "expected 2 scales.*got 3"),
        ({"scale": [[1, 2, 3]], "axis": 1}, ShapeError, "flat sequence"),
        ({"scale": [[1], [2, 3]], "axis": 0}, ShapeError, "flat sequence"),
        ({"zero_point": [0, 0], "axis": 1}, ShapeError, "expected 3 zero points"),
        ({"zero_point": 0.5}, DTypeError, "must be an integer.*0.5"),
        ({"zero_point": np.nan}, DTypeError, "must be an integer.*nan"),
        ({"zero_point": 2**70}, DTypeError, "64 bits"),
        ({"zero_point": None}, DTypeError, "zero_point"),
        ({"axis": 2}, ShapeError, r"axis 2 is out of range for shape \(2, 3\)"),
        ({"axis": -3}, ShapeError, "out of range"),
        ({"axis": 1.0}, DTypeError, "axis must be an integer"),
        ({"out": [0] * 6}, DTypeError, "writable buffer, got list"),
        ({"out": np.zeros((2, 3), np.uint8)}, DTypeError, "must be int8, got uint8"),
        ({"out": np.zeros(6, np.int8)}, ShapeError, r"shape \(2, 3\), got \(6,\)"),
        ({"out": read_only(np.zeros((2, 3), np.int8))}, ValueError, "read-only"),
    ],
)
def test_quantize_refuses(change, error, message):
    out = np.zeros((2, 3), np.int8)
    arguments = {"x": np.ones((2, 3)), "scale": 1.0, "zero_point": 0, "dtype": np.int8, "out": out}
    with pytest.raises(error, match=message):
        quantize(**(arguments | change))
    assert not out.any()


@pytest.mark.parametrize(
    ("q", "out", "message"),
    [
        ([0.5], None, "takes integers, got float64"),
        ([True], None, "takes integers, got bool"),
        ([2**31], None, "fit int32, got 2147483648"),
        ([-(2**31) - 1], None, "fit int32, got -2147483649"),
        ([1], np.zeros(1), "must be float32, got float64"),
    ],
)
def test_dequantize_refuses(q, out, message):
    with pytest.raises(DTypeError, match=message):
        dequantize(q, 1.0, 0, out=out)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32])
def test_zero_points_must_fit_the_type(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert [quantize(0, 1.0, edge, dtype).item() for edge in (low, high)] == [low, high]
    for outside in (low - 1, high + 1):
        with pytest.raises(DTypeError, match=f"from {low} to {high}.*got {outside}"):
            quantize(0, 1.0, outside, dtype)
        with pytest.raises(DTypeError, match=f"from {low} to {high}.*got {outside}"):
            dequantize(dtype(0), 1.0, outside)


def test_a_scale_of_negative_zero_is_zero():
    assert quantize([1, -1, 0], -0.0, 5, np.int8).tolist() == [127, -128, 5]


@pytest.mark.parametrize("given", [Quantization(0.1, 3), (0.1, np.int8(3), 1), ([0.1], [3], 0)])
def test_normal_form_per_tensor(given):
    result = checked(given, (2, 3), np.dtype(np.int8))
    assert result == Quantization(float(np.float32(0.1)), 3, None)
    assert (type(result.scale), type(result.zero_point)) == (float, int)


@pytest.mark.parametrize("channels", [1, 3])
def test_normal_form_per_channel(channels):
    scales = np.full(channels, 0.1, np.float32)
    result = checked(Quantization(scales, 3, -1), (2, channels), np.dtype(np.int8))
    scales[:] = 9
    assert_array_equal(result.scale, np.full(channels, 0.1, np.float32), strict=True)
    assert_array_equal(result.zero_point, np.full(channels, 3, np.int32), strict=True)
    assert result.axis == 1
    assert not result.scale.flags.writeable
    assert not result.zero_point.flags.writeable


@pytest.mark.parametrize(
    ("given", "dtype", "message"),
    [
        (0.5, np.int8, "expected Quantization"),
        ((0.5,), np.int8, "expected Quantization"),
        ((0.5, 0), np.float32, "only integer types"),
        ((0.5, 2**31), np.int64, "to 2147483647"),
    ],
)
def test_checked_refuses(given, dtype, message):
    with pytest.raises(DTypeError, match=message):
        checked(given, (2,), dtype)


def another_thread_runs_during(call, is_expected):
    """With forced switches off, a waiting thread can only run if `call` releases the GIL.

    If that is expected, the calls go on for as long as the thread takes to get a core.
    """

    def attempt():
        call()
        return progress

    go, progress = threading.Event(), []
    thread = threading.Thread(target=lambda: progress.append(go.wait()))
    with no_preemption():
        thread.start()
        go.set()
        try:
            return ever(attempt) if is_expected else any(attempt() for _ in range(5000))
        finally:
            thread.join()


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there is no GIL")
@pytest.mark.parametrize(("size", "releases"), [(1 << 20, True), (1 << 10, False)])
def test_only_large_inputs_release_the_gil(size, releases):
    q, x = np.ones(size, np.int8), np.ones(size, np.float32)
    calls = lambda: dequantize(q, 0.5, 0, out=x), lambda: quantize(x, 0.5, 0, np.int8, out=q)
    for call in calls:
        assert another_thread_runs_during(call, releases) == releases
