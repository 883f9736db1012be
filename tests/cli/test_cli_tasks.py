"""The command gives what `Detector` and `Classifier` give."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms
from support import detectors as built
from support.command_line import read_table, write

import tflite_cy as tfl

PIXELS = np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)
GREY = 100


def top(cli, *words):
    (result,) = cli.json("run", *words)["results"]
    return next(output["top"] for output in result["outputs"] if output["top"] is not None)


def photo(width=200, height=100, **options):
    Image.new("RGB", (width, height), (GREY,) * 3).save("in.png", **options)
    return "in.png"


def yolo(*arguments, **options):
    return write("yolo.tflite", built.yolo(*arguments, **options))


def saved(image, name, orientation=None):
    exif = Image.Exif()
    exif[0x0112] = orientation or 1
    image.save(name, **({"exif": exif} if orientation else {}))
    return name


FILES = {
    **{
        f"EXIF {tag}": lambda tag=tag: saved(Image.fromarray(PIXELS), "in.jpg", tag)
        for tag in range(1, 9)
    },
    "transparent": lambda: saved(Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])), "in.png"),
    "grey": lambda: saved(Image.fromarray(PIXELS[..., 0]), "in.png"),
    "CMYK": lambda: saved(Image.fromarray(PIXELS).convert("CMYK"), "in.jpg"),
    "16 bits": lambda: saved(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), "in.png"),
}


def pixel_classifier():
    """Each value of its input is a class, so that any pixel out of place changes a score."""
    model = built.ModelBuilder()
    g = model.main
    operands = [built.image_input(g, (5, 4), "uint8"), g.constant([1, 60])]
    g.op("RESHAPE", operands, [g.output("scores", "uint8", [1, 60], scale=1 / 255)])
    return write("pixels.tflite", model.build())


@pytest.mark.parametrize("kind", FILES)
def test_the_library_and_the_command_give_the_same_scores(cli, kind):
    model, name = pixel_classifier(), FILES[kind]()
    listed = [
        (each["index"], np.float32(each["score"])) for each in top(cli, model, name, "--top", 60)
    ]
    assert len({score for _, score in listed}) > 5
    with tfl.Classifier(model) as classifier, Image.open(name) as image:
        for picture in name, image, tfl.Frame.open(name):
            best = classifier.classify(picture, top=60)
            assert list(zip(best.classes, best.scores, strict=True)) == listed


def test_a_yolo_s_boxes_are_fractions_of_the_photo(cli):
    words = yolo(built.v8_head(), settings=built.ultralytics()), photo()
    cat, dog = top(cli, *words)
    # The photo fills the middle half of the input's height.
    assert cat == {
        "index": 0,
        "label": "cat",
        "score": 0.9,
        "box": pytest.approx([0.1, 0.15, 0.9, 0.35]),
    }
    assert (dog["label"], dog["box"]) == ("dog", pytest.approx([0.1, 0.5, 0.5, 0.9]))
    assert cli.ok("run", *words).out.splitlines()[2].split()[:2] == ["dog", "0.600"]


def test_a_yolo_with_no_metadata_needs_no_flags(cli):
    result = cli.ok("run", yolo(built.v5_head()), photo())
    assert result.err == "" and result.out.splitlines()[1].split()[:3] == ["class", "0", "0.900"]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ((), 7),
        (("--threshold", 0.1), 8),
        (("--threshold", 0.75), 2),
        (("--top", 3), 3),
        (("--threshold", 1), 0),
    ],
)
def test_the_threshold_decides_what_is_listed_saved_and_drawn(cli, flags, count):
    objects = [(at / 10, 0.5, 0.05, 0.2, 0, 1 - at / 10) for at in range(1, 9)]
    words = yolo(built.v8_head(objects)), photo(), *flags
    assert len(top(cli, *words)) == count
    cli.ok("run", *words, "-o", "out.csv")
    assert len([row for row in read_table()[1:] if row[3]]) == count
    assert f"out.png  {count} detections" in cli.ok("run", *words, "-o", "out.png").out


def test_the_threshold_of_the_detection_op_and_of_classes(cli):
    words = write("ssd.tflite", built.ssd()), photo()
    assert [each["score"] for each in top(cli, *words, "--threshold", 0.96)] == [0.99]
    assert "3 detections" in cli.ok("run", *words, "--threshold", 0.3, "-o", "out.png").out
    words = write("scores.tflite", built.fixed_scores([0.2, 0.7, 0.1])), photo(), "--top", 3
    assert [each["index"] for each in top(cli, *words, "--threshold", 0.2)] == [1, 0]
    cli.ok("run", *words, "--threshold", 0.9, "-o", "out.csv")
    assert read_table() == [["file", "label", "index", "score"], ["in.png", "", "", ""]]
    assert "nothing to act on" in cli.ok("run", *words[:2], "--threshold", 0.5).err
    assert "from 0 to 1" in cli.fails("run", *words, "--threshold", 50, status=2)


def test_keypoints_are_listed_saved_and_drawn(cli):
    head = built.v8_head(
        [(0.5, 0.5, 0.9, 0.45, 0, 0.9, 0.25, 0.6, 0.9, 0.75, 0.6, 0.1)], 1, extra=6
    )
    words = yolo(head, settings=built.ultralytics(["person"], "pose", kpt_shape=[2, 3])), photo()
    points = [0.25, 0.7, 0.9, 0.75, 0.7, 0.1]
    assert np.ravel(top(cli, *words)[0]["keypoints"]) == pytest.approx(points)
    cli.ok("run", *words, "-o", "out.csv")
    header, row = read_table()
    assert header[8:11] == ["x[0]", "y[0]", "visibility[0]"] and row[8:] == pytest.approx(points)
    cli.ok("run", *words, "-o", "out.png")
    with Image.open("out.png") as image:
        assert image.getpixel((50, 70)) != (GREY,) * 3 == image.getpixel((150, 70))


def test_a_drawing_keeps_the_photo_s_colour_profile(cli):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    cli.ok("run", yolo(built.v8_head()), photo(icc_profile=profile), "-o", "out.png")
    with Image.open("out.png") as image:
        assert image.info["icc_profile"] == profile


def test_each_box_of_the_op_is_listed_once_in_any_order_of_outputs(cli):
    model = built.ssd((2, 0, 3, 1), max_classes_per_detection=2, nms_score_threshold=0.92)
    found = top(cli, write("ssd.tflite", model), photo())
    assert [(each["index"], each["score"]) for each in found] == [(0, 0.99), (2, 0.95)]
    boxes = [each["box"] for each in found]
    assert np.allclose(boxes, built.SSD_BOXES[:2, [1, 0, 3, 2]])


def test_one_sigmoid_takes_two_labels(cli):
    model = write("one.tflite", built.fixed_scores(("LOGISTIC", [2.0])))
    result = cli.ok("run", model, photo(), "--labels", write("l.txt", b"no\nyes\n"))
    lines = [line.split()[:2] for line in result.out.splitlines()[1:]]
    assert lines == [["yes", "0.881"], ["no", "0.119"]]


@pytest.mark.parametrize(
    ("head", "settings", "cause"),
    [
        (built.v8_head(extra=1), built.ultralytics(task="obb"), "rotated"),
        (built.v8_head() * 9 - 5, None, "it has a score of"),
    ],
)
def test_a_head_that_is_not_read_is_summarized_with_the_reason(cli, head, settings, cause):
    words = yolo(head, settings=settings), photo(), "--std", 255
    result = cli.ok("run", *words)
    assert cause in result.err and "max " in result.out
    assert (cli.saved(*words) == head).all()
    cli("run", *words, "-o", "out.png")
    assert not Path("out.png").exists()


def test_a_picture_goes_with_each_row_of_a_stack(cli):
    model = built.ModelBuilder()
    g = model.main
    operands = [g.input("image", shape=[1, 2, 2, 3]), g.input("offset", shape=[1])]
    g.op("ADD", operands, [g.output("sum", shape=[1, 2, 2, 3])])
    offsets = write("offsets.npy", np.float32([[1], [2]]))
    rows = cli.saved(write("add.tflite", model.build()), photo(), offsets, "--std", 10)
    assert rows.shape == (2, 2, 2, 3) and rows.mean(axis=(1, 2, 3)).tolist() == [11, 12]


def test_yolov8_finds_the_four_cats(cli, shared):
    found = top(cli, shared / "vision/yolov8n_int8.tflite", shared / "inputs/cats_and_dogs.jpg")
    assert [each["label"] for each in found] == ["cat"] * 4
    boxes = np.array([each["box"] for each in found])[:, [1, 0, 3, 2]] * [1200, 600, 1200, 600]
    near = [(619, 155, 909, 595), (877, 403, 1083, 600), (82, 396, 443, 588), (408, 220, 642, 595)]
    assert abs(boxes - near).max() < 12


def test_corrupt_metadata_stops_no_picture(cli):
    model = built.ModelBuilder()
    g = model.main
    g.op("SOFTMAX", [g.constant([[0.0, 9.0]])], [g.output("scores", shape=[1, 2])])
    built.image_input(g, (8, 8), "uint8")
    model.metadata("TFLITE_METADATA", b"not a flatbuffer")
    words = write("corrupt.tflite", model.build()), photo()
    assert top(cli, *words)[0]["index"] == 1
    assert "ignoring the metadata" in cli.ok("bench", *words, "--seconds", 0.01).err
    classifier = tfl.Classifier(words[0])
    assert classifier.classify(words[1]).classes[0] == 1 and "ignoring" in classifier.notes[0]


def test_a_yolo_s_arrays_are_scaled_as_its_pictures_are(cli):
    model = yolo(built.v8_head())
    assert len(top(cli, model, write("x.npy", built.blank(level=200)))) == 2
    unscaled = write("x.npy", built.blank(level=200).astype(np.float32))
    assert "give --mean 0 --std 255" in cli.fails("run", model, unscaled)


def test_the_limit_on_detections_is_pointed_out(cli):
    objects = [(at / 400, 0.5, 0.001, 0.1, 0, 0.9) for at in range(320)]
    words = yolo(built.v8_head(objects, size=(128, 128)), size=(128, 128)), photo()
    assert "best 300" in cli.ok("run", *words).err
    assert len(top(cli, *words, "--top", 1000)) == 320


def test_heic_is_named(cli):
    name = write("IMG_1.HEIC", b"\0\0\0\x18ftypheic" + bytes(20))
    assert "HEIC pictures are not read" in cli.fails("run", yolo(built.v8_head()), name)
