"""The evidence for the guard's rules: `support/sweep.py`, on every op that can be built."""

import platform

import pytest
from support import sweep
from support.isolation import outcome_of
from support.kernel_cases import IS_OLD_RUNTIME
from support.processes import LONG
from support.sweep_cases import CASES

from tflite_cy._guard import plans, rules

pytestmark = [
    pytest.mark.sweep,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs MALLOC_PERTURB_"),
]

PARTS = 8
NEWER_OPS = {"STABLEHLO_AND", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "STABLEHLO_SHIFT_LEFT"}


@pytest.mark.timeout(3600 if LONG else 300)
@pytest.mark.parametrize("part", range(PARTS))
def test_every_trial_is_refused_or_has_one_result(part):
    names = list(CASES)[part::PARTS]
    first, second = sweep.sweep(names, "whole" if LONG else "quick")
    assert list(sweep.faults(first, second)) == []

    unbuilt = {CASES[name].op for name in set(names) - {name for name, *_ in first}}
    assert unbuilt <= (NEWER_OPS if IS_OLD_RUNTIME else set())
    for key, outcomes in first.items():
        as_declared = list(outcomes.values())[:2]
        assert any(isinstance(outcome, list) for outcome in as_declared), (key, as_declared)


def test_no_rule_lacks_a_case():
    # The operand of each is a constant or a handle, which no caller can reshape.
    exempt = {"DENSIFY", "HASHTABLE_SIZE", "READ_VARIABLE"}
    ruled = {*rules.BUILTIN, *rules.STRICT, *rules.XNNPACK, *rules.STRICT_XNNPACK}
    assert ruled - {case.op for case in CASES.values()} == exempt


def sweep_unguarded():
    plans.install_guard = lambda native: None
    data, inputs = sweep.working_model("ATAN2-0", "float32", True)
    lots = [{"ATAN2": sweep.outcomes_of(data, inputs, junk)} for junk in (0x41, 0xBD)]
    print(*sweep.faults(*lots), sep="\n")


def test_the_sweep_finds_crashes_and_stray_reads_without_the_guard():
    _, found = outcome_of(sweep_unguarded)
    assert "it died of SIG" in found
    assert "it depends on stray memory" in found
