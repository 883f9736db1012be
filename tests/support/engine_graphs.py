"""Seeded random graphs of every op that the engine has."""

import math

import numpy as np

from .case_maker import SAME, VALID
from .engine_networks import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    CLAMPS,
    ELEMENTS,
    KINDS,
    ONLY_INT8,
    UNARY,
    Network,
    Value,
    slid,
)

_CHANNELS = (1, 2, 3, 4, 5, 8, 8, 12, 16, 16, 17, 24, 32, 40, 65, 72)


def random_graph(seed, is_large=False):
    """A large graph has enough work in each node for threads to share."""
    n = RandomGraph(seed, KINDS[seed % 4])
    sides = (20, 44) if is_large else (1, 13)
    shape = [n.pick(1, 1, 2, 3), n.count(*sides), n.count(*sides), n.pick(*_CHANNELS)]
    images = [n.input(shape) for _ in range(n.pick(1, 1, 2))]
    steps = n.image_steps()
    for _ in range(n.count(1, 9)):
        x = n.pick(images[-1], images[-1], n.pick(*images))
        if math.prod(x.shape) < 400_000:
            images.append(n.pick(*steps)(x))
    if not n.results or n.count(0, 2) == 0:
        n.ending(n.pick(*images))
    n.expose(*[value for value in n.results if n.count(0, 9) == 0])
    return n


def graph_of_halves(seed):
    """A graph that XNNPACK can simplify, and in which any other rounding would show."""
    n = GraphOfHalves(seed, ELEMENTS[seed % 2])
    images = [n.input([1, 8, 8, 8])]
    steps = [n.activation, n.arithmetic, n.same_values, n.neutral_arithmetic] * 2
    steps += [n.residual, n.any_pool, n.any_pad, n.squeeze_and_excite]
    for _ in range(n.count(2, 7)):
        images.append(n.pick(*steps)(n.pick(images[-1], images[-1], n.pick(*images))))
    return n


class RandomGraph(Network):
    """`is_flexible` says whether no node depends on the batch, the height or the width."""

    is_flexible = True

    def image_steps(self):
        """Each makes an image of an image."""
        steps = [self.any_conv] * 3 + [self.any_depthwise, self.activation, self.arithmetic] * 2
        steps += [self.any_resize, self.any_pad, self.any_join, self.any_cut, self.residual]
        steps += [self.channels_first, self.squeeze_and_excite, self.split_and_join, self.refolded]
        steps += [self.any_pool] * 2
        return steps + [self.separable_block, self.enlarged] * 2 * self.has_float_weights

    def channels(self):
        return self.pick(*_CHANNELS)

    def any_window(self, x, dilates=True):
        kernel = self.pick((3, 3), (3, 3), (1, 1), self.shape(2))
        strides = self.pick((1, 1), (1, 1), (2, 2), self.shape(2, 4))
        dilations = self.pick((1, 1), (1, 1), self.shape(2, 3)) if dilates else (1, 1)
        fits = min(slid(x.shape[1:3], kernel, strides, dilations, VALID)) > 0
        window = {"kernel": kernel, "strides": strides, "activation": self.pick(0, 0, 1, 2, 3)}
        window["padding"] = self.pick(SAME, VALID) if fits else SAME
        return window | ({"dilations": dilations} if dilates else {})

    def any_conv(self, x):
        return self.conv(x, self.channels(), **self.any_window(x))

    def any_depthwise(self, x):
        return self.depthwise(
            x, self.pick(1, 1, 1, 2, 3) if not self.has_float_weights else 1, **self.any_window(x)
        )

    def any_pool(self, x):
        return self.pool(
            self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, **self.any_window(x, False)
        )

    def any_resize(self, x):
        ops = "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"
        size = [self.pick(2 * n, n, self.count(1, 2 * n)) for n in x.shape[1:3]]
        self.is_flexible = False
        return self.resize(
            self.pick(*ops), x, size, **self.pick({}, {"corners": 1}, {"centres": 1})
        )

    def activation(self, x):
        if self.count(0, 3) == 0:
            return self.silu(x)
        if x.element == "float32":
            op = self.pick("LOGISTIC", "HARD_SWISH", "LEAKY_RELU", "PRELU", *CLAMPS)
            return self.prelu(x) if op == "PRELU" else self.unary(op, x)
        ops = [op for op in UNARY + CLAMPS if x.element == "int8" or op not in ONLY_INT8]
        return self.unary(self.pick(*ops), x)

    def partner(self, x, axis=None):
        """Any value with the same shape, but for one axis."""
        others = [at for at in range(len(x.shape)) if at != axis]
        fitting = [
            value
            for value in self.inputs + self.results
            if len(value.shape) == len(x.shape)
            and all(value.shape[a] == x.shape[a] for a in others)
        ]
        chosen = self.pick(*fitting)
        self.is_flexible &= chosen == x
        return chosen

    def arithmetic(self, x):
        way = self.count(0, 5)
        if way == 0 and x.element != "float32":
            return self.binary(self.pick("MAXIMUM", "MINIMUM"), x, self.constant([], x.affine))
        if way < 3:
            other = self.constant(self.pick([], [1], x.shape[-1:], x.shape[-1:]))
        elif way == 3:
            other, self.is_flexible = self.constant(x.shape[self.count(0, 2) :]), False
        else:
            other = self.partner(x)
        operands = [x, other][:: self.pick(1, -1)]
        return self.binary(
            self.pick("ADD", "SUB", "MUL"), *operands, activation=self.pick(0, 0, 1, 3)
        )

    def residual(self, x):
        inner = self.activation(self.conv(x, x.shape[3], self.pick((1, 1), (3, 3))))
        return self.binary(self.pick("ADD", "SUB"), *[x, inner][:: self.pick(1, -1)])

    def separable_block(self, x):
        """As in MediaPipe's models, where the shortcut may be pooled, and padded with channels."""
        strides, extra = self.pick((1, 1), (1, 1), (2, 2)), self.pick(0, 0, 4, self.count(1, 20))
        inner = self.depthwise(x, 1, self.pick((3, 3), (5, 5)), strides)
        inner = self.activation(inner) if self.count(0, 2) == 0 else inner
        inner = self.conv(inner, x.shape[3] + extra, (1, 1))
        x = self.pool("MAX_POOL_2D", x) if strides == (2, 2) else x
        x = self.pad(x, [[0, 0]] * 3 + [self.pick([0, extra], [extra, 0])]) if extra else x
        return self.activation(self.binary("ADD", *[x, inner][:: self.pick(1, -1)]))

    def enlarged(self, x):
        """As in a detector's neck, or a segmenter's decoder."""
        parts = [self.any_resize(x)]
        parts += [self.partner(parts[0], 3) for _ in range(self.count(0, 2))]
        x = self.join(parts[:: self.pick(1, -1)]) if len(parts) > 1 else parts[0]
        return self.conv(x, self.channels(), (1, 1), activation=self.pick(0, 1, 3))

    def squeeze_and_excite(self, x):
        squeezed = self.conv(self.mean(x), self.channels(), (1, 1), activation=1)
        gate = self.unary("LOGISTIC", self.conv(squeezed, x.shape[3], (1, 1)))
        return self.binary("MUL", *[x, gate][:: self.pick(1, -1)])

    def any_pad(self, x):
        widths = [[self.count(0, 2), self.count(0, 2)] for _ in x.shape]
        if self.count(0, 3):
            widths[0] = widths[-1] = [0, 0]
        padded = self.pad(x, widths)
        return self.pick(self.any_conv, self.any_depthwise, lambda same: same)(padded)

    def any_axis(self, x):
        axis = self.pick(len(x.shape) - 1, self.count(0, len(x.shape) - 1))
        self.is_flexible &= axis == len(x.shape) - 1
        return axis

    def any_join(self, x):
        axis = self.any_axis(x)
        parts = [x, *[self.partner(x, axis) for _ in range(self.count(0, 3))]]
        return self.join(parts[:: self.pick(1, -1)], axis - self.pick(0, len(x.shape)))

    def any_cut(self, x):
        axis, rank = self.any_axis(x), len(x.shape)
        length = x.shape[axis]
        start = self.count(0, length - 1)
        count = self.count(1, length - start)
        way = self.count(0, 2)
        if way == 0:
            # The builtin kernel holds a SLICE to its declared shape.
            self.is_flexible = False
            starts, counts = [0] * rank, [-1] * rank
            starts[axis], counts[axis] = start, self.pick(count, count, -1)
            return self.slice(x, starts, counts)
        if way == 1 or start == 0:
            cuts = [(None, None)] * rank
            cuts[axis] = self.pick(start, start - length), self.pick(start + count, None)
            return self.strided_slice(x, cuts)
        return self.pick(*self.split(x, [start, self.pick(length - start, -1)], axis))

    def split_and_join(self, x):
        parts = self.split(x, next(n for n in (self.pick(2, 3, 4), 2, 1) if x.shape[3] % n == 0))
        parts.append(self.activation(self.conv(parts[-1], self.channels())))
        return self.join([parts[at] for at in self.rng.permutation(len(parts))])

    def channels_first(self, x):
        x = self.transpose(x, CHANNELS_FIRST)
        for _ in range(self.count(0, 3)):
            step = self.pick(self.activation, self.arithmetic, self.any_join, self.any_cut, None)
            self.is_flexible &= step == self.activation
            x = step(x) if step else self.pad(x, [[0, 0], *self.rng.integers(0, 3, (3, 2))])
        return self.transpose(x, CHANNELS_LAST)

    def refolded(self, x):
        self.is_flexible = False
        if self.count(0, 1):
            return self.transpose(x, self.rng.permutation(4))
        return self.reshape(x, [-1, *self.rng.permutation(x.shape[1:])])

    def ending(self, x):
        """Steps whose results are no images."""
        way = self.count(0, 3)
        if way == 0:
            x = self.dense(self.mean(x, keep_dims=False), self.channels())
        elif way == 1:
            x = self.dense(x, self.channels(), keep_dims=self.pick(0, 1), has_bias=self.pick(0, 1))
        else:
            self.is_flexible = False
            b, h, w, c = x.shape
            x = self.reshape(x, self.pick([-1], [-1, c], [b, -1, c], [b, h, w, 1, c], [b, h, -1]))
            x = self.transpose(x, self.rng.permutation(len(x.shape))) if way == 2 else x
        for _ in range(self.count(0, 3)):
            x = self.pick(self.activation, self.arithmetic, self.any_join, self.any_cut)(x)
        if x.element != "float32" and self.count(0, 2) == 0:
            self.unary("QUANTIZE", x, "int8" if x.element == "uint8" else "uint8")


class GraphOfHalves(RandomGraph):
    """Its scales are powers of two, and are often equal."""

    def usual_affine(self, element, reach=4):
        zero = self.pick(131, 131, 131, 128, 100) - 128 * (element == "int8")
        return {"scale": self.pick(1 / 32, 1 / 32, 1 / 16), "zero_point": zero}

    def same_values(self, x):
        ways = [
            lambda: self.reshape(x, x.shape),
            lambda: self.reshape(self.reshape(x, [-1]), x.shape),
            lambda: self.transpose(x, (0, 1, 2, 3)),
            lambda: self.transpose(self.transpose(x, CHANNELS_FIRST), CHANNELS_LAST),
            lambda: self.join([x]),
            lambda: self.split(x, 1)[0],
            lambda: self.slice(x, [0] * 4, x.shape),
            lambda: self.pad(x, [[0, 0]] * 4),
            lambda: self.pool("MAX_POOL_2D", x, (1, 1), (1, 1)),
            lambda: self.node("QUANTIZE", [x], x.shape, x.affine),
        ]
        same = self.pick(*ways)()
        return self.binary("MUL", x, same) if self.count(0, 1) else same

    def neutral_arithmetic(self, x):
        """With a constant of 0, 1 or -1."""
        affine, shape = self.usual_affine(x.element), self.pick((), x.shape[-1:])
        stored = affine["zero_point"] + round(self.pick(0, 1, -1) / affine["scale"])
        index = self.graph.constant(np.full(shape, stored, x.element), **affine)
        operands = [x, Value(index, x.element, shape, affine)]
        return self.binary(self.pick("ADD", "SUB", "MUL"), *operands[:: self.pick(1, -1)])
