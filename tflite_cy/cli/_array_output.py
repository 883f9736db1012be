"""Writes the outputs as plain .npy or .npz."""

import zipfile
from collections.abc import Sequence
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.lib.format import write_array, write_array_header_1_0
from numpy.typing import NDArray

from ._failures import CommandError
from ._ranking import Rankings
from ._results import Outcome
from ._samples import Sample, Stack, joined
from ._saving import Writer
from ._terminal import plain

FILES_KEY = "_files"
_NAMES_AT_ONCE = 4096


class ArrayWriter(Writer):
    keeps_windows = True

    def __init__(self, names: Sequence[str], is_archive: bool, is_single: bool) -> None:
        """`is_single` keeps the model's own shapes, for one file that was named by itself."""
        self._names, self._is_archive, self._is_single = names, is_archive, is_single
        self._kept: list[Outcome] = []

    def begin_file(self) -> None:
        self._mark = len(self._kept)

    def undo_file(self) -> None:
        del self._kept[self._mark :]

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        self._kept.append(outcome._replace(frame=None))
        first = self._kept[0].samples[0]
        samples = outcome.samples
        for sample in [samples[0]] if isinstance(samples, Stack) else samples:
            for name, wanted, values in zip(self._names, first, sample, strict=True):
                if values.shape != wanted.shape:
                    raise CommandError(
                        f"cannot save one array: output {name!r} is {list(wanted.shape)} for the "
                        f"first sample and {list(values.shape)} in {outcome.name}. Run them apart."
                    )

    def write(self, file: BinaryIO) -> str:
        outputs = self._kept[0].whole() if self._is_single else self._rows()
        arrays = list(map(_without_objects, self._names, outputs))
        if self._is_archive:
            self._write_archive(file, arrays)
        else:
            np.save(file, arrays[0], allow_pickle=False)
        return ", ".join(str(list(array.shape)) for array in arrays)

    def _rows(self) -> Sample:
        drops = self._kept[0].drops_unit_axis
        by_file = [joined(outcome.samples, drops) for outcome in self._kept]
        return [np.concatenate(parts) for parts in zip(*by_file, strict=True)]

    def _write_archive(self, file: BinaryIO, arrays: Sample) -> None:
        members = {}
        for position, (name, array) in enumerate(zip(self._names, arrays, strict=True)):
            key = plain(name)
            while not key or key in members or key == FILES_KEY:
                key += f"_{position}"
            members[key] = array
        # np.savez takes names as keywords, so it cannot save an output named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for key, array in members.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    write_array(member, array, allow_pickle=False)
            with archive.open(f"{FILES_KEY}.npy", "w", force_zip64=True) as member:
                self._write_file_names(member)

    def _write_file_names(self, member: IO[bytes]) -> None:
        """Write each row's, a few at a time: as one array they can be far larger than the rows."""
        names = np.array([outcome.name for outcome in self._kept], str)
        lengths = [len(outcome.samples) for outcome in self._kept]
        header = {"descr": names.dtype.str, "fortran_order": False, "shape": (sum(lengths),)}
        write_array_header_1_0(member, header)
        for at, length in enumerate(lengths):
            for start in range(0, length, _NAMES_AT_ONCE):
                member.write(names[at : at + 1].tobytes() * min(_NAMES_AT_ONCE, length - start))


def _without_objects(name: str, array: NDArray[Any]) -> NDArray[Any]:
    """Give strings as NumPy's bytes, since an array of objects would need pickle."""
    if array.dtype != object:
        return array
    if any(text.endswith(b"\0") for text in array.flat):
        raise CommandError(
            f"cannot save an array: a string of output {name!r} ends in a NUL, which NumPy would "
            "drop. Save a .csv."
        )
    return array.astype(bytes)
