"""What the sweep does to a working model: other shapes, values, scales and sizes."""

import math
from typing import NamedTuple

import numpy as np

from support.sweep_cases import BINARY
from support.sweep_models import SCALES, Recipe, build, type_of, values_of


class Trial(NamedTuple):
    """One call. With no more than a `label` and a `recipe`, it is the call that is known to work.

    `shapes` are those of the inputs. `values` has new ones by the position of the operand, and
    `scales` and `zero_points` by the index of the tensor. A scale of None is no quantization. With
    `is_ordinary` the answer is well defined, so that all kernels must agree on it.
    """

    label: str
    recipe: Recipe
    shapes: tuple | None = None
    values: dict | None = None
    scales: dict | None = None
    zero_points: dict | None = None
    is_ordinary: bool = False
    has_bystander: bool = False


# Shapes

WITH_BYSTANDER = ", with a bystander"


def changes(shape):
    """Other shapes for an operand, by a name that is the same for each operand."""
    found = {"scalar": (), "one": (1,), "none": (0,), "flat": (int(np.prod(shape)),)}
    for axis in range(-len(shape), 0):
        for name, size in (("0", 0), ("1", 1), ("less", shape[axis] - 1)):
            found[axis, name] = (*shape[:axis], size, *shape[len(shape) + axis + 1 :])
        for name, size in (("more", shape[axis] + 1), ("many", shape[axis] * 20)):
            found[axis, name] = (*shape[:axis], size, *shape[len(shape) + axis + 1 :])
    found |= {"no first": shape[1:], "no last": shape[:-1], "1 last": (*shape, 1)}
    found |= {"2 first": (2, *shape), "0 first": (0, *shape), "2 last": (*shape, 2)}
    for rank in (4, 5, 6, 7, 9, 12):
        found["ones", rank] = (1,) * (rank - len(shape)) + shape
        found["twos", rank] = ((2,) * rank + shape)[-max(rank, len(shape)) :]
    return found


def _shapes(declared):
    """Each change is made to each input alone, to all, and to all but one."""
    options = [changes(shape) for shape in declared]
    found = [tuple(declared)]
    places = range(len(declared))
    groups = [places, *([at] for at in places)]
    if 2 < len(declared) < 6:
        groups += [[other for other in places if other != at] for at in places]
    for name in dict.fromkeys(name for known in options for name in known):
        for group in groups:
            shapes = (
                options[at].get(name, s) if at in group else s for at, s in enumerate(declared)
            )
            found.append(tuple(shapes))
    if len(declared) == 2:
        # Broadcasting that cannot be folded into fewer axes.
        found += [(((2, 1) * 5)[:rank], ((1, 2) * 5)[:rank]) for rank in range(2, 10)]
        found += [((0, 3), (1, 3)), ((2, 0), (2, 1)), ((1, 3), (0, 1)), ((2, 0), (0, 2))]
    return list(dict.fromkeys(found))


def shape_trials(recipe):
    """Empty, scalar, mismatched and other-rank operands."""
    every = _shapes([operand.shape for operand, _ in build(recipe).inputs])
    plain = [Trial(f"shapes {shapes}", recipe, shapes, is_ordinary=True) for shapes in every]
    yield from plain
    # The guard skips a partition whose results are all empty, unless it has another node.
    for trial in plain:
        if any(0 in shape for shape in trial.shapes):
            yield trial._replace(label=trial.label + WITH_BYSTANDER, has_bystander=True)


# Values

# Two operands of these can be harmless alone, and not together.
MIXES_VALUES = {*BINARY.split(), "RANGE"}
NEAR_MISSES = {"one less": -1, "one more": 1, "nine less": -9, "thirty more": 30}


def _extremes(dtype):
    """Sums and products of the large integers wrap around in 32 bits, some to small numbers."""
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        return [0, -1, np.nan, np.inf, -np.inf, limits.max, limits.min, limits.smallest_subnormal]
    if dtype.kind not in "iu":
        return []
    limits = np.iinfo(dtype)
    wanted = [0, -1, 64, 128, 2**16, 2**30, 1431655766, 2**31 - 1, -(2**31), 2**32 + 1, 2**62]
    inside = [value for value in wanted if limits.min < value < limits.max]
    return list(dict.fromkeys([*inside, limits.min, limits.max]))


def _other_values(usual, is_index):
    """Yield a name, the values, and whether they are ordinary."""
    for name, step in NEAR_MISSES.items() if is_index else ():
        yield name, (usual + np.int64(step)).astype(usual.dtype), True
    for value in _extremes(usual.dtype):
        yield f"all {value}", np.full_like(usual, value), False
        places = range(usual.size) if is_index and usual.size <= 4 else [0, usual.size - 1]
        for place in places if usual.size > 1 and (is_index or not value > 0) else ():
            values = usual.copy()
            values.flat[place] = value
            yield f"{value} at {place}", values, False


def _usual_operands(recipe):
    for at, operand in enumerate(recipe.case.operands):
        if operand is not None and operand.role != "variable":
            yield at, operand, values_of(operand, type_of(operand, recipe.tried), operand.shape)


def value_trials(recipe):
    """Extreme numbers in the operands of the type that is tried, each alone and in pairs."""
    usual = {}
    for at, operand, values in _usual_operands(recipe):
        # A recurrent op has many weights, and only multiplies by them.
        if operand.dtype is None and (operand.role == "data" or len(recipe.case.operands) < 5):
            usual[at] = values
            for name, other, _ in _other_values(values, is_index=False):
                yield Trial(f"operand {at}: {name}", recipe, values={at: other})
    if (
        len(usual) in (2, 3)
        and recipe.case.op in MIXES_VALUES
        and len({values.dtype for values in usual.values()}) == 1
    ):
        first, *_, last = usual
        extremes = _extremes(usual[first].dtype)
        extremes = [value for value in extremes if not 0 < value < 2**31 - 1] + extremes[-1:]
        for a, b in dict.fromkeys((a, b) for a in extremes for b in extremes):
            changed = {first: np.full_like(usual[first], a), last: np.full_like(usual[last], b)}
            yield Trial(f"operands {first} and {last}: {a} and {b}", recipe, values=changed)


def index_trials(recipe):
    """Indices, lengths, counts and thresholds that are just out of range, or far out of it."""
    if recipe.case.op == "WHILE":  # It would run as often as it is asked to.
        return
    for at, operand, values in _usual_operands(recipe):
        if operand.dtype is not None:
            for name, other, is_ordinary in _other_values(values, values.dtype.kind == "i"):
                label = f"operand {at}: {name}"
                yield Trial(label, recipe, values={at: other}, is_ordinary=is_ordinary)


# Scales

# The least is subnormal. The kernels' limits lie at powers of two, and at a scale of exactly 1.
ODD_SCALES = [None, 0, 1e-42, 1e-20, 2**-31, 2**-26, 2**-23, 1e-6, 1, 40, 1e5, 1e20, 3e38]
ODD_SCALES += [-1, math.inf, math.nan]
ODD_ZERO_POINTS = [-128, 255, 2**31 - 1]


def scale_trials(recipe):
    """Each quantized tensor alone gets each odd scale and zero point, and then all of them do."""
    tensors = build(recipe).builder.main.tensors
    quantized = [index for index, table in enumerate(tensors) if 4 in table]
    # A recurrent op has many weights, which it treats alike.
    alone = quantized if len(quantized) < 7 else quantized[:2] + quantized[-3:]
    groups = [[index] for index in alone] + [quantized] * (len(quantized) > 1)
    for group in groups:
        for scale in ODD_SCALES:
            scales = dict.fromkeys(group, scale)
            yield Trial(f"scale {scale} on tensors {group}", recipe, scales=scales)
        for zero in ODD_ZERO_POINTS:
            zeros = dict.fromkeys(group, zero)
            yield Trial(f"zero point {zero} on tensors {group}", recipe, zero_points=zeros)


# Sizes

IMAGES = [(224, 224), (299, 299), (480, 640), (720, 1280)]
# From, and to. The integer kernel rounds their ratio to ten bits.
RESIZES = [
    ((1, 1), (65, 65)),
    ((7, 7), (513, 513)),
    ((33, 33), (513, 513)),
    ((3, 1280), (15, 6400)),
]
RESIZES += [((1280, 2), (3840, 6)), ((20, 20), (1080, 1920)), ((720, 1280), (224, 224))]
RESIZES += [((4, 6), (32, 48)), ((2, 3), (1, 70_000)), ((1, 2_200_000), (1, 300))]
LONG_AXIS = 70_000  # More than 16 bits can count.


def _slopes(height, width):
    """An image so smooth that samples which are a pixel apart differ by about 1."""
    return (
        np.abs(np.add.outer(np.arange(height), np.arange(width), dtype=np.int32) % 400 - 200) // 2
    )


def size_trials(recipe):
    """Images of real sizes, and one long axis at a time."""
    case = recipe.case
    if case.op.startswith("RESIZE"):
        for size, wanted in RESIZES:
            image = case.operands[0]._replace(shape=(1, *size, 1), values=_slopes(*size))
            operands = image, case.operands[1]._replace(values=wanted)
            declared = recipe._replace(
                case=case._replace(operands=operands), output_shapes=[(1, *wanted, 1)]
            )
            # At the longest side, a float has only two bits left for the place within a pixel.
            is_ordinary = recipe.tried in SCALES or max(size) < LONG_AXIS
            yield Trial(f"from {size} to {wanted}", declared, is_ordinary=is_ordinary)
        return
    inputs = [operand for operand, _ in build(recipe).inputs]
    first = next((operand.shape for operand in inputs if operand.values is None), ())
    larger = [(*first[:axis], LONG_AXIS, *first[axis + 1 :]) for axis in range(len(first))]
    larger = [shape for shape in larger if math.prod(shape) <= 12 * LONG_AXIS]
    if len(first) == 4:
        larger += [(1, *size, first[3]) for size in IMAGES]
    for shape in larger:
        shapes = tuple(shape if operand.shape == first else operand.shape for operand in inputs)
        # The order of a long sum of floats matters, as does the width of one of integers.
        yield Trial(f"shapes {shapes}", recipe, shapes, is_ordinary=recipe.tried in SCALES)


KINDS = {
    "shapes": shape_trials,
    "values": value_trials,
    "indices": index_trials,
    "scales": scale_trials,
    "sizes": size_trials,
}
