"""An output's name in the metadata, as a key."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.processes import run_script

import tflite_cy as tfl

X = np.float32([0])
USUAL = ["location", "category", "score", "number of detections"]


def described(*names, raw=None):
    """Output `i` is `x + i`: the tensor "t{i}", which the signature calls "y{i}"."""
    model = mb.ModelBuilder()
    g = model.main
    x = g.input("x", shape=[1])
    for at in range(3):
        g.op("ADD", [x, g.constant([float(at)], name=f"c{at}")], [g.output(f"t{at}", shape=[1])])
    model.signature("all", g, None, {f"y{at}": index for at, index in enumerate(g.outputs)})
    model.signature("last", g, None, {"y2": g.outputs[2]})
    data = raw or mb.support_metadata(outputs=map(mb.tensor_metadata, names))
    model.metadata("TFLITE_METADATA", data)
    return model.build()


def test_it_works_wherever_an_output_is_named():
    net = tfl.Interpreter(described("zero", "one", "two"), keep=["one"])
    for tensors in net.outputs, net.model.outputs, net.tensors, net.signature("last").outputs:
        assert tensors["two"].name == "t2" and "two" in tensors and tensors.count("two") == 1
        assert tensors[tensors.index("two")].name == "t2" and "two" not in tensors.names
        assert {"two", "y2", "t2"} <= set(tensors._ipython_key_completions_())
        with pytest.raises(KeyError, match=r"'to'.*in the metadata \[.*'two'\]"):
            tensors["to"]
    assert "zero" not in net.signature("last").outputs and "zero" not in net.inputs

    with tfl.Pool(net.model, workers=1) as pool:
        results = [net.run(X), net.predict(X), net.run_batch(X[None]), pool.run(X)]
    for outputs in *results, pickle.loads(pickle.dumps(results[0])):
        assert outputs["two"] is outputs[2] and outputs.keys() == ("y0", "y1", "y2")
        assert "two" in outputs._ipython_key_completions_()
    out = {name: np.empty(1, np.float32) for name in ("two", "y0", "one")}
    net.run(X, out=out)
    assert [array.item() for array in out.values()] == [2, 0, 1]


def test_feedback_takes_it_and_the_other_results_keep_theirs():
    net = tfl.Interpreter(described("zero", "one", "two"), feedback={"one": "x"})
    results = [net.run() for _ in range(3)][-1]
    assert (results["zero"], results["two"], "one" in results) == (2, 4, False)


def test_any_other_name_wins():
    net = tfl.Interpreter(described("t1", "c0", "y1"), feedback={"y1": "x"})
    assert net.outputs["t1"].name == net.outputs["y1"].name == net.outputs["c0"].name == "t1"
    assert net.tensor("c0").name == net.tensors["c0"].name == "c0"
    assert "t1" not in net.run() and "y1" not in net.run()


@pytest.mark.parametrize(
    ("model", "usable"),
    [
        (described("a", "a", "b"), ["b"]),
        (described(None, "", "b"), ["b"]),
        (described("a", "b"), []),
        (described(raw=b"not a flatbuffer"), []),
        (described(raw=mb.support_metadata("Net")[:12]), []),
    ],
    ids=["twice", "unnamed", "too few", "foreign", "truncated"],
)
def test_ambiguous_or_corrupt_names_are_no_keys(model, usable):
    results = pickle.loads(pickle.dumps(tfl.Interpreter(model).run(X)))
    assert [name for name in ("a", "b", "") if name in results] == usable
    assert results["y1"] == 1
    with pytest.raises(KeyError, match="'y0', 'y1', 'y2'"):
        results["a"]


@pytest.mark.parametrize(
    ("order", "names", "roles"),
    [
        ((0, 1, 2, 3), list("abcd"), dict(zip("abcd", range(4), strict=True))),
        ((2, 0, 3, 1), [USUAL[at] for at in (2, 0, 3, 1)], dict(zip(USUAL, range(4), strict=True))),
        ((2, 0, 3, 1), USUAL, dict(zip(USUAL, range(4), strict=True))),
        ((0, 1, 2, 3), ["scores", "a", "b", "classes"], {"scores": 2, "classes": 1}),
        ((2, 0, 3, 1), list("abcd"), {}),
    ],
    ids=["one order", "the graph's", "the op's", "another", "cannot tell"],
)
def test_a_detectors_names_follow_its_op(order, names, roles):
    outputs = tfl.Model(toy.detector(order, names)).outputs
    found = {name: outputs[name].name for name in names if name in outputs}
    assert found == {name: f"op:{role}" for name, role in roles.items()}


def test_a_real_detector(real_model):
    outputs = tfl.Model(real_model("coco_ssd_mobilenet_v1_quant")).outputs
    names = "locations", "classes", "scores", "number of detections"
    assert list(map(outputs.index, names)) == [0, 1, 2, 3]


def test_results_do_not_keep_the_models_bytes():
    net = tfl.Interpreter(described("zero", "one", "two"))
    results, data = net.run(X), weakref.ref(net.model._program.buffer.obj)
    del net
    gc.collect()
    assert data() is None and results["two"] == 2


def test_it_is_parsed_only_for_an_unknown_key(tmp_path):
    (tmp_path / "model.tflite").write_bytes(described("zero", "one", "two"))
    script = """
        import sys, numpy as np, tflite_cy as tfl
        net = tfl.Interpreter(sys.argv[1])
        results = net.run(np.float32([0]))
        results["y1"], results["t1"], net.tensor("c0"), repr(net), repr(results)
        assert "tflite_cy._schema.metadata" not in sys.modules
        assert results["one"] == 1 and "tflite_cy._schema.metadata" in sys.modules
    """
    run_script(script, tmp_path / "model.tflite")
