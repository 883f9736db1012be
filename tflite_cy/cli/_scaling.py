"""Decides what a file's numbers mean to an input."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_cy.inspection import Port
from tflite_cy.tasks import Analyzer

from ._failures import CommandError, SetupError
from ._terminal import Terminal

_PIXELS_JUDGED = 10_000


class Scaled(NamedTuple):
    """Values, and the `mean` and `std` to give `predict` with them."""

    values: NDArray[Any]
    mean: NDArray[np.float32] | None = None
    std: NDArray[np.float32] | None = None


class Scaler:
    def __init__(
        self, arguments: Namespace, has_one_input: bool, analyzer: Analyzer, terminal: Terminal
    ) -> None:
        self._custom = analyzer.scaling
        self._mean, self._std = arguments.mean, arguments.std
        self._has_flags = bool(arguments.mean or arguments.std)
        self._has_one_input, self._terminal = has_one_input, terminal

    def check_flags_used(self, inputs: Sequence[Scaled]) -> None:
        if self._has_flags and all(scaled.mean is None for scaled in inputs):
            raise SetupError(
                "--mean and --std have nothing to act on: they need a float or quantized input "
                "and, among several inputs, act only on pixels"
            )

    def frame_options(self, port: Port) -> dict[str, Any]:
        """The keywords that give a `Frame` the flags' scaling."""
        return {"mean": self._mean, "std": self._std} if port.takes_reals else {}

    def pixels(self, port: Port, pixels: NDArray[Any]) -> Scaled:
        if port.takes_reals and self._has_flags:
            return _normalized(port, pixels, self._mean, self._std)
        if self._custom:
            return _normalized(port, pixels, *self._custom)
        if port.takes_reals and port.metadata:
            # This refuses metadata that has the wrong number of values.
            _normalized(port, pixels, port.metadata.mean, port.metadata.std)
        chosen = port.pixel_scaling()
        if chosen is None:
            raise SetupError(
                "the model does not say how to scale pixels. Give --mean 127.5 --std 127.5 "
                "for -1 to 1, --mean 0 --std 255 for 0 to 1, or --mean 0 --std 1 for 0 to 255."
            )
        if chosen.mean or chosen.std:
            return _normalized(port, pixels, chosen.mean, chosen.std)
        if chosen.doubt:
            form = "minus 128" if port.type_name == "int8" else "as they are"
            self._terminal.note(
                f"{chosen.doubt}, so they go in {form}. --mean and --std change that"
            )
        return Scaled(_exactly(port, port.raw_pixels(pixels)))

    def array(self, port: Port, values: NDArray[Any]) -> Scaled:
        if values.dtype == np.uint8 and port.image_layout:
            return self.pixels(port, values)
        if not port.takes_reals or values.dtype.kind not in "biuf":
            return Scaled(_exactly(port, values))
        if values.dtype.kind == "f" or (self._has_flags and self._has_one_input):
            return self._reals(port, values)
        if port.quantization is not None and values.dtype.name == port.dtype.name:
            return Scaled(values)
        as_they_are = ", or give --mean 0 --std 1 to take them as they are" * self._has_one_input
        raise CommandError(
            f"{port.label} is {port.type_name}, and the scale of {values.dtype.name} values "
            f"is unknown. Save them as floats{as_they_are}."
        )

    def _reals(self, port: Port, values: NDArray[Any]) -> Scaled:
        if self._has_flags and self._has_one_input:
            return _normalized(port, values, self._mean, self._std)
        metadata = port.metadata
        mean, std = self._custom or ((metadata.mean, metadata.std) if metadata else (None, None))
        if mean and std and set(std) != {1}:
            flags = f"--mean {_listed(mean)} --std {_listed(std)}"
            if port.image_layout and _are_raw(values, mean, std):
                raise CommandError(
                    f"most of its values are far outside the normalized pixels that {port.label} "
                    f"takes. For pixels from 0 to 255 give {flags}, as the model wants, or give "
                    "--mean 0 --std 1 to take them as they are."
                )
            self._terminal.note(
                f"taking floats as already normalized. For raw values give {flags}, as the "
                "model wants"
            )
        elif port.real_range and values.size:
            low, high = port.real_range
            slack = (high - low) / 10
            if values.min() < low - slack or values.max() > high + slack:
                self._terminal.note(
                    f"{port.label} holds only {low:.4g} to {high:.4g}, so some values are clipped"
                )
        return Scaled(values)


def _are_raw(pixels: NDArray[Any], mean: Sequence[float], std: Sequence[float]) -> bool:
    """Whether most lie outside the normalized range by more than its width."""
    ends = np.divide.outer(np.subtract.outer([0, 255], mean), std)
    low, high = ends.min(), ends.max()
    some = pixels.flat[:: pixels.size // _PIXELS_JUDGED + 1]
    are_far = (some < 2 * low - high) | (some > 2 * high - low)
    return bool(2 * are_far.sum() > some.size)


def _listed(numbers: Sequence[float]) -> str:
    return ",".join(f"{number:g}" for number in numbers)


def _normalized(
    port: Port,
    values: NDArray[Any],
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Scaled:
    layout = port.image_layout
    channels = layout.channels if layout else values.shape[-1] if values.ndim > 1 else 1
    shape = (-1, 1, 1) if layout and layout.channels_first else (-1,)

    def per_channel(name: str, numbers: Sequence[float]) -> NDArray[np.float32]:
        if len(numbers) not in (1, channels):
            raise SetupError(
                f"{name} has {len(numbers)} values, and {port.label} takes "
                f"{'only 1' if channels == 1 else f'1 or {channels}'}"
            )
        return np.array(numbers, np.float32).reshape(shape if len(numbers) > 1 else ())

    return Scaled(values, per_channel("mean", mean or [0]), per_channel("std", std or [1]))


def _exactly(port: Port, values: NDArray[Any]) -> NDArray[Any]:
    """Cast only where nothing changes, as from NumPy's default int64 to int32."""
    given, wanted = values.dtype.kind, port.dtype.kind
    if values.dtype == port.dtype or (port.type_name == "string" and given in "SU"):
        return values
    if wanted == "c" and given in "biufc":
        return values.astype(port.dtype)
    if wanted in "biu" and given in "biuf":
        cast = values.astype(port.dtype)
        if (cast == values).all():
            return cast
    raise CommandError(
        f"{port.label} is {port.type_name}, which cannot hold these {values.dtype.name} values"
    )
