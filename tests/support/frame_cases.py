"""Seeded frames of every kind, and what they should become."""

import ctypes
import mmap
import sys
from itertools import product
from typing import NamedTuple

import numpy as np

import tflite_cy as tfl

ORDERS = ("rgb", "bgr", "rgba", "bgra", "grey")
FITS = ("stretch", "letterbox", "crop")
LAYOUTS = ("last 3", "first 3", "last 1", "first 1")
# From a function that makes memory of a shape, and the shape wanted, to a view of that shape.
STRIDES = {
    "plain": lambda new, h, w, c: new(h, w, c),
    "mirrored": lambda new, h, w, c: new(h, w, c)[:, ::-1],
    "reversed": lambda new, h, w, c: new(h, w, c)[::-1, ::-1, ::-1],
    "cut out": lambda new, h, w, c: new(h + 1, w + 3, c)[1:, 3:],
    "a spare channel": lambda new, h, w, c: new(h, w, c + 1)[..., 1:],
    "every other": lambda new, h, w, c: new(2 * h - 1, 2 * w - 1, c)[::2, ::2],
    "planes": lambda new, h, w, c: new(c, h, w).transpose(1, 2, 0),
    "rotated": lambda new, h, w, c: np.rot90(new(w, h, c)),
    "one column": lambda new, h, w, c: np.broadcast_to(new(h, 1, c), (h, w, c)),
    "one channel": lambda new, h, w, c: np.broadcast_to(new(h, w, 1), (h, w, c)),
}
_ROOM = 1 << 18


def _guarded_room():
    """Bytes between two pages that cannot be read."""
    memory = np.frombuffer(mmap.mmap(-1, 3 * _ROOM), np.uint8)
    for start in (0, 2 * _ROOM) if sys.platform != "win32" else ():
        address = ctypes.c_void_p(memory[start:].ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(_ROOM), 0) == 0
    return memory[_ROOM : 2 * _ROOM]


class Case(NamedTuple):
    pixels: np.ndarray
    options: dict
    height: int
    width: int
    layout: str

    def stored(self):
        """What a uint8 input of this layout gets, as [height, width, channels]."""
        side, channels = self.layout.split()
        axes = self.height, self.width, int(channels)
        tensor = tfl.Tensor.zeros((1, *(axes if side == "last" else np.roll(axes, 1))), "uint8")
        tensor.write(tfl.Frame(self.pixels, **self.options))
        image = tensor.read()[0].astype(int)
        return image if side == "last" else image.transpose(1, 2, 0)

    def expected(self, resize):
        """The steps one by one, as a user would write them around `resize(rgb, height, width)`."""
        fit, order, fill = (self.options[key] for key in ("fit", "order", "fill"))
        rgb = self.pixels[..., [0 if order == "grey" else order.index(c) for c in "rgb"]]
        if self.options["roi"] is not None:
            left, top, right, bottom = (edge + 100 for edge in self.options["roi"])
            padded = np.pad(rgb, [(100, 200), (100, 200), (0, 0)], constant_values=fill)
            rgb = padded[top:bottom, left:right]
        tall, wide, height, width = *rgb.shape[:2], self.height, self.width
        is_wider = wide * height > width * tall
        if fit == "crop":
            wide = max(1, round(tall * width / height)) if is_wider else wide
            tall = tall if is_wider else max(1, round(wide * height / width))
            rgb = rgb[(len(rgb) - tall) // 2 :, (rgb.shape[1] - wide) // 2 :][:tall, :wide]
        elif fit == "letterbox":
            height = max(1, round(tall * width / wide)) if is_wider else height
            width = width if is_wider else max(1, round(wide * height / tall))
        resized = resize(np.ascontiguousarray(rgb), height, width)
        if resized is None:
            return None
        image = np.full((self.height, self.width, 3), fill, float)
        image[(self.height - height) // 2 :, (self.width - width) // 2 :][:height, :width] = resized
        return image


def cases(filter, fit, seed=0):
    """Every order, strides and layout, each at other sizes.

    The pixels lie against a guard page, or in memory that a sanitizer watches. They last until
    the next case is taken.
    """
    rng, room = np.random.default_rng([seed, FITS.index(fit)]), _guarded_room()

    def new(*shape):
        size = int(np.prod(shape))
        memory = (room[:size], room[-size:], np.empty(size, np.uint8))[rng.integers(3)]
        is_harsh = rng.random() < 0.3
        memory[:] = rng.integers(0, 2, size) * 255 if is_harsh else rng.integers(0, 256, size)
        return memory.reshape(shape)

    def side(least=1):
        return int(rng.integers(least, rng.choice([least + 3, 24, 90])))

    for order, view, layout in product(ORDERS, STRIDES.values(), LAYOUTS):
        pixels = view(new, side(), side(), 1 if order == "grey" else len(order))
        left, top = (int(rng.integers(-12, length + 3)) for length in pixels.shape[1::-1])
        roi = (left, top, left + side(), top + side()) if rng.random() < 0.4 else None
        options = {"order": order, "fit": fit, "filter": filter, "roi": roi}
        options["fill"] = int(rng.integers(256))
        # With a width of 1 or 3, the channels would be taken to come last.
        yield Case(pixels, options, side(), side(4 if "first" in layout else 1), layout)


def _bilinear_weights(old, new):
    centres = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    return np.maximum(1 - abs(centres[:, None] - np.arange(old)), 0)


def _area_weights(old, new):
    edges, pixels = np.arange(new + 1)[:, None] * old / new, np.arange(old)
    overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return np.maximum(overlaps, 0) * new / old


def exact_resize(filter, rgb, height, width):
    """In float64, not rounded."""
    weights = _area_weights if filter == "area" else _bilinear_weights
    rows, columns = weights(rgb.shape[0], height), weights(rgb.shape[1], width)
    return (rows @ rgb.transpose(2, 0, 1) @ columns.T).transpose(1, 2, 0)


def photo(height=37, width=53, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def levels(frame, height=8, width=8):
    """The RGB pixels that `frame` comes to."""
    tensor = tfl.Tensor.zeros((height, width, 3), "uint8")
    tensor.write(frame)
    return tensor.read()
