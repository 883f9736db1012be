"""Answers imports of the official interpreter modules with this package."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from tflite_cy._library.library import Library

_PACKAGES = ("tflite_runtime", "ai_edge_litert")
_MODULES = tuple(f"{package}.interpreter" for package in _PACKAGES)


class _Importer:
    """Finds and loads the modules in `names`."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        return ModuleSpec(name, self, is_package=name in _PACKAGES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ in _PACKAGES:
            vars(module)["__version__"] = Library.default().version
        else:
            # An import gives whatever it finds here afterwards.
            sys.modules[module.__name__] = sys.modules[__package__]


_INTERPRETERS = _Importer(_MODULES)
_MISSING_PACKAGES = _Importer(_PACKAGES)


def install() -> None:
    """Make ``tflite_runtime.interpreter`` and ``ai_edge_litert.interpreter`` import as this module.

    It lasts for the process, and may be repeated. The other modules of a real package stay as they
    are. Names that were imported earlier keep what they had, so call it first.
    """
    if _INTERPRETERS in sys.meta_path:
        sys.meta_path.remove(_INTERPRETERS)
    sys.meta_path.insert(0, _INTERPRETERS)
    # Last, so that a real package is found first.
    if _MISSING_PACKAGES not in sys.meta_path:
        sys.meta_path.append(_MISSING_PACKAGES)
    for package, name in zip(_PACKAGES, _MODULES, strict=True):
        if sys.modules.get(package) is None:
            sys.modules.pop(name, None)
        else:
            sys.modules[name] = vars(sys.modules[package])["interpreter"] = sys.modules[__package__]
