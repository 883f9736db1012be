"""What counts as a picture, and a result's hold on one, for drawing."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from tflite_cy._frames.frame import Frame
from tflite_cy._frames.pictures import is_pillow_image

if TYPE_CHECKING:
    from PIL.Image import Image


def is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) or hasattr(value, "read")


def as_frame(picture: Any) -> Frame:
    if isinstance(picture, Frame):
        return picture
    if is_file(picture):
        return Frame.open(picture)
    if isinstance(picture, bytes | bytearray | list | tuple):
        raise TypeError(
            f"expected one picture, got {type(picture).__name__}. Put a file's bytes in "
            "io.BytesIO, and pass several pictures one at a time."
        )
    # A Pillow image gives the same result as its file.
    return Frame(picture, filter="area") if is_pillow_image(picture) else Frame(picture)


class KeptPicture:
    """A file is held by its path, and pixels by reference, since a copy would slow each call.

    Either can change afterwards, as a camera's buffer does. A fingerprint tells.

    Attributes
    ----------
    size : tuple of int
        The width and the height.
    """

    __slots__ = ("_fingerprint", "_origin", "size")

    def __init__(self, frame: Frame, path: str | None = None) -> None:
        self.size, self._fingerprint = frame.size, frame._fingerprint()
        self._origin: Frame | str | None = path or frame

    def image(self) -> Image:
        origin = self._origin
        frame = Frame.open(origin) if isinstance(origin, str) else origin
        if frame is None or frame._fingerprint() != self._fingerprint:
            what = origin if isinstance(origin, str) else "the picture"
            raise ValueError(
                f"{what} has changed since the model saw it. Draw before it changes, or pass the "
                "picture to draw on."
            )
        return frame._image()

    def stored(self) -> tuple[Any, ...]:
        """Plain values for a pickle. Pixels that have changed stay out of it."""
        origin = self._origin
        is_stale = isinstance(origin, Frame) and origin._fingerprint() != self._fingerprint
        return None if is_stale else origin, self.size, self._fingerprint

    @classmethod
    def restored(cls, stored: tuple[Any, ...]) -> KeptPicture:
        picture = cls.__new__(cls)
        picture._origin, picture.size, picture._fingerprint = stored
        if isinstance(picture._origin, Frame):
            picture._fingerprint = picture._origin._fingerprint()
        return picture
