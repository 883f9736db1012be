"""Finds the models in a MediaPipe .task bundle or another zip, and in the zips inside it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tflite_cy._schema.archive import MAX_FILE_SIZE, PackedFiles
from tflite_cy.errors import ModelError

from .other_formats import HEAD_SIZE, ZIP, is_bundle, is_tflite

_MAX_DEPTH = 4
_MAX_FILES = 10_000
_NAMES_SHOWN = 20


class Member(NamedTuple):
    """A file in a bundle. Its `name` starts with those of the bundles that it lies in."""

    name: str
    size: int
    is_model: bool


class Bundle:
    """For one search: the limits count all that it has opened."""

    def __init__(self, buffer: memoryview) -> None:
        self._files = _open(buffer, "the zip")
        self._files_seen = self._bytes_inflated = 0

    def members(self) -> list[Member]:
        return list(self._walk(self._files, "", 1))

    def model(self, member: str | None) -> tuple[str, bytes]:
        """Give the full name and the bytes of a member, or of the only model."""
        return self._find(self._files, "", member, 1)

    def _find(
        self, files: PackedFiles, prefix: str, member: str | None, depth: int
    ) -> tuple[str, bytes]:
        if member is None:
            member = _only_model(list(self._walk(files, prefix, depth))).removeprefix(prefix)
            # The search for it goes the same way again.
            self._bytes_inflated = 0
        name = member if member in files else _enclosing(files, member)
        if name is not None and is_bundle(files._head(name, HEAD_SIZE)):
            inner, rest = self._nested(files, name, depth), member[len(name) + 1 :]
            return self._find(inner, f"{prefix}{name}/", rest or None, depth + 1)
        if name == member:
            return prefix + member, files[member]
        found = list(self._walk(files, prefix, depth))
        raise ModelError(
            f"it has no member {prefix + member!r}; it holds "
            f"{_listed([each for each in found if each.is_model] or found)}"
        )

    def _walk(self, files: PackedFiles, prefix: str, depth: int) -> Iterator[Member]:
        self._files_seen += len(files)
        if self._files_seen > _MAX_FILES:
            raise ModelError(f"it holds too many files to search, past the limit of {_MAX_FILES:,}")
        for name in files:
            head = files._head(name, HEAD_SIZE)
            if is_bundle(head):
                inner = self._nested(files, name, depth)
                yield from self._walk(inner, f"{prefix}{name}/", depth + 1)
                continue
            # A damaged model counts too, or another would open in its place.
            # A Mac adds a "._" file of the same name, which is no model.
            is_named = name.lower().endswith(".tflite") and "/._" not in f"/{name}"
            yield Member(prefix + name, files._size(name), is_tflite(head) or is_named)

    def _nested(self, files: PackedFiles, name: str, depth: int) -> PackedFiles:
        if depth == _MAX_DEPTH:
            raise ModelError(f"its zips are nested past the limit of {_MAX_DEPTH} deep")
        self._bytes_inflated += files._size(name)
        if self._bytes_inflated > MAX_FILE_SIZE:
            raise ModelError(f"the zips in it inflate past the limit of {MAX_FILE_SIZE >> 20} MB")
        return _open(memoryview(files[name]), f"the zip {name[:80]!r} in it")


def _open(buffer: memoryview, what: str) -> PackedFiles:
    files = PackedFiles(buffer, what)
    if not files._is_zip():
        raise ModelError(f"{what} is truncated or corrupt: its list of files is missing")
    return files


def _enclosing(files: PackedFiles, member: str) -> str | None:
    return next((name for name in files if member.startswith(f"{name}/")), None)


def _only_model(members: list[Member]) -> str:
    models = [member for member in members if member.is_model]
    if not models:
        raise ModelError(f"it is {ZIP}, not a TFLite model, and has none among {_listed(members)}")
    if len(models) > 1:
        raise ModelError(
            f"it is a bundle of {len(models)} models, so choose one with member= or --member: "
            f"{_listed(models)}"
        )
    return models[0].name


def _listed(members: list[Member]) -> str:
    names = [repr(member.name[:200]) for member in members[:_NAMES_SHOWN]]
    more = f" and {len(members) - len(names):,} more" if len(members) > len(names) else ""
    return (", ".join(names) or "0 files") + more
