"""The samples that a file holds for one input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from tflite_cy import Frame

from ._failures import CommandError
from ._scaling import Scaled
from ._sound import Windows


class Feed(NamedTuple):
    """The samples for one input, along a first axis, as arguments for `predict`.

    Attributes
    ----------
    scaled : Scaled
        The first samples, and the scaling of all.
    length : int
        The number of samples.
    is_stack : bool
        Whether the file has an axis of samples, rather than being one.
    windows : Windows or None
        Where the samples lie in a sound.
    rest : iterable of Scaled
        The samples that are yet to be read from the file.
    frame : Frame or None
        A picture, which is the one sample and has its own scaling. `scaled` then has no values.
    """

    scaled: Scaled
    length: int = 1
    is_stack: bool = False
    windows: Windows | None = None
    rest: Iterable[Scaled] = ()
    frame: Frame | None = None

    def samples(self) -> Iterator[Any]:
        """Call it once. A single sample repeats, to go with every row of another input's stack."""
        if self.length == 1:
            return repeat(self.frame or self.scaled.values[0, ...])
        stacks = (scaled.values for scaled in chain([self.scaled], self.rest))
        return (stack[row, ...] for stack in stacks for row in range(len(stack)))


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
