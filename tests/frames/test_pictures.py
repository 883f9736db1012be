"""Files and Pillow images become what a viewer shows."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image
from support.frame_cases import STORED, levels, photo

import tflite_cy as tfl


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def both_ways(data):
    return tfl.Frame.open(io.BytesIO(data)), tfl.Frame(Image.open(io.BytesIO(data)))


def shown(frame):
    return levels(frame, *frame.size[::-1]).tolist()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_upright(orientation, format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(STORED[orientation](photo(5, 7))), format, exif=exif)
    for frame in both_ways(data):
        assert shown(frame) == photo(5, 7).tolist()


def test_the_callers_image_stays_as_it_is():
    image = Image.fromarray(photo(5, 7, 4))
    image.getexif()[0x0112] = 6
    assert tfl.Frame(image).size == (5, 7)
    assert image.getexif()[0x0112] == 6 and (np.asarray(image) == photo(5, 7, 4)).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
@pytest.mark.parametrize("block", [b"nonsense", b"II*\0", b"II*\0\x08\0\0\0\x09\0\x12\x01"])
def test_a_damaged_exif_block_counts_as_none(block, format):
    image = Image.fromarray(photo(5, 7))
    expected = shown(both_ways(saved(image, format))[0])
    for frame in both_ways(saved(image, format, exif=b"Exif\0\0" + block)):
        assert shown(frame) == expected


@pytest.mark.parametrize("mode", ["RGB", "RGBX", "L", "1", "P", "CMYK", "YCbCr", "HSV"])
def test_every_mode_gives_its_colours(mode):
    image = Image.fromarray(photo(8, 8)).convert(mode)
    files = [] if mode in ("HSV", "YCbCr") else both_ways(saved(image, "TIFF"))
    for frame in (tfl.Frame(image), *files):
        assert (levels(frame) == np.asarray(image.convert("RGB"))).all()


def test_what_is_transparent_lies_over_white():
    rgba = np.array([[[9, 9, 9, 0], [0, 0, 0, 255], [0, 0, 0, 102]]] * 2, np.uint8)
    expected = [[[255] * 3, [0] * 3, [153] * 3]] * 2
    image = Image.fromarray(rgba)
    palette = Image.frombytes("P", (3, 2), bytes([0, 1, 2] * 2))
    palette.putpalette(rgba[0].tobytes(), "RGBA")
    for each in (image, image.convert("LA"), palette):
        assert all(shown(frame) == expected for frame in (tfl.Frame(each), *both_ways(saved(each))))
    assert shown(tfl.Frame(image.convert("RGBa"))) == expected
    assert shown(tfl.Frame(image, order="bgra")) == expected
    assert shown(tfl.Frame(rgba)) == rgba[..., :3].tolist()
    keyed = saved(Image.fromarray(rgba[..., 0]), transparency=9)
    assert shown(both_ways(keyed)[0])[0] == [[255] * 3, [0] * 3, [0] * 3]


@pytest.mark.parametrize(
    ("dtype", "format", "brightest", "level", "note"),
    [
        (np.uint16, "PNG", 65535, 255, None),
        (np.uint16, "TIFF", 257 * 100, 100, None),
        (np.uint16, "PNG", 4095, 16, "nearly black"),
        (np.int32, "TIFF", 200, 200, "so 255 is taken as white"),
        (np.int32, "TIFF", 257 * 9, 9, "so 65535 is taken as white"),
    ],
)
def test_wide_pixels_are_scaled(dtype, format, brightest, level, note):
    image = Image.fromarray(np.array([[0, brightest]] * 2, dtype))
    for frame in (tfl.Frame(image), *both_ways(saved(image, format))):
        assert shown(frame)[0] == [[0] * 3, [level] * 3]
        assert [note in each for each in frame.notes] == ([True] if note else [])
        assert pickle.loads(pickle.dumps(frame)).notes == frame.notes


@pytest.mark.parametrize("value", [np.float32(0.5), np.int32(-1), np.int32(65536)])
def test_pixels_of_no_known_range_are_refused(value):
    image = Image.fromarray(np.full((2, 2), value))
    with pytest.raises(tfl.DTypeError, match="no known range"):
        tfl.Frame(image)
    with pytest.raises(tfl.errors.MediaError, match="no known range"):
        tfl.Frame.open(io.BytesIO(saved(image, "TIFF")))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"])
def test_a_file_that_is_cut_short_is_named(format, tmp_path):
    data, path = saved(Image.fromarray(photo()), format), tmp_path / "cut.img"
    for length in (0, 3, 20, len(data) // 2):
        path.write_bytes(data[:length])
        with pytest.raises(tfl.errors.MediaError, match=r"cut\.img"):
            tfl.Frame.open(path)
        with path.open("rb") as file, pytest.raises(tfl.errors.MediaError, match=r"cut\.img"):
            tfl.Frame.open(file)


def test_an_image_that_is_cut_short_fails_when_it_loads():
    image = Image.open(io.BytesIO(saved(Image.fromarray(photo()))[:999]))
    with pytest.raises(tfl.errors.MediaError, match="truncated"):
        tfl.Frame(image)


def test_what_is_no_picture_that_is_read(tmp_path):
    assert ".png" in tfl.Frame.SUFFIXES and ".pcx" not in tfl.Frame.SUFFIXES
    with pytest.raises(tfl.errors.MediaError, match="format that is not read"):
        tfl.Frame.open(io.BytesIO(saved(Image.fromarray(photo()), "PCX")))
    with pytest.raises(FileNotFoundError):
        tfl.Frame.open(tmp_path / "missing.png")
    for source in (b"\x89PNG", io.StringIO(), photo()):
        with pytest.raises(TypeError, match="a path or a binary file"):
            tfl.Frame.open(source)


def test_open_takes_a_frames_keywords(tmp_path):
    Image.fromarray(photo()).save(path := tmp_path / "photo.png")
    for given in ({}, {"filter": "bilinear", "order": "bgr", "roi": (1, 2, 30, 20)}):
        expected = levels(tfl.Frame(photo(), **{"filter": "area"} | given))
        assert (levels(tfl.Frame.open(str(path), **given)) == expected).all()
    assert (levels(tfl.Frame.open(path, angle=30)) == levels(tfl.Frame(photo(), angle=30))).all()
    with pytest.raises(ValueError, match="filter='bilinear' only"):
        tfl.Frame.open(path, angle=30, filter="area")
    Image.new("L", (4, 4), 7).save(path)
    assert (levels(tfl.Frame.open(path, order="bgr")) == 7).all()
