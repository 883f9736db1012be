"""The two ways in which libsndfile gets a file's bytes."""

from __future__ import annotations

import io
import os
import threading
from bisect import bisect
from collections.abc import Callable
from itertools import accumulate
from typing import BinaryIO, TypeVar

from tflite_cy._runtime.thread_group import ThreadGroup
from tflite_cy.errors import MediaError

from .splice import Splice, read_at

_Result = TypeVar("_Result")


class WholeFile:
    """A file that libsndfile reads by itself, which it does without the GIL."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self.size = file, size
        self.tell, self.seek, self.read = file.tell, file.seek, file.read

    def for_decoder(self) -> int:
        """Give a descriptor that shares this position. libsndfile closes it, even if it fails."""
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        return os.dup(self._file.fileno())

    def decode(self, call: Callable[[], _Result]) -> _Result:
        return call()


class View:
    """The bytes of a `Splice`, as a file for libsndfile's callbacks.

    An exception cannot leave a callback, and would pass for the end of the file. So `decode`
    raises it afterwards, and keeps callbacks off the main thread, where Ctrl-C raises one.
    """

    def __init__(self, file: BinaryIO, splice: Splice) -> None:
        self._file, self._splice, self._position = file, splice, 0
        # Where each part starts in the view, and then where the last one ends.
        sizes = (end - start for start, end in splice.parts)
        self._starts = list(accumulate(sizes, initial=len(splice.head)))
        self.size = self._starts[-1]
        self._errors: list[BaseException] = []

    def for_decoder(self) -> View:
        return self

    def decode(self, call: Callable[[], _Result]) -> _Result:
        results = []

        def run() -> None:
            try:
                results.append(call())
            except BaseException as error:
                self._errors.append(error)

        if threading.current_thread() is threading.main_thread():
            helper = ThreadGroup("tflite_cy sound")
            try:
                helper.start([run])
            finally:
                helper.join()
        else:
            run()
        if self._errors:
            raise self._errors[0]
        return results[0]

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self._position = max(0, offset + (0, self._position, self.size)[whence])

    def read(self, count: int) -> bytes:
        data = self._splice.head[self._position : self._position + count]
        while len(data) < count and (position := self._position + len(data)) < self.size:
            part = bisect(self._starts, position) - 1
            wanted = min(count - len(data), self._starts[part + 1] - position)
            try:
                start = self._splice.parts[part][0] + position - self._starts[part]
                if not (more := read_at(self._file, start, wanted)):
                    raise MediaError("the file was cut short while it was being read")
            except Exception as error:
                self._errors.append(error)
                break
            data += more
        self._position += len(data)
        return data
