"""The public class `State`: a snapshot, and the model and feedback that it belongs to."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any, NamedTuple

from tflite_cy._model.immutable import Immutable
from tflite_cy._pickling import checked_state, versioned
from tflite_cy._session.state_parts import refuse_python_state

if TYPE_CHECKING:
    from typing_extensions import Self

    from tflite_cy._session.build import InterpreterBuilder
    from tflite_cy._session.session import Session
    from tflite_cy._session.state_access import Snapshot
    from tflite_cy._session.state_parts import Form


class _Contents(NamedTuple):
    """The fields of a pickle. `model` is the SHA-256 of the model's bytes."""

    model: str
    feedback: tuple[tuple[int, int], ...]
    form: Form
    data: bytes

    def checksum(self) -> int:
        return zlib.crc32(self.data, zlib.crc32(ascii(self[:-1]).encode()))


class State(Immutable):
    """All that a model remembers between calls: feedback, variable tensors and resource variables.

    It comes from `get_state`, never changes, compares by value and can be pickled. It does not
    depend on `optimize`, `xnnpack` or threads.
    """

    __module__ = "tflite_cy"
    __slots__ = ("_contents",)
    _contents: _Contents

    def __init__(self) -> None:
        raise TypeError("take a State from get_state()")

    @classmethod
    def _of(cls, builder: InterpreterBuilder, snapshot: Snapshot) -> Self:
        state = cls.__new__(cls)
        contents = _Contents(*_origin(builder), snapshot.form, snapshot.data)
        object.__setattr__(state, "_contents", contents)
        return state

    @property
    def nbytes(self) -> int:
        """The size of its values."""
        return len(self._contents.data)

    def __eq__(self, other: object) -> bool:
        return self._contents == other._contents if isinstance(other, State) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._contents)

    def __getstate__(self) -> dict[str, Any]:
        return versioned(**self._contents._asdict(), checksum=self._contents.checksum())

    def __setstate__(self, state: dict[str, Any]) -> None:
        import pickle

        if hasattr(self, "_contents"):
            raise AttributeError("a State is immutable")
        try:
            contents = _Contents(*map(checked_state(state, "State").__getitem__, _Contents._fields))
            is_whole = contents.checksum() == state["checksum"]
        except (AttributeError, KeyError, TypeError):
            is_whole = False
        if not is_whole:
            raise pickle.UnpicklingError("this pickled State is damaged: it fails its checksum")
        object.__setattr__(self, "_contents", contents)

    def __repr__(self) -> str:
        count = len(self._contents.form)
        return f"<State: {count} array{'' if count == 1 else 's'}, {self.nbytes:,} bytes>"


def state_of(session: Session) -> State:
    refuse_python_state(session.native, session.builder.options)
    return State._of(session.builder, session.save_state())


def restore(session: Session, state: State) -> None:
    refuse_python_state(session.native, session.builder.options)
    session.load_state(fitted(state, session.builder, session.state_template()))


def fitted(
    state: object, builder: InterpreterBuilder, template: Snapshot, is_used: bool = True
) -> Snapshot:
    """Give `state` as a snapshot that can stand in for `template`, or say what differs."""
    if not isinstance(state, State):
        raise TypeError(f"expected a State from get_state(), got {type(state).__name__}")
    if not hasattr(state, "_contents"):
        raise ValueError("this State is damaged: its pickle held no values")
    contents = state._contents
    model, feedback = _origin(builder)
    if contents.model != model:
        raise ValueError(
            f"the state is of another model: its SHA-256 starts with {contents.model[:12]}, and "
            f"that of {builder.model._name} with {model[:12]}"
        )
    if contents.feedback != feedback:
        raise ValueError(
            f"the state was taken with feedback={dict(contents.feedback)}, and this has "
            f"feedback={dict(feedback)}"
        )
    return template.holding(contents.form, contents.data, is_used)


def _origin(builder: InterpreterBuilder) -> tuple[str, tuple[tuple[int, int], ...]]:
    return builder.model._program.digest, tuple(sorted((builder.options.feedback or {}).items()))
