"""The file that -o names, which is written whole or not at all."""

import os
import secrets
import shutil
import signal
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from tflite_cy.tasks import Window

from ._failures import CommandError, UsageError, on_interrupt
from ._ranking import Rankings, Result
from ._results import Outcome


class Writer:
    """A format of -o. `keeps_windows` asks for all of a sound's outputs in its outcome."""

    keeps_windows = False

    def begin_file(self) -> None:
        """Called before the outcomes of each job."""

    def add(self, outcome: Outcome, rankings: Rankings) -> None:
        raise NotImplementedError

    def add_window(self, name: str, window: Window, ranked: Sequence[Result]) -> None:
        """Called before a sound's outcome: with --timeline, or if it has no classes."""

    def end_file(self, name: str) -> None:
        """Called after them, if the job did not fail."""

    def undo_file(self) -> None:
        """Forget what came since `begin_file`: a video can turn out to be damaged halfway."""

    def write(self, file: BinaryIO) -> str:
        """Give a few words on what was written."""
        raise NotImplementedError


class Target:
    """Checks the file at once, so that no long run ends in a refusal."""

    def __init__(self, given: str, sources: Iterable[str | Path]) -> None:
        self._given = given
        self._path = path = Path(os.path.realpath(given))
        self.folder = path.parent
        if path.exists() and any(os.path.exists(at) and path.samefile(at) for at in sources):
            raise UsageError(f"-o {given} would overwrite an input")
        self.format = given.lower().rpartition(".")[2]
        if "." not in given or self.format not in ("npy", "npz", "csv", "png"):
            raise UsageError(f"-o {given}: the name must end in .csv, .png, .npy or .npz")
        if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
            raise CommandError(f"cannot write {given}: it is read-only, or not a file")
        try:
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise self._refusal(error) from None

    def save(self, writer: Writer) -> str:
        draft = self._path.with_name(f".tflite-cy-{secrets.token_hex(8)}")
        with on_interrupt(signal.default_int_handler):
            try:
                with draft.open("xb") as file:
                    detail = writer.write(file)
                    file.flush()
                    os.fsync(file.fileno())
                if self._path.exists():
                    shutil.copymode(self._path, draft)
                draft.replace(self._path)
            except OSError as error:
                raise self._refusal(error) from None
            finally:
                draft.unlink(missing_ok=True)
        return detail

    def _refusal(self, error: OSError) -> CommandError:
        return CommandError(f"cannot write {self._given}: {error.strerror or error}")
