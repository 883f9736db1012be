"""Finds weights that XNNPACK's cache file would mix up.

The file knows packed weights by their source bytes and their bias's, and by nothing else. But
packing also folds in strides, scales and more, so nodes that share weights get each other's
packing. That is right only for nodes that are the same in all but the size of their activations.
"""

from tflite_cy._schema.description import Layout, Operator, Subgraph, TensorInfo
from tflite_cy._schema.op_traits import PACKS_WEIGHTS, UNPACKS_WEIGHTS


def ambiguous_weights(layout: Layout) -> TensorInfo | None:
    """Give a tensor of weights that two different nodes share, or None."""
    uses: dict[object, object] = {}
    for graph in layout.subgraphs:
        sources = _sources(graph)
        for node in graph.operators:
            if node.name in PACKS_WEIGHTS and len(node.inputs) > 1 and node.inputs[1] >= 0:
                weights = sources[node.inputs[1]][0]
                if weights.is_constant:
                    use = _node_form(node, graph, sources)
                    if uses.setdefault(weights.data, use) != use:
                        return weights
    return None


def _node_form(node: Operator, graph: Subgraph, sources: list[list[TensorInfo]]) -> object:
    # A transposed convolution's first operand is the size of its result.
    operands = (node.inputs[1:] if node.name == "TRANSPOSE_CONV" else node.inputs) + node.outputs
    return (
        (node.name, node.version, bytes(node.custom_options)),
        node.options and node.options.scalar_fields(),
        [at >= 0 and [_tensor_form(info, graph) for info in sources[at]] for at in operands],
    )


def _tensor_form(info: TensorInfo, graph: Subgraph) -> object:
    shape = info.shape if info.is_constant else (len(info.shape), info.shape[-1:])
    form: list[object] = [info.element, shape, info.data, info.sparsity and info.sparsity.position]
    if (stored := info.quantization) and (stored.scale_bytes or stored.blockwise):
        form += bytes(stored.scale_bytes), bytes(stored.zero_point_bytes), stored.axis
        if blocks := stored.blockwise:
            parts = [graph.tensors[at] for at in (blocks.scales, blocks.zero_points) if at >= 0]
            form += blocks.block_size, [(part.element, part.shape, part.data) for part in parts]
    return form


def _sources(graph: Subgraph) -> list[list[TensorInfo]]:
    """For each tensor, the constants that it is widened from, if any, and then itself."""
    sources = [[info] for info in graph.tensors]
    for node in graph.operators:
        if node.name in UNPACKS_WEIGHTS:
            for source, result in zip(node.inputs, node.outputs, strict=False):
                if result >= 0 and sources[source][0].is_constant:
                    sources[result] = [*sources[source][-2:], graph.tensors[result]]
    return sources
