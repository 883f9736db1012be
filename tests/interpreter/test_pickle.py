"""An interpreter pickles as its model, options and input shapes."""

import base64
import multiprocessing
import pickle
import zlib
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from support import toy_models as toy
from support.batches import HOOKED, assert_same, noise
from support.processes import run_script

import tflite_cy as tfl

# Never regenerate this: every release must open it. It holds `explicit_state((1, -1))` with
# feedback, two threads and no XNNPACK, resized to (1, 3).
FORMAT_1 = """
eNqNUz1v00AYPidO7CZRi9JSqpIhQ4dUQghExYQqxICEXDKxW2f7XFu1z5bvrCZDJcqAhHQbx8pv4AcgJkZGfgj/ILx3uSQu
Q4Slx/fxvs/zPvee/d7+MrWRfsQOj7OUEz+cS9F/QzmpyorAW36Wp7fyRk5ENy6qHHPpWaKTFxHJZIJE562erZKSDkRtinMi
hfMimHPCzqWwI8yxfIXaCLlQ693ri2dfF4vFAcxfAi4A31pIhREMaAIYaFddyLfhjZBtYCgwt/W6B4AifKwdIWTB+kCn7aIj
mN0DJaWxa/ZHgO+An4BfRjPHKUWmdtTgH8NMsfcNX3HHgJOlj/vW2qOjParHMjoK7bXnpZctWn31co2S29Ba9cQye03tViOv
A3gCk98wStPTkY4eQm0XPYBOKC97xs+hOefYKKz0Xd1PyorKPzNb6Bzu6sjkPlpX3PhRK0hZqLugZMZ9xjEnm5jCh4bGyRYN
Nc7RXe6PBneyhat6YErf4asejKD7D+HE6nz7+l6Gugf/62n2j2bLcFRP/0DOcMMeDqDXe7qXtvmON8qyDoRTlDwtKNN/VZ/W
uc+TiuCISa8lnBmlJQ6v5CexA180uYTzMHkqemHNeJH7Ral4wo0JiQKVdwM/pGcx0cNZVlz7cfn0ueLWjPiU4jKFxfEyFNRx
TCo/wTTKiF/UvKw5RO0rQkqoMLgm6WXC/RCHCZFT4ZRVEacZgRQnS4MKV3M5rUWXJbgkyoSH4AAegvLtj9qEGmtWB4//Aqnu
wsY=
"""


def through_pickle(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


def test_a_format_1_pickle_opens():
    net = pickle.loads(zlib.decompress(base64.b64decode(FORMAT_1)))
    assert (net.num_threads, net.inputs["state"].shape) == (2, (1, 3))
    assert {step.runner for step in net.execution_plan} == {"builtin"}
    assert net.run_batch([[1, 2, 3]] * 2).tolist() == [[2, 4, 6], [4, 8, 12]]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_the_copy_gives_the_same_results_and_outlives_the_original(protocol):
    net, x = tfl.Interpreter(toy.dense()), noise(5, 4)
    expected, twin = net.run(x), through_pickle(net, protocol)
    net.close()
    assert_same(twin.run(x), expected)


def test_the_model_file_is_not_needed_again(tmp_path):
    (tmp_path / "model").write_bytes(toy.quantized())
    pickled = pickle.dumps(tfl.Interpreter(tmp_path / "model"))
    (tmp_path / "model").unlink()
    assert pickle.loads(pickled).predict([[1, 2, 3, 4]]).tolist() == [[2, 4, 6, 8]]


def test_options_come_along():
    library = tfl.Library.default()
    net = tfl.Interpreter(
        toy.dense(), xnnpack=False, keep=["hidden"], profile=True, library=library
    )
    net.num_threads = 2
    twin = through_pickle(net)
    twin.run([[0, 0, 0, 0]])
    assert twin.num_threads == 2
    assert twin.execution_plan == net.execution_plan
    assert_same(twin.tensor("hidden").read(), toy.DENSE_BIAS[None])
    assert [(op.op, op.calls) for op in twin.profile()] == [("FULLY_CONNECTED", 1), ("RELU", 1)]


def test_only_a_chosen_library_is_named():
    path = tfl.Library.default().path.encode()
    assert path not in pickle.dumps(tfl.Interpreter(toy.dense()))
    assert path in pickle.dumps(tfl.Interpreter(toy.dense(), library=path.decode()))


class Negate(tfl.Delegate):
    def claims(self, node):
        return True

    def run(self, partition, x):
        return -x


@pytest.mark.parametrize(
    "options", [{"custom_ops": {"Hook": np.negative}}, {"delegates": [Negate()]}]
)
def test_python_nodes_come_along(options):
    assert through_pickle(tfl.Interpreter(HOOKED, **options)).run([[1, 2]]).tolist() == [[-1, -2]]


def test_an_op_that_cannot_be_pickled_leaves_the_interpreter_usable():
    net = tfl.Interpreter(HOOKED, custom_ops={"Hook": lambda x: -x})
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(net)
    assert net.run([[1, 2]]).tolist() == [[-1, -2]]


def test_the_shapes_of_every_graph_come_along():
    net = tfl.Interpreter(toy.two_signatures())
    net.resize_inputs({"x": [3], "a": [3]})
    net.signature("scale").run(noise(5))
    twin = through_pickle(through_pickle(net))
    assert [tensor.shape for tensor in twin.outputs] == [(3,), (3,)]
    assert twin.signature("scale").outputs[0].shape == (5,)


def test_state_comes_along():
    net = tfl.Interpreter(toy.accumulator())
    net.run([[5, 5]])
    assert through_pickle(net).run([[1, 2]]).tolist() == [[6, 7]]
    assert net.run([[1, 2]]).tolist() == [[6, 7]]


def test_results_keep_their_names():
    results = through_pickle(tfl.Interpreter(toy.two_signatures()).run([5.0], [2.0]))
    assert {name: results[name].tolist() for name in results.names} == {
        "sum": [7],
        "difference": [3],
    }


def test_an_unknown_format_is_refused():
    make, arguments, state = tfl.Interpreter(toy.dense()).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match=r"format 3.*Upgrade"):
        make(*arguments).__setstate__(state | {"format": 3})


def test_a_closed_interpreter_is_refused():
    with tfl.Interpreter(toy.dense()) as net:
        pass
    with pytest.raises(tfl.ClosedError):
        pickle.dumps(net)


def test_multiprocessing():
    net, blocks = tfl.Interpreter(toy.dense(), num_threads=2), noise(4, 9, 4)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        assert_same(np.stack(list(processes.map(net.run_batch, blocks))), net.run_batch(blocks))
        assert_same(processes.submit(net.run, blocks[0]).result(), net.run(blocks[0]))


@pytest.mark.dask
def test_joblib():
    run_script("""
        import joblib, numpy as np, tflite_cy as tfl
        from support import toy_models as toy
        net = tfl.Interpreter(toy.quantized())
        blocks = np.arange(48, dtype=np.float32).reshape(4, 3, 4)
        results = joblib.Parallel(2)(joblib.delayed(net.predict_batch)(block) for block in blocks)
        np.testing.assert_array_equal(results, 2 * blocks)
    """)
