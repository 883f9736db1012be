"""Runs a pointwise layer of floats before the resize that enlarges its input, on fewer pixels.

A resize mixes pixels and the layer mixes channels, so their order changes only the rounding. Where
the enlarged image is joined to others first, as in YOLO's neck, the layer is cut in two.
"""

import math

import numpy as np

from .elementwise import clamp_of
from .operators import Arithmetic, Array, Function, Kind, Layer, Operator, Region, Stage

_RESIZES = (Kind.NEAREST, Kind.BILINEAR)


def mix_before_enlarging(region: Region) -> None:
    """At this point no layer and no resize has a tail."""
    if not any(op.kind in _RESIZES for op in region.operators):
        return
    uses = region.count_uses()
    makers = {op.output: op for op in region.operators if uses[op.output] == 1}
    operators = []
    for op in region.operators:
        is_fit = op.kind is Kind.FLOAT_CONVOLUTION and op.is_pointwise and op.settings.rank == 4
        moved = _moved(region, op, op.layer, makers) if is_fit and op.layer else None
        operators += moved or [op]
    region.operators = operators
    region.drop_unused()


def _moved(
    region: Region, op: Operator, layer: Layer, makers: dict[int, Operator]
) -> list[Operator] | None:
    join = makers.get(op.inputs[0])
    parts = (
        join.inputs if join and join.kind is Kind.JOIN and join.settings.axis == 3 else op.inputs
    )
    resize = next(
        (makers[v] for v in parts if v in makers and _pays(region, makers[v], layer)), None
    )
    if resize is None:
        return None
    source, result = region.values[resize.inputs[0]].shape, region.values[op.output].shape
    lengths = [region.values[part].shape[3] for part in parts]
    is_enlarged = np.repeat([part == resize.output for part in parts], lengths)
    if len(is_enlarged) != layer.inputs:
        return None
    small = region.add_value("float32", (*source[:3], layer.outputs))
    first = op._replace(inputs=resize.inputs, output=small, layer=_share(layer, is_enlarged))
    other_parts = tuple(part for part in parts if part != resize.output)
    resize = resize._replace(
        inputs=(small,), settings=resize.settings._replace(channels=layer.outputs)
    )
    if not (join and other_parts):
        tail = () if layer.low == -math.inf else (clamp_of(layer.low, layer.high),)
        return [first, resize._replace(output=op.output, tail=tail)]

    large = region.add_value("float32", result)
    rest = _share(layer, ~is_enlarged)._replace(biases=np.zeros_like(layer.biases))
    others = region.add_value("float32", (*result[:3], rest.inputs))
    join = join._replace(inputs=other_parts, output=others)
    addition = Stage(Function.ADD, None, large, Arithmetic(low=layer.low, high=layer.high))
    second = op._replace(inputs=(others,), layer=rest, tail=(addition,))
    return [first, resize._replace(output=large), join, second]


def _pays(region: Region, resize: Operator, layer: Layer) -> bool:
    if resize.kind not in _RESIZES:
        return False
    before, after = (region.values[value].shape for value in (resize.inputs[0], resize.output))
    return 2 * math.prod(before) <= math.prod(after) and layer.outputs <= 4 * before[3]


def _share(layer: Layer, inputs: Array) -> Layer:
    """The layer on some of its input channels, without limits."""
    weights = layer.weights if inputs.all() else np.ascontiguousarray(layer.weights[..., inputs])
    return layer._replace(inputs=weights.shape[3], weights=weights, low=-math.inf, high=math.inf)
