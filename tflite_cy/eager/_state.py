"""Keeps one interpreter's state apart, within TensorFlow's one context for the whole process."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from ._tensorflow import destroy, eager_context, is_forked

_numbers = itertools.count()
# TensorFlow caches a kernel for ever under each container's name, so names are used again.
_free_containers: list[str] = []


class State:
    """What one native interpreter has put into TensorFlow. It is removed when this object dies.

    Attributes
    ----------
    container : str
        The namespace of its variables and tables.
    resources : dict
        A handle to each of them, by name.
    """

    def __init__(self) -> None:
        try:
            self.container = _free_containers.pop()
        except IndexError:
            self.container = _unique_name()
        self.resources: dict[bytes, Any] = {}
        self._functions: list[str] = []
        cleanup = weakref.finalize(self, _remove, self.container, self.resources, self._functions)
        cleanup.atexit = False

    def add_function(self, definition: Any) -> str:
        """Register a FunctionDef under a new name, and give that."""
        definition.signature.name = name = _unique_name()
        eager_context().add_function_def(definition)
        self._functions.append(name)
        return name


def destroy_in_owner(resource: Any) -> None:
    if not is_forked():
        destroy(resource)


def _unique_name() -> str:
    return f"TfliteCy{next(_numbers)}"


def _remove(container: str, resources: dict[bytes, Any], functions: list[str]) -> None:
    if is_forked():
        return
    while resources:
        destroy(resources.popitem()[1])
    for name in functions:
        eager_context().remove_function(name)
    _free_containers.append(container)
