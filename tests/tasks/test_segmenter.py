"""`Segmenter` on models whose classes are a pixel's red, green and blue."""

import numpy as np
import pytest
from support.detectors import (
    blank,
    colour_classifier,
    colour_segmenter,
    image_input,
    yolo,
)
from support.model_builder import ModelBuilder

import tflite_cy as tfl
from tflite_cy.tasks import Analyzer

OPTIONS = {"labels": ("red", "green", "blue"), "mean": 0, "std": 255}


def flag(width=64, height=32):
    """Give the classes and the picture: green, with a blue quarter and a red eighth."""
    classes = np.ones((height, width), int)
    classes[: height // 2, width // 2 :] = 2
    classes[height // 2 :, : width // 4] = 0
    return classes, np.eye(3, dtype=np.uint8)[classes] * 255


@pytest.mark.parametrize(
    ("ending", "planar"),
    [("ARG_MAX", False), ("ARG_MAX", True), ("SOFTMAX", False), ("ABS", False), ("ABS", True)],
)
def test_the_mask_has_the_frame_s_size(ending, planar):
    classes, pixels = flag()
    found = tfl.Segmenter(colour_segmenter(ending, (16, 8), planar), **OPTIONS).segment(pixels)
    np.testing.assert_array_equal(found.mask, classes)
    assert (found.labels, found.shares.tolist()) == (
        ["green", "blue", "red"],
        [0.625, 0.25, 0.125],
    )


@pytest.mark.parametrize(
    ("told", "seen"),
    [
        ({"fit": "letterbox"}, np.s_[:]),
        ({"fit": "crop"}, np.s_[:, 16:48]),
        ({"roi": (24, 8, 56, 24)}, np.s_[8:24, 24:56]),
        ({"roi": (24, -8, 88, 24), "fit": "letterbox"}, np.s_[:24, 24:]),
    ],
)
def test_what_the_model_did_not_see_is_class_0(told, seen):
    classes, pixels = flag()
    found = tfl.Segmenter(colour_segmenter(), **OPTIONS).segment(tfl.Frame(pixels, **told))
    expected = np.zeros_like(classes)
    expected[seen] = classes[seen]
    np.testing.assert_array_equal(found.mask, expected)
    assert found.shares.tolist() == [np.mean(classes[seen] == each) for each in found.classes]
    assert found.shares.sum() == 1


def test_with_no_frame_the_mask_has_the_output_s_size():
    net = tfl.Interpreter(colour_segmenter())
    classes, pixels = flag(16, 16)
    np.testing.assert_array_equal(
        tfl.Segmenter(net).decode(net.predict(pixels / 255)).mask, classes
    )


def test_free_sides_and_a_resized_interpreter():
    segmenter = tfl.Segmenter(colour_segmenter(size=(-1, -1)), **OPTIONS)
    results = [(classes, segmenter.segment(pixels)) for classes, pixels in (flag(), flag(13, 37))]
    net = tfl.Interpreter(colour_segmenter())
    segmenter = tfl.Segmenter(net, **OPTIONS)
    net.resize_input(0, (1, 8, 48, 3), strict=False)
    classes, pixels = flag(16, 8)
    results.append((classes, segmenter.segment(tfl.Frame(pixels, fit="letterbox"))))
    for classes, found in results:
        np.testing.assert_array_equal(found.mask, classes)


def foreground():
    """A sigmoid of how much greener a pixel is than it is red or blue."""
    model = ModelBuilder()
    g = model.main
    weights = g.constant(np.array([-9, 9, -9], "float32").reshape(1, 1, 1, 3))
    logits = g.tensor(shape=[1, 16, 16, 1])
    g.op("CONV_2D", [image_input(g, (16, 16)), weights, g.constant([0.0])], [logits])
    g.op("LOGISTIC", [logits], [g.output("mask", shape=[1, 16, 16, 1])])
    return model.build()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (None, ["foreground", "background"]),
        (["grass"], ["grass", "background"]),
        (["other", "grass"], ["grass", "other"]),
    ],
)
def test_one_sigmoid_is_the_foreground(labels, expected):
    classes, pixels = flag()
    found = tfl.Segmenter(foreground(), labels=labels, mean=0, std=255).segment(pixels)
    np.testing.assert_array_equal(found.mask, classes == 1)
    assert found.labels == expected


def test_the_analyzer_takes_only_sharp_values_for_a_mask():
    net = tfl.Interpreter(foreground())
    analyzer = Analyzer(net, mean=0, std=255)
    sharp, vague = (net.predict(analyzer.frame(pixels)) for pixels in (flag()[1], blank()))
    assert analyzer.head == "mask"
    assert analyzer.decode(sharp)[0].shares.tolist() == [0.625, 0.375]
    assert analyzer.decode(vague) == [None]


def test_more_classes_than_a_byte_holds():
    logits = np.zeros((1, 4, 4, 300))
    logits[..., 299] = 1
    found = tfl.Segmenter(yolo(logits, size=(4, 4)), mean=0, std=1).segment(blank(40, 40))
    assert (found.labels, found.mask.min()) == (["class 299"], 299)
    assert np.asarray(found.draw())[-1, -1].any()


def test_outputs_with_their_classes_on_another_axis_are_refused():
    with pytest.raises(tfl.ShapeError, match=r"got \(1, 3, 16, 16\)"):
        tfl.Segmenter(colour_segmenter("SOFTMAX")).decode(np.zeros((1, 3, 16, 16), "float32"))


def test_nan_is_an_error():
    segmenter = tfl.Segmenter(colour_segmenter("SOFTMAX"))
    outputs = np.zeros((1, 16, 16, 3), "float32")
    outputs[0, 5, 5, 1] = np.nan
    with pytest.raises(tfl.InvokeError, match="NaN"):
        segmenter.decode(outputs)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        pytest.param(colour_segmenter("ABS"), "may be a picture", id="picture"),
        pytest.param(yolo(np.zeros((1, 64, 64, 1))), "no output", id="depths"),
        pytest.param(yolo(np.zeros((1, 16, 16, 17))), "no output", id="heat maps"),
        pytest.param(colour_classifier(), "no output", id="classes"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(tfl.ModelError, match=f"as a segmenter: .*{message}.* outputs are '"):
        tfl.Segmenter(model)
