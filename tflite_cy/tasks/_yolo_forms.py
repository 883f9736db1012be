"""Knows a YOLO head by the exporter's metadata, or else by its shape and its graph."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._model.label_maps import names_in_settings
from tflite_cy._schema.op_traits import last_node

if TYPE_CHECKING:
    from tflite_cy._frames.layout import ImageLayout
    from tflite_cy._schema.description import Subgraph

    from ._entry import Entry, Output

# The usual heads, and those for larger objects, for smaller ones and of the tiny models.
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_V5_ANCHORS_PER_CELL = 3
_KEEPS_VALUES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "TRANSPOSE")


class Form(NamedTuple):
    """How a head's channels are laid out.

    Attributes
    ----------
    kind : str
        "YOLOv8" has a centre, a size and the scores; "YOLOv5" has an objectness before the scores;
        "YOLOv10" has two corners, a score and a class, and needs no suppression.
    keypoints : tuple
        How many follow those channels, and whether each has 2 values or 3.
    """

    kind: str
    channels_first: bool
    class_count: int | None
    keypoints: tuple[int, int] = (0, 0)


def find_form(entry: Entry) -> tuple[Output, Form] | None:
    """Give None for a model that is not YOLO, and raise for a YOLO that is not read."""
    heads = [output for output in entry.outputs if output.rank == 3]
    if entry.photo is None or len(heads) != 1 or heads[0].shape[0] not in (1, -1):
        return None
    (output,), settings = heads, entry.settings
    is_described = "names" in settings and ("stride" in settings or "task" in settings)
    if is_described or entry.is_from_ultralytics:
        form = _described_form(entry, output, entry.photo)
    else:
        form = _form_by_shape(entry, output, entry.photo)
    return (output, form) if form and output.gives_reals else None


def _described_form(entry: Entry, output: Output, image: ImageLayout) -> Form | None:
    settings = entry.settings
    task, count = settings.get("task", "detect"), len(names_in_settings(settings))
    if task == "obb":
        raise entry.refusal("detector", "its boxes are rotated, and those are not read.")
    if entry.says("rtdetr", "rt-detr") or "detr" in str(settings.get("head")).lower():
        raise entry.refusal("detector", "it is an RT-DETR, whose head is not read.")
    if task not in ("detect", "pose", "segment"):
        return None
    if not count:
        return _form_by_shape(entry, output, image, is_yolo=True)

    keypoints = _keypoint_shape(entry) if task == "pose" else (0, 0)
    extra = keypoints[0] * keypoints[1] or _mask_channels(entry, output, image)
    _, first, last = output.shape
    cells = _cell_counts(image)
    # With one class or two, rows of anchors have as many channels as rows of detections.
    per_cell = {1: _V5_ANCHORS_PER_CELL, 2: 1}.get(count, 0)
    may_have_anchors = first in [per_cell * each for each in cells]
    is_suppressed = last == 6 + extra and (
        not may_have_anchors
        or _says_suppressed(settings)
        or _picked_scores(entry.graph, cells) is not None
    )
    if first == 4 + count + extra and (last in cells or not is_suppressed):
        return Form("YOLOv8", True, count, keypoints)
    if is_suppressed:
        return Form("YOLOv10", False, count, keypoints)
    if last == 5 + count + extra:
        return Form("YOLOv5", False, count, keypoints)
    if last == 4 + count + extra and first in cells:
        return Form("YOLOv8", False, count, keypoints)
    reason = f"no YOLO head of its shape has the {count:,} classes that its metadata names."
    raise entry.refusal("detector", reason)


def _says_suppressed(settings: dict[Any, Any]) -> bool:
    match settings:
        case {"end2end": True} | {"args": {"nms": True}}:
            return True
    return False


def _keypoint_shape(entry: Entry) -> tuple[int, int]:
    match entry.settings.get("kpt_shape"):
        case [int(count), 2 | 3 as values] if count > 0:
            return count, int(values)
    raise entry.refusal("detector", "it is for poses, and its metadata has no usable kpt_shape.")


def _form_by_shape(
    entry: Entry, output: Output, image: ImageLayout, is_yolo: bool = False
) -> Form | None:
    """Without metadata, the number of anchors must fit the input's size and the usual strides."""
    _, first, last = output.shape
    cells, extra = _cell_counts(image), _mask_channels(entry, output, image)
    may_be_v5 = first in [_V5_ANCHORS_PER_CELL * each for each in cells] and last > 5 + extra
    if last in cells and first > 4 + extra and not (may_be_v5 and first > last):
        parts = _channel_groups(entry.graph, output.info.index)
        starts = np.cumsum(parts).tolist()
        if len(starts) > 1 and 4 in starts and starts[starts.index(4) + 1] < first - extra:
            raise entry.refusal(
                "detector",
                "more than scores follow its boxes, such as keypoints or angles, and it has no "
                "metadata that says what. Export it with Ultralytics' metadata.",
            )
        return Form("YOLOv8", True, first - 4 - extra)
    is_said = is_yolo and (not may_be_v5 or _says_suppressed(entry.settings))
    picked = _picked_scores(entry.graph, cells)
    if last == 6 + extra and (is_said or picked is not None):
        return Form("YOLOv10", False, _classes_behind(entry.graph, picked))
    if may_be_v5:
        return Form("YOLOv5", False, last - 5 - extra)
    return None


def _cell_counts(image: ImageLayout) -> list[int]:
    """How many cells the grids of each usual head have together."""
    return [
        sum(-(-image.height // stride) * -(-image.width // stride) for stride in strides)
        for strides in _STRIDES
        if min(image.height, image.width) >= strides[-1]
    ]


def _mask_channels(entry: Entry, head: Output, image: ImageLayout) -> int:
    """A head that segments ends in a weight for each prototype, which a second output holds."""
    others = [output.shape for output in entry.outputs if output is not head]
    if len(others) != 1 or len(others[0]) != 4:
        return 0
    _, first, middle, last = others[0]
    quarter = image.height // 4, image.width // 4
    return first if (middle, last) == quarter != (first, middle) else last


def _channel_groups(graph: Subgraph, tensor: int, depth: int = 4) -> list[int]:
    """Give the channels of each of the parts that the last concatenations join."""
    shape, node = graph.tensors[tensor].shape, last_node(graph, tensor, ("QUANTIZE", "DEQUANTIZE"))
    parts = [graph.tensors[index].shape for index in node.inputs] if node else []
    is_joined = node is not None and node.name == "CONCATENATION" and depth > 0
    if (
        node is None
        or not is_joined
        or any(len(part) != 3 or part[2] != shape[2] for part in parts)
    ):
        return [shape[1]]
    return [group for index in node.inputs for group in _channel_groups(graph, index, depth - 1)]


def _picked_scores(graph: Subgraph, cells: list[int]) -> int | None:
    """Give the tensor by which the graph picks a YOLO's best anchors, if it does.

    RT-DETR picks anchors too, but a whole decoder with attention follows.
    """
    for node in graph.operators:
        shape = graph.tensors[node.inputs[0]].shape if node.name == "TOPK_V2" else ()
        if shape and shape[-1] in cells:
            later = graph.operators[node.index :]
            has_decoder = any(each.name in ("SOFTMAX", "FULLY_CONNECTED") for each in later)
            return None if has_decoder else node.inputs[0]
    return None


def _classes_behind(graph: Subgraph, picked: int | None) -> int | None:
    """Each anchor is picked by the maximum over its classes, whose input shows their number."""
    node = None if picked is None else last_node(graph, picked, _KEEPS_VALUES)
    if node is None or node.name != "REDUCE_MAX":
        return None
    taken, given = graph.tensors[node.inputs[0]].shape, graph.tensors[node.outputs[0]].shape
    return math.prod(taken) // max(math.prod(given), 1) or None
