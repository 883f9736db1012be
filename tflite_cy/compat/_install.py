"""Answers imports of the official interpreter modules with this package."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType

from tflite_cy._library.library import Library

from ._interpreter import set_defaults

_PACKAGES = ("tflite_runtime", "ai_edge_litert")
_MODULES = tuple(f"{package}.interpreter" for package in _PACKAGES)
_TENSORFLOW_MODULE = "tensorflow.lite.python.interpreter"
_TENSORFLOW_PACKAGES = (
    "tensorflow",
    "tensorflow.lite",
    "tensorflow.lite.experimental",
    "tensorflow.lite.python",
)


class _Importer:
    """Finds and loads the modules in `names`."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.names:
            return None
        return ModuleSpec(name, self, is_package=name not in _MODULES)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in _MODULES:
            vars(module)["__version__"] = Library.default().version
        else:
            # An import gives whatever it finds here afterwards.
            sys.modules[module.__name__] = sys.modules[__package__]


_INTERPRETERS = _Importer(_MODULES)
_MISSING_PACKAGES = _Importer(_PACKAGES)
_MISSING_TENSORFLOW = _Importer((*_TENSORFLOW_PACKAGES, _TENSORFLOW_MODULE))


def install(*, tensorflow: bool = False, **defaults: object) -> None:
    """Make ``tflite_runtime.interpreter`` and ``ai_edge_litert.interpreter`` import as this module.

    It lasts for the process, and a later call adds to it. The other modules of a real package stay
    as they are. Names that were imported earlier keep what they had, so call it first.

    Parameters
    ----------
    tensorflow : bool
        Cover ``tf.lite.Interpreter`` too. This imports TensorFlow, if it is installed.
    **defaults
        New defaults for the options of `Interpreter`, such as ``num_threads=4``.
    """
    set_defaults(defaults)
    if tensorflow:
        _cover_tensorflow()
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


def _cover_tensorflow() -> None:
    """TensorFlow uses its module's other names, so only the interpreter's are replaced."""
    if _MISSING_TENSORFLOW not in sys.meta_path:
        sys.meta_path.append(_MISSING_TENSORFLOW)
    ours, tf = sys.modules[__package__], import_module("tensorflow")
    if isinstance(tf.__loader__, _Importer):
        import_module("tensorflow.lite.experimental")
        namespaces = [tf.lite]
    else:
        namespaces = [*attrgetter("lite", "compat.v1.lite", "compat.v2.lite")(tf)]
    for lite in namespaces:
        lite.Interpreter = ours.Interpreter
        lite.experimental.load_delegate = ours.load_delegate
        lite.experimental.OpResolverType = ours.OpResolverType
    names = {name: getattr(ours, name) for name in ours.__all__ if name != "install"}
    vars(import_module(_TENSORFLOW_MODULE)).update(names)
