"""What counts as samples and as a rate, and how a sound in memory is read."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tflite_cy.errors import DTypeError, RangeError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    # [time, channel], from -1 to 1.
    Block: TypeAlias = NDArray[np.float32]

BLOCK_SAMPLES = 1 << 18
PCM_SCALE = 32768
_USUAL_CHANNELS, _MOST_CHANNELS = 8, 64
# 36 dB over full scale, which not even a recorder of 32-bit floats is likely to give.
_LOUDEST = 64


class Sound(NamedTuple):
    """`blocks` can be read once. Each comes with the fraction that is read by then."""

    blocks: Iterator[tuple[Block, float]]
    rate: int
    length: int | None


def checked_rate(rate: Any, name: str) -> int:
    if isinstance(rate, bool) or not isinstance(rate, numbers.Real):
        raise TypeError(f"{name} must be a number of samples a second, got {rate!r}")
    if not 1 <= float(rate) < 2**32 or float(rate) % 1:
        raise ValueError(f"{name} must be a whole number of Hz, such as 44100, got {rate}")
    return int(float(rate))


def sound_in_memory(samples: Any, rate: Any) -> Sound:
    if np.ndim(rate) and not np.ndim(samples):
        raise TypeError("a sound is (samples, rate), and this looks like (rate, samples)")
    array, rate = checked_samples(samples), checked_rate(rate, "the sound's rate")
    step = BLOCK_SAMPLES // array.shape[1]
    blocks = (
        (as_block(array[start : start + step]), min(1, (start + step) / len(array)))
        for start in range(0, len(array), step)
    )
    return Sound(blocks, rate, len(array))


def checked_samples(samples: Any, channels_so_far: int = 0) -> NDArray[Any]:
    """Give [time, channel] of floats or int16, without a copy."""
    if isinstance(samples, bytes | bytearray):
        raise DTypeError("bytes could be of any type. Pass np.frombuffer(chunk, np.int16) for PCM")
    array = np.asarray(samples)
    if array.dtype.kind != "f" and array.dtype.name != "int16":
        raise DTypeError(
            f"samples are floats from -1 to 1, or int16. The scale of {array.dtype} is unknown"
        )
    if array.ndim == 1:
        return array[:, None]
    length, channels = array.shape if array.ndim == 2 else (0, 0)
    is_on_its_side = 1 <= length <= 2 and channels > _USUAL_CHANNELS and channels != channels_so_far
    if is_on_its_side or not 1 <= channels <= _MOST_CHANNELS:
        advice = ". If its channels come first, transpose it" if array.ndim == 2 else ""
        raise ShapeError(f"samples are [n] or [n, channels], got {list(array.shape)}{advice}")
    return array


def as_block(samples: NDArray[Any]) -> Block:
    """Give a copy, since a microphone fills its buffer again."""
    with np.errstate(over="ignore"):
        block = samples.astype(np.float32, order="C")
    if samples.dtype.kind == "i":
        block *= 1 / PCM_SCALE
    elif swing(block) > _LOUDEST:
        raise RangeError(
            f"float samples run from -1 to 1, and these reach {block.max():g}. Pass 16-bit PCM "
            f"as int16, or divide it by {PCM_SCALE}."
        )
    return block


def swing(block: Block) -> float:
    """How far it goes both above and below 0. NaN and infinity are dealt with for each window."""
    reach = float(min(block.max(initial=0), -block.min(initial=0)))
    return reach if reach < np.inf else 0
