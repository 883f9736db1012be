"""A model's resource variables: who reads and assigns each, and which may be read too early."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .op_traits import callees_of

if TYPE_CHECKING:
    from .description import Operator, Subgraph

# A VAR_HANDLE's container and shared name, which together identify a variable.
Name = tuple[str, str]
# What a handle stands for inside one graph: a variable, the position of the graph's input that
# brings it, or None if that cannot be told.
Handle = Name | int | None


class Access(NamedTuple):
    """A READ_VARIABLE or an ASSIGN_VARIABLE. `name` is None if its handle comes from elsewhere."""

    graph: Subgraph
    node: Operator
    name: Name | None


class Effects(NamedTuple):
    """What one call of a graph does with variables.

    Attributes
    ----------
    needs : set
        Those that every call reads before it assigns them.
    may_need : set
        Those that some call might, such as one that takes a certain branch. It includes `needs`.
    assigns, may_assign : set
        Those that every call assigns, and those that some call might.
    """

    needs: set[Handle]
    may_need: set[Handle]
    assigns: set[Handle]
    may_assign: set[Handle]


class Variables:
    """An index of the builtin variable ops, made in one pass.

    Attributes
    ----------
    handles : dict
        From each variable's name to the (subgraph, node) of a VAR_HANDLE for it.
    accesses : list of Access
    """

    def __init__(self, subgraphs: Sequence[Subgraph]) -> None:
        self.handles: dict[Name, tuple[int, int]] = {}
        self.accesses: list[Access] = []
        self._subgraphs = subgraphs
        self._names: dict[tuple[int, int], Name] = {}  # by (subgraph, tensor)
        self._reads: dict[Name | None, list[Access]] = {}
        self._effects: dict[int, Effects] = {}
        for graph in subgraphs:
            for node in _builtin_nodes(graph, "VAR_HANDLE"):
                options = node.options
                name = (options.text(0) or "", options.text(1) or "") if options else ("", "")
                self.handles[name] = graph.index, node.index
                self._names |= {(graph.index, at): name for at in node.outputs[:1]}
            for node in _builtin_nodes(graph, "READ_VARIABLE", "ASSIGN_VARIABLE"):
                access = Access(graph, node, self._name_at(graph, node))
                self.accesses.append(access)
                if node.name == "READ_VARIABLE" and node.outputs:
                    self._reads.setdefault(access.name, []).append(access)

    def readers(self, graph: Subgraph, assignment: Operator) -> Iterator[Access]:
        """Find the nodes that may read what `assignment` stores."""
        name = self._name_at(graph, assignment)
        for key in self._reads if name is None else (name, None):
            yield from self._reads.get(key, ())

    def effects(self, subgraph: int) -> Effects:
        if subgraph not in self._effects:
            self._effects[subgraph] = self._follow(self._subgraphs[subgraph])
        return self._effects[subgraph]

    def _name_at(self, graph: Subgraph, access: Operator) -> Name | None:
        return self._names.get((graph.index, access.inputs[0])) if access.inputs else None

    def _follow(self, graph: Subgraph) -> Effects:
        handles: dict[int, Handle] = {tensor: at for at, tensor in enumerate(graph.inputs)}
        total = Effects(set(), set(), set(), set())
        for node in graph.operators:
            if node.is_custom:
                continue
            operands = [self._names.get((graph.index, at), handles.get(at)) for at in node.inputs]
            for step in self._steps(node, operands):
                total.needs.update(step.needs - total.assigns)
                total.may_need.update(step.may_need - total.assigns)
                total.assigns.update(step.assigns - {None})
                total.may_assign.update(step.may_assign)
            if node.name == "WHILE":
                # The converter hands a loop's handles on in their own positions.
                handles.update(zip(node.outputs, operands, strict=False))
        return total

    def _steps(self, node: Operator, operands: list[Handle]) -> Iterator[Effects]:
        """Give a node's effects, in the order in which they happen."""
        first = set(operands[:1])
        if node.name == "READ_VARIABLE":
            yield Effects(first, first, set(), set())
        elif node.name == "ASSIGN_VARIABLE":
            yield Effects(set(), set(), first, first)
        calls = [self._called(callee, operands) for callee in callees_of(node)]
        if calls and node.name in ("CALL_ONCE", "STABLEHLO_COMPOSITE", "WHILE"):
            # A loop's condition always runs, and its body may not.
            yield calls.pop(0)
            calls.append(Effects(set(), set(), set(), set()))
        if calls:
            # One of these runs.
            needs, may_need, assigns, may_assign = zip(*calls, strict=True)
            yield Effects(
                set.intersection(*needs),
                set.union(*may_need),
                set.intersection(*assigns),
                set.union(*may_assign),
            )

    def _called(self, callee: int, operands: list[Handle]) -> Effects:
        """Give a callee's effects in its caller's terms. Its arguments are the last operands."""
        arguments = dict(enumerate(operands, len(self._subgraphs[callee].inputs) - len(operands)))
        return Effects._make(
            {arguments.get(each) if isinstance(each, int) else each for each in handles}
            for handles in self.effects(callee)
        )


def _builtin_nodes(graph: Subgraph, *names: str) -> Iterator[Operator]:
    return (node for node in graph.operators if node.name in names and not node.is_custom)
