import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support.command_line import echo, write

import tflite_cy as tfl

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)
GREY = PIXELS[..., 0]
SHAPE = (1, 5, 6, 3)


def photo(pixels=PIXELS, name="photo.png", **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(name, **options)
    return name


def palette():
    image = Image.frombytes("P", (6, 5), bytes(range(30)))
    image.putpalette(PIXELS.tobytes())
    return photo(image)


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return photo(np.rot90(PIXELS), exif=exif)


@pytest.mark.parametrize(
    "make",
    [
        photo,
        palette,
        rotated,
        lambda: photo(name="PHOTO.BMP"),
        lambda: photo(name="no extension", format="png"),
        lambda: photo(Image.fromarray(PIXELS).convert("RGBA")),
        lambda: photo(Image.fromarray(PIXELS).convert("CMYK"), "print.tiff"),
    ],
)
def test_every_form_gives_the_clean_pixels(cli, make):
    assert_array_equal(cli.saved(echo(SHAPE, "uint8"), make()), PIXELS[None])


@pytest.mark.parametrize("pixels", [GREY, GREY.astype(np.uint16) * 257])
def test_grey_of_8_or_16_bits_fills_each_colour(cli, pixels):
    assert_array_equal(cli.saved(echo(SHAPE, "uint8"), photo(pixels))[0], np.dstack([GREY] * 3))


@pytest.mark.parametrize(("step", "white"), [(1, "255"), (257, "65535")])
def test_32_bit_pixels_take_the_range_that_fits_and_say_so(cli, step, white):
    words = echo((5, 6), "uint8"), photo(GREY.astype(np.int32) * step, "wide.tif")
    assert_array_equal(cli.saved(*words), GREY)
    assert f" {white} is taken as white" in cli.ok("run", *words).err


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
@pytest.mark.parametrize("step", [1, 16, 257])
def test_16_bit_pixels_that_come_out_black_are_pointed_out(cli, name, step):
    result = cli.ok("run", echo(SHAPE, "uint8"), photo(GREY.astype(np.uint16) * step, name))
    assert ("nearly black" in result.err) == (step < 257)


def test_so_is_16_bit_colour_but_not_a_plain_black_picture(cli):
    def chunk(content):
        return struct.pack(f">I{len(content)}sI", len(content) - 4, content, zlib.crc32(content))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in PIXELS)
    chunks = b"IHDR" + struct.pack(">IIBB3x", 6, 5, 16, 2), b"IDAT" + zlib.compress(rows), b"IEND"
    deep = write("deep.png", b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert "nearly black" in cli.ok("run", echo(SHAPE, "uint8"), deep).err
    assert cli.ok("run", echo(SHAPE, "uint8"), photo(0 * PIXELS)).err == ""


def test_what_is_transparent_is_white(cli):
    ink = np.zeros((5, 6, 4), np.uint8)
    ink[0, :, 3] = 255
    seen = cli.saved(echo(SHAPE, "uint8"), photo(ink))[0]
    assert (seen[0] == 0).all() and (seen[1:] == 255).all()


@pytest.mark.parametrize("shape", [(1, 5, 6, 1), (1, 1, 5, 6), (1, 5, 6), (-1, 5, 6), (5, 6)])
def test_grey_models(cli, shape):
    seen = cli.saved(echo(shape, "uint8"), photo(np.dstack([GREY] * 3)))
    assert_array_equal(seen.squeeze(), GREY)


def test_channels_first_with_a_mean_for_each(cli):
    seen = cli.saved(echo((1, 3, 5, 6)), photo(), "--mean", "1,2,3", "--std", "4,5,6")
    assert_allclose(seen[0], ((PIXELS - [1, 2, 3]) / [4, 5, 6]).transpose(2, 0, 1), rtol=1e-6)


def test_a_photo_is_resized_unless_the_size_is_free(cli):
    flat = photo(np.full((40, 30, 3), (9, 99, 199), np.uint8))
    assert_array_equal(cli.saved(echo(SHAPE, "uint8"), flat), np.full(SHAPE, (9, 99, 199)))
    assert cli.saved(echo((1, -1, -1, 3), "uint8"), flat).shape == (1, 40, 30, 3)


@pytest.mark.parametrize("make", [photo, lambda: write("pixels.npy", PIXELS)])
def test_metadata_normalizes_unless_flags_do(cli, make):
    model = echo(SHAPE, metadata={"mean": [100], "std": [50]})
    assert_allclose(cli.saved(model, make())[0], (PIXELS - 100.0) / 50, rtol=1e-6)
    assert_allclose(cli.saved(model, make(), "--std", 255)[0], PIXELS / 255, rtol=1e-6)


def test_raw_pixels_as_floats_are_not_taken_for_normalized_ones(cli):
    model = echo(SHAPE, metadata={"mean": [127.5], "std": [127.5]})
    raw = write("raw.npy", PIXELS.astype(np.float32))
    assert "give --mean 127.5 --std 127.5" in cli.fails("run", model, raw)
    assert_array_equal(cli.saved(model, raw, "--mean", 0, "--std", 1)[0], PIXELS)
    overshot = np.float32(PIXELS / 100 - 1.25)
    assert_array_equal(cli.saved(model, write("overshot.npy", overshot))[0], overshot)


def test_a_float_model_is_never_guessed_at(cli):
    assert "--mean 127.5" in cli.fails("run", echo(SHAPE), photo(), photo(name="b.png"))


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 0), ("int8", -128)])
def test_a_quantized_model_gets_the_pixels_and_says_so(cli, dtype, zero_point):
    model = echo(SHAPE, dtype, scale=1, zero_point=zero_point)
    assert_array_equal(cli.saved(model, photo())[0], PIXELS)
    assert "does not say how to scale" in cli.ok("run", model, photo()).err


@pytest.mark.parametrize(
    ("mean", "std", "expected"),
    [
        (127.5, 127.5, (PIXELS - 128.0) / 128),
        (0, 1, (PIXELS - 128.0) / 128),
        (0, 256, np.minimum(np.rint(PIXELS / 2), 127) / 128),
    ],
)
def test_a_quantized_model_follows_metadata_that_fits(cli, mean, std, expected):
    metadata = {"mean": [mean], "std": [std]}
    model = echo(SHAPE, "uint8", scale=1 / 128, zero_point=128, metadata=metadata)
    assert_array_equal(cli.saved(model, photo())[0], expected)
    assert_array_equal(tfl.Interpreter(model).predict(tfl.Frame(PIXELS))[0], expected)
    assert ("do not fit" in cli.ok("run", model, photo()).err) == (std == 1)


def test_refusals(cli):
    assert "not the shape of an image" in cli.fails("run", echo((1, 640)), photo())
    assert "mean has 2 values" in cli.fails("run", echo(SHAPE), photo(), "--mean", "1,2")
    floats = photo(GREY.astype(np.float32), "depth.tif")
    assert "no known range" in cli.fails("run", echo(SHAPE, "uint8"), floats)
    with open(photo(), "r+b") as file:
        file.truncate(80)
    assert "photo.png: cannot decode" in cli.fails("run", echo(SHAPE, "uint8"), "photo.png")


def test_a_folder_goes_on_past_a_bad_file(cli):
    write("in/b.jpg", b"<html>")
    write("in/notes.txt", b"hello")
    write("in/._a.png", b"a Mac's resource fork")
    write("in/more/c.npy", 255 - PIXELS)
    photo(name="in/A.PNG")
    status, out, err = cli("run", echo(SHAPE, "uint8"), "in", "-o", "out.npz")
    assert status == 1
    assert "A.PNG" in out and "c.npy" in out
    assert "b.jpg: the image is damaged" in err and "1 of 3 files failed" in err
    assert "skipped 1 file" in err
    with np.load("out.npz") as saved:
        assert_array_equal(saved["x"], [PIXELS, 255 - PIXELS])
        assert list(saved["_files"]) == ["in/A.PNG", "in/more/c.npy"]


def test_the_parrot_is_a_macaw(cli, shared, real_model):
    result = cli.ok("run", real_model("mobilenet_v2_1.0_224_quant"), shared / "inputs/parrot.jpg")
    assert result.out.splitlines()[1].split()[0] == "macaw"
    assert result.err == ""


def test_detections(cli, shared, real_model):
    words = "run", real_model("coco_ssd_mobilenet_v1_quant"), shared / "inputs/cats_and_dogs.jpg"
    best = cli.json(*words)["results"][0]["outputs"][2]["top"][0]
    assert best["label"] == "cat" and best["score"] == pytest.approx(0.67, abs=0.05)
    assert best["box"] == pytest.approx([0.66, 0.04, 0.99, 0.37], abs=0.03)
    assert cli.ok(*words).out.splitlines()[1].split()[0] == "cat"
