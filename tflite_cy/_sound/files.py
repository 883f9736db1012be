"""Reads a sound file a block at a time, with soundfile."""

from __future__ import annotations

import io
import os
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy.errors import MediaError

from .containers import check_end_of_flac, splice_for
from .mp3 import SLACK_SECONDS
from .samples import BLOCK_SAMPLES, Sound, swing
from .splice import UNKNOWN_FORMAT, Splice
from .views import View, WholeFile

if TYPE_CHECKING:
    from .samples import Block

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff")
# What libsndfile gives for a length that it does not know, such as a streamed FLAC's.
_UNKNOWN_LENGTH = 2**63 - 1
# 60 dB over full scale. Recorders of 32-bit floats stay below it, and unscaled PCM does not.
_LOUDEST = 1000
_UNRECOGNISED_FORMAT = 1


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
            view = WholeFile(file, end) if is_plain else View(file, splice)
            decoder = view.decode(lambda: _decoder(view.for_decoder))
        length = None if decoder.frames == _UNKNOWN_LENGTH else decoder.frames
        blocks = _blocks(decoder, view, length, name)
        try:
            yield Sound(blocks, decoder.samplerate, length)
        finally:
            # After a second Ctrl-C another thread may still be reading. The generator then refuses
            # to close, and the decoder closes itself once that thread drops it.
            with suppress(ValueError):
                blocks.close()
                decoder.close()


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except MediaError as error:
        raise MediaError(f"{name}: {error}") from None


def _decoder(source: Callable[[], int | View]) -> Any:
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
    decoder: Any, view: WholeFile | View, length: int | None, name: str
) -> Generator[tuple[Block, float], None, None]:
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
