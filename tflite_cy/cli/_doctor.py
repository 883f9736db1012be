"""`tflite-cy doctor`."""

from argparse import Namespace
from typing import Any

from tflite_cy.inspection import inspect_installation

from ._terminal import Terminal

# Each one's title, and what to install for it.
_EXTRAS = {
    "images": ("Images (Pillow)", "pillow"),
    "video": ("Video (PyAV)", "'tflite_cy[video]'"),
    "audio": ("Audio (soundfile, soxr)", "soundfile soxr"),
    "flex": ("Flex (TensorFlow)", "'tflite_cy[flex]'"),
}


def execute(arguments: Namespace, terminal: Terminal) -> bool:
    report = inspect_installation(arguments.library)
    if arguments.json:
        terminal.json(report)
    else:
        _show(report, terminal)
    if report["problem"]:
        terminal.error(report["problem"])
    return not report["problem"]


def _show(report: dict[str, Any], terminal: Terminal) -> None:
    terminal.heading(f"tflite-cy {report['version']}")
    rows = [
        ["Python", f"{report['python']} on {report['platform']}"],
        ["NumPy", report["numpy"]],
        ["Quantization kernel", report["kernel"]],
    ]
    for extra, (title, package) in _EXTRAS.items():
        rows.append([title, "yes" if report["extras"][extra] else f"no: pip install {package}"])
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
