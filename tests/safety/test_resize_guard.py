"""Resizing images at the sizes where the builtin kernels lose their place."""

import numpy as np
import pytest
from support import model_builder as mb
from support.isolation import isolated

import tflite_cy as tfl
from tflite_cy import compat

SETTINGS = [{}, {"optimize": False}, {"xnnpack": False}, {"xnnpack": False, "optimize": False}]


def five_times_larger():
    """As the converter writes an upsampling layer for images of any size."""
    model = mb.ModelBuilder()
    g, kind = model.main, {"dtype": "int8", "shape": [1, -1, -1, 1], "scale": 1 / 128}
    x, (shape, size, wanted) = g.input(**kind), (g.tensor("", "int32", [n]) for n in (4, 2, 2))
    g.op("SHAPE", [x], [shape])
    g.op("SLICE", [shape, g.constant([1]), g.constant([2])], [size])
    g.op("MUL", [size, g.constant(5)], [wanted])
    g.op("RESIZE_BILINEAR", [x, wanted], [g.output(**kind)], centres=1)
    return model.build()


def run_in_compat(data, image):
    old = compat.Interpreter(model_content=data)
    old.resize_tensor_input(0, image.shape)
    old.allocate_tensors()
    old.set_tensor(0, image)
    old.invoke()
    return old.get_tensor(old.get_output_details()[0]["index"])


@pytest.mark.parametrize("options", [*SETTINGS[:3], "compat"])
@isolated
def test_a_plain_frame_of_video_stays_plain(options):
    data, image = five_times_larger(), np.full((1, 720, 1280, 1), 64, np.int8)
    if options == "compat":
        result = run_in_compat(data, image)
    else:
        result = tfl.Interpreter(data, **options).run(image)
    assert (result.shape, result.min(), result.max()) == ((1, 3600, 6400, 1), 64, 64)


def resizing(op, image, size, is_constant=True, **options):
    model = mb.ModelBuilder()
    g, scale = model.main, None if image.dtype == np.float32 else 0.5
    x = g.input("", image.dtype, image.shape, scale=scale)
    wanted = g.constant(size) if is_constant else g.input("", "int32", [2])
    result = g.output("", image.dtype, [len(image), *size, image.shape[3]], scale=scale)
    g.op(op, [x, wanted], [result], **options)
    return model.build()


def bilinear(image, size, centres=0, corners=0):
    for axis, length in enumerate(size, 1):
        known = np.arange(image.shape[axis])
        if corners:
            places = np.linspace(0, known[-1], length)
        else:
            places = (np.arange(length) + centres / 2) * len(known) / length - centres / 2
        image = np.apply_along_axis(lambda row: np.interp(places, known, row), axis, image)  # noqa: B023
    return image


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((1, 1, 1, 1), (65, 65), {}),
        ((2, 33, 5, 3), (513, 9), {}),
        ((2, 2, 1280, 2), (10, 6400), {"centres": 1}),
        # Here the builtin kernel falls short, and so stays within the image.
        ((1, 1280, 2, 1), (3840, 6), {"centres": 1}),
        ((1, 2, 20, 1), (3, 3000), {"corners": 1}),
    ],
)
@isolated
def test_each_sample_comes_from_its_own_place(shape, size, options, dtype, is_constant):
    limits = np.iinfo(dtype)
    image = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    data = resizing("RESIZE_BILINEAR", image, size, is_constant, **options)
    expected = bilinear(image, size, **options)
    for setting in SETTINGS:
        result = tfl.Interpreter(data, **setting).run(image, *[np.int32(size)] * (not is_constant))
        # XNNPACK's weights have 11 binary places.
        np.testing.assert_allclose(result, expected, atol=0.7 if dtype == "int8" else 0.501)


@pytest.mark.official
@pytest.mark.default_runtime
def test_the_builtin_kernel_keeps_the_sizes_at_which_it_holds_its_place():
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    image = np.random.default_rng(0).integers(-128, 128, (1, 20, 30, 2), np.int8)
    data = resizing("RESIZE_BILINEAR", image, (100, 90), False, centres=1)
    builtin = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    official = Interpreter(model_content=data, experimental_op_resolver_type=builtin)
    official.allocate_tensors()
    official.set_tensor(0, image)
    official.set_tensor(1, np.int32([100, 90]))
    official.invoke()
    result = tfl.Interpreter(data).run(image, np.int32([100, 90]))
    np.testing.assert_array_equal(result, official.get_tensor(2))


@isolated
def test_a_row_longer_than_a_float_can_count_ends_at_the_last_pixel():
    image = np.uint8([10, 20, 200, 250]).reshape(2, 1, 2, 1)
    net = tfl.Interpreter(resizing("RESIZE_BILINEAR", image, (1, 2**24 + 4)), xnnpack=False)
    assert net.run(image)[:, 0, [0, 2**22, -1], 0].tolist() == [[10, 15, 20], [200, 225, 250]]


@isolated
def test_the_nearest_pixel_of_a_very_wide_image():
    image = (np.arange(40_000) // 400).astype(np.uint8).reshape(1, 1, -1, 1)
    net = tfl.Interpreter(resizing("RESIZE_NEAREST_NEIGHBOR", image, (1, 100)))
    assert net.run(image).ravel().tolist() == list(range(100))
