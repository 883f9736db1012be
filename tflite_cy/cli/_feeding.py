"""Fits a file's content to an input's shape and type. Each assumption becomes a note."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy import Frame
from tflite_cy.inspection import EntryPoint, Port
from tflite_cy.tables import TableError, read_csv
from tflite_cy.tasks import Analyzer

from ._batch_axis import BatchAxis
from ._failures import CommandError
from ._feed import Feed
from ._files import Job, kind_of, read_npy, read_npz
from ._scaling import Scaler
from ._sound import Sounds
from ._terminal import Terminal, counted


class Feeder:
    def __init__(
        self,
        entry: EntryPoint,
        batch_axis: BatchAxis,
        analyzer: Analyzer,
        sounds: Sounds,
        arguments: Namespace,
        terminal: Terminal,
    ) -> None:
        self._analyzer, self._sounds = analyzer, sounds
        self._ports, self._terminal = entry.arguments, terminal
        # `bench` times only the first window. A second shows that there are more.
        self._most_windows = 2 if arguments.command == "bench" else None
        self._scaler = Scaler(arguments, len(entry.arguments) == 1, analyzer, terminal)
        self._batch_axis = batch_axis

    def load(self, job: Job) -> list[Feed]:
        ports = self._ports
        if len(job.paths) == 1 and kind_of(job.paths[0]) == "npz":
            arrays = read_npz(job.paths[0], ports, range(len(ports)))
            feeds = [self._from_array(*pair) for pair in zip(ports, arrays, strict=True)]
        elif len(job.paths) == len(ports):
            feeds = [self._from_file(*pair) for pair in zip(ports, job.paths, strict=True)]
        else:
            raise CommandError(f"one file fills the model's {len(ports)} inputs only as a .npz")
        self._scaler.check_flags_used([feed.scaled for feed in feeds])
        return self._batch_axis.split(feeds)

    def load_frame(self, pixels: Any) -> list[Feed]:
        """As `load`, for one frame of a video."""
        feed = self._from_picture(self._ports[0], Frame, pixels)
        self._scaler.check_flags_used([feed.scaled])
        return [feed]

    def check_sound_scaling(self) -> None:
        """For a sound that the library feeds itself."""
        if not self._ports[0].takes_reals:
            self._scaler.check_flags_used([])

    def _from_file(self, port: Port, path: Path) -> Feed:
        kind = kind_of(path)
        if kind == "npz":
            return self._from_array(port, *read_npz(path, self._ports, [self._ports.index(port)]))
        if kind == "npy":
            return self._from_array(port, read_npy(path))
        if kind == "csv":
            return self._from_table(port, path)
        if kind == "sound":
            return self._from_sound(port, path)
        if kind == "video":
            raise CommandError("a video is only for `run`, with a model that takes one image")
        return self._from_picture(port, Frame.open, path)

    def _from_picture(self, port: Port, make: Callable[..., Frame], source: Any) -> Feed:
        if port.image_layout is None or port.image_layout.channels == 4:
            raise CommandError(
                f"{_described(port)}, which is not the shape of an image in grey or RGB"
            )
        # The frame scales itself. This checks that it can, and notes what is assumed.
        scaled = self._scaler.pixels(port, np.empty(0, np.uint8))
        frame = make(source, **self._scaler.frame_options(port))
        for note in frame.notes:
            self._terminal.note(note)
        return Feed(scaled, frame=self._analyzer.frame(frame))

    def _from_table(self, port: Port, path: Path) -> Feed:
        """Each row is a sample, unless only the whole table has the input's shape."""
        shape = port.shape_signature
        if len(shape) > 1 and shape[0] == -1:
            shape = (1, *shape[1:])
        size = None if -1 in shape else math.prod(shape)
        integers = not port.takes_reals and port.dtype.kind in "biu"
        try:
            table = read_csv(
                path, integers=integers, one_column=size == 1, note=self._terminal.note
            )
        except TableError as error:
            raise CommandError(str(error)) from None
        rows, columns = table.shape
        if columns == size:
            return Feed(self._scaler.array(port, table.reshape(rows, *shape)), rows, is_stack=True)
        if _arranged(port, table) is None:
            advice = "Keep only the model's columns."
            if (size, columns) == (1, 2):
                advice += " If its commas are decimal ones, put a name in the first line."
            wanted = f"{size:,} in each row" if size else "another shape"
            raise CommandError(
                f"it has {counted(rows, 'row')} of {counted(columns, 'value')}, and "
                f"{_described(port)}, which takes {wanted}. {advice}"
            )
        return self._from_array(port, table)

    def _from_array(self, port: Port, array: NDArray[Any]) -> Feed:
        arranged = _arranged(port, array)
        if arranged is None:
            raise CommandError(
                f"{_described(port)}, and {list(array.shape)} is neither that nor a stack of them"
            )
        samples, is_stack = arranged
        if not len(samples):
            raise CommandError("the array holds no samples")
        return Feed(self._scaler.array(port, samples), len(samples), is_stack)

    def _from_sound(self, port: Port, path: Path) -> Feed:
        clips = self._sounds.clips(self._ports.index(port), path, self._most_windows)
        scaled = self._scaler.array(port, np.stack([clip.values for clip in clips]))
        return Feed(scaled, len(clips), len(clips) > 1, clips)


def _arranged(port: Port, array: NDArray[Any]) -> tuple[NDArray[Any], bool] | None:
    """Give the samples along a first axis, and whether the array is a stack of them."""
    has_unit_end = port.shape_signature[-1:] == (1,)
    for shape in (array.shape, (*array.shape, 1)) if has_unit_end else (array.shape,):
        if (whole := port.fitted(shape)) is not None:
            return array.reshape(1, *whole), False
        if shape and (each := port.fitted(shape[1:])) is not None:
            return array.reshape(shape[0], *each), True
    return None


def _described(port: Port) -> str:
    return f"{port.label} is {port.type_name} {list(port.shape_signature)}"
