"""No library is loaded from under the current directory unless the caller names it."""

import os
import shlex
import subprocess

import pytest
from support import toy_models as toy
from support.processes import compile_shared, python, run_script

import tflite_cy as tfl

NAMES = [
    "_pywrap_tensorflow_internal.so",
    "libneuralnetworks.so",
    "libtensorflowlite_c.so",
    "libtensorflow-lite.so",
    "liblitert-lm.so",
    "libpthread.so.0",
    "libdl.so.2",
    "librt.so.1",
]
LOADED = 42
FOLDERS = [".", "third_party/swiftshader", "python", "litert_lm", "pymicro_wakeword/lib"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a Flex model, and under many names a library that ends any process that loads it."""
    root = tmp_path_factory.mktemp("downloads")
    (root / "decoy.c").write_text(
        "#include <unistd.h>\n"
        f"__attribute__((constructor)) static void announce(void) {{ _exit({LOADED}); }}"
    )
    decoy = compile_shared(root / "decoy.c", root / "decoy.so")
    for place in FOLDERS:
        (root / place).mkdir(parents=True, exist_ok=True)
        for name in NAMES:
            (root / place / name).symlink_to(decoy)
    (root / "flex.tflite").write_bytes(toy.custom_op("FlexAbs"))
    return root


def test_a_flex_model_runs_or_is_refused_without_a_search(folder):
    script = """
        import tflite_cy as tfl

        class Abs(tfl.Delegate):
            def claims(self, node):
                return node.op == "FlexAbs"

            def run(self, partition, x):
                return abs(x)

        x = [[-1, 2, -3]] * 2
        for options in ({"custom_ops": {"FlexAbs": abs}}, {"delegates": [Abs()]}):
            print(tfl.Interpreter("flex.tflite", **options).run(x).sum())
        try:
            tfl.Interpreter("flex.tflite").run(x)
        except tfl.UnresolvedOpError as error:
            print(*error.ops)
    """
    assert run_script(script, cwd=folder).stdout.split() == ["12.0", "12.0", "FlexAbs"]


def test_inspect_loads_nothing(folder):
    done = python("-m", "tflite_cy", "inspect", "flex.tflite", cwd=folder)
    assert "FlexAbs" in done.stdout and done.returncode != LOADED


def test_discovery_loads_nothing(folder):
    script = """
        import sys
        import tflite_cy as tfl
        from tflite_cy._library import discovery

        default = tfl.Library.default
        sys.path[:] = [""]
        print(*[place.path for place in discovery.candidates()][:2])
        try:
            default()
        except tfl.LibraryError:
            pass
    """
    assert run_script(script, cwd=folder, env={"TFLITE_CY_LIBRARY": ""}).stdout == "None None\n"


@pytest.mark.default_runtime
def test_a_plain_dlopen_does_load_a_decoy(folder, tmp_path):
    # Some builds of Python link these dependencies themselves, so a C program shows it.
    (tmp_path / "open.c").write_text(
        "#include <dlfcn.h>\nint main(int n, char **v) { return !dlopen(v[1], RTLD_LAZY); }"
    )
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, "open.c", "-o", "open", "-ldl"], cwd=tmp_path, check=True)
    command = [tmp_path / "open", tfl.Library.default().path]
    assert subprocess.run(command, cwd=folder, env={}).returncode == LOADED
