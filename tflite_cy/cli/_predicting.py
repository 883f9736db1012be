"""Runs a job's samples: as one batch where that can be done, or else one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from tflite_cy import Interpreter
from tflite_cy.errors import ShapeError, TFLiteError

from ._feed import Feed, sample_count, scaling_of
from ._loading import Runner
from ._samples import Sample, Samples, Stack


def predict_sample(runner: Runner, sample: Sample, scaling: dict[str, Any]) -> Sample:
    return _listed(runner, runner.predict(*sample, **scaling))


def _listed(runner: Runner, result: Any) -> Sample:
    return [result] if len(runner.outputs) == 1 else list(result)


class Predictor:
    """Runs a job's samples from a reset. `progress` gets the fraction that is done."""

    def __init__(
        self,
        interpreter: Interpreter,
        runner: Runner,
        feeds: list[Feed],
        is_independent: bool,
        workers: int,
        progress: Callable[[float], None],
    ) -> None:
        self._interpreter, self._runner, self._feeds = interpreter, runner, feeds
        self._is_independent, self._progress = is_independent, progress
        self._is_stateful = interpreter.model.is_stateful
        self._workers = workers if is_independent or not self._is_stateful else 1
        self._count, self._done = sample_count(feeds), 0

    def all_rows(self) -> Samples:
        """In a stack, an error starts with its row's number."""
        if self._count == 1:
            return list(self.one_by_one())
        if any(feed.frame for feed in self._feeds):
            with self._naming_the_row():
                return list(self.one_by_one())
        try:
            return self._as_a_batch()
        except ShapeError:
            # A batch cannot hold outputs whose shape varies. Any other cause comes up again.
            with self._naming_the_row():
                return list(self.one_by_one())
        except TFLiteError:
            # The row by itself gives a message with no advice that is meant for a batch's caller.
            with self._naming_the_row():
                for _ in self.one_by_one(
                    0 if self._is_stateful or self._workers > 1 else self._done
                ):
                    pass
            raise

    def one_by_one(self, start: int = 0) -> Iterator[Sample]:
        streams = [islice(feed.samples(), start, None) for feed in self._feeds]
        scaling, self._done = scaling_of(self._feeds), start
        for row in range(start, self._count):
            if self._is_stateful and (row == 0 or self._is_independent):
                self._interpreter.reset()
            yield predict_sample(self._runner, [next(stream) for stream in streams], scaling)
            self._report(row + 1)

    def _as_a_batch(self) -> Stack:
        runner, count = self._runner, self._count
        stacks = [feed.scaled.values for feed in self._feeds]
        if self._workers > 1 or (self._is_stateful and self._is_independent):
            # Such a batch may run on other interpreters, and this one must show the shapes.
            next(self.one_by_one())
        if self._is_stateful:
            self._interpreter.reset()
        result = runner.predict_batch(
            *[np.broadcast_to(stack, (count, *stack.shape[1:])) for stack in stacks],
            workers=self._workers,
            independent=self._is_independent,
            progress=self._report,
            **scaling_of(self._feeds),
        )
        # A batch leaves out a leading axis of 1, which a sample's outputs have.
        each = zip(_listed(runner, result), runner.outputs, strict=True)
        return Stack([rows.reshape(count, *tensor.shape) for rows, tensor in each], count)

    def _report(self, done: int) -> None:
        self._done = done
        self._progress(done / self._count)

    @contextmanager
    def _naming_the_row(self) -> Iterator[None]:
        try:
            yield
        except TFLiteError as error:
            error.args = (f"row {self._done}: {error}",)
            raise
