"""Finds weights that XNNPACK's cache file would mix up.

The cache knows packed weights by their source bytes. But packing also folds in the bias and the
quantization, so two nodes that share bytes and differ in those can get each other's.
"""

from tflite_cy._schema.description import Layout, Subgraph, TensorInfo
from tflite_cy._schema.op_traits import PACKS_WEIGHTS, UNPACKS_WEIGHTS


def ambiguous_weights(layout: Layout) -> TensorInfo | None:
    """Give a tensor of weights that two nodes pack differently, or None."""
    uses: dict[object, object] = {}
    for graph in layout.subgraphs:
        tensors = _sources(graph)
        for node in graph.operators:
            if node.name in PACKS_WEIGHTS and len(node.inputs) > 1 and node.inputs[1] >= 0:
                weights = tensors[node.inputs[1]]
                if weights.is_constant:
                    operands = [tensors[at] for at in node.inputs + node.outputs if at >= 0]
                    use = node.name, list(map(_form, operands))
                    if uses.setdefault(weights.data, use) != use:
                        return weights
    return None


def _form(info: TensorInfo) -> object:
    """What packing depends on."""
    stored = info.quantization
    vectors = (stored.scale_bytes, stored.zero_point_bytes) if stored else ()
    return info.element.name, info.data and (info.data, info.shape), list(filter(None, vectors))


def _sources(graph: Subgraph) -> list[TensorInfo]:
    """The graph's tensors, with each widened constant replaced by the one that it comes from."""
    tensors = list(graph.tensors)
    for node in graph.operators:
        if node.name in UNPACKS_WEIGHTS:
            for source, result in zip(node.inputs, node.outputs, strict=False):
                if result >= 0 and tensors[source].is_constant:
                    tensors[result] = tensors[source]
    return tensors
