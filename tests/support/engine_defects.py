"""Seeded damage to the shapes, operands, options and quantization of a network."""

import numpy as np

from .engine_graphs import random_graph
from .model_builder import TYPE_CODES, i8, i32, u8, u32

_NUMBERS = (0, 0, 1, 1, 2, 3, 4, 5, 7, -1, -1, -2, 127, 300, 2**15, 2**31 - 1, -(2**31))
_SCALES = (0, -1, 1e-45, 1e-38, 1e-20, 1e-6, 1e-3, 1, 300, 1e20, 3e38, np.inf, np.nan)


def damaged_graph(seed):
    """Give a network with one or two defects, and the words for them."""
    n = random_graph(seed)
    n.build()
    kinds = [_shape, _operand, _option, _quantization, _constant, _tensor, _node]
    return n, [n.pick(*kinds)(n) for _ in range(n.pick(1, 1, 2))]


def _changed(n, values, choices):
    """With one item changed, dropped or repeated."""
    values = list(values)
    at, way = n.count(0, max(len(values) - 1, 0)), n.count(0, 5)
    values[at : at + 1] = (
        [] if way == 0 else values[at : at + 1] * 2 if way == 1 else [n.pick(*choices)]
    )
    return values


def _any(n, tables):
    at = n.count(0, len(tables) - 1)
    return at, tables[at]


def _shape(n):
    at, tensor = _any(n, n.graph.tensors)
    field, shape = n.pick(0, 0, 0, 7), tensor[0]
    if tensor[2] and field == 0:
        tensor[0] = n.pick(
            shape[::-1].copy(), np.append(shape, i32(1)), np.prod(shape, dtype=i32)[None]
        )
    else:
        tensor[field] = np.array(_changed(n, shape, (0, 1, 1, 2, 3, 8, 20, -1)), i32)
    return f"tensor {at} has {tensor[field]} in field {field}, for {shape}"


def _operand(n):
    at, node = _any(n, n.graph.operators)
    field = n.pick(1, 1, 2)
    old = node[field]
    node[field] = np.array(_changed(n, old, range(-1, len(n.graph.tensors))), i32)
    return f"node {at} has {node[field]} in field {field}, for {old}"


def _option(n):
    at, node = _any(n, n.graph.operators)
    options = node.get(4) or {}
    fields = [field for field, value in options.items() if isinstance(value, np.generic)]
    if not fields or n.count(0, 9) == 0:
        node[n.pick(3, 4)] = None
        return f"node {at} has no options"
    field = n.pick(*fields)
    options[field] = np.array(n.pick(*_NUMBERS)).astype(options[field].dtype)[()]
    return f"node {at} has {options[field]} as option {field}"


def _quantization(n):
    tensors = [(at, tensor) for at, tensor in enumerate(n.graph.tensors) if tensor.get(4)]
    if not tensors:
        return _shape(n)
    at, tensor = n.pick(*tensors)
    table, way = tensor[4], n.count(0, 7)
    if way < 4:
        table[2] = np.array(_changed(n, table[2], _SCALES), np.float32)
    elif way < 6:
        table[3] = np.array(_changed(n, table[3], (*_NUMBERS, -129, 255, 256, 2**32)), np.int64)
    elif way == 6:
        table[6] = i32(n.pick(*_NUMBERS))
    else:
        tensor[4] = None
    return f"tensor {at} has the quantization {tensor[4]}"


def _constant(n):
    """Change an axis, a size, a width or a bias."""
    tensors = [t for t in n.graph.tensors if t[2] and t[1] == TYPE_CODES["int32"]]
    if not tensors:
        return _option(n)
    tensor = n.pick(*tensors)
    values = np.frombuffer(n.model.buffers[tensor[2]], i32).copy()
    values[n.count(0, values.size - 1)] = n.pick(*_NUMBERS[:-3], *_NUMBERS[-2:])
    n.model.buffers[tensor[2]] = values.tobytes()
    return f"{tensor[3]} is {values[:8]}"


def _tensor(n):
    at, tensor = _any(n, n.graph.tensors)
    way = n.count(0, 3)
    if way == 0:
        tensor[5] = u8(True)
        return f"tensor {at} is a variable"
    if way == 1:
        (n.graph.outputs if tensor[2] or n.count(0, 2) else n.graph.inputs).append(at)
        return f"tensor {at} is one more input or output"
    name = n.pick("int8", "uint8", "int8", "uint8", "float32", "int32", "int16", "bool")
    tensor[1] = i8(TYPE_CODES[name])
    return f"tensor {at} is {name}"


def _node(n):
    at, node = _any(n, n.graph.operators)
    codes = list(n.model.opcodes)
    if n.count(0, 1):
        node[0] = u32(n.count(0, len(codes) - 1))
        return f"node {at} has the op {codes[node[0]]}"
    code, name, _ = codes[node[0]]
    version = n.pick(2, 3, 4, 7, 99)
    node[0] = u32(n.model.opcodes.setdefault((code, name, version), len(codes)))
    return f"node {at} has the version {version}"
