"""Builds a pool's interpreters, at first and at each reload."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tflite_cy._custom_ops.missing import unresolved_ops
from tflite_cy._interpreter.interpreter import Interpreter
from tflite_cy._interpreter.state import State, fitted
from tflite_cy._interpreter.stream import initial_state
from tflite_cy._runtime.threads import MAX_THREADS, core_count
from tflite_cy._session.session import Session

from ._workers import Replicas

if TYPE_CHECKING:
    from tflite_cy._model.model import ModelSource


class Recipe(NamedTuple):
    """A pool's arguments, but for the model. Names in them are looked up in each model anew."""

    signature: str | None
    independent: bool
    streams: bool
    state: State | None
    input_shapes: Mapping[Any, Any] | None
    options: dict[str, Any]

    @classmethod
    def of(
        cls,
        signature: str | None,
        independent: bool,
        streams: bool,
        state: State | None,
        options: dict[str, Any],
    ) -> Recipe:
        kept = {name: _settled(value) for name, value in options.items()}
        return cls(signature, independent, streams, state, kept.pop("input_shapes", None), kept)

    def build(self, model: ModelSource, count: int | None, must_allocate: bool = False) -> Replicas:
        first = Interpreter(model, **self.options)
        session, refusal = first._session, ""
        restarts = self.independent or (self.state is not None and not self.streams)
        if session.is_stateful and not restarts:
            cause = "the model keeps" if first.model.is_stateful else "feedback carries"
            reason = f"{cause} state between calls, and each call may go to another worker"
            refusal = f"this pool serves only streams: {reason}. Call its stream()."
            if not self.streams:
                raise ValueError(
                    f"a pool cannot run a stateful model: {reason}. Pass streams=True and call "
                    "stream(). If each call should start afresh, pass state= to start from a "
                    "saved state, or independent=True to start from a reset."
                )
        entry = first if self.signature is None else first.signature(self.signature)
        if self.input_shapes is not None:
            entry.resize_inputs(self.input_shapes)
        # A failure to allocate may pass once a call gives the free axes their lengths.
        has_free_axes = any(-1 in memory.shape_signature for memory in entry._arguments)
        allocates = must_allocate and not has_free_axes
        if allocates or unresolved_ops(session.native, [entry._graph.index]):
            entry.allocate_tensors()
        count = count or max(1, min(MAX_THREADS, core_count() // first.num_threads))
        shapes = session.input_shapes()
        others = [Session(session.builder, shapes=shapes) for _ in range(count - 1)]
        replicas = Replicas([entry._on_session(each) for each in (session, *others)], refusal)
        if self.streams or self.state is not None:
            replicas.initial = initial = initial_state(replicas.runners[0], shapes)
            if self.state is not None:
                replicas.initial = replicas.start = fitted(self.state, session.builder, initial)
        for runner in replicas.runners if allocates else ():
            runner.allocate_tensors()
        return replicas


def _settled(value: Any) -> Any:
    """Copy an option that could be used up, or changed by its owner, before a reload."""
    if isinstance(value, Mapping):
        return {key: _settled(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return value.copy()
    return tuple(value) if isinstance(value, (Iterator, list, set)) else value
