"""Fits a file's content to an input's shape and type. Each assumption becomes a note."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tflite_cy._describe import EntryPoint, Port, TensorMetadata, image_layout

from ._csv_input import read_csv
from ._failures import CommandError, SetupError
from ._files import Job, kind_of, read_npy, read_npz
from ._free_axes import has_free_size, try_to_prepare
from ._images import read_image
from ._loading import Runner
from ._scaling import Scaled, Scaler
from ._sound import Sound, Windows, cut, mixed, resampled
from ._terminal import Terminal, counted
from ._wav import read_wav


class Feed(NamedTuple):
    """The samples for one input, along a first axis, as arguments for `predict`.

    Attributes
    ----------
    scaled : Scaled
        The first samples, and the scaling of all.
    length : int
        The number of samples.
    is_stack : bool
        Whether the file has an axis of samples, rather than being one.
    windows : Windows or None
        Where the samples lie in a sound.
    rest : iterable of Scaled
        The samples that are yet to be read from the file.
    """

    scaled: Scaled
    length: int = 1
    is_stack: bool = False
    windows: Windows | None = None
    rest: Iterable[Scaled] = ()

    def samples(self) -> Iterator[NDArray[Any]]:
        """Call it once. A single sample repeats, to go with every row of another input's stack."""
        if self.length == 1:
            return repeat(self.scaled.values[0, ...])
        stacks = (scaled.values for scaled in chain([self.scaled], self.rest))
        return (stack[row, ...] for stack in stacks for row in range(len(stack)))


def sample_count(feeds: Sequence[Feed]) -> int:
    lengths = [feed.length for feed in feeds]
    if len(set(lengths) - {1}) > 1:
        raise CommandError(f"the inputs hold different numbers of samples: {lengths}")
    return max(lengths, default=1)


class Feeder:
    def __init__(
        self,
        entry: EntryPoint,
        runner: Runner,
        metadata: dict[int, TensorMetadata],
        arguments: Namespace,
        terminal: Terminal,
    ) -> None:
        self._entry, self._metadata, self._terminal = entry, metadata, terminal
        self._hop, self._by_time = arguments.hop, arguments.timeline
        self._scaler = Scaler(arguments, metadata, len(entry.arguments) == 1, terminal)
        # A free leading axis counts samples only if it may be 1, and each result has one too.
        takes_one_row = has_free_size(entry) if try_to_prepare(runner, entry) else runner.is_static
        self._has_free_batch = takes_one_row and all(
            port.shape_signature[:1] == (-1,) for port in entry.outputs
        )

    def load(self, job: Job) -> list[Feed]:
        ports = self._entry.arguments
        if len(job.paths) == 1 and kind_of(job.paths[0]) == "npz":
            arrays = read_npz(job.paths[0], self._entry.argument_names)
            feeds = [self._from_array(*pair) for pair in zip(ports, arrays, strict=True)]
        elif len(job.paths) == len(ports):
            feeds = [self._from_file(*pair) for pair in zip(ports, job.paths, strict=True)]
        else:
            raise CommandError(f"one file fills the model's {len(ports)} inputs only as a .npz")
        self._scaler.check_flags_used([feed.scaled for feed in feeds])
        return feeds

    def _from_file(self, port: Port, path: Path) -> Feed:
        kind = kind_of(path)
        if kind == "npz":
            position = [each is port for each in self._entry.arguments].index(True)
            names = self._entry.argument_names.subset([position])
            return self._from_array(port, read_npz(path, names)[0])
        if kind == "npy":
            return self._from_array(port, read_npy(path))
        if kind == "csv":
            return self._from_table(port, path)
        if kind == "wav":
            return self._from_sound(port, read_wav(path, self._terminal.note))
        layout = image_layout(port.shape_signature)
        if layout is None:
            raise CommandError(f"{_described(port)}, which is not the shape of an image")
        pixels = read_image(path, layout, len(port.shape_signature), self._terminal.note)
        return Feed(self._scaler.pixels(port, pixels[None]))

    def _from_table(self, port: Port, path: Path) -> Feed:
        """Each row is a sample, unless only the whole table has the input's shape."""
        shape = port.shape_signature
        if len(shape) > 1 and shape[0] == -1:
            shape = (1, *shape[1:])
        size = None if -1 in shape else math.prod(shape)
        takes_integers = not port.takes_reals and port.element.dtype.kind in "biu"
        table = read_csv(path, size == 1, takes_integers, self._terminal.note)
        rows, columns = table.shape
        if columns == size:
            return Feed(self._scaler.array(port, table.reshape(rows, *shape)), rows, is_stack=True)
        if self._arranged(port, table) is None:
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
        has_unit_end = port.shape_signature[-1:] == (1,)
        for candidate in (array, array[..., None]) if has_unit_end else (array,):
            if arranged := self._arranged(port, candidate):
                samples, is_stack = arranged
                if not len(samples):
                    raise CommandError("the array holds no samples")
                return Feed(self._scaler.array(port, samples), len(samples), is_stack)
        raise CommandError(
            f"{_described(port)}, and {list(array.shape)} is neither that nor a stack of them"
        )

    def _arranged(self, port: Port, array: NDArray[Any]) -> tuple[NDArray[Any], bool] | None:
        declared = port.shape_signature
        counts_samples = len(declared) > 1 and declared[0] == -1 and self._has_free_batch
        whole = port.fitted(array.shape)
        if whole is not None and not (counts_samples and whole[0] != 1):
            return array.reshape(1, *whole), False
        each = port.fitted(array.shape[1:]) if array.ndim else None
        return None if each is None else (array.reshape(len(array), *each), True)

    def _from_sound(self, port: Port, sound: Sound) -> Feed:
        metadata = self._metadata.get(port.tensor)
        channels = (metadata and metadata.channels) or 1
        rate = metadata and metadata.sample_rate
        shape, channels_first = _sound_layout(port, channels)
        sound = mixed(sound, channels)
        if not rate:
            self._terminal.note(
                "the model does not say that it takes a waveform, or at what rate. "
                f"It gets the samples as they are, at {sound.rate} Hz"
            )
        elif rate != sound.rate:
            self._terminal.note(f"resampling from {sound.rate} Hz to the model's {rate} Hz")
            sound = resampled(sound, rate)

        windows = self._windows(sound, None if -1 in shape else math.prod(shape) // channels)
        if sound.length < windows.size:
            self._terminal.note(f"padding a short sound with silence, to {windows.size:,} samples")
        stacks = (one.swapaxes(1, 2) if channels_first else one for one in cut(sound, windows))
        scaled = (self._scaler.sound(port, stack.reshape(len(stack), *shape)) for stack in stacks)
        return Feed(next(scaled), windows.total, windows.total > 1, windows, scaled)

    def _windows(self, sound: Sound, size: int | None) -> Windows:
        """An input of free length has no `size`, and gets one hop or the whole sound."""
        if self._hop is None:
            if size is None and self._by_time:
                raise SetupError("the model takes a sound of any length, so --timeline needs --hop")
            size = size or sound.length
            return Windows(size, size, sound.length, sound.rate)
        # Any hop past the sound's end gives the same one window.
        hop = round(min(self._hop * sound.rate, max(sound.length, size or 0)))
        if not hop:
            raise CommandError(f"--hop {self._hop:g} is less than one sample at {sound.rate} Hz")
        if size and hop > size:
            self._terminal.note(
                f"--hop is longer than the model's window of {size / sound.rate:g} s, so the "
                "sound between windows is left out"
            )
        return Windows(size or hop, hop, sound.length, sound.rate)


def _sound_layout(port: Port, channels: int) -> tuple[tuple[int, ...], bool]:
    """Give the shape of one window, and whether its channels come before time."""
    shape = port.shape_signature
    if shape[:1] == (-1,) and (-1 in shape[1:] or math.prod(shape[1:]) > channels):
        shape = (1, *shape[1:])  # That axis counts clips, not time.
    axes = [length for length in shape if length != 1]
    is_interleaved = len(axes) == 1 and (axes[0] == -1 or axes[0] % channels == 0)
    if 0 in axes or not (is_interleaved or (len(axes) == 2 and channels in axes)):
        raise CommandError(
            f"{_described(port)}, which is not the shape of a waveform. "
            "If it takes features such as a spectrogram, give those as .npy."
        )
    return shape, len(axes) == 2 and axes[1] != channels


def _described(port: Port) -> str:
    return f"{port.label} is {port.element.name} {list(port.shape_signature)}"
