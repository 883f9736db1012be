"""How a model takes a sound: at what rate, in which windows, and in what shape and type."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tflite_cy._model.declared import declared_form, declared_quantization
from tflite_cy._sound.cutting import Piece, Windowing
from tflite_cy._sound.samples import PCM_SCALE

from ._sound_results import Clip

if TYPE_CHECKING:
    from tflite_cy._arrays.shapes import Shape
    from tflite_cy._schema.description import Subgraph, TensorInfo
    from tflite_cy._schema.metadata import TensorMetadata
    from tflite_cy.errors import ModelError

    from ._entry import Entry

KIND = "sound classifier"
_FEATURES = re.compile(r"spectrogram|mfcc|log.?mel|mel.?spec|fbank|filter.?bank", re.IGNORECASE)
_SAMPLES = re.compile(r"waveform|\braw\b|\bpcm\b", re.IGNORECASE)


class Waveform:
    """One input. `is_scaled` says that a `mean` or `std` will bring samples into its range."""

    def __init__(
        self,
        entry: Entry,
        position: int,
        rate: int | None,
        hop: float | None,
        is_scaled: bool,
    ) -> None:
        self._entry, self._info = entry, entry.inputs[position]
        about = _about(entry, self._info)
        channels = (about and about.channels) or 1
        # Even its fixed axes may have been resized.
        memory = entry.runner._arguments[position]
        sides = zip(memory.shape, memory.shape_signature, strict=False)
        self._shape = _one_window(tuple(-1 if each == -1 else now for now, each in sides), channels)
        axes = [length for length in self._shape if length != 1]
        is_interleaved = len(axes) == 1 and (axes[0] == -1 or axes[0] % channels == 0)
        if 0 in axes or not (is_interleaved or (len(axes) == 2 and channels in axes)):
            raise self._features("which is not the shape of a waveform")
        self._channels_first = len(axes) == 2 and axes[1] != channels
        self._check_type(is_scaled)
        self._check_description(about)
        size = None if -1 in axes else math.prod(axes) // channels
        self.windowing = self._windowing(self._rate(rate, about), channels, size, hop)

    def _features(self, sign: str) -> ModelError:
        form = declared_form(self._entry.graph, self._info.index)
        return self._entry.refusal(
            KIND,
            f"{self._info.label('input')} is {form}, {sign}. If it takes features such as a "
            "spectrogram, compute those and run the model on the array.",
        )

    def _check_type(self, is_scaled: bool) -> None:
        element, quantization = self._info.element, declared_quantization(self._info)
        self._takes_pcm = not element.takes_reals(quantization)
        if self._takes_pcm and element.name != "int16":
            raise self._features("which cannot hold a sound")
        if quantization and not is_scaled and np.all(quantization.zero_point <= element.limits[0]):
            raise self._features("and holds no negative values")

    def _check_description(self, about: TensorMetadata | None) -> None:
        is_declared_sound = about and about.sample_rate
        texts = [about.name, None if is_declared_sound else about.description] if about else []
        text = " ".join(filter(None, texts))
        if _FEATURES.search(text) and not _SAMPLES.search(text):
            raise self._features(f"and the metadata calls it {text[:80]!r}")
        if not is_declared_sound and (shape := _picture_made_of(self._entry.graph, self._info)):
            raise self._features(f"and the model convolves it as {list(shape)}")

    def _rate(self, given: int | None, about: TensorMetadata | None) -> int:
        stated = about and about.sample_rate
        if stated and given not in (None, stated):
            raise ValueError(
                f"the model's metadata says that it takes {stated} Hz, not {given}. The rate to "
                "give is the model's: a sound at any other is resampled."
            )
        if rate := stated or given:
            return rate
        raise self._entry.refusal(
            KIND,
            "it does not say at what sample rate it takes a sound. Give the rate that it was "
            "trained at, in Hz, as rate= or --rate.",
        )

    def _windowing(
        self, rate: int, channels: int, size: int | None, hop: float | None
    ) -> Windowing:
        """An input of free length has no `size`, and gets one hop or the whole sound."""
        if hop is None:
            return Windowing(rate, channels, size, size or 0)
        if isinstance(hop, bool) or not isinstance(hop, numbers.Real):
            raise TypeError(f"hop must be a number of seconds, got {hop!r}")
        if not 0 < hop < math.inf:
            raise ValueError(f"hop must be a time above 0, got {hop}")
        step = round(min(hop * rate, 2**62))
        if not step:
            raise ValueError(f"a hop of {hop:g} s is less than one sample at {rate} Hz")
        if size and step > size:
            self._entry.note(
                f"the hop is longer than the model's window of {size / rate:g} s, so the sound "
                "between windows is left out"
            )
        return Windowing(rate, channels, size or step, step)

    def clips(self, pieces: Iterator[Piece]) -> Generator[Clip, None, None]:
        yield from map(self._clip, pieces)

    def _clip(self, piece: Piece) -> Clip:
        samples: Any = piece.samples.T if self._channels_first else piece.samples
        # A model can turn NaN into plausible scores, and would keep it in its state.
        is_finite = bool(np.isfinite(samples).all())
        if not is_finite:
            samples = np.nan_to_num(samples, nan=0, posinf=0, neginf=0)
        if self._takes_pcm:
            samples = np.rint(samples.clip(-1, 1 - 1 / PCM_SCALE) * PCM_SCALE).astype(np.int16)
        rate, share = self.windowing.rate, piece.length / len(piece.samples)
        start, end = piece.start / rate, (piece.start + piece.length) / rate
        return Clip(
            np.ascontiguousarray(samples).reshape(self._shape), start, end, share, is_finite
        )


def _about(entry: Entry, info: TensorInfo) -> TensorMetadata | None:
    if entry.metadata is None or entry.graph.index:
        return None
    return dict(zip(entry.graph.inputs, entry.metadata.inputs, strict=False)).get(info.index)


def _one_window(shape: Shape, channels: int) -> Shape:
    counts_clips = shape[:1] == (-1,) and (-1 in shape[1:] or math.prod(shape[1:]) > channels)
    return (1, *shape[1:]) if counts_clips else shape


def _picture_made_of(graph: Subgraph, info: TensorInfo) -> Shape | None:
    """Keyword models take a flat spectrogram, and at once convolve it over both of its axes."""
    index = info.index
    for node in graph.operators:
        if node.inputs[:1] != (index,) or not node.outputs:
            continue
        shape = graph.tensors[index].shape
        if node.name in ("CONV_2D", "DEPTHWISE_CONV_2D") and len(shape) == 4:
            return shape if min(shape[1:3]) > 1 else None
        if node.name in ("RESHAPE", "EXPAND_DIMS", "QUANTIZE", "DEQUANTIZE"):
            index = node.outputs[0]
    return None
