"""`tflite-cy bench`."""

import re
import sys
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy import Frame, Interpreter, Model, tune
from tflite_cy.errors import AllocationError, InvokeError, ShapeError
from tflite_cy.inspection import (
    EntryPoint,
    Port,
    entry_point,
    made_up_inputs,
    profile_ops,
    time_calls,
)
from tflite_cy.tasks import Analyzer

from ._batch_axis import BatchAxis
from ._failures import CommandError, UsageError, explain
from ._feeding import Feeder
from ._files import find_jobs
from ._loading import (
    Runner,
    choose_signature,
    interpreter_options,
    open_library,
    open_model,
    runner_for,
    try_to_prepare,
)
from ._sound import Sounds
from ._terminal import Bar, Terminal, counted, size_text

Report = dict[str, Any]
Inputs = list[NDArray[Any]]
_PERCENTILES = (50, 90, 99)


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    library = open_library(arguments)
    # An untimed first read keeps imports, TensorFlow's above all, out of the load time.
    model = open_model(arguments, library)
    options = interpreter_options(model, library, arguments)
    key = choose_signature(model, arguments.signature, terminal)
    entry = entry_point(model, key)
    if arguments.tune and entry.subgraph:
        raise UsageError("--tune works only on the model's first graph")
    del model  # Or the timed one would share its bytes.

    began = perf_counter()
    model = open_model(arguments, library)
    with Interpreter(model, num_threads=arguments.threads, **options) as interpreter:
        runner = runner_for(interpreter, key)
        try_to_prepare(runner, entry)
        load = perf_counter() - began
        if arguments.inputs:
            inputs = _first_sample(interpreter, key, entry, arguments, terminal)
        else:
            inputs = _made_up(interpreter, key, entry, terminal)
        first_call, times = _time(runner, inputs, arguments, terminal)
    peak_memory = _peak_memory()

    report: Report = {
        "file": arguments.model,
        "member": arguments.member,
        "threads": arguments.threads,
        "input_shapes": [list(values.shape) for values in inputs],
        "load_seconds": load,
        "first_call_seconds": first_call,
        "calls": len(times),
        **{f"p{rank}_seconds": float(np.percentile(times, rank)) for rank in _PERCENTILES},
        "calls_per_second": len(times) / max(float(times.sum()), 1e-9),
        "peak_memory_bytes": peak_memory,
        "profile": None,
        "tuning": None,
        "notes": terminal.notes,
    }
    if not arguments.json:
        _show(report, terminal)
    if arguments.profile:
        with terminal.progress("Profiling") as progress:
            settings = options | {"num_threads": arguments.threads, "seconds": arguments.seconds}
            report["profile"] = profile_ops(
                model, inputs, signature=key, progress=progress, **settings
            )
        if not arguments.json:
            _show_profile(report["profile"], terminal)
    if arguments.tune:
        report["tuning"] = _tune(model, options, inputs, arguments.seconds)
        if not arguments.json:
            _show_tuning(report["tuning"], terminal)
    if arguments.json:
        terminal.json(report)
    return True


def _made_up(
    interpreter: Interpreter, key: str | None, entry: EntryPoint, terminal: Terminal
) -> Inputs:
    try:
        inputs = made_up_inputs(interpreter, key)
    except (AllocationError, ShapeError) as error:
        if not any(-1 in port.shape_signature for port in entry.arguments):
            raise
        raise CommandError(
            f"{explain(error)} An input's shape is free, so give an INPUT."
        ) from None
    pairs = zip(entry.arguments, inputs, strict=True)
    if any(made.shape != port.shape or -1 in port.shape_signature[1:] for port, made in pairs):
        timed = ", ".join(str(list(made.shape)) for made in inputs)
        terminal.note(f"an input's shape is free. Give an INPUT to time a real size, not {timed}")
    return inputs


def _first_sample(
    interpreter: Interpreter,
    key: str | None,
    entry: EntryPoint,
    arguments: Namespace,
    terminal: Terminal,
) -> Inputs:
    """One sample in the model's own types, so that no conversion is timed."""
    runner = runner_for(interpreter, key)
    ports = entry.arguments
    positions = [entry.inputs.index(port) for port in ports]
    job, *others = find_jobs(arguments.inputs, ports, terminal)
    analyzer = Analyzer(runner)
    for note in analyzer.notes:
        terminal.note(note)
    sounds = Sounds(interpreter, key, {}, lambda: None, arguments, terminal)
    batch_axis = BatchAxis(interpreter, key, entry)
    feeder = Feeder(entry, batch_axis, analyzer, sounds, arguments, terminal)
    try:
        feeds = feeder.load(job)
    except CommandError as error:
        raise CommandError(f"{job.name}: {error}") from None
    if others or any(feed.is_stack for feed in feeds):
        terminal.note(f"timing only the first sample of {job.name}")
    sample = [next(feed.samples()) for feed in feeds]
    runner.resize_inputs(dict(zip(positions, map(_shape_of, ports, sample), strict=True)))
    tensors = [runner.inputs[position] for position in positions]
    for port, tensor, feed, values in zip(ports, tensors, feeds, sample, strict=True):
        if port.takes_reals and not feed.frame:
            tensor.quantize(values, feed.scaled.mean, feed.scaled.std)
        else:
            tensor.write(values)
    return [tensor.read() for tensor in tensors]


def _shape_of(port: Port, value: Any) -> tuple[int, ...]:
    """A picture gives its size to the sides that are free."""
    layout = port.image_layout
    if not isinstance(value, Frame) or layout is None:
        return tuple(value.shape)
    sides = zip(layout[:2], reversed(value.size), strict=True)
    height, width = (own if side == -1 else side for side, own in sides)
    return layout.shape(height, width, len(port.shape))


def _time(
    runner: Runner, inputs: Inputs, arguments: Namespace, terminal: Terminal
) -> tuple[float, NDArray[np.float64]]:
    """Give the seconds of the first call, and of each later one."""
    call = partial(runner.run, *inputs)
    began = perf_counter()
    try:
        call()
    except InvokeError as error:
        advice = "" if arguments.inputs else " The values were made up, so try giving an INPUT."
        raise CommandError(explain(error) + advice) from None
    first_call = perf_counter() - began
    with terminal.progress("Timing") as progress:
        return first_call, time_calls(call, arguments.seconds, progress)


def _peak_memory() -> int | None:
    # On Linux getrusage starts from the parent's peak.
    with suppress(OSError):
        if found := re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes()):
            return int(found[1]) * 1024
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _tune(model: Model, options: dict[str, Any], inputs: Inputs, seconds: float) -> list[Report]:
    sample = inputs[0] if len(inputs) == 1 else tuple(inputs)
    tuning = tune(model, sample, seconds=seconds, **options)
    return [
        {
            "xnnpack": row.options["xnnpack"],
            "num_threads": row.options["num_threads"],
            "seconds": row.seconds,
            "difference": row.difference,
            "chosen": row.options == tuning.options,
        }
        for row in tuning.table
    ]


def _duration(seconds: float) -> str:
    for unit, length in (("s", 1), ("ms", 1e-3)):
        if seconds >= length:
            return f"{seconds / length:.2f} {unit}"
    return f"{seconds * 1e6:.2f} us"


def _show(report: Report, terminal: Terminal) -> None:
    detail = f"{counted(report['calls'], 'call')}, {counted(report['threads'], 'thread')}"
    terminal.heading(report["file"], detail)
    rate, peak = report["calls_per_second"], report["peak_memory_bytes"]
    rows = [
        ["Load", _duration(report["load_seconds"])],
        ["First call", _duration(report["first_call_seconds"])],
        *([f"p{rank}", _duration(report[f"p{rank}_seconds"])] for rank in _PERCENTILES),
        ["Throughput", f"{rate:,.{0 if rate >= 100 else 2}f} /s"],
        ["Peak memory", "unknown" if peak is None else size_text(peak)],
    ]
    terminal.table(rows, right=[1])


def _show_profile(profile: list[Report], terminal: Terminal) -> None:
    terminal.heading("Profile", "for one call")
    rows: list[list[str | Bar]] = [
        [
            row["op"] + (f" ({row['optimization']})" if row["optimization"] else ""),
            f"{round(row['count'], 1):,g}",
            _duration(row["seconds"]),
            f"{row['share']:.1%}",
            Bar(row["share"]),
        ]
        for row in profile
    ]
    terminal.table(rows, header=["op", "count", "time", "share", ""], right=[1, 2, 3])


def _show_tuning(tuning: list[Report], terminal: Terminal) -> None:
    terminal.heading("Tuning", "options for tflite_cy.Interpreter")
    rows = [
        [
            f"num_threads={row['num_threads']}" + ", xnnpack=False" * (row["xnnpack"] is False),
            _duration(row["seconds"]),
            f"{tuning[0]['seconds'] / row['seconds']:.2f}x",
            f"{row['difference']:.3g}",
            "best" if row["chosen"] else "",
        ]
        for row in tuning
    ]
    terminal.table(rows, header=["options", "time", "speed", "difference", ""], right=[1, 2, 3])
