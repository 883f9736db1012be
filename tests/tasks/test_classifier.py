"""`Classifier` on built models, and calibrated scores."""

import io

import numpy as np
import pytest
from PIL import Image
from support.detectors import (
    CALIBRATION,
    PETS,
    SSD_BOXES,
    blank,
    colour_classifier,
    colour_segmenter,
    described,
    fixed_output,
    fixed_scores,
    ssd,
    ultralytics,
)
from support.frame_cases import photo
from support.model_builder import ModelBuilder

import tflite_cy as tfl
from tflite_cy.tasks import Analyzer

COLOURS = ("red", "green", "blue")
RAW = {"labels": COLOURS, "mean": 0, "std": 1}
TEAL = blank(20, 30) + np.array([10, 200, 90], np.uint8)


def assert_teal(best):
    assert (best.labels, best.classes.tolist()) == (["green", "blue", "red"], [1, 2, 0])
    np.testing.assert_allclose(best.scores, [200, 90, 10], atol=1e-3)


@pytest.mark.parametrize("planar", [False, True])
def test_every_kind_of_picture(tmp_path, planar):
    classifier = tfl.Classifier(colour_classifier(planar=planar), **RAW)
    image, path = Image.fromarray(TEAL), tmp_path / "teal.png"
    image.save(path)
    pictures = [TEAL, image, image.convert("RGBA"), path, str(path), io.BytesIO(path.read_bytes())]
    for picture in (*pictures, tfl.Frame(TEAL[..., ::-1], order="bgr")):
        assert_teal(classifier.classify(picture))


def test_files_and_images_are_averaged_and_arrays_are_sampled(tmp_path):
    net = tfl.Interpreter(colour_classifier())
    pixels, path = photo(), tmp_path / "noise.png"
    Image.fromarray(pixels).save(path)
    for picture, filter in ((path, "area"), (Image.open(path), "area"), (pixels, "bilinear")):
        expected = net.predict(tfl.Frame(pixels, filter=filter, mean=0, std=1))
        scores = tfl.Classifier(net, **RAW).classify(picture).scores
        assert scores.tolist() == sorted(expected[0], reverse=True)


def test_an_ultralytics_classifier_sees_the_centre():
    pixels = np.pad(TEAL[:20], [(0, 0), (30, 30), (0, 0)], constant_values=255)
    model = colour_classifier(settings=ultralytics(COLOURS, "classify"))
    best = tfl.Classifier(model).classify(pixels)
    assert best.labels == ["green", "blue", "red"]
    np.testing.assert_allclose(best.scores * 255, [200, 90, 10], atol=1e-3)


@pytest.mark.parametrize("planar", [False, True])
def test_arrays_get_each_channel_s_mean(planar):
    pixels = TEAL[:3, :3].astype("float32") + np.array([1, 2, 3])
    model = colour_classifier((3, 3) if not planar else (5, 3), planar)
    values = np.repeat(pixels[:, :1], 5, 1).transpose(2, 0, 1) if planar else pixels
    classifier = tfl.Classifier(model, labels=COLOURS, mean=[1, 2, 3], std=1)
    assert_teal(classifier.classify(values))
    assert_teal(classifier.classify(values[None]))


def test_a_signature_of_another_graph_with_two_inputs():
    model = ModelBuilder()
    fixed_output(model.main, "other", [[9.0, 0.0]])
    g = model.subgraph()
    operands = [g.input(name, shape=[1, 3]) for name in "ab"]
    g.op("SUB", operands, [g.output("scores", shape=[1, 3])])
    model.signature("subtract", g)
    signature = tfl.Interpreter(model.build()).signature("subtract")
    classifier = tfl.Classifier(signature, labels=COLOURS)
    assert_teal(classifier.classify([11.0, 202.0, 93.0], [1.0, 2.0, 3.0]))
    assert_teal(classifier.classify({"b": [1.0, 2.0, 3.0], "a": [11.0, 202.0, 93.0]}))


def test_a_batch_has_a_row_for_each_sample():
    net = tfl.Interpreter(colour_classifier())
    batch = np.array([TEAL[:8, :8], TEAL[:8, :8, ::-1], blank(8, 8)], "float32")
    best = tfl.Classifier(net, labels=COLOURS).classify(batch, top=2)
    assert best.labels == [["green", "blue"], ["green", "red"], ["red", "green"]]
    assert best.scores.tolist() == [[200, 90], [200, 90], [0, 0]]
    assert (len(best), best[1].labels, len(best[1:])) == (3, ["green", "red"], 2)
    assert [row.labels for row in best] == best.labels
    assert str(best).splitlines()[-1].split() == ["red", "0.000"]
    (ranked,) = Analyzer(net, labels=COLOURS).rank_batch(net.predict_batch(batch), top=2)
    assert ranked.labels == best.labels


def test_both_axes_of_a_batch_can_be_indexed():
    best = tfl.Classifier(fixed_scores([0, 0]), labels=["a", "b"]).decode(np.eye(2))
    assert (best[:, 0].labels, best[1, 0].labels) == (["a", "b"], ["b"])
    assert str(best[1, 0]) == "Classes: 1\n  b  1.000"
    assert str(best[:, :0]) == "Classes: none"


def test_one_sample_and_a_batch_rank_ties_and_nan_alike():
    classifier = tfl.Classifier(fixed_scores([0.0] * 5))
    scores = np.array([[np.nan, 0.5, -np.inf, np.inf, 0.5]] * 2, "float32")
    assert classifier.decode(scores[:1]).classes.tolist() == [3, 1, 4, 2, 0]
    assert classifier.decode(scores).classes.tolist() == [[3, 1, 4, 2, 0]] * 2


def test_a_real_quantized_classifier(real_model, shared):
    net = tfl.Interpreter(real_model("mobilenet_v2_1.0_224_quant"))
    classifier = tfl.Classifier(net)
    best = classifier.classify(shared / "inputs/parrot.jpg", top=3)
    frame = classifier.frame(shared / "inputs/parrot.jpg")
    assert best.labels[0] == "macaw"
    assert best.scores.tolist() == sorted(net.predict(frame)[0], reverse=True)[:3]
    assert classifier.decode(net.run(frame), top=3).scores.tolist() == best.scores.tolist()


@pytest.mark.parametrize(
    ("logit", "labels", "scores"),
    [(2, ["yes", "no"], [0.881, 0.119]), (-1, ["no", "yes"], [0.731, 0.269])],
)
def test_one_sigmoid_takes_two_labels(logit, labels, scores):
    net = tfl.Interpreter(fixed_scores(("LOGISTIC", [logit])))
    (analyzed,) = Analyzer(net, labels=["no", "yes"]).decode(net.predict(tfl.Frame(blank())))
    for best in (tfl.Classifier(net, labels=["no", "yes"]).classify(blank()), analyzed):
        assert best.labels == labels
        np.testing.assert_allclose(best.scores, scores, atol=1e-3)


def test_one_value_that_is_no_sigmoid_is_no_classifier():
    with pytest.raises(tfl.ModelError, match=r"'out0' float32\[1, 1\]"):
        tfl.Classifier(fixed_scores([0.7]), labels=["no", "yes"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "class 1"),
        ({"labels": PETS}, "bird"),
        ({"output": 0}, "class 3"),
        ({"output": -1}, "class 2"),
        ({"output": "out2"}, "class 2"),
    ],
)
def test_which_of_several_outputs_is_read(options, expected):
    model = fixed_scores([1, 2, 3, 4], ("SOFTMAX", [0, 5]), [0, 1, 2])
    assert tfl.Classifier(model, **options).classify(blank(), top=1).labels == [expected]


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (fixed_scores([1, 2], [3, 4]), {}, tfl.ModelError, "output="),
        (fixed_scores([1, 2], [3, 4]), {"labels": ["a", "b"]}, tfl.ModelError, "output="),
        (fixed_scores([1, 2]), {"output": "scores"}, KeyError, "out0"),
        (fixed_scores([1, 2]), {"output": 1}, IndexError, "1"),
        (fixed_scores([1, 2], ("SOFTMAX", [0, 5])), {"labels": PETS}, tfl.LabelError, "3 labels"),
        (ssd(), {}, tfl.ModelError, "for Detector"),
        (colour_segmenter(), {}, tfl.ModelError, r"'mask' int32\[1, 16, 16\]"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_refusals(model, options, error, message):
    with pytest.raises(error, match=message):
        tfl.Classifier(model, **options)


def calibrated(text, transformation=0, default=0.125, scores=(0.2, 0.5, 0.3, 0.9)):
    about = [described("scores", [("c.txt", CALIBRATION)], (transformation, default))]
    return fixed_scores(scores, about=about, files={} if text is None else {"c.txt": text})


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("transformation", "function"), [(0, float), (1, np.log), (2, lambda x: np.log(x / (1 - x)))]
)
def test_calibration(transformation, function, newline):
    text = newline.join(["0.9,0.5,3", "0.8,2,-1,0.5", "1,1,1,0.31", ""])
    best = tfl.Classifier(calibrated(text, transformation)).classify(blank())
    first = 0.9 / (1 + np.exp(-(0.5 * function(0.2) + 3)))
    second = 0.8 / (1 + np.exp(-(2 * function(0.5) - 1)))
    assert best.classes[0] == 0
    by_class = best.scores[np.argsort(best.classes)]
    np.testing.assert_allclose(by_class, [first, second, 0.125, 0.125], atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_scores_of_0_and_1_stay_finite_when_calibrated():
    model = calibrated("1,1,0\n1,1,0\n1,0,0", 2, scores=[0, 1, 1])
    assert np.allclose(tfl.Classifier(model).classify(blank()).scores, [1, 0.5, 0])


@pytest.mark.parametrize(
    ("text", "transformation", "message"),
    [
        (None, 0, "lacks"),
        ("1,1,1\n" * 2, 0, "each of the model's 4 classes"),
        ("1,1,1\n" * 5, 0, "each of the model's 4 classes"),
        ("1,1,1\n1,1\n\n\n", 0, "line 2 of .*c.txt"),
        ("1,1,1\n\n1,nan,1\n\n", 0, "line 3"),
        ("1,1,1\n" * 4, 3, "unknown way"),
    ],
)
def test_a_damaged_calibration_is_an_error(text, transformation, message):
    with pytest.raises(tfl.ModelError, match=message):
        tfl.Classifier(calibrated(text, transformation))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (2, 0, 3, 1)])
def test_a_detector_s_threshold_and_order_go_by_calibrated_scores(order):
    about = [*map(described, "ab"), described("c", [("c.txt", CALIBRATION)], (2, 0)), described()]
    # A cat's score s becomes 1 - s, and a bird's 0.8 s.
    model = ssd(order, about, {"c.txt": "1,-1,0\n\n0.8,1,0\n"})
    found = tfl.Detector(model, labels=PETS, threshold=0.5).detect(blank(10, 10))
    assert found.labels == ["bird", "cat"]
    np.testing.assert_allclose(found.scores, [0.76, 0.6], atol=1e-5)
    np.testing.assert_allclose(found.boxes, SSD_BOXES[1:] * 10, atol=1e-4)
