"""Mends, in a private copy, what the runtime would get wrong in a model that has one clear meaning.

A repair is no optimization, and no option turns it off. A model's interpreters share the copy.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tflite_cy._schema.op_traits import is_channel_product, omits_results

from .hybrid_weights import find_misread, with_readable_weights

if TYPE_CHECKING:
    from tflite_cy._library.library import Library
    from tflite_cy._model.program import Program


class Repair(NamedTuple):
    """What was done to a node of the user's model."""

    subgraph: int
    node: int
    op: str
    remedy: str


def repaired(program: Program, library: Library) -> tuple[Program, tuple[Repair, ...]]:
    """Give the program that is safe to run, which is mostly `program` itself."""
    if library.version not in program.repaired:
        copy, repairs = _repair(program, library)
        # A reference to itself would keep the model's bytes until the next collection.
        program.repaired[library.version] = copy if repairs else None, repairs
    known, repairs = program.repaired[library.version]
    return known or program, repairs


def _repair(program: Program, library: Library) -> tuple[Program, tuple[Repair, ...]]:
    repairs = []
    if omitting := list(filter(omits_results, program.layout.subgraphs)):
        from .spare_outputs import with_spare_outputs

        repairs += [
            Repair(graph.index, node.index, node.name, "each result that it omits gets a tensor")
            for graph in omitting
            for node in graph.operators
            if -1 in node.outputs
        ]
        program = with_spare_outputs(program)
    remedy = "it multiplies in float32, since its kernel cannot read a scale for each channel"
    products = [
        Repair(graph.index, node.index, node.name, remedy)
        for graph in program.layout.subgraphs
        for node in graph.operators
        if is_channel_product(graph, node)
    ]
    if found := list(find_misread(program.layout, library._capabilities)):
        repairs += [
            Repair(each.subgraph, each.node.index, each.node.name, each.remedy.value)
            for each in found
        ]
        program = with_readable_weights(program, found)
    if products:
        from .channel_products import with_float_products

        program = with_float_products(program)
    return program, tuple(repairs + products)
