"""Counts an MP3's frames, and hides all else from the decoder.

Only a first frame that is marked "Xing" or "Info" states a length. Without one, the decoder guesses
from the first frame's bit rate, which can lose most of the sound. It also ends in silence where the
format changes, as it seems to in bytes that merely look like a frame.
"""

import re
import struct
from functools import lru_cache
from itertools import pairwise
from typing import BinaryIO, NamedTuple

from tflite_cy.errors import MediaError

from .splice import UNKNOWN_FORMAT, Splice, after_id3, read_at

FRAME_START = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]")
# Editors that trim an MP3 often leave its count off by a few frames, or a few stray bytes.
SLACK_SECONDS = 0.25
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_RATES = (44100, 48000, 32000, 0)
_KILOBITS_MPEG_1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_MPEG_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
# So many frames in a row are no chance.
_SURE_COUNT = 3
_BYTES_SEARCHED = 1 << 16


class _Format(NamedTuple):
    rate: int
    is_mono: bool

    @property
    def frame_samples(self) -> int:
        return 1152 if self.rate >= 32000 else 576

    @property
    def mark_at(self) -> int:
        """Where a frame has its "Xing": after the header and the side information."""
        return 4 + ((32, 17) if self.rate >= 32000 else (17, 9))[self.is_mono]


class _Run(NamedTuple):
    """Whole frames of one format, with nothing between them."""

    start: int
    end: int
    frames: int
    format: _Format


def mp3_splice(file: BinaryIO, start: int, end: int) -> Splice:
    runs: list[_Run] = []
    while run := _next_run(file, runs[-1].end if runs else start, end):
        runs.append(run)
    if not runs:
        raise MediaError(UNKNOWN_FORMAT)
    form = runs[0].format
    frame_seconds = form.frame_samples / form.rate
    count, stray_bytes = runs[0].frames, 0
    for before, run in pairwise(runs):
        place = f"{count * frame_seconds:,.1f} s"
        if run.format != form:
            raise MediaError(f"its rate or channels change at {place}, as those of joined files do")
        if not read_at(file, before.end, 11).startswith(_TAGS):
            stray_bytes += run.start - before.end
        if stray_bytes * run.frames / (run.end - run.start) * frame_seconds > SLACK_SECONDS:
            raise MediaError(f"the sound is damaged near {place}")
        count += run.frames

    first = read_at(file, runs[0].start, 48).ljust(48, b"\0")
    mark, flags, stated = struct.unpack_from(">4s2I", first, form.mark_at)
    stated = stated if mark in (b"Xing", b"Info") and flags & 1 else 0
    if (stated - count) * frame_seconds > SLACK_SECONDS:
        raise MediaError(
            f"the sound is damaged or cut short: {count * frame_seconds:,.2f} s of its "
            f"{stated * frame_seconds:,.2f} s are there"
        )
    parts = [(run.start, run.end) for run in runs]
    if len(runs) == 1 and stated and count - stated in (0, 1):
        return Splice(parts)
    # A first frame that has the true count: at the highest bit rate, and with no checksum.
    header = bytes([0xFF, first[1] | 1, 0xE0 | first[2] & 0x0C, first[3]])
    head = header.ljust(form.mark_at, b"\0") + struct.pack(">4s2I", b"Xing", 1, count)
    return Splice(parts, head.ljust(_frame(header)[1], b"\0"))


def _next_run(file: BinaryIO, position: int, end: int) -> _Run | None:
    position = after_id3(file, position)
    for base in range(position, end, _BYTES_SEARCHED):
        for found in FRAME_START.finditer(read_at(file, base, _BYTES_SEARCHED + 2)):
            run = _run_at(file, base + found.start(), end)
            if run and (run.frames >= _SURE_COUNT or run.end == end):
                return run
    return None


def _run_at(file: BinaryIO, start: int, end: int) -> _Run | None:
    form, position, count = _frame(read_at(file, start, 4))[0], start, 0
    while form:
        each, size = _frame(read_at(file, position, 4))
        if each != form or position + size > end:
            return _Run(start, position, count, form)
        position, count = position + size, count + 1
    return None


@lru_cache(1024)
def _frame(header: bytes) -> tuple[_Format | None, int]:
    """Give the format and the size in bytes of a layer III frame, if this is its header."""
    if len(header) < 4 or not FRAME_START.match(header):
        return None, 0
    # MPEG-2 has half the rates of MPEG-1, and MPEG-2.5 a quarter.
    halvings = {3: 0, 2: 1, 0: 2}[header[1] >> 3 & 3]
    form = _Format(_RATES[header[2] >> 2 & 3] >> halvings, header[3] >> 6 == 3)
    if not form.rate:
        return None, 0
    kilobits = (_KILOBITS_MPEG_2 if halvings else _KILOBITS_MPEG_1)[header[2] >> 4]
    return form, form.frame_samples * kilobits * 125 // form.rate + (header[2] >> 1 & 1)
