"""Named entry points."""

import numpy as np
import pytest
from support import defects
from support import toy_models as toy

import tflite_cy as tfl

X, A = np.array([5, 7], np.float32), np.array([1, 2], np.float32)


@pytest.fixture(params=[True, False], ids=["xnnpack", "builtin"])
def net(request):
    return tfl.Interpreter(toy.two_signatures(), xnnpack=request.param)


def with_keys(*keys):
    def edit(model, graph):
        for key in keys:
            model.signature(key, graph)

    return tfl.Interpreter(defects.edited(edit))


def test_position_means_the_graphs_order(net):
    combine = net.signature("combine")
    assert (combine.key, combine.inputs.names) == ("combine", ("x", "a"))
    assert combine.outputs.names == ("sum", "difference")
    for results in (combine.run(X, A), combine.predict({"a": A.astype(float), "x": X})):
        assert [result.tolist() for result in results] == [[6, 9], [4, 5]]


def test_the_real_caches_are_not_swapped(real_model):
    net = tfl.Interpreter(real_model("toy_model_with_kv_cache_multi_signature"))
    signatures = [net.signature(key) for key in net.model.signatures]
    for side in ("inputs", "outputs"):
        assert [t.index for t in getattr(signatures[0], side)] == [
            t.index for t in getattr(net, side)
        ]


def test_each_signature_resizes_by_itself(net):
    scale, combine = net.signature("scale"), net.signature("combine")
    for size in (3, 1, 1000, 2):
        values = np.arange(size, dtype=np.float32)
        assert scale.run({"x": values}).tolist() == (3 * values).tolist()
        assert combine.run(X, A)["sum"].tolist() == [6, 9]


def test_signatures_have_their_own_memory_and_never_block_invoke(net):
    scale = net.signature("scale")
    x, y = np.asarray(scale.inputs["x"]), np.asarray(scale.outputs["y"])
    x[...] = 2
    assert net.run(X[:1], A[:1])["sum"].tolist() == [6]
    net.invoke()
    scale.invoke()
    assert (scale.is_static, y.tolist(), net.outputs[0].item()) == (True, [6], 6)


def test_a_signature_of_the_main_graph_shares_its_tensors_and_views(net):
    view = np.asarray(net.signature("combine").inputs["a"])
    net.inputs["a"].write([4])
    assert view.tolist() == [4]
    with pytest.raises(tfl.TensorInUseError):
        net.resize_input("x", [2])


def test_a_view_in_a_signature_blocks_its_resize_and_a_rebuild(net):
    view = np.asarray(net.signature("scale").outputs[0])
    for call in (lambda: net.signature("scale").run(X), lambda: setattr(net, "num_threads", 2)):
        with pytest.raises(tfl.TensorInUseError, match="call_1:0"):
            call()
    assert view.shape == (1,)


@pytest.mark.parametrize("declared", [[-1], [2]])
@pytest.mark.parametrize("shape", [(5,), (2, 3), ()])
def test_a_signature_resizes_freely_and_keeps_its_shape_through_a_rebuild(declared, shape):
    net = tfl.Interpreter(toy.two_signatures(declared))
    scale, ones = net.signature("scale"), np.ones(shape, np.float32)
    handle = scale.inputs[0]
    assert scale.resize_input("x", shape)
    assert not handle.is_valid
    for threads in (1, 2):
        net.num_threads = threads
        assert scale.outputs[0].shape == shape
        np.testing.assert_array_equal(scale.run(ones), np.full_like(ones, 3), strict=True)


def test_a_strict_resize_in_a_signature():
    scale = tfl.Interpreter(toy.two_signatures([2])).signature("scale")
    with pytest.raises(tfl.ShapeError, match="strictly"):
        scale.resize_inputs({"x": [3]}, strict=True)
    assert scale.run(X).tolist() == [15, 21]


def test_a_signature_keeps_its_interpreter_alive():
    assert tfl.Interpreter(toy.two_signatures()).signature("scale").run(X).tolist() == [15, 21]


def test_the_default_key():
    assert with_keys("only").signature().key == "only"
    assert with_keys("other", "serving_default").signature().key == "serving_default"


@pytest.mark.parametrize(
    ("keys", "key", "cause"),
    [(["a", "b"], None, r"\['a', 'b'\]"), (["a"], "b", r"'b'.*\['a'\]"), ([], None, "has none")],
)
def test_a_bad_key_lists_the_keys(keys, key, cause):
    with pytest.raises(KeyError, match=cause):
        with_keys(*keys).signature(key)


def test_an_unresolved_op_stops_only_its_own_signature():
    def edit(model, graph):
        other = model.subgraph()
        other.custom("Mystery", [other.input("x", shape=[2])], [other.output("y", shape=[2])])
        model.signature("main", graph)
        model.signature("other", other)

    net = tfl.Interpreter(defects.edited(edit))
    with pytest.raises(tfl.UnresolvedOpError, match="Mystery"):
        net.signature("other").run(X)
    assert net.run(X).tolist() == [10, 14]
