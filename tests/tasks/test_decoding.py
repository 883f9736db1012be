"""The C decoders against NumPy, on seeded heads that lie against guard pages."""

from itertools import product

import numpy as np
import pytest
from support import reference_boxes as reference
from support.frame_cases import guarded_room
from support.instruction_sets import CONVERSIONS, using_conversions

from tflite_cy._arrays.quantization import Quantization
from tflite_cy.tasks._boxes import decode_anchors, decode_cells

# Every value is a multiple of 1/128, so that sums are exact and ties are many.
STORAGE = {"float32": None, "int8": (1 / 128, -100), "uint8": (1 / 128, 7)}
EVERYTHING = (0.25, 0.7, None, 300)


@pytest.fixture(params=CONVERSIONS)
def loops(request):
    with using_conversions(request.param):
        yield


@pytest.fixture(scope="module")
def room():
    return guarded_room()


def stored(levels, dtype, rng, room):
    """Give a head against either guard page or where a sanitizer watches, and its real values."""
    size = levels.size * np.dtype(dtype).itemsize
    memory = (room[:size], room[-size:], np.empty(size, np.uint8))[rng.integers(3)]
    head = memory.view(dtype).reshape(1, *levels.shape)
    if STORAGE[dtype]:
        head[0] = levels + STORAGE[dtype][1]
        return head, Quantization(*STORAGE[dtype]), reference.real(head[0], *STORAGE[dtype])
    head[0] = levels / 128
    for odd in (np.nan, np.inf, -np.inf) if rng.random() < 0.3 else ():
        head[rng.random(head.shape) < 0.02] = odd
    return head, None, head[0].copy()


def some_selection(rng, classes):
    wanted = set(rng.integers(0, classes, 3).tolist()) if rng.random() < 0.3 else None
    threshold = rng.choice([0, 0.25, 0.3, 0.5, 1], p=[0.1, 0.3, 0.3, 0.2, 0.1])
    return threshold, rng.choice([0, 0.25, 0.5, 1]), wanted, int(rng.choice([1, 7, 300]))


def assert_same(result, expected, case):
    for ours, theirs in zip(result, expected, strict=True):
        assert ours.shape == theirs.shape and np.allclose(ours, theirs, 0, 1e-6), case


@pytest.mark.parametrize("dtype", STORAGE)
@pytest.mark.parametrize("channels_first", [True, False])
def test_anchors(loops, room, dtype, channels_first):
    rng, total = np.random.default_rng([len(dtype), channels_first]), 0
    for places, classes in product((1, 7, 31, 33, 63, 64, 65, 129, 257), (1, 2, 3, 4, 5, 9, 33)):
        objectness, extra = bool(rng.integers(2)), int(rng.choice([0, 0, 5]))
        levels = rng.integers(-7, 129, (places, 4 + objectness + classes + extra))
        scores = levels[:, 4 + objectness :][:, :classes]
        scores[rng.random(scores.shape) > rng.choice([0.02, 0.2, 1]) / classes] = 1
        scores[-1, -1] = rng.choice([1, 128])
        head, quantization, reals = stored(levels.T if channels_first else levels, dtype, rng, room)
        threshold, iou, wanted, most = selection = some_selection(rng, classes)
        expected = reference.anchors(
            *(reals.T if channels_first else reals, classes),
            **{"objectness": objectness, "threshold": threshold, "iou": iou},
            **{"wanted": wanted, "most": most},
        )
        form = channels_first, classes, objectness
        result = decode_anchors(head, quantization, form, (64, 32), selection)
        assert_same(result, expected, (places, form, selection))
        total += len(expected.scores)
    assert total > 100


@pytest.mark.parametrize("dtype", STORAGE)
def test_cells(loops, room, dtype):
    rng, total = np.random.default_rng(len(dtype)), 0
    for shape in product((1, 2, 5, 12), (1, 3, 13), (2, 3, 6)):
        levels = rng.integers(0, 129, shape) * (rng.random(shape) < rng.choice([0.2, 0.5, 1]))
        head, quantization, reals = stored(levels, dtype, rng, room)
        threshold, _, wanted, most = selection = some_selection(rng, shape[2])
        expected = reference.cells(reals, threshold=threshold, wanted=wanted, most=most)
        assert_same(decode_cells(head, quantization, selection), expected, (shape, selection))
        total += len(expected.scores)
    assert total > 50


@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("axis", [0, 1])
def test_any_centre_beyond_3_means_pixels(channels_first, dtype, axis):
    rows = np.zeros((70, 5), dtype)
    rows[0] = 2, 2, 2, 2, 1
    for last, expected in ((3, [1, 1, 3, 3]), (4, [0.1, 0.05, 0.3, 0.15])):
        rows[-1, axis] = last
        head = np.ascontiguousarray(rows.T if channels_first else rows)[None]
        form = Quantization(1.0, 0), (channels_first, 1, False)
        assert np.allclose(decode_anchors(head, *form, (10, 20), EVERYTHING)[0], [expected])


@pytest.mark.parametrize(
    ("head", "classes", "error"),
    [
        (np.zeros((1, 6, 9), "float32"), 3, ValueError),
        (np.zeros((1, 6, 9), "float32"), 0, ValueError),
        (np.zeros((2, 6, 9), "float32"), 2, ValueError),
        (np.zeros((6, 9), "float32"), 2, ValueError),
        (np.zeros((1, 6, 0), "float32"), 2, ValueError),
        (np.zeros((1, 6, 18), "float32")[..., ::2], 2, ValueError),
        (np.zeros((1, 6, 9), np.dtype("float32").newbyteorder()), 2, ValueError),
        (np.zeros((1, 6, 9), "float16"), 2, TypeError),
    ],
)
def test_a_head_that_the_loops_would_misread_is_refused(head, classes, error):
    with pytest.raises(error, match="the head"):
        decode_anchors(head, None, (True, classes, False), (64, 64), EVERYTHING)
