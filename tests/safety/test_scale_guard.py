"""Scales on which the quantized kernels would abort the process, or give a wrong result."""

import operator

import numpy as np
import pytest
from support import model_builder as mb
from support.isolation import isolated
from support.processes import TESTS, compile_shared

import tflite_cy as tfl

SUMS = {"ADD": operator.add, "SUB": operator.sub, "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2}
COMPARISONS = {
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
}


def with_scales(op, dtype, *scales, shape=(2, 2)):
    """One node. The last scale is its result's."""
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input("", dtype, shape, scale=scale) for scale in scales[:-1]]
    g.op(op, operands, [g.output("", dtype, shape, scale=scales[-1])])
    return model.build()


@pytest.mark.parametrize("scale", [0, None])
@pytest.mark.parametrize("zeros_first", [False, True])
@pytest.mark.parametrize(
    ("op", "dtype"),
    [("ADD", "int16"), ("ADD", "int8"), ("SUB", "int16"), ("SQUARED_DIFFERENCE", "int8")],
)
@isolated
def test_a_constant_of_zeros_needs_no_scale(op, dtype, zeros_first, scale):
    """The converter writes such a constant with the scale 0."""
    model = mb.ModelBuilder()
    g, order = model.main, -1 if zeros_first else 1
    x, y = (g.tensor("", dtype, [4, 3], scale=0.25) for _ in "xy")
    g.op("QUANTIZE", [g.input(shape=[4, 3])], [x])
    g.op(op, [x, g.constant(np.zeros(3, dtype), scale=scale)][::order], [y], version=2)
    g.op("DEQUANTIZE", [y], [g.output(shape=[4, 3])])
    net = tfl.Interpreter(model.build())
    for rows in (4, 2):
        values = np.resize(np.float32([1, -2, 0.5, 3]), (rows, 3))
        net.resize_input(0, values.shape)
        np.testing.assert_array_equal(net.predict(values), SUMS[op](*[values, 0][::order]))


@pytest.mark.parametrize("options", [{}, {"xnnpack": False}, {"optimize": False}])
@pytest.mark.parametrize(
    ("op", "dtype", "scales", "cause"),
    [
        ("ADD", "int16", (0.5, None, 0.5), "operand 1 needs one scale"),
        ("ADD", "int16", (None, 0.5, 0.5), "operand 0 needs one scale"),
        ("ADD", "int8", (None, None, None), "operand 0 needs one scale"),
        ("ADD", "uint8", (0.5, 0.5, 0), "its result needs one scale"),
        ("ADD", "int16", (1, 1, 1e-5), "too far"),
        ("SUB", "int8", (0.5, np.inf, 0.5), "operand 1 needs one scale"),
        ("SUB", "int16", (1, 1, 2**-14), "too far"),
        ("SQUARED_DIFFERENCE", "int8", (40, 1, 0.1), "too far"),
    ],
)
@isolated
def test_a_sum_with_unusable_scales_is_refused(op, dtype, scales, cause, options):
    with pytest.raises(tfl.AllocationError, match=rf"node 0 \({op}\).*{cause}"):
        tfl.Interpreter(with_scales(op, dtype, *scales), **options).invoke()


@isolated
def test_scales_just_within_the_kernels_range_are_taken():
    net = tfl.Interpreter(with_scales("ADD", "int16", 1, 1, 1.01 * 2**-14), xnnpack=False)
    result = net.predict([[1, 0], [5, -3]], [[0, -1], [-4, 3]])
    np.testing.assert_allclose(result, [[1, -1], [1, 0]], atol=1e-3)


@isolated
def test_plain_int16_values_are_added():
    values = np.int16([[1, 2], [300, -4]])
    net = tfl.Interpreter(with_scales("ADD", "int16", None, None, None))
    np.testing.assert_array_equal(net.run(values, values), 2 * values)


@pytest.mark.default_runtime
@isolated
def test_the_weight_cache_is_filled_behind_the_guard(tmp_path):
    with pytest.raises(tfl.AllocationError, match=r"node 0 \(ADD\)"):
        tfl.Interpreter(with_scales("ADD", "int16", 1, 1, 1e-5), weight_cache=tmp_path).invoke()


@isolated
def test_a_plugin_that_has_the_graph_prepared_at_once_comes_after_the_guard(tmp_path):
    path = compile_shared(TESTS / "native" / "plugin.c", tmp_path / "libtest.so")
    plugin = tfl.load_delegate(path, {"mode": "static"})
    model = mb.ModelBuilder()
    g, kind = model.main, {"dtype": "int16", "shape": [2], "scale": 0.5}
    g.op("SUB", [g.constant(np.int16([0]), scale=0), g.input(**kind)], [g.output(**kind)])
    net = tfl.Interpreter(model.build(), delegates=[plugin])
    assert net.predict([1, -2]).tolist() == [-1, 2]


@pytest.mark.parametrize("op", COMPARISONS)
@pytest.mark.parametrize(
    ("dtype", "scales"),
    [("uint8", (None, None)), ("int8", (1, 1)), ("int8", (1, 0.5)), ("uint8", (0.5, 0))],
)
@isolated
def test_a_comparison_is_right_at_any_scale(op, dtype, scales):
    left, right = np.array([[0], [3], [4], [9]], dtype), np.array([3, 4, 5], dtype)
    zero = 3 if scales[0] else 0
    model = mb.ModelBuilder()
    g = model.main
    operands = [
        g.input("", dtype, values.shape, scale=scale, zero_point=zero)
        for values, scale in zip((left, right), scales, strict=True)
    ]
    g.op(op, operands, [g.output("", "bool", [4, 3])])
    reals = [
        (values.astype(float) - zero) * (1 if scale is None else scale)
        for values, scale in zip((left, right), scales, strict=True)
    ]
    result = tfl.Interpreter(model.build()).run(left, right)
    np.testing.assert_array_equal(result, COMPARISONS[op](*reals))


@isolated
def test_plain_int16_values_are_told_apart():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input("", "int16", [3]), g.constant(np.int16([1, 300, 3]))]
    g.op("NOT_EQUAL", operands, [g.output("", "bool", [3])])
    assert tfl.Interpreter(model.build()).run(np.int16([1, 2, 4])).tolist() == [False, True, True]


@pytest.mark.parametrize("op", ["LOG", "SQRT", "RSQRT"])
@isolated
def test_an_int16_function_needs_a_scale(op):
    with pytest.raises(tfl.AllocationError, match=rf"node 0 \({op}\).*needs a scale"):
        tfl.Interpreter(with_scales(op, "int16", None, None)).invoke()


@isolated
def test_xnnpack_keeps_the_other_nodes_beside_a_quantize_that_would_crash_it():
    model = mb.ModelBuilder()
    g = model.main
    x = g.input(shape=[2])
    g.op("QUANTIZE", [x], [g.output("", "int8", [2], scale=0)])
    g.op("ABS", [x], [g.output(shape=[2])])
    net = tfl.Interpreter(model.build(), xnnpack=True)
    assert [step.op for step in net.execution_plan if step.runner == "XNNPACK"] == ["ABS"]
    assert net.run(np.float32([-1, 2]))[1].tolist() == [1, 2]


@pytest.mark.parametrize(("scales", "expected"), [((0, 1, 1), 0), ((16, 16, 1), 127)])
@isolated
def test_a_matrix_product_that_would_crash_xnnpack_runs_without_it(scales, expected):
    model = mb.ModelBuilder()
    g, ones = model.main, np.ones((2, 2), np.int8)
    operands = [g.input("", "int8", [2, 2], scale=scales[0]), g.constant(ones, scale=scales[1])]
    g.op("BATCH_MATMUL", operands, [g.output("", "int8", [2, 2], scale=scales[2])], adj_y=1)
    assert tfl.Interpreter(model.build()).run(ones).tolist() == [[expected] * 2] * 2


@isolated
def test_a_padding_value_of_another_scale_is_refused():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input("", "int8", [2], scale=1), g.constant([[1, 1]])]
    g.op(
        "PADV2", [*operands, g.constant(np.int8(3), scale=2)], [g.output("", "int8", [4], scale=1)]
    )
    with pytest.raises(tfl.TFLiteError, match=r"node 0 \(PADV2\).*needs the scale"):
        tfl.Interpreter(model.build()).run(np.int8([1, 2]))


@isolated
def test_quantized_weights_of_a_transposed_convolution_need_a_scale():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.constant([1, 2, 2, 1]), g.constant(np.ones((1, 1, 1, 2), np.int8))]
    g.op("TRANSPOSE_CONV", [*operands, g.input(shape=[1, 2, 2, 2])], [g.output(shape=[1, 2, 2, 1])])
    with pytest.raises(tfl.TFLiteError, match="TRANSPOSE_CONV"):
        tfl.Interpreter(model.build()).run(np.ones((1, 2, 2, 2), np.float32))


@isolated
def test_the_channels_of_a_convolution_may_all_have_the_same_scale():
    model = mb.ModelBuilder()
    g = model.main
    weights = g.constant(np.int8([2, 4, 6, 8]).reshape(2, 1, 1, 2), scale=[0.5, 0.5])
    operands = [g.input(shape=[1, 1, 1, 2]), weights, g.constant([10.0, 20.0])]
    g.op("CONV_2D", operands, [g.output(shape=[1, 1, 1, 2])])
    result = tfl.Interpreter(model.build(), xnnpack=False).run(np.ones((1, 1, 1, 2), np.float32))
    np.testing.assert_allclose(result.ravel(), [13, 27], 1e-5)


def guards_of(net):
    return [held for held in net._session.native.held if type(held).__name__ == "Guard"]


@pytest.mark.parametrize("xnnpack", [True, False])
def test_only_a_graph_with_a_hazard_gets_a_guard(xnnpack):
    def net(zeros_scale):
        model = mb.ModelBuilder()
        g, kind = model.main, {"dtype": "int8", "shape": [1, 4, 4, 1], "scale": 0.5}
        x, turned, summed = g.input(**kind), g.tensor(**kind), g.tensor(**kind)
        g.op("TRANSPOSE", [x, g.constant([0, 2, 1, 3])], [turned])
        g.op("ADD", [turned, g.constant(np.int8([0]), scale=zeros_scale)], [summed])
        larger = g.output("", "int8", [1, 8, 8, 1], scale=0.5)
        g.op("RESIZE_BILINEAR", [summed, g.constant([8, 8])], [larger])
        g.op("DIV", [g.input("", "int32", [2]), g.constant(3)], [g.output("", "int32", [2])])
        return tfl.Interpreter(model.build(), xnnpack=xnnpack)

    assert (len(guards_of(net(0.5))), len(guards_of(net(0)))) == (0, 1)
