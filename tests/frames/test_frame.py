"""What a `Frame` takes, how it is scaled, and the calls that take it."""

import asyncio
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.frame_cases import YUV_ORDERS, exact_rgb, levels, photo
from support.waiting import ever

import tflite_cy as tfl
from tflite_cy._frames.scaling import Scaling

SHAPE = (1, 8, 8, 3)
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)
AS_THEY_ARE = {"mean": 0, "std": 1}


def described(dtype="float32", metadata=None, **options):
    """An identity of two inputs. The second is an image, which the metadata may describe."""
    model = mb.ModelBuilder()
    g = model.main
    g.outputs += [g.input("other", shape=[1]), g.input("image", dtype, SHAPE, **options)]
    if isinstance(metadata, tuple):
        entries = mb.tensor_metadata(), mb.tensor_metadata(mean=metadata[0], std=metadata[1])
        metadata = mb.support_metadata(inputs=entries)
    if metadata:
        model.metadata("TFLITE_METADATA", metadata)
    return tfl.Interpreter(model.build())


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"),
    [
        *[(dtype, None, 0) for dtype in ("float32", "float16", "float64", "bfloat16")],
        ("int8", 0.02, -3),
        ("uint8", 0.01, 128),
        ("int16", 1e-4, 0),
        ("int32", 1e-6, 5),
        ("int8", [0.02, 0.03, 0.01], [0, 1, -2]),
    ],
)
def test_it_stores_what_quantize_would_for_the_resized_pixels(
    dtype, scale, zero_point, channels_first
):
    order = (2, 0, 1) if channels_first else (0, 1, 2)
    resized = levels(tfl.Frame(photo(), fit="letterbox", fill=9), 20, 43).transpose(order)
    axis = order.index(2) if np.ndim(scale) else None
    ours, theirs = (
        tfl.Tensor.zeros(resized.shape, dtype, scale and (scale, zero_point, axis)) for _ in "ab"
    )
    for mean, std in ((MEAN, STD), (127.5, 127.5), (None, 255), (0.1, None)):
        frame = tfl.Frame(
            photo()[..., ::-1], order="bgr", fit="letterbox", fill=9, mean=mean, std=std
        )
        ours.quantize(frame)
        if channels_first and mean is MEAN:
            mean, std = np.reshape(MEAN, (3, 1, 1)), np.reshape(STD, (3, 1, 1))
        theirs.quantize(resized, mean, std)
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(
    ("dtype", "options", "metadata", "given", "expected"),
    [
        ("float32", {}, ([100], [2]), {}, 50),
        ("float32", {}, ([100, 0, 200], [2]), {}, [50, 100, 0]),
        ("float32", {}, ([100], [2]), {"std": 4}, 50),
        ("float32", {}, b"damaged metadata", {"mean": 1}, 199),
        ("uint8", {}, None, {}, 200),
        ("uint8", {}, b"damaged metadata", {}, 200),
        ("int8", {}, None, {}, 72),
        ("int32", {}, None, {}, 200),
        ("uint8", {"scale": 1 / 128, "zero_point": 128}, None, {}, 200),
        ("int8", {"scale": 1 / 255, "zero_point": -128}, None, {}, 72),
        # Metadata that restates the pixels, that scales them, and that cannot be meant.
        ("uint8", {"scale": 1 / 128, "zero_point": 128}, ([127.5], [127.5]), {}, 200),
        ("int8", {"scale": 1 / 64}, ([128], [128]), {}, 36),
        ("uint8", {"scale": 1}, ([127.5], [127.5]), {}, 200),
        ("int8", {"scale": 1 / 64}, None, {"mean": 128, "std": 128}, 36),
    ],
)
def test_the_scaling_rule(dtype, options, metadata, given, expected):
    net = described(dtype, metadata, **options)
    frame = tfl.Frame(np.full((5, 5, 1), 200, np.uint8), **given)
    assert (net.run([0.0], frame)[1] == expected).all()
    net.inputs[1].write(np.zeros(SHAPE, dtype))
    net.inputs[1].quantize(frame)
    assert (net.inputs[1].read() == expected).all()


@pytest.mark.parametrize(
    ("net", "given", "error", "words"),
    [
        (described, {}, tfl.DTypeError, "does not say how to scale pixels. Give the Frame mean"),
        (lambda: described("int16", scale=0.1), {}, tfl.DTypeError, "how to scale pixels"),
        (lambda: described("uint8"), {"std": 2}, tfl.DTypeError, "drop mean and std"),
        (lambda: described("bool"), {}, tfl.DTypeError, "cannot hold pixels"),
        (lambda: described("string"), {}, tfl.DTypeError, "cannot hold pixels"),
        (lambda: described(metadata=b"damaged metadata"), {}, tfl.ModelError, "corrupt"),
        (lambda: described(metadata=([1, 2], [1])), {}, tfl.ShapeError, "metadata's mean has 2"),
        (lambda: described(metadata=([0], [0])), {}, ValueError, "std not 0"),
        (lambda: described("int8", scale=[1] * 8, axis=1), {}, tfl.ShapeError, "not its channels"),
    ],
)
def test_an_input_whose_scaling_is_unknown_is_refused(net, given, error, words):
    with pytest.raises(error, match=words):
        net().predict([0.0], tfl.Frame(photo(), **given))


@pytest.mark.parametrize("where", ["metadata", "json"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("int8", {"scale": 0.01866, "zero_point": -14}),
        ("int8", {"scale": 1 / 255, "zero_point": -128}),
        ("uint8", {"scale": 1 / 128, "zero_point": 128}),
        ("int16", {"scale": 1e-4}),
        ("float32", {}),
        ("float16", {}),
    ],
)
def test_a_model_from_ultralytics_takes_0_to_1(dtype, options, where):
    model = mb.ModelBuilder()
    model.main.outputs.append(model.main.input("images", dtype, (1, 2, 2, 3), **options))
    if where == "metadata":
        model.metadata("TFLITE_METADATA", mb.support_metadata(author="Ultralytics"))
    files = {"metadata.json": b'{"author": "Ultralytics"}'} if where == "json" else None
    net = tfl.Interpreter(model.build(files=files))
    pixels = np.array([[[0], [255]]] * 2, np.uint8)
    assert net.predict(tfl.Frame(pixels))[0, 0, :, 0] == pytest.approx([0, 1], abs=0.01)
    assert net.predict(tfl.Frame(pixels, std=510)).max() == pytest.approx(0.5, abs=0.01)


def test_mean_and_std_go_to_the_frame_or_to_the_call():
    net = tfl.Interpreter(toy.identity("float32", SHAPE))
    assert (net.predict(tfl.Frame(photo()), std=2) == levels(tfl.Frame(photo())) / 2).all()
    with pytest.raises(ValueError, match="not both"):
        net.predict(tfl.Frame(photo(), mean=1), std=2)
    with pytest.raises(tfl.ShapeError, match=r"mean has 3 values.*takes only 1"):
        tfl.Tensor.zeros((8, 8), "float32").quantize(tfl.Frame(photo(), mean=MEAN))


@pytest.mark.parametrize(
    ("pixels", "options", "error", "words"),
    [
        (photo(0, 4), {}, tfl.ShapeError, "empty"),
        (photo(4, 0)[..., 0], {}, tfl.ShapeError, "empty"),
        (photo() / 255, {}, tfl.DTypeError, "must be uint8.*got float64"),
        (photo().view(np.int8), {}, tfl.DTypeError, "got int8"),
        (photo() > 1, {}, tfl.DTypeError, "got bool"),
        ([[1, 2], [3, 4]], {}, tfl.DTypeError, "must be uint8"),
        (None, {}, tfl.DTypeError, "None"),
        ("cat.jpg", {}, tfl.DTypeError, "not a path"),
        (b"\xff\xd8\xff", {}, tfl.ShapeError, r"got \(3,\)"),
        (photo(channels=2), {}, tfl.ShapeError, "1, 3 or 4 channels"),
        (photo(channels=0), {}, tfl.ShapeError, "1, 3 or 4 channels"),
        (photo(3, 8, 8), {}, tfl.ShapeError, r"transpose\(1, 2, 0\)"),
        (photo()[None], {}, tfl.ShapeError, r"got \(1, 37, 53, 3\)"),
        (np.broadcast_to(np.uint8(0), (1, 2**23 + 1)), {}, tfl.ShapeError, "at most"),
        (photo(channels=4), {"order": "bgr"}, tfl.ShapeError, "Use 'rgba' or 'bgra'"),
        (photo(), {"order": "yuv"}, ValueError, "order must be one of"),
        (photo(channels=2), {}, tfl.ShapeError, "pass order='yuyv'"),
        (photo(4, 5, 2), {"order": "yuyv"}, tfl.ShapeError, r"even width, got \(4, 5, 2\)"),
        (photo(4, 6), {"order": "yuyv"}, tfl.ShapeError, r"\[height, width, 2\]"),
        (photo(6, 4), {"order": "nv12"}, tfl.ShapeError, r"\[height \* 3 / 2, width\]"),
        (photo(6, 5, 1), {"order": "nv21"}, tfl.ShapeError, "even height and width"),
        (photo(8, 4, 1), {"order": "i420"}, tfl.ShapeError, "even height and width"),
        (photo(0, 4, 1), {"order": "i420"}, tfl.ShapeError, "empty"),
        (bytes(36), {"order": "i420"}, tfl.ShapeError, r"got \(36,\)"),
        (photo(), {"angle": 30, "filter": "area"}, ValueError, "filter='bilinear' only"),
        (photo(), {"angle": np.nan}, ValueError, "finite number of degrees"),
        (photo(), {"angle": "30"}, ValueError, "finite number of degrees"),
        (photo(), {"mirror": "no"}, ValueError, "True or False"),
        (photo(), {"fit": None}, ValueError, "fit must be one of"),
        (photo(), {"filter": "cubic"}, ValueError, "filter must be one of"),
        (photo(), {"roi": (5, 5, 5, 9)}, tfl.ShapeError, "roi is empty"),
        (photo(), {"roi": (0, 9, 9, 2)}, tfl.ShapeError, "roi is empty"),
        (photo(), {"roi": (0.1, 0.1, 0.4, 0.9)}, tfl.ShapeError, "in pixels"),
        (photo(), {"roi": (0, 0, 9)}, ValueError, "four finite numbers"),
        (photo(), {"roi": "0099"}, ValueError, "four finite numbers"),
        (photo(), {"roi": (0, 0, np.nan, 9)}, ValueError, "four finite numbers"),
        (photo(), {"roi": (0, 0, 2**40, 9)}, tfl.ShapeError, "at most"),
        (photo(), {"fill": 256}, ValueError, "0 to 255"),
        (photo(), {"fill": 0.5}, ValueError, "0 to 255"),
        (photo(), {"std": [1, 0, 1]}, ValueError, "std must not be 0"),
        (photo(), {"mean": np.inf}, ValueError, "finite"),
        (photo(), {"mean": [1, 2]}, ValueError, "or three"),
        (photo(), {"mean": "127"}, tfl.DTypeError, "must be numbers"),
    ],
)
def test_a_bad_frame_is_refused_before_any_call(pixels, options, error, words):
    with pytest.raises(error, match=words):
        tfl.Frame(pixels, **options)


@pytest.mark.parametrize("shape", [(1, 784), (1, 49, 1), (2, 8, 8, 3), (1, 8, 8, 4), (1, 0, 8, 3)])
def test_an_input_that_is_no_image_is_left_unchanged(shape):
    tensor = tfl.Tensor(np.full(shape, 7, np.uint8))
    with pytest.raises(tfl.ShapeError, match="one image of 1 or 3 channels"):
        tensor.write(tfl.Frame(photo()))
    assert (tensor.read() == 7).all()


def test_no_input_is_written_if_one_frame_is_refused():
    net = tfl.Interpreter(toy.add("float32", SHAPE))
    with pytest.raises(tfl.DTypeError, match="'b'"):
        net.predict(tfl.Frame(photo(), **AS_THEY_ARE), tfl.Frame(photo()))
    assert not net.inputs[0].read().any()


@pytest.mark.parametrize("shape", [(8, 9), (8, 9, 1), (1, 8, 9), (1, 1, 8, 9), (-1, 8, 9)])
def test_grey_inputs_of_every_rank(shape):
    grey = photo(8, 9)[..., 0]
    result = tfl.Interpreter(toy.identity("uint8", shape)).run(tfl.Frame(grey, order="Gray"))
    assert (result.squeeze() == grey).all()


def test_two_axes_need_an_order_to_fill_three_channels():
    grey = photo(8, 8)[..., 0]
    untold = tfl.Frame(grey)
    for frame in (untold, untold._detached(), pickle.loads(pickle.dumps(untold))):
        with pytest.raises(tfl.ShapeError, match=r"grey or YUV.*'grey'.*'nv12'"):
            levels(frame)
        assert (tfl.Interpreter(toy.identity("uint8", (8, 8, 1))).run(frame)[..., 0] == grey).all()
    for frame in (tfl.Frame(grey, order="grey"), tfl.Frame(grey[..., None])):
        assert (levels(pickle.loads(pickle.dumps(frame))) == grey[..., None]).all()


@pytest.mark.parametrize("told", [{}, {"fit": "stretch"}, {"fill": 0}, {"std": 2}])
def test_only_what_it_was_not_told_follows_a_custom(told):
    net = tfl.Interpreter(toy.identity("float32", SHAPE))
    expected = net.predict(tfl.Frame(photo(), **{"fit": "letterbox", "fill": 9, "std": 4} | told))
    made = tfl.Frame(photo(), **told)
    for frame in (made, made._detached(), pickle.loads(pickle.dumps(made))):
        assert (net.predict(frame._following("letterbox", 9, Scaling(std=(4,)))) == expected).all()
    assert "stretch" in repr(made)


def test_a_result_can_draw_its_frame_and_tell_that_it_has_changed():
    pixels = photo()
    frame = tfl.Frame(pixels, order="bgr", roi=(1, 1, 5, 5))
    image, fingerprint = frame._image(), frame._fingerprint()
    assert frame.size == (53, 37) and frame.notes == ()
    assert pickle.loads(pickle.dumps(frame))._fingerprint() == fingerprint
    pixels[20:] //= 2
    assert frame._fingerprint() != fingerprint
    assert (np.asarray(image) == photo()[..., ::-1]).all()


def test_buffers_and_other_libraries_arrays():
    expected = levels(tfl.Frame(photo()))
    raw = memoryview(photo().tobytes()).cast("B", photo().shape)
    for pixels in (raw, tfl.Tensor(photo()), np.ma.array(photo())):
        assert (levels(tfl.Frame(pixels)) == expected).all()


def test_it_views_the_pixels_and_keeps_their_shape():
    pixels = np.zeros((8, 8, 3), np.uint8)
    frame = tfl.Frame(pixels)
    pixels[:] = photo(8, 8)
    pixels.resize((192, 1, 1), refcheck=False)
    assert (levels(frame) == photo(8, 8)).all()


@pytest.mark.parametrize("order", YUV_ORDERS)
def test_yuv_is_viewed_and_can_be_drawn(order):
    shape = (6, 8, 2) if order == "yuyv" else (9, 8, 1)
    padded = np.zeros((shape[0], 11, shape[2]), np.uint8)
    frame = tfl.Frame(padded[:, :8], order=order)
    fingerprint, padded[:, :8] = frame._fingerprint(), photo(*shape)
    assert frame.size == (8, 6) and frame._fingerprint() != fingerprint
    assert abs(levels(frame, 6, 8) - exact_rgb(photo(*shape).squeeze(), order)).max() < 0.6
    assert (np.asarray(frame._image()) == levels(frame, 6, 8)).all()


def test_an_angle_turns_the_roi_clockwise():
    pixels = photo(8, 8)
    # The roi's top edge comes to lie along the frame's right edge.
    assert (levels(tfl.Frame(pixels, angle=90))[0] == pixels[:, -1]).all()
    assert (levels(tfl.Frame(pixels, angle=90, mirror=True))[0] == pixels[::-1, -1]).all()
    assert (levels(tfl.Frame(pixels, angle=-720, filter="area")) == pixels).all()


@pytest.mark.parametrize("angle", [0, 30])
@pytest.mark.parametrize("order", ["grey", "i420", "nv12"])
def test_a_mean_and_std_are_judged_by_the_pixels_that_are_read(order, angle):
    net = tfl.Interpreter(toy.identity("int8", SHAPE, scale=1 / 128))
    pixels = np.full((600, 400), 128, np.uint8)
    pixels[:400, :200] = 0
    net.predict(tfl.Frame(pixels, order=order, roi=(41, 41, 141, 141), angle=angle, std=1))
    with pytest.raises(tfl.RangeError):
        net.predict(tfl.Frame(pixels, order=order, roi=(241, 41, 341, 141), angle=angle, std=1))


@pytest.mark.parametrize("options", [{"order": "i420"}, {"order": "nv12", "angle": 45}])
def test_a_pool_copies_only_what_is_read(options):
    frame = tfl.Frame(photo(600, 400, 1), roi=(101, 101, 121, 121), **options)
    assert len(pickle.dumps(frame._detached())) < 2500
    with tfl.Pool(toy.identity("uint8", SHAPE), workers=1) as pool:
        assert (pool.submit(frame).result() == levels(frame)).all()


def test_yuv_may_view_the_input_that_it_fills():
    tensor = tfl.Tensor(photo(12, 12))
    view = np.asarray(tensor).reshape(36, 12)[::-1]
    expected = levels(tfl.Frame(view.copy(), order="i420"), 12, 12)
    tensor.write(tfl.Frame(view, order="i420"))
    assert (tensor.read() == expected).all()


def test_the_gil_is_free_while_a_frame_is_read():
    tall = np.broadcast_to(np.ones((1, 2048, 3), np.uint8), (8192, 2048, 3))
    frame, tensor = tfl.Frame(tall, filter="area"), tfl.Tensor.zeros((1, 64, 2, 3), "uint8")
    rows = np.asarray(tensor)[0, :, 0, 0]

    def is_seen_half_written():
        rows[:], seen = 0, set()
        writer = threading.Thread(target=tensor.write, args=[frame])
        writer.start()
        while writer.is_alive():
            seen.add(sum(rows.tolist()))
        return seen - {0, 64}

    assert ever(is_seen_half_written)


def test_signatures_names_and_out():
    net = tfl.Interpreter(toy.two_signatures(SHAPE))
    first, second = (tfl.Frame(photo(seed=seed), **AS_THEY_ARE) for seed in (0, 1))
    x, a = (levels(tfl.Frame(photo(seed=seed))).astype(int) for seed in (0, 1))
    out = np.empty(SHAPE, np.float32)
    assert net.signature("scale").predict(first, out=out) is out and (out == 3 * x).all()
    assert (net.signature("combine").predict({"a": second, "x": first})[1] == x - a).all()


def test_streams():
    net = tfl.Interpreter(toy.accumulator(SHAPE))
    frame, expected = tfl.Frame(photo(), **AS_THEY_ARE), levels(tfl.Frame(photo())).astype(int)
    with tfl.Pool(net.model, workers=1, streams=True) as pool:
        for stream in (net.stream(), pool.stream()):
            stream.predict(frame)
            assert (stream.predict(frame) == 2 * expected).all()


def test_a_free_height_and_width_take_the_frames():
    net = tfl.Interpreter(toy.identity("uint8", (-1, -1, -1, 3)))
    with pytest.raises(tfl.ShapeError, match=r"resize_input\(\) with \(1, 37, 53, 3\)"):
        net.inputs[0].write(tfl.Frame(photo()))
    assert (net.run(tfl.Frame(photo()))[0] == photo()).all()
    assert (net.run(tfl.Frame(photo(), roi=(1, 2, 9, 7)))[0] == photo()[2:7, 1:9]).all()
    # A handle cannot resize, so it fills the size that was set.
    net.resize_input(0, SHAPE)
    net.inputs[0].write(tfl.Frame(photo()))
    assert (net.inputs[0].read() == levels(tfl.Frame(photo()))).all()


@pytest.mark.parametrize(
    ("declared", "size"),
    [
        ((1, 3, -1, -1), (5, 3)),
        ((1, 3, -1, -1), (5, 1)),
        ((-1, 1, -1, -1), (5, 3)),
        ((3, -1, -1), (5, 3)),
        ((-1, -1, 3), (3, 5)),
        ((1, 3, 8, 8), (5, 3)),
    ],
)
def test_a_resized_side_is_not_taken_for_the_channels(declared, size):
    net = tfl.Interpreter(toy.identity("uint8", declared))
    is_planar = declared[-1] != 3
    pixels = photo(*size, declared[-3] if is_planar else 3)
    expected = pixels.transpose(2, 0, 1) if is_planar else pixels
    net.resize_input(0, (1, *expected.shape)[-len(declared) :])
    doubled = tfl.Frame(pixels.repeat(2, axis=0))
    net.inputs[0].quantize(doubled)
    assert (net.inputs[0].read() == expected).all()
    assert repr(doubled.placement(net.inputs[0])).endswith(f"a {size[1]}x{size[0]} input>")
    assert (net.run(tfl.Frame(pixels)) == expected).all()


def test_a_fixed_input_that_was_resized_takes_its_new_size():
    net = tfl.Interpreter(toy.identity("uint8", (1, 5, 5, 3)))
    net.resize_input(0, SHAPE)
    assert (net.run(tfl.Frame(photo())) == levels(tfl.Frame(photo()))).all()


@pytest.mark.parametrize("call", ["run", "write"])
def test_a_frame_may_view_the_input_that_it_fills(call):
    net = tfl.Interpreter(toy.identity("uint8", SHAPE))
    net.inputs[0].write(photo(8, 8))
    (net.run if call == "run" else net.inputs[0].write)(
        tfl.Frame(np.asarray(net.inputs[0])[0, ::-1])
    )
    assert (net.inputs[0].read()[0] == photo(8, 8)[::-1]).all()


def test_inputs_that_share_a_tensor_take_only_equal_frames():
    net = tfl.Interpreter(toy.add("float32", SHAPE))
    shared = tfl.Tensor.zeros(SHAPE, "float32")
    net.bind_input(0, shared)
    net.bind_input(1, shared)
    first, second = (tfl.Frame(photo(seed=seed), **AS_THEY_ARE) for seed in (0, 1))
    assert (net.run(first, first) == 2.0 * levels(tfl.Frame(photo()))).all()
    with pytest.raises(tfl.InvokeError, match="different values"):
        net.run(first, second)


@pytest.mark.parametrize("roi", [None, (5, -3, 60, 20), (70, 50, 80, 60), (-9, -9, -1, -1)])
def test_a_pool_is_safe_when_the_camera_reuses_its_buffer(roi):
    model = mb.ModelBuilder()
    g, gate = model.main, threading.Event()
    g.custom("Wait", [g.input("x", "uint8", SHAPE)], [g.output("y", "uint8", SHAPE)])
    options = {"roi": roi, "fill": 3, "fit": "letterbox", "order": "bgr"}
    expected = [levels(tfl.Frame(photo(seed=seed), **options)).tolist() for seed in range(5)]
    buffer = photo()

    def camera():
        gate.clear()
        for seed in range(5):
            buffer[:] = photo(seed=seed)
            yield tfl.Frame(buffer, **options)
        buffer[:] = 0
        gate.set()

    def wait(x):
        assert gate.wait(60)
        return x

    async def awaited():
        return await asyncio.gather(*[pool.predict_async(frame) for frame in camera()])

    with tfl.Pool(model.build(), workers=3, custom_ops={"Wait": wait}) as pool:
        futures = [pool.submit(frame) for frame in camera()]
        for results in (future.result() for future in futures), pool.map(camera()):
            assert [result[0].tolist() for result in results] == expected
        assert [result[0].tolist() for result in asyncio.run(awaited())] == expected
        assert pool.predict(tfl.Frame(photo(), **options))[0].tolist() == expected[0]


def test_a_batch_says_what_takes_frames():
    net = tfl.Interpreter(toy.identity("float32", SHAPE))
    for batch in (net.predict_batch, net.run_batch):
        with pytest.raises(tfl.DTypeError, match=r"Pool\.map"):
            batch([tfl.Frame(photo())] * 2)


@pytest.mark.parametrize("filter", ["bilinear", "area"])
def test_nothing_the_size_of_a_frame_or_of_the_input_is_allocated(filter):
    tensor = tfl.Tensor.zeros((1, 3, 256, 256), "float16")
    frame = tfl.Frame(photo(720, 1280)[:, ::-1], filter=filter, **AS_THEY_ARE)
    tensor.quantize(frame)
    tracemalloc.start()
    tensor.quantize(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1000 < peak < 40_000


def test_it_pickles_with_a_version():
    frame = tfl.Frame(photo(), order="bgr", fit="crop", filter="area", roi=(-4, 0, 30, 9), fill=5)
    data = pickle.dumps(frame)
    assert b"_frames" not in data and (levels(pickle.loads(data)) == levels(frame)).all()
    assert repr(pickle.loads(data)) == "<Frame 53x37 bgr, crop, area, roi=(-4, 0, 30, 9)>"
    with pytest.raises(pickle.UnpicklingError, match="format 3"):
        frame.__setstate__(frame.__getstate__() | {"format": 3})


@pytest.mark.parametrize(
    ("options", "format", "words"),
    [
        ({}, 1, "4x6 grey, stretch, bilinear"),
        ({"order": "i420"}, 2, "4x4 i420, stretch, bilinear"),
        ({"angle": 30}, 2, "4x6 grey, stretch, bilinear, angle=30"),
        ({"mirror": True}, 2, "4x6 grey, stretch, bilinear, mirrored"),
    ],
)
def test_only_what_format_1_cannot_hold_has_format_2(options, format, words):
    frame = tfl.Frame(photo(6, 4, 1), **options)
    assert frame.__getstate__()["format"] == format and b"_frames" not in pickle.dumps(frame)
    assert repr(pickle.loads(pickle.dumps(frame))) == f"<Frame {words}>"
