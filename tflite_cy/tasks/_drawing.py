"""Draws boxes, masks and their labels on a photo. Importing it imports Pillow."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
# Left, top, right and bottom.
Rectangle = tuple[int, int, int, int]
_SMALLEST_TEXT = 11
_TINT = 140
# A dark rim shows a light line on a light photo.
_RIM = (80, 80, 80)
_LONGEST_LABEL = 40
# A mask's classes are drawn through a palette of 256, whose last entry is for all the others.
_MOST_CLASSES = 255
_LOWEST_VISIBILITY = 0.5
# Which of COCO's 17 keypoints a limb joins: the face, the arms, the trunk and the legs.
_COCO_KEYPOINTS = 17
_COCO_LIMBS = (
    *((0, 1), (0, 2), (1, 3), (2, 4)),
    *((5, 7), (7, 9), (6, 8), (8, 10)),
    *((5, 6), (5, 11), (6, 12), (11, 12)),
    *((11, 13), (13, 15), (12, 14), (14, 16)),
)
# They have more scripts than Pillow's own font.
_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf")


class Caption(NamedTuple):
    """`fallback` stands in for a label that the font cannot show."""

    label: str
    fallback: str
    amount: str
    colour: Colour | None


def captions_for(
    classes: list[int], labels: list[str], amounts: list[str], background: int | None = None
) -> list[Caption]:
    """Each class gets a colour of its own, in order of appearance. The background gets none."""
    coloured = dict.fromkeys(index for index in classes if index != background)
    colours = {index: _colour(position) for position, index in enumerate(coloured)}
    return [
        Caption(_printable(label[:_LONGEST_LABEL]), f"class {index}", amount, colours.get(index))
        for index, label, amount in zip(classes, labels, amounts, strict=True)
    ]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _colour(position: int) -> Colour:
    """Light enough for black text, and each far in hue from those before it."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + position * 0.382) % 1, 0.68, 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_keypoints(photo: Image.Image, keypoints: NDArray[Any], colour: Colour | None) -> None:
    """Draw the visible ones among one detection's x, y and visibility."""
    draw, width = ImageDraw.Draw(photo), max(1, _Pen.size_for(photo) // 8)
    shown = {
        index: (x, y)
        for index, (x, y, visibility) in enumerate(keypoints.tolist())
        if visibility >= _LOWEST_VISIBILITY and 0 <= x <= photo.width and 0 <= y <= photo.height
    }
    for start, end in _COCO_LIMBS if len(keypoints) == _COCO_KEYPOINTS else ():
        if start in shown and end in shown:
            draw.line([shown[start], shown[end]], colour, width)
    radius = 1.5 * width + 1
    for x, y in shown.values():
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour, _RIM)


def draw_boxes(photo: Image.Image, edges: NDArray[Any], captions: Sequence[Caption]) -> None:
    """The first are the most important: they lie on top, and choose their caption's place first."""
    last_pixel = (photo.width - 1, photo.height - 1) * 2
    boxes: list[Rectangle] = edges.round().clip(0, last_pixel).astype(int).tolist()
    pen, draw = _Pen(photo), ImageDraw.Draw(photo)
    width = max(1, pen.size // 6)
    for box, caption in reversed(list(zip(boxes, captions, strict=True))):
        draw.rectangle(box, outline=_RIM, width=width + max(1, width // 4))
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


def draw_mask(
    photo: Image.Image, mask: NDArray[Any], classes: NDArray[Any], captions: Sequence[Caption]
) -> None:
    """Tint the pixels of each of `classes` whose caption has a colour, and add a legend."""
    classes, captions = classes[:_MOST_CLASSES], captions[:_MOST_CLASSES]
    positions = np.full(int(mask.max()) + 1, _MOST_CLASSES, np.uint8)
    positions[classes] = range(len(classes))
    layer = Image.fromarray(positions[mask])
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


def draw_legend(photo: Image.Image, captions: Sequence[Caption]) -> None:
    photo.paste(_legend(photo, captions))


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
        self.size = self.size_for(photo)
        self.height = round(1.4 * self.size)
        self._font = _font(self.size)

    @staticmethod
    def size_for(photo: Image.Image) -> int:
        return max(_SMALLEST_TEXT, min(max(photo.size) // 40, min(photo.size) // 12))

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
    except ImportError:  # Without FreeType, Pillow has one small size.
        return ImageFont.load_default_imagefont()
