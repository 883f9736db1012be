"""Knows a YOLO head by the exporter's metadata or by its shape, and reads it.

Ultralytics' exports differ. Boxes are fractions of the input in most and pixels in some, and for a
year keypoints were pixels beside boxes in fractions. The metadata does not say, so the values do.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._frames.scaling import ZERO_TO_ONE
from tflite_cy._model.label_maps import names_in_settings
from tflite_cy._schema.op_traits import last_node
from tflite_cy.errors import ModelError, ShapeError

from ._box_heads import BoxHead, Found, Selection, has_stored_bytes, with_ordered_corners
from ._boxes import LARGEST_FRACTION, decode_anchors
from ._task import Custom

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._frames.layout import ImageLayout
    from tflite_cy._frames.placement import Parts
    from tflite_cy._schema.description import Subgraph

    from ._entry import Entry, Output
    from ._labels import OutputLabels
    from ._task import Arrays

# The usual heads, and those for larger objects, for smaller ones and of the tiny models.
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_V5_ANCHORS_PER_CELL = 3
_PADDING_LEVEL = 114
# A quantized score of 1 can come out a little higher.
_HIGHEST_SCORE = 1.3
# Eight bits that hold the pixels of even a 32 by 32 input have coarser steps.
_COARSEST_STEP = 0.1
_USUAL_CLASSES = 80


class _Form(NamedTuple):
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


class _YoloHead(BoxHead):
    def __init__(self, entry: Entry, labels: OutputLabels, output: Output, form: _Form) -> None:
        super().__init__(entry, output, form.class_count, labels.for_objects(output, form[2]))
        self.kind, self._form = form.kind, form
        self.reads_stored = has_stored_bytes(output) and form.kind != "YOLOv10"
        self._channel_axis = 1 if form.channels_first else 2
        self._anchor_form = form.channels_first, form.class_count or 0, form.kind == "YOLOv5"
        self.custom = Custom("letterbox", _PADDING_LEVEL)
        if entry.runner._arguments[0].offers_reals:
            self.custom = self.custom._replace(scaling=ZERO_TO_ONE)

    def find(self, outputs: Arrays, selection: Selection, place: Parts | None) -> Found:
        form, output, values = self._form, self.output, self.stored(outputs)
        if values.shape[self._channel_axis] != output.shape[self._channel_axis]:
            raise ShapeError(f"output {output.name!r} is {output.shape}, got {values.shape}")
        if place is None:
            height, width, _, _ = self.entry.layout(keeps_size=True)
            size = max(width, 1), max(height, 1)
        else:
            size = place[3].input_length, place[2].input_length
        if form.kind == "YOLOv10":
            found = self._suppressed(values[0], size).selected(selection)
        else:
            self._refuse_logits(values)
            boxes, scores, classes, places = decode_anchors(
                values, output.quantization, self._anchor_form, size, selection
            )
            keypoints = None
            if form.keypoints[0]:
                rows = values[0][:, places].T if form.channels_first else values[0][places]
                keypoints = self._keypoints(output.reals(rows), size)
            found = Found(boxes, scores, classes, keypoints)
        if len(found.scores) and found.scores.item(0) > _HIGHEST_SCORE:
            raise self._misfit(f"it has a score of {found.scores[0]:.3g}")
        return found

    def _refuse_logits(self, values: NDArray[Any]) -> None:
        """Nearly every logit is far below 0, so one of the last anchor's tells."""
        score = values.item((0, 4, -1) if self._form.channels_first else (0, -1, 4))
        if isinstance(score, int) and (quantization := self.output.quantization):
            score = (score - quantization.zero_point) * quantization.scale
        if -np.inf < score < 1 - _HIGHEST_SCORE:
            raise self._misfit(f"it has a score of {score:.3g}")

    def _suppressed(self, rows: NDArray[np.float32], size: tuple[int, int]) -> Found:
        # An export with `nms=True` fills up with rows that score 0.
        rows = rows[(rows[:, 4] > 0) & np.isfinite(rows[:, :6]).all(axis=1)]
        # In a quantized head the class shares the scale of the rest.
        classes, step = np.rint(rows[:, 5]), np.max((self.output.quantization or (0,))[0])
        is_class = (abs(rows[:, 5] - classes) <= step + 0.01) & (classes >= 0)
        if not (is_class & (classes < (self.class_count or 1 << 31))).all():
            raise self._misfit("its sixth column is not one of its classes")
        boxes = with_ordered_corners(rows[:, :4])
        if (boxes > LARGEST_FRACTION).any():
            boxes /= size * 2
        keypoints = self._keypoints(rows, size) if self._form.keypoints[0] else None
        return Found(boxes, rows[:, 4], classes.astype(np.intp), keypoints)

    def _keypoints(self, rows: NDArray[Any], size: tuple[int, int]) -> NDArray[np.float64]:
        count, values = self._form.keypoints
        keypoints = np.ones((len(rows), count, 3))
        keypoints[..., :values] = rows[:, -count * values :].reshape(-1, count, values)
        points = keypoints[..., :2]
        if ((points > LARGEST_FRACTION) & (points < np.inf)).any():
            points /= size
        return keypoints

    def _misfit(self, reason: str) -> ModelError:
        return self.entry.refusal("detector", f"it has the shape of {self.kind}, but {reason}.")


def yolo_head(entry: Entry, labels: OutputLabels) -> BoxHead | None:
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
    if form is None or not output.gives_reals:
        return None
    # A suppressed head's range must also hold the numbers of its classes.
    for_classes = (form.class_count or _USUAL_CLASSES) / 200 if form.kind == "YOLOv10" else 0
    step = np.max(output.quantization.scale) if output.quantization else 0
    if step > min(max(_COARSEST_STEP, for_classes), 1):
        raise entry.refusal(
            "detector",
            f"its output is quantized in steps of {step:.3g}, which leaves nothing of the scores. "
            "Export it with boxes as fractions of the input, or with a float head.",
        )
    return _YoloHead(entry, labels, output, form)


def _described_form(entry: Entry, output: Output, image: ImageLayout) -> _Form | None:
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
        not may_have_anchors or _says_suppressed(settings) or _picks_anchors(entry.graph, cells)
    )
    if first == 4 + count + extra and (last in cells or not is_suppressed):
        return _Form("YOLOv8", True, count, keypoints)
    if is_suppressed:
        return _Form("YOLOv10", False, count, keypoints)
    if last == 5 + count + extra:
        return _Form("YOLOv5", False, count, keypoints)
    if last == 4 + count + extra and first in cells:
        return _Form("YOLOv8", False, count, keypoints)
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
) -> _Form | None:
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
        return _Form("YOLOv8", True, first - 4 - extra)
    is_said = is_yolo and (not may_be_v5 or _says_suppressed(entry.settings))
    if last == 6 + extra and (is_said or _picks_anchors(entry.graph, cells)):
        return _Form("YOLOv10", False, None)
    if may_be_v5:
        return _Form("YOLOv5", False, last - 5 - extra)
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


def _picks_anchors(graph: Subgraph, cells: list[int]) -> bool:
    """Whether the graph takes the best of a YOLO's anchors, and has none of RT-DETR's attention.

    That model also takes the best anchors, but a whole decoder follows.
    """
    for node in graph.operators:
        shape = graph.tensors[node.inputs[0]].shape if node.name == "TOPK_V2" else ()
        if shape and shape[-1] in cells:
            later = graph.operators[node.index :]
            return not any(each.name in ("SOFTMAX", "FULLY_CONNECTED") for each in later)
    return False
