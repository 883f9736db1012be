"""Looking inside: inner tensors, the plan, the profile and missing ops."""

import numpy as np
import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

X = np.array([[1, -2, 3, -4]], np.float32)


def hidden(x):
    return (x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS).tolist()


def chain(*ops):
    """Unary ops in a row. A name that is not in upper case is a custom op."""
    model = mb.ModelBuilder()
    g = model.main
    value = g.input("x", shape=[1, 4])
    for op in ops:
        source, value = value, g.tensor(shape=[1, 4])
        (g.op if op.isupper() else g.custom)(op, [source], [value])
    g.outputs.append(value)
    return model.build()


def test_tensor_finds_by_index_and_by_name():
    net = tfl.Interpreter(toy.dense())
    assert [net.tensor(at).name for at in range(5)] == ["x", "weights", "bias", "hidden", "y"]
    assert (net.tensor("hidden").index, net.tensor("hidden").shape) == (3, (1, 3))
    np.testing.assert_array_equal(net.tensor("bias").read(), toy.DENSE_BIAS)


@pytest.mark.parametrize(
    ("key", "error", "cause"),
    [(5, IndexError, "has 5"), (-1, IndexError, "-1"), ("hiden", KeyError, "'hidden'")],
)
def test_a_bad_tensor_key(key, error, cause):
    with pytest.raises(error, match=cause):
        tfl.Interpreter(toy.dense()).tensor(key)
    with pytest.raises(error, match=cause):
        tfl.Interpreter(toy.dense(), keep=[key])


@pytest.mark.parametrize("xnnpack", [True, False])
def test_an_inner_tensor_has_no_data_unless_kept(xnnpack):
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    net.run(X)
    for use in (np.asarray, memoryview, tfl.Tensor.read, tfl.Tensor.dequantize):
        with pytest.raises(tfl.AllocationError, match=r"keep=\[3\]"):
            use(net.tensor("hidden"))


@pytest.mark.parametrize("xnnpack", [True, False])
@pytest.mark.parametrize("keep", [["hidden"], [3, "hidden", "x", "y", "weights"]])
def test_a_kept_tensor_is_right_and_stays_hidden(xnnpack, keep):
    model = tfl.Model(toy.dense())
    net = tfl.Interpreter(model, keep=keep, xnnpack=xnnpack)
    for x in (X, np.concatenate([X, -X, 2 * X])):
        assert net.run(x).tolist() == np.maximum(hidden(x), 0).tolist()
        assert net.tensor("hidden").read().tolist() == hidden(x)
    assert (net.outputs.names, net.model is model) == (("y",), True)
    assert {step.runner for step in net.execution_plan} == {"XNNPACK" if xnnpack else "builtin"}
    view = np.asarray(net.tensor("hidden"))
    assert not view.flags.writeable
    with pytest.raises(tfl.TensorInUseError, match="hidden"):
        net.resize_input(0, [1, 4])


def test_a_kept_weight_that_xnnpack_would_unpack_itself_is_right():
    def edit(model, g):
        wide = g.tensor("wide", shape=[2])
        g.op("DEQUANTIZE", [g.constant([3, 4], "float16")], [wide], version=3)
        g.op("MUL", [1, wide], [g.output("z", shape=[2])])

    net = tfl.Interpreter(defects.edited(edit), keep=["wide"])
    assert net.run([1, 1])["z"].tolist() == [6, 8]
    assert net.tensor("wide").read().tolist() == [3, 4]


@pytest.mark.default_runtime
def test_keep_with_appended_weights():
    net = tfl.Interpreter(toy.dense(appended=True), keep=["hidden"])
    net.run(X)
    assert net.tensor("hidden").read().tolist() == hidden(X)


def test_a_real_embedding_is_the_same_under_xnnpack(shared, real_model):
    name = "MobilenetV1/Logits/AvgPool_1a/AvgPool"
    pixels, embeddings = np.load(shared / "inputs" / "parrot_224.npy"), []
    for xnnpack in (True, False):
        net = tfl.Interpreter(
            real_model("mobilenet_v1_0.25_224_float"), keep=[name], xnnpack=xnnpack
        )
        assert net.predict(pixels, mean=127.5, std=127.5).argmax() == 89
        embeddings.append(net.tensor(name).read())
    assert embeddings[0].shape == (1, 1, 1, 256) and embeddings[0].std() > 0.1
    np.testing.assert_allclose(*embeddings, atol=1e-3)


def test_the_plan_says_who_runs_each_node():
    model = chain("RELU", "NEG", "Sinh", "ZEROS_LIKE", "ABS", "Mystery")
    plan = tfl.Interpreter(model, custom_ops={"Sinh": np.sinh}).execution_plan
    assert plan == (
        (0, "RELU", "XNNPACK", 0),
        (1, "NEG", "XNNPACK", 0),
        (2, "Sinh", "custom", None),
        (3, "ZEROS_LIKE", "builtin", None),
        (4, "ABS", "XNNPACK", 1),
        (5, "Mystery", "unresolved", None),
    )
    assert plan[0]._fields == ("node", "op", "runner", "partition")


def test_the_profile_adds_up_builtin_ops():
    net = tfl.Interpreter(toy.dense(), xnnpack=False, profile=True)
    assert net.profile() == []
    seconds = 0
    for calls in (1, 2, 3):
        net.run(X.repeat(20_000, axis=0))
        times = net.profile()
        assert [time[:4] for time in times] == [
            ("FULLY_CONNECTED", 0, 0, calls),
            ("RELU", 0, 1, calls),
        ]
        assert times[0].seconds > seconds
        seconds = times[0].seconds


def test_the_profile_sees_inside_xnnpack():
    net = tfl.Interpreter(toy.dense(), xnnpack=True, profile=True)
    for _ in range(2):
        net.run(X.repeat(20_000, axis=0))
    (dense,) = [time for time in net.profile() if time.op.startswith("Fully Connected")]
    assert (dense.node, dense.calls) == (None, 2) and dense.seconds > 0


def test_the_profile_covers_loop_bodies_and_signatures():
    net = tfl.Interpreter(toy.while_counter(), xnnpack=False, profile=True)
    net.run(5)
    counts = {(time.op, time.subgraph): time.calls for time in net.profile()}
    assert counts == {("WHILE", 0): 1, ("LESS", 1): 6, ("ADD", 2): 5}
    net = tfl.Interpreter(toy.two_signatures(), xnnpack=False, profile=True)
    net.signature("scale").invoke()
    assert [time[:4] for time in net.profile()] == [("MUL", 1, 0, 1)]


def test_the_profile_must_be_asked_for():
    with pytest.raises(ValueError, match="profile=True"):
        tfl.Interpreter(toy.dense()).profile()


def test_every_missing_op_is_listed_with_what_supplies_it(capfd):
    model = chain("Sinh", "FlexAbs", "edgetpu-custom-op", "Cosh", "FlexAbs")
    net = tfl.Interpreter(model, custom_ops={"Sinh": np.sinh})
    for call in (net.allocate_tensors, net.invoke, lambda: net.run(X)):
        with pytest.raises(tfl.UnresolvedOpError) as caught:
            call()
        assert caught.value.ops == ("Cosh", "FlexAbs", "edgetpu-custom-op")
        for words in (*caught.value.ops, "EagerDelegate", "Edge TPU", "custom_ops="):
            assert words in str(caught.value)
    assert (net.inputs[0].shape, capfd.readouterr()) == ((1, 4), ("", ""))


@pytest.mark.parametrize(
    ("op", "supplied", "expected"),
    [("FlexAbs", False, True), ("FlexAbs", True, False), ("Sinh", False, False)],
)
def test_has_unresolved_flex_op(op, supplied, expected):
    net = tfl.Interpreter(chain(op), custom_ops={op: np.abs} if supplied else None)
    assert net.has_unresolved_flex_op is expected
