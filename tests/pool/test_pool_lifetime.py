"""Cancelling, closing, dropping, forking and exiting, with work under way."""

import asyncio
import gc
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import numpy as np
import pytest
from support import toy_models as toy
from support.batches import (
    HOOKED,
    PATIENCE,
    Gate,
    assert_same,
    hook_options,
    numbered,
)
from support.processes import run_script

import tflite_cy as tfl


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def pool(gate):
    """One worker, whose calls wait at the gate."""
    with tfl.Pool(HOOKED, 1, **hook_options(gate)) as pool:
        yield pool
        gate.open()


def test_a_cancelled_await_keeps_its_interpreter_to_the_end(gate):
    async def main():
        running = asyncio.create_task(pool.run_async([[0, 0]]))
        await asyncio.to_thread(gate.await_arrivals)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        # Were the busy interpreter lent again, this call would wait behind the gate.
        assert (await pool.run_async([[1, 1]])).tolist() == [[2, 2]]
        assert pool.run([[2, 2]]).tolist() == [[4, 4]]
        assert not ended
        gate.open()

    def hook(row):
        if row == 0:
            gate(row)
            ended.append(row)

    ended = []
    with tfl.Pool(HOOKED, 2, **hook_options(hook)) as pool:
        asyncio.run(main())
    assert ended == [0]


def test_cancelled_calls_that_have_not_started_never_run(pool, gate):
    async def main():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(pool.run_async([[2, 2]]), 0.01)

    pool.submit([[0, 0]])
    assert pool.submit([[1, 1]]).cancel()
    asyncio.run(main())
    gate.open()
    pool.submit([[3, 3]]).result()
    assert gate.rows == [0, 3]


def test_close_finishes_accepted_work_and_refuses_more(pool, gate):
    futures = [pool.submit(x) for x in numbered(4)]
    with ThreadPoolExecutor(1) as other:
        closing = other.submit(pool.close)
        while "closed" not in repr(pool):
            pass
        for call in (pool.run, pool.predict, pool.submit, pool.map):
            with pytest.raises(tfl.ClosedError, match="pool is closed"):
                call([[1, 1]])
        with pytest.raises(tfl.ClosedError):
            asyncio.run(pool.run_async([[1, 1]]))
        assert not closing.done()
        gate.open()
        closing.result()
    assert_same(np.concatenate([future.result(0) for future in futures]), 2 * numbered(4))
    pool.close()


def test_close_ends_the_threads():
    before = set(threading.enumerate())
    with tfl.Pool(toy.dense(), 3) as pool:
        pool.run([[1, 2, 3, 4]])
        assert set(threading.enumerate()) <= before
        pool.submit([[1, 2, 3, 4]])
        assert len(set(threading.enumerate()) - before) == 3
    assert set(threading.enumerate()) <= before


def test_close_from_a_futures_callback(pool, gate):
    first, second = pool.submit([[0, 0]]), pool.submit([[1, 1]])
    first.add_done_callback(lambda _: pool.close())
    gate.open()
    assert second.result(PATIENCE).tolist() == [[2, 2]]
    assert "closed" in repr(pool)


@pytest.mark.parametrize("way", ["run", "submit"])
def test_close_from_an_op(way):
    pool = tfl.Pool(HOOKED, 2, **hook_options(lambda _: pool.close()))
    result = pool.run([[1, 2]]) if way == "run" else pool.submit([[1, 2]]).result(PATIENCE)
    assert result.tolist() == [[2, 4]]
    assert "closed" in repr(pool)
    pool.close()


def test_close_during_map_gives_what_was_taken_then_raises():
    def source():
        yield from numbered(3)
        pool.close()
        yield from numbered(3)

    pool, seen = tfl.Pool(toy.identity(shape=(2,)), 2), []
    with pytest.raises(tfl.ClosedError):
        seen.extend(y[0] for y in pool.map(source()))
    assert seen == [0, 1, 2]


def test_submits_that_race_with_close_all_end():
    def flood(pool, futures):
        with pytest.raises(tfl.ClosedError):
            while True:
                futures.append(pool.submit(np.float32([1, 2])))
                futures[-1].result(PATIENCE)

    model = tfl.Model(toy.identity(shape=(2,)))
    with ThreadPoolExecutor(3) as threads:
        for _ in range(30):
            pool, futures = tfl.Pool(model, 2), []
            floods = [threads.submit(flood, pool, futures) for _ in range(3)]
            pool.run([1, 2])
            pool.close()
            for task in floods:
                task.result(PATIENCE)
            assert all(future.result(0).tolist() == [1, 2] for future in futures)


@pytest.mark.parametrize("way", ["run", "map"])
def test_an_op_that_waits_for_its_own_pool_is_refused(way):
    def hook(row):
        return pool.run([[1, 1]]) if way == "run" else list(pool.map(numbered(1)))

    with tfl.Pool(HOOKED, 1, **hook_options(hook)) as pool:
        assert "cannot wait for itself" in str(pool.submit([[0, 0]]).exception(PATIENCE))


def test_a_callback_may_use_the_pool_or_raise_anything(pool, gate):
    results = []
    future = pool.submit([[0, 0]])
    future.add_done_callback(lambda _: results.append(pool.run([[1, 1]]).tolist()))
    future.add_done_callback(lambda _: sys.exit())
    gate.open()
    assert pool.submit([[2, 2]]).result(PATIENCE).tolist() == [[4, 4]]
    assert results == [[[2, 2]]]


def test_an_abandoned_map_cancels_what_has_not_started(gate):
    def source():
        yield [[0, 0]]
        pool.submit([[1, 1]])
        first_may_end.set()
        gate.await_arrivals()
        yield from itertools.repeat([[7, 7]])

    def hook(row):
        return gate(row) if row else first_may_end.wait(PATIENCE)

    first_may_end = threading.Event()
    with tfl.Pool(HOOKED, 1, **hook_options(hook)) as pool:
        results = pool.map(source())
        next(results)
        del results
        gate.open()
        pool.submit([[3, 3]])
    assert gate.rows == [1, 3]


def test_a_dropped_pool_finishes_its_work_and_ends_its_threads(gate):
    before = set(threading.enumerate())
    pool = tfl.Pool(HOOKED, 2, **hook_options(gate))
    futures = [pool.submit(x) for x in numbered(5)]
    threads = set(threading.enumerate()) - before
    del pool
    gc.collect()
    gate.open()
    assert_same(np.concatenate([future.result(PATIENCE) for future in futures]), 2 * numbered(5))
    for thread in threads:
        thread.join(PATIENCE)
    assert [thread.is_alive() for thread in threads] == [False, False]


def test_map_and_awaitables_keep_their_pool():
    results = tfl.Pool(toy.identity(shape=(2,)), 2).map(numbered(50))
    call = tfl.Pool(toy.identity(shape=(2,)), 1).run_async([1, 2])
    gc.collect()
    assert_same(np.stack(list(results)), numbered(50))
    assert asyncio.run(call).tolist() == [1, 2]


PRELUDE = """
import os, signal, sys, threading, warnings
import numpy as np, tflite_cy as tfl
from support import toy_models as toy
from support.batches import *
warnings.filterwarnings("ignore", ".*fork")
"""


def run_silently(source):
    done = run_script(PRELUDE + dedent(source), timeout=2 * PATIENCE)
    assert (done.stdout, done.stderr) == ("", "")


def test_exit_with_idle_and_busy_pools():
    source = """
        idle, busy = tfl.Pool(wide_dense()[0], 2), tfl.Pool(wide_dense()[0], 2)
        unfinished = idle.map(noise(100, 520))
        next(unfinished)
        futures = [busy.submit(x) for x in noise(50, 64, 520)]
        endless = tfl.Pool(toy.while_counter(), 1)
        futures += [endless.submit(2**31 - 1) for _ in range(100)]
        del endless
    """
    run_silently(source)


def test_exit_with_an_op_that_never_returns():
    source = """
        entered, never = threading.Event(), threading.Event()
        pool = tfl.Pool(HOOKED, 1, **hook_options(lambda _: (entered.set(), never.wait())))
        pool.submit([[1, 1]])
        entered.wait()
    """
    run_silently(source)


def test_a_multiprocessing_child_exits_with_a_live_pool():
    source = """
        import multiprocessing
        def work():
            global pool
            pool = tfl.Pool(wide_dense()[0], 2)
            pool.submit(noise(520)).result()
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        assert child.exitcode == 0
    """
    run_silently(source)


def test_in_a_forked_child_a_busy_pool_raises_and_the_parent_goes_on():
    source = """
        gate = Gate()
        busy = tfl.Pool(HOOKED, 1, **hook_options(lambda row: gate(row) if row else taken.wait()))
        large = tfl.Pool(wide_dense()[0], 2)
        taken = threading.Event()
        results = busy.map((row and taken.set()) or [[row, row]] for row in range(2))
        next(results)
        gate.await_arrivals()
        future = busy.submit([[5, 5]])
        if os.fork() == 0:
            signal.alarm(PATIENCE)
            for call in (
                future.result,
                results.__next__,
                lambda: busy.run([[1, 1]]),
                lambda: large.submit(noise(520)),
            ):
                with np.testing.assert_raises_regex(tfl.ClosedError, "fork"):
                    call()
            busy.close()
            del large
            with tfl.Pool(toy.identity(shape=(2,)), 2) as own:
                assert own.submit([1, 2]).result().tolist() == [1, 2]
            sys.exit()
        assert os.wait()[1] == 0
        gate.open()
        assert future.result().tolist() == [[10, 10]] and next(results).tolist() == [[2, 2]]
    """
    run_silently(source)


def test_ctrl_c_while_waiting_for_an_interpreter_loses_none():
    source = """
        def interrupt():
            while not pool._workers.waiting:
                pass
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        gate = Gate()
        with tfl.Pool(HOOKED, 1, **hook_options(gate)) as pool:
            pool.submit([[0, 0]])
            gate.await_arrivals()
            threading.Thread(target=interrupt).start()
            with np.testing.assert_raises(KeyboardInterrupt):
                pool.run([[1, 1]])
            gate.open()
            assert pool.run([[2, 2]]).tolist() == [[4, 4]]
        assert gate.rows == [0, 2]
    """
    run_silently(source)
