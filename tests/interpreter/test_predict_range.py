"""`predict` refuses NaN, and values mostly far outside a quantized input's range."""

import asyncio
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import instruction_sets
from support import model_builder as mb

import tflite_cy as tfl

f32 = np.float32
IMAGE = (1, 12, 12, 3)
PIXELS = np.random.default_rng(0).integers(0, 256, IMAGE).astype(np.uint8)
RANGES = [(0, 1), (-1, 1), (-2.1, 2.6)]
ADVICE = r"mean and std .* Frame"


def holding(low, high, dtype="int8"):
    """The options of a tensor that holds about `low` to `high`."""
    limits = np.iinfo(dtype)
    scale = (high - low) / (limits.max - limits.min)
    return {"dtype": dtype, "scale": scale, "zero_point": round(limits.min - low / scale)}


def echo(shape=IMAGE, inputs=1, **stored):
    """Each output is a copy of an input, which by default holds -1 to 1."""
    model, stored = mb.ModelBuilder(), stored or holding(-1, 1)
    g = model.main
    for name in "xz"[:inputs]:
        x, y = g.input(name, shape=shape, **stored), g.output(f"{name}_out", shape=shape, **stored)
        g.op("RESHAPE", [x, g.constant(list(shape))], [y])
    model.signature("echo", g)
    return model.build()


def running_total():
    """Adds up its inputs, which hold -1 to 1, in a variable."""
    model = mb.ModelBuilder()
    g, init, shape = model.main, model.subgraph("init"), [1, 2]
    handles = [graph.tensor("", "resource") for graph in (g, init)]
    g.op("CALL_ONCE", [], [], init=init)
    for graph, handle in zip((g, init), handles, strict=True):
        graph.op("VAR_HANDLE", [], [handle], shared_name="total")
    init.op("ASSIGN_VARIABLE", [handles[1], init.constant(np.zeros(shape, f32))], [])
    real, before, total = g.tensor(shape=shape), g.tensor(shape=shape), g.output(shape=shape)
    g.op("DEQUANTIZE", [g.input("x", "int8", shape, scale=1 / 128)], [real])
    g.op("READ_VARIABLE", handles[:1], [before])
    g.op("ADD", [before, real], [total])
    g.op("ASSIGN_VARIABLE", [handles[0], total], [])
    return model.build()


@pytest.fixture(params=instruction_sets.CONVERSIONS, autouse=True)
def kernel(request):
    with instruction_sets.using_conversions(request.param):
        yield


FORMS = {
    "float32": lambda x: x.astype(f32),
    "float64": lambda x: x.astype(float),
    "float16": lambda x: x.astype(np.float16),
    "swapped": lambda x: x.astype(">f4"),
    "strided": lambda x: np.asfortranarray(x, f32),
    "list": lambda x: x.tolist(),
    "dict": lambda x: {"x": x.astype(f32)},
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_pixels_and_nan_are_refused_in_any_form(form, dtype):
    net = tfl.Interpreter(echo(**holding(-1, 1, dtype)))
    assert_allclose(net.predict(form(PIXELS / 255)), PIXELS / 255, atol=0.01)
    before, spoilt = net.inputs[0].read(), PIXELS / -255
    spoilt.flat[77] = np.nan
    for runner in (net, net.signature(), net.stream()):
        with pytest.raises(tfl.RangeError, match=rf"'x' holds -.* from 0 to 255.*{ADVICE}"):
            runner.predict(form(PIXELS))
        with pytest.raises(ValueError, match=r"NaN.*index 77"):
            runner.predict(form(spoilt))
    assert_array_equal(net.inputs[0].read(), before)
    assert_array_equal(net.outputs[0].read(), before)


@pytest.mark.parametrize("limits", RANGES)
def test_dark_pictures_are_refused(limits):
    net, on_black = tfl.Interpreter(echo(**holding(*limits))), PIXELS.astype(f32)
    on_black[:, 2:] = 0
    for picture in (PIXELS / 12, on_black):
        with pytest.raises(tfl.RangeError, match=ADVICE):
            net.predict(picture)


def test_one_value():
    net = tfl.Interpreter(echo((1, 1), **holding(0, 6.24)))
    for x, expected in ((7, 6.24), (12, 6.24), (-1, 0), (-24, 0)):
        assert net.predict(x).item() == pytest.approx(expected)
    for x in (13, -26, np.inf, -np.inf, 1e300):
        with pytest.raises(tfl.RangeError, match=r"holds 0 to 6\.24, but got"):
            net.predict(x)
    for nan in (np.nan, [[np.nan]], np.full((1, 1), np.nan, f32)):
        with pytest.raises(ValueError, match="NaN"):
            net.predict(nan)


def test_ordinary_overshoot_saturates():
    net, noise = tfl.Interpreter(echo((1, 1000))), np.random.default_rng(0).normal(size=(1, 1000))
    outliers, spikes = noise / 4, np.zeros((1, 1000))
    outliers[0, :450], spikes[0, :100] = 1e6, np.inf
    loud, floor = 6 * np.sin(np.arange(1000.0))[None], np.full((1, 1000), -8.0)
    for x in (outliers, spikes, loud, floor, 2 * noise):
        assert_allclose(net.predict(x), np.clip(x, -1, 1), atol=0.01)


@pytest.mark.parametrize("size", [1, 2, 7, 9, 33, 100, 2001])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_the_limits_are_exact(size, dtype):
    net, limits = tfl.Interpreter(echo((size,), dtype=dtype, scale=1.0)), np.iinfo(dtype)
    width = limits.max - limits.min
    for edge, step in ((limits.max + width, 1), (limits.min - 4 * width, -1)):
        x = np.full(size, edge, f32)
        x[size - size // 2 :] += step
        assert_array_equal(net.predict(x), np.clip(x, limits.min, limits.max))
        x[0] += step
        with pytest.raises(tfl.RangeError):
            net.predict(x)


def test_explicit_quantizing_saturates():
    net, x = tfl.Interpreter(echo((3,), dtype="int8", scale=0.01)), [255, 255, np.nan]
    net.inputs[0].quantize(x)
    assert net.inputs[0].read().tolist() == [127, 127, 0]
    assert tfl.quantize(x, 0.01, 0, np.int8).tolist() == [127, 127, 0]


def test_float_inputs_take_anything():
    x = np.array([1e30, 1e30, np.nan])
    assert_array_equal(tfl.Interpreter(echo((3,), dtype="float32")).predict(x), x.astype(f32))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, FORMS["float32"]])
def test_values_are_judged_after_mean_and_std(form):
    net = tfl.Interpreter(echo())
    assert_allclose(net.predict(form(PIXELS), mean=0, std=255), PIXELS / 255, atol=0.01)
    for scaling in ({"mean": 0, "std": 1}, {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.2)}):
        with pytest.raises(tfl.RangeError):
            net.predict(form(PIXELS), **scaling)


def test_a_frame_is_judged_by_its_pixels():
    net, wrong = tfl.Interpreter(echo()), tfl.Frame(PIXELS[0], mean=0, std=1)
    with pytest.raises(tfl.RangeError):
        net.predict(wrong)
    with pytest.raises(tfl.RangeError):
        net.predict(tfl.Frame(PIXELS[0, ..., 0], order="grey"), mean=0.5, std=0.5)
    narrow = tfl.Frame(100 + PIXELS[0] % 2, mean=100, std=2)
    assert_allclose(net.predict(narrow), PIXELS % 2 / 2, atol=0.01)
    net.inputs[0].quantize(wrong)
    assert np.median(net.inputs[0].read()) == 127


def test_each_channel_has_its_own_range():
    net = tfl.Interpreter(echo((20, 3), dtype="int8", scale=[0.01, 0.01, 10], axis=1))
    x = np.tile(f32([1, 1000, 1000]), (20, 1))
    assert_allclose(net.predict(x)[0], [1, 1.27, 1000])
    with pytest.raises(tfl.RangeError):
        net.predict(x[:, ::-1])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_wide_types(dtype):
    net = tfl.Interpreter(echo((1, 2), dtype=dtype, scale=1.0))
    assert net.predict([[5, 6]]).tolist() == [[5, 6]]
    for x in ([1e30, 1e30], [1, np.nan]):
        with pytest.raises(tfl.RangeError):
            net.predict([x])
        with pytest.raises(tfl.RangeError, match=r"^row 1: "):
            net.predict_batch([[5, 6], x])


def test_refusing_one_input_leaves_the_others_and_out():
    net, good = tfl.Interpreter(echo(inputs=2)), (PIXELS / 255).astype(f32)
    out = net.predict(good, good)
    stored, results = [x.read() for x in net.inputs], np.array(out)
    with pytest.raises(tfl.RangeError, match="input 'z'"):
        net.predict(-good, 255 * good, out=out)
    assert_array_equal([x.read() for x in net.inputs], stored)
    assert_array_equal(out, results)


def test_a_stack_is_judged_row_by_row():
    net, stack = tfl.Interpreter(echo((-1, 432))), np.tile(PIXELS.ravel() / 255, (20, 1))
    stack[:, :40] = 1000
    assert_allclose(net.predict(stack), np.minimum(stack, 1), atol=0.01)
    stack[13] *= 255
    with pytest.raises(tfl.RangeError, match=r"^row 13: "):
        net.predict(stack)
    with pytest.raises(tfl.RangeError, match="already resized"):
        net.predict(stack[13])


@pytest.mark.parametrize("length", [1, 5, 432])
@pytest.mark.parametrize("bad", [np.nan, 200])
@pytest.mark.parametrize(
    "options", [{}, {"workers": 2}, {"batch_size": 8}, {"workers": 2, "batch_size": 7}], ids=str
)
def test_a_batch_names_the_row(options, bad, length):
    net, rows = tfl.Interpreter(echo((-1, length))), np.full((100, length), 0.5, f32)
    rows[:, : length // 3] = 1000
    assert_allclose(net.predict_batch(rows, **options), np.minimum(rows, 1), atol=0.01)
    for row in (0, 61, 99):
        spoilt = rows.copy()
        spoilt[row] = bad
        with pytest.raises(tfl.RangeError, match=rf"^row {row}: input 'x'.*may have changed"):
            net.predict_batch(spoilt, **options)


@pytest.mark.parametrize("through", [lambda net: net, tfl.Interpreter.stream])
def test_state_does_not_advance(through):
    runner, half = through(tfl.Interpreter(running_total())), np.full((1, 2), 0.5, f32)
    runner.predict(half)
    for bad in (half * 500, half * np.nan):
        with pytest.raises(tfl.RangeError):
            runner.predict(bad)
        for options in ({}, {"mean": 0, "std": 2}, {"independent": True}):
            with pytest.raises(tfl.RangeError, match=r"^row 2: "):
                runner.predict_batch(np.array([half, half, bad]), **options)
    assert runner.predict(half).tolist() == [[1, 1]]


def test_pools():
    good, bad = PIXELS / 255, PIXELS.astype(f32)
    with tfl.Pool(echo(), 2) as pool:
        for call in (
            pool.predict,
            lambda x: pool.submit(x, predict=True).result(),
            lambda x: list(pool.map([good, x], predict=True))[1],
            lambda x: asyncio.run(pool.predict_async(x)),
        ):
            with pytest.raises(tfl.RangeError, match=ADVICE) as caught:
                call(bad)
            assert_allclose(call(good), good, atol=0.01)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_real_models(shared, real_model):
    net = tfl.Interpreter(real_model("mobilenet_v2_1.0_224_quant"))
    parrot = np.load(shared / "inputs" / "parrot_224.npy")
    for x in (parrot.astype(f32), parrot.tolist(), parrot / 10):
        with pytest.raises(tfl.RangeError, match=ADVICE):
            net.predict(x)
    assert_array_equal(net.predict(parrot.astype(f32), mean=128, std=128), net.predict(parrot))
    sine = tfl.Interpreter(real_model("hello_world_int8"))
    assert sine.predict(7) == sine.predict(6.25)
    with pytest.raises(ValueError, match="NaN"):
        sine.predict(np.nan)
