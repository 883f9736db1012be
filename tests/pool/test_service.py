"""What a service needs of a pool: reloads, a bounded queue, async streams and `async with`."""

import asyncio
import gc
import queue
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import HOOKED, PATIENCE, Gate, hook_options
from support.stateful_models import FED, TOYS, hooked_sum, stateless_hook
from support.waiting import wait_until

import tflite_cy as tfl

f32 = np.float32
X = np.array([[1, 2]], f32)


def scaling(factor, hooks=False):
    """`(y, z) = (factor * x, factor + x)`. With `hooks`, `x` first goes through `Hook`."""
    model = mb.ModelBuilder()
    g = model.main
    x, constant = g.input("x", shape=[1, 2]), g.constant(float(factor))
    if hooks:
        g.custom("Hook", [x], [x := g.tensor(shape=[1, 2])])
    g.op("MUL", [x, constant], [g.output("y", shape=[1, 2])])
    g.op("ADD", [x, constant], [g.output("z", shape=[1, 2])])
    return tfl.Model(model.build())


def factor_of(results):
    y, z = results
    assert y.tolist() == [[y[0, 0], 2 * y[0, 0]]] and z.tolist() == [[y[0, 0] + 1, y[0, 0] + 2]]
    return int(y[0, 0])


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


def gated_streams(gate, workers, **options):
    hook = stateless_hook(gate)
    return tfl.Pool(hooked_sum(), workers, streams=True, feedback=FED, **hook, **options)


def test_no_call_fails_or_mixes_models_while_a_pool_is_reloaded():
    pool, done, last = tfl.Pool(scaling(1), 2), threading.Event(), 40
    calls = [
        lambda: [pool.run(X)],
        lambda: [pool.submit(X).result()],
        lambda: list(pool.map([X] * 8)),
        lambda: [asyncio.run(pool.predict_async(X))],
    ]
    rounds = [0] * len(calls)

    def load(at):
        seen = []
        while not done.is_set():
            seen += map(factor_of, calls[at]())
            rounds[at] += 1
        return seen

    def let_each_client_call():
        # The first round to end may have begun before the reload.
        goals = np.add(rounds, 2)
        wait_until(lambda: (goals <= rounds).all() or any(client.done() for client in clients))

    with pool, ThreadPoolExecutor(len(calls)) as threads:
        clients = [threads.submit(load, at) for at in range(len(calls))]
        try:
            for factor in range(2, last + 1):
                pool.reload(model := scaling(factor))
                assert factor_of(pool.run(X)) == factor and pool.model is model
                # Each kind of client gets a call in, so that the load is real.
                let_each_client_call()
        finally:
            done.set()
        for client in clients:
            assert client.result() == sorted(client.result()) and len(set(client.result())) > 1


def test_accepted_calls_stay_with_the_old_model_which_is_then_freed(gate):
    with tfl.Pool(scaling(3, True), 1, **hook_options(gate)) as pool:
        old = pool._workers.current().runners[0]._session
        futures = [pool.submit(X / 2) for _ in range(3)]
        gate.await_arrivals()
        pool.reload(scaling(5, True))
        futures.append(pool.submit(X / 2))
        assert not old.is_closed
        gate.open()
        assert [factor_of(future.result()) for future in futures] == [3, 3, 3, 5]
        assert old.is_closed


def unpreparable():
    model = mb.ModelBuilder()
    g = model.main
    g.op("ADD", [g.input("x", shape=[2]), g.constant([1.0, 2, 3])], [g.output("y", shape=[2])])
    return model.build()


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (b"not a model at all", tfl.ModelError),
        (toy.dense()[:200], tfl.ModelError),
        ("missing.tflite", FileNotFoundError),
        (toy.custom_op("Unknown"), tfl.UnresolvedOpError),
        (toy.accumulator(), ValueError),
        (unpreparable(), tfl.AllocationError),
    ],
    ids=["foreign", "truncated", "missing", "unknown op", "stateful", "unpreparable"],
)
def test_a_reload_with_a_bad_model_leaves_the_old_one_serving(bad, error):
    with tfl.Pool(model := scaling(3), 2) as pool:
        with pytest.raises(error):
            pool.reload(bad)
        assert pool.model is model and pool.workers == 2
        assert factor_of(pool.run(X)) == factor_of(pool.submit(X).result()) == 3
    with pytest.raises(tfl.ClosedError):
        pool.reload(model)


def test_a_reload_reads_a_changed_file_and_keeps_the_options(tmp_path):
    path, shapes = tmp_path / "model.tflite", {"x": (3,)}
    path.write_bytes(toy.two_signatures((1,)))
    with tfl.Pool(path, 2, signature="scale", input_shapes=shapes, delegates=iter([])) as pool:
        shapes.clear()
        path.write_bytes(toy.two_signatures((2,)))
        pool.reload(path)
        assert pool.model.inputs[0].shape == (2,)
        assert [y.tolist() for y in pool.map([[1, 2, 3]] * 20)] == [[3, 6, 9]] * 20


def test_a_reload_waits_for_no_stream_but_is_refused():
    with TOYS["resource"].pool() as pool:
        first, second = pool.stream(), pool.stream()
        first.run(X)
        with pytest.raises(tfl.InvokeError, match="streams are open, and it has 2"):
            pool.reload(toy.variable_tensor())
        assert first.run(X).tolist() == [[2, 4]]
        state = first.get_state()
        first.close()
        del second
        gc.collect()
        pool.reload(toy.variable_tensor())
        with pytest.raises(ValueError, match="another model"):
            pool.stream(state)
        assert pool.stream().run(X).tolist() == [[1, 2]]


def test_a_pool_of_streams_serves_a_stateful_model_through_them_only():
    with pytest.raises(ValueError, match="streams=True"):
        tfl.Pool(toy.accumulator())
    with TOYS["resource"].pool() as pool:
        for call in (pool.run, lambda x: pool.submit(x).result(), lambda x: [*pool.map([x])]):
            with pytest.raises(ValueError, match="only streams"):
                call(X)
    with tfl.Pool(toy.accumulator(), 1, independent=True) as pool:
        stream = pool.stream()
        results = [call(X).tolist() for call in (stream.run, pool.run, stream.run)]
        assert results == [[[1, 2]], [[1, 2]], [[2, 4]]]


def test_a_full_queue_refuses_calls_until_there_is_room(gate):
    with tfl.Pool(HOOKED, 2, max_queue=3, **hook_options(gate)) as pool:
        futures = [pool.submit([[row, row]]) for row in range(5)]
        with pytest.raises(tfl.PoolFull, match="max_queue is 3") as caught:
            pool.submit(X)
        assert isinstance(caught.value, queue.Full) and isinstance(caught.value, tfl.TFLiteError)
        with pytest.raises(tfl.PoolFull):
            asyncio.run(pool.run_async(X))
        gate.await_arrivals(2)
        assert futures.pop().cancel()
        futures.append(pool.submit([[4, 4]]))
        with pytest.raises(tfl.PoolFull):
            pool.submit(X)
        gate.open()
        assert [future.result().item(0) for future in futures] == [0, 2, 4, 6, 8]
        # Neither a map nor a caller who waits for each result can fill it.
        assert len(list(pool.map([X] * 100))) == 100
    with tfl.Pool(toy.dense(), 1, max_queue=1) as pool:
        assert all(pool.submit([[1, 2, 3, 4]]).result().any() for _ in range(300))


@pytest.mark.parametrize(("bad", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError)])
def test_max_queue_is_checked(bad, error):
    with pytest.raises(error, match="max_queue"):
        tfl.Pool(toy.dense(), max_queue=bad)


def test_a_streams_async_calls_keep_their_order():
    async def main():
        async with TOYS["growing"].pool(3) as pool:
            streams, x = [pool.stream() for _ in range(4)], np.zeros(2, np.int64)
            calls = []
            for step in range(1, 31):
                x[:] = step
                calls += [stream.run_async(x) for stream in streams]
            assert streams[0].get_state().nbytes == 8 * 61
            return await asyncio.gather(*reversed(calls))

    last = np.repeat(range(31), 2)[1:].tolist()
    assert [y.tolist() for y in asyncio.run(main())[::-4]] == [last[:n] for n in range(3, 62, 2)]


def test_a_streams_backlog_takes_no_worker_and_counts_as_waiting(gate):
    async def main():
        busy, other = pool.stream(), pool.stream()
        calls = [asyncio.create_task(busy.run_async([[row, row]])) for row in (1, 2)]
        calls.append(asyncio.create_task(other.predict_async([[5, 5]])))
        await asyncio.to_thread(gate.await_arrivals, 2)
        dropped = asyncio.create_task(busy.run_async([[3, 3]]))
        with pytest.raises(tfl.PoolFull):
            await busy.run_async([[4, 4]])
        await asyncio.sleep(0)
        dropped.cancel()
        await asyncio.wait([dropped])
        calls.append(busy.run_async([[10, 10]]))
        busy.close()
        gate.open()
        return [y.item(0) for y in await asyncio.gather(*calls)]

    with gated_streams(gate, 3, max_queue=2) as pool:
        assert asyncio.run(main()) == [2, 6, 10, 26]


def test_a_task_that_is_cancelled_before_its_first_step_leaves_the_state(gate):
    async def main():
        busy, stream = pool.stream().run_async(X), pool.stream()
        dropped = asyncio.create_task(stream.run_async(100 * X))
        dropped.cancel()
        await asyncio.wait([dropped])
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stream.run_async(100 * X), 0)
        stream.run_async(100 * X).close()
        gate.open()
        await busy
        return await stream.run_async(X)

    with gated_streams(gate, 1) as pool:
        assert asyncio.run(main()).tolist() == [[2, 4]]


def test_cancelled_calls_do_not_keep_their_inputs(gate):
    with tfl.Pool(HOOKED, 1, max_queue=2, **hook_options(gate)) as pool:
        pool.submit(X)
        gate.await_arrivals(1)
        large = np.zeros(10**6, np.uint8)
        tracemalloc.start()
        cancelled = [pool.submit(large).cancel() for _ in range(50)]
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        gate.open()
    assert all(cancelled) and held < 4e6


def test_a_stream_that_only_a_traceback_holds_does_not_bar_a_reload():
    async def fail():
        stream = pool.stream()
        with pytest.raises(tfl.ShapeError) as caught:
            await stream.run_async(np.ones((5, 5), f32))
        assert caught.traceback

    gc.disable()
    try:
        with TOYS["resource"].pool(1) as pool:
            asyncio.run(fail())
            # The only thread has let go of that call once it has served another.
            assert pool.submit(X).exception()
            pool.reload(scaling(3))
            assert factor_of(pool.run(X)) == 3
    finally:
        gc.enable()


def test_a_reload_takes_the_shapes_that_the_pool_was_given():
    shapes = {0: [3, 4]}
    with tfl.Pool(toy.dense(1), 1, input_shapes=shapes) as pool:
        shapes[0][0] = 7
        pool.reload(toy.dense(1))
        assert len(pool.run(np.ones((3, 4), f32))) == 3


def test_async_with_closes_without_blocking_the_loop(gate):
    async def main():
        async with tfl.Pool(HOOKED, 1, **hook_options(gate)) as pool:
            future = pool.submit(X)
            # Only a loop that still runs can open the gate.
            asyncio.get_running_loop().call_later(0.02, gate.open)
        assert future.result(0).tolist() == [[2, 4]]
        with pytest.raises(tfl.ClosedError):
            pool.run(X)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
