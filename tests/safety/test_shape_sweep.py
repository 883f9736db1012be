"""The evidence for the guard's rules and hazards: `support/sweep.py`, on every op."""

import platform

import pytest
from support import sweep
from support.isolation import outcome_of
from support.kernel_cases import IS_OLD_RUNTIME
from support.processes import LONG
from support.sweep_cases import CASES
from support.sweep_models import working_recipe
from support.sweep_trials import KINDS

from tflite_cy._guard import plans, rules
from tflite_cy._session import build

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
    extent, kinds = ("whole", KINDS) if LONG else ("quick", ["shapes", "indices"])
    first, second = sweep.sweep(names, extent, kinds)
    assert list(sweep.faults(first, second)) == []

    unbuilt = {CASES[name].op for name in set(names) - {name for name, *_ in first}}
    assert unbuilt <= (NEWER_OPS if IS_OLD_RUNTIME else set())
    for key, outcomes in first.items():
        as_declared = [outcome for (label, *_), outcome in outcomes.items() if label == sweep.USUAL]
        assert any(isinstance(outcome, list) for outcome in as_declared), (key, as_declared)


def test_no_rule_lacks_a_case():
    # The operand of each is a constant or a handle, which no caller can reshape.
    exempt = {"DENSIFY", "HASHTABLE_SIZE", "READ_VARIABLE"}
    ruled = {*rules.BUILTIN, *rules.STRICT, *rules.XNNPACK, *rules.STRICT_XNNPACK}
    assert ruled - {case.op for case in CASES.values()} == exempt


def sweep_unguarded(name, dtype, kind):
    plans.install_guard = build.guard_hazards = lambda native: None
    recipe = working_recipe(CASES[name], dtype, True)
    lots = [{name: sweep.outcomes_of(recipe, [kind], junk)} for junk in (0x41, 0xBD)]
    print(*sweep.faults(*lots), sep="\n")


@pytest.mark.parametrize(
    ("name", "dtype", "kind", "faults"),
    [
        ("ATAN2-0", "float32", "shapes", ["it died of SIG", "it depends on stray memory"]),
        ("STRIDED_SLICE-2", "float32", "indices", ["it depends on stray memory"]),
        ("LESS-0", "int8", "scales", ["it died of SIGABRT"]),
    ],
)
def test_the_sweep_finds_crashes_and_stray_reads_without_the_guard(name, dtype, kind, faults):
    _, found = outcome_of(sweep_unguarded, name=name, dtype=dtype, kind=kind)
    assert [fault for fault in faults if fault not in found] == []
