"""A batch gives what row-by-row calls give, whatever the graph."""

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import HOOKED, assert_same, hook_options, noise, numbered

import tflite_cy as tfl

ROWS = 23
WORDS = np.array([[f"a{row}", "é" * row, b"nul\0"] for row in range(ROWS)], object)
MASKS = np.stack([np.roll([True, True, False, False, False, False], row) for row in range(ROWS)])
FLOATS = noise(ROWS, 2, 3), noise(ROWS, 2, 3, seed=1)

# The model, its samples, and the shape of one result.
CASES = {
    "static": (toy.dense(), [noise(ROWS, 4)], (3,)),
    "leading axis given": (toy.dense(), [noise(ROWS, 1, 4)], (3,)),
    "resized": (toy.dense(), [noise(ROWS, 5, 4)], (5, 3)),
    "fixed batch of 1": (toy.dense(1), [noise(ROWS, 4)], (3,)),
    "fixed batch of 2": (toy.dense(2), [noise(ROWS, 2, 4)], (2, 3)),
    "two inputs": (toy.add(), FLOATS, (2, 3)),
    "quantized": (toy.quantized(), [noise(ROWS, 4, dtype="int8")], (4,)),
    "scalars": (toy.identity("int64", ()), [np.arange(ROWS)], ()),
    "no values": (toy.identity(shape=(0, 3)), [noise(ROWS, 0, 3)], (0, 3)),
    "packed": (toy.identity("int4", (3,)), [noise(ROWS, 3, dtype="int8") >> 4], (3,)),
    "dynamic": (toy.where(), [MASKS], (2, 1)),
    "dynamic, leading 1": (
        toy.runtime_reshape(),
        [noise(ROWS, 6), np.int32([[1, 6]] * ROWS)],
        (1, 6),
    ),
    "while": (toy.while_counter(), [np.arange(ROWS, dtype=np.int32)], ()),
    "if": (toy.branch(), [MASKS[:, :1], noise(ROWS, 2)], (2,)),
    "strings": (toy.string_gather(), [WORDS, np.int32([[2, 1], [0, 2]] * ROWS)[:ROWS]], (2,)),
}


def row_by_row(call, samples, shape, **options):
    results = [call(*(np.asarray(x) for x in row), **options) for row in zip(*samples, strict=True)]
    return np.stack(results).reshape(len(results), *shape)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_run_batch_equals_run(case, workers):
    model, samples, shape = CASES[case]
    expected = row_by_row(tfl.Interpreter(model).run, samples, shape)
    net = tfl.Interpreter(model)
    assert_same(net.run_batch(*samples, workers=workers), expected)
    out = np.zeros_like(expected)
    assert net.run_batch(*samples, workers=workers, out=out) is out
    assert_same(out, expected)


def test_values_match_numpy():
    x = noise(1000, 4)
    expected = np.maximum(x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
    np.testing.assert_allclose(tfl.Interpreter(toy.dense()).run_batch(x), expected, atol=1e-5)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", ["kws_ref_model_int8", "hello_world_int8", "ad01_fp32"])
def test_predict_batch_equals_predict_on_real_models(name, workers, real_model):
    net = tfl.Interpreter(real_model(name))
    x = noise(ROWS, *net.inputs[0].shape[1:])
    expected = row_by_row(net.predict, [x], net.outputs[0].shape[1:])
    assert_same(net.predict_batch(x, workers=workers), expected)


@pytest.mark.parametrize("workers", [1, 2])
def test_signatures_and_several_outputs(workers):
    net, (x, a) = tfl.Interpreter(toy.two_signatures()), (noise(ROWS, 5), noise(ROWS, 5, seed=1))
    for runner in (net, net.signature("combine")):
        results = runner.run_batch({"a": a, "x": x}, workers=workers)
        assert results.names == ("sum", "difference")
        assert_same(results["sum"], x + a)
        assert_same(results[1], x - a)
    out = {"difference": np.empty_like(x), "sum": np.empty_like(x)}
    assert net.run_batch(x, a, out=out, workers=workers)[0] is out["sum"]
    assert_same(out["difference"], x - a)
    assert_same(net.signature("scale").run_batch(x, workers=workers), 3 * x)


@pytest.mark.parametrize("workers", [1, 2])
def test_python_ops(workers):
    for options in (hook_options(lambda _: None), {"custom_ops": {"Hook": lambda x: 2 * x}}):
        results = tfl.Interpreter(HOOKED, **options).run_batch(numbered(ROWS), workers=workers)
        assert_same(results.reshape(ROWS, 2), 2 * numbered(ROWS))


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, np.ndarray.tolist, list, memoryview, tfl.Tensor, lambda x: x.astype(">f4")],
    ids=["Fortran", "lists", "list of arrays", "memoryview", "Tensor", "big-endian"],
)
def test_samples_in_any_form(form):
    net = tfl.Interpreter(toy.identity())
    assert_same(net.run_batch(form(FLOATS[0])), FLOATS[0])


def test_out_with_strides_or_another_byte_order():
    net, x = tfl.Interpreter(toy.identity()), FLOATS[0]
    for out in (np.zeros((ROWS, 2, 6), "f")[..., ::2], np.zeros(x.shape, ">f4")):
        assert net.run_batch(x, out=out) is out
        np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize("shift", [0, 1, -1])
def test_out_may_overlap_the_samples(shift):
    block = noise(ROWS + 2, 2, 3)
    x, out = block[1:-1], block[1 + shift :][:ROWS]
    expected = x + FLOATS[1]
    tfl.Interpreter(toy.add()).run_batch(x, FLOATS[1], out=out)
    assert_same(out, expected)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"batch_size": 4}])
def test_no_samples(options):
    reports = []
    net = tfl.Interpreter(toy.dense())
    assert_same(net.run_batch(noise(0, 4), progress=reports.append, **options), noise(0, 3))
    assert not any(reports)
    real = tfl.Interpreter(toy.quantized()).predict_batch(noise(0, 4), **options)
    assert_same(real, noise(0, 4))


def test_one_sample_keeps_its_axis():
    net = tfl.Interpreter(toy.dense())
    assert net.run_batch(noise(1, 4), workers=4).shape == (1, 3)
    assert net.run_batch(noise(1, 4), batch_size=8).shape == (1, 3)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"batch_size": 4}])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32", "float16"])
@pytest.mark.parametrize(("mean", "std"), [(127.5, 127.5), ([100, 120, 140], [70, 60, 80])])
def test_mean_and_std(dtype, mean, std, options):
    quantization = (
        {} if "float" in dtype else {"scale": 0.02, "zero_point": 100 * (dtype[0] == "u")}
    )
    net = tfl.Interpreter(toy.identity(dtype, (-1, 2, 3), **quantization))
    pixels = noise(ROWS, 2, 3, dtype="uint8")
    results = net.predict_batch(pixels, mean=mean, std=std, **options)
    assert_same(results, row_by_row(net.predict, [pixels], (2, 3), mean=mean, std=std))
    expected = np.maximum((pixels - np.float32(mean)) / std, -2 if dtype == "uint8" else -9)
    np.testing.assert_allclose(results, expected, atol=0.0101)


def test_mean_by_input():
    a, b = FLOATS
    results = tfl.Interpreter(toy.add()).predict_batch(a, b, mean={"b": 1}, std={"a": 2})
    assert_same(results, a / 2 + (b - 1))


def test_predict_batch_passes_the_inputs_own_integers_through():
    net = tfl.Interpreter(toy.quantized())
    assert net.predict_batch(np.int8([[-10, -9, -8, 0]])).tolist() == [[0, 1, 2, 10]]
    assert net.predict_batch([[0, 1, 2, 10]]).tolist() == [[0, 2, 4, 20]]
    with pytest.raises(tfl.DTypeError, match="mean"):
        net.predict_batch(np.uint8([[1, 2, 3, 4]]))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("batch_size", [1, 4, ROWS - 1, ROWS, 100])
@pytest.mark.parametrize("declared", [-1, 1])
def test_batch_size_with_a_short_last_batch(declared, batch_size, workers):
    net, x = tfl.Interpreter(toy.dense(declared)), noise(ROWS, 4)
    results = net.run_batch(x, batch_size=batch_size, workers=workers)
    np.testing.assert_allclose(results, row_by_row(net.run, [x], (3,)), atol=1e-5)


def test_batch_size_joins_rows_and_leaves_views_alone():
    class Record(tfl.CustomOp):
        def output_shapes(self, node, shape):
            return [shape]

        def run(self, node, x):
            lengths.append(len(x))
            return x

    lengths = []
    net = tfl.Interpreter(HOOKED, custom_ops={"Hook": Record()})
    handle, view = net.inputs[0], np.asarray(net.inputs[0])
    for _ in range(2):
        lengths.clear()
        assert_same(net.run_batch(numbered(11), batch_size=4), numbered(11))
    # Only the first batch compares each size with single rows.
    assert lengths == [4, 4, 3]
    assert handle.is_valid
    assert view.shape == handle.shape == (1, 2)


def test_batch_size_on_a_real_model(real_model):
    net, x = tfl.Interpreter(real_model("ad01_fp32")), noise(70, 640)
    np.testing.assert_allclose(net.run_batch(x, batch_size=64), net.run_batch(x), atol=1e-3)


def summed_over_the_batch():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input("x", shape=[-1, 4]), g.constant([0])]
    g.op("SUM", operands, [g.output("y", shape=[1, 4])], keep_dims=1)
    return model.build()


def reshaped_to_one_row():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input("x", shape=[1, 4]), g.constant([1, 4])]
    g.op("RESHAPE", operands, [g.output("y", shape=[1, 4])])
    return model.build()


@pytest.mark.parametrize("xnnpack", [None, False])
@pytest.mark.parametrize("model", [summed_over_the_batch, reshaped_to_one_row])
def test_batch_size_refuses_outputs_that_do_not_scale(model, xnnpack):
    net, x = tfl.Interpreter(model(), xnnpack=xnnpack), noise(8, 4)
    with pytest.raises(tfl.ShapeError, match="does not scale with batch_size"):
        net.run_batch(x, batch_size=4)
    assert_same(net.run_batch(x, workers=2), x)


def test_batch_size_needs_a_leading_axis_of_one():
    with pytest.raises(tfl.ShapeError, match="leading axis of 1"):
        tfl.Interpreter(toy.dense(2)).run_batch(noise(8, 2, 4), batch_size=4)


STATEFUL = pytest.mark.parametrize("model", [toy.accumulator, toy.variable_tensor])


@STATEFUL
def test_a_stateful_batch_runs_in_order_and_carries_on(model):
    net, x = tfl.Interpreter(model()), numbered(ROWS)
    totals = np.concatenate([net.run(x[0]), net.run_batch(x[1:-1]), net.run(x[-1])])
    assert_same(totals, x.cumsum(axis=0))


@STATEFUL
@pytest.mark.parametrize("workers", [1, 2])
def test_independent_samples_start_from_the_present_state(model, workers):
    net, x = tfl.Interpreter(model()), numbered(ROWS) + 1
    assert_same(net.run_batch(x, independent=True, workers=workers), x)
    assert_same(net.run(x[5])[0], x[5])
    for _ in range(2):
        assert_same(net.run_batch(x, independent=True, workers=workers), x + x[5])
    net.reset()
    assert_same(net.run_batch(x, independent=True, workers=workers), x)


@STATEFUL
def test_a_stateful_batch_refuses_workers_and_batch_size(model):
    net = tfl.Interpreter(model())
    with pytest.raises(ValueError, match="independent=True"):
        net.run_batch(numbered(4), workers=2)
    with pytest.raises(ValueError, match="batch_size"):
        net.run_batch(numbered(4), batch_size=2)
    assert net.run([[1, 1]]).tolist() == [[1, 1]]


def test_a_real_streaming_model(real_model):
    net, x = tfl.Interpreter(real_model("vad")), np.abs(noise(200, 3, 40)) * 12
    expected = row_by_row(net.predict, [x], (1,))
    assert len(np.unique(expected)) > 1
    net.reset()
    assert_same(net.predict_batch(x), expected)


def test_a_real_lstm_with_independent_samples(real_model):
    model, x = tfl.Model(real_model("mnist_lstm_float")), noise(6, 28, 28)
    expected = row_by_row(lambda sample: tfl.Interpreter(model).run(sample), [x], (10,))
    assert_same(tfl.Interpreter(model).run_batch(x, independent=True, workers=2), expected)


@pytest.mark.parametrize(
    ("samples", "options", "error", "text"),
    [
        ([noise(5, 3), noise(5, 3)], {}, tfl.ShapeError, r"\(2, 3\).*\(5, 3\)"),
        ([noise(2, 3), noise(2, 3)], {}, tfl.ShapeError, "first axis"),
        ([FLOATS[0], FLOATS[1][1:]], {}, tfl.ShapeError, "same number of samples"),
        ([FLOATS[0], FLOATS[1].astype("d")], {}, tfl.DTypeError, "'b'.*float64"),
        ([FLOATS[0], 1.0], {}, tfl.ShapeError, "single value"),
        (FLOATS[:1], {}, TypeError, "expected 2"),
        (FLOATS, {"workers": 0}, ValueError, "workers"),
        (FLOATS, {"batch_size": 0}, ValueError, "batch_size"),
        (FLOATS, {"progress": 3}, TypeError, "progress"),
        (FLOATS, {"out": noise(ROWS - 1, 2, 3)}, tfl.ShapeError, "out for"),
        (FLOATS, {"out": np.zeros((ROWS, 2, 3))}, tfl.DTypeError, "out for"),
    ],
)
def test_bad_arguments_change_nothing(samples, options, error, text):
    net, out = tfl.Interpreter(toy.add()), np.zeros((ROWS, 2, 3), np.float32)
    net.inputs[0].write(FLOATS[1][0])
    with pytest.raises(error, match=text):
        net.run_batch(*samples, **{"out": out} | options)
    assert not out.any()
    assert_same(net.inputs[0].read(), FLOATS[1][0])
