"""Turns a picture's file, or a Pillow image, into the pixels that a viewer would show."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy.errors import DTypeError, MediaError

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

# Not all that Pillow knows: some of its formats run another program.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
)
_ORIENTATION_TAG = 0x0112
# What stands a picture upright, for each value of that tag.
_TRANSPOSITIONS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# The brightest that 12 bits come to, when scaled as 16.
_NEARLY_BLACK = 16


class Picture(NamedTuple):
    """RGB or grey levels as ``[height, width, channels]``, and what is doubtful about them."""

    levels: NDArray[np.uint8]
    notes: tuple[str, ...]
    profile: bytes | None


def read_picture(source: Any) -> Picture:
    """Decode a path or a binary file."""
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return _decoded(file, os.fsdecode(source))
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise TypeError(
            f"Frame.open() takes a path or a binary file, got {type(source).__name__}. Put a "
            "file's bytes in io.BytesIO, and give pixels to Frame()."
        )
    name = getattr(source, "name", None)
    return _decoded(source, name if isinstance(name, str) else "the file")


def is_pillow_image(source: object) -> bool:
    return hasattr(source, "getbands")


def picture_of(image: Image) -> Picture:
    """Copy a Pillow image, which stays as it is."""
    return _as_shown(image, str(getattr(image, "filename", "") or "the image"))


def _decoded(file: Any, name: str) -> Picture:
    from PIL import Image

    known = Image.registered_extensions()
    formats = sorted({known[suffix] for suffix in SUFFIXES if suffix in known})
    with _decoding(name):
        image = Image.open(file, formats=formats)
    try:
        return _as_shown(image, name)
    except DTypeError as error:
        raise MediaError(str(error)) from None


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Pillow's decoders raise errors of many types for a damaged file."""
    from PIL import UnidentifiedImageError

    try:
        yield
    except MemoryError:
        raise
    except UnidentifiedImageError:
        raise MediaError(f"{name}: the image is damaged, or of a format that is not read") from None
    except Exception as error:
        raise MediaError(
            f"{name}: cannot decode the image: {str(error) or type(error).__name__}"
        ) from error


def _as_shown(image: Image, name: str) -> Picture:
    # Pillow gives 16-bit colour as 8-bit, so only its decoder's mode tells, until it has run.
    decoders = str(getattr(image, "tile", ""))
    is_deep = any(mode in decoders for mode in (";16B", ";16L", ";16N"))
    with _decoding(name):
        image.load()
    turn, notes = _orientation(image), []
    if image.mode == "F" or image.mode.startswith("I"):
        # PNG and PPM have no signed or 32-bit pixels, whatever mode Pillow gives them.
        is_deep = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
        white = 65535 if is_deep and image.mode != "F" else _assumed_white(image, name)
        if not is_deep:
            notes.append(
                f"signed or 32-bit pixels have no known range, so {white} is taken as white"
            )
        image = _narrowed(image, white)
    with _decoding(name):
        levels = np.atleast_3d(np.asarray(_upright(_over_white(image), turn)))
    if is_deep and levels.max(initial=0) <= _NEARLY_BLACK:
        notes.append(
            f"{name} is nearly black, since 16-bit pixels run to 65535. "
            "If it holds 8 or 12 bits, save it with 8"
        )
    # A grey or CMYK picture's profile does not fit the RGB that is drawn on.
    profile = image.info.get("icc_profile") or b""
    return Picture(levels, tuple(notes), profile if profile[16:20] == b"RGB " else None)


def _orientation(image: Image) -> str | None:
    """Name the transposition that a loaded image needs. A damaged EXIF block counts as none."""
    if image.format == "TIFF":
        # Loading has turned it.
        return None
    try:
        return _TRANSPOSITIONS.get(image.getexif().get(_ORIENTATION_TAG, 1))
    except Exception:
        return None


def _upright(image: Image, turn: str | None) -> Image:
    from PIL.Image import Transpose

    return image.transpose(Transpose[turn]) if turn else image


def _assumed_white(image: Image, name: str) -> int:
    """No value means white among signed or 32-bit pixels, so take the fewest bits that fit."""
    values = np.asarray(image)
    if image.mode == "F" or values.min(initial=0) < 0 or values.max(initial=0) > 65535:
        raise DTypeError(
            f"{name}: its 32-bit pixels (Pillow's mode {image.mode!r}) have no known range. "
            "Scale them to uint8, or give them to the model as an array."
        )
    return 255 if values.max(initial=0) <= 255 else 65535


def _narrowed(image: Image, white: int) -> Image:
    """Scale wide grey pixels to 8 bits. Pillow would clip them at 255."""
    from PIL import Image

    values = np.asarray(image)
    levels = np.rint(values / (white // 255)).astype(np.uint8)
    if isinstance(transparent := image.info.get("transparency"), int):
        levels[values == transparent] = 255
    return Image.fromarray(levels)


def _over_white(image: Image) -> Image:
    """Give an image of the mode "L" or "RGB"."""
    from PIL import Image

    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.mode in ("La", "RGBa"):
        image = image.convert(image.mode.upper())
    has_palette_alpha = image.mode == "P" and getattr(image.palette, "mode", "") == "RGBA"
    if image.mode in ("RGBA", "LA", "PA") or has_palette_alpha or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
