"""What a pixel's level means to an input. `Frame` and the command line share this rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._arrays.coerce import as_numbers
from tflite_cy._arrays.staging import stage_real
from tflite_cy._quantize.refusal import far_values
from tflite_cy.errors import DTypeError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._arrays.dtypes import ElementType
    from tflite_cy._arrays.quantization import Quantization
    from tflite_cy._model.model import Model

Numbers = tuple[float, ...] | None


class Scaling(NamedTuple):
    """``(level - mean) / std``. With neither, the input takes the levels themselves.

    Attributes
    ----------
    doubt : str
        Why the levels go in as they are, if the model does not ask for that.
    is_sure : bool
        Whether it holds even where the input's quantization, or its metadata, suggests another.
    """

    mean: Numbers = None
    std: Numbers = None
    doubt: str = ""
    is_sure: bool = False

    @property
    def is_raw(self) -> bool:
        return not (self.mean or self.std)


NO_SCALING = Scaling()
ZERO_TO_ONE = Scaling((0.0,), (255.0,), is_sure=True)


class LevelTable(NamedTuple):
    """What an input stores for each level.

    Attributes
    ----------
    items : bytes
        256 for each channel.
    normalization : ndarray or None
        For float32, the three means and three deviations that they come from.
    doubtful_reals : ndarray or None
        The real value of each channel's levels, if some are far outside a quantized input's range.
    """

    items: bytes
    normalization: NDArray[np.float32] | None = None
    doubtful_reals: NDArray[np.float32] | None = None


def scaling_of(mean: Any, std: Any) -> Scaling:
    """Check a user's `mean` and `std`."""
    if mean is None and std is None:
        return NO_SCALING
    scaling = Scaling(_numbers("mean", mean), _numbers("std", std))
    if scaling.std and 0 in scaling.std:
        raise ValueError(f"std must not be 0, got {std!r}")
    return scaling


def _numbers(name: str, value: Any) -> Numbers:
    if value is None:
        return None
    if type(value) is float or type(value) is int:
        numbers = (float(value),)
    elif (array := as_numbers(value, name)).dtype.kind in "iuf":
        numbers = tuple(array.ravel().tolist())
    else:
        raise DTypeError(f"{name} must be numbers, got {value!r}")
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} must be one finite number, or three, got {value!r}")
    return numbers


def stated_scaling(model: Model, tensor_index: int) -> Scaling:
    """Give what a model says about one of its main graph's inputs, for `usual_scaling`."""
    inputs, metadata = model._layout.subgraphs[0].inputs, model.metadata
    if tensor_index in inputs and model._is_from_ultralytics:
        return ZERO_TO_ONE
    for index, about in zip(inputs, metadata.inputs, strict=False):
        if index == tensor_index:
            return Scaling(about.mean, about.std)
    return NO_SCALING


def usual_scaling(
    element: ElementType, quantization: Quantization | None, stated: Scaling
) -> Scaling | None:
    """Give the scaling for a user who names none, or None if one is needed.

    `stated` is from `stated_scaling`. An 8-bit model's often only says that it takes the levels.
    """
    if not element.takes_reals(quantization):
        return Scaling()
    is_8bit = quantization is not None and element.bits == 8
    if stated.is_raw:
        return Scaling(doubt="the model does not say how to scale pixels") if is_8bit else None
    if quantization is None or not is_8bit or stated.is_sure:
        return stated
    mean, std = np.array(stated.mean or 0, np.float32), np.array(stated.std or 1, np.float32)
    with np.errstate(all="ignore"):
        darkest, brightest = (
            np.ravel((level - mean) / std) / np.mean(quantization.scale)
            + np.mean(quantization.zero_point)
            - element.limits[0]
            for level in (0, 255)
        )
        if (abs(darkest) <= 1).all() and (abs(brightest - 255) <= 1).all():
            return Scaling()
        if 64 <= np.max(brightest - darkest) <= 2 * 255:
            return stated
    return Scaling(doubt="the metadata's mean and std do not fit the quantization")


def raw_levels(levels: NDArray[np.uint8], element: ElementType) -> NDArray[Any]:
    """An int8 input holds the 256 levels from -128."""
    return (levels ^ 128).view(np.int8) if element.name == "int8" else levels


def level_table(
    element: ElementType,
    quantization: Quantization | None,
    channels: int,
    given: Scaling,
    stated: Scaling,
    what: str,
) -> LevelTable:
    """Each item is what `predict` would store for that level."""
    key: Any = quantization
    if quantization is not None and quantization.axis is not None:
        # Arrays cannot be hashed. In the table, the channels come first.
        key = key._replace(scale=tuple(key.scale), zero_point=tuple(key.zero_point), axis=0)
    return _table(element, key, channels, given, stated, what)


@lru_cache(maxsize=64)
def _table(
    element: ElementType,
    quantization: Quantization | None,
    channels: int,
    given: Scaling,
    stated: Scaling,
    what: str,
) -> LevelTable:
    if element.bits < 8 or not (element.is_integer or element.is_float):
        raise DTypeError(f"{what} is {element.name}, which cannot hold pixels")
    for scaling, whose in ((given, ""), (stated, "the metadata's ")):
        _check_count(f"{whose}mean", scaling.mean, channels, what)
        _check_count(f"{whose}std", scaling.std, channels, what)
    chosen = usual_scaling(element, quantization, stated) if given.is_raw else given
    if chosen is None:
        raise DTypeError(
            f"{what} is {element.name}, and the model does not say how to scale pixels. Give the "
            "Frame mean=127.5, std=127.5 for -1 to 1, mean=0, std=255 for 0 to 1, or mean=0, "
            "std=1 for 0 to 255. A Classifier, a Detector and a Segmenter take them too."
        )
    levels = np.tile(np.arange(256, dtype=np.uint8), (channels, 1))
    if chosen.is_raw:
        return LevelTable(raw_levels(levels, element).astype(element.dtype).tobytes())
    mean, std = np.reshape(chosen.mean or 0, (-1, 1)), np.reshape(chosen.std or 1, (-1, 1))
    staged = stage_real(levels, element, quantization, False, mean, std, what)
    items, reals = staged.payload.tobytes(), staged.reals
    if quantization is not None and reals is not None:
        is_doubtful = far_values(reals, element, quantization, reals.shape).any()
        return LevelTable(items, doubtful_reals=reals if is_doubtful else None)
    if element.name != "float32":
        return LevelTable(items)
    return LevelTable(items, np.array([np.resize(mean, 3), np.resize(std, 3)], np.float32))


def _check_count(name: str, numbers: Sequence[float] | None, channels: int, what: str) -> None:
    if numbers and len(numbers) not in (1, channels):
        raise ShapeError(
            f"{name} has {len(numbers)} values, and {what} takes "
            f"{'only 1' if channels == 1 else f'1 or {channels}'}"
        )
