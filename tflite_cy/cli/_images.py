"""Turns an image file into the pixels that an input takes."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tflite_cy.inspection import ImageLayout

from ._failures import CommandError, SetupError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
)
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# The brightest that 12 bits come to, when scaled as 16.
_NEARLY_BLACK = 16


def read_image(
    path: Path, layout: ImageLayout, rank: int, note: Callable[[str], None]
) -> NDArray[np.uint8]:
    """Give the image stretched to fit an input of that layout and rank."""
    image = open_image(path, _MODES[layout.channels], note)
    from PIL.Image import Resampling

    width = image.width if layout.width == -1 else layout.width
    height = image.height if layout.height == -1 else layout.height
    resized = image.resize((width, height), Resampling.BILINEAR)
    pixels = np.asarray(resized).reshape(height, width, layout.channels)
    ordered = pixels.transpose(2, 0, 1) if layout.channels_first else pixels
    return ordered.reshape(layout.shape(height, width, rank))


def open_image(path: Path, mode: str, note: Callable[[str], None]) -> Image:
    """Give the image as a viewer shows it."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise SetupError("images need Pillow: pip install 'tflite_cy[images]'") from None

    # Not all that Pillow knows: some formats run another program.
    known = Image.registered_extensions()
    formats = sorted({known[suffix] for suffix in SUFFIXES if suffix in known})
    try:
        with Image.open(path, formats=formats) as stored:
            # Pillow gives 16-bit colour as 8-bit, so only its decoder's mode tells.
            is_deep = stored.mode.startswith("I") or any(
                mode in str(stored.tile) for mode in (";16B", ";16L", ";16N")
            )
            has_range = stored.mode != "F" and (stored.format, stored.mode) != ("TIFF", "I")
            image = ImageOps.exif_transpose(stored)
            if not has_range:
                image, is_deep = _with_assumed_range(image, note), False
            image = _converted(image, mode)
    except UnidentifiedImageError:
        raise CommandError("the image is damaged, or of a format that is not read") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise CommandError(f"cannot decode the image: {error}") from None
    if is_deep and np.asarray(image.convert("RGB")).max() <= _NEARLY_BLACK:
        note(
            f"{path} is nearly black, since 16-bit pixels run to 65535. "
            "If it holds 8 or 12 bits, save it with 8"
        )
    return image


def _with_assumed_range(image: Image, note: Callable[[str], None]) -> Image:
    """No value means white among signed or 32-bit pixels, so take the fewest bits that fit."""
    from PIL import Image

    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise CommandError("its 32-bit pixels have no known range. Save them as .npy.")
    white = 255 if values.max() <= 255 else 65535
    note(f"signed or 32-bit pixels have no known range, so {white} is taken as white")
    return Image.fromarray(values.astype(np.min_scalar_type(white)))


def _converted(image: Image, mode: str) -> Image:
    from PIL import Image

    if image.mode.startswith("I"):
        # Pillow would clip these at 255 rather than scale them.
        image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if mode != "RGBA" and (image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
