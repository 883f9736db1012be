"""Has an integer BATCH_MATMUL multiply in float32, if a tensor of it has a scale for each channel.

The integer kernels read one scale for each tensor. The runtime sets that to 0 for a tensor that has
several, so every result is 0. The new nodes dequantize, multiply and quantize again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tflite_cy._model.program import Program
from tflite_cy._schema.op_traits import is_channel_product
from tflite_cy.errors import ModelError

from .writer import ModelWriter, TensorRef, new_node

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator, Subgraph, TensorInfo


def with_float_products(program: Program) -> Program:
    writer, model_nodes = ModelWriter(program.buffer), list(program.model_nodes)
    for graph in program.layout.subgraphs:
        if not any(is_channel_product(graph, node) for node in graph.operators):
            continue
        new = _NewGraph(writer, graph)
        for node in graph.operators:
            if is_channel_product(graph, node):
                _check(program.label_of(graph.index, node).decode(), graph, node)
                new.add_product(node)
            else:
                new.nodes.append(node)
        nodes = [(graph.index, node) for node in new.nodes]
        writer.replace_graph(graph.index, new.tensors, nodes, graph.outputs)
        model_nodes[graph.index] = [program.model_node(graph.index, n.index) for n in new.nodes]
    return Program(writer.finish(), model_nodes)


def _check(label: str, graph: Subgraph, node: Operator) -> None:
    for index in node.inputs + node.outputs:
        info = graph.tensors[index]
        if fault := _fault_of(info):
            raise ModelError(
                f"{label} has scales for each channel, and cannot apply them: "
                f"{info.label('tensor')} {fault}. Convert the model again, with int8 or int16 "
                "tensors that have one scale each."
            )


def _fault_of(info: TensorInfo) -> str | None:
    stored = info.quantization
    if info.element.name not in ("int8", "int16"):
        return f"is {info.element.name}"
    if info.sparsity:
        return "is sparse"
    if stored and stored.blockwise:
        return "is quantized by blocks"
    if not (stored and stored.scale_bytes):
        return "has no scale"
    if not np.isfinite(stored.scales).all():
        return "has a scale that is not finite"
    if info.element.name == "int16" and stored.zero_points.any():
        return "is int16 with a zero point"
    return None


class _NewGraph:
    """A subgraph's own tensors and some more, and its nodes so far."""

    def __init__(self, writer: ModelWriter, graph: Subgraph) -> None:
        self.writer, self.graph = writer, graph
        self.tensors = [writer.tensor(graph.index, info.index) for info in graph.tensors]
        self.nodes: list[Operator] = []

    def add_product(self, node: Operator) -> None:
        operands = [self.graph.tensors[index] for index in node.inputs]
        left, right = map(self._dequantized, operands)
        rank = len(operands[0].shape)
        # An older runtime misreads a batch that its first option, adj_x, tells it to transpose.
        if node.options and node.options.uint8(0) and rank > 2:
            order = np.array([*range(rank - 2), rank - 1, rank - 2], np.int32)
            inputs = left, self._add(self.writer.constant(order))
            left = self._apply("TRANSPOSE", inputs, like=operands[0])
            self.writer.replace_options(self.graph.index, node, [0, node.options.uint8(1)])
        product = self._add(self.writer.float_tensor(self.graph.index, node.outputs[0]))
        self.nodes.append(node._replace(inputs=(left, right), outputs=(product,)))
        self.nodes.append(new_node("QUANTIZE", [product], node.outputs))

    def _dequantized(self, info: TensorInfo) -> int:
        stored = info.quantization
        assert stored is not None
        if info.element.name == "int8" or len(stored.scales) == 1:
            return self._apply("DEQUANTIZE", (info.index,), like=info)
        # DEQUANTIZE takes only one scale for int16.
        scales = stored.scales.reshape(-1, *[1] * (len(info.shape) - 1 - stored.axis))
        steps = self._apply("CAST", (info.index,), like=info)
        return self._apply("MUL", (steps, self._add(self.writer.constant(scales))), like=info)

    def _apply(self, op: str, inputs: tuple[int, ...], like: TensorInfo) -> int:
        result = self._add(self.writer.float_tensor(self.graph.index, like.index))
        self.nodes.append(new_node(op, inputs, [result]))
        return result

    def _add(self, tensor: TensorRef) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1
