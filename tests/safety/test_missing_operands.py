"""XNNPACK reads some ops' operands without counting them. Too few are an error, not a crash."""

import pytest
from support.isolation import isolated
from support.model_builder import ModelBuilder

import tflite_cy as tfl


@pytest.mark.parametrize("op", ["SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT into too many"])
@isolated
def test_too_few_operands_or_results(op):
    model = ModelBuilder()
    g = model.main
    x, y = g.input("x", shape=[4, 4]), g.output("y", shape=[4, 4])
    if op == "SPLIT into too many":
        g.op("SPLIT", [g.constant(0), x], [y], count=1 << 15)
    else:
        g.op(op, [x], [y])
    with pytest.raises(tfl.TFLiteError):
        tfl.Interpreter(model.build()).invoke()
