"""A kernel that stands in for XNNPACK's takes the shapes that the runtime takes, and no others."""

import pytest
from support import kernel_cases as cases
from support.case_maker import SAME, VALID, Maker
from support.comparing import assert_same_results, kernels_have_run
from support.instruction_sets import planning_for
from support.processes import LONG
from support.sweep_trials import changes

import tflite_cy as tfl


def resized(net, shape):
    try:
        net.resize_input(0, shape)
    except tfl.ShapeError:
        return None
    # An older runtime lets a negative side pass beside a side of 0. Our kernels refuse it.
    result = net.outputs[0].shape
    return None if cases.IS_OLD_RUNTIME and min(result, default=0) < 0 else result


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


@pytest.mark.parametrize("padding", [SAME, VALID])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_an_input_a_little_smaller_than_the_filter_gives_an_empty_result(stride, padding):
    m, shape = Maker(0), (1, 90, 90, 3)
    operands = [m.free_input("float32", shape, [1, 2])]
    operands += [m.graph.constant(m.values("float32", s)) for s in ([1, 7, 7, 3], 1)]
    y = m.graph.output(shape=[1, 1, 1, 1])
    m.graph.op("CONV_2D", operands, [y], padding=padding, stride_h=stride, stride_w=stride)
    with planning_for(8):
        ours, theirs = (tfl.Interpreter(m.model.build(), optimize=way) for way in ("exact", False))
        assert ours.optimizations == (tfl.Optimization("thin_convolution", (0,)),)
        sizes = [size for n in range(8) for size in ((n, 30), (30, n), (n, 6), (n, n))]
        for small in [(1, *size, 3) for size in sizes] + [shape]:
            expected = resized(theirs, small)
            assert resized(ours, small) == expected, small
            if expected is not None:
                values = m.values("float32", small)
                assert_same_results(ours.run(values), theirs.run(values))
        assert kernels_have_run(ours)
        assert (0 in resized(ours, (1, 6, 30, 3))) == (padding == VALID)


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
