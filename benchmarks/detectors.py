"""Both sides of the rows on detectors. They look at a 720p photo of four animals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import tflite_cy as tfl

from . import peers
from .timing import MODELS, Timer, model_path, statement

_THRESHOLD, _IOU, _PADDING = 0.25, 0.7, 114
_WIDTH, _HEIGHT, _SIDE = 1280, 720, 640
# Where the frame lies in the letterboxed input.
_ROWS = slice(140, 500)


def _photo() -> NDArray[np.uint8]:
    """In BGR order, as OpenCV's cameras give."""
    from PIL import Image

    with Image.open(MODELS.with_name("inputs") / "cats_and_dogs.jpg") as image:
        return np.asarray(image.resize((_WIDTH, _HEIGHT)))[..., ::-1].copy()


def _head(name: str) -> tuple[tfl.Detector, tfl.Frame, NDArray[Any]]:
    net = tfl.Interpreter(model_path(name))
    detector = tfl.Detector(net)
    frame = detector.frame(tfl.Frame(_photo(), order="bgr"))
    return detector, frame, net.run(frame)


def _numpy_decoder(name: str) -> Any:
    """A quantized head is compared with the threshold as it is stored."""
    from cv2.dnn import NMSBoxesBatched

    scale, zero_point, _ = tfl.Model(model_path(name)).outputs[0].quantization or (1, 0, None)
    lowest = _THRESHOLD if scale == 1 else int(np.ceil(_THRESHOLD / scale + zero_point))
    gain = _WIDTH / _SIDE
    offset, limits = np.float32([0, _ROWS.start * gain]), np.float32([_WIDTH, _HEIGHT] * 2)

    def decode(head: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        rows = head[0]
        anchors = rows[:, np.flatnonzero(rows[4:].max(axis=0) >= lowest)].T
        if scale != 1:
            anchors = (anchors.astype(np.float32) - zero_point) * scale
        classes, scores = anchors[:, 4:].argmax(axis=1), anchors[:, 4:].max(axis=1)
        boxes = anchors[:, :4] * _WIDTH
        boxes[:, :2] -= boxes[:, 2:] / 2 + offset
        kept = NMSBoxesBatched(boxes, scores, classes, _THRESHOLD, _IOU)
        boxes = boxes[kept]
        boxes[:, 2:] += boxes[:, :2]
        return boxes.clip(0, limits), scores[kept], classes[kept]

    return decode


def _check(name: str, boxes: NDArray[Any]) -> None:
    """Both sides must find the same, though OpenCV resizes with other rounding."""
    detector, frame, head = _head(name)
    ours = detector.decode(head, frame).boxes
    distances = abs(ours[:, None] - boxes).max(axis=2)
    if len(ours) < 4 or max(distances.min(0).max(), distances.min(1).max()) > 25:
        raise AssertionError(f"{name}: we find {ours}, and the peer {boxes}")


def our_decoding(name: str) -> Timer:
    detector, frame, head = _head(name)
    return statement("decode(head, frame)", decode=detector.decode, head=head, frame=frame)


def numpy_decoding(name: str) -> Timer:
    decode, (_, _, head) = _numpy_decoder(name), _head(name)
    _check(name, decode(head)[0])
    return statement("decode(head)", decode=decode, head=head)


def our_loop(name: str) -> Timer:
    names = {"detect": tfl.Detector(model_path(name)).detect, "Frame": tfl.Frame}
    return statement("detect(Frame(pixels, order='bgr'))", pixels=_photo(), **names)


def official_loop(name: str) -> Timer:
    """For an int8 input. The padding is written once, and the head is read through a view."""
    import cv2

    cv2.setNumThreads(1)
    net, decode = peers.interpreter(name), _numpy_decoder(name)
    source = net.tensor(net.get_input_details()[0]["index"])
    result = net.tensor(net.get_output_details()[0]["index"])
    source()[...] = _PADDING - 128
    small, rgb = np.empty((2, _ROWS.stop - _ROWS.start, _SIDE, 3), np.uint8)

    def detect(pixels: NDArray[np.uint8]) -> Any:
        cv2.cvtColor(cv2.resize(pixels, small.shape[1::-1], small), cv2.COLOR_BGR2RGB, rgb)
        np.bitwise_xor(rgb, 128, out=source()[0, _ROWS].view(np.uint8))
        net.invoke()
        return decode(result())

    _check(name, detect(_photo())[0])
    return statement("detect(pixels)", detect=detect, pixels=_photo())
