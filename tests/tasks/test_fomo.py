"""Edge Impulse's FOMO: a softmax over a coarse grid."""

import numpy as np
import pytest
from support.detectors import blank, fomo, yolo

import tflite_cy as tfl


def grid(cells, height=4, width=8):
    """`cells` gives a chance for a row, a column and a class. The background has the rest."""
    chances = np.zeros((height, width, 3))
    for at, chance in cells.items():
        chances[at] = chance
    chances[..., 0] = 1 - chances.sum(axis=2)
    return chances


# A diagonal pair, a neighbour of another class, and the end of a row and the start of the next.
CELLS = {(0, 1, 1): 0.6, (1, 2, 1): 0.9, (1, 3, 2): 0.8, (2, 7, 1): 0.7, (3, 0, 1): 0.5}


@pytest.mark.parametrize("labels", [["background", "cat", "dog"], ["cat", "dog"]])
def test_cells_that_touch_make_one_box(labels):
    detector = tfl.Detector(fomo(grid(CELLS), (64, 32)), labels=labels)
    found = detector.detect(blank(80, 400))
    assert (detector.head, found.labels) == ("FOMO", ["cat", "dog", "cat", "cat"])
    np.testing.assert_allclose(found.scores, [0.9, 0.8, 0.7, 0.5], atol=1e-5)
    boxes = [(10, 0, 30, 200), (30, 100, 40, 200), (70, 200, 80, 300), (0, 300, 10, 400)]
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)

    detector.threshold, detector.classes, detector.max_detections = 0.65, "cat", 1
    np.testing.assert_allclose(detector.detect(blank(80, 400)).boxes, [(20, 100, 30, 200)])


def test_the_background_is_never_found():
    assert not tfl.Detector(fomo(grid({}), (64, 32))).detect(blank())


@pytest.mark.parametrize(("dtype", "white"), [("float32", 1), ("uint8", 255)])
def test_pictures_are_stretched_and_floats_get_0_to_1(dtype, white):
    net = tfl.Interpreter(fomo(grid({}), (64, 32), dtype))
    tfl.Detector(net).detect(blank(50, 90, 255))
    assert np.allclose(net.inputs[0].read(), white)


def test_other_grids_are_refused():
    heat_maps = yolo(grid(CELLS)[None], size=(64, 32))
    for model in (heat_maps, fomo(grid({}), (16, 8)), fomo(grid({}), (64, 64))):
        with pytest.raises(tfl.ModelError, match=r"float32\[1, 4, 8, 3\]"):
            tfl.Detector(model)
