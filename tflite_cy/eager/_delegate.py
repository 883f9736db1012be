"""The delegate that claims Flex nodes. It imports TensorFlow only when it meets one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tflite_cy._custom_ops.base import Delegate
from tflite_cy._schema.op_traits import FLEX_PREFIX

if TYPE_CHECKING:
    from collections.abc import Callable

    from tflite_cy._custom_ops.base import Node, Partition


class EagerDelegate(Delegate):
    """Runs every ``Flex*`` node with TensorFlow eager, on the CPU.

    TensorFlow is imported at the first Flex node. Values are copied at a partition's edges, and
    its output shapes follow the data, so the graph is dynamic. The GIL is released within each op.

    One instance may serve many interpreters. Each gets variables, tables and seeded generators of
    its own, which `Interpreter.reset` starts afresh and `Interpreter.close` frees.
    """

    __module__ = "tflite_cy.eager"

    # The Flex ops that do are refused by their own names.
    keeps_state = False

    def claims(self, node: Node, /) -> bool:
        """Claim the custom nodes whose names start with "Flex"."""
        if not (node.is_custom and node.op.startswith(FLEX_PREFIX)):
            return False
        _require_tensorflow()
        return True

    def compile(self, partition: Partition, /) -> Callable[..., Any]:
        """Read each node's NodeDef, once, and give the function that runs them in order."""
        _require_tensorflow()
        from ._partition import PartitionRunner

        return PartitionRunner(partition)

    def run(self, partition: Partition, /, *inputs: Any) -> Any:
        """Compile a partition and run it once. An interpreter uses `compile` instead."""
        return self.compile(partition)(*inputs)


def _require_tensorflow() -> None:
    try:
        import tensorflow  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"Flex ops need TensorFlow, which cannot be imported ({error}). "
            "Install it with: pip install 'tflite_cy[flex]'"
        ) from error
