"""Rewrites uint8 layers as int8, for which XNNPACK has far quicker kernels.

An activation only changes its zero point. Weights lose theirs, and nearly every channel then fits
in int8. The few that do not are scaled down, which is what moves the results. Each of the model's
tensors keeps its type: an int8 twin stands beside it, joined by a QUANTIZE node where needed.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tflite_cy._arrays.dtypes import BY_NAME
from tflite_cy._model.program import Program
from tflite_cy._rewrite.writer import ModelWriter, TensorRef, new_node
from tflite_cy._schema.description import Operator, Subgraph, TensorInfo
from tflite_cy._schema.fields import ModelField, NamedIndexField
from tflite_cy._schema.reader import Reader

_INT32, _INT8 = BY_NAME["int32"].file_code, BY_NAME["int8"].file_code
# The axis of the weights that counts output channels.
_LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
# These follow their inputs into int8, which saves converting there and back.
_FOLLOWERS = {
    *("ADD", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MUL", "PAD"),
    *("RELU", "RELU6", "RESHAPE", "RESIZE_BILINEAR", "SUB"),
}
# Converting costs a pass over the activations, which a small model does not earn back.
_FEWEST_WEIGHTS = 1 << 12
# XNNPACK's Arm kernels rely on no weight being -128.
_LARGEST = 127
_FACTORS_TRIED = 256
_Reals = NDArray[np.float64]


def uint8_as_int8(program: Program) -> Program:
    graph = program.layout.subgraphs[0]
    chosen = _choose_nodes(graph)
    layers = [node for node in chosen.values() if node.name in _LAYERS]
    weight_count = sum(np.prod(graph.tensors[node.inputs[1]].shape) for node in layers)
    if weight_count < _FEWEST_WEIGHTS or not _can_be_rewritten(program):
        return program

    needed = {*graph.outputs}
    needed.update(at for node in graph.operators if node.index not in chosen for at in node.inputs)
    for entry in program.layout.signatures:
        needed.update(entry.outputs.values() if entry.subgraph == 0 else ())
    writer = ModelWriter(program.buffer)
    tensors = [writer.tensor(0, info.index) for info in graph.tensors]
    nodes: list[Operator] = []
    twins: dict[int, int] = {}
    origins: list[int | None] = []

    def add(tensor: TensorRef) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    def twin_of(index: int) -> int:
        scale, zero_point = _parameters(graph.tensors[index])
        twins[index] = add(writer.quantized_tensor(0, index, _INT8, [scale], zero_point - 128))
        return twins[index]

    def convert(source: int, target: int) -> None:
        nodes.append(new_node("QUANTIZE", [source], [target]))
        origins.append(None)

    for node in graph.operators:
        if node.index in chosen:
            for index in _activations(graph, node):
                if index not in twins:
                    convert(index, twin_of(index))
            inputs = [twins.get(index, index) for index in node.inputs]
            if node.name in _LAYERS:
                inputs[1:] = map(add, _int8_weights(program, node, writer))
            nodes.append(node._replace(inputs=tuple(inputs), outputs=(twin_of(node.outputs[0]),)))
        else:
            nodes.append(node)
        origins.append(program.model_node(0, node.index))
        if node.index in chosen and node.outputs[0] in needed:
            convert(twins[node.outputs[0]], node.outputs[0])
    writer.replace_graph(0, tensors, [(0, node) for node in nodes], graph.outputs)
    result = Program(writer.finish(keeps_metadata=True), [origins, *program.model_nodes[1:]])
    result.rewrites["uint8_as_int8"] = tuple(chosen)
    return result


def _can_be_rewritten(program: Program) -> bool:
    model = Reader(program.buffer).root()
    # This entry orders nodes by their numbers.
    names = [entry.text(NamedIndexField.NAME) for entry in model.tables(ModelField.METADATA)]
    return not program.layout.has_appended_buffers and "model_control_dependencies" not in names


def _choose_nodes(graph: Subgraph) -> dict[int, Operator]:
    chosen = {}
    converted: set[int] = set()
    for node in graph.operators:
        if node.is_custom or len(node.outputs) != 1 or not node.inputs or -1 in node.inputs:
            continue
        activations = _activations(graph, node)
        if node.name in _LAYERS:
            fits = _is_uint8_layer(graph, node)
        else:
            fits = node.name in _FOLLOWERS and bool(activations) and converted >= set(activations)
        operands = [graph.tensors[index] for index in (*activations, *node.outputs)]
        if fits and all(_is_uint8(info) and not info.is_constant for info in operands):
            chosen[node.index] = node
            converted.update(node.outputs)
    return chosen


def _activations(graph: Subgraph, node: Operator) -> list[int]:
    if node.name in _LAYERS:
        return [node.inputs[0]]
    return [index for index in node.inputs if graph.tensors[index].element.name != "int32"]


def _is_uint8(info: TensorInfo) -> bool:
    stored = info.quantization
    return (
        info.element.name == "uint8"
        and not (info.is_variable or info.sparsity)
        and stored is not None
        and stored.scales.size == stored.zero_points.size == 1
        and 0 < stored.scales[0] < np.inf
        and 0 <= stored.zero_points[0] < 256
    )


def _is_uint8_layer(graph: Subgraph, node: Operator) -> bool:
    if len(node.inputs) != 3:
        return False
    weights, bias = (graph.tensors[index] for index in node.inputs[1:])
    is_dense = node.name == "FULLY_CONNECTED"
    # A dense layer's second option says that its weights are shuffled.
    return (
        not (is_dense and node.options and node.options.int8(1))
        and _is_uint8(weights)
        and weights.is_constant
        and len(weights.shape) == (2 if is_dense else 4)
        and bias.is_constant
        and bias.element.name == "int32"
        and bias.shape == (weights.shape[_LAYERS[node.name]],)
    )


def _parameters(info: TensorInfo) -> tuple[float, int]:
    assert info.quantization is not None
    return float(info.quantization.scales[0]), int(info.quantization.zero_points[0])


def _values(program: Program, info: TensorInfo) -> _Reals:
    assert info.data is not None
    stored = np.frombuffer(program.buffer[info.data.start : info.data.end], info.element.name)
    return stored.reshape(info.shape).astype(np.float64)


def _narrowed(row: _Reals, likeness: float) -> tuple[float, _Reals]:
    """Give the factor, and the int8 weights, that stand best for one channel's.

    Errors add up as far as the inputs are alike: `likeness` is from 0 to 1.
    """
    factors = np.linspace(1, 1.1 * np.abs(row).max() / _LARGEST, _FACTORS_TRIED)[:, None]
    candidates = np.rint(row / factors).clip(-_LARGEST, _LARGEST)
    errors = candidates * factors - row
    best = np.argmin((1 - likeness) * (errors**2).sum(axis=1) + likeness * errors.sum(axis=1) ** 2)
    return factors[best, 0], candidates[best]


def _int8_weights(program: Program, node: Operator, writer: ModelWriter) -> list[TensorRef]:
    source, weights, bias = (program.layout.subgraphs[0].tensors[at] for at in node.inputs)
    axis, (scale, zero_point) = _LAYERS[node.name], _parameters(weights)
    values = np.moveaxis(_values(program, weights) - zero_point, axis, 0)
    rows = values.reshape(len(values), -1)
    factors = np.ones(len(rows))
    # Neighbouring pixels are far more alike than neighbouring channels.
    likeness = 0.9 if node.name == "DEPTHWISE_CONV_2D" else 0.5
    for channel in np.flatnonzero(np.abs(rows).max(axis=1) > _LARGEST):
        factors[channel], rows[channel] = _narrowed(rows[channel], likeness)
    narrowed = np.moveaxis(rows.reshape(values.shape), 0, axis).astype(np.int8).tobytes()
    biases = np.rint(_values(program, bias) / factors).astype(np.int32).tobytes()
    scales = scale * factors
    bias_scales = scales * _parameters(source)[0]
    return [
        writer.quantized_tensor(0, weights.index, _INT8, scales, 0, axis, narrowed),
        writer.quantized_tensor(0, bias.index, _INT32, bias_scales, 0, 0, biases),
    ]
