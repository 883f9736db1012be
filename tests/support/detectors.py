"""Small detectors, classifiers and segmenters. Most give the same outputs for any picture."""

import json

import numpy as np

from .model_builder import ModelBuilder, f32, i8, support_metadata, tensor_metadata, u8

AXIS_LABELS, VALUE_LABELS, CALIBRATION = 2, 3, 4
PETS = ("cat", "dog", "bird")
# The scale and the zero point with which each type holds 0 to 1.
STORAGE = {"int8": (1 / 250, -125), "uint8": (1 / 250, 3), "int16": (1 / 30000, 0)}
# Centre, size, class and score.
CAT, DOG = (0.25, 0.5, 0.2, 0.4, 0, 0.9), (0.7, 0.4, 0.4, 0.2, 1, 0.6)
CORNERS = np.array([[0.15, 0.3, 0.35, 0.7], [0.5, 0.3, 0.9, 0.5]])


def blank(width=64, height=64, level=0):
    return np.full((height, width, 3), level, np.uint8)


def anchor_count(width=64, height=64):
    return sum((width // stride) * (height // stride) for stride in (8, 16, 32))


def v8_head(objects=(CAT, DOG), classes=3, size=(64, 64), extra=0):
    """`[1, 4 + classes + extra, N]`, with the objects at anchors 0, 1, 2...

    What follows an object's score goes in the extra channels.
    """
    rows = np.zeros((anchor_count(*size), 4 + classes + extra), f32)
    for row, (x, y, width, height, kind, score, *more) in zip(rows, objects, strict=False):
        row[:4], row[4 + kind] = (x, y, width, height), score
        row[4 + classes :][: len(more)] = more
    return rows.T[None].copy()


def v5_head(objects=(CAT, DOG), classes=3, size=(64, 64), extra=0):
    """`[1, 3 N, 5 + classes + extra]`. Each score is split between the objectness and the class."""
    rows = v8_head(objects, classes, size, extra)[0].T
    rows[:, 4 : 4 + classes] **= 0.5
    rows = np.insert(rows, 4, rows[:, 4 : 4 + classes].max(axis=1), axis=1)
    return np.pad(rows, [(0, 2 * len(rows)), (0, 0)])[None]


def v10_head(objects=(CAT, DOG), rows=25, extra=0):
    """`[1, rows, 6 + extra]`, filled up with zeros."""
    head = np.zeros((1, rows, 6 + extra), f32)
    for row, (x, y, width, height, kind, score, *more) in zip(head[0], objects, strict=False):
        row[:6] = x - width / 2, y - height / 2, x + width / 2, y + height / 2, score, kind
        row[6:][: len(more)] = more
    return head


def ultralytics(names=PETS, task="detect", **more):
    """The exporter's settings."""
    names = dict(enumerate(names))
    return {"author": "Ultralytics", "stride": 32, "task": task, "names": names, **more}


def image_input(graph, size=(64, 64), dtype="float32", planar=False, batch=1):
    width, height = size
    shape = [batch, 3, height, width] if planar else [batch, height, width, 3]
    return graph.input("image", dtype, shape, scale=1 / 255 if dtype == "uint8" else None)


def fixed_output(graph, name, values, dtype="float32", storage=None):
    """Add an output that has these real values."""
    scale, zero_point = storage or STORAGE.get(dtype, (None, 0))
    stored = np.round(np.asarray(values) / scale) + zero_point if scale else values
    form = {"scale": scale, "zero_point": zero_point}
    operands = [graph.constant(stored, dtype, **form), graph.constant(list(np.shape(values)))]
    graph.op("RESHAPE", operands, [graph.output(name, dtype, np.shape(values), **form)])


def packed(model, settings):
    return model.build(files=settings and {"metadata.json": json.dumps(settings)})


def yolo(*outputs, settings=None, size=(64, 64), planar=False, dtype="float32", storage=None):
    model = ModelBuilder()
    image_input(model.main, size, planar=planar)
    for at, values in enumerate(outputs):
        fixed_output(model.main, f"head{at}", values, dtype, storage)
    return packed(model, settings)


def fomo(chances, size=(64, 64), dtype="float32"):
    """`chances` are `[height, width, classes]`, and each cell's sum to 1."""
    model = ModelBuilder()
    g = model.main
    image_input(g, size, dtype)
    logits = g.constant(np.log(np.maximum(chances, 1e-9), dtype=f32)[None])
    g.op("SOFTMAX", [logits], [g.output("grid", shape=[1, *chances.shape])])
    return model.build()


def described(name=None, files=(), calibration=None):
    """An output's metadata. A file is a name, a kind and perhaps a locale.

    `calibration` is a transformation and a default score.
    """
    table = tensor_metadata(name)
    table[6] = [{0: file, 2: i8(kind), 3: next(iter(more), None)} for file, kind, *more in files]
    if calibration:
        table[4] = [{0: u8(2), 1: {0: i8(calibration[0]), 1: f32(calibration[1])}}]
    return table


def finished(model, about=(), files=None):
    """With a signature named "serve". `about` has each output's metadata."""
    model.signature("serve", model.main)
    if about:
        model.metadata("TFLITE_METADATA", support_metadata(outputs=about))
    return model.build(files=files)


# The op's three boxes as left, top, right and bottom, and their scores for each of `PETS`.
SSD_BOXES = np.array([[0.1, 0.2, 0.3, 0.6], [0.5, 0.1, 0.9, 0.3], [0.6, 0.6, 0.8, 0.9]])
SSD_SCORES = np.array([[0.99, 0.9, 0.01], [0.02, 0.85, 0.95], [0.4, 0.15, 0.03]])


def ssd(order=(0, 1, 2, 3), about=(), files=None, **options):
    """Ends in the detection op. `order` picks the op's outputs for the graph."""
    model = ModelBuilder()
    g = model.main
    image_input(g, (32, 32), "uint8")
    first, second = SSD_BOXES[:, [1, 0]], SSD_BOXES[:, [3, 2]]
    anchors = np.hstack([(first + second) / 2, second - first])
    operands = np.zeros((1, 3, 4)), np.pad(SSD_SCORES, [(0, 0), (1, 0)])[None], anchors
    results = [g.tensor(f"op:{role}") for role in range(4)]
    settings = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3}
    settings |= {f"{axis}_scale": 1.0 for axis in "yxhw"}
    settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.5}
    constants = [g.constant(each, "float32") for each in operands]
    g.custom("TFLite_Detection_PostProcess", constants, results, settings | options)
    g.outputs += [results[role] for role in order]
    return finished(model, about, files)


def fixed_scores(*outputs, about=(), files=None):
    """Each output is a list of values, or an op such as "SOFTMAX" and the list that it takes."""
    model = ModelBuilder()
    g = model.main
    image_input(g, (8, 8), "uint8")
    for at, each in enumerate(outputs):
        if isinstance(each[0], str):
            result = g.output(f"out{at}", shape=[1, len(each[1])])
            g.op(each[0], [g.constant([each[1]], "float32")], [result])
        else:
            fixed_output(g, f"out{at}", [each])
    return finished(model, about, files)


def colour_classifier(size=(8, 8), planar=False, settings=None):
    """Scores red, green and blue by their means, for a batch of any size."""
    model = ModelBuilder()
    g = model.main
    operands = [image_input(g, size, planar=planar, batch=-1), g.constant([1 + planar, 2 + planar])]
    g.op("MEAN", operands, [g.output("means", shape=[-1, 3])])
    return packed(model, settings) if settings else finished(model)


def colour_segmenter(ending="ARG_MAX", size=(16, 16), planar=False):
    """A pixel's class is its brightest channel. `ending` is ARG_MAX, SOFTMAX, or ABS for logits."""
    model = ModelBuilder()
    g = model.main
    image, (width, height) = image_input(g, size, planar=planar), size
    if ending == "ARG_MAX":
        result = g.output("mask", "int32", [1, height, width])
        g.op(ending, [image, g.constant([1 if planar else 3])], [result])
    else:
        shape = [1, 3, height, width] if planar else [1, height, width, 3]
        g.op(ending, [image], [g.output("mask", shape=shape)])
    return finished(model)
