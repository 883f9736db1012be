"""What a model's file tells of the entry point that a task runs."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from tflite_cy._frames.layout import ImageLayout, image_layout, input_layout
from tflite_cy._model.declared import declared_form, declared_quantization
from tflite_cy._quantize.functions import dequantize
from tflite_cy.errors import ModelError, ShapeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._arrays.quantization import Quantization
    from tflite_cy._arrays.shapes import Shape
    from tflite_cy._interpreter.runner import Runner
    from tflite_cy._schema.description import TensorInfo
    from tflite_cy._schema.metadata import Metadata, TensorMetadata

_OUTPUTS_NAMED = 6


class Output(NamedTuple):
    """One of the results of `run`.

    Attributes
    ----------
    position : int
        Among those results.
    shape : tuple of int
        As declared, with -1 for an axis that varies.
    described_at : int or None
        Its position in the metadata's outputs, if they describe it.
    """

    position: int
    name: str
    info: TensorInfo
    shape: Shape
    quantization: Quantization | None
    described_at: int | None

    @property
    def gives_reals(self) -> bool:
        return self.info.element.takes_reals(self.quantization)

    def reals(self, values: NDArray[Any]) -> NDArray[Any]:
        """Give what `predict` gives, from that or from what `run` gives."""
        if self.quantization is None or values.dtype.kind not in "iu":
            return values
        scale, zero_point, axis = self.quantization
        return dequantize(
            values, scale, zero_point, axis=None if axis is None else axis - self.rank
        )

    @property
    def rank(self) -> int:
        return len(self.shape)


class Entry:
    """The main graph, or a signature.

    Attributes
    ----------
    image : ImageLayout or None
        How it takes a picture, if that is its only input.
    metadata : Metadata or None
        None if it is corrupt.
    settings : dict
        The exporter's JSON.
    notes : list of str
        What had to be ignored.
    """

    def __init__(self, runner: Runner, notes: list[str]) -> None:
        self.runner, self.notes = runner, notes
        self.model = model = runner._live_session().builder.model
        self.graph = graph = model._layout.subgraphs[runner._graph.index]
        self.metadata: Metadata | None = None
        self.settings: dict[Any, Any] = {}
        try:
            self.metadata = model.metadata
        except ModelError as error:
            self.note(f"ignoring the metadata: {error}")
        with suppress(ModelError):  # Reading the labels reports it.
            self.settings = (self.metadata and self.metadata.json) or {}
        self.is_from_ultralytics = bool(self.metadata and model._is_from_ultralytics)

        described = graph.outputs[: len(self.metadata.outputs)] if self.metadata else ()
        self.outputs = [
            Output(
                position,
                name,
                info,
                info.shape_signature,
                declared_quantization(info),
                described.index(info.index)
                if info.index in described and not graph.index
                else None,
            )
            for position, name in enumerate(runner._result_names.names)
            for info in [graph.tensors[runner._results[position].index]]
        ]
        self.inputs = [graph.tensors[memory.index] for memory in runner._arguments]
        self._first_input = runner._arguments[:1]
        self.image: ImageLayout | None = None
        if len(self.inputs) == 1:
            with suppress(ShapeError):
                (info,) = self.inputs
                self.image = input_layout(info.shape, info.shape_signature, False, "")

    @property
    def photo(self) -> ImageLayout | None:
        """As `image`, but with an axis for the batch, which features lack, and up to 4 channels."""
        shapes = [info.shape_signature for info in self.inputs]
        return image_layout(shapes[0]) if len(shapes) == 1 and len(shapes[0]) == 4 else None

    def about(self, output: Output) -> TensorMetadata | None:
        at = output.described_at
        return None if at is None or self.metadata is None else self.metadata.outputs[at]

    def says(self, *words: str) -> bool:
        """Whether the model's name or description has one of these lower-case words in it."""
        texts = (self.metadata.name, self.metadata.description) if self.metadata else ()
        text = " ".join(map(str, (*texts, self.settings.get("description")))).lower()
        return any(word in text for word in words)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def layout(self, keeps_size: bool = False) -> ImageLayout:
        """How the first input takes a frame now. Even its fixed sides may have been resized."""
        memory = self._first_input[0]
        return input_layout(memory.shape, memory.shape_signature, keeps_size, memory.label)

    def require_image(self, kind: str) -> None:
        if self.image is None:
            raise self._other_inputs(kind, "one grey or RGB image")

    def require_one_input(self, kind: str, wanted: str) -> None:
        if len(self.inputs) != 1:
            raise self._other_inputs(kind, wanted)

    def _other_inputs(self, kind: str, wanted: str) -> ModelError:
        advice = " If the others hold state, pass feedback=." if len(self.inputs) > 1 else ""
        inputs = ", ".join(declared_form(self.graph, info.index) for info in self.inputs)
        return self.refusal(kind, f"it takes ({inputs}), and not {wanted}.{advice}")

    def refusal(self, kind: str, reason: str) -> ModelError:
        """`reason` is a sentence, or a few."""
        shown = [
            f"{output.name!r} {declared_form(self.graph, output.info.index)}"
            for output in self.outputs[:_OUTPUTS_NAMED]
        ]
        if len(self.outputs) > len(shown):
            shown.append(f"{len(self.outputs) - len(shown)} more")
        return ModelError(
            f"cannot use {self.model._name} as a {kind}: {reason} "
            f"Its outputs are {', '.join(shown) or 'none'}."
        )
