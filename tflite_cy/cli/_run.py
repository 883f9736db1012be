"""`tflite-cy run`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_cy import Interpreter
from tflite_cy._describe import (
    describe_entry_point,
    open_model,
)

from ._failures import CommandError, SetupError, explain
from ._feeding import Feeder, sample_count
from ._files import Job, find_jobs
from ._loading import (
    choose_signature,
    interpreter_options,
    open_library,
    runner_for,
    tensor_metadata,
)
from ._ranking import Ranker
from ._saving import Saver, stacked
from ._summary import summarize, summary_row
from ._terminal import Bar, Terminal, counted
from ._timeline import Timeline

Sample = list[NDArray[Any]]
Ranking = list[dict[str, Any]]
Summary = dict[str, Any]


class Outcome(NamedTuple):
    """What a job gave.

    Attributes
    ----------
    samples : list
        The outputs for each sample. Of a sound that is not being saved, only the first window's.
    timelines : list of Timeline
        For a sound: each output over all its windows.
    drops_unit_axis : list of bool
        For each output, whether a leading axis of 1 is left out of a stack's rows.
    """

    name: str
    length: int
    is_stack: bool
    samples: list[Sample]
    timelines: list[Timeline]
    drops_unit_axis: list[bool]


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    library = open_library(arguments)
    model = open_model(arguments.model, library)
    options = interpreter_options(model, library, arguments)
    with Interpreter(model, num_threads=arguments.threads, **options) as interpreter:
        return _Run(interpreter, arguments, terminal).execute()


class _Run:
    def __init__(self, interpreter: Interpreter, arguments: Namespace, terminal: Terminal) -> None:
        self.interpreter, self.arguments, self.terminal = interpreter, arguments, terminal
        key = choose_signature(interpreter.model, arguments.signature, terminal)
        self.runner = runner = runner_for(interpreter, key)
        self.entry = entry = describe_entry_point(interpreter.model, key)
        metadata = tensor_metadata(interpreter.model, entry, terminal)
        self.feeder = Feeder(entry, runner, metadata, arguments, terminal)
        self.ranker = Ranker(interpreter.model, entry, metadata, arguments, terminal)
        self.names = runner.outputs.names

    def execute(self) -> bool:
        arguments, terminal = self.arguments, self.terminal
        jobs = find_jobs(arguments.inputs, self.entry.argument_names, terminal)
        saver = None
        if arguments.output is not None:
            sources = [arguments.model, arguments.labels or arguments.model]
            sources += [path for job in jobs for path in job.paths]
            saver = Saver(arguments.output, self.names, sources)
            terminal.outlives_reader = True

        kept: list[Outcome] = []
        results: list[dict[str, Any]] = []
        errors: list[dict[str, str]] = []
        for outcome in self.outcomes(jobs, errors):
            if saver:
                kept.append(outcome)
                self.check_stackable(kept[0].samples[0], outcome)
            if arguments.json:
                results += self.results(outcome)
            else:
                self.show(outcome)

        if saver and kept:
            has_folder = any(map(os.path.isdir, arguments.inputs))
            self.save(saver, kept, is_single=len(jobs) == 1 and not has_folder)
        if errors and len(jobs) > 1:
            left_out = f", and {arguments.output} has no rows for them" if saver and kept else ""
            terminal.error(f"{len(errors):,} of {len(jobs):,} files failed{left_out}")
        if arguments.json:
            terminal.json({"results": results, "errors": errors, "notes": terminal.notes})
        return not errors

    def outcomes(self, jobs: list[Job], errors: list[dict[str, str]]) -> Iterator[Outcome]:
        with self.terminal.progress("Running") as progress:
            for done, job in enumerate(jobs):
                try:
                    outcome = self.run(
                        job, lambda part, done=done: progress((done + part) / len(jobs))
                    )
                except SetupError:
                    raise
                except Exception as error:
                    message = explain(error, subject=job.name)
                    errors.append({"file": job.name, "message": message})
                    self.terminal.error(f"{job.name}: {message}")
                else:
                    yield outcome

    def run(self, job: Job, progress: Callable[..., None]) -> Outcome:
        feeds = self.feeder.load(job)
        count = sample_count(feeds)
        sound = next((feed for feed in feeds if feed.last_weight), None)
        last_weight = sound.last_weight if sound and sound.length == count else None
        is_stateful = self.interpreter.model.is_stateful
        if is_stateful and count > 1 and not self.arguments.independent:
            self.terminal.note(
                "the model's state carries over from sample to sample within a file. "
                "--independent resets it for each"
            )
        scaling = {}
        if any(feed.scaled.mean is not None for feed in feeds):
            scaling["mean"] = {at: feed.scaled.mean for at, feed in enumerate(feeds)}
            scaling["std"] = {at: feed.scaled.std for at, feed in enumerate(feeds)}

        samples: list[Sample] = []
        timelines: list[Timeline] = []
        streams = [feed.samples() for feed in feeds]
        for row in range(count):
            if is_stateful and (row == 0 or self.arguments.independent):
                self.interpreter.reset()
            result = self.runner.predict(*[next(stream) for stream in streams], **scaling)
            sample = [result] if len(self.names) == 1 else list(result)
            if not last_weight or row == 0 or self.arguments.output is not None:
                samples.append(sample)
            if last_weight:
                timelines = timelines or [Timeline(values) for values in sample]
                for timeline, values in zip(timelines, sample, strict=True):
                    timeline.add(values, last_weight if row == count - 1 else 1)
            progress((row + 1) / count)
        # Where the data sets a leading axis, a length of 1 is chance and must be kept.
        is_static = self.runner.is_static
        drops = [is_static or port.shape_signature[:1] != (-1,) for port in self.entry.outputs]
        is_stack = any(feed.is_stack for feed in feeds)
        return Outcome(job.name, count, is_stack, samples, timelines, drops)

    def summarized(self, sample: Sample) -> list[Summary]:
        return [summarize(name, values) for name, values in zip(self.names, sample, strict=True)]

    def overall(self, outcome: Outcome) -> list[Summary]:
        if not (outcome.timelines and outcome.is_stack):
            return self.summarized(_whole(outcome))
        each = zip(outcome.timelines, self.names, outcome.drops_unit_axis, strict=True)
        return [timeline.summary(name, drops) for timeline, name, drops in each]

    def rankings(self, outcome: Outcome) -> list[list[Ranking | None]]:
        """One for each sample, but one for all the windows of a sound."""
        if outcome.timelines:
            return [self.ranker.rank([timeline.scores() for timeline in outcome.timelines])]
        return [self.ranker.rank(sample) for sample in outcome.samples]

    def results(self, outcome: Outcome) -> Iterator[dict[str, Any]]:
        has_rows = outcome.is_stack and not outcome.timelines
        rows = map(self.summarized, outcome.samples) if has_rows else [self.overall(outcome)]
        for row, (summaries, tops) in enumerate(zip(rows, self.rankings(outcome), strict=True)):
            outputs = [summary | {"top": top} for summary, top in zip(summaries, tops, strict=True)]
            yield {"file": outcome.name, "sample": row if has_rows else None, "outputs": outputs}

    def show(self, outcome: Outcome) -> None:
        terminal, rankings = self.terminal, self.rankings(outcome)
        noun = "window" if outcome.timelines else "sample"
        detail = counted(outcome.length, noun) if outcome.is_stack else ""
        terminal.heading(outcome.name or self.arguments.model, detail)
        summaries = []
        for position, summary in enumerate(self.overall(outcome)):
            tops = [ranking[position] for ranking in rankings]
            if None in tops:
                summaries.append(summary_row(summary))
                continue
            if len(self.names) > 1 and not self.ranker.is_detector:
                terminal.lines([f"{summary['name']}:"])
            if len(tops) == 1:
                terminal.table(_ranking_rows(tops[0] or [], not self.arguments.top), right=[1])
            else:
                terminal.lines(_ranking_lines(tops, self.arguments.top or 1))
        if summaries and not self.ranker.is_detector:
            terminal.table(summaries)

    def check_stackable(self, first: Sample, outcome: Outcome) -> None:
        for sample in outcome.samples:
            for name, wanted, values in zip(self.names, first, sample, strict=True):
                if values.shape != wanted.shape:
                    raise CommandError(
                        f"cannot save one array: output {name!r} is {list(wanted.shape)} for the "
                        f"first sample and {list(values.shape)} in {outcome.name}. Run them apart."
                    )

    def save(self, saver: Saver, kept: list[Outcome], is_single: bool) -> None:
        samples = [sample for outcome in kept for sample in outcome.samples]
        outputs = _whole(kept[0]) if is_single else _joined(samples, kept[0].drops_unit_axis)
        saver.save(outputs, [outcome.name for outcome in kept for _ in outcome.samples])
        if not self.arguments.json:
            shapes = ", ".join(str(list(values.shape)) for values in outputs)
            self.terminal.heading(f"Saved {self.arguments.output}", shapes)


def _joined(samples: list[Sample], drops_unit_axis: list[bool]) -> Sample:
    """Each output over all the samples: stacked, or flat if its shape varies."""
    outputs = []
    for column, drops in zip(zip(*samples, strict=True), drops_unit_axis, strict=True):
        rows = stacked(column, drops)
        outputs.append(np.concatenate(column, axis=None) if rows is None else rows)
    return outputs


def _whole(outcome: Outcome) -> Sample:
    samples = outcome.samples
    return _joined(samples, outcome.drops_unit_axis) if outcome.is_stack else samples[0]


def _label(entry: dict[str, Any]) -> str:
    return str(entry["label"] or f"class {entry['index']}")


def _ranking_rows(top: Ranking, drops_zeros: bool) -> list[list[str | Bar]]:
    are_fractions = all(0 <= entry["score"] <= 1 for entry in top)
    if are_fractions and drops_zeros:
        # A quantized model gives most classes exactly 0, and their order means nothing.
        top = top[:1] + [entry for entry in top[1:] if entry["score"]]
    return [
        [
            _label(entry),
            f"{entry['score']:.3f}",
            Bar(entry["score"]) if are_fractions else "",
            "box " + " ".join(f"{edge:.2f}" for edge in entry["box"]) if "box" in entry else "",
        ]
        for entry in top
    ]


def _ranking_lines(tops: list[Ranking | None], count: int) -> Iterator[str]:
    width = len(str(len(tops) - 1))
    for row, top in enumerate(tops):
        best = (f"{_label(entry)}  {entry['score']:.3f}" for entry in (top or [])[:count])
        yield f"{row:>{width}}  {'  |  '.join(best)}"
