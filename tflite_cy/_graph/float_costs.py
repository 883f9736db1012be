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
        return rows * -(-layer.outputs // rates.lanes) * step * _depthwise_gain(op, layer, result)
    # XNNPACK's matrix products are as quick as ours, so a transformer has nothing to gain.
    if op.settings.rank != 4:
        return -0.02 * rows * layer.weights.size / rates.floats
    # Its tiles are at least two vectors wide, but it has narrower ones for a pointwise layer.
    vectors = padded(layer.outputs, 2 * rates.lanes) / rates.lanes
    vectors = min(vectors, 1) if op.is_pointwise and layer.outputs <= 4 else vectors
    theirs = rows * vectors * step * (taps * (layer.inputs + (taps > 1)) + 4)
    if layer.outputs <= 8 and taps > 1:
        theirs = min(theirs, rows * _planar_time(op, layer, step, rates.lanes))
    return theirs - our_time(op, layer, result, rates)


def _depthwise_gain(op: Operator, layer: Layer, result: Value) -> float:
    """In steps, for one vector of results."""
    taps, width = op.y.size * op.x.size, result.shape[2]
    is_usual = op.y[:2] == op.x[:2] and op.x[:2] in _USUAL_WINDOWS and layer.outputs >= 8
    ours = 1.5 * taps + 25 / width if is_usual else 2.7 * taps + 10 + 50 / -(-layer.outputs // 8)
    # Past 25 taps, XNNPACK has no kernel for it, and takes each channel by itself.
    return (3 * taps + 20 / -(-layer.outputs // 8) if taps <= 25 else 20 * taps) - ours


def _planar_time(op: Operator, layer: Layer, step: float, lanes: int) -> float:
    """For one pixel in `_optimize/nodes/thin_conv.c`, which would take the node from XNNPACK."""
    moved = op.y.stride * op.x.stride * layer.inputs + layer.outputs
    products = op.y.size * op.x.size * layer.inputs * (layer.outputs + 1.7)
    return 0.2 * moved + products * step / lanes


def our_time(op: Operator, layer: Layer, result: Value, rates: Rates) -> float:
    rows, step = math.prod(result.shape[:-1]), rates.lanes / rates.floats
    vectors = -(-layer.outputs // rates.lanes)
    if layer.is_thin:
        spans = op.y.size * (op.x.size if op.x.dilation > 1 else 1)
        length = op.y.size * op.x.size * layer.inputs // spans
        each = step * spans * 1.5 * -(-length // rates.lanes) + 0.3 * spans + 1.2
        return rows * (layer.outputs * each + 0.1 * layer.inputs * (spans > 1))
    if not (side := layer.winograd_side):
        # With a single vector, each multiply-add has a load of its own.
        depth = op.y.size * op.x.size * layer.inputs * (1.15 if vectors == 1 else 1)
        return rows * (vectors * step * (depth + 4) + 2.5 * (layer.outputs < 8))
    batch, height, width, _ = result.shape
    tiles, elements = batch * -(-height // side) * -(-width // side), (side + 2) ** 2
    # For each element of a tile: a product and both transforms. Weights come from beyond the
    # caches, so too few tiles wait for them.
    product = vectors * step * (layer.inputs + 4)
    waiting = 0.12 * layer.inputs * layer.outputs
    transforms = 0.09 * padded(layer.inputs, 8) + 0.06 * padded(layer.outputs, 8)
    return elements * (math.hypot(padded(tiles, 4) * product, waiting) + tiles * transforms)
