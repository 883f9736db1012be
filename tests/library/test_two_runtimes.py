"""Two libraries in one process, which export the same names and differ in their layouts."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import toy_models as toy
from support.processes import run_script

import tflite_cy as tfl

pytestmark = [pytest.mark.second_runtime, pytest.mark.default_runtime]

f32 = np.float32
X = np.arange(8, dtype=f32).reshape(2, 4)
Y = np.maximum(X @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)


@pytest.fixture
def libraries(second_library):
    return tfl.Library.default(), tfl.Library(second_library)


@pytest.mark.parametrize("order", ["default first", "second first"])
def test_they_load_in_either_order_and_exit_silently(second_library, order):
    script = """
        import sys, tflite_cy as tfl
        from support import toy_models as toy
        choices = [None, sys.argv[1]][:: 1 if sys.argv[2] == "default first" else -1]
        nets = [tfl.Interpreter(toy.add(shape=[1]), library=it, num_threads=2) for it in choices]
        print([net.run([1], [2]).item() for net in nets])
    """
    done = run_script(script, second_library, order)
    assert (done.stdout, done.stderr) == ("[3.0, 3.0]\n", "")


def test_each_interpreter_is_run_by_its_own_library(libraries):
    # Only the newer one knows this type.
    model = tfl.Model(toy.identity("int2", [4]))
    default, second = libraries
    assert default.version != second.version
    assert tfl.Interpreter(model, library=default).run([1, 0, -1, -2]).tolist() == [1, 0, -1, -2]
    with pytest.raises(tfl.ModelError, match=second.version):
        tfl.Interpreter(model, library=second)
    assert tfl.Library.default() is default


@pytest.mark.parametrize("xnnpack", [True, False])
def test_one_model_runs_on_both_at_once(libraries, xnnpack):
    model = tfl.Model(toy.dense())

    def work(library):
        with tfl.Interpreter(model, library=library, xnnpack=xnnpack, num_threads=2) as net:
            assert (net.execution_plan[0].runner == "XNNPACK") == xnnpack
            return [net.run(X) for _ in range(200)]

    with ThreadPoolExecutor(4) as executor:
        assert (np.array(list(executor.map(work, libraries * 2))) == Y).all()


def test_a_python_op_of_one_calls_the_other(libraries):
    model = tfl.Model(toy.custom_op(shape=X.shape))
    for outer, inner in (libraries, libraries[::-1]):
        callee = tfl.Interpreter(model, library=inner, custom_ops={"Sinh": np.negative})
        caller = tfl.Interpreter(model, library=outer, custom_ops={"Sinh": callee.run})
        assert np.array_equal(caller.run(X), -X)


def test_one_feeds_the_other_through_a_bound_tensor(libraries):
    first, second = (tfl.Interpreter(toy.add(shape=X.shape), library=it) for it in libraries)
    between = tfl.Tensor.zeros(X.shape, f32)
    first.bind_output(0, between)
    second.bind_input(0, between)
    second.inputs[1].write(X)
    first.run(X, X)
    first.close()
    second.invoke()
    assert np.array_equal(second.outputs[0].read(), 3 * X)


def test_copies_rebuilds_and_workers_keep_their_library(libraries, monkeypatch):
    net = tfl.Interpreter(toy.dense(), library=libraries[1])
    # Any use of the default library would now fail.
    monkeypatch.setenv("TFLITE_CY_LIBRARY", "no such library")
    for each in (net, pickle.loads(pickle.dumps(net))):
        each.num_threads = 2
        assert np.array_equal(each.run_batch(X, workers=2), Y)


def test_they_agree_on_a_real_model(libraries, real_model):
    model = tfl.Model(real_model("resnet8_cifar10_float"))
    image = np.random.default_rng(0).uniform(0, 255, (32, 32, 3)).astype(f32)
    first, second = (tfl.Interpreter(model, library=it).run(image) for it in libraries)
    np.testing.assert_allclose(first, second, atol=1e-4)
    assert first.sum() == pytest.approx(1, abs=1e-4)
