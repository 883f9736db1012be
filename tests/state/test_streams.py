"""A stream, on an interpreter or a pool, gives exactly what an interpreter of its own would."""

import gc
import pickle
import threading

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import PATIENCE, assert_same, failing_at, noise
from support.isolation import isolated
from support.leaks import resident_bytes
from support.processes import run_script
from support.stateful_models import (
    FED,
    STATEFUL,
    TOYS,
    Stateful,
    each,
    hooked_sum,
    results_of,
    stateless_hook,
)

import tflite_cy as tfl

f32 = np.float32
X = np.array([[1, 2]], f32)
OWNERS = pytest.mark.parametrize("owner", [Stateful.interpreter, Stateful.pool])


@each(STATEFUL)
@OWNERS
def test_interleaved_streams_equal_separate_interpreters(case, owner):
    signals = [case.signal(10, seed) for seed in range(3)]
    nets, host = [case.interpreter() for _ in signals], owner(case)
    streams = [host.stream() for _ in signals]
    order = np.random.default_rng(0).permutation(np.repeat(range(3), 10))
    steps = [iter(signal) for signal in signals]
    for at in order:
        x = next(steps[at])
        assert_same(streams[at].predict(x), nets[at].predict(x))
        assert streams[at].get_state() == nets[at].get_state()
    assert len({stream.get_state() for stream in streams}) == 3


def test_streams_go_on_in_another_process(tmp_path):
    expected, jobs = [], []
    for case in STATEFUL.values():
        net, pool, signal = case.interpreter(), case.pool(), case.signal(12)
        states = []
        for stream in (net.stream(), pool.stream()):
            results_of(stream, signal[:6])
            states.append(stream.get_state())
        jobs.append((case, states, signal[6:]))
        expected += [(results_of(net, signal)[6:], net.get_state())] * 2
    (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
    source = """
        import pickle, pathlib
        from support.stateful_models import results_of

        found = []
        for case, states, signal in pickle.loads(pathlib.Path("jobs").read_bytes()):
            for owner, state in zip((case.pool(), case.interpreter()), states):
                stream = owner.stream(state)
                found.append((results_of(stream, signal), stream.get_state()))
        pathlib.Path("found").write_bytes(pickle.dumps(found))
    """
    run_script(source, cwd=tmp_path)
    assert pickle.loads((tmp_path / "found").read_bytes()) == expected


@each(TOYS)
def test_a_stream_leaves_its_owner_alone(case):
    net, signal = case.interpreter(), case.signal(4)
    expected = results_of(case.interpreter(), signal)
    results_of(net, signal[:2])
    generation, stream = net.generation, net.stream()
    assert results_of(stream, signal) == expected
    assert net.outputs[0].read().tolist() == expected[1] and net.generation == generation
    assert results_of(net, signal[2:]) == expected[2:]


@OWNERS
def test_batches_out_and_reset(owner):
    stream, out = owner(TOYS["resource"]).stream(), np.zeros((1, 2), f32)
    assert stream.run(X, out=out) is out
    assert stream.run_batch([X, X]).tolist() == [[2, 4], [3, 6]]
    assert stream.predict_batch([X], mean=1, std=0.5).tolist() == [[3, 8]]
    assert stream.predict({"x": X}, std=2).tolist() == [[3.5, 9]]
    stream.reset()
    assert stream.run(X).tolist() == [[1, 2]]
    assert stream.run_batch([X] * 9, independent=True, workers=2).tolist() == [[2, 4]] * 9
    assert stream.run(X).tolist() == [[2, 4]]
    with pytest.raises(TypeError, match="predict_batch"):
        stream.run_batch([X], mean=1)


@OWNERS
def test_a_call_that_fails_leaves_the_state_as_it_was(owner):
    host = owner(Stateful(hooked_sum(), FED), **stateless_hook(failing_at(9)))
    stream, other = host.stream(), host.stream()
    stream.run(X)
    with pytest.raises(tfl.ShapeError):
        stream.run([[1, 2, 3]])
    with pytest.raises(tfl.InvokeError):
        stream.run([[9, 9]])
    with pytest.raises(tfl.InvokeError):
        stream.run_batch([X, 9 * X])
    assert other.run(X).tolist() == [[2, 4]]
    assert stream.run(X).tolist() == [[4, 8]]


@OWNERS
def test_each_stream_has_shapes_of_its_own(owner):
    host = owner(Stateful(toy.explicit_state((-1, 2)), FED), input_shapes={"state": (3, 2)})
    wide, narrow = host.stream(), host.stream()
    for count in (1, 2, 3):
        assert_same(wide.run(np.ones((3, 2), f32)), np.full((3, 2), 2 * count, f32))
        assert_same(narrow.run(X), np.repeat(2 * count * X, 3, 0))
    with pytest.raises(tfl.ShapeError, match="erase"):
        wide.run(X)


def summing_chunks():
    """`total` is the sum of every row so far, however many come at once."""
    model = mb.ModelBuilder()
    g = model.main
    x, state = g.input("x", shape=[-1, 2]), g.input("state", shape=[1, 2])
    chunk, total = g.tensor(shape=[1, 2]), g.output("total", shape=[1, 2])
    g.op("SUM", [x, g.constant([0])], [chunk], keep_dims=1)
    g.op("ADD", [state, chunk], [total])
    g.op("ABS", [total], [g.output("next_state", shape=[1, 2])])
    return model.build()


@OWNERS
def test_a_resumed_stream_finds_its_free_axes_again(owner):
    host, chunk = owner(Stateful(summing_chunks(), FED)), np.ones((3, 2), f32)
    first = host.stream()
    assert host.stream(first.get_state()).run(chunk).tolist() == [[3, 3]]
    first.run(chunk)
    resumed = host.stream(first.get_state())
    with pytest.raises(tfl.ShapeError):
        resumed.run(np.ones((3, 5), f32))
    assert (
        results_of(resumed, [chunk] * 2)
        == results_of(first, [chunk] * 2)
        == [
            [[6, 6]],
            [[9, 9]],
        ]
    )
    with pytest.raises(tfl.ShapeError, match="erase"):
        resumed.run(X)
    resumed.set_state(resumed.get_state())
    assert resumed.run_batch([X, X]).tolist() == [[10, 11], [11, 13]]


def test_a_stream_without_state_keeps_its_shapes_too():
    net = tfl.Interpreter(toy.dense(1))
    narrow = net.stream()
    net.resize_input(0, (5, 4))
    wide = net.stream()
    for threads in (1, 2):
        net.num_threads = threads
        assert (len(narrow.run(noise(1, 4))), len(wide.run(noise(5, 4)))) == (1, 5)


def test_a_stream_opens_though_the_declared_shapes_cannot_be_allocated():
    model = mb.ModelBuilder()
    g = model.main
    g.op("RESHAPE", [g.input("x", shape=[-1]), g.constant([-1, 2])], [g.output("y", shape=[-1, 2])])
    net = tfl.Interpreter(model.build())
    for length in (4, 6):
        assert net.stream().run(np.ones(length, f32)).shape == (length // 2, 2)


def test_a_stream_outlasts_changes_to_its_owner():
    net = TOYS["feedback"].interpreter()
    stream = net.stream()
    stream.run(X)
    net.resize_inputs({"x": (3, 2), "state": (3, 2)})
    net.num_threads = 2
    assert net.stream().run(np.ones((3, 2), f32)).shape == (3, 2)
    del net
    gc.collect()
    assert stream.run(X).tolist() == [[4, 8]]


def test_a_stream_takes_its_owners_tensor():
    net = TOYS["resource"].interpreter()
    net.run(X)
    stream = net.stream()
    assert stream.run(net.outputs[0]).tolist() == [[1, 2]]
    assert stream.run({"x": net.outputs[0]}).tolist() == [[2, 4]]


@OWNERS
def test_a_model_without_state_has_streams_too(owner):
    stream = owner(Stateful(toy.dense())).stream()
    for rows in (1, 4, 2):
        assert_same(stream.run(noise(rows, 4)), tfl.Interpreter(toy.dense()).run(noise(rows, 4)))


@OWNERS
def test_closing(owner):
    host = owner(TOYS["resource"])
    with host.stream() as closed, host.stream() as kept:
        closed.close()
        kept.run(X)
        host.close()
        state = kept.get_state()
        for call in (host.stream, lambda: kept.run(X), closed.get_state, closed.reset):
            with pytest.raises(tfl.ClosedError):
                call()
    assert repr(kept) == "<Stream, closed>" and isinstance(kept, tfl.Stream)
    assert TOYS["resource"].interpreter().stream(state).run(X).tolist() == [[2, 4]]
    with pytest.raises(TypeError):
        tfl.Stream()
    with pytest.raises(TypeError):
        pickle.dumps(kept)
    with pytest.raises(tfl.ClosedError):
        tfl.Stream.__new__(tfl.Stream).run(X)


@OWNERS
def test_an_op_that_calls_its_own_stream_gets_an_error(owner):
    host = owner(Stateful(hooked_sum(), FED), **stateless_hook(lambda _: stream.run(X)))
    stream = host.stream()
    for call in (stream.run, lambda x: stream.run_batch([x] * 20, independent=True, workers=2)):
        with pytest.raises(tfl.InvokeError, match="inside one of its own calls"):
            call(X)


def test_the_owner_can_cancel_a_streams_call():
    net, done = tfl.Interpreter(toy.while_counter()), threading.Event()

    def cancel():
        while not done.wait(0.005):
            net.cancel()

    stream, thread = net.stream(), threading.Thread(target=cancel)
    thread.start()
    try:
        with pytest.raises(tfl.InvokeCancelled):
            stream.run(2**31 - 1)
    finally:
        done.set()
        thread.join(PATIENCE)
    assert stream.run(3) == 3


def test_an_earlier_cancel_does_not_stop_get_state():
    net = TOYS["resource"].interpreter()
    net.allocate_tensors()
    net.cancel()
    assert net.get_state() == TOYS["resource"].interpreter().get_state()


@pytest.mark.memory
@pytest.mark.parametrize("name", ["vad", "dtln 1"])
@isolated
def test_a_stream_costs_little_more_than_its_state(name, shared):
    net, x = STATEFUL[name].interpreter(), STATEFUL[name].signal(1)[0]
    net.run(x)
    before, streams = resident_bytes(), []
    for count, most in ((200, 5e6), (2000, 5e6 + 1800 * 6000)):
        streams += [net.stream() for _ in range(count - len(streams))]
        for stream in streams:
            stream.run(x)
        assert resident_bytes() - before < most
