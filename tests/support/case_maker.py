"""The random shapes, values and options from which seeded test models are made."""

from typing import NamedTuple

import numpy as np

from .model_builder import ModelBuilder, i32

SAME, VALID = 0, 1


class Case(NamedTuple):
    """`feeds` are the arguments of successive calls. Only the first has the declared shapes."""

    model: bytes
    feeds: list
    settings: tuple = (1,)


class Maker:
    """A model under construction, and its random numbers."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.model = ModelBuilder()
        self.graph = self.model.main

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def count(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, rank, high=5):
        return [self.count(1, high) for _ in range(rank)]

    def values(self, dtype, shape):
        dtype = np.dtype(dtype)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        values = np.asarray(self.rng.normal(size=shape))
        return np.asarray(
            values + 1j * self.rng.normal(size=shape) if dtype.kind == "c" else values, dtype
        )

    def spoiled(self, values):
        """With a few NaNs, infinities and zeros."""
        values = values.copy()
        for special in (np.nan, np.inf, -np.inf, 0.0, -0.0) if values.dtype.kind in "fc" else ():
            values.flat[self.count(0, values.size - 1)] = special
        return values

    def affine(self, dtype, scale=None):
        if np.dtype(dtype).itemsize > 1 or np.dtype(dtype).kind == "b":
            return {}
        # Powers of two make exact halves, which each runtime rounds its own way.
        scale = scale or self.pick(2.0 ** -self.count(3, 7), self.rng.uniform(0.005, 0.1))
        return {"scale": scale, "zero_point": int(self.values(dtype, ()))}

    def case(self, *feeds, **more):
        feeds = [feed if isinstance(feed, tuple) else (feed,) for feed in feeds]
        return Case(self.model.build(), feeds, **more)

    def images(self, dtype, shape):
        """Inputs of the declared shape, and of another batch, height and width."""
        other = [2, shape[1] + self.count(0, 3), shape[2] + self.count(0, 5), shape[3]]
        return self.values(dtype, shape), self.values(dtype, other), self.values(dtype, shape)

    def free_input(self, dtype, shape, free, **options):
        """An input whose `free` axes may change, though they are declared at full length."""
        signature = [-1 if axis in free else length for axis, length in enumerate(shape)]
        return self.graph.input("", dtype, shape, fields={7: np.array(signature, i32)}, **options)

    def window(self, size, dilates=True, kernel=None):
        """Give options and an output size for a convolution of an image of `size`."""
        kernel = kernel or self.pick([3, 3], [1, 1], self.shape(2), self.shape(2))
        strides = [self.count(1, min(length, 3)) for length in kernel]
        dilations = self.pick([1, 1], [1, 1], self.shape(2, 2)) if dilates else [1, 1]
        padding = self.pick(SAME, VALID)
        spans = [(k - 1) * d * (padding == VALID) for k, d in zip(kernel, dilations, strict=True)]
        result = [-((span - n) // s) for n, span, s in zip(size, spans, strides, strict=True)]
        options = {"padding": padding, "activation": self.count(0, 3)}
        options |= {"stride_h": strides[0], "stride_w": strides[1]}
        return kernel, options | {"dilation_h": dilations[0], "dilation_w": dilations[1]}, result
