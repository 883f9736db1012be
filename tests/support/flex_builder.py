"""Builds models of Flex ops. Needs TensorFlow, which it imports on use."""

import numpy as np
from flatbuffers import flexbuffers

from support.model_builder import ModelBuilder


def flex_options(op, serialized):
    """A Flex node's options, in the converter's form: two strings, whatever their bytes."""
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(op)
        # The builder takes only valid text, so the bytes replace a filler of their length.
        builder.String("~" * len(serialized))
    return bytes(builder.Finish()).replace(b"~" * len(serialized), serialized, 1)


def flex_op(graph, op, inputs, outputs, **attributes):
    """Add a Flex node. An attribute of the type "type" is a name, such as ``T="float32"``."""
    import tensorflow as tf
    from tensorflow.python.framework import op_def_library, op_def_registry

    definition = tf.compat.v1.NodeDef(name=op, op=op)
    kinds = {attr.name: attr.type for attr in op_def_registry.get(op).attr} if attributes else {}
    for name, value in attributes.items():
        if not isinstance(value, tf.compat.v1.AttrValue):
            value = op_def_library.value_to_attr_value(value, kinds[name], name)
        definition.attr[name].CopyFrom(value)
    graph.custom(f"Flex{op}", inputs, outputs, flex_options(op, definition.SerializeToString()))


def one_node(op="Sinh", shape=(2, 3), dtype="float32", **attributes):
    """`y = op(x)`, for a TensorFlow op of one input whose type is the attribute `T`."""
    model = ModelBuilder()
    g = model.main
    x, y = g.input("x", dtype, shape), g.output("y", dtype, shape)
    flex_op(g, op, [x], [y], T=dtype, **attributes)
    return model.build()


def variable(graph, name, shape=()):
    """Add a float32 TensorFlow variable, and give its handle."""
    handle = graph.tensor(dtype="resource")
    flex_op(graph, "VarHandleOp", [], [handle], dtype="float32", shape=shape, shared_name=name)
    return handle


def accumulator(shape=(2,)):
    """`total` is the sum of every `x` so far, kept in a TensorFlow variable."""
    model = ModelBuilder()
    g, init = model.main, model.subgraph("init")
    operands = [variable(init, "total", shape), init.constant(np.zeros(shape, np.float32))]
    flex_op(init, "AssignVariableOp", operands, [], dtype="float32")
    g.op("CALL_ONCE", [], [], init=init)
    handle = variable(g, "total", shape)
    flex_op(g, "AssignAddVariableOp", [handle, g.input("x", shape=shape)], [], dtype="float32")
    flex_op(g, "ReadVariableOp", [handle], [g.output("total", shape=shape)], dtype="float32")
    return model.build()


def with_flex(converter):
    """Run one of TensorFlow's converters, with Flex ops allowed."""
    import tensorflow as tf

    sets = tf.lite.OpsSet
    converter.target_spec.supported_ops = [sets.TFLITE_BUILTINS, sets.SELECT_TF_OPS]
    return converter.convert()


def converted(function, *specs, lower_lists=True):
    """What the converter makes of a `tf.function`."""
    import tensorflow as tf

    concrete = function.get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], function)
    converter._experimental_lower_tensor_list_ops = lower_lists
    return with_flex(converter)
