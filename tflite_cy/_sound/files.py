"""Reads a sound file a block at a time, with soundfile."""

from __future__ import annotations

import io
import os
import shutil
import threading
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import numpy as np

from tflite_cy._runtime.thread_group import ThreadGroup
from tflite_cy.errors import MediaError

from .containers import check_end_of_flac, splice_for
from .mp3 import SLACK_SECONDS
from .samples import BLOCK_SAMPLES, Sound, swing
from .splice import UNKNOWN_FORMAT, Splice, read_at

if TYPE_CHECKING:
    from .samples import Block

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
# What libsndfile gives for a length that it does not know, such as a streamed FLAC's.
_UNKNOWN_LENGTH = 2**63 - 1
# 60 dB over full scale. Recorders of 32-bit floats stay below it, and unscaled PCM does not.
_LOUDEST = 1000
_UNRECOGNISED_FORMAT = 1

_Result = TypeVar("_Result")


@contextmanager
def open_sound(source: Any, notes: list[str]) -> Iterator[Sound]:
    """Take a path, or a binary file from its position on. Damage is a `MediaError`."""
    is_path = isinstance(source, str | os.PathLike)
    name = os.fsdecode(source) if is_path else getattr(source, "name", None)
    name = name if isinstance(name, str) else "the sound file"
    with ExitStack() as stack:
        file = stack.enter_context(open(source, "rb", buffering=0)) if is_path else source
        if not isinstance(file.read(0), bytes):
            raise TypeError(f"{name} is open as text. Open it with 'rb'.")
        is_seekable = hasattr(file, "seekable") and file.seekable()
        if not is_seekable:
            import tempfile

            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        start = file.tell()
        file.seek(0, io.SEEK_END)
        end = file.tell()
        with _naming(name):
            if start >= end:
                raise MediaError("the file is empty")
            splice = splice_for(file, start, end, name, notes)
            # On Windows, libsndfile may have another C runtime, and so other descriptors.
            is_own = is_path and is_seekable and os.name == "posix"
            is_plain = is_own and splice == Splice([(0, end)])
            view = _WholeFile(file, end) if is_plain else _View(file, splice)
            decoder = stack.enter_context(view.decode(lambda: _decoder(view.for_decoder)))
        length = None if decoder.frames == _UNKNOWN_LENGTH else decoder.frames
        yield Sound(_blocks(decoder, view, length, name), decoder.samplerate, length)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except MediaError as error:
        raise MediaError(f"{name}: {error}") from None


def _decoder(source: Callable[[], int | _View]) -> Any:
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise ImportError(f"sound files need soundfile and its libsndfile: {error}") from None

    class Decoder(soundfile.SoundFile):  # type: ignore[misc]
        def seekable(self) -> bool:
            """Or else soundfile seeks after each read, which garbles MP3 and a streamed FLAC."""
            return False

    try:
        return Decoder(source())
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED_FORMAT:
            raise MediaError(UNKNOWN_FORMAT) from None
        raise MediaError(f"the sound file is damaged{_cause(error)}") from None


def _blocks(
    decoder: Any, view: _WholeFile | _View, length: int | None, name: str
) -> Iterator[tuple[Block, float]]:
    from soundfile import LibsndfileError

    count, step, rate = 0, max(1, BLOCK_SAMPLES // decoder.channels), decoder.samplerate

    def read() -> Any:
        size = step if length is None else min(step, length - count)
        # Made on this thread: the allocator keeps a pool of memory for each one.
        block = np.empty((size, decoder.channels), np.float32)
        try:
            return view.decode(lambda: decoder.read(out=block))
        except LibsndfileError as error:
            place = f"between {count / rate:,.1f} and {(count + size) / rate:,.1f} s"
            raise MediaError(f"the sound is damaged or cut short {place}{_cause(error)}") from None

    with _naming(name):
        while len(block := read()):
            if decoder.subtype in ("FLOAT", "DOUBLE") and swing(block) > _LOUDEST:
                raise MediaError(
                    f"its floats reach {block.max():g}, and should run from -1 to 1. If they are "
                    "16-bit PCM, divide them by 32768"
                )
            count += len(block)
            yield block, count / length if length else min(1, view.tell() / view.size)
        slack = SLACK_SECONDS * rate if decoder.subtype.startswith("MPEG") else 0
        if length and count < length - slack:
            raise MediaError(
                f"the sound is damaged or cut short: {count / rate:,.2f} s of its "
                f"{length / rate:,.2f} s can be read"
            )
        if decoder.format == "FLAC":
            view.decode(lambda: check_end_of_flac(view))
        if not count:
            raise MediaError("the file holds no sound")


def _cause(error: Any) -> str:
    """Give libsndfile's words after a colon, unless they are those for any failure of MP3."""
    text = str(error.error_string).removeprefix("Error : ").rstrip(".")
    return "" if text.startswith(("Unspecified", "File does not exist")) else f": {text}"


class _WholeFile:
    """A file that libsndfile reads by itself, which it does without the GIL."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self.size = file, size
        self.tell, self.seek, self.read = file.tell, file.seek, file.read

    def for_decoder(self) -> int:
        """Give a descriptor that shares this position. libsndfile closes it, even if it fails."""
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        return os.dup(self._file.fileno())

    def decode(self, call: Callable[[], _Result]) -> _Result:
        return call()


class _View:
    """The bytes of a `Splice`, as a file for libsndfile's callbacks.

    An exception cannot leave a callback, and would pass for the end of the file. So `decode`
    raises it afterwards, and keeps callbacks off the main thread, where Ctrl-C raises one.
    """

    def __init__(self, file: BinaryIO, splice: Splice) -> None:
        self._file, self._splice, self._position = file, splice, 0
        # Where each part starts in the view, and then where the last one ends.
        sizes = (end - start for start, end in splice.parts)
        self._starts = list(accumulate(sizes, initial=len(splice.head)))
        self.size = self._starts[-1]
        self._errors: list[BaseException] = []

    def for_decoder(self) -> _View:
        return self

    def decode(self, call: Callable[[], _Result]) -> _Result:
        results = []

        def run() -> None:
            try:
                results.append(call())
            except BaseException as error:
                self._errors.append(error)

        if threading.current_thread() is threading.main_thread():
            helper = ThreadGroup("tflite_cy sound")
            try:
                helper.start([run])
            finally:
                helper.join()
        else:
            run()
        if self._errors:
            raise self._errors[0]
        return results[0]

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self._position = max(0, offset + (0, self._position, self.size)[whence])

    def read(self, count: int) -> bytes:
        data = self._splice.head[self._position : self._position + count]
        while len(data) < count and (position := self._position + len(data)) < self.size:
            part = bisect(self._starts, position) - 1
            wanted = min(count - len(data), self._starts[part + 1] - position)
            try:
                start = self._splice.parts[part][0] + position - self._starts[part]
                if not (more := read_at(self._file, start, wanted)):
                    raise MediaError("the file was cut short while it was being read")
            except Exception as error:
                self._errors.append(error)
                break
            data += more
        self._position += len(data)
        return data
