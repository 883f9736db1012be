"""`Model.inputs` and `Model.outputs`."""

from collections.abc import Sequence

import numpy as np
import pytest
from support import toy_models as toy
from support.processes import run_script

import tflite_cy as tfl

MODELS = {
    "signature": toy.two_signatures(),
    "quantized": toy.quantized(),
    "per channel": toy.identity("int8", scale=[0.5, 0.25], zero_point=3),
    "scale of zero": toy.identity("int8", scale=0),
    "packed": toy.identity("int4"),
    "strings": toy.string_gather(),
    "detector": toy.detector((3, 1, 0, 2), max_classes_per_detection=2),
}


@pytest.mark.parametrize("name", MODELS)
def test_they_say_what_a_new_interpreter_does(name):
    net = tfl.Interpreter(MODELS[name])
    for declared, live in (net.model.inputs, net.inputs), (net.model.outputs, net.outputs):
        assert (declared.names, declared.keys()) == (live.names, live.keys())
        for ours, theirs in zip(declared, live, strict=True):
            for member in "name", "index", "dtype", "shape", "shape_signature", "quantization":
                np.testing.assert_equal(getattr(ours, member), getattr(theirs, member), member)
            assert ours.dtype.metadata == theirs.dtype.metadata


def test_they_are_indexed_as_an_interpreters_are():
    inputs = tfl.Model(toy.two_signatures()).inputs
    x, a = inputs
    assert isinstance(inputs, Sequence) and len(inputs) == 2
    assert inputs[1] is inputs[-1] is inputs["a"] is inputs["combine_a:0"] is inputs.get("a") is a
    assert (inputs[::-1], list(reversed(inputs)), inputs.values()) == ([a, x], [a, x], (x, a))
    assert dict(inputs) == dict(inputs.items()) == {"x": x, "a": a}
    for item in "a", "combine_a:0", a:
        assert item in inputs and (inputs.index(item), inputs.count(item)) == (1, 1)
    assert "sum" not in inputs and inputs.get("sum", 5) == inputs.get(2, 5) == 5
    for key, error in ("sum", KeyError), (2, IndexError), (1.0, TypeError):
        with pytest.raises(error, match="input"):
            inputs[key]
    with pytest.raises(AttributeError):
        a.shape = (2,)
    assert repr(inputs) == "<inputs ('x': float32[-1], 'a': float32[-1])>"


def test_they_compare_by_value():
    others = [toy.identity(name) for name in ("uint16", "bfloat16", "int8")]
    others.append(toy.identity("int8", scale=[0.5, 0.5], zero_point=3))
    sources = [MODELS[name] for name in MODELS if name != "scale of zero"] + others
    for at, source in enumerate(sources):
        inputs = tfl.Model(source).inputs
        equal = [inputs == tfl.Model(other).inputs for other in sources]
        assert equal == [other == at for other in range(len(sources))]
        assert hash(inputs) == hash(tfl.Model(source).inputs)


def test_they_need_no_runtime(tmp_path):
    script = """
        import pytest, tflite_cy as tfl
        pytest.raises(tfl.LibraryError, tfl.Library.default)
        print(tfl.Model(tfl.samples.digits_model()).outputs["scores"].shape_signature)
    """
    done = run_script(script, env={"TFLITE_CY_LIBRARY": str(tmp_path / "missing.so")})
    assert done.stdout == "(-1, 10)\n"


@pytest.mark.parametrize(("most", "shown"), [(3, 3), ("many", -1)])
def test_a_detectors_outputs_are_not_shown_as_scalars(most, shown):
    model = tfl.Model(toy.detector((1, 0, 3, 2), max_detections=most))
    row = f"float32[1, {shown}]"
    assert f"-> ({row}, float32[1, {shown}, 4], float32[1], {row})" in repr(model)
