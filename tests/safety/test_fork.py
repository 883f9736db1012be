"""In a forked child, what was inherited works or raises. It never hangs, in use or at exit."""

import contextlib
import sys
import threading

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.isolation import fork, isolated, wait_for
from support.stateful_models import TOYS

import tflite_cy as tfl

f32 = np.float32
SIZE = 256
ONES = np.ones((SIZE, SIZE), f32)
ROWS = np.arange(300, dtype=f32).reshape(50, 2, 3)


def wide(hook=False):
    """A product that is large enough for the runtime to share among threads."""
    model = mb.ModelBuilder()
    g = model.main
    x = g.input("x", shape=ONES.shape)
    if hook:
        g.custom("Hook", [x], [x := g.tensor(shape=ONES.shape)])
    g.op("FULLY_CONNECTED", [x, g.constant(ONES), -1], [g.output("y", shape=ONES.shape)])
    return model.build()


def check_runs(net):
    assert (net.run(ONES) == SIZE).all()


@contextlib.contextmanager
def both_processes():
    """Run the block in a child too, which then exits as a program does. Gives True there."""
    pid = fork()
    yield pid == 0
    if pid == 0:
        sys.exit()
    wait_for(pid)


def refuses(match="fork"):
    return pytest.raises(tfl.ClosedError, match=match)


class Gate:
    """An identity op that holds its callers until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, x):
        self.reached.set()
        self.opened.wait()
        return x


@isolated
def test_a_stream_survives_if_its_owner_does():
    net, pool = TOYS["feedback"].interpreter(), TOYS["feedback"].pool()
    own, pooled = net.stream(), pool.stream()
    own.run([[1, 2]]), pooled.run([[1, 2]])
    with both_processes() as is_child:
        assert own.run([[1, 2]]).tolist() == [[4, 8]]
        for call in (lambda: pooled.run([[1, 2]]), pooled.get_state, pooled.reset, pool.stream):
            with refuses() if is_child else contextlib.nullcontext():
                call()


@pytest.mark.parametrize("xnnpack", [True, False])
@isolated
def test_one_thread_survives(xnnpack):
    net = tfl.Interpreter(wide(), xnnpack=xnnpack)
    check_runs(net)
    handle = net.outputs[0]
    view = np.asarray(handle)
    with both_processes() as is_child:
        net.run(ONES * (1 + is_child))
        assert view[0, 0] == handle.read()[0, 0] == SIZE * (1 + is_child)
        with both_processes():
            check_runs(net)


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("use", ["run", "handle", "close", "del", "nothing"])
@isolated
def test_two_threads_do_not_survive(use, xnnpack):
    net = tfl.Interpreter(wide(), num_threads=2, xnnpack=xnnpack)
    check_runs(net)
    view = np.asarray(net.outputs[0])
    handle = net.inputs[0]
    with both_processes() as is_child:
        if not is_child:
            check_runs(net)
        elif use == "run":
            for call in (net.invoke, net.reset, lambda: net.run_batch(ONES[None], workers=2)):
                with refuses():
                    call()
            check_runs(tfl.Interpreter(net.model, num_threads=2, xnnpack=xnnpack))
        elif use == "handle":
            with pytest.raises((tfl.ClosedError, tfl.StaleTensorError), match="fork"):
                handle.read()
        elif use == "close":
            net.cancel()
            net.close()
        elif use == "del":
            del net, handle
        assert (view == SIZE).all()
        del view


@pytest.mark.parametrize("xnnpack", [True, False])
@isolated
def test_after_a_batch_with_workers(xnnpack):
    net = tfl.Interpreter(toy.add(), xnnpack=xnnpack)
    net.run_batch(ROWS, ROWS, workers=3)
    with both_processes():
        assert np.array_equal(net.run_batch(ROWS, ROWS, workers=3), 2 * ROWS)


@isolated
def test_state_is_inherited_and_then_apart():
    net = tfl.Interpreter(toy.accumulator())
    net.run([1, 2])
    with both_processes() as is_child:
        assert net.run([is_child, 0]).tolist() == [[1 + is_child, 2]]


@pytest.mark.parametrize("num_threads", [1, 2])
@pytest.mark.parametrize("uses", [True, False])
@isolated
def test_while_another_thread_holds_the_lock(uses, num_threads):
    gate = Gate()
    net = tfl.Interpreter(wide(hook=True), custom_ops={"Hook": gate}, num_threads=num_threads)
    threads = [threading.Thread(target=check_runs, args=[net]) for _ in range(3)]
    for thread in threads:
        thread.start()
    gate.reached.wait()
    with both_processes() as is_child:
        if not is_child:
            gate.opened.set()
            check_runs(net)
        elif uses:
            with refuses("was in a call"):
                net.invoke()
            net.close()


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("num_threads", [1, 2])
@isolated
def test_from_a_python_op(num_threads, xnnpack):
    pids = None

    def hook(x):
        if pids is not None:
            pids.append(fork())
        return x

    options = {"num_threads": num_threads, "xnnpack": xnnpack}
    net = tfl.Interpreter(wide(hook=True), custom_ops={"Hook": hook}, **options)
    check_runs(net)
    pids = []
    try:
        check_runs(net)
    except tfl.TFLiteError as error:
        assert pids == [0] and "fork" in str(error)
    if pids != [0]:
        wait_for(*pids)


@pytest.mark.parametrize("callback", ["op", "progress"])
@isolated
def test_from_a_batch_whose_worker_holds_rows(callback):
    gate, pids = Gate(), []

    def fork_once(done=None):
        if not pids:
            gate.reached.wait()
            pids.append(fork())
            if pids != [0]:
                gate.opened.set()

    def op(x):
        if threading.current_thread() is not threading.main_thread():
            return gate(x)
        if threading.active_count() > 1:
            gate.reached.wait()
            if callback == "op":
                fork_once()
        return x

    net = tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": op})
    progress = fork_once if callback == "progress" else None
    try:
        result = net.run_batch(ROWS, workers=2, out=np.zeros_like(ROWS), progress=progress)
    except tfl.TFLiteError as error:
        assert pids == [0] and "fork" in str(error)
    else:
        assert np.array_equal(result, ROWS)
        wait_for(*pids)


@pytest.mark.parametrize("num_threads", [1, 2])
@pytest.mark.parametrize("use", ["run", "del", "nothing"])
@isolated
def test_an_idle_pool(use, num_threads):
    model = tfl.Model(wide())
    pool = tfl.Pool(model, 2, num_threads=num_threads, xnnpack=False)
    assert all((result == SIZE).all() for result in pool.map([ONES] * 4))
    with both_processes() as is_child:
        if not is_child:
            check_runs(pool)
        elif use == "run":
            for call in (pool.run, pool.predict, pool.submit, pool.map):
                with refuses():
                    call(ONES)
            pool.close()
            with tfl.Pool(model, 2) as fresh:
                assert (fresh.submit(ONES).result() == SIZE).all()
        elif use == "del":
            del pool


@pytest.mark.parametrize("uses", [True, False])
@isolated
def test_a_busy_pool(uses):
    gate = Gate()
    pool = tfl.Pool(toy.custom_op(), 2, custom_ops={"Sinh": gate})
    futures = [pool.submit(row) for row in ROWS]
    gate.reached.wait()
    with both_processes() as is_child:
        if not is_child:
            gate.opened.set()
            assert np.array_equal([future.result() for future in futures], ROWS)
        elif uses:
            for future in futures:
                with refuses():
                    future.result()
            pool.close()


@isolated
def test_from_a_call_of_a_pool():
    pids = []

    def op(x):
        pids.append(fork())
        return x

    with tfl.Pool(toy.custom_op(), 2, custom_ops={"Sinh": op}) as pool:
        try:
            assert np.array_equal(pool.run(ROWS[0]), ROWS[0])
        except tfl.TFLiteError as error:
            assert pids == [0] and "fork" in str(error)
    if pids != [0]:
        wait_for(*pids)


@isolated
def test_a_child_that_exits_leaves_the_parents_pool_whole():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input("x", shape=[1, 1024]), g.constant(np.ones((512, 1024), f32)), -1]
    g.op("FULLY_CONNECTED", operands, [g.output("y", shape=[1, 512])])
    with tfl.Pool(model.build(), 2) as pool:
        with both_processes():
            pass
        assert (pool.run(np.ones(1024, f32)) == 1024).all()
