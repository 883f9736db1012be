"""A zip in memory: the one that metadata writers append to a model, or a bundle."""

import copy
import io
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator, Mapping

from tflite_cy.errors import ModelError

MAX_FILE_SIZE = 256 << 20

_CAP = f"the limit of {MAX_FILE_SIZE >> 20} MB"
_END_RECORD = struct.Struct("<4s16xH")
_END_MAGIC = b"PK\x05\x06"
_ENCRYPTED = 1
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OSError,
    OverflowError,
    ValueError,
)


def packed_name(name: str) -> str:
    return f"the packed file {name[:80]!r}"


class PackedFiles(Mapping[str, bytes]):
    """A read-only mapping from name to content. Each look-up inflates the file anew."""

    def __init__(self, buffer: memoryview, what: str = "the model's packed zip") -> None:
        self._buffer = buffer
        # A ZipFile for each thread, since a forked child could find a shared one's lock held.
        self._local = threading.local()
        self._entries = self._read_directory(what) if self._is_zip() else {}

    def __getitem__(self, name: str) -> bytes:
        if name not in self._entries:
            raise KeyError(f"no packed file {name!r}; the model has {list(self._entries)}")
        size = self._size(name)
        if size > MAX_FILE_SIZE:
            raise ModelError(f"{packed_name(name)} inflates to {size:,} bytes, past {_CAP}")
        # One more byte shows a header that claims too little.
        return self._head(name, size + 1)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<packed files {list(self._entries)}>"

    def __getstate__(self) -> dict[str, object]:
        return {"_buffer": self._buffer, "_entries": self._entries}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _local=threading.local())

    def _size(self, name: str) -> int:
        """The most bytes that looking up `name` can return."""
        return self._entries[name].file_size

    def _is_zip(self) -> bool:
        return _ends_with_zip(self._buffer)

    def _head(self, name: str, count: int) -> bytes:
        """Inflate no more than a file's first `count` bytes."""
        entry, what = copy.copy(self._entries[name]), packed_name(name)
        if entry.flag_bits & _ENCRYPTED:
            raise ModelError(f"{what} is encrypted")
        # With the other methods, `read` inflates without bound before it cuts to size.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ModelError(
                f"{what} uses zip compression method {entry.compress_type}; "
                "expected stored or deflated"
            )
        entry.file_size += 1
        try:
            file = self._archive().open(entry)
        except _ZIP_ERRORS as error:
            raise ModelError(f"{what} has a corrupt header: {error}") from None
        problem = f"{what} inflates to the wrong size or checksum: it is corrupt, or evades {_CAP}"
        try:
            with file:
                data = file.read(count)
        except _ZIP_ERRORS as error:
            raise ModelError(f"{problem} ({error})") from None
        if len(data) != min(count, self._size(name)):
            raise ModelError(problem)
        return data

    def _archive(self) -> zipfile.ZipFile:
        if not hasattr(self._local, "archive"):
            self._local.archive = zipfile.ZipFile(_BufferFile(self._buffer))
        archive: zipfile.ZipFile = self._local.archive
        return archive

    def _read_directory(self, what: str) -> dict[str, zipfile.ZipInfo]:
        try:
            entries = self._archive().infolist()
        except _ZIP_ERRORS as error:
            raise ModelError(f"{what} is corrupt: {error}") from None
        if sum(entry.compress_size for entry in entries) > len(self._buffer):
            raise ModelError(f"{what} is corrupt: its files overlap or end early")
        return {entry.filename: entry for entry in entries if not entry.filename.endswith("/")}


class _BufferFile(io.RawIOBase):
    """A file over a buffer. `io.BytesIO` would copy the whole model."""

    def __init__(self, buffer: memoryview) -> None:
        self._buffer = buffer
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._buffer))[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._buffer[self._position : None if size < 0 else self._position + size]
        self._position += len(data)
        return data.tobytes()


def _ends_with_zip(buffer: memoryview) -> bool:
    """Stricter than `zipfile.is_zipfile`, which four bytes of weights can fool."""
    tail = buffer[-(_END_RECORD.size + 0xFFFF) :].tobytes()
    start = tail.rfind(_END_MAGIC)
    if not 0 <= start <= len(tail) - _END_RECORD.size:
        return False
    end: int = start + _END_RECORD.size + _END_RECORD.unpack_from(tail, start)[1]
    return end <= len(tail) and not any(tail[end:])
