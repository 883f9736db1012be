"""Moves each MAP's stages to the tail of the operator before it, which saves a pass over memory."""

import math

from .operators import HAS_TAIL, MAX_STAGES, Function, Kind, Operator, Region, Stage

_COMMUTING = (Function.ADD, Function.MULTIPLY)


def fuse_tails(region: Region) -> None:
    uses = region.count_uses()
    # By their results. A fused operator goes where the MAP was, when all its operands are ready.
    operators: dict[int, Operator] = {}

    def has_room(value: int) -> bool:
        maker = operators.get(value)
        if maker is None or uses[value] > 1:
            return False
        return maker.kind in HAS_TAIL and len(maker.tail) < MAX_STAGES

    def appeal(value: int) -> int:
        """A float convolution's own kernel can add a residual."""
        return has_room(value) and 1 + (operators[value].kind is Kind.FLOAT_CONVOLUTION)

    for op in region.operators:
        if op.kind is Kind.MAP:
            if len(op.reads) == 2 and op.tail[0].function in _COMMUTING:
                source, other = op.reads
                is_whole = region.values[other].shape == region.values[source].shape
                if is_whole and appeal(other) > appeal(source):
                    stage = op.tail[0]
                    stage = stage._replace(operand=source, arithmetic=stage.arithmetic.swapped())
                    op = op._replace(inputs=(other,), tail=(stage,))
            if has_room(op.inputs[0]):
                maker = operators.pop(op.inputs[0])
                op = _followed_by(maker, op.tail)._replace(output=op.output)
        operators[op.output] = op
    region.operators = list(operators.values())


def _followed_by(op: Operator, stages: tuple[Stage, ...]) -> Operator:
    """A CLAMP needs no stage after a layer, a sum or a product that has no limits yet."""
    if stages and stages[0].function is Function.CLAMP:
        low, high = stages[0].arithmetic.low, stages[0].arithmetic.high
        if not op.tail and op.layer and op.layer.scales is None and op.layer.low == -math.inf:
            return op._replace(layer=op.layer._replace(low=low, high=high))
        if (
            op.tail
            and (last := op.tail[-1]).function in _COMMUTING
            and last.arithmetic.low == -math.inf
        ):
            last = last._replace(arithmetic=last.arithmetic._replace(low=low, high=high))
            return op._replace(tail=(*op.tail[:-1], last))
    return op._replace(tail=op.tail + stages)
