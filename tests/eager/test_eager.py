"""EagerDelegate on graphs that are built node by node."""

import gc
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import toy_models as toy
from support.flex_builder import flex_op, flex_options, one_node
from support.leaks import check_flat, failing, in_turn, resident_bytes
from support.model_builder import ModelBuilder

import tflite_cy as tfl
from tflite_cy.eager import EagerDelegate

pytestmark = pytest.mark.tensorflow

V = np.array([1.1, 2.2, 3.3, 4.4], np.float32).reshape(2, 2, 1)
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def eager(model, **options):
    return tfl.Interpreter(model, delegates=[EagerDelegate()], **options)


def partitions(net):
    return len({step.partition for step in net.execution_plan if step.runner == "EagerDelegate"})


def unpack(g, x, shape):
    halves = [g.tensor(shape=shape), g.tensor(shape=shape)]
    flex_op(g, "Unpack", [x], halves, T="float32", num=2, axis=0)
    return halves


def add(g, operands, shape):
    total = g.tensor(shape=shape)
    flex_op(g, "Add", operands, [total], T="float32")
    return total


def product_of_sums(builtin_mul):
    model = ModelBuilder()
    g = model.main
    a, b = (unpack(g, g.input(name, shape=[2, -1, 1]), [-1, 1]) for name in "ab")
    sums = [add(g, pair, [-1, 1]) for pair in zip(a, b, strict=True)]
    product = g.output("product", shape=[-1, 1])
    if builtin_mul:
        g.op("MUL", sums, [product])
    else:
        flex_op(g, "Mul", sums, [product], T="float32")
    return model.build()


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("builtin_mul", [False, True])
def test_one_partition(builtin_mul, xnnpack):
    net = eager(product_of_sums(builtin_mul), xnnpack=xnnpack)
    result = net.run(V, V)
    assert result.shape == (2, 1)
    assert_allclose(result.ravel(), [14.52, 38.72], rtol=1e-6)
    assert partitions(net) == 1
    last = "EagerDelegate" if not builtin_mul else "XNNPACK" if xnnpack else "builtin"
    assert net.execution_plan[-1].runner == last
    assert not net.has_unresolved_flex_op

    longer = np.arange(600, dtype=np.float32).reshape(2, 300, 1)
    assert_array_equal(net.run(longer, longer), 4 * longer[0] * longer[1])


@pytest.mark.parametrize("xnnpack", [False, True])
def test_two_partitions(xnnpack):
    model = ModelBuilder()
    g = model.main
    total = add(g, unpack(g, g.input("x", shape=[2, 2, 2, 1]), [2, 2, 1]), [2, 2, 1])
    product = g.tensor(shape=[2, 1])
    g.op("MUL", unpack(g, total, [2, 1]), [product])
    g.outputs.append(add(g, unpack(g, product, [1]), [1]))
    net = eager(model.build(), xnnpack=xnnpack)
    x = np.array([3, 1, 0.5, -1, 0, 1, 1.5, 3], np.float32).reshape(2, 2, 2, 1)
    assert net.run(x).tolist() == [10]
    assert partitions(net) == 2


def lone(op, outputs=1, inputs=1, **attributes):
    model = ModelBuilder()
    g = model.main
    operands = [g.input(shape=[2, 3])] * inputs
    flex_op(g, op, operands, [g.output(shape=[2, 3]) for _ in range(outputs)], **attributes)
    return model.build()


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda: lone("NoSuchOp"),
            tfl.AllocationError,
            "while processing the attributes of 'NoSuchOp'.*has no such op",
        ),
        (
            lambda: lone("Identity", outputs=2, T="float32"),
            tfl.AllocationError,
            "number of outputs: the model declares 2, and 'Identity' has 1",
        ),
        (
            lambda: lone("Identity", inputs=2, T="float32"),
            tfl.AllocationError,
            "number of inputs: the model declares 2, and 'Identity' has 1",
        ),
        (lambda: lone("Cast"), tfl.InvokeError, "while executing 'Cast'.*DstT"),
        (lambda: lone("Unpack", T="float32"), tfl.AllocationError, "'num' is missing"),
        (lambda: lone("Unpack", T="float32", num=-1), tfl.AllocationError, "'num' cannot be -1"),
        (
            lambda: lone("Cast", SrcT="float32", DstT="int32"),
            tfl.InvokeError,
            "expected float32, got int32",
        ),
        (
            lambda: lone("PartitionedCall", Tin=["float32"], Tout=["float32"], f="body"),
            tfl.AllocationError,
            "'f' names a function",
        ),
    ],
)
def test_a_bad_node_gives_the_same_error_each_time(build, error, message):
    net = eager(build())
    texts = []
    for _ in range(2):
        with pytest.raises(error, match=message) as caught:
            net.run(X)
        texts.append(str(caught.value))
    assert texts[0] == texts[1]


def test_an_attribute_of_the_wrong_type(tf):
    with pytest.raises(tfl.AllocationError, match="'alpha' must be of type float"):
        eager(one_node("LeakyRelu", alpha=tf.compat.v1.AttrValue(s=b"steep"))).run(X)


def test_a_builtin_node_forced_into_the_partition():
    class Greedy(EagerDelegate):
        def claims(self, node):
            return True

    net = tfl.Interpreter(product_of_sums(builtin_mul=True), delegates=[Greedy()])
    with pytest.raises(tfl.AllocationError, match=r"invalid NodeDef in node 4 \(MUL\)"):
        net.run(V, V)


@pytest.mark.parametrize(
    "options", [None, b"junk", ["Sinh"], ["Sinh", 3], [3, ""], flex_options("Sinh", b"\xff\xff")]
)
def test_options_that_hold_no_node_def(options):
    with pytest.raises(tfl.AllocationError, match="invalid NodeDef in node 0"):
        eager(toy.custom_op("FlexSinh", options)).run(X)


@pytest.mark.parametrize(("text", "kind"), [("é".encode(), str), (b"\xff\0", bytes)])
def test_a_node_def_may_decode_as_text_or_as_bytes(text, kind):
    seen = []

    class Watching(EagerDelegate):
        def claims(self, node):
            seen.append(type(node.options[1]))
            return super().claims(node)

    model = ModelBuilder()
    g = model.main
    x = g.input("x", "string", [1])
    flex_op(g, "StringJoin", [x, x], [g.output("y", "string", [1])], N=2, separator=text)
    net = tfl.Interpreter(model.build(), delegates=[Watching()])
    assert net.run(["a"]).tolist() == [b"a" + text + b"a"]
    assert seen == [kind]


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 3)])
@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint8",
        "int16",
        "int32",
        "int64",
        "uint64",
        "float16",
        "float64",
        "complex64",
    ],
)
def test_types_and_shapes_cross_unchanged(dtype, shape):
    x = np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    assert_array_equal(eager(one_node("Identity", shape, dtype)).run(x), x, strict=True)


@pytest.mark.parametrize(
    "values", [b"\0", b"", [], [b"", b"end\0\0", bytes(range(256))], [[b"\xff"], [b"\0a"]]]
)
def test_strings_keep_every_byte(values):
    x = np.array(values, object)
    assert_array_equal(eager(one_node("Identity", x.shape, "string")).run(x), x, strict=True)


def test_bfloat16():
    assert_array_equal(eager(one_node("Square", dtype="bfloat16")).predict(X), X * X)


def test_quantized_types():
    model = ModelBuilder()
    g = model.main
    operands = [g.input("q", "uint8", [3]), g.constant(0.0), g.constant(510.0)]
    flex_op(g, "Dequantize", operands, [g.output("y", shape=[3])], T="quint8")
    assert eager(model.build()).run(np.array([0, 1, 255], np.uint8)).tolist() == [0, 2, 510]


def test_list_shape_and_tensor_attributes(tf):
    model = ModelBuilder()
    g = model.main
    squeezed, checked, constant = g.tensor(), g.tensor(), g.tensor()
    flex_op(g, "Squeeze", [g.input(shape=[1, 2, 1])], [squeezed], T="float32", squeeze_dims=[0])
    flex_op(g, "EnsureShape", [squeezed], [checked], T="float32", shape=[None, 1])
    flex_op(g, "Const", [], [constant], dtype="float32", value=tf.make_tensor_proto([10.0, 20.0]))
    flex_op(g, "AddV2", [checked, constant], [g.output(shape=[2, 2])], T="float32")
    assert eager(model.build()).run([[[1], [2]]]).tolist() == [[11, 21], [12, 22]]


def test_shapes_follow_the_data():
    model = ModelBuilder()
    g = model.main
    distinct = g.tensor(shape=[-1])
    results = [distinct, g.tensor(dtype="int32")]
    flex_op(g, "Unique", [g.input(shape=[4])], results, T="float32")
    g.op("ADD", [distinct, distinct], [g.output(shape=[-1])])
    net = eager(model.build())
    for x, doubled in [([1, 2, 1, 2], [2, 4]), ([4, 3, 2, 1], [8, 6, 4, 2]), ([5] * 4, [10])]:
        assert net.run(x).tolist() == doubled


def test_multi_add_flex(real_model):
    results = eager(real_model("multi_add_flex")).run([1], [2], [3], [4])
    assert [result.tolist() for result in results] == [[6], [9]]


def test_the_tokenizer_names_the_op_that_needs_tensorflow_text(real_model):
    net = eager(real_model("whitespace_tokenizer_flex_delegate"))
    with pytest.raises(tfl.TFLiteError, match=r"'WhitespaceTokenizeWithOffsets'.*tensorflow-text"):
        net.run(["two words"])


def checked_list():
    """`y = x + x` by way of a TensorList that crosses partitions. It fails if `x` has a NaN."""
    model = ModelBuilder()
    g = model.main
    x, any_shape = g.input(shape=[2, 3]), g.constant(-1)
    rows, stacked = g.tensor(dtype="variant"), g.tensor(shape=[2, 3])
    shapes = {"element_dtype": "float32"}
    flex_op(g, "TensorListFromTensor", [x, any_shape], [rows], shape_type="int32", **shapes)
    copy, negated, checked = (g.tensor(shape=[2, 3]) for _ in range(3))
    flex_op(g, "Identity", [x], [copy], T="float32")
    g.op("NEG", [copy], [negated])
    flex_op(g, "CheckNumerics", [negated], [checked], T="float32", message="x")
    late_shape = g.tensor(dtype="int32", shape=[1])
    flex_op(g, "Shape", [unpack(g, checked, [3])[0]], [late_shape], T="float32")
    flex_op(g, "TensorListStack", [rows, late_shape], [stacked], **shapes)
    flex_op(g, "Sub", [stacked, checked], [g.output(shape=[2, 3])], T="float32")
    return model.build()


@pytest.fixture
def handles(tf):
    """A weak reference to each tensor that TensorFlow makes."""
    from tensorflow.python import pywrap_tfe

    made = []
    pywrap_tfe.TFE_Py_SetEagerTensorProfiler(
        SimpleNamespace(created=lambda tensor: made.append(weakref.ref(tensor)))
    )
    yield made
    pywrap_tfe.TFE_Py_SetEagerTensorProfiler(None)


def test_no_handle_is_held_after_a_success_or_a_failure(tf, handles):
    net = eager(checked_list())
    assert partitions(net) == 2
    assert_array_equal(net.run(X), X + X)
    assert len(handles) >= 8 and all(handle() is None for handle in handles)

    handles.clear()
    with pytest.raises(tfl.InvokeError, match="while executing 'CheckNumerics'") as caught:
        net.run(X * np.nan)
    assert len(handles) >= 2 and all(handle() is None for handle in handles)
    assert isinstance(caught.value.__cause__.__cause__, tf.errors.InvalidArgumentError)
    assert_array_equal(net.run(X), X + X)


def test_inside_a_trace(tf):
    results = []

    @tf.function(autograph=False)
    def traced():
        results.append(eager(checked_list()).run(X))

    graph = traced.get_concrete_function().graph
    assert_array_equal(results[0], X + X)
    assert graph.get_operations() == []


def test_threads_share_a_delegate():
    delegate, model = EagerDelegate(), checked_list()
    start, results = threading.Barrier(4), {}

    def work(number):
        start.wait()
        net = tfl.Interpreter(model, delegates=[delegate])
        results[number] = [net.run(X + number) for _ in range(50)]

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for number in range(4):
        assert_array_equal(results[number], [2 * (X + number)] * 50)


def test_pools_and_batches():
    samples = np.arange(240, dtype=np.float32).reshape(40, 2, 3)
    with tfl.Pool(checked_list(), workers=3, delegates=[EagerDelegate()]) as pool:
        assert_array_equal(list(pool.map(samples)), 2 * samples)
    assert_array_equal(eager(checked_list()).run_batch(samples, workers=3), 2 * samples)


@pytest.mark.memory
def test_memory_is_flat(request):
    class Negation(tfl.Delegate):
        """Fails between the two partitions, while a TensorList is in flight."""

        def claims(self, node):
            return node.op == "NEG"

        def run(self, partition, x):
            return -np.asarray_chkfinite(x)

    request.addfinalizer(gc.enable)
    net = tfl.Interpreter(checked_list(), delegates=[EagerDelegate(), Negation()])
    check_flat(in_turn(lambda: net.run(X), failing(tfl.InvokeError, net.run, X * np.nan)), 5_000)


@pytest.mark.memory
def test_a_failed_op_costs_only_what_tensorflow_itself_loses():
    # That is about 100 bytes for each failure.
    x = np.full(4096, np.nan, np.float32)
    fail = failing(tfl.InvokeError, eager(one_node("CheckNumerics", x.shape, message="x")).run, x)
    fail()
    before = resident_bytes()
    for _ in range(10_000):
        fail()
    assert (resident_bytes() - before) / 10_000 < 200
