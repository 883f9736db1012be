"""One suite for `tflite_cy.compat` and the official binding: each test runs against both."""

import gc
import importlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import defects
from support import model_builder as mb
from support import toy_models as toy
from support.processes import compile_shared

pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")

X = np.array([[1, 2, 3, 4]], np.float32)
HIDDEN = X @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS
IN_USE = "There is at least 1 reference to internal data"
# It claims no node, and its `mode` option says where it fails.
PLUGIN = r"""
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
typedef struct { void *data; int (*prepare)(void *, void *); void *unused[3]; int64_t flags;
                 void *builder; } Delegate;
static int accept(void *context, void *delegate) { return 0; }
static int refuse(void *context, void *delegate) { return 1; }
void *tflite_plugin_create_delegate(char **keys, char **values, size_t n, void (*report)(char *)) {
    const char *mode = n ? values[0] : "";
    if (!strcmp(mode, "7")) { report("no device 7"); return NULL; }
    Delegate *delegate = calloc(1, sizeof *delegate);
    delegate->prepare = strcmp(mode, "refuse") ? accept : refuse;
    delegate->flags = strcmp(mode, "static") != 0;
    return delegate;
}
void tflite_plugin_destroy_delegate(void *delegate) { free(delegate); }
"""


@pytest.fixture(
    params=[
        pytest.param("tflite_cy.compat", id="compat"),
        pytest.param("ai_edge_litert.interpreter", id="official", marks=pytest.mark.official),
    ]
)
def api(request):
    module = importlib.import_module(request.param)
    assert module.__name__ == request.param
    return module


@pytest.fixture
def ready(api):
    def allocated(model, **options):
        net = api.Interpreter(model_content=model, **options)
        net.allocate_tensors()
        return net

    return allocated


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "plugin.c").write_text(PLUGIN)
    return str(compile_shared(folder / "plugin.c", folder / "plugin.so"))


def run(net, *values):
    for details, value in zip(net.get_input_details(), values, strict=True):
        net.set_tensor(details["index"], value)
    net.invoke()
    return net.get_tensor(net.get_output_details()[0]["index"])


def test_results_are_writable_copies(api, tmp_path):
    (tmp_path / "m.tflite").write_bytes(toy.dense())
    net = api.Interpreter(tmp_path / "m.tflite", num_threads=2)
    net.allocate_tensors()
    first = run(net, X)
    assert_array_equal(first, np.maximum(HIDDEN, 0), strict=True)
    first[...] = -1
    assert_array_equal(net.get_tensor(np.int32(4)), np.maximum(HIDDEN, 0))
    run(net, 2 * X)
    assert (first == -1).all()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({}, "must be specified"),
        ({"model_content": b""}, "must be specified"),
        ({"model_path": "m", "model_content": b"m"}, "Can't both provide"),
        ({"model_path": "missing.tflite"}, "Could not open 'missing.tflite'."),
        ({"model_content": b"not a model at all"}, "The model is not a valid Flatbuffer buffer"),
        ({"model_path": "m", "num_threads": 1.0}, "type of num_threads should be int"),
        ({"model_path": "m", "num_threads": 0}, "num_threads should >= 1"),
        ({"model_path": "m", "experimental_op_resolver_type": 1}, "Unrecognized passed in op"),
        (
            {"model_content": defects.edited(lambda m, g: g.op("ADD", [0, 0], [1], version=99))},
            "Didn't find op for builtin opcode",
        ),
    ],
)
def test_bad_construction(api, options, phrase):
    with pytest.raises(ValueError, match=phrase):
        api.Interpreter(**options)


def test_details_need_no_allocation_and_share_nothing(api):
    net = api.Interpreter(model_content=toy.quantized(shape=(-1, 4)))
    net.get_input_details()[0]["quantization_parameters"]["scales"][0] = 9
    (details,) = net.get_input_details()
    assert (details["name"], details["index"], details["dtype"]) == ("x", 0, np.int8)
    assert details["quantization"] == (0.5, -10)
    assert details["quantization_parameters"]["scales"].tolist() == [0.5]
    assert_array_equal(details["shape"], np.array([1, 4], np.int32), strict=True)
    assert details["shape_signature"].tolist() == [-1, 4]


def test_calls_before_allocation(api):
    net = api.Interpreter(model_content=toy.dense())
    with pytest.raises(ValueError, match=r"Tensor is unallocated. Try calling allocate_tensors"):
        net.set_tensor(0, X)
    for read in (lambda: net.get_tensor(4), net.tensor(0)):
        with pytest.raises(ValueError, match=r"Tensor data is null. Run allocate_tensors"):
            read()
    with pytest.raises(RuntimeError, match="Invoke called on model that is not ready"):
        net.invoke()
    assert_array_equal(net.get_tensor(1), toy.DENSE_WEIGHTS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (
            X.astype(float),
            "Got value of type FLOAT64 but expected type FLOAT32 for input 0, name: x ",
        ),
        (X.tolist(), "Got value of type FLOAT64 but expected type FLOAT32 for input 0, name: x "),
        (None, "Got value of type STRING but expected type FLOAT32 for input 0, name: x "),
        (X[0], "Dimension mismatch. Got 1 but expected 2 for input 0."),
        (X[:, :3], "Dimension mismatch. Got 3 but expected 4 for dimension 1 of input 0."),
    ],
)
def test_set_tensor_neither_casts_nor_reshapes(ready, value, message):
    net = ready(toy.dense())
    net.set_tensor(0, 2 * X)
    with pytest.raises(ValueError) as caught:
        net.set_tensor(0, value)
    assert str(caught.value) == f"Cannot set tensor: {message}"
    assert_array_equal(net.get_tensor(0), 2 * X)


@pytest.mark.parametrize(
    "dtype",
    [
        "float16",
        "float32",
        "float64",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint32",
        "bool",
        "complex64",
    ],
)
def test_types_and_layouts(ready, dtype):
    net = ready(toy.identity(dtype))
    values = np.arange(6).reshape(3, 2).astype(dtype).T
    assert net.get_input_details()[0]["dtype"] is np.dtype(dtype).type
    assert_array_equal(run(net, values), values, strict=True)
    assert_array_equal(run(net, list(values[::-1])), values[::-1], strict=True)


def test_packed_and_scalar_tensors(ready):
    values = np.array([-8, 7, 1], np.int8)
    assert_array_equal(run(ready(toy.identity("int4", [3])), values), values, strict=True)
    count = run(ready(toy.while_counter()), np.int32(5))
    assert type(count) is np.int32 and count == 5


@pytest.mark.default_runtime
def test_float8_shows_as_int8(ready):
    net = ready(toy.identity("float8_e4m3fn", [2]))
    assert net.get_input_details()[0]["dtype"] is np.int8
    for values in (np.array([1, -2], np.int8), np.array([1, 254], np.uint8)):
        assert_array_equal(run(net, values), values.view(np.int8), strict=True)


def test_strings_can_be_set_before_allocation(api):
    net = api.Interpreter(model_content=toy.string_gather())
    assert net.get_input_details()[0]["dtype"] is np.bytes_
    net.set_tensor(0, np.array(["a", "é", ""]))
    net.allocate_tensors()
    net.set_tensor(1, np.array([1, 0], np.int32))
    net.invoke()
    assert net.get_tensor(2).tolist() == ["é".encode(), b"a"]
    words = np.array([b"x\0", b"y", b"z"], object)
    assert run(net, words, np.array([0, 2], np.int32)).tolist() == [b"x\0", b"z"]
    with pytest.raises(ValueError, match="FLOAT64 but expected type STRING"):
        net.set_tensor(0, np.zeros(3))


@pytest.mark.parametrize("data", [b"\7\0\1\0\0\0", b"\0\0"])
def test_a_scalar_string_keeps_its_trailing_zeros(api, data):
    model = mb.ModelBuilder()
    model.main.outputs.append(model.main.input("x", "string"))
    model.signature("run", model.main)
    net = api.Interpreter(model_content=model.build())
    net.set_tensor(0, np.array(data))
    net.allocate_tensors()
    assert run(net, np.array(data)).item() == data
    assert net.get_signature_runner()(x=np.array(data))["x"].item() == data


def test_the_padding_of_several_fixed_width_strings_is_dropped(ready):
    words = np.array([b"a", b"b\0c"])
    assert run(ready(toy.identity("string", [2])), words).tolist() == [b"a", b"b\0c"]


def test_bad_indices(ready):
    net = ready(toy.identity())
    for index in (-1, 1):
        for call in (net.get_tensor, lambda i: net.set_tensor(i, X), lambda i: net.tensor(i)()):
            with pytest.raises(ValueError, match=f"Invalid tensor index {index} exceeds max .* 1"):
                call(index)
        with pytest.raises(ValueError, match="Invalid subgraph index"):
            net.get_tensor(0, index)
        with pytest.raises(ValueError, match="subgraph_index is out of range"):
            net.get_tensor_details(index)
    with pytest.raises(TypeError):
        net.get_tensor(0.0)


def test_resizes_wait_for_the_allocation(ready):
    net = ready(toy.add())
    ones = np.ones((4, 5), np.float32)
    net.resize_tensor_input(0, [4, 5])
    assert [d["shape"].tolist() for d in net.get_input_details()] == [[4, 5], [2, 3]]
    assert net.get_output_details()[0]["shape"].tolist() == [2, 3]
    with pytest.raises(ValueError, match="Tensor is unallocated"):
        net.set_tensor(0, ones)
    with pytest.raises(RuntimeError, match="not ready"):
        net.invoke()
    net.resize_tensor_input(1, ones.shape)
    net.allocate_tensors()
    assert net.get_output_details()[0]["shape"].tolist() == [4, 5]
    assert_array_equal(run(net, ones, ones), 2 * ones)


def test_resizing_the_output_too_is_harmless(ready):
    net = ready(toy.dense())
    net.resize_tensor_input(0, [2, 4])
    net.resize_tensor_input(4, [2, 3])
    net.allocate_tensors()
    assert_array_equal(run(net, X.repeat(2, 0)), np.maximum(HIDDEN, 0).repeat(2, 0))


def test_bad_resizes(ready):
    net = ready(toy.dense())
    with pytest.raises(RuntimeError, match="ResizeInputTensorStrict only allows"):
        net.resize_tensor_input(0, [1, 8], strict=True)
    with pytest.raises(RuntimeError, match="fixed-size tensor"):
        net.resize_tensor_input(1, [2, 4])
    for index, shape, strict in ((0, [-1, 4], False), (99, [1], False), (0, [4], True)):
        with pytest.raises(RuntimeError):
            net.resize_tensor_input(index, shape, strict)
    with pytest.raises(ValueError, match="Shape should be 1D"):
        net.resize_tensor_input(0, [[1, 4]])
    net.resize_tensor_input(0, [3, 4], strict=True)
    net.allocate_tensors()
    assert run(net, X.repeat(3, 0)).shape == (3, 3)


def test_a_failed_allocation_can_be_mended(ready):
    net = ready(toy.add())
    net.resize_tensor_input(0, [5])
    with pytest.raises(RuntimeError, match="failed to prepare"):
        net.allocate_tensors()
    with pytest.raises(RuntimeError, match="not ready"):
        net.invoke()
    net.resize_tensor_input(1, [5])
    net.allocate_tensors()
    assert run(net, *np.ones((2, 5), np.float32)).tolist() == [2] * 5


@pytest.mark.parametrize(
    ("op", "phrase"),
    [
        ("Sinh", "Encountered unresolved custom op: Sinh"),
        ("FlexSinh", r"Select TensorFlow op\(s\)"),
    ],
)
def test_missing_ops(api, op, phrase):
    net = api.Interpreter(model_content=toy.custom_op(op))
    assert net.get_output_details()[0]["name"] == "y"
    with pytest.raises(RuntimeError, match=phrase) as caught:
        net.allocate_tensors()
    assert "failed to prepare" in str(caught.value)


def test_views_share_memory_and_their_function_outlives_a_resize(ready):
    net = ready(toy.dense())
    x, y = net.tensor(0), net.tensor(4)
    for batch in (1, 300, 2):
        net.resize_tensor_input(0, [batch, 4])
        net.allocate_tensors()
        x()[...] = X
        net.invoke()
        assert_array_equal(y(), np.maximum(HIDDEN, 0).repeat(batch, 0))
    y()[...] = 7
    assert (net.get_tensor(4) == 7).all()


@pytest.mark.parametrize("index", [0, 4])
def test_a_live_view_blocks_calls_but_outlives_the_interpreter(ready, index):
    net = ready(toy.dense())
    run(net, X)
    row = net.tensor(index)()[0]
    expected = row.copy()
    for name, *arguments in (["invoke"], ["allocate_tensors"], ["resize_tensor_input", 0, [9, 4]]):
        with pytest.raises(RuntimeError, match=IN_USE):
            getattr(net, name)(*arguments)
    del net
    gc.collect()
    assert_array_equal(row, expected)


def test_inner_tensors(api, ready):
    builtin = api.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    for options in (
        {"experimental_preserve_all_tensors": True},
        {"experimental_op_resolver_type": builtin},
    ):
        net = ready(toy.dense(), **options)
        run(net, X)
        assert [details["index"] for details in net.get_output_details()] == [4]
        assert_array_equal(net.get_tensor(3), HIDDEN)
        assert_array_equal(net.tensor(3)(), HIDDEN)


def test_ops_gain_delegate_nodes_at_allocation(api):
    net = api.Interpreter(model_content=toy.dense())
    assert [op["op_name"] for op in net._get_ops_details()] == ["FULLY_CONNECTED", "RELU"]
    net.allocate_tensors()
    added = net._get_op_details(2)
    assert (added["op_name"], added["index"]) == ("DELEGATE", 2)
    assert (added["inputs"].tolist(), added["outputs"].tolist()) == ([0, 1, 2], [4])


def test_variable_tensors(ready):
    net, x = ready(toy.variable_tensor()), X[:, :2]
    run(net, x)
    net.resize_tensor_input(0, x.shape)
    net.allocate_tensors()
    assert_array_equal(run(net, x), 2 * x)
    assert_array_equal(net.get_tensor(2), 2 * x)
    net.set_tensor(2, 10 * x)
    assert_array_equal(run(net, x), 11 * x)
    net.reset_all_variables()
    assert_array_equal(run(net, x), x)


def resource_model():
    """`total` sums every `x`, and `picked = table[indices]` fails on a bad index."""
    model = mb.ModelBuilder()
    g, init = model.main, model.subgraph("init")
    handle = init.tensor("handle", "resource")
    init.op("VAR_HANDLE", [], [handle], shared_name="total")
    init.op("ASSIGN_VARIABLE", [handle, init.constant([0.0])], [])
    x, indices = g.input("x", shape=[1]), g.input("indices", "int32", [-1])
    total, handle = g.output("total", shape=[1]), g.tensor("handle", "resource")
    g.op("CALL_ONCE", [], [], init=init)
    g.op("GATHER", [g.constant([5.0, 6.0]), indices], [g.output("picked", shape=[-1])])
    g.op("VAR_HANDLE", [], [handle], shared_name="total")
    g.op("READ_VARIABLE", [handle], [before := g.tensor("before", shape=[1])])
    g.op("ADD", [before, x], [total])
    g.op("ASSIGN_VARIABLE", [handle, total], [])
    model.signature("step", g)
    return model.build()


def test_resource_variables_survive_resizes_failures_and_resets(api):
    net = api.Interpreter(model_content=resource_model())
    step, one = net.get_signature_runner(), np.ones(1, np.float32)
    assert step(x=one, indices=np.zeros(1, np.int32))["total"] == 1
    assert step(x=one, indices=np.zeros(9, np.int32))["total"] == 2
    with pytest.raises(RuntimeError, match="failed to invoke"):
        step(x=one, indices=np.full(9, 50, np.int32))
    net.reset_all_variables()
    assert step(x=one, indices=np.zeros(9, np.int32))["total"] == 3


@pytest.mark.parametrize("declared", [-1, 2])
def test_signatures_resize_and_allocate_by_themselves(api, declared):
    net = api.Interpreter(model_content=toy.two_signatures([declared]))
    assert net.get_signature_list() == {
        "combine": {"inputs": ["a", "x"], "outputs": ["difference", "sum"]},
        "scale": {"inputs": ["x"], "outputs": ["y"]},
    }
    combine, scale = net.get_signature_runner("combine"), api.SignatureRunner(net, "scale")
    for size in (2, 500, 3):
        x = np.arange(size, dtype=np.float32)
        results = combine(x=3 * x, a=x)
        assert list(results) == ["difference", "sum"]
        assert_array_equal(list(results.values()), [2 * x, 4 * x])
        assert_array_equal(scale(x=x)["y"], 3 * x)
    details = scale.get_output_details()["y"]
    assert (details["name"], details["shape"].tolist()) == ("call_1:0", [3])
    assert_array_equal(net.get_tensor(details["index"], 1), 3 * x)
    del combine, scale
    assert_array_equal(run(net, x, x), 2 * x)


def test_bad_signature_calls(api):
    net = api.Interpreter(model_content=toy.two_signatures())
    scale = net.get_signature_runner("scale")
    for call, phrase in (
        (net.get_signature_runner, "signature_key is None and model has 2"),
        (lambda: net.get_signature_runner("nope"), "Invalid signature_key provided"),
        (lambda: api.SignatureRunner(None, "scale"), "None interpreter provided"),
        (lambda: api.SignatureRunner(net), "None signature_key provided"),
        (scale, "Invalid number of inputs provided"),
        (lambda: scale(z=X[0]), r"Invalid Input name \(z\)"),
        (lambda: scale(x=np.zeros(1)), "Got value of type FLOAT64"),
    ):
        with pytest.raises(ValueError, match=phrase):
            call()
    assert_array_equal(scale(x=X[0])["y"], 3 * X[0])


@pytest.mark.parametrize("mode", ["dynamic", "static"])
def test_a_plugin_serves_through_resizes(api, ready, plugin, mode):
    net = ready(toy.dense(), experimental_delegates=[api.load_delegate(plugin, {"mode": mode})])
    net.resize_tensor_input(0, [2, 4])
    net.allocate_tensors()
    assert_array_equal(run(net, X.repeat(2, 0)), np.maximum(HIDDEN, 0).repeat(2, 0))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_plugin_failures(api, ready, plugin, tmp_path):
    with pytest.raises(OSError, match="missing"):
        api.load_delegate(str(tmp_path / "missing.so"))
    with pytest.raises(ValueError, match=r"Failed to load delegate from .*\n.*no device 7"):
        api.load_delegate(plugin, {"mode": 7})
    refuser = api.load_delegate(plugin, {"mode": "refuse"})
    with pytest.raises(RuntimeError, match="Restored original execution plan"):
        ready(toy.dense(), experimental_delegates=[refuser])
    gc.collect()


def test_subclasses(api):
    class Counting(api.InterpreterWithCustomOps):
        def invoke(self):
            self._session = self._layout = "ours"
            super().invoke()

    net = Counting(model_content=toy.dense())
    net.allocate_tensors()
    assert_array_equal(run(net, X), np.maximum(HIDDEN, 0))
    assert net._session == "ours" and len(net._get_ops_details()) == 3
