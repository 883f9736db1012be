"""The outputs of TFLite_Detection_PostProcess are found by their roles."""

import pickle

import numpy as np
import pytest
from support.detectors import PETS, SSD_BOXES, VALUE_LABELS, blank, described, ssd

import tflite_cy as tfl
from tflite_cy.tasks import Analyzer

ROLES = ("boxes", "classes", "scores", "count")
TF2_ORDER = (2, 0, 3, 1)
every_order = pytest.mark.parametrize("order", [(0, 1, 2, 3), TF2_ORDER, (3, 2, 1, 0)])
# Each detection's box, label and score.
BEST_CLASSES = [(0, "cat", 0.99), (1, "bird", 0.95), (2, "cat", 0.4)]
ALL_CLASSES = [*BEST_CLASSES[:2], (0, "dog", 0.9), (1, "dog", 0.85), BEST_CLASSES[2]]


def assert_finds(found, expected):
    boxes, labels, scores = map(list, zip(*expected, strict=True))
    assert found.labels == labels
    np.testing.assert_allclose(found.scores, scores, atol=1e-6)
    np.testing.assert_allclose(found.boxes, SSD_BOXES[boxes] * (200, 100, 200, 100), atol=1e-3)


@every_order
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, BEST_CLASSES),
        ({"max_classes_per_detection": 2}, ALL_CLASSES),
        ({"max_classes_per_detection": 5}, ALL_CLASSES),
        ({"use_regular_nms": True}, ALL_CLASSES),
        ({"use_regular_nms": True, "max_classes_per_detection": 2}, ALL_CLASSES),
    ],
)
def test_detections(order, options, expected):
    # Below the op's own threshold, so that rows which it left unused would show.
    detector = tfl.Detector(ssd(order, **options), labels=PETS, threshold=0)
    assert detector.head == "detection op"
    assert_finds(detector.detect(blank(200, 100)), expected)


def test_selection():
    model = ssd(TF2_ORDER, max_classes_per_detection=2)
    for options, expected in [
        ({"threshold": 0.9}, ALL_CLASSES[:3]),
        ({"classes": "dog", "max_detections": 1}, ALL_CLASSES[2:3]),
        ({"iou": 0}, ALL_CLASSES),
    ]:
        assert_finds(tfl.Detector(model, labels=PETS, **options).detect(blank(200, 100)), expected)


def test_nothing_found():
    found = tfl.Detector(ssd(nms_score_threshold=1.0), threshold=0).detect(blank())
    assert found.boxes.shape == (0, 4)


@every_order
def test_roles_are_keys(order):
    model, frame = ssd(order, max_classes_per_detection=2), tfl.Frame(blank())
    net = tfl.Interpreter(model)
    with tfl.Pool(model, workers=1) as pool:
        results = [net.predict(frame), net.run(frame), pool.predict(frame), *pool.map([frame])]
    results += [net.signature("serve").predict(frame), pickle.loads(pickle.dumps(results[0]))]
    results.append(pickle.loads(pickle.dumps(net)).predict(frame))
    results.append({role: net.outputs[role].read() for role in ROLES})
    for outputs in results:
        np.testing.assert_allclose(outputs["scores"][0, :4], [0.99, 0.9, 0.95, 0.85])
        assert outputs["classes"][0, :4].tolist() == [0, 1, 2, 1]
        np.testing.assert_allclose(outputs["boxes"][0, 2], SSD_BOXES[1, [1, 0, 3, 2]], atol=1e-6)
        assert outputs["count"].tolist() == [3]
    for at, role in enumerate(ROLES):
        assert net.model.outputs[role].name == net.outputs[role].name == f"op:{at}"


def test_a_missing_key_lists_the_roles():
    with pytest.raises(KeyError, match=r"by role.*scores"):
        tfl.Interpreter(ssd()).predict(tfl.Frame(blank()))["score"]


@every_order
def test_a_signature_and_a_dict_of_outputs(order):
    signature = tfl.Interpreter(ssd(order)).signature("serve")
    detector = tfl.Detector(signature, labels=PETS)
    assert_finds(detector.detect(blank(200, 100)), BEST_CLASSES)
    frame = detector.frame(blank(200, 100))
    outputs = signature.predict(frame)
    for keys in (ROLES, [f"op:{at}" for at in range(4)]):
        assert_finds(detector.decode({key: outputs[key] for key in keys}, frame), BEST_CLASSES)


@every_order
def test_metadata_in_the_op_s_order_still_gives_the_labels(order):
    labels = [("labels.txt", VALUE_LABELS)]
    about = [described("location"), described("category", labels), *map(described, "ab")]
    analyzer = Analyzer(net := tfl.Interpreter(ssd(order, about, {"labels.txt": "cat\ndog\nbird"})))
    frame = analyzer.frame(blank(200, 100))
    (found,) = [each for each in analyzer.decode(net.predict(frame), frame) if each is not None]
    assert_finds(found, BEST_CLASSES)


def test_an_op_whose_count_is_not_an_output_is_refused():
    with pytest.raises(tfl.ModelError, match="'op:2'"):
        tfl.Detector(ssd((0, 1, 2)))
