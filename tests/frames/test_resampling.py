"""Every fit, filter, order, stride and layout, against NumPy and OpenCV."""

import pickle
from functools import partial
from itertools import product

import numpy as np
import pytest
from support.frame_cases import (
    FITS,
    YUV_ORDERS,
    Case,
    cases,
    exact_resize,
    exact_rgb,
    exact_warp,
    levels,
    photo,
)
from support.instruction_sets import CONVERSIONS, using_conversions

import tflite_cy as tfl

each_filter = pytest.mark.parametrize("filter", ["bilinear", "area"])
each_way = pytest.mark.parametrize("filter", ["bilinear", "area", "turned"])
each_fit = pytest.mark.parametrize("fit", FITS)


def on_every_kernel(case):
    results = []
    for kernel in CONVERSIONS:
        with using_conversions(kernel):
            results.append(case.stored())
    assert all((result == results[0]).all() for result in results), case[1:]
    return results[0]


@each_way
@each_fit
def test_each_level_is_the_nearest_to_the_exact_one(filter, fit):
    for case in cases(filter, fit):
        expected, limit = case.expected(partial(exact_resize, filter), warp=exact_warp), 0.52
        if case.options["order"] in YUV_ORDERS:
            # The area filter rounds each pixel that it converts.
            limit += 0.54 if filter == "area" else 0.04
        if case.layout.endswith("1"):
            # The colours are rounded first.
            expected, limit = expected @ [[0.299], [0.587], [0.114]], limit + 0.51
        assert abs(on_every_kernel(case) - expected).max() <= limit, case[1:]


def opencv_resize(filter, rgb, height, width):
    import cv2

    if filter == "area" and (height > rgb.shape[0] or width > rgb.shape[1]):
        return None
    mode = cv2.INTER_AREA if filter == "area" else cv2.INTER_LINEAR
    return cv2.resize(rgb, (width, height), interpolation=mode)


def opencv_rgb(pixels, order):
    import cv2

    if order not in YUV_ORDERS:
        return exact_rgb(pixels, order)
    return cv2.cvtColor(pixels.copy(), getattr(cv2, f"COLOR_YUV2RGB_{order.upper()}"))


def opencv_warp(rgb, matrix, height, width, fill):
    import cv2

    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(rgb.copy(), matrix, (width, height), flags=flags, borderValue=[fill] * 3)


@pytest.mark.interop
@each_way
@each_fit
def test_each_level_is_within_one_of_opencv_or_two_from_yuv(filter, fit):
    import cv2

    options = {"order": "bgr", "fit": fit, "filter": filter, "roi": None, "fill": 114}
    if filter == "turned":
        options |= {"filter": "bilinear", "angle": 30}
    cameras = [
        Case(photo(720, 1280), options, 128, 128, "last 3"),
        Case(photo(720, 1280), options, 360, 640, "last 3"),
        Case(photo(1080, 1280, 1)[..., 0], options | {"order": "nv12"}, 128, 128, "last 3"),
    ]
    # Before OpenCV 5, warpAffine may round each place to 1/32 of a pixel.
    is_coarse = filter == "turned" and tuple(map(int, cv2.__version__.split(".")[:2])) < (5, 0)
    compared = 0
    for some in (cameras, cases(filter, fit, seed=1)):
        for case in some:
            expected = case.expected(partial(opencv_resize, filter), opencv_rgb, opencv_warp)
            if expected is None:
                continue
            if case.layout.endswith("1"):
                expected = cv2.cvtColor(expected.astype(np.uint8), cv2.COLOR_RGB2GRAY)[..., None]
            limit = 1 + (case.options["order"] in YUV_ORDERS) + 8 * is_coarse
            assert abs(case.stored() - expected).max() <= limit, case[1:]
            compared += 1
    assert compared > 30


@pytest.mark.parametrize("order", YUV_ORDERS)
def test_vectors_gather_yuv_however_far_apart_its_columns_are(order):
    shape = (2, 1400, 2) if order == "yuyv" else (3, 1400, 1)
    options = {"order": order, "fit": "stretch", "roi": None, "fill": 0}
    for step, width in product((1, -1, 2, -5), (16, 33, 100, 233)):
        case = Case(photo(*shape)[:, ::step].squeeze(), options, 2, width, "last 3")
        expected = case.expected(partial(exact_resize, "bilinear"))
        assert abs(on_every_kernel(case) - expected).max() <= 0.56, (step, width)


def test_the_corners_and_a_grid_of_all_yuv_colours():
    steps = [*range(0, 256, 15), 1, 16, 128, 235, 240]
    y, u, v = (each.reshape(len(steps), -1) for each in np.meshgrid(steps, steps, steps))
    pixels = np.stack([y, u, 255 - y, v], -1).astype(np.uint8).reshape(len(steps), -1, 2)
    case = Case(pixels, {"order": "yuyv"}, *pixels.shape[:2], "last 3")
    assert abs(on_every_kernel(case) - exact_rgb(pixels, "yuyv")).max() <= 0.54


@each_way
def test_a_copy_for_a_pool_and_a_pickle_store_the_same(filter):
    for case in cases(filter, "crop", seed=2):
        if case.layout == "last 3" or case.options["order"] in YUV_ORDERS:
            expected, copies = case.stored(), [case.frame()._detached()]
            copies += [pickle.loads(pickle.dumps(each)) for each in (case.frame(), copies[0])]
            assert all((case.stored(copy) == expected).all() for copy in copies), case[1:]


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
        turned = tfl.Frame(photo(), roi=roi, angle=45, fill=255)
        assert (levels(turned) == 255).all()
    wide = np.broadcast_to(np.uint8([235, 128]), (1, side // 64, 2))
    assert (levels(tfl.Frame(wide, order="yuyv", filter=filter), 2, 2) == 255).all()


@each_filter
def test_a_stride_of_an_axis_with_one_item_is_never_used(filter):
    pixels = np.lib.stride_tricks.as_strided(np.uint8([7]), (1, 1, 1), (2**30,) * 3)
    assert (levels(tfl.Frame(pixels, filter=filter)) == 7).all()
