"""One tensor in two roles gives the right answer for each position, or is refused."""

import pickle

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import assert_same, noise

import tflite_cy as tfl

# The second is large enough for its state to be swapped instead of copied.
SIZES = pytest.mark.parametrize("shape", [(1, 2), (1, 20_000)], ids=["copied", "swapped"])
A, B = np.float32([[1, 2]]), np.float32([[10, 30]])


def zeros(*shape):
    return tfl.Tensor.zeros(shape, "float32")


def summing(outputs, shape=(1, 2), dynamic=False):
    """`h = state + x`. `outputs` maps the signature's names to "x", "state" or "h", in order."""
    model = mb.ModelBuilder()
    g = model.main
    tensors = {name: g.input(name, shape=shape) for name in ("x", "state")}
    tensors["h"] = g.tensor("h", shape=shape)
    g.op("ADD", [tensors["x"], tensors["state"]], [tensors["h"]])
    if dynamic:
        g.op("WHERE", [tensors["h"]], [g.tensor("found", "int64", [-1, 2])])
    named = {name: tensors[tensor] for name, tensor in outputs.items()}
    g.outputs += named.values()
    model.signature("serving_default", g, outputs=named)
    return model.build()


def twice(shape=(1, 2), **options):
    return tfl.Interpreter(summing({"next": "h", "y": "h"}, shape), **options)


def delayed(shape=(1, 2), dynamic=False, **options):
    model = summing({"before": "state", "next": "h"}, shape, dynamic)
    return tfl.Interpreter(model, feedback={"next": "state"}, **options)


def each_kind_of_call(net, name, shape):
    """Add 1 seven times, and give the one value that each result holds."""
    ones = np.ones(shape, np.float32)
    results = [net.run(ones), net.predict(ones), net.run(ones, out=np.empty_like(ones))]
    results += [net.signature().run({"x": ones})]
    results += [*net.run_batch([ones, ones])]
    net.invoke()
    results.append(net.outputs[name].read())
    return [np.unique(result).item() for result in results]


def test_an_output_listed_twice_has_both_names():
    net = twice()
    assert net.outputs.names == net.signature().outputs.names == ("next", "y")
    for results in (net.run(A, B), pickle.loads(pickle.dumps(net.run(A, B)))):
        assert results["next"].tolist() == results["y"].tolist() == (A + B).tolist()


@SIZES
@pytest.mark.parametrize(("source", "other"), [("next", "y"), (0, "y"), ("y", "next")])
def test_only_one_listing_of_an_output_feeds(shape, source, other):
    net = twice(shape, feedback={source: "state"})
    assert each_kind_of_call(net, other, shape) == [1, 2, 3, 4, 5, 6, 7]


@SIZES
def test_each_listing_can_feed_an_input(shape):
    net = twice(shape, feedback={"next": "state", "y": "x"})
    net.inputs["x"].write(np.ones(shape, np.float32))
    for _ in range(4):
        net.invoke()
    assert (net.outputs["y"].read() == 8).all()


@SIZES
@pytest.mark.parametrize("options", [{}, {"xnnpack": False}, {"dynamic": True}])
def test_state_that_is_an_output_is_read_before_it_is_fed(shape, options):
    net = delayed(shape, **options)
    for _ in range(2):
        assert each_kind_of_call(net, "before", shape) == [0, 1, 2, 3, 4, 5, 6]
        assert (net.inputs["state"].read() == 7).all()
        assert (net.outputs["before"].read() == 6).all()
        assert (net.tensor("before").read() == 6).all()
        net.reset()


def test_state_that_is_an_output_follows_views_resizes_and_workers():
    net = delayed((1, -1))
    net.resize_inputs({"x": (1, 2), "state": (1, 2)})
    view = np.asarray(net.outputs["before"])
    for total in range(3):
        net.run(A)
        assert_same(view, total * A)
    with pytest.raises(tfl.TensorInUseError):
        net.resize_inputs({"x": (1, 500), "state": (1, 500)})
    del view
    net.resize_inputs({"x": (1, 500), "state": (1, 500)})
    rows = np.ones((9, 500), np.float32)
    assert_same(net.run_batch(rows), rows.cumsum(axis=0) - 1)
    assert_same(net.run_batch(rows, independent=True, workers=2), 9 * rows)
    with pytest.raises(tfl.AllocationError, match="also a fed input"):
        net.bind_output("before", zeros(1, 500))


def test_an_argument_that_is_an_output_can_feed():
    net = tfl.Interpreter(summing({"last": "x", "y": "h"}), feedback={"last": "state"})
    assert net.run_batch([[1, 1], [10, 10], [100, 100]])[:, 0].tolist() == [1, 11, 110]


def listed_twice(shape=(1, 2)):
    """`y = x + x`, where `x` is both the input `a` and the input `b`."""
    model = mb.ModelBuilder()
    g = model.main
    x = g.input("x", shape=shape)
    g.inputs.append(x)
    g.op("ADD", [x, x], [g.output("y", shape=shape)])
    model.signature("serving_default", g, inputs={"a": x, "b": x})
    return tfl.Interpreter(model.build())


def bound_together():
    net, storage = tfl.Interpreter(toy.add(shape=(1, 2))), zeros(1, 2)
    net.bind_input("a", storage)
    net.bind_input("b", storage)
    return net


@pytest.mark.parametrize("make", [listed_twice, bound_together, lambda: listed_twice().signature()])
@pytest.mark.parametrize("call", ["run", "predict", "run_batch", "predict_batch"])
def test_inputs_that_share_storage_take_only_equal_values(make, call):
    net = make()
    assert_same(getattr(net, call)(A, A.tolist()), 2 * A)
    with pytest.raises(tfl.InvokeError, match=r"'a' and 'b' .* different values"):
        getattr(net, call)(B, -B)
    assert_same(net.inputs[0].read(), A)


def test_inputs_that_share_storage_are_compared_as_they_are_stored():
    net = bound_together()
    assert_same(net.predict(A, A.astype(np.float64)), 2 * A)
    assert_same(net.predict(A, A + 1, mean={"b": 1}), 2 * A)
    with pytest.raises(tfl.InvokeError, match="bound to the same tensor"):
        net.predict(A, A, mean={"b": 1})
    with pytest.raises(tfl.InvokeError, match="bound to the same tensor"):
        net.run_batch([A, A, A], [A, A, B])
    net.bind_input("b", zeros(1, 2))
    assert_same(net.run(A, B), A + B)


def test_an_input_listed_twice_takes_one_shape():
    net, rows = listed_twice((-1, 2)), noise(500, 2)
    for values in [(A, rows), (rows, A)]:
        with pytest.raises(tfl.InvokeError, match="one tensor in the model"):
            net.run(*values)
    with pytest.raises(tfl.ShapeError, match="twice"):
        net.resize_inputs({"a": (2, 2), "b": (3, 2)})
    assert net.generation == 0
    assert_same(net.run(rows, rows), 2 * rows)


@pytest.mark.parametrize("side", ["input", "output"])
def test_one_tensor_cannot_be_bound_to_two(side):
    net = tfl.Interpreter(summing({"echo": "x", "next": "h", "y": "h"}))
    bind, key, twin = (net.bind_input, "x", "echo") if side == "input" else (net.bind_output, 1, 2)
    for storage in (zeros(1, 2), zeros(1, 2)):
        bind(key, storage)
        net.bind_output(twin, storage)
        with pytest.raises(tfl.AllocationError, match=f"same tensor as {side}"):
            net.bind_output(twin, zeros(1, 2))
        net.run(A, B)
        assert_same(storage.read(), A if side == "input" else A + B)


@pytest.mark.parametrize("order", [("x", "state"), ("state", "x")])
def test_state_cannot_share_its_tensor_with_another_input(order):
    net, storage = twice(feedback={"next": "state"}), zeros(1, 2)
    net.bind_input(order[0], storage)
    with pytest.raises(tfl.AllocationError, match="feedback would overwrite"):
        net.bind_input(order[1], storage)
    assert_same([net.run(A), net.run(B)][1], A + B)


@pytest.mark.parametrize("call", ["run", "predict", "run_batch"])
def test_out_cannot_replace_the_state(call):
    net, state = tfl.Interpreter(toy.explicit_state(), feedback={1: 1}), zeros(1, 2)
    net.bind_input("state", state)
    net.run(A)
    for out in (state, np.asarray(state)):
        with pytest.raises(tfl.ShapeError, match="out for 'y' overlaps"):
            getattr(net, call)(B, out=out)
    assert_same(net.run(B), 2 * (A + B))


@pytest.fixture
def combine():
    return tfl.Interpreter(toy.two_signatures((1, 2)))


@pytest.mark.parametrize("call", ["run", "predict"])
def test_out_may_be_the_tensor_of_another_output(combine, call):
    first, second = zeros(1, 2), zeros(1, 2)
    combine.bind_output("sum", first)
    combine.bind_output("difference", second)
    for out in [(second, first), (second, zeros(1, 2)), (np.asarray(second)[:, ::-1], first)]:
        getattr(combine, call)(A, B, out=out)
        assert_same(np.stack(out), np.stack([A + B, A - B]))


def test_out_may_be_an_input_that_is_a_later_output():
    net = tfl.Interpreter(summing({"y": "h", "echo": "x"}))
    out = np.asarray(net.inputs["x"]), np.empty_like(A)
    net.run(A, B, out=out)
    assert_same(np.stack(out), np.stack([A + B, A]))


@pytest.mark.parametrize("call", ["run", "predict", "run_batch"])
def test_two_results_need_memory_of_their_own(combine, call):
    block = np.zeros((1, 4), np.float32)
    for out in [(block[:, :2],) * 2, (block[:, :2], block[:, 2:0:-1])]:
        with pytest.raises(tfl.ShapeError, match="'sum' and out for 'difference' overlap"):
            getattr(combine, call)(A, B, out=out)
    assert not block.any()
    getattr(combine, call)(A, B, out=(block[:, ::2], block[:, 1::2]))
    assert block.tolist() == [[11, -9, 32, -28]]
    getattr(twice(), call)(A, B, out=(block[:, :2],) * 2)
    assert_same(block[:, :2], A + B)


def test_a_broadcast_out_is_refused():
    out = np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (1, 2), (0, 0))
    with pytest.raises(tfl.ShapeError, match="broadcast"):
        tfl.Interpreter(toy.add(shape=(1, 2))).run(A, B, out=out)


def test_a_batch_in_bound_tensors():
    rows = noise(300_000, 2)
    net, x, y = tfl.Interpreter(toy.add(shape=(-1, 2))), tfl.Tensor(rows), zeros(*rows.shape)
    net.resize_inputs({"a": rows.shape, "b": rows.shape})
    net.bind_input("a", x)
    net.bind_output(0, y)
    for out in (x, y):
        with pytest.raises(tfl.ShapeError, match="each row overwrites"):
            net.run_batch(rows, rows, out=out)
    assert_same(net.run_batch(np.asarray(x)[::-1], rows), rows[::-1] + rows)
