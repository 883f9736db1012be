"""Draws boxes, masks and their labels on a photo. It needs Pillow."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
# Left, top, right and bottom.
Rectangle = tuple[int, int, int, int]
_SMALLEST_TEXT = 11
_TINT = 140
# They have more scripts than Pillow's own font.
_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf")


class Caption(NamedTuple):
    """`fallback` stands in for a label that the font cannot show."""

    label: str
    fallback: str
    amount: str
    colour: Colour | None


def colour(position: int) -> Colour:
    """Light enough for black text, and each far in hue from those before it."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + position * 0.382) % 1, 0.68, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_boxes(photo: Image.Image, boxes: Sequence[Rectangle], captions: Sequence[Caption]) -> None:
    """The first are the most important: they lie on top, and choose their caption's place first."""
    pen, draw = _Pen(photo), ImageDraw.Draw(photo)
    width = max(1, pen.size // 6)
    for box, caption in reversed(list(zip(boxes, captions, strict=True))):
        # The dark rim shows a light line on a light photo.
        draw.rectangle(box, outline=(80, 80, 80), width=width + max(1, width // 4))
        draw.rectangle(box, outline=caption.colour, width=width)
    placed: list[tuple[Rectangle, Image.Image, Caption]] = []
    for (left, top, right, bottom), caption in zip(boxes, captions, strict=True):
        text = pen.write(caption, photo.width)
        places = [
            _inside(photo, x, y, *text.size)
            for x in (left, right + 1 - text.width)
            for y in (top - text.height, top, bottom + 1 - text.height, bottom + 1)
        ]
        place = min(places, key=lambda one: sum(_overlap(one, other) for other, *_ in placed))
        placed.append((place, text, caption))
    for place, text, caption in reversed(placed):
        photo.paste(caption.colour or "white", place)
        photo.paste("black", place, text)


def draw_mask(photo: Image.Image, mask: NDArray[np.uint8], captions: Sequence[Caption]) -> None:
    """`mask` holds each pixel's position in `captions`. One with no colour is left as it is."""
    layer = Image.fromarray(mask)
    opacity = [_TINT if caption.colour else 0 for caption in captions]
    tint = layer.point(opacity + [0] * (256 - len(opacity)))
    layer.putpalette([level for caption in captions for level in caption.colour or (0, 0, 0)])
    photo.paste(layer.convert("RGB"), mask=tint)

    legend = _legend(photo, captions)
    corners = [
        _inside(photo, x, y, *legend.size) for y in (0, photo.height) for x in (0, photo.width)
    ]
    photo.paste(
        legend, min(corners, key=lambda corner: np.count_nonzero(np.asarray(tint.crop(corner))))
    )


def _legend(photo: Image.Image, captions: Sequence[Caption]) -> Image.Image:
    pen = _Pen(photo)
    step = pen.height
    room = max(2, 2 * photo.height // (3 * step))
    if len(captions) > room:
        more = f"and {len(captions) - room + 1} more"
        captions = [*captions[: room - 1], Caption(more, more, "", None)]
    texts = [pen.write(caption, photo.width - step) for caption in captions]
    legend = Image.new(
        "RGB", (step + max(text.width for text in texts), step * len(texts)), "white"
    )
    draw, gap = ImageDraw.Draw(legend), step // 5
    for row, (caption, text) in enumerate(zip(captions, texts, strict=True)):
        if caption.amount:
            swatch = (gap, row * step + gap, step - gap, (row + 1) * step - gap)
            draw.rectangle(swatch, caption.colour, "grey")
        legend.paste("black", (step, row * step), text)
    return legend


def _inside(photo: Image.Image, x: int, y: int, width: int, height: int) -> Rectangle:
    x, y = max(0, min(x, photo.width - width)), max(0, min(y, photo.height - height))
    return x, y, x + width, y + height


def _overlap(one: Rectangle, other: Rectangle) -> int:
    width, height = (min(one[at + 2], other[at + 2]) - max(one[at], other[at]) for at in (0, 1))
    return max(width, 0) * max(height, 0)


class _Pen:
    """Writes at a size that is readable when the whole photo is on a screen."""

    def __init__(self, photo: Image.Image) -> None:
        self.size = max(_SMALLEST_TEXT, min(max(photo.size) // 40, min(photo.size) // 12))
        self.height = round(1.4 * self.size)
        self._font = _font(self.size)

    def write(self, caption: Caption, width: int) -> Image.Image:
        """Give the text as a mask. The label is cut short to fit in `width`."""
        label = caption.label if all(map(self._has, set(caption.label))) else caption.fallback
        text = self._line(f"{label} {caption.amount}".strip())
        while text.width > width and len(label) > 1:
            label = label[: min(len(label) - 1, len(label) * width // text.width)]
            text = self._line(f"{label}.. {caption.amount}")
        return text

    def _has(self, character: str) -> bool:
        if not isinstance(self._font, ImageFont.FreeTypeFont):
            return character.isascii()
        # No font has the second, so it shows what a missing one looks like.
        return character.isascii() or self._line(character) != self._line("\uffff")

    def _line(self, text: str) -> Image.Image:
        _, top, _, bottom = self._font.getbbox("Ag")
        is_scalable = isinstance(self._font, ImageFont.FreeTypeFont)
        height = self.height if is_scalable else round(1.4 * _SMALLEST_TEXT)
        margin = height // 5
        line = Image.new("L", (round(self._font.getlength(text)) + 2 * margin, height))
        ImageDraw.Draw(line).text((margin, (height - top - bottom) // 2), text, 255, self._font)
        return line.resize((line.width * self.height // height, self.height))


def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        with suppress(OSError, ImportError):
            return ImageFont.truetype(name, size)
    try:
        return ImageFont.load_default(size)
    except (TypeError, ImportError):  # Pillow 10.0, or one without FreeType, has one small size.
        return ImageFont.load_default()
