"""Finds the ops that a runtime could not resolve, and says what supplies them."""

from collections.abc import Iterable

from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._schema.op_traits import XNNPACK_ONLY, supplier
from tflite_cy.errors import UnresolvedOpError

_ADVICE = {
    "Flex": (
        "Flex (Select TensorFlow) ops run through TensorFlow: install the [flex] extra and pass "
        "delegates=[tflite_cy.eager.EagerDelegate()]"
    ),
    "Edge TPU": (
        "The model is compiled for an Edge TPU: pass "
        "delegates=[tflite_cy.load_delegate('libedgetpu.so.1')], or use its uncompiled version"
    ),
    "custom": "A custom op needs an implementation: pass custom_ops={name: function}",
}


def unresolved_ops(native: NativeInterpreter, subgraphs: Iterable[int]) -> list[str]:
    """Name the nodes that nothing runs, in these subgraphs and those that they call."""
    graphs = native.layout.subgraphs
    reached = list(subgraphs)
    for index in reached:
        reached.extend(set(graphs[index].callees).difference(reached))
    return [
        graphs[index].operators[nodes[0]].name
        for index in reached
        for nodes, _, is_unresolved in native.plans[index]
        if is_unresolved
    ]


def unresolved_error(names: Iterable[str], uses_xnnpack: bool) -> UnresolvedOpError:
    ops = sorted(set(names))
    advice = [text for kind, text in _ADVICE.items() if kind in map(supplier, ops)]
    for op in sorted(XNNPACK_ONLY.intersection(ops)):
        advice.append(
            f"XNNPACK runs {op} with only some types and options, and left this one"
            if uses_xnnpack
            else f"XNNPACK can run {op}: leave it on"
        )
    return UnresolvedOpError(f"nothing supplies {', '.join(ops)}. {'. '.join(advice)}.", ops)
