"""Finds weights that XNNPACK's cache file would mix up.

The cache knows packed weights by their source bytes. But packing also folds in the bias and the
quantization, so two nodes that share bytes and differ in those can get each other's.
"""

from tflite_cy._schema.description import Layout, Subgraph, TensorInfo
from tflite_cy._schema.fields import QuantizationField, TensorField
from tflite_cy._schema.reader import Reader
from tflite_cy._schema.storage import read_buffers

_PACKING_OPS = {
    "BATCH_MATMUL",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "TRANSPOSE_CONV",
    "Convolution2DTransposeBias",
}


def ambiguous_weights(buffer: memoryview, layout: Layout) -> TensorInfo | None:
    """Give a tensor of weights that two nodes pack differently, or None."""
    reader = Reader(buffer)
    extents = read_buffers(reader.root())

    def place(info: TensorInfo) -> object:
        return extents[reader.table_at(info.position).uint32(TensorField.BUFFER)]

    def form(info: TensorInfo) -> object:
        table = reader.table_at(info.position).table(TensorField.QUANTIZATION)
        fields = (QuantizationField.SCALE, 4), (QuantizationField.ZERO_POINT, 8)
        spans = [(*table.span(field, size), size) for field, size in fields] if table else []
        numbers = [bytes(buffer[start : start + count * size]) for start, count, size in spans]
        stored = (place(info), info.shape) if info.is_constant else None
        return info.type_name, stored, [part for part in numbers if part]

    uses: dict[object, object] = {}
    for graph in layout.subgraphs:
        tensors = _sources(graph)
        for node in graph.operators:
            if node.name in _PACKING_OPS and len(node.inputs) > 1 and node.inputs[1] >= 0:
                weights = tensors[node.inputs[1]]
                if weights.is_constant:
                    operands = [tensors[at] for at in node.inputs + node.outputs if at >= 0]
                    use = node.name, list(map(form, operands))
                    if uses.setdefault(place(weights), use) != use:
                        return weights
    return None


def _sources(graph: Subgraph) -> list[TensorInfo]:
    """The graph's tensors, with each widened constant replaced by the one that it comes from."""
    tensors = list(graph.tensors)
    for node in graph.operators:
        if node.name in ("DENSIFY", "DEQUANTIZE"):
            for source, result in zip(node.inputs, node.outputs, strict=False):
                if result >= 0 and tensors[source].is_constant:
                    tensors[result] = tensors[source]
    return tensors
