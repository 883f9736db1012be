"""Joins a depthwise layer of floats to the pointwise one after it, so both run tile by tile."""

from .operators import Kind, Operator, Region


def join_separable_layers(region: Region) -> None:
    uses = region.count_uses()
    # By their results, as in `fuse_tails`.
    operators: dict[int, Operator] = {}
    for op in region.operators:
        feeder = operators.get(source := op.inputs[0])
        is_fed = feeder and feeder.kind is Kind.FLOAT_DEPTHWISE and uses[source] == 1
        if is_fed and op.kind is Kind.FLOAT_CONVOLUTION and op.is_pointwise:
            feeder = operators.pop(source)
            operators[source] = feeder._replace(settings=feeder.settings._replace(feeds_next=True))
        operators[op.output] = op
    region.operators = list(operators.values())
