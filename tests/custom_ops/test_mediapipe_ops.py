"""Our kernels for MediaPipe's ops, against NumPy and XNNPACK, and on bad models and values."""

import struct
from contextlib import suppress

import numpy as np
import pytest
from support import mediapipe_ops as ops
from support import model_builder as mb
from support.comparing import outputs_of
from support.mediapipe_ops import CONVOLUTION, POOL, SAME, UNPOOL, VALID
from support.processes import LONG

import tflite_cy as tfl

SEEDS = range(400 if LONG else 25)
each_op = pytest.mark.parametrize("family", ops.FAMILIES)
both_ways = pytest.mark.parametrize("xnnpack", [None, False])


def case_of(family, seed=0, batch=1):
    return family(np.random.default_rng(seed), batch)


def check(results, expected):
    for result, other in zip(outputs_of(results), expected, strict=True):
        assert result.shape == other.shape
        np.testing.assert_allclose(result, other, rtol=1e-5, atol=2e-5)


def runners(net):
    return {step.op: step.runner for step in net.execution_plan}


@each_op
@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"xnnpack": False}], ids=str)
def test_random_nodes_agree_with_numpy(family, options):
    seen = set()
    for seed in SEEDS:
        case = case_of(family, seed, 1 + seed % 3)
        net = tfl.Interpreter(case.model(), **options)
        check(net.run(*case.fed), case.expected)
        assert net.is_static and not net.optimizations
        seen.add(runners(net)[case.op])
    is_shared = family is ops.convolution and "xnnpack" not in options
    assert seen == ({"custom", "XNNPACK"} if is_shared else {"custom"})


@each_op
@both_ways
def test_a_new_batch(family, xnnpack):
    case = case_of(family, batch=3)
    case = case._replace(constants=2 * (family is ops.convolution))
    first = case._replace(
        inputs=[x[:1] for x in case.fed] + case.inputs[len(case.fed) :],
        expected=[y[:1] for y in case.expected],
    )
    net = tfl.Interpreter(first.model(), xnnpack=xnnpack)
    for each in (case, first):
        net.resize_inputs({at: x.shape for at, x in enumerate(each.fed)})
        check(net.run(*each.fed), each.expected)


@each_op
def test_after_a_dynamic_tensor(family):
    case, model = case_of(family), mb.ModelBuilder()
    g = model.main
    x, copy = g.input(shape=case.fed[0].shape), g.tensor(shape=case.fed[0].shape)
    g.custom("Copy", [x], [copy])
    case.add_to(g, copy)
    net = tfl.Interpreter(model.build(), custom_ops={"Copy": np.copy})
    check(net.run(*case.fed), case.expected)
    assert not net.is_static


@each_op
def test_in_the_body_of_another_node(family):
    case, model = case_of(family), mb.ModelBuilder()
    g, body = model.main, model.subgraph()
    case.add_to(body)
    operands = [g.constant([True]), *(g.input(shape=x.shape) for x in case.fed)]
    results = [g.output(shape=y.shape) for y in case.expected]
    g.op("IF", operands, results, then_graph=body, else_graph=body)
    check(tfl.Interpreter(model.build()).run(*case.fed), case.expected)


@both_ways
def test_a_convolution_of_free_size_pads_as_mediapipe_does(xnnpack):
    rng, model = np.random.default_rng(0), mb.ModelBuilder()
    g, weights, bias = model.main, ops.noise(rng, 2, 3, 4, 1), ops.noise(rng, 2)
    operands = [g.input(shape=[1, -1, -1, 1]), g.constant(weights), g.constant(bias)]
    g.custom(
        CONVOLUTION, operands, [g.output(shape=[1, -1, -1, 2])], struct.pack("<3i", SAME, 2, 2)
    )
    net = tfl.Interpreter(model.build(), xnnpack=xnnpack)
    for size, trims in [((4, 6), (1, 2)), ((5, 3), (2, 3))]:
        x = ops.noise(rng, 1, *size, 1)
        check(net.run(x), [ops.convolved(x, weights, bias, (2, 2), trims)])


def test_a_convolution_whose_result_is_shorter_than_its_stride():
    """An older XNNPACK crashes on it."""
    rng = np.random.default_rng(0)
    inputs = [ops.noise(rng, 2, 1, 1, 11), ops.noise(rng, 1, 2, 3, 11), ops.noise(rng, 1)]
    expected = [ops.convolved(*inputs, (1, 3), (1, 2))]
    case = ops.Case(CONVOLUTION, struct.pack("<3i", SAME, 3, 1), inputs, expected, constants=2)
    check(tfl.Interpreter(case.model()).run(*case.fed), expected)


@each_op
@both_ways
def test_a_users_function_wins(family, xnnpack):
    case = case_of(family)._replace(constants=2 * (family is ops.convolution))
    sevens = tuple(np.full(y.shape, 7, np.float32) for y in case.expected)
    net = tfl.Interpreter(case.model(), custom_ops={case.op: lambda *_: sevens}, xnnpack=xnnpack)
    check(net.run(*case.fed), sevens)


# A pooling and its unpooling


def pair(shape, padding, size, strides=None, activation=0):
    """Give a model whose tensor "indices" joins the two, and its reference."""
    strides, model = strides or size, mb.ModelBuilder()
    g, small = model.main, ops.pooled(np.zeros(shape), padding, size, strides)[0].shape
    maxima, indices, negated = (g.tensor(name, shape=small) for name in ("a", "indices", "b"))
    options = ops.window_options(padding, size, strides, activation)
    g.custom(POOL, [g.input(shape=shape)], [maxima, indices], options)
    g.op("NEG", [maxima], [negated])
    result = g.output(shape=np.multiply(small, [1, *size, 1]).tolist())
    g.custom(UNPOOL, [negated, indices], [result], ops.window_options(VALID, size, size))

    def reference(x):
        maxima, indices = ops.pooled(x, padding, size, strides)
        return [ops.unpooled(-maxima.clip(*ops.CLAMPS[activation]), indices, size)]

    return model.build(), reference


IMAGE = ops.noise(np.random.default_rng(0), 1, 6, 8, 3)


@both_ways
def test_random_pairs_agree_with_numpy(xnnpack):
    seen = set()
    for rng in map(np.random.default_rng, SEEDS):
        x = ops.noise(rng, *ops.counts(rng, 1, 2, 1), *ops.counts(rng, 4, 12, 3))
        model, reference = pair(x.shape, int(rng.choice([SAME, VALID])), ops.counts(rng, 1, 4))
        net = tfl.Interpreter(model, xnnpack=xnnpack)
        check(net.run(x), reference(x))
        assert runners(net)[POOL] == runners(net)[UNPOOL]
        seen.add(runners(net)[POOL])
    assert seen == ({"custom"} if xnnpack is False else {"custom", "XNNPACK"})


@both_ways
@pytest.mark.parametrize("padding, size", [(SAME, (2, 2)), (VALID, (3, 2)), (SAME, (3, 4))])
def test_a_resized_pair_is_right_or_refused(xnnpack, padding, size):
    model, reference = pair(IMAGE.shape, padding, size)
    net = tfl.Interpreter(model, xnnpack=xnnpack)
    assert runners(net)[POOL] == ("custom" if xnnpack is False else "XNNPACK")
    for shape in [(2, 12, 4, 3), (1, 7, 9, 3), (1, 4, 5, 3), IMAGE.shape]:
        x = ops.noise(np.random.default_rng(1), *shape)
        try:
            net.resize_input(0, shape)
        except tfl.ShapeError as error:
            assert "under XNNPACK" in str(error)
            assert size == (3, 4) or not tfl.Library.default()._capabilities.xnnpack_checks_shapes
        else:
            check(net.run(x), reference(x))


@pytest.mark.parametrize("change", [{"strides": (1, 2)}, {"activation": 3}], ids=str)
def test_a_pooling_that_xnnpack_cannot_do_takes_its_unpooling_along(change):
    model, reference = pair(IMAGE.shape, SAME, (2, 2), **change)
    net = tfl.Interpreter(model)
    check(net.run(IMAGE), reference(IMAGE))
    assert runners(net) == {POOL: "custom", "NEG": "XNNPACK", UNPOOL: "custom"}


@pytest.mark.parametrize("uses_maxima", [False, True])
def test_a_pooling_of_which_one_result_is_used(uses_maxima):
    model, options = mb.ModelBuilder(), ops.window_options(SAME, (2, 2), (2, 2))
    g, (maxima, indices) = model.main, pool(IMAGE)
    results = [g.tensor(shape=maxima.shape) for _ in range(2)]
    g.custom(POOL, [g.input(shape=IMAGE.shape)], results, options)
    values = g.input(shape=maxima.shape)
    if uses_maxima:
        g.op("ADD", [values, results[0]], [g.output(shape=maxima.shape)])
    else:
        g.custom(UNPOOL, [values, results[1]], [g.output(shape=IMAGE.shape)], options)
    expected = 2 * maxima if uses_maxima else unpool(maxima, indices)
    check(tfl.Interpreter(model.build()).run(IMAGE, maxima), [expected])


@pytest.mark.parametrize("axis", range(4))
def test_inner_shapes_that_are_declared_too_small(axis):
    model, options = mb.ModelBuilder(), ops.window_options(SAME, (2, 2), (2, 2))
    g, x = model.main, ops.noise(np.random.default_rng(0), 9, 40, 40, 9)
    small = [1 if at == axis else length for at, length in enumerate((9, 20, 20, 9))]
    results = [g.tensor(shape=small) for _ in range(2)]
    g.custom(POOL, [g.input(shape=x.shape)], results, options)
    g.custom(UNPOOL, results, [g.output(shape=small)], options)
    check(tfl.Interpreter(model.build()).run(x), [unpool(*pool(x))])


def test_indices_that_are_kept_are_in_mediapipes_form():
    net = tfl.Interpreter(pair(IMAGE.shape, SAME, (2, 2))[0], keep=["indices"])
    net.run(IMAGE)
    check(net.tensor("indices").read(), ops.pooled(IMAGE, SAME, (2, 2), (2, 2))[1:])


class Unpooling(tfl.Delegate):
    def claims(self, node):
        return node.op == UNPOOL

    def run(self, partition, *inputs):
        named = {spec.name: x for spec, x in zip(partition.inputs, inputs, strict=True)}
        return unpool(named["b"], named["indices"])


def unpool(values, indices):
    return ops.unpooled(values, indices, (2, 2)).astype(np.float32)


def pool(x):
    return tuple(y.astype(np.float32) for y in ops.pooled(x, SAME, (2, 2), (2, 2)))


@pytest.mark.parametrize(
    "options",
    [{"custom_ops": {POOL: pool}}, {"custom_ops": {UNPOOL: unpool}}, {"delegates": [Unpooling()]}],
)
def test_the_user_may_run_half_of_a_pair(options):
    model, reference = pair(IMAGE.shape, SAME, (2, 2))
    check(tfl.Interpreter(model, **options).run(IMAGE), reference(IMAGE))


# Bad values


@pytest.mark.parametrize("index", [-1, 4, 1e30, np.inf, -np.inf, np.nan])
def test_an_index_outside_its_window_is_an_error(index):
    ones = np.ones((1, 1, 1, 1), np.float32)
    expected = [ops.unpooled(ones, ones, (2, 2))]
    case = ops.Case(UNPOOL, ops.window_options(VALID, (2, 2), (2, 2)), [ones, ones], expected)
    net = tfl.Interpreter(case.model())
    with pytest.raises(tfl.InvokeError, match="an index is outside its window"):
        net.run(ones, ones * index)
    check(net.run(ones, ones), expected)


@pytest.mark.parametrize("shift", [3e38, -3e38, 2.0**31, -(2.0**32), np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("row", [0, 1])
def test_a_place_far_outside_gives_zero_and_nan_stays(row, shift):
    case, matrix = case_of(ops.sampling)._replace(constants=0), np.eye(4, dtype=np.float32)[None]
    matrix[0, row, 3] = shift
    result = tfl.Interpreter(case.model()).run(case.inputs[0], matrix)
    np.testing.assert_array_equal(result, np.nan if np.isnan(shift) else 0)


def test_a_landmark_that_is_nan_shows_in_the_matrix():
    case = case_of(ops.region)
    options = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [0, 2, 1]}
    case.inputs[0][0, 2, 0] = np.nan
    matrix = tfl.Interpreter(case._replace(options=case.options | options).model()).run(*case.fed)
    assert np.isnan(matrix[0, :2, [0, 1, 3]]).all()


@each_op
def test_wild_values_leave_the_interpreter_sound(family):
    case, rng = case_of(family)._replace(constants=0), np.random.default_rng(0)
    net = tfl.Interpreter(case.model())
    wild = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 1e-45])
    for _ in SEEDS:
        fed = [np.where(rng.random(x.shape) < 0.2, rng.choice(wild, x.shape), x) for x in case.fed]
        with suppress(*[tfl.InvokeError] * (family is ops.unpool)):
            net.run(*fed)
    check(net.run(*case.fed), case.expected)


# Bad models


def assert_refused(model, cause):
    for xnnpack in (None, False):
        with pytest.raises(tfl.UnresolvedOpError, match=f"refuses a node: .*{cause}.*custom_ops="):
            tfl.Interpreter(model, xnnpack=xnnpack).allocate_tensors()


@each_op
def test_other_versions_types_and_operands_are_refused(family):
    case = case_of(family)
    assert_refused(case.model(version=3), "version 3")
    integers = [case.inputs[0].astype(np.int32), *case.inputs[1:]]
    assert_refused(case._replace(inputs=integers).model(), "is int32, not float32")
    assert_refused(case._replace(expected=case.expected * 2).model(), "output")
    for field, cause in [(1, "input"), (2, "output")]:
        model = mb.ModelBuilder()
        case.add_to(model.main)
        model.main.operators[0][field][0] = -1
        assert_refused(model.build(), cause)
    for is_constant in (False, True):
        model = mb.ModelBuilder()
        case.add_to(g := model.main)
        g.operators[0][2][0] = g.constant(np.float32(case.expected[0])) if is_constant else 0
        assert_refused(model.build(), "an output is a constant, or another of its operands")


@pytest.mark.parametrize(
    "family, options, cause",
    [
        (ops.region, b"\xff" * 9, "not a valid FlexBuffer"),
        (ops.region, [1], "not a map"),
        (ops.region, {"subset_idxs": []}, "must list some landmarks"),
        (ops.region, {"subset_idxs": [0, -1]}, "subset_idxs has -1"),
        (ops.region, {"subset_idxs": [2**32]}, "subset_idxs has 4294967296"),
        (ops.region, {"left_rotation_idx": "eye"}, "left_rotation_idx has 'eye'"),
        (ops.region, {"output_width": 0}, "output_width has 0"),
        (ops.region, {"scale_x": 0.0}, "scale_x has 0"),
        (ops.region, {"target_rotation_radians": np.nan}, "radians has nan"),
        (ops.sampling, None, "output_height has None"),
        (ops.sampling, {"output_height": 99}, "but its output is"),
        (ops.convolution, None, "have 0 bytes"),
        (ops.convolution, bytes(4000), "have 4000 bytes"),
        (ops.convolution, struct.pack("<3i", 0, 1, 1), "neither SAME nor VALID"),
        (ops.convolution, struct.pack("<3i", SAME, 0, 1), "strides must be"),
        (ops.convolution, struct.pack("<3i", VALID, 99, 99), "cannot give"),
        (ops.pool, bytes(23), "have 23 bytes"),
        (ops.pool, ops.window_options(SAME, (2, 2**31 - 1), (2, 2)), "from 1 to 1024"),
        (ops.pool, ops.window_options(SAME, (2, 2), (-2, 2)), "from 1 to 1024"),
        (ops.pool, ops.window_options(SAME, (2, 2), (2, 2), 4), "activation"),
        (ops.unpool, ops.window_options(SAME, (2, 2), (3, 3)), "strides differ"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_bad_options_are_refused(family, options, cause):
    case = case_of(family)
    options = case.options | options if isinstance(options, dict) else options
    assert_refused(case._replace(options=options).model(), cause)


@pytest.mark.parametrize("name", ["left_rotation_idx", "right_rotation_idx", "subset_idxs"])
def test_a_landmark_past_the_last_is_refused(name):
    case = case_of(ops.region)
    count = case.inputs[0].shape[1]
    options = case.options | {name: [0, count] if name == "subset_idxs" else count}
    with pytest.raises(tfl.AllocationError, match="a landmark that the input does not have"):
        tfl.Interpreter(case._replace(options=options).model()).allocate_tensors()


def test_a_huge_output_is_refused():
    size = {"output_height": 2**31 - 1, "output_width": 2**31 - 1}
    case = case_of(ops.sampling)._replace(options=size, expected=[np.zeros(())])
    with pytest.raises(tfl.AllocationError, match="too large"):
        tfl.Interpreter(case.model()).allocate_tensors()


@each_op
@both_ways
def test_an_operand_of_another_shape_is_refused(family, xnnpack):
    case = case_of(family)._replace(constants=2 * (family is ops.convolution))
    for at, x in enumerate(case.inputs):
        shapes = [(), (2, *x.shape)]
        if at or family not in (ops.sampling, ops.pool):
            shapes += [(*x.shape[:-1], 0), (*x.shape[:-1], x.shape[-1] + 2)]
        for shape in shapes:
            inputs = [*case.inputs[:at], np.ones(shape, np.float32), *case.inputs[at + 1 :]]
            with pytest.raises(tfl.AllocationError, match=case.op):
                tfl.Interpreter(case._replace(inputs=inputs).model(), xnnpack=xnnpack).invoke()


@each_op
def test_an_output_that_a_later_node_shrinks_is_not_written(family):
    case, model = case_of(family), mb.ModelBuilder()
    results = case.add_to(g := model.main)
    g.op("NEG", [g.input(shape=[1])], results[-1:])
    with pytest.raises(tfl.InvokeError, match=f"{case.op}: an operand is not ready"):
        tfl.Interpreter(model.build(), xnnpack=False).invoke()
