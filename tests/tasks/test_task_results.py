"""Results print, index, pickle and draw."""

import pickle

import numpy as np
import pytest
from PIL import Image
from support.detectors import (
    CAT,
    PETS,
    blank,
    colour_segmenter,
    fixed_scores,
    ssd,
    ultralytics,
    v8_head,
    yolo,
)
from support.frame_cases import photo

import tflite_cy as tfl


@pytest.fixture(scope="module")
def detector():
    return tfl.Detector(ssd(), labels=PETS)


@pytest.fixture(scope="module", params=["detect", "classify", "segment"])
def look(request, detector):
    """A function from a picture to a result of three items."""
    if request.param == "classify":
        return tfl.Classifier(fixed_scores([0.2, 0.7, 0.1]), labels=PETS).classify
    if request.param == "segment":
        return tfl.Segmenter(colour_segmenter(), labels=PETS, mean=0, std=1).segment
    return detector.detect


def test_tables(detector):
    assert str(detector.detect(blank(200, 100))).splitlines() == [
        "Detections: 3",
        "  cat   0.990  (20, 20, 60, 60)",
        "  bird  0.950  (100, 10, 180, 30)",
        "  cat   0.400  (120, 60, 160, 90)",
    ]
    assert str(detector.detect(blank())[:0]) == "Detections: none"
    best = tfl.Classifier(fixed_scores(range(30))).classify(blank(), top=99)
    assert str(best).splitlines()[-2:] == ["  class 10  10.000", "  and 10 more"]
    segments = tfl.Segmenter(colour_segmenter(), mean=0, std=1).segment(blank())
    assert str(segments) == "Segments: 1\n  class 0  100.0%"


def test_a_label_cannot_write_to_the_terminal():
    best = tfl.Classifier(fixed_scores([1, 0]), labels=["a\x1b[2J\nb", "猫"]).classify(blank())
    assert "\x1b" not in str(best) and len(str(best).splitlines()) == 3
    assert np.asarray(best.draw()).any()


def test_indexing(look):
    result = look(photo())
    a, b, c = result.labels
    for key, expected in [
        (0, [a]),
        (np.int64(-1), [c]),
        (slice(None, None, -1), [c, b, a]),
        ([2, 0], [c, a]),
        (np.array([False, True, True]), [b, c]),
        ([], []),
    ]:
        part = result[key]
        assert (type(part), part.labels, len(part)) == (type(result), expected, len(expected))
        assert len(str(part).splitlines()) == 1 + len(expected)
    assert [item.labels for item in result] == [[a], [b], [c]]
    for key, error in ((3, IndexError), ([True], IndexError), ("cat", TypeError), (0.5, TypeError)):
        with pytest.raises(error):
            result[key]


def test_comparing_the_list_of_labels_is_no_mask(look):
    result = look(photo())
    with pytest.raises(TypeError, match="mask"):
        result[result.labels == "bird"]
    with pytest.raises(TypeError, match=r"\.labels"):
        assert "bird" in result
    assert result[np.array(result.labels) == "bird"].labels == ["bird"]


def test_pickles(look):
    result = look(photo())
    for original in (result, result[1:]):
        copy = pickle.loads(pickle.dumps(original))
        assert (str(copy), copy.names) == (str(original), PETS)
        assert copy.draw() == original.draw()


def test_drawing_leaves_the_picture_alone(look):
    pixels = photo(120, 160)
    result = look(pixels)
    image = result.draw()
    assert (image.mode, image.size) == ("RGB", (160, 120))
    assert not np.array_equal(image, pixels)
    np.testing.assert_array_equal(pixels, photo(120, 160))
    np.testing.assert_array_equal(result[:0].draw(), pixels)
    other = Image.new("RGB", (160, 120))
    assert result.draw(other).getbbox() and not other.getbbox()
    with pytest.raises(tfl.ShapeError, match="160x120 picture, got 120x160"):
        result.draw(photo(160, 120))


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (300, 2)])
def test_drawing_on_a_sliver(look, shape):
    assert look(photo(*shape)).draw().size == shape[::-1]


def test_a_frame_is_drawn_whole_and_in_rgb(look):
    pixels = photo()
    result = look(tfl.Frame(pixels[..., ::-1], order="bgr", roi=(5, 5, 30, 30)))
    np.testing.assert_array_equal(result[:0].draw(), pixels)


def test_a_reused_buffer_is_not_drawn_on(look):
    pixels = photo()
    result = look(pixels)
    expected, early = result.draw(), pickle.dumps(result)
    pixels[:] = photo(seed=1)
    for stale in (result, pickle.loads(pickle.dumps(result))):
        with pytest.raises(ValueError, match="has changed"):
            stale.draw()
        assert stale.draw(photo()) == expected
    assert pickle.loads(early).draw() == expected


def test_a_file_is_kept_by_its_path(detector, tmp_path, monkeypatch):
    Image.fromarray(photo(100, 100)).save(tmp_path / "shot.png")
    monkeypatch.chdir(tmp_path)
    found = detector.detect("shot.png")
    monkeypatch.undo()
    assert len(pickle.dumps(found)) < 3000
    assert pickle.loads(pickle.dumps(found)).draw() == found.draw(photo(100, 100))
    Image.fromarray(photo(100, 100, seed=1)).save(tmp_path / "shot.png")
    with pytest.raises(ValueError, match=r"shot\.png has changed"):
        found.draw()


def test_a_result_of_arrays_has_nothing_to_draw_on():
    with pytest.raises(ValueError, match="nothing to draw on"):
        tfl.Classifier(fixed_scores([0, 1])).decode(np.zeros((1, 2))).draw()


def test_a_box_is_drawn_on_its_edges(detector):
    is_drawn = np.asarray(detector.detect(blank(400, 300))[0].draw()).any(axis=2)
    assert np.flatnonzero(is_drawn[120])[[0, -1]].tolist() == [40, 120]
    assert np.flatnonzero(is_drawn[:, 80])[-1] == 180
    assert not is_drawn[120, 50:110].any()


def test_only_visible_keypoints_are_drawn():
    points = np.tile([np.nan, 0.5, 0.9], (17, 1))
    points[[5, 6, 7]] = (0.6, 0.2, 0.9), (0.8, 0.2, 0.9), (0.6, 0.8, 0.1)
    settings = ultralytics(["person"], "pose", kpt_shape=[17, 3])
    model = yolo(v8_head([(*CAT, *points.flat)], 1, extra=51), settings=settings)
    is_drawn = np.asarray(tfl.Detector(model).detect(blank(300, 300)).draw()).any(axis=2)
    assert is_drawn[60, 180:240].all() and not is_drawn[100:, 150:].any()


def test_the_background_of_a_mask_is_not_tinted():
    pixels = blank(200, 200)
    pixels[:, 100:, 1] = 9
    found = tfl.Segmenter(colour_segmenter(), mean=0, std=1).segment(pixels)
    is_tinted = (np.asarray(found.draw()) != pixels).any(axis=2)
    assert is_tinted[100].tolist() == [False] * 100 + [True] * 100
