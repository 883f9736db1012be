"""Turns a Flex node's NodeDef into what TensorFlow's eager runtime takes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework import function_pb2, node_def_pb2

from tflite_cy.errors import DelegateError, ModelError

from ._tensorflow import find_op

if TYPE_CHECKING:
    from tflite_cy._custom_ops.base import Node

    from ._state import State

# The field of an AttrValue, or of its list, that holds each type of attribute.
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type", "shape": "shape"}
# Under this name, each run makes a new resource, which dies with its last handle.
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
# TensorFlow frees their resources at the end of a graph's step, and eager code has no steps.
_PER_STEP_OPS = frozenset({"TensorArrayV3", "TensorArrayGradV3", "StackV2"})
_QUANTIZED = frozenset(dtype.as_datatype_enum for dtype in tf.dtypes.QUANTIZED_DTYPES)


class Call(NamedTuple):
    """One op, ready to execute.

    Attributes
    ----------
    op : str
    target : str
        The op, or a function that holds it.
    attributes : tuple
        Names and values, alternating.
    quantized_inputs : tuple
        The position and type of each operand that TFLite holds as plain integers.
    resource_name : bytes or None
        Set if its first output names a resource that lasts as long as the interpreter.
    is_per_step : bool
        Whether its first output names a resource that lasts for one invoke.
    """

    op: str
    target: str
    attributes: tuple[Any, ...]
    quantized_inputs: tuple[tuple[int, int], ...]
    resource_name: bytes | None
    is_per_step: bool


def read_call(node: Node, state: State) -> Call:
    definition = _node_def(node)
    op, attrs = definition.op, definition.attr
    context = f"while processing the attributes of {op!r}, {node!r}"
    schema = find_op(op)
    if schema is None:
        raise DelegateError(
            f"{context}: TensorFlow {tf.__version__} has no such op. If it comes from a library "
            "such as tensorflow-text, import that first."
        )
    _complete(attrs, schema, context)
    input_types = [dtype for arg in schema.input_arg for dtype in _types(arg, attrs)]
    output_types = [dtype for arg in schema.output_arg for dtype in _types(arg, attrs)]
    for role, types, declared in (
        ("inputs", input_types, [spec for spec in node.inputs if spec is not None]),
        ("outputs", output_types, node.outputs),
    ):
        if len(types) != len(declared):
            raise ModelError(
                f"{node!r} has the wrong number of {role}: the model declares {len(declared)}, "
                f"and {op!r} has {len(types)}"
            )

    makes_resource = output_types[:1] == [tf.resource.as_datatype_enum]
    resource_name = _isolate(definition, node, state) if makes_resource else None
    attributes: list[Any] = []
    if _needs_own_kernel(schema, attrs):
        target = state.add_function(_as_function(definition, schema, input_types, output_types))
    else:
        target = op
        for attr in schema.attr:
            if attr.name in attrs:
                attributes += attr.name, _value(attrs[attr.name], attr.type)
    quantized = tuple(entry for entry in enumerate(input_types) if entry[1] in _QUANTIZED)
    return Call(op, target, tuple(attributes), quantized, resource_name, op in _PER_STEP_OPS)


def _node_def(node: Node) -> Any:
    problem = f"invalid NodeDef in {node!r}"
    try:
        options = node.options
    except ModelError as error:
        raise ModelError(f"{problem}: {error}") from error
    if not (
        isinstance(options, list) and len(options) == 2 and isinstance(options[1], str | bytes)
    ):
        raise ModelError(f"{problem}: a Flex node's options hold an op's name and its NodeDef")
    # The FlexBuffer calls it a string, so it comes as text if it happens to be valid UTF-8.
    serialized = options[1].encode() if isinstance(options[1], str) else options[1]
    try:
        definition = node_def_pb2.NodeDef.FromString(serialized)
    except Exception as error:
        raise ModelError(f"{problem}: {error}") from error
    if not definition.op:
        if not isinstance(options[0], str):
            raise ModelError(f"{problem}: it names no op")
        definition.op = options[0]
    return definition


def _complete(attrs: Any, schema: Any, context: str) -> None:
    """Add the defaults, drop what the op does not know as TensorFlow does, and check the rest."""
    for name in set(attrs).difference(attr.name for attr in schema.attr):
        del attrs[name]
    counts = {
        arg.number_attr or arg.type_list_attr for arg in (*schema.input_arg, *schema.output_arg)
    }
    for attr in schema.attr:
        if attr.name not in attrs and attr.HasField("default_value"):
            attrs[attr.name].CopyFrom(attr.default_value)
        if attr.name not in attrs:
            if attr.name in counts:
                raise ModelError(f"{context}: {attr.name!r} is missing")
            continue
        if "func" in attr.type:
            raise DelegateError(
                f"{context}: {attr.name!r} names a function, and ops that call functions are not "
                "supported"
            )
        is_list = attr.type.startswith("list(")
        held = attrs[attr.name].WhichOneof("value")
        if held not in (("list", None) if is_list else (_FIELDS.get(attr.type, attr.type),)):
            raise ModelError(f"{context}: {attr.name!r} must be of type {attr.type}")
        if attr.name in counts and not 0 <= attrs[attr.name].i < 1 << 24:
            raise ModelError(f"{context}: {attr.name!r} cannot be {attrs[attr.name].i}")


def _types(arg: Any, attrs: Any) -> list[int]:
    """Give the type of each tensor in one of an op's arguments, or 0 where it is not stated."""
    if arg.type_list_attr:
        return list(attrs[arg.type_list_attr].list.type)
    dtype: int = attrs[arg.type_attr].type if arg.type_attr in attrs else arg.type
    count: int = attrs[arg.number_attr].i if arg.number_attr else 1
    return [dtype] * count


def _value(attr: Any, kind: str) -> Any:
    item_kind = kind.removeprefix("list(").removesuffix(")")
    field = _FIELDS[item_kind]
    items: Iterable[Any] = (
        [getattr(attr, field)] if item_kind == kind else getattr(attr.list, field)
    )
    if field == "shape":
        items = [None if shape.unknown_rank else [dim.size for dim in shape.dim] for shape in items]
    values = list(items)
    return values[0] if item_kind == kind else values


def _isolate(definition: Any, node: Node, state: State) -> bytes | None:
    """Move a variable, table or queue into the interpreter's container, and give its name."""
    attrs = definition.attr
    if "container" not in attrs or "shared_name" not in attrs:
        return None
    name: bytes = attrs["shared_name"].s
    if name == _ANONYMOUS:
        return None
    if not name and "use_node_name_sharing" in attrs and attrs["use_node_name_sharing"].b:
        name = definition.name.encode()
    # A nameless resource would belong to its kernel, which equal nodes share across interpreters.
    name = b"named/%s/%s" % (attrs["container"].s, name) if name else repr(node).encode()
    attrs["container"].s, attrs["shared_name"].s = state.container.encode(), name
    # Resources of different types may have one name.
    return b"%s/%s" % (definition.op.encode(), name)


def _needs_own_kernel(schema: Any, attrs: Any) -> bool:
    """A seeded generator lives in its kernel, and a lone op cannot take a tensor attribute."""
    is_seeded = any(attrs[name].i for name in ("seed", "seed2") if name in attrs)
    return (schema.is_stateful and is_seeded) or any("tensor" in attr.type for attr in schema.attr)


def _as_function(definition: Any, schema: Any, inputs: list[int], outputs: list[int]) -> Any:
    function = function_pb2.FunctionDef()
    function.signature.is_stateful = schema.is_stateful
    body = function.node_def.add(name="op", op=definition.op, attr=definition.attr)
    for position, dtype in enumerate(inputs):
        body.input.append(function.signature.input_arg.add(name=f"in{position}", type=dtype).name)
    results = [
        f"op:{arg.name}:{position}"
        for arg in schema.output_arg
        for position in range(len(_types(arg, definition.attr)))
    ]
    for position, (result, dtype) in enumerate(zip(results, outputs, strict=True)):
        function.ret[function.signature.output_arg.add(name=f"out{position}", type=dtype).name] = (
            result
        )
    return function
