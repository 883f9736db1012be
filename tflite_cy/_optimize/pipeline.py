"""The optimizer's passes, in the order in which a new interpreter meets them.

1. `rewrite` gives a changed copy of the model, for ``"fast"``.
2. The user's delegates take what they want.
3. `take_from_xnnpack` claims the nodes on which our kernels beat XNNPACK.
4. XNNPACK takes what it can of the rest.
5. `take_builtin_nodes` claims what it can of the nodes that are left.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tflite_cy._library.messages import log
from tflite_cy._optimize.nodes.host import KernelHost

from .kernel_settings import settings_of, widened_constants

if TYPE_CHECKING:
    from tflite_cy._library.library import Library
    from tflite_cy._model.program import Program
    from tflite_cy._runtime.interpreter import NativeInterpreter
    from tflite_cy._schema.description import Subgraph


def is_supported(library: Library) -> bool:
    """Kernels read members of the runtime's structs that an older library may lack."""
    return library._release >= (2, 17)


def rewrite(program: Program, library: Library, threads: int) -> Program:
    is_needless = KernelHost(library, threads).takes_8bit_convolutions
    if is_needless or not _may_be_split(program.layout.subgraphs[0]):
        return program
    from .uint8_as_int8 import uint8_as_int8

    try:
        return uint8_as_int8(program)
    except Exception as error:
        log(f"running without uint8_as_int8: {error!r}")
        return program


def take_from_xnnpack(native: NativeInterpreter, program: Program, threads: int) -> None:
    """Hide nodes from XNNPACK. Once it is applied, call ``native.kernels.install``."""
    graphs = program.layout.subgraphs
    # XNNPACK may pass over any other graph, or copy its nodes.
    entry_points = {0, *[entry.subgraph for entry in program.layout.signatures]}
    entry_points -= {callee for graph in graphs for callee in graph.callees}
    free = [graphs[index] for index in sorted(entry_points) if _may_be_split(graphs[index])]
    _offer_nodes(native, program, threads, free, precedes_xnnpack=True)


def _may_be_split(graph: Subgraph) -> bool:
    """Whether XNNPACK's partitions can change with no effect on the results.

    It has its own plan for a sparse graph, and nothing orders two nodes that share a variable.
    """
    variables = {info.index for info in graph.tensors if info.is_variable}
    uses = [index for node in graph.operators for index in variables.intersection(node.inputs)]
    return len(uses) == len(set(uses)) and "DENSIFY" not in {node.name for node in graph.operators}


def take_builtin_nodes(native: NativeInterpreter, program: Program, threads: int) -> None:
    host = _offer_nodes(native, program, threads, program.layout.subgraphs, precedes_xnnpack=False)
    host.install(native)
    if native.has_static_only_delegate:
        # Such a graph is prepared already, and only another delegate has it prepared again.
        native.read_plans()


def _offer_nodes(
    native: NativeInterpreter,
    program: Program,
    threads: int,
    graphs: Iterable[Subgraph],
    precedes_xnnpack: bool,
) -> KernelHost:
    host: KernelHost = native.kernels or KernelHost(native.library, threads)
    native.kernels = host
    for graph in graphs:
        unpacked = widened_constants(graph) if precedes_xnnpack else ()
        # Backwards, so that a node's readers are settled before it.
        for (index, *_), delegate, is_unresolved in reversed(native.plans[graph.index]):
            is_taken = delegate or (graph.index, index) in host.claims
            if is_taken or is_unresolved or index >= len(graph.operators):
                continue
            node = graph.operators[index]
            if host.knows(node.name, precedes_xnnpack):
                try:
                    if (settings := settings_of(graph, node, unpacked, host.claims)) is not None:
                        host.offer(
                            native, graph.index, node, precedes_xnnpack, settings, program.packed
                        )
                except Exception as error:
                    log(f"leaving node {index} ({node.name}) unoptimized: {error!r}")
    return host
