"""`tune` tries the right candidates and reads their times rightly.

Where times matter, the clock is the test's own, and a Python op moves it.
"""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from support import toy_models as toy
from support.batches import HOOKED, assert_same, noise

import tflite_cy as tfl
from tflite_cy import tuning

GOALS = pytest.mark.parametrize("goal", ["latency", "throughput"])


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each reading takes a millisecond, so every candidate fits the time on any machine."""

    def read():
        clock.now += clock.tick
        return clock.now

    clock = SimpleNamespace(now=0.0, tick=1e-3)
    monkeypatch.setattr(tuning, "time", SimpleNamespace(perf_counter=read))
    monkeypatch.setattr(tuning, "core_count", lambda: 2)
    monkeypatch.setattr(tuning, "_MOST_ROWS", 64)
    return clock


def settings(result):
    return [
        (row.options["xnnpack"], row.options["num_threads"], row.workers, row.batch_size)
        for row in result.table
    ]


class Costly(tfl.Delegate):
    """Runs `HOOKED`. `cost(build, rows)` gives the seconds of a call on the nth interpreter."""

    def __init__(self, clock, cost):
        self.clock, self.cost, self.builds, self.calls = clock, cost, itertools.count(), []
        clock.tick = 1e-9

    def claims(self, node):
        return True

    def output_shapes(self, partition, shape):
        return [shape]

    def compile(self, partition):
        def run(x):
            self.calls.append(build)
            self.clock.now += self.cost(build, len(x))
            return x

        build = next(self.builds)
        return run


def test_latency_tries_xnnpack_and_threads():
    result = tfl.tune(toy.dense(), seconds=0.2)
    assert settings(result) == [(xnn, n, 1, None) for n in (1, 2) for xnn in (None, False)]
    assert (result.workers, result.batch_size) == (1, None)
    assert result.table[0].difference == 0
    assert all(row.difference < 1e-5 and row.seconds > 0 for row in result.table)


def test_throughput_adds_workers_and_batch_sizes():
    result = tfl.tune(toy.dense(), goal="throughput", seconds=0.5)
    assert {(None, 1, 2, None), (False, 1, 1, 8), (None, 1, 2, 8)} <= set(settings(result))
    assert all(row.difference < 1e-5 for row in result.table)
    net, x = tfl.Interpreter(toy.dense(), **result.options), noise(99, 4)
    results = net.run_batch(x, workers=result.workers, batch_size=result.batch_size)
    np.testing.assert_allclose(results, net.run_batch(x), atol=1e-5)


@pytest.mark.parametrize(
    ("costs", "chosen"),
    [([10, 5, 10, 10], 1), ([10, 9, 8, 2], 3), ([10, 9.7, 9.6, 9.5], 0), ([10, 5, 20, 4.9], 1)],
)
def test_a_candidate_must_clearly_beat_the_simpler_ones(clock, costs, chosen):
    result = tfl.tune(HOOKED, delegates=[Costly(clock, lambda build, _: costs[build] / 1e3)])
    assert [row.seconds * 1e3 for row in result.table] == pytest.approx(costs, rel=1e-3)
    assert result.options == result.table[chosen].options
    lines = str(result).splitlines()
    assert lines[0].split()[:4] == ["xnnpack", "num_threads", "workers", "batch_size"]
    assert [line[0] == "*" for line in lines[1:]] == [at == chosen for at in range(4)]
    assert f"{costs[0] / costs[chosen]:.2f}x" in lines[1 + chosen]


def test_a_machine_that_speeds_up_favours_no_candidate(clock):
    delegate = Costly(clock, lambda *_: 0.004 if clock.now < 0.7 else 0.001)
    result = tfl.tune(HOOKED, delegates=[delegate])
    assert result.options == result.table[0].options
    turns = [build for build, _ in itertools.groupby(delegate.calls)]
    assert all(turns.count(build) > 4 for build in range(4))


def test_a_fixed_cost_for_each_invoke_picks_a_large_batch(clock, monkeypatch):
    monkeypatch.setattr(tuning, "core_count", lambda: 1)
    delegate = Costly(clock, lambda _, rows: 1e-3 + rows * 1e-5)
    result = tfl.tune(HOOKED, goal="throughput", seconds=5, delegates=[delegate])
    assert (result.workers, result.batch_size) == (1, 64)


@GOALS
@pytest.mark.parametrize("cost", [0.001, 0.02, 0.1])
def test_the_time_is_kept_to(clock, cost, goal, monkeypatch):
    monkeypatch.setattr(tuning, "core_count", lambda: 1)
    tfl.tune(HOOKED, goal=goal, seconds=1, delegates=[Costly(clock, lambda _, rows: cost * rows)])
    assert 0.5 < clock.now < 1.1


def test_with_no_time_the_default_is_still_measured():
    result = tfl.tune(toy.dense(), seconds=1e-9)
    assert settings(result) == [(None, 1, 1, None)]
    assert result.table[0].seconds > 0


def test_a_quicker_candidate_with_other_results_is_not_chosen(clock):
    class Drifting(Costly):
        def compile(self, partition):
            run = super().compile(partition)
            return lambda x: run(x) + np.float32([0, 0.01, 1, 1][self.calls[-1]])

    delegate = Drifting(clock, lambda build, rows: [0.01, 0.005, 0.001, 0.001][build])
    result = tfl.tune(HOOKED, [[1, 2]], delegates=[delegate])
    assert len(result.table) == 4 and result.options == result.table[1].options


def test_differences_are_in_real_values():
    class Drifting(Costly):
        def compile(self, partition):
            offset = [0, 0.25, np.nan, -2][next(self.builds)]
            return lambda x: x + np.float32(offset)

    delegate = Drifting(SimpleNamespace(), None)
    result = tfl.tune(HOOKED, [[1, 2]], seconds=0.2, delegates=iter([delegate]))
    assert [row.difference for row in result.table] == [0, 0.25, math.inf, 2]


def test_a_refused_candidate_is_passed_over_but_a_refused_default_raises(clock):
    def cost(build, _):
        return 0.01 if build != refused else 1 / 0

    refused = 1
    assert len(tfl.tune(HOOKED, delegates=[Costly(clock, cost)]).table) == 3
    refused = 0
    with pytest.raises(tfl.InvokeError, match="ZeroDivisionError"):
        tfl.tune(HOOKED, delegates=[Costly(clock, cost)])


def test_no_batch_size_for_a_fixed_batch_or_rows_that_mix():
    centred = {"custom_ops": {"Hook": lambda x: x - x.mean(axis=0)}}
    for model, options in [(toy.dense(2), {}), (HOOKED, centred)]:
        result = tfl.tune(model, goal="throughput", seconds=0.5, **options)
        assert {row[2:] for row in settings(result)} == {(1, None), (2, None)}


@GOALS
@pytest.mark.parametrize(
    ("model", "options"),
    [(toy.accumulator(), {}), (toy.explicit_state(), {"feedback": {1: 1}})],
    ids=["variable", "feedback"],
)
def test_stateful_models_run_in_order_from_a_reset(model, options, goal):
    result = tfl.tune(model, goal=goal, seconds=0.2, **options)
    assert [(row.workers, row.batch_size, row.difference) for row in result.table] == [
        (1, None, 0)
    ] * 4


@GOALS
@pytest.mark.parametrize(
    ("model", "sample"),
    [
        (toy.dense(), noise(7, 4)),
        (toy.quantized(), None),
        (toy.quantized(), noise(4)),
        (toy.quantized(), noise(1, 4, dtype="int8")),
        (toy.add(), (noise(2, 3), noise(2, 3))),
        (toy.two_signatures(), {"a": noise(5), "x": noise(5)}),
        (toy.string_gather(), None),
        (toy.where(), None),
        (toy.while_counter(), 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_samples_of_every_kind(model, sample, goal):
    result = tfl.tune(model, sample, goal, seconds=0.1)
    assert len(result.table) >= 4
    assert all(row.difference < 1e-5 for row in result.table)


def test_given_options_are_held_fixed_and_handed_back():
    result = tfl.tune(HOOKED, seconds=0.1, xnnpack=False, custom_ops={"Hook": np.negative})
    assert settings(result) == [(False, 1, 1, None), (False, 2, 1, None)]
    assert_same(tfl.Interpreter(HOOKED, **result.options).run([[1, 2]]), np.float32([[-1, -2]]))


def test_a_real_model_on_the_real_clock(real_model, monkeypatch):
    monkeypatch.undo()
    model = real_model("micro_speech_quantized")
    result = tfl.tune(model, seconds=0.3)
    assert result.options in [row.options for row in result.table]
    assert all(0 < row.seconds < math.inf and row.difference < 0.05 for row in result.table)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"goal": "speed"}, ValueError, "'latency' or 'throughput'"),
        ({"seconds": 0}, ValueError, "seconds"),
        ({"seconds": math.nan}, ValueError, "seconds"),
        ({"sample": noise(1, 5)}, tfl.ShapeError, "'x'"),
        ({"threads": 2}, TypeError, "threads"),
    ],
)
def test_bad_arguments(options, error, text):
    with pytest.raises(error, match=text):
        tfl.tune(toy.dense(), **options)


@pytest.mark.parametrize(
    ("times", "others", "wins"),
    [
        ([50, 50, 50, 50, 50], [90, 90, 90, 50, 50], True),
        ([50, 50, 50, 90, 90], [90, 90, 90, 50, 50], False),
        ([50, 50, 50, 50, 50], [51, 51, 51, 51, 900], False),
    ],
    ids=["slowed in spells", "each slowed in turn", "one outlier"],
)
def test_the_choice_between_noisy_timings(times, others, wins):
    assert tfl.tuning._is_clearly_faster(times, others) is wins
