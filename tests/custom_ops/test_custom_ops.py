"""`custom_ops=`: what a callback gets, and what it may give back."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.model_builder import ModelBuilder
from support.toy_models import custom_op

import tflite_cy as tfl

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Scale(tfl.CustomOp):
    """Multiplies by the option `factor`, and declares its shape."""

    def output_shapes(self, node, shape):
        return [shape]

    def run(self, node, x):
        return x * node.options["factor"]


def declaring(shapes, function):
    class Declared(tfl.CustomOp):
        def output_shapes(self, node, *inputs):
            return shapes

        def run(self, node, *inputs):
            return function(*inputs)

    return Declared()


def lone(op, dtype="float32", shape=(2, 3), outputs=1):
    model = ModelBuilder()
    g = model.main
    x = g.input("x", dtype, shape)
    g.custom("Op", [x], [g.output(f"y{n}", dtype, shape) for n in range(outputs)])
    return tfl.Interpreter(model.build(), custom_ops={"Op": op})


def sandwich(op, **options):
    """`y = 2 * Op(2 * x)`, where Op has the option `factor = 3`."""
    model = ModelBuilder()
    g = model.main
    x, before, after = g.input("x", shape=[-1, 3]), g.tensor(shape=[-1, 3]), g.tensor(shape=[-1, 3])
    g.op("ADD", [x, x], [before])
    g.custom("Op", [before], [after], {"factor": 3})
    g.op("ADD", [after, after], [g.output("y", shape=[-1, 3])])
    return tfl.Interpreter(model.build(), custom_ops={"Op": op}, **options)


def triple(x):
    return 3 * x


both_kinds = pytest.mark.parametrize("op", [triple, Scale()], ids=["dynamic", "declared"])


def test_custom_sinh(real_model):
    net = tfl.Interpreter(real_model("custom_sinh"), custom_ops={"Sinh": np.sinh})
    assert_allclose(net.run([1.0]), [1.1752012])
    assert [step.runner for step in net.execution_plan] == ["custom"]


def test_an_op_that_is_not_supplied_is_named():
    net = tfl.Interpreter(custom_op("Sinh"), custom_ops={"Cosh": np.cosh})
    with pytest.raises(tfl.UnresolvedOpError, match=r"Sinh.*custom_ops="):
        net.run(X)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float64", "complex64"])
def test_types_and_shapes(dtype, shape):
    x = np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    for op in (np.copy, lambda x: x[()], declaring([shape], np.copy)):
        assert_array_equal(lone(op, dtype, shape).run(x), x, strict=True)


@pytest.mark.parametrize(
    "values", [b"\0", [], [b"", b"end\0", bytes(range(256))], [[b"a"], [b"b"]]]
)
def test_strings(values):
    x = np.array(values, object)
    for op in (lambda x: x + x, declaring([x.shape], lambda x: x + x)):
        assert_array_equal(lone(op, "string", x.shape).run(x), np.array(x + x, object), strict=True)


def test_strings_may_come_back_as_a_list_of_text():
    net = lone(lambda line: line.item().decode().split(), "string", ())
    assert net.run("two wörds").tolist() == [b"two", "wörds".encode()]
    assert net.run("").tolist() == []


@pytest.mark.parametrize(
    "function",
    [np.transpose, lambda x: x[:, ::-2], lambda x: x.astype(">f4"), np.ndarray.tolist, np.sum],
)
def test_a_result_may_have_any_layout(function):
    assert_array_equal(lone(function).run(X), np.array(function(X), np.float32), strict=True)


def test_any_number_of_inputs_and_outputs():
    model = ModelBuilder()
    g = model.main
    x, made = g.input("x", "int32", [2]), g.tensor(dtype="int32")
    g.custom("Make", [], [made])
    results = [g.output(name, "int32", [2]) for name in ("quotient", "remainder")]
    g.custom("Divide", [x, -1, made], results)
    g.custom("Watch", [made], [])
    seen = []

    def divide(a, omitted, b):
        assert omitted is None
        return divmod(a, b)

    ops = {"Make": lambda: 5, "Divide": divide, "Watch": seen.append}
    results = tfl.Interpreter(model.build(), custom_ops=ops).run([7, 19])
    assert [result.tolist() for result in results] == [[1, 3], [2, 4]]
    assert seen == [5]


@pytest.mark.parametrize("xnnpack", [False, True])
def test_shapes_may_follow_the_data(xnnpack):
    net = sandwich(lambda x: np.tile(x, (int(x[0, 0]), 1)), xnnpack=xnnpack)
    for value in (1, 5000, 2, 0, 1):
        assert_array_equal(net.run([[value] * 3]), np.full((2 * value, 3), 4 * value))
    assert not net.is_static


@both_kinds
@pytest.mark.parametrize("xnnpack", [False, True])
def test_resizes_beside_xnnpack(op, xnnpack):
    net = sandwich(op, xnnpack=xnnpack)
    other = "XNNPACK" if xnnpack else "builtin"
    assert [step.runner for step in net.execution_plan] == [other, "custom", other]
    for rows in (2, 1000, 1):
        x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
        assert_array_equal(net.run(x), 12 * x)


def test_declared_shapes_keep_views_valid():
    net = sandwich(Scale)
    net.resize_input(0, (2, 3))
    assert net.is_static
    x, y = np.asarray(net.inputs[0]), np.asarray(net.outputs[0])
    for offset in range(3):
        x[...] = X + offset
        net.invoke()
        assert_array_equal(y, 12 * (X + offset))


def test_a_kept_array_is_the_callbacks_own():
    kept = []

    def keep(x):
        kept.append(x)
        return x

    with sandwich(keep) as net:
        net.run(X)
        net.run(np.ones((1000, 3), np.float32))
    assert_array_equal(kept[0], 2 * X)


def test_writing_to_an_input_changes_nothing_else():
    net = lone(lambda x: np.negative(x, out=x))
    assert_array_equal(net.run(X), -X)
    assert_array_equal(net.inputs[0].read(), X)


@pytest.mark.parametrize("values", [X, X[0, 0], np.array([b"a\0"], object)])
def test_a_constant_is_copied_once_and_read_only(values):
    model = ModelBuilder()
    g = model.main
    g.outputs.append(g.input())
    g.custom("Watch", [g.constant(values)], [])
    seen = []
    with tfl.Interpreter(model.build(), custom_ops={"Watch": seen.append}) as net:
        net.invoke()
        net.invoke()
    assert seen[0] is seen[1] and not seen[0].flags.writeable
    assert_array_equal(seen[0], values, strict=True)


def test_each_node_has_its_own_options_and_version():
    model = ModelBuilder()
    g = model.main
    x = g.input("x", "int8", [-1, 3])
    g.outputs.append(x)
    options = [{"axes": [0, 1], "mode": "edge", "rate": 0.5}, None, ["a", True]]
    for version, each in enumerate(options, 1):
        g.custom("Watch", [x], [], each, version=version)
    seen = []

    class Watch(tfl.CustomOp):
        def run(self, node, x):
            seen.append(node)

    tfl.Interpreter(model.build(), custom_ops={"Watch": Watch()}).invoke()
    assert [node.options for node in seen] == [options[0], {}, options[2]]
    assert [(node.subgraph, node.index, node.op) for node in seen] == [
        (0, index, "Watch") for index in range(3)
    ]
    assert seen[0].is_custom and seen[0].outputs == ()
    assert seen[0].inputs == (tfl.TensorSpec(0, "x", "int8", np.dtype("int8"), (-1, 3)),)


def test_options_that_are_no_flexbuffer_can_be_read_raw():
    class Raw(tfl.CustomOp):
        def run(self, node, x):
            return x + node.raw_options[0]

    model = custom_op("Op", b"\x07\xff\xff")
    assert_array_equal(tfl.Interpreter(model, custom_ops={"Op": Raw()}).run(X), X + 7)
    with pytest.raises(tfl.InvokeError, match="not a valid FlexBuffer"):
        tfl.Interpreter(model, custom_ops={"Op": Scale()}).run(X)


@pytest.mark.parametrize(
    ("op", "outputs", "cause", "message"),
    [
        (lambda x: None, 1, tfl.ShapeError, "expected 1 outputs, got 0"),
        (lambda x: (x, x), 1, tfl.ShapeError, "expected 1 outputs, got 2"),
        (lambda x: x, 2, tfl.ShapeError, "expected 2 outputs, got 1"),
        (lambda x: [x, x, x], 2, tfl.ShapeError, "expected 2 outputs, got 3"),
        (lambda x: x.astype("f8"), 1, tfl.DTypeError, "'y0'.*expected float32, got float64"),
        (lambda x: (x, None), 2, tfl.DTypeError, "'y1'.*got NoneType"),
        (lambda x: "text", 1, tfl.DTypeError, "got strings"),
        (lambda x: [[1], [1, 2]], 1, tfl.ShapeError, "ragged"),
        (lambda x: bytes(100), 1, tfl.ShapeError, "does not fill"),
        (lambda x: x.reshape([1] * 30 + [2, 3]), 1, tfl.ShapeError, "rank 32"),
        (declaring([(2, 3)], lambda x: np.tile(x, 999)), 1, tfl.ShapeError, r"got \(2, 2997\)"),
        (declaring([(2, 3)], np.transpose), 1, tfl.ShapeError, r"declared shape \(2, 3\)"),
        (tfl.CustomOp(), 1, NotImplementedError, r"must define run\(\)"),
    ],
)
def test_a_wrong_result(op, outputs, cause, message):
    with pytest.raises(tfl.InvokeError, match=rf"node 0 \(Op\).*{message}") as caught:
        lone(op, outputs=outputs).run(X)
    assert type(caught.value.__cause__) is cause


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "expected 1 output shapes, got 0"),
        ([6], "sequence of ints"),
        ([(-1, 3)], "negative"),
        ([(2**30, 2**30)], "needs .* bytes"),
    ],
)
def test_a_wrong_declaration(shapes, message):
    with pytest.raises(tfl.AllocationError, match=rf"node 0 \(Op\).*{message}"):
        lone(declaring(shapes, np.copy)).allocate_tensors()


def test_a_refused_resize_keeps_the_old_shapes():
    class Small(Scale):
        def output_shapes(self, node, shape):
            if shape[0] > 2:
                raise ValueError("too many rows")
            return [shape]

    net = sandwich(Small())
    net.run(X)
    with pytest.raises(tfl.ShapeError, match="too many rows"):
        net.resize_input(0, (3, 3))
    net.invoke()
    assert_array_equal(net.outputs[0].read(), 12 * X)


@both_kinds
@pytest.mark.parametrize("xnnpack", [False, True])
def test_in_a_while_body(op, xnnpack):
    model = ModelBuilder()
    g, cond, body = model.main, model.subgraph(), model.subgraph()
    cond.op("LESS", [cond.input(shape=[1]), cond.constant(100.0)], [cond.output("", "bool", [1])])
    body.custom("Op", [body.input(shape=[1])], [body.output(shape=[1])], {"factor": 3})
    g.op("WHILE", [g.input(shape=[1])], [g.output(shape=[1])], cond=cond, body=body)
    net = tfl.Interpreter(model.build(), custom_ops={"Op": op}, xnnpack=xnnpack)
    assert [net.run([start]).item() for start in (1, 500, 4)] == [243, 500, 108]
    assert net.is_static == isinstance(op, Scale)


@both_kinds
@pytest.mark.parametrize("options", [{}, {"workers": 3}, {"batch_size": 4}])
def test_batches(op, options):
    samples = np.arange(150, dtype=np.float32).reshape(50, 3)
    results = sandwich(op).run_batch(samples, **options)
    assert_array_equal(results.reshape(50, 3), 12 * samples)


@both_kinds
def test_it_survives_pickling_and_rebuilding(op):
    net = pickle.loads(pickle.dumps(sandwich(op)))
    assert_array_equal(net.run(X), 12 * X)
    net.num_threads = 2
    assert_array_equal(net.run(X), 12 * X)
