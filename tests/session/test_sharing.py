"""Sessions that share XNNPACK's packed weights in memory."""

import numpy as np
import pytest
from support.cached_models import TIED, marked, scaling, tied

import tflite_cy as tfl


def siblings(net, count):
    return [tfl.Interpreter(net.model) for _ in range(count)]


@pytest.mark.parametrize("difference", marked(set(TIED) - {"axis"}))
def test_nodes_that_share_weights_keep_their_own_packing(difference):
    plain = tfl.Interpreter(tied(difference))
    inputs = [np.random.default_rng(0).random(x.shape, np.float32) for x in plain.inputs]
    for net in siblings(plain, 3):
        np.testing.assert_equal(list(net.predict(*inputs)), list(plain.predict(*inputs)))


def test_one_can_be_resized_rebuilt_or_closed_without_harm_to_the_others():
    first, second, third = siblings(tfl.Interpreter(scaling(3)), 3)
    first.close()
    second.num_threads = 2
    for net in (second, third):
        for rows in (1, 50, 2):
            assert (net.run(np.ones((rows, 64), np.float32)) == 3).all()


@pytest.mark.second_runtime
def test_a_runtime_that_would_ignore_block_scales_refuses_them(second_library):
    with pytest.raises(tfl.ModelError, match="quantized by blocks"):
        tfl.Interpreter(tied("block scales"), library=second_library)
