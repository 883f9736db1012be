"""Results come back to the frame's own pixels."""

import pickle
from itertools import product

import numpy as np
import pytest
from support import toy_models as toy
from support.frame_cases import FITS, photo

import tflite_cy as tfl


def placement(height=100, width=200, shape=(1, 50, 50, 3), **options):
    return tfl.Frame(photo(height, width), **options).placement(tfl.Tensor.zeros(shape, "uint8"))


@pytest.mark.parametrize(("fit", "filter"), list(product(FITS, ["bilinear", "area"])))
def test_a_marked_point_comes_back_to_within_one_input_pixel(fit, filter):
    rng = np.random.default_rng(FITS.index(fit))
    for _ in range(25):
        size, input_size = rng.integers(60, 300, 2), rng.integers(48, 120, 2)
        corner = rng.integers(-20, 10, 2)
        region = size + rng.integers(-10, 40, 2)
        has_roi = rng.random() < 0.5
        corner, region = (corner, region) if has_roi else (0 * corner, size)
        # Pixels of the frame to one of the input, across and down.
        steps = region / input_size
        steps = {"stretch": steps, "letterbox": steps.max(), "crop": steps.min()}[fit] * np.ones(2)
        reach = np.ceil(steps).astype(int)
        shown = np.minimum(steps * input_size, size - 40).clip(0) / 2 - 2 * reach
        mark = (corner + region / 2 + rng.uniform(-1, 1, 2) * shown.clip(0) / 2).astype(int)
        mark = mark.clip(reach, size - reach)
        pixels = np.zeros(size[::-1], np.uint8)
        pixels[tuple(map(slice, (mark - reach)[::-1], (mark + reach)[::-1]))] = 255

        roi = (*corner, *(corner + region)) if has_roi else None
        frame = tfl.Frame(pixels, fit=fit, filter=filter, roi=roi)
        tensor = tfl.Tensor.zeros((1, 1, *input_size[::-1]), "uint8")
        tensor.write(frame)
        seen, back = tensor.read()[0, 0], frame.placement(tensor)
        centre = np.average(np.argwhere(seen)[:, ::-1] + 0.5, 0, seen[seen > 0]) / input_size
        assert (abs(back.points(centre) - mark) <= steps).all()
        mask = back.mask(seen > 100)
        assert mask.shape == pixels.shape
        assert (abs(np.argwhere(mask)[:, ::-1].mean(0) + 0.5 - mark) <= steps + 0.5).all()


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("angle", [0, 30, 90, -135, 180, 271.5])
def test_a_marked_pixel_comes_back_through_an_angle_and_a_mirror(fit, angle, mirror):
    pixels = np.zeros((60, 80, 1), np.uint8)
    pixels[22, 47] = 255
    frame = tfl.Frame(pixels, fit=fit, roi=(15, 10, 66, 46), angle=angle, mirror=mirror)
    tensor = tfl.Tensor.zeros((201, 170), "uint8")
    tensor.write(frame)
    seen, back = tensor.read(), frame.placement(tensor)
    x, y = np.average(np.argwhere(seen)[:, ::-1] + 0.5, 0, seen[seen > 0]) / (170, 201)
    assert back.points([x, y]) == pytest.approx([47.5, 22.5], abs=0.02)
    assert np.argwhere(back.mask(seen > 128)).tolist() == [[22, 47]]
    left, top, right, bottom = x - 0.1, y - 0.05, x + 0.7, y + 0.2
    corners = back.points(list(product((left, right), (top, bottom))))[:, ::-1].clip(0, (60, 80))
    around = [*corners.min(0), *corners.max(0)]
    assert back.boxes([top, left, bottom, right]) == pytest.approx(around)
    assert back.boxes([[top, left, bottom, right]] * 2)[1] == pytest.approx(around)


def test_a_turned_mask_covers_only_the_turned_roi():
    mask = placement(4, 6, roi=(1, 1, 5, 3), angle=90).mask([[1, 2], [3, 4]])
    assert mask.tolist() == [[0, 0, 3, 1, 0, 0]] * 2 + [[0, 0, 4, 2, 0, 0]] * 2
    assert placement(roi=(70, 20, 130, 80), angle=30).mask([[1]]).sum() == pytest.approx(3600, 0.01)
    assert not placement(roi=(-90, 20, -60, 80), angle=30).mask([[1]]).any()


@pytest.mark.parametrize(
    ("options", "corners"),
    [
        ({}, [[0, 0], [200, 100]]),
        ({"fit": "letterbox"}, [[0, -48], [200, 152]]),
        ({"fit": "crop"}, [[50, 0], [150, 100]]),
        ({"roi": (-10, 20.2, 29.7, 40)}, [[-10, 20], [30, 40]]),
    ],
)
def test_the_inputs_corners(options, corners):
    back = placement(**options)
    assert back.points([[0, 0], [1, 1]]).tolist() == corners
    (left, top), (right, bottom) = np.clip(corners, 0, [200, 100]).tolist()
    assert back.boxes([0, 0, 1, 1]).tolist() == [top, left, bottom, right]


def test_coordinates_keep_their_shape_and_the_callers_array():
    boxes = np.full((1, 10, 4), 0.5)
    assert (placement().boxes(boxes) == [50, 100, 50, 100]).all()
    assert placement().boxes(boxes).shape == (1, 10, 4) and (boxes == 0.5).all()
    assert placement().boxes([]).shape == (0, 4)


def test_a_mask_keeps_its_classes_and_is_zero_where_the_input_saw_nothing():
    mask = placement(4, 8, fit="crop").mask(np.int64([[1, 9], [5, 3]]))
    assert mask.dtype == np.int64
    assert mask.tolist() == [[0, 0, 1, 1, 9, 9, 0, 0]] * 2 + [[0, 0, 5, 5, 3, 3, 0, 0]] * 2
    padded = np.float32([[7, 7], [1, 2], [3, 4], [7, 7]])
    letterbox = placement(2, 4, (1, 8, 8, 3), fit="letterbox")
    assert letterbox.mask(padded).tolist() == [[1, 1, 2, 2], [3, 3, 4, 4]]
    assert placement(2, 2, roi=(5, -9, 9, -5)).mask(padded).tolist() == [[0, 0], [0, 0]]


def test_free_sides_are_the_frames_until_the_input_is_resized():
    net = tfl.Interpreter(toy.identity("uint8", (-1, -1, -1, 3)))
    frame = tfl.Frame(photo(100, 200), fit="letterbox")
    assert frame.placement(net.inputs[0]).points([1, 1]).tolist() == [200, 100]
    net.resize_input(0, (1, 50, 50, 3))
    assert frame.placement(net.inputs[0]).points([1, 1]).tolist() == [200, 152]
    assert frame.placement(net.model.inputs[0]).points([1, 1]).tolist() == [200, 100]


@pytest.mark.parametrize(
    ("method", "values", "error", "words"),
    [
        ("points", np.zeros((17, 3)), tfl.ShapeError, r"last axis of 2, got shape \(17, 3\)"),
        ("points", 0.5, tfl.ShapeError, "x and y"),
        ("points", ["a", "b"], tfl.DTypeError, "real numbers"),
        ("boxes", np.zeros((4, 2)), tfl.ShapeError, "top, left, bottom and right"),
        ("mask", np.zeros((1, 8, 8, 1)), tfl.ShapeError, "Drop the batch axis"),
        ("mask", np.zeros((0, 8)), tfl.ShapeError, r"got \(0, 8\)"),
    ],
)
def test_other_shapes_are_refused(method, values, error, words):
    with pytest.raises(error, match=words):
        getattr(placement(), method)(values)


def test_it_needs_an_input_that_holds_an_image():
    net = tfl.Interpreter(toy.dense())
    with pytest.raises(TypeError, match=r"net\.inputs\[0\], got Interpreter"):
        tfl.Frame(photo()).placement(net)
    with pytest.raises(tfl.ShapeError, match="one image"):
        tfl.Frame(photo()).placement(net.inputs[0])
    with pytest.raises(TypeError, match=r"Frame\.placement"):
        tfl.Placement()


def test_it_pickles_with_a_version_and_without_the_pixels():
    back = placement(fit="letterbox")
    data = pickle.dumps(back)
    assert len(data) < 200 and b"_frames" not in data
    assert pickle.loads(data).points([1, 1]).tolist() == [200, 152]
    assert repr(pickle.loads(data)) == "<Placement of a 200x100 frame in a 50x50 input>"
    with pytest.raises(pickle.UnpicklingError, match="format 3"):
        back.__setstate__(back.__getstate__() | {"format": 3})
    assert back.__getstate__()["format"] == 1
    for later in (placement(angle=30), placement(mirror=True)):
        data = pickle.dumps(later)
        assert later.__getstate__()["format"] == 2 and b"_frames" not in data
        assert (pickle.loads(data).points([1, 1]) == later.points([1, 1])).all()
