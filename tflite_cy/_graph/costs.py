"""What the engine gains on an operator, by its shapes and the CPU's features. Nothing is timed."""

import math
from collections.abc import Collection
from typing import NamedTuple

from .operators import Kind, Layer, Operator, Value


class Rates(NamedTuple):
    """Multiply-adds in a nanosecond on one core. Only their ratios within a row matter much.

    Attributes
    ----------
    ours, our_depthwise : float
    int8, uint8, dynamic, depthwise : float
        XNNPACK's.
    step : int
        XNNPACK pads each pixel's channels to a whole number of these.
    has_words : bool
        Whether our products take words, so that Winograd pays.
    """

    ours: float
    our_depthwise: float
    int8: float
    uint8: float
    dynamic: float
    depthwise: float
    step: int = 8
    has_words: bool = False


# The first row whose feature the CPU has. Without VNNI, AVX-512 serves only XNNPACK.
_RATES = {
    "AMX-INT8": Rates(220, 50, 700, 45, 600, 20, step=64),
    "AVX-512 VNNI": Rates(220, 50, 160, 45, 150, 20),
    "AVX-VNNI": Rates(150, 35, 110, 30, 100, 14),
    "AVX-512": Rates(70, 30, 72, 45, 66, 20, has_words=True),
    "AVX2": Rates(70, 30, 42, 25, 36, 14, has_words=True),
}


# The bytes that a packed weight takes, by the side of its Winograd tiles.
_GROWTH = {0: 1, 2: 2 * 16 / 9, 4: 2 * 36 / 9}
# What Winograd may add. A process has some 70 MB anyway, and two copies of the weights.
_SPARE_BYTES, _SPARE_SHARE = 24e6, 0.6
# XNNPACK packs weights once however many nodes use them, and the engine once for each.
MOST_REPEATED_BYTES = 1 << 19


def rates_for(features: Collection[str]) -> Rates:
    return next(rates for feature, rates in _RATES.items() if feature in features)


def edge_cost(threads: int) -> float:
    """The nanoseconds that one more region costs. With threads, one pool must wake the other's."""
    return 1500 if threads == 1 else 20_000


def with_algorithm(op: Operator, values: dict[int, Value], rates: Rates) -> Operator:
    """Choose the side of a convolution's Winograd tiles."""
    layer = op.layer
    if op.kind is not Kind.CONVOLUTION or layer is None or not rates.has_words:
        return op
    if not op.y[:3] == op.x[:3] == (3, 1, 1):
        return op
    times = {side: _our_time(op, layer, values[op.output], rates, side) for side in (0, 2, 4)}
    return op._replace(layer=layer._replace(winograd_side=min(times, key=times.__getitem__)))


def within_memory(layers: list[Operator], values: dict[int, Value], rates: Rates) -> list[Operator]:
    """Give up Winograd's speed where it takes the most memory, until the weights fit a budget."""
    sizes = [op.layer.weights.size if op.layer else 0 for op in layers]
    steps = []
    for at, (op, size) in enumerate(zip(layers, sizes, strict=True)):
        if op.layer:
            for side in range(op.layer.winograd_side, 0, -2):
                saved = size * (_GROWTH[side] - _GROWTH[side - 2])
                slower, quicker = (
                    _our_time(op, op.layer, values[op.output], rates, each)
                    for each in (side - 2, side)
                )
                steps.append(((slower - quicker) / saved, saved, at))
    excess = sum([saved for _, saved, _ in steps]) - _SPARE_BYTES - _SPARE_SHARE * sum(sizes)
    fitted = list(layers)
    for _, _, at in sorted(steps):
        if excess > 0 and (layer := fitted[at].layer):
            side = layer.winograd_side
            excess -= sizes[at] * (_GROWTH[side] - _GROWTH[side - 2])
            fitted[at] = fitted[at]._replace(layer=layer._replace(winograd_side=side - 2))
    return fitted


def gain_of(op: Operator, values: dict[int, Value], rates: Rates) -> float:
    """In nanoseconds. What is fused or never stored gains too, but is not counted."""
    result, layer = values[op.output], op.layer
    count, taps = math.prod(result.shape), op.y.size * op.x.size
    if op.kind is Kind.BILINEAR:
        return 0.5 * (count - 2 * math.prod(values[op.inputs[0]].shape))
    if layer is None:
        return 0
    if op.kind is Kind.DEPTHWISE:
        # The builtin kernel, which has the dynamic ones, is far slower than XNNPACK.
        theirs = rates.depthwise / (3 if layer.ranging else 1)
        # Each line has a fixed cost, unless there is only one column, and the lines are joined.
        lines = math.prod(result.shape[:2]) * (result.shape[2] > 1 or op.y.stride > 1)
        return count * taps * (1 / theirs - 1 / rates.our_depthwise) - 15 * lines
    rate = rates.dynamic if layer.ranging else getattr(rates, result.element)
    padded = count / layer.outputs * _padded(layer.outputs, 8)
    each = taps * _padded(layer.inputs, rates.step) / rate + 0.2
    theirs = padded * each + 0.025 * layer.weights.size
    return float(theirs - _our_time(op, layer, result, rates, layer.winograd_side))


def _our_time(op: Operator, layer: Layer, result: Value, rates: Rates, side: int) -> float:
    outputs, rows = _padded(layer.outputs, 8), math.prod(result.shape[:-1])
    if not side:
        weights = op.y.size * _padded(op.x.size * layer.inputs, 4) * outputs
        reading = 0.03 if rates.has_words else 0.02
        return rows * (weights / rates.ours + 0.08 * outputs) + reading * weights
    batch, height, width, _ = result.shape
    tiles, elements = batch * -(-height // side) * -(-width // side), (side + 2) ** 2
    # For each element of a tile: a product, both transforms, and weights from beyond the caches.
    each = layer.inputs * outputs / rates.ours + 0.05 * _padded(layer.inputs, 16) + 0.09 * outputs
    return elements * (tiles * each + 0.15 * layer.inputs * outputs)


def _padded(count: int, unit: int) -> int:
    return -(-count // unit) * unit
