"""Some of XNNPACK's nodes keep their memory when an input grows. A resize must not overflow it."""

import numpy as np
import pytest
from support.case_maker import VALID
from support.engine_networks import Network
from support.isolation import isolated

import tflite_cy as tfl


@pytest.mark.parametrize("op", ["MEAN", "SUM", "CONV_2D"])
@isolated
def test_a_batch_that_grows(op):
    n = Network(0, "float32" if op == "CONV_2D" else "int8")
    x = n.input([30, 7, 4, 16])
    n.conv(x, 8) if op == "CONV_2D" else n.node(op, [x, [1, 2]], [30, 16])
    model = n.build()
    net = tfl.Interpreter(model, optimize=False)
    for batch in (1, 30, 2, 40):
        fresh, (values,) = tfl.Interpreter(model, optimize=False), n.feed([(batch, 7, 4, 16)])
        for each in (net, fresh):
            each.resize_input(0, values.shape)
        assert np.array_equal(net.run(values), fresh.run(values))


@isolated
def test_going_back_from_a_smaller_batch_that_is_refused():
    n = Network(0, "float32")
    n.conv(n.conv(n.input([30, 7, 7, 4]), 8), 8, (7, 7), padding=VALID)
    net, (values,) = tfl.Interpreter(n.build(), optimize=False), n.feed()
    expected = net.run(values)
    with pytest.raises(tfl.ResizeError):
        net.resize_input(0, (1, 3, 7, 4))
    assert np.array_equal(net.run(values), expected)
