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


def test_defaults_reach_code_that_passes_no_options():
    run_script(
        """
        import numpy as np, pytest
        from support import toy_models as toy
        from tflite_cy import compat

        compat.install(experimental_preserve_all_tensors=True)
        compat.install(num_threads=2)
        compat.install()
        from tflite_runtime.interpreter import Interpreter, InterpreterWithCustomOps

        def hidden(net):
            net.allocate_tensors()
            # Only a preserved tensor has memory before an invoke.
            net.get_tensor(3)
            net.invoke()
            return net.get_tensor(3)[0]

        for create in (Interpreter, InterpreterWithCustomOps):
            assert (hidden(create(model_content=toy.dense())) == toy.DENSE_BIAS).all()
        with pytest.raises(ValueError, match="Tensor data is null"):
            hidden(Interpreter(model_content=toy.dense(), experimental_preserve_all_tensors=False))
        """
    )


def test_a_bad_default_changes_nothing():
    run_script(
        """
        import inspect, sys, pytest
        from tflite_cy import compat

        before = inspect.signature(compat.Interpreter), list(sys.meta_path)
        for error, phrase, bad in [
            (TypeError, "no default for 'threads'.*num_threads", {"threads": 2}),
            (TypeError, "no default for 'model_path'", {"model_path": "m"}),
            (ValueError, "num_threads", {"num_threads": 0}),
            (ValueError, "resolver", {"experimental_op_resolver_type": 1}),
            (ValueError, "delegate", {"experimental_delegates": [1]}),
            (NotImplementedError, "C API", {"experimental_disable_delegate_clustering": True}),
        ]:
            with pytest.raises(error, match=phrase):
                compat.install(experimental_preserve_all_tensors=True, **bad)
        assert before == (inspect.signature(compat.Interpreter), sys.meta_path)
        """
    )


TENSORFLOW = """
import sys
from tflite_cy import compat

modules = set(sys.modules)
compat.install()
assert "tensorflow" not in sys.modules.keys() - modules
compat.install(tensorflow=True)
compat.install(tensorflow=True)
import tensorflow as tf, tensorflow.lite
from tensorflow import lite
from tensorflow.lite.python.interpreter import Interpreter, load_delegate

assert tf.lite.Interpreter is lite.Interpreter is Interpreter is compat.Interpreter
assert tf.lite.experimental.load_delegate is load_delegate is compat.load_delegate
assert tf.lite.experimental.OpResolverType is compat.OpResolverType
"""


def test_tf_lite_with_or_without_tensorflow():
    run_script(TENSORFLOW + "assert tf.__version__")


@pytest.mark.tensorflow
@pytest.mark.parametrize("first", ["", "import tensorflow"])
def test_tensorflow_still_converts_and_calibrates(first):
    last = """
import numpy as np

assert tf.compat.v1.lite.Interpreter is compat.Interpreter
twice = tf.function(lambda x: x + x, input_signature=[tf.TensorSpec([2])])
converter = tf.lite.TFLiteConverter.from_concrete_functions([twice.get_concrete_function()], twice)
x = np.array([-1, 1], np.float32)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: [[x]]
net = tf.lite.Interpreter(model_content=converter.convert())
net.allocate_tensors()
net.set_tensor(net.get_input_details()[0]["index"], x)
net.invoke()
assert np.allclose(net.get_tensor(net.get_output_details()[0]["index"]), 2 * x, atol=0.05)
"""
    run_script(first + TENSORFLOW + last, timeout=280)
