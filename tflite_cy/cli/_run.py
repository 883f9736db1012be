"""`tflite-cy run`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Iterator

from tflite_cy import Interpreter
from tflite_cy._describe import describe_entry_point, open_model

from ._array_output import ArrayWriter
from ._csv_output import CsvWriter
from ._failures import CommandError, SetupError, UsageError, explain
from ._feeding import Feed, Feeder, sample_count
from ._files import Job, find_jobs
from ._loading import (
    choose_signature,
    interpreter_options,
    open_library,
    runner_for,
    tensor_metadata,
)
from ._ranking import Ranker
from ._results import Outcome, Rankings, Record, Results, Sample
from ._saving import Target, Writer
from ._showing import length_text, show_outcome, window_line
from ._sound import Windows
from ._terminal import Terminal, counted
from ._totals import Totals


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    library = open_library(arguments)
    model = open_model(arguments.model, arguments.member, library)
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
        self.names = runner.outputs.names
        ranker = Ranker(interpreter.model, entry, metadata, arguments, terminal)
        self.results = Results(self.names, ranker)

    def execute(self) -> bool:
        arguments, terminal = self.arguments, self.terminal
        jobs = find_jobs(arguments.inputs, self.entry.argument_names, terminal)
        target = writer = None
        if arguments.output is not None:
            sources = [arguments.model, arguments.labels or arguments.model]
            sources += [path for job in jobs for path in job.paths]
            target = Target(arguments.output, sources)
            writer = self.writer(target, jobs)
            terminal.outlives_reader = True

        results: list[Record] = []
        errors: list[dict[str, str]] = []
        for outcome in self.outcomes(jobs, errors):
            # Labels that do not fit end the command here, before anything is shown.
            rankings = self.results.rankings(outcome)
            if writer:
                writer.add(outcome, rankings)
            if arguments.json:
                results += self.results.records(outcome, rankings)
            else:
                self.show(outcome, rankings)

        saves = target is not None and len(errors) < len(jobs)
        if target and writer and saves:
            detail = target.save(writer)
            if not arguments.json:
                terminal.heading(f"Saved {arguments.output}", detail)
        if errors and len(jobs) > 1:
            left_out = f", and {arguments.output} has no rows for them" if saves else ""
            terminal.error(f"{len(errors):,} of {len(jobs):,} files failed{left_out}")
        if arguments.json:
            terminal.json({"results": results, "errors": errors, "notes": terminal.notes})
        return not errors

    def writer(self, target: Target, jobs: list[Job]) -> Writer:
        arguments, count = self.arguments, len(self.names)
        if target.format == "csv":
            return CsvWriter(self.results, arguments.top, arguments.timeline)
        if target.format == "png":
            from ._png_output import PngWriter

            return PngWriter(jobs, self.runner, self.results.ranker, arguments.top, self.terminal)
        if target.format == "npy" and count != 1:
            raise UsageError(
                f"-o {arguments.output}: the model has {count} outputs, so save a .npz"
            )
        is_single = len(jobs) == 1 and not any(map(os.path.isdir, arguments.inputs))
        return ArrayWriter(self.names, target.format == "npz", is_single)

    def outcomes(self, jobs: list[Job], errors: list[dict[str, str]]) -> Iterator[Outcome]:
        with self.terminal.progress("Running") as progress:
            for done, job in enumerate(jobs):
                try:
                    outcome = self.run(
                        job, lambda part, done=done: progress((done + part) / len(jobs))
                    )
                except (SetupError, BrokenPipeError):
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
        windows = self.windows(feeds, count)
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
        totals: list[Totals] = []
        timeline: list[Record] = []
        streams = [feed.samples() for feed in feeds]
        for row in range(count):
            if is_stateful and (row == 0 or self.arguments.independent):
                self.interpreter.reset()
            result = self.runner.predict(*[next(stream) for stream in streams], **scaling)
            sample = [result] if len(self.names) == 1 else list(result)
            if not windows or row == 0 or self.arguments.output is not None:
                samples.append(sample)
            if windows:
                totals = totals or [Totals(values) for values in sample]
                for each, values in zip(totals, sample, strict=True):
                    each.add(values, windows.weight(row))
                if self.arguments.timeline:
                    record = self.results.window_record(windows, row, sample)
                    if self.arguments.json:
                        timeline.append(record)
                    else:
                        self.show_window(job, windows, row, record)
            progress((row + 1) / count)
        # Where the data sets a leading axis, a length of 1 is chance and must be kept.
        is_static = self.runner.is_static
        drops = [is_static or port.shape_signature[:1] != (-1,) for port in self.entry.outputs]
        is_stack = any(feed.is_stack for feed in feeds)
        return Outcome(job.name, count, is_stack, samples, windows, totals, timeline, drops)

    def windows(self, feeds: list[Feed], count: int) -> Windows | None:
        """Give a sound's windows, if they are the samples, and check the flags that need them."""
        arguments = self.arguments
        found = (feed.windows for feed in feeds if feed.windows and feed.length == count)
        windows = next(found, None)
        if windows is None and (arguments.timeline or arguments.hop):
            raise CommandError("--timeline and --hop are for a sound, and need a WAV file")
        carries_state = self.interpreter.model.is_stateful and not arguments.independent
        if windows and windows.hop != windows.size and count > 1 and carries_state:
            raise SetupError(
                "the model keeps state, so it must hear each moment once: its --hop is "
                f"{windows.size / windows.rate:.9g}. For another, give --independent."
            )
        return windows

    def show_window(self, job: Job, windows: Windows, index: int, record: Record) -> None:
        """Print it at once, so that a long sound's timeline takes no memory."""
        if index == 0:
            self.terminal.heading(job.name, counted(windows.total, "window"))
        self.terminal.lines([window_line(record, windows, self.arguments.top)])

    def show(self, outcome: Outcome, rankings: Rankings) -> None:
        detail = "overall" if self.arguments.timeline else length_text(outcome)
        self.terminal.heading(outcome.name or self.arguments.model, detail)
        show_outcome(outcome, rankings, self.results, self.arguments.top, self.terminal)
