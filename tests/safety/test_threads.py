"""Calls from many threads take turns, and nothing that races with one crashes or hangs."""

import contextlib
import ctypes
import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.interrupts import is_interrupted
from support.isolation import isolated
from support.processes import LONG, run_script
from support.stateful_models import TOYS
from support.waiting import once_blocked, submit_blocked

import tflite_cy as tfl
from tflite_cy.api import Lease

f32 = np.float32
ROUNDS = 1000 if LONG else 50
ROWS = np.arange(300, dtype=f32).reshape(50, 2, 3)
FOREVER = 2**31 - 1


def together(*functions):
    """Start each on a thread at the same moment, and give their results."""
    barrier = threading.Barrier(len(functions))

    def start(function):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(len(functions)) as executor:
        return list(executor.map(start, functions))


@isolated
def test_each_of_8_threads_gets_its_own_answers():
    net = tfl.Interpreter(toy.quantized("int16", (1, 2), zero_point=0))

    def count_right(thread):
        sample, right = np.zeros((1, 2), np.int16), 0
        for call in range(12_500):
            sample[0] = thread, call
            right += net.run(sample).tolist() == [[thread, call]]
        return right

    assert sum(together(*[lambda n=n: count_right(n) for n in range(8)])) == 100_000


@isolated
def test_threads_that_resize_share_an_interpreter_and_its_signatures():
    net = tfl.Interpreter(toy.two_signatures())

    def work(thread):
        x, scale = np.full(2 + 3000 * thread, thread, f32), net.signature("scale")
        for _ in range(ROUNDS):
            assert np.array_equal(net.run(x, x), [2 * x, 0 * x])
            assert np.array_equal(scale.predict(x), 3 * x)
            assert np.array_equal(scale.run_batch([x] * 3), [3 * x] * 3)

    together(*[lambda n=n: work(n) for n in range(4)])


@isolated
def test_state_counts_every_call_once():
    net = tfl.Interpreter(toy.explicit_state(), feedback={"next_state": "state"})
    totals = together(*[lambda: [net.run([0.5, 0])[0, 0] for _ in range(250)]] * 4)
    assert sorted(np.ravel(totals)) == list(range(1, 1001))


@pytest.mark.parametrize("kind", ["resource", "variable tensor", "feedback"])
@pytest.mark.parametrize("owner", ["interpreter", "pool"])
@isolated
def test_streams_count_every_call_once_and_only_their_own(kind, owner):
    host = getattr(TOYS[kind], owner)()
    shared, step = host.stream(), 0.5 if kind == "feedback" else 1

    def work(thread):
        own, totals = host.stream(), []
        for call in range(1, 251):
            assert own.run([[step * thread, step]]).tolist() == [[call * thread, call]]
            totals.append(shared.run([[step, 0]])[0, 0])
            if call % 50 == 0:
                own = host.stream(own.get_state())
        return totals

    totals = together(*[partial(work, thread) for thread in range(4)])
    assert sorted(np.ravel(totals)) == list(range(1, 1001))


@pytest.mark.parametrize("kind", ["resource", "swapped feedback"])
@isolated
def test_states_and_clones_are_whole_while_others_call(kind):
    """Every value of a whole state is the same."""
    net, done = TOYS[kind].interpreter(), threading.Event()
    ones, other = np.ones(net.inputs[0].shape, f32), net.clone()

    def call():
        while not done.is_set():
            assert np.ptp(net.run(ones)) == 0

    def capture():
        try:
            for _ in range(ROUNDS):
                other.set_state(state := net.get_state())
                for runner in (other, net.clone(), net.stream(state)):
                    assert np.ptp(runner.run(ones)) == 0
                net.set_state(state)
        finally:
            done.set()

    together(call, call, capture)


@pytest.mark.parametrize("owner", ["interpreter", "pool"])
@isolated
def test_close_races_with_streams(owner):
    def count(stream):
        calls = 0
        with pytest.raises(tfl.ClosedError):
            while True:
                assert stream.run([[0.5, 0]])[0, 0] == calls + 1
                calls += 1
        assert (
            TOYS["feedback"].interpreter().stream(stream.get_state()).run([[0, 0]])[0, 0] == calls
        )

    for _ in range(ROUNDS // 2):
        host = getattr(TOYS["feedback"], owner)()
        together(*[partial(count, host.stream()) for _ in range(3)], host.close)


@pytest.mark.parametrize("xnnpack", [True, False])
@isolated
def test_close_races_with_calls(xnnpack):
    model, x = tfl.Model(toy.add(shape=[1 << 16])), np.ones(1 << 16, f32)

    def race():
        net, under_way = tfl.Interpreter(model, xnnpack=xnnpack), threading.Semaphore(0)
        net.run(x, x)

        def until_closed(call):
            with pytest.raises((tfl.ClosedError, tfl.StaleTensorError)):
                while True:
                    under_way.release()
                    result = call()
                    assert result is None or (result == 2).all()

        def close():
            for _ in range(5):
                under_way.acquire()
            net.close()
            under_way.release(5)

        calls = [net.invoke, lambda: net.run(x, x), lambda: net.outputs[0].read()]
        together(*[lambda call=call: until_closed(call) for call in calls], close, close)

    for _ in range(ROUNDS // 2):
        race()


@isolated
def test_resizes_and_rebuilds_race_with_invokes_and_views():
    net, done = tfl.Interpreter(toy.dense()), threading.Event()

    def replan():
        try:
            for step in range(ROUNDS):
                generation = net.generation
                while net.generation == generation:
                    with contextlib.suppress(tfl.TensorInUseError):
                        if step % 10 == 9:
                            net.num_threads = 3 - net.num_threads
                        else:
                            net.resize_input(0, [2 + step % 2 * 20_000 + step, 4])
        finally:
            done.set()

    def invoke():
        while not done.is_set():
            net.invoke()

    def look():
        while not done.is_set():
            with contextlib.suppress(tfl.StaleTensorError):
                # The inputs are all zeros, and so is an output that is not computed yet.
                assert np.isin(net.outputs[0].read(), [0, 0.5, 2]).all()
                assert not np.asarray(net.inputs[0]).any()
            time.sleep(0.001)

    together(replan, invoke, look)


@isolated
def test_cancel_stops_an_endless_invoke_and_never_spoils_an_answer():
    net, done = tfl.Interpreter(toy.while_counter()), threading.Event()

    def call():
        try:
            for limit in range(ROUNDS):
                with pytest.raises(tfl.InvokeCancelled):
                    net.run(FOREVER)
                with contextlib.suppress(tfl.InvokeCancelled):
                    assert net.run(limit) == limit
        finally:
            done.set()

    def cancel():
        while not done.wait(0.0002):
            net.cancel()

    together(call, cancel, cancel)
    assert net.run(5) == 5


@isolated
def test_cancel_races_with_rebuilds_and_close():
    net, done = tfl.Interpreter(toy.accumulator()), threading.Event()

    def rebuild():
        try:
            for _ in range(ROUNDS):
                net.reset()
            net.close()
        finally:
            done.set()

    def cancel():
        while not done.is_set():
            net.cancel()
            time.sleep(0)

    together(rebuild, cancel)
    with pytest.raises(tfl.ClosedError):
        net.invoke()


@isolated
def test_a_tight_loop_does_not_starve_a_waiter():
    # The state counts the loop's calls, so a wait is measured in turns rather than in seconds.
    net = tfl.Interpreter(toy.explicit_state((1, 1 << 14)), feedback={"next_state": "state"})
    net.inputs["x"].write(np.ones((1, 1 << 14), f32))
    state = net.inputs["state"]

    def count_turns():
        # Only turns taken while the reader is in the queue count, not those on its way there.
        before = state.read()[0, 0]
        with Lease(net):
            reading = submit_blocked(other, state.read)
        for _ in range(20):
            net.invoke()
        return reading.result()[0, 0] - before

    with ThreadPoolExecutor(1) as other:
        # A waiter loses its place for a moment every 50 ms, when it looks for signals.
        assert np.median([count_turns() for _ in range(200)]) == 0


@contextlib.contextmanager
def held_by_another_thread(net):
    taken, done = threading.Event(), threading.Event()

    def hold():
        with Lease(net):
            taken.set()
            done.wait()

    holder = threading.Thread(target=hold)
    holder.start()
    taken.wait()
    try:
        yield
    finally:
        done.set()
        holder.join()


@isolated
def test_ctrl_c_while_waiting_for_the_lock():
    net = tfl.Interpreter(toy.add())
    press = partial(os.kill, os.getpid(), signal.SIGINT)
    with held_by_another_thread(net), once_blocked(press), pytest.raises(KeyboardInterrupt):
        net.invoke()
    assert np.array_equal(net.run(ROWS[1], ROWS[1]), 2 * ROWS[1])


@isolated
def test_a_signal_that_outlasts_a_wait_for_the_lock_prints_nothing():
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGHUP, libc.sleep)  # The handler's argument is 1, so it takes a second.
    main = threading.get_ident()

    def send():
        signal.pthread_kill(main, signal.SIGHUP)
        time.sleep(0.125)  # Any time over the 50 ms of one wait for the lock will do.
        signal.pthread_kill(main, signal.SIGINT)

    net = tfl.Interpreter(toy.add())
    with held_by_another_thread(net), once_blocked(send), pytest.raises(KeyboardInterrupt):
        net.invoke()


@isolated
def test_ctrl_c_at_any_point_of_a_rebuild():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input(name, "int8", [1], scale=1.0) for name in ("x", "state")]
    g.op("ADD", operands, [g.output("y", "int8", [1], scale=1.0)])
    g.op("ADD", operands, [g.output("next", "int8", [1], scale=0.5)])
    model = tfl.Model(model.build())
    for point in itertools.count():
        net = tfl.Interpreter(model, feedback={"next": "state"})
        net.run([1])
        if not is_interrupted(partial(setattr, net, "num_threads", 2), point):
            break
        try:
            first = net.run([1]).item()
        except tfl.InvokeError:
            net.reset()
            first = net.run([1]).item()
        assert first in (1, 2) and net.run([1]).item() == first + 1, point
    assert point > 10


@isolated
def test_close_wakes_the_waiters_without_waiting_itself():
    net = tfl.Interpreter(toy.add())
    with held_by_another_thread(net), ThreadPoolExecutor(3) as others:
        waiters = [submit_blocked(others, net.invoke) for _ in range(3)]
        net.close()
        for waiter in waiters:
            with pytest.raises(tfl.ClosedError):
                waiter.result()


@isolated
def test_a_dropped_lease_gives_the_lock_back():
    net = tfl.Interpreter(toy.add())
    Lease(net).__enter__()
    assert np.array_equal(together(lambda: net.run(ROWS[1], ROWS[1]))[0], 2 * ROWS[1])


@isolated
def test_an_op_on_a_batch_worker_cannot_wait_for_its_own_batch():
    reached = threading.Event()

    def op(x):
        if threading.current_thread() is not threading.main_thread():
            reached.set()
            net.invoke()
        elif threading.active_count() > 1:
            reached.wait()
        return x

    net = tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": op})
    with pytest.raises(tfl.InvokeError, match="inside one of its own calls"):
        net.run_batch(ROWS, workers=2)
    assert np.array_equal(net.run(ROWS[1]), ROWS[1])


def endless_call(kind, started):
    """Give a function for a daemon thread. `started` is set once it is well under way."""

    def op(x):
        started.set()
        time.sleep(0.0005)
        return x

    big = np.ones((8, 1 << 16), f32)
    if kind.startswith("op"):
        net = tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": op})
        return net.invoke if kind == "op" else lambda: net.run_batch(ROWS, workers=2)
    if kind == "pool":
        pool = tfl.Pool(toy.custom_op(), 2, custom_ops={"Sinh": op})
        return lambda: list(pool.map(ROWS))
    if kind == "loop":
        net = tfl.Interpreter(toy.while_counter())
        return lambda: (started.set(), net.run(FOREVER))
    net = tfl.Interpreter(toy.add(shape=[1 << 16]), num_threads=2 if kind == "threaded" else 1)
    call = {
        "batch": lambda: net.run_batch(big, big, workers=2),
        "create": lambda: tfl.Interpreter(net.model).invoke(),
    }.get(kind, net.invoke)
    return lambda: (call(), started.set())


SURVIVORS = []


@pytest.mark.parametrize(
    "kind", ["invoke", "threaded", "loop", "batch", "create", "op", "op in a batch", "pool"]
)
@isolated
def test_exit_with_busy_daemon_threads_is_silent(kind):
    def repeat(call):
        # A pool ends its work at exit, and a newer Python starts no thread then.
        with contextlib.suppress(Exception):
            while True:
                call()

    for _ in range(2):
        started = threading.Event()
        SURVIVORS.append(call := endless_call(kind, started))
        for _ in range(2):
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        started.wait()


@isolated
def test_exit_with_live_objects_is_silent():
    net = tfl.Interpreter(
        toy.custom_op(), custom_ops={"Sinh": lambda x: (net, x)[1]}, num_threads=2
    )
    net.run_batch(ROWS, workers=2)
    pool = tfl.Pool(toy.add(), 2)
    future = pool.submit(ROWS[0], ROWS[0])
    SURVIVORS.extend([SURVIVORS, net, net.inputs[0].data, np.asarray(net.outputs[0]), pool, future])


def test_a_finalizer_does_not_wait_for_a_daemon_thread_that_holds_the_lock():
    done = run_script("""
        import os, threading, tflite_cy as tfl
        from support import toy_models as toy
        from tflite_cy.api import Lease

        class Late:
            def __del__(self, write=os.write, closed=tfl.ClosedError):
                try:
                    self.net.invoke()
                except closed:
                    write(1, b"refused")

        late = Late()
        late.net, taken = tfl.Interpreter(toy.add()), threading.Event()
        # The thread's frame must not keep this module's globals alive.
        hold = "with Lease(net): taken.set(); Event().wait()"
        names = {"Lease": Lease, "net": late.net, "taken": taken, "Event": threading.Event}
        threading.Thread(target=exec, args=[hold, names], daemon=True).start()
        taken.wait()
    """)
    assert (done.stdout, done.stderr) == ("refused", "")


def test_no_compiled_module_turns_the_gil_on():
    folder = Path(tfl.__file__).parent
    compiled = [
        ".".join(path.relative_to(folder.parent).parts).removesuffix(EXTENSION_SUFFIXES[0])
        for path in folder.rglob(f"*{EXTENSION_SUFFIXES[0]}")
    ]
    assert {"tflite_cy._interpreter.runner", "tflite_cy.api"} < set(compiled)
    done = run_script(
        """
        import importlib, sys, sysconfig
        for name in sys.argv[1:]:
            importlib.import_module(name)
        has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
        assert has_gil != bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
        """,
        *compiled,
        env={"PYTHON_GIL": ""},
    )
    assert done.stderr == ""
