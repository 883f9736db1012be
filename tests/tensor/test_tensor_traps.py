"""Where compiled types tend to go wrong: the GIL, the collector and half-made objects."""

import inspect
import threading
import time

import numpy as np
import pytest
from support import toy_models as toy
from support import waiting
from support.processes import run_script

import tflite_cy as tfl

X = np.array([[1, 2, 3, 4]], np.float32)


@pytest.fixture
def no_preemption():
    with waiting.no_preemption():
        yield


@pytest.mark.parametrize("method", ["dequantize", "quantize"])
def test_another_thread_runs_during_a_large_conversion(no_preemption, method):
    tensor = tfl.Tensor.zeros(1 << 22, "int8", tfl.Quantization(1, -1))
    reals, seen, go = np.zeros(1 << 22, np.float32), [], threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and seen.append(True))
    thread.start()
    go.set()

    def convert():
        getattr(tensor, method)(reals)
        return seen

    assert waiting.ever(convert)
    thread.join()


def test_no_native_call_takes_the_gil_back(no_preemption):
    size = 1 << 22
    net = tfl.Interpreter(toy.quantized(shape=[size]))
    net.allocate_tensors()
    reals, out = np.ones(size, np.float32), np.zeros(size, np.float32)
    thread = threading.Thread(target=lambda: net.predict(reals, out=out))
    thread.start()
    # This loop keeps the GIL, so the other thread must get to the last value without it.
    deadline = time.monotonic() + 60
    while not out[-1] and time.monotonic() < deadline:
        pass
    assert out[-1] == 2
    thread.join()


def test_the_collector_and_exit_take_views_and_owners_in_any_order():
    done = run_script("""
        import gc, itertools
        import numpy as np, tflite_cy as tfl
        from support import toy_models as toy

        def parts():
            net = tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": np.sinh}, num_threads=2)
            net.invoke()
            return [net, net.inputs[0], memoryview(net.outputs[0]), net.inputs[0].data]

        for order in itertools.permutations(range(4)):
            made = parts()
            cycle = [made[at] for at in order]
            cycle.append(cycle)
            del made, cycle
            gc.collect(0)
        left_at_exit = parts()
        left_at_exit.append(left_at_exit)
    """)
    assert done.stderr == ""


@pytest.mark.parametrize("kind", [tfl.Interpreter, tfl.Signature])
def test_an_object_from_a_bare_new_is_safe(kind):
    bare = kind.__new__(kind)
    for call in (bare.invoke, lambda: bare.run(X), lambda: bare.predict(X), lambda: bare.inputs):
        with pytest.raises(tfl.ClosedError, match="never initialised"):
            call()


def test_a_second_init_cannot_swap_the_memory_under_a_view():
    net, tensor = tfl.Interpreter(toy.dense()), tfl.Tensor(X)
    for target, argument in [(net, toy.add()), (tensor, [1])]:
        with pytest.raises(TypeError, match="twice"):
            target.__init__(argument)
    assert net.run(tensor).tolist() == [[0, 4, 17]]


@pytest.mark.parametrize("side", ["inputs", "outputs"])
@pytest.mark.parametrize("buffer_of", [lambda t: t, lambda t: t.data, memoryview, np.asarray])
def test_an_array_that_releases_its_buffer_at_once_still_counts(side, buffer_of):
    net = tfl.Interpreter(toy.dense())
    net.run(X)
    counted = np.ndarray((1, 3), np.float32, buffer=buffer_of(getattr(net, side)[0]))
    assert counted.tolist() == getattr(net, side)[0].read()[:, :3].tolist()
    with pytest.raises(tfl.TensorInUseError):
        net.resize_input(0, [3, 4])
    del counted
    assert net.resize_input(0, [3, 4])


def test_compiled_methods_show_their_signatures():
    assert list(inspect.signature(tfl.Tensor.quantize).parameters)[1:] == ["values", "mean", "std"]
    assert {"out", "mean", "std"} < set(inspect.signature(tfl.Interpreter.predict).parameters)


def test_compiled_constructors_take_the_keywords_of_their_stubs():
    # stubtest cannot see these.
    tensor = tfl.Tensor(data=[3], dtype="int8", shape=(), quantization=tfl.Quantization(2, 1))
    assert tensor.dequantize() == 4
    assert tfl.Library(path=tfl.Library.default().path).version == tfl.Library.default().version


@pytest.mark.memory
def test_memory_is_freed_with_the_last_view_without_the_collector():
    run_script("""
        import gc, resource, sys
        import numpy as np, tflite_cy as tfl
        from support import toy_models as toy

        def peak_mb():
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return peak >> (20 if sys.platform == "darwin" else 10)

        gc.disable()
        model, closed = tfl.Model(toy.identity("uint8", [32 << 20])), []
        for step in range(12):
            net = tfl.Interpreter(model)
            handle = net.inputs[0]
            view = np.asarray(handle)
            if step % 2:
                net.close()
                closed.append((net, handle))
            view[...] = 1
            del net, handle, view
            if step == 1:
                start = peak_mb()
        assert peak_mb() - start < 64, peak_mb() - start
    """)
