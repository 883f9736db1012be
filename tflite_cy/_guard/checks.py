"""Turns a rule's text into the checks that `site.c` makes."""

import enum
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tflite_cy._schema.description import TensorInfo

Kind = enum.IntEnum(
    "Kind",
    """MIN_RANK MAX_RANK BROADCAST_RANK LENGTH MIN_LENGTH SAME_LENGTH RANK_LENGTH SAME_SHAPE SIZE
    NOT_EMPTY""",
    start=0,
)
# What becomes of a node with an empty operand, or an empty result.
Empties = enum.IntEnum("Empties", "SKIP_OR_REFUSE SKIP_OR_RUN RUN", start=0)


class Check(NamedTuple):
    """A limit on one operand. SAME_LENGTH has the axis of operand `other` as its `value`."""

    kind: int
    operand: int
    axis: int = 0
    value: int = 0
    other: int = 0


def empties_of(rule: str) -> int:
    if rule.endswith(" calls"):
        return Empties.RUN
    return Empties.SKIP_OR_RUN if rule.endswith(" empty") else Empties.SKIP_OR_REFUSE


def checks_of(
    rule: str, operands: Sequence[TensorInfo | None], broadcast_rank: int = 0
) -> list[Check]:
    """An operand is None if it is omitted. Each has its rank checked before any of its axes."""
    words = [word for word in rule.split() if word not in ("empty", "calls")]
    limit = words.pop() if words and words[-1].startswith("~") else ""
    rest = "="
    if words[-1:] == ["+"]:
        words[-1] = rest = words[-2]
    present = {at: info for at, info in enumerate(operands) if info is not None}
    first_with: dict[str, tuple[int, int]] = {}
    checks = []
    for at, info in present.items():
        word = words[at] if at < len(words) else rest
        if word == "=":
            checks += [] if info.is_constant else exactly(at, info.shape)
        else:
            checks += checks_of_word(at, word, first_with)
        if limit:
            rank = max(int(limit[1:]), broadcast_rank, len(info.shape))
            checks += [Check(Kind.BROADCAST_RANK, at, 0, rank, other) for other in present]
    return checks


def exactly(at: int, shape: tuple[int, ...]) -> list[Check]:
    if set(shape) <= {1}:
        return [Check(Kind.SIZE, at, value=1)]
    return [
        Check(Kind.MIN_RANK, at, value=len(shape)),
        Check(Kind.MAX_RANK, at, value=len(shape)),
        *[Check(Kind.LENGTH, at, axis, length) for axis, length in enumerate(shape)],
    ]


def checks_of_word(at: int, word: str, first_with: dict[str, tuple[int, int]]) -> Iterator[Check]:
    if word.endswith("!"):
        yield Check(Kind.NOT_EMPTY, at)
        word = word[:-1]
    if word == ".":
        yield Check(Kind.SIZE, at, value=1)
    elif word == "S":
        yield Check(Kind.SAME_SHAPE, at, other=first_with.setdefault(word, (at, 0))[0])
    elif word != "*":
        axes = _axes_of(word)
        yield Check(Kind.MIN_RANK, at, value=len(axes))
        if "*" not in word:
            yield Check(Kind.MAX_RANK, at, value=len(axes))
        for axis, name in enumerate(axes, -len(axes) if word[0] == "*" else 0):
            if name == "R":
                yield Check(Kind.RANK_LENGTH, at, axis)
            elif name.isalpha():
                other, other_axis = first_with.setdefault(name, (at, axis))
                yield Check(Kind.SAME_LENGTH, at, axis, other_axis, other)
            elif name != "_":
                kind = Kind.MIN_LENGTH if name[-1] in "^+" else Kind.LENGTH
                yield Check(kind, at, axis, int(name.strip("^+") or 1))


@cache
def _axes_of(word: str) -> list[str]:
    return [axis.strip("<>") for axis in re.findall(r"<.*?>|[^*]", word)]
