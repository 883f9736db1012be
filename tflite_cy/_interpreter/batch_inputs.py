"""A batch call's arguments: checked once, then staged a few rows at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._arrays import coerce
from tflite_cy._arrays.shapes import fitted_sample_shape
from tflite_cy._arrays.staging import Staged, normalized, numbers_of
from tflite_cy._quantize import refusal
from tflite_cy.errors import ShapeError

from .batch_loop import may_refuse

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._runtime.tensor_memory import TensorMemory

    from .runner import Runner


class Column(NamedTuple):
    """The samples for one input.

    Attributes
    ----------
    samples : ndarray
        As the caller gave them, so that a file-backed array is never loaded whole.
    shape : tuple of int
        The input's shape for one sample.
    """

    memory: TensorMemory
    samples: NDArray[Any]
    shape: tuple[int, ...]
    mean: Any
    std: Any

    def rows(self, start: int, stop: int, real: bool) -> Any:
        return self.memory.stage(self.samples[start:stop], real, self.mean, self.std)

    def invoke_input(self, start: int, stop: int, real: bool) -> Any:
        """Stage these samples for a single invoke, joined along the model's leading axis."""
        shape = self.shape if stop - start == 1 else (stop - start, *self.shape[1:])
        return self.memory.stage(self.samples[start:stop].reshape(shape), real, self.mean, self.std)

    def check_range(self, start: int, stop: int) -> None:
        """Raise what `predict` would for these samples' values, and store nothing."""
        if self.memory.quantization is None:
            return
        source = self.rows(start, stop, True)
        if not may_refuse(self.memory, source, len(self.samples[start:stop])):
            return
        if not isinstance(source, Staged):
            reals = normalized(source, None) if source.dtype.kind == "f" else None
        elif source.is_real:
            reals = normalized(source.payload, source.normalization)
        else:
            reals = source.reals
        if reals is not None:
            refusal.check(self.memory, reals, self.shape, len(reals))


def columns_for(
    runner: Runner, values: tuple[Any, ...], real: bool, mean: Any, std: Any
) -> list[Column]:
    """The caller holds no lock, since turning values into arrays may run its code."""
    names = runner._argument_names
    columns = [
        Column(
            memory,
            _apart(runner, _samples(memory, value, real)),
            (),
            *(numbers_of(parameter, memory.label) for parameter in normalizing),
        )
        for memory, value, *normalizing in zip(
            runner._arguments,
            runner._arranged(values),
            names.spread(mean, "mean"),
            names.spread(std, "std"),
            strict=True,
        )
    ]
    if not columns:
        raise ShapeError("the model takes no inputs, so a batch has no length. Call run().")
    lengths = [len(column.samples) for column in columns]
    if len(set(lengths)) > 1:
        counts = dict(zip(names.names, lengths, strict=True))
        raise ShapeError(f"every input needs the same number of samples, got {counts}")
    return columns


def _apart(runner: Runner, samples: NDArray[Any]) -> NDArray[Any]:
    """Copy samples that an earlier row would overwrite, as those in a bound tensor."""
    return samples.copy() if runner._lies_in_tensor(samples) else samples


def _samples(memory: TensorMemory, value: Any, real: bool) -> NDArray[Any]:
    if real and memory.element.takes_reals(memory.quantization):
        samples = coerce.as_array(value, memory.label)
        if coerce.is_literal(value) and samples.dtype.kind in "biu":
            samples = samples.astype(np.float64)
    elif isinstance(value, np.ndarray) and not memory.is_plain:
        samples = np.asarray(value)
    else:
        samples = coerce.typed_array(value, memory.element, memory.label, memory.offers_reals)
    if samples.ndim == 0:
        raise ShapeError(f"{memory.label}: expected a sequence of samples, got a single value")
    return samples


def with_shape(column: Column) -> Column:
    """Settle the input's shape by the model's rank, never by the data."""
    memory, sample = column.memory, column.samples.shape[1:]
    shape = fitted_sample_shape(sample, memory.shape, memory.shape_signature)
    if shape is None:
        wanted = memory.shape_signature if -1 in memory.shape_signature else memory.shape
        raise ShapeError(
            f"{memory.label}: expected samples of shape {wanted} along a first axis, got an "
            f"array of shape {column.samples.shape}"
        )
    for parameter in (column.mean, column.std):
        if np.ndim(parameter) > len(sample) and np.shape(parameter)[0] != 1:
            raise ShapeError(f"{memory.label}: mean and std must broadcast against one sample")
    # Both forms of a sample then broadcast and stage alike.
    samples = column.samples[:] if len(sample) == len(shape) else column.samples[:, None]
    return column._replace(shape=shape, samples=samples)
