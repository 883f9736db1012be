"""Mixes, resamples and windows a sound as it comes, so that its length costs no memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy.errors import MediaError

if TYPE_CHECKING:
    from .samples import Block

_LOWEST_RATE, _HIGHEST_RATE = 1000, 1_000_000
# The most that one call of the resampler gives.
_RESAMPLED_AT_ONCE = 1 << 18


class Windowing(NamedTuple):
    """Windows of `size` samples that start `hop` apart. With no size, a sound is one window."""

    rate: int
    channels: int
    size: int | None
    hop: int

    def count_in(self, length: int) -> int:
        """The last window is the first to reach the sound's end, or the last to start before it."""
        if self.size is None:
            return min(length, 1)
        to_the_end = 1 + -(-max(length - self.size, 0) // self.hop)
        return min(to_the_end, -(-length // self.hop))


class Piece(NamedTuple):
    """A window that starts at sample `start`. Silence fills it after `length` samples."""

    samples: Block
    start: int
    length: int


class Cutter:
    """Gives the same windows however a sound is split into blocks. Read each result to its end."""

    def __init__(self, windowing: Windowing, rate: int) -> None:
        self._windowing = windowing
        self._resampler = None if rate == windowing.rate else _resampler(rate, windowing)
        self._step = max(1, _RESAMPLED_AT_ONCE * min(rate, windowing.rate) // windowing.rate)
        self._has_sound = False
        # At the model's rate: the samples so far, and the last of them, from the next window on.
        self._length = 0
        self._held: list[Block] = []
        self._count = 0

    def push(self, block: Block) -> Iterator[Piece]:
        for start in range(0, len(block), self._step):
            self._has_sound = True
            part = _mixed(block[start : start + self._step], self._windowing.channels)
            yield from self._cut(self._resampler.resample_chunk(part) if self._resampler else part)

    def finish(self) -> Iterator[Piece]:
        nothing = np.zeros((0, self._windowing.channels), np.float32)
        if self._resampler and self._has_sound:
            yield from self._cut(self._resampler.resample_chunk(nothing, last=True))
            if not self._length:  # It was shorter than one sample at the model's rate.
                yield from self._cut(np.pad(nothing, [(0, 1), (0, 0)]))
        if self._count < self._windowing.count_in(self._length):
            rest = np.concatenate(self._held)
            padding = (self._windowing.size or len(rest)) - len(rest)
            yield Piece(np.pad(rest, [(0, padding), (0, 0)]), self._next_start, len(rest))

    @property
    def _next_start(self) -> int:
        return self._count * self._windowing.hop

    def _cut(self, block: Block) -> Iterator[Piece]:
        size, hop = self._windowing.size, self._windowing.hop
        self._length += len(block)
        # It is negative in a gap between windows.
        held = self._length - self._next_start
        if held > 0 and len(block):
            self._held.append(block[-held:])
        if size is None or held < size:
            return
        samples, first = np.concatenate(self._held), self._next_start
        starts = range(0, held - size + 1, hop)
        self._count += len(starts)
        self._held = [samples[len(starts) * hop :]]
        for start in starts:
            yield Piece(samples[start : start + size], first + start, size)


def _resampler(rate: int, windowing: Windowing) -> Any:
    if not all(_LOWEST_RATE <= each <= _HIGHEST_RATE for each in (rate, windowing.rate)):
        raise MediaError(f"cannot resample from {rate} Hz to the model's {windowing.rate} Hz")
    try:
        import soxr
    except ImportError:
        raise ImportError(
            f"resampling from {rate} Hz to the model's {windowing.rate} Hz needs soxr: "
            "pip install soxr"
        ) from None
    return soxr.ResampleStream(rate, windowing.rate, windowing.channels)


def _mixed(block: Block, channels: int) -> Block:
    """Give each of `channels` the mean of the sound's own, unless it has that many."""
    if block.shape[1] == channels:
        return block
    # Adding the columns is many times quicker than `mean` along so short an axis.
    with np.errstate(all="ignore"):
        mean: Block = sum(block.T[1:], block.T[0]) / np.float32(block.shape[1])
    return mean[:, None] if channels == 1 else mean[:, None].repeat(channels, axis=1)
