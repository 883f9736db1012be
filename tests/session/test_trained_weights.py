"""Resource variables outlast the resizes that `run` makes, so that train and then infer works."""

import numpy as np
import pytest
from support.stateful_models import trainable

import tflite_cy as tfl


def rows(count, value=1):
    return np.full((count, 1), value, np.float32)


@pytest.fixture(params=[True, False], ids=["xnnpack", "builtin"])
def trained(request):
    net = tfl.Interpreter(trainable(), xnnpack=request.param)
    net.signature("train").run(rows(8, 4))
    return net


@pytest.mark.parametrize("count", [3, 100_000])
def test_run_resizes_and_keeps_them(trained, count):
    assert np.array_equal(trained.signature("infer").run(rows(count)), rows(count, 5))
    assert trained.signature("train").run(rows(2, 2)).item() == 7
    assert trained.predict(rows(2)).tolist() == [[7], [7]]


def test_an_explicit_resize_is_a_reset(trained):
    trained.signature("infer").resize_input(0, (3, 1))
    assert np.array_equal(trained.run(rows(3)), rows(3))


def test_a_refused_resize_keeps_them(trained):
    with pytest.raises(tfl.ShapeError):
        trained.run(np.ones((3, 2), np.float32))
    assert np.array_equal(trained.run(rows(3)), rows(3, 5))
