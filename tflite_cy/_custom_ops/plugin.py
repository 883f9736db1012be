"""Delegate plugins: shared libraries that drive an accelerator."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tflite_cy._library.discovery import loadable_path
from tflite_cy._pickling import checked_state, versioned
from tflite_cy._runtime.delegates import Handle, create_plugin
from tflite_cy.errors import DelegateError


class Plugin:
    """A delegate plugin, from `load_delegate`. Each interpreter gets a delegate of its own.

    Attributes
    ----------
    path : str
    options : dict of str to str
    """

    __module__ = "tflite_cy"

    def __init__(self, path: str | os.PathLike[str], options: Mapping[str, object] | None) -> None:
        self.path = loadable_path(path)
        self.options = {str(key): str(value) for key, value in (options or {}).items()}
        if any("\0" in key + value for key, value in self.options.items()):
            raise DelegateError("a plugin's options cannot contain NUL characters")
        # Made now so that a missing device is reported now; the first interpreter takes it.
        self._spares = {os.getpid(): create_plugin(self.path, self.options)}

    def _instance(self) -> Handle:
        return self._spares.pop(os.getpid(), None) or create_plugin(self.path, self.options)

    def __getstate__(self) -> dict[str, Any]:
        return versioned(path=self.path, options=self.options)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = checked_state(state, "Plugin")
        self.path, self.options, self._spares = state["path"], state["options"], {}

    def __repr__(self) -> str:
        return f"load_delegate({self.path!r}, {self.options!r})"


def load_delegate(
    path: str | os.PathLike[str], options: Mapping[str, object] | None = None
) -> Plugin:
    """Load a delegate plugin, such as Edge TPU's, for ``Interpreter(delegates=[...])``.

    Parameters
    ----------
    path : str or path-like
        A shared library that exports ``tflite_plugin_create_delegate``. A bare name is left to the
        system's loader, and ``"./name"`` is a file in the current directory.
    options : mapping, optional
        Passed to the plugin. Keys and values go through `str`.

    Raises
    ------
    DelegateError
        If the library is missing, is not a plugin, or refuses to create a delegate.
    """
    return Plugin(path, options)


load_delegate.__module__ = "tflite_cy"
