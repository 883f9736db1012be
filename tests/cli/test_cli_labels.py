import numpy as np
import pytest
from support import model_builder as mb
from support.command_line import echo, write

SCORES = np.array([0.1, 0.7, 0.2], np.float32)


def top(cli, *words):
    (result,) = cli.json("run", *words)["results"]
    return next((output["top"] for output in result["outputs"] if output["top"]), None)


def label_file(*lines):
    return "--labels", write("l.txt", "\n".join(lines).encode())


def declaring(builder, lines):
    described = [mb.tensor_metadata(files={"names.txt": 2})]
    builder.metadata("TFLITE_METADATA", mb.support_metadata(outputs=described))
    return write("declaring.tflite", builder.build(files={"names.txt": "\n".join(lines)}))


@pytest.mark.parametrize(
    "text",
    [
        b"cat\ndog\ncow\n",
        b"\xef\xbb\xbfcat\r\ndog\r\ncow\r\n",
        b"0 cat\n1 dog\n2 cow",
        b"1 cat\n2 dog\n3 cow",
        b"\ncat\n\ndog\n\ncow",
        b"1: cat\n2: dog\n3: cow",
        b"Animals\nid,name\n0,cat\n1,dog\n2,cow",
        b"id;name\n2;cow\n0;cat\n1;dog",
    ],
)
def test_label_files(cli, text):
    words = echo((1, 3), labels="xyz"), write("x.npy", SCORES), "--labels", write("l.txt", text)
    assert top(cli, *words, "--top", 2) == [
        {"index": 1, "label": "dog", "score": 0.7},
        {"index": 2, "label": "cow", "score": 0.2},
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b"a\nb", "background"), (b"t\na\nb\nc", "header"), (b"", "no labels"), (b"\xe9", "UTF-8")],
)
def test_labels_that_do_not_fit(cli, text, cause):
    words = echo((1, 3)), write("x.npy", SCORES), "--labels", write("l.txt", text)
    assert cause in cli.fails("run", *words)


def test_each_output_has_its_own_labels(cli):
    builder = mb.ModelBuilder()
    g = builder.main
    x = g.input("x", shape=[3])
    for op in ("ABS", "NEG"):
        g.op(op, [x], [g.output(op, shape=[3])])
    files = {"one.txt": "a\nb\nc", "two.txt": "d\ne\nf"}
    described = [mb.tensor_metadata(files={name: 2}) for name in files]
    builder.metadata("TFLITE_METADATA", mb.support_metadata(outputs=described))
    (result,) = cli.json(
        "run", write("two.tflite", builder.build(files=files)), write("x.npy", SCORES)
    )["results"]
    assert [output["top"][0]["label"] for output in result["outputs"]] == ["b", "d"]


@pytest.mark.parametrize(
    "lines",
    [
        ("1 rupee coin", "2 rupee coin", "5 rupee note"),
        ("1 bedroom flat", "2 bedroom house", "3 bedroom villa"),
        ("1 dollar", "2 euros", "5 yen"),
        ("0 calorie soda", "7 up", "100 plus"),
        ("3 point turn", "1 way street", "2 lane road"),
    ],
)
def test_names_keep_their_numbers_and_their_lines(cli, lines):
    best = top(cli, echo((1, 3)), write("x.npy", SCORES), *label_file(*lines))
    assert [entry["label"] for entry in best] == [lines[1], lines[2], lines[0]]


@pytest.mark.parametrize("lines", [("0 cat", "2 cow"), ("1 dog", "2 cow")])
def test_doubtful_numbers_are_an_index_if_only_that_fits(cli, lines):
    best = top(cli, echo((1, 3)), write("x.npy", SCORES), *label_file(*lines))
    assert (best[1]["index"], best[1]["label"]) == (2, "cow")


def test_declared_labels_are_never_shifted_to_fit(cli):
    builder = mb.ModelBuilder()
    builder.main.outputs.append(builder.main.input("x", shape=[3]))
    words = declaring(builder, ["", "a", "b", "c"]), write("x.npy", SCORES), "--top", 1
    assert top(cli, *words)[0]["label"] is None
    assert "ignoring the 4 packed labels" in cli.ok("run", *words).err


def detector():
    """It has three classes and a background, and finds class 1."""
    builder = mb.ModelBuilder()
    g = builder.main
    options = {"num_classes": 3, "max_detections": 1, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    options |= {f"{axis}_scale": 1.0 for axis in "yxhw"}
    operands = [g.input("boxes", shape=[1, 1, 4]), g.input("scores", shape=[1, 1, 4])]
    operands.append(g.constant([[0.5, 0.5, 1.0, 1.0]]))
    g.custom("TFLite_Detection_PostProcess", operands, [g.output() for _ in range(4)], options)
    np.savez("in.npz", boxes=np.zeros((1, 1, 4)), scores=[[[0, *SCORES]]])
    return builder


@pytest.mark.parametrize(
    "lines",
    [
        ("cat", "dog", "cow"),
        ("???", "cat", "dog", "cow"),
        ("1 cat", "2 dog", "3 cow"),
        ("2: dog", "3: cow"),
    ],
)
def test_a_detector_s_labels(cli, lines):
    name = write("detector.tflite", detector().build())
    assert top(cli, name, "in.npz", *label_file(*lines))[0]["label"] == "dog"


@pytest.mark.parametrize(
    ("lines", "advice"), [(("Animals", "cat", "dog", "cow"), "remove it"), (("dog", "cow"), "???")]
)
def test_a_detector_s_labels_are_counted(cli, lines, advice):
    name = write("detector.tflite", detector().build())
    error = cli.fails("run", name, "in.npz", *label_file(*lines))
    assert f"has {len(lines)} labels, and the model detects 3 classes" in error and advice in error
    packed = declaring(detector(), lines)
    assert top(cli, packed, "in.npz")[0]["label"] is None
    assert "packed labels: the model detects 3" in cli.ok("run", packed, "in.npz").err


def test_outputs_that_are_not_classes_are_not_called_so(cli):
    """As a hand's landmarks, whose one score for left or right has two labels."""
    builder = mb.ModelBuilder()
    g = builder.main
    g.outputs += [g.input("points", shape=[1, 63]), g.input("side", shape=[1, 1])]
    np.savez("in.npz", side=[1.0], points=np.ones(63))
    name = declaring(builder, ["Left", "Right"])
    assert cli.ok("run", name, "in.npz").err == ""
    error = cli.fails("run", name, "in.npz", *label_file("a", "b"))
    assert error.endswith("has 2 labels, and the model has no output of that many classes.")
