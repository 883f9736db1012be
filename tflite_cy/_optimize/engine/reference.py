"""What the engine must ask of the runtime as it is, without the optimizer."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tflite_cy._model.program import Program


class Reference(Protocol):
    """The session has the class, as the guard must watch the models that run here."""

    @property
    def key(self) -> Hashable:
        """References with the same key give the same answers."""

    def nodes_for_xnnpack(self, program: Program, graph: int, among: Collection[int]) -> set[int]:
        """Say which of these nodes XNNPACK would take."""

    def run(
        self, program: Program, feeds: Sequence[Sequence[bytes]]
    ) -> tuple[list[list[bytes]], set[int]]:
        """Give the outputs for each set of inputs, and the nodes that XNNPACK ran.

        There are no outputs if the model fails.
        """
