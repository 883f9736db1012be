"""Writes the small models with which the engine asks the runtime how it computes."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tflite_cy._arrays.dtypes import BY_NAME
from tflite_cy._arrays.memory import allocate
from tflite_cy._graph.nodes import Affine
from tflite_cy._graph.operators import Array, Shape
from tflite_cy._graph.options import OPTIONS
from tflite_cy._model.program import Program
from tflite_cy._schema.fields import (
    FILE_IDENTIFIER,
    SCHEMA_VERSION,
    BufferField,
    ModelField,
    OpcodeField,
    OperatorField,
    QuantizationField,
    SubgraphField,
    TensorField,
)
from tflite_cy._schema.op_traits import BUILTIN_NAMES

# By field number: an int of up to 32 bits, an array, a table or a list of tables.
_Table = dict[int, Any]


class SmallModel:
    """One subgraph. Each method that adds a tensor gives its number."""

    def __init__(self) -> None:
        self._tensors: list[_Table] = []
        self._nodes: list[_Table] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        self._opcodes: dict[tuple[int, int], int] = {}
        # The first buffer stands for none.
        self._buffers: list[_Table] = [{}]

    def input(self, affine: Affine, shape: Shape) -> int:
        self._inputs.append(self.inner(affine, shape))
        return self._inputs[-1]

    def inner(self, affine: Affine, shape: Shape) -> int:
        return self._tensor(affine.element, shape, affine)

    def output(self, affine: Affine, shape: Shape) -> int:
        self._outputs.append(self.inner(affine, shape))
        return self._outputs[-1]

    def constant(self, values: Array, affine: Affine | None = None, axis: int | None = None) -> int:
        """With an `axis`, the scale is repeated for each of its channels."""
        number = self._tensor(values.dtype.name, values.shape, affine, axis)
        self._tensors[number][TensorField.BUFFER] = len(self._buffers)
        self._buffers.append({BufferField.DATA: np.frombuffer(values.tobytes(), np.uint8)})
        return number

    def add_node(
        self,
        op: str,
        inputs: Sequence[int],
        output: int,
        options: Mapping[str, int],
        version: int = 1,
    ) -> None:
        opcode = BUILTIN_NAMES.index(op), version
        node: _Table = {
            OperatorField.OPCODE: self._opcodes.setdefault(opcode, len(self._opcodes)),
            OperatorField.INPUTS: _ints(inputs),
            OperatorField.OUTPUTS: _ints([output]),
        }
        if op in OPTIONS:
            node[OperatorField.OPTIONS], known = OPTIONS[op]
            values = [options.get(name, usual) for name, _, usual in known]
            node[OperatorField.OPTIONS + 1] = dict(enumerate(values))
        self._nodes.append(node)

    def finish(self) -> Program:
        graph = {
            SubgraphField.TENSORS: self._tensors,
            SubgraphField.INPUTS: _ints(self._inputs),
            SubgraphField.OUTPUTS: _ints(self._outputs),
            SubgraphField.OPERATORS: self._nodes,
        }
        opcodes = [
            {
                OpcodeField.SHORT_CODE: min(code, 127),
                OpcodeField.VERSION: version,
                OpcodeField.CODE: code,
            }
            for code, version in self._opcodes
        ]
        root = {
            ModelField.VERSION: SCHEMA_VERSION,
            ModelField.OPERATOR_CODES: opcodes,
            ModelField.SUBGRAPHS: [graph],
            ModelField.BUFFERS: self._buffers,
        }
        written = bytearray(bytes(4) + FILE_IDENTIFIER)
        _append(written, root, 0)
        buffer = allocate(len(written))
        buffer[:] = written
        return Program(buffer.toreadonly())

    def _tensor(
        self, element: str, shape: Shape, affine: Affine | None, axis: int | None = None
    ) -> int:
        tensor: _Table = {
            TensorField.SHAPE: _ints(shape),
            TensorField.TYPE: BY_NAME[element].file_code,
        }
        if affine and not affine.is_float:
            count, zero = 1 if axis is None else shape[axis], affine.zero - affine.flip
            tensor[TensorField.QUANTIZATION] = {
                QuantizationField.SCALE: np.array([affine.scale] * count, np.float32),
                QuantizationField.ZERO_POINT: np.array([zero] * count, np.int64),
                QuantizationField.AXIS: axis or 0,
            }
        self._tensors.append(tensor)
        return len(self._tensors) - 1


def _ints(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.int32)


def _append(written: bytearray, item: _Table | list[_Table] | Array, pointer: int) -> None:
    """Append an item and all that it refers to, and point the offset at `pointer` to it.

    The flatbuffers library would take several times as long, and this is part of each start-up.
    Every field gets four bytes, of which a narrower one reads the first.
    """
    written += bytes(-len(written) % 4)
    if isinstance(item, dict):
        # An even number of slots leaves the table aligned after its vtable.
        slots, children = (max(item, default=0) | 1) + 1, item
        places = [4 + 4 * slot if slot in item else 0 for slot in range(slots)]
        written += struct.pack(f"<HH{slots}H", 4 + 2 * slots, 4 + 4 * slots, *places)
        start = len(written)
        written += struct.pack("<i", 4 + 2 * slots) + bytes(4 * slots)
    else:
        # A vector's items are aligned to 16 bytes, after its length.
        written += bytes((12 - len(written)) % 16)
        start, children = len(written), dict(enumerate(item if isinstance(item, list) else ()))
        written += struct.pack("<I", len(item))
        written += bytes(4 * len(item)) if isinstance(item, list) else item.tobytes()
    struct.pack_into("<I", written, pointer, start - pointer)
    for slot, child in children.items():
        if isinstance(child, int):
            struct.pack_into("<I", written, start + 4 + 4 * slot, child & 0xFFFFFFFF)
        else:
            _append(written, child, start + 4 + 4 * slot)
