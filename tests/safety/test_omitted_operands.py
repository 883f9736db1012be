"""An operand that a node may leave out (-1) gives the right result, or a clear refusal."""

import numpy as np
import pytest
from support import model_builder as mb
from support.isolation import isolated

import tflite_cy as tfl
from tflite_cy import compat

X = np.array([2, 3], np.float32)
CALLS = {
    "IF": ([True], {"then_graph": 1, "else_graph": 1}),
    "STABLEHLO_CASE": ([0], {"branches": [1]}),
    "STABLEHLO_COMPOSITE": ([], {"name": "both", "decomposition": 1}),
}


def caller(op, omitted_input=None, omitted_output=None):
    """The callee takes (x, unused), and gives (x + x, x * x)."""
    model = mb.ModelBuilder()
    g, body = model.main, model.subgraph()
    x, _ = body.input(shape=[-1]), body.input(shape=[-1])
    for inner in ("ADD", "MUL"):
        body.op(inner, [x, x], [body.output(shape=[-1])])
    x = g.input("x", shape=[-1])
    inputs = [-1 if at == omitted_input else x for at in range(2)]
    outputs = [-1 if at == omitted_output else g.output(shape=[-1]) for at in range(2)]
    choice, options = CALLS[op]
    g.op(op, [*(g.constant([value]) for value in choice), *inputs], outputs, **options)
    return model.build()


@pytest.mark.parametrize("xnnpack", [True, False])
@isolated
def test_padv2_without_a_value_pads_with_zeros(xnnpack):
    model = mb.ModelBuilder()
    g = model.main
    g.op("PADV2", [g.input(shape=[2]), g.constant([[1, 1]]), -1], [g.output(shape=[4])])
    assert tfl.Interpreter(model.build(), xnnpack=xnnpack).run(X).tolist() == [0, 2, 3, 0]


every_call = pytest.mark.parametrize(
    "op", ["IF", *(pytest.param(op, marks=pytest.mark.default_runtime) for op in [*CALLS][1:])]
)


@every_call
@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("omitted, expected", [(0, [4, 9]), (1, [4, 6])])
@isolated
def test_a_call_may_omit_a_result(op, xnnpack, omitted, expected):
    data = caller(op, omitted_output=omitted)
    net = tfl.Interpreter(data, xnnpack=xnnpack)
    assert net.run(X).tolist() == net.run(X).tolist() == expected
    assert net.run(np.tile(X, 50)).tolist() == expected * 50

    old = compat.Interpreter(model_content=data, experimental_preserve_all_tensors=not xnnpack)
    old.allocate_tensors()
    old.set_tensor(0, X[1:])
    old.invoke()
    assert old.get_tensor(old.get_output_details()[0]["index"]).tolist() == expected[1:]


@every_call
@isolated
def test_a_call_may_omit_what_its_callee_does_not_read(op):
    results = tfl.Interpreter(caller(op, omitted_input=1)).run(X)
    assert [result.tolist() for result in results] == [[4, 6], [4, 9]]


@every_call
@isolated
def test_a_call_cannot_omit_what_its_callee_reads(op):
    with pytest.raises(tfl.ModelError, match=rf"{op}.*omitted.*subgraph 1 reads"):
        tfl.Interpreter(caller(op, omitted_input=0)).run(X)
