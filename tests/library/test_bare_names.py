"""A library's bare name goes to the system's loader, and `./name` means the file."""

import shutil
import sys

import pytest
from support import toy_models as toy
from support.processes import TESTS, compile_shared, python

import tflite_cy as tfl
from tflite_cy._library import discovery

NAME = "libchosen.so"
LOADED = 42
SEARCH_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
PRELUDE = "import os, pickle, sys, tflite_cy as tfl, tflite_cy.compat; name = sys.argv[1]\n"
# What a release wrote for a plugin: its class, and then its state.
PICKLED_PLUGIN = (
    "stored = b'ctflite_cy\\nPlugin\\n)\\x81' + pickle.dumps("
    "{'format': 1, 'path': name, 'options': {}}, 0)[:-1] + b'b.'\n"
)
PLUGIN_USES = [
    "tfl.load_delegate(name)",
    "tfl.compat.load_delegate(name)",
    PICKLED_PLUGIN + "tfl.Interpreter('add.tflite', delegates=[pickle.loads(stored)])",
]
RUNTIME_USES = [
    "tfl.Library(name)",
    "tfl.Interpreter('add.tflite', library=name)",
    "os.environ['TFLITE_CY_LIBRARY'] = name; tfl.Library.default()",
    "pickle.loads(b'ctflite_cy\\nLibrary\\n(V' + name.encode() + b'\\ntR.')",
    "from tflite_cy.cli import main; sys.exit(main(['inspect', 'add.tflite', '--library', name]))",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a library of that name which ends any process that loads it, and two good ones."""
    root = tmp_path_factory.mktemp("downloads")
    (root / "decoy.c").write_text(
        "#include <unistd.h>\n"
        f"__attribute__((constructor)) static void announce(void) {{ _exit({LOADED}); }}"
    )
    compile_shared(root / "decoy.c", root / NAME)
    (root / "add.tflite").write_bytes(toy.add())
    for kind in ("plugin", "runtime"):
        (root / kind).mkdir()
    compile_shared(TESTS / "native" / "plugin.c", root / "plugin" / NAME)
    (root / "runtime" / NAME).symlink_to(tfl.Library.default().path)
    return root


@pytest.mark.parametrize("use", PLUGIN_USES + RUNTIME_USES)
def test_only_a_path_loads_from_the_current_directory(folder, use):
    def attempt(name, **env):
        return python("-c", PRELUDE + use, name, cwd=folder, env=env)

    assert attempt(f"./{NAME}").returncode == LOADED
    absent = attempt(NAME)
    assert absent.returncode == 1 and f"'./{NAME}'" in absent.stderr
    installed = folder / ("plugin" if use in PLUGIN_USES else "runtime")
    found = attempt(NAME, **{SEARCH_PATH: str(installed)})
    assert found.returncode == 0, found.stderr


def test_a_plugin_keeps_its_file_when_the_directory_changes(folder, monkeypatch):
    monkeypatch.chdir(folder / "plugin")
    plugin = tfl.load_delegate(f"./{NAME}", {"offset": 100})
    monkeypatch.chdir(folder)
    for _ in range(2):
        assert tfl.Interpreter(toy.add(shape=[1]), delegates=[plugin]).run([1], [2]) == 103


def test_the_loader_of_macos_is_kept_out_of_the_current_directory(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("DYLD_LIBRARY_PATH", f".:{tmp_path}")
    assert discovery.loader_argument(NAME) == f"/usr/lib/{NAME}"
    shutil.copy(NAME, tmp_path)
    assert discovery.loader_argument(NAME) == str(tmp_path / NAME)
    assert discovery.loader_argument("libother.so") == "libother.so"
