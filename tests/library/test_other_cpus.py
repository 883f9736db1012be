"""This Python on x86-64 CPUs that lack what the default runtime needs, under qemu."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import PACKAGE_PARENT

import tflite_cy as tfl

pytestmark = [pytest.mark.arm_runtime, pytest.mark.second_runtime]

CLASSIFY = """
import tflite_cy as tfl
from tflite_cy import samples

images, labels = samples.digits()
net = tfl.Interpreter(samples.digits_model())
assert (net.predict_batch(images).argmax(axis=1) == labels).mean() > 0.95
print(tfl.Library.default().version)
"""


def emulate(cpu, *arguments, site=None, library=""):
    paths = os.pathsep.join(str(path) for path in (PACKAGE_PARENT, site) if path)
    return subprocess.run(
        ["qemu-x86_64", "-cpu", cpu, sys.executable, *arguments],
        env={**os.environ, "PYTHONPATH": paths, "TFLITE_CY_LIBRARY": library},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize(
    ("cpu", "version"),
    [("SandyBridge", "2.23.0"), ("Haswell,-aes", "2.17.1"), ("Nehalem", "2.17.1")],
)
def test_each_cpu_gets_a_runtime_that_it_can_run(cpu, version, second_library):
    done = emulate(cpu, "-c", CLASSIFY, site=Path(second_library).parents[2])
    assert done.stdout == f"{version}\n", done.stderr


def test_doctor_explains_the_choice(second_library):
    words = "-m", "tflite_cy", "doctor", "--json"
    report = json.loads(emulate("Nehalem", *words, site=Path(second_library).parents[2]).stdout)
    assert report["library"]["origin"] == "the pymicro-wakeword wheel"
    assert report["tried"][0]["problem"].endswith("needs a CPU with AES, PCLMUL, AVX")


def test_with_no_other_runtime_the_error_names_the_feature_and_the_command():
    script = "import sys; sys.modules['pymicro_wakeword'] = None" + CLASSIFY
    error = emulate("Haswell,-aes", "-c", script).stderr.splitlines()[-1]
    assert "LibraryError" in error
    assert "needs a CPU with AES;" in error and "pip install pymicro-wakeword" in error


def test_the_default_runtime_is_checked_when_it_is_named_too(tmp_path):
    (tmp_path / "link.so").symlink_to(tfl.Library.default().path)
    done = emulate("Haswell,-pclmulqdq", "-c", CLASSIFY, library=str(tmp_path / "link.so"))
    assert done.returncode == 1 and "needs a CPU with PCLMUL" in done.stderr
