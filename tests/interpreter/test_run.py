"""`run`: its arguments, its results and `out=`."""

import io
from collections.abc import Sequence

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

X = np.array([[1, 2, 3, 4]], np.float32)
A, B = np.array([5, 7], np.float32), np.array([1, 2], np.float32)


def dense(x):
    return np.maximum(x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)


@pytest.fixture
def pair():
    """`(x, a) -> (sum, difference)`."""
    return tfl.Interpreter(toy.two_signatures(shape=[2]))


@pytest.mark.parametrize("kind", [bytes, bytearray, io.BytesIO, tfl.Model, "path"])
def test_an_interpreter_takes_whatever_a_model_takes(kind, tmp_path):
    path = tmp_path / "dense.tflite"
    path.write_bytes(toy.dense())
    net = tfl.Interpreter(path if kind == "path" else kind(toy.dense()))
    np.testing.assert_array_equal(net.run(X), dense(X), strict=True)


def test_a_missing_or_foreign_model(tmp_path):
    with pytest.raises(FileNotFoundError):
        tfl.Interpreter(tmp_path / "absent.tflite")
    with pytest.raises(tfl.ModelError, match="HTML"):
        tfl.Interpreter(b"<!DOCTYPE html><html></html>")


def test_results_are_copies_that_the_caller_owns():
    net = tfl.Interpreter(toy.dense())
    results = [net.run(X * step) for step in range(3)]
    net.close()
    for step, result in enumerate(results):
        assert type(result) is np.ndarray and result.flags.writeable
        np.testing.assert_array_equal(result, dense(X * step), strict=True)


def test_several_outputs_index_by_position_and_by_name(pair):
    results = pair.run(A, B)
    assert isinstance(results, tfl.Outputs) and isinstance(results, tuple)
    total, difference = results
    assert (total.tolist(), difference.tolist()) == ([6, 9], [4, 5])
    assert results["sum"] is results["call:0"] is results[0] is total
    assert (results.names, results[-1] is difference) == (("sum", "difference"), True)
    with pytest.raises(KeyError, match=r"'sum', 'difference'"):
        results["product"]


@pytest.mark.parametrize(
    "inputs", [{"x": A, "a": B}, {"a": B, "x": A}, {"combine_a:0": B, 0: A}, {"x": [5, 7], "a": B}]
)
def test_inputs_by_name(pair, inputs):
    assert pair.run(inputs)["difference"].tolist() == [4, 5]


def test_inputs_and_outputs_are_sequences(pair):
    assert isinstance(pair.inputs, Sequence)
    assert (len(pair.inputs), pair.inputs.names) == (2, ("x", "a"))
    assert [tensor.name for tensor in pair.outputs] == ["call:0", "call:1"]
    keys = [1, -1, np.int64(1), "a", "combine_a:0"]
    assert {pair.inputs[key].index for key in keys} == {pair.tensor("a").index} == {1}
    assert "a" in pair.inputs and "sum" not in pair.inputs
    for key, error, cause in [
        (2, IndexError, "no input 2"),
        (-3, IndexError, "no input -3"),
        ("b", KeyError, r"\['x', 'a'\]"),
        (1.0, TypeError, "position or name"),
    ]:
        with pytest.raises(error, match=cause):
            pair.inputs[key]


@pytest.mark.parametrize("method", ["run", "predict"])
@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((), TypeError, "expected 2 input arrays.*got 0"),
        ((B,), TypeError, "got 1"),
        ((B, A, A), TypeError, "got 3"),
        (({"x": B},), KeyError, r"no value for \['a'\]"),
        (({"x": B, "a": A, "b": A},), KeyError, "'b'"),
        (({"x": B, 0: B, "a": A},), TypeError, "twice"),
        ((B, A.astype(np.int32)), tfl.DTypeError, "combine_a:0.*int32"),
        ((B, np.zeros(3, np.float32)), tfl.ShapeError, r"combine_a:0.*\(2,\), got \(3,\)"),
        ((B, None), tfl.DTypeError, "NoneType"),
    ],
)
def test_a_refused_call_leaves_every_input_unchanged(pair, method, arguments, error, cause):
    pair.run(A, B)
    with pytest.raises(error, match=cause):
        getattr(pair, method)(*arguments)
    pair.invoke()
    assert pair.outputs["difference"].read().tolist() == [4, 5]


def test_run_never_casts():
    with pytest.raises(tfl.DTypeError, match="expected float32, got float64"):
        tfl.Interpreter(toy.dense()).run(X.astype(np.float64))
    with pytest.raises(tfl.DTypeError, match=r"expected int8, got float32.*predict\(\)"):
        tfl.Interpreter(toy.quantized()).run(X)


@pytest.mark.parametrize(
    "value", [X[0], X.tolist(), X.astype(">f4"), X.repeat(2, 1)[:, ::2], X.tobytes(), tfl.Tensor(X)]
)
def test_run_takes_what_write_takes_and_never_squeezes(value):
    net = tfl.Interpreter(toy.dense())
    for _ in range(2):  # An allocated graph takes a shorter path.
        np.testing.assert_array_equal(net.run(value), dense(X), strict=True)


def test_free_axes_resize_by_themselves():
    net = tfl.Interpreter(toy.dense())
    for rows in (3, 3, 100, 0, 1):
        batch = np.arange(rows * 4, dtype=np.float32).reshape(rows, 4)
        np.testing.assert_array_equal(net.run(batch), dense(batch), strict=True)
    assert net.generation == 4
    net.run(X.repeat(3, axis=0))
    assert net.run(X[0]).shape == (1, 3)


@pytest.mark.parametrize(
    ("batch", "shape"), [(-1, (1, 5)), (-1, (1, 1, 4)), (-1, ()), (1, (2, 4)), (2, (4,))]
)
def test_fixed_axes_and_the_rank_never_change_by_themselves(batch, shape):
    net = tfl.Interpreter(toy.dense(batch))
    with pytest.raises(tfl.ShapeError, match=r"expected shape .*resize_input"):
        net.run(np.zeros(shape, np.float32))
    assert net.generation == 0


def test_scalars_and_control_flow():
    count = tfl.Interpreter(toy.while_counter()).run(5)
    np.testing.assert_array_equal(count, np.array(5, np.int32), strict=True)
    net = tfl.Interpreter(toy.branch())
    assert [net.run([flag], A).tolist() for flag in (True, False)] == [[10, 14], [25, 49]]


def test_a_model_with_no_inputs():
    model = mb.ModelBuilder()
    g = model.main
    g.op("ADD", [g.constant(A), g.constant(B)], [g.output("y", shape=[2])])
    assert tfl.Interpreter(model.build()).run().tolist() == [6, 9]


def test_views_of_the_inputs_can_be_passed_in_any_order(pair):
    pair.run(A, B)
    x, a = np.asarray(pair.inputs[0]), np.asarray(pair.inputs[1])
    assert pair.run(a, x)["difference"].tolist() == [-4, -5]
    assert pair.run(pair.outputs["sum"], pair.inputs["x"])["difference"].tolist() == [5, 7]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros((1, 3), np.float32),
        lambda: np.zeros((1, 6), np.float32)[:, ::2],
        lambda: np.zeros((1, 3), ">f4"),
        lambda: memoryview(np.zeros((1, 3), np.float32)),
        lambda: tfl.Tensor.zeros((1, 3), "float32"),
    ],
)
def test_out_is_filled_and_returned(make):
    net, out = tfl.Interpreter(toy.dense()), make()
    for step in (1, 2):
        assert net.run(X * step, out=out) is out
        np.testing.assert_array_equal(np.asarray(out), dense(X * step))


def test_out_may_be_the_input():
    net, values = tfl.Interpreter(toy.branch()), A.copy()
    net.run([True], values, out=values)
    assert values.tolist() == [10, 14]


@pytest.mark.parametrize("pack", [tuple, list, lambda outs: {"difference": outs[1], 0: outs[0]}])
def test_out_for_several_outputs(pair, pack):
    outs = np.zeros(2, np.float32), np.zeros(2, np.float32)
    results = pair.run(A, B, out=pack(outs))
    assert results["sum"] is outs[0] and results[1] is outs[1]
    assert [out.tolist() for out in outs] == [[6, 9], [4, 5]]


@pytest.mark.parametrize(
    ("second", "error", "cause"),
    [
        ([np.zeros(2)], tfl.DTypeError, "expected float32, got float64"),
        ([np.zeros(3, np.float32)], tfl.ShapeError, r"expected shape \(2,\), got \(3,\)"),
        ([np.frombuffer(bytes(8), np.float32)], ValueError, "read-only"),
        ([], TypeError, "expected 2 output arrays"),
    ],
)
def test_a_refused_out_writes_nothing(pair, second, error, cause):
    pair.run(A, B)
    first = np.zeros(2, np.float32)
    with pytest.raises(error, match=cause):
        pair.run(B, A, out=[first, *second])
    assert (first.tolist(), pair.inputs[0].read().tolist()) == ([0, 0], A.tolist())


@pytest.mark.parametrize(
    ("model", "first", "second"),
    [(toy.dense(), X, X.repeat(2, axis=0)), (toy.where(2), [True, False], [True, True])],
    ids=["resized", "dynamic"],
)
def test_a_refused_out_keeps_the_inputs_or_says_that_it_did_not(model, first, second):
    net = tfl.Interpreter(model)
    out = net.run(first)
    with pytest.raises(tfl.ShapeError, match=r"expected shape \(2, .\), got \(1, .\)") as caught:
        net.run(second, out=out)
    assert np.array_equal(net.inputs[0].read(), first) or "already" in str(caught.value)


def test_out_in_a_dynamic_graph_must_match_what_the_data_gives():
    net, out = tfl.Interpreter(toy.where(3)), np.zeros((2, 1), np.int64)
    assert net.run([True, False, True], out=out).tolist() == [[0], [2]]
    with pytest.raises(tfl.ShapeError, match=r"expected shape \(3, 1\)"):
        net.run([True] * 3, out=out)
    assert out.tolist() == [[0], [2]]


def test_an_error_carries_only_its_own_text_and_the_interpreter_goes_on(capfd):
    net, values = tfl.Interpreter(toy.runtime_reshape()), np.arange(6, dtype=np.float32)
    messages = []
    for shape in ([7, 7], [5, 5]):
        with pytest.raises(tfl.InvokeError) as caught:
            net.run(values, shape)
        messages.append(str(caught.value))
    assert "6 != 49" in messages[0] and "6 != 25" in messages[1] and "49" not in messages[1]
    assert net.run(values, [2, 3]).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("error", "base"),
    [
        (tfl.LibraryError, OSError),
        (tfl.ModelError, ValueError),
        (tfl.DelegateError, ValueError),
        (tfl.ShapeError, ValueError),
        (tfl.DTypeError, TypeError),
        (tfl.ClosedError, ValueError),
        (tfl.StaleTensorError, RuntimeError),
        (tfl.TensorInUseError, BufferError),
        (tfl.AllocationError, RuntimeError),
        (tfl.UnresolvedOpError, tfl.AllocationError),
        (tfl.InvokeError, RuntimeError),
        (tfl.InvokeCancelled, tfl.InvokeError),
    ],
)
def test_each_error_has_both_bases(error, base):
    assert issubclass(error, base) and issubclass(error, tfl.TFLiteError)


def test_a_lone_number_is_one_sample_after_a_larger_call():
    net = tfl.Interpreter(toy.identity("float32", [-1, 1]))
    net.run([[1.0], [2.0]])
    assert net.run(3.0).tolist() == [[3.0]]
