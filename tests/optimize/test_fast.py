"""`optimize="fast"`: uint8 layers as int8, where no exact kernel is as quick."""

import pickle
import platform

import numpy as np
import pytest
from support import kernel_cases as cases
from support import optimizable
from support.case_maker import Maker
from support.instruction_sets import planning_for, without

import tflite_cy as tfl

X = Maker(1).values("uint8", [3, 12, 12, 8])
# On Arm, XNNPACK rounds its uint8 and int8 sums by different rules.
SLACK = int(platform.machine() not in ("x86_64", "AMD64"))
REWRITTEN = tfl.Optimization("uint8_as_int8", (0, 1, 2, 3))


@pytest.fixture(autouse=True)
def without_the_engine():
    with without("AVX2"), planning_for(4):
        yield


def both(model, **options):
    return [tfl.Interpreter(model, optimize=level, **options) for level in ("fast", False)]


def steps_apart(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    return np.abs(ours.astype(int) - theirs).max()


@pytest.mark.parametrize(("spread", "most_steps"), [(100, SLACK), (155, 2)])
def test_only_weights_that_do_not_fit_move_the_results(spread, most_steps):
    ours, theirs = both(optimizable.uint8_network(spread))
    assert REWRITTEN in ours.optimizations
    for batch in (X[:1], X):
        result, expected = ours.run(batch)["y"], theirs.run(batch)["y"]
        assert steps_apart(result, expected) <= most_steps < expected.std() / 5
    assert ours.is_static and ours.inputs[0].quantization == theirs.inputs[0].quantization


@pytest.mark.parametrize("family", [cases.convolution_8bit, cases.depthwise_8bit])
def test_random_layers_stay_within_the_rounding_of_their_weights(family, monkeypatch):
    monkeypatch.setattr("tflite_cy._optimize.uint8_as_int8._FEWEST_WEIGHTS", 1)
    for seed in range(30):
        case = family(Maker(seed))
        ours, theirs = both(case.model)
        assert ("uint8_as_int8" in dict(ours.optimizations)) == (ours.inputs[0].dtype == np.uint8)
        for feed in case.feeds:
            assert steps_apart(ours.run(*feed), theirs.run(*feed)) <= 10, seed


def test_the_plan_and_the_profile_keep_the_models_numbers():
    ours, theirs = both(optimizable.uint8_network(), profile=True)
    ours.invoke()
    assert [step[:2] for step in ours.execution_plan] == [
        step[:2] for step in theirs.execution_plan
    ]
    assert {(time.op, time.node) for time in ours.profile() if time.node is not None} == {
        ("ARG_MAX", 4)
    }
    assert tfl.Optimization("arg_max", (4,)) in ours.optimizations


def test_kept_tensors_and_weights_are_the_models_own():
    ours, theirs = both(optimizable.uint8_network(), keep=["second"])
    assert REWRITTEN in ours.optimizations
    assert steps_apart(ours.signature().run(X)["y"], theirs.signature().run(X)["y"]) <= SLACK
    for name in ("second", "third_weights"):
        assert ours.tensor(name).quantization == theirs.tensor(name).quantization
        assert steps_apart(ours.tensor(name).read(), theirs.tensor(name).read()) <= SLACK


def test_a_delegate_undoes_the_rewrite():
    class Watcher(tfl.Delegate):
        def claims(self, node):
            seen.append(node.op)
            return False

    seen = []
    ours, theirs = both(optimizable.uint8_network(155))
    ours.invoke()
    ours.apply_delegate(Watcher())
    assert (
        seen == [step.op for step in theirs.execution_plan] and REWRITTEN not in ours.optimizations
    )
    assert steps_apart(ours.run(X)["y"], theirs.run(X)["y"]) == 0


def test_pickles_pools_and_batches_agree():
    model = optimizable.uint8_network(155)
    net = tfl.Interpreter(model, optimize="fast")
    expected = net.run(X)["y"]
    assert np.array_equal(pickle.loads(pickle.dumps(net)).run(X)["y"], expected)
    assert np.array_equal(net.run_batch(X[:, None], workers=2)["y"], expected)
    with tfl.Pool(model, 2, optimize="fast") as pool:
        assert np.array_equal(pool.run(X)["y"], expected)


@pytest.mark.default_runtime
def test_each_level_has_its_own_weight_cache(tmp_path):
    model = optimizable.uint8_network(155)
    for _ in range(2):
        for cached, plain in zip(both(model, weight_cache=tmp_path), both(model), strict=True):
            assert np.array_equal(cached.run(X)["y"], plain.run(X)["y"])
    assert len(list(tmp_path.iterdir())) == 2


def test_it_is_left_out_where_it_is_not_asked_for_or_cannot_help():
    model = optimizable.uint8_network()
    nets = [tfl.Interpreter(model), tfl.Interpreter(model, optimize="fast", xnnpack=False)]
    if not cases.IS_OLD_RUNTIME:
        nets.append(tfl.Interpreter(optimizable.uint8_network(appended=True), optimize="fast"))
    assert not any("uint8_as_int8" in dict(net.optimizations) for net in nets)
