"""Gives a tensor to each result that a call of a subgraph omits.

The model may omit one, but the runtime's IF and its relatives then write through a null pointer.
"""

from tflite_cy._model.program import Program
from tflite_cy._schema.op_traits import callees_of, omits_results

from .writer import ModelWriter


def with_spare_outputs(program: Program) -> Program:
    graphs, writer = program.layout.subgraphs, ModelWriter(program.buffer)
    for graph in filter(omits_results, graphs):
        tensors = [writer.tensor(graph.index, info.index) for info in graph.tensors]
        nodes = []
        for node in graph.operators:
            outputs = list(node.outputs)
            for callee in callees_of(node)[-1:]:
                for at, result in enumerate(graphs[callee].outputs[: len(outputs)]):
                    if outputs[at] < 0:
                        outputs[at] = len(tensors)
                        tensors.append(writer.blank_tensor(callee, result))
            nodes.append((graph.index, node._replace(outputs=tuple(outputs))))
        writer.replace_graph(graph.index, tensors, nodes, graph.outputs)
    return Program(writer.finish(), program.model_nodes)
