"""A long batch: its progress, its failures, stopping it, and its memory."""

import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import PATIENCE, Gate, assert_same, failing_at, hooked, noise, numbered
from support.isolation import isolated

import tflite_cy as tfl

WORKERS = pytest.mark.parametrize("workers", [1, 2])


def lookup():
    """`y[1] = table[index[1]]`, which the runtime refuses for an index over 2."""
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.constant([10.0, 20.0, 30.0]), g.input("index", "int32", [-1])]
    g.op("GATHER", operands, [g.output("y", shape=[-1])])
    return model.build()


@WORKERS
@pytest.mark.parametrize("batch_size", [None, 7])
def test_progress_rises_to_the_total_on_the_calling_thread(workers, batch_size):
    def progress(done):
        assert threading.current_thread() is caller
        reports.append(done)

    reports, caller = [], threading.current_thread()
    net = tfl.Interpreter(toy.dense())
    net.run_batch(noise(50_000, 4), workers=workers, batch_size=batch_size, progress=progress)
    assert reports == sorted(set(reports))
    assert reports[-1] == 50_000
    assert len(reports) > 1 or workers > 1


def test_rows_that_progress_counts_are_written():
    x, out = noise(50_000, 2, 3), np.zeros((50_000, 2, 3), np.float32)
    checked = []
    tfl.Interpreter(toy.identity()).run_batch(
        x, out=out, progress=lambda done: checked.append(np.array_equal(out[:done], x[:done]))
    )
    assert len(checked) > 1
    assert all(checked)


@WORKERS
def test_an_error_in_progress_stops_the_batch(workers):
    net = tfl.Interpreter(toy.identity(shape=(2,)))
    with pytest.raises(ZeroDivisionError):
        net.run_batch(numbered(1000), workers=workers, progress=lambda done: done / 0)
    assert_same(net.run_batch(numbered(50), workers=workers), numbered(50))


def test_progress_may_not_call_the_interpreter_but_may_close_it():
    net = tfl.Interpreter(toy.identity(shape=(2,)))
    with pytest.raises(tfl.InvokeError, match="inside one of its own calls"):
        net.run_batch(numbered(100), progress=lambda _: net.invoke())
    assert_same(net.run_batch(numbered(100), progress=lambda _: net.close()), numbered(100))
    with pytest.raises(tfl.ClosedError):
        net.run_batch(numbered(100))


@WORKERS
@pytest.mark.parametrize("row", [0, 3, 617, 999])
def test_a_failure_names_its_row(workers, row):
    indices = np.arange(1000, dtype=np.int32) % 3
    net, bad = tfl.Interpreter(lookup()), indices.copy()
    bad[row] = 3
    with pytest.raises(tfl.InvokeError, match=f"^row {row}: .*(?i:gather)"):
        net.run_batch(bad, workers=workers)
    assert_same(net.run_batch(indices, workers=workers), np.float32(10 * indices + 10))


def test_a_failure_under_batch_size_names_its_rows():
    indices = np.zeros(100, np.int32)
    indices[42] = 3
    with pytest.raises(tfl.InvokeError, match=r"^rows 40 to 47: "):
        tfl.Interpreter(lookup()).run_batch(indices, batch_size=8)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_failure_keeps_the_rows_before_it_and_its_cause(dtype):
    out = np.full((20, 2), -1, dtype)
    with pytest.raises(tfl.InvokeError, match=r"^row 9: ") as caught:
        hooked(failing_at(9)).run_batch(numbered(20), out=out)
    assert isinstance(caught.value.__cause__, ArithmeticError)
    assert out[:, 0].tolist() == [*range(0, 18, 2)] + [-1] * 11


@WORKERS
def test_results_of_different_shapes_are_refused(workers):
    masks = np.eye(6, dtype=bool)
    masks[4, 0] = True
    with pytest.raises(tfl.ShapeError, match=r"^row 4: .*\(2, 1\).*\(1, 1\).*run\(\)"):
        tfl.Interpreter(toy.where()).run_batch(masks, workers=workers)


@WORKERS
def test_cancel_from_another_thread_stops_at_the_next_row(workers):
    gate = Gate()
    net = hooked(gate)
    with ThreadPoolExecutor(1) as other:
        batch = other.submit(net.run_batch, numbered(1000), workers=workers)
        gate.await_arrivals(workers)
        net.cancel()
        gate.open()
        assert isinstance(batch.exception(PATIENCE), tfl.InvokeCancelled)
    assert len(gate.rows) == workers
    assert_same(net.run_batch(numbered(9), workers=workers), 2 * numbered(9))


def test_a_cancel_before_the_batch_is_forgotten():
    net = tfl.Interpreter(toy.identity(shape=(2,)))
    net.cancel()
    assert_same(net.run_batch(numbered(9)), numbered(9))


def test_a_cancelled_stateful_batch_asks_for_a_reset():
    net = tfl.Interpreter(toy.variable_tensor())
    with pytest.raises(tfl.InvokeCancelled):
        net.run_batch(numbered(1000), progress=lambda _: net.cancel())
    with pytest.raises(tfl.InvokeError, match=r"reset\(\)"):
        net.run_batch(numbered(3))
    net.reset()
    assert net.run_batch(numbered(3))[:, 0].tolist() == [0, 1, 3]


@WORKERS
@isolated
def test_ctrl_c_stops_a_batch_that_would_take_hours(workers):
    def interrupt():
        while not out[10]:
            pass
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    net, out = tfl.Interpreter(toy.while_counter()), np.zeros(10**7, np.int32)
    interrupter = threading.Thread(target=interrupt)
    interrupter.start()
    with pytest.raises(KeyboardInterrupt):
        net.run_batch(np.broadcast_to(np.int32(5000), out.shape), out=out, workers=workers)
    interrupter.join()
    assert threading.active_count() == 1
    assert net.run_batch(np.int32([1, 2, 3]), workers=workers).tolist() == [1, 2, 3]


def traced(call):
    """Give the bytes that a call leaves allocated, and the most that it held."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"batch_size": 64}])
@pytest.mark.parametrize("stored", ["<f4", ">f8"])
def test_memory_maps_are_never_loaded_whole(tmp_path, stored, options):
    shape = (8000, 512)
    x = np.memmap(tmp_path / "x", stored, "w+", shape=shape)
    x[:] = np.arange(shape[0])[:, None] % 100
    x = np.memmap(tmp_path / "x", stored, "r", shape=shape)
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=shape)
    net = tfl.Interpreter(toy.identity("int8", (-1, 512), scale=1.0))
    net.predict_batch(x[:200], **options)
    _, peak = traced(lambda: net.predict_batch(x, out=out, **options))
    assert peak < 3 << 20 < out.nbytes / 5
    assert np.array_equal(out, x)


def test_a_batch_needs_its_output_and_a_constant():
    net, x = tfl.Interpreter(toy.dense()), noise(500_000, 4)
    net.run_batch(x[:9])
    _, peak = traced(lambda: net.run_batch(x))
    assert 0 <= peak - 500_000 * 3 * 4 < 100_000


@pytest.mark.parametrize("method", ["run", "predict"])
def test_a_call_with_out_allocates_nothing(method):
    def many_calls():
        for _ in calls:
            call(x, out=out)

    call, calls = getattr(tfl.Interpreter(toy.identity(shape=(1, 4096))), method), [0] * 2000
    x, out = noise(1, 4096), np.zeros((1, 4096), np.float32)
    many_calls()
    left, peak = traced(many_calls)
    # The loop's own iterator takes a few bytes; a leak of one byte a call would show.
    assert left <= peak < 1000
    assert_same(out, x)
