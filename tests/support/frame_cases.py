"""Seeded frames of every kind, and what they should become."""

import ctypes
import mmap
import sys
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

import tflite_cy as tfl

ORDERS = ("rgb", "bgr", "rgba", "bgra", "grey")
YUV_ORDERS = ("i420", "nv12", "nv21", "yuyv")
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
# How a camera stores an upright picture, for each EXIF orientation.
STORED = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: upright[::-1, ::-1],
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: np.rot90,
    7: lambda upright: upright[::-1, ::-1].swapaxes(0, 1),
    8: lambda upright: np.rot90(upright, -1),
}
_ROOM = 1 << 18


@cache
def guarded_room():
    """Bytes between two pages that cannot be read."""
    memory = np.frombuffer(mmap.mmap(-1, 3 * _ROOM), np.uint8)
    for start in (0, 2 * _ROOM) if sys.platform != "win32" else ():
        address = ctypes.c_void_p(memory[start:].ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(_ROOM), 0) == 0
    return memory[_ROOM : 2 * _ROOM]


def yuv_to_rgb(y, u, v, red=0.299, blue=0.114, is_full_range=False):
    """In float64, clamped and not rounded. Each sample of U and V serves a block of pixels."""
    for axis, length in enumerate(y.shape):
        if u.shape[axis] < length:
            u, v = (each.repeat(2, axis).take(range(length), axis) for each in (u, v))
    y, u, v = y.astype(float), u - 128.0, v - 128.0
    if not is_full_range:
        y, u, v = (y - 16).clip(0) * 255 / 219, u * 255 / 224, v * 255 / 224
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    return np.dstack([r, (y - red * r - blue * b) / (1 - red - blue), b]).clip(0, 255)


def exact_rgb(pixels, order):
    if order in ORDERS:
        return pixels[..., [0 if order == "grey" else order.index(c) for c in "rgb"]]
    if order == "yuyv":
        return yuv_to_rgb(pixels[..., 0], pixels[:, 0::2, 1], pixels[:, 1::2, 1])
    y, chroma = np.split(pixels, [len(pixels) * 2 // 3])
    if order == "i420":
        return yuv_to_rgb(y, *chroma.reshape(2, len(y) // 2, -1))
    pair = chroma[:, 0::2], chroma[:, 1::2]
    return yuv_to_rgb(y, *(pair if order == "nv12" else pair[::-1]))


class Case(NamedTuple):
    pixels: np.ndarray
    options: dict
    height: int
    width: int
    layout: str

    def frame(self):
        return tfl.Frame(self.pixels, **self.options)

    def stored(self, frame=None):
        """What a uint8 input of this layout gets, as [height, width, channels]."""
        side, channels = self.layout.split()
        axes = self.height, self.width, int(channels)
        tensor = tfl.Tensor.zeros((1, *(axes if side == "last" else np.roll(axes, 1))), "uint8")
        tensor.write(frame or self.frame())
        image = tensor.read()[0].astype(int)
        return image if side == "last" else image.transpose(1, 2, 0)

    def expected(self, resize, to_rgb=exact_rgb, warp=None):
        """The steps one by one, as a user would write them around `resize(rgb, height, width)`.

        With an angle, `warp(rgb, matrix, height, width, fill)` serves, like OpenCV's warpAffine.
        """
        fit, order, fill, roi = (self.options[key] for key in ("fit", "order", "fill", "roi"))
        rgb = to_rgb(self.pixels, order)
        left, top, right, bottom = roi or (0, 0, *rgb.shape[1::-1])
        tall, wide, height, width = bottom - top, right - left, self.height, self.width
        centre = np.array([left + right, top + bottom]) / 2
        is_wider = wide * height > width * tall
        if fit == "crop":
            wide = max(1, round(tall * width / height)) if is_wider else wide
            tall = tall if is_wider else max(1, round(wide * height / width))
            left, top = left + (right - left - wide) // 2, top + (bottom - top - tall) // 2
        elif fit == "letterbox":
            height = max(1, round(tall * width / wide)) if is_wider else height
            width = width if is_wider else max(1, round(wide * height / tall))
        if angle := np.radians(self.options.get("angle", 0)):
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            steps = np.array([wide / width, tall / height])
            first = centre + turn @ ((left, top) + steps / 2 - centre) - 0.5
            resized = warp(rgb, np.column_stack([turn * steps, first]), height, width, fill)
        else:
            ys, xs = np.arange(top, top + tall)[:, None], np.arange(left, left + wide)
            resized = resize(_read(rgb, ys, xs, fill), height, width)
        if resized is None:
            return None
        image = np.full((self.height, self.width, 3), fill, float)
        image[(self.height - height) // 2 :, (self.width - width) // 2 :][:height, :width] = resized
        return image[:, ::-1] if self.options.get("mirror") else image


def _read(rgb, ys, xs, fill):
    padded = np.pad(rgb, [(1, 1), (1, 1), (0, 0)], constant_values=fill)
    return padded[ys.clip(-1, rgb.shape[0]) + 1, xs.clip(-1, rgb.shape[1]) + 1]


def cases(filter, fit, seed=0):
    """Every order and strides, each at other sizes. The filter "turned" is bilinear at an angle.

    The pixels lie against a guard page, or in memory that a sanitizer watches. They last until
    the next case is taken.
    """
    rng, room = np.random.default_rng([seed, FITS.index(fit)]), guarded_room()

    def new(*shape):
        size = int(np.prod(shape))
        memory = (room[:size], room[-size:], np.empty(size, np.uint8))[rng.integers(3)]
        is_harsh = rng.random() < 0.3
        memory[:] = rng.integers(0, 2, size) * 255 if is_harsh else rng.integers(0, 256, size)
        return memory.reshape(shape)

    def side(least=1):
        return int(rng.integers(least, rng.choice([least + 3, 24, 90])))

    def kinds():
        for order, view in product(ORDERS + YUV_ORDERS, STRIDES.values()):
            # Storing is the same for every source, so only the plainest take every layout.
            count = 4 if order in ORDERS and filter != "turned" else 1
            yield from product([order], [view], rng.permutation(LAYOUTS)[:count].tolist())

    for order, view, layout in kinds():
        height, width = side(), side()
        if order in ORDERS:
            pixels = view(new, height, width, 1 if order == "grey" else len(order))
        elif order == "yuyv":
            pixels = view(new, height, width := width + width % 2, 2)
        else:
            height, width = height + height % 2, width + width % 2
            pixels = view(new, height * 3 // 2, width, 1)[..., 0]
        left, top = (int(rng.integers(-12, length + 3)) for length in (width, height))
        roi = (left, top, left + side(), top + side()) if rng.random() < 0.4 else None
        options = {"order": order, "fit": fit, "filter": filter, "roi": roi}
        options |= {"fill": int(rng.integers(256)), "mirror": rng.random() < 0.2}
        if filter == "turned":
            angle = rng.uniform(-400, 400) if rng.random() < 0.7 else rng.choice([-90, 90, 180])
            options |= {"filter": "bilinear", "angle": angle}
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


def exact_warp(rgb, matrix, height, width, fill):
    """In float64, not rounded. `matrix` takes the result's x and y to those in `rgb`."""
    x, y = np.tensordot(matrix, [*np.indices((height, width))[::-1], np.ones((height, width))], 1)
    left, top = np.floor([x, y]).astype(int)
    xs, ys = np.array([left, left + 1]), np.array([[top], [top + 1]])
    weights = (1 - abs(xs - x)) * (1 - abs(ys - y))
    return (_read(rgb, ys, xs, fill) * weights[..., None]).sum((0, 1))


def photo(height=37, width=53, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def levels(frame, height=8, width=8):
    """The RGB pixels that `frame` comes to."""
    tensor = tfl.Tensor.zeros((height, width, 3), "uint8")
    tensor.write(frame)
    return tensor.read()
