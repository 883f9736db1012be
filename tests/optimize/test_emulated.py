"""The kernels on other CPUs, under qemu, against those CPUs' builds of the runtime."""

import os
import subprocess
from collections import Counter

import numpy as np
import pytest
from support import kernel_cases as cases
from support.case_maker import Maker
from support.comparing import assert_same_results, outputs_of
from support.processes import LONG, ROOT, TESTS

import tflite_cy as tfl

pytestmark = pytest.mark.arm_runtime

KERNELS = ROOT / "tflite_cy" / "_optimize" / "nodes"
DETECTOR = ROOT / "tflite_cy" / "_system" / "detect.c"
FLAGS = ["-std=c11", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
SEEDS = 100 if LONG else 10


def check(folder, compiler, emulator, library, loops, absent):
    sources = [TESTS / "native" / "kernels_check.c", DETECTOR, *sorted(KERNELS.glob("*.c"))]
    flags = [*FLAGS, "-Wall", "-Wextra", "-Werror", f"-I{KERNELS}", "-o", folder / "check"]
    subprocess.run([compiler, *sources, *flags, "-lm", "-ldl"], check=True)

    jobs, lines = [], []
    for family in cases.FAMILIES:
        for seed in range(SEEDS):
            case, name = family(Maker(seed)), f"{family.__name__}-{seed}"
            (folder / name).write_bytes(case.model)
            (folder / f"{name}.inputs").write_bytes(b"".join(x.tobytes() for x in case.feeds[0]))
            net = tfl.Interpreter(case.model, optimize=False)
            results = outputs_of(net.run(*case.feeds[0]))
            node = net.model._layout.subgraphs[0].operators[-1]
            settings = (*case.settings, 0, 0, 0)[:4]
            xnnpack, lanes = int(family in cases.FROM_XNNPACK), cases.planned_lanes(family)
            words = name, node.name, node.index, xnnpack, lanes, *settings
            lines.append(" ".join(map(str, words)))
            jobs.append((family, name, results))
    command = [*emulator, "./check", library]
    done = subprocess.run(
        command, input="\n".join(lines), cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, (lines[len(done.stdout.split()) :][:1], done.stderr)

    ran = Counter()
    for (family, name, forms), word in zip(jobs, done.stdout.split(), strict=True):
        assert word in (loops, "-")
        ran[family] += word == loops
        sides = []
        for side in ("ours", "theirs"):
            with open(folder / f"{name}.{side}", "rb") as file:
                sides.append([np.fromfile(file, y.dtype, y.size).reshape(y.shape) for y in forms])
        try:
            if word == loops:
                assert_same_results(*sides, family is cases.detection)
        except AssertionError as error:
            raise AssertionError(name) from error
    assert {family for family in cases.FAMILIES if not ran[family]} == set(absent)


def test_neon(tmp_path):
    # The runtime crashes if /proc/cpuinfo describes another kind of CPU. qemu looks here first.
    root = tmp_path / "root"
    (root / "proc").mkdir(parents=True)
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    core = "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\n"
    cores = (f"processor\t: {n}\n{core}CPU revision\t: 1\n\n" for n in range(os.cpu_count()))
    (root / "proc" / "cpuinfo").write_text("".join(cores))
    emulator = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", root]
    library = os.environ["TFLITE_CY_ARM_LIBRARY"]
    check(
        tmp_path,
        "aarch64-linux-gnu-gcc",
        emulator,
        library,
        "neon",
        cases.NEEDS_X86,
    )


def test_an_x86_cpu_without_avx512_runs_none_of_it(tmp_path):
    emulator = ["qemu-x86_64", "-cpu", "Haswell"]
    check(tmp_path, "cc", emulator, tfl.Library.default().path, "avx2", [])
