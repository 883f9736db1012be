"""What a pool's streams have beyond an interpreter's."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from typing import Any, Protocol

from tflite_cy._interpreter.stream import Stream
from tflite_cy.errors import TFLiteError

from ._calls import Call, copied
from ._futures import Future
from ._workers import Workers


class _Owner(Protocol):
    _workers: Workers


class PoolStream(Stream):
    """A `Stream` whose calls run on whichever worker is free. It keeps its pool alive."""

    __slots__ = ("_pool",)
    _pool: _Owner

    def run_async(self, *arrays: Any) -> Coroutine[Any, Any, Any]:
        """Copy the inputs and queue a `run` at once, so that calls keep their order.

        Awaiting gives the result or the error. Cancelling drops a call that has not started.
        """
        return self._queued(Call(copied(arrays), False))

    def predict_async(
        self, *arrays: Any, mean: Any = None, std: Any = None
    ) -> Coroutine[Any, Any, Any]:
        """As `run_async`, for `predict`."""
        return self._queued(Call(copied(arrays), True, copied(mean), copied(std)))

    def _queued(self, call: Call) -> Coroutine[Any, Any, Any]:
        future = Future()
        try:
            self._pool._workers.submit(future, call, self)
        except TFLiteError as error:
            future.set_exception(error)
        return _QueuedCall(future)

    def close(self) -> None:
        super().close()
        self._pool._workers.forget_stream(self)


class _QueuedCall(Coroutine[Any, Any, Any]):
    """A plain coroutine would not see the cancelling of a task that has taken no step yet."""

    def __init__(self, future: Future) -> None:
        self._future, self._coroutine = future, _result_of(future)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *exception: Any) -> Any:
        self._future.cancel()
        return self._coroutine.throw(*exception)

    def close(self) -> None:
        self._future.cancel()
        self._coroutine.close()


async def _result_of(future: Future) -> Any:
    import asyncio

    return await asyncio.wrap_future(future)
