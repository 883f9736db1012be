"""Works out what to check at each node of a program, and puts the guard in place."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from tflite_cy._arrays.shapes import MAX_XNNPACK_RANK
from tflite_cy._model.program import Program
from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._runtime.plan import Runner, Step
from tflite_cy._schema.description import Operator, Subgraph, TensorInfo
from tflite_cy._schema.op_traits import VARIABLE_OPS, uses_mediapipe_ops

from . import rules
from .checks import Check, Empties, Kind, checks_of, checks_of_word, empties_of, exactly
from .sites import Guard, operands_of

# A free axis is declared with the length 1, which many kernels refuse.
_AMPLE_LENGTH = 64


class SitePlan(NamedTuple):
    """The members of a `tflg_site`, in site.h. With `keeps_results` the shadow passes over it."""

    label: bytes
    usual_shapes: bytes
    usual_count: int
    is_fixed: bool
    checks: bytes
    empties: int
    op: bytes = b""
    xnnpack_checks: bytes = b""
    is_opaque: bool = False
    keeps_results: bool = False


def install_guard(native: NativeInterpreter) -> None:
    """Guard each node that a builtin kernel, one of ours or XNNPACK runs."""
    program, shadow = native.program, None
    partitions = native.plan.run_by(Runner.XNNPACK)
    if partitions:
        shadow = NativeInterpreter(native.library, program)
        shadow.create("the model", 1, False, False, None)
        if uses_mediapipe_ops(program.layout):
            from tflite_cy._custom_ops.mediapipe.supply import supply_kernels

            supply_kernels(shadow)
    planner = _Planner(native)
    sites: list[tuple[Step, SitePlan, list[tuple[int, SitePlan]]]] = []
    for graph in program.layout.subgraphs:
        for step in native.plan.subgraphs[graph.index]:
            if step.delegate is None and step.index < len(graph.operators):
                sites.append((step, planner.node(graph, step.index, False), []))
    for partition in partitions:
        subgraph, index, nodes = partition.subgraph, partition.index, partition.nodes
        graph = program.layout.subgraphs[subgraph]
        inner = [(number, planner.node(graph, number, True)) for number in nodes]
        plan = planner.partition(graph, operands_of(native, subgraph, index), nodes)
        sites.append((partition, plan, inner))
    Guard(native, shadow).install(native, sites)


class _Planner:
    def __init__(self, native: NativeInterpreter) -> None:
        self.program: Program = native.program
        self.version = native.library.version
        self.capabilities = able = native.library._capabilities
        self.rules = rules.BUILTIN if able.checks_operands else rules.STRICT
        self.xnnpack_rules = rules.XNNPACK if able.xnnpack_checks_shapes else rules.STRICT_XNNPACK
        self.in_xnnpack = native.plan.nodes_run_by(Runner.XNNPACK)

    def node(self, graph: Subgraph, index: int, is_inner: bool) -> SitePlan:
        """Interpreters of one program share the plans, but for those that depend on XNNPACK."""
        node, key = graph.operators[index], (graph.index, index, is_inner, self.version)
        plan = self.program.guard_plans.get(key)
        if plan is None or node.name == "ASSIGN_VARIABLE":
            plan = self.program.guard_plans[key] = self._node(graph, node, is_inner)
        return plan

    def _node(self, graph: Subgraph, node: Operator, is_inner: bool) -> SitePlan:
        operands = _operands(graph, node.inputs)
        rule = rules.rule_for(self.rules, node, graph)
        checks = checks_of(rule, operands, 8 if self.capabilities.broadcasts_to_rank_8 else 0)
        if node.name == "ASSIGN_VARIABLE":
            checks += self._fixed_by_readers(graph, node)
        label, usual = self.program.label_of(graph.index, node), _usual_shapes(operands)
        plan = SitePlan(label, *usual, _packed(checks), empties_of(rule), node.name.encode())
        if not is_inner:
            return plan
        rule = rules.rule_for(self.xnnpack_rules, node, graph)
        present = [at for at, info in enumerate(operands) if info]
        ranks = [Check(Kind.MAX_RANK, at, value=MAX_XNNPACK_RANK) for at in present]
        return plan._replace(
            xnnpack_checks=_packed(ranks + checks_of(rule, operands)),
            empties=empties_of(rule),
            is_opaque=node.name not in (*rules.XNNPACK, *VARIABLE_OPS),
            keeps_results=node.name in VARIABLE_OPS,
        )

    def _fixed_by_readers(self, graph: Subgraph, node: Operator) -> Iterable[Check]:
        """A read copies as much as it declares. Only a builtin one of no shape looks first."""
        for where, read, _ in self.program.variables.readers(graph, node):
            shape = where.tensors[read.outputs[0]].shape
            if shape or (where.index, read.index) in self.in_xnnpack:
                return exactly(1, shape)
        return []

    def partition(
        self, graph: Subgraph, inputs: tuple[int, ...], nodes: tuple[int, ...]
    ) -> SitePlan:
        """Its own checks hold where the shadow cannot follow: the inputs must keep their form."""
        operands, checks = _operands(graph, inputs), []
        inner = [graph.operators[at] for at in nodes]
        is_rigid = any(node.inputs and self.rules.get(node.name, "=") == "=" for node in inner)
        for at, info in enumerate(operands):
            if info is None or not info.shape or info.is_constant:
                continue
            if is_rigid:
                checks += exactly(at, info.shape)
            else:
                last = info.shape_signature[-1]
                word = "_" * (len(info.shape) - 1) + ("_" if last < 0 else f"<{last}>")
                checks += checks_of_word(at, word + "!", {})
        has_effects = any(node.name == "ASSIGN_VARIABLE" for node in inner)
        empties = Empties.RUN if has_effects else Empties.SKIP_OR_RUN
        return SitePlan(b"XNNPACK", *_usual_shapes(operands), _packed(checks), empties)


def _operands(graph: Subgraph, inputs: Sequence[int]) -> list[TensorInfo | None]:
    return [graph.tensors[at] if 0 <= at < len(graph.tensors) else None for at in inputs]


def _usual_shapes(operands: list[TensorInfo | None]) -> tuple[bytes, int, bool]:
    signatures = [info.shape_signature if info else () for info in operands]
    declared = [info.shape if info else () for info in operands]
    ample = [[_AMPLE_LENGTH if length < 0 else length for length in shape] for shape in signatures]
    is_free = any(-1 in shape for shape in signatures)
    shapes = [*declared, *ample] if is_free else declared
    # Old converters leave the shapes of inner tensors out.
    is_fixed = not is_free and all(info.shape or info.is_constant for info in operands if info)
    return _packed((len(shape), *shape) for shape in shapes), 1 + is_free, is_fixed


def _packed(rows: Iterable[Sequence[int]]) -> bytes:
    return array("i", chain.from_iterable(rows)).tobytes()
