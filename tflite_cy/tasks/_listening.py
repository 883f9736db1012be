"""The two ways in which a sound arrives: a `Timeline` reads it, and a `Listener` is fed it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from tflite_cy._sound.cutting import Cutter, Piece, Windowing
from tflite_cy._sound.files import open_sound
from tflite_cy._sound.samples import Sound, as_block, checked_samples, sound_in_memory
from tflite_cy.errors import ClosedError

from ._pictures import is_file

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._sound_results import Window

_Item = TypeVar("_Item")
_BLOCKS_AHEAD = 12


@dataclass
class _Reading:
    """It stands apart from its `Timeline`, so that dropping that closes the file at once."""

    total: int | None = None
    done: float = 0.0
    notes: list[str] = field(default_factory=list)


class Timeline(Iterator[_Item]):
    """A lazy iterator over a sound's windows. Its end, `close` or dropping it closes the file."""

    __module__ = "tflite_cy.tasks"

    def __init__(
        self,
        sound: Any,
        windowing: Windowing,
        work: Callable[[Iterator[Piece]], Generator[_Item, None, None]],
        reads_ahead: bool = False,
    ) -> None:
        self._reading = _Reading()
        self._pieces = _pieces(sound, windowing, self._reading, reads_ahead)
        next(self._pieces)
        self._items = work(self._pieces)

    @property
    def total(self) -> int | None:
        """How many windows the sound has, or None if its file does not say."""
        return self._reading.total

    @property
    def done(self) -> float:
        """The fraction of the sound that is read."""
        return self._reading.done

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to the sound, such as resampling."""
        return tuple(self._reading.notes)

    def __next__(self) -> _Item:
        return next(self._items)

    def close(self) -> None:
        self._items.close()
        self._pieces.close()


def _opened(source: Any, notes: list[str]) -> AbstractContextManager[Sound]:
    if is_file(source):
        return open_sound(source, notes)
    if isinstance(source, tuple | list) and len(source) == 2:
        return nullcontext(sound_in_memory(*source))
    advice = " Put a file's bytes in io.BytesIO." * isinstance(source, bytes | bytearray)
    raise TypeError(
        f"a sound is a path, a binary file or (samples, rate), got {type(source).__name__}.{advice}"
    )


def _pieces(
    source: Any, windowing: Windowing, reading: _Reading, reads_ahead: bool
) -> Generator[Any, None, None]:
    """Give None once the sound is open, and then its pieces."""
    with _opened(source, reading.notes) as sound:
        cutter, (rate, _, size, _) = Cutter(windowing, sound.rate), windowing
        if sound.rate != rate:
            reading.notes.append(f"resampling from {sound.rate} Hz to the model's {rate} Hz")
        if sound.length is not None:
            length = sound.length and max(1, int(sound.length * rate / sound.rate + 0.5))
            reading.total = windowing.count_in(length)
            if size and 0 < length < size:
                reading.notes.append(f"padding a short sound with silence, to {size:,} samples")
        yield None
        for block, reading.done in _read_ahead(sound.blocks) if reads_ahead else sound.blocks:
            yield from cutter.push(block)
        yield from cutter.finish()


def _read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Take each item on another thread. Decoding can cost more than a small model does."""
    from concurrent.futures import ThreadPoolExecutor

    def take() -> _Item | None:
        return next(items, None)

    with ThreadPoolExecutor(1, "tflite_cy sound") as reader:
        coming = deque(reader.submit(take) for _ in range(_BLOCKS_AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(take))
            yield item


class Listener:
    """Takes one sound in chunks, with a state of its own. It comes from `SoundClassifier.listen`.

    Any thread may call it. Calls take turns.
    """

    __module__ = "tflite_cy.tasks"

    def __init__(
        self,
        cutter: Cutter,
        work: Callable[[Iterator[Piece]], Iterator[Window]],
        release: Callable[[], None],
    ) -> None:
        self._cutter, self._work, self._release = cutter, work, release
        self._lock, self._closed_by = threading.RLock(), ""
        self._channels = 0

    def feed(self, chunk: Any) -> list[Window]:
        """Give the windows that a chunk completes. A chunk that is refused changes nothing.

        Parameters
        ----------
        chunk : array_like
            ``[n]`` or ``[n, channels]``, of floats from -1 to 1 or of int16. It is copied.
        """
        block = as_block(checked_samples(chunk, self._channels))
        self._channels = block.shape[1]
        with self._lock:
            if self._closed_by:
                raise ClosedError(f"the listener was {self._closed_by}. listen() starts another")
            return self._windows(self._cutter.push(block))

    def flush(self) -> list[Window]:
        """End the sound, and give its last windows. Silence fills the very last."""
        with self._lock:
            if self._closed_by:
                return []
            windows = self._windows(self._cutter.finish())
            self._end("flushed")
            return windows

    def _windows(self, pieces: Iterator[Piece]) -> list[Window]:
        try:
            return list(self._work(pieces))
        except BaseException:
            # Part of the chunk is lost, so later times and the model's state would be wrong.
            self._end("ended by an error")
            raise

    def _end(self, reason: str) -> None:
        self._closed_by = self._closed_by or reason
        self._release()

    def close(self) -> None:
        """End it without running the sound that is left."""
        with self._lock:
            self._end("closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
