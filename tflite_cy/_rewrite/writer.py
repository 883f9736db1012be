"""Writes a copy of a model whose graphs have more tensors and other nodes.

A flatbuffer's offsets point forwards. So the new tables go in front of the old file, and refer to
whatever they keep of it.
"""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tflite_cy._arrays.memory import ALIGNMENT, allocate
from tflite_cy._schema.description import Operator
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
from tflite_cy._schema.reader import Reader, Table

# A NumPy scalar is stored in its table. An int is the offset of something already written.
_Fields = dict[int, Any]


class _Writer:
    """Writes nodes and tables that refer to the old file."""

    def __init__(self, buffer: memoryview, holds_old_file: bool) -> None:
        reader = Reader(buffer)
        reader.end_pass()
        self._model = reader.root()
        self._builder = flatbuffers.Builder(2 * len(buffer) * holds_old_file + 4096)
        # The offset of the old file's start, which builders count from the end.
        self._origin = self._bytes(buffer.tobytes()) - 4 if holds_old_file else 0
        self._opcodes = [self._old(code) for code in self._model.tables(ModelField.OPERATOR_CODES)]
        self._added_opcodes: dict[str, int] = {}
        self._nodes: list[int] = []

    def add_node(self, op: str, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Add a node that has no options."""
        if op not in self._added_opcodes:
            code = BUILTIN_NAMES.index(op)
            fields = {OpcodeField.SHORT_CODE: np.int8(min(code, 127))}
            self._added_opcodes[op] = len(self._opcodes)
            self._opcodes.append(self._table({**fields, OpcodeField.CODE: np.int32(code)}))
        self._add_node(self._added_opcodes[op], inputs, outputs, {})

    def _add_node(
        self, opcode: int, inputs: Sequence[int], outputs: Sequence[int], fields: _Fields
    ) -> None:
        fields[OperatorField.OPCODE] = np.uint32(opcode)
        for field, indices in ((OperatorField.INPUTS, inputs), (OperatorField.OUTPUTS, outputs)):
            fields[field] = self._builder.CreateNumpyVector(np.array(indices, np.int32))
        self._nodes.append(self._table(fields))

    def _old(self, table: Table) -> int:
        return self._origin - table.position

    def _kept(self, table: Table, *fields: int) -> _Fields:
        """Refer to the vectors, strings or tables that these fields of an old table point to."""
        return {
            field: self._origin - table.field_position(field) - table.uint32(field)
            for field in fields
            if table.has(field)
        }

    def _bytes(self, data: bytes) -> int:
        self._builder.Prep(ALIGNMENT, len(data))
        return int(self._builder.CreateByteVector(data))

    def _table(self, fields: _Fields) -> int:
        builder = self._builder
        builder.StartObject(max(fields) + 1)
        for field, value in fields.items():
            kind = value.dtype.name.title() if isinstance(value, np.generic) else "UOffsetTRelative"
            getattr(builder, f"Prepend{kind}Slot")(field, int(value), 0)
        return int(builder.EndObject())

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())


class GraphWriter(_Writer):
    """Starts with every tensor of the main graph, and no node.

    The model must not store data after its flatbuffer, since those offsets are absolute.
    """

    def __init__(self, buffer: memoryview) -> None:
        super().__init__(buffer, holds_old_file=True)
        self._graph, *self._other_graphs = self._model.tables(ModelField.SUBGRAPHS)
        self._old_tensors = self._graph.tables(SubgraphField.TENSORS)
        self._old_nodes = self._graph.tables(SubgraphField.OPERATORS)
        self._tensors = [self._old(table) for table in self._old_tensors]
        self._buffers = [self._old(table) for table in self._model.tables(ModelField.BUFFERS)]

    def add_tensor(
        self,
        like: int,
        type_code: int,
        scales: Any,
        zero_point: int,
        axis: int = 0,
        data: bytes | None = None,
    ) -> int:
        """Add a quantized tensor with the name and shape of another, and give its index."""
        vector = self._builder.CreateNumpyVector
        quantization = {
            QuantizationField.SCALE: vector(np.asarray(scales, np.float32)),
            QuantizationField.ZERO_POINT: vector(np.full(len(scales), zero_point, np.int64)),
            QuantizationField.AXIS: np.int32(axis),
        }
        kept = TensorField.SHAPE, TensorField.NAME, TensorField.SHAPE_SIGNATURE
        fields = self._kept(self._old_tensors[like], *kept)
        fields[TensorField.TYPE] = np.int8(type_code)
        fields[TensorField.QUANTIZATION] = self._table(quantization)
        if data is not None:
            fields[TensorField.BUFFER] = np.uint32(len(self._buffers))
            self._buffers.append(self._table({BufferField.DATA: self._bytes(data)}))
        self._tensors.append(self._table(fields))
        return len(self._tensors) - 1

    def keep_node(self, index: int) -> None:
        self._nodes.append(self._old(self._old_nodes[index]))

    def rewire_node(self, index: int, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """Add a builtin node of the model with other operands."""
        old = self._old_nodes[index]
        fields = self._kept(old, OperatorField.OPTIONS + 1)
        fields[OperatorField.OPTIONS] = np.uint8(old.uint8(OperatorField.OPTIONS))
        self._add_node(old.uint32(OperatorField.OPCODE), inputs, outputs, fields)

    def finish(self) -> memoryview:
        """Give the copy: read-only, aligned and padded."""
        kept = SubgraphField.INPUTS, SubgraphField.OUTPUTS, SubgraphField.NAME
        graph = self._kept(self._graph, *kept)
        graph[SubgraphField.TENSORS] = self._tables(self._tensors)
        graph[SubgraphField.OPERATORS] = self._tables(self._nodes)
        graphs = [self._table(graph), *map(self._old, self._other_graphs)]
        model = self._kept(self._model, ModelField.METADATA, ModelField.SIGNATURES)
        model[ModelField.VERSION] = np.uint32(SCHEMA_VERSION)
        model[ModelField.OPERATOR_CODES] = self._tables(self._opcodes)
        model[ModelField.SUBGRAPHS] = self._tables(graphs)
        model[ModelField.BUFFERS] = self._tables(self._buffers)
        self._builder.Finish(self._table(model), FILE_IDENTIFIER)
        written = memoryview(self._builder.Bytes)[self._builder.Head() :]
        copy = allocate(len(written))
        copy[:] = written
        return copy.toreadonly()


class SubgraphWriter(_Writer):
    """Replaces whole subgraphs. The old file stays out of the builder, which holds only 2 GB."""

    def __init__(self, buffer: memoryview) -> None:
        super().__init__(buffer, holds_old_file=False)
        self._graphs = self._model.tables(ModelField.SUBGRAPHS)
        self._tensor_tables = [graph.tables(SubgraphField.TENSORS) for graph in self._graphs]
        self._node_tables = [graph.tables(SubgraphField.OPERATORS) for graph in self._graphs]
        self._written = [self._old(graph) for graph in self._graphs]

    def replace_graph(
        self,
        index: int,
        tensors: Sequence[tuple[int, int]],
        nodes: Iterable[tuple[int, Operator]],
        outputs: Sequence[int],
        blank_from: int | None = None,
    ) -> None:
        """Each tensor's index, and each node, is paired with the subgraph that it comes from.

        A node with the index -1 is new. Tensors from `blank_from` on keep only their form.
        """
        self._nodes = []
        for source, node in nodes:
            if node.index < 0:
                self.add_node(node.name, node.inputs, node.outputs)
                continue
            old = self._node_tables[source][node.index]
            if source == index and old.ints(OperatorField.OUTPUTS) == node.outputs:
                self._nodes.append(self._old(old))
            else:
                self._move_node(old, node)
        tables = [self._tensor_tables[source][at] for source, at in tensors]
        written = [*map(self._old, tables[:blank_from])]
        written += map(self._blank_tensor, tables[len(written) :])
        fields = self._kept(self._graphs[index], SubgraphField.INPUTS, SubgraphField.NAME)
        fields[SubgraphField.TENSORS] = self._tables(written)
        fields[SubgraphField.OPERATORS] = self._tables(self._nodes)
        fields[SubgraphField.OUTPUTS] = self._builder.CreateNumpyVector(np.array(outputs, np.int32))
        self._written[index] = self._table(fields)

    def _blank_tensor(self, old: Table) -> int:
        fields = self._kept(old, TensorField.SHAPE, TensorField.QUANTIZATION)
        return self._table(fields | {TensorField.TYPE: np.int8(old.int8(TensorField.TYPE))})

    def _move_node(self, old: Table, node: Operator) -> None:
        fields = self._kept(old, OperatorField.CUSTOM_OPTIONS)
        for union in (OperatorField.OPTIONS, OperatorField.OPTIONS_2):
            fields |= {union: np.uint8(old.uint8(union)), **self._kept(old, union + 1)}
        for field in (OperatorField.LARGE_OPTIONS_OFFSET, OperatorField.LARGE_OPTIONS_SIZE):
            fields[field] = np.uint64(old.uint64(field))
        self._add_node(old.uint32(OperatorField.OPCODE), node.inputs, node.outputs, fields)

    def finish(self) -> memoryview:
        # Not the metadata, which can order nodes by their old numbers.
        model = self._kept(self._model, ModelField.BUFFERS, ModelField.SIGNATURES)
        model[ModelField.OPERATOR_CODES] = self._tables(self._opcodes)
        model[ModelField.VERSION] = np.uint32(SCHEMA_VERSION)
        model[ModelField.SUBGRAPHS] = self._tables(self._written)
        self._builder.Prep(ALIGNMENT, 0)
        self._builder.Finish(self._table(model), FILE_IDENTIFIER)
        head, old = self._builder.Output(), self._model.reader.buffer
        copy = allocate(len(head) + len(old))
        copy[: len(head)], copy[len(head) :] = head, old
        for position, offset in appended_offsets(Reader(copy).root()).items():
            struct.pack_into("<Q", copy, position, offset + len(head))
        return copy.toreadonly()


def appended_offsets(model: Table) -> dict[int, int]:
    """Map the position of each field that points past the flatbuffer to its value."""
    fields = [(table, BufferField.OFFSET) for table in model.tables(ModelField.BUFFERS)]
    for graph in model.tables(ModelField.SUBGRAPHS):
        operators = graph.tables(SubgraphField.OPERATORS)
        fields += [(table, OperatorField.LARGE_OPTIONS_OFFSET) for table in operators]
    return {
        table.field_position(field): table.uint64(field)
        for table, field in fields
        if 1 < table.uint64(field) <= model.reader.size
    }
