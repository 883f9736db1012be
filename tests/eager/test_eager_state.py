"""Variables, tables and generators: each interpreter has its own, and frees them."""

import gc
import itertools
import pickle
from functools import partial

import numpy as np
import pytest
from support.flex_builder import accumulator, flex_op, variable
from support.interrupts import is_interrupted
from support.leaks import check_flat, in_turn
from support.model_builder import ModelBuilder

import tflite_cy as tfl
from tflite_cy.eager import EagerDelegate

pytestmark = pytest.mark.tensorflow

DELEGATE = EagerDelegate()


def eager(model, **options):
    return tfl.Interpreter(model, delegates=[DELEGATE], **options)


def test_variables_are_apart_and_reset():
    first, second = eager(accumulator()), eager(accumulator())
    assert first.run([1, 2]).tolist() == [1, 2]
    assert second.run([10, 20]).tolist() == [10, 20]
    assert first.run([1, 2]).tolist() == [2, 4]
    for call in (pickle.dumps, lambda net: setattr(net, "num_threads", 2)):
        with pytest.raises(tfl.ModelError, match=r"Flex.*reset\(\) first"):
            call(first)
    assert first.run([1, 2]).tolist() == [3, 6]
    first.reset()
    assert pickle.loads(pickle.dumps(first)).run([5, 5]).tolist() == [5, 5]
    assert first.run([1, 2]).tolist() == [1, 2]
    second_total = second.run([10, 20])
    assert second_total.tolist() == [20, 40]


def test_independent_samples_start_afresh():
    samples = np.arange(24, dtype=np.float32).reshape(12, 2)
    net = eager(accumulator())
    assert net.run_batch(samples).tolist() == samples.cumsum(0).tolist()
    with pytest.raises(tfl.ModelError, match="cannot be captured"):
        net.run_batch(samples, independent=True)
    net.reset()
    assert net.run_batch(samples, independent=True, workers=2).tolist() == samples.tolist()


def growing_tables(**naming):
    """Inserts `key` into the first of two tables, and gives both sizes."""
    model = ModelBuilder()
    g = model.main
    tables = [g.tensor(dtype="resource"), g.tensor(dtype="resource")]
    for table in tables:
        types = {"key_dtype": "int64", "value_dtype": "int64"}
        flex_op(g, "MutableHashTableV2", [], [table], **types, **naming)
    key = g.input("key", "int64", [1])
    flex_op(g, "LookupTableInsertV2", [tables[0], key, key], [], Tin="int64", Tout="int64")
    for table in tables:
        flex_op(g, "LookupTableSizeV2", [table], [g.output(dtype="int64")])
    return model.build()


@pytest.mark.parametrize(
    ("naming", "are_one"),
    [
        ({}, False),
        ({"shared_name": "words"}, True),
        ({"shared_name": "_words", "container": "mine"}, True),
        ({"use_node_name_sharing": True}, True),
    ],
)
def test_tables_are_apart_and_reset(naming, are_one):
    def size(net, key):
        filled, other = net.run([key])
        assert other == (filled if are_one else 0)
        return filled

    first, second = eager(growing_tables(**naming)), eager(growing_tables(**naming))
    assert [size(first, 1), size(first, 2), size(second, 3), size(first, 4)] == [1, 2, 1, 3]
    for key in range(5, 9):
        first.reset()
        assert size(first, key) == 1
    assert size(second, 9) == 2


def test_the_callers_own_table_is_left_alone():
    import tensorflow as tf

    mine = tf.raw_ops.MutableHashTableV2(
        key_dtype="int64", value_dtype="int64", shared_name="words"
    )
    with eager(growing_tables(shared_name="words")) as net:
        assert net.run([1])[0] == 1
        assert tf.raw_ops.LookupTableSizeV2(table_handle=mine) == 0
    assert tf.raw_ops.LookupTableSizeV2(table_handle=mine) == 0


def leaked_handle(model, *inputs):
    """Run a model whose custom op Leak takes a resource, and give the interpreter and that."""
    handles = []
    net = eager(model.build(), custom_ops={"Leak": handles.append})
    net.run(*inputs)
    return net, handles[0]


@pytest.mark.parametrize("end", ["close", "reset", "drop"])
def test_a_variable_is_freed(end):
    import tensorflow as tf

    model = ModelBuilder()
    g = model.main
    handle = variable(g, "v")
    flex_op(g, "AssignVariableOp", [handle, g.input()], [], dtype="float32")
    g.custom("Leak", [handle], [])
    g.outputs.append(g.inputs[0])
    net, handle = leaked_handle(model, 7)
    assert tf.raw_ops.ReadVariableOp(resource=handle, dtype="float32") == 7
    if end == "drop":
        del net
    else:
        getattr(net, end)()
    assert not tf.raw_ops.VarIsInitializedOp(resource=handle)


def test_a_tensor_array_lasts_for_one_invoke():
    import tensorflow as tf

    model = ModelBuilder()
    g = model.main
    array, flow = g.tensor(dtype="resource"), g.tensor()
    flex_op(g, "TensorArrayV3", [g.input(dtype="int32")], [array, flow], dtype="float32")
    g.custom("Leak", [array], [])
    flex_op(g, "TensorArraySizeV3", [array, flow], [g.output(dtype="int32")])
    net, handle = leaked_handle(model, 3)
    assert net.outputs[0].item() == 3
    with pytest.raises(tf.errors.NotFoundError):
        tf.raw_ops.TensorArraySizeV3(handle=handle, flow_in=0.0)


def test_seeded_generators_are_apart_and_reset():
    model = ModelBuilder()
    g = model.main
    shape, noise = g.input("shape", "int32", [1]), g.output("noise", shape=[-1])
    flex_op(g, "RandomUniform", [shape], [noise], T="int32", dtype="float32", seed=1, seed2=2)
    first, second = eager(model.build()), eager(model.build())
    draws = [first.run([4]).tolist() for _ in range(2)]
    assert draws[0] != draws[1]
    assert [second.run([4]).tolist() for _ in range(2)] == draws
    first.reset()
    assert first.run([4]).tolist() == draws[0]


def test_xnnpack_does_not_move_a_read_ahead_of_its_write():
    model = ModelBuilder()
    g, branch = model.main, model.subgraph()
    branch.input(shape=[2])
    operands = [variable(branch, "v", [2])]
    flex_op(branch, "ReadVariableOp", operands, [branch.output(shape=[2])], dtype="float32")
    x, copy, doubled = g.input(shape=[2]), g.tensor(shape=[2]), g.tensor(shape=[2])
    g.custom("Copy", [x], [copy])
    g.op("ADD", [copy, copy], [doubled])
    flex_op(g, "AssignVariableOp", [variable(g, "v", [2]), doubled], [], dtype="float32")
    operands = [g.constant([True]), x]
    g.op("IF", operands, [g.output(shape=[2])], then_graph=branch, else_graph=branch)
    net = eager(model.build(), xnnpack=True, custom_ops={"Copy": np.copy})
    assert "XNNPACK" in [step.runner for step in net.execution_plan]
    assert [net.run(x).tolist() for x in ([1, 2], [3, 4])] == [[2, 4], [6, 8]]


@pytest.mark.memory
def test_memory_is_flat_over_resets(request):
    request.addfinalizer(gc.enable)
    net, x = eager(accumulator([1000])), np.ones(1000, np.float32)
    check_flat(in_turn(lambda: net.run(x), net.reset), 500)


def test_an_interrupt_at_any_point_of_a_call_stays_an_interrupt():
    net = tfl.Interpreter(accumulator(), delegates=[EagerDelegate()])
    net.run([1, 2])
    for point in itertools.count():
        if not is_interrupted(partial(net.run, [1, 2]), point):
            break
        net.reset()
        assert net.run([1, 2]).tolist() == [1, 2]
    assert point > 10
