"""Holds a sound file against the length that its header states.

libsndfile trusts that length. It stops there however much sound follows, and takes the end of a
file that was cut short for the end of the sound.
"""

import re
import struct
from collections import Counter
from typing import Any, BinaryIO, NamedTuple

from tflite_cy.errors import MediaError

UNKNOWN_FORMAT = "it is not WAV, FLAC, OGG, MP3 or AIFF. Convert it to one of them"
_READ_AS_IT_IS = re.compile(rb"fLaC|OggS|RIFX....WAVE|FORM....AIF", re.DOTALL)
_JOINED = "it is several files joined end to end. Join them with a sound editor"
# A recorder that cannot seek back writes a size of 0, of its first block, or a huge one.
_HUGE_SIZE = 10**9
_LONGEST_WAV_HEADER = 1 << 26
_LONGEST_OGG_PAGE = 65307
_FLAC_START, _FLAC_READ_AHEAD = re.compile(rb"fLaC[\0\x80]\0\0\x22"), 1 << 16
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]")
_MP3_RATES = (44100, 48000, 32000, 0)
_MP3_SEARCHED = 1 << 14


class Splice(NamedTuple):
    """What the decoder gets: `head`, and then the file from byte `start` on.

    Attributes
    ----------
    states_length : bool
        If not, the decoder's count of samples means nothing, and it reads to the end.
    """

    head: bytes = b""
    start: int = 0
    states_length: bool = True


def splice_for(file: BinaryIO, start: int, end: int, name: str, notes: list[str]) -> Splice:
    """The sound file lies between the bytes `start` and `end`."""
    first = start
    while (head := _read(file, start, 12)).startswith(b"ID3") and len(head) == 12:
        # A tag's size has seven bits in each byte.
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
    if head[:4] in (b"RIFF", b"RF64") and head[8:] == b"WAVE":
        return _wav(file, start, end, notes)
    if head.startswith(b"OggS"):
        _check_one_ogg_stream(file, start, end)
    if _READ_AS_IT_IS.match(head):
        return Splice(start=start)
    if start > first or _MP3_FRAME.match(head) or name.lower().endswith(".mp3"):
        return _mp3(file, start)
    # libsndfile knows many more formats, whose parsers need not see every stray file.
    raise MediaError(UNKNOWN_FORMAT)


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _wav(file: BinaryIO, start: int, end: int, notes: list[str]) -> Splice:
    data, long_sizes = start + 12, 0
    while True:
        if data + 8 > min(end, start + _LONGEST_WAV_HEADER):
            return Splice(start=start)  # The decoder says what is missing.
        kind, size = struct.unpack("<4sI", _read(file, data, 8))
        data += 8
        if kind == b"data":
            break
        if kind == b"ds64" and size >= 24:  # Where RF64 keeps its sizes.
            long_sizes = data
        data += size + size % 2
    if long_sizes:
        size = int.from_bytes(_read(file, long_sizes + 8, 8), "little")

    rest = end - data
    if rest < size < _HUGE_SIZE:
        raise MediaError(f"the WAV is cut short, by {size - rest:,} bytes")
    if size <= rest and _is_end_of_sound(file, data + size + size % 2, end):
        return Splice(start=start)
    # The usual marks of an unknown size need no comment.
    if size and min(abs(size - 2**31), abs(2**32 - size)) > 2**20:
        notes.append(f"the header claims {size:,} bytes of sound. Reading the {rest:,} there are")
    head = bytearray(_read(file, start, data - start))
    if long_sizes:
        struct.pack_into("<2Q", head, long_sizes - start, end - start - 8, rest)
    else:
        # libsndfile knows these sizes as those of a file that was never closed, even past 4 GiB.
        head[4:8], head[-4:] = struct.pack("<I", 8), bytes(4)
    return Splice(bytes(head), data)


def _is_end_of_sound(file: BinaryIO, position: int, end: int) -> bool:
    """Whether nothing follows but another kind of chunk, or a tag."""
    if end - position < 8:
        return True
    kind, size = struct.unpack("<4sI", _read(file, position, 8))
    if kind == b"RIFF":
        raise MediaError(_JOINED)
    is_chunk = re.fullmatch(rb"\w{3}[\w ]", kind) and size <= end - position
    return bool(is_chunk) or kind.startswith((b"ID3", b"TAG", b"APET"))


def _check_one_ogg_stream(file: BinaryIO, start: int, end: int) -> None:
    """Each page has its stream's serial number, and only the first stream would be read."""
    tail = _read(file, max(start, end - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    serial = tail[max(0, tail.rfind(b"OggS\0")) :][14:18]
    if b"OggS\0" in tail and len(serial) == 4 and serial != _read(file, start + 14, 4):
        raise MediaError("it holds several Ogg streams, as a video or joined files do")


def check_end_of_flac(file: Any) -> None:
    """Call it once the decoder has stopped, which is a little past the last frame."""
    position = max(1, file.tell() - _FLAC_READ_AHEAD)
    if _FLAC_START.search(_read(file, position, 2 * _FLAC_READ_AHEAD)):
        raise MediaError(_JOINED)


def _mp3(file: BinaryIO, start: int) -> Splice:
    """Only a first frame that is marked "Xing" or "Info" counts an MP3's frames.

    Without one, the decoder guesses from the first frame's bit rate, which can lose most of the
    sound. So such a file, or one that has outgrown its count, gets a mark with an endless count.
    """
    data = _read(file, start, _MP3_SEARCHED)
    # A recording of a broadcast starts within a frame, whose bytes may look like a header too.
    formats = {m.start(): (m[0][1] | 1, m[0][2] & 0x0C) for m in _MP3_FRAME.finditer(data)}
    if not formats:
        raise MediaError(UNKNOWN_FORMAT)
    usual = max(formats.values(), key=Counter(formats.values()).__getitem__)
    first = next(at for at, each in formats.items() if each == usual)
    frame, start = data[first:].ljust(52, b"\0"), start + first
    version, is_mono = frame[1] >> 3 & 3, frame[3] >> 6 == 3
    mark_at = 4 + ((17 if is_mono else 32) if version == 3 else (9 if is_mono else 17))
    mark, flags, _, size = struct.unpack_from(">4s3I", frame, mark_at)
    has_counts = mark in (b"Xing", b"Info") and flags & 3 == 3
    rate = _MP3_RATES[frame[2] >> 2 & 3] >> {3: 0, 2: 1, 0: 2}[version]
    if not rate or (has_counts and not _has_more_mp3(file, start + size)):
        return Splice(start=start)
    # The same format, at the highest bit rate and with no checksum.
    header = bytes([0xFF, frame[1] | 1, 0xE0 | frame[2] & 0x0C, frame[3]])
    head = header.ljust(mark_at, b"\0") + struct.pack(">4s2I", b"Xing", 1, 2**30)
    length = (144 * 320_000 if version == 3 else 72 * 160_000) // rate
    return Splice(head.ljust(length, b"\0"), start, states_length=False)


def _has_more_mp3(file: BinaryIO, position: int) -> bool:
    """Whether frames or another file follow those that were counted, perhaps after their tag."""
    following = _read(file, position, 132)
    following = following[128:] if following.startswith(b"TAG") else following
    return following.startswith(b"ID3") or bool(_MP3_FRAME.match(following))
