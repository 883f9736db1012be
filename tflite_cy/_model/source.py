"""Gets a model's bytes from a path, a buffer or a file, into memory that the runtime can use."""

import errno
import io
import os
import stat
from collections.abc import Sequence
from typing import Any

from tflite_cy._arrays.memory import PADDING, allocate
from tflite_cy.errors import ModelError

from .other_formats import HEAD_SIZE, is_bundle, require_tflite

_CHUNK_SIZE = 1 << 24
_COMPARED_AT_ONCE = 1 << 16
_MAX_BUNDLE_SIZE = 1 << 30


def name_of(source: object) -> str:
    """What messages call a source."""
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    name = getattr(source, "name", None) if hasattr(source, "read") else None
    return name if name and isinstance(name, str) else "<bytes>"


def read_source(source: Any) -> memoryview:
    """Copy a model or a bundle into read-only, aligned and padded memory."""
    if isinstance(source, str | os.PathLike):
        with _open(source) as file:
            return _read_file(file)
    try:
        view = memoryview(source)
    except TypeError:
        pass
    else:
        with view:
            return _copy_view(view)
    if not hasattr(source, "read"):
        raise TypeError(
            f"a model is a path, a bytes-like object or a binary file, not {type(source).__name__}"
        )
    return _read_stream(source)


def file_holds(path: "str | os.PathLike[Any]", data: memoryview) -> bool:
    """Whether a regular file has exactly these bytes. Anything else is left unread."""
    if not os.path.isfile(path) or os.path.getsize(path) != len(data):
        return False
    with open(path, "rb") as file:
        for start in range(0, len(data), _COMPARED_AT_ONCE):
            # A bytearray compares with memcmp, and a memoryview item by item.
            if bytearray(file.read(_COMPARED_AT_ONCE)) != data[start : start + _COMPARED_AT_ONCE]:
                return False
    return True


def map_source(source: object) -> memoryview:
    """Map a model's file read-only. A bundle is copied, since its files are not aligned enough."""
    import mmap

    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"mmap=True needs a path, not {type(source).__name__}")
    with _open(source) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ModelError("it is not a regular file, so it cannot be mapped; use mmap=False")
        head = file.read(HEAD_SIZE)
        if is_bundle(head):
            file.seek(0)
            return _read_file(file)
        require_tflite(head)
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def mapping_has_padding(mapped: memoryview, constants_end: int) -> bool:
    """Whether reading a little past the last constant stays inside the mapped pages."""
    import mmap

    return constants_end + PADDING <= len(mapped) + -len(mapped) % mmap.PAGESIZE


def _open(path: "str | os.PathLike[Any]") -> io.BufferedReader:
    if os.path.isdir(path):
        name = os.fsdecode(path)
        if os.path.exists(os.path.join(name, "saved_model.pb")):
            problem = "a TensorFlow SavedModel directory must be converted to .tflite first"
        else:
            problem = "expected a .tflite file, but this is a directory"
        raise IsADirectoryError(errno.EISDIR, problem, name)
    return open(path, "rb")


def _check(head: bytes, size: int) -> None:
    """Refuse what is not worth reading. A huge zip gets the advice to unzip it."""
    if size > _MAX_BUNDLE_SIZE or not is_bundle(head):
        require_tflite(head)


def _read_file(file: io.BufferedReader) -> memoryview:
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode):
        return _read_stream(file)
    _check(file.read(HEAD_SIZE), status.st_size)
    file.seek(0)
    memory = allocate(status.st_size)
    return memory[: file.readinto(memory)].toreadonly()


def _read_stream(file: Any) -> memoryview:
    # The head comes first, so that a huge or endless foreign stream is refused at once.
    head = b""
    while len(head) < HEAD_SIZE and (chunk := _read_chunk(file, HEAD_SIZE - len(head))):
        head += chunk
    if not head:
        raise ModelError("it is empty (0 bytes), or was already read to its end")
    _check(head, len(head))
    chunks, size = [head], len(head)
    while chunk := _read_chunk(file, _CHUNK_SIZE):
        chunks.append(chunk)
        size += len(chunk)
        _check(head, size)
    return _join(chunks)


def _read_chunk(file: Any, nbytes: int) -> bytes:
    # Reading a text file would fail on the model's bytes before it returned a str.
    is_text = isinstance(getattr(file, "encoding", None), str)
    chunk = "" if is_text else file.read(nbytes)
    if isinstance(chunk, str):
        raise TypeError("the model's file is open in text mode; open it with 'rb'")
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise TypeError(f"the model's file gave {type(chunk).__name__} from read(), not bytes")
    return bytes(chunk)


def _copy_view(view: memoryview) -> memoryview:
    is_flat = view.c_contiguous and view.ndim == 1 and view.format == "B"
    data = view if is_flat else view.tobytes()
    _check(bytes(data[:HEAD_SIZE]), len(data))
    return _join([data])


def _join(chunks: Sequence[bytes | memoryview]) -> memoryview:
    memory = allocate(sum(map(len, chunks)))
    start = 0
    for chunk in chunks:
        memory[start : start + len(chunk)] = chunk
        start += len(chunk)
    return memory.toreadonly()
