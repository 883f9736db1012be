"""Lowers the nodes that only move items."""

from __future__ import annotations

from itertools import accumulate
from typing import TYPE_CHECKING

from .elementwise import UNKNOWN_TABLE
from .nodes import Nodes, require
from .operators import MAX_RANK, Kind, Operator, Settings
from .options import options_of

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator as Node

# The start and the count on one axis, or None to take it whole at any length.
_Cut = tuple[int, int] | None


def reshape(nodes: Nodes, node: Node) -> list[Operator]:
    source, shape = nodes.operands(node, 2)
    nodes.unchanged(source, node.outputs[0])
    counts = nodes.integers(shape, nodes.rank(node.outputs[0]))
    is_usual = counts and all(count > 0 or count == -1 for count in counts) and counts.count(-1) < 2
    require(is_usual and nodes.info(shape).element.name == "int32", "its shape is unusual")
    settings = Settings(rank=len(counts), counts=tuple(counts))
    return [Operator(Kind.RESHAPE, node.index, (source,), node.outputs[0], settings)]


def transpose(nodes: Nodes, node: Node) -> list[Operator]:
    source, permutation = nodes.operands(node, 2)
    nodes.unchanged(source, node.outputs[0])
    rank = nodes.rank(source)
    axes = tuple(nodes.integers(permutation, rank))
    require(rank and sorted(axes) == list(range(rank)), "its permutation is unusual")
    settings = Settings(rank=rank, starts=axes)
    return [Operator(Kind.TRANSPOSE, node.index, (source,), node.outputs[0], settings)]


def pad(nodes: Nodes, node: Node) -> list[Operator]:
    source, widths = nodes.operands(node, 2)
    zero, rank = nodes.unchanged(source, node.outputs[0]).zero, nodes.rank(source)
    flat = tuple(nodes.integers(widths, rank, 2))
    require(0 < rank < MAX_RANK and 0 <= min(flat) <= max(flat) < 1 << 15, "its widths are unusual")
    settings = Settings(rank=rank, starts=flat[::2], counts=flat[1::2], input_zero=zero)
    return [Operator(Kind.PAD, node.index, (source,), node.outputs[0], settings)]


def concatenation(nodes: Nodes, node: Node) -> list[Operator]:
    options, sources = options_of(node), nodes.operands(node, 1, 1 << 10)
    result, rank = nodes.affine(node.outputs[0]), nodes.rank(node.outputs[0])
    require(not options["activation"], "it has a fused activation")
    require(-rank <= options["axis"] < rank, "its axis is not valid")
    operators, parts = [], []
    for source in sources:
        given, part = nodes.varying(source), source
        require(given.element == result.element, "its types are mixed")
        require(nodes.rank(source) == rank, "its operands' ranks differ")
        if given != result:
            # Only the builtin kernel for uint8 requantizes. That is a table for each operand.
            require(given.element == "uint8", "its int8 operands are quantized differently")
            part = nodes.add_value(given.element, nodes.values[source].shape)
            operators.append(Operator(Kind.MAP, node.index, (source,), part, tail=(UNKNOWN_TABLE,)))
        parts.append(part)
    settings = Settings(rank=rank, axis=options["axis"] % rank)
    return [*operators, Operator(Kind.JOIN, node.index, tuple(parts), node.outputs[0], settings)]


def plain_slice(nodes: Nodes, node: Node) -> list[Operator]:
    source, begins, sizes = nodes.operands(node, 3)
    shape = nodes.info(source).shape
    starts, counts = nodes.integers(begins, len(shape)), nodes.integers(sizes, len(shape))
    # The builtin kernel holds a result to its declared shape, or else makes it dynamic.
    is_builtin = node.index not in nodes.in_xnnpack
    is_free = any(-1 in nodes.info(index).shape_signature for index in (source, node.outputs[0]))
    require(not (is_builtin and is_free), "the builtin kernel would give it a dynamic shape")
    cuts = [
        (start, length - start if count == -1 else count)
        if is_builtin or (start, count) != (0, -1)
        else None
        for start, count, length in zip(starts, counts, shape, strict=True)
    ]
    op = _slice(nodes, node, source, node.outputs[0], cuts)
    is_declared = op.settings.counts == nodes.info(op.output).shape
    require(is_declared or not is_builtin, "its result is declared with another shape")
    return [op]


def strided_slice(nodes: Nodes, node: Node) -> list[Operator]:
    (source, *bounds), options = nodes.operands(node, 4), options_of(node)
    shape = nodes.info(source).shape
    begins, ends, strides = [nodes.integers(index, len(shape)) for index in bounds]
    is_plain = not any(options[mask] for mask in ("ellipsis", "new", "shrink", "offset"))
    require(is_plain and set(strides) == {1}, "it has strides, or changes the rank")
    cuts: list[_Cut] = []
    for axis, length in enumerate(shape):
        begin = 0 if options["begin"] >> axis & 1 else begins[axis]
        end = None if options["end"] >> axis & 1 else ends[axis]
        # Without its mask, XNNPACK takes an end of 0 for the whole axis. `_slice` leaves that.
        start, stop, _ = slice(begin, end).indices(length)
        cuts.append(None if (begin, end) == (0, None) else (start, stop - start))
    return [_slice(nodes, node, source, node.outputs[0], cuts)]


def split(nodes: Nodes, node: Node) -> list[Operator]:
    parts, is_even = len(node.outputs), node.name == "SPLIT"
    is_usual = len(node.inputs) == 3 - is_even and 0 < parts == options_of(node)["count"]
    require(is_usual, "it has an unusual number of operands")
    source, axes = node.inputs[is_even], nodes.integers(node.inputs[0 if is_even else 2])
    shape = nodes.info(source).shape
    require(len(axes) == 1 and -len(shape) <= axes[0] < len(shape), "its axis is not valid")
    length = shape[axes[0]]
    counts = [length // parts] * parts if is_even else nodes.integers(node.inputs[1], parts)
    if counts.count(-1) == 1:
        counts[counts.index(-1)] = length - sum(counts) - 1
    require(sum(counts) == length, "its parts do not add up")
    operators = []
    for result, end, count in zip(node.outputs, accumulate(counts), counts, strict=True):
        cuts: list[_Cut] = [None] * len(shape)
        cuts[axes[0]] = end - count, count
        operators.append(_slice(nodes, node, source, result, cuts))
    return operators


def _slice(nodes: Nodes, node: Node, source: int, result: int, cuts: list[_Cut]) -> Operator:
    nodes.unchanged(source, result)
    shape, usual = nodes.info(source).shape, nodes.values[source].shape
    require(shape, "its input is a scalar")
    for cut, length, usual_length in zip(cuts, shape, usual, strict=True):
        if cut:
            require(length == usual_length, "it cuts an axis that is free")
            require(0 <= cut[0] < cut[0] + cut[1] <= length, "it is empty, or out of bounds")
    settings = Settings(
        rank=len(shape),
        lengths=tuple(length if cut else 0 for cut, length in zip(cuts, shape, strict=True)),
        starts=tuple(cut[0] if cut else 0 for cut in cuts),
        counts=tuple(cut[1] if cut else 0 for cut in cuts),
    )
    return Operator(Kind.SLICE, node.index, (source,), result, settings)
