"""Writes the outputs as plain .npy or .npz."""

import zipfile
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from numpy.lib.format import write_array

from ._failures import CommandError
from ._results import Outcome, Rankings, Sample, joined
from ._terminal import plain

FILES_KEY = "_files"


class ArrayWriter:
    def __init__(self, names: Sequence[str], is_archive: bool, is_single: bool) -> None:
        """`is_single` keeps the model's own shapes, for one file that was named by itself."""
        self._names, self._is_archive, self._is_single = names, is_archive, is_single
        self._kept: list[Outcome] = []

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        self._kept.append(outcome)
        first = self._kept[0].samples[0]
        for sample in outcome.samples:
            for name, wanted, values in zip(self._names, first, sample, strict=True):
                if values.shape != wanted.shape:
                    raise CommandError(
                        f"cannot save one array: output {name!r} is {list(wanted.shape)} for the "
                        f"first sample and {list(values.shape)} in {outcome.name}. Run them apart."
                    )

    def write(self, file: BinaryIO) -> str:
        first = self._kept[0]
        samples = [sample for outcome in self._kept for sample in outcome.samples]
        outputs = first.whole() if self._is_single else joined(samples, first.drops_unit_axis)
        # An array of objects would need pickle.
        arrays = [array.astype(bytes) if array.dtype == object else array for array in outputs]
        if self._is_archive:
            self._write_archive(file, arrays)
        else:
            np.save(file, arrays[0], allow_pickle=False)
        return ", ".join(str(list(array.shape)) for array in arrays)

    def _write_archive(self, file: BinaryIO, arrays: Sample) -> None:
        files = [outcome.name for outcome in self._kept for _ in outcome.samples]
        members = {FILES_KEY: np.array(files, str)}
        for position, (name, array) in enumerate(zip(self._names, arrays, strict=True)):
            key = plain(name)
            while not key or key in members:
                key += f"_{position}"
            members[key] = array
        members[FILES_KEY] = members.pop(FILES_KEY)
        # np.savez takes names as keywords, so it cannot save an output named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for key, array in members.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    write_array(member, array, allow_pickle=False)
