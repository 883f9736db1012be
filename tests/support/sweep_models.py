"""Turns a case of `sweep_cases` into a model, and runs that so that stray memory would show.

One byte of junk fills a spare input after each real one, and the outputs before a call. Another
process uses another byte, so a stray read or a missing write shows as a difference between them.
"""

import ctypes
from typing import NamedTuple

import numpy as np

import tflite_cy as tfl
from support import model_builder as mb
from support.sweep_cases import DECLARED_OUTPUTS, Case
from tflite_cy._schema.op_traits import BUILTIN_NAMES

# "hybrid" is float32 with int8 weights.
TYPES = ["float32", "int8", "int32", "bool", "complex64", "hybrid", "uint8", "int16", "int64"]
TYPES += ["string", "float16", "uint32", "float64", "uint16"]
SCALES = {"int8": 1 / 16, "uint8": 1 / 16, "int16": 1 / 4096}
# Some ops insist on one of these for their result.
OUTPUT_QUANTIZATIONS = [(1 / 256, -128), (1 / 128, 0), (1 / 16, 127), (2**-15, 0)]
# The first two are computed when they are prepared. The last writes only the rows that it counts.
KEEP_OUTPUTS = {"SHAPE", "RANK", "TFLite_Detection_PostProcess"}
# With other types these are wrong on any shape, which makes the model a defective one.
FLOAT_ONLY = {"FAKE_QUANT", "LSH_PROJECTION", "EMBEDDING_LOOKUP_SPARSE"}
VERSIONS = dict.fromkeys(
    ("BROADCAST_TO", "Landmarks2TransformMatrix", "TransformTensorBilinear", "TransformLandmarks"),
    2,
)
# The ops whose weights may have a scale for each channel.
CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
FENCE = 1024
PATTERN = np.random.default_rng(0).integers(1, 4, 1009, np.int8)


class Recipe(NamedTuple):
    """All that `build` needs. With `has_constants`, only the "data" operands are inputs."""

    case: Case
    tried: str
    has_constants: bool
    output_shapes: list
    output_quantization: tuple | None
    is_per_channel: bool


class Built(NamedTuple):
    """`inputs` has each one's operand and type. `operands` has tensors, or -1 for those omitted."""

    builder: mb.ModelBuilder
    inputs: list
    operands: list


def values_of(operand, dtype, shape):
    if operand.values is not None:
        values = np.resize(operand.values, shape)
    else:
        values = np.resize(PATTERN[len(operand.shape) :], shape)
        values = values > 1 if dtype == "bool" else values
    return np.asarray(values).astype("S" if dtype == "string" else dtype)


def type_of(operand, tried):
    if operand.dtype is not None:
        return operand.dtype
    if tried == "hybrid":
        return "int8" if operand.role == "weight" else "float32"
    if operand.role == "bias" and tried in SCALES:
        return "int64" if tried == "int16" else "int32"
    return tried


def quantization(dtype, tried, role="data"):
    if role == "bias" and tried in SCALES:
        return {"scale": SCALES[tried] ** 2}
    return {"scale": SCALES[dtype]} if dtype in SCALES else {}


def build(recipe):
    """A fence follows each input."""
    case, tried, has_constants, output_shapes, output_quantization, is_per_channel = recipe
    model = mb.ModelBuilder()
    g, inputs, operands = model.main, [], []
    for operand in case.operands:
        if operand is None:
            operands.append(-1)
            continue
        dtype = type_of(operand, tried)
        scale = quantization(dtype, tried, operand.role)
        if scale and is_per_channel and operand.role in ("weight", "bias"):
            axis = CHANNEL_AXES[case.op] if operand.role == "weight" else 0
            scale = {"scale": [scale["scale"]] * operand.shape[axis], "axis": axis}
        if operand.role == "variable":
            operands.append(g.tensor("", dtype, operand.shape, variable=True, **scale))
        elif operand.role != "data" and has_constants:
            operands.append(g.constant(values_of(operand, dtype, operand.shape), dtype, **scale))
        else:
            operands.append(g.input("", dtype, operand.shape, **scale))
            fence = g.input("", "uint8", [FENCE])
            if case.op == "STABLEHLO_CASE":  # It takes the memory of every unused input.
                g.op("RANK", [fence], [g.tensor("", "int32")])
            inputs.append((operand, dtype))
    plain = "float32" if tried == "hybrid" else tried
    for dtype, shape in zip(case.outputs, output_shapes, strict=True):
        scale = quantization(dtype or plain, tried)
        if scale and output_quantization:
            size, zero = output_quantization
            scale = {"scale": size, "zero_point": zero + 128 * (tried == "uint8")}
        g.output("", dtype or plain, shape, **scale)
    add_nodes(model, case, operands, plain)
    return Built(model, inputs, operands)


def add_nodes(model, case, operands, dtype):
    g, op = model.main, case.op
    kind = {"dtype": dtype, **quantization(dtype, dtype)}
    if op == "ASSIGN_VARIABLE":
        handle, old, new = g.tensor("", "resource"), *(g.tensor(shape=(2, 3), **kind) for _ in "ab")
        start = model.subgraph()
        for graph, variable in ((start, start.tensor("", "resource")), (g, handle)):
            graph.op("VAR_HANDLE", [], [variable], shared_name="v")
        zeros = start.constant(np.zeros((2, 3), dtype), **quantization(dtype, dtype))
        start.op(op, [0, zeros], [])
        g.op("CALL_ONCE", [], [], init=start)
        g.operators.reverse()
        g.op("READ_VARIABLE", [handle], [old])
        g.op("ADD", [old, *operands], [new])
        g.op(op, [handle, new], [])
        g.op("READ_VARIABLE", [handle], g.outputs)
    elif op in ("HASHTABLE_FIND", "HASHTABLE_IMPORT"):
        table = g.tensor("", "resource", [1])
        fixed = [g.constant([1, 5], "int64"), g.constant(["x", "y"])]
        filled, asked = (fixed, operands) if op == "HASHTABLE_FIND" else (operands, fixed)
        g.op("HASHTABLE", [], [table])
        g.op("HASHTABLE_IMPORT", [table, *filled], [])
        g.op("HASHTABLE_FIND", [table, *asked], g.outputs)
    elif op == "MaxUnpooling2D":
        pooled = [g.tensor(shape=(1, 2, 2, 3), **kind) for _ in "abc"]
        g.custom("MaxPoolingWithArgmax2D", operands[1:], pooled[:2], case.options["raw"])
        g.op("ADD", [operands[0], pooled[0]], pooled[2:])
        g.custom(op, [pooled[2], pooled[1]], g.outputs, case.options["raw"])
    elif op not in BUILTIN_NAMES:
        g.custom(
            op,
            operands,
            g.outputs,
            case.options.get("raw", case.options),
            version=VERSIONS.get(op, 1),
        )
    else:
        g.op(op, operands, g.outputs, version=VERSIONS.get(op, 1), **case.options)
    if op in ("STABLEHLO_SCATTER", "STABLEHLO_REDUCE_WINDOW"):
        body = model.subgraph()
        body.op("STABLEHLO_ADD", [body.input(**kind), body.input(**kind)], [body.output(**kind)])
    elif op in ("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "WHILE"):
        body = model.subgraph()
        if op == "WHILE":
            count = [body.input("", "int32"), body.constant(1)]
            body.op("SUB", count, [body.output("", "int32")])
            test = model.subgraph()
            test.op(
                "GREATER", [test.input("", "int32"), test.constant(0)], [test.output("", "bool")]
            )
            test.input(shape=(2, 3), **kind)
        given = [body.input(shape=(2, 3), **kind), body.constant(np.ones((2, 3), dtype))]
        body.op("ATAN2", given, [body.output(shape=(2, 3), **kind)])


def attempt(net, values, junk):
    """Give the outputs, or the text of the refusal."""
    fence = np.full(FENCE, junk, np.uint8)
    try:
        net.resize_inputs({2 * at: array.shape for at, array in enumerate(values)})
        for at, array in enumerate(values):
            net.inputs[2 * at].write(array)
            net.inputs[2 * at + 1].write(fence)
        if net.is_static and not KEEP_OUTPUTS & set(net.model.operators):
            for output in net.outputs:
                ctypes.memset(np.asarray(output).ctypes.data, junk, output.nbytes)
        net.invoke()
        results = [output.read() for output in net.outputs if output.name != "bystander's"]
    except tfl.TFLiteError as error:
        return str(error)
    for at in range(len(values)):
        assert net.inputs[2 * at + 1].read().tobytes() == fence.tobytes(), "a fence was overwritten"
    return results


def patched(model, constants, scales, zero_points):
    """Give a model's bytes with other constants, scales and zero points, by the tensors' indices.

    This is far quicker than building it again. A scale of None takes the quantization away.
    """
    original = np.frombuffer(model._program.buffer, np.uint8)
    data, tensors = original.copy(), model._layout.subgraphs[0].tensors
    for index, values in constants.items():
        data[tensors[index].data.start : tensors[index].data.end] = values.ravel().view(np.uint8)
    for index, scale in scales.items():
        old = tensors[index].quantization.scales
        start = old.ctypes.data - original.ctypes.data
        if scale is None:
            data[start - 4 : start] = 0  # The length of the vector.
        else:
            data[start : start + old.nbytes].view(np.float32)[:] = scale
    for index, zero_point in zero_points.items():
        old = tensors[index].quantization.zero_points
        start = old.ctypes.data - original.ctypes.data
        data[start : start + old.nbytes].view(np.int64)[:] = zero_point
    return data.tobytes()


def usual_values(inputs):
    return [values_of(operand, dtype, operand.shape) for operand, dtype in inputs]


def working_recipe(case, tried, has_constants, is_per_channel=False):
    """Find what the outputs must be declared as, or give None for a type that the op lacks."""
    shapes = DECLARED_OUTPUTS.get(case.op, [()] * len(case.outputs))
    # This kernel reads a scale for each channel, however many there are.
    is_per_channel |= (case.op, tried) == ("DEPTHWISE_CONV_2D", "hybrid")
    for output_quantization in [None, *OUTPUT_QUANTIZATIONS * (tried in SCALES)]:
        recipe = Recipe(case, tried, has_constants, shapes, output_quantization, is_per_channel)
        try:
            model, inputs, _ = build(recipe)
            net = tfl.Interpreter(model.build(), xnnpack=case.op in DECLARED_OUTPUTS)
        except (tfl.TFLiteError, ValueError):
            return None
        results = attempt(net, usual_values(inputs), 0)
        if not isinstance(results, str):
            return recipe._replace(output_shapes=[result.shape for result in results])
    return None
