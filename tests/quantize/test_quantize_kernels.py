"""Every kernel against a NumPy reference, bit for bit, and so against the scalar kernel."""

import math

import numpy as np
import pytest
from support.instruction_sets import CONVERSIONS, SIMD, using_conversions

from tflite_cy import Tensor
from tflite_cy._quantize import functions as _quantize
from tflite_cy._quantize.functions import dequantize, quantize
from tflite_cy._system import cpu

INTEGER_TYPES = [np.int8, np.uint8, np.int16, np.int32]
SOURCE_TYPES = [np.float32, np.float64, np.uint8]
SCALES = np.float32([1, 0.5, 2, 0.1, 1 / 255, 0.0234, 57.375, 1e-7, 1e-40, 0])
EDGES = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, 3e38, -3e38, 0.49999997, 32767.5]
EDGES += [sign * size for sign in (1, -1) for size in (2**31 - 128, 2**31, 3e9, 2**32, 2**63)]

# Every tail after zero, one and two of the widest steps, then lengths around the block size.
PER_TENSOR = [((length,), None) for length in [*range(100), 1535, 1536, 1537, 5000]]
PER_CHANNEL = [
    *[((length, 3), 1) for length in range(20)],
    *[((3, length), 1) for length in range(60, 73)],
    *[((3, length), 0) for length in range(60, 73)],
    ((41, 43, 3), 2),
    ((3, 41, 43), 0),
    ((90, 5, 7), 1),
    ((3, 2000), 1),
    ((2, 300, 3), 1),
    ((3, 100, 9), 1),
    ((5, 1, 7), 1),
]
LAYOUTS = PER_TENSOR + PER_CHANNEL


@pytest.fixture(params=CONVERSIONS)
def kernel(request):
    with using_conversions(request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(20)


def along(values, axis, ndim):
    if axis is None:
        return values
    return values.reshape([-1 if i == axis else 1 for i in range(ndim)])


def reference_normalize(x, mean, std, axis):
    with np.errstate(all="ignore"):
        real = (x.astype(np.float32) - along(mean, axis, x.ndim)) / along(std, axis, x.ndim)
    return np.where(np.isnan(real), np.float32(np.nan), real)


def reference_quantize(x, scale, zero_point, axis, dtype):
    with np.errstate(all="ignore"):
        steps = np.rint(x.astype(np.float32) / along(scale, axis, x.ndim))
    total = np.where(np.isnan(steps), 0, steps).astype(np.float64) + along(zero_point, axis, x.ndim)
    return np.clip(total, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def reference_dequantize(q, scale, zero_point, axis):
    steps = (q.astype(np.int64) - along(zero_point, axis, q.ndim)).astype(np.float32)
    real = steps * along(scale, axis, q.ndim)
    return np.where(real == 0, np.float32(0), real)


def random_integers(rng, shape, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    anywhere = rng.integers(low, high, shape, endpoint=True)
    return np.where(rng.random(shape) < 0.7, anywhere, rng.choice([low, 0, high], shape))


def random_affine(rng, shape, axis, dtype):
    channels = () if axis is None else (shape[axis],)
    return rng.choice(SCALES, channels), random_integers(rng, channels, dtype), axis


def random_reals(rng, shape, dtype, scale):
    if dtype == np.uint8:
        return rng.integers(0, 256, shape, np.uint8)
    ties = ((rng.integers(-200, 200, shape) + 0.5) * scale).astype(np.float32)
    kinds = [
        ties,
        ties.astype(np.float64) * (1 + 1e-12),  # A tie again once it is rounded to float32.
        np.nextafter(ties, rng.choice(np.float32([-np.inf, np.inf]), shape)),
        rng.normal(size=shape) * 10 ** rng.uniform(0, 10, shape) * scale,
        rng.choice(EDGES, shape),
    ]
    return np.choose(rng.integers(len(kinds), size=shape), kinds).astype(dtype)


class Unaligned:
    """An array at a random byte offset, with filler on both sides."""

    FILLER = 0xA5

    def __init__(self, rng, shape, dtype):
        self.start = 32 + rng.integers(32)
        self.end = self.start + math.prod(shape) * np.dtype(dtype).itemsize
        self.memory = np.full(self.end + 64, self.FILLER, np.uint8)
        self.array = self.memory[self.start : self.end].view(dtype).reshape(shape)

    def holds_only(self, expected):
        wanted = np.full_like(self.memory, self.FILLER)
        wanted[self.start : self.end] = np.frombuffer(expected.tobytes(), np.uint8)
        return np.array_equal(self.memory, wanted)


def unaligned_copy(rng, values):
    copy = Unaligned(rng, values.shape, values.dtype).array
    copy[...] = values
    return copy


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_quantize(kernel, rng, source_type, dtype):
    for shape, axis in LAYOUTS:
        scale, zero_point, _ = random_affine(rng, shape, axis, dtype)
        x = random_reals(rng, shape, source_type, along(scale, axis, len(shape)))
        out = Unaligned(rng, shape, dtype)
        quantize(unaligned_copy(rng, x), scale, zero_point, dtype, axis=axis, out=out.array)
        assert out.holds_only(reference_quantize(x, scale, zero_point, axis, dtype)), (shape, axis)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_dequantize(kernel, rng, dtype):
    for shape, axis in LAYOUTS:
        scale, zero_point, _ = random_affine(rng, shape, axis, dtype)
        q = random_integers(rng, shape, dtype).astype(dtype)
        out = Unaligned(rng, shape, np.float32)
        dequantize(unaligned_copy(rng, q), scale, zero_point, axis=axis, out=out.array)
        assert out.holds_only(reference_dequantize(q, scale, zero_point, axis)), (shape, axis)


@pytest.mark.parametrize("dtype", [*INTEGER_TYPES, np.float32])
@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_mean_and_std_come_first(kernel, rng, source_type, dtype):
    for shape, mean_axis in LAYOUTS:
        channels = () if mean_axis is None else (shape[mean_axis],)
        mean = rng.choice(np.float32([0, 127.5, 123.675, -3]), channels)
        # Beside a smaller one, doubles would be normalized before they reach the kernel.
        least = 0.25 if np.dtype(source_type) == np.float64 else 1e-38
        std = rng.choice(np.float32([1, 2, 127.5, 58.395, -0.3, least]), channels)
        x = random_reals(rng, shape, source_type, 1)
        expected, affine = reference_normalize(x, mean, std, mean_axis), None
        if dtype != np.float32:
            axis = rng.choice([None, *range(len(shape))])
            affine = random_affine(rng, shape, axis, dtype)
            expected = reference_quantize(expected, *affine, dtype)
        tensor = Tensor.zeros(shape, dtype, affine)
        moments = [along(values, mean_axis, len(shape)) for values in (mean, std)]
        tensor.quantize(unaligned_copy(rng, x), *moments)
        # A standalone tensor is followed by zeroed padding.
        stored = np.lib.stride_tricks.as_strided(np.asarray(tensor.data), [tensor.nbytes + 64], [1])
        assert stored.tobytes() == expected.tobytes() + bytes(64), (shape, mean_axis, affine)


@pytest.mark.parametrize("repeats", [1, 25], ids=["short", "vectorised"])
@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "stored", "real"),
    [
        (np.int8, 0.5, -10, [-10, 0, 10, 20], [0, 5, 10, 15]),
        (np.uint8, 0.25, 128, [128, 132, 124, 0], [0, 1, -1, -32]),
        (np.int32, 1.0, -(2**31), [2**31 - 1, 2**30, -(2**31)], [2**32, 3 * 2**30, 0]),
        (np.int32, 1.0, 2**31 - 1, [-(2**31), 2**31 - 1, 2**31 - 2], [-(2**32), 0, -1]),
    ],
)
def test_known_pairs(kernel, repeats, dtype, scale, zero_point, stored, real):
    stored, real = stored * repeats, real * repeats
    assert dequantize(np.array(stored, dtype), scale, zero_point).tolist() == real
    assert quantize(real, scale, zero_point, dtype).tolist() == stored


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_ties_saturation_and_nan(kernel, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = [0.5, 1.5, 2.5, -0.5, -1.5, np.nan, np.inf, -np.inf, 1e30, -1e30] * 5
    assert quantize(x, 1.0, 7, dtype).tolist() == [7, 9, 9, 7, 5, 7, high, low, high, low] * 5


def test_a_scale_of_zero_dequantizes_to_positive_zeros(kernel):
    assert dequantize(np.arange(-20, 20, dtype=np.int8), 0.0, 3).tobytes() == bytes(160)


def test_the_fastest_kernel_is_the_default():
    assert _quantize.kernel_in_use() == (SIMD if SIMD.upper() in cpu.features() else "scalar")


def test_switching_kernels(kernel):
    with pytest.raises(ValueError, match=r"AVX2.*not 'MMX'"):
        cpu.mask(["MMX"])
    assert _quantize.kernel_in_use() == kernel
