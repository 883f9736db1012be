"""What users subclass to run nodes in Python, and how those nodes look to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._model.declared import declared_quantization
from tflite_cy._pickling import checked_state, versioned
from tflite_cy._schema.op_traits import fused_activation

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tflite_cy._schema.description import Subgraph

Shape = tuple[int, ...]


class TensorSpec(NamedTuple):
    """A tensor as the model declares it.

    Attributes
    ----------
    index : int
        Its index in its subgraph.
    type_name : str
        Such as "float32", "string", "variant" or "resource".
    dtype : dtype
        The type of its arrays: ``object`` for strings, variants and resources.
    shape_signature : tuple of int
        Its declared shape, with -1 for an axis that varies.
    """

    index: int  # type: ignore[assignment]
    name: str
    type_name: str
    dtype: np.dtype[Any]
    shape_signature: Shape


TensorSpec.__module__ = "tflite_cy"


def _spec(graph: Subgraph, index: int) -> TensorSpec:
    info = graph.tensors[index]
    return TensorSpec(index, info.name, info.element.name, info.element.dtype, info.shape_signature)


class Scope:
    """What the nodes of one custom op or delegate share, in one native interpreter.

    Attributes
    ----------
    state : object
        The implementation's own. It dies with the native interpreter.
    after_invoke : list of callable
        Called and forgotten when the running invoke ends, however it ends.
    """

    def __init__(self) -> None:
        self.state: Any = None
        self.after_invoke: list[Callable[[], object]] = []


class Node:
    """A node of the model, as custom ops and delegates see it.

    Attributes
    ----------
    subgraph, index : int
    op : str
        The builtin name, such as "ADD", or the custom code, such as "FlexAddV2".
    is_custom : bool
    inputs, outputs : tuple of TensorSpec
        An omitted optional input is None.
    activation : str or None
        The activation that is fused into a builtin op, such as "RELU" or "RELU6".
    quantization : dict of int to Quantization
        For each of its quantized tensors, by index.
    """

    __module__ = "tflite_cy"

    def __init__(self, graph: Subgraph, index: int, scope: Scope | None = None) -> None:
        self._scope = scope or Scope()
        operator = graph.operators[index]
        self._raw_options = operator.custom_options
        self.subgraph = graph.index
        self.index = index
        self.op = operator.name
        self.is_custom = operator.is_custom
        self.inputs = tuple(None if at < 0 else _spec(graph, at) for at in operator.inputs)
        self.outputs = tuple(_spec(graph, at) for at in operator.outputs if at >= 0)
        self.activation = fused_activation(operator)
        self.quantization = {
            at: found
            for at in (*operator.inputs, *operator.outputs)
            if at >= 0 and (found := declared_quantization(graph.tensors[at])) is not None
        }

    @property
    def raw_options(self) -> bytes:
        """A custom node's options as the model stores them."""
        return bytes(self._raw_options)

    @cached_property
    def options(self) -> Any:
        """A custom node's options, decoded from their FlexBuffer. Empty options give ``{}``."""
        from tflite_cy._schema.flexbuffer import decode_options

        return decode_options(self.raw_options)

    def __getstate__(self) -> dict[str, Any]:
        return versioned(**vars(self) | {"_raw_options": self.raw_options, "_scope": None})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_operator" in state:
            # The first release had no version mark here, and kept the options in a record.
            state = versioned(_raw_options=state.pop("_operator").state[-1], **state)
        # Earlier releases stored neither.
        self.activation, self.quantization = None, {}
        vars(self).update(checked_state(state, "Node"), _scope=Scope())
        del vars(self)["format"]

    def __repr__(self) -> str:
        where = f" of subgraph {self.subgraph}" if self.subgraph else ""
        return f"node {self.index} ({self.op}){where}"


class Partition(NamedTuple):
    """Claimed nodes that the runtime runs as one step.

    Attributes
    ----------
    nodes : tuple of Node
        In an order in which they can run.
    inputs, outputs : tuple of TensorSpec
        What crosses its edges. The inputs include constants.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


Partition.__module__ = "tflite_cy"


def make_partition(
    graph: Subgraph,
    nodes: Sequence[int],
    inputs: Sequence[int],
    outputs: Sequence[int],
    scope: Scope,
) -> Partition:
    return Partition(
        tuple(Node(graph, index, scope) for index in nodes),
        tuple(_spec(graph, index) for index in inputs),
        tuple(_spec(graph, index) for index in outputs),
    )


def constant_copy(values: NDArray[Any]) -> NDArray[Any]:
    """Give a read-only copy, aligned so that a library such as TensorFlow need not copy it."""
    if not values.dtype.hasobject:
        block = np.empty(values.nbytes + 64, np.uint8)
        aligned = np.ndarray(values.shape, values.dtype, block, -block.ctypes.data % 64)
        aligned[...] = values
        values = aligned
    values.flags.writeable = False
    return values


class CustomOp:
    """Base class for a custom op that reads its node's options or declares its output shapes.

    One instance serves every node of its name, in every interpreter that it is given to.

    Attributes
    ----------
    keeps_state : bool
        Set it to False if no call affects a later one. That allows `get_state` and streams.
    """

    __module__ = "tflite_cy"

    keeps_state: bool = True

    def output_shapes(self, node: Node, /, *shapes: Shape | None) -> Sequence[Shape] | None:
        """Give each output's shape for these input shapes, or None if the data decides.

        Declared shapes keep the graph static, so that views survive `invoke`.
        """
        return None

    def run(self, node: Node, /, *inputs: Any) -> Any:
        """Compute one array, or a tuple of them. The inputs are copies, and may be kept.

        A constant is copied once, and is read-only. The results are copied into the graph.
        """
        raise NotImplementedError(f"{type(self).__name__} must define run()")


class Delegate:
    """Base class for a delegate written in Python. Define `claims`, and `run` or `compile`.

    A variant or resource value is any Python object. It reaches other Python nodes unchanged,
    through WHILE and IF too, and is dropped when the invoke ends.

    Attributes
    ----------
    keeps_state : bool
        As for `CustomOp`.
    """

    __module__ = "tflite_cy"

    keeps_state: bool = True

    def claims(self, node: Node, /) -> bool:
        """Say whether this delegate runs `node`."""
        raise NotImplementedError(f"{type(self).__name__} must define claims()")

    def compile(self, partition: Partition, /) -> Callable[..., Any]:
        """Give the function that runs a partition. Each native interpreter asks once."""
        return partial(self.run, partition)

    def output_shapes(self, partition: Partition, /, *shapes: Shape) -> Sequence[Shape] | None:
        """Give each output's shape for these input shapes, or None if the data decides."""
        return None

    def run(self, partition: Partition, /, *inputs: Any) -> Any:
        """Compute a partition's outputs: one array, or a tuple. The inputs are copies."""
        raise NotImplementedError(f"{type(self).__name__} must define run() or compile()")
