"""Nodes that a kernel must not take, or must hand back, and errors that stay the runtime's."""

import numpy as np
import pytest
from support import kernel_cases as cases
from support.case_maker import Maker
from support.comparing import kernels_have_run
from support.instruction_sets import planning_for, using_loops
from support.model_builder import TYPE_CODES

import tflite_cy as tfl

Q = {"scale": 0.05, "zero_point": 3}


def one_node(op, inputs, output, **options):
    """An array stands for a constant, and a (dtype, shape, quantization) for a variable operand."""
    m = Maker(0)
    operands, feed = [], []
    for operand in inputs:
        if isinstance(operand[0], np.ndarray):
            operands.append(m.graph.constant(operand[0], **dict(*operand[1:])))
        else:
            operands.append(m.graph.input("", *operand[:2], **dict(*operand[2:])))
            feed.append(
                m.values(*operand[:2]) if operand[0] != "string" else np.full(operand[1], b"a")
            )
    m.graph.op(op, operands, [m.graph.output("", *output[:2], **dict(*output[2:]))], **options)
    return m.case(tuple(feed))


def ints(*values):
    return (np.array(values, np.int32),)


def ones(dtype, *shape, **quantization):
    return np.ones(shape, dtype), quantization


def conv(dtype, weights, bias, shape=(1, 32, 32, 8), **options):
    affine = {"uint8": Q, "int8": Q, "int16": {"scale": 0.05}}.get(dtype, {})
    output = dtype, [*shape[:3], len(bias[0])], affine
    return one_node("CONV_2D", [(dtype, shape, affine), weights, bias], output, **options)


BYTES, IMAGE = ("int8", [1, 20, 20, 4], Q), ("float32", [1, 32, 32, 8])
MATRIX, SHARES = ("int8", [64, 64], Q), {"scale": 1 / 256, "zero_point": -128}
WORDS = "int16", [64, 64], {"scale": 1 / 32768}
SPECTRUM = "complex64", [1]
LEFT_ALONE = {
    "two varying operands": one_node("ADD", [BYTES, BYTES], BYTES),
    "a constant for each position": one_node("MUL", [BYTES, ones("int8", 20, 1, **Q)], BYTES),
    "too few values for a table": one_node("RELU", [("int8", [9], Q)], ("int8", [9], Q)),
    "a 16-bit activation": one_node(
        "RELU", [("int16", [999], {"scale": 1})], ("int16", [999], {"scale": 1})
    ),
    "an FFT of two dimensions": one_node("RFFT2D", [IMAGE, ints(32, 8)], SPECTRUM),
    "an FFT of two points": one_node("RFFT2D", [("float32", [1, 2]), ints(1, 2)], SPECTRUM),
    "a float for each pixel": one_node("MUL", [IMAGE, ones("float32", 32, 1)], IMAGE),
    "a whole exponent": one_node("POW", [IMAGE, (np.array(2, np.float32),)], IMAGE),
    "a slice with an ellipsis": one_node(
        "STRIDED_SLICE", [IMAGE, ints(0, 1), ints(0, 3), ints(1, 1)], IMAGE, ellipsis=1
    ),
    "strings": one_node("GATHER", [("string", [3]), ints(2, 0)], ("string", [2])),
    "a gather with batch axes": one_node(
        "GATHER", [("float32", [2, 3]), ints([0], [2])], ("float32", [1]), axis=1, batch_dims=1
    ),
    "pieces of different scales": one_node(
        "CONCATENATION", [("uint8", [9], Q), ("uint8", [9], {"scale": 0.1})], ("uint8", [18], Q)
    ),
    "a last axis that is mostly padding": one_node(
        "PAD", [IMAGE, ints([0, 0], [1, 1], [1, 1], [0, 33])], ("float32", [1, 34, 34, 41])
    ),
    "many channels": conv(
        "float32", ones("float32", 32, 3, 3, 17), ones("float32", 32), (1, 32, 32, 17)
    ),
    "a dilated window": conv(
        "float32", ones("float32", 32, 3, 3, 8), ones("float32", 32), dilation_w=2
    ),
    "dilated rows": conv(
        "float32", ones("float32", 32, 3, 3, 8), ones("float32", 32), dilation_h=2
    ),
    "a pointwise convolution": conv("float32", ones("float32", 2, 1, 1, 8), ones("float32", 2)),
    "a small image": conv("float32", ones("float32", 1, 3, 3, 8), ones("float32", 1), (1, 4, 4, 8)),
    "weights that vary": conv("float32", ("float32", [1, 3, 3, 8]), ones("float32", 1)),
    "groups": conv("float32", ones("float32", 2, 3, 3, 4), ones("float32", 2)),
    "uint8 weights that vary": conv(
        "uint8", ("uint8", [8, 3, 3, 8], Q), ones("int32", 8, scale=0.0025)
    ),
    "32-bit sums of int16": conv(
        "int16",
        ones("int8", 2, 3, 3, 8, scale=0.1),
        ones("int32", 2, scale=0.005),
        bias_type=TYPE_CODES["int32"],
    ),
    "shrinking an image": one_node(
        "RESIZE_BILINEAR", [("int8", [1, 80, 80, 4], Q), ints(40, 40)], ("int8", [1, 40, 40, 4], Q)
    ),
    "one scale on another axis": one_node(
        "RESIZE_BILINEAR",
        [("int8", [1, 9, 9, 4], Q | {"axis": 3}), ints(40, 40)],
        ("int8", [1, 40, 40, 4], Q),
    ),
    "weights with one scale on another axis": conv(
        "uint8", ones("uint8", 8, 3, 3, 8, axis=3, **Q), ones("int32", 8, scale=0.0025)
    ),
    "a softmax of few values": one_node("SOFTMAX", [("int8", [9, 9], Q)], ("int8", [9, 9], SHARES)),
    "a softmax into int16": one_node(
        "SOFTMAX", [MATRIX], ("int16", [64, 64], {"scale": 1 / 65536, "zero_point": -32768})
    ),
    "a softmax of int16": one_node("SOFTMAX", [WORDS], WORDS),
    "constant int8 weights": one_node(
        "FULLY_CONNECTED", [MATRIX, ones("int8", 64, 64, scale=0.05)], MATRIX
    ),
    "varying weights with a scale for each channel": one_node(
        "FULLY_CONNECTED", [MATRIX, ("int8", [64, 64], {"scale": np.full(64, 0.05)})], MATRIX
    ),
    "a product of int8 into int32": one_node("BATCH_MATMUL", [MATRIX] * 2, ("int32", [64, 64])),
    "a product with a fine scale": one_node(
        "BATCH_MATMUL", [MATRIX] * 2, ("int8", [64, 64], {"scale": 0.002})
    ),
    "peepholes": cases.lstm(Maker(0), peepholes=True),
    "the largest of int32": one_node("ARG_MAX", [("int32", [20, 20]), ints(1)], ("int32", [20])),
}


@pytest.mark.parametrize("xnnpack, lanes", [(None, 4), (None, 8), (None, 16), (False, 0)])
@pytest.mark.parametrize("name", LEFT_ALONE)
def test_a_node_is_left_alone(name, xnnpack, lanes, monkeypatch):
    # These are about the kernels for single nodes, and the engine would come before them.
    monkeypatch.setattr("tflite_cy._optimize.engine.candidates.LEAST_WORK", np.inf)
    model, (feed, *_), _ = LEFT_ALONE[name]
    with planning_for(lanes):
        ours, theirs = (
            tfl.Interpreter(model, xnnpack=xnnpack, optimize=level) for level in ("exact", False)
        )
    assert ours.optimizations == () and ours.execution_plan == theirs.execution_plan
    np.testing.assert_array_equal(ours.run(*feed), theirs.run(*feed), strict=True)


@pytest.mark.parametrize("family", cases.ONLY_FOR_AVX2)
@pytest.mark.parametrize("lanes, threads", [(8, 1), (8, 2), (4, 1), (16, 1)])
def test_some_nodes_are_taken_only_with_avx2_on_one_thread(family, lanes, threads):
    cases.require_kernel(family)
    with planning_for(lanes):
        nets = [tfl.Interpreter(family(Maker(n)).model, num_threads=threads) for n in range(5)]
    names = {found.name for net in nets for found in net.optimizations}
    assert (cases.FAMILIES[family] in names) == ((lanes, threads) == (8, 1))


@pytest.mark.parametrize("options", [{"xnnpack": False}, {"allow_fp16": True}, {"num_threads": 32}])
def test_xnnpack_is_not_replaced_where_it_would_give_other_results_or_win(options):
    for seed in range(5):
        net = tfl.Interpreter(
            cases.thin_convolution(Maker(seed)).model, optimize="exact", **options
        )
        assert net.optimizations == ()


def test_without_vectors_only_kernels_that_need_none_are_used():
    with using_loops("portable"):
        families = cases.thin_convolution, cases.lstm, cases.arg_max, cases.fft
        nets = [tfl.Interpreter(family(Maker(1)).model) for family in families]
    assert [[found.name for found in net.optimizations] for net in nets] == [[], [], [], ["fft"]]


@pytest.mark.parametrize(
    "left, right, adj_x, is_taken",
    [
        ([40, 9], [9, 40], 0, True),
        ([1, 9], [9, 40], 0, False),
        ([40, 9], [9, 1], 0, False),
        ([16, 2**15], [2**15, 16], 0, True),
        ([16, 2**15 + 1], [2**15 + 1, 16], 0, False),
        ([1, 9, 40], [1, 9, 40], 1, True),
        ([2, 9, 40], [1, 9, 40], 1, not cases.IS_OLD_RUNTIME),
    ],
)
def test_an_int8_product_is_handed_back_by_its_shapes(left, right, adj_x, is_taken):
    cases.require_kernel(cases.int8_matmul)
    operands = [("int8", shape, {"scale": 0.05, "zero_point": 127}) for shape in (left, right)]
    model = one_node("BATCH_MATMUL", operands, ("int8", [1], {"scale": 5e4}), adj_x=adj_x).model
    with planning_for(8):
        nets = [tfl.Interpreter(model, xnnpack=False, optimize=way) for way in ("exact", False)]
    ours, theirs = (net.run(*(np.full(s, -128, np.int8) for s in (left, right))) for net in nets)
    assert kernels_have_run(nets[0]) == is_taken
    if is_taken:
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("index", [3, -1, 2**31 - 1])
def test_a_bad_index_gets_the_runtimes_error(index):
    model = one_node("GATHER", [("float32", [3, 2]), ("int32", [2])], ("float32", [2, 2])).model
    table, messages = np.arange(6, dtype=np.float32).reshape(3, 2), []
    for level in ("exact", False):
        net = tfl.Interpreter(model, optimize=level)
        with pytest.raises(tfl.InvokeError) as caught:
            net.run(table, [0, index])
        messages.append(str(caught.value))
        assert net.run(table, [2, 0]).tolist() == [[4, 5], [0, 1]]
    assert messages[0] == messages[1]


def test_a_detector_with_an_inverted_anchor_still_fails():
    m, anchors = Maker(0), np.ones((500, 4), np.float32)
    anchors[-1, 2] = -1
    operands = [m.graph.input("", shape=[1, 500, n]) for n in (4, 1)] + [m.graph.constant(anchors)]
    options = {"max_detections": 1, "max_classes_per_detection": 1, "num_classes": 1}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5}
    options |= {f"{axis}_scale": 1.0 for axis in "yxhw"}
    m.graph.custom(
        "TFLite_Detection_PostProcess", operands, [m.graph.output() for _ in range(4)], options
    )
    with pytest.raises(tfl.InvokeError, match="ValidateBoxes"):
        tfl.Interpreter(m.model.build()).invoke()


@pytest.fixture
def planned(family):
    """For the whole test, since a refused resize builds the interpreter again."""
    with planning_for(cases.planned_lanes(family)):
        yield


@pytest.mark.parametrize("family", cases.FROM_XNNPACK, ids=lambda family: family.__name__)
def test_odd_shapes_run_or_are_refused_and_leave_the_interpreter_whole(family, planned):
    cases.require_kernel(family)
    taken = 0
    for seed in range(8):
        case = family(Maker(seed))
        net = tfl.Interpreter(case.model)
        if not net.optimizations:
            continue
        expected, (_, height, width, channels) = net.run(*case.feeds[0]), net.inputs[0].shape
        odd = [(1, 1, 1, channels), (1, height, 1, channels), (1, 2, width, channels)]
        odd += [(1, height, width, 2 * channels), (height, width, channels), (1, 0, 3, channels)]
        for shape in odd:
            try:
                net.resize_input(0, shape)
            except tfl.ShapeError:
                continue
            net.invoke()
            assert net.outputs[0].shape[0] >= 1
        net.resize_input(0, case.feeds[0][0].shape)
        np.testing.assert_array_equal(net.run(*case.feeds[0]), expected)
        taken += kernels_have_run(net)
    assert taken


def test_weights_that_are_widened_to_another_shape_than_declared():
    m = Maker(0)
    x, weights = m.graph.input("", *IMAGE), m.graph.tensor("", shape=[1, 5, 5, 8])
    m.graph.op("DEQUANTIZE", [m.graph.constant(np.ones([1, 6, 6, 8], np.float16))], [weights])
    y = m.graph.output("", shape=[1, 32, 32, 1])
    m.graph.op("CONV_2D", [x, weights, m.graph.constant([0.0])], [y])
    assert tfl.Interpreter(m.model.build()).optimizations == ()


@pytest.mark.parametrize("readers", [1, 2])
def test_nodes_that_share_a_variable_keep_their_order(readers):
    m, shape = Maker(0), [1, 1024, 4]
    x, state = m.graph.input("", shape=shape), m.graph.tensor("", shape=[4], variable=True)
    m.graph.op("MUL", [x, m.graph.constant([1.0, 2, 3, 4])], [m.graph.output("", shape=shape)])
    for _ in range(readers):
        m.graph.op("NEG", [state], [m.graph.output("", shape=[4])])
    assert bool(tfl.Interpreter(m.model.build()).optimizations) == (readers == 1)
