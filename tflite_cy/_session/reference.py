"""The runtime as it is with `optimize=False`, for the engine to learn from."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tflite_cy._guard.sites import guard_hazards, nodes_that_crash_xnnpack
from tflite_cy._library.messages import log
from tflite_cy._optimize.nodes.host import Disguise
from tflite_cy._runtime.delegates import create_xnnpack
from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._runtime.plan import Runner
from tflite_cy.errors import TFLiteError

if TYPE_CHECKING:
    from tflite_cy._library.library import Library
    from tflite_cy._model.program import Program
    from tflite_cy._runtime.delegates import Handle


class PlainRuntime(NamedTuple):
    """See `Reference` in `_optimize/engine/reference.py`."""

    library: Library
    latest_operators: bool

    @property
    def key(self) -> Hashable:
        return self.library.path, self.latest_operators

    def nodes_for_xnnpack(self, program: Program, graph: int, among: Collection[int]) -> set[int]:
        # XNNPACK changes some tensors while it chooses, so it is shown an interpreter of its own.
        from tflite_cy._runtime.survey import nodes_chosen_by

        native = self._create(program)
        others = {(graph, node.index) for node in program.layout.subgraphs[graph].operators}
        others -= {(graph, number) for number in among}
        for hidden in others.union(nodes_that_crash_xnnpack(native)):
            Disguise(native, *hidden)
        return set(nodes_chosen_by(self._xnnpack(), native, graph))

    def run(
        self, program: Program, feeds: Sequence[Sequence[bytes]]
    ) -> tuple[list[list[bytes]], set[int]]:
        from tflite_cy._runtime.survey import run_on_bytes

        try:
            native = self._create(program)
            disguises = [Disguise(native, *node) for node in nodes_that_crash_xnnpack(native)]
            native.apply(self._xnnpack())
            for disguise in disguises:
                disguise.remove()
            guard_hazards(native)
            in_xnnpack = {node for _, node in native.plan.nodes_run_by(Runner.XNNPACK)}
            return run_on_bytes(native, feeds), in_xnnpack
        except TFLiteError as error:
            log(f"the engine leaves some nodes, as the runtime fails on their like: {error}")
            return [], set()

    def _create(self, program: Program) -> NativeInterpreter:
        native = NativeInterpreter(self.library, program)
        native.create("the model", 1, False, False, None)
        return native

    def _xnnpack(self) -> Handle:
        return create_xnnpack(self.library, 1, False, self.latest_operators, None)
