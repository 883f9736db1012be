"""Mixes, resamples and windows a sound a block at a time, so that its length costs no memory."""

import math
from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ._failures import CommandError

# [time, channel], from -1 to 1.
Block = NDArray[np.float32]
BLOCK_SAMPLES = 1 << 16
_LOWEST_RATE, _HIGHEST_RATE = 1000, 1_000_000


class Sound(NamedTuple):
    """`blocks` can be read once, and hold `length` frames in all."""

    blocks: Iterator[Block]
    length: int
    channels: int
    rate: int


class Windows(NamedTuple):
    """Where windows of `size` frames, which start `hop` apart, lie in `length` frames."""

    size: int
    hop: int
    length: int
    rate: int

    @property
    def total(self) -> int:
        """The last is the first to reach the sound's end, or the last to start before it."""
        to_the_end = 1 + -(-max(self.length - self.size, 0) // self.hop)
        return min(to_the_end, -(-self.length // self.hop))

    def seconds(self, index: int) -> tuple[float, float]:
        start = index * self.hop
        return start / self.rate, min(start + self.size, self.length) / self.rate

    def weight(self, index: int) -> float:
        """How much of a window is sound, not padding."""
        return min(self.size, self.length - index * self.hop) / self.size


def mixed(sound: Sound, channels: int) -> Sound:
    """Give each of `channels` the mean of the sound's own, unless it has that many."""
    if sound.channels == channels:
        return sound
    blocks = (block.mean(axis=1, keepdims=True).repeat(channels, axis=1) for block in sound.blocks)
    return Sound(blocks, sound.length, channels, sound.rate)


def resampled(sound: Sound, rate: int) -> Sound:
    if not all(_LOWEST_RATE <= each <= _HIGHEST_RATE for each in (sound.rate, rate)):
        raise CommandError(f"cannot resample from {sound.rate} Hz to the model's {rate} Hz")
    # The silence pushes out what a resampler holds back.
    blocks = _then_silence(sound)
    try:
        import soxr
    except ImportError:
        blocks = _resampled_by_fft(blocks, sound.channels, sound.rate, rate)
    else:
        blocks = map(soxr.ResampleStream(sound.rate, rate, sound.channels).resample_chunk, blocks)
    length = -(-sound.length * rate // sound.rate)
    return Sound(_first_frames(blocks, length), length, sound.channels, rate)


def cut(sound: Sound, windows: Windows) -> Iterator[NDArray[np.float32]]:
    """Give stacks of [window, time, channel]. Silence fills the last window."""
    size, hop = windows.size, windows.hop
    pending: list[Block] = []
    # The frames from the next window's start on. It is negative in a gap between windows.
    held = 0
    for block in _first_frames(_then_silence(sound), (windows.total - 1) * hop + size):
        held += len(block)
        if held > 0:
            pending.append(block[-held:])
        if held >= size:
            frames = np.concatenate(pending)
            views = sliding_window_view(frames, size, axis=0)[::hop].swapaxes(1, 2)
            # Windows that overlap take far more memory than their sound, once they are copied.
            step = max(1, BLOCK_SAMPLES // size)
            yield from (
                np.array(views[at : at + step], order="C") for at in range(0, len(views), step)
            )
            pending, held = [frames[len(views) * hop :]], held - len(views) * hop


def _then_silence(sound: Sound) -> Iterator[Block]:
    return chain(sound.blocks, repeat(np.zeros((1024, sound.channels), np.float32)))


def _first_frames(endless: Iterator[Block], length: int) -> Iterator[Block]:
    while length > 0:
        block = next(endless)
        yield block[:length]
        length -= len(block)


def _resampled_by_fft(
    blocks: Iterator[Block], channels: int, old: int, new: int
) -> Iterator[Block]:
    """For an install without soxr. The frequency domain also removes what would alias."""
    common = math.gcd(old, new)
    old, new = old // common, new // common
    # The margins take the wrap-around, and are thrown away.
    body, margin = math.ceil(2**16 / old), math.ceil(2**12 / old)
    span = body + 2 * margin
    pending: Block = np.zeros((margin * old, channels), np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) >= span * old:
            spectrum = np.fft.rfft(pending[: span * old], axis=0)
            frames = np.fft.irfft(spectrum, span * new, axis=0) * (new / old)
            yield frames[margin * new : (margin + body) * new].astype(np.float32)
            pending = pending[body * old :]
