"""The C kernels alone, between guard pages: on this CPU, and on an emulated Arm one."""

import platform
import shutil
import subprocess
import sys

import pytest
from support import instruction_sets
from support.processes import ROOT, TESTS

KERNELS = ROOT / "tflite_cy" / "_quantize"
DETECTOR = ROOT / "tflite_cy" / "_system" / "detect.c"
SOURCES = [TESTS / "native" / "quantize_check.c", DETECTOR, *sorted(KERNELS.glob("quantize*.c"))]
FLAGS = ["-std=c11", "-O2", "-ffp-contract=off", "-Wall", "-Wextra", "-Werror", f"-I{KERNELS}"]
TRAP_UNDEFINED = ["-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error"]

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the harness needs mmap")


def require(*tools):
    missing = [tool for tool in tools if shutil.which(tool) is None]
    if missing:
        pytest.skip(f"needs {' and '.join(missing)} on PATH")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build(folder, compiler, *flags):
    program = folder / "quantize_check"
    run(compiler, *FLAGS, *flags, *SOURCES, "-lm", "-o", program)
    return program


def digests(*command):
    """Map each kernel's name to its number of cases and the digest of all its results."""
    return dict(line.split(maxsplit=1) for line in run(*command).splitlines())


@pytest.fixture(scope="module")
def host_program(tmp_path_factory):
    require("cc")
    return build(tmp_path_factory.mktemp("host"), "cc", *TRAP_UNDEFINED)


@pytest.fixture(scope="module")
def host_digests(host_program):
    return digests(host_program)


def test_kernels_agree_in_bounds_and_without_undefined_behaviour(host_digests):
    instruction_sets.require(instruction_sets.SIMD.upper())
    assert host_digests == dict.fromkeys(instruction_sets.CONVERSIONS, host_digests["scalar"])


def test_arm_gives_the_same_bits_as_this_cpu(host_digests, tmp_path):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    program = build(tmp_path, "aarch64-linux-gnu-gcc", "-static")
    expected = host_digests["scalar"]
    assert digests("qemu-aarch64", program) == {"scalar": expected, "neon": expected}


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux"
)
@pytest.mark.parametrize("cpu", ["SandyBridge", "Haswell,-xsave"], ids=["no AVX2", "AVX disabled"])
def test_avx2_is_passed_over_where_it_cannot_run(host_program, host_digests, cpu):
    require("qemu-x86_64")
    assert digests("qemu-x86_64", "-cpu", cpu, host_program) == {"scalar": host_digests["scalar"]}
