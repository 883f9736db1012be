"""Real models on frames, and the example that finds people."""

import re

import numpy as np
import pytest
from PIL import Image
from support.processes import ROOT, python

import tflite_cy as tfl

MACAW = 89


@pytest.mark.parametrize(
    ("name", "scaling"),
    [
        ("mobilenet_v2_1.0_224_quant", {}),
        ("mobilenet_v1_0.25_224_float", {"mean": 127.5, "std": 127.5}),
    ],
)
def test_a_bgr_frame_of_a_parrot_is_a_macaw(shared, real_model, name, scaling):
    bgr = np.asarray(Image.open(shared / "inputs" / "parrot.jpg"))[..., ::-1].copy()
    net = tfl.Interpreter(real_model(name))
    scores = net.predict(tfl.Frame(bgr, order="bgr", fit="crop", filter="area", **scaling))
    assert scores.argmax() == MACAW and scores.max() > 0.8


def test_the_example_finds_a_person_in_the_photos_own_pixels(shared, real_model, tmp_path):
    portrait = Image.fromarray(np.load(shared / "inputs" / "grace_hopper_224.npy").squeeze())
    photo = Image.new("RGB", (960, 540), "grey")
    photo.paste(portrait.resize((448, 524)), (420, 16))
    photo.save(tmp_path / "photo.png")
    pose = shared / "speed" / "movenet_single_pose_lightning_ptq.tflite"
    models = real_model("coco_ssd_mobilenet_v1_quant"), pose, real_model("selfie_segmentation")

    done = python(ROOT / "examples" / "people.py", *models, "photo.png", "out.png", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    found = {
        name: np.array(numbers.split(), int)
        for name, numbers in re.findall(r"([a-z][a-z ]+) ([\d ]+)", done.stdout.splitlines()[0])
    }
    assert abs(found["person"] - [432, 38, 868, 540]).max() < 35
    # Where these are in the photo, model-labelled.
    for name, place in {
        "nose": (651, 222),
        "left eye": (686, 182),
        "right eye": (616, 184),
    }.items():
        assert abs(found[name] - place).max() < 15, name
    result = np.asarray(Image.open(tmp_path / "out.png"))
    is_kept = (result == np.asarray(photo)).all(axis=2)
    assert is_kept[420:520, 560:760].mean() < 0.05 and is_kept[100:, :400].mean() > 0.95
