"""A kernel that stands in for XNNPACK's takes the shapes that the runtime takes, and no others."""

import pytest
from support import kernel_cases as cases
from support.case_maker import Maker
from support.comparing import assert_same_results
from support.instruction_sets import planning_for
from support.processes import LONG
from support.sweep_trials import changes

import tflite_cy as tfl


def resized(net, shape):
    try:
        net.resize_input(0, shape)
    except tfl.ShapeError:
        return None
    return net.outputs[0].shape


def uses_builtin_resize(net):
    """An older XNNPACK leaves other channels to this kernel, which rounds more coarsely."""
    return ("RESIZE_BILINEAR", "builtin") in [(step.op, step.runner) for step in net.execution_plan]


@pytest.mark.parametrize("family", cases.FROM_XNNPACK, ids=lambda family: family.__name__)
def test_every_change_of_shape(family):
    cases.require_kernel(family)
    wanted, differences = 20 if LONG else 3, []
    for seed in range(200):
        m = Maker(seed)
        case = family(m)
        with planning_for(cases.planned_lanes(family)):
            ours = tfl.Interpreter(case.model, optimize="exact")
            if not ours.optimizations:
                continue
            theirs, x = tfl.Interpreter(case.model, optimize=False), case.feeds[0][0]
            shapes = {*changes(x.shape).values(), (*x.shape[:1], 1, 1, *x.shape[3:])}
            for shape in (shape for shape in shapes if len(shape) <= 6):
                got, expected = resized(ours, shape), resized(theirs, shape)
                if got != expected:
                    differences.append((seed, x.shape, shape, got, expected))
                elif got is not None and max(shape, default=0) <= max(x.shape) + 1:
                    values = m.values(x.dtype, shape)
                    if not uses_builtin_resize(theirs):
                        assert_same_results(ours.run(values), theirs.run(values))
        if not (wanted := wanted - 1):
            break
    assert (wanted, differences) == (0, [])


def test_a_transposed_convolution_keeps_the_size_that_its_operand_fixes():
    m = Maker(0)
    g = m.graph
    weights = g.constant(m.values("float32", [2, 4, 4, 4]))
    operands = [g.constant([1, 64, 64, 2]), weights, g.input("x", shape=[1, 32, 32, 4])]
    g.op("TRANSPOSE_CONV", operands, [g.output(shape=[1, 64, 64, 2])], stride_w=2, stride_h=2)
    for options in ({}, {"optimize": False}, {"xnnpack": False}):
        net = tfl.Interpreter(m.model.build(), **options)
        for shape in ((2, 20, 40, 4), (1, 20, 40, 4), (2, 32, 32, 4)):
            with pytest.raises(tfl.ResizeError, match="TRANSPOSE_CONV"):
                net.resize_input(0, shape)
