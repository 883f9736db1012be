"""PyAV's frames, in their own format, range, matrix and orientation."""

import gc
import io
import pickle
import struct

import numpy as np
import pytest
from support.frame_cases import STORED, levels, photo, yuv_to_rgb

import tflite_cy as tfl

pytestmark = pytest.mark.video

FORMATS = ["yuv420p", "yuvj420p", "nv12", "nv21", "yuyv422", "yuvj422p", "yuv444p"]
# The a, b, c and d of a display matrix, for each EXIF orientation.
DISPLAYS = {
    1: (1, 0, 0, 1),
    2: (-1, 0, 0, 1),
    3: (-1, 0, 0, -1),
    4: (1, 0, 0, -1),
    5: (0, 1, 1, 0),
    6: (0, 1, -1, 0),
    7: (0, -1, -1, 0),
    8: (0, -1, 1, 0),
}


def rows_of(plane):
    return np.frombuffer(plane, np.uint8).reshape(plane.height, plane.line_size)


def fill_with_noise(video):
    """Fill the padding too, and give Y, U and V."""
    rows = [rows_of(plane) for plane in video.planes]
    for seed, each in enumerate(rows):
        each[:] = photo(*each.shape, 1, seed)[..., 0]
    name, width, half = video.format.name, video.width, (video.width + 1) // 2
    if name == "yuyv422":
        return rows[0][:, 0::2][:, :width], rows[0][:, 1::4][:, :half], rows[0][:, 3::4][:, :half]
    if name.startswith("nv"):
        pair = rows[1][:, 0::2][:, :half], rows[1][:, 1::2][:, :half]
        return rows[0][:, :width], *(pair if name == "nv12" else pair[::-1])
    return [each[:, : plane.width] for each, plane in zip(rows, video.planes, strict=True)]


def new_frame(format, height=7, width=37):
    import av

    return av.VideoFrame(width, height, format)


def shown(frame):
    return levels(frame, *frame.size[::-1]).astype(int)


def quicktime(picture, format):
    import av

    file = io.BytesIO()
    with av.open(file, "w", "mov") as movie:
        stream = movie.add_stream({"rgb24": "png", "yuv420p": "mpeg4"}.get(format, "mjpeg"), rate=1)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *picture.shape[:2], format
        video = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        movie.mux([*stream.encode(video), *stream.encode()])
    return file.getvalue()


def decoded(data, display=DISPLAYS[1]):
    """Give the first frame of a QuickTime file, once its track has this display matrix."""
    import av

    data, (a, b, c, d) = bytearray(data), (each << 16 for each in display)
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, a, b, 0, c, d)
    with av.open(io.BytesIO(data)) as movie:
        return next(movie.decode(video=0))


@pytest.mark.parametrize("size", [(8, 48), (7, 37), (3, 3)])
@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_viewed(format, size):
    video = new_frame(format, *size)
    frame = tfl.Frame(video)
    expected = yuv_to_rgb(*fill_with_noise(video), is_full_range="j" in format)
    del video
    gc.collect(0)
    for each in (frame, frame._detached(), pickle.loads(pickle.dumps(frame))):
        assert abs(shown(each) - expected).max() < 0.55


@pytest.mark.parametrize("color_range", [0, 1, 2])
@pytest.mark.parametrize(
    ("colorspace", "shares"), [(1, (0.2126, 0.0722)), (6, (0.299, 0.114)), (9, (0.2627, 0.0593))]
)
def test_the_range_and_the_matrix_follow_the_tags(colorspace, shares, color_range):
    video = new_frame("yuv420p")
    video.colorspace, video.color_range = colorspace, color_range
    expected = yuv_to_rgb(*fill_with_noise(video), *shares, is_full_range=color_range == 2)
    assert abs(shown(tfl.Frame(video)) - expected).max() < 0.55


@pytest.mark.parametrize("format", ["bgr24", "gray", "yuv410p", "yuv420p10le"])
def test_other_formats_go_through_pyav(format):
    import av

    video = av.VideoFrame.from_ndarray(photo(8, 16), "rgb24").reformat(format=format)
    assert (shown(tfl.Frame(video)) == video.to_ndarray(format="rgb24")).all()


@pytest.mark.parametrize(("colorspace", "color_range"), [(1, 1), (1, 2), (5, 1), (5, 2)])
def test_a_frame_that_pyav_converts_follows_its_tags_too(colorspace, color_range):
    results = []
    for format in ("yuv420p", "yuv440p"):
        video = new_frame(format, 8, 16)
        video.colorspace, video.color_range = colorspace, color_range
        for plane, level in zip(video.planes, (90, 110, 190), strict=True):
            rows_of(plane)[:] = level
        results.append(shown(tfl.Frame(video)))
    assert abs(results[0] - results[1]).max() <= 3


@pytest.mark.parametrize("format", ["yuvj420p", "yuvj422p", "rgb24"])
@pytest.mark.parametrize("orientation", DISPLAYS)
def test_a_phones_video_comes_upright(orientation, format):
    data = quicktime(STORED[orientation](photo(19, 37)), format)
    as_stored = shown(tfl.Frame(decoded(data)))
    video = decoded(data, DISPLAYS[orientation])
    upright = shown(tfl.Frame(video))
    assert upright.shape == (19, 37, 3) and (STORED[orientation](upright) == as_stored).all()
    part = tfl.Frame(video, roi=(3, 5, 11, 13))
    assert (levels(part._detached()) == upright[5:13, 3:11]).all()
    # PyAV counts degrees counterclockwise, as NumPy's quarter turns go.
    if orientation in (3, 6, 8):
        assert (upright == np.rot90(as_stored, video.rotation // 90)).all()


def test_it_follows_a_frame_whose_memory_is_replaced():
    import av

    # The decoder shares this frame's memory, as the reference for the next.
    with av.open(io.BytesIO(quicktime(photo(16, 32), "yuv420p"))) as movie:
        video = next(movie.decode(video=0))
        frame, address = tfl.Frame(video), video.planes[0].buffer_ptr
        try:
            video.make_writable()
        except BufferError:  # From 19 on, PyAV itself keeps memory that is viewed.
            assert video.planes[0].buffer_ptr == address
            return
    assert video.planes[0].buffer_ptr != address
    expected = yuv_to_rgb(*fill_with_noise(video))
    assert abs(shown(frame) - expected).max() < 0.55


def test_what_is_refused():
    with pytest.raises(ValueError, match="drop order='bgr'"):
        tfl.Frame(new_frame("yuv420p"), order="bgr")
    with pytest.raises(tfl.ShapeError, match="empty"):
        tfl.Frame(new_frame("yuv420p", 0, 0))
