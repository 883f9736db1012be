"""Has the runtime fill in the engine's tables, by running each node on all 256 values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tflite_cy._graph.elementwise import combined
from tflite_cy._graph.nodes import Affine, Nodes
from tflite_cy._graph.operators import Array, Function, Operator, Stage
from tflite_cy._graph.options import options_of

from .small_model import SmallModel

if TYPE_CHECKING:
    from .reference import Reference

# A builtin kernel's vector loop and its scalar ending can round differently, and then no table
# stands for it. So it is also run on so few values that there is only the ending.
_SHORT = 7
# XNNPACK may drop one of these, if it changes no value.
_COPIES = "CONCATENATION MAX_POOL_2D PAD QUANTIZE RESHAPE SLICE SPLIT STRIDED_SLICE TRANSPOSE"


class _Question(NamedTuple):
    """An operand is a quantization, and its value if it is a constant. The rest are one tensor."""

    op: str
    version: int
    options: tuple[tuple[str, int], ...]
    operands: tuple[tuple[Affine, int | None], ...]
    result: Affine


def fill_tables(nodes: Nodes, lowered: dict[int, list[Operator]], runtime: Reference) -> set[int]:
    """Change the operators in place. Give the nodes for which there is no table."""
    asked = {
        (number, at): _question(nodes, op)
        for number, operators in lowered.items()
        for at, op in enumerate(operators)
        if op.tail and op.tail[0].function is Function.TABLE and op.tail[0].table is None
    }
    tables = _answers([*dict.fromkeys(asked.values())], 256, runtime)
    builtin = {asked[number, at]: None for number, at in asked if number not in nodes.in_xnnpack}
    endings = _answers([*builtin], _SHORT, runtime)
    failed = set()
    for (number, at), question in asked.items():
        table = tables.get(question)
        if table is None or (
            question in builtin and not np.array_equal(table, endings.get(question, 0))
        ):
            failed.add(number)
        else:
            lowered[number][at] = lowered[number][at]._replace(tail=(Stage(Function.TABLE, table),))
    return failed


def has_doubtful_square(
    nodes: Nodes, lowered: dict[int, list[Operator]], runtime: Reference
) -> bool:
    """Whether an 8-bit MUL of a tensor by itself has results that depend on the nodes around it.

    A newer XNNPACK makes it a SQUARE in some graphs, and that rounds halves in another way.
    """
    origins: dict[int, int] = {}
    squares: dict[_Question, Stage] = {}
    for number, operators in sorted(lowered.items()):
        name, op = nodes.graph.operators[number].name, operators[-1]
        sources = [origins.get(value, value) for value in op.reads]
        if name in _COPIES.split() and len(sources) == 1:
            origins[op.output] = sources[0]
        elif name == "MUL" and sources[1:] == sources[:1]:
            first, second = map(nodes.affine, op.reads)
            if first == second and not first.is_float:
                squares[_question(nodes, op)] = op.tail[0]
    tables, ramp = _answers([*squares], 256, runtime), np.arange(256)
    return not all(
        np.array_equal(combined(stage, ramp, ramp), tables.get(question, 0))
        for question, stage in squares.items()
    )


def _question(nodes: Nodes, op: Operator) -> _Question:
    node = nodes.graph.operators[op.node]
    options, sources = options_of(node), node.inputs
    if node.name == "CONCATENATION":
        options, sources = {}, op.inputs
    constants = [nodes.values[index].constant for index in sources]
    operands = tuple(
        (nodes.affine(index), None if constant is None else int(constant.item()))
        for index, constant in zip(sources, constants, strict=True)
    )
    result = nodes.affine(node.outputs[0])
    return _Question(node.name, node.version, tuple(options.items()), operands, result)


def _answers(
    questions: Sequence[_Question], length: int, runtime: Reference
) -> dict[_Question, Array]:
    if not questions:
        return {}
    model, flips = SmallModel(), []
    for question in questions:
        (varying,) = {affine for affine, value in question.operands if value is None}
        source = model.input(varying, (length,))
        flips.append(varying.flip)
        operands = [
            source if value is None else model.constant(np.array([value], affine.element), affine)
            for affine, value in question.operands
        ]
        result = model.output(question.result, (length,))
        model.add_node(question.op, operands, result, dict(question.options), question.version)
    ramp = np.arange(256 + -256 % length).astype(np.uint8)
    ramps = {0: ramp.tobytes(), 128: (ramp ^ 128).tobytes()}
    starts = range(0, 256, length)
    feeds = [[ramps[flip][start : start + length] for flip in flips] for start in starts]
    runs, _ = runtime.run(model.finish(), feeds)
    return {
        question: np.frombuffer(b"".join(parts), np.uint8, 256) ^ np.uint8(question.result.flip)
        for question, parts in zip(questions, zip(*runs, strict=True), strict=False)
    }
