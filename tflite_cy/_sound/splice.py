"""What the decoder gets of a file, and what the checks of each format share."""

from typing import Any, NamedTuple

UNKNOWN_FORMAT = "it is not WAV, FLAC, OGG, MP3 or AIFF. Convert it to one of them"
JOINED = "it is several files joined end to end. Join them with a sound editor"


class Splice(NamedTuple):
    """`head`, and then these parts of the file, each from a start to an end."""

    parts: list[tuple[int, int]]
    head: bytes = b""


def read_at(file: Any, position: int, count: int) -> bytes:
    file.seek(position)
    return bytes(file.read(count))


def after_id3(file: Any, position: int) -> int:
    """Skip any ID3v2 tags, whose size has seven bits in each byte."""
    while (head := read_at(file, position, 10)).startswith(b"ID3") and len(head) == 10:
        position += 10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    return position
