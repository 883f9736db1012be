"""What a model says about itself: its metadata buffers and the settings packed beside them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from types import MappingProxyType
from typing import Any

from tflite_cy.errors import ModelError

from .archive import PackedFiles, packed_name
from .exporter_settings import MAX_JSON_SIZE, parse_dict
from .fields import SUPPORT_ENTRY, ModelField, NamedIndexField
from .reader import Reader, Table
from .storage import read_buffers
from .text import decode_text

_SUPPORT_IDENTIFIER = b"M001"
_MAX_JSON_CANDIDATES = 8
_DICT_START = re.compile(rb"""\s*{\s*["']""")
# Some bytes, and what an error calls them.
_Source = tuple[bytes, str]

# Field numbers and union tags of TFLite Support's metadata schema.
_NAME, _DESCRIPTION = 0, 1
_MODEL_VERSION, _MODEL_SUBGRAPHS, _MODEL_AUTHOR, _MODEL_LICENSE = 2, 3, 4, 5
_GRAPH_INPUTS, _GRAPH_OUTPUTS = 2, 3
_TENSOR_CONTENT, _TENSOR_PROCESS_UNITS, _TENSOR_FILES = 3, 4, 6
_FILE_KIND, _FILE_LOCALE = 2, 3
_AUDIO_TAG, _SAMPLE_RATE, _CHANNELS = 4, 0, 1
_NORMALIZATION_TAG, _MEAN, _STD = 1, 0, 1
_CALIBRATION_TAG, _TRANSFORMATION, _DEFAULT_SCORE = 2, 0, 1
_FILE_KINDS = {
    1: "descriptions",
    2: "axis_labels",
    3: "value_labels",
    4: "score_calibration",
    5: "vocabulary",
}


@dataclass(frozen=True, slots=True)
class AssociatedFile:
    """A packed file that belongs to a tensor.

    Attributes
    ----------
    name : str
        Its key in `Model.files`.
    kind : str
        "axis_labels", "value_labels", "score_calibration", "vocabulary", "descriptions" or
        "unknown".
    description, locale : str or None
    """

    name: str
    kind: str
    description: str | None
    locale: str | None


@dataclass(frozen=True, slots=True)
class TensorMetadata:
    """What the metadata says about one input or output. Whatever it leaves out is None.

    Attributes
    ----------
    name, description : str or None
    mean, std : tuple of float, or None
        The normalization ``(x - mean) / std``: one value, or one for each channel.
    sample_rate, channels : int or None
        The format of an audio tensor.
    files : tuple of AssociatedFile
    """

    name: str | None
    description: str | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    sample_rate: int | None
    channels: int | None
    files: tuple[AssociatedFile, ...]


@dataclass(frozen=True, slots=True)
class Metadata:
    """What a model says about itself. Whatever it leaves out is None or empty.

    Attributes
    ----------
    name, description, version, author, license : str or None
        Without TFLite Support metadata, `description` is the converter's note.
    inputs, outputs : tuple of TensorMetadata
        In the main graph's order.
    entries : mapping of str to bytes
        Every raw metadata buffer, such as "min_runtime_version".
    """

    name: str | None
    description: str | None
    version: str | None
    author: str | None
    license: str | None
    inputs: tuple[TensorMetadata, ...]
    outputs: tuple[TensorMetadata, ...]
    entries: Mapping[str, bytes] = field(repr=False, hash=False)
    _json: bytes = field(repr=False)
    # A released pickle lacks this, and its `_json` is known to be text.
    _json_name: str = field(default="", repr=False, compare=False)

    @property
    def json(self) -> dict[Any, Any] | None:
        """A new copy of the JSON or dict literal that exporters such as Ultralytics pack."""
        return parse_dict(decode_text(self._json, getattr(self, "_json_name", "")))


def read_metadata(buffer: memoryview, files: PackedFiles) -> Metadata:
    model = Reader(buffer).root()
    entries = _read_entries(model)
    support = _support_root(entries.get(SUPPORT_ENTRY))
    graphs = support.tables(_MODEL_SUBGRAPHS) if support else []

    def text(number: int) -> str | None:
        return support.text(number) if support else None

    def tensors(number: int) -> tuple[TensorMetadata, ...]:
        return tuple(map(_read_tensor, graphs[0].tables(number))) if graphs else ()

    candidates = islice(_json_candidates(files, entries), _MAX_JSON_CANDIDATES)
    settings, settings_name = next(filter(_holds_settings, candidates), (b"", ""))
    return Metadata(
        name=text(_NAME),
        description=text(_DESCRIPTION) or model.text(ModelField.DESCRIPTION) or None,
        version=text(_MODEL_VERSION),
        author=text(_MODEL_AUTHOR),
        license=text(_MODEL_LICENSE),
        inputs=tensors(_GRAPH_INPUTS),
        outputs=tensors(_GRAPH_OUTPUTS),
        entries=MappingProxyType(entries),
        _json=settings,
        _json_name=settings_name,
    )


def read_output_names(support_metadata: bytes) -> tuple[str | None, ...]:
    return tuple(table.text(_NAME) for table in _output_tables(support_metadata))


def read_calibration_options(support_metadata: bytes, output: int) -> tuple[int, float] | None:
    """Give an output's ScoreTransformationType and default score, if it has them."""
    for unit in _output_tables(support_metadata)[output].tables(_TENSOR_PROCESS_UNITS):
        if options := unit.union(0, _CALIBRATION_TAG):
            default = 0.0
            if options.has(_DEFAULT_SCORE):
                (default,) = options.reader.numbers("f", options.field_position(_DEFAULT_SCORE), 1)
            return options.int8(_TRANSFORMATION), default
    return None


def _output_tables(support_metadata: bytes) -> list[Table]:
    support = _support_root(support_metadata)
    graphs = support.tables(_MODEL_SUBGRAPHS) if support else []
    return graphs[0].tables(_GRAPH_OUTPUTS) if graphs else []


def _read_entries(model: Table) -> dict[str, bytes]:
    buffers = read_buffers(model)
    entries = {}
    for entry in model.tables(ModelField.METADATA):
        name = entry.text(NamedIndexField.NAME) or ""
        index = entry.uint32(NamedIndexField.INDEX)
        if index >= len(buffers):
            raise ModelError(
                f"metadata entry {name[:80]!r}: buffer index {index} is out of range; "
                f"the model has {len(buffers)} buffers"
            )
        start, end, _ = buffers[index] or (0, 0, False)
        model.reader.spend(end - start)
        entries[name] = model.reader.buffer[start:end].tobytes()
    return entries


def _support_root(data: bytes | None) -> Table | None:
    if not data:
        return None
    if data[4:8] != _SUPPORT_IDENTIFIER:
        raise ModelError(
            f"the model's metadata is corrupt or too new: expected {_SUPPORT_IDENTIFIER!r} "
            f"at byte 4, but it starts with {data[:8]!r}"
        )
    return Reader(memoryview(data), "the model's metadata").root()


def _read_tensor(table: Table) -> TensorMetadata:
    content = table.table(_TENSOR_CONTENT)
    audio = content.union(0, _AUDIO_TAG) if content else None
    units = (unit.union(0, _NORMALIZATION_TAG) for unit in table.tables(_TENSOR_PROCESS_UNITS))
    normalization = next(filter(None, units), None)
    return TensorMetadata(
        name=table.text(_NAME),
        description=table.text(_DESCRIPTION),
        mean=(normalization.floats(_MEAN) or None) if normalization else None,
        std=(normalization.floats(_STD) or None) if normalization else None,
        sample_rate=(audio.uint32(_SAMPLE_RATE) or None) if audio else None,
        channels=(audio.uint32(_CHANNELS) or None) if audio else None,
        files=tuple(map(_read_file, table.tables(_TENSOR_FILES))),
    )


def _read_file(table: Table) -> AssociatedFile:
    return AssociatedFile(
        name=table.text(_NAME) or "",
        kind=_FILE_KINDS.get(table.int8(_FILE_KIND), "unknown"),
        description=table.text(_DESCRIPTION),
        locale=table.text(_FILE_LOCALE),
    )


def _json_candidates(files: PackedFiles, entries: dict[str, bytes]) -> Iterator[_Source]:
    """The likeliest first: metadata.json or temp_meta.txt, other JSON files, then raw entries."""
    small = [name for name in files if files._size(name) <= MAX_JSON_SIZE]
    named = [name for name in small if "meta" in name.lower()]
    named += [name for name in small if name.lower().endswith(".json")]
    yield from ((files[name], packed_name(name)) for name in dict.fromkeys(named))
    for name, data in entries.items():
        if data.startswith(b"{"):
            yield data, f"the metadata entry {name[:80]!r}"


def _holds_settings(source: _Source) -> bool:
    try:
        return parse_dict(decode_text(*source)) is not None
    except ModelError:
        # It looks like a dict, so `Metadata.json` reports it. The other members stay readable.
        return _DICT_START.match(source[0]) is not None
