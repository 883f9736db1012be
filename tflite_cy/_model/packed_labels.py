"""Finds a model's class names among its packed files."""

from collections.abc import Iterable
from itertools import zip_longest

from tflite_cy._schema.archive import PackedFiles, packed_name
from tflite_cy._schema.metadata import AssociatedFile, Metadata, TensorMetadata
from tflite_cy._schema.text import decode_text
from tflite_cy.errors import ModelError

from .label_maps import names_in_settings, numbered_names
from .labels import labels_by_index, parse_labels

# A tuple of short strings takes many times the memory of its text.
_MAX_LABEL_FILE_SIZE = 8 << 20
_LABEL_KINDS = ("axis_labels", "value_labels")
_LABEL_SUFFIXES = ("", "txt", "csv", "json", "pbtxt", "labels", "names")


def find_labels(metadata: Metadata, files: PackedFiles) -> tuple[str, ...]:
    labels = declared_labels(metadata.outputs, files)
    if labels is None:
        name = next(filter(_is_label_file, files), None)
        labels = () if name is None else _read_file(files, name, is_declared=False)
    return labels or labels_by_index(names_in_settings(metadata.json))


def declared_labels(
    outputs: Iterable[TensorMetadata], files: PackedFiles
) -> tuple[str, ...] | None:
    """Read the labels of the first of these outputs that declares any."""
    for output in outputs:
        declared = [
            each for each in output.files if each.kind in _LABEL_KINDS and each.name in files
        ]
        if not declared:
            continue
        best = min(declared, key=_preference)
        names = _read_file(files, best.name, is_declared=True)
        if best is declared[0] or (all(names) and names):
            return names
        # A translation may leave some classes out.
        ids = _read_file(files, declared[0].name, is_declared=True)
        return tuple(name or first for name, first in zip_longest(names, ids, fillvalue=""))
    return None


def _preference(file: AssociatedFile) -> tuple[bool, bool]:
    """A file with a locale holds names for people. One without may hold ids, such as /m/09x0r."""
    language = (file.locale or "").lower().replace("_", "-").partition("-")[0]
    return not language, language != "en"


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
        return labels_by_index(numbered_names(text) or {})
    # The metadata's schema says that line i names class i.
    return parse_labels(text, keeps_order=is_declared)
