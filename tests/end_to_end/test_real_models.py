"""Public models, against the official binding and against known answers."""

import csv
import re
import wave

import numpy as np
import pytest
from support.instruction_sets import skip_for_lack_of
from support.processes import REAL_MODELS, ROOT, marks_of, python

import tflite_cy as tfl

# The error that each model which cannot run must give, and the cause that it must name.
REFUSED = {
    "person_detect": (tfl.ModelError, "quantized_dimension"),
    "multi_add_flex": (tfl.UnresolvedOpError, "FlexAddV2.*EagerDelegate"),
    "whitespace_tokenizer_flex_delegate": (tfl.UnresolvedOpError, "FlexCumsum.*EagerDelegate"),
    "custom_sinh": (tfl.UnresolvedOpError, "Sinh.*custom_ops="),
    "mobilenet_v1_0.25_128_quant_edgetpu": (tfl.UnresolvedOpError, "Edge TPU"),
}
RUNNABLE = [name for name in REAL_MODELS if name not in REFUSED]


def sample_for(detail, rng):
    shape, dtype = tuple(detail["shape"]), np.dtype(detail["dtype"])
    if dtype.kind == "S":
        return np.array([b"%d" % n for n in range(int(np.prod(shape)))]).reshape(shape)
    if dtype.kind == "f":
        return np.asarray(rng.random(shape), dtype)
    if dtype.kind == "b":
        # At least one is true, since the official binding cannot read an empty output.
        return np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape) % 3 == 0)
    # Wide integers are indices and counts, which must stay small.
    low, high = (0, 1) if dtype.itemsize > 2 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))


def assert_same(ours, theirs):
    assert ours.shape == theirs.shape
    if theirs.dtype.kind in "SO":
        assert ours.tolist() == theirs.tolist()
        return
    assert ours.dtype == theirs.dtype
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
    else:
        np.testing.assert_array_equal(ours, theirs)


def assert_described_alike(tensor, detail):
    assert (tensor.name, tensor.index) == (detail["name"], detail["index"])
    if not tensor.readonly:
        assert tensor.shape == tuple(detail["shape"])
        assert tensor.shape_signature == tuple(detail["shape_signature"])
    scale, zero_point = detail["quantization"]
    if scale and tensor.dtype.kind in "iu":
        assert tensor.quantization == (scale, zero_point, None)


def official(path):
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(str(path))


@pytest.mark.official
@pytest.mark.default_runtime  # Another version's kernels round differently.
@pytest.mark.parametrize("name", RUNNABLE)
def test_the_main_graph_and_every_signature_match_the_official_binding(real_model, name):
    rng = np.random.default_rng(0)
    ours, theirs = tfl.Interpreter(real_model(name)), official(real_model(name))
    theirs.allocate_tensors()
    inputs, outputs = theirs.get_input_details(), theirs.get_output_details()
    for tensor, detail in zip([*ours.inputs, *ours.outputs], inputs + outputs, strict=True):
        assert_described_alike(tensor, detail)

    for _ in range(2):  # The second round compares carried state too.
        samples = [sample_for(detail, rng) for detail in inputs]
        for detail, sample in zip(inputs, samples, strict=True):
            theirs.set_tensor(detail["index"], sample)
        theirs.invoke()
        results = ours.run(*samples)
        for result, detail in zip(
            [results] if len(outputs) == 1 else results, outputs, strict=True
        ):
            assert_same(result, theirs.get_tensor(detail["index"]))

    assert set(ours.model.signatures) == set(theirs.get_signature_list())
    for key in ours.model.signatures:
        runner, signature = theirs.get_signature_runner(key), ours.signature(key)
        samples = {name: sample_for(d, rng) for name, d in runner.get_input_details().items()}
        expected, results = runner(**samples), signature.run(samples)
        assert set(signature.outputs.names) == set(expected)
        for output, values in expected.items():
            assert_same(results if len(expected) == 1 else results[output], values)


@pytest.mark.parametrize("name", [pytest.param(name, marks=marks_of(name)) for name in RUNNABLE])
def test_run_and_invoke_agree_in_silence_on_any_runtime(real_model, name, capfd):
    net = tfl.Interpreter(real_model(name))
    rng = np.random.default_rng(1)
    samples = [
        sample_for({"shape": x.shape, "dtype": "S" if x.dtype == object else x.dtype}, rng)
        for x in net.inputs
    ]
    results = net.run(*samples)
    results = [results] if len(net.outputs) == 1 else results
    net.reset()
    for tensor, sample in zip(net.inputs, samples, strict=True):
        tensor.write(sample)
    net.invoke()
    for tensor, result in zip(net.outputs, results, strict=True):
        np.testing.assert_array_equal(tensor.read(), result, strict=True)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_cannot_run_names_the_true_cause(real_model, name, capfd):
    error, cause = REFUSED[name]
    with pytest.raises(error, match=cause):
        tfl.Interpreter(real_model(name)).invoke()
    assert capfd.readouterr() == ("", "")


def test_every_missing_flex_op_is_listed(real_model):
    net = tfl.Interpreter(real_model("whitespace_tokenizer_flex_delegate"))
    with pytest.raises(tfl.UnresolvedOpError) as caught:
        net.allocate_tensors()
    assert len(caught.value.ops) == 8
    assert caught.value.ops == net.model.flex_ops


PREPROCESSING = {
    "pixels as is": lambda pixels: pixels,
    "pixels as float 0-255": lambda pixels: pixels.astype(np.float32),
    "pixel/127.5-1": lambda pixels: (pixels / 127.5 - 1).astype(np.float32),
    "pixel-128 as int8": lambda pixels: (pixels.astype(np.int16) - 128).astype(np.int8),
    "first 15600 samples/32768": lambda sound: (sound[:15600] / 32768).astype(np.float32),
}


def load_input(path):
    if path.suffix == ".npy":
        return np.load(path)
    with wave.open(str(path)) as sound:
        return np.frombuffer(sound.readframes(sound.getnframes()), "<i2")


@pytest.mark.default_runtime
@pytest.mark.parametrize("level", [None, False])
def test_every_known_answer_is_reproduced(shared, real_model, level):
    if not (shared / "ANSWERS.tsv").exists():
        skip_for_lack_of("ANSWERS.tsv, which has no public origin for `make data` to fetch")
    with open(shared / "ANSWERS.tsv", newline="") as table:
        _, *rows = csv.reader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
    assert rows
    for file, name, text in rows:
        preprocessing, answer = re.fullmatch(r"\((.*?)\) (.*)", text).groups()
        net = tfl.Interpreter(real_model(name), optimize=level)
        results = net.run(PREPROCESSING[preprocessing](load_input(shared / file)))
        labels = net.model.labels
        if answer.startswith("top-1"):
            best = int(results.argmax())
            label = re.search('"(.*)"', answer)[1]
            # Some label files keep only the first synonym.
            assert not labels or labels[best] in (label, label.split(",")[0])
            found = f'top-1 index {best} "{label}", raw score {float(results.max()):.4g}'
        else:
            _, classes, scores, _ = results
            best = zip(classes[0, :3], scores[0, :3], strict=True)
            found = ", ".join(f"{labels[int(at)]} {score:.3f}" for at, score in best)
        assert found == answer, f"{name} on {file}"


def test_the_example_names_the_macaw(shared, real_model):
    script, model = ROOT / "examples" / "classify_image.py", "mobilenet_v2_1.0_224_quant"
    done = python(script, real_model(model), shared / "inputs" / "parrot.jpg")
    assert (done.returncode, done.stderr) == (0, "")
    label, score = done.stdout.splitlines()[1].split()
    assert label == "macaw" and float(score) > 0.9


def test_predict_normalizes_pixels(shared, real_model):
    net = tfl.Interpreter(real_model("mobilenet_v1_0.25_224_float"))
    scores = net.predict(np.load(shared / "inputs" / "parrot_224.npy"), mean=127.5, std=127.5)
    assert (scores.argmax(), scores.max()) == (89, pytest.approx(0.9402, abs=1e-4))
