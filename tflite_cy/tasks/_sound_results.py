"""What a `SoundClassifier` gives: a `Window` for each stretch of a sound, and their `Summary`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tflite_cy._pickling import checked_state, versioned
from tflite_cy._runtime.threads import checked_count
from tflite_cy._tensor.reads import top_k
from tflite_cy.errors import ShapeError

from ._results import Classes

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._model.labels import Labels

    from ._task import Arrays

_SLIVER_SHARE, _SLIVER_SECONDS = 0.01, 0.03


class Clip(NamedTuple):
    """One window of a sound, as the model takes it.

    Attributes
    ----------
    values : ndarray
        The argument for `predict`.
    start, end : float
        In seconds. The padding comes after `end`.
    share : float
        How much of it is sound, not padding.
    is_finite : bool
        If not, zeros stand for the samples that were NaN or infinite.
    """

    values: NDArray[Any]
    start: float
    end: float
    share: float
    is_finite: bool


class Scores(NamedTuple):
    """One output in one window. A model may score several frames in it, so there are two."""

    highest: NDArray[Any]
    mean: NDArray[Any]
    names: Labels


class SoundClasses(Classes):
    """The best classes of a sound, or of one window.

    Attributes
    ----------
    times : ndarray
        For each class, the start of its highest window, in seconds.
    skipped : int
        How many windows gave NaN, and were left out.
    """

    __module__ = "tflite_cy"
    _COLUMNS = (*Classes._COLUMNS, "times")

    def __init__(
        self,
        classes: NDArray[np.intp],
        scores: NDArray[Any],
        times: NDArray[np.float64],
        skipped: int = 0,
        names: Labels = (),
    ) -> None:
        super().__init__(classes, scores, names)
        self.times, self.skipped = times, skipped

    def _amounts(self) -> list[str]:
        each = zip(super()._amounts(), self.times.tolist(), strict=True)
        return [f"{score}  at {time:.3f} s" for score, time in each]

    def __repr__(self) -> str:
        return super().__repr__() + f"\n  windows skipped: {self.skipped:,}" * bool(self.skipped)


def _best(scores: NDArray[Any], times: Any, k: int, skipped: int, names: Labels) -> SoundClasses:
    best, _ = top_k(scores, k)
    starts = np.broadcast_to(times, scores.shape)[best]
    return SoundClasses(best, scores[best], starts, skipped, names)


def _first(results: list[SoundClasses | None]) -> SoundClasses:
    for result in results:
        if result is not None:
            return result
    raise ShapeError("no output has the same number of scores in every window")


class Window:
    """What the model gave for one stretch of a sound.

    Attributes
    ----------
    start, end : float
        In seconds from the sound's start. The last window ends with the sound.
    scores : ndarray
        One for each class.
    outputs : list of ndarray
        All the model's outputs, as `predict` gives them.
    """

    __module__ = "tflite_cy.tasks"

    def __init__(self, clip: Clip, outputs: Arrays, scores: list[Scores | None]) -> None:
        self.start, self.end, self._share = clip.start, clip.end, clip.share
        self.outputs, self._scores = outputs, scores

    @property
    def scores(self) -> NDArray[Any]:
        return next((each.highest for each in self._scores if each), np.empty(0, np.float32))

    @property
    def _is_sliver(self) -> bool:
        """Whether it is nearly all padding, which YAMNet is sure to call silence."""
        return self._share < _SLIVER_SHARE and self.end - self.start < _SLIVER_SECONDS

    def top(self, k: int = 5) -> SoundClasses:
        """Give the `k` best classes, or none if a score is NaN."""
        return _first(self.tops(k))

    def tops(self, k: int = 5) -> list[SoundClasses | None]:
        """As `top` for each output, or None for one that is not ranked."""
        k, results = checked_count(k, "top"), list[SoundClasses | None]()
        for each in self._scores:
            skipped = int(each is not None and np.isnan(each.highest).any())
            results.append(
                each and _best(each.highest, self.start, 0 if skipped else k, skipped, each.names)
            )
        return results

    def __repr__(self) -> str:
        best = next(filter(None, self.tops(1)), None)
        heard = f": {best.labels[0]!r} {best.scores[0]:.3f}" if best else ""
        return f"<Window from {self.start:.3f} to {self.end:.3f} s{heard}>"

    def __getstate__(self) -> dict[str, Any]:
        return versioned(fields=vars(self) | {"_scores": [s and tuple(s) for s in self._scores]})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(checked_state(state, "Window")["fields"])
        self._scores = [each and Scores(*each) for each in self._scores]


class _Running:
    """One output over the windows so far."""

    def __init__(self, first: Scores) -> None:
        self.names, self.skipped, self.weight = first.names, 0, 0.0
        self.highest = np.full_like(first.highest, -np.inf)
        self.times, self.sum = np.zeros((2, first.highest.size))

    def add(self, scores: Scores, window: Window) -> None:
        if np.isnan(scores.highest).any():
            self.skipped += 1
            return
        if not (self.weight and window._is_sliver):
            self.times[scores.highest > self.highest] = window.start
            np.maximum(self.highest, scores.highest, out=self.highest)
        with np.errstate(invalid="ignore"):
            self.sum += scores.mean * np.float64(window._share)
        self.weight += window._share

    def top(self, k: int, by_mean: bool) -> SoundClasses:
        scores = self.highest
        if by_mean and self.weight:
            scores = (self.sum / self.weight).astype(scores.dtype)
        return _best(scores, self.times, k if self.weight else 0, self.skipped, self.names)


class Summary:
    """Ranks the classes over any number of windows, without keeping them.

    Parameters
    ----------
    kind : "max" or "mean"
        By each class's highest window, or by the mean, in which a window counts for the sound
        that it holds.
    """

    __module__ = "tflite_cy.tasks"

    def __init__(self, kind: Literal["max", "mean"] = "max") -> None:
        if kind not in ("max", "mean"):
            raise ValueError(f"summary is 'max' or 'mean', got {kind!r}")
        self._by_mean = kind == "mean"
        self._outputs: list[_Running | None] | None = None

    def add(self, window: Window) -> None:
        if self._outputs is None:
            self._outputs = [each and _Running(each) for each in window._scores]
        for at, (running, scores) in enumerate(zip(self._outputs, window._scores, strict=True)):
            if running and scores and running.highest.shape == scores.highest.shape:
                running.add(scores, window)
            else:
                self._outputs[at] = None

    def top(self, k: int = 5) -> SoundClasses:
        """Give the `k` best classes so far, or none if every window gave NaN."""
        return _first(self.tops(k))

    def tops(self, k: int = 5) -> list[SoundClasses | None]:
        """As `top` for each output, or None for one that is not ranked."""
        if self._outputs is None:
            raise ValueError("there is no sound to rank: it has no samples")
        k = checked_count(k, "top")
        return [each.top(k, self._by_mean) if each else None for each in self._outputs]
