"""Runs a test in a process of its own, so that a crash or a hang fails that test alone.

One prepared subprocess forks a child for each test, which is far quicker than starting Python.
"""

import atexit
import faulthandler
import functools
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import tflite_cy
from support.processes import LONG, PACKAGE_PARENT, TESTS

# Only a hang should reach this, however busy the machine is.
PATIENCE = 280 if LONG else 120


def isolated(test):
    """Insist that `test` passes, prints nothing and lets Python exit. Its arguments must pickle."""

    @functools.wraps(test)
    def in_own_process(**arguments):
        status, output = outcome_of(test, **arguments)
        assert (status, output) == (0, ""), f"{describe(status)}\n{output}"

    return in_own_process


def outcome_of(function, **arguments):
    """Give the exit status and the output of a module-level function."""
    server = _server()
    with tempfile.NamedTemporaryFile() as output:
        source = sys.modules[function.__module__].__file__
        request = Path(source), function.__name__, pickle.dumps(arguments), output.name
        try:
            pickle.dump(request, server.stdin)
            server.stdin.flush()
            status = int(server.stdout.readline())
        except BaseException:
            # A late answer would be taken for the next test's.
            _server.cache_clear()
            raise
        return status, Path(output.name).read_text(errors="replace")


def describe(status):
    if status == -signal.SIGALRM:
        return "it hung"
    return f"it died of {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"


def fork():
    """As `os.fork`, but a child that hangs is ended."""
    pid = os.fork()
    if pid == 0:
        signal.alarm(PATIENCE // 2)
    return pid


def wait_for(pid):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status == 0, f"in the forked child, {describe(status)}"


@functools.cache
def _server():
    paths = os.pathsep.join(map(str, [PACKAGE_PARENT, TESTS]))
    server = subprocess.Popen(
        [sys.executable, "-c", "from support import isolation; isolation._serve()"],
        env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    atexit.register(server.communicate)
    return server


def _serve():
    import gc
    import warnings

    # Python itself warns of any fork in a process that has threads.
    warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
    tflite_cy.Library.default()
    importlib.import_module("tflite_cy._interpreter.interpreter")
    while sys.stdin.buffer.peek(1):
        source, name, arguments, output = pickle.load(sys.stdin.buffer)
        if str(source.parent) not in sys.path:
            sys.path.append(str(source.parent))
        function = getattr(importlib.import_module(source.stem), name)
        # Collections in the child then skip pytest and NumPy.
        gc.freeze()
        pid = os.fork()
        if pid == 0:
            _run(getattr(function, "__wrapped__", function), pickle.loads(arguments), output)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _run(function, arguments, output):
    with open(output, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(PATIENCE)
    try:
        function(**arguments)
    except SystemExit:
        raise
    except BaseException:
        traceback.print_exc()
        sys.exit(1)
    sys.exit(0)
