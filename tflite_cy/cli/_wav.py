"""Reads WAV files a block at a time.

PCM and floats are read here, so that a plain install has them: the standard library refuses floats.
Compressed sound goes to soundfile.
"""

import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._failures import CommandError
from ._sound import BLOCK_SAMPLES, Block, Sound

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_WIDTHS = {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}
_LONGEST_FORMAT = 40
# A recorder that cannot seek back writes a size of 0, or a huge one: mostly close to 2 or 4 GiB.
_HUGE_SIZE = 10**9
_CLOSE_TO_LIMIT = 1 << 20


class _Layout(NamedTuple):
    """The format chunk, and where the sound lies in the file."""

    format: bytes
    start: int
    size: int


def read_wav(path: Path, note: Callable[[str], None]) -> Sound:
    with path.open("rb") as file:
        layout = _find_chunks(file, path.stat().st_size, lambda text: note(f"{path}: {text}"))
    encoding, channels, rate, _, frame_size, bits = struct.unpack_from("<HHIIHH", layout.format)
    if encoding == _EXTENSIBLE and len(layout.format) >= 26:
        (encoding,) = struct.unpack_from("<H", layout.format, 24)
    if not channels or not rate or (encoding in _WIDTHS and frame_size % channels):
        raise CommandError(f"the WAV is damaged: it claims {channels} channels at {rate} Hz")
    width = frame_size // channels
    refusal = f"the WAV has encoding {encoding:#x} with {bits} bits. Save it as PCM or float"
    if encoding not in _WIDTHS:
        sound = _read_compressed(path, refusal)
    elif width not in _WIDTHS[encoding]:
        raise CommandError(f"{refusal}.")
    else:
        length = layout.size // frame_size
        chunks = _read_bytes(path, layout.start, length, frame_size)
        blocks = (_decode(raw, encoding, width).astype(np.float32) for raw in chunks)
        sound = Sound((block.reshape(-1, channels) for block in blocks), length, channels, rate)
    if not sound.length:
        raise CommandError("the WAV holds no sound")
    return sound


def _find_chunks(file: BinaryIO, end: int, note: Callable[[str], None]) -> _Layout:
    has_true_sizes = int.from_bytes(file.read(12)[4:8], "little") + 8 == end
    header, data, long_size, at = b"", None, 0, 12
    while at + 8 <= end and not (header and data):
        file.seek(at)
        name, size = struct.unpack("<4sI", file.read(8))
        at += 8
        if name == b"data":
            size = long_size or _data_size(size, end - at, has_true_sizes, note)
            data = at, size
        if at + size > end:
            raise CommandError(f"the WAV is cut short, by {at + size - end:,} bytes")
        if name == b"fmt ":
            header = file.read(min(size, _LONGEST_FORMAT))
        elif name == b"ds64":  # Where RF64 keeps its sizes.
            long_size = int.from_bytes(file.read(16)[8:], "little")
        at += size + size % 2
    if len(header) < 16 or data is None:
        raise CommandError("the WAV is damaged: it lacks a format or a data chunk")
    file.seek(at)
    if end - at > 8 and not _starts_chunk_or_tag(file.read(8), end - at):
        note(f"leaving out the last {end - at:,} bytes, which the header does not count as sound")
    return _Layout(header, *data)


def _data_size(size: int, rest: int, has_true_sizes: bool, note: Callable[[str], None]) -> int:
    if not size:
        return rest
    if size < _HUGE_SIZE or (has_true_sizes and size <= rest):
        return size
    if min(abs(size - 2**31), 2**32 - size) <= _CLOSE_TO_LIMIT:
        return rest
    if size > rest:
        note(f"the header claims {size:,} bytes of sound. Reading the {rest:,} that are there")
    return min(size, rest)


def _starts_chunk_or_tag(head: bytes, rest: int) -> bool:
    name, size = struct.unpack("<4sI", head)
    return head.startswith((b"ID3", b"TAG")) or (name[:3].isalnum() and size <= rest)


def _read_bytes(path: Path, start: int, frames: int, frame_size: int) -> Iterator[bytes]:
    step = max(1, BLOCK_SAMPLES // frame_size)
    with path.open("rb") as file:
        file.seek(start)
        for done in range(0, frames, step):
            size = min(step, frames - done) * frame_size
            if len(raw := file.read(size)) < size:
                raise CommandError("the WAV was cut short while it was being read")
            yield raw


def _decode(data: bytes, encoding: int, width: int) -> NDArray[Any]:
    raw = np.frombuffer(data, np.uint8)
    if encoding == _FLOAT:
        return raw.view(f"<f{width}")
    if width == 1:
        return raw.astype(np.float32) / 128 - 1
    if width == 3:
        raw, width = np.pad(raw.reshape(-1, 3), [(0, 0), (1, 0)]), 4
    return raw.view(f"<i{width}").astype(np.float32) / 2.0 ** (8 * width - 1)


def _read_compressed(path: Path, refusal: str) -> Sound:
    try:
        import soundfile
    except ImportError:
        raise CommandError(f"{refusal}, or pip install 'tflite_cy[audio]'.") from None

    def blocks() -> Iterator[Block]:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            for done in range(0, info.frames, BLOCK_SAMPLES):
                size = min(BLOCK_SAMPLES, info.frames - done)
                if len(block := sound.read(size, "float32", always_2d=True)) < size:
                    raise CommandError("the WAV is damaged: its sound ends early")
                yield block

    try:
        with path.open("rb") as file:
            info = soundfile.info(file)
    except soundfile.SoundFileError:
        raise CommandError(f"{refusal}.") from None
    return Sound(blocks(), info.frames, info.channels, info.samplerate)
