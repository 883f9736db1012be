"""Runs the engine with each row of its table of micro-kernels, by emulation if need be."""

import ctypes
import hashlib
from contextlib import contextmanager
from functools import cache

import pytest

from support.instruction_sets import IS_X86, require, skip_for_lack_of, without
from support.processes import ROOT, TESTS, compile_c, has_simde, run_compiler
from tflite_cy._optimize.engine.native import kernels_name, use_kernels
from tflite_cy._system import cpu

ENGINE = ROOT / "tflite_cy" / "_engine"
EMULATION = TESTS / "native" / "engine_emulation.h"
# As setup.py has them, but for the level of optimization.
FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]

# Each row: the features that it needs, and those to mask so that it is chosen.
_FEATURES = {
    "avx2": ({"AVX2", "FMA"}, ["AVX-512", "AVX-VNNI"]),
    "avx_vnni": ({"AVX-VNNI", "FMA"}, ["AVX-512"]),
    "avx512_vnni": ({"AVX-512 VNNI"}, ["AVX-512 VBMI", "AMX-INT8"]),
    "avx512_vbmi": ({"AVX-512 VNNI", "AVX-512 VBMI"}, ["AMX-INT8"]),
}
ROWS = tuple(_FEATURES)
_NATIVE = {name for name, (needed, _) in _FEATURES.items() if needed <= set(cpu.features())}
# For `parametrize`: the rows, of which those that this CPU emulates have the marker.
MARKED_ROWS = [
    pytest.param(name, marks=[pytest.mark.simde] if _NATIVE and name not in _NATIVE else [])
    for name in ROWS
]


def runs_natively(name):
    """Whether this CPU has the row's instructions. The test is skipped if it can run no row."""
    if not IS_X86:
        skip_for_lack_of("x86-64")
    require("AVX2")
    require("FMA")
    return name in _NATIVE


def _library(kind, *flags):
    """Compile the kernels, unless some process has done so since their sources changed."""
    import fcntl

    sources = sorted((ENGINE / "kernels").iterdir())
    inputs = [*sources, ENGINE / "kernels.h", ENGINE.parent / "_system" / "cpu.h", EMULATION]
    digest = hashlib.sha256(repr((run_compiler("--version").stdout, FLAGS, flags)).encode())
    for path in inputs:
        digest.update(path.read_bytes())
    folder = ROOT / "build" / "test-kernels"
    folder.mkdir(parents=True, exist_ok=True)
    library = folder / f"{kind}-{digest.hexdigest()[:16]}.so"
    with open(folder / f"{kind}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            unfinished = folder / f"{kind}.part"
            c_files = [path for path in sources if path.suffix == ".c"]
            compile_c("-shared", "-fPIC", *FLAGS, *flags, *c_files, "-o", unfinished)
            unfinished.rename(library)
    return library


@cache
def native_library():
    """Give the path of a library of the kernels, compiled as they are in the package."""
    return _library("native", "-O3")


@cache
def emulated_library():
    """Give the path of a library in which every row needs only AVX2."""
    if not has_simde():
        pytest.skip("not set up for 'simde'")
    flags = "-O2", "-mavx2", "-mfma", "-Wno-psabi", f'-DTFE_EMULATION="{EMULATION}"'
    return _library("emulated", *flags)


def library_for(name):
    """Give the path of a library in which this CPU can run the row."""
    # An old compiler leaves a row out, unless it is emulated.
    if runs_natively(name) and hasattr(ctypes.CDLL(str(native_library())), f"tfe_{name}"):
        return native_library()
    return emulated_library()


@cache
def _emulated_row(name):
    # ctypes never unloads a library, so the address stays good.
    library = ctypes.CDLL(str(emulated_library()))
    return ctypes.addressof(ctypes.c_char.in_dll(library, f"tfe_{name}"))


@contextmanager
def using_kernels(name):
    """New interpreters use this row. The test is skipped if it can be neither run nor emulated."""
    is_native = runs_natively(name)
    with without(*_FEATURES[name][1]):
        # An old compiler leaves a row out of the package.
        if not is_native or kernels_name() != name:
            use_kernels(_emulated_row(name))
        try:
            assert kernels_name() == name
            yield
        finally:
            use_kernels(0)
