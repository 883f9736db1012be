"""The package's imports follow the layers in docs/architecture.md.

Every import counts: those in Cython, in stubs, inside functions and under TYPE_CHECKING.
"""

import re
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest
from support.processes import ROOT, TESTS

PACKAGE = ROOT / "tflite_cy"
SOURCES = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]
IMPORT = re.compile(
    r"^ *(?:from +(?P<base>[\w.]+) +)?c?import +(?:\((?P<list>[^)]*)\)|(?P<line>.*))"
    r"|import_module\(\"(?P<named>[\w.]+)\"\)",
    re.MULTILINE,
)


def dotted(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {"tflite_cy", *map(dotted, SOURCES)}


def imported_by(text, package):
    found = set()
    for match in IMPORT.finditer(text):
        names = re.sub(r"#.*| as \w+", "", match["list"] or match["line"] or match["named"])
        for name in re.findall(r"[\w.]+", names):
            base = match["base"] and resolve_name(match["base"], package)
            found.add(
                name if not base else f"{base}.{name}" if f"{base}.{name}" in MODULES else base
            )
    return found & MODULES


def import_graph():
    graph = {module: set() for module in MODULES}
    for path in SOURCES:
        graph[dotted(path)] |= imported_by(path.read_text(), dotted(path.with_name("__init__.py")))
    return graph


def layer_of(module):
    """The package's own `__init__` is the layer "tflite_cy"."""
    return module.split(".")[:2][-1]


def documented_layers():
    """The first cell of each row of the table, from the lowest layer up."""
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = text.partition("## Layers")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return [re.findall(r"`(\w+)", cell.replace("__init__", "tflite_cy")) for cell in cells]


def test_every_kind_of_import_is_seen():
    text = """
from .graph cimport Graph
cimport tflite_cy._library.capi as capi
if TYPE_CHECKING:
    from tflite_cy._model import (  # a comment
        labels as words,
    )
def late():
    from .. import tuning, Model
    import_module("tflite_cy._arrays.staging")
"""
    expected = ["_session.graph", "_library.capi", "_model.labels", "tuning", "_arrays.staging"]
    assert imported_by(text, "tflite_cy._session") == {
        "tflite_cy",
        *(f"tflite_cy.{name}" for name in expected),
    }


def test_the_table_lists_the_whole_package():
    listed = [name for row in documented_layers() for name in row]
    assert sorted(listed) == sorted(set(map(layer_of, MODULES)))


def test_a_layer_imports_only_lower_ones():
    height = {name: row for row, names in enumerate(documented_layers()) for name in names}
    upward = [
        (module, target)
        for module, targets in import_graph().items()
        for target in targets
        if layer_of(target) != layer_of(module)
        and height[layer_of(target)] >= height[layer_of(module)]
    ]
    assert upward == []


def test_no_modules_import_each_other():
    try:
        TopologicalSorter(import_graph()).prepare()
    except CycleError as error:
        pytest.fail(" -> ".join(error.args[1]))


def test_the_command_line_uses_only_public_names():
    graph = import_graph()
    private = {
        (module.removeprefix("tflite_cy.cli."), target)
        for module in graph
        for target in graph[module]
        if layer_of(module) == "cli" and layer_of(target) != "cli" and "._" in target
    }
    assert private == set()
    for path in (PACKAGE / "cli").glob("*.py"):
        attributes = re.findall(r"(?<!self)(?<=[\w)\]])\._[a-z]\w*", path.read_text())
        assert set(attributes) <= {"._replace"}, path.name


def test_only_the_session_writes_its_state_flags():
    # TensorFlow's functions have a `signature.is_stateful` of their own.
    flags = r"(?<!signature)\.(?:is_stateful|holds_state|needs_reset) *[|&]?=[^=]|\.stop_request"
    writers = {dotted(path) for path in SOURCES if re.search(flags, path.read_text())}
    assert writers == {"tflite_cy._session.session", "tflite_cy._session.lifecycle"}


def test_no_test_file_imports_another():
    pattern = re.compile(r"^ *(?:from|import) +[\w.]*\btest_", re.MULTILINE)
    assert [path.name for path in TESTS.rglob("*.py") if pattern.search(path.read_text())] == []
