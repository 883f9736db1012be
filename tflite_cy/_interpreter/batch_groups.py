"""Checks that samples give the same results when `batch_size` joins them as they do alone.

Shapes that scale do not prove it: a model may take a mean or a softmax along its leading axis.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .batch_inputs import Column

    Results = list[NDArray[Any]]

# How many rows of a group are also run alone.
_COMPARED = 4
# Another size can get another kernel, which sums in another order. Of a result's largest value.
_ROUNDING = 1e-3


class Verdict(NamedTuple):
    """Without `is_lasting`, the rows' results were too alike to say anything of other rows."""

    keeps_rows_apart: bool
    is_lasting: bool


def trial_groups(columns: Sequence[Column], size: int) -> Iterator[list[Column]]:
    """Give a group whose rows differ, and then, in case the model fails on it, the first one."""
    rows = np.linspace(0, len(columns[0].samples) - 1, size).astype(int)
    group = [column._replace(samples=np.array(column.samples[rows])) for column in columns]
    if all((column.samples == column.samples[:1]).all() for column in group):
        # Equal rows hide any mixing. Zeros and ones are valid as indices too.
        for samples in (column.samples for column in group if column.samples.dtype.kind in "biufc"):
            samples[-1] = not samples[-1].any()
    yield group
    yield [column._replace(samples=column.samples[:size]) for column in columns]


def compare(
    group: list[Column], invoke: Callable[[list[Column]], Results], steps: Sequence[float]
) -> Verdict:
    """`invoke` joins all the samples that it is given.

    `steps` has, for each result, how far one step of its quantization moves it.
    """

    def run(rows: list[int]) -> Results:
        return invoke([column._replace(samples=column.samples[rows]) for column in group])

    size = len(group[0].samples)
    joined = invoke(group)
    places = sorted(set(np.linspace(0, size - 1, _COMPARED).astype(int).tolist()))
    alone = [run([at]) for at in places]
    for at, singles in zip(places, alone, strict=True):
        if not all(map(_agree, (result[at : at + 1] for result in joined), singles, steps)):
            return Verdict(False, True)
    # At one size and place the kernels are the same, so the least effect of another row shows.
    for at in (0, size - 1):
        for mixed, repeated in zip(joined, run([at] * size), strict=True):
            if not _same(mixed[at : at + 1], repeated[at : at + 1]):
                return Verdict(False, True)
    return Verdict(True, not all(all(map(_same, alone[0], other)) for other in alone[1:]))


def _same(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return np.array_equal(first, second, equal_nan=first.dtype.kind in "fc")


def _agree(first: NDArray[Any], second: NDArray[Any], step: float) -> bool:
    if first.shape != second.shape or not (step or first.dtype.kind in "fc"):
        return _same(first, second)
    first, second = (each.astype(np.result_type(each, np.float64)) for each in (first, second))
    largest = np.abs(second[np.isfinite(second)]).max(initial=0)
    slack = 1.5 * step or _ROUNDING * largest
    return np.allclose(first, second, rtol=0, atol=slack, equal_nan=True)
