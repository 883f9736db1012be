"""What the tasks share: the model that they run, and how a picture gets into it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tflite_cy._frames.frame import Frame
from tflite_cy._frames.options import UNTOLD_FIT
from tflite_cy._frames.scaling import NO_SCALING, Scaling, scaling_of
from tflite_cy._interpreter.interpreter import Interpreter
from tflite_cy._interpreter.runner import Runner
from tflite_cy._pickling import checked_state, versioned
from tflite_cy.errors import ShapeError
from tflite_cy.pool import Pool

from ._entry import Entry
from ._labels import GivenLabels, OutputLabels, given_labels
from ._pictures import KeptPicture, as_frame

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from numpy.typing import ArrayLike, NDArray
    from typing_extensions import Self

    from tflite_cy._model.model import Model, ModelSource

    Runnable: TypeAlias = ModelSource | Runner | Pool
    LabelSource: TypeAlias = str | os.PathLike[str] | Iterable[str] | Mapping[int, str] | None
    Arrays: TypeAlias = list[NDArray[Any]]


class Custom(NamedTuple):
    """How a kind of model was trained to get its pictures."""

    fit: str = "stretch"
    fill: int = 0
    scaling: Scaling = NO_SCALING


class View(NamedTuple):
    """The frame that a model saw, and what its result keeps of that."""

    frame: Frame
    picture: KeptPicture


class Head:
    """Reads the outputs of one model.

    Attributes
    ----------
    reads_stored : bool
        Whether it would rather have the outputs of `run`, which are not dequantized.
    """

    reads_stored = False

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        crops = entry.is_from_ultralytics and entry.settings.get("task") == "classify"
        # A note says that corrupt metadata is ignored, so a frame must not read it.
        scaling = NO_SCALING if entry.metadata else Scaling(is_sure=True)
        self.custom = Custom("crop" if crops else "stretch", scaling=scaling)


_Head = TypeVar("_Head", bound=Head)


class Task(Generic[_Head]):
    _SETTABLE: tuple[str, ...] = ()

    def __init__(
        self,
        model: Runnable,
        *,
        labels: LabelSource = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        self._given_labels, self._mean, self._std = given_labels(labels), mean, std
        self._notes: list[str] = []
        self._target: Runner | Pool
        if isinstance(model, Runner | Pool):
            if options:
                raise TypeError(
                    f"{type(self).__name__} has no option {', '.join(map(repr, options))}. Those "
                    f"of an interpreter go to the {type(model).__name__} when it is made."
                )
            self._target, self._owns_target = model, False
        else:
            self._target, self._owns_target = self._open(model, options), True
        self._known: _Head | None = None
        self._head()

    def _open(self, model: ModelSource, options: dict[str, Any]) -> Interpreter | Pool:
        return Interpreter(model, **options)

    def _find_head(self, entry: Entry, labels: OutputLabels) -> _Head:
        raise NotImplementedError

    def _head(self) -> _Head:
        """Give the head of the model that runs now, which a pool's `reload` can change."""
        target, head = self._target, self._known
        runner = target if isinstance(target, Runner) else target._workers.current().runners[0]
        if head is None or head.entry.runner is not runner:
            entry = Entry(runner, self._notes)
            head = self._find_head(entry, OutputLabels(entry, self._given_labels))
            if entry.image and not (scaling := scaling_of(self._mean, self._std)).is_raw:
                head.custom = head.custom._replace(scaling=scaling)
            self._known = head
        return head

    @property
    def model(self) -> Model:
        return self._head().entry.model

    @property
    def notes(self) -> tuple[str, ...]:
        """What was ignored, such as packed labels that are not one for each class."""
        return tuple(self._notes)

    @staticmethod
    def _listed(head: Head, outputs: Any) -> Arrays:
        if isinstance(outputs, np.ndarray):
            arrays = [outputs]
        elif isinstance(outputs, tuple | list | Mapping):
            by_name = isinstance(outputs, Mapping)
            each = head.entry.runner._result_names.arranged(outputs) if by_name else outputs
            arrays = list(map(np.asarray, each))
        else:
            arrays = [np.asarray(outputs)]
        if len(arrays) != len(head.entry.outputs):
            raise ShapeError(f"the model has {len(head.entry.outputs)} outputs, got {len(arrays)}")
        return arrays

    def close(self) -> None:
        """Close the interpreter or the pool, if it was made here."""
        if self._owns_target and isinstance(self._target, Interpreter | Pool):
            self._target.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """The arguments that make it again, and the labels as they were read."""
        labels = self._given_labels and tuple(self._given_labels)
        arguments = {"model": self._target, "mean": self._mean, "std": self._std}
        return versioned(arguments=arguments | self._settings(), labels=labels)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = checked_state(state, type(self).__name__)
        labels: Any = state["labels"] and GivenLabels(*state["labels"])
        type(self).__init__(self, labels=labels, **state["arguments"])
        self._owns_target = True

    def __copy__(self) -> Self:
        """A copy has settings of its own, and borrows the interpreter."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _owns_target=False)
        return twin

    def __setattr__(self, name: str, value: Any) -> None:
        """A mistyped setting would otherwise change nothing, silently."""
        if not name.startswith("_") and name not in self._SETTABLE:
            settable = ", ".join(self._SETTABLE) or "none"
            raise AttributeError(
                f"cannot set {name!r}; a {type(self).__name__} has {settable} to set"
            )
        super().__setattr__(name, value)

    def _settings(self) -> dict[str, Any]:
        """The arguments that only this kind of task has."""
        return {name: getattr(self, name) for name in self._SETTABLE}

    def __repr__(self) -> str:
        name = self._known.entry.model._name if self._known else "no model"
        return f"<{type(self).__name__} of {name}>"


class PictureTask(Task[_Head]):
    def frame(self, picture: Any) -> Frame:
        """Give the `Frame` that the model gets for a picture, to run it yourself and `decode`."""
        return as_frame(picture)._following(*self._head().custom)

    def _run(self, call: Callable[[_Head], Any]) -> tuple[_Head, Arrays]:
        """Give the outputs of `call`, and the head of the model that gave them."""
        while True:
            head = self._head()
            outputs = call(head)
            # After a pool's reload, either model may have given them.
            if self._head() is head:
                return head, self._listed(head, outputs)

    def _look(self, picture: Any) -> tuple[_Head, Arrays, View]:
        """Run the model on a picture."""
        frame = given = as_frame(picture)

        def call(head: _Head) -> Any:
            nonlocal frame
            frame = given._following(*head.custom)
            # Only `predict` refuses a user's mean and std that do not fit the input's range.
            stays_stored = head.reads_stored and (frame._scaling.is_sure or frame._scaling.is_raw)
            return self._target.run(frame) if stays_stored else self._target.predict(frame)

        head, outputs = self._run(call)
        path = os.path.abspath(picture) if isinstance(picture, str | os.PathLike) else None
        return head, outputs, View(frame, KeptPicture(frame, path))

    def _given(self, outputs: Any, frame: Frame | None) -> tuple[_Head, Arrays, View | None]:
        """Check the arguments of `decode`."""
        if frame is not None and not isinstance(frame, Frame):
            raise TypeError(f"decode() takes the Frame that was run, got {type(frame).__name__}")
        head = self._head()
        if frame and frame._fit is UNTOLD_FIT and head.custom.fit == "letterbox":
            raise ValueError(
                "decode() cannot tell whether this Frame was letterboxed. Pass the one that "
                "frame() gave and that was run, or a Frame with its own fit."
            )
        return head, self._listed(head, outputs), View(frame, KeptPicture(frame)) if frame else None
