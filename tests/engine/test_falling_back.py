"""Where XNNPACK would hand nodes to the builtin kernels, the engine gives their results too."""

import numpy as np
import pytest
from support.engine_networks import Network
from support.engine_runs import (
    assert_agree,
    both,
    engine_has_run,
    needs_engine,
    outcome,
    sites_of,
    taken_by_engine,
    taking_everything,
    xnnpack_has_failed,
)

import tflite_cy as tfl

pytestmark = needs_engine
IMAGE = (1, 20, 20, 8)


@pytest.fixture(autouse=True)
def _small_graphs_too():
    with taking_everything():
        yield


@pytest.mark.default_runtime
def test_a_node_that_xnnpack_cannot_build_takes_its_neighbours_along():
    n = Network()
    n.conv(n.pad(n.input(IMAGE), [[0, 0], [1, 1], [1, 1], [0, 0]]), 32)
    n.graph.tensors[0][4][2] = np.array([-1], np.float32)
    (ours, theirs), feed = both(n.build()), n.feed()
    assert_agree(ours.run(*feed), theirs.run(*feed))
    assert xnnpack_has_failed(theirs) and not sites_of(ours)


@pytest.mark.parametrize("op", ["MAX_POOL_2D", "RESIZE_BILINEAR"])
def test_other_channels_go_to_the_runtime(op):
    """An older XNNPACK then leaves the whole partition."""
    n = Network()
    x = n.input(IMAGE)
    x = n.pool(op, x) if op == "MAX_POOL_2D" else n.resize(op, x, (33, 31))
    n.binary("MUL", x, x)
    ours, theirs = both(n.build())
    for channels in (8, 5, 8):
        feed = n.feed([(*IMAGE[:3], channels)])
        assert_agree(outcome(ours, feed), outcome(theirs, feed))
        assert engine_has_run(ours) == (channels == 8)


def test_the_builtin_slice_judges_another_batch():
    n = Network()
    n.slice(n.conv(n.input(IMAGE), 8), [0, 0, 0, 2], [-1, -1, -1, 3])
    (ours, theirs), feed = both(n.build()), n.feed([(2, *IMAGE[1:])])
    assert taken_by_engine(ours) == {0, 1}
    got, expected = outcome(ours, feed), outcome(theirs, feed)
    assert got is expected and issubclass(got, tfl.TFLiteError)


@pytest.mark.default_runtime
def test_an_operand_whose_type_a_builtin_kernel_changes():
    n = Network()
    x = n.input(IMAGE, "int32", {"scale": 0.1, "zero_point": 0})
    n.transpose(n.node("ADD", [x, x], IMAGE, element="int8"), (0, 2, 1, 3))
    ours, theirs = both(n.build())
    assert taken_by_engine(ours) == {1}
    feed = n.feed()
    assert_agree(ours.run(*feed), theirs.run(*feed))
    assert not sites_of(ours)
