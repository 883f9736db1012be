"""Shows that costs grow no faster than their size: ``python -m benchmarks.scaling``.

Each case is timed at one size and at ten times that, in turn. A linear one has a ratio near 10.
"""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np

import tflite_cy as tfl

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support import toy_models

ROUNDS = 5


def seconds_of(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def opening_pads(count: int) -> float:
    data = toy_models.many_pads(count)
    return seconds_of(lambda: tfl.Interpreter(data))


def first_get_state(count: int) -> float:
    net = tfl.Interpreter(toy_models.many_variables(count))
    net.run([1.0])
    return seconds_of(net.get_state)


def submitting_to_a_full_pool(count: int) -> float:
    """Fill a queue of `count` calls, and then have as many again refused."""
    gate, x = threading.Event(), np.ones((2, 3), np.float32)

    def submit_all() -> None:
        for _ in range(2 * count):
            with suppress(tfl.PoolFull):
                pool.submit(x)

    ops = {"Sinh": lambda values: gate.wait() * values}
    with tfl.Pool(toy_models.custom_op(), 1, max_queue=count, custom_ops=ops) as pool:
        try:
            return seconds_of(submit_all)
        finally:
            gate.set()


CASES = {
    "Opening a graph of PAD nodes": (opening_pads, 500),
    "The first `get_state`, by variables": (first_get_state, 200),
    "Submitting to a full pool, by `max_queue`": (submitting_to_a_full_pool, 500),
}


def main() -> None:
    print("| Case | Size | Time | At 10 times the size | Ratio |\n|---|--:|--:|--:|--:|")
    for name, (measure, size) in CASES.items():
        rounds = [(measure(size), measure(10 * size)) for _ in range(ROUNDS)]
        small, large = (1e3 * median(times) for times in zip(*rounds, strict=True))
        print(f"| {name} | {size} | {small:.1f} ms | {large:.0f} ms | {large / small:.1f} |")


if __name__ == "__main__":
    main()
