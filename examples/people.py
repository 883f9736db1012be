"""Find people, their joints and their outlines in a photo, in the photo's own pixels.

    python people.py DETECTOR.tflite POSE.tflite SEGMENTER.tflite PHOTO RESULT.png

The models are a detector with packed COCO labels, such as an SSD or a YOLO, MoveNet for one person,
and MediaPipe's selfie segmentation. It prints a line for each person.
"""

import sys

import numpy as np
from numpy.typing import NDArray
from PIL import ImageDraw

import tflite_cy as tfl

Numbers = NDArray[np.float64]
# MoveNet gives the nose, and then the left and right of each of these.
PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
JOINTS = ("nose", *(f"{side} {joint}" for joint in PAIRS for side in ("left", "right")))


def joints(pose: tfl.Interpreter, photo: str, box: Numbers) -> dict[str, Numbers]:
    """Give the x and y of each joint that is seen. The margin may reach outside the photo."""
    margin = 1 + (box[2:] - box[:2]) / 10
    frame = tfl.Frame.open(photo, fit="letterbox", roi=[*(box[:2] - margin), *(box[2:] + margin)])
    rows = pose.predict(frame)[0, 0]  # y, x and score
    points = frame.placement(pose.inputs[0]).points(rows[:, 1::-1])
    return {JOINTS[at]: points[at] for at in np.flatnonzero(rows[:, 2] >= 0.3)}


def main(detector: str, pose: str, segmenter: str, photo: str, result: str) -> None:
    people = tfl.Detector(detector, threshold=0.5, classes=["person"]).detect(photo)
    outlines = tfl.Segmenter(segmenter, labels=["person"], mean=0, std=255).segment(photo)
    movenet = tfl.Interpreter(pose)

    picture = people.draw(outlines.draw())
    pen, size = ImageDraw.Draw(picture), max(2, max(picture.size) // 300)
    for box in people.boxes:
        words = ["person {:.0f} {:.0f} {:.0f} {:.0f}".format(*box)]
        for name, (x, y) in joints(movenet, photo, box).items():
            pen.ellipse([x - size, y - size, x + size, y + size], "lime")
            words.append(f"{name} {x:.0f} {y:.0f}")
        print(", ".join(words))
    picture.save(result)


if __name__ == "__main__":
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    main(*sys.argv[1:])
