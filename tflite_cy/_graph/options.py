"""The options of the ops that the engine knows, by name."""

from typing import Any

from tflite_cy._schema.description import Operator

# An op's union tag, and its fields in order: each with its name, its type and its default.
Fields = tuple[tuple[str, str, int], ...]
_ACTIVATION: Fields = (("activation", "int8", 0),)
_WINDOW: Fields = (("padding", "int8", 0), ("stride_x", "int32", 0), ("stride_y", "int32", 0))
_DILATION: Fields = (("dilation_x", "int32", 1), ("dilation_y", "int32", 1))
_POOL: Fields = (*_WINDOW, ("width", "int32", 0), ("height", "int32", 0), *_ACTIVATION)
_SAMPLING: Fields = (("aligns_corners", "uint8", 0), ("centres_pixels", "uint8", 0))
_MASKS: Fields = tuple((mask, "int32", 0) for mask in ("begin", "end", "ellipsis", "new", "shrink"))
OPTIONS: dict[str, tuple[int, Fields]] = {
    "ADD": (11, _ACTIVATION),
    "AVERAGE_POOL_2D": (5, _POOL),
    "CONCATENATION": (10, (("axis", "int32", 0), *_ACTIVATION)),
    "CONV_2D": (1, (*_WINDOW, *_ACTIVATION, *_DILATION)),
    "DEPTHWISE_CONV_2D": (2, (*_WINDOW, ("multiplier", "int32", 0), *_ACTIVATION, *_DILATION)),
    "FULLY_CONNECTED": (8, (*_ACTIVATION, ("format", "int8", 0), ("keeps_dims", "uint8", 0))),
    "GELU": (116, (("approximate", "uint8", 0),)),
    # A float, which is only ever copied.
    "LEAKY_RELU": (75, (("alpha_bits", "uint32", 0),)),
    "MAX_POOL_2D": (5, _POOL),
    "MEAN": (27, (("keeps_dims", "uint8", 0),)),
    "MUL": (21, _ACTIVATION),
    "RESIZE_BILINEAR": (15, (("height", "int32", 0), ("width", "int32", 0), *_SAMPLING)),
    "RESIZE_NEAREST_NEIGHBOR": (74, _SAMPLING),
    "SPLIT": (35, (("count", "int32", 0),)),
    "SPLIT_V": (79, (("count", "int32", 0),)),
    "STRIDED_SLICE": (32, (*_MASKS, ("offset", "uint8", 0))),
    "SUB": (28, _ACTIVATION),
}
SAME, VALID = 0, 1


def options_of(node: Operator) -> dict[str, Any]:
    """As in the runtime, a node with no table of the right kind has zeros."""
    tag, fields = OPTIONS.get(node.name, (0, ()))
    table = node.options
    if table is None or node.options_tag != tag:
        return {name: 0 for name, _, _ in fields}
    return {
        name: getattr(table, kind)(number) if table.has(number) else default
        for number, (name, kind, default) in enumerate(fields)
    }
