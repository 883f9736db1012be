"""The nanoseconds that a layer with float weights takes, in the engine and in XNNPACK."""

import math

from .operators import Kind, Layer, Operator, Value
from .rates import Rates, padded

# The side and the stride of the square depthwise windows that have a kernel of their own.
_USUAL_WINDOWS = ((3, 1), (5, 1), (7, 1), (3, 2), (5, 2))


def gain_of(op: Operator, layer: Layer, result: Value, rates: Rates) -> float:
    rows, taps = math.prod(result.shape[:-1]), op.y.size * op.x.size
    # The time for one multiply-add in every lane.
    step = rates.lanes / rates.floats
    if op.kind is Kind.FLOAT_DEPTHWISE:
        is_usual = op.y[:2] == op.x[:2] and op.x[:2] in _USUAL_WINDOWS and layer.outputs >= 8
        vectors = rows * -(-layer.outputs // rates.lanes)
        # Past 25 taps, XNNPACK has no kernel for it, and takes each channel by itself.
        theirs = 3.2 * taps if taps <= 25 else 20 * taps
        return vectors * step * (theirs - (1.5 * taps if is_usual else 3 * taps + 10))
    # XNNPACK's matrix products are as quick as ours, so a transformer has nothing to gain.
    if op.settings.rank != 4:
        return -0.02 * rows * layer.weights.size / rates.floats
    # Its tiles are at least two vectors wide.
    vectors = padded(layer.outputs, 2 * rates.lanes) / rates.lanes
    theirs = rows * vectors * step * (taps * (layer.inputs + (taps > 1)) + 4)
    return theirs - our_time(op, layer, result, rates)


def our_time(op: Operator, layer: Layer, result: Value, rates: Rates) -> float:
    rows, step = math.prod(result.shape[:-1]), rates.lanes / rates.floats
    vectors = -(-layer.outputs // rates.lanes)
    if layer.is_thin:
        spans = op.y.size * (op.x.size if op.x.dilation > 1 else 1)
        length = op.y.size * op.x.size * layer.inputs // spans
        return rows * layer.outputs * step * (spans * (1.4 * -(-length // rates.lanes) + 1) + 5)
    if not (side := layer.winograd_side):
        # With a single vector, each multiply-add has a load of its own.
        depth = op.y.size * op.x.size * layer.inputs * (1.15 if vectors == 1 else 1)
        return rows * vectors * step * (depth + 4)
    batch, height, width, _ = result.shape
    tiles, elements = batch * -(-height // side) * -(-width // side), (side + 2) ** 2
    # For each element of a tile: a product and both transforms. Weights come from beyond the
    # caches, so too few tiles wait for them.
    product = vectors * step * (layer.inputs + 4)
    waiting = 0.12 * layer.inputs * layer.outputs
    transforms = 0.09 * padded(layer.inputs, 8) + 0.06 * padded(layer.outputs, 8)
    return elements * (math.hypot(padded(tiles, 4) * product, waiting) + tiles * transforms)
