"""Finds a model's class names among its packed files."""

import re
from collections.abc import Iterable

from tflite_cy._schema.archive import PackedFiles, packed_name
from tflite_cy._schema.exporter_settings import parse_dict
from tflite_cy._schema.metadata import Metadata, TensorMetadata
from tflite_cy._schema.text import decode_text
from tflite_cy.errors import ModelError

from .labels import labels_by_index, parse_labels

# A tuple of short strings takes many times the memory of its text.
_MAX_LABEL_FILE_SIZE = 8 << 20
_LABEL_KINDS = ("axis_labels", "value_labels")
_LABEL_SUFFIXES = ("", "txt", "csv", "json", "labels", "names")
_JSON_KEYS = ("names", "labels", "classes")


def find_labels(metadata: Metadata, files: PackedFiles) -> tuple[str, ...]:
    labels = declared_labels(metadata.outputs, files)
    if labels is None:
        name = next(filter(_is_label_file, files), None)
        labels = () if name is None else _read_file(files, name, is_declared=False)
    return labels or _json_names(metadata.json)


def declared_labels(
    outputs: Iterable[TensorMetadata], files: PackedFiles
) -> tuple[str, ...] | None:
    """Read the first label file that one of these outputs declares, if there is one."""
    for output in outputs:
        for file in output.files:
            if file.kind in _LABEL_KINDS and file.name in files:
                return _read_file(files, file.name, is_declared=True)
    return None


def _is_label_file(path: str) -> bool:
    stem, _, suffix = path.lower().rpartition("/")[2].partition(".")
    if suffix not in _LABEL_SUFFIXES:
        return False
    return "label" in stem or stem in ("classes", "class_names") or suffix in ("labels", "names")


def _read_file(files: PackedFiles, name: str, is_declared: bool) -> tuple[str, ...]:
    if files._size(name) > _MAX_LABEL_FILE_SIZE:
        raise ModelError(
            f"the label file {name[:80]!r} inflates to {files._size(name):,} bytes, "
            f"past the limit of {_MAX_LABEL_FILE_SIZE >> 20} MB for labels"
        )
    text = decode_text(files[name], packed_name(name))
    if name.lower().endswith(".json"):
        # Wrapped, so that a bare list of names parses too.
        wrapped = parse_dict('{"names": ' + text + "}") or {}
        return _json_names(wrapped) or _json_names(wrapped.get("names"))
    # Ultralytics declares its dict of settings as the output's label file.
    settings = parse_dict(text)
    if settings is not None:
        return _json_names(settings)
    # The metadata's schema says that line i names class i.
    return parse_labels(text, keeps_order=is_declared)


def _json_names(settings: object) -> tuple[str, ...]:
    if not isinstance(settings, dict):
        return ()
    names = next((settings[key] for key in _JSON_KEYS if key in settings), None)
    if isinstance(names, list | tuple):
        names = dict(enumerate(names))
    if not isinstance(names, dict) or not all(
        re.fullmatch("[0-9]{1,9}", str(index)) and isinstance(name, str | int)
        for index, name in names.items()
    ):
        return ()
    return labels_by_index({int(index): str(name) for index, name in names.items()})
