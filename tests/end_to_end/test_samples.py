"""The classifier and images that ship in the wheel, and the demo that runs them."""

import re

import numpy as np
import pytest
from support.processes import ROOT, python

import tflite_cy as tfl
from tflite_cy import samples


def test_the_images_are_scaled_and_cover_every_digit():
    images, labels = samples.digits()
    assert (images.dtype, images.shape) == (np.float32, (len(labels), 8, 8))
    assert (images.min(), images.max()) == (0, 1)
    assert labels.dtype == np.int64
    assert np.array_equal(np.unique(labels), np.arange(10))


def test_each_call_gives_new_arrays():
    for array in samples.digits():
        array[...] = 0
    assert all(array.any() for array in samples.digits())


def test_the_model_is_small_and_int8_with_a_free_batch_axis():
    assert samples.digits_model().stat().st_size < 50_000
    with tfl.Interpreter(samples.digits_model()) as net:
        signature = net.signature("serving_default")
        image, scores = signature.inputs["image"], signature.outputs["scores"]
        assert (image.dtype, image.shape_signature) == (np.int8, (-1, 8, 8))
        assert (scores.dtype, scores.shape_signature) == (np.int8, (-1, 10))


@pytest.mark.parametrize("xnnpack", [None, False])
def test_the_model_classifies_the_held_out_images(xnnpack):
    images, labels = samples.digits()
    with tfl.Interpreter(samples.digits_model(), xnnpack=xnnpack) as net:
        scores = net.predict(images)
    assert np.mean(scores.argmax(axis=1) == labels) > 0.95
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=0.03)


@pytest.mark.official
@pytest.mark.default_runtime
def test_the_official_binding_gives_the_same_scores():
    from ai_edge_litert.interpreter import Interpreter

    official = Interpreter(str(samples.digits_model())).get_signature_runner()
    with tfl.Interpreter(samples.digits_model()) as net:
        scale, zero_point, _ = net.inputs[0].quantization
        raw = tfl.quantize(samples.digits()[0], scale, zero_point, np.int8)
        np.testing.assert_array_equal(net.run(raw), official(image=raw)["scores"])


def test_the_demo_prints_the_true_accuracy_and_a_speed():
    images, labels = samples.digits()
    with tfl.Interpreter(samples.digits_model()) as net:
        correct = sum(net.predict(x).argmax() == y for x, y in zip(images, labels, strict=True))
    done = python(ROOT / "examples" / "demo.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert f"({correct} of {len(labels)} " in done.stdout
    assert re.search(r"Speed: [1-9][\d,]* samples a second", done.stdout)
