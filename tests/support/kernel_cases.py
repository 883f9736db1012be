"""Seeded one-node models for each kernel of the optimizer, with inputs for them."""

import struct

import numpy as np

import tflite_cy as tfl

from .case_maker import SAME
from .instruction_sets import IS_X86, skip_for_lack_of
from .model_builder import TYPE_CODES, i8, i32

IS_OLD_RUNTIME = not tfl.Library.default()._capabilities.checks_operands


def unary_table(m):
    op = m.pick("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "QUANTIZE", "QUANTIZE", "ABS",
                "LEAKY_RELU", "HARD_SWISH", "ELU", "GELU", "EXP", "LOGISTIC", "TANH")  # fmt: skip
    dtype = "int8" if op in ("ABS", "ELU", "EXP") else m.pick("int8", "uint8")
    target = m.pick("int8", "uint8") if op == "QUANTIZE" else dtype
    offset = 128 * (dtype == "uint8")
    fixed = {"LOGISTIC": (1 / 256, offset - 128), "TANH": (1 / 128, offset)}.get(op)
    result = dict(zip(("scale", "zero_point"), fixed, strict=True)) if fixed else m.affine(target)
    shape = [1, *m.shape(m.count(0, 2)), m.count(256, 400)]
    x = m.free_input(dtype, shape, [0], **m.affine(dtype))
    m.graph.op(op, [x], [m.graph.output("", target, shape, **result)])
    return m.case(m.values(dtype, shape), m.values(dtype, [3, *shape[1:]]))


def binary_table(m):
    op = m.pick("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU")
    dtype = "int8" if op == "SQUARED_DIFFERENCE" else m.pick("int8", "uint8")
    channels = m.pick(1, 2, 3, 3, 8, 17, 40)
    shape = [1, m.count(16, 19), m.count(16, 19), channels if channels > 1 else m.count(1, 9)]
    same = m.affine(dtype) if op.endswith("IMUM") else {}
    x = m.free_input(dtype, shape, [0, 1], **same or m.affine(dtype))
    values = m.values(dtype, [1] * m.count(0, 3) + [channels])
    operands = [x, m.graph.constant(values, **same or m.affine(dtype))]
    operands = operands if op == "PRELU" else operands[:: m.pick(1, -1)]
    options = {"activation": m.count(0, 3)} if op in ("ADD", "SUB", "MUL") else {}
    y = m.graph.output("", dtype, shape, **same or m.affine(dtype, m.rng.uniform(0.05, 0.3)))
    m.graph.op(op, operands, [y], **options)
    return m.case(
        *(m.values(dtype, [n, h, *shape[2:]]) for n, h in ((1, shape[1]), (2, 21), (1, 1)))
    )


def fft(m):
    length = 2 ** m.count(2, 11)
    shape = [1, m.count(1, 20), 1, m.pick(length, length, m.count(1, 2 * length))]
    x = m.free_input("float32", shape, [0, 3])
    y = m.graph.output("", "complex64", [*shape[:3], length // 2 + 1])
    m.graph.op("RFFT2D", [x, m.graph.constant([1, length])], [y])
    return m.case(m.values("float32", shape), m.values("float32", [3, *shape[1:3], length + 1]))


def magnitude(m):
    shape = [1, m.count(5, 200)]
    x = m.free_input("complex64", shape, [0])
    m.graph.op("COMPLEX_ABS", [x], [m.graph.output("", shape=shape)])
    values = m.values("complex64", shape)
    return m.case(values, values * 1e30, m.spoiled(m.values("complex64", [2, shape[1]])))


def power(m):
    shape = [1, m.count(5, 300)]
    exponent = m.graph.constant(np.float32(m.pick(0.5, -0.3, m.rng.uniform(-4, 4))))
    x = m.free_input("float32", shape, [0])
    m.graph.op("POW", [x, exponent], [m.graph.output("", shape=shape)])
    values = m.values("float32", shape)
    return m.case(np.maximum(values, -0.0), np.exp(values * 20), m.spoiled(np.tile(values, (2, 1))))


def _movable(m):
    dtype = m.pick("float32", "int8", "uint8", "int16", "int32", "int64")
    return dtype, m.affine(dtype)


def strided_slice(m):
    (dtype, affine), shape = _movable(m), m.shape(m.count(1, 5), 6)
    masks = {name: m.count(0, 31) & m.count(0, 31) for name in ("begin", "end", "shrink")}
    masks = {name: mask % (1 << len(shape)) for name, mask in masks.items()}

    def bounds():
        rows = []
        for axis, length in enumerate(shape):
            stride, start = m.pick(1, 1, 1, 2, 3, -1, -2), m.count(0, length - 1)
            stride = 1 if masks["shrink"] >> axis & 1 else stride
            end = start + m.count(1, length + 1) if stride > 0 else -length - 1 + m.count(0, start)
            rows.append((start - length * m.count(0, 1), end, stride))
        return list(np.array(rows, i32).T.copy())

    x, is_dynamic = m.graph.input("", dtype, shape, **affine), m.pick(False, True)
    operands = [
        m.graph.input("", "int32", v.shape) if is_dynamic else m.graph.constant(v) for v in bounds()
    ]
    m.graph.op("STRIDED_SLICE", [x, *operands], [m.graph.output("", dtype, [1], **affine)], **masks)
    given = [bounds() if is_dynamic else [] for _ in range(2)]
    return m.case(*((m.values(dtype, shape), *given[call // 2]) for call in range(4)))


def gather(m):
    (dtype, affine), shape = _movable(m), m.shape(m.count(1, 4), 9)
    axis, positions = m.count(-len(shape), len(shape) - 1), [1, *m.shape(m.count(0, 2))]
    operands = [m.graph.input("", dtype, shape, **affine), m.free_input("int32", positions, [0])]
    m.graph.op("GATHER", operands, [m.graph.output("", dtype, [1], **affine)], axis=axis)
    indices = [m.rng.integers(0, shape[axis], [n, *positions[1:]], i32) for n in (1, 4)]
    return m.case(*((m.values(dtype, shape), at) for at in indices))


def join(m):
    (dtype, affine), shape, count = _movable(m), m.shape(m.count(1, 4)), m.count(1, 8)
    shape[0] *= m.pick(1, 1, 500)
    op, axis = m.pick("PACK", "CONCATENATION"), m.count(-len(shape), len(shape) - 1)
    shapes = [list(shape) for _ in range(count)]
    for own in shapes if op == "CONCATENATION" else ():
        own[axis] = m.count(1, 4)
    pieces = [m.graph.input("", dtype, own, **affine) for own in shapes]
    options = {"count": count} if op == "PACK" else {}
    m.graph.op(op, pieces, [m.graph.output("", dtype, [1], **affine)], axis=axis, **options)
    return m.case(tuple(m.values(dtype, own) for own in shapes))


def split(m):
    dtype = m.pick("float32", "int8", "uint8", "int16", "int32")
    affine, shape, count = m.affine(dtype), m.shape(m.count(1, 4)), m.count(1, 5)
    op, axis = m.pick("UNPACK", "SPLIT", "SPLIT_V"), m.count(-len(shape), len(shape) - 1)
    sizes = m.shape(count)
    shape[axis] = {"UNPACK": count, "SPLIT": count * sizes[0], "SPLIT_V": sum(sizes)}[op]
    x, axis_tensor = m.graph.input("", dtype, shape, **affine), m.graph.constant(axis)
    pieces = [m.graph.output("", dtype, [1], **affine) for _ in range(count)]
    if op == "UNPACK":
        m.graph.op(op, [x], pieces, num=count, axis=axis)
    else:
        given = m.graph.constant([*sizes[:-1], m.pick(-1, sizes[-1])])
        m.graph.op(
            op, [axis_tensor, x] if op == "SPLIT" else [x, given, axis_tensor], pieces, count=count
        )
    return m.case(m.values(dtype, shape))


def mirror_pad(m):
    (dtype, affine), shape, mode = _movable(m), m.shape(m.count(1, 4), 6), m.count(0, 1)
    pads = [[m.count(0, length - 1 + mode) for _ in range(2)] for length in shape]
    pads = m.graph.constant(np.array(pads, m.pick(np.int32, np.int64)))
    x = m.free_input(dtype, shape, [0], **affine)
    m.graph.op("MIRROR_PAD", [x, pads], [m.graph.output("", dtype, [1], **affine)], mode=mode)
    return m.case(m.values(dtype, shape), m.values(dtype, [shape[0] + 2, *shape[1:]]))


def pad(m):
    dtype, shape = (
        m.pick("float32", "int8", "uint8"),
        [1, m.count(23, 30), m.count(23, 30), m.count(1, 9)],
    )
    pads, affine = (
        np.array([[m.count(0, 3), m.count(0, 3)] for _ in range(3)] + [(0, 0)], i32),
        m.affine(dtype),
    )
    x = m.free_input(dtype, shape, [0, 1, 2], **affine)
    y = m.graph.output("", dtype, list(pads.sum(1) + shape), **affine)
    m.graph.op("PAD", [x, m.graph.constant(pads)], [y])
    return m.case(*m.images(dtype, shape), settings=(0,))


def _float_weights(m, shape):
    """A constant, or one that is widened from half precision."""
    values = m.values("float32", shape) / np.float32(np.sqrt(np.prod(shape[1:])))
    if m.pick(True, True, False):
        return m.graph.constant(values)
    widened = m.graph.tensor("", "float32", shape)
    m.graph.op("DEQUANTIZE", [m.graph.constant(values.astype(np.float16))], [widened])
    return widened


def channelwise(m):
    op, shape = (
        m.pick("ADD", "SUB", "MUL", "PRELU"),
        [1, m.count(32, 40), m.count(32, 40), m.count(2, 15)],
    )
    operands = [
        m.free_input("float32", shape, [0, 1, 2]),
        _float_weights(m, [1] * m.count(0, 2) + shape[3:]),
    ]
    options = {} if op == "PRELU" else {"activation": m.count(0, 3)}
    m.graph.op(op, operands, [m.graph.output("", shape=shape)], **options)
    images = m.images("float32", shape)
    return m.case(
        *images, *[m.spoiled(images[0])] * (not options.get("activation") and not IS_OLD_RUNTIME)
    )


def thin_convolution(m):
    shape = [1, m.count(9, 40), m.pick(m.count(20, 70), 600), m.pick(1, 3, 4, 8, 13)]
    (kernel, options, size), channels = m.window(shape[1:3]), m.pick(1, 1, 1, 2, 3, 5, 8, 11)
    x = m.free_input("float32", shape, [0, 1, 2])
    weights = _float_weights(m, [channels, *kernel, shape[3]]), _float_weights(m, [channels])
    m.graph.op(
        "CONV_2D", [x, *weights], [m.graph.output("", shape=[1, *size, channels])], **options
    )
    return m.case(*m.images("float32", shape), settings=(1, *shape[1:]))


def transposed_convolution(m):
    shape, channels = [1, m.count(8, 30), m.count(16, 50), m.pick(4, 7, 16)], m.pick(1, 1, 2, 3)
    kernel, options, _ = m.window(shape[1:3], dilates=False)
    del options["dilation_h"], options["dilation_w"]
    strides, is_same = (options["stride_h"], options["stride_w"]), options["padding"] == SAME
    size = [
        n * s + (0 if is_same else k - s)
        for n, s, k in zip(shape[1:3], strides, kernel, strict=True)
    ]
    x, y = m.graph.input("", shape=shape), m.graph.output("", shape=[1, *size, channels])
    weights, bias = _float_weights(m, [channels, *kernel, shape[3]]), _float_weights(m, [channels])
    if m.pick(True, False):
        packed = struct.pack("<3i", 1 if is_same else 2, *strides[::-1])
        m.graph.custom("Convolution2DTransposeBias", [x, weights, bias], [y], packed)
    else:
        operands = [m.graph.constant([1, *size, channels]), weights, x, bias]
        m.graph.op("TRANSPOSE_CONV", operands[: m.pick(3, 4)], [y], **options)
    return m.case(m.values("float32", shape), settings=(1, *shape[1:]))


def _quantized_layer(m, op, dtype, shape, channels):
    kernel, options, size = m.window(shape[1:3])
    is_depthwise = op == "DEPTHWISE_CONV_2D"
    form = [1, *kernel, channels] if is_depthwise else [channels, *kernel, shape[3]]
    options |= {"multiplier": channels // shape[3]} if is_depthwise else {}
    source, depth = m.affine(dtype), np.prod(form) // channels
    if dtype == "uint8":
        own = m.affine(dtype)
    else:
        own = {"scale": m.rng.uniform(0.01, 0.02, m.pick(1, channels)), "axis": 3 * is_depthwise}
    values = m.values(dtype, form)
    weights = m.graph.constant(np.maximum(values, -127) if dtype == "int8" else values, **own)
    scale = np.float32(source["scale"]) * np.float32(own["scale"])
    bias = m.graph.constant(m.rng.integers(-9000, 9000, channels, i32), scale=scale)
    result = m.affine(
        dtype, float(np.max(scale)) * 2 ** np.ceil(np.log2(depth) / 2 + m.count(6, 8))
    )
    result["zero_point"] //= 2
    x = m.free_input(dtype, shape, [0, 1, 2], **source)
    m.graph.op(
        op,
        [x, weights, bias],
        [m.graph.output("", dtype, [1, *size, channels], **result)],
        **options,
    )
    return m.case(*m.images(dtype, shape))


def convolution_8bit(m):
    dtype = m.pick("uint8", "uint8", "int8")
    shape = [
        1,
        m.count(9, 40),
        m.count(9, 40),
        m.pick(1, 3, 3, 6, 16, 70),
    ]
    return _quantized_layer(m, "CONV_2D", dtype, shape, m.pick(1, 16, 24, 40, 64, 91, 130))


def depthwise_8bit(m):
    shape = [1, m.count(9, 60), m.count(9, 60), 8 * m.pick(1, 2, 3, 8, 9, 18)]
    return _quantized_layer(m, "DEPTHWISE_CONV_2D", m.pick("uint8", "int8"), shape, shape[3])


def lstm(m, dtype="float32", peepholes=False):
    inputs, cells, batch, steps = (
        m.count(1, 70),
        m.pick(1, 5, 16, 20, 33, 70),
        m.count(1, 3),
        m.count(1, 40),
    )
    is_coupled, is_time_major, is_int8 = m.pick(False, False, True), m.count(0, 1), dtype == "int8"
    graph = m.graph

    def gates(shape, kind=dtype):
        def one():
            if not is_int8:
                return graph.constant(m.values(kind, shape) / np.float32(np.sqrt(shape[-1])))
            values = m.values(kind, shape) >> (19 if kind == "int32" else 0)
            return graph.constant(values, scale=m.rng.uniform(0.002, 0.03) / np.sqrt(shape[-1]))

        return [-1 if is_coupled else one(), one(), one(), one()]

    hidden = (
        {"scale": m.rng.uniform(0.004, 0.01), "zero_point": m.count(-20, 20)} if is_int8 else {}
    )
    cell = {"scale": 2.0 ** -m.count(9, 15)} if is_int8 else {}
    shape = [steps, batch, inputs] if is_time_major else [batch, steps, inputs]
    operands = [m.free_input(dtype, shape, [1 - is_time_major], **m.affine(dtype))]
    operands += gates([cells, inputs]) + gates([cells, cells])
    operands += [gates([cells])[gate] for gate in (0, 1, 3)] if peepholes else [-1] * 3
    operands += [*gates([cells], "int32" if is_int8 else dtype), -1, -1]
    operands.append(graph.tensor("", dtype, [batch, cells], variable=True, **hidden))
    operands.append(
        graph.tensor("", "int16" if is_int8 else dtype, [batch, cells], variable=True, **cell)
    )
    inner = [graph.tensor("", dtype, [0], **hidden) for _ in range(5 * is_int8)]
    graph.op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [*operands, -1, -1, -1, -1],
        [graph.output("", dtype, [*shape[:2], cells], **hidden)],
        fields={8: np.array(inner, i32)},
        cell_clip=m.pick(0, 0.7, 10),
        time_major=is_time_major,
    )
    longer = [length + 3 * (axis == 1 - is_time_major) for axis, length in enumerate(shape)]
    return m.case(m.values(dtype, shape), m.values(dtype, shape), m.values(dtype, longer))


def lstm_int8(m):
    return lstm(m, "int8")


def _int16_layer(m, op, shape, form, axis=0, **options):
    scale = m.pick(2.0**-12, m.rng.uniform(1e-4, 1e-3))
    scales = np.float32(m.pick(2.0**-7, m.rng.uniform(0.005, 0.01, m.pick(1, form[axis]))))
    x = m.free_input("int16", shape, [0], scale=scale)
    weights = m.graph.constant(m.values("int8", form), scale=scales, axis=axis)
    bias = m.graph.constant(m.values("int64", form[axis]) >> 42, scale=scales * np.float32(scale))
    y = m.graph.output("", "int16", [1], scale=scale * 2 ** m.count(0, 5))
    m.graph.op(op, [x, weights, bias], [y], **options)
    return m.case(m.values("int16", shape), np.full([3, *shape[1:]], -32768, np.int16))


def int16_convolution(m):
    shape = [1, m.count(9, 14), m.count(9, 14), m.pick(1, 2, 7, 40)]
    kernel, options, _ = m.window(shape[1:3])
    options["bias_type"] = m.pick(0, TYPE_CODES["int64"])
    return _int16_layer(m, "CONV_2D", shape, [m.pick(1, 8, 35), *kernel, shape[3]], **options)


def int16_depthwise(m):
    shape, multiplier = (
        [1, m.count(9, 14), m.count(9, 14), m.pick(8, 13, 70, 300)],
        m.pick(1, 1, 1, 2),
    )
    kernel, options, _ = m.window(shape[1:3])
    form = [1, *kernel, shape[3] * multiplier]
    return _int16_layer(
        m, "DEPTHWISE_CONV_2D", shape, form, axis=3, multiplier=multiplier, **options
    )


def int16_dense(m):
    shape = [m.pick(1, 70), m.pick(3, 64, 700)]
    form = [m.pick(1, 10, 67), shape[1]]
    return _int16_layer(m, "FULLY_CONNECTED", shape, form, activation=m.count(0, 3))


def _matmul_shapes(m, rows, depth, columns):
    """Give the shapes of two operands that broadcast, and the node's options."""
    adj_x, adj_y, batch = m.count(0, 1), m.count(0, 1), m.shape(m.count(0, 2), 3)

    def leading():
        return [m.pick(1, length, length) for length in batch[m.count(0, len(batch)) :]]

    left = leading() + [rows, depth][:: 1 - 2 * adj_x]
    right = leading() + [depth, columns][:: 1 - 2 * adj_y]
    if adj_x and IS_OLD_RUNTIME and right[-3:-2] == [1]:
        right = right[-2:]  # It would fill only the first of the results.
    return left, right, {"adj_x": adj_x, "adj_y": adj_y}


def int16_matmul(m, right_type="int16"):
    sizes = m.pick(1, 5, 70), m.pick(9, 33, 300), m.pick(1, 6, 37)
    left, right, options = _matmul_shapes(m, *sizes)
    scales = m.rng.uniform(1e-4, 1e-3, 2)
    operands = [m.graph.input("", "int16", left, scale=scales[0])]
    operands.append(m.graph.input("", right_type, right, scale=scales[1]))
    y = m.graph.output(
        "", "int16", [1], scale=scales.prod() * np.iinfo(right_type).max * m.count(1, 20)
    )
    m.graph.op("BATCH_MATMUL", operands, [y], **options)
    extremes = np.full(left, -32768, np.int16), np.full(right, -1, right_type)
    return m.case((m.values("int16", left), m.values(right_type, right)), extremes)


def int16_by_int8_matmul(m):
    return int16_matmul(m, "int8")


def _product_sizes(m):
    return (
        m.pick(m.count(2, 20), m.count(16, 70), m.count(16, 70), 500),
        m.pick(1, m.count(2, 70), m.count(2, 70), 701),
        m.pick(m.count(2, 20), 32, m.count(16, 70), m.count(16, 70)),
    )


def _int8_product(m, op, shapes, depth, is_constant=False, bias=None, **options):
    affines = m.affine("int8"), m.affine("int8")
    operands = [m.graph.input("", "int8", shapes[0], **affines[0])]
    if is_constant:
        operands.append(m.graph.constant(m.values("int8", shapes[1]), **affines[1]))
    else:
        operands.append(m.graph.input("", "int8", shapes[1], **affines[1]))
    scale = np.float32(affines[0]["scale"]) * np.float32(affines[1]["scale"])
    if op == "FULLY_CONNECTED":
        operands.append(-1 if bias is None else m.graph.constant(bias, scale=scale))
    # A small ratio shows how halves are rounded, and a large one keeps full sums in range.
    ratio = m.pick(4, 16, m.rng.uniform(2.1, 20), m.rng.uniform(50, 300) * np.sqrt(depth))
    y = m.graph.output("", "int8", [1], **m.affine("int8", float(scale * ratio)))
    m.graph.op(op, operands, [y], **options)
    varying = list(zip(shapes, affines, strict=True))[: 2 - is_constant]
    near = [m.rng.integers(-5, 6, shape) + own["zero_point"] for shape, own in varying]
    return m.case(
        tuple(np.clip(values, -128, 127).astype(np.int8) for values in near),
        tuple(m.values("int8", shape) for shape, _ in varying),
        tuple(np.full(shape, m.pick(-128, 127), np.int8) for shape, _ in varying),
    )


def int8_matmul(m):
    rows, depth, columns = _product_sizes(m)
    *shapes, options = _matmul_shapes(m, rows, depth, columns)
    return _int8_product(m, "BATCH_MATMUL", shapes, depth, m.pick(False, False, True), **options)


def int8_dense(m):
    rows, depth, columns = _product_sizes(m)
    shapes = [*m.shape(m.count(0, 1), 2), rows, depth], [columns, depth]
    bias = m.pick(None, m.values("int32", columns) >> m.pick(0, 18, 24))
    options = {"activation": m.count(0, 3), "keep_dims": m.count(0, 1)}
    return _int8_product(m, "FULLY_CONNECTED", shapes, depth, bias=bias, **options)


def softmax_8bit(m):
    dtype, length = m.pick("int8", "uint8"), m.pick(16, m.count(2, 40), m.count(2, 40), 400, 2100)
    shape = [1, 2048 // length + m.count(4, 300), length]
    x = m.free_input(dtype, shape, [0, 2], **m.affine(dtype, m.pick(None, m.rng.uniform(0.1, 1))))
    scale = 1 / 256 if dtype == "int8" else m.pick(1 / 256, 1 / 255, 1 / 1000)
    y = m.graph.output("", dtype, shape, scale=scale, zero_point=-128 * (dtype == "int8"))
    m.graph.op("SOFTMAX", [x], [y], beta=m.pick(1.0, m.rng.uniform(0.1, 3)))
    # Each share of 512 equal values is exactly half a step.
    equal = np.full([1, shape[1], 512], 7, dtype)
    other = m.values(dtype, [2, shape[1], length + 1]) >> m.count(0, 6)
    return m.case(m.values(dtype, shape), other, equal, m.values(dtype, [1, shape[1], 1]))


def arg_max(m):
    dtype, shape = (
        m.pick("float32", "int8", "uint8"),
        [1, m.pick(3, 40, 300), m.pick(2, 3, 4, 21, 64, 300)],
    )
    result, axis = (
        m.pick("int32", "int64"),
        m.graph.constant(np.array(m.pick(1, 2, -1), m.pick(i32, np.int64))),
    )
    x = m.free_input(dtype, shape, [0], **m.affine(dtype))
    y = m.graph.output("", result, [1])
    m.graph.op(m.pick("ARG_MAX", "ARG_MIN"), [x, axis], [y], out_type=i8(TYPE_CODES[result]))
    values, ties = m.values(dtype, shape), m.rng.integers(0, 3, [3, *shape[1:]]).astype(dtype)
    return m.case(values, ties, m.spoiled(values), np.full_like(values, values.min()))


def detection(m):
    dtype, boxes, classes = m.pick("float32", "uint8"), m.pick(40, 600, 3000), m.pick(1, 3, 20)
    options = {"max_detections": m.pick(1, 5, 30), "max_classes_per_detection": m.pick(1, 1, 2)}
    options |= {"num_classes": classes, "use_regular_nms": m.pick(False, True)}
    options |= {
        "nms_score_threshold": m.pick(0.0, 0.3, 0.99, 2.0),
        "nms_iou_threshold": m.pick(0.05, 0.6),
    }
    options |= {"detections_per_class": m.pick(2, 100)} | {f"{axis}_scale": 8.0 for axis in "yxhw"}
    affine = {"scale": 1 / 256} if dtype == "uint8" else {}

    def fractions(shape, levels=256):
        steps = m.rng.integers(0, levels, shape) * (256 // levels)
        return (steps if affine else steps / 256).astype(dtype)

    shapes = [1, boxes, m.pick(4, 6)], [1, boxes, classes + m.count(0, 1)]
    operands = [m.graph.input("", dtype, shape, **affine) for shape in shapes]
    operands.append(m.graph.constant(fractions([boxes, 4]), **affine))
    m.graph.custom(
        "TFLite_Detection_PostProcess", operands, [m.graph.output() for _ in range(4)], options
    )
    feeds = [(fractions(shapes[0]), fractions(shapes[1], levels)) for levels in (256, 4, 1)]
    names = "num_classes", "max_detections", "nms_score_threshold", "use_regular_nms"
    if not IS_OLD_RUNTIME:  # It can crash on a NaN score.
        feeds.append((feeds[0][0], m.spoiled(feeds[0][1])))
    return m.case(*feeds, settings=tuple(float(options[name]) for name in names))


# Each family's optimization, for nodes that a builtin kernel would run, or that XNNPACK would.
BUILTIN = {
    unary_table: "table",
    binary_table: "table",
    fft: "fft",
    magnitude: "magnitude",
    power: "power",
    **dict.fromkeys((strided_slice, gather, join, split, mirror_pad), "movement"),
    **dict.fromkeys((lstm, lstm_int8), "lstm"),
    **dict.fromkeys((int16_convolution, int16_depthwise, int16_dense), "int16"),
    **dict.fromkeys((int16_matmul, int16_by_int8_matmul), "int16"),
    **dict.fromkeys((int8_matmul, int8_dense), "matmul_8bit"),
    softmax_8bit: "softmax_8bit",
    arg_max: "arg_max",
    detection: "detection",
}
FROM_XNNPACK = {
    pad: "movement",
    channelwise: "channelwise",
    **dict.fromkeys((thin_convolution, transposed_convolution), "thin_convolution"),
}
FAMILIES = BUILTIN | FROM_XNNPACK
ONLY_FOR_AVX2 = int8_dense, *[int8_matmul] * IS_OLD_RUNTIME
NEEDS_X86 = [lstm_int8, int8_matmul, int8_dense, softmax_8bit]


def require_kernel(family):
    """Skip the test, by the name of what is missing, if this family's kernel cannot run here."""
    if family in NEEDS_X86 and not IS_X86:
        skip_for_lack_of("x86-64")
    if family is int16_by_int8_matmul and IS_OLD_RUNTIME:
        skip_for_lack_of("a runtime with BATCH_MATMUL of int16 by int8")


def planned_lanes(family):
    """The width of vector with which the most of a family's nodes are taken."""
    return 8 if family in ONLY_FOR_AVX2 else 16
