"""Another extension can run its own loop through `Lease`, under the same lifetime rules."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import toy_models as toy
from support.batches import PATIENCE, failing_at, hooked
from support.processes import ROOT, TESTS, compile_cython, python, run_script
from support.waiting import submit_blocked

import tflite_cy as tfl
from tflite_cy.api import Lease

FOR_EVER = 2**62


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return compile_cython(TESTS / "native" / "lease_client.pyx", tmp_path_factory.mktemp("lease"))


def output(client, lease, dtype="float32", position=0):
    return np.frombuffer(client.describe(lease, False, position)["bytes"], dtype).tolist()


def floats(*values):
    return np.float32(values).tobytes()


def test_tensors_are_described_and_not_copied(client):
    net = tfl.Interpreter(toy.quantized(shape=(2, 3)))
    x, y = np.asarray(net.inputs[0]), np.asarray(net.outputs[0])
    x[:] = 7
    with Lease(net) as lease:
        client.invoke(lease)
        described = [client.describe(lease, is_input, 0) for is_input in (True, False)]
    common = {"bytes": bytes([7] * 6), "size": 6, "shape": (2, 3), "type": 9}
    assert described == [
        common | {"address": x.ctypes.data, "readonly": False},
        common | {"address": y.ctypes.data, "readonly": True},
    ]


def test_a_signature_goes_by_the_graphs_order(client):
    with Lease(tfl.Interpreter(toy.two_signatures()).signature("combine")) as lease:
        client.write(lease, 0, floats(5))
        client.write(lease, 1, floats(2))
        client.invoke(lease)
        assert [output(client, lease, position=at) for at in (0, 1)] == [[7], [3]]


def test_a_dynamic_output_exists_only_after_an_invoke(client):
    with Lease(tfl.Interpreter(toy.where())) as lease:
        with pytest.raises(tfl.TFLiteError, match="invoke"):
            output(client, lease)
        for mask in ([0, 1, 0, 0, 0, 0], [1, 0, 1, 1, 0, 1]):
            client.write(lease, 0, bytes(mask))
            client.invoke(lease)
            assert output(client, lease, "int64") == np.flatnonzero(mask).tolist()


def test_feedback_runs_and_its_pointers_hold(client):
    shape = (1, 20_000)
    net = tfl.Interpreter(toy.explicit_state(shape), feedback={"next_state": "state"})
    net.run(np.ones(shape, np.float32))
    with Lease(net) as lease:
        before = client.describe(lease, True, 1)["address"]
        for total in (4, 7):
            client.invoke(lease, 3)
            assert set(output(client, lease, position=1)) == {total}
            assert client.describe(lease, True, 1)["address"] == before
    assert (net.run(np.ones(shape, np.float32)) == 16).all()


def test_bad_positions_types_and_owners(client):
    with Lease(tfl.Interpreter(toy.string_gather())) as lease:
        with pytest.raises(IndexError, match="no input 2"):
            client.describe(lease, True, 2)
        with pytest.raises(tfl.DTypeError, match="string"):
            client.describe(lease, True, 0)
    for owner in (None, object()):
        with pytest.raises(TypeError):
            Lease(owner)


def test_a_lease_works_only_inside_its_block_on_its_thread(client):
    lease = Lease(tfl.Interpreter(toy.dense()))
    calls = [lambda: client.invoke(lease), lambda: output(client, lease)]
    for _ in range(2):
        for call in calls:
            with pytest.raises(tfl.ClosedError, match="with"):
                call()
            with lease, ThreadPoolExecutor(1) as other:
                assert isinstance(other.submit(call).exception(), tfl.ClosedError)
                call()


def test_a_lease_holds_the_lock_and_gives_it_back(client):
    net = tfl.Interpreter(toy.identity(shape=(-1,)))
    with ThreadPoolExecutor(1) as other, Lease(net) as lease:
        waiting = submit_blocked(other, net.run, [7.0, 8.0])
        with pytest.raises(tfl.InvokeError, match="inside one of its own calls"):
            net.resize_input(0, [9])
        client.write(lease, 0, floats(1))
        client.invoke(lease, 10_000)
        assert output(client, lease) == [1]
        assert not waiting.done()
    assert waiting.result().tolist() == [7, 8]


def test_memory_outlasts_a_close_until_the_block_ends(client):
    net = tfl.Interpreter(toy.identity(shape=(1,)))
    with Lease(net) as lease:
        client.write(lease, 0, floats(3))
        net.close()
        client.invoke(lease)
        assert output(client, lease) == [3]
    with pytest.raises(tfl.ClosedError), lease:
        pass


def test_a_failure_leaves_the_nogil_loop(client):
    with Lease(hooked(failing_at(3))) as lease:
        client.write(lease, 0, floats(3, 3))
        with pytest.raises(tfl.InvokeError, match="bad sample"):
            client.invoke(lease, FOR_EVER)
        client.write(lease, 0, floats(4, 5))
        client.invoke(lease)
        assert output(client, lease) == [8, 10]


def test_cancel_ends_the_loop_which_holds_no_gil(client):
    def cancel_once_running():
        while not total.any():
            pass
        net.cancel()

    net = tfl.Interpreter(toy.variable_tensor())
    net.inputs[0].write([[1, 1]])
    total = np.asarray(net.outputs[0])
    with ThreadPoolExecutor(1) as other, Lease(net) as lease:
        cancelling = other.submit(cancel_once_running)
        with pytest.raises(tfl.InvokeCancelled):
            client.invoke(lease, FOR_EVER)
        cancelling.result(PATIENCE)
        with pytest.raises(tfl.InvokeError, match=r"reset\(\)"):
            client.invoke(lease)


def test_ctrl_c_ends_the_loop(client):
    script = """
        import os, signal, sys, threading
        sys.path.append(os.path.dirname(sys.argv[1]))
        import lease_client, numpy as np, tflite_cy as tfl
        from support import toy_models as toy
        from tflite_cy.api import Lease

        def interrupt():
            while not total.any():
                pass
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        net = tfl.Interpreter(toy.variable_tensor())
        net.inputs[0].write([[1, 1]])
        total = np.asarray(net.outputs[0])
        with np.testing.assert_raises(KeyboardInterrupt), Lease(net) as lease:
            threading.Thread(target=interrupt).start()
            lease_client.invoke(lease, 2**62)
        net.reset()
        assert net.run([[1, 2]]).tolist() == [[1, 2]]
    """
    run_script(script, client.__file__)


def test_the_example_builds_and_finds_the_top_of_a_sine(tmp_path, real_model):
    model = real_model("hello_world_float")
    folder = shutil.copytree(ROOT / "examples" / "cython_loop", tmp_path / "example")
    built = python("setup.py", "build_ext", "--inplace", cwd=folder, env={"CFLAGS": "-O0"})
    assert built.returncode == 0, built.stderr
    script = """
        import sys, sweep, tflite_cy
        print(*sweep.peak(tflite_cy.Interpreter(sys.argv[1]), 0, 6, 601))
    """
    x, y = map(float, run_script(script, model, cwd=folder).stdout.split())
    inputs = np.linspace(0, 6, 601, dtype=np.float32)
    outputs = tfl.Interpreter(model).run_batch(inputs[:, None])
    assert (x, y) == pytest.approx((inputs[outputs.argmax()], outputs.max()))
    assert (x, y) == pytest.approx((np.pi / 2, 1), abs=0.2)
