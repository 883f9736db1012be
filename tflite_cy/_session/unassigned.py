"""Refuses to read a resource variable that has no value yet.

The builtin READ_VARIABLE fails on one, but XNNPACK gives it a block of leftover memory. So a model
that may read too early keeps its variable ops from XNNPACK. A graph that is sure to is refused
before it runs, which leaves the other variables as they are.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tflite_cy._runtime.plan import Runner
from tflite_cy._schema.op_traits import VARIABLE_OPS
from tflite_cy.errors import InvokeError

if TYPE_CHECKING:
    from tflite_cy._model.program import Program
    from tflite_cy._runtime.interpreter import NativeInterpreter
    from tflite_cy._schema.variables import Handle, Name


def unsafe_for_xnnpack(program: Program) -> set[tuple[int, int]]:
    """Give the (subgraph, node) of every variable op, if any entry point may read too early."""
    if any(program.variables.effects(index).may_need for index in program.layout.entry_points):
        return _variable_ops(program)
    return set()


def needed_variables(native: NativeInterpreter, subgraph: int, surely: bool) -> list[Name]:
    """Those that must have a value before the graph runs, or else those that it might need."""
    effects = native.program.variables.effects(subgraph)
    names = _named(effects.needs if surely else effects.may_need)
    # A delegate has variables of its own, which cannot be looked at.
    delegated = native.plan.nodes_run_by(Runner.DELEGATE) if names else set()
    return [] if delegated and delegated & _variable_ops(native.program) else names


def never_assigned(program: Program) -> InvokeError | None:
    """Give the error of an entry point that can never run, whatever is called before it."""
    every = [program.variables.effects(index) for index in program.layout.entry_points]
    if any(not isinstance(each, tuple) for effects in every for each in effects.may_assign):
        return None
    assignable = {each for effects in every for each in effects.may_assign - effects.needs}
    names = _named({each for effects in every for each in effects.needs} - assignable)
    return unassigned_error(program, names) if names else None


def unassigned_error(program: Program, names: list[Name]) -> InvokeError:
    variables, first = program.variables, names[0]
    keys = [
        repr(entry.key)
        for entry in program.layout.signatures
        for effects in [variables.effects(entry.subgraph)]
        if first in effects.may_assign and first not in effects.needs
    ]
    others = f" (and {len(names) - 1} more)" if len(names) > 1 else ""
    fact = f"the model reads the variable {first[1]!r}{others}, which has no value"
    if keys:
        return InvokeError(f"{fact} yet. Run the signature {' or '.join(keys)} first.")
    return InvokeError(
        f"{fact}: nothing assigns it first. The weights were probably left out when the model was "
        "converted, as happens to a Keras 3 model that is converted from a concrete function. "
        "Convert it again, with from_keras_model() or from a SavedModel."
    )


def _named(handles: Iterable[Handle]) -> list[Name]:
    return sorted(handle for handle in handles if isinstance(handle, tuple))


def _variable_ops(program: Program) -> set[tuple[int, int]]:
    return {
        (graph.index, node.index)
        for graph in program.layout.subgraphs
        for node in graph.operators
        if node.name in VARIABLE_OPS and not node.is_custom
    }
