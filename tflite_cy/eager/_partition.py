"""Runs one partition's ops in order. Values stay TensorFlow tensors between them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import tensorflow as tf

from tflite_cy.errors import InvokeError

from ._nodes import Call, read_call
from ._state import State, destroy_in_owner
from ._tensorflow import CPU, FAILURES, bitcast, eager_context, execute, new_tensor, public_error

if TYPE_CHECKING:
    from tflite_cy._custom_ops.base import Node, Partition, TensorSpec

_OPAQUE = ("variant", "resource")


class _Step(NamedTuple):
    """A call and its tensors, by index. No later step needs those in `spent`."""

    node: Node
    call: Call
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    spent: tuple[int, ...]


class PartitionRunner:
    """A partition as a function from arrays to arrays. Variants and resources stay tensors."""

    def __init__(self, partition: Partition) -> None:
        self._scope = scope = partition.nodes[0]._scope
        if scope.state is None:
            scope.state = State()
        self._inputs, self._outputs = partition.inputs, partition.outputs
        calls = [read_call(node, scope.state) for node in partition.nodes]
        needed = {spec.index for spec in partition.outputs}
        self._steps: list[_Step] = []
        for node, call in zip(reversed(partition.nodes), reversed(calls), strict=True):
            inputs = tuple(spec.index for spec in node.inputs if spec is not None)
            outputs = tuple(spec.index for spec in node.outputs)
            spent = tuple({*inputs, *outputs} - needed)
            needed.update(inputs)
            self._steps.append(_Step(node, call, inputs, outputs, spent))
        self._steps.reverse()

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        handle = eager_context()._handle
        values: dict[int, Any] = {}
        try:
            for position, spec in enumerate(self._inputs):
                values[spec.index] = _to_tensor(spec, arguments[position])
            self._execute(handle, values)
            return tuple([_from_tensor(spec, values[spec.index]) for spec in self._outputs])
        finally:
            # An exception keeps this frame alive.
            values.clear()
            del arguments

    def _execute(self, handle: Any, values: dict[int, Any]) -> None:
        operands: list[Any] = []
        try:
            for node, call, inputs, outputs, spent in self._steps:  # noqa: B007
                operands = [values[index] for index in inputs]
                for position, dtype in call.quantized_inputs:
                    operands[position] = bitcast(handle, operands[position], dtype)
                values.update(
                    zip(
                        outputs,
                        execute(handle, CPU, call.target, operands, call.attributes, len(outputs)),
                        strict=True,
                    )
                )
                if call.resource_name is not None:
                    self._scope.state.resources[call.resource_name] = values[outputs[0]]
                elif call.is_per_step:
                    self._scope.after_invoke.append(partial(destroy_in_owner, values[outputs[0]]))
                for index in spent:
                    del values[index]
        except FAILURES as failure:
            raise InvokeError(
                f"while executing {call.op!r}, {node!r}: {failure.message}"
            ) from public_error(failure)
        finally:
            operands.clear()


def _to_tensor(spec: TensorSpec, value: Any) -> Any:
    kind = spec.type_name
    if kind in _OPAQUE:
        return value
    if kind == "string":
        # An empty array gives TensorFlow nothing to infer its type from.
        return new_tensor(value, CPU, tf.string.as_datatype_enum)
    return new_tensor(value.view(tf.bfloat16.as_numpy_dtype) if kind == "bfloat16" else value, CPU)


def _from_tensor(spec: TensorSpec, tensor: Any) -> Any:
    if spec.type_name in _OPAQUE:
        return tensor
    # Unlike numpy(), this makes no copy. A scalar string comes as bytes.
    return np.asarray(tensor._numpy(), object if spec.type_name == "string" else None)
