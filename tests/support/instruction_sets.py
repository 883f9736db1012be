"""Runs our kernels as another CPU would, and skips by name what this CPU cannot run."""

import platform
from contextlib import contextmanager

import pytest

from tflite_cy._optimize.nodes import host
from tflite_cy._system import cpu

IS_X86 = platform.machine() in ("x86_64", "AMD64")
# The only skips that CI allows start with this. No install could mend them.
NOT_RUN_HERE = "not run here: needs "

# Each set of the optimizer's loops: the feature that it needs, and those to mask so that it runs.
LOOPS = {"portable": (None, ["AVX2", "NEON"])}
if IS_X86:
    LOOPS |= {"avx2": ("AVX2", ["AVX-512"]), "avx512": ("AVX-512", [])}
else:
    LOOPS |= {"neon": ("NEON", [])}
# Likewise for quantization and frames.
SIMD = "avx2" if IS_X86 else "neon"
CONVERSIONS = {"scalar": LOOPS["portable"], SIMD: LOOPS[SIMD]}


def skip_for_lack_of(what):
    pytest.skip(NOT_RUN_HERE + what)


def require(feature):
    if feature and feature not in cpu.features():
        skip_for_lack_of(feature)


@contextmanager
def without(*features):
    cpu.mask(features)
    try:
        yield
    finally:
        cpu.mask()


@contextmanager
def planning_for(lanes):
    """New interpreters choose nodes as for vectors of so many floats."""
    host.plan_for_lanes(lanes)
    try:
        yield
    finally:
        host.plan_for_lanes(0)


@contextmanager
def using_loops(name):
    """New interpreters use these loops. The test is skipped if this CPU cannot."""
    needed, masked = LOOPS[name]
    require(needed)
    with without(*masked):
        assert host.instruction_set() == name
        yield


@contextmanager
def using_conversions(name):
    """Quantization and frames use these loops. The test is skipped if this CPU cannot."""
    from tflite_cy._quantize.functions import kernel_in_use

    needed, masked = CONVERSIONS[name]
    require(needed)
    with without(*masked):
        assert kernel_in_use() == name
        yield
