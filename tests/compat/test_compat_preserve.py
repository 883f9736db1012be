"""`experimental_preserve_all_tensors` beyond the main graph: signatures and composites' bodies."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy
from tflite_cy import compat

X = np.array([[1, -2, 3]], np.float32)
SHAPE = [-1, 3]
# Older runtimes lack the op.
has_composites = pytest.mark.default_runtime


@pytest.fixture(params=["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def preserving(request):
    def create(model, **options):
        return compat.Interpreter(
            model_content=model,
            experimental_op_resolver_type=compat.OpResolverType[request.param],
            experimental_preserve_all_tensors=True,
            **options,
        )

    return create


def call(graph, body, inputs, outputs):
    graph.op("STABLEHLO_COMPOSITE", inputs, outputs, name="test.body", decomposition=body)


def add_body(model, shape=SHAPE):
    """Adds a subgraph for ``y = relu(2 * x) + 1``."""
    g = model.subgraph("body")
    x, doubled = g.input("x", shape=shape), g.tensor("doubled", shape=shape)
    g.op("MUL", [x, g.constant([2.0], name="two")], [doubled])
    g.op("RELU", [doubled], [positive := g.tensor("positive", shape=shape)])
    g.op("ADD", [positive, g.constant([1.0], name="one")], [g.output("y", shape=shape)])
    return g


def body_values(x):
    positive = np.maximum(2 * x, 0)
    return {"x": x, "doubled": 2 * x, "two": 2, "positive": positive, "one": 1, "y": positive + 1}


def add_caller(model, g, body, key):
    """Fills a subgraph with ``y = body(-x)``."""
    g.op("NEG", [g.input("x", shape=SHAPE)], [negated := g.tensor("negated", shape=SHAPE)])
    call(g, body, [negated], [g.output("y", shape=SHAPE)])
    if key:
        model.signature(key, g)
    return g


def assert_holds(net, graph, expected):
    details = net.get_tensor_details(int(graph))
    assert {tensor["name"] for tensor in details} == set(expected)
    for tensor in details:
        values = net.get_tensor(tensor["index"], int(graph))
        assert values.shape == tuple(tensor["shape"])
        assert_array_equal(values, expected[tensor["name"]], tensor["name"])


def test_every_signature(preserving):
    model = mb.ModelBuilder()
    model.main.op("NEG", [model.main.input("x")], [model.main.output("y")])
    model.signature("second", second := add_body(model))
    net = preserving(model.build())
    for x in (X, X.repeat(500, 0)):
        assert list(net.get_signature_runner()(x=x)) == ["y"]
        assert_holds(net, second, body_values(x))


@pytest.mark.parametrize("appended", [False, True])
@has_composites
def test_nested_bodies_through_resizes(preserving, appended):
    model = mb.ModelBuilder()
    inner = add_body(model)
    outer = add_caller(model, model.subgraph("outer"), inner, None)
    add_caller(model, model.main, outer, "run")
    net = preserving(model.build(appended=appended))
    with pytest.raises(ValueError, match="Run allocate_tensors"):
        net.get_tensor(1, inner.index)
    for x in (X, X.repeat(500, 0), -X):
        y = net.get_signature_runner()(x=x)["y"]
        assert_holds(net, inner, body_values(x))
        assert_holds(net, outer, {"x": -x, "negated": x, "y": y})
        assert_holds(net, 0, {"x": x, "negated": -x, "y": body_values(x)["y"]})


@has_composites
def test_the_model_looks_unchanged(preserving):
    model = mb.ModelBuilder()
    add_caller(model, model.main, add_body(model), "run")
    net = preserving(model.build())
    net.allocate_tensors()
    ops = net._get_ops_details()
    assert [op["op_name"] for op in ops[:2]] == ["NEG", "STABLEHLO_COMPOSITE"]
    assert all(index < 3 for op in ops for index in (*op["inputs"], *op["outputs"]))
    assert (net.num_subgraphs(), len(net.get_output_details())) == (2, 1)
    with pytest.raises(ValueError, match="Invalid tensor index 3"):
        net.get_tensor(3)


@has_composites
def test_a_shared_body_shows_its_last_call(preserving):
    model = mb.ModelBuilder()
    body, g = add_body(model), model.main
    call(g, body, [g.input("x", shape=SHAPE)], [once := g.tensor("once", shape=SHAPE)])
    call(g, body, [once], [g.output("y", shape=SHAPE)])
    model.signature("twice", g)
    add_caller(model, model.subgraph(), body, "negated")
    net = preserving(model.build())
    for key, last_input in [("twice", body_values(X)["y"]), ("negated", -X)] * 2:
        net.get_signature_runner(key)(x=X)
        assert_holds(net, body, body_values(last_input))


@has_composites
def test_a_body_that_declares_other_shapes(preserving):
    model = mb.ModelBuilder()
    add_caller(model, model.main, body := add_body(model, [7]), "run")
    net = preserving(model.build())
    net.get_signature_runner()(x=X)
    assert_holds(net, body, body_values(-X))


@has_composites
def test_a_body_that_gives_an_input_a_constant_and_one_tensor_twice(preserving):
    model = mb.ModelBuilder()
    g, body = model.main, model.subgraph()
    body.op("NEG", [x := body.input("x", shape=[1, 3])], [y := body.output("y", shape=[1, 3])])
    body.outputs += [x, body.constant(5 * X, name="constant"), y]
    call(g, body, [g.input("x", shape=[1, 3])], [g.output(name, shape=[1, 3]) for name in "abcd"])
    model.signature("run", g)
    net = preserving(model.build())
    assert_array_equal(list(net.get_signature_runner()(x=X).values()), [-X, X, 5 * X, -X])
    assert_holds(net, body, {"x": X, "y": -X, "constant": 5 * X})


@has_composites
def test_a_body_with_shapes_dynamic_tensors_and_half_weights(preserving):
    model = mb.ModelBuilder()
    body = model.subgraph()
    x, weights = body.input("x", shape=SHAPE), body.tensor("weights", shape=[1, 3])
    body.op("DEQUANTIZE", [body.constant(X, "float16", "halves")], [weights])
    body.op("SHAPE", [x], [size := body.tensor("size", "int32", [2])])
    body.op("ADD", [x, weights], [total := body.tensor("total", shape=SHAPE)])
    body.op("WHERE", [total], [body.tensor("found", "int64", [-1, 2])])
    body.op("RESHAPE", [total, size], [body.output("y", shape=SHAPE)], new_shape=SHAPE)
    add_caller(model, model.main, body, "run")
    net = preserving(model.build())
    for x in (2 * X, np.arange(30, dtype=np.float32).reshape(10, 3)):
        net.get_signature_runner()(x=x)
        expected = {"x": -x, "halves": X, "weights": X, "size": x.shape, "total": X - x}
        assert_holds(net, body, expected | {"found": np.argwhere(X - x), "y": X - x})


@pytest.mark.parametrize("appended", [False, True])
@has_composites
def test_a_custom_op_in_a_body_keeps_its_options(preserving, appended):
    class Scale(tflite_cy.Delegate):
        def claims(self, node):
            return node.op == "Scale"

        def run(self, partition, x):
            return x * partition.nodes[0].options["factor"]

    model = mb.ModelBuilder()
    body = model.subgraph()
    scaled = body.tensor("scaled", shape=SHAPE)
    body.custom("Scale", [body.input("x", shape=SHAPE)], [scaled], {"factor": 3})
    body.op("NEG", [scaled], [body.output("y", shape=SHAPE)])
    add_caller(model, model.main, body, "run")
    net = preserving(model.build(appended=appended), experimental_delegates=[Scale()])
    net.get_signature_runner()(x=X)
    assert_holds(net, body, {"x": -X, "scaled": -3 * X, "y": 3 * X})


@has_composites
def test_a_body_with_a_variable_runs_but_is_not_kept(preserving):
    model = mb.ModelBuilder()
    body = add_body(model)
    body.tensor("state", shape=[1], variable=True)
    add_caller(model, model.main, body, "run")
    net = preserving(model.build())
    assert_array_equal(net.get_signature_runner()(x=X)["y"], body_values(-X)["y"])
    with pytest.raises(ValueError, match="frees a subgraph's memory"):
        net.get_tensor(1, body.index)


def test_a_loop_runs_but_its_body_is_not_kept(preserving):
    net = preserving(toy.while_counter())
    net.allocate_tensors()
    net.set_tensor(1, np.int32(3))
    net.invoke()
    assert net.get_tensor(net.get_output_details()[0]["index"]) == 3
    with pytest.raises(ValueError, match="not of WHILE or IF"):
        net.get_tensor(0, 2)
