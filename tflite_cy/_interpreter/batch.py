"""Plans a batch and shares its rows among workers. The row loop itself is in `batch_loop`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._runtime.thread_group import ThreadGroup
from tflite_cy._runtime.threads import MAX_THREADS, checked_count
from tflite_cy._session.session import Session
from tflite_cy.errors import RangeError, ShapeError, TFLiteError

from . import batch_loop
from .batch_inputs import Column, columns_for, with_shape
from .runner import Runner

if TYPE_CHECKING:
    from numpy.typing import NDArray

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
            "independent=True if each sample should start from a reset."
        )
    columns = columns_for(runner, values, real, mean, std)
    given, targets = (None, None) if out is None else runner._targets_for(out, real)

    def run_locked(session: Session) -> list[NDArray[Any]]:
        session.begin_loop()
        batch = _Batch(runner, [with_shape(column) for column in columns], real, progress)
        batch.resets = independent and session.is_stateful
        if real and session.is_stateful:
            batch.check_all_rows()
        batch.prepare(targets, group)
        batch.run(workers)
        return batch.targets

    filled = session.locked(run_locked)
    return runner._packaged(given or filled)


class _Batch:
    """One batch call. The calling thread holds the runner's lock throughout."""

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
        self.resets = False
        self.group = self.workers = 1
        self.shapes: list[tuple[int, ...]] = []
        self.targets: list[NDArray[Any]] = []
        self.taken = self.done = self.reported = 0
        self.threads = ThreadGroup("tflite_cy batch")
        self.failures: list[BaseException] = []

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
        if self.resets:
            # Always, since a view or a bound tensor can change fed state unnoticed.
            self.session.reset()
        self.session.resize_for_run(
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
        self.group = max(1, min(group, self.count - self.taken))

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
        runners += self.helpers(self.workers - len(runners))
        self.threads.run(
            [partial(self.work_apart, runner) for runner in runners[1:]],
            partial(self.lead, runners[0]),
            self.session.abandon_loop,
        )
        if self.failures:
            raise self.failures.pop(0)
        self.report()

    def helpers(self, count: int) -> list[Runner]:
        """Runners like the caller's, on sessions that are kept for the next batch."""
        builder, kept = self.session.builder, self.session.helpers
        while len(kept) < count:
            kept.append(Session(builder.for_helper()))
        return [self.runner._on_session(session) for session in kept[:count]]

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
        if self.resets or not batch_loop.has_native_loop(runner, self.real):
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

    def resize_helper(self, runner: Runner, group: int, shapes: list[tuple[int, ...]]) -> None:
        wanted = dict(self.runner._graph.resized)
        for column in self.columns:
            wanted[column.memory.index] = column.shape if group == 1 else (group, *column.shape[1:])
        try:
            runner._session.resize(runner._graph, wanted, "a batch")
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
            if self.resets:
                runner._session.reset_if_used()
            results = runner._run_locked(sources, self.real, stop - start)
            for memory, result, shape in zip(runner._results, results, shapes or (), strict=False):
                if result.shape != shape:
                    raise batch_loop.shape_mismatch(memory, result.shape, shape)
        except TFLiteError as error:
            _name_rows(error, start, stop - start)
            raise
        return results

    def store(self, results: list[NDArray[Any]], start: int, stop: int) -> None:
        for target, result in zip(self.targets, results, strict=True):
            target[start:stop] = result.reshape(stop - start, *target.shape[1:])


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
