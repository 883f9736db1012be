import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFont
from support.command_line import box_model, echo, image_model, write

GREY = 100
BOX = [0.5, 0.25, 0.75, 0.75]


def photo(width=400, height=200, **options):
    Image.new("RGB", (width, height), (GREY,) * 3).save("in.png", **options)
    return "in.png"


def drawn(cli, *words):
    cli.ok("run", *words, "-o", "out.png")
    with Image.open("out.png") as image:
        assert not image.getexif()
        return np.asarray(image)


def extent(where):
    """Give top, left, bottom and right."""
    rows, columns = np.nonzero(where)
    return rows.min(), columns.min(), rows.max(), columns.max()


def ink(pixels):
    return (pixels < 70).all(axis=2)


def test_a_box_lies_on_the_upright_photo(cli):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = drawn(cli, box_model([BOX], [0.9]), photo(200, 400, exif=exif))
    changed = (pixels != GREY).any(axis=2)
    assert pixels.shape == (200, 400, 3)
    assert extent(changed[100:]) == (0, 100, 50, 300) and not changed[105:145, 105:295].any()
    assert ink(pixels[:100]).any()


@pytest.fixture(params=["this font", "without FreeType"])
def font(request, monkeypatch):
    if request.param != "this font":

        def refuse(*arguments, **options):
            raise ImportError("The _imagingft C module is not installed")

        monkeypatch.setattr(ImageFont, "truetype", refuse)


@pytest.mark.parametrize("size", [(120, 90), (3000, 2000)])
@pytest.mark.parametrize("label", ["cat", "very long " * 30, "猫"])
def test_a_label_is_readable_and_inside(cli, font, size, label):
    model = box_model([[-0.5, 0.95, 1.5, 1.5]], [0.9])
    pixels = drawn(cli, model, photo(*size), "--labels", write("l.txt", label.encode()))
    top, left, bottom, right = extent(ink(pixels))
    assert min(top, left) > 0 and right < size[0] - 1
    assert bottom - top >= max(5, size[1] / 60)


def test_labels_make_way_for_each_other(cli):
    one = ink(drawn(cli, box_model([BOX], [0.9]), photo())).sum()
    two = ink(drawn(cli, box_model([BOX, [0.5, 0.25, 0.9, 0.9]], [0.9, 0.8]), photo())).sum()
    assert two > 1.7 * one


def test_weak_detections_are_drawn_only_on_request(cli):
    words = box_model([BOX], [0.3]), photo()
    assert (drawn(cli, *words) == GREY).all()
    assert "--top K draws" in cli.ok("run", *words, "-o", "out.png").err
    assert (drawn(cli, *words, "--top", 1) != GREY).any()


def test_a_mask_tints_all_but_the_background_and_has_a_legend(cli):
    before = np.full((200, 400, 3), (120, 100, 100), np.uint8)
    before[:, :100], before[:, 100:200] = (100, 120, 100), (100, 100, 120)
    Image.fromarray(before).save("in.png")
    pixels = drawn(cli, image_model("ARG_MAX", 3), "in.png", "--std", 1)
    changed = (pixels != before).any(axis=2)
    assert changed[:, :200].all() and not changed[100:, 200:].any()
    assert abs(pixels[0, 0].astype(int) - pixels[0, 150]).max() > 50
    assert extent(ink(pixels))[1] > 200


@pytest.mark.parametrize("size", [(1, 1), (9, 300), (300, 9)])
def test_a_tiny_photo_keeps_its_size(cli, size):
    for words in [box_model([BOX], [0.9])], [image_model("ARG_MAX", 3), "--std", 1]:
        assert drawn(cli, *words, photo(*size)).shape[1::-1] == size


def test_what_cannot_be_drawn(cli):
    model, name, out = box_model([BOX], [0.9]), photo(), ("-o", "out.png")
    before = Path(name).read_bytes()
    array = write("x.npy", np.zeros((8, 8, 3), np.uint8))
    assert "overwrite an input" in cli.fails("run", model, name, "-o", name, status=2)
    assert "there are 2 inputs" in cli.fails("run", model, name, name, *out, status=2)
    assert "x.npy is not one" in cli.fails("run", model, array, *out, status=2)
    assert "absent.png: No such file" in cli.fails("run", model, "absent.png", *out)
    assert "not known to be" in cli.fails("run", echo((1, 8, 8, 3)), name, *out, status=2)
    assert "grey or an RGB" in cli.fails("run", image_model("ARG_MAX", 4), name, *out, status=2)
    depth = image_model("LOGISTIC", 1), name, "--std", 255
    assert "does not look like a mask" in cli.fails("run", *depth, *out)
    assert Path(name).read_bytes() == before and not os.path.exists("out.png")
