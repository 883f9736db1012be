"""Plans a batch and shares its rows among workers. The row loop itself is in `batch_loop`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._library.messages import log
from tflite_cy._runtime.thread_group import ThreadGroup
from tflite_cy._runtime.threads import MAX_THREADS, checked_count
from tflite_cy._session.session import Session
from tflite_cy.errors import RangeError, ShapeError, TFLiteError

from . import batch_loop
from .batch_groups import compare, trial_groups
from .batch_inputs import Column, columns_for, with_shape
from .runner import Runner

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._runtime.tensor_memory import TensorMemory
    from tflite_cy._session.state_access import Snapshot

# A chunk is what a worker takes at once. It bounds temporary copies, and how stale progress gets.
_CHUNK_BYTES = 1 << 20
_CHUNK_SECONDS = 0.05


def run_batch(
    runner: Runner,
    values: tuple[Any, ...],
    *,
    real: bool,
    workers: int = 1,
    batch_size: int | None = None,
    independent: bool = False,
    out: Any = None,
    progress: Callable[[int], object] | None = None,
    mean: Any = None,
    std: Any = None,
) -> Any:
    session = runner._live_session()
    workers = checked_count(workers, "workers", MAX_THREADS)
    group = 1 if batch_size is None else checked_count(batch_size, "batch_size")
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be callable, got {progress!r}")
    if session.is_stateful and batch_size is not None:
        raise ValueError("batch_size cannot be used on a stateful model: its state has no rows")
    if session.is_stateful and workers > 1 and not independent:
        raise ValueError(
            "a stateful model runs its samples in order, so it cannot use workers. Pass "
            "independent=True if each sample should start from the present state."
        )
    columns = columns_for(runner, values, real, mean, std)
    given, targets = (None, None) if out is None else runner._targets_for(out, real)

    def run_locked(session: Session) -> list[NDArray[Any]]:
        batch = _Batch(runner, [with_shape(column) for column in columns], real, progress)
        if independent and session.is_stateful:
            batch.run_apart(targets, workers)
        else:
            session.begin_loop(runner._graph)
            if real and runner._graph.writes_state:
                batch.check_all_rows()
            batch.prepare(targets, group)
            batch.run(workers)
        return batch.targets

    filled = session.locked(run_locked)
    return runner._packaged(given or filled)


class _Batch:
    """One batch call. The calling thread holds the caller's lock throughout.

    Attributes
    ----------
    runner : Runner
        The one that has the samples' shapes: the caller's own, unless the batch is independent.
    restarts, start
        Whether each row starts from the state `start`, where None is that of a new interpreter.
    """

    def __init__(
        self,
        runner: Runner,
        columns: list[Column],
        real: bool,
        progress: Callable[[int], object] | None,
    ) -> None:
        self.runner, self.columns, self.real, self.progress = runner, columns, real, progress
        self.session = runner._session
        self.count = len(columns[0].samples)
        self.restarts = False
        self.start: Snapshot | None = None
        self.callers_shapes: dict[int, dict[int, tuple[int, ...]]] = {}
        self.group = self.workers = 1
        self.shapes: list[tuple[int, ...]] = []
        self.targets: list[NDArray[Any]] = []
        self.taken = self.done = self.reported = 0
        self.threads = ThreadGroup("tflite_cy batch")
        self.failures: list[BaseException] = []

    def run_apart(self, targets: tuple[NDArray[Any], ...] | None, workers: int) -> None:
        """Run every row from the caller's state, on helpers, so that nothing can change it."""
        self.session.begin_loop(None)
        self.start, self.restarts = self.session.state_for_copy(), True
        self.callers_shapes = self.session.input_shapes()
        (self.runner,) = self.helpers(1)

        def run_locked(helper: Session) -> None:
            helper.take_shapes(self.callers_shapes)
            self.restart(self.runner)
            self.prepare(targets, 1)
            self.run(workers)

        self.runner._session.locked(run_locked)

    def check_all_rows(self) -> None:
        """Refuse values now, since the rows before a refused one would advance the state."""
        for column in self.columns:
            step = max(1, _CHUNK_BYTES // max(1, column.samples[:1].size * 8))
            for start in range(0, self.count, step):
                try:
                    column.check_range(start, start + step)
                except RangeError as error:
                    error.args = (f"row {start + error._row}: {error}",)
                    raise

    def prepare(self, targets: tuple[NDArray[Any], ...] | None, group: int) -> None:
        """Fit the inputs and find the results' shapes, which for a dynamic graph takes a row."""
        runner = self.runner
        for column in self.columns:
            column.rows(0, 0, self.real)
            if group > 1 and column.shape[:1] != (1,):
                raise ShapeError(
                    f"batch_size needs a leading axis of 1, and {column.memory.label} has shape "
                    f"{column.shape}"
                )
        runner._session.resize_for_run(
            runner._graph, {column.memory: column.shape for column in self.columns}
        )
        is_static = runner._graph.is_static
        first = self.run_one(runner, 0, 1) if self.count and not is_static else None
        self.shapes = [memory.shape for memory in runner._results]

        for position, (memory, shape) in enumerate(zip(runner._results, self.shapes, strict=True)):
            if group > 1 and self.count and shape[:1] != (1,):
                raise _unscaled(f"{memory.label} has shape {shape} for one sample")
            whole = (self.count, *(shape[1:] if is_static and shape[:1] == (1,) else shape))
            if targets is None:
                dtype = memory.result_dtype(self.real and memory.decodes_reals)
                self.targets.append(np.empty(whole, dtype))
            elif targets[position].shape != whole:
                raise ShapeError(
                    f"out for {memory.label}: expected shape {whole}, got {targets[position].shape}"
                )
        if targets is not None:
            # Views of our own, since the caller could reshape its arrays in the middle of this.
            self.targets = [target.view() for target in targets]
            self.columns = [self.apart_from_targets(column) for column in self.columns]
        if first is not None:
            self.store(first, 0, 1)
            self.taken = self.done = 1
        left = self.count - self.taken
        self.group = max(1, min(group, left))
        # The short last group comes first, so that the helper is left with the usual size.
        sizes = [size for size in (left % self.group, self.group) if size > 1]
        if not all(map(self.keeps_rows_apart, sizes)):
            log("running each sample alone: the model mixes those that batch_size joins")
            self.group = 1

    def keeps_rows_apart(self, size: int) -> bool:
        """Compare a group of this size with its rows alone, unless an earlier batch did."""
        runner, known = self.runner, self.session.checked_groups
        key = runner._graph.index, size, *(column.shape for column in self.columns)
        if key in known:
            return known[key]
        (helper,) = self.helpers(1)
        shapes = [(size, *shape[1:]) for shape in self.shapes]
        helper._session.locked(lambda _: self.resize_helper(helper, size, shapes))
        steps = [_step_of(memory, self.real) for memory in runner._results]

        def invoke(group: list[Column]) -> list[NDArray[Any]]:
            count = len(group[0].samples)
            sources = tuple(column.invoke_input(0, count, self.real) for column in group)
            if count == 1:
                return runner._run_locked(sources, self.real)
            run = partial(helper._run_locked, sources, self.real, count)
            results = helper._session.locked(lambda _: run())
            _check_shapes(helper, results, shapes)
            return results

        # If a row fails, the batch will fail on it too, and those before it must still be right.
        for group in trial_groups(self.columns, size):
            try:
                verdict = compare(group, invoke, steps)
            except TFLiteError:
                self.session.should_stop()
                continue
            if verdict.is_lasting:
                known[key] = verdict.keeps_rows_apart
            return verdict.keeps_rows_apart
        return False

    def apart_from_targets(self, column: Column) -> Column:
        """Copy samples that a result could overwrite before they are read. In place is fine."""
        samples = column.samples
        for target in self.targets:
            if np.may_share_memory(samples, target) and not _rows_coincide(samples, target):
                return column._replace(samples=samples.copy())
        return column

    def run(self, workers: int) -> None:
        self.workers = max(1, min(workers, -(-(self.count - self.taken) // self.group)))
        # With batch_size every worker is a helper, so that the caller's handles and views last.
        runners = [self.runner] if self.group == 1 else []
        runners += self.helpers(self.workers - len(runners), first=int(self.restarts))
        self.threads.run(
            [partial(self.work_apart, runner) for runner in runners[1:]],
            partial(self.lead, runners[0]),
            self.session.abandon_loop,
        )
        if self.failures:
            raise self.failures.pop(0)
        self.report()

    def helpers(self, count: int, first: int = 0) -> list[Runner]:
        """Runners like the caller's, on sessions that are kept for the next batch."""
        builder, kept = self.session.builder, self.session.helpers
        while len(kept) < first + count:
            kept.append(Session(builder.for_helper()))
        return [self.runner._on_session(session) for session in kept[first : first + count]]

    def lead(self, runner: Runner) -> None:
        """Do the calling thread's share, and report until the other workers end."""
        if runner is self.runner:
            self.work(runner, reports=True)
        else:
            runner._session.locked(lambda _: self.work(runner, reports=True))
        while not self.threads.wait(_CHUNK_SECONDS):
            self.report()
        self.session.check_not_forked()

    def work_apart(self, runner: Runner) -> None:
        self.session.worker_threads.add(threading.get_ident())
        try:
            runner._session.locked(lambda _: self.work(runner, reports=False))
        except BaseException as error:
            self.failures.append(error)
            self.session.abandon_loop()
        finally:
            self.session.worker_threads.discard(threading.get_ident())

    def work(self, runner: Runner, reports: bool) -> None:
        row_bytes = sum(array[:1].size * 8 for array in self.arrays())
        most = max(1, _CHUNK_BYTES // max(1, row_bytes * self.group))
        invokes = min(most, 4)
        if self.restarts and runner is not self.runner:
            runner._session.take_shapes(self.callers_shapes)
        while span := self.threads.locked(self.take, invokes):
            began = time.perf_counter()
            self.run_span(runner, *span)
            self.session.check_not_forked()
            if self.session.should_stop():
                return
            elapsed = max(time.perf_counter() - began, 1e-6)
            invokes = max(1, min(most, int(invokes * _CHUNK_SECONDS / elapsed)))
            self.threads.locked(self.count_done, *span)
            if reports:
                self.report()

    def arrays(self) -> list[NDArray[Any]]:
        return [column.samples for column in self.columns] + self.targets

    def take(self, invokes: int) -> tuple[int, int] | None:
        """Take whole groups, or else the short last one."""
        start, groups = self.taken, (self.count - self.taken) // self.group
        if self.workers > 1:
            # Smaller shares near the end let the workers finish together.
            invokes = min(invokes, -(-groups // (2 * self.workers)))
        self.taken = start + min(invokes, groups) * self.group if groups else self.count
        return (start, self.taken) if self.taken > start else None

    def count_done(self, start: int, stop: int) -> None:
        self.done += stop - start

    def report(self) -> None:
        if self.progress is not None and self.done > self.reported:
            self.reported = self.done
            self.progress(self.reported)
            self.session.check_not_forked()

    def run_span(self, runner: Runner, start: int, stop: int) -> None:
        group = min(self.group, stop - start)
        shapes = self.shapes if group == 1 else [(group, *shape[1:]) for shape in self.shapes]
        if runner is not self.runner:
            self.resize_helper(runner, group, shapes)
        restarts_each_row = self.restarts and runner._graph.writes_state
        if self.restarts and not restarts_each_row:
            self.restart(runner)
        if restarts_each_row or not batch_loop.has_native_loop(runner, self.real):
            for row in range(start, stop, group):
                if self.session.should_stop():
                    return
                self.store(self.run_one(runner, row, row + group, shapes), row, row + group)
            return

        sources = tuple(column.rows(start, stop, self.real) for column in self.columns)
        wanted = [target[start:stop] for target in self.targets]
        filled = [
            part
            if part.flags.c_contiguous and part.dtype.isnative
            else np.empty(part.shape, part.dtype.newbyteorder("="))
            for part in wanted
        ]
        loop = batch_loop.RowLoop(runner, self.session, self.real, shapes, group)
        try:
            loop.run(sources, filled, (stop - start) // group)
        except TFLiteError as error:
            _name_rows(error, start + loop.done * group, group)
            raise
        finally:
            for part, values in zip(wanted, filled, strict=True):
                if values is not part:
                    part[: loop.done * group] = values[: loop.done * group]

    def restart(self, runner: Runner) -> None:
        runner._session.start_from(runner._graph, self.start)

    def resize_helper(self, runner: Runner, group: int, shapes: list[tuple[int, ...]]) -> None:
        wanted = dict(self.runner._graph.resized)
        for column in self.columns:
            wanted[column.memory.index] = column.shape if group == 1 else (group, *column.shape[1:])
        try:
            runner._session.resize(runner._graph, wanted, "a batch", False)
        except ShapeError as error:
            raise _unscaled(str(error)) from error
        for memory, shape in zip(runner._results, shapes, strict=True):
            if runner._graph.is_static and memory.shape != shape:
                raise _unscaled(f"{memory.label} has shape {memory.shape} for {group} samples")

    def run_one(
        self, runner: Runner, start: int, stop: int, shapes: list[tuple[int, ...]] | None = None
    ) -> list[NDArray[Any]]:
        """Do one invoke with the GIL in hand, for what the native loop cannot do."""
        try:
            sources = tuple(column.invoke_input(start, stop, self.real) for column in self.columns)
            if self.restarts:
                self.restart(runner)
            results = runner._run_locked(sources, self.real, stop - start)
            _check_shapes(runner, results, shapes or [])
        except TFLiteError as error:
            _name_rows(error, start, stop - start)
            raise
        return results

    def store(self, results: list[NDArray[Any]], start: int, stop: int) -> None:
        for target, result in zip(self.targets, results, strict=True):
            target[start:stop] = result.reshape(stop - start, *target.shape[1:])


def _check_shapes(
    runner: Runner, results: list[NDArray[Any]], shapes: list[tuple[int, ...]]
) -> None:
    for memory, result, shape in zip(runner._results, results, shapes, strict=False):
        if result.shape != shape:
            raise batch_loop.shape_mismatch(memory, result.shape, shape)


def _step_of(memory: TensorMemory, real: bool) -> float:
    """How far one step of its quantization moves a result, or 0 if it has none."""
    if memory.quantization is None:
        return 0
    return float(np.max(memory.quantization.scale)) if real and memory.decodes_reals else 1


def _rows_coincide(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return (
        first.flags.c_contiguous
        and second.flags.c_contiguous
        and first.nbytes == second.nbytes
        and first.__array_interface__["data"][0] == second.__array_interface__["data"][0]
    )


def _unscaled(reason: str) -> ShapeError:
    return ShapeError(f"the model does not scale with batch_size, so leave it out: {reason}")


def _name_rows(error: TFLiteError, row: int, count: int) -> None:
    if isinstance(error, RangeError):
        # Rows are screened as they are stored, so that a batch is read only once.
        changed = "Other rows may have run, and the inputs and out may have changed."
        error.args = (f"row {row + error._row}: {error} {changed}",)
        return
    where = f"row {row}" if count == 1 else f"rows {row} to {row + count - 1}"
    error.args = (f"{where}: {error}",)
