"""`tflite-cy doctor`."""

import platform
from argparse import Namespace
from importlib import metadata
from typing import Any

from tflite_cy import Library, __version__
from tflite_cy._describe import describe_installation
from tflite_cy.errors import LibraryError

from ._loading import has_tensorflow, open_library
from ._terminal import Terminal

_EXTRAS = {
    "images": "Images (Pillow)",
    "audio": "Audio (soundfile, soxr)",
    "flex": "Flex (TensorFlow)",
}


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    library, failure = None, None
    try:
        library = open_library(arguments)
    except LibraryError as error:
        failure = str(error)
    found = describe_installation(library, is_default=arguments.library is None)
    tried = [
        {"origin": place.origin, "path": place.path, "problem": place.problem}
        for place in found.tried
    ] or [{"origin": "--library", "path": arguments.library, "problem": failure}]
    report = {
        "version": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "numpy": _installed("numpy"),
        "kernel": found.kernel,
        "extras": {
            "images": _installed("pillow") is not None,
            "audio": all(map(_installed, ("soundfile", "soxr"))),
            "flex": has_tensorflow(),
        },
        "library": library and _describe(library, tried[-1]["origin"], found.missing),
        "tried": [place for place in tried if place["problem"]],
    }
    if arguments.json:
        terminal.json(report)
    else:
        _show(report, terminal)
    if failure:
        terminal.error(failure)
    return failure is None


def _installed(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _describe(
    library: Library, origin: str | None, missing: dict[str, list[str]]
) -> dict[str, Any]:
    return {
        "path": library.path,
        "version": library.version,
        "origin": origin,
        "features": {feature: not lacking for feature, lacking in missing.items()},
        "missing_functions": sorted({name for names in missing.values() for name in names}),
    }


def _show(report: dict[str, Any], terminal: Terminal) -> None:
    terminal.heading(f"tflite-cy {report['version']}")
    rows = [
        ["Python", f"{report['python']} on {report['platform']}"],
        ["NumPy", report["numpy"] or "unknown"],
        ["Quantization kernel", report["kernel"]],
    ]
    for extra, title in _EXTRAS.items():
        advice = f"no: pip install 'tflite_cy[{extra}]'"
        rows.append([title, "yes" if report["extras"][extra] else advice])
    terminal.table(rows)

    terminal.heading("Library")
    library = report["library"]
    if library is None:
        terminal.lines(["none found"])
    else:
        features = library["features"]
        rows = [
            ["Version", library["version"]],
            ["Path", library["path"]],
            ["Found through", library["origin"]],
            ["Has", ", ".join(name for name in features if features[name])],
            ["Lacks", ", ".join(name for name in features if not features[name])],
            ["Missing functions", ", ".join(library["missing_functions"])],
        ]
        terminal.table([row for row in rows if row[1]])
    if report["tried"]:
        terminal.heading("Tried without success")
        terminal.table([[place["origin"], place["problem"]] for place in report["tried"]])
