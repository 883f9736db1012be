"""An integer BATCH_MATMUL gives what its tensors mean, wherever they have several scales."""

import itertools

import numpy as np
import pytest
from support.model_builder import ModelBuilder

import tflite_cy as tfl
from tflite_cy import compat
from tflite_cy._rewrite.repairs import repaired

OPTIONS = [{}, {"optimize": False}, {"xnnpack": False}, {"keep": True}]
TYPES = [("int16", "int8"), ("int16", "int16"), ("int8", "int8")]
BATCHES = [((), ()), ((3,), ()), ((3,), (1,)), ((3,), (3,)), ((2, 1), (3,)), ((2, 2, 3), (2, 1))]


def quantized(rng, dtype, shape, axis, zero_point=0, spread=4):
    """Give random integers, their quantization and what they mean."""
    most = np.iinfo(dtype).max
    values = rng.integers(-most, most, shape, dtype)
    count, axis = (1, 0) if axis is None else (shape[axis], axis % len(shape))
    scales = np.float32(rng.uniform(1, spread, count) / most)
    reals = (np.float64(values) - zero_point) * along(scales, axis, len(shape))
    return values, {"scale": scales, "axis": axis, "zero_point": zero_point}, reals


def along(scales, axis, rank):
    return scales.reshape(-1, *[1] * (rank - 1 - axis))


def product(types, axes, batches=((), ()), adj=(0, 0), varies=False, **weights):
    """Give a model, its inputs and its results before rounding. `axes` are of its three tensors."""
    rng, model = np.random.default_rng(0), ModelBuilder()
    graph, zero = model.main, 5 if types[0] == "int8" else 0
    shapes = batches[0] + (5, 33)[:: 1 - 2 * adj[0]], batches[1] + (33, 18)[:: 1 - 2 * adj[1]]
    x, x_form, a = quantized(rng, types[0], shapes[0], axes[0], zero)
    w, w_form, b = quantized(rng, types[1], shapes[1], axes[1], **weights)
    reals = (a.swapaxes(-1, -2) if adj[0] else a) @ (b.swapaxes(-1, -2) if adj[1] else b)
    _, y_form, _ = quantized(rng, types[0], reals.shape, axes[2], -zero, spread=1.2)
    y_form["scale"] *= np.float32(0.7 * np.abs(reals).max())  # A few results saturate.
    left = graph.input("x", types[0], x.shape, **x_form)
    right = graph.input("w", w.dtype, w.shape, **w_form) if varies else graph.constant(w, **w_form)
    y = graph.output("y", types[0], reals.shape, **y_form)
    graph.op("BATCH_MATMUL", [left, right], [y], adj_x=adj[0], adj_y=adj[1])
    steps = reals / along(y_form["scale"], y_form["axis"], reals.ndim) - zero
    limits = np.iinfo(types[0])
    return model.build(), (x, w)[: 1 + varies], np.clip(steps, limits.min, limits.max)


def assert_rounded(result, expected, note=""):
    """The error of float32 sums may tip a value that is very near a half."""
    np.testing.assert_allclose(result, expected, rtol=0, atol=0.52, err_msg=note)


def check(data, inputs, expected):
    for options in OPTIONS:
        assert_rounded(tfl.Interpreter(data, **options).run(*inputs), expected, str(options))


@pytest.mark.parametrize("batches", BATCHES, ids=str)
@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_a_scale_for_each_column(types, batches):
    for adj_x, adj_y, varies in itertools.product((0, 1), repeat=3):
        check(*product(types, (None, -1 - adj_y, None), batches, (adj_x, adj_y), varies))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("tensor", range(3), ids=["left", "right", "result"])
@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_scales_along_any_axis_of_any_tensor(types, tensor, axis):
    axes = [axis if at == tensor else None for at in range(3)]
    for adj_y, varies in itertools.product((0, 1), repeat=2):
        check(*product(types, axes, ((3,), (3,)), (0, adj_y), varies))


@pytest.mark.parametrize("weights", [{"zero_point": 9}, {"spread": 1}], ids=["offset", "equal"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_weights_with_a_zero_point_or_equal_scales(dtype, weights):
    for varies in (False, True):
        check(*product((dtype, "int8"), (None, 1, None), varies=varies, **weights))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_resize(options):
    data, (x,), expected = product(TYPES[0], (None, 1, None), ((3,), ()), adj=(1, 0))
    net = tfl.Interpreter(data, **options)
    net.resize_input("x", x[:2].shape)
    assert_rounded(net.run(x[:2]), expected[:2])


def test_compat_is_repaired_too():
    data, (x,), expected = product(TYPES[0], (None, 1, None))
    net = compat.Interpreter(model_content=data)
    net.allocate_tensors()
    net.set_tensor(net.get_input_details()[0]["index"], x)
    net.invoke()
    assert_rounded(net.get_tensor(net.get_output_details()[0]["index"]), expected)


def repairs_of(net):
    return repaired(net.model._program, net._session.builder.library)[1]


def test_only_a_node_with_several_scales_is_repaired():
    for axis, expected in (1, [(0, 0, "BATCH_MATMUL")]), (None, []):
        net = tfl.Interpreter(product(TYPES[2], (None, axis, None))[0])
        assert [repair[:3] for repair in repairs_of(net)] == expected


def product_then_arg_max():
    """The repair adds tensors, and nodes before the ARG_MAX."""
    model = ModelBuilder()
    graph = model.main
    x = graph.input("x", "int8", [2, 2], scale=1)
    weights = graph.constant(np.int8([[1, 2], [3, -4]]), name="weights", scale=[1, 2], axis=1)
    y = graph.tensor("y", "int8", [2, 2], scale=1)
    graph.op("BATCH_MATMUL", [x, weights], [y])
    graph.op("ARG_MAX", [y, graph.constant(1)], [graph.output("best", "int32", [2])])
    return model.build()


def test_the_tensors_and_activations_are_the_models_own():
    net = tfl.Interpreter(product_then_arg_max(), keep=True)
    assert len(net._session.builder.program.layout.subgraphs[0].tensors) > len(net.tensors) == 5
    net.run(np.eye(2, dtype=np.int8))
    found = [(tensor.name, tensor.read().tolist()) for tensor in net.activations]
    assert found == [("y", [[1, 4], [3, -8]]), ("best", [1, 0])]
    assert net.tensors["weights"].read().tolist() == [[1, 2], [3, -4]]


def test_the_plan_and_the_profile_keep_the_models_numbers():
    net = tfl.Interpreter(product_then_arg_max(), profile=True)
    assert net._session.builder.program.layout.subgraphs[0].operators[1].name != "ARG_MAX"
    net.invoke()
    assert [step[:2] for step in net.execution_plan] == [(0, "BATCH_MATMUL"), (1, "ARG_MAX")]
    assert [time.node for time in net.profile() if time.op == "ARG_MAX"] == [1]
    assert tfl.Optimization("arg_max", (1,)) in net.optimizations


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_weights_that_a_repaired_hybrid_node_shares(options):
    model, values = ModelBuilder(), np.array([[1, 2], [3, 4]], np.int8)
    graph, reals = model.main, values * [[1], [2]]
    weights = graph.constant(values, scale=[1, 2], axis=0)
    for dtype, form in ("float32", {}), ("int16", {"scale": 1}), ("int8", {"scale": 1}):
        x, y = graph.input("", dtype, [2, 2], **form), graph.output("", dtype, [2, 2], **form)
        graph.op("BATCH_MATMUL", [x, weights], [y])
    net = tfl.Interpreter(model.build(), **options)
    assert [repair.node for repair in repairs_of(net)] == [0, 1, 2]
    results = net.run(np.float32(values), np.int16(values), values)
    np.testing.assert_array_equal(list(results), [values @ reals] * 3)


@pytest.mark.parametrize(
    ("dtype", "form", "cause"),
    [
        ("int16", {}, "has no scale"),
        ("int16", {"scale": np.inf}, "has a scale that is not finite"),
        ("int16", {"scale": 1, "zero_point": 3}, "is int16 with a zero point"),
        ("uint8", {"scale": 1}, "is uint8"),
    ],
)
def test_a_product_with_no_clear_meaning_is_refused(dtype, form, cause):
    model = ModelBuilder()
    x = model.main.input("x", dtype, [2, 2], **form)
    weights = model.main.constant(np.ones((2, 2), np.int8), scale=[1, 2], axis=1)
    model.main.op("BATCH_MATMUL", [x, weights], [model.main.output("y", "int16", [2, 2], scale=1)])
    with pytest.raises(tfl.ModelError, match=rf"node 0 \(BATCH_MATMUL\).*'x' {cause}"):
        tfl.Interpreter(model.build())
