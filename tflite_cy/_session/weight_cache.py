"""Names, writes and checks XNNPACK's files of packed weights.

The runtime trusts whatever file it is given: it serves another model's weights without an error,
and it writes in place. So a file is named ``KEY-CHECKSUM.xnnpack``, where the key covers all that
decides its contents; it is written under another name and renamed; and the runtime gets the very
descriptor through which it was checked, for reading only.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import secrets
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from tflite_cy._custom_ops.base import Delegate
from tflite_cy._runtime.plan import Runner
from tflite_cy._schema.op_traits import PACKS_WEIGHTS
from tflite_cy._system import cpu
from tflite_cy.errors import DelegateError, LibraryError

from .tied_weights import ambiguous_weights

if TYPE_CHECKING:
    from tflite_cy._library.library import Library
    from tflite_cy._model.program import Program
    from tflite_cy._runtime.plan import Plan
    from tflite_cy._schema.description import Layout

    from .options import Options

_FORMAT = 1
# No kernel of XNNPACK pads a count of channels by more.
_MAX_TILE = 128
# The packing depends on the kernels, and those on the CPU's features.
_cpu_fingerprint = cache(cpu.fingerprint)


def open_cache(
    program: Program,
    library: Library,
    options: Options,
    latest_operators: bool,
    plan: Plan,
    fill: Callable[[BinaryIO], None],
) -> BinaryIO | None:
    """Open a whole cache file, calling `fill` to write one if need be.

    `plan` is the interpreter's just before XNNPACK is applied. Gives None if there are no weights
    for XNNPACK to pack, or if the new file is deleted at once.
    """
    if (weights := ambiguous_weights(program.layout)) is not None:
        raise DelegateError(
            f"weight_cache could give wrong results: two nodes share the weights {weights.name!r} "
            "but differ in their options, bias or quantization. Drop the option."
        )
    folder = Path(str(options.weight_cache))
    key = _key(program, library, options, latest_operators, plan)
    try:
        if (file := _open_whole(folder, key)) is None:
            _write(folder, key, program.layout, fill)
            file = _open_whole(folder, key)
    except LibraryError:
        raise
    except OSError as error:
        raise DelegateError(f"cannot keep a weight cache in {str(folder)!r}: {error}") from error
    if file is not None and os.fstat(file.fileno()).st_size == 0:
        file.close()
        return None
    return file


def _open_whole(folder: Path, key: str) -> BinaryIO | None:
    with contextlib.suppress(FileNotFoundError):
        for path in folder.glob(f"{key}-*.xnnpack"):
            with contextlib.ExitStack() as opened:
                file = opened.enter_context(path.open("rb"))
                if path.name == _name(key, file):
                    opened.pop_all()
                    return file
    return None


def _write(folder: Path, key: str, layout: Layout, fill: Callable[[BinaryIO], None]) -> None:
    # This also fails if another process deletes the folder just then.
    for attempts_left in reversed(range(10)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            break
        except (FileExistsError, FileNotFoundError):
            if not attempts_left:
                raise
    draft = folder / f".building-{secrets.token_hex(8)}"
    with contextlib.suppress(FileNotFoundError), _scratch_file(folder, layout) as packed:
        fill(packed)
        try:
            with draft.open("xb") as copy:
                packed.seek(0)
                shutil.copyfileobj(packed, copy)
            draft.replace(folder / _name(key, packed))
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _scratch_file(folder: Path, layout: Layout) -> Iterator[BinaryIO]:
    """Give a file that cannot fill up, since the runtime aborts the process if a write fails."""
    room = _packed_size_bound(layout)
    if sys.platform != "win32":
        import resource

        if 0 <= (limit := resource.getrlimit(resource.RLIMIT_FSIZE)[0]) < room:
            raise OSError(f"it may need {room:,} bytes, and `ulimit -f` allows a file {limit:,}")
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("weights"), "w+b", buffering=0) as file:
            yield file
        return
    if shutil.disk_usage(folder).free < room:
        raise OSError(f"it may need {room:,} bytes, which its disk does not have free")
    with (
        tempfile.TemporaryDirectory(dir=folder, prefix=".building-") as scratch,
        Path(scratch, "weights").open("w+b", buffering=0) as file,
    ):
        yield file


def _packed_size_bound(layout: Layout) -> int:
    """Count four bytes a weight, with both channel axes padded in each group."""
    weights = 1 << 14
    for graph in layout.subgraphs:
        for node in graph.operators:
            if node.name in PACKS_WEIGHTS and len(node.inputs) > 1:
                source, shape = (graph.tensors[at].shape for at in node.inputs[:2])
                first, *middle, last = (1, 1, *shape)[-max(len(shape), 2) :]
                groups = 1
                if node.name == "CONV_2D" and source:
                    groups = source[-1] // max(last, 1)
                elif node.name == "BATCH_MATMUL":
                    *middle, first = first, *middle
                weights += (first + groups * _MAX_TILE) * math.prod(middle) * (last + _MAX_TILE)
    return 4 * weights


def _name(key: str, file: BinaryIO) -> str:
    checksum = 0
    file.seek(0)
    while block := file.read(1 << 20):
        checksum = zlib.crc32(block, checksum)
    return f"{key}-{checksum:08x}.xnnpack"


def _key(
    program: Program,
    library: Library,
    options: Options,
    latest_operators: bool,
    plan: Plan,
) -> str:
    stat = os.stat(library.path) if os.path.exists(library.path) else None
    facts = (
        _FORMAT,
        program.digest,
        (library.path, library.version, stat and (stat.st_size, stat.st_mtime_ns)),
        _cpu_fingerprint(),
        (options.allow_fp16, options.keep, sorted(options.custom_ops or ())),
        latest_operators,
        [_taken_by(delegate, program.layout, plan) for delegate in options.delegates],
        *plan.taken_from_xnnpack(),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


def _taken_by(delegate: object, layout: Layout, plan: Plan) -> object:
    """XNNPACK packs only the weights of the nodes that earlier delegates leave to it."""
    if not isinstance(delegate, Delegate):
        return repr(delegate)
    steps = [step for step in plan.run_by(Runner.DELEGATE) if step.name == type(delegate).__name__]
    taken = {(step.subgraph, node) for step in steps for node in step.nodes}
    return [
        (graph.index, node.index) in taken for graph in layout.subgraphs for node in graph.operators
    ]
