"""Holds a video file against the sizes that its container states.

FFmpeg takes the end of most files for the end of the video, however early it comes.
"""

import os
import struct
from pathlib import Path
from typing import BinaryIO

from tflite_cy.errors import MediaError

MATROSKA = b"\x1a\x45\xdf\xa3"
ASF = bytes.fromhex("3026b2758e66cf11")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_LONGEST_OGG_PAGE = 65307


def check_container(path: Path) -> None:
    """Refuse a file that is cut short. A bare stream, such as H.264, states no size."""
    with open(path, "rb") as file:
        size, head = os.fstat(file.fileno()).st_size, file.read(600)
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
            needed = _mp4_end(file, size)
        elif head.startswith(MATROSKA):
            needed = _matroska_end(file, size)
        elif head.startswith(b"RIFF"):
            needed = _avi_end(file)
            _check_avi_index(file)
        elif head.startswith(ASF):
            needed = _asf_end(file)
        elif head.startswith(b"OggS"):
            needed = _ogg_end(file, size)
        elif head[::188] == b"GGGG":  # MPEG-TS, in packets of one size
            needed = size + -size % 188
        elif head[4::192] == b"GGGG":  # The same with timestamps, from a camcorder
            needed = size + -size % 192
        else:
            return
    if needed > size:
        raise MediaError(f"the video is cut short: it has {size:,} bytes of {needed:,} or more")


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _mp4_end(file: BinaryIO, size: int) -> int:
    position, kind, has_index = 0, b"", False
    while position + 8 <= size:
        length, kind, long_length = struct.unpack(">I4sQ", _read(file, position, 16).ljust(16))
        length = long_length if length == 1 else length or size - position
        has_index = has_index or kind == b"moov"
        # Cameras append data of their own, so only the boxes of the video itself must be whole.
        if kind in (b"moov", b"moof", b"mdat") and position + length > size:
            return int(position + length)
        if length < 8:
            break
        position += length
    if not has_index:
        raise MediaError("the video is cut short, or was never finished: its index is missing")
    # A fragment's header is followed by its data.
    return position + 8 if kind == b"moof" else size


def _matroska_end(file: BinaryIO, size: int) -> int:
    """Visit every block, since FFmpeg also skips a damaged stretch in silence."""
    position, end = 0, None
    while position < (end or size):
        # An element starts with its id and its length. Leading zero bits say how wide each is.
        head = _read(file, position, 20).ljust(20, b"\x80")
        id_width = 9 - head[0].bit_length()
        width = 9 - head[id_width].bit_length()
        unknown = (1 << 7 * width) - 1  # What a live recording has for a length.
        length = int.from_bytes(head[id_width : id_width + width], "big") & unknown
        start, kind = position + id_width + width, head[:id_width]
        following = start if kind in (_SEGMENT, _CLUSTER) else start + length
        if id_width > 4 or width > 8 or (end and following > end):
            raise MediaError(f"the video is damaged near byte {position:,}")
        if kind == _SEGMENT and length not in (0, unknown):
            end = start + length
            if end > size:
                return end
        position = following
    return position


def _avi_end(file: BinaryIO) -> int:
    """A large file is a series of RIFF chunks."""
    position = 0
    while (head := _read(file, position, 8)).startswith(b"RIFF"):
        length = int.from_bytes(head[4:], "little")
        if length == 0xFFFFFFFF:  # It was written to a pipe.
            break
        position += 8 + length + length % 2
    # Some cameras count the chunk's own header in its length.
    return position - 9


def _check_avi_index(file: BinaryIO) -> None:
    """Find each chunk that the index lists. FFmpeg would skip a lost one, and shift later times."""
    position, frames_start, length = 12, 0, 0
    while len(head := _read(file, position, 12)) == 12:
        length = int.from_bytes(head[4:8], "little")
        if head.startswith(b"idx1") or not length:
            break
        frames_start = position + 8 if head[8:] == b"movi" else frames_start
        position += 8 + length + length % 2
    first_lost, has_found = None, False
    for entry in range(position + 8, position + length - 7, 16) if head[:4] == b"idx1" else ():
        if len(listed := _read(file, entry, 16)) < 16:
            break
        kind, _, offset, chunk_length = struct.unpack("<4sIII", listed)
        if _read(file, frames_start + offset, 4) == kind:
            # An index that never leads to a chunk again is itself at fault, and is not needed.
            if first_lost and has_found:
                raise MediaError(f"the video is damaged near byte {first_lost:,}")
            first_lost, has_found = None, True
        elif chunk_length and kind[2:] in (b"dc", b"db"):
            first_lost = first_lost or frames_start + offset


def _asf_end(file: BinaryIO) -> int:
    _, _, properties = _read(file, 0, 1 << 16).partition(_ASF_FILE_PROPERTIES)
    is_live = int.from_bytes(properties[72:76], "little") & 1
    return 0 if is_live else int.from_bytes(properties[24:32], "little")


def _ogg_end(file: BinaryIO, size: int) -> int:
    """Give the end of the last page, whose header lists the lengths of its parts."""
    tail = _read(file, max(0, size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    page = tail[max(0, tail.rfind(b"OggS\0")) :]
    parts = sum(page[26:27])
    return size - len(page) + 27 + parts + sum(page[27 : 27 + parts])
