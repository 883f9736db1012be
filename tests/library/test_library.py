"""Finding and opening the TFLite library."""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support import toy_models as toy
from support.processes import ROOT, TESTS, compile_shared, python, run_script

import tflite_cy as tfl
from tflite_cy._library import discovery

X = np.array([[1, 2, 3, 4]], np.float32)
Y = [[0, 4, 17]]
SUFFIX = "dylib" if sys.platform == "darwin" else "so"
SEARCH_PATH = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
WITHOUT_WHEEL = """
    import sys
    sys.modules["litert_lm"] = sys.modules["pymicro_wakeword"] = None
    import tflite_cy as tfl
    try:
        print(tfl.Library.default().path)
    except tfl.LibraryError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def real_path():
    return tfl.Library.default().path


def test_the_default_is_opened_once():
    library = tfl.Library.default()
    assert library is tfl.Library.default()
    assert re.match(r"2\.\d+\.\d+", library.version)
    assert library.path in repr(library) and library.version == tfl.Library(library.path).version


@pytest.mark.default_runtime
def test_the_wheel_is_found_on_first_use_without_being_imported():
    done = run_script("""
        import sys
        import tflite_cy as tfl
        tfl.dequantize([1], 0.5, 0)
        assert "tflite_cy._library.library" not in sys.modules
        print(tfl.Library.default().path)
        assert not {"litert_lm", "ai_edge_litert"} & set(sys.modules)
    """)
    assert "litert_lm" in done.stdout


@pytest.mark.second_runtime
def test_the_portable_wheel_comes_second_and_is_not_imported(second_library):
    script = """
        import sys
        sys.path.append(sys.argv[1])
        sys.modules.update(dict.fromkeys(sys.argv[2:]))
        import tflite_cy as tfl
        print(tfl.Library.default().path)
        assert "pymicro_wakeword" not in sys.modules
    """
    site = Path(second_library).parents[2]
    assert "litert_lm" in run_script(script, site).stdout
    assert run_script(script, site, "litert_lm").stdout == f"{second_library}\n"


def test_the_local_folder_is_searched_after_the_loaders_path(real_path, tmp_path):
    (tmp_path / f"libtensorflow-lite.{SUFFIX}").symlink_to(real_path)
    script = f"""
    from tflite_cy._library import discovery
    assert discovery.LOCAL_FOLDER == "/usr/local/lib"
    discovery.LOCAL_FOLDER = {str(tmp_path)!r}"""
    done = run_script(script + WITHOUT_WHEEL, env={"TFLITE_CY_LIBRARY": ""})
    assert done.stdout == f"{tmp_path}/libtensorflow-lite.{SUFFIX}\n"


def test_the_advice_names_the_extras_wheel():
    wheel = discovery.PORTABLE_ADVICE.split()[-1]
    assert f'portable = ["{wheel}"]' in (ROOT / "pyproject.toml").read_text()


def test_the_argument_beats_the_variable_which_never_falls_back(real_path, tmp_path, monkeypatch):
    monkeypatch.setenv("TFLITE_CY_LIBRARY", str(tmp_path / "absent.so"))
    for call in (tfl.Library.default, lambda: tfl.Interpreter(toy.dense())):
        with pytest.raises(tfl.LibraryError, match=r"TFLITE_CY_LIBRARY.*absent\.so"):
            call()
    for library in (real_path, tfl.Library(real_path)):
        assert tfl.Interpreter(toy.dense(), library=library).run(X).tolist() == Y


def test_the_variable_beats_the_wheel(real_path, tmp_path, monkeypatch):
    (tmp_path / "chosen.so").symlink_to(real_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFLITE_CY_LIBRARY", "./chosen.so")
    assert tfl.Library.default().path == str(tmp_path / "chosen.so")


@pytest.mark.parametrize("stems", [["tensorflow-lite"], ["tensorflowlite_c", "tensorflow-lite"]])
def test_the_system_is_searched_last(real_path, tmp_path, stems):
    for stem in stems:
        (tmp_path / f"lib{stem}.{SUFFIX}").symlink_to(real_path)
    done = run_script(WITHOUT_WHEEL, env={"TFLITE_CY_LIBRARY": "", SEARCH_PATH: str(tmp_path)})
    assert done.stdout == f"lib{stems[0]}.{SUFFIX}\n"


def test_with_no_library_the_error_lists_each_place_and_the_cure(tmp_path):
    for stem in ("tensorflowlite_c", "tensorflow-lite"):  # These hide any on this machine.
        (tmp_path / f"lib{stem}.{SUFFIX}").write_text("junk")
    done = run_script(WITHOUT_WHEEL, env={"TFLITE_CY_LIBRARY": "", SEARCH_PATH: str(tmp_path)})
    places = "not installed.*tensorflowlite_c.*tensorflow-lite.*/usr/local/lib.*pip install pymicro"
    assert re.search(places, done.stdout)


def test_an_explicit_library_that_fails_is_an_error(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    (tmp_path / "other.c").write_text("int unrelated;")
    for path, cause in [
        (tmp_path / "absent.so", r"cannot load.*absent\.so"),
        (tmp_path / "text.so", r"cannot load.*text\.so"),
        (compile_shared(tmp_path / "other.c", tmp_path / "other.so"), "not export TfLiteVersion"),
        ("", "not a path"),
        ("a\0b", "not a path"),
    ]:
        with pytest.raises(tfl.LibraryError, match=cause):
            tfl.Interpreter(toy.dense(), library=path)


def test_a_bare_library_is_safe():
    with pytest.raises(tfl.LibraryError, match="never opened"):
        tfl.Interpreter(toy.dense(), library=tfl.Library.__new__(tfl.Library))


def copy_without(library, folder, *functions):
    code = Path(library).read_bytes()
    for name in map(str.encode, functions):
        code = code.replace(b"TfLite%s\0" % name, b"Hidden%s\0" % name)
    (folder / "reduced.so").write_bytes(code)
    return folder / "reduced.so"


@pytest.mark.default_runtime
def test_nothing_needs_the_functions_that_the_windows_dlls_lack(real_path, tmp_path):
    absent = (
        "TensorRealloc",
        "IntArrayCreate",
        "OpaqueTensorSetAllocationTypeToDynamic",
        "OpaqueDelegateCreate",
        "OpaqueDelegateDelete",
    )
    reduced = copy_without(real_path, tmp_path, *absent)
    assert not any(hasattr(ctypes.CDLL(reduced), f"TfLite{name}") for name in absent)
    assert not any(tfl.Library(reduced)._missing.values())
    files = "custom_ops/test_custom_ops", "custom_ops/test_python_delegate"
    files += ("tensor/test_tensor_types",)
    done = python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not (default_runtime or memory)"),
        *(TESTS / f"{name}.py" for name in (*files, "interpreter/test_signature")),
        env={"TFLITE_CY_LIBRARY": str(reduced), "PYTEST_ADDOPTS": "", "TFLITE_CY_NO_SKIPS": ""},
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.second_runtime
def test_a_missing_optional_symbol_fails_only_its_feature(second_library, tmp_path):
    reduced = copy_without(
        second_library,
        tmp_path,
        "XNNPackDelegateCreate",
        "InterpreterCancel",
        "SetAllowBufferHandleOutput",
        "InterpreterSetCustomAllocationForTensor",
        "InterpreterOptionsSetTelemetryProfiler",
    )

    def make(**options):
        return tfl.Interpreter(toy.dense(), library=reduced, **options)

    net = make()
    for call, symbol in [
        (lambda: make(xnnpack=True), "XNNPackDelegateCreate"),
        (lambda: make(allow_fp16=True), "XNNPackDelegateCreate"),
        (lambda: make(allow_buffer_handle_output=True), "SetAllowBufferHandleOutput"),
        (lambda: make(profile=True), "TelemetryProfiler"),
        (lambda: net.bind_input(0, tfl.Tensor(X)), "CustomAllocation"),
        (net.cancel, "InterpreterCancel"),
    ]:
        with pytest.raises(tfl.LibraryError, match=f"does not export .*{symbol}"):
            call()
    assert (net.run(X).tolist(), net.execution_plan[0].runner) == (Y, "builtin")


@pytest.mark.second_runtime
def test_two_libraries_share_a_process_and_a_model(second_library):
    model = tfl.Model(toy.dense())
    nets = [tfl.Interpreter(model, library=library) for library in (None, second_library)]
    assert [net.run(X).tolist() for net in nets] == [Y, Y]
    assert [net.execution_plan[0].runner for net in nets] == ["XNNPACK"] * 2


@pytest.mark.default_runtime
@pytest.mark.parametrize("xnnpack", [True, False])
def test_appended_weights_run_on_the_default_runtime(xnnpack):
    assert tfl.Interpreter(toy.dense(appended=True), xnnpack=xnnpack).run(X).tolist() == Y


@pytest.mark.second_runtime
def test_appended_weights_are_named_on_the_older_runtime(second_library):
    with pytest.raises(tfl.ModelError, match=r"weights after the flatbuffer.*newer library"):
        tfl.Interpreter(toy.dense(appended=True), library=second_library)


def test_a_new_process_prints_nothing():
    done = run_script("""
        import contextlib
        import tflite_cy as tfl
        from support import toy_models as toy

        models = toy.dense(), toy.where(), toy.runtime_reshape(), toy.custom_op("FlexAbs"), b"?"
        for model in models:
            for options in ({}, {"num_threads": 2, "profile": True}, {"allow_fp16": True}):
                with contextlib.suppress(tfl.TFLiteError):
                    net = tfl.Interpreter(model, **options)
                    net.invoke()
                    net.resize_input(0, [7])
    """)
    assert (done.stdout, done.stderr) == ("", "")
