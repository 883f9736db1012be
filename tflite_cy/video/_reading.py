"""Reads a video file frame by frame, with PyAV."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tflite_cy.errors import MediaError

from ._containers import ASF, MATROSKA, check_container

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".ogv"),
    *(".mts", ".m2ts", ".ts", ".mpg", ".mpeg", ".h264", ".264", ".h265", ".265", ".hevc"),
)
_MARKS = (MATROSKA, ASF, b"FLV\1", b"\0\0\1\xba")
# Pictures and sounds that come in MP4's container.
_OTHER_BRANDS = (b"avi", b"hei", b"hev", b"mif", b"msf", b"crx", b"M4A", b"M4B")
# FFmpeg goes by the content, and some of its other formats are lists of files or addresses to open.
_ONLY_THIS_FILE = {
    "format_whitelist": "mov,matroska,avi,flv,asf,ogg,mpegts,mpeg,mpegvideo,m4v,h264,hevc",
    "protocol_whitelist": "file",
}
_USUAL_RATE = 25


class TimedFrame(NamedTuple):
    """A frame, its number from 0, its seconds since the first, and the fraction that is read."""

    number: int
    seconds: float
    done: float
    frame: VideoFrame


def is_video(head: bytes, path: str | os.PathLike[str]) -> bool:
    """Tell by a file's first 12 bytes or more, or else by its name."""
    if head[4:8] == b"ftyp":
        return not head[8:].startswith(_OTHER_BRANDS)
    if head.startswith(b"RIFF"):
        return head[8:12] == b"AVI "
    return head.startswith(_MARKS) or Path(path).suffix.lower() in SUFFIXES


def read_video(path: str | os.PathLike[str]) -> Iterator[TimedFrame]:
    """Decode one frame at a time, for a `Frame` or a task, which stand it upright.

    Damage is a `MediaError` that names the file, and may come after some frames.
    """
    try:
        yield from _timed_frames(Path(path))
    except MediaError as error:
        raise MediaError(f"{path}: {error}") from None


def _timed_frames(path: Path) -> Iterator[TimedFrame]:
    try:
        import av
    except ImportError:
        raise ImportError("videos need PyAV: pip install 'tflite_cy[video]'") from None

    check_container(path)
    # Before 19, PyAV refuses a file whose tags are not UTF-8. Since then it lacks the option.
    is_strict = int(av.__version__.partition(".")[0]) < 19
    lenient: dict[str, Any] = {"metadata_errors": "ignore"} if is_strict else {}
    try:
        # Without "file:", whatever stands before a colon in the name would be a protocol.
        container = av.open(f"file:{path}", container_options=_ONLY_THIS_FILE, **lenient)
    except av.FFmpegError:
        raise MediaError("the video is damaged, or of a format that is not read") from None
    count = 0
    with container:
        stream = _main_stream(container)
        clock = _Clock(stream, container.format.name)
        try:
            for frame, done in _decoded(container, stream):
                yield TimedFrame(count, clock.seconds(frame), done, frame)
                count += 1
        except (av.FFmpegError, _CorruptError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            raise MediaError(
                f"the video is damaged or cut short near frame {count:,}: {cause}"
            ) from None
    if not count:
        raise MediaError("the video has no frames")


class _CorruptError(Exception):
    """FFmpeg found damage, and would go on."""


def _main_stream(container: InputContainer) -> VideoStream:
    from av.stream import Disposition

    cover_art = Disposition.attached_pic
    streams = [each for each in container.streams.video if not each.disposition & cover_art]
    if not streams:
        raise MediaError("the file has no video stream")
    best = container.streams.best("video")
    stream = next((each for each in streams if each is best), streams[0])
    if stream.codec_context is None:
        raise MediaError("the video's codec is not one that PyAV decodes")
    if stream.codec_context.name == "hevc":
        # This decoder marks no frame as corrupt, and would skip what it cannot read.
        stream.codec_context.options = {"err_detect": "explode"}
    return stream


def _decoded(container: InputContainer, stream: VideoStream) -> Iterator[tuple[VideoFrame, float]]:
    from av import InvalidDataError

    size, reached = container.size or 1, 0
    # A recording of a broadcast starts anywhere, with packets that cannot be decoded alone.
    has_begun = container.format.name != "mpegts"
    for packet in container.demux(stream):
        # PyAV ends with an empty packet, which flushes the decoder. One in the file must not.
        is_last = not packet.size and packet.pos is None and packet.dts is None
        if not (packet.size or is_last):
            continue
        if packet.is_corrupt:
            raise _CorruptError("a packet is incomplete")
        reached = max(reached, (packet.pos or 0) + packet.size)
        try:
            frames = stream.decode(packet)
        except InvalidDataError:
            if has_begun:
                raise
            frames = []
        for frame in frames:
            if frame.is_corrupt:
                raise _CorruptError("a frame is corrupt")
            has_begun = True
            yield frame, min(reached / size, 1.0)
        if is_last:
            return


class _Clock:
    """Gives each frame's time since the first: by its timestamp, or else by the frame rate."""

    def __init__(self, stream: VideoStream, format_name: str) -> None:
        self._tick = stream.time_base
        self._step = 1 / Fraction(stream.guessed_rate or stream.average_rate or _USUAL_RATE)
        # These store only times of decoding. FFmpeg's guess at the others is wrong for B-frames.
        self._goes_by_decoding = format_name in ("avi", "asf")
        self._origin: Fraction | None = None
        self._last = -self._step

    def seconds(self, frame: VideoFrame) -> float:
        stamp = frame.dts if self._goes_by_decoding else frame.pts
        now = self._last + self._step
        if stamp is not None and self._tick:
            stamped = stamp * self._tick
            # Where recordings were joined, the timestamps start again.
            if self._origin is None or stamped - self._origin < self._last:
                self._origin = stamped - now
            now = stamped - self._origin
        self._last = now
        return float(now)
