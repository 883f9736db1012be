"""Each kernel against the runtime's own, on seeded random nodes and with each instruction set."""

import numpy as np
import pytest
from support import kernel_cases as cases
from support.case_maker import Maker
from support.comparing import assert_same_results, kernels_have_run
from support.instruction_sets import IS_X86, LOOPS, planning_for, using_loops, without
from support.processes import LONG

import tflite_cy as tfl

pytestmark = pytest.mark.usefixtures("without_engine")
SEEDS = 1000 if LONG else 40
each_set = pytest.mark.parametrize("instruction_set", LOOPS, indirect=True)


@pytest.fixture
def instruction_set(request):
    family = request.node.callspec.params.get("family")
    cases.require_kernel(family)
    with using_loops(request.param), planning_for(cases.planned_lanes(family)):
        yield request.param


@pytest.mark.parametrize(
    ("family", "instruction_set"),
    [(family, name) for family in cases.FAMILIES for name in LOOPS],
    indirect=["instruction_set"],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_kernel_gives_what_the_runtime_gives(family, instruction_set):
    xnnpack, taken = family in cases.FROM_XNNPACK, 0
    for seed in range(SEEDS):
        case = family(Maker(seed))
        ours = tfl.Interpreter(case.model, xnnpack=xnnpack, optimize="exact")
        names = [found.name for found in ours.optimizations]
        assert names in ([], [cases.FAMILIES[family]])
        if not names:
            continue
        theirs = tfl.Interpreter(case.model, xnnpack=xnnpack, optimize=False)
        for call, feed in enumerate(case.feeds):
            if call and ours.model.is_stateful and feed[0].shape != ours.inputs[0].shape:
                ours.reset(), theirs.reset()
            try:
                expected = theirs.run(*feed)
                assert_same_results(ours.run(*feed), expected, family is cases.detection)
                assert ours.is_static == theirs.is_static
            except Exception as error:
                raise AssertionError(f"seed {seed}, call {call}") from error
        taken += kernels_have_run(ours)
    assert taken >= SEEDS // 4


@pytest.mark.parametrize(
    "family", [cases.int8_matmul, cases.softmax_8bit] if IS_X86 else cases.NEEDS_X86
)
def test_a_kernel_is_left_out_without_its_instructions(family):
    with without("AVX2"), planning_for(0 if IS_X86 else cases.planned_lanes(family)):
        for seed in range(SEEDS):
            assert tfl.Interpreter(family(Maker(seed)).model).optimizations == ()


@pytest.mark.second_runtime
def test_a_node_that_the_runtime_refuses_stays_refused(second_library):
    model = cases.int16_by_int8_matmul(Maker(0)).model
    with pytest.raises(tfl.AllocationError, match="BATCH_MATMUL"):
        tfl.Interpreter(model, library=second_library).invoke()


@each_set
def test_powers_are_right_to_the_last_place_at_every_size(instruction_set):
    taken = 0
    for seed in range(SEEDS):
        case = cases.power(Maker(seed))
        nets = [tfl.Interpreter(case.model, optimize=level) for level in (None, False)]
        ours, theirs = (net.run(*case.feeds[1]) for net in nets)
        np.testing.assert_allclose(ours, theirs, rtol=2e-7, atol=2e-38)
        taken += kernels_have_run(nets[0])
    assert taken >= SEEDS // 4


@each_set
def test_a_quiet_bin_beside_a_loud_tone_keeps_its_precision(instruction_set):
    m = Maker(0)
    operands = [m.graph.input("", shape=[1, 1024]), m.graph.constant([1, 1024])]
    m.graph.op("RFFT2D", operands, [m.graph.output("", "complex64", [1, 513])])
    tone = np.sin(np.arange(1024) * 2 * np.pi * 50 / 1024).astype(np.float32)[None]
    tone += np.float32(1e-6) * m.values("float32", tone.shape)
    net = tfl.Interpreter(m.model.build())
    assert net.optimizations == (tfl.Optimization("fft", (0,)),)
    np.testing.assert_allclose(net.run(tone), np.fft.rfft(tone.astype(float)), rtol=1e-6)
    assert kernels_have_run(net)


@each_set
@pytest.mark.parametrize("family", [cases.lstm, cases.thin_convolution, cases.fft])
def test_a_nan_reaches_the_same_outputs(family, instruction_set):
    taken = 0
    for seed in range(10):
        m = Maker(seed)
        case = family(m)
        (values,) = case.feeds[0]
        values.flat[0] = np.nan
        ours, theirs = (tfl.Interpreter(case.model, optimize=level) for level in (None, False))
        lost, expected = np.isnan(ours.run(values)), np.isnan(theirs.run(values))
        # A clamp, or an older runtime's activation, may turn a NaN into a number. Ours never do.
        assert (lost >= expected).all()
        assert family is not cases.fft or (lost == expected).all()
        assert not lost.all() or family in (cases.lstm, cases.fft)
        taken += kernels_have_run(ours)
    assert taken
