"""`Delegate`: claiming nodes, running partitions, and variant and resource values."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import toy_models as toy
from support.model_builder import ModelBuilder
from support.toy_models import DENSE_BIAS, DENSE_WEIGHTS

import tflite_cy as tfl

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FUNCTIONS = {"ADD": np.add, "MUL": np.multiply, "SUB": np.subtract, "LESS": np.less}


class NumPy(tfl.Delegate):
    """Runs the ops that it has a function for."""

    def __init__(self, *ops, **functions):
        self.functions = {op: FUNCTIONS[op] for op in ops} | functions
        self.compiled, self.runs = [], 0

    def claims(self, node):
        return node.op in self.functions

    def compile(self, partition):
        self.compiled.append(partition)
        return super().compile(partition)

    def run(self, partition, *inputs):
        self.runs += 1
        values = {spec.index: x for spec, x in zip(partition.inputs, inputs, strict=True)}
        for node in partition.nodes:
            result = self.functions[node.op](*[values[spec.index] for spec in node.inputs])
            values.update({spec.index: result for spec in node.outputs})
        return tuple(values[spec.index] for spec in partition.outputs)


class StaticNumPy(NumPy):
    def output_shapes(self, partition, *shapes):
        return [np.broadcast_shapes(*shapes)] * len(partition.outputs)


def chain():
    """`y = ((x + x + 1) * x) - x`: ADD, ADD, MUL, SUB."""
    model = ModelBuilder()
    g = model.main
    x = value = g.input("x", shape=[-1, 3])
    for op, other in [("ADD", x), ("ADD", g.constant(1.0, name="one")), ("MUL", x), ("SUB", x)]:
        operands, value = [value, other], g.tensor(f"after_{len(g.operators)}", shape=[-1, 3])
        g.op(op, operands, [value])
    g.outputs.append(value)
    return model.build()


def names(specs):
    return {spec.name for spec in specs}


@pytest.mark.parametrize("kind", [NumPy, StaticNumPy])
@pytest.mark.parametrize("xnnpack", [False, True])
def test_partitions(kind, xnnpack):
    delegate = kind("ADD", "SUB")
    net = tfl.Interpreter(chain(), delegates=[delegate], xnnpack=xnnpack)
    for x in (X, np.tile(X, (500, 1)), X[:1]):
        assert_array_equal(net.run(x), 2 * x * x)
    assert net.is_static == (kind is StaticNumPy)
    mine, other = kind.__name__, "XNNPACK" if xnnpack else "builtin"
    assert [step.runner for step in net.execution_plan] == [mine, mine, other, mine]

    first, second = delegate.compiled
    assert [(node.index, node.op) for node in first.nodes] == [(0, "ADD"), (1, "ADD")]
    assert not first.nodes[0].is_custom
    assert (names(first.inputs), names(first.outputs)) == ({"x", "one"}, {"after_1"})
    assert (names(second.inputs), names(second.outputs)) == ({"x", "after_2"}, {"after_3"})
    assert delegate.runs == 6


def test_declared_shapes_keep_views_valid():
    net = tfl.Interpreter(chain(), delegates=[StaticNumPy("MUL")])
    x, y = np.asarray(net.inputs[0]), np.asarray(net.outputs[0])
    for row in X:
        x[...] = row
        net.invoke()
        assert_array_equal(y[0], 2 * row * row)


def test_delegates_claim_in_order_even_if_their_classes_match():
    delegates = [NumPy("ADD"), NumPy(), NumPy("ADD", "MUL"), NumPy("SUB")]
    assert_array_equal(tfl.Interpreter(chain(), delegates=delegates).run(X), 2 * X * X)
    claimed = [[node.index for each in d.compiled for node in each.nodes] for d in delegates]
    assert claimed == [[0, 1], [], [2], [3]]


def test_a_delegate_replaces_a_custom_op():
    delegates, ops = [NumPy(Sinh=np.square)], {"Sinh": np.sinh}
    net = tfl.Interpreter(toy.custom_op(), delegates=delegates, custom_ops=ops)
    assert_array_equal(net.run(X), X * X)


def test_apply_delegate_and_constants():
    net, x = tfl.Interpreter(toy.dense()), np.ones((2, 4), np.float32)
    net.run(x)
    net.apply_delegate(NumPy(FULLY_CONNECTED=lambda x, weights, bias: x @ weights.T - bias))
    assert_allclose(net.run(x), np.maximum(x @ DENSE_WEIGHTS.T - DENSE_BIAS, 0))


def test_an_omitted_input_is_none_in_its_node_and_absent_from_the_partition():
    model = ModelBuilder()
    g = model.main
    g.custom("Op", [-1, g.input("x")], [g.output()])

    class Checking(NumPy):
        def run(self, partition, x):
            assert partition.nodes[0].inputs == (None, *partition.inputs)
            return x + 1

    assert tfl.Interpreter(model.build(), delegates=[Checking(Op=None)]).run(1) == 2


@pytest.mark.parametrize("kind", [NumPy, StaticNumPy])
def test_in_the_body_and_condition_of_a_while(kind):
    delegate = kind("ADD", "LESS")
    net = tfl.Interpreter(toy.while_counter(), delegates=[delegate])
    assert [net.run(limit) for limit in (5, 0)] == [5, 0]
    assert delegate.runs == 5 + 6 + 1
    assert {each.nodes[0].subgraph for each in delegate.compiled} == {1, 2}


def test_in_branches_and_signatures():
    delegate = NumPy("ADD", "MUL")
    net = tfl.Interpreter(toy.branch(), delegates=[delegate])
    assert [net.run([which], [3, 4]).tolist() for which in (True, False)] == [[6, 8], [9, 16]]
    net = tfl.Interpreter(toy.two_signatures(), delegates=[delegate])
    assert net.signature("scale").run([1, 2]).tolist() == [3, 6]
    assert delegate.runs == 3


@pytest.mark.parametrize("kind", [NumPy, StaticNumPy])
def test_each_worker_compiles_for_itself(kind):
    delegate = kind("MUL")
    samples = np.arange(300, dtype=np.float32).reshape(100, 1, 3)
    results = tfl.Interpreter(chain(), delegates=[delegate]).run_batch(samples, workers=2)
    assert_array_equal(results.reshape(samples.shape), 2 * samples * samples)
    assert len(delegate.compiled) == 2


@pytest.mark.parametrize(
    ("method", "wrapper"),
    [
        ("claims", tfl.DelegateError),
        ("compile", tfl.AllocationError),
        ("output_shapes", tfl.AllocationError),
        ("run", tfl.InvokeError),
    ],
)
@pytest.mark.parametrize("error", [OSError("unplugged"), KeyboardInterrupt()])
def test_an_error_in_each_method(method, wrapper, error):
    def fail(*arguments):
        raise error

    delegate = NumPy("MUL")
    setattr(delegate, method, fail)
    is_wrapped = isinstance(error, Exception)
    with pytest.raises(wrapper if is_wrapped else KeyboardInterrupt) as caught:
        tfl.Interpreter(chain(), delegates=[delegate]).invoke()
    assert (caught.value.__cause__ if is_wrapped else caught.value) is error
    if is_wrapped:
        where = "NumPy.claims()" if method == "claims" else "NumPy on node 2 (MUL)"
        assert str(caught.value) == f"{where} failed: OSError: unplugged"


def test_an_incomplete_delegate_says_what_it_lacks():
    class Idle(tfl.Delegate):
        def claims(self, node):
            return True

    class Forgetful(Idle):
        def compile(self, partition):
            pass

    net = tfl.Interpreter(chain())
    with pytest.raises(tfl.DelegateError, match=r"must define claims\(\)"):
        net.apply_delegate(tfl.Delegate())
    assert_array_equal(net.run(X), 2 * X * X)
    with pytest.raises(tfl.InvokeError, match=r"must define run\(\) or compile\(\)"):
        tfl.Interpreter(chain(), delegates=[Idle()]).invoke()
    with pytest.raises(tfl.AllocationError, match=r"compile\(\) must return a callable"):
        tfl.Interpreter(chain(), delegates=[Forgetful()]).invoke()


class Box:
    def __init__(self, total):
        self.total = total


def boxed_sum(type_name):
    """The sum of 0 to `limit - 1`. It goes round a WHILE in one object, and 1000 in another."""
    model = ModelBuilder()
    g, cond, body = model.main, model.subgraph(), model.subgraph()
    types = ["int32", "int32", type_name, type_name]
    count, limit, _, _ = [cond.input(dtype=dtype) for dtype in types]
    cond.op("LESS", [count, limit], [cond.output(dtype="bool")])
    count, limit, box, constant_box = [body.input(dtype=dtype) for dtype in types]
    body.op("ADD", [count, body.constant(1)], [body.output(dtype="int32")])
    body.outputs.append(limit)
    body.custom("Add", [box, count], [body.output(dtype=type_name)])
    body.outputs.append(constant_box)

    boxes = [g.tensor(dtype=type_name), g.tensor(dtype=type_name)]
    for box, start in zip(boxes, (0, 1000), strict=True):
        g.custom("Box", [g.constant(start)], [box])
    results = [g.tensor(dtype=dtype) for dtype in types]
    operands = [g.constant(0), g.input("limit", "int32"), *boxes]
    g.op("WHILE", operands, results, cond=cond, body=body)
    for box in results[2:]:
        g.custom("Open", [box], [g.output(dtype="int32")])
    return model.build()


@pytest.mark.parametrize("type_name", ["variant", "resource"])
def test_objects_cross_a_while_and_are_dropped(type_name):
    alive, counts = weakref.WeakSet(), []

    def box(total):
        if total > 1_000_000:
            raise OverflowError
        alive.add(made := Box(int(total)))
        counts.append(len(alive))
        return made

    delegate = NumPy(Box=box, Add=lambda old, step: box(old.total + step))
    ops = {"Open": lambda box: box.total}
    net = tfl.Interpreter(boxed_sum(type_name), delegates=[delegate], custom_ops=ops)
    for limit in (4, 0, 1000):
        assert tuple(net.run(limit)) == (sum(range(limit)), 1000)
        assert not alive
    assert max(counts) < 100
    with pytest.raises(tfl.InvokeError, match="OverflowError"):
        net.run(2000)
    gc.collect()
    assert not alive


def test_a_resource_that_the_runtime_made_is_refused():
    delegate = NumPy(READ_VARIABLE=np.copy)
    net = tfl.Interpreter(toy.accumulator(), delegates=[delegate])
    with pytest.raises(tfl.InvokeError, match="resource that no Python node made"):
        net.invoke()


@pytest.mark.parametrize(("code", "name"), [(0, None), (1, "RELU"), (3, "RELU6")])
def test_a_delegate_can_leave_fused_and_quantized_nodes(code, name):
    seen = []

    class Careful(NumPy):
        def claims(self, node):
            seen.append((node.activation, node.quantization))
            return not (node.activation or node.quantization)

    model = ModelBuilder()
    g = model.main
    x = g.input("x", shape=[2])
    g.op("ADD", [x, x], [g.output(shape=[2])], activation=code)
    q = g.input("q", "int8", [2], scale=0.5, zero_point=3)
    g.op("ADD", [q, q], [twice := g.output("twice", "int8", [2], scale=1, zero_point=0)])
    values = [-1, 4], [5, 7]
    delegate = Careful("ADD")
    results = tfl.Interpreter(model.build(), delegates=[delegate]).run(*values)
    assert_array_equal(list(results), list(tfl.Interpreter(model.build()).run(*values)))
    stored = {q: tfl.Quantization(0.5, 3), twice: tfl.Quantization(1, 0)}
    assert seen == [(name, {}), (None, stored)]
    assert delegate.runs == (name is None)
