"""Puts the nodes of a composite's body in place of the composite.

The runtime frees a body's memory after each call. In its caller, the tensors can be kept.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tflite_cy._rewrite.writer import new_node
from tflite_cy._schema.op_traits import callees_of

if TYPE_CHECKING:
    from tflite_cy._schema.description import Layout, Operator, Subgraph, TensorInfo

_COMPOSITE = "STABLEHLO_COMPOSITE"
# The types that a CAST to the same type copies.
_CASTABLE = {"bool", "float32", "float64", "int8", "int16", "int32", "int64", "uint8"}


class InlinedGraph:
    """A subgraph with no composite left that can be inlined. Its own tensors keep their numbers.

    Attributes
    ----------
    tensor_sources : list of (int, int)
        The subgraph and the index that each tensor has in the model.
    node_sources : list of int
        The subgraph that each node comes from. An added node has the index -1.
    model_nodes : list of int
        For each node, the subgraph's own node that it is, or is part of.
    bodies : dict
        By a body's subgraph, the number here of each of its tensors. The last call counts.
    shapes_agree : bool
        Whether each body declares the shapes that its operands do.
    """

    def __init__(self, layout: Layout, index: int) -> None:
        self._layout, self._original = layout, layout.subgraphs[index]
        self._tensors = list(self._original.tensors)
        self._nodes: list[Operator] = []
        self.tensor_sources = [(index, info.index) for info in self._tensors]
        self.node_sources: list[int] = []
        self.model_nodes: list[int] = []
        self.bodies: dict[int, list[int]] = {}
        self.shapes_agree = True
        for node in self._original.operators:
            self._add(index, node)
            self.model_nodes += [node.index] * (len(self._nodes) - len(self.model_nodes))
        self.graph = self._original._replace(
            tensors=tuple(self._tensors), operators=tuple(self._nodes)
        )

    def _add(self, subgraph: int, node: Operator) -> None:
        body = self._body_of(node)
        if body is None:
            self._nodes.append(node)
            self.node_sources.append(subgraph)
            return
        numbers = dict(zip(body.inputs, node.inputs, strict=True))
        results = list(zip(body.outputs, node.outputs, strict=True))
        written = written_tensors(body)
        numbers |= {port: operand for port, operand in results if port in written}
        self.shapes_agree &= all(
            body.tensors[port].shape == self._tensors[operand].shape
            for port, operand in numbers.items()
        )
        for info in body.tensors:
            if info.index not in numbers:
                numbers[info.index] = len(self._tensors)
                self._tensors.append(info._replace(index=len(self._tensors)))
                self.tensor_sources.append((body.index, info.index))
        self.bodies[body.index] = [numbers[info.index] for info in body.tensors]
        for inner in body.operators:
            inputs, outputs = (
                tuple(numbers.get(at, -1) for at in side) for side in (inner.inputs, inner.outputs)
            )
            self._add(body.index, inner._replace(inputs=inputs, outputs=outputs))
        # A body may give back an input, a constant, or one tensor twice.
        for port, operand in results:
            if numbers[port] != operand:
                self._add(body.index, new_node("CAST", [numbers[port]], [operand]))

    def _body_of(self, node: Operator) -> Subgraph | None:
        """Give a composite's body, if it would compute the same on the composite's operands."""
        if node.is_custom or node.name != _COMPOSITE:
            return None
        body = self._layout.subgraphs[callees_of(node)[0]]
        ports, operands = body.inputs + body.outputs, node.inputs + node.outputs
        written = written_tensors(body)
        copied = [at for at in body.outputs if at not in written or body.outputs.count(at) > 1]
        is_plain = (
            len(set(body.inputs)) == len(body.inputs) == len(node.inputs)
            and len(body.outputs) == len(node.outputs)
            and -1 not in operands
            and written.isdisjoint(body.inputs)
            and all(body.tensors[at].element.name in _CASTABLE for at in copied)
            and all(map(_can_move, body.tensors))
            and all(
                _storage(body.tensors[port]) == _storage(self._tensors[operand])
                for port, operand in zip(ports, operands, strict=True)
            )
        )
        return body if is_plain else None


def written_tensors(graph: Subgraph) -> set[int]:
    return {at for node in graph.operators for at in node.outputs if at >= 0}


def _can_move(info: TensorInfo) -> bool:
    """Each call zeroes a body's variables, and quantization by blocks holds tensor numbers."""
    return not info.is_variable and not (info.quantization and info.quantization.blockwise)


def _storage(info: TensorInfo) -> tuple[object, ...]:
    stored = info.quantization
    is_quantized = stored is not None and (stored.scale_bytes or stored.blockwise)
    return info.element, stored if is_quantized else None
