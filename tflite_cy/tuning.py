"""`tune`: time a model under several settings, and pick the fastest."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from tflite_cy._interpreter.interpreter import Interpreter
from tflite_cy._pickling import current_options
from tflite_cy._runtime.threads import MAX_THREADS, core_count
from tflite_cy.errors import DTypeError, TFLiteError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._model.model import ModelSource
    from tflite_cy._tensor.tensor import Tensor

    Arrays = Sequence[NDArray[Any]]

__all__ = ["Candidate", "Tuning", "tune"]

# A candidate is not chosen if it moves an output by more than this share of its largest value.
_LARGEST_DIFFERENCE = 0.05
_BATCH_SIZES = (8, 64, 512)
_ROUNDS = 12
# These bound one turn of one candidate.
_MOST_ROWS, _MOST_BYTES = 1 << 19, 32 << 20
# A candidate displaces a simpler one only by this margin, in this share of the rounds.
_MARGIN, _SHARE_OF_ROUNDS = 0.92, 0.75


class _CandidateFields(NamedTuple):
    options: dict[str, Any]
    workers: int
    batch_size: int | None
    seconds: float
    difference: float


class Candidate(_CandidateFields):
    """One setting that was timed.

    Attributes
    ----------
    options : dict
        Keyword arguments for `Interpreter`.
    workers, batch_size
        For the batch calls.
    seconds : float
        The median time for one sample.
    difference : float
        The largest difference of any output from the default's, in real values. It is infinite
        if a shape, a string or the place of a NaN differs.
    """

    __slots__ = ()

    # A pickled tuple has no state to set: it is opened through this.
    def __new__(
        cls,
        options: dict[str, Any],
        workers: int,
        batch_size: int | None,
        seconds: float,
        difference: float,
    ) -> Candidate:
        options = current_options(options)
        return super().__new__(cls, options, workers, batch_size, seconds, difference)


@dataclass(frozen=True, repr=False)
class Tuning:
    """The chosen setting. It prints as a table.

    Attributes
    ----------
    options : dict
        Keyword arguments for `Interpreter`, with those given to `tune`.
    workers, batch_size
        For the batch calls.
    table : tuple of Candidate
        All that were timed, the default first.
    """

    options: dict[str, Any]
    workers: int
    batch_size: int | None
    table: tuple[Candidate, ...]

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickle's protocols 0 and 1 make the rows without `Candidate.__new__`.
        table = tuple(Candidate(*row) for row in state["table"])
        vars(self).update(state, options=current_options(state["options"]), table=table)

    def __repr__(self) -> str:
        lines = ["  xnnpack  num_threads  workers  batch_size    us/sample  speed  difference"]
        for row in self.table:
            mark = "*" if row[:3] == (self.options, self.workers, self.batch_size) else " "
            lines.append(
                f"{mark} {row.options['xnnpack']!s:>7}  {row.options['num_threads']:>11}  "
                f"{row.workers:>7}  {row.batch_size!s:>10}  {row.seconds * 1e6:>11.3f}  "
                f"{self.table[0].seconds / row.seconds:>4.2f}x  {row.difference:>10.3g}"
            )
        return "\n".join(lines)


def tune(
    model: ModelSource,
    sample: Any = None,
    goal: Literal["latency", "throughput"] = "latency",
    seconds: float = 2.0,
    **options: Any,
) -> Tuning:
    """Time a model with and without XNNPACK, threads, workers and batch sizes, on this machine.

    The candidates take turns, so that a busy spell hurts all alike, and the default wins unless
    another is clearly faster. Those that the model refuses, or that do not fit the time, are left
    out. A stateful model gets no workers and no batch size.

    Parameters
    ----------
    model : Model, path, bytes-like object or binary file
    sample : optional
        What `run` or `predict` takes; a tuple or a dict for several inputs. By default it is
        noise in the model's declared shapes, with zeros for plain integers.
    goal : {"latency", "throughput"}
        Time single `run` calls, or `run_batch`.
    seconds : float
        The time to spend. The default candidate is timed once, however long that takes.
    **options
        Passed to each `Interpreter`. Giving `xnnpack` or `num_threads` holds it fixed.
    """
    if goal not in ("latency", "throughput"):
        raise ValueError(f"goal must be 'latency' or 'throughput', got {goal!r}")
    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be positive and finite, got {seconds!r}")
    deadline = time.perf_counter() + seconds
    with ExitStack() as interpreters:
        default = interpreters.enter_context(Interpreter(model, **options))
        # The caller's iterables may be spent by now.
        checked = default._session.builder.options
        options |= {name: getattr(checked, name) for name in options.keys() & {"delegates", "keep"}}
        search = _Search(default, _inputs(default, sample), goal == "throughput", seconds)
        trials = []
        for trial in search.trials(options, interpreters):
            trials.append(trial)
            if time.perf_counter() > deadline - seconds / 2:
                break
        _take_turns(trials, deadline)

    best = trials[0]
    for trial in trials[1:]:
        if trial.agrees and _is_clearly_faster(trial.times, best.times):
            best = trial
    table = tuple(
        Candidate(dict(t.options), t.workers, t.batch_size, median(t.times), t.difference)
        for t in trials
    )
    return Tuning(best.options, best.workers, best.batch_size, table)


class _Trial:
    """A candidate being timed. Making one runs it, which raises if the model refuses it."""

    def __init__(
        self,
        search: _Search,
        net: Interpreter,
        options: dict[str, Any],
        workers: int = 1,
        batch_size: int | None = None,
    ) -> None:
        self.search, self.net, self.options = search, net, options
        self.workers, self.batch_size = workers, batch_size
        self.step = workers * (batch_size or 1)
        _start_afresh(net)
        if search.batches:
            rows = search.rows(self.step)
            results = net.predict_batch(*rows, workers=workers, batch_size=batch_size)
        else:
            results = net.predict(*search.inputs)
        gaps = search.gaps(_listed(results))
        self.difference = max(gaps, default=0.0)
        self.agrees = all(
            gap <= _LARGEST_DIFFERENCE * _magnitude(expected)
            for gap, expected in zip(gaps, search.expected, strict=True)
        )
        self.estimate = self.time(self.step)
        self.times: list[float] = []

    def time(self, count: int) -> float:
        """Give the seconds for each of `count` samples."""
        if self.search.batches:
            rows = self.search.rows(count)
            began = time.perf_counter()
            self.net.run_batch(*rows, workers=self.workers, batch_size=self.batch_size)
        else:
            run, inputs = self.net.run, self.search.inputs
            began = time.perf_counter()
            for _ in range(count):
                run(*inputs)
        return max(time.perf_counter() - began, 1e-9) / count

    def take_turn(self, seconds: float) -> None:
        count = min(int(seconds / self.estimate), self.search.most_rows)
        self.estimate = self.time(max(1, count // self.step) * self.step)
        self.times.append(self.estimate)


class _Search:
    """Makes the candidates for one model, the simplest first."""

    def __init__(self, default: Interpreter, inputs: Arrays, batches: bool, seconds: float) -> None:
        self.default, self.inputs, self.batches, self.seconds = default, inputs, batches, seconds
        _start_afresh(default)
        self.expected = _listed(default.predict(*inputs))
        row_bytes = sum(array.nbytes for array in (*inputs, *self.expected))
        self.most_rows = min(_MOST_ROWS, _MOST_BYTES // max(1, row_bytes if batches else 0))
        self.samples = [array[None] for array in inputs]

    def trials(self, fixed: dict[str, Any], interpreters: ExitStack) -> Iterator[_Trial]:
        cores = min(core_count(), MAX_THREADS)
        base: dict[str, Any] = {"xnnpack": None, "num_threads": 1} | fixed
        singles = [_Trial(self, self.default, base)]
        yield singles[0]

        def variants(thread_counts: list[int]) -> Iterator[_Trial]:
            for threads in thread_counts:
                for xnnpack in (None, False):
                    options: dict[str, Any] = {"xnnpack": xnnpack, "num_threads": threads} | fixed
                    if options not in [trial.options for trial in singles]:
                        with suppress(TFLiteError):
                            net = Interpreter(self.default.model, **options)
                            singles.append(_Trial(self, interpreters.enter_context(net), options))
                            yield singles[-1]

        yield from variants([1])
        if self.batches and not self.default._session.is_stateful:
            sizes = (None, *_BATCH_SIZES) if self.keeps_rows_apart() else (None,)
            for size in sizes:
                for workers in sorted({1, max(1, cores // base["num_threads"])}):
                    for single in singles if size or workers > 1 else ():
                        yield from self.batched(single, workers, size, interpreters)
        yield from variants(sorted({min(count, cores) for count in (2, 4, 8, cores)}))

    def batched(
        self, single: _Trial, workers: int, size: int | None, interpreters: ExitStack
    ) -> Iterator[_Trial]:
        is_slow = (size or 1) * single.estimate > self.seconds / (4 * _ROUNDS)
        if size and (is_slow or workers * size > self.most_rows):
            return
        with suppress(TFLiteError):
            # Its own interpreter, or each turn would begin with a resize.
            net = interpreters.enter_context(Interpreter(self.default.model, **single.options))
            yield _Trial(self, net, single.options, workers, size)

    def rows(self, count: int) -> Arrays:
        if self.samples and len(self.samples[0]) < count:
            self.samples = [np.repeat(array[None], count, axis=0) for array in self.inputs]
        return [samples[:count] for samples in self.samples]

    def keeps_rows_apart(self) -> bool:
        """Whether a batch would really join samples. It finds that out for itself."""
        # Three, since a dynamic graph runs its first sample alone.
        rows = [np.stack([array, np.flip(array), array]) for array in self.inputs]
        try:
            self.default.predict_batch(*rows, batch_size=2)
        except TFLiteError:
            return False
        return all(self.default._session.checked_groups.values())

    def gaps(self, results: Arrays) -> list[float]:
        if self.batches:
            # A batch leaves a leading axis of 1 off its results.
            results = [
                got[-1:] if got.ndim == wanted.ndim else got[-1, ...]
                for got, wanted in zip(results, self.expected, strict=True)
            ]
        return list(map(_gap, results, self.expected))


def _start_afresh(net: Interpreter) -> None:
    """Any other reset would only have the delegates compile again."""
    if net._session.is_stateful:
        net.reset()


def _take_turns(trials: list[_Trial], deadline: float) -> None:
    turn = (deadline - time.perf_counter()) / (_ROUNDS * len(trials))
    shortest_round = sum(trial.estimate * trial.step for trial in trials)
    expected, rounds = shortest_round, 0
    while (began := time.perf_counter()) + expected < deadline:
        # Idle threads spin for a while and slow whoever comes next, so the order alternates.
        for trial in trials[:: -1 if rounds % 2 else 1]:
            trial.take_turn(turn)
        expected, rounds = time.perf_counter() - began, rounds + 1
    for trial in trials:
        trial.times = trial.times or [trial.estimate]


def _is_clearly_faster(times: list[float], others: list[float]) -> bool:
    # One or two rounds say little about the noise.
    margin = _MARGIN if len(times) > 2 else _MARGIN**3
    # A busy machine can slow one candidate only in spells. Then it is enough to tie in the rest.
    limit = 1 / margin if median(times) < margin**3 * median(others) else margin
    wins = sum(time < limit * other for time, other in zip(times, others, strict=True))
    return wins >= _SHARE_OF_ROUNDS * len(times)


def _inputs(net: Interpreter, sample: Any) -> Arrays:
    """Give the sample as one array for each input, in the input's own type and full shape."""
    if sample is None:
        noise = np.random.default_rng(0)
        values = tuple(made_up_values(net.tensor(memory.index), noise) for memory in net._arguments)
    else:
        is_one = len(net._arguments) == 1 or not isinstance(sample, (tuple, list))
        values = (sample,) if is_one else tuple(sample)
    try:
        net.run(*values)
    except DTypeError:
        net.predict(*values)
    return [net.tensor(memory.index).read() for memory in net._arguments]


def made_up_values(tensor: Tensor, noise: np.random.Generator) -> NDArray[Any]:
    shape, dtype = tensor.shape, tensor.dtype
    if dtype.kind == "O":
        return np.full(shape, b"", object)
    if dtype.kind != "f" and tensor.quantization is None:
        return np.zeros(shape, dtype)  # It may be an index or a count.
    tensor.quantize(noise.random(shape))
    return tensor.read()


def _listed(results: Any) -> Arrays:
    return results if isinstance(results, tuple) else [results]


def _magnitude(values: NDArray[Any]) -> float:
    if values.dtype.kind not in "fc":
        return 0.0
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _gap(first: NDArray[Any], second: NDArray[Any]) -> float:
    if first.shape != second.shape:
        return math.inf
    differs = (first != second) & ((first == first) | (second == second))
    if not differs.any():
        return 0.0
    if first.dtype.kind == "O":
        return math.inf
    gap = float(np.abs(first[differs].astype(complex) - second[differs]).max())
    return math.inf if math.isnan(gap) else gap
