"""`compat.install()`, and sharing a process with the official binding. Each test has its own."""

import pytest
from support.processes import run_script

CHECK = """
import importlib, importlib.util, sys
from tflite_cy import compat

compat.install()
finders = list(sys.meta_path)
compat.install()
assert sys.meta_path == finders
for package in ("tflite_runtime", "ai_edge_litert"):
    for _ in ("before the import", "after it"):
        assert importlib.util.find_spec(package)
        assert importlib.util.find_spec(package + ".interpreter")
        names = {}
        exec(f"from {package} import interpreter as a", names)
        exec(f"import {package}.interpreter as b, {package}.interpreter", names)
        exec(f"from {package}.interpreter import Interpreter, load_delegate", names)
        assert names["a"] is names["b"] is names[package].interpreter is compat
        assert names["Interpreter"] is compat.Interpreter
assert compat.__name__ == compat.__spec__.name == "tflite_cy.compat"
"""


def test_install_with_whatever_packages_there_are():
    run_script(CHECK + "assert sys.modules['tflite_runtime'].__version__")


def test_nothing_changes_without_install():
    run_script(
        """
        import importlib.util, sys
        finders = list(sys.meta_path)
        import tflite_cy.compat
        assert sys.meta_path == finders and not importlib.util.find_spec("tflite_runtime")
        """
    )


@pytest.mark.parametrize(
    "first", ["", "import tflite_runtime", "import tflite_runtime.interpreter"]
)
def test_a_real_package_keeps_its_other_modules(tmp_path, first):
    package = tmp_path / "tflite_runtime"
    package.mkdir()
    for name in ("__init__", "interpreter", "other"):
        (package / f"{name}.py").write_text("is_real = True")
    last = "from tflite_runtime import is_real, other; assert is_real and other.is_real"
    run_script(first + CHECK + last, cwd=tmp_path)


@pytest.mark.official
@pytest.mark.parametrize("first", ["", "import ai_edge_litert.interpreter"])
def test_the_official_package_keeps_its_other_modules(first):
    run_script(first + CHECK + "from ai_edge_litert.schema_py_generated import Model")


@pytest.mark.official
@pytest.mark.parametrize("step", [1, -1], ids=["official first", "official last"])
def test_both_runtimes_work_in_one_process(step):
    run_script(
        f"""
        import importlib, numpy as np
        from support import toy_models as toy

        x, nets = np.ones((1, 4), np.float32), []
        expected = np.maximum(x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
        for name in ["ai_edge_litert.interpreter", "tflite_cy.compat"][::{step}] * 2:
            api = importlib.import_module(name)
            nets.append(api.Interpreter(model_content=toy.dense(), num_threads=2))
            for net in nets:
                net.allocate_tensors()
                net.set_tensor(0, x)
                net.invoke()
                assert (net.get_tensor(4) == expected).all()
        """
    )
