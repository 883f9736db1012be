"""The one place that reads the runtime's text, against what the runtime really says."""

import numpy as np
import pytest
from support import model_builder as mb

import tflite_cy as tfl
from tflite_cy._library.messages import blames_xnnpack


@pytest.mark.default_runtime
@pytest.mark.parametrize("xnnpack", [True, False])
def test_a_refused_shape_is_blamed_on_whoever_refused_it(xnnpack):
    model = mb.ModelBuilder()
    g = model.main
    g.op("RESHAPE", [g.input("xnnpack_x", shape=[2, 3]), g.constant([6])], [g.output(shape=[6])])
    net = tfl.Interpreter(model.build(), xnnpack=xnnpack)
    with pytest.raises(tfl.ShapeError, match="xnnpack_x") as caught:
        net.resize_input(0, (4, 3))
    assert blames_xnnpack(str(caught.value)) is xnnpack
    assert net.run(np.ones((2, 3), np.float32)).tolist() == [1] * 6
