"""Reads detectors' outputs in plain NumPy, from the formats alone and with none of our code."""

from typing import NamedTuple

import numpy as np


class Found(NamedTuple):
    """Best first. Boxes are left, top, right and bottom, and `places` their anchors or cells."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    places: np.ndarray

    def take(self, index):
        return Found(*(member[index] for member in self))


def real(stored, scale=None, zero_point=0):
    """What an output's stored values stand for, in float32 as the runtime has it."""
    values = np.asarray(stored).astype(np.float32)
    return (values - np.float32(zero_point)) * np.float32(scale) if scale else values


def _ranked(boxes, scores, classes, threshold, wanted):
    found = Found(np.asarray(boxes, float), scores, classes.astype(int), np.arange(len(scores)))
    counts = (scores >= np.float32(threshold)) & np.isfinite(found.boxes).all(axis=1)
    if wanted is not None:
        counts &= np.isin(found.classes, list(wanted))
    found = found.take(counts)
    return found.take(np.argsort(-found.scores, kind="stable"))


def _overlaps(box, others):
    """Intersection over union."""
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    both = sides.clip(0).prod(axis=1)
    either = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - both
    return np.divide(both, either, out=np.zeros_like(both), where=both > 0)


def anchors(rows, classes, *, objectness=False, threshold=0.25, iou=0.7, wanted=None, most=300):
    """A raw YOLO head, as a row for each anchor. The boxes keep its units."""
    by_class = rows[:, 4 + objectness :][:, :classes]
    by_class = np.where(np.isnan(by_class), -np.inf, by_class)
    with np.errstate(invalid="ignore"):
        scores = by_class.max(axis=1) * (rows[:, 4] if objectness else np.float32(1))
        if objectness:  # YOLOv5 holds it against the threshold by itself first.
            scores[rows[:, 4] < np.float32(threshold)] = np.nan
        centres, sizes = rows[:, :2].astype(float), abs(rows[:, 2:4].astype(float))
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    found = _ranked(boxes, scores, by_class.argmax(axis=1), threshold, wanted)
    stays = np.ones(len(found.scores), bool)
    for at, (box, kind) in enumerate(zip(found.boxes, found.classes, strict=True)):
        if stays[at]:
            rivals = found.take(slice(at + 1, None))
            stays[at + 1 :] &= (rivals.classes != kind) | (_overlaps(box, rivals.boxes) <= iou)
    return found.take(stays).take(slice(most))


def suppressed(rows, *, threshold=0.25, wanted=None, most=300):
    """Rows of corners, a score and a class."""
    return _ranked(rows[:, :4], rows[:, 4], rows[:, 5].round(), threshold, wanted).take(slice(most))


def detection_op(boxes, classes, scores, count, *, threshold=0.25):
    """The op's outputs, with one class for each box."""
    rows = slice(int(count[0]))
    corners = boxes[0, rows][:, [1, 0, 3, 2]]
    return _ranked(corners, scores[0, rows], classes[0, rows], threshold, None)


def cells(grid, *, threshold=0.25, wanted=None, most=300):
    """FOMO's `[height, width, classes]`. The boxes are fractions of the grid."""
    height, width, classes = grid.shape
    groups = []
    for kind in range(1, classes):
        left = {tuple(at) for at in np.argwhere(grid[..., kind] >= np.float32(threshold)).tolist()}
        while left and (wanted is None or kind in wanted):
            group = [min(left)]
            left.remove(group[0])
            for y, x in group:
                touching = left & {(y + dy, x + dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1)}
                left -= touching
                group += touching
            ys, xs = np.array(group).T
            box = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) / ([width, height] * 2)
            groups.append((box, grid[ys, xs, kind].max(), kind, ys[0] * width + xs[0]))
    groups.sort(key=lambda group: (-group[1], group[3], group[2]))
    boxes, scores, kinds, places = (np.array([g[n] for g in groups[:most]]) for n in range(4))
    return Found(boxes.reshape(-1, 4), scores, kinds, places)


def points_in_frame(xy, input_size, frame_size, fit, roi=None):
    """From fractions of the input to the frame's pixels. Sizes are a width and a height."""
    edges = np.array(roi or (0, 0, *frame_size), float)
    origin, seen, whole = edges[:2], edges[2:] - edges[:2], np.array(input_size, float)
    if fit == "letterbox":
        used = np.round(seen * (whole / seen).min())
        return origin + (xy * whole - (whole - used) // 2) * seen / used
    if fit == "crop":
        kept = np.round(whole * (seen / whole).min())
        return origin + (seen - kept) // 2 + xy * kept
    return origin + xy * seen


def boxes_in_frame(boxes, input_size, frame_size, fit, roi=None):
    corners = points_in_frame(np.reshape(boxes, (-1, 2, 2)), input_size, frame_size, fit, roi)
    return corners.clip(0, frame_size).reshape(-1, 4)
