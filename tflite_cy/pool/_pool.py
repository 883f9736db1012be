"""The `Pool` class: its calls, and the copies that let a caller reuse its arrays."""

from __future__ import annotations

import concurrent.futures
from collections import deque
from collections.abc import Coroutine, Generator, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._arrays.coerce import as_array, is_flat_buffer, is_raw_bytes
from tflite_cy._arrays.shapes import MAX_RANK
from tflite_cy._interpreter.interpreter import Interpreter
from tflite_cy._ops.missing import unresolved_ops
from tflite_cy._runtime.threads import MAX_THREADS, checked_count, core_count
from tflite_cy._session.session import Session
from tflite_cy.errors import DTypeError, ShapeError

from ._futures import Future, Receipt
from ._workers import Workers

if TYPE_CHECKING:
    from typing_extensions import Self

    from tflite_cy._model.model import ModelSource

# `map` keeps about this much work queued for each worker, within these counts of items.
_QUEUED_SECONDS = 0.004
_FEWEST_QUEUED, _MOST_QUEUED = 2, 16


class Call(NamedTuple):
    """One `run`, or one `predict` if `real`."""

    arrays: tuple[Any, ...]
    real: bool
    mean: Any = None
    std: Any = None
    out: Any = None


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
        Reset a stateful model before each call. Without it such a model is refused.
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
        **options: Any,
    ) -> None:
        if workers is not None:
            workers = checked_count(workers, "workers", MAX_THREADS)
        first = Interpreter(model, **options)
        session = first._session
        if session.is_stateful and not independent:
            cause = "the model keeps" if first.model.is_stateful else "feedback carries"
            raise ValueError(
                f"a pool cannot run a stateful model: {cause} state between calls, and each call "
                "may go to another worker. Use one Interpreter for each stream, or pass "
                "independent=True if each call should start from a reset."
            )
        entry = first if signature is None else first.signature(signature)
        # Any other failure to allocate may pass once a call gives the inputs their shapes.
        if unresolved_ops(session.native, [entry._graph.index]):
            entry.allocate_tensors()
        self._takes_one_input = len(entry._arguments) == 1
        self._name = first.model._name
        self._count = workers or max(1, min(MAX_THREADS, core_count() // first.num_threads))
        sessions = [session, *(Session(session.builder) for _ in range(self._count - 1))]
        self._workers = Workers(self, [entry._on_session(each) for each in sessions])

    @property
    def workers(self) -> int:
        """How many calls can run at once."""
        return self._count

    def run(self, *arrays: Any, out: Any = None) -> Any:
        """Do `Interpreter.run` on the calling thread, once an interpreter is free."""
        return self._workers.perform(Call(arrays, False, out=out))

    def predict(self, *arrays: Any, out: Any = None, mean: Any = None, std: Any = None) -> Any:
        """Do `Interpreter.predict` on the calling thread, once an interpreter is free."""
        return self._workers.perform(Call(arrays, True, mean, std, out))

    def submit(
        self, *arrays: Any, predict: bool = False, mean: Any = None, std: Any = None
    ) -> concurrent.futures.Future[Any]:
        """Copy the inputs and queue one `run`, or one `predict`. The queue has no bound.

        The future holds the result or the error. It can be cancelled until it starts.
        """
        call = _blank_call(predict, mean, std)._replace(arrays=_copied(arrays))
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
        return self._results(iter(iterable), _blank_call(predict, mean, std))

    def _results(self, source: Iterator[Any], blank: Call) -> Generator[Any, None, None]:
        workers, (_, real, mean, std, _) = self._workers, blank
        workers.check_may_wait()
        ahead: deque[Receipt] = deque()
        fewest = limit = _FEWEST_QUEUED * self._count
        failure = None
        try:
            while True:
                try:
                    item = next(source)
                    is_one = self._takes_one_input or not isinstance(item, (tuple, list))
                    arrays = (_copied(item),) if is_one else _copied(tuple(item))
                    ahead.append(workers.submit(Receipt(), Call(arrays, real, mean, std)))
                except StopIteration:
                    break
                except Exception as error:
                    # The results of earlier items come first.
                    failure = error
                    break
                if len(ahead) >= limit:
                    limit = self._queue_limit()
                    if len(ahead) >= limit > fewest and not ahead[0].is_open():
                        # Waking for each quick item would take a core from the workers.
                        ahead[limit // 2].wait(_QUEUED_SECONDS)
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

    def _queue_limit(self) -> int:
        fitting = int(_QUEUED_SECONDS / max(self._workers.call_seconds, 1e-9))
        return self._count * max(_FEWEST_QUEUED, min(_MOST_QUEUED, fitting))

    def run_async(self, *arrays: Any) -> Coroutine[Any, Any, Any]:
        """Copy the inputs at once, and `run` on a worker thread when awaited.

        Cancelling drops a call that has not started. One that has keeps its interpreter to its end.
        """
        return self._awaited(Call(_copied(arrays), False))

    def predict_async(
        self, *arrays: Any, mean: Any = None, std: Any = None
    ) -> Coroutine[Any, Any, Any]:
        """As `run_async`, for `predict`."""
        return self._awaited(Call(_copied(arrays), True, _copied(mean), _copied(std)))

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

    def __reduce__(self) -> Any:
        raise TypeError("a Pool holds threads and cannot be pickled or copied. Send its Model.")

    def __repr__(self) -> str:
        state = "closed" if self._workers.closed_reason else f"workers={self._count}"
        return f"<Pool of {self._name}, {state}>"


def _blank_call(predict: bool, mean: Any, std: Any) -> Call:
    if not predict and (mean is not None or std is not None):
        raise TypeError("mean and std apply to real values, so they need predict=True")
    return Call((), bool(predict), _copied(mean), _copied(std))


def _copied(value: Any, depth: int = 0) -> Any:
    """Give a value that `run` takes as it would `value`, but that shares no memory with it."""
    if isinstance(value, np.ndarray):
        array = np.array(value, order="C")
        if array.dtype.hasobject:
            for index, item in np.ndenumerate(array):
                if isinstance(item, bytearray):
                    array[index] = bytes(item)
        return array
    if value is None or isinstance(value, (int, float, complex, str, bytes, range, np.generic)):
        return value
    if depth > MAX_RANK + 2:
        raise ShapeError("the nested lists are too deep")
    if isinstance(value, (list, tuple)):
        items = [_copied(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, Mapping):
        return {key: _copied(item, depth + 1) for key, item in value.items()}
    if is_raw_bytes(value):
        return bytearray(value) if isinstance(value, bytearray) else memoryview(bytes(value))
    try:
        array = _copied(as_array(value, "the input"))
    except DTypeError:
        return value  # The call refuses it, and names the tensor.
    stays_buffer = is_flat_buffer(value, array) and array.dtype.kind in "biufc"
    return memoryview(array) if stays_buffer else array
