"""Delegate plugins, with the official binding's exception types."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tflite_cy._custom_ops.plugin import Plugin
from tflite_cy._library.discovery import loadable_path, loader_argument
from tflite_cy.errors import DelegateError


class Delegate(Plugin):
    """A delegate plugin for `experimental_delegates`. See `load_delegate`."""

    __module__ = "tflite_cy.compat"

    def __init__(
        self, library: str | os.PathLike[str], options: Mapping[Any, object] | None = None
    ) -> None:
        try:
            super().__init__(library, options)
        except DelegateError:
            import ctypes

            # Programs tell a missing library, an OSError, from a missing device.
            ctypes.CDLL(loader_argument(loadable_path(library)))
            raise


def load_delegate(
    library: str | os.PathLike[str], options: Mapping[Any, object] | None = None
) -> Delegate:
    """Load a delegate plugin. The keys and values of `options` go through `str`.

    Raises
    ------
    OSError
        If the library cannot be loaded.
    ValueError
        If it is not a plugin, or refuses to create a delegate.
    """
    try:
        return Delegate(library, options)
    except ValueError as error:
        raise ValueError(f"Failed to load delegate from {library}\n{error}") from None
