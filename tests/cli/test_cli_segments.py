import numpy as np
import pytest
from support import model_builder as mb
from support.command_line import echo, image_model, write

# Channel 2 is the largest in three rows of four, and channel 0 in the other.
THREE = np.float32([[[9, 0, 0]] * 8] * 2 + [[[0, 0, 9]] * 8] * 6)
RAMP = np.linspace(-3, 3, 64, dtype=np.float32).reshape(8, 8, 1)
SHARP = np.where(THREE[..., :1], 9, -9).astype(np.float32)


def shares(cli, model, values, *flags):
    (result,) = cli.json("run", model, write("x.npy", values), *flags)["results"]
    (output,) = result["outputs"]
    assert output["top"] is None and output["min"] is not None
    return output["shares"] and [tuple(entry.values()) for entry in output["shares"]]


@pytest.mark.parametrize("op", ["ARG_MAX", "SOFTMAX"])
def test_each_class_s_share(cli, op):
    model = image_model(op, 3)
    assert shares(cli, model, THREE) == [(2, None, 0.75), (0, None, 0.25)]
    out = cli.ok("run", model, "x.npy", "--labels", write("l.txt", b"sky\nsea\nsand")).out
    assert [line.split()[:2] for line in out.splitlines()[1:]] == [
        ["sand", "75.0%"],
        ["sky", "25.0%"],
    ]
    assert "scores 3 classes" in cli.fails("run", model, "x.npy", "--labels", write("l.txt", b"a"))


def test_a_stack_has_a_line_for_each_sample(cli):
    stack = write("x.npy", np.stack([THREE, THREE[..., ::-1]]))
    assert cli.ok("run", image_model("ARG_MAX", 3), stack).out.splitlines()[1:] == [
        "  0  class 2  75.0%  |  class 0  25.0%",
        "  1  class 0  75.0%  |  class 2  25.0%",
    ]


@pytest.mark.parametrize("channels_first", [False, True])
def test_logits_need_labels(cli, channels_first):
    values = THREE.transpose(2, 0, 1) if channels_first else THREE
    assert shares(cli, echo((1, *values.shape)), values, "--top", 2) is None
    labelled = echo((1, *values.shape), labels="abc")
    assert shares(cli, labelled, values) == [(2, "c", 0.75), (0, "a", 0.25)]


def test_a_sigmoid_is_a_mask_only_with_a_reason(cli):
    model = image_model("LOGISTIC", 1)
    assert shares(cli, model, SHARP) == [(0, "background", 0.75), (1, "foreground", 0.25)]
    blob = 3 - 2 * np.hypot(*np.mgrid[-4:4, -4:4], dtype=np.float32)[..., None]
    assert shares(cli, model, blob) is None and shares(cli, model, RAMP) is None
    assert shares(cli, model, RAMP, "--labels", write("l.txt", b"cat"))[1] == (1, "cat", 0.5)
    assert shares(cli, image_model("LOGISTIC", 1, "Hair segmenter"), RAMP)[1][2] == 0.5


def test_two_logits_must_mirror_each_other(cli):
    def model(weights):
        builder = mb.ModelBuilder()
        g = builder.main
        x, y = g.input(shape=[1, 8, 8, 1]), g.output(shape=[1, 8, 8, 2])
        g.op("MUL", [x, g.constant(weights)], [y])
        return write("two.tflite", builder.build())

    assert shares(cli, model([-1.0, 1.0]), SHARP) == [(0, None, 0.75), (1, None, 0.25)]
    assert shares(cli, model([0.2, 1.0]), SHARP) is None


@pytest.mark.parametrize(
    ("op", "values"), [("LOGISTIC", THREE), ("TANH", THREE), ("RELU", SHARP), ("SOFTMAX", SHARP)]
)
def test_heat_maps_pictures_and_depths_are_no_classes(cli, op, values):
    model = image_model(op, values.shape[-1], "Trained beside a segmenter")
    assert shares(cli, model, values) is None
    assert "max " in cli.ok("run", model, "x.npy").out


def test_nan_has_no_class(cli):
    x = write("x.npy", THREE * np.nan)
    assert "max nan" in cli.ok("run", echo((1, 8, 8, 3), labels="abc"), x).out


@pytest.mark.parametrize(
    ("name", "flags", "person"),
    [
        ("speed/deeplabv3_mnv2_dm05_pascal_quant", (), 15),
        ("models/selfie_segmentation", ("--mean", 0, "--std", 255), 1),
        ("models/portrait_mnv3_uint8", (), 1),
    ],
)
def test_real_segmenters_find_a_person(cli, shared, name, flags, person):
    from PIL import Image

    Image.fromarray(np.load(shared / "inputs/grace_hopper_224.npy").squeeze()).save("in.png")
    (result,) = cli.json("run", shared / f"{name}.tflite", "in.png", *flags)["results"]
    found = {entry["index"]: entry["share"] for entry in result["outputs"][0]["shares"]}
    assert 0.45 < found[person] < 0.7 and sum(found.values()) == pytest.approx(1)
