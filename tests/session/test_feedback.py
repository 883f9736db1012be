"""`feedback=` gives what copying the state by hand gives."""

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import assert_same, noise, numbered

import tflite_cy as tfl

LINK = {"next_state": "state"}
# Large enough for its memory to be swapped instead of copied.
LARGE = (1, 20_000)
SIZES = pytest.mark.parametrize("shape", [(1, 2), LARGE], ids=["copied", "swapped"])


def fed(shape=(1, 2), **options):
    return tfl.Interpreter(toy.explicit_state(shape), feedback=LINK, **options)


def step(net, amount=1):
    """Add `amount` to every element of the state, and give the new state's one value."""
    (doubled,) = np.unique(net.run(np.full(net.inputs["x"].shape, amount, np.float32)))
    return doubled / 2


def address(tensor):
    return np.asarray(tensor).ctypes.data


def test_dtln_equals_the_hand_written_loop(real_model):
    model, frames = tfl.Model(real_model("dtln_model_1")), np.abs(noise(30, 1, 1, 257))
    by_hand, state, masks = tfl.Interpreter(model), np.zeros((1, 2, 128, 2), np.float32), []
    for frame in frames:
        mask, state = by_hand.run(frame, state)
        masks.append(mask)
    assert not np.array_equal(masks[-1], by_hand.run(frames[-1], 0 * state)[0])

    net = tfl.Interpreter(model, feedback={1: 1})
    assert_same(np.stack([net.run(frame) for frame in frames]), np.stack(masks))
    assert_same(net.inputs[1].read(), state)
    net.reset()
    assert_same(net.run_batch(frames), np.concatenate(masks))


@SIZES
@pytest.mark.parametrize("xnnpack", [None, False])
def test_every_kind_of_call_carries_the_state(shape, xnnpack):
    net, x = fed(shape, xnnpack=xnnpack), noise(9, *shape)
    results = [net.run(x[0]), net.predict(x[1]), net.run({"x": x[2]})]
    for row in x[3:5]:
        net.inputs["x"].write(row)
        net.invoke()
        results.append(net.outputs["y"].read())
    results += [*net.run_batch(x[5:8, 0])[:, None], net.run(x[8])]
    assert_same(np.stack(results), 2 * x.cumsum(axis=0))


@SIZES
def test_both_ends_of_the_state_stay_readable_and_the_input_writable(shape):
    net = fed(shape)
    assert not net.inputs["state"].read().any()
    assert [step(net), step(net), step(net)] == [1, 2, 3]
    assert (net.outputs["next_state"].read() == 3).all()
    assert (net.inputs["state"].read() == 3).all()
    step(net)
    net.inputs["state"].write(np.full(shape, 10, np.float32))
    assert [step(net), step(net)] == [11, 12]


def test_the_state_is_no_argument():
    with pytest.raises(TypeError, match=r"expected 1 .*\['x'\]"):
        fed().run(noise(1, 2), noise(1, 2))


@SIZES
def test_reset_zeroes_the_state(shape):
    net = fed(shape)
    for steps in (1, 2, 3):
        assert [step(net) for _ in range(steps)] == list(range(1, steps + 1))
        net.reset()


@pytest.mark.parametrize(("shape", "places"), [((1, 2), 1), (LARGE, 2)])
def test_only_large_state_changes_places(shape, places):
    net, seen = fed(shape), set()
    for total in range(1, 7):
        assert (step(net), step(net, 0)) == (total, total)
        seen.add(address(net.inputs["state"]))
    assert len(seen) == places


@pytest.mark.parametrize("steps_before", [0, 1, 2])
@pytest.mark.parametrize("end", ["state", "next_state"])
def test_viewed_state_stays_in_place(end, steps_before):
    net = fed(LARGE)
    tensor = (net.inputs if end == "state" else net.outputs)[end]
    for _ in range(steps_before):
        step(net)
    view = np.asarray(tensor)
    for total in range(steps_before + 1, steps_before + 5):
        assert step(net) == total
        assert (view == total).all()
        assert address(tensor) == view.ctypes.data
    del view
    assert [step(net) - total for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("steps_before", [0, 1, 2])
def test_state_bound_to_the_output_stays_in_place(steps_before):
    net, storage = fed(LARGE), tfl.Tensor.zeros(LARGE, "float32")
    for _ in range(steps_before):
        step(net)
    net.bind_output("next_state", storage)
    for total in range(steps_before + 1, steps_before + 5):
        assert step(net) == total
        assert (storage.read() == total).all()


@pytest.mark.parametrize("steps_before", [0, 1, 2])
def test_state_bound_to_the_input_stays_in_place(steps_before):
    net, storage = fed(LARGE), tfl.Tensor(np.full(LARGE, 10, np.float32))
    for _ in range(steps_before):
        step(net)
    net.bind_input("state", storage)
    for total in range(11, 15):
        assert step(net) == total
        assert (storage.read() == total).all()


def quantized_state(state, next_state):
    """`next_state = y = state + x`, with the given options for the two ends."""
    model = mb.ModelBuilder()
    g = model.main
    x, stored = g.input("x", shape=[1, 2]), g.input("state", shape=[1, 2], **state)
    y, result = g.output("y", shape=[1, 2]), g.output("next_state", shape=[1, 2], **next_state)
    real = g.tensor(shape=[1, 2]) if state else stored
    if state:
        g.op("DEQUANTIZE", [stored], [real], version=2)
    g.op("ADD", [real, x], [y])
    g.op("QUANTIZE" if next_state else "RELU", [y], [result])
    return model.build()


INT8 = {"dtype": "int8", "scale": 0.5, "zero_point": -20}
FINER = {"dtype": "int8", "scale": 0.25, "zero_point": -100}
UINT8 = {"dtype": "uint8", "scale": 0.5, "zero_point": 7}


@pytest.mark.parametrize(
    ("state", "next_state"), [(INT8, INT8), (INT8, FINER), (UINT8, INT8), ({}, INT8), (INT8, {})]
)
def test_state_starts_at_real_zero_and_is_requantized(state, next_state):
    net = tfl.Interpreter(quantized_state(state, next_state), feedback=LINK)
    for _ in range(2):
        assert net.inputs["state"].dequantize().tolist() == [[0, 0]]
        assert net.run([[1.5, 2]]).tolist() == [[1.5, 2]]
        assert net.run_batch([[1.5, 2]] * 3).tolist() == [[3, 4], [4.5, 6], [6, 8]]
        net.reset()


def test_several_links_may_cross():
    model = mb.ModelBuilder()
    g = model.main
    x, a, b = (g.input(name, shape=[1]) for name in "xab")
    total, copy, y = (g.output(name, shape=[1]) for name in ("total", "copy", "y"))
    g.op("ADD", [a, b], [y])
    g.op("ADD", [y, x], [total])
    g.op("RELU", [b], [copy])
    net = tfl.Interpreter(model.build(), feedback={"total": "b", "copy": "a"})
    assert net.run_batch([1.0, 0, 0, 0, 0, 0, 0]).tolist() == [0, 1, 2, 3, 5, 8, 13]


@pytest.mark.parametrize("workers", [1, 2])
def test_independent_batches(workers):
    net = fed()
    with pytest.raises(ValueError, match="independent=True"):
        net.run_batch(numbered(9), workers=2)
    assert_same(net.run_batch(numbered(9), independent=True, workers=workers), 2 * numbered(9))


def test_only_an_explicit_resize_erases_the_state():
    net = fed((1, -1))
    assert [step(net), step(net)] == [1, 2]
    with pytest.raises(tfl.ShapeError, match="erase"):
        net.run(noise(1, 3))
    assert step(net) == 3
    net.resize_inputs({"x": (1, 3), "state": (1, 3)})
    assert [step(net), step(net)] == [1, 2]


def python_step():
    model = mb.ModelBuilder()
    g = model.main
    inputs = [g.input(name, shape=[1, 2]) for name in ("x", "state")]
    g.custom("Step", inputs, [g.output(name, shape=[1, 2]) for name in ("y", "next_state")])
    return model.build()


def test_a_failure_carries_nothing_and_asks_for_a_reset():
    def advance(x, state):
        if x[0, 0] < 0:
            raise ArithmeticError("negative")
        return 2 * (state + x), state + x

    net = tfl.Interpreter(python_step(), custom_ops={"Step": advance}, feedback=LINK)
    assert [step(net), step(net)] == [1, 2]
    with pytest.raises(tfl.InvokeError, match="negative"):
        step(net, -1)
    assert net.inputs["state"].read().tolist() == [[2, 2]]
    with pytest.raises(tfl.InvokeError, match=r"reset\(\)"):
        step(net)
    net.reset()
    assert step(net) == 1


def test_state_that_comes_out_in_another_shape_is_refused():
    ops = {"Step": lambda x, state: (x, np.zeros((1, 3), np.float32))}
    with pytest.raises(tfl.ShapeError, match=r"feedback.*\(1, 3\).*\(1, 2\)"):
        step(tfl.Interpreter(python_step(), custom_ops=ops, feedback=LINK))


@pytest.mark.parametrize(
    ("model", "links", "error", "text"),
    [
        (toy.explicit_state(), {"missing": "state"}, KeyError, "next_state"),
        (toy.explicit_state(), {"y": 5}, IndexError, "no input 5"),
        (toy.explicit_state(), {"y": "state", "next_state": 1}, ValueError, "two outputs"),
        (toy.where(), {0: 0}, tfl.DTypeError, "int64.*bool"),
        (toy.dense(), {0: 0}, tfl.ShapeError, r"\(1, 3\).*\(1, 4\)"),
    ],
    ids=["name", "position", "twice", "type", "shape"],
)
def test_bad_links(model, links, error, text):
    with pytest.raises(error, match=text):
        tfl.Interpreter(model, feedback=links).allocate_tensors()
