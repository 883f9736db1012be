"""`tflite-cy run`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Iterator

from tflite_cy import Interpreter
from tflite_cy.inspection import entry_point
from tflite_cy.video import read_video

from ._array_output import ArrayWriter
from ._batch_axis import BatchAxis
from ._csv_output import CsvWriter
from ._failures import CommandError, SetupError, UsageError, explain
from ._feed import Feed, sample_count
from ._feeding import Feeder
from ._files import Job, find_jobs
from ._loading import (
    choose_signature,
    interpreter_options,
    open_library,
    open_model,
    runner_for,
)
from ._png_output import PngWriter
from ._predicting import Predictor, predict_sample
from ._ranking import Ranker, Rankings
from ._results import Outcome, Record, Results
from ._samples import Sample, Samples
from ._saving import Target, Writer
from ._showing import frame_line, length_text, show_outcome, window_line
from ._sound import Windows
from ._terminal import Terminal, counted
from ._totals import Totals

_NO_SOUND = "--timeline and --hop are for a sound, and need a WAV file"


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    library = open_library(arguments)
    model = open_model(arguments, library)
    options = interpreter_options(model, library, arguments)
    with Interpreter(model, num_threads=arguments.threads, **options) as interpreter:
        return _Run(interpreter, arguments, terminal).execute()


class _Run:
    def __init__(self, interpreter: Interpreter, arguments: Namespace, terminal: Terminal) -> None:
        self.interpreter, self.arguments, self.terminal = interpreter, arguments, terminal
        key = choose_signature(interpreter.model, arguments.signature, terminal)
        self.runner = runner_for(interpreter, key)
        self.entry = entry = entry_point(interpreter.model, key)
        self.batch_axis = BatchAxis(interpreter, key, entry)
        ranker = Ranker(self.runner, arguments, terminal)
        self.feeder = Feeder(entry, self.batch_axis, ranker.analyzer, arguments, terminal)
        self.names = self.runner.outputs.names
        self.results = Results(self.names, ranker)
        # Whether -o saves a row for each of several files.
        self.joins_files = False

    def execute(self) -> bool:
        arguments, terminal = self.arguments, self.terminal
        jobs = find_jobs(arguments.inputs, self.entry.arguments, terminal)
        target = writer = None
        if arguments.output is not None:
            sources = [arguments.model, arguments.labels or arguments.model]
            sources += [path for job in jobs for path in job.paths]
            target = Target(arguments.output, sources)
            writer = self.writer(target, jobs)
            terminal.outlives_reader = True

        results: list[Record] = []
        errors: list[dict[str, str]] = []
        for outcome in self.outcomes(jobs, writer, errors):
            # Labels that do not fit end the command here, before anything is shown.
            rankings = self.results.rankings(outcome)
            if writer:
                writer.add(outcome, rankings)
            if arguments.json:
                results += self.results.records(outcome, rankings)
            elif not outcome.moment:
                self.show(outcome, rankings)
            else:
                self.show_frame(outcome, rankings)
        failed = {error["file"] for error in errors}
        results = [record for record in results if record["file"] not in failed]

        consequence = ""
        if target and writer and len(errors) < len(jobs):
            consequence = self.save(target, writer, has_gaps=bool(errors))
        if errors and len(jobs) > 1:
            terminal.error(f"{len(errors):,} of {len(jobs):,} files failed{consequence}")
        if arguments.json:
            terminal.json({"results": results, "errors": errors, "notes": terminal.notes})
        return not errors

    def save(self, target: Target, writer: Writer, has_gaps: bool) -> str:
        """Give what it means for the saved file that some inputs failed."""
        name = self.arguments.output
        if has_gaps and target.format == "npy":
            return (
                f", so {name} was not written: its rows would sit against the wrong files. "
                "Save a .npz or a .csv, which name the file of each row."
            )
        detail = target.save(writer)
        if not self.arguments.json:
            self.terminal.heading(f"Saved {name}", detail)
        return f", and {name} has no rows for them"

    def writer(self, target: Target, jobs: list[Job]) -> Writer:
        arguments, count = self.arguments, len(self.names)
        if target.format == "csv":
            return CsvWriter(self.results, arguments.top, arguments.timeline, target.folder)
        if target.format == "png":
            ports, ranker = self.entry.arguments, self.results.ranker
            return PngWriter(jobs, ports, ranker, arguments.top, self.terminal)
        if target.format == "npy" and count != 1:
            raise UsageError(
                f"-o {arguments.output}: the model has {count} outputs, so save a .npz"
            )
        self.joins_files = (
            len(jobs) > 1 or jobs[0].is_video or any(map(os.path.isdir, arguments.inputs))
        )
        return ArrayWriter(self.names, target.format == "npz", not self.joins_files)

    def outcomes(
        self, jobs: list[Job], writer: Writer | None, errors: list[dict[str, str]]
    ) -> Iterator[Outcome]:
        """Give one for each job that runs, or for each frame of a video."""
        with self.terminal.progress("Running") as progress:
            for done, job in enumerate(jobs):

                def report(part: float, done: int = done) -> None:
                    progress((done + part) / len(jobs))

                if writer:
                    writer.begin_file()
                try:
                    is_video = len(self.entry.arguments) == 1 and job.is_video
                    yield from self.run_video(job, report) if is_video else [self.run(job, report)]
                except (SetupError, BrokenPipeError):
                    raise
                except Exception as error:
                    message = explain(error, subject=job.name)
                    errors.append({"file": job.name, "message": message})
                    self.terminal.error(f"{job.name}: {message}")
                    if writer:
                        writer.undo_file()
                else:
                    if writer:
                        writer.end_file(job.name)

    def run_video(self, job: Job, progress: Callable[[float], None]) -> Iterator[Outcome]:
        if self.arguments.timeline or self.arguments.hop:
            raise CommandError(_NO_SOUND)
        for number, seconds, done, pixels in read_video(job.paths[0]):
            (feed,) = feeds = self.feeder.load_frame(pixels)
            if self.interpreter.model.is_stateful and (number == 0 or self.arguments.independent):
                self.interpreter.reset()
            samples = [predict_sample(self.runner, [next(feed.samples())], {})]
            drops = self.unit_axes_to_drop(feeds, self.joins_files)
            moment = {"frame": number, "time": round(seconds, 6)}
            yield Outcome(job.name, samples, drops, feed.frame, moment)
            progress(done)

    def run(self, job: Job, progress: Callable[[float], None]) -> Outcome:
        feeds = self.feeder.load(job)
        count = sample_count(feeds)
        windows = self.windows(feeds, count)
        is_stateful = self.interpreter.model.is_stateful
        if is_stateful and count > 1 and not self.arguments.independent:
            self.terminal.note(
                "the model's state carries over from sample to sample within a file. "
                "--independent resets it for each"
            )
        is_stack = any(feed.is_stack for feed in feeds)
        predictor = Predictor(
            self.interpreter, self.runner, feeds, self.arguments.independent, progress
        )
        totals: list[Totals] = []
        timeline: list[Record] = []
        if windows:
            samples, totals, timeline = self.run_windows(job, windows, predictor)
        else:
            samples = predictor.all_rows()
        drops = self.unit_axes_to_drop(feeds, is_stack or self.joins_files)
        frame = feeds[0].frame if feeds else None
        return Outcome(
            job.name, samples, drops, frame, {}, count, is_stack, windows, totals, timeline
        )

    def run_windows(
        self, job: Job, windows: Windows, predictor: Predictor
    ) -> tuple[Samples, list[Totals], list[Record]]:
        """Run a sound as it is read. Give the members of an `Outcome` that come of that."""
        samples: list[Sample] = []
        totals: list[Totals] = []
        timeline: list[Record] = []
        for row, sample in enumerate(predictor.one_by_one()):
            if row == 0 or self.arguments.output is not None:
                samples.append(sample)
            totals = totals or [Totals(values) for values in sample]
            for each, values in zip(totals, sample, strict=True):
                each.add(values, windows.weight(row))
            if self.arguments.timeline:
                record = self.results.window_record(windows, row, sample)
                if self.arguments.json:
                    timeline.append(record)
                else:
                    self.show_window(job, windows, row, record)
        return samples, totals, timeline

    def unit_axes_to_drop(self, feeds: list[Feed], makes_rows: bool) -> list[bool]:
        """Where the data sets a leading axis, a length of 1 is chance and must be kept."""
        is_static = self.runner.is_static
        drops = [is_static or port.shape_signature[:1] != (-1,) for port in self.entry.outputs]
        if makes_rows and not all(drops) and self.batch_axis.counts_samples(feeds):
            return [True] * len(drops)
        return drops

    def windows(self, feeds: list[Feed], count: int) -> Windows | None:
        """Give a sound's windows, if they are the samples, and check the flags that need them."""
        arguments = self.arguments
        found = (feed.windows for feed in feeds if feed.windows and feed.length == count)
        windows = next(found, None)
        if windows is None and (arguments.timeline or arguments.hop):
            raise CommandError(_NO_SOUND)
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

    def show_frame(self, outcome: Outcome, rankings: Rankings) -> None:
        """With -o, the file has the frames, and the progress bar has the screen."""
        if outcome.moment["frame"] == 0:
            self.terminal.heading(outcome.name)
        if self.arguments.output is None:
            records = self.results.records(outcome, rankings)
            self.terminal.lines(frame_line(record, self.arguments.top) for record in records)

    def show(self, outcome: Outcome, rankings: Rankings) -> None:
        detail = "overall" if self.arguments.timeline else length_text(outcome)
        self.terminal.heading(outcome.name or self.arguments.model, detail)
        show_outcome(outcome, rankings, self.results, self.arguments.top, self.terminal)
