"""Makes the `SoundClassifier` that the flags ask for."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

from tflite_cy import Interpreter, SoundClassifier
from tflite_cy.errors import ModelError
from tflite_cy.inspection import entry_point
from tflite_cy.tasks import Clip

from ._failures import SoundSetupError
from ._loading import runner_for
from ._terminal import Terminal

# What the library tells a programmer, and what to say in its place.
_ADVICE = {
    "rate= or --rate": "--rate",
    "its hop": "its --hop",
    "pass workers and independent=True": "give --independent",
    "compute those and run the model on the array": "give those as .npy",
}


class Sounds(ExitStack):
    """Makes a classifier at the first sound, since the model may be of another kind.

    `labels` gives the label file anew. `options` are the interpreter's.
    """

    def __init__(
        self,
        interpreter: Interpreter,
        key: str | None,
        options: dict[str, Any],
        labels: Callable[[], Any],
        arguments: Namespace,
        terminal: Terminal,
    ) -> None:
        super().__init__()
        self._interpreter, self._key, self._options = interpreter, key, options
        self._labels, self._arguments, self._terminal = labels, arguments, terminal
        self._by_input: dict[int, SoundClassifier] = {}

    def classifier(self, position: int) -> SoundClassifier:
        """Give the one for the input that takes the sound."""
        if position not in self._by_input:
            try:
                self._by_input[position] = self.enter_context(self._make(position))
            except (ModelError, ValueError) as error:
                message = str(error).partition(" Its outputs are ")[0]
                for in_python, here in _ADVICE.items():
                    message = message.replace(in_python, here)
                raise SoundSetupError(message) from None
        return self._by_input[position]

    def _make(self, position: int) -> SoundClassifier:
        arguments, model = self._arguments, self._interpreter.model
        has_one_input = len(entry_point(model, self._key).arguments) == 1
        settings = {
            "rate": arguments.rate,
            "labels": self._labels(),
            "activation": arguments.activation,
            "hop": arguments.hop,
            "input": position,
            "rank": "all" if arguments.top else "known",
            **({"mean": arguments.mean, "std": arguments.std} if has_one_input else {}),
        }
        restarts = model.is_stateful and arguments.independent
        if restarts or (arguments.workers > 1 and has_one_input and not model.is_stateful):
            pool = {"signature": self._key, "independent": restarts, **self._options}
            classifier = SoundClassifier(model, workers=arguments.workers, **pool, **settings)
        else:
            classifier = SoundClassifier(runner_for(self._interpreter, self._key), **settings)
        if arguments.timeline and classifier.window is None:
            raise ValueError("the model takes a sound of any length, so --timeline needs --hop")
        return classifier

    def clips(self, position: int, path: Path, most: int | None) -> list[Clip]:
        """Give the windows in memory, for a caller that runs the model itself."""
        with closing(self.classifier(position).cut(path)) as clips:
            self.tell(clips.notes)
            return list(islice(clips, most))

    def tell(self, notes: Iterable[str] = ()) -> None:
        for note in (*(n for each in self._by_input.values() for n in each.notes), *notes):
            self._terminal.note(note)
