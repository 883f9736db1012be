"""Moves each MAP's stages to the tail of the operator before it, which saves a pass over memory."""

from .operators import HAS_TAIL, MAX_STAGES, Kind, Operator, Region


def fuse_tails(region: Region) -> None:
    uses = region.count_uses()
    # By their results. A fused operator goes where the MAP was, when all its operands are ready.
    operators: dict[int, Operator] = {}

    def has_room(value: int) -> bool:
        maker = operators.get(value)
        if maker is None or uses[value] > 1:
            return False
        return maker.kind in HAS_TAIL and len(maker.tail) < MAX_STAGES

    for op in region.operators:
        if op.kind is Kind.MAP:
            if not has_room(op.inputs[0]) and len(op.reads) == 2:
                source, other = op.reads
                if has_room(other) and region.values[other].shape == region.values[source].shape:
                    stage = op.tail[0]
                    stage = stage._replace(operand=source, arithmetic=stage.arithmetic.swapped())
                    op = op._replace(inputs=(other,), tail=(stage,))
            if has_room(op.inputs[0]):
                maker = operators.pop(op.inputs[0])
                op = maker._replace(output=op.output, tail=maker.tail + op.tail)
        operators[op.output] = op
    region.operators = list(operators.values())
