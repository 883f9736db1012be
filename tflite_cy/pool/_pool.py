"""The public class `Pool`."""

from __future__ import annotations

import concurrent.futures
from collections import deque
from collections.abc import Coroutine, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tflite_cy._runtime.threads import MAX_THREADS, checked_count

from ._calls import Call, blank_call, copied
from ._futures import Future, Receipt
from ._replicas import Recipe
from ._streams import PoolStream
from ._workers import Workers

if TYPE_CHECKING:
    from typing_extensions import Self

    from tflite_cy._interpreter.state import State
    from tflite_cy._model.model import Model, ModelSource

# `map` keeps about this much work queued for each worker, within these counts of items.
_QUEUED_SECONDS = 0.004
_FEWEST_QUEUED, _MOST_QUEUED = 2, 16


class Pool:
    """Runs one model on several interpreters at once. Any thread may call any method.

    Every call releases the GIL while the model runs, and gives results that the caller owns. A
    pool does not survive ``fork()``: in the child its calls raise `ClosedError`.

    Parameters
    ----------
    model : Model, path, bytes-like object or binary file
    workers : int, optional
        By default, the CPUs that this process may use, divided by `num_threads`.
    signature : str, optional
        The key of a signature to run instead of the main graph.
    independent : bool
        Reset a stateful model before each call.
    streams : bool
        Serve a stateful model through `stream`. It needs this, `independent` or `state`.
    state : State, optional
        Each call starts from it, and leaves it as it is. With `streams`, each new stream does.
    max_queue : int, optional
        With this many calls waiting, `submit` and the async calls raise `PoolFull`.
    **options
        Passed to each `Interpreter`. Python ops and delegates get calls from several threads.
    """

    __module__ = "tflite_cy"

    def __init__(
        self,
        model: ModelSource,
        workers: int | None = None,
        signature: str | None = None,
        independent: bool = False,
        *,
        streams: bool = False,
        state: State | None = None,
        max_queue: int | None = None,
        **options: Any,
    ) -> None:
        if workers is not None:
            workers = checked_count(workers, "workers", MAX_THREADS)
        bound = 0 if max_queue is None else checked_count(max_queue, "max_queue")
        self._recipe = Recipe.of(signature, bool(independent), bool(streams), state, options)
        replicas = self._recipe.build(model, workers)
        self._count = len(replicas.runners)
        self._workers = Workers(self, replicas, bound)

    @property
    def model(self) -> Model:
        """The model that new calls run on."""
        return self._workers.current().runners[0]._session.builder.model

    @property
    def workers(self) -> int:
        """How many calls can run at once."""
        return self._count

    def reload(self, model: ModelSource, *, state: State | None = None) -> None:
        """Build workers for another model, with the same options, and then switch to them.

        Calls go on meanwhile. One that was accepted before the switch runs on the old model. If
        this raises, the old model stays. It is refused while streams are open.

        `state` takes the place of the pool's own, which fits no other model.
        """
        self._workers.check_may_switch()
        recipe = self._recipe if state is None else self._recipe._replace(state=state)
        self._workers.switch(recipe.build(model, self._count, must_allocate=True))
        self._recipe = recipe

    def stream(self, state: State | None = None) -> PoolStream:
        """Open a `Stream`, whose calls run on whichever worker is free. `state` resumes one."""
        stream = self._workers.open_stream(PoolStream, state)
        stream._pool = self
        return stream

    def run(self, *arrays: Any, out: Any = None) -> Any:
        """Do `Interpreter.run` on the calling thread, once an interpreter is free."""
        return self._workers.perform(Call(arrays, False, out=out))

    def predict(self, *arrays: Any, out: Any = None, mean: Any = None, std: Any = None) -> Any:
        """Do `Interpreter.predict` on the calling thread, once an interpreter is free."""
        return self._workers.perform(Call(arrays, True, mean, std, out))

    def submit(
        self, *arrays: Any, predict: bool = False, mean: Any = None, std: Any = None
    ) -> concurrent.futures.Future[Any]:
        """Copy the inputs and queue one `run`, or one `predict`.

        The future holds the result or the error. It can be cancelled until it starts.
        """
        call = blank_call(predict, mean, std)._replace(arrays=copied(arrays))
        return self._workers.submit(Future(), call)

    def map(
        self, iterable: Iterable[Any], *, predict: bool = False, mean: Any = None, std: Any = None
    ) -> Generator[Any, None, None]:
        """Give the result for each item, lazily and in order.

        Each item is copied before the next is taken. At most 16 for each worker are taken ahead,
        and only 2 if the model is slow. An item's error is raised in its place and ends the
        iteration. Dropping or closing the generator cancels what has not started.

        Parameters
        ----------
        iterable
            Of inputs. For a model with several, each item is a tuple, a list or a dict by name.
        """
        self._workers.check_open()
        return self._results(iter(iterable), blank_call(predict, mean, std))

    def _results(
        self, source: Iterator[Any], blank: Call, burst: int = 0
    ) -> Generator[Any, None, None]:
        """`burst` more items may be taken ahead, from a source that makes many at a time."""
        workers, (_, real, mean, std, _) = self._workers, blank
        workers.check_may_wait()
        ahead: deque[Receipt] = deque()
        fewest = limit = _FEWEST_QUEUED * self._count
        failure = None
        try:
            while True:
                try:
                    item = next(source)
                    is_one = not isinstance(item, (tuple, list)) or self._takes_one_input()
                    arrays = (copied(item),) if is_one else copied(tuple(item))
                    ahead.append(workers.submit(Receipt(), Call(arrays, real, mean, std)))
                except StopIteration:
                    break
                except Exception as error:
                    # The results of earlier items come first.
                    failure = error
                    break
                if len(ahead) >= limit:
                    limit = self._queue_limit() + burst
                    if len(ahead) >= limit > fewest and not ahead[0].is_open():
                        # Waking for each quick item would take a core from the workers.
                        ahead[limit // 2].wait(_QUEUED_SECONDS * (1 + burst))
                # The source may be a camera, so a result that is ready does not wait for more.
                while ahead and (ahead[0].is_open() or len(ahead) >= limit):
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
            if failure is not None:
                raise failure
        finally:
            failure = None
            for receipt in ahead:
                receipt.cancel()

    def _takes_one_input(self) -> bool:
        return len(self._workers.current().runners[0]._arguments) == 1

    def _queue_limit(self) -> int:
        fitting = int(_QUEUED_SECONDS / max(self._workers.call_seconds, 1e-9))
        return self._count * max(_FEWEST_QUEUED, min(_MOST_QUEUED, fitting))

    def run_async(self, *arrays: Any) -> Coroutine[Any, Any, Any]:
        """Copy the inputs at once, and `run` on a worker thread when awaited.

        Cancelling drops a call that has not started. One that has keeps its interpreter to its end.
        """
        return self._awaited(Call(copied(arrays), False))

    def predict_async(
        self, *arrays: Any, mean: Any = None, std: Any = None
    ) -> Coroutine[Any, Any, Any]:
        """As `run_async`, for `predict`."""
        return self._awaited(Call(copied(arrays), True, copied(mean), copied(std)))

    async def _awaited(self, call: Call) -> Any:
        import asyncio

        return await asyncio.wrap_future(self._workers.submit(Future(), call))

    def close(self) -> None:
        """Refuse new calls, wait for those accepted, and free the interpreters.

        It may be repeated. From a callback of this pool it returns without waiting.
        """
        self._workers.close()

    def __enter__(self) -> Self:
        self._workers.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        self._workers.stop()
        await asyncio.to_thread(self.close)

    def __reduce__(self) -> Any:
        raise TypeError("a Pool holds threads and cannot be pickled or copied. Send its Model.")

    def __repr__(self) -> str:
        state = "closed" if self._workers.closed_reason else f"workers={self._count}"
        return f"<Pool of {self.model._name}, {state}>"
