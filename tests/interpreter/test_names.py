"""Results, inputs and outputs as sequences that can also be read by name."""

import sys

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

X, A = np.float32([5, 7]), np.float32([1, 2])


@pytest.fixture
def net():
    return tfl.Interpreter(toy.two_signatures())


def test_results_read_as_a_dict_and_unpack_as_a_tuple(net):
    results = total, difference = net.run(X, A)
    assert (total.tolist(), difference.tolist()) == ([6, 9], [4, 5])
    for as_dict in (dict(results), {**results}, dict(results.items())):
        assert as_dict == {"sum": total, "difference": difference}
    assert (results.keys(), results.values()) == (("sum", "difference"), (total, difference))
    assert results.get("sum") is total and results.get("product") is None
    for item in ("difference", "call:1", difference):
        assert item in results and (results.index(item), results.count(item)) == (1, 1)
    for item in ("product", X, None):
        assert item not in results and results.count(item) == 0
        with pytest.raises(ValueError, match=r"not among the outputs \['sum', 'difference'\]"):
            results.index(item)


def test_inputs_and_outputs_are_whole_sequences(net):
    for item in ("a", "combine_a:0", net.inputs[1], net.tensor("a")):
        assert item in net.inputs and item not in net.outputs
        assert (net.inputs.index(item), net.inputs.index(item, -1)) == (1, 1)
        assert (net.inputs.count(item), net.outputs.count(item)) == (1, 0)
        with pytest.raises(ValueError, match="not among the inputs"):
            net.inputs.index(item, 0, 1)
    assert tfl.Interpreter(net.model).inputs[1] not in net.inputs
    names = {key: tensor.name for key, tensor in dict(net.outputs).items()}
    assert names == {"sum": "call:0", "difference": "call:1"}
    assert [(key, tensor.name) for key, tensor in net.outputs.items()] == list(names.items())
    assert [tensor.name for tensor in net.outputs.values()] == list(names.values())
    assert (net.outputs.get("sum").name, net.outputs.get("product", 5)) == ("call:0", 5)


def fan_out(names):
    """Output `i` is `x + i`."""
    model = mb.ModelBuilder()
    g = model.main
    x = g.input("x", shape=[1])
    for number, name in enumerate(names):
        g.op(
            "ADD", [x, g.constant([float(number)], name=f"c{number}")], [g.output(name, shape=[1])]
        )
    return tfl.Interpreter(model.build(), xnnpack=False)


def test_a_dict_loses_no_result_whose_name_is_taken():
    results = fan_out(["y", "y", "z"]).run([0.0])
    assert {key: value.item() for key, value in dict(results).items()} == {"y": 0, 1: 1, "z": 2}


def test_a_lookup_by_name_does_not_walk_the_graph():
    def lines_run(count):
        net, events = fan_out([f"y{number}" for number in range(count)]), []

        def trace(*event):
            events.append(event)
            return trace

        net.tensor("c0")
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            found = [net.tensor(f"{kind}{count - 1}") for kind in "cy"]
        finally:
            sys.settrace(previous)
        assert [tensor.index for tensor in found] == [2 * count - 1, 2 * count]
        return len(events)

    assert lines_run(300) < 2 * lines_run(3)
