"""Trained weights may be a user's only copy. Only `reset`, `set_state` and `close` discard them."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.interrupts import is_interrupted
from support.stateful_models import FED, Idle, handle_in, trainable

import tflite_cy as tfl
from tflite_cy import compat


def rows(count, value=1):
    return np.full((count, 1), value, np.float32)


def weight_of(net):
    return net.signature("infer").run(rows(1)).item()


@pytest.fixture(params=[True, False], ids=["xnnpack", "builtin"])
def trained(request):
    net = tfl.Interpreter(trainable(), xnnpack=request.param)
    net.signature("train").run(rows(8, 4))
    return net


@pytest.mark.parametrize("count", [3, 100_000])
def test_run_resizes_and_keeps_them(trained, count):
    assert np.array_equal(trained.signature("infer").run(rows(count)), rows(count, 5))
    assert trained.signature("train").run(rows(2, 2)).item() == 7
    assert trained.predict(rows(2)).tolist() == [[7], [7]]


@pytest.mark.parametrize("is_bound", [False, True])
@pytest.mark.parametrize("is_explicit", [False, True])
def test_any_resize_keeps_them(trained, is_bound, is_explicit):
    trained.run(rows(4))
    if is_bound:
        trained.bind_input(0, tfl.Tensor(rows(4)))
    if is_explicit:
        assert trained.resize_input(0, (3, 1))
    assert np.array_equal(trained.run(rows(3)), rows(3, 5))


def test_a_resize_keeps_those_that_came_from_a_checkpoint(trained):
    net = tfl.Interpreter(trained.model, input_shapes={0: (4, 1)})
    net.set_state(trained.get_state())
    net.bind_input(0, tfl.Tensor(rows(4)))
    assert np.array_equal(net.run(rows(3)), rows(3, 5))


def test_a_refused_resize_keeps_them(trained):
    with pytest.raises(tfl.ShapeError):
        trained.run(np.ones((3, 2), np.float32))
    assert np.array_equal(trained.run(rows(3)), rows(3, 5))


@pytest.mark.parametrize(
    "copied", [tfl.Interpreter.clone, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))]
)
def test_a_copy_has_them(trained, copied):
    twin = copied(trained)
    assert twin.signature("train").run(rows(2, 2)).item() == 7
    assert (weight_of(copied(twin)), weight_of(trained)) == (7, 5)
    twin.reset()
    assert weight_of(twin) == 1


def test_threads_and_delegates_keep_them(trained):
    trained.num_threads = 2
    assert weight_of(trained) == 5
    trained.apply_delegate(Idle())
    assert weight_of(trained) == 5
    assert trained.signature("train").run(rows(2, 2)).item() == 7


@pytest.mark.parametrize("workers", [1, 2])
def test_independent_samples_start_from_them_and_leave_them(trained, workers):
    x, options = np.arange(9, dtype=np.float32).reshape(9, 1), {"workers": workers}
    train, infer = trained.signature("train"), trained.signature("infer")
    for _ in range(2):
        assert np.array_equal(train.run_batch(x, independent=True, **options), 5 + x)
        assert np.array_equal(infer.run_batch(x, independent=True, **options), 5 * x)
    train.run(rows(1))
    assert np.array_equal(infer.run_batch(x, independent=True, **options), 6 * x)
    assert weight_of(trained) == 6


@pytest.mark.parametrize("independent", [False, True])
def test_a_cancelled_batch_keeps_them(trained, independent):
    with pytest.raises(tfl.InvokeCancelled):
        trained.signature("train").run_batch(
            rows(1000, 0), independent=independent, progress=lambda _: trained.cancel()
        )
    assert weight_of(trained) == 5


def resize_bound(net):
    net.bind_input(0, tfl.Tensor(rows(1)))
    net.resize_input(0, (1,))


# Python drops an interrupt that comes while it closes a generator.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("call", [lambda net: setattr(net, "num_threads", 2), resize_bound])
def test_ctrl_c_in_a_rebuild_keeps_them(call):
    model, undisturbed = tfl.Model(trainable()), 0
    for point in itertools.count(step=3):
        net = tfl.Interpreter(model)
        net.signature("train").run(rows(8, 4))
        net.run(rows(1))
        was_interrupted = is_interrupted(lambda: call(net), point)  # noqa: B023
        assert net.signature("train").run(rows(2, 2)).item() == 7, point
        undisturbed = 0 if was_interrupted else undisturbed + 1
        if undisturbed == 5:
            break
    assert point > 100


def test_a_pool_starts_each_call_from_them(trained):
    state = trained.get_state()
    with tfl.Pool(trained.model, 2, "infer", state=state) as pool:
        assert [y.sum() for y in pool.map(map(rows, (1, 3, 3, 2)))] == [5, 15, 15, 10]
    with tfl.Pool(trained.model, 2, "train", state=state) as pool:
        assert [pool.run(rows(n, n)).item() for n in (1, 3, 3, 2)] == [6, 8, 8, 7]


def test_a_pool_starts_each_stream_from_them(trained):
    with tfl.Pool(trained.model, 1, "train", streams=True, state=trained.get_state()) as pool:
        first, second = pool.stream(), pool.stream()
        assert [stream.run(rows(2)).item() for stream in (first, first, second)] == [6, 7, 6]
        first.reset()
        assert first.run(rows(2)).item() == 6
        with pytest.raises(ValueError, match="only streams"):
            pool.run(rows(2))


def test_a_stream_leaves_a_pools_own_state_alone(trained):
    with tfl.Pool(trained.model, 1, state=trained.get_state()) as pool:
        untrained = pool.stream(tfl.Interpreter(trained.model).get_state())
        assert [each.run(rows(1)).item() for each in (pool, untrained, pool)] == [5, 1, 5]


def test_a_reload_never_drops_a_pools_state(trained):
    with tfl.Pool(trained.model, 1, state=trained.get_state()) as pool:
        with pytest.raises(ValueError, match="state is of another model"):
            pool.reload(toy.accumulator())
        pool.reload(trained.model)
        assert pool.run(rows(1)).item() == 5
        trained.signature("train").run(rows(1))
        pool.reload(trained.model, state=trained.get_state())
        pool.reload(trained.model)
        assert pool.run(rows(1)).item() == 6


def test_a_pool_refuses_what_is_no_state_of_its_model(trained):
    with pytest.raises(ValueError, match="state is of another model"):
        tfl.Pool(toy.accumulator(), 1, state=trained.get_state())
    with pytest.raises(TypeError, match="expected a State"):
        tfl.Pool(trained.model, 1, state=trained)


def counter(is_checked_first):
    """Adds `table[row]` to a variable, and gives that. A bad row fails before or after a write."""
    model = mb.ModelBuilder()
    g, init = model.main, model.subgraph("init")
    init.op("ASSIGN_VARIABLE", [handle_in(init), init.constant([0.0])], [])
    g.op("CALL_ONCE", [], [], init=init)
    handle, row = handle_in(g), g.input("row", "int32", [1])
    old, picked, new = g.tensor(shape=[1]), g.tensor(shape=[1]), g.output("total", shape=[1])
    g.op("READ_VARIABLE", [handle], [old])
    if not is_checked_first:
        g.op("ASSIGN_VARIABLE", [handle, g.constant([-1.0])], [])
    g.op("GATHER", [g.constant([1.0, 2.0]), row], [picked])
    g.op("ADD", [old, picked], [new])
    g.op("ASSIGN_VARIABLE", [handle, new], [])
    return model.build()


@pytest.mark.parametrize("xnnpack", [True, False])
def test_a_call_that_fails_before_it_assigns_keeps_them(xnnpack):
    net = tfl.Interpreter(counter(True), xnnpack=xnnpack)
    assert net.run([1]).item() == 2
    with pytest.raises(tfl.InvokeError, match="GATHER"):
        net.run([7])
    assert net.clone().run([0]).item() == net.run([0]).item() == 3


def test_half_written_state_is_never_copied_or_dropped():
    net = tfl.Interpreter(counter(False), xnnpack=False)
    with pytest.raises(tfl.InvokeError, match="GATHER"):
        net.run([7])
    for call in (
        lambda: net.run([0]),
        lambda: pickle.dumps(net),
        lambda: net.apply_delegate(Idle()),
    ):
        with pytest.raises(tfl.InvokeError, match=r"halfway.*reset\(\)"):
            call()
    net.reset()
    assert net.run([0]).item() == 1


def test_feedback_outlasts_a_rebuild_and_a_pickle():
    net, x = tfl.Interpreter(toy.explicit_state(), feedback=FED), np.ones((1, 2), np.float32)
    np.asarray(net.inputs["state"])[...] = 3
    net.num_threads = 2
    assert net.run(x).tolist() == [[8, 8]]
    assert pickle.loads(pickle.dumps(net)).run(x).tolist() == [[10, 10]]


def test_a_resize_resets_feedback_and_keeps_variables():
    model = mb.ModelBuilder()
    g, init = model.main, model.subgraph("init")
    init.op("ASSIGN_VARIABLE", [handle_in(init), init.constant([0.0])], [])
    g.op("CALL_ONCE", [], [], init=init)
    handle, old, calls = handle_in(g), g.tensor(shape=[1]), g.output("calls", shape=[1])
    g.op("READ_VARIABLE", [handle], [old])
    g.op("ADD", [old, g.constant([1.0])], [calls])
    g.op("ASSIGN_VARIABLE", [handle, calls], [])
    operands = [g.input(name, shape=[-1]) for name in ("x", "state")]
    g.op("ADD", operands, [g.output("next_state", shape=[-1])])
    net = tfl.Interpreter(model.build(), feedback=FED)
    assert [net.run([1.0]).item() for _ in range(2)] == [1, 2]
    net.resize_inputs({"x": (2,), "state": (2,)})
    assert net.run([1.0, 1.0]).item() == 3
    assert net.inputs["state"].read().tolist() == [1, 1]


def random_numbers():
    model = mb.ModelBuilder()
    g = model.main
    noise = g.tensor(shape=[1])
    g.op("RANDOM_UNIFORM", [g.constant([1])], [noise], seed=1)
    g.op("ADD", [g.input("x", shape=[-1, 1]), noise], [g.output("y", shape=[-1, 1])])
    return model.build()


LOSING_CALLS = {
    "pickle": pickle.dumps,
    "copy": copy.copy,
    "threads": lambda net: setattr(net, "num_threads", 2),
    "delegate": lambda net: net.apply_delegate(Idle()),
    "independent": lambda net: net.run_batch(rows(2), independent=True),
}


@pytest.mark.parametrize("call", LOSING_CALLS.values(), ids=LOSING_CALLS)
def test_used_state_that_cannot_be_captured_is_named_and_stays(call):
    net, twin = (tfl.Interpreter(random_numbers()) for _ in range(2))
    expected = [twin.run(rows(1)).item() for _ in range(2)]
    assert net.run(rows(1)).item() == expected[0] != expected[1]
    with pytest.raises(tfl.ModelError, match=r"RANDOM_UNIFORM.*reset\(\) first"):
        call(net)
    assert (net.run(rows(1)).item(), net.num_threads) == (expected[1], 1)
    net.reset()
    call(net)
    assert net.run(rows(1)).item() == expected[0]


def test_a_delegate_that_would_take_the_variables_is_refused(trained):
    class Greedy(tfl.Delegate):
        def claims(self, node):
            return node.op == "READ_VARIABLE"

        def run(self, partition, handle):
            return rows(1, 0)

    with pytest.raises(tfl.DelegateError, match=r"cannot be kept.*Greedy.*reset\(\) first"):
        trained.apply_delegate(Greedy())
    assert weight_of(trained) == 5


@pytest.mark.parametrize("count", [3, 100_000])
def test_compat_keeps_them_through_a_resize(count):
    net = compat.Interpreter(model_content=trainable())
    net.get_signature_runner("train")(x=rows(8, 4))
    assert np.array_equal(net.get_signature_runner("infer")(x=rows(count))["y"], rows(count, 5))
