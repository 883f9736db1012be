"""A pool gives what one interpreter gives, through each of its calls."""

import array
import asyncio
import concurrent.futures
import itertools
import os
import pickle
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import (
    HOOKED,
    PATIENCE,
    Gate,
    assert_same,
    failing_at,
    hook_options,
    noise,
    numbered,
)
from support.processes import run_script

import tflite_cy as tfl


async def gathered(calls):
    return await asyncio.gather(*calls)


def from_threads(call, samples):
    with ThreadPoolExecutor(5) as threads:
        return list(threads.map(call, samples))


RUNS = {
    "threads": lambda pool, xs: from_threads(pool.run, xs),
    "submit": lambda pool, xs: [future.result() for future in [pool.submit(x) for x in xs]],
    "map": lambda pool, xs: list(pool.map(xs)),
    "async": lambda pool, xs: asyncio.run(gathered(map(pool.run_async, xs))),
}
PREDICTS = {
    "direct": lambda pool, x, **scaling: pool.predict(x, **scaling),
    "submit": lambda pool, x, **scaling: pool.submit(x, predict=True, **scaling).result(),
    "map": lambda pool, x, **scaling: next(pool.map([x], predict=True, **scaling)),
    "async": lambda pool, x, **scaling: asyncio.run(pool.predict_async(x, **scaling)),
}


@pytest.mark.parametrize("way", RUNS)
def test_results_equal_one_interpreter(way, real_model):
    net = tfl.Interpreter(real_model("kws_ref_model_int8"))
    samples = noise(100, *net.inputs[0].shape, dtype="int8")
    with tfl.Pool(net.model, 3) as pool:
        assert_same(np.stack(RUNS[way](pool, samples)), np.stack([net.run(x) for x in samples]))


@pytest.mark.parametrize("way", RUNS)
def test_each_call_may_have_its_own_shape(way):
    samples = [noise(rows % 5 + 1, 4, seed=rows) for rows in range(40)]
    net = tfl.Interpreter(toy.dense())
    with tfl.Pool(toy.dense(), 2) as pool:
        for got, x in zip(RUNS[way](pool, samples), samples, strict=True):
            assert_same(got, net.run(x))


@pytest.mark.parametrize("way", PREDICTS)
def test_predict_normalizes_and_dequantizes(way):
    with tfl.Pool(toy.quantized(), 2) as pool:
        assert PREDICTS[way](pool, np.float32([[1, 2, 3, 4]])).tolist() == [[2, 4, 6, 8]]
        pixels = np.uint8([[10, 12, 14, 16]])
        assert PREDICTS[way](pool, pixels, mean=10, std=2).tolist() == [[0, 2, 4, 6]]


def test_direct_calls_fill_out():
    with tfl.Pool(toy.quantized(), 1) as pool:
        raw, real = np.zeros((1, 4), np.int8), np.zeros((1, 4), np.float32)
        assert pool.run(np.int8([1, 2, 3, 4]), out=raw) is raw
        assert pool.predict([[1.0, 2, 3, 4]], out=real) is real
    assert (raw.tolist(), real.tolist()) == ([[1, 2, 3, 4]], [[2, 4, 6, 8]])


def test_signatures_and_several_inputs():
    x, a = np.float32([5, 7]), np.float32([1, 2])
    with tfl.Pool(toy.two_signatures(), 2, signature="combine") as pool:
        results = [*pool.map([(x, a), [x, a], {"a": a, "x": x}]), pool.submit(x, a).result()]
    assert [result["difference"].tolist() for result in results] == [[4, 5]] * 4
    with tfl.Pool(toy.two_signatures(), 2, signature="scale") as pool:
        assert [y.tolist() for y in pool.map([x, (1.0, 2.0, 3.0)])] == [[15, 21], [3, 6, 9]]


def test_all_workers_run_at_once_and_no_more():
    gate = Gate()
    with tfl.Pool(HOOKED, 3, **hook_options(gate)) as pool:
        futures = [pool.submit(x) for x in numbered(5)]
        gate.await_arrivals(3)
        assert [future.running() for future in futures] == [True] * 3 + [False] * 2
        assert all(isinstance(future, Future) for future in futures)
        gate.open()
    assert_same(np.concatenate([future.result() for future in futures]), 2 * numbered(5))


def test_map_keeps_order_when_a_later_item_ends_first():
    overtaken = threading.Event()

    def hook(row):
        if row == 0:
            assert overtaken.wait(PATIENCE)
        elif row == 2:
            overtaken.set()

    with tfl.Pool(HOOKED, 2, **hook_options(hook)) as pool:
        assert_same(np.concatenate(list(pool.map(numbered(9)))), 2 * numbered(9))


def test_map_is_lazy_and_bounded():
    taken = []
    with tfl.Pool(toy.identity(shape=()), 2) as pool:
        results = pool.map(taken.append(count) or count for count in itertools.count())
        assert not taken
        for count, result in enumerate(itertools.islice(results, 500)):
            assert result == count
            assert len(taken) <= count + 2 * 16


def test_map_copies_a_reused_frame():
    def camera(frame):
        for row in range(200):
            frame[:] = row
            yield frame

    with tfl.Pool(toy.identity(shape=(2,)), 2) as pool:
        assert_same(np.stack(list(pool.map(camera(np.empty(2, np.float32))))), numbered(200))


def overwrite(value):
    if isinstance(value, dict):
        overwrite(value.pop("x"))
    elif isinstance(value, list):
        value[0][0] = 9
    elif isinstance(value, tfl.Tensor):
        np.asarray(value)[...] = 9
    else:
        np.asarray(memoryview(value))[...] = 9


ONE_TWO = np.float32([[1, 2]])
FORMS = {
    "array": ONE_TWO.copy,
    "strided": lambda: np.float32([[1, 0, 2, 0]])[:, ::2],
    "big-endian": lambda: ONE_TWO.astype(">f4"),
    "dict": lambda: {"x": ONE_TWO.copy()},
    "list of ints": lambda: [[1, 2]],
    "list of arrays": lambda: [np.float32([1, 2])],
    "bytearray": lambda: bytearray(ONE_TWO.tobytes()),
    "view of bytes": lambda: memoryview(bytearray(ONE_TWO.tobytes())),
    "array.array": lambda: array.array("f", [1, 2]),
    "Tensor": lambda: tfl.Tensor(ONE_TWO),
}


@pytest.mark.parametrize("form", FORMS)
def test_submit_copies_before_it_returns(form):
    gate, value = Gate(), FORMS[form]()
    with tfl.Pool(HOOKED, 1, **hook_options(gate)) as pool:
        pool.submit(ONE_TWO)
        future = pool.submit(value)
        overwrite(value)
        gate.open()
    assert future.result().tolist() == [[2, 4]]


def test_async_copies_inputs_and_scaling_before_the_await():
    frame, mean = np.float32([[1, 2]]), np.float32([1, 0])
    with tfl.Pool(toy.identity(shape=(1, 2)), 1) as pool:
        calls = [pool.run_async(frame), pool.predict_async(frame, mean=mean)]
        frame[:] = mean[:] = 9
        assert [y.tolist() for y in asyncio.run(gathered(calls))] == [[[1, 2]], [[0, 2]]]


def test_copies_keep_flat_buffers_and_arrays_apart():
    values = np.arange(6, dtype=np.float32)
    with tfl.Pool(toy.identity(shape=(2, 3)), 1) as pool:
        for flat in (array.array("f", values), memoryview(values), values.tobytes()):
            assert_same(pool.submit(flat).result(), values.reshape(2, 3))
        assert isinstance(pool.submit(values).exception(), tfl.ShapeError)
        assert isinstance(pool.submit(np.zeros((2, 3))).exception(), tfl.DTypeError)
        assert "'x'" in str(pool.submit(object()).exception())


def test_copies_keep_strings_whole():
    words, picked = ["é", b"nul\0", bytearray(b"c")], [b"nul\0", b"c", "é".encode()]
    with tfl.Pool(toy.string_gather(), 1) as pool:
        for form in (words, np.array(words, object), tfl.Tensor(words, "string")):
            call = pool.run_async(form, [1, 2, 0])
            words[2][:] = b"x"
            assert asyncio.run(call).tolist() == picked
            words[2][:] = b"c"


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with tfl.Pool(toy.dense(), 1) as pool, pytest.raises(tfl.ShapeError, match="too deep"):
        pool.submit(endless)


def test_a_failing_item_fails_alone():
    with tfl.Pool(HOOKED, 1, **hook_options(failing_at(3))) as pool:
        errors = [pool.submit(x).exception() for x in numbered(5)]
        assert [error is not None for error in errors] == [False, False, False, True, False]
        for call in (pool.run, lambda x: asyncio.run(pool.run_async(x))):
            with pytest.raises(tfl.InvokeError, match="bad sample"):
                call([[3, 3]])
        results = pool.map(numbered(50))
        assert [next(results)[0, 0] for _ in range(3)] == [0, 2, 4]
        with pytest.raises(tfl.InvokeError, match="bad sample"):
            next(results)
        assert pool.run([[4, 5]]).tolist() == [[8, 10]]


def test_results_come_before_an_error_of_the_source():
    def source():
        yield from numbered(3)
        gate.open()
        raise OSError("camera unplugged")

    gate, seen = Gate(), []
    pool = tfl.Pool(HOOKED, 2, **hook_options(gate))
    with pool, pytest.raises(OSError, match="unplugged"):
        seen.extend(y[0, 0] for y in pool.map(source()))
    assert seen == [0, 2, 4]


@pytest.mark.parametrize(
    ("model", "options", "doubled"),
    [
        (toy.accumulator(), {}, 1),
        (toy.variable_tensor(), {}, 1),
        (toy.explicit_state(), {"feedback": {"next_state": "state"}}, 2),
    ],
    ids=["resource", "variable", "feedback"],
)
def test_state_is_refused_unless_calls_are_independent(model, options, doubled):
    with pytest.raises(ValueError, match=r"stateful.*independent=True"):
        tfl.Pool(model, 2, **options)
    with tfl.Pool(model, 2, independent=True, **options) as pool:
        for way in RUNS.values():
            assert_same(np.concatenate(way(pool, numbered(8))), doubled * numbered(8))


def test_every_worker_gets_delegates_from_a_generator():
    class Negate(tfl.Delegate):
        def claims(self, node):
            return True

        def run(self, partition, x):
            together.wait(PATIENCE)
            return -x

    together = threading.Barrier(2)
    with tfl.Pool(HOOKED, 2, delegates=iter([Negate()])) as pool:
        assert_same(np.concatenate(list(pool.map(numbered(2)))), -numbered(2))


def test_default_workers_follow_affinity_and_threads():
    script = """
        import math, os, tflite_cy as tfl
        from support import toy_models as toy
        from tflite_cy._system.cgroup import cpu_quota
        cores = os.cpu_count()
        if hasattr(os, "sched_setaffinity"):
            cores = len(os.sched_getaffinity(0))
        cores = min(cores, math.ceil(cpu_quota() or cores))
        assert tfl.Pool(toy.dense()).workers == cores
        assert tfl.Pool(toy.dense(), num_threads=2).workers == max(1, cores // 2)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            assert tfl.Pool(toy.dense()).workers == 1
    """
    run_script(script)


def test_asyncio_loads_on_first_use():
    run_script("""
        import sys, tflite_cy as tfl
        from support import toy_models as toy
        with tfl.Pool(toy.dense(), 2) as pool:
            list(pool.map([[[1, 2, 3, 4]]]))
        assert "asyncio" not in sys.modules
    """)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", ["Sinh", "FlexAddV2"])
def test_a_missing_op_is_refused_by_the_constructor(name, workers):
    with pytest.raises(tfl.UnresolvedOpError, match=name):
        tfl.Pool(toy.custom_op(name), workers, custom_ops={"Cosh": np.cosh})


def test_only_the_ops_that_the_signature_reaches_must_be_supplied():
    model = mb.ModelBuilder()
    g, other, callee = model.main, model.subgraph("other"), model.subgraph("callee")
    g.op("NEG", [x := g.input("x", shape=[1])], [y := g.output("y", shape=[1])])
    model.signature("plain", g, {"x": x}, {"y": y})
    callee.custom("Sinh", [callee.input("x", shape=[1])], [callee.output("y", shape=[1])])
    flag, x = other.input("flag", "bool", [1]), other.input("x", shape=[1])
    other.op("IF", [flag, x], [y := other.output("y", shape=[1])], then_graph=2, else_graph=2)
    model.signature("branching", other, {"flag": flag, "x": x}, {"y": y})
    with tfl.Pool(model.build(), 2, signature="plain") as pool:
        assert pool.run([1.0]).tolist() == [-1]
    with pytest.raises(tfl.UnresolvedOpError, match="Sinh"):
        tfl.Pool(model.build(), 2, signature="branching")


def test_a_model_need_not_run_in_its_declared_shapes():
    model = mb.ModelBuilder()
    g = model.main
    g.op("RESHAPE", [g.input("x", shape=[-1]), g.constant([2, 2])], [g.output("y", shape=[2, 2])])
    with tfl.Pool(model.build(), 2, xnnpack=False) as pool:
        assert pool.run([1.0, 2, 3, 4]).tolist() == [[1, 2], [3, 4]]


def test_futures_behave_as_standard_ones():
    gate = Gate()
    with tfl.Pool(HOOKED, 1, **hook_options(gate)) as pool:
        running, cancelled, last = futures = [pool.submit(x) for x in numbered(3)]
        for wait, timeout in itertools.product([running.result, last.exception], [-1, 0, 0.01]):
            with pytest.raises(concurrent.futures.TimeoutError):
                wait(timeout)
        assert cancelled.cancel() and cancelled.cancelled() and "cancelled" in repr(cancelled)
        with pytest.raises(concurrent.futures.CancelledError):
            cancelled.result()
        gate.open()
        assert set(concurrent.futures.as_completed(futures, PATIENCE)) == set(futures)
        assert last.result(timeout=0).tolist() == [[4, 4]] and last.exception() is None


def test_bad_arguments():
    for workers, error in [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]:
        with pytest.raises(error, match="workers"):
            tfl.Pool(toy.dense(), workers)
    with pytest.raises(KeyError, match="combine"):
        tfl.Pool(toy.two_signatures(), signature="missing")
    with pytest.raises(FileNotFoundError):
        tfl.Pool(os.path.join("no", "such.tflite"))
    with tfl.Pool(toy.dense(), 1) as pool:
        for call in (pool.submit, pool.map):
            with pytest.raises(TypeError, match="predict=True"):
                call([[1, 2, 3, 4]], mean=1)
        with pytest.raises(TypeError, match="not iterable"):
            pool.map(3)
        with pytest.raises(TypeError, match="Send its Model"):
            pickle.dumps(pool)
