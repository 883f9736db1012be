"""`tflite-cy run`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from tflite_cy import Interpreter
from tflite_cy.inspection import entry_point
from tflite_cy.tasks import Window
from tflite_cy.video import read_video

from ._array_output import ArrayWriter
from ._batch_axis import BatchAxis
from ._csv_output import CsvWriter
from ._failures import CommandError, SetupError, SoundSetupError, UsageError, explain
from ._feed import Feed, sample_count
from ._feeding import Feeder
from ._files import Job, find_jobs
from ._hearing import Hearing
from ._loading import (
    choose_signature,
    interpreter_options,
    label_file,
    open_library,
    open_model,
    runner_for,
)
from ._png_output import PngWriter
from ._predicting import Predictor, predict_sample
from ._ranking import Ranker, Rankings
from ._results import Outcome, Record, Results
from ._saving import Target, Writer
from ._showing import frame_line, length_text, show_outcome
from ._sound import Sounds
from ._terminal import Terminal


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    library = open_library(arguments)
    model = open_model(arguments, library)
    options = interpreter_options(model, library, arguments) | {"num_threads": arguments.threads}
    with Interpreter(model, **options) as interpreter:
        run = _Run(interpreter, options, arguments, terminal)
        with run.sounds:
            return run.execute()


def _ends_the_run(error: Exception, jobs: list[Job]) -> bool:
    if isinstance(error, SoundSetupError):
        return all(job.kind == "sound" for job in jobs)
    return isinstance(error, SetupError | BrokenPipeError)


class _Run:
    def __init__(
        self,
        interpreter: Interpreter,
        options: dict[str, Any],
        arguments: Namespace,
        terminal: Terminal,
    ) -> None:
        self.interpreter, self.arguments, self.terminal = interpreter, arguments, terminal
        key = choose_signature(interpreter.model, arguments.signature, terminal)
        self.runner = runner_for(interpreter, key)
        self.entry = entry = entry_point(interpreter.model, key)
        self.batch_axis = BatchAxis(interpreter, key, entry)
        labels = label_file(arguments)
        ranker = Ranker(self.runner, labels(), arguments, terminal)
        self.sounds = sounds = Sounds(interpreter, key, options, labels, arguments, terminal)
        self.feeder = Feeder(entry, self.batch_axis, ranker.analyzer, sounds, arguments, terminal)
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
            return CsvWriter(self.results, arguments, target.folder)
        if target.format == "png":
            ports, ranker = self.entry.arguments, self.results.ranker
            return PngWriter(jobs, ports, ranker, arguments.top, self.terminal)
        if target.format == "npy" and count != 1:
            raise UsageError(
                f"-o {arguments.output}: the model has {count} outputs, so save a .npz"
            )
        self.joins_files = (
            len(jobs) > 1 or jobs[0].kind == "video" or any(map(os.path.isdir, arguments.inputs))
        )
        return ArrayWriter(self.names, target.format == "npz", not self.joins_files)

    def outcomes(
        self, jobs: list[Job], writer: Writer | None, errors: list[dict[str, str]]
    ) -> Iterator[Outcome]:
        """Give one for each job that runs, or for each frame of a video."""
        hearing = Hearing(self.results, writer, self.arguments, self.terminal)
        with self.terminal.progress("Running") as progress:
            for done, job in enumerate(jobs):

                def report(part: float, done: int = done) -> None:
                    progress((done + part) / len(jobs))

                if writer:
                    writer.begin_file()
                try:
                    kind = job.kind if len(self.entry.arguments) == 1 else None
                    if kind == "video":
                        yield from self.run_video(job, report)
                    else:
                        run = self.run_sound if kind == "sound" else self.run
                        yield run(job, hearing, report)
                except Exception as error:
                    if _ends_the_run(error, jobs):
                        raise
                    message = explain(error, subject=job.name)
                    errors.append({"file": job.name, "message": message})
                    self.terminal.error(f"{job.name}: {message}")
                    if writer:
                        writer.undo_file()
                else:
                    if writer:
                        writer.end_file(job.name)

    def run_video(self, job: Job, progress: Callable[[float], None]) -> Iterator[Outcome]:
        self.refuse_sound_flags()
        self.note_order(1)
        for number, seconds, done, pixels in read_video(job.paths[0]):
            (feed,) = feeds = self.feeder.load_frame(pixels)
            if self.interpreter.model.is_stateful and (number == 0 or self.arguments.independent):
                self.interpreter.reset()
            samples = [predict_sample(self.runner, [next(feed.samples())], {})]
            drops = self.unit_axes_to_drop(feeds, self.joins_files)
            moment = {"frame": number, "time": round(seconds, 6)}
            yield Outcome(job.name, samples, drops, feed.frame, moment)
            progress(done)

    def run_sound(self, job: Job, hearing: Hearing, progress: Callable[[float], None]) -> Outcome:
        """For a model that takes nothing else. The sound runs as it is read."""
        self.feeder.check_sound_scaling()
        with closing(self.sounds.classifier(0).timeline(job.paths[0])) as timeline:
            self.sounds.tell(timeline.notes)
            self.note_order(timeline.total, is_sound=True)

            def windows() -> Iterator[Window]:
                for window in timeline:
                    yield window
                    progress(timeline.done)

            drops = self.batch_axis.drops_from_windows()
            outcome = hearing.outcome(job.name, windows(), timeline.total, drops)
        self.sounds.tell()
        return outcome

    def run(self, job: Job, hearing: Hearing, progress: Callable[[float], None]) -> Outcome:
        arguments, feeds = self.arguments, self.feeder.load(job)
        count = sample_count(feeds)
        self.note_order(count)
        predictor = Predictor(
            self.interpreter, self.runner, feeds, arguments.independent, arguments.workers, progress
        )
        for position, feed in enumerate(feeds):
            if len(feed.clips) == count:
                decode = self.sounds.classifier(position).decode
                windows = map(decode, predictor.all_rows(), feed.clips)
                drops = self.batch_axis.drops_from_windows()
                return hearing.outcome(job.name, windows, count, drops)
        self.refuse_sound_flags()
        samples, is_stack = predictor.all_rows(), any(feed.is_stack for feed in feeds)
        drops = self.unit_axes_to_drop(feeds, is_stack or self.joins_files)
        frame = feeds[0].frame if feeds else None
        return Outcome(job.name, samples, drops, frame, {}, count, is_stack)

    def refuse_sound_flags(self) -> None:
        if self.arguments.timeline or self.arguments.hop or self.arguments.activation:
            raise CommandError(
                "--timeline, --hop and --activation are for a sound, and need a sound file"
            )

    def note_order(self, count: int | None, is_sound: bool = False) -> None:
        """Say what state and --workers mean for a file of `count` samples."""
        arguments = self.arguments
        is_in_order = self.interpreter.model.is_stateful and not arguments.independent
        if is_in_order and count != 1:
            self.terminal.note(
                "the model's state carries over from sample to sample within a file. "
                "--independent resets it for each"
            )
        if arguments.workers > 1 and (is_in_order or (count == 1 and not is_sound)):
            self.terminal.note(
                "--workers shares out only the windows of a sound or the rows of a stack, and "
                "only if no state carries over. --threads speeds up a single call"
            )

    def unit_axes_to_drop(self, feeds: list[Feed], makes_rows: bool) -> list[bool]:
        """Where the data sets a leading axis, a length of 1 is chance and must be kept."""
        is_static = self.runner.is_static
        drops = [is_static or port.shape_signature[:1] != (-1,) for port in self.entry.outputs]
        if makes_rows and not all(drops) and self.batch_axis.counts_samples(feeds):
            return [True] * len(drops)
        return drops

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
