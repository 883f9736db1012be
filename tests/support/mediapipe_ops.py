"""Random nodes of MediaPipe's ops, each with what NumPy says that it gives."""

import struct
from itertools import product
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from support import model_builder as mb

REGION, SAMPLING = "Landmarks2TransformMatrix", "TransformTensorBilinear"
LANDMARKS, CONVOLUTION = "TransformLandmarks", "Convolution2DTransposeBias"
POOL, UNPOOL = "MaxPoolingWithArgmax2D", "MaxUnpooling2D"
SAME, VALID = 1, 2
CLAMPS = [(-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)]


class Case(NamedTuple):
    """One node. The last `constants` of its inputs are stored in the model."""

    op: str
    options: object
    inputs: list
    expected: list
    constants: int = 0

    @property
    def fed(self):
        return self.inputs[: len(self.inputs) - self.constants]

    def add_to(self, g, first=None, version=None):
        """Add the node, and give its outputs. `first` is a tensor to use as its first input."""
        operands = [] if first is None else [first]
        operands += [g.input("", x.dtype, x.shape) for x in self.fed[len(operands) :]]
        operands += map(g.constant, self.inputs[len(operands) :])
        results = [g.output("", shape=y.shape) for y in self.expected]
        version = version or (2 if self.op in (REGION, SAMPLING, LANDMARKS) else 1)
        g.custom(self.op, operands, results, self.options, version=version)
        return results

    def model(self, version=None):
        model = mb.ModelBuilder()
        self.add_to(model.main, version=version)
        return model.build()


def noise(rng, *shape):
    return rng.normal(0, 3, shape).astype(np.float32)


def counts(rng, low, high, size=2):
    return rng.integers(low, high + 1, size).tolist()


def window_options(padding, size, strides, activation=0):
    return struct.pack("<6i16x", padding, *strides[::-1], *size[::-1], activation)


def _turn(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def region_matrix(points, options):
    points = points[:, :2].astype(float)
    dx, dy = points[options["right_rotation_idx"]] - points[options["left_rotation_idx"]]
    upright = _turn(options["target_rotation_radians"] - np.arctan2(dy, dx))
    turned = points[options["subset_idxs"]] @ upright.T
    centre = upright.T @ (turned.min(0) + turned.max(0)) / 2
    size = np.array([options["output_width"], options["output_height"]])
    linear = upright.T * (np.ptp(turned, axis=0) * [options["scale_x"], options["scale_y"]] / size)
    matrix = np.eye(4)
    matrix[:2, :2], matrix[:2, 3] = linear, centre - linear @ size / 2
    return matrix


def region(rng, batch):
    points = noise(rng, batch, *counts(rng, 2, 30, 1), 3)
    left, right = rng.permutation(points.shape[1])[:2].tolist()
    options = {
        "left_rotation_idx": left,
        "right_rotation_idx": right,
        "subset_idxs": counts(rng, 0, points.shape[1] - 1, rng.integers(1, 12)),
        "target_rotation_radians": rng.uniform(-4, 4),
        **dict(zip(("output_height", "output_width"), counts(rng, 1, 20), strict=True)),
        **dict(zip(("scale_x", "scale_y"), rng.uniform(0.5, 2, 2).tolist(), strict=True)),
    }
    return Case(REGION, options, [points], [np.stack([region_matrix(p, options) for p in points])])


def with_typed_subset(options):
    """A region's options as MediaPipe needs them stored."""
    builder = flexbuffers.Builder()
    with builder.Map():
        for name, value in options.items():
            builder.Key(name)
            (builder.TypedVectorFromElements if isinstance(value, list) else builder.Add)(value)
    return bytes(builder.Finish())


def sampled(image, matrix, size):
    """Each pixel weighs in by how near it is to the place that is sampled."""
    y, x = np.indices(size) + 0.5
    weights = []
    for row, length in zip(matrix[1::-1].astype(float), image.shape, strict=False):
        place = (row[0] * x + row[1] * y + row[3] - 0.5)[..., None]
        is_inside = (place >= 0) & (place <= length - 1)
        weights.append(np.maximum(1 - abs(place - np.arange(length)), 0) * is_inside)
    return np.einsum("yxh,yxw,hwc->yxc", *weights, image)


def sampling(rng, batch):
    images, size = noise(rng, batch, *counts(rng, 1, 12, 3)), counts(rng, 1, 9)
    # Eighths are exact, so no rounding decides whether a place is inside. Many are on the edge.
    matrices = rng.integers(-4, 9, (batch, 4, 4)).astype(np.float32) / 8
    expected = np.stack([sampled(*pair, size) for pair in zip(images, matrices, strict=True)])
    options = {"output_height": size[0], "output_width": size[1]}
    return Case(SAMPLING, options, [images, matrices], [expected], int(rng.integers(2)))


def landmarks(rng, batch):
    points = noise(rng, batch, *counts(rng, 1, 20, 1), *counts(rng, 2, 3, 1))
    matrices, expected = noise(rng, batch, 4, 4), points.astype(float)
    expected[..., :2] = expected[..., :2] @ matrices[:, :2, :2].swapaxes(1, 2)
    expected[..., :2] += matrices[:, None, :2, 3]
    return Case(LANDMARKS, None, [points, matrices], [expected], int(rng.integers(2)))


def convolved(images, weights, bias, strides, trims):
    steps, kernel = np.array(images.shape[1:3]) - 1, weights.shape[1:3]
    whole = steps * strides + kernel
    full = np.zeros((len(images), *(whole - np.minimum(trims, 0)), len(bias))) + bias
    for y, x in np.ndindex(kernel):
        share = full[:, y :: strides[0], x :: strides[1]][:, : steps[0] + 1, : steps[1] + 1]
        share += images.astype(float) @ weights[:, y, x].T
    (top, left), (height, width) = np.maximum(trims, 0) // 2, whole - trims
    return full[:, top : top + height, left : left + width]


def convolution(rng, batch, is_as_mediapipe=False):
    """MediaPipe works out the output's size. A model may declare one a little larger."""
    images = noise(rng, batch, *counts(rng, 1, 7), *counts(rng, 1, 19, 1))
    weights = noise(rng, *counts(rng, 1, 4, 3), images.shape[3]) / 9
    strides, kernel = np.array(counts(rng, 1, 3)), np.array(weights.shape[1:3])
    padding, bias = int(rng.choice([SAME, VALID])), noise(rng, len(weights))
    if is_as_mediapipe:
        trims = np.maximum(kernel - 1 - (np.array(images.shape[1:3]) - 1) % strides, 0)
        trims *= padding == SAME
    else:
        extra = rng.integers(strides)
        trims = np.maximum(kernel - 1 - extra, 0) if padding == SAME else -extra
    options = struct.pack("<3i", padding, *strides[::-1])
    expected = convolved(images, weights, bias, strides, trims)
    return Case(
        CONVOLUTION, options, [images, weights, bias], [expected], int(rng.choice([2, 2, 0]))
    )


def pooled(images, padding, size, strides):
    """Give the maxima, and their indices."""
    pads = [(0, 0)] * 4
    for axis in (0, 1) if padding == SAME else ():
        total = max(size[axis] - 1 - (images.shape[axis + 1] - 1) % strides[axis], 0)
        pads[axis + 1] = total // 2, total - total // 2
    padded = np.pad(images, pads, constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, (1, 2))
    windows = windows[:, :: strides[0], :: strides[1]]
    cells = windows.reshape(*windows.shape[:4], -1)
    return cells.max(-1), cells.argmax(-1) + 0.1


def pool(rng, batch):
    size, strides = counts(rng, 1, 4), counts(rng, 1, 4)
    padding, activation = int(rng.choice([SAME, VALID])), int(rng.integers(4))
    # Whole numbers, so that some tie.
    images = noise(rng, batch, *counts(rng, 4 if padding == VALID else 1, 10), 5).round()
    maxima, indices = pooled(images, padding, size, strides)
    options = window_options(padding, size, strides, activation)
    return Case(POOL, options, [images], [maxima.clip(*CLAMPS[activation]), indices])


def unpooled(values, indices, size):
    batch, height, width, channels = values.shape
    result = np.zeros((batch, height * size[0], width * size[1], channels))
    for cell, (y, x) in enumerate(product(*map(range, size))):
        result[:, y :: size[0], x :: size[1]] = values * (indices.astype(int) == cell)
    return result


def unpool(rng, batch):
    size, values = counts(rng, 1, 4), noise(rng, batch, *counts(rng, 1, 6, 3))
    indices = (rng.integers(0, np.prod(size), values.shape) + 0.1).astype(np.float32)
    options = window_options(int(rng.choice([SAME, VALID])), size, size)
    expected = unpooled(values, indices, size)
    return Case(UNPOOL, options, [values, indices], [expected], int(rng.integers(2)))


FAMILIES = [region, sampling, landmarks, convolution, pool, unpool]
