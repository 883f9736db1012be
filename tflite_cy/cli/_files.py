"""Finds the input files, tells their kinds, and reads NumPy's."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic
from numpy.typing import NDArray

from tflite_cy import Frame, SoundClassifier, video
from tflite_cy.inspection import Ports

from ._failures import CommandError, UsageError
from ._terminal import Terminal, counted

Kind = Literal["npy", "npz", "sound", "csv", "image", "video"]
# What a folder gives. A CSV in it is more likely labels or an earlier result.
_SUFFIXES = (".npy", ".npz", *Frame.SUFFIXES)
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_IMAGE_MARKS = (b"\xff\xd8", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_SOUND_MARKS = re.compile(rb"(RIFF|RF64)....WAVE|FORM....AIF|fLaC\W|OggS\0|ID3[\2-\4]", re.DOTALL)


class Job(NamedTuple):
    """The files for one run: one for each input in order, or one .npz for them all."""

    paths: tuple[Path, ...]

    @property
    def name(self) -> str:
        return " + ".join(map(str, self.paths))

    @property
    def kind(self) -> Kind | None:
        """That of its only file."""
        with suppress(CommandError, OSError):  # Running it reports that.
            return kind_of(self.paths[0]) if len(self.paths) == 1 else None
        return None


def find_jobs(words: Sequence[str], ports: Ports, terminal: Terminal) -> list[Job]:
    count, listed = len(ports), ", ".join(ports.names)
    if not count:
        if words:
            raise UsageError("the model takes no inputs")
        return [Job(())]
    if not words:
        raise UsageError(f"give an INPUT: a file or folder for {listed}")

    named = [_named_file(word, ports) for word in words]
    if any(named):
        files = dict(pair for pair in named if pair)
        if len(files) != count or len(words) != count:
            raise UsageError(f"give NAME=FILE once for each of {listed}")
        return [Job(tuple(files[position] for position in range(count)))]

    paths = [Path(word) for word in words]
    if count == 1 or all(path.is_dir() or path.suffix.lower() == ".npz" for path in paths):
        return [Job((file,)) for path in paths for file in _files_at(path, ports, terminal)]
    if len(paths) != count:
        raise UsageError(
            f"the model has {count} inputs ({listed}) and got {counted(len(paths), 'file')}. "
            "Give one for each, in order or as NAME=FILE, or a .npz that holds them all."
        )
    return [Job(tuple(paths))]


def _named_file(word: str, ports: Ports) -> tuple[int, Path] | None:
    name, equals, file = word.partition("=")
    if not equals or os.path.exists(word):
        return None
    if name in ports:
        return ports.index(name), Path(file)
    if os.path.exists(file):
        raise UsageError(f"no input is named {name!r}; the model has {', '.join(ports.names)}")
    return None


def _files_at(path: Path, ports: Ports, terminal: Terminal) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    files = sorted(_walk(path))
    suffixes = (*_SUFFIXES, *(video.SUFFIXES if find_spec("av") else ()))
    # Sounds that lie among a picture model's pictures are not meant for it.
    layout = ports[0].image_layout
    takes_pictures = layout is not None and 1 not in (layout.height, layout.width)
    if not (takes_pictures and any(file.suffix.lower() in suffixes for file in files)):
        suffixes += SoundClassifier.SUFFIXES
    readable = [file for file in files if file.suffix.lower() in suffixes]
    others = [file for file in files if file.suffix.lower() not in suffixes]
    if any(file.suffix.lower() in video.SUFFIXES for file in others):
        terminal.note(f"{path}: to run its videos too, pip install 'tflite_cy[video]'")
    if not readable:
        # It stays in the list, to be reported like any other unreadable input.
        return [path]
    if others:
        terminal.note(
            f"{path}: skipped {counted(len(others), 'file')} of another kind, such as "
            f"{others[0].name}"
        )
    return readable


def _walk(root: Path) -> Iterator[Path]:
    """Enter each folder once: by its own name if it lies within `root`, else through a link."""

    def refuse(error: OSError) -> None:
        raise error

    seen = set()
    tops = [root]
    for top in tops:
        for parent, folders, files in os.walk(top, onerror=refuse):
            real = Path(parent).resolve()
            if real in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            links = filter(Path.is_symlink, (Path(parent, name) for name in folders))
            # A link back up would bring in all that lies around the folder.
            above = {*real.parents, *root.resolve().parents}
            tops += [link for link in links if link.resolve() not in above]
            yield from (Path(parent, name) for name in files if not name.startswith("."))


def kind_of(path: Path) -> Kind:
    """Tell a file's kind by its first bytes, or for the rarer images by its name."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise CommandError(
            "the folder holds no image, video, sound, .npy or .npz file. Name a CSV itself"
        )
    if not stat.S_ISREG(mode):
        raise CommandError("not a regular file. Save the data first.")
    with path.open("rb") as file:
        head = file.read(12)
    if not head:
        raise CommandError("the file is empty")
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    is_table = path.suffix.lower() in _TABLE_SUFFIXES
    if head.startswith(b"PK\3\4" if is_table else b"PK"):
        return "npz"
    if _SOUND_MARKS.match(head) and path.suffix.lower() != ".ogv":
        return "sound"
    if head.startswith(_IMAGE_MARKS) or path.suffix.lower() in Frame.SUFFIXES:
        return "image"
    if is_table:
        return "csv"
    if video.is_video(head, path) and path.suffix.lower() not in (
        ".m4a",
        *SoundClassifier.SUFFIXES,
    ):
        return "video"
    if path.suffix.lower() in SoundClassifier.SUFFIXES:
        return "sound"
    if head[4:11] == b"ftypM4A" or path.suffix.lower() == ".m4a":
        raise CommandError("M4A sounds are not read. Convert it to WAV or FLAC.")
    if head[4:11] == b"ftyphei":
        raise CommandError("HEIC pictures are not read. Convert it to JPEG.")
    raise CommandError(
        "its content is not an image, video, sound, .npy or .npz, nor is it named .csv"
    )


def read_npy(path: Path) -> NDArray[Any]:
    with _reading_arrays(), path.open("rb") as file:
        _refuse_objects(file)
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


def read_npz(path: Path, ports: Ports, wanted: Sequence[int]) -> list[NDArray[Any]]:
    """Give an array for each wanted input: by name, by NumPy's arr_0, arr_1..., or the only one."""
    with _reading_arrays(), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        keys = _keys_for(archive.files, ports, wanted)
        for member in {f"{key}.npy" for key in keys}.intersection(archive.zip.namelist()):
            with archive.zip.open(member) as stored:
                _refuse_objects(stored)
        return [np.asarray(archive[key]) for key in keys]


def _keys_for(keys: list[str], ports: Ports, wanted: Sequence[int]) -> list[str]:
    by_name = {ports.index(key): key for key in keys if key in ports}
    if by_name.keys() >= set(wanted):
        return [by_name[position] for position in wanted]
    unnamed = [f"arr_{number}" for number in range(len(wanted))]
    if set(keys) == set(unnamed):
        return unnamed
    if len(keys) == len(wanted) == 1:
        return keys
    names = [ports.names[position] for position in wanted]
    raise CommandError(f"it holds {keys}, and the model's inputs are {names}")


def _refuse_objects(file: IO[bytes]) -> None:
    read_header = read_array_header_1_0 if read_magic(file) == (1, 0) else read_array_header_2_0
    if read_header(file)[2].hasobject:
        raise CommandError(
            "it holds pickled Python objects, which are never loaded. "
            "Save an array of numbers or of str."
        )


@contextmanager
def _reading_arrays() -> Iterator[None]:
    try:
        yield
    except CommandError:
        raise
    except Exception as error:  # A damaged header raises whatever Python's own parser does.
        raise CommandError(f"the file is damaged or cut short: {error}") from None
