"""Keeps XNNPACK from the nodes of MediaPipe's ops that it would get wrong.

It takes three of the ops by name, even from a user's `custom_ops`, and checks little. Its pooling
indices are integers that count column by column, where MediaPipe's are floats that count row by
row, and its unpooling trusts them. So it gets a pooling only with all that reads the indices.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tflite_cy._optimize.nodes.host import Disguise
from tflite_cy._runtime.plan import Runner
from tflite_cy._schema.op_traits import (
    MEDIAPIPE_POOL,
    MEDIAPIPE_TRANSPOSE_CONV,
    MEDIAPIPE_UNPOOL,
)
from tflite_cy.errors import DelegateError

from .settings import SAME, settings_of, window_of

if TYPE_CHECKING:
    from tflite_cy._runtime.interpreter import NativeInterpreter
    from tflite_cy._schema.description import Operator, Subgraph

_KNOWN_TO_XNNPACK = (MEDIAPIPE_TRANSPOSE_CONV, MEDIAPIPE_POOL, MEDIAPIPE_UNPOOL)


@contextmanager
def unfit_nodes_hidden(native: NativeInterpreter) -> Iterator[None]:
    """Apply XNNPACK within this."""
    disguises: list[Disguise] = []
    groups: list[set[tuple[int, int]]] = []
    for graph in native.layout.subgraphs:
        steps = native.plan.subgraphs[graph.index]
        named = {node.index for node in graph.operators if node.name in _KNOWN_TO_XNNPACK}
        known = named.intersection(step.index for step in steps)
        ours = known.intersection(step.index for step in steps if step.runner is Runner.SUPPLIED)
        for group in _fit_groups(graph, ours, native.library._capabilities.xnnpack_checks_shapes):
            known -= group
            groups.append({(graph.index, at) for at in group})
        disguises += [Disguise(native, graph.index, at) for at in known]
    yield
    for disguise in disguises:
        disguise.remove()
    if any(len(group) > 1 for group in groups):
        taken = native.plan.nodes_run_by(Runner.XNNPACK)
        if any(group & taken and group - taken for group in groups):
            raise DelegateError(f"XNNPACK would part a {MEDIAPIPE_POOL} from its unpooling")


def _fit_groups(graph: Subgraph, ours: set[int], checks_shapes: bool) -> Iterator[set[int]]:
    """Find the sets of nodes that XNNPACK may have, each as a whole."""
    ours = ours.intersection(_well_wired(graph))
    if not checks_shapes:
        ours = {at for at in ours if _declares_results(graph, graph.operators[at])}
    for node in (graph.operators[at] for at in ours):
        if node.name == MEDIAPIPE_TRANSPOSE_CONV and _is_fit_convolution(
            graph, node, checks_shapes
        ):
            yield {node.index}
        elif node.name == MEDIAPIPE_POOL and _is_fit_pooling(graph, node):
            indices = node.outputs[1]
            others = [
                other
                for other in graph.operators
                if other is not node and indices in other.inputs + other.outputs
            ]
            if indices not in graph.inputs + graph.outputs and all(
                other.index in ours and _undoes(graph, other, node) for other in others
            ):
                yield {node.index, *(other.index for other in others)}


def _is_fit_convolution(graph: Subgraph, node: Operator, checks_shapes: bool) -> bool:
    image, weights, bias = (graph.tensors[at].shape for at in node.inputs)
    if len(weights) != 4 or image[3:] != weights[3:] or bias != weights[:1]:
        return False
    numbers = settings_of(graph, node).numbers
    # An XNNPACK that checks no shapes writes out of bounds if a result is shorter than a stride. A
    # resize can make it so, unless one pixel already gives enough.
    return not any(
        math.isnan(trim) or (not checks_shapes and size - trim < stride)
        for size, stride, trim in zip(weights[1:3], numbers[:2], numbers[2:], strict=True)
    )


def _is_fit_pooling(graph: Subgraph, node: Operator) -> bool:
    """XNNPACK ignores the activation, and lets an index point into padding before the image."""
    window, image = window_of(node), graph.tensors[node.inputs[0]]
    if not _has_images(graph, node) or not window.is_tiled or window.activation:
        return False
    padding = max(-image.shape[1] % window.height, -image.shape[2] % window.width)
    if window.may_pad_before and (padding > 1 or -1 in image.shape_signature[1:3]):
        return False
    return window.height * window.width > 1


def _well_wired(graph: Subgraph) -> Iterator[int]:
    """Find the nodes whose operands are ready in time, and whose results all lead to an output.

    XNNPACK drops a result that does not, and then fails or crashes on the rest of the pooling.
    """
    needed = set(graph.outputs)
    written_later: set[int] = set()
    for node in reversed(graph.operators):
        if needed.issuperset(node.outputs) and written_later.isdisjoint(node.inputs + node.outputs):
            yield node.index
        if not (node.outputs and needed.isdisjoint(node.outputs)):
            needed.update(node.inputs)
        written_later.update(node.outputs)


def _undoes(graph: Subgraph, node: Operator, pooling: Operator) -> bool:
    if node.name != MEDIAPIPE_UNPOOL or not _has_images(graph, node):
        return False
    values, indices = node.inputs
    return (
        values != indices == pooling.outputs[1]
        and graph.tensors[values].shape == graph.tensors[indices].shape
        and window_of(node)[1:5] == window_of(pooling)[1:5]
    )


def _declares_results(graph: Subgraph, node: Operator) -> bool:
    """An XNNPACK that checks no shapes makes room for these, and then writes the true ones."""
    image, result = graph.tensors[node.inputs[0]].shape, graph.tensors[node.outputs[0]].shape
    if node.name == MEDIAPIPE_TRANSPOSE_CONV:
        return result[::3] == image[:1] + graph.tensors[node.inputs[1]].shape[:1]
    if not _has_images(graph, node):
        return False
    window = window_of(node)
    axes = (image[1], window.height), (image[2], window.width)
    if node.name == MEDIAPIPE_UNPOOL:
        size = [length * cells for length, cells in axes]
    else:
        size = [
            (length + (cells - 1) * (window.padding == SAME)) // cells for length, cells in axes
        ]
    return all(graph.tensors[at].shape == (image[0], *size, image[3]) for at in node.outputs)


def _has_images(graph: Subgraph, node: Operator) -> bool:
    shapes = [graph.tensors[at].shape for at in node.inputs + node.outputs]
    return all(len(shape) == 4 and 0 not in shape for shape in shapes)
