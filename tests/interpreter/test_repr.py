"""What an interpreter shows of itself at a prompt."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support import toy_models as toy
from support.batches import PATIENCE

import tflite_cy as tfl


def test_names_types_and_current_shapes():
    net = tfl.Interpreter(toy.two_signatures())
    net.resize_inputs({"x": [3], "a": [3]})
    inputs, scale = net.inputs, net.signature("scale")
    takes, gives = "('x': float32[3], 'a': float32[3])", "('sum': float32[3], 'difference': "
    assert repr(net).endswith(f": {takes} -> {gives}float32[3])>")
    assert repr(scale) == "<Signature 'scale': ('x': float32[1]) -> ('y': float32[1])>"
    assert inputs._ipython_key_completions_() == ["x", "a", "combine_x:0", "combine_a:0"]
    net.close()
    assert (repr(net), repr(scale)) == ("<Interpreter, closed>", "<Signature, closed>")
    assert repr(inputs) == f"<inputs {takes}>"
    for kind in tfl.Interpreter, tfl.Signature, type(inputs):
        assert repr(kind.__new__(kind)).startswith("<")


def test_it_does_not_allocate():
    assert "('y': float32[2, 3])" in repr(tfl.Interpreter(toy.custom_op("Missing")))
    net = tfl.Interpreter(toy.detector())
    assert "'op:0': float32[1, 3, 4]" in repr(net) and "[1, 3, 4]" in repr(net.outputs[0])
    assert not net._graph.is_allocated


def test_it_does_not_wait_for_a_running_call():
    def op(x):
        shown.append(other.submit(repr, (net, net.outputs, net.tensors)).result(PATIENCE))
        return x

    shown = []
    net = tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": op})
    with ThreadPoolExecutor(1) as other:
        net.run(np.zeros((2, 3), np.float32))
    assert "<outputs ('y': float32[2, 3])>" in shown[-1]


def test_a_long_list_is_cut_short_only_in_the_interpreters():
    net = tfl.Interpreter(toy.detector((0, 1, 2, 3) * 2))
    assert repr(net).endswith(", 2 more)>") and repr(net.outputs).count("float32") == 8
