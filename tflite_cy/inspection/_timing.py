"""Times whole calls, and the ops within one."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tflite_cy._interpreter.interpreter import Interpreter
from tflite_cy._schema.op_traits import TIMED_WITH_BODY

if TYPE_CHECKING:
    from tflite_cy._model.model import ModelSource

Progress = Callable[[float], None] | None
# More would only add the timings' own storage to the peak memory.
_MOST_CALLS = 100_000


def time_calls(
    call: Callable[[], object], seconds: float = 2.0, progress: Progress = None
) -> NDArray[np.float64]:
    """Give the seconds of each call, from one to 100,000. `progress` gets the fraction done."""
    times = array("d")
    start = perf_counter()
    while True:
        began = perf_counter()
        call()
        ended = perf_counter()
        times.append(ended - began)
        if ended - start >= seconds or len(times) == _MOST_CALLS:
            return np.asarray(times)
        if progress:
            progress((ended - start) / seconds)


def profile_ops(
    model: ModelSource,
    inputs: Sequence[Any],
    *,
    signature: str | None = None,
    seconds: float = 2.0,
    progress: Progress = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Give the time of each kind of op in one ``run(*inputs)``, the slowest first.

    It runs for `seconds` on an interpreter of its own, made with `options`, and leaves out the
    first call. Each row has `op`, `count`, `seconds`, `share` and `optimization`.
    """
    with Interpreter(model, profile=True, **options) as interpreter:
        runner = interpreter if signature is None else interpreter.signature(signature)
        call = partial(runner.run, *inputs)
        call()
        warm_up = interpreter.profile()
        calls = len(time_calls(call, seconds, progress))
        totals = interpreter.profile()

    runs: Counter[str] = Counter()
    spent = dict.fromkeys((timing.op for timing in totals), 0.0)
    for sign, timings in ((1, totals), (-1, warm_up)):
        for timing in timings:
            runs[timing.op] += sign * timing.calls
            spent[timing.op] += sign * timing.seconds
    ops = [op for op in sorted(+runs, key=lambda op: -spent[op]) if op not in TIMED_WITH_BODY]
    total = sum(spent[op] for op in ops)
    optimized = {timing.op: timing.optimization for timing in totals if timing.optimization}
    return [
        {
            "op": op,
            "count": runs[op] / calls,
            "seconds": spent[op] / calls,
            "share": spent[op] / total if total else 0.0,
            "optimization": optimized.get(op),
        }
        for op in ops
    ]
