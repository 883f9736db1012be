"""Everything that is printed. Text from a model or a file name is never acted on."""

from __future__ import annotations

import json
import math
import os
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.progress import Progress
    from rich.text import Text

_BAR_WIDTH = 20
_LINES_AT_ONCE = 4096
_PROGRESS_DELAY, _PROGRESS_INTERVAL = 0.5, 0.1
# A file or a pipe has no edge to wrap at.
_UNWRAPPED = 10_000
# Some scripts need the zero-width joiners. The other format characters can reorder a line.
_JOINERS = "\u200c\u200d"
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")


class Bar(NamedTuple):
    """A table cell that draws a fraction."""

    fraction: float


def plain(text: str, encoding: str = "utf-8") -> str:
    """Spell out control characters, and whatever the encoding lacks."""
    if not text.isprintable():
        text = "".join(
            ascii(character)[1:-1]
            if unicodedata.category(character) in _UNSAFE_CATEGORIES and character not in _JOINERS
            else character
            for character in text
        )
    return text.encode(encoding, "backslashreplace").decode(encoding)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(nbytes: int) -> str:
    from rich.filesize import decimal

    return decimal(nbytes)


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _encoding(stream: TextIO | None) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def _send(stream: TextIO | None, text: str) -> None:
    if stream is None:
        return
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # Otherwise Python tries the same write at exit, and prints that failure.
        with suppress(OSError), open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        raise


class Terminal:
    """Results go to stdout. Notes, errors and progress go to stderr.

    Attributes
    ----------
    notes : list of str
        Each note so far, once.
    outlives_reader : bool
        Go on when stdout's reader has left, since there is still a file to save.
    """

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.outlives_reader = False
        self._progress: Progress | None = None
        self._has_written = False

    @cached_property
    def _console(self) -> Console:
        from rich.console import Console

        return Console(width=None if sys.stdout and sys.stdout.isatty() else _UNWRAPPED)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            self._tell("note", message)

    def error(self, message: str) -> None:
        self._tell("error", message)

    def json(self, report: dict[str, Any]) -> None:
        self._write(json.dumps(_without_nan(report), indent=2, allow_nan=False) + "\n")

    def heading(self, title: str, detail: str = "") -> None:
        text = self._text("")
        text.append_text(self._text(title, "bold"))
        if detail:
            text.append_text(self._text(f"  {detail}", "dim"))
        if self._has_written:
            self._write("\n")
        self._render(text)

    def lines(self, lines: Iterable[str]) -> None:
        """Print indented lines. Far quicker than a table, for thousands of rows."""
        encoding = _encoding(sys.stdout)
        texts = (f"  {plain(line, encoding)}".rstrip() + "\n" for line in lines)
        while part := "".join(islice(texts, _LINES_AT_ONCE)):
            self._write(part)

    def table(
        self,
        rows: Sequence[Sequence[str | Bar]],
        header: Sequence[str] = (),
        right: Sequence[int] = (),
    ) -> None:
        """Print an indented table. The columns in `right` are aligned as numbers."""
        from rich.padding import Padding
        from rich.table import Table

        if not rows:
            return self.lines(["none"])
        table = Table(box=None, show_header=bool(header), header_style="dim", pad_edge=False)
        used = [column for column in range(len(rows[0])) if any(row[column] for row in rows)]
        for column in used:
            title = header[column] if header else ""
            table.add_column(title, justify="right" if column in right else "left", overflow="fold")
        for row in rows:
            table.add_row(*(self._cell(row[column]) for column in used))
        self._render(Padding.indent(table, 2))

    @contextmanager
    def progress(self, title: str) -> Iterator[Callable[[float], None]]:
        """Give a function to call with the fraction done. A bar shows once the work is slow."""
        due = time.monotonic() + _PROGRESS_DELAY if sys.stderr and sys.stderr.isatty() else math.inf

        def report(fraction: float) -> None:
            nonlocal due
            if time.monotonic() >= due:
                due = time.monotonic() + _PROGRESS_INTERVAL
                bar = self._progress = self._progress or _new_progress(title)
                bar.update(bar.task_ids[0], completed=fraction)
                _show(bar)

        try:
            yield report
        finally:
            bar, self._progress = self._progress, None
            if bar is not None:
                bar.stop()

    def _text(self, text: str, style: str = "") -> Text:
        from rich.text import Text

        return Text(plain(text, _encoding(sys.stdout)), style)

    def _cell(self, cell: str | Bar) -> Text:
        if isinstance(cell, str):
            return self._text(cell)
        eighths = round(8 * _BAR_WIDTH * min(cell.fraction, 1)) if cell.fraction > 0 else 0
        if self._console.options.ascii_only:
            return self._text("#" * (eighths // 8), "cyan")
        return self._text("█" * (eighths // 8) + " ▏▎▍▌▋▊▉"[eighths % 8].strip(), "cyan")

    def _render(self, renderable: RenderableType) -> None:
        with self._console.capture() as captured:
            self._console.print(renderable)
        self._write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))

    def _write(self, text: str) -> None:
        self._has_written = True
        try:
            with self._bar_hidden(sys.stdout):
                _send(sys.stdout, text)
        except BrokenPipeError:
            if not self.outlives_reader:
                raise

    def _tell(self, kind: str, message: str) -> None:
        with self._bar_hidden(sys.stderr), suppress(OSError):
            _send(sys.stderr, f"{kind}: {plain(message, _encoding(sys.stderr))}\n")

    @contextmanager
    def _bar_hidden(self, stream: TextIO | None) -> Iterator[None]:
        bar = self._progress if stream and stream.isatty() else None
        if bar is not None:
            bar.stop()
        yield
        if bar is not None:
            _show(bar)


def _new_progress(title: str) -> Progress:
    from rich.console import Console
    from rich.progress import Progress

    # No refreshing thread, which would disturb a benchmark.
    bar = Progress(
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task(title, total=1)
    return bar


def _show(bar: Progress) -> None:
    bar.start()
    bar.refresh()
    # Ctrl-C ends the process at once, which would leave the cursor hidden.
    bar.console.show_cursor()
