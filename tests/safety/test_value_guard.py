"""Indices, divisors and sizes that kernels trust, mostly in graphs whose shapes never change."""

import resource

import numpy as np
import pytest
from support import model_builder as mb
from support.isolation import isolated
from support.kernel_cases import IS_OLD_RUNTIME

import tflite_cy as tfl
from tflite_cy import compat

LEAST, MOST = -(2**31), 2**31 - 1


def one_node(op, operands, result_shape, result_type=None, constants=(), **options):
    """`operands` are arrays. Those at the positions in `constants` are not inputs."""
    model = mb.ModelBuilder()
    g = model.main
    tensors = [
        g.constant(values) if at in constants else g.input("", values.dtype, values.shape)
        for at, values in enumerate(operands)
    ]
    g.op(op, tensors, [g.output("", result_type or operands[0].dtype, result_shape)], **options)
    return model.build()


def ones(*shape):
    return np.ones(shape, np.float32)


def ints(values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("last", [6, 10**6, -1, LEAST])
@isolated
def test_reverse_sequence_refuses_a_length_outside_the_sequence(dtype, last):
    rows, lengths = np.arange(15, dtype=np.float32).reshape(3, 5), np.array([0, 2, 5], dtype)
    net = tfl.Interpreter(one_node("REVERSE_SEQUENCE", [rows, lengths], [3, 5]))
    with pytest.raises(
        tfl.InvokeError, match=r"node 0 \(REVERSE_SEQUENCE\).*a length in operand 1"
    ):
        net.run(rows, np.array([1, 2, last], dtype))
    expected = [[0, 1, 2, 3, 4], [6, 5, 7, 8, 9], [14, 13, 12, 11, 10]]
    assert net.run(rows, lengths).tolist() == expected


@isolated
def test_constant_lengths_are_judged_by_the_sequence_that_is_run():
    model = mb.ModelBuilder()
    g = model.main
    operands = [g.input(shape=[2, -1]), g.constant([2, 3])]
    g.op("REVERSE_SEQUENCE", operands, [g.output(shape=[2, -1])])
    net = tfl.Interpreter(model.build())
    assert net.run(np.float32([[1, 2, 3], [4, 5, 6]])).tolist() == [[2, 1, 3], [6, 5, 4]]
    with pytest.raises(tfl.InvokeError, match="REVERSE_SEQUENCE"):
        net.run(ones(2, 2))


@isolated
def test_compat_refuses_a_length_too():
    data = one_node("REVERSE_SEQUENCE", [ones(3, 5), ints([1, 2, 3])], [3, 5])
    old = compat.Interpreter(model_content=data)
    old.allocate_tensors()
    old.set_tensor(1, ints([1, 2, 10**6]))
    with pytest.raises(RuntimeError, match="REVERSE_SEQUENCE"):
        old.invoke()


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("divisor", "cause"), [(0, "zero"), (-1, "least integer")])
@isolated
def test_a_quotient_that_does_not_exist_is_refused(is_constant, divisor, cause):
    operands = [ints([[6, LEAST], [8, 9]]), ints([2, divisor])]
    net = tfl.Interpreter(one_node("DIV", operands, [2, 2], constants=[1] * is_constant))
    with pytest.raises(tfl.InvokeError, match=rf"node 0 \(DIV\).*{cause}"):
        net.run(*operands[: 2 - is_constant])


@isolated
def test_the_least_integer_may_be_divided_beside_a_minus_one():
    operands = [ints([[LEAST, 7], [LEAST, -9]]), ints([2, -1])]
    net = tfl.Interpreter(one_node("DIV", operands, [2, 2]))
    assert net.run(*operands).tolist() == [[LEAST // 2, -7], [LEAST // 2, 9]]


@isolated
def test_a_quantized_divisor_of_zero_is_refused():
    model = mb.ModelBuilder()
    g, kind = model.main, {"dtype": "uint8", "shape": [2], "scale": 0.5, "zero_point": 10}
    g.op("DIV", [g.input(**kind), g.input(**kind)], [g.output(**kind)])
    net = tfl.Interpreter(model.build())
    with pytest.raises(tfl.InvokeError, match=r"0 \(DIV\)"):
        net.predict([4, 4], [2, 0])
    assert net.predict([4, 4], [2, 1]).tolist() == [2, 4]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@isolated
def test_the_least_integer_has_a_remainder_by_minus_one(dtype):
    least = int(np.iinfo(dtype).min)
    dividends, divisors = np.array([[least], [7], [-7]], dtype), np.array([-1, 3, -3], dtype)
    net = tfl.Interpreter(one_node("FLOOR_MOD", [dividends, divisors], [3, 3]))
    expected = [[a % b for b in (-1, 3, -3)] for a in (least, 7, -7)]
    assert net.run(dividends, divisors).tolist() == expected
    with pytest.raises(tfl.InvokeError, match=r"FLOOR_MOD.*zero"):
        net.run(dividends, np.array([-1, 0, 1], dtype))


def refusal(cause, op, *operands, is_only_in_old=False, **options):
    return pytest.param(op, operands, options, cause, is_only_in_old, id=f"{op}-{cause}")


ZERO, GRID = np.float32(0), ones(3, 4)
REFUSALS = [
    refusal("index is out", "STRIDED_SLICE", GRID, ints([3]), ints([4]), ints([1]), shrink=1),
    refusal("slice is out", "STRIDED_SLICE", ones(3), ints([2]), ints([2]), ints([1]), offset=1),
    refusal("for each axis", "STRIDED_SLICE", GRID, ints([0]), ints([2]), ints([1]), offset=1),
    refusal("each axis once", "TRANSPOSE", GRID, ints([0, 0])),
    refusal("must be int32", "TRANSPOSE", GRID, np.int64([1, 0])),
    refusal("wider than", "MIRROR_PAD", GRID, ints([[64, 0], [0, 0]])),
    refusal("crop more", "BATCH_TO_SPACE_ND", ones(2, 2, 3), ints([2]), ints([[MOST, MOST]])),
    refusal("too large", "SPACE_TO_BATCH_ND", ones(1, 4, 3), ints([2]), ints([[MOST, MOST]])),
    refusal("not positive", "DILATE", GRID, ints([2, 0]), ZERO),
    refusal("too large", "RESIZE_BILINEAR", ones(1, 1, 1, 1), ints([2**16] * 2)),
    refusal("positive", "RESIZE_NEAREST_NEIGHBOR", np.ones((1, 2, 2, 1), np.int8), ints([0, 2])),
    refusal("too wide", "RANGE", ints(LEAST), ints(MOST), ints(1)),
    refusal("too large", "RANGE", np.int64(0), np.int64(2**32 + 1), np.int64(1)),
    refusal("out of range", "SLICE", GRID, ints([2**16, 0]), ints([1, 1]), is_only_in_old=True),
    refusal("too large", "PAD", GRID, ints([[MOST, MOST], [0, 0]])),
    refusal("negative", "PAD", GRID, ints([[0, 0], [0, -1]])),
    refusal("too large", "TILE", GRID, ints([1431655766, 1])),
    refusal("too large", "BROADCAST_TO", ones(1), ints([2**16] * 2), version=2),
    refusal(
        "out of range", "MEAN", ones(1, 2, 2, 3), ints([1, 64]), keep_dims=1, is_only_in_old=True
    ),
]


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(("op", "operands", "options", "cause", "is_only_in_old"), REFUSALS)
@isolated
def test_a_value_out_of_range_is_refused(is_constant, op, operands, options, cause, is_only_in_old):
    """A newer runtime refuses some of them by itself, in its own words."""
    constants = range(1, len(operands)) if is_constant else ()
    data = one_node(op, operands, [1] * operands[0].ndim, constants=constants, **options)
    words = rf"node 0 \({op}\).*{cause}" if IS_OLD_RUNTIME or not is_only_in_old else op
    with pytest.raises(tfl.TFLiteError, match=words):
        tfl.Interpreter(data, xnnpack=False).run(*operands[: 1 if is_constant else None])


@isolated
def test_a_window_must_move():
    operands = [GRID, ZERO, *np.int64([[2, 2], [1, 0], [1, 1]])]
    data = one_node("REDUCE_WINDOW", operands, [1, 1], constants=range(1, 5))
    with pytest.raises(tfl.AllocationError, match=r"node 0 \(REDUCE_WINDOW\).*not positive"):
        tfl.Interpreter(data).run(GRID)


@isolated
def test_xnnpack_is_not_shown_a_negative_padding():
    data = one_node("PAD", [GRID, ints([[0, 0], [0, -1]])], [3, 3], constants=[1])
    with pytest.raises(tfl.TFLiteError, match="PAD"):
        tfl.Interpreter(data).run(GRID)


@pytest.mark.parametrize(("places", "shape"), [([[MOST], [0]], [4, 3]), ([[0], [0]], [0, 3])])
@isolated
def test_scatter_refuses_a_place_outside_its_result(places, shape):
    operands = [ints(places), ones(2, 3), ints(shape)]
    net = tfl.Interpreter(one_node("SCATTER_ND", operands, [4, 3], "float32"))
    with pytest.raises(tfl.InvokeError, match="SCATTER_ND"):
        net.run(*operands)
    assert net.run(ints([[3], [0]]), ones(2, 3), ints([4, 3])).sum(1).tolist() == [3, 0, 0, 3]


@isolated
def test_a_huge_stride_takes_one_value_or_is_refused_by_an_old_runtime():
    operands = [np.int8([[1, 2, 3]]), ints([0, 1]), ints([1, 3]), ints([1, MOST])]
    net = tfl.Interpreter(one_node("STRIDED_SLICE", operands, [1, 1]))
    if IS_OLD_RUNTIME:
        with pytest.raises(tfl.InvokeError, match="a stride is too large"):
            net.run(*operands)
    else:
        assert net.run(*operands).tolist() == [[2]]


@isolated
def test_a_constant_shape_may_broadcast_to_nothing():
    operands = [ones(1, 3), ints([0, 2, 3])]
    data = one_node("BROADCAST_TO", operands, [0, 2, 3], constants=[1], version=2)
    assert tfl.Interpreter(data).run(operands[0]).shape == (0, 2, 3)


@pytest.mark.parametrize("value", [1.5, "text"])
@isolated
def test_a_result_that_an_int_cannot_count_is_refused(value):
    model = mb.ModelBuilder()
    g = model.main
    result = g.output("", "string" if value == "text" else "float32", [-1, -1])
    g.op("FILL", [g.input("", "int32", [2]), g.constant(value)], [result])
    net = tfl.Interpreter(model.build())
    with pytest.raises(tfl.InvokeError, match=r"node 0 \(FILL\).*too large"):
        net.run(ints([2**16, 2**16]))
    assert net.run(ints([2, 3])).shape == (2, 3)


@pytest.mark.memory
@isolated
def test_a_result_that_does_not_fit_in_memory_is_refused():
    model = mb.ModelBuilder()
    g = model.main
    boxes, count = [g.constant([[0.0, 0, 1, 1]]), g.constant([0.9])], g.input("", "int32")
    results = [g.output("", "int32", [-1]), g.output("", "int32")]
    g.op("NON_MAX_SUPPRESSION_V4", [*boxes, count, g.constant(0.5), g.constant(0.1)], results)
    net = tfl.Interpreter(model.build())
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, resource.RLIM_INFINITY))
    with pytest.raises(tfl.InvokeError, match="NON_MAX_SUPPRESSION_V4"):
        net.run(ints(MOST))
    assert net.run(ints(2))[1] == 1


def two_way_rnn(time_major):
    """Each unit adds its input to half its last value."""
    model = mb.ModelBuilder()
    g, shape = model.main, [3, 1, 1] if time_major else [1, 3, 1]
    operands = [g.input(shape=shape)]
    for _ in ("forward", "backward"):
        operands += [g.constant(np.int8([[weight]]), scale=0.5) for weight in (2, 1)]
        operands += [g.constant([0.0]), g.tensor(shape=[1, 1], variable=True)]
    results = [g.output(shape=shape) for _ in "ab"]
    op = "BIDIRECTIONAL_SEQUENCE_RNN"
    g.op(op, [*operands, -1, -1, -1], results, time_major=time_major, activation=0)
    return tfl.Interpreter(model.build())


@isolated
def test_a_sequence_that_the_kernel_would_repeat_runs_once():
    for time_major, shape in ((1, (3, 1, 1)), (0, (1, 3, 1))):
        forward, _ = two_way_rnn(time_major).run(ones(*shape))
        np.testing.assert_allclose(forward.ravel(), [1, 1.5, 1.75], 1e-5)
