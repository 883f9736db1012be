"""XNNPACK keeps tables from one shape to the next. A result must not depend on earlier shapes."""

import numpy as np
import pytest
from support.isolation import isolated
from support.sweep_cases import CASES
from support.sweep_models import attempt, build, usual_values, values_of, working_recipe
from support.sweep_trials import changes

import tflite_cy as tfl
from tflite_cy._guard import rules


def is_same(first, second):
    if isinstance(first, str) or isinstance(second, str):
        return isinstance(first, str) and isinstance(second, str)
    return all(np.array_equal(*pair, equal_nan=True) for pair in zip(first, second, strict=True))


def faults_of(recipe):
    """Give the first input each other length on each axis, right after a run as declared."""
    builder, inputs, _ = build(recipe)
    model, usual = tfl.Model(builder.build()), usual_values(inputs)
    for name, shape in changes(usual[0].shape).items():
        if isinstance(name, tuple) and name[1] in ("1", "less", "more"):
            used, new = (tfl.Interpreter(model, optimize=False) for _ in range(2))
            values = [values_of(*inputs[0], shape), *usual[1:]]
            first = attempt(used, usual, 0)
            if not is_same(attempt(used, values, 0), attempt(new, values, 0)):
                yield shape
            elif not used.model.is_stateful and not is_same(attempt(used, usual, 0), first):
                yield shape, "and back"


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@isolated
def test_a_used_interpreter_gives_what_a_new_one_does(dtype):
    recipes = {
        name: working_recipe(case, dtype, True)
        for name, case in CASES.items()
        if case.op in rules.XNNPACK and case.op != "ASSIGN_VARIABLE"
    }
    faults = {name: list(faults_of(recipe)) for name, recipe in recipes.items() if recipe}
    assert len(faults) > 50
    assert not (wrong := {name: shapes for name, shapes in faults.items() if shapes}), wrong
