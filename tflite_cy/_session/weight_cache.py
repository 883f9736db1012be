"""Names, writes and checks XNNPACK's files of packed weights.

The runtime trusts whatever file it is given: it serves another model's weights without an error,
and it writes in place. So a file is named ``KEY-CHECKSUM.xnnpack``, where the key covers all that
decides its contents; it is built under another name and renamed; and it is checked before use.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tflite_cy._ops.base import Delegate, Node
from tflite_cy.errors import DelegateError, LibraryError

from .shared_weights import ambiguous_weights

if TYPE_CHECKING:
    from tflite_cy._library.library import Library
    from tflite_cy._model.program import Program

    from .options import Options

_FORMAT = 1
# Packing widens sparse and half-precision weights.
_GROWTH = 8


def ready_file(
    program: Program,
    library: Library,
    options: Options,
    latest_operators: bool,
    withheld: list[tuple[int, int]],
    fill: Callable[[str], None],
) -> str | None:
    """Give the path of a whole cache file, calling `fill` to write one if need be.

    `withheld` are the nodes that our kernels take, by subgraph and number. Gives None if there are
    no weights for XNNPACK to pack.
    """
    folder = Path(str(options.weight_cache))
    key = _key(program, library, options, latest_operators, withheld)
    try:
        for path in folder.glob(f"{key}-*.xnnpack"):
            with contextlib.suppress(FileNotFoundError):
                if path.name == _name(key, path):
                    return str(path) if path.stat().st_size else None
        weights = ambiguous_weights(program.layout)
        if weights is not None:
            raise DelegateError(
                f"weight_cache would give wrong results: two nodes share the weights "
                f"{weights.name!r} but not their bias or quantization. Drop the option."
            )
        folder.mkdir(parents=True, exist_ok=True)
        # The runtime aborts the process if a write fails.
        room = _GROWTH * len(program.buffer) + (1 << 20)
        if shutil.disk_usage(folder).free < room:
            raise OSError(f"its disk has fewer than {room:,} bytes free")
        with tempfile.TemporaryDirectory(dir=folder, prefix=".building-") as scratch:
            draft = Path(scratch, "weights")
            fill(str(draft))
            draft.touch()
            path = draft.replace(folder / _name(key, draft))
            return str(path) if path.stat().st_size else None
    except LibraryError:
        raise
    except OSError as error:
        raise DelegateError(f"cannot keep a weight cache in {str(folder)!r}: {error}") from error


def _name(key: str, path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return f"{key}-{checksum:08x}.xnnpack"


def _key(
    program: Program,
    library: Library,
    options: Options,
    latest_operators: bool,
    withheld: list[tuple[int, int]],
) -> str:
    stat = os.stat(library.path) if os.path.exists(library.path) else None
    facts = (
        _FORMAT,
        program.digest,
        (library.path, library.version, stat and (stat.st_size, stat.st_mtime_ns)),
        _cpu(),
        (options.allow_fp16, options.keep, sorted(options.custom_ops or ())),
        latest_operators,
        [_claims(delegate, program) for delegate in options.delegates],
        *withheld,
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


def _claims(delegate: object, program: Program) -> object:
    """XNNPACK packs only the weights of the nodes that earlier delegates leave to it."""
    if not isinstance(delegate, Delegate):
        return repr(delegate)
    return [
        bool(delegate.claims(Node(graph, node.index)))
        for graph in program.layout.subgraphs
        for node in graph.operators
    ]


@cache
def _cpu() -> tuple[str, ...]:
    """The packing depends on the kernels, and those on the CPU's features."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return platform.machine(), platform.node()
    features = {line for line in lines if line.startswith(("flags", "Features", "CPU part"))}
    return platform.machine(), *sorted(features)
