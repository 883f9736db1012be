"""Cancels the pairs of TRANSPOSE that exports from PyTorch put around each layer.

A transposition to channels first is moved past the operators that do not care, until it meets
the one that undoes it.
"""

from .operators import Kind, Operator, Region, Settings, Shape

_CHANNELS_FIRST = (0, 3, 1, 2)
_CHANNELS_LAST = (0, 2, 3, 1)
_INDIFFERENT = (Kind.MAP, Kind.JOIN, Kind.SLICE, Kind.PAD)


def cancel_transposes(region: Region) -> None:
    if not any(op.kind is Kind.TRANSPOSE for op in region.operators):
        return
    # For each value with its channels first, the one with them last of which it was made.
    origins: dict[int, int] = {}
    # The results of the pairs that have cancelled, and the values that they equal.
    equals: dict[int, int] = {}
    operators = []
    for op in region.operators:
        op = _reading(op, equals)
        if all(value in origins for value in op.reads):
            if op.kind is Kind.TRANSPOSE and op.settings.starts == _CHANNELS_LAST:
                equals[op.output] = origins[op.inputs[0]]
                # This copy is dropped, unless its result is one of the region's outputs.
                op = Operator(Kind.MAP, op.node, (equals[op.output],), op.output)
            elif op.kind in _INDIFFERENT and _may_move(region, op):
                result = region.values[op.output]
                moved = region.add_value(result.element, _permuted(result.shape))
                operators.append(_with_channels_last(op, origins)._replace(output=moved))
                settings = Settings(rank=4, starts=_CHANNELS_FIRST)
                op = Operator(Kind.TRANSPOSE, op.node, (moved,), op.output, settings)
        if op.kind is Kind.TRANSPOSE and op.settings.starts == _CHANNELS_FIRST:
            origins[op.output] = op.inputs[0]
        operators.append(op)
    region.operators = operators
    region.drop_unused()


def _may_move(region: Region, op: Operator) -> bool:
    """A stage's operand must broadcast in a way that it knows, once the channels are last."""
    shape = region.values[op.output].shape
    operands = [region.values[value].shape for value in op.reads[len(op.inputs) :]]
    return len(shape) == 4 and all(operand == shape for operand in operands)


def _permuted(shape: Shape) -> Shape:
    return tuple(shape[axis] for axis in _CHANNELS_LAST) if shape else ()


def _reading(op: Operator, others: dict[int, int]) -> Operator:
    """Have it read the value that `others` gives for each of its own."""
    if not any(value in others for value in op.reads):
        return op
    return op._replace(
        inputs=tuple(others.get(value, value) for value in op.inputs),
        tail=tuple(
            stage._replace(operand=others[stage.operand]) if stage.operand in others else stage
            for stage in op.tail
        ),
    )


def _with_channels_last(op: Operator, origins: dict[int, int]) -> Operator:
    given = op.settings
    return _reading(op, origins)._replace(
        settings=given._replace(
            axis=_CHANNELS_FIRST[given.axis],
            lengths=_permuted(given.lengths),
            starts=_permuted(given.starts),
            counts=_permuted(given.counts),
        ),
    )
