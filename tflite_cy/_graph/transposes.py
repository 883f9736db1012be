"""Cancels the pairs of TRANSPOSE that exports from PyTorch put around each layer.

A transposition to channels first is moved past the operators that do not care, until it meets
the one that undoes it.
"""

from .operators import Kind, Operator, Region, Settings, Shape

_CHANNELS_FIRST = (0, 3, 1, 2)
_CHANNELS_LAST = (0, 2, 3, 1)
_INDIFFERENT = (Kind.MAP, Kind.JOIN, Kind.SLICE, Kind.PAD)


def cancel_transposes(region: Region) -> None:
    # For each value with its channels first, the one with them last of which it was made.
    origins: dict[int, int] = {}
    operators = []
    for op in region.operators:
        if all(value in origins for value in op.reads):
            if op.kind is Kind.TRANSPOSE and op.settings.starts == _CHANNELS_LAST:
                op = Operator(Kind.MAP, op.node, (origins[op.inputs[0]],), op.output)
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


def _with_channels_last(op: Operator, origins: dict[int, int]) -> Operator:
    given = op.settings
    return op._replace(
        inputs=tuple(origins[value] for value in op.inputs),
        tail=tuple(
            stage if stage.operand is None else stage._replace(operand=origins[stage.operand])
            for stage in op.tail
        ),
        settings=given._replace(
            axis=_CHANNELS_FIRST[given.axis],
            lengths=_permuted(given.lengths),
            starts=_permuted(given.starts),
            counts=_permuted(given.counts),
        ),
    )
