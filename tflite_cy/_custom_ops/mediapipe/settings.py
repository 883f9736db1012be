"""Checks a node of MediaPipe's, and reads what its kernel needs from the model.

The kernels check the shapes, since those can change.
"""

from __future__ import annotations

import math
import struct
from typing import TYPE_CHECKING, NamedTuple

from tflite_cy._schema import op_traits
from tflite_cy.errors import ModelError

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator, Subgraph, TensorInfo

SAME, VALID = 1, 2
_LAST_CLAMP = 3  # RELU6
# A float then holds the number of any cell in a window.
_MAX_WINDOW = 1024
_MAX_INT = 2**31 - 1


class Settings(NamedTuple):
    """The `settings` and the `packed` of a `tflk_site`."""

    numbers: tuple[float, ...] = ()
    indices: tuple[int, ...] = ()


class Window(NamedTuple):
    """The options of a pooling or an unpooling, in the order of their C struct."""

    padding: int
    stride_x: int
    stride_y: int
    width: int
    height: int
    activation: int

    @property
    def is_tiled(self) -> bool:
        return (self.stride_x, self.stride_y) == (self.width, self.height)

    @property
    def may_pad_before(self) -> bool:
        """Whether a tiled window can start before the image, for some size of that."""
        return self.padding == SAME and max(self.width, self.height) > 2


def settings_of(graph: Subgraph, node: Operator) -> Settings:
    """Raise a `ModelError` with the reason, if the node is not one that the kernels take."""
    version, inputs, outputs, read = _OPS[node.name]
    if node.version != version:
        raise ModelError(f"it is of version {node.version}, not {version}")
    operands = node.inputs + node.outputs
    if (len(node.inputs), len(node.outputs)) != (inputs, outputs) or -1 in operands:
        raise ModelError(f"it needs {inputs} input(s) and {outputs} output(s)")
    for info in (graph.tensors[at] for at in operands):
        if info.element.name != "float32":
            raise ModelError(f"tensor {info.name!r} is {info.element.name}, not float32")
    if any(graph.tensors[at].is_constant or operands.count(at) > 1 for at in node.outputs):
        raise ModelError("an output is a constant, or another of its operands")
    return read(graph, node)


def window_of(node: Operator) -> Window:
    window = Window(*_struct_of(node, 6, 10))
    if not all(0 < length <= _MAX_WINDOW for length in window[1:5]):
        raise ModelError(f"its window and strides must be from 1 to {_MAX_WINDOW}")
    if not 0 <= window.activation <= _LAST_CLAMP:
        raise ModelError(f"its activation, {window.activation}, is not a kind of ReLU")
    return window


def _struct_of(node: Operator, count: int, most: int) -> tuple[int, ...]:
    """Read the first `count` ints of a C struct that starts with the padding."""
    if not 4 * count <= (size := len(node.custom_options)) <= 4 * most:
        raise ModelError(f"its options have {size} bytes, not {4 * count} to {4 * most}")
    values = struct.unpack_from(f"<{count}i", node.custom_options)
    if values[0] not in (SAME, VALID):
        raise ModelError(f"its padding, {values[0]}, is neither SAME nor VALID")
    return values


def _unpooling(graph: Subgraph, node: Operator) -> Settings:
    if not (window := window_of(node)).is_tiled:
        raise ModelError("its strides differ from its window")
    return Settings(window)


def _transposed_convolution(graph: Subgraph, node: Operator) -> Settings:
    padding, stride_x, stride_y = _struct_of(node, 3, 5)
    if not (0 < stride_x <= _MAX_WINDOW and 0 < stride_y <= _MAX_WINDOW):
        raise ModelError(f"its strides must be from 1 to {_MAX_WINDOW}")
    trims = _trim(graph, node, padding, stride_y, 1), _trim(graph, node, padding, stride_x, 2)
    return Settings((stride_y, stride_x, *trims))


def _trim(graph: Subgraph, node: Operator, padding: int, stride: int, axis: int) -> float:
    """What the padding takes off an axis. As under XNNPACK, the declared shapes fix it for good."""
    image, weights, _, result = (graph.tensors[at] for at in node.inputs + node.outputs)
    length = _declared_length(result, axis)
    if length is None or len(image.shape) != 4 or len(weights.shape) != 4:
        return math.nan if padding == SAME else 0
    trim = (image.shape[axis] - 1) * stride + weights.shape[axis] - length
    if padding == SAME:
        fits = trim >= 0 and -(-length // stride) == image.shape[axis]
    else:
        fits = -stride < trim <= 0
    if not fits:
        raise ModelError(f"an input of shape {image.shape} cannot give {result.shape}")
    return trim


def _declared_length(image: TensorInfo, axis: int) -> int | None:
    """A converter writes 1 for a length that it does not know."""
    if len(image.shape) != 4 or (image.shape[axis], image.shape_signature[axis]) == (1, -1):
        return None
    return image.shape[axis]


def _region(graph: Subgraph, node: Operator) -> Settings:
    options = _map_of(node)
    subset = options.get("subset_idxs")
    if not (isinstance(subset, list) and subset):
        raise ModelError("its option subset_idxs must list some landmarks")
    names = ("left_rotation_idx", "right_rotation_idx")
    named = [*((name, options.get(name)) for name in names), *(("subset_idxs", n) for n in subset)]
    indices = tuple(_integer(name, value, 0) for name, value in named)
    scales = [_real(name, options.get(name), 0) for name in ("scale_y", "scale_x")]
    angle = _real("target_rotation_radians", options.get("target_rotation_radians", 0), -math.inf)
    return Settings((*_output_size(options), *scales, angle, len(indices)), indices)


def _sampling(graph: Subgraph, node: Operator) -> Settings:
    size, result = _output_size(_map_of(node)), graph.tensors[node.outputs[0]]
    # MediaPipe goes by the options on a GPU, and by the declared shape on a CPU.
    if any(_declared_length(result, axis) not in (None, size[axis - 1]) for axis in (1, 2)):
        raise ModelError(f"its options give the size {size}, but its output is {result.shape}")
    return Settings(size)


def _map_of(node: Operator) -> dict[str, object]:
    from tflite_cy._schema.flexbuffer import decode_options

    options = decode_options(bytes(node.custom_options))
    if not isinstance(options, dict):
        raise ModelError("its options are not a map")
    return options


def _output_size(options: dict[str, object]) -> tuple[int, ...]:
    return tuple(_integer(name, options.get(name), 1) for name in ("output_height", "output_width"))


def _integer(name: str, value: object, least: int) -> int:
    if not (isinstance(value, int) and least <= value <= _MAX_INT):
        raise ModelError(f"its option {name} has {value!r:.40}, not an int32 of {least} or more")
    return value


def _real(name: str, value: object, above: float) -> float:
    if not (isinstance(value, (int, float)) and above < value < math.inf):
        raise ModelError(f"its option {name} has {value!r:.40}, not a finite number above {above}")
    return value


# The version that MediaPipe registers, the counts of inputs and outputs, and the options' reader.
_OPS = {
    op_traits.MEDIAPIPE_REGION: (2, 1, 1, _region),
    op_traits.MEDIAPIPE_SAMPLING: (2, 2, 1, _sampling),
    op_traits.MEDIAPIPE_LANDMARKS: (2, 2, 1, lambda graph, node: Settings()),
    op_traits.MEDIAPIPE_TRANSPOSE_CONV: (1, 3, 1, _transposed_convolution),
    op_traits.MEDIAPIPE_POOL: (1, 1, 2, lambda graph, node: Settings(window_of(node))),
    op_traits.MEDIAPIPE_UNPOOL: (1, 2, 1, _unpooling),
}
