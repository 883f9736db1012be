"""The samples that a file holds for one input."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from tflite_cy import Frame
from tflite_cy.tasks import Clip

from ._failures import CommandError
from ._scaling import Scaled


class Feed(NamedTuple):
    """The samples for one input, along a first axis, as arguments for `predict`.

    Attributes
    ----------
    scaled : Scaled
        The samples and their scaling.
    length : int
        The number of samples.
    is_stack : bool
        Whether the file has an axis of samples, rather than being one.
    clips : sequence of Clip
        Where the samples lie in a sound.
    frame : Frame or None
        A picture, which is the one sample and has its own scaling. `scaled` then has no values.
    """

    scaled: Scaled
    length: int = 1
    is_stack: bool = False
    clips: Sequence[Clip] = ()
    frame: Frame | None = None

    def samples(self) -> Iterator[Any]:
        """A single sample repeats, to go with every row of another input's stack."""
        if self.length == 1:
            return repeat(self.frame or self.scaled.values[0, ...])
        return (self.scaled.values[row, ...] for row in range(self.length))


def sample_count(feeds: Sequence[Feed]) -> int:
    lengths = [feed.length for feed in feeds]
    if len(set(lengths) - {1}) > 1:
        raise CommandError(f"the inputs hold different numbers of samples: {lengths}")
    return max(lengths, default=1)


def scaling_of(feeds: Sequence[Feed]) -> dict[str, Any]:
    """Give the keywords for `predict`."""
    scaled = {at: feed.scaled for at, feed in enumerate(feeds) if not feed.frame}
    if all(each.mean is None for each in scaled.values()):
        return {}
    return {
        "mean": {at: each.mean for at, each in scaled.items()},
        "std": {at: each.std for at, each in scaled.items()},
    }
