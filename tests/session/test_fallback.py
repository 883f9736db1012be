"""Builtin kernels run the nodes that XNNPACK takes and then fails on."""

import numpy as np
import pytest
from support import model_builder as mb
from support.batches import assert_same, noise
from support.stateful_models import handle_in

import tflite_cy as tfl
from tflite_cy import compat

SIZE = 16


def sparse_layers(count):
    """Pruned layers with dynamic-range weights, each followed by an ABS."""
    model = mb.ModelBuilder()
    g = model.main
    columns = {0: mb.i8(1), 2: mb.u8(3), 3: {0: np.arange(SIZE + 1, dtype=mb.u8)}}
    columns |= {4: mb.u8(3), 5: {0: np.arange(SIZE, dtype=mb.u8)[::-1].copy()}}
    sparsity = {0: np.array([0, 1], mb.i32), 2: [{1: mb.i32(SIZE)}, columns]}
    form = {"dtype": "int8", "shape": [SIZE, SIZE], "scale": np.linspace(0.5, 1, SIZE)}
    x = g.input("x", shape=[-1, SIZE])
    for _ in range(count):
        sparse = g.tensor(**form, data=bytes([2] * SIZE), fields={6: sparsity})
        dense, product, y = g.tensor(**form), *(g.tensor(shape=[-1, SIZE]) for _ in range(2))
        g.op("DENSIFY", [sparse], [dense])
        g.op("FULLY_CONNECTED", [x, dense, -1], [product], version=12)
        g.op("ABS", [product], [y])
        x = y
    g.outputs.append(x)
    return model.build()


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"num_threads": 2}], ids=str)
def test_nodes_that_it_cannot_build(options):
    net = tfl.Interpreter(sparse_layers(3), **options)
    plain, x = tfl.Interpreter(net.model, xnnpack=False), noise(5, SIZE)
    assert_same(net.run(x), plain.run(x))
    assert_same(net.run_batch(x, workers=2), plain.run_batch(x))
    assert {step.runner for step in net.execution_plan if step.op == "ABS"} == {"XNNPACK"}


def test_compat_falls_back_too():
    net, x = compat.Interpreter(model_content=sparse_layers(1)), noise(1, SIZE)
    net.allocate_tensors()
    net.set_tensor(0, x)
    net.invoke()
    result = net.get_tensor(net.get_output_details()[0]["index"])
    assert_same(result, tfl.Interpreter(sparse_layers(1), xnnpack=False).run(x))


def pooled(graph, images):
    """XNNPACK takes no empty batch here, since the other result keeps its partition at work."""
    total = graph.tensor(shape=[1, 1, 1, 1])
    graph.op("SUM", [images, graph.constant([0, 1, 2])], [total], keep_dims=1)
    # After SUM, which an older XNNPACK does not take, so that it shares a partition with ADD.
    graph.op("MAX_POOL_2D", [images], [graph.output("pooled", shape=[-1, 2, 2, 1])])
    graph.op("ADD", [total, graph.constant([1.0])], [graph.output("total", shape=[1, 1, 1, 1])])


def images(count):
    return np.ones((count, 2, 2, 1), np.float32)


def test_a_shape_that_it_cannot_take():
    model = mb.ModelBuilder()
    pooled(model.main, model.main.input("x", shape=[-1, 2, 2, 1]))
    net = tfl.Interpreter(model.build())
    for count in (2, 0, 3, 0):
        assert_same(net.run(images(count))["pooled"], images(count))
        (pooling,) = (step for step in net.execution_plan if step.op == "MAX_POOL_2D")
        assert (pooling.runner == "XNNPACK") == bool(count)
        assert net.clone().run(images(count))["total"].item() == 4 * count + 1
    with pytest.raises(tfl.ResizeError, match="under XNNPACK"):
        tfl.Interpreter(net.model, xnnpack=True).run(images(0))


def test_a_shape_that_is_found_while_running():
    model = mb.ModelBuilder()
    g = model.main
    x, count = g.input("x", shape=[3, 2, 2, 1]), g.input("size", "int32", [4])
    some = g.tensor(shape=[-1, 2, 2, 1])
    g.op("SLICE", [x, g.constant([0] * 4), count], [some])
    pooled(g, some)
    net = tfl.Interpreter(model.build())
    for count in (2, 0, 3):
        results = net.run(images(3), [count, 2, 2, 1])
        assert_same(results["pooled"], images(count))
        assert results["total"].item() == 4 * count + 1


@pytest.mark.default_runtime
def test_falling_back_keeps_the_state():
    model = mb.ModelBuilder()
    g, init = model.main, model.subgraph("init")
    init.op("ASSIGN_VARIABLE", [handle_in(init), init.constant([0.0])], [])
    g.op("CALL_ONCE", [], [], init=init)
    handle, old, calls = handle_in(g), g.tensor(shape=[1]), g.output("calls", shape=[1])
    g.op("READ_VARIABLE", [handle], [old])
    g.op("ADD", [old, g.constant([1.0])], [calls])
    g.op("ASSIGN_VARIABLE", [handle, calls], [])
    pooled(g, g.input("x", shape=[-1, 2, 2, 1]))
    net = tfl.Interpreter(model.build())
    assert [net.run(images(count))["calls"].item() for count in (2, 0, 3, 0)] == [1, 2, 3, 4]
