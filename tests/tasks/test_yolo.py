"""Built YOLO heads of every form, and those that must be refused."""

import numpy as np
import pytest
from support import reference_boxes as reference
from support.detectors import (
    CAT,
    CORNERS,
    DOG,
    PETS,
    anchor_count,
    blank,
    fixed_output,
    image_input,
    packed,
    ultralytics,
    v5_head,
    v8_head,
    v10_head,
    yolo,
)
from support.model_builder import ModelBuilder

import tflite_cy as tfl
from tflite_cy.tasks import Analyzer

HEADS = {"YOLOv8": v8_head, "YOLOv5": v5_head, "YOLOv10": v10_head}
every_head = pytest.mark.parametrize("kind", HEADS)
# Two keypoints as x, y and visibility.
POINTS = np.array([[0.2, 0.4, 0.9], [0.3, 0.6, 0.1]])


def head_of(kind, objects=(CAT, DOG), classes=3, size=(64, 64), extra=0):
    shape = {} if kind == "YOLOv10" else {"classes": classes, "size": size}
    return HEADS[kind](objects, extra=extra, **shape)


def detector_of(kind, objects=(CAT, DOG), **options):
    return tfl.Detector(yolo(head_of(kind, objects), settings=ultralytics()), **options)


def in_pixels(objects, width, height):
    return [(x * width, y * height, w * width, h * height, *rest) for x, y, w, h, *rest in objects]


def assert_finds_pets(detector, kind, atol=1e-3):
    found = detector.detect(blank(100, 100))
    assert (detector.head, found.classes.tolist(), found.keypoints) == (kind, [0, 1], None)
    np.testing.assert_allclose(found.scores, [0.9, 0.6], atol=atol)
    np.testing.assert_allclose(found.boxes, CORNERS * 100, atol=100 * atol)


@every_head
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8", "int16"])
def test_each_type(kind, dtype):
    net = tfl.Interpreter(yolo(head_of(kind), settings=ultralytics(), dtype=dtype))
    detector = tfl.Detector(net)
    assert_finds_pets(detector, kind, atol=0.005)
    frame = detector.frame(blank())
    for outputs in (net.run(frame), net.predict(frame)):
        found = detector.decode(outputs)
        assert (found.labels, found.size) == (["cat", "dog"], (1, 1))
        np.testing.assert_allclose(found.boxes, CORNERS, atol=0.005)


@pytest.mark.parametrize("kind", ["YOLOv8", "YOLOv5"])
def test_a_head_is_known_by_its_shape(kind):
    detector = tfl.Detector(yolo(head_of(kind)))
    assert_finds_pets(detector, kind)
    assert detector.detect(blank()).labels == ["class 0", "class 1"]


def test_channels_may_come_last_in_a_v8_head():
    model = yolo(v8_head().transpose(0, 2, 1), settings=ultralytics())
    assert_finds_pets(tfl.Detector(model), "YOLOv8")


@every_head
@pytest.mark.parametrize("is_in_pixels", [False, True])
@pytest.mark.parametrize(("size", "planar"), [((96, 64), False), ((32, 64), True)])
def test_boxes_come_back_through_each_fit(kind, is_in_pixels, size, planar):
    objects = in_pixels((CAT, DOG), *size) if is_in_pixels else (CAT, DOG)
    head = head_of(kind, objects, size=size)
    detector = tfl.Detector(yolo(head, settings=ultralytics(), size=size, planar=planar))
    for frame_size, roi in (((301, 100), None), ((90, 211), None), ((200, 150), (-9, 20, 130, 99))):
        for fit in (None, "stretch", "crop"):
            frame = tfl.Frame(blank(*frame_size), roi=roi, **({"fit": fit} if fit else {}))
            found = detector.detect(frame)
            expected = reference.boxes_in_frame(CORNERS, size, frame_size, fit or "letterbox", roi)
            np.testing.assert_allclose(found.boxes, expected, atol=0.01)
            assert found.size == frame_size


def test_a_resized_interpreter_s_new_size_counts():
    model = yolo(v8_head(in_pixels((CAT, DOG), 128, 32)), settings=ultralytics())
    # This model's only node reads a constant, which XNNPACK in 2.17.1 cannot run after a resize.
    net = tfl.Interpreter(model, xnnpack=False)
    detector = tfl.Detector(net)
    detector.detect(blank())
    net.resize_input(0, (1, 32, 128, 3), strict=False)
    expected = reference.boxes_in_frame(CORNERS, (128, 32), (200, 100), "letterbox")
    np.testing.assert_allclose(detector.detect(blank(200, 100)).boxes, expected, atol=0.01)


def test_free_sides_take_each_frame_s_own_size():
    head = v8_head(in_pixels((CAT, DOG), 100, 100))
    net = tfl.Interpreter(yolo(head, settings=ultralytics(), size=(-1, -1)))
    detector = tfl.Detector(net)
    frames = [detector.frame(blank(*size)) for size in ((192, 96), (96, 160))]
    for frame, outputs in [(frame, net.predict(frame)) for frame in frames]:
        np.testing.assert_allclose(detector.decode(outputs, frame).boxes, CORNERS * 100, atol=0.01)


@pytest.mark.parametrize(
    ("told", "options", "padding", "white"),
    [
        ({}, {}, 114 / 255, 1),
        ({"fill": 0}, {}, 0, 1),
        ({"fit": "stretch"}, {}, 1, 1),
        ({}, {"mean": 0, "std": 1}, 114, 255),
        ({"mean": 114, "std": 1}, {"mean": 0, "std": 1}, 0, 141),
    ],
)
def test_what_a_frame_was_not_told_follows_the_custom(told, options, padding, white):
    net = tfl.Interpreter(yolo(v8_head()))
    tfl.Detector(net, **options).detect(tfl.Frame(blank(80, 40, 255), **told))
    column = net.inputs[0].read()[0, :, 0, 0]
    np.testing.assert_allclose(column, np.repeat([padding, white, white, padding], 16), atol=1e-5)


@every_head
def test_one_class(kind):
    model = yolo(head_of(kind, [CAT], classes=1), settings=ultralytics(["cat"]))
    detector = tfl.Detector(model)
    found = detector.detect(blank(100, 100))
    assert (detector.head, found.labels) == (kind, ["cat"])
    np.testing.assert_allclose(found.boxes, CORNERS[:1] * 100, atol=0.01)


@pytest.mark.parametrize("classes", [1, 80])
def test_v5_with_the_columns_of_another_head(classes):
    """Six are also a detection's, and 85 are also as many cells as a 64 by 64 input can have."""
    assert tfl.Detector(yolo(v5_head([CAT], classes))).head == "YOLOv5"


def picking(head, size, settings=None):
    """An end-to-end model, which takes the best of its anchors."""
    model = ModelBuilder()
    g = model.main
    image_input(g, size)
    scores = g.constant(np.zeros((1, anchor_count(*size)), "float32"))
    best = [g.tensor(dtype=dtype, shape=[1, 1]) for dtype in ("float32", "int32")]
    g.op("TOPK_V2", [scores, g.constant(1)], best)
    fixed_output(g, "head0", head)
    return packed(model, settings)


def test_v10_with_no_metadata_is_known_by_its_graph():
    assert_finds_pets(tfl.Detector(picking(v10_head(), (64, 64))), "YOLOv10")


@pytest.mark.parametrize("names", [["cat"], ["cat", "dog"]])
@pytest.mark.parametrize("size", [(320, 192), (160, 128)])
def test_300_detections_are_not_taken_for_as_many_anchors(names, size):
    """With strides of 16 and 32, these inputs have 300 cells and 100."""
    head = v10_head([CAT], rows=300)
    for model in (
        yolo(head, settings=ultralytics(names, end2end=True), size=size),
        yolo(head, settings=ultralytics(names, args={"nms": True}), size=size),
        picking(head, size, ultralytics(names)),
        picking(head, size),
    ):
        detector = tfl.Detector(model)
        assert detector.head == "YOLOv10"
        np.testing.assert_allclose(detector.decode(head).boxes, CORNERS[:1], atol=1e-6)


@every_head
def test_no_detections(kind):
    found = detector_of(kind, ()).detect(blank())
    assert (found.boxes.shape, found.scores.shape, found.labels) == ((0, 4), (0,), [])
    assert not found and found.classes.dtype == np.intp


@every_head
@pytest.mark.parametrize("values", [2, 3])
@pytest.mark.parametrize("units", ["fractions", "pixels", "only keypoints in pixels"])
def test_pose(kind, values, units):
    size, frame_size, roi = (96, 64), (300, 400), (10, 20, 290, 350)
    scale = (1, 1, 1) if units == "fractions" else (*size, 1)
    points = np.array([POINTS / 2, POINTS])
    # The weaker one comes first, so that each must keep its own keypoints.
    objects = [(*DOG[:4], 0, 0.6), CAT]
    objects = in_pixels(objects, *size) if units == "pixels" else objects
    objects = [(*o, *(p * scale)[:, :values].flat) for o, p in zip(objects, points, strict=True)]
    settings = ultralytics(["person"], "pose", kpt_shape=[2, values])
    model = yolo(head_of(kind, objects, 1, size, 2 * values), settings=settings, size=size)
    found = tfl.Detector(model).detect(tfl.Frame(blank(*frame_size), roi=roi))
    where = size, frame_size, "letterbox", roi
    np.testing.assert_allclose(found.boxes, reference.boxes_in_frame(CORNERS, *where), atol=0.01)
    expected = reference.points_in_frame(points[::-1, :, :2], *where)
    np.testing.assert_allclose(found.keypoints[..., :2], expected, atol=0.01)
    assert np.allclose(found.keypoints[..., 2], points[::-1, :, 2] if values == 3 else 1)


@every_head
def test_an_infinite_keypoint_moves_no_other(kind):
    head = head_of(kind, [(*CAT, np.inf, 0.5, 0.25, 0.75)], 1, extra=4)
    model = yolo(head, settings=ultralytics(["person"], "pose", kpt_shape=[2, 2]))
    assert tfl.Detector(model).detect(blank()).keypoints[0, 1].tolist() == [16, 48, 1]


@every_head
def test_a_quantized_pose(kind):
    head = head_of(kind, [(*CAT, *POINTS.flat)], 1, extra=6)
    model = yolo(head, settings=ultralytics(["person"], "pose", kpt_shape=[2, 3]), dtype="int8")
    detector = tfl.Detector(model)
    assert np.allclose(detector.detect(blank()).keypoints, [POINTS * (64, 64, 1)], atol=0.2)
    detector.threshold = 0.99
    assert detector.detect(blank()).keypoints.shape == (0, 2, 3)


@every_head
@pytest.mark.parametrize("prototypes", [(1, 16, 16, 8), (1, 8, 16, 16)])
@pytest.mark.parametrize("step", [1, -1])
def test_a_head_that_segments_gives_boxes(kind, prototypes, step):
    head = head_of(kind, [(*each, *[0.95] * 8) for each in (CAT, DOG)], extra=8)
    outputs = [head, np.zeros(prototypes)][::step]
    assert_finds_pets(tfl.Detector(yolo(*outputs, settings=ultralytics(task="segment"))), kind)
    if kind != "YOLOv10":
        assert_finds_pets(tfl.Detector(yolo(*outputs)), kind)


@every_head
def test_ties_keep_their_order(kind):
    objects = [(x, 0.5, 0.1, 0.1, at % 3, 0.25) for at, x in enumerate((0.8, 0.2, 0.6, 0.4))]
    found = detector_of(kind, objects).detect(blank(100, 100))
    assert found.boxes[:, 0].round().tolist() == [75, 15, 55, 35]


@pytest.mark.parametrize("kind", ["YOLOv8", "YOLOv10"])
@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16"])
def test_a_score_at_the_threshold_counts(kind, dtype):
    detector = tfl.Detector(yolo(head_of(kind), settings=ultralytics(), dtype=dtype))
    weaker = detector.detect(blank()).scores[1]
    detector.threshold = weaker
    assert detector.detect(blank()).labels == ["cat", "dog"]
    detector.threshold = np.nextafter(weaker, np.float32(1))
    assert detector.detect(blank()).labels == ["cat"]


@every_head
@pytest.mark.filterwarnings("error")
def test_what_is_not_finite_is_left_out(kind):
    odd = [(*CAT[:5], np.nan), (np.nan, *CAT[1:]), (np.inf, *CAT[1:]), (0.5, 0.5, np.inf, *CAT[3:])]
    assert_finds_pets(detector_of(kind, [*odd, CAT, DOG]), kind)


@every_head
def test_classes_and_max_detections(kind):
    detector = detector_of(kind, [CAT, DOG, (0.5, 0.9, 0.1, 0.1, 2, 0.3)])
    for classes, most, expected in [
        (None, 2, ["cat", "dog"]),
        ("dog", 300, ["dog"]),
        (0, 300, ["cat"]),
        (["bird", 1], 1, ["dog"]),
        (np.array([2, 0]), 10**12, ["cat", "bird"]),
        (iter(["bird"]), 300, ["bird"]),
        ([], 300, []),
    ]:
        detector.classes, detector.max_detections = classes, most
        assert detector.detect(blank()).labels == expected


@every_head
def test_suppression_is_by_class_and_only_of_raw_heads(kind):
    # The second covers exactly half of the first.
    objects = [
        (0.5, 0.5, 0.5, 0.5, 0, 0.9),
        (0.5, 0.5, 0.25, 0.5, 0, 0.8),
        (0.5,) * 4 + (1, 0.7),
    ]
    detector = detector_of(kind, objects, iou=0.5)
    assert detector.detect(blank()).labels == ["cat", "cat", "dog"]
    detector.iou = 0.49
    assert detector.detect(blank()).labels == ["cat"] * (1 + (kind == "YOLOv10")) + ["dog"]


def pose_with_no_metadata():
    model = ModelBuilder()
    g = model.main
    image_input(g)
    parts = [g.constant(np.zeros((1, rows, anchor_count()), "float32")) for rows in (4, 1, 51)]
    g.op("CONCATENATION", parts, [g.output("head0", shape=[1, 56, anchor_count()])], axis=1)
    return model.build()


REFUSED = {
    "obb": (lambda: yolo(v8_head(extra=1), settings=ultralytics(task="obb")), "rotated"),
    "RT-DETR": (
        lambda: yolo(np.zeros((1, 300, 6)), settings=ultralytics("ab", description="RT-DETR-l")),
        "RT-DETR",
    ),
    "YOLOX": (lambda: yolo(np.zeros((1, anchor_count(96, 96), 85)), size=(96, 96)), "neither"),
    "six columns": (lambda: yolo(v10_head()), "neither"),
    "other anchors": (lambda: yolo(v8_head()[..., 1:]), "neither"),
    "bare pose": (pose_with_no_metadata, "keypoints"),
    "no kpt_shape": (lambda: yolo(v8_head(), settings=ultralytics(task="pose")), "kpt_shape"),
    "other classes": (lambda: yolo(v8_head(), settings=ultralytics("ab")), "the 2 classes"),
    "int8 in pixels": (lambda: yolo(v8_head(), dtype="int8", storage=(2.5, -128)), "steps of 2.5"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_cause_and_the_outputs(name):
    build, cause = REFUSED[name]
    with pytest.raises(tfl.ModelError, match=rf"{cause}.* outputs are 'head0' \w+\[1, "):
        tfl.Detector(build())
    assert Analyzer(build()).head is None


@every_head
def test_logits_are_refused(kind):
    with pytest.raises(tfl.ModelError, match="has a score of 4"):
        detector_of(kind, [(*CAT[:5], 4)]).detect(blank())


@pytest.mark.parametrize("column", [0.5, -1, len(PETS)])
def test_a_sixth_column_that_is_no_class_is_refused(column):
    with pytest.raises(tfl.ModelError, match="sixth column"):
        detector_of("YOLOv10", [(*CAT[:4], column, 0.9)]).detect(blank())


@every_head
@pytest.mark.parametrize("side", [96, 224])
def test_8_bits_in_pixels_are_refused_for_a_small_input_too(kind, side):
    head, storage = head_of(kind, size=(side, side)), (side / 255, -128)
    model = yolo(head, settings=ultralytics(), size=(side, side), dtype="int8", storage=storage)
    with pytest.raises(tfl.ModelError, match="nothing of the scores"):
        tfl.Detector(model)


def test_8_bits_may_hold_the_numbers_of_80_classes():
    head, settings = v10_head([(*CAT[:4], 79, 0.9)]), ultralytics(map(str, range(80)))
    model = yolo(head, settings=settings, dtype="int8", storage=(79 / 255, -128))
    assert tfl.Detector(model).detect(blank()).labels == ["79"]


@pytest.mark.parametrize("kind", ["YOLOv8", "YOLOv5"])
@pytest.mark.parametrize(("dtype", "storage"), [("float32", None), ("int8", (1 / 16, 20))])
def test_logits_are_refused_when_none_is_high(kind, dtype, storage):
    head = head_of(kind)
    head[head == 0] = -8
    model = yolo(head, settings=ultralytics(), dtype=dtype, storage=storage)
    with pytest.raises(tfl.ModelError, match="has a score of -8"):
        tfl.Detector(model).detect(blank())


def test_v10_with_no_metadata_counts_its_classes_in_the_graph():
    model = ModelBuilder()
    g = model.main
    image_input(g)
    scores, best = g.constant(np.zeros((1, 84, 3), "float32")), g.tensor(shape=[1, 84])
    g.op("REDUCE_MAX", [scores, g.constant([2])], [best])
    picked = [g.tensor(dtype=dtype, shape=[1, 1]) for dtype in ("float32", "int32")]
    g.op("TOPK_V2", [best, g.constant(1)], picked)
    fixed_output(g, "head0", v10_head())
    assert tfl.Detector(model.build(), labels=PETS).detect(blank()).labels == ["cat", "dog"]
    with pytest.raises(tfl.LabelError, match="4 labels, and the model detects 3"):
        tfl.Detector(model.build(), labels=["cow", *PETS])


def test_labels_that_cannot_be_counted_get_a_note_and_must_cover_the_classes():
    model = picking(v10_head(), (64, 64))
    assert "unchecked" in tfl.Detector(model, labels=PETS).notes[0]
    with pytest.raises(tfl.ModelError, match="not one of the 1 classes"):
        tfl.Detector(model, labels=["cat"]).detect(blank())


@every_head
def test_a_head_of_nan_is_not_taken_for_an_empty_picture(kind):
    detector = tfl.Detector(yolo(HEADS[kind]() * np.nan, settings=ultralytics()))
    with pytest.raises(tfl.ModelError, match="its scores are NaN"):
        detector.detect(blank())


def test_decode_does_not_guess_how_a_frame_was_fitted():
    detector, head = tfl.Detector(yolo(v8_head())), v8_head()
    own = tfl.Frame(blank(200, 100))
    with pytest.raises(ValueError, match="letterboxed"):
        detector.decode(head, own)
    assert np.allclose(detector.decode(head, detector.frame(own)).boxes[0], [30, 10, 70, 90])
    stretched = tfl.Frame(blank(200, 100), fit="stretch")
    assert np.allclose(detector.decode(head, stretched).boxes[0], [30, 30, 70, 70])


def test_a_mirror_gives_coco_s_keypoints_their_sides_back():
    points = np.stack([np.arange(17) / 20, np.full(17, 0.5), np.ones(17)], axis=1)
    head = v8_head([(*CAT, *points.ravel())], classes=1, extra=51)
    detector = tfl.Detector(yolo(head, settings=ultralytics(["person"], "pose", kpt_shape=[17, 3])))
    (found,) = detector.detect(tfl.Frame(blank(100, 100), mirror=True)).keypoints
    # The nose, and then each left one where the model saw the right one.
    assert np.allclose(found[[0, 1, 2, 15, 16], 0], [100, 90, 95, 20, 25])


@pytest.mark.parametrize("given", [b"\xff\xd8\xff", ["a.jpg", "b.jpg"]])
def test_a_file_s_bytes_and_lists_of_pictures_get_advice(given):
    with pytest.raises(TypeError, match=r"io\.BytesIO"):
        tfl.Detector(yolo(v8_head())).detect(given)
