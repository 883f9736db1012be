"""Small ready-made models. Each function returns the file's bytes."""

import numpy as np

from support.model_builder import ModelBuilder, f32, i32, support_metadata, tensor_metadata


def identity(dtype="float32", shape=(2, 3), **tensor_options):
    """No nodes: the tensor `x`, of any type and shape, is both the input and the output."""
    model = ModelBuilder()
    model.main.outputs.append(model.main.input("x", dtype, shape, **tensor_options))
    return model.build()


def add(dtype="float32", shape=(2, 3)):
    """`sum = a + b`."""
    model = ModelBuilder()
    g = model.main
    operands = [g.input("a", dtype, shape), g.input("b", dtype, shape)]
    g.op("ADD", operands, [g.output("sum", dtype, shape)])
    return model.build()


def quantized(dtype="int8", shape=(1, 4), scale=0.5, zero_point=-10):
    """`y = x + x` in real values. `y` has twice the scale, so its raw values equal those of `x`."""
    model = ModelBuilder()
    g = model.main
    x = g.input("x", dtype, shape, scale=scale, zero_point=zero_point)
    g.op("ADD", [x, x], [g.output("y", dtype, shape, scale=2 * scale, zero_point=zero_point)])
    return model.build()


DENSE_WEIGHTS = np.arange(12, dtype=f32).reshape(3, 4) / 4 - 1
DENSE_BIAS = np.array([0.5, -1, 2], f32)


def dense(batch=-1, **build_options):
    """`y[batch, 3] = relu(hidden)`, where `hidden = x[batch, 4] @ DENSE_WEIGHTS.T + DENSE_BIAS`."""
    model = ModelBuilder()
    g = model.main
    x = g.input("x", shape=[batch, 4])
    weights, bias = g.constant(DENSE_WEIGHTS, name="weights"), g.constant(DENSE_BIAS, name="bias")
    hidden = g.tensor("hidden", shape=[batch, 3])
    g.op("FULLY_CONNECTED", [x, weights, bias], [hidden])
    g.op("RELU", [hidden], [g.output("y", shape=[batch, 3])])
    return model.build(**build_options)


def where(size=6):
    """`indices`, int64 [n, 1], of the true values in `mask`: a shape that depends on the data."""
    model = ModelBuilder()
    g = model.main
    g.op("WHERE", [g.input("mask", "bool", [size])], [g.output("indices", "int64", [-1, 1])])
    return model.build()


def runtime_reshape(size=6):
    """`y = x.reshape(shape)`, where `shape` is an int32 [2] input."""
    model = ModelBuilder()
    g = model.main
    operands = [g.input("x", shape=[size]), g.input("shape", "int32", [2])]
    g.op("RESHAPE", operands, [g.output("y", shape=[-1, -1])])
    return model.build()


def accumulator(shape=(1, 2)):
    """`total` is the sum of every `x` so far, kept in a resource variable that starts at zero."""
    model = ModelBuilder()
    g, init = model.main, model.subgraph("init")
    handle = init.tensor("handle", "resource")
    init.op("VAR_HANDLE", [], [handle], shared_name="total")
    init.op("ASSIGN_VARIABLE", [handle, init.constant(np.zeros(shape, f32))], [])

    x, total = g.input("x", shape=shape), g.output("total", shape=shape)
    handle, before = g.tensor("handle", "resource"), g.tensor("before", shape=shape)
    g.op("CALL_ONCE", [], [], init=init)
    g.op("VAR_HANDLE", [], [handle], shared_name="total")
    g.op("READ_VARIABLE", [handle], [before])
    g.op("ADD", [before, x], [total])
    g.op("ASSIGN_VARIABLE", [handle, total], [])
    return model.build()


def variable_tensor(size=2):
    """`total[1, size]` is the sum of every `x` so far, kept in an RNN's variable tensor."""
    model = ModelBuilder()
    g = model.main
    x, eye = g.input("x", shape=[1, size]), g.constant(np.eye(size, dtype=f32))
    state = g.tensor("state", shape=[1, size], variable=True)
    operands = [x, eye, eye, g.constant(np.zeros(size, f32)), state]
    g.op("RNN", operands, [g.output("total", shape=[1, size])])
    return model.build()


def while_counter():
    """Counts up to the int32 scalar `limit`, one trip at a time, and returns `count`."""
    model = ModelBuilder()
    g, cond, body = model.main, model.subgraph("cond"), model.subgraph("body")
    operands = [cond.input("count", "int32"), cond.input("limit", "int32")]
    cond.op("LESS", operands, [cond.output("more", "bool")])
    count, limit = body.input("count", "int32"), body.input("limit", "int32")
    body.op("ADD", [count, body.constant(1)], [body.output("next", "int32")])
    body.outputs.append(limit)
    operands = [g.constant(0), g.input("limit", "int32")]
    results = [g.output("count", "int32"), g.tensor("limit_out", "int32")]
    g.op("WHILE", operands, results, cond=cond, body=body)
    return model.build()


def branch(shape=(2,)):
    """`y = x + x` if the bool [1] `condition` holds, else `x * x`."""
    model = ModelBuilder()
    for op in ("ADD", "MUL"):
        g = model.subgraph(op.lower())
        x = g.input("x", shape=shape)
        g.op(op, [x, x], [g.output("y", shape=shape)])
    g = model.main
    operands = [g.input("condition", "bool", [1]), g.input("x", shape=shape)]
    g.op("IF", operands, [g.output("y", shape=shape)], then_graph=1, else_graph=2)
    return model.build()


def two_signatures(shape=(-1,)):
    """Two entry points, whose names are not in sorted order and differ from the tensors' names.

    "combine" (the main graph): `(x, a) -> (sum = x + a, difference = x - a)`.
    "scale": `x -> y = 3 * x`.
    """
    model = ModelBuilder()
    g = model.main
    x, a = g.input("combine_x:0", shape=shape), g.input("combine_a:0", shape=shape)
    total, difference = g.output("call:0", shape=shape), g.output("call:1", shape=shape)
    g.op("ADD", [x, a], [total])
    g.op("SUB", [x, a], [difference])
    model.signature("combine", g, {"x": x, "a": a}, {"sum": total, "difference": difference})
    g = model.subgraph("scale")
    x, y = g.input("scale_x:0", shape=shape), g.output("call_1:0", shape=shape)
    g.op("MUL", [x, g.constant(3.0)], [y])
    model.signature("scale", g, {"x": x}, {"y": y})
    return model.build()


def string_gather():
    """`picked = words[indices]`: resizable vectors of 3 strings and of 2 int32 values."""
    model = ModelBuilder()
    g = model.main
    resizable = {7: np.array([-1], i32)}
    words = g.input("words", "string", [3], fields=resizable)
    indices = g.input("indices", "int32", [2], fields=resizable)
    g.op("GATHER", [words, indices], [g.output("picked", "string", [2], fields=resizable)])
    return model.build()


def explicit_state(shape=(1, 2)):
    """`(x, state) -> (y = 2 * next_state, next_state = state + x)`, for `feedback=`."""
    model = ModelBuilder()
    g = model.main
    x, state = g.input("x", shape=shape), g.input("state", shape=shape)
    y, next_state = g.output("y", shape=shape), g.output("next_state", shape=shape)
    g.op("ADD", [state, x], [next_state])
    g.op("MUL", [next_state, g.constant(2.0)], [y])
    return model.build()


def custom_op(name="Sinh", options=None, shape=(2, 3), **build_options):
    """`y = name(x)`, for one custom or Flex op."""
    model = ModelBuilder()
    g = model.main
    g.custom(name, [g.input("x", shape=shape)], [g.output("y", shape=shape)], options)
    return model.build(**build_options)


def detector(order=(0, 1, 2, 3), names=None, **options):
    """Finds 3 of 6 boxes. `order` picks the op's outputs for the graph, which declares no shapes.

    `names` are the outputs' names in the metadata.
    """
    model = ModelBuilder()
    g = model.main
    operands = [g.input("encodings", shape=[1, 6, 4]), g.input("logits", shape=[1, 6, 3])]
    operands.append(g.constant(np.ones((6, 4), np.float32)))
    results = [g.tensor(f"op:{role}") for role in range(4)]
    settings = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2}
    settings |= {f"{axis}_scale": 10.0 for axis in "yxhw"}
    settings |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5}
    g.custom("TFLite_Detection_PostProcess", operands, results, settings | options)
    g.outputs += [results[role] for role in order]
    if names:
        described = support_metadata(outputs=map(tensor_metadata, names))
        model.metadata("TFLITE_METADATA", described)
    return model.build()


def many_pads(count):
    model = ModelBuilder()
    g = model.main
    x, widths = g.input(shape=[1, 8, 8, 3]), g.constant([[0, 0], [1, 1], [1, 1], [0, 0]])
    for _ in range(count):
        g.op("PAD", [x, widths], [g.tensor(shape=[1, 10, 10, 3])])
    g.outputs.append(len(g.tensors) - 1)
    return model.build()


def many_variables(count):
    """Each variable adds the one before it to itself. The first adds `x[-1]`."""
    model = ModelBuilder()
    g, init = model.main, model.subgraph("init")
    g.op("CALL_ONCE", [], [], init=init)
    total, zero = g.input("x", shape=[-1]), init.constant([0.0])
    for number in range(count):
        handle, first = (each.tensor("", "resource") for each in (g, init))
        init.op("VAR_HANDLE", [], [first], shared_name=str(number))
        init.op("ASSIGN_VARIABLE", [first, zero], [])
        old, new = g.tensor(shape=[1]), g.tensor(shape=[1])
        g.op("VAR_HANDLE", [], [handle], shared_name=str(number))
        g.op("READ_VARIABLE", [handle], [old])
        g.op("ADD", [old, total], [new])
        g.op("ASSIGN_VARIABLE", [handle, new], [])
        total = new
    g.outputs.append(total)
    return model.build()
