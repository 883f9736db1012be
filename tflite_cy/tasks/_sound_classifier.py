"""The public class `SoundClassifier`."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

from tflite_cy._interpreter.interpreter import Interpreter
from tflite_cy._interpreter.runner import Runner
from tflite_cy._runtime.threads import checked_count
from tflite_cy._session.session import Session
from tflite_cy._sound import files
from tflite_cy._sound.cutting import Cutter, Piece
from tflite_cy._sound.samples import BLOCK_SAMPLES, checked_rate
from tflite_cy.errors import InvokeError
from tflite_cy.pool import Pool
from tflite_cy.pool._calls import blank_call

from ._listening import Listener, Timeline
from ._sound_results import Clip, SoundClasses, Summary, Window
from ._sound_scores import ACTIVATIONS, SoundHead
from ._task import Task
from ._waveform import KIND, Waveform

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tflite_cy._interpreter.stream import Stream

    from ._entry import Entry
    from ._labels import OutputLabels
    from ._task import LabelSource, Runnable

_MOST_AHEAD = 64


class SoundClassifier(Task[SoundHead]):
    """Says what is heard in a recording or on a microphone, and when. Any thread may call it.

    Parameters
    ----------
    model : Model, path, bytes-like object, binary file, Interpreter, Signature or Pool
        It must take a waveform.
    rate : int, optional
        The model's own sample rate in Hz. It is needed unless the metadata has it.
    labels : path, open file, or sequence of str, optional
        By default, those that are packed in the model.
    activation : None, "sigmoid" or "softmax"
        For a model that gives logits.
    hop : float, optional
        Seconds from the start of one window to the next. By default, a window's length.
    workers : int, optional
        Run this many windows of a recording at once, on a `Pool`.
    output : int or str, optional
        Which output has the scores, if neither labels nor a softmax tell.
    rank : "one", "known" or "all"
        For a model of unknown kind, "known" ranks every output that has labels or comes from a
        softmax, which may be none, and "all" every output of numbers.
    input : int or str, optional
        Which of several inputs takes the sound. Such a model serves only `cut` and `decode`.
    mean, std : float or sequence of float, optional
        The model gets ``(sample - mean) / std``, where samples run from -1 to 1.
    **options
        For the `Interpreter` or the `Pool` that is made of `model`.

    Raises
    ------
    ModelError
        If the model is of another kind, or its rate is unknown.
    LabelError
        If `labels` are not one for each class.
    """

    __module__ = "tflite_cy"
    SUFFIXES = files.SUFFIXES

    def __init__(
        self,
        model: Runnable,
        *,
        rate: int | None = None,
        labels: LabelSource = None,
        activation: Literal["sigmoid", "softmax"] | None = None,
        hop: float | None = None,
        workers: int | None = None,
        output: int | str | None = None,
        rank: Literal["one", "known", "all"] = "one",
        input: int | str | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        if activation not in (None, *ACTIVATIONS):
            raise ValueError(f"activation is None, 'sigmoid' or 'softmax', got {activation!r}")
        if rank not in ("one", "known", "all"):
            raise ValueError(f"rank is 'one', 'known' or 'all', got {rank!r}")
        self._rate = None if rate is None else checked_rate(rate, "rate")
        self._activation, self._hop, self._input = activation, hop, input
        self._output, self._rank = output, rank
        if workers is not None:
            options["workers"] = workers
        super().__init__(model, labels=labels, mean=mean, std=std, **options)

    def _open(self, model: Any, options: dict[str, Any]) -> Interpreter | Pool:
        return Pool(model, **options) if "workers" in options else Interpreter(model, **options)

    def _find_head(self, entry: Entry, labels: OutputLabels) -> SoundHead:
        if self._input is None:
            entry.require_one_input(KIND, "one waveform")
        position = entry.runner._argument_names.position(self._input or 0)
        is_scaled = self._mean is not None or self._std is not None
        waveform = Waveform(entry, position, self._rate, self._hop, is_scaled)
        rate, _, size, hop = waveform.windowing
        if size and hop != size and self._carries_state():
            raise ValueError(
                "the model keeps state, so it must hear each moment once: its hop is "
                f"{size / rate:.9g}. For another, pass workers and independent=True."
            )
        return SoundHead(entry, labels, waveform, self._activation, self._output, self._rank)

    def _settings(self) -> dict[str, Any]:
        names = ("rate", "activation", "hop", "output", "rank", "input")
        return {name: getattr(self, f"_{name}") for name in names}

    @property
    def rate(self) -> int:
        """The model's sample rate in Hz."""
        return self._head().waveform.windowing.rate

    @property
    def window(self) -> float | None:
        """A window's length in seconds, or None if the model gets each sound whole."""
        rate, _, size, _ = self._head().waveform.windowing
        return size and size / rate

    def classify(
        self, sound: Any, top: int = 5, *, summary: Literal["max", "mean"] = "max"
    ) -> SoundClasses:
        """Give the `top` classes of a whole sound, each by its highest window or by the mean.

        Parameters
        ----------
        sound
            A path, a binary file, or ``(samples, rate)``.
        """
        overall, top = Summary(summary), checked_count(top, "top")
        with closing(self.timeline(sound)) as windows:
            for window in windows:
                overall.add(window)
        return overall.top(top)

    def timeline(self, sound: Any) -> Timeline[Window]:
        """Give each window of a sound as it is read. A stateful model starts afresh."""
        head, target = self._head(), self._target
        is_shared = isinstance(target, Pool) and target.workers > 1

        def work(pieces: Iterator[Piece]) -> Generator[Window, None, None]:
            with ExitStack() as stack:
                yield from self._windows(head, self._own_runner(stack), is_shared, pieces)

        return Timeline(sound, head.waveform.windowing, work, reads_ahead=is_shared)

    def listen(self, rate: int) -> Listener:
        """Start a sound that comes in chunks. `rate` is that of the chunks, in Hz."""
        head, stack = self._head(), ExitStack()
        if head.waveform.windowing.size is None:
            raise ValueError("the model takes a sound of any length, so listen() needs a hop")
        cutter = Cutter(head.waveform.windowing, checked_rate(rate, "rate"))
        work = partial(self._windows, head, self._own_runner(stack), False)
        return Listener(cutter, work, stack.close)

    def cut(self, sound: Any) -> Timeline[Clip]:
        """Give what the model gets for each window, to run it yourself and `decode`."""
        waveform = self._head().waveform
        return Timeline(sound, waveform.windowing, waveform.clips)

    def decode(self, outputs: Any, clip: Clip) -> Window:
        """Read the outputs of a `predict` of your own on `clip.values`."""
        head = self._head()
        return head.read(self._listed(head, outputs), clip)

    def _carries_state(self) -> bool:
        """Whether one window affects the next. Trained weights that are only read do not."""
        target = self._target
        if isinstance(target, Runner):
            return target._live_session().is_stateful and target._graph.writes_state
        return bool(target._workers.current().refusal)

    def _own_runner(self, stack: ExitStack) -> Runner | Pool | Stream:
        """Give what runs one sound, with a new state if the model has one."""
        target = self._target
        if not self._carries_state():
            return target
        if isinstance(target, Pool):
            return stack.enter_context(target.stream())
        if isinstance(target, Interpreter):
            with suppress(ValueError):  # Its state cannot be captured.
                return target.stream()
        session = target._live_session()
        return target._on_session(Session(session.builder, shapes=session.input_shapes()))

    def _windows(
        self,
        head: SoundHead,
        runner: Runner | Pool | Stream,
        is_shared: bool,
        pieces: Iterator[Piece],
    ) -> Iterator[Window]:
        waiting: deque[Clip] = deque()
        burst = min(_MOST_AHEAD, 1 + 2 * BLOCK_SAMPLES // (head.waveform.windowing.size or 2**62))

        def values() -> Iterator[Any]:
            for clip in head.waveform.clips(pieces):
                waiting.append(clip)
                yield clip.values

        def read(outputs: Any) -> Window:
            if self._head() is not head:
                raise InvokeError("the pool's model was reloaded during this sound")
            return head.read(self._listed(head, outputs), waiting.popleft())

        if is_shared and isinstance(runner, Pool):
            # The queue must last while this thread cuts and reads a burst.
            results = runner._results(values(), blank_call(True, self._mean, self._std), 2 * burst)
        else:
            predict = partial(runner.predict, mean=self._mean, std=self._std)
            results = _in_bursts(map(predict, _in_bursts(values(), burst)), burst)
        with closing(results):
            yield from map(read, results)


def _in_bursts(items: Iterator[Any], most: int) -> Generator[Any, None, None]:
    """Take ever more items at a time. That keeps each step of the work in the CPU's caches."""
    count = 1
    while True:
        burst: list[Any] = []
        try:
            burst.extend(islice(items, count))
        except Exception:
            yield from burst
            raise
        if not burst:
            return
        yield from burst
        count = min(2 * count, most)
