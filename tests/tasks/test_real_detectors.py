"""Trained detectors against the NumPy decoders, on frames of several shapes."""

import re

import numpy as np
import pytest
from PIL import Image
from support import reference_boxes as reference

import tflite_cy as tfl

YOLO = {"fit": "letterbox", "fill": 114, "mean": 0, "std": 255}
DECODERS = {
    "YOLOv8": lambda outputs, **how: reference.anchors(outputs[0][0].T, 80, **how),
    "YOLOv5": lambda outputs, **how: reference.anchors(outputs[0][0], 80, objectness=True, **how),
    "YOLOv10": lambda outputs, **how: reference.suppressed(outputs[0][0], **how),
    "FOMO": lambda outputs, **how: reference.cells(outputs[0][0], **how),
    "detection op": lambda outputs, **how: reference.detection_op(*outputs[:4], **how),
}


@pytest.fixture(scope="module")
def pets(shared):
    """A wide frame, a tall one, and a region that reaches outside."""
    pixels = np.asarray(Image.open(shared / "inputs/cats_and_dogs.jpg"))
    return [(pixels, None), (pixels[:, 600:931], None), (pixels, (380, 101, 1230, 590))]


def assert_as_reference(net, head, frames, threshold=0.25):
    detector = tfl.Detector(net, threshold=threshold)
    assert detector.head == head
    custom = YOLO if "YOLO" in head else {"fit": "stretch"}
    for pixels, roi in frames:
        found = detector.detect(tfl.Frame(pixels, roi=roi))
        taken = net.inputs[0]
        expected_input = tfl.Tensor.zeros(taken.shape, "uint8")
        expected_input.write(
            tfl.Frame(pixels, roi=roi, fit=custom["fit"], fill=custom.get("fill", 0))
        )
        levels = taken.read()
        if "YOLO" in head:
            levels = 255 * reference.real(levels, *(taken.quantization or ())[:2])
        elif taken.dtype == np.int8:
            levels = levels + 128.0
        assert abs(levels - expected_input.read().astype("float32")).max() < 0.51

        outputs = [reference.real(o.read(), *(o.quantization or ())[:2]) for o in net.outputs]
        expected = DECODERS[head](outputs, threshold=threshold)
        sizes = taken.shape[2:0:-1], pixels.shape[1::-1]
        boxes = reference.boxes_in_frame(expected.boxes, *sizes, custom["fit"], roi)
        assert len(found) > 0
        assert found.classes.tolist() == expected.classes.tolist()
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)
        np.testing.assert_allclose(found.boxes, boxes, atol=0.01)


@pytest.fixture(scope="module")
def yolov8n_int8(shared):
    return tfl.Interpreter(shared / "vision/yolov8n_int8.tflite")


def test_four_cats(yolov8n_int8, shared):
    found = tfl.Detector(yolov8n_int8).detect(shared / "inputs/cats_and_dogs.jpg")
    cats = [(82, 396, 443, 588), (408, 220, 642, 595), (619, 155, 909, 595), (877, 403, 1083, 600)]
    assert found.labels == ["cat"] * 4
    np.testing.assert_allclose(sorted(found.boxes.tolist()), cats, atol=15)


def test_yolov8n_int8(yolov8n_int8, pets):
    assert_as_reference(yolov8n_int8, "YOLOv8", pets)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("vision/yolov8n_dynamic", "YOLOv8"),
        ("vision/yolov8n_float", "YOLOv8"),
        ("vision/yolo11n_int8", "YOLOv8"),
        ("vision/yolov10n_dynamic", "YOLOv10"),
        ("vision/yolov5n_int8", "YOLOv5"),
        ("models/coco_ssd_mobilenet_v1_quant", "detection op"),
    ],
)
def test_detectors_of_pets(shared, pets, name, head):
    assert_as_reference(tfl.Interpreter(shared / f"{name}.tflite"), head, pets)


def test_fomo_finds_a_face(shared):
    face = np.load(shared / "inputs/grace_hopper_224.npy").reshape(224, 224, 3)
    frames = [(face[:170], None), (face[:, 30:190], None), (face, (20, -10, 200, 190))]
    assert_as_reference(tfl.Interpreter(shared / "vision/fomo_face.tflite"), "FOMO", frames)


def test_a_detector_with_state(shared, pets):
    path = shared / "speed/traffic_model.tflite"
    with pytest.raises(tfl.ModelError, match="pass feedback="):
        tfl.Detector(path)
    net = tfl.Interpreter(path, feedback={4: 1, 5: 2})
    # It knows only traffic, so these are its weak guesses.
    assert_as_reference(net, "detection op", pets, threshold=0.05)


@pytest.mark.parametrize(
    "name",
    [
        "vision/efficientdet_lite0_int8",
        "models/face_detection_short_range",
        "models/face_detection_full_range_sparse",
    ],
)
def test_raw_anchors_are_refused_with_their_outputs(shared, name):
    net = tfl.Interpreter(shared / f"{name}.tflite")
    with pytest.raises(tfl.ModelError, match="as a detector") as refusal:
        tfl.Detector(net)
    named = re.findall(r"'([^']+)' (\w+\[[^]]*\])", str(refusal.value))
    assert len(named) == len(net.outputs)
    for name, form in named:
        assert form == f"{net.outputs[name].dtype}{list(net.outputs[name].shape)}"
