"""Writes the small models with which the engine asks the runtime how it computes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tflite_cy._arrays.dtypes import BY_NAME
from tflite_cy._arrays.memory import allocate
from tflite_cy._graph.nodes import Affine
from tflite_cy._graph.operators import Array, Shape
from tflite_cy._graph.options import OPTIONS
from tflite_cy._model.program import Program
from tflite_cy._rewrite.tables import Fields, TableWriter
from tflite_cy._schema.fields import (
    FILE_IDENTIFIER,
    SCHEMA_VERSION,
    ModelField,
    OperatorField,
    SubgraphField,
    TensorField,
)


class SmallModel(TableWriter):
    """One subgraph. Each method that adds a tensor gives its number."""

    def __init__(self) -> None:
        self._tensors: list[int] = []
        self._nodes: list[int] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        self._opcodes: dict[tuple[str, int], int] = {}
        self._written: dict[object, int] = {}
        # The first buffer stands for none.
        self._buffers = [self._buffer(b"")]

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
        self._buffers.append(self._buffer(values.tobytes()))
        return self._tensor(values.dtype.name, values.shape, affine, axis, len(self._buffers) - 1)

    def add_node(
        self,
        op: str,
        inputs: Sequence[int],
        output: int,
        options: Mapping[str, int],
        version: int = 1,
    ) -> None:
        fields: Fields = {
            OperatorField.OPCODE: np.uint32(
                self._opcodes.setdefault((op, version), len(self._opcodes))
            ),
            OperatorField.INPUTS: self._indices(inputs),
            OperatorField.OUTPUTS: self._indices([output]),
        }
        if op in OPTIONS:
            tag, known = OPTIONS[op]
            values = [np.dtype(kind).type(options.get(name, usual)) for name, kind, usual in known]
            fields[OperatorField.OPTIONS] = np.uint8(tag)
            fields[OperatorField.OPTIONS + 1] = self._table(dict(enumerate(values)))
        self._nodes.append(self._table(fields))

    def finish(self) -> Program:
        graph = {
            SubgraphField.TENSORS: self._tables(self._tensors),
            SubgraphField.INPUTS: self._indices(self._inputs),
            SubgraphField.OUTPUTS: self._indices(self._outputs),
            SubgraphField.OPERATORS: self._tables(self._nodes),
        }
        root = {
            ModelField.VERSION: np.uint32(SCHEMA_VERSION),
            ModelField.OPERATOR_CODES: self._tables([self._opcode(*key) for key in self._opcodes]),
            ModelField.SUBGRAPHS: self._tables([self._table(graph)]),
            ModelField.BUFFERS: self._tables(self._buffers),
        }
        self._builder.Finish(self._table(root), FILE_IDENTIFIER)
        written = self._builder.Output()
        buffer = allocate(len(written))
        buffer[:] = written
        return Program(buffer.toreadonly())

    def _tensor(
        self,
        element: str,
        shape: Shape,
        affine: Affine | None,
        axis: int | None = None,
        buffer: int = 0,
    ) -> int:
        # Writing is slow, so tensors that are alike share a table.
        key = element, shape, affine, axis, buffer
        if key not in self._written:
            fields: Fields = {
                TensorField.SHAPE: self._indices(shape),
                TensorField.TYPE: np.int8(BY_NAME[element].file_code),
            }
            if buffer:
                fields[TensorField.BUFFER] = np.uint32(buffer)
            if affine and not affine.is_float:
                scales = [affine.scale] * (1 if axis is None else shape[axis])
                zero = affine.zero - affine.flip
                fields[TensorField.QUANTIZATION] = self._quantization(scales, zero, axis or 0)
            self._written[key] = self._table(fields)
        self._tensors.append(self._written[key])
        return len(self._tensors) - 1
