"""Ctrl-C, once or repeated, at any point of a call. Afterwards everything gives right answers."""

import _thread
import asyncio
import concurrent.futures
import contextlib
import itertools
import os
import pickle
import signal
import sys
import threading
from functools import partial

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import HOOKED, PATIENCE, Gate, assert_same, hook_options, hooked, numbered
from support.cached_models import ONES, scaling
from support.flex_builder import accumulator as flex_accumulator
from support.interrupts import CtrlC, is_interrupted_twice
from support.isolation import isolated
from support.waiting import is_blocked, no_preemption, once_blocked, wait_until

import tflite_cy as tfl

PRESSES = pytest.mark.parametrize("presses", [1, 4])
ROWS = numbered(6)
X = ROWS[3:4]


def check_has_all_workers(pool, together):
    """Every thread and interpreter is still there, and a direct call gets one too."""
    futures = [pool.submit(-X) for _ in range(together.parties)]
    assert [future.result(PATIENCE).tolist() for future in futures] == [[[-6, -6]]] * len(futures)
    assert_same(pool.run(X), 2 * X)


def meeting_pool(workers=2):
    """A pool that doubles. Calls with negative values wait until each worker has one."""
    together = threading.Barrier(workers, timeout=PATIENCE)
    options = hook_options(lambda row: row < 0 and together.wait())
    return tfl.Pool(HOOKED, workers, **options), together


def check_threads_end():
    for thread in set(threading.enumerate()) - {threading.main_thread()}:
        thread.join(PATIENCE)
    assert threading.active_count() == 1


def inspect(future):
    future.add_done_callback(id)
    repr(future), future.running(), future.cancelled(), future.done()
    with contextlib.suppress(concurrent.futures.TimeoutError):
        future.exception(0)
    return future.result()


def submit_and_cancel(pool):
    first, second = pool.submit(X), pool.submit(X)
    second.cancel()
    return first.result()


POOL_CALLS = {
    "run": lambda pool: pool.run(X),
    "predict": lambda pool: pool.predict([[7, 7]], mean=1, std=2),
    "result": lambda pool: pool.submit(X).result(),
    "inspect": lambda pool: inspect(pool.submit(X)),
    "cancel": submit_and_cancel,
    "map": lambda pool: list(pool.map(ROWS))[3],
}


@PRESSES
@pytest.mark.parametrize("call", POOL_CALLS)
@isolated
def test_pool_calls(call, presses):
    ctrl_c, (pool, together) = CtrlC(1000, presses), meeting_pool()
    while ctrl_c.wants_more:
        result = ctrl_c.during(POOL_CALLS[call], pool)
        assert result is None or result.tolist() == [[6, 6]]
    check_has_all_workers(pool, together)
    pool.close()
    assert threading.active_count() == 1


@PRESSES
@isolated
def test_pool_calls_that_wait_their_turn(presses):
    def compete():
        while ctrl_c.wants_more:
            assert pool.run(ROWS[1]).tolist() == [[2, 2]]

    ctrl_c, (pool, together) = CtrlC(1000, presses), meeting_pool()
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        rivals = [threads.submit(compete) for _ in range(3)]
        while ctrl_c.wants_more:
            result = ctrl_c.during(pool.run, X)
            assert result is None or result.tolist() == [[6, 6]]
    assert [rival.exception() for rival in rivals] == [None] * 3
    check_has_all_workers(pool, together)
    pool.close()


WAITS = {**POOL_CALLS, "close": tfl.Pool.close}


@pytest.mark.parametrize("call", WAITS)
@isolated
def test_a_wait_ends_even_if_the_signal_does_not_wake_it(call):
    """As when it comes just before the wait, or goes to another thread."""
    gate = Gate()
    with tfl.Pool(HOOKED, 1, **hook_options(gate)) as pool:
        held = pool.submit(X)
        gate.await_arrivals()
        with once_blocked(_thread.interrupt_main), pytest.raises(KeyboardInterrupt):
            WAITS[call](pool)
        gate.open()
        assert_same(held.result(), 2 * X)


@PRESSES
@isolated
def test_async_pool_calls(presses):
    def start(call):
        return call.send(None)

    async def main():
        while ctrl_c.wants_more:
            # Only our own steps are hit, since asyncio's loop does not survive every interrupt.
            call = pool.run_async(X)
            if (waiter := ctrl_c.during(start, call)) is not None:
                await asyncio.wait([waiter])
                assert_same(waiter.result(), 2 * X)
            call.close()
            assert_same(await pool.predict_async(X), 2 * X)
        check_has_all_workers(pool, together)
        pool.close()

    ctrl_c, (pool, together) = CtrlC(500, presses), meeting_pool()
    asyncio.run(main())


@PRESSES
@isolated
def test_a_pools_first_call_and_its_close(presses):
    ctrl_c = CtrlC(400, presses)
    while ctrl_c.wants_more:
        pool, together = meeting_pool()
        ctrl_c.during(pool.submit, X)
        check_has_all_workers(pool, together)
        futures = [pool.submit(row) for row in ROWS]
        ctrl_c.during(pool.close)
        pool.close()
        assert_same(np.concatenate([future.result(0) for future in futures]), 2 * ROWS)
    check_threads_end()


@isolated
def test_close_can_be_repeated_after_two_presses_at_any_point():
    for point in itertools.count():
        pool, _ = meeting_pool()
        future = pool.submit(X)
        if not is_interrupted_twice(pool.close, point):
            break
        pool.close()
        assert_same(future.result(0), 2 * X)
    assert point > 1
    check_threads_end()


@PRESSES
@isolated
def test_pools_that_are_made_and_dropped(presses):
    def use_once():
        return tfl.Pool(model, 2).submit(ONES).result()

    ctrl_c, model = CtrlC(300, presses), tfl.Model(scaling(3))
    while ctrl_c.wants_more:
        result = ctrl_c.during(use_once)
        assert result is None or (result == 3).all()
    assert_same(use_once(), 3 * ONES)
    ctrl_c.dropped.clear()
    check_threads_end()


@PRESSES
@isolated
def test_a_pool_that_resets_and_resizes(presses):
    ctrl_c, sizes = CtrlC(300, presses), itertools.cycle([1, 3, 2])
    stateful = tfl.Pool(toy.accumulator(), 1, independent=True)
    resizing = tfl.Pool(toy.two_signatures(), 1, signature="scale")
    while ctrl_c.wants_more:
        x = np.ones(next(sizes), np.float32)
        assert_same(stateful.run(X), X)
        assert_same(resizing.run(x), 3 * x)
        ctrl_c.during(stateful.run, X)
        ctrl_c.during(resizing.predict, np.ones(next(sizes), np.float32))


BATCHES = {
    "alone": {},
    "workers": {"workers": 3},
    "groups": {"workers": 2, "batch_size": 7},
    "progress": {"workers": 2, "progress": id},
}


@PRESSES
@pytest.mark.parametrize("options", BATCHES)
@pytest.mark.parametrize("python_op", [False, True])
@isolated
def test_batches(python_op, options, presses):
    def build():
        if python_op:
            return tfl.Interpreter(toy.custom_op("Hook", shape=(-1, 2)), **hook_options(note))
        return tfl.Interpreter(toy.identity(shape=(-1, 2)))

    def note(row):
        calls.append(row)

    ctrl_c, calls, rows = CtrlC(200, presses), [], numbered(60 if python_op else 3000)
    expected = rows * (1 + python_op)
    while ctrl_c.wants_more:
        # A new interpreter has yet to build its workers.
        net = build()
        for _ in range(3):
            out = np.full_like(rows, -1)
            ctrl_c.during(net.run_batch, rows, out=out, **BATCHES[options])
            out[:], seen = -1, len(calls)
            check_threads_end()
            assert (out == -1).all() and len(calls) == seen
        assert_same(net.run_batch(rows, **BATCHES[options]), expected)


@isolated
def test_a_batch_waits_for_its_workers_however_often_it_is_interrupted():
    def hook(row):
        # Each thread holds its row until the other has one, so that neither takes both.
        arrivals.append(row)
        wait_until(lambda: len(arrivals) == 2)
        if threading.current_thread() is main:
            return
        for count in range(5):
            if not has_raised:
                signal.pthread_kill(main.ident, signal.SIGINT)
                wait_until(lambda count=count: len(presses) > count and is_blocked(main))
        ends.append(bool(has_raised))

    def handle(number, frame):
        presses.append(number)
        if not has_raised:
            raise KeyboardInterrupt

    main, arrivals, has_raised, presses, ends = threading.main_thread(), [], [], [], []
    signal.signal(signal.SIGINT, handle)
    with no_preemption():
        try:
            hooked(hook).run_batch(numbered(2), workers=2)
        except KeyboardInterrupt:
            has_raised.append(True)
    assert (ends, has_raised) == ([False], [True])


class Double(tfl.CustomOp):
    def output_shapes(self, node, shape):
        return [shape]

    def run(self, node, x):
        return x * node.options["factor"]


class Doubling(tfl.Delegate):
    def claims(self, node):
        return node.is_custom

    def run(self, partition, x):
        return x * 2 ** len(partition.nodes)


class DeclaredDoubling(Doubling):
    def output_shapes(self, partition, shape):
        return [shape]


def chain():
    """`y = 16 * x`, through two custom nodes that double and two builtin ones."""
    model = mb.ModelBuilder()
    g = model.main
    x = g.input("x", shape=[-1, 2])
    for last in (g.tensor(shape=[-1, 2]), g.output("y", shape=[-1, 2])):
        g.custom("Double", [x], [doubled := g.tensor(shape=[-1, 2])], {"factor": 2})
        g.op("ADD", [doubled, doubled], [x := last])
    return tfl.Model(model.build())


PYTHON_NODES = {
    "function": {"custom_ops": {"Double": lambda x: 2 * x}},
    "CustomOp": {"custom_ops": {"Double": Double()}},
    "delegate": {"delegates": [Doubling()]},
    "static delegate": {"delegates": [DeclaredDoubling()]},
}


@PRESSES
@pytest.mark.parametrize("xnnpack", [None, False])
@pytest.mark.parametrize("kind", PYTHON_NODES)
@isolated
def test_python_nodes_from_their_first_call(kind, xnnpack, presses):
    def build():
        return tfl.Interpreter(model, xnnpack=xnnpack, **PYTHON_NODES[kind])

    ctrl_c, model = CtrlC(600, presses), chain()
    while ctrl_c.wants_more:
        net = ctrl_c.during(build) or build()
        ctrl_c.during(net.run, X)
        assert_same(net.run(X), 16 * X)
        ctrl_c.during(net.predict, ROWS)
        for x in (ROWS, X) if ctrl_c.hits_left % 2 else (X, ROWS):
            assert_same(net.run(x), 16 * x)


@pytest.mark.tensorflow
@isolated
def test_flex_nodes_from_their_first_call():
    # TensorFlow logs as it starts. A failure is still printed.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.stderr = sys.stdout
    from tflite_cy.eager import EagerDelegate

    build = partial(tfl.Interpreter, tfl.Model(flex_accumulator()), delegates=[EagerDelegate()])
    build().run([1, 2])
    ctrl_c = CtrlC()
    while ctrl_c.wants_more:
        net = ctrl_c.during(build) or build()
        ctrl_c.during(net.run, [1, 2])
        net.reset()
        assert [net.run([1, 2]).tolist() for _ in range(2)] == [[1, 2], [2, 4]]


def write_invoke_read(net):
    net.inputs[0].write(np.ones(net.inputs[0].shape, np.float32).tolist())
    net.invoke()
    return net.outputs[0].read(), np.asarray(net.outputs[0]).copy()


def bind(net):
    net.bind_input(0, tfl.Tensor.zeros(net.inputs[0].shape, "float32"))
    net.bind_output(0, tfl.Tensor.zeros(net.outputs[0].shape, "float32"))


CALLS = {
    "run": lambda net: net.run([[1, 2, 3, 4]] * 3),
    "predict": lambda net: net.predict(np.ones((2, 4), np.uint8), mean=[0, 1, 2, 3], std=2),
    "handles": write_invoke_read,
    "resize": lambda net: net.resize_input(0, (5, 4)),
    "reset": lambda net: net.reset(),
    "threads": lambda net: setattr(net, "num_threads", 3 - net.num_threads),
    "delegate": lambda net: net.apply_delegate(Doubling()),
    "reports": lambda net: (net.execution_plan, net.optimizations, net.has_unresolved_flex_op),
    "pickle": lambda net: pickle.loads(pickle.dumps(net)),
    "bind": bind,
}


@PRESSES
@pytest.mark.parametrize("call", CALLS)
@isolated
def test_an_interpreters_calls(call, presses):
    ctrl_c, model = CtrlC(300, presses), tfl.Model(toy.dense())
    samples = [np.full((rows, 4), rows, np.float32) for rows in (1, 2, 3, 5)]
    expected = [tfl.Interpreter(model).run(x) for x in samples]
    while ctrl_c.wants_more:
        net = tfl.Interpreter(model)
        if ctrl_c.random.random() < 0.5:
            net.run(samples[0])
        ctrl_c.during(CALLS[call], net)
        # A bound tensor fixes the shape.
        for at in [0] if call == "bind" else ctrl_c.random.sample(range(4), 2):
            assert_same(net.run(samples[at]), expected[at])


STATEFUL = {
    "resource": (toy.accumulator, {}, 1),
    "variable": (toy.variable_tensor, {}, 1),
    "feedback": (toy.explicit_state, {"feedback": {"next_state": "state"}}, 2),
}


@PRESSES
@pytest.mark.parametrize("kind", STATEFUL)
@isolated
def test_a_stateful_interpreter_can_be_reset(kind, presses):
    ctrl_c, (model, options, factor) = CtrlC(400, presses), STATEFUL[kind]
    net = tfl.Interpreter(model(), **options)
    while ctrl_c.wants_more:
        assert_same(net.run_batch(ROWS), factor * ROWS.cumsum(0))
        ctrl_c.during(net.run_batch, ROWS, independent=True, workers=2)
        expected = factor * (ROWS.sum(0) + ROWS)
        assert_same(net.run_batch(ROWS, independent=True, workers=2), expected)
        ctrl_c.during(net.reset)
        net.reset()


@PRESSES
@pytest.mark.parametrize("kind", STATEFUL)
@pytest.mark.parametrize("owner", [tfl.Interpreter, partial(tfl.Pool, workers=1, streams=True)])
@isolated
def test_a_streams_call_counts_wholly_or_not_at_all(owner, kind, presses):
    ctrl_c, (model, options, factor) = CtrlC(300, presses), STATEFUL[kind]
    host, ones = owner(model(), **options), np.ones((3, 1, 2), np.float32)
    while ctrl_c.wants_more:
        stream = ctrl_c.during(host.stream) or host.stream()
        ctrl_c.during(stream.run, ones[0])
        ctrl_c.during(stream.run_batch, ones)
        ctrl_c.during(stream.set_state, stream.get_state())
        assert stream.run(ones[0]).tolist() in [[[factor * n] * 2] for n in (1, 2, 4, 5)]


@PRESSES
@pytest.mark.parametrize("kind", STATEFUL)
@isolated
def test_states_and_clones(kind, presses):
    ctrl_c, (model, options, factor) = CtrlC(300, presses), STATEFUL[kind]
    while ctrl_c.wants_more:
        net = tfl.Interpreter(model(), **options)
        net.run(X)
        state = ctrl_c.during(net.get_state) or net.get_state()
        twin = ctrl_c.during(net.clone) or net.clone()
        assert net.run(X).tolist() == twin.run(X).tolist() == (2 * factor * X).tolist()
        ctrl_c.during(net.set_state, state)
        net.set_state(state)
        assert_same(net.run(X), 2 * factor * X)


@PRESSES
@isolated
def test_a_reload_leaves_one_model_or_the_other(presses):
    ctrl_c, models = CtrlC(300, presses), {tfl.Model(scaling(n)): n for n in (2, 3)}
    with tfl.Pool(scaling(1), 2) as pool:
        pool.reload(next(following := itertools.cycle(models)))
        while ctrl_c.wants_more:
            ctrl_c.during(pool.reload, next(following))
            for result in (pool.run(ONES), pool.submit(ONES).result()):
                assert_same(result, models[pool.model] * ONES)
    check_threads_end()


@PRESSES
@isolated
def test_trying_whether_threads_can_start(presses):
    ctrl_c, model = CtrlC(100, presses), tfl.Model(toy.dense())
    options = {"num_threads": os.cpu_count() + 1, "xnnpack": False}
    while ctrl_c.wants_more:
        ctrl_c.during(tfl.Interpreter, model, **options)
    check_threads_end()
