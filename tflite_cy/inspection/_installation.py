"""Reports what is installed, and how the TFLite library was found."""

import os
import platform
from importlib.util import find_spec
from typing import Any

import numpy as np

from tflite_cy import __version__
from tflite_cy._library.library import Library, search_default
from tflite_cy._quantize.functions import kernel_in_use
from tflite_cy.errors import LibraryError

# The modules behind each optional feature.
_EXTRAS = {
    "images": ["PIL"],
    "video": ["av"],
    "audio": ["soundfile", "soxr"],
    "flex": ["tensorflow"],
}


def inspect_installation(library: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Give the report of ``tflite-cy doctor --json``, for the library at a path or the default.

    If the library cannot be opened, `library` is None and `problem` says why.
    """
    opened, problem = None, None
    try:
        opened = Library.default() if library is None else Library(library)
    except LibraryError as error:
        problem = str(error)
    tried: list[dict[str, Any]]
    if library is None:
        tried = [
            {"origin": place.origin, "path": place.path, "problem": place.problem}
            for place in search_default()[1]
        ]
    else:
        tried = [{"origin": "--library", "path": os.fspath(library), "problem": problem}]
    return {
        "version": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "numpy": np.__version__,
        "kernel": kernel_in_use(),
        "extras": {extra: all(map(find_spec, modules)) for extra, modules in _EXTRAS.items()},
        "library": opened and _described(opened, tried[-1]["origin"]),
        "tried": [place for place in tried if place["problem"]],
        "problem": problem,
    }


def _described(library: Library, origin: str) -> dict[str, Any]:
    missing = dict(library._missing)
    return {
        "path": library.path,
        "version": library.version,
        "origin": origin,
        "features": {feature: not lacking for feature, lacking in missing.items()},
        "missing_functions": sorted({name for names in missing.values() for name in names}),
    }
