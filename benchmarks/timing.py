"""Timers, and the taking of turns that makes a ratio trustworthy on a noisy machine."""

import os
import statistics
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tflite_cy as tfl

from .built_models import BUILDERS, built_path

ROOT = Path(__file__).resolve().parents[1]
MODELS = Path(os.environ.get("TFLITE_CY_TEST_DATA", ROOT.parent / "shared")) / "models"
PACKAGED_MODELS = Path(os.environ.get("TFLITE_CY_PACKAGED_MODELS", ROOT / ".venv" / "models"))

# Does its work `repeats` times, and gives the seconds for one call or one sample.
Timer = Callable[[int], float]


def statement(source: str, per: int = 1, **names: Any) -> Timer:
    """Time source code with no wrapper around it, and with `names` as local variables."""
    setup = "; ".join(f"{name} = _names[{name!r}]" for name in names)
    timer = timeit.Timer(source, setup or "pass", globals={"_names": names, "np": np})
    return lambda repeats: timer.timeit(repeats) / (repeats * per)


def model_path(name: str) -> str:
    if name in BUILDERS:
        return built_path(name)
    for folder in (MODELS, *map(MODELS.with_name, ("speed", "vision", "faults")), PACKAGED_MODELS):
        for path in folder.rglob(f"{name}.tflite"):
            return str(path)
    raise FileNotFoundError(f"{name} is missing: set TFLITE_CY_TEST_DATA, and run `make models`")


def feedback_of(name: str) -> dict[int, int] | None:
    """DTLN takes its state as its second input, and gives the next as its second output."""
    return {1: 1} if name.startswith("dtln") else None


def samples(name: str, count: int, real: bool = False) -> NDArray[Any]:
    """Seeded values for a model's first input, along a first axis."""
    tensor = tfl.Interpreter(model_path(name)).inputs[0]
    shape, generator = (count, *tensor.shape), np.random.default_rng(0)
    if real or tensor.dtype.kind == "f":
        return generator.random(shape, np.float32)
    limits = np.iinfo(tensor.dtype)
    return generator.integers(limits.min, limits.max, shape, tensor.dtype)


def medians(timers: list[Timer], rounds: int, turn_seconds: float) -> list[float]:
    """Run the timers in turn, in an order that alternates, and give each one's median."""
    repeats = [_repeats_for(timer, turn_seconds) for timer in timers]
    times: list[list[float]] = [[] for _ in timers]
    order = list(range(len(timers)))
    for _ in range(rounds):
        for side in order:
            # A thread pool spins for a while after its work, which would slow the other side.
            time.sleep(turn_seconds / 4)
            times[side].append(timers[side](repeats[side]))
        order.reverse()
    return [statistics.median(side) for side in times]


def _repeats_for(timer: Timer, seconds: float) -> int:
    timer(1)
    repeats = 1
    while True:
        began = time.perf_counter()
        timer(repeats)
        elapsed = time.perf_counter() - began
        if elapsed > seconds / 4:
            return max(1, round(repeats * seconds / elapsed))
        repeats *= 4


def duration(seconds: float) -> str:
    for unit, size in (("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"
