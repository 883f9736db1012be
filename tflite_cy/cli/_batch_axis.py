"""Tells whether an input's free first axis counts samples. It may also be time, or a set's size."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy import Interpreter
from tflite_cy.errors import TFLiteError
from tflite_cy.inspection import EntryPoint, Port

from ._failures import CommandError
from ._feed import Feed, scaling_of
from ._loading import Runner, runner_for, try_to_prepare
from ._predicting import predict_sample
from ._samples import Sample
from ._scaling import Scaled

_ROWS_TRIED = 4
# Kernels may round otherwise for several rows than for one: by this share of an output's largest
# value, and by this many steps of a quantized one.
_TOLERANCE, _STEPS = 0.01, 2


class BatchAxis:
    def __init__(self, interpreter: Interpreter, key: str | None, entry: EntryPoint) -> None:
        self._interpreter, self._key, self._entry = interpreter, key, entry
        runner = runner_for(interpreter, key)
        self._is_declared = all(map(_starts_free, entry.outputs))
        # In a dynamic graph the data may set an output's first axis, as it does for WHERE.
        is_prepared = try_to_prepare(runner, entry)
        self._is_static = is_prepared and runner.is_static
        is_plain = self._is_static if is_prepared else entry.has_free_size
        self._is_certain = self._is_declared and is_plain
        # What trials have shown, by which inputs were joined in them.
        self._verdicts: dict[tuple[bool, ...], bool] = {}

    def split(self, feeds: list[Feed]) -> list[Feed]:
        """Make a stack of each array that fits its input whole, if its rows are samples."""
        pairs = list(zip(self._entry.arguments, feeds, strict=True))
        if any(self._may_split(*pair) and _is_vector(pair[0]) for pair in pairs):
            rows = [_rows(feed) if self._may_split(port, feed) else feed for port, feed in pairs]
            lengths = {feed.length for feed in rows} - {1}
            if len(lengths) == 1 and 0 not in lengths and self.counts_samples(rows):
                return rows
        chosen = [self._may_split(port, feed) and not _is_vector(port) for port, feed in pairs]
        if not any(chosen):
            return feeds
        rows = [_rows(feed) if splits else feed for feed, splits in zip(feeds, chosen, strict=True)]
        if all(feed.length for feed in rows):
            return rows if self._is_certain or self.counts_samples(rows) else feeds
        if self._is_declared:
            raise CommandError("the array holds no samples")
        return feeds

    def _may_split(self, port: Port, feed: Feed) -> bool:
        if feed.is_stack or feed.clips or not _starts_free(port) or _has_one_row(feed):
            return False
        if not _is_vector(port) or port.type_name == "string":
            return True
        # A few of a signal's values cannot show that a filter mixes them.
        return all(len(output.shape_signature) > 1 for output in self._entry.outputs)

    def drops_from_windows(self) -> list[bool]:
        """For each output of a sound's window, whether a leading axis of 1 is no mere chance."""
        takes_clips = any(_starts_free(p) and not _is_vector(p) for p in self._entry.arguments)
        drops_all = self._is_static or (self._is_declared and takes_clips)
        return [drops_all or not _starts_free(port) for port in self._entry.outputs]

    def counts_samples(self, feeds: list[Feed]) -> bool:
        """Whether these samples give the same outputs when they are joined along that axis."""
        ports = self._entry.arguments
        joins = tuple(
            _starts_free(port) and _has_one_row(feed)
            for port, feed in zip(ports, feeds, strict=True)
        )
        if any(joins) and joins not in self._verdicts:
            # On a clone, which leaves the state and the first call's time as they are.
            with self._interpreter.clone() as clone:
                verdict = self._try(runner_for(clone, self._key), feeds, joins)
            if verdict is not None:
                self._verdicts[joins] = verdict
        return self._verdicts.get(joins, False)

    def _try(self, runner: Runner, feeds: list[Feed], joins: Sequence[bool]) -> bool | None:
        """Run a few rows alone and together. Give None if none of them runs alone."""
        scaling = scaling_of(feeds)
        samples: list[Sample] = []
        alone: list[Sample] = []
        for place in np.linspace(0, 1, min(_ROWS_TRIED, max(feed.length for feed in feeds))):
            sample = [
                _row_at(feed, place if is_joined else 0)
                for feed, is_joined in zip(feeds, joins, strict=True)
            ]
            # The run itself reports a bad row.
            with suppress(TFLiteError):
                alone.append(predict_sample(runner, sample, scaling))
                # Frames cannot be joined, but what they left in the inputs can.
                taken = zip(self._entry.arguments, feeds, sample, strict=True)
                samples.append(
                    [
                        runner.inputs[self._entry.inputs.index(port)].read()
                        if feed.frame
                        else value
                        for port, feed, value in taken
                    ]
                )
        if not alone:
            return None
        if any(values.shape[:1] != (1,) for outputs in alone for values in outputs):
            return False
        if len(alone) == 1:
            samples, alone = samples * 2, alone * 2
        inputs = [
            np.concatenate(rows) if is_joined else rows[0]
            for rows, is_joined in zip(zip(*samples, strict=True), joins, strict=True)
        ]
        try:
            together = predict_sample(runner, inputs, scaling)
        except TFLiteError:
            return self._is_declared  # The graph takes only one row at a time.
        each = zip(self._entry.outputs, zip(*alone, strict=True), together, strict=True)
        return all(self._agree(*output) for output in each)

    def _agree(self, port: Port, rows: Sequence[NDArray[Any]], together: NDArray[Any]) -> bool:
        if {row.shape[1:] for row in rows} != {together.shape[1:]}:
            return False
        alone = np.concatenate(rows)
        if alone.shape != together.shape:
            return False
        if self._interpreter.model.is_stateful:
            return self._is_declared  # Its values differ from call to call.
        if alone.dtype.kind not in "fc":
            return np.array_equal(alone, together)
        slack = _TOLERANCE * float(abs(alone[np.isfinite(alone)]).max(initial=0))
        if port.quantization is not None:
            slack += _STEPS * float(np.max(port.quantization.scale))
        return np.allclose(alone, together, rtol=0, atol=slack, equal_nan=True)


def _starts_free(port: Port) -> bool:
    return port.shape_signature[:1] == (-1,)


def _is_vector(port: Port) -> bool:
    return len(port.shape_signature) == 1


def _has_one_row(feed: Feed) -> bool:
    return bool(feed.frame) or feed.scaled.values.shape[1:2] == (1,)


def _rows(feed: Feed) -> Feed:
    """Turn one sample of [N, ...] into N samples of [1, ...]."""
    whole, mean, std = feed.scaled
    return Feed(Scaled(whole.swapaxes(0, 1), mean, std), whole.shape[1], is_stack=True)


def _row_at(feed: Feed, place: float) -> Any:
    """`place` runs from 0 for the first sample to 1 for the last."""
    values = feed.scaled.values
    return feed.frame or values[round(place * (len(values) - 1)), ...]
