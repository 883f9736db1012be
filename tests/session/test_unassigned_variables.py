"""A resource variable with no value is refused by name, and never read as leftover memory."""

import pickle

import numpy as np
import pytest
from support import model_builder as mb
from support.stateful_models import handle_in, never_assigned

import tflite_cy as tfl
from tflite_cy import compat

ONES = np.ones((1, 4), np.float32)
pytestmark = pytest.mark.parametrize("xnnpack", [None, False])


def times_variable(graph, handle, x, name="y"):
    weight = graph.tensor(shape=[1, 4])
    graph.op("READ_VARIABLE", [handle], [weight])
    graph.op("MUL", [x, weight], [graph.output(name, shape=[1, 4])])


def test_one_that_nothing_assigns(xnnpack):
    net = tfl.Interpreter(never_assigned(), xnnpack=xnnpack)
    for call in (lambda: net.run(ONES), net.invoke, lambda: net.run_batch(ONES, workers=2)):
        with pytest.raises(tfl.InvokeError, match=r"'layer/kernel'.*Keras 3.*concrete function"):
            call()


def test_compat_refuses_it_too(xnnpack):
    resolvers = compat.OpResolverType
    resolver = resolvers.AUTO if xnnpack is None else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    net = compat.Interpreter(model_content=never_assigned(), experimental_op_resolver_type=resolver)
    net.allocate_tensors()
    with pytest.raises(RuntimeError, match="'layer/kernel'"):
        net.invoke()


def test_one_that_is_assigned_only_after_it_is_read(xnnpack):
    model = mb.ModelBuilder()
    g = model.main
    handle = handle_in(g, "sum")
    times_variable(g, handle, g.input("x", shape=[1, 4]))
    g.op("ASSIGN_VARIABLE", [handle, g.outputs[0]], [])
    with pytest.raises(tfl.InvokeError, match=r"'sum'.*nothing assigns it first"):
        tfl.Interpreter(model.build(), xnnpack=xnnpack).run(ONES)


def restorable():
    model = mb.ModelBuilder()
    infer, restore = model.main, model.subgraph("restore")
    times_variable(infer, handle_in(infer, "w"), infer.input("x", shape=[1, 4]))
    given = restore.input("w", shape=[1, 4])
    restore.op("ASSIGN_VARIABLE", [handle_in(restore, "w"), given], [])
    restore.op("ABS", [given], [restore.output("done", shape=[1, 4])])
    model.signature("infer", infer)
    model.signature("restore", restore)
    return model.build()


def test_one_that_another_signature_assigns_is_fine_once_that_has_run(xnnpack):
    net = tfl.Interpreter(restorable(), xnnpack=xnnpack)
    blank = net.get_state()
    for forget in (net.reset, lambda: net.set_state(blank), net.reset):
        with pytest.raises(tfl.InvokeError, match=r"'w'.*Run the signature 'restore' first"):
            net.run(ONES)
        net.signature("restore").run(3 * ONES)
        for each in (net, net.clone(), pickle.loads(pickle.dumps(net))):
            assert each.run(ONES).tolist() == [[3] * 4]
        forget()


def test_one_in_a_branch_is_refused_only_if_that_runs(xnnpack):
    model = mb.ModelBuilder()
    g, reading, plain = model.main, model.subgraph("reading"), model.subgraph("plain")
    handle = reading.input("", "resource", [1])
    times_variable(reading, handle, reading.input("x", shape=[1, 4]))
    plain.input("", "resource", [1])
    plain.op("ABS", [plain.input("x", shape=[1, 4])], [plain.output("y", shape=[1, 4])])
    operands = [g.input("reads", "bool", [1]), handle_in(g, "w"), g.input("x", shape=[1, 4])]
    g.op("IF", operands, [g.output("y", shape=[1, 4])], then_graph=reading, else_graph=plain)
    net = tfl.Interpreter(model.build(), xnnpack=xnnpack)
    with pytest.raises(tfl.InvokeError, match="variable 'w'"):
        net.run([True], ONES)
    assert net.run([False], -ONES).tolist() == [[1] * 4]
