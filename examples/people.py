"""Find people, their joints and their outlines in a photo, in the photo's own pixels.

    python people.py DETECTOR.tflite POSE.tflite SEGMENTER.tflite PHOTO RESULT.png

The models are an SSD with packed COCO labels, MoveNet for one person, and MediaPipe's selfie
segmentation. It needs Pillow, and prints a line for each person.
"""

import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

import tflite_cy as tfl

Pixels, Numbers = NDArray[np.uint8], NDArray[np.float64]
# MoveNet gives the nose, and then the left and right of each of these.
PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = ("nose", *(f"{side} {joint}" for joint in PAIRS for side in ("left", "right")))


def people(detector: tfl.Interpreter, pixels: Pixels) -> Iterator[Numbers]:
    """Give each person's left, top, right and bottom."""
    frame = tfl.Frame(pixels, filter="area")
    boxes, classes, scores, _ = (result[0] for result in detector.predict(frame))
    boxes = frame.placement(detector.inputs[0]).boxes(boxes)
    for (top, left, bottom, right), kind, score in zip(boxes, classes, scores, strict=True):
        is_person = score >= 0.5 and detector.model.labels[int(kind)] == "person"
        if is_person and min(right - left, bottom - top) >= 2:
            yield np.array([left, top, right, bottom])


def joints(pose: tfl.Interpreter, pixels: Pixels, box: Numbers) -> dict[str, Numbers]:
    """Give the x and y of each joint that is seen. The margin may reach outside the photo."""
    margin = (box[2:] - box[:2]) / 10
    frame = tfl.Frame(pixels, fit="letterbox", roi=[*(box[:2] - margin), *(box[2:] + margin)])
    rows = pose.predict(frame)[0, 0]  # y, x and score
    points = frame.placement(pose.inputs[0]).points(rows[:, 1::-1])
    return {JOINTS[at]: points[at] for at in np.flatnonzero(rows[:, 2] >= 0.3)}


def outline(segmenter: tfl.Interpreter, pixels: Pixels) -> NDArray[np.bool_]:
    frame = tfl.Frame(pixels, filter="area", mean=0, std=255)
    is_person = segmenter.predict(frame)[0, :, :, 0] > 0.5
    return frame.placement(segmenter.inputs[0]).mask(is_person)


def main(models: list[str], source: str, result: str) -> None:
    detector, pose, segmenter = map(tfl.Interpreter, models)
    pixels = np.asarray(ImageOps.exif_transpose(Image.open(source)).convert("RGB"))

    picture = Image.fromarray(np.where(outline(segmenter, pixels)[..., None], pixels, pixels // 3))
    pen, size = ImageDraw.Draw(picture), max(2, max(picture.size) // 300)
    for box in people(detector, pixels):
        pen.rectangle(box.tolist(), outline="yellow", width=size)
        words = ["person {:.0f} {:.0f} {:.0f} {:.0f}".format(*box)]
        for name, (x, y) in joints(pose, pixels, box).items():
            pen.ellipse([x - size, y - size, x + size, y + size], "lime")
            words.append(f"{name} {x:.0f} {y:.0f}")
        print(", ".join(words))
    picture.save(result)


if __name__ == "__main__":
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    main(sys.argv[1:4], *sys.argv[4:])
