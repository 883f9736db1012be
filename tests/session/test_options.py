"""Each option reaches the runtime or raises, and `cancel` stops a call."""

import threading

import numpy as np
import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy
from support.processes import run_script

import tflite_cy as tfl

X = np.array([[1, 2, 3, 4]], np.float32)


@pytest.mark.parametrize(
    ("xnnpack", "runner"), [(None, "XNNPACK"), (True, "XNNPACK"), (False, "builtin")]
)
def test_xnnpack_is_on_by_default(xnnpack, runner):
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    assert [step.runner for step in net.execution_plan] == [runner] * 2
    assert net.run(X).tolist() == [[0, 4, 17]]


def test_num_threads_reaches_xnnpack():
    # Its pool starts when the delegate is created; the builtin kernels' pools start on use.
    done = run_script("""
        import os, subprocess, sys
        import tflite_cy as tfl
        from support import toy_models as toy

        def threads():
            if sys.platform == "linux":
                return set(os.listdir("/proc/self/task"))
            return set(range(subprocess.check_output(["ps", "-M", str(os.getpid())]).count(b"\\n")))

        def started_by(action):
            before = threads()
            kept.append(action())
            print(len(threads() - before))

        os.cpu_count = lambda: 64  # With fewer cores than threads, trial threads start first.
        kept = [tfl.Interpreter(toy.dense())]
        started_by(lambda: tfl.Interpreter(toy.dense()))
        started_by(lambda: tfl.Interpreter(toy.dense(), num_threads=4))
        started_by(lambda: setattr(kept[0], "num_threads", 3))
    """)
    assert done.stdout.split() == ["0", "3", "2"]


def test_setting_num_threads_keeps_shapes_and_inputs():
    net = tfl.Interpreter(toy.dense())
    expected = net.run(X.repeat(3, axis=0))
    net.num_threads = 2
    net.invoke()
    assert (net.num_threads, net.outputs[0].read().tolist()) == (2, expected.tolist())


@pytest.mark.parametrize(
    ("count", "error"),
    [(0, ValueError), (-1, ValueError), (10**6, ValueError), (1.5, TypeError), (None, TypeError)],
)
def test_a_bad_thread_count(count, error):
    with pytest.raises(error, match="num_threads"):
        tfl.Interpreter(toy.dense(), num_threads=count)
    net = tfl.Interpreter(toy.dense())
    with pytest.raises(error, match="num_threads"):
        net.num_threads = count
    assert (net.num_threads, net.generation) == (1, 0)


def test_a_failed_rebuild_keeps_the_old_thread_count():
    class Fickle(tfl.Delegate):
        is_gone = False

        def claims(self, node):
            if self.is_gone:
                raise OSError("unplugged")
            return False

    delegate = Fickle()
    net = tfl.Interpreter(toy.dense(), delegates=[delegate])
    handle, delegate.is_gone = net.outputs[0], True
    with pytest.raises(tfl.DelegateError, match="unplugged"):
        net.num_threads = 2
    net.run(X)
    assert (net.num_threads, handle.read().tolist()) == (1, [[0, 4, 17]])


def test_allow_fp16_computes_in_half_precision():
    values = np.full((2, 3), 1.0001, np.float32)
    assert (tfl.Interpreter(toy.add()).run(values, values) == 2 * values).all()
    assert (tfl.Interpreter(toy.add(), allow_fp16=True).run(values, values) == 2).all()


def test_allow_fp16_keeps_a_variable_right_or_is_refused():
    net = tfl.Interpreter(toy.accumulator(), allow_fp16=True)
    assert [net.run([[1.5, 2]])[0, 0] for _ in range(3)] == [1.5, 3, 4.5]
    try:
        net = tfl.Interpreter(toy.accumulator(shape=()), allow_fp16=True)
    except tfl.DelegateError as error:
        assert "allow_fp16 would corrupt the variable" in str(error)
    else:
        assert [net.run(1.5) for _ in range(3)] == [1.5, 3, 4.5]


@pytest.mark.parametrize("option", ["allow_fp16", "weight_cache"])
def test_an_xnnpack_option_is_not_ignored_without_it(option, tmp_path):
    with pytest.raises(tfl.DelegateError, match=f"{option}.*xnnpack=False"):
        tfl.Interpreter(toy.dense(), xnnpack=False, **{option: tmp_path})


def test_nnapi_is_refused_off_android():
    with pytest.raises(tfl.DelegateError, match="Android"):
        tfl.Interpreter(toy.dense(), use_nnapi=True)


def endless_loop():
    """The main graph and the signature "other" both count up to `limit`."""
    model = mb.ModelBuilder()
    other, cond, body = (model.subgraph() for _ in range(3))
    operands = [cond.input("count", "int64"), cond.input("limit", "int64")]
    cond.op("LESS", operands, [cond.output("more", "bool")])
    count, limit = body.input("count", "int64"), body.input("limit", "int64")
    body.op("ADD", [count, body.constant(1, "int64")], [body.output("next", "int64")])
    body.outputs.append(limit)
    for key, g in [("main", model.main), ("other", other)]:
        operands = [g.constant(0, "int64"), g.input("limit", "int64")]
        results = [g.output("count", "int64"), g.tensor("unused", "int64")]
        g.op("WHILE", operands, results, cond=cond, body=body)
        model.signature(key, g)
    return model.build()


@pytest.mark.parametrize("key", ["main", "other"])
@pytest.mark.parametrize("method", ["invoke", "run", "predict"])
def test_another_thread_runs_during_a_call_and_can_cancel_it(key, method):
    net, finished = tfl.Interpreter(endless_loop()), threading.Event()
    entry = net.signature(key)
    entry.inputs[0].write(2**62)

    def cancel_until_finished():
        while not finished.wait(0.001):
            net.cancel()

    thread = threading.Thread(target=cancel_until_finished)
    thread.start()
    try:
        with pytest.raises(tfl.InvokeCancelled):
            getattr(entry, method)(*[] if method == "invoke" else [2**62])
    finally:
        finished.set()
        thread.join()
    assert entry.run(3) == 3


def test_a_cancel_with_no_call_running_is_forgotten():
    net = tfl.Interpreter(toy.while_counter())
    net.cancel()
    assert net.run(3) == 3


def test_a_cancel_stops_at_the_next_node():
    def edit(model, g):
        g.custom("Cancel", [1], [g.tensor(shape=[2])])
        g.custom("Later", [2], [g.output("z", shape=[2])])

    reached = []
    ops = {"Cancel": lambda x: net.cancel() or x, "Later": lambda x: reached.append(x) or x}
    net = tfl.Interpreter(defects.edited(edit), custom_ops=ops)
    with pytest.raises(tfl.InvokeCancelled):
        net.invoke()
    assert reached == []
