"""The Dask example scores as one interpreter does, on a cluster that listens only on loopback."""

import math

import pytest
from support.processes import ROOT, run_script

import tflite_cy as tfl
from tflite_cy import samples

pytestmark = pytest.mark.dask

# Runs the example, and lists its listening addresses just before its client closes.
DRIVER = """
    import runpy, sys
    import distributed, psutil

    def list_then_exit(client, *exception, leave=distributed.Client.__exit__):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in processes for socket in process.net_connections()]
        print(*{socket.laddr.ip for socket in sockets if socket.status == "LISTEN"})
        leave(client, *exception)

    distributed.Client.__exit__ = list_then_exit
    runpy.run_path(sys.argv[1], run_name="__main__")
"""


def test_the_example(tmp_path):
    images, labels = samples.digits()
    scores = tfl.Interpreter(samples.digits_model()).predict_batch(images)
    example = ROOT / "examples" / "dask_scoring.py"
    done = run_script(DRIVER, example, env={"DASK_TEMPORARY_DIRECTORY": str(tmp_path)})
    assert done.stdout.splitlines() == [
        "127.0.0.1",
        f"{(scores.argmax(axis=1) == labels).sum()} of {len(labels)} correct",
        f"{math.ceil(len(labels) / 50)} blocks on 2 interpreters",
    ]
