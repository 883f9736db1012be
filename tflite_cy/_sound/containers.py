"""Holds a sound file against the length that its header states.

libsndfile trusts that length. It stops there however much sound follows, and takes the end of a
file that was cut short for the end of the sound.
"""

import re
import struct
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from tflite_cy.errors import MediaError

from .mp3 import FRAME_START, mp3_splice
from .splice import JOINED, UNKNOWN_FORMAT, Splice, after_id3, read_at

# The last two are MPEG's layer II and its free format, whose bit rates are constant.
_READ_AS_IT_IS = re.compile(
    rb"fLaC|OggS|RIFX....WAVE|FORM....AIF|\xff[\xf4\xf5\xfc\xfd]|\xff[\xfa\xfb][\0-\x0b]", re.DOTALL
)
# A recorder that cannot seek back writes a size of 0, of its first block, or a huge one.
_HUGE_SIZE = 10**9
_LONGEST_WAV_HEADER = 1 << 26
_FLAC_START, _FLAC_READ_AHEAD = re.compile(rb"fLaC[\0\x80]\0\0\x22"), 1 << 16
_OGG_SEARCHED, _IS_FIRST_PAGE = 1 << 20, 2
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def splice_for(file: BinaryIO, start: int, end: int, name: str, notes: list[str]) -> Splice:
    """The sound file lies between the bytes `start` and `end`."""
    first, start = start, after_id3(file, start)
    head = read_at(file, start, 12)
    if head[:4] in (b"RIFF", b"RF64") and head[8:] == b"WAVE":
        return _wav(file, start, end, lambda text: notes.append(f"{name}: {text}"))
    if head.startswith(b"OggS"):
        _check_ogg(file, start)
    if _READ_AS_IT_IS.match(head):
        return Splice([(start, end)])
    if start > first or FRAME_START.match(head) or name.lower().endswith(".mp3"):
        return mp3_splice(file, start, end)
    # libsndfile knows many more formats, whose parsers need not see every stray file.
    raise MediaError(UNKNOWN_FORMAT)


def _wav(file: BinaryIO, start: int, end: int, note: Callable[[str], None]) -> Splice:
    data, long_sizes = start + 12, 0
    while True:
        if data + 8 > min(end, start + _LONGEST_WAV_HEADER):
            return Splice([(start, end)])  # The decoder says what is missing.
        kind, size = struct.unpack("<4sI", read_at(file, data, 8))
        data += 8
        if kind == b"data":
            break
        if kind == b"ds64" and size >= 24:  # Where RF64 keeps its sizes.
            long_sizes = data
        data += size + size % 2
    if long_sizes:
        size = int.from_bytes(read_at(file, long_sizes + 8, 8), "little")

    rest = end - data
    # Some recorders count the header as sound too.
    if end - start < size < _HUGE_SIZE:
        raise MediaError(f"the WAV is cut short, by {size - rest:,} bytes")
    riff_size = int.from_bytes(read_at(file, start + 4, 4), "little")
    has_more_chunks = size > 0 and data + size <= start + riff_size < _HUGE_SIZE
    # Some recorders leave out the byte that should pad an odd size.
    ends = {data + size, data + size + size % 2}
    if size <= rest and any(_is_end_of_sound(file, at, end, has_more_chunks) for at in ends):
        return Splice([(start, end)])
    # The usual marks of an unknown size need no comment.
    if size and min(abs(size - 2**31), abs(2**32 - size)) > 2**20:
        note(f"the header claims {size:,} bytes of sound. Reading the {rest:,} there are")
    head = bytearray(read_at(file, start, data - start))
    if long_sizes:
        struct.pack_into("<2Q", head, long_sizes - start, end - start - 8, rest)
    else:
        # libsndfile knows these sizes as those of a file that was never closed, even past 4 GiB.
        head[4:8], head[-4:] = struct.pack("<I", 8), bytes(4)
    return Splice([(data, end)], bytes(head))


def _is_end_of_sound(file: BinaryIO, position: int, end: int, has_more_chunks: bool) -> bool:
    """Whether nothing follows but another kind of chunk, or a tag."""
    if end - position < 8:
        return True
    kind, size = struct.unpack("<4sI", read_at(file, position, 8))
    if kind == b"RIFF":
        raise MediaError(JOINED)
    is_chunk = re.fullmatch(rb"\w[ -~]{3}", kind) and (has_more_chunks or size <= end - position)
    return bool(is_chunk) or kind.startswith((b"ID3", b"TAG", b"APET"))


def _check_ogg(file: BinaryIO, start: int) -> None:
    """The decoder reads only one stream, and takes damage near its start for a later start."""
    position = start
    while len(head := read_at(file, position, 27)) == 27 and head.startswith(b"OggS"):
        # The header is followed by the lengths of the page's parts.
        lengths = file.read(head[26])
        body = file.read(sum(lengths))
        if len(lengths + body) < head[26] + sum(lengths):
            break
        if _ogg_checksum(head[:22] + bytes(4) + head[26:] + lengths + body) != head[22:26]:
            raise MediaError(f"the sound is damaged near byte {position - start:,}")
        if position == start and not body.startswith((b"\1vorbis", b"OpusHead")):
            raise MediaError("the OGG holds neither Vorbis nor Opus. Convert it to FLAC")
        if position > start and head[5] & _IS_FIRST_PAGE:
            raise MediaError("it holds several Ogg streams, as a video or joined files do")
        position += 27 + len(lengths) + len(body)
    if b"OggS\0" in read_at(file, position + 1, _OGG_SEARCHED):
        raise MediaError(f"the sound is damaged near byte {position - start:,}")


def _ogg_checksum(page: bytes) -> bytes:
    """It is zlib's CRC-32 with the bits in the other order, and neither end inverted."""
    checksum = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4, "big").translate(_REVERSED_BITS)


def check_end_of_flac(file: Any) -> None:
    """Call it once the decoder has stopped, which is a little past the last frame."""
    position = max(1, file.tell() - _FLAC_READ_AHEAD)
    if _FLAC_START.search(read_at(file, position, 2 * _FLAC_READ_AHEAD)):
        raise MediaError(JOINED)
