"""Every fit, filter, order, stride and layout, against NumPy and OpenCV."""

from functools import partial

import numpy as np
import pytest
from support.frame_cases import FITS, Case, cases, exact_resize, levels, photo
from support.instruction_sets import CONVERSIONS, using_conversions

import tflite_cy as tfl

each_filter = pytest.mark.parametrize("filter", ["bilinear", "area"])
each_fit = pytest.mark.parametrize("fit", FITS)


def on_every_kernel(case):
    results = []
    for kernel in CONVERSIONS:
        with using_conversions(kernel):
            results.append(case.stored())
    assert all((result == results[0]).all() for result in results), case[1:]
    return results[0]


@each_filter
@each_fit
def test_each_level_is_the_nearest_to_the_exact_one(filter, fit):
    for case in cases(filter, fit):
        expected, limit = case.expected(partial(exact_resize, filter)), 0.52
        if case.layout.endswith("1"):
            # The colours are rounded first.
            expected, limit = expected @ [[0.299], [0.587], [0.114]], 1.03
        assert abs(on_every_kernel(case) - expected).max() <= limit, case[1:]


def opencv_resize(filter, rgb, height, width):
    import cv2

    if filter == "area" and (height > rgb.shape[0] or width > rgb.shape[1]):
        return None
    mode = cv2.INTER_AREA if filter == "area" else cv2.INTER_LINEAR
    return cv2.resize(rgb, (width, height), interpolation=mode)


@pytest.mark.interop
@each_filter
@each_fit
def test_each_level_is_within_one_of_opencv(filter, fit):
    import cv2

    options = {"order": "bgr", "fit": fit, "filter": filter, "roi": None, "fill": 114}
    cameras = [
        Case(photo(720, 1280), options, *size, "last 3") for size in ((128, 128), (360, 640))
    ]
    compared = 0
    for some in (cameras, cases(filter, fit, seed=1)):
        for case in some:
            if (expected := case.expected(partial(opencv_resize, filter))) is None:
                continue
            if case.layout.endswith("1"):
                expected = cv2.cvtColor(expected.astype(np.uint8), cv2.COLOR_RGB2GRAY)[..., None]
            assert abs(case.stored() - expected).max() <= 1, case[1:]
            compared += 1
    assert compared > 30


@each_filter
@pytest.mark.parametrize("size", [(1, 1), (3, 2), (37, 53)])
def test_a_frame_of_the_inputs_size_is_unchanged(filter, size):
    tensor = tfl.Tensor.zeros((1, *size, 3), "uint8")
    tensor.write(tfl.Frame(photo(*size), filter=filter))
    assert (tensor.read()[0] == photo(*size)).all()


@each_filter
def test_the_largest_sizes_overflow_nothing(filter):
    side = 1 << 23
    white = np.full((1, 1, 3), 255, np.uint8)
    for shape in ((side, 1, 3), (1, side // 8, 3)):
        assert (levels(tfl.Frame(np.broadcast_to(white, shape), filter=filter), 2, 2) == 255).all()
    for corner in (-side, -side // 2, 0, side):
        roi = corner, corner, corner + side, corner + side
        assert (levels(tfl.Frame(photo(), filter=filter, roi=roi, fill=255)) == 255).all()


@each_filter
def test_a_stride_of_an_axis_with_one_item_is_never_used(filter):
    pixels = np.lib.stride_tricks.as_strided(np.uint8([7]), (1, 1, 1), (2**30,) * 3)
    assert (levels(tfl.Frame(pixels, filter=filter)) == 7).all()
