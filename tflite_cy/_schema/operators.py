"""Reading and checking of nodes."""

from typing import NamedTuple

from tflite_cy.errors import ModelError

from .description import Operator
from .fields import ModelField, OpcodeField, OperatorField
from .op_traits import (
    BUILTIN_NAMES,
    CALLEE_FIELDS,
    CUSTOM,
    OMITS_OUTPUTS,
    REQUIRED_INPUTS,
    builtin_name,
    callees_of,
    has_second_options_union,
)
from .reader import Table
from .storage import appended_extent, inline_extent


class _Opcode(NamedTuple):
    code: int
    name: str
    version: int


class OperatorReader:
    """Reads the nodes of every subgraph, and notes which subgraphs only initialize."""

    def __init__(self, model: Table, subgraph_count: int) -> None:
        self.has_appended_data = False
        self.initializers: set[int] = set()
        self._opcodes = [_read_opcode(table) for table in model.tables(ModelField.OPERATOR_CODES)]
        self._subgraph_count = subgraph_count

    def read_all(
        self, tables: list[Table], subgraph: int, tensor_count: int
    ) -> tuple[tuple[Operator, ...], tuple[int, ...]]:
        """Return a subgraph's nodes, and the subgraphs that they call."""
        operators = []
        callees: set[int] = set()
        for index, table in enumerate(tables):
            label = ""
            try:
                opcode = self._find_opcode(table)
                label = f" ({opcode.name[:80]})"
                operators.append(self._read(table, index, opcode, tensor_count))
                callees.update(self._read_callees(operators[-1]))
            except ModelError as error:
                raise ModelError(f"node {index}{label} of subgraph {subgraph}: {error}") from None
        return tuple(operators), tuple(sorted(callees))

    def _find_opcode(self, table: Table) -> _Opcode:
        index = table.uint32(OperatorField.OPCODE)
        if index >= len(self._opcodes):
            raise ModelError(
                f"opcode index {index} is out of range; the model has {len(self._opcodes)} opcodes"
            )
        if not self._opcodes[index].name:
            raise ModelError("the custom op has no name")
        return self._opcodes[index]

    def _read(self, table: Table, index: int, opcode: _Opcode, tensor_count: int) -> Operator:
        inputs = table.ints(OperatorField.INPUTS)
        outputs = table.ints(OperatorField.OUTPUTS)
        for tensor in inputs + outputs + table.ints(OperatorField.INTERMEDIATES):
            if not -1 <= tensor < tensor_count:
                raise ModelError(
                    f"tensor index {tensor} is out of range; "
                    f"the subgraph has {tensor_count} tensors"
                )
        is_custom = opcode.code == CUSTOM
        if not is_custom and 0 <= opcode.code < len(BUILTIN_NAMES):
            _check_required_operands(opcode.name, inputs, outputs)
        is_newest = has_second_options_union(opcode.name)
        union = OperatorField.OPTIONS_2 if is_newest else OperatorField.OPTIONS
        tag = 0 if is_custom else table.uint8(union)
        return Operator(
            index,
            opcode.name,
            is_custom,
            opcode.version,
            inputs,
            outputs,
            table.union(union, tag) if tag else None,
            tag,
            self._find_custom_options(table) if is_custom else b"",
        )

    def _find_custom_options(self, table: Table) -> memoryview | bytes:
        extent = inline_extent(table, OperatorField.CUSTOM_OPTIONS) or appended_extent(
            table, OperatorField.LARGE_OPTIONS_OFFSET, OperatorField.LARGE_OPTIONS_SIZE
        )
        if extent is None:
            return b""
        self.has_appended_data |= extent.is_appended
        return table.reader.buffer[extent.start : extent.end]

    def _read_callees(self, node: Operator) -> tuple[int, ...]:
        if node.is_custom or node.name not in CALLEE_FIELDS:
            return ()
        tag, _ = CALLEE_FIELDS[node.name]
        if node.options is None or node.options_tag != tag:
            raise ModelError("it lacks the options that say which subgraph it calls")
        callees = callees_of(node)
        for callee in callees:
            if not 0 <= callee < self._subgraph_count:
                raise ModelError(
                    f"subgraph index {callee} is out of range; "
                    f"the model has {self._subgraph_count} subgraphs"
                )
        if node.name == "CALL_ONCE":
            self.initializers.update(callees)
        return callees


def _read_opcode(table: Table) -> _Opcode:
    # Old files fill only the one-byte field; new ones saturate it at 127.
    code = max(table.int8(OpcodeField.SHORT_CODE), table.int32(OpcodeField.CODE))
    name = table.text(OpcodeField.CUSTOM_CODE) if code == CUSTOM else builtin_name(code)
    return _Opcode(code, name or "", table.int32(OpcodeField.VERSION, 1))


def _check_required_operands(name: str, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> None:
    if -1 in inputs[: REQUIRED_INPUTS.get(name)]:
        raise ModelError(f"required input {inputs.index(-1)} is omitted (-1)")
    if -1 in outputs and name not in OMITS_OUTPUTS:
        raise ModelError(f"required output {outputs.index(-1)} is omitted (-1)")
