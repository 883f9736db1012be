"""When TensorFlow is imported, and what happens without it."""

import pickle

import pytest
from support import toy_models as toy
from support.flex_builder import accumulator
from support.processes import run_script

import tflite_cy as tfl
from tflite_cy.eager import EagerDelegate


def test_an_unresolved_flex_op_says_how_to_run_it():
    net = tfl.Interpreter(toy.custom_op("FlexSinh"))
    with pytest.raises(tfl.UnresolvedOpError, match=r"\[flex\].*tflite_cy.eager.EagerDelegate"):
        net.allocate_tensors()


def test_it_pickles():
    assert type(pickle.loads(pickle.dumps(EagerDelegate()))) is EagerDelegate


def test_tensorflow_is_needed_only_at_a_flex_node():
    done = run_script("""
        import sys, tflite_cy as tfl
        from support import toy_models as toy

        delegates = [tfl.eager.EagerDelegate()]
        net = tfl.Interpreter(toy.add(shape=[1]), delegates=delegates)
        assert net.run([1], [2]) == 3 and "tensorflow" not in sys.modules
        sys.modules["tensorflow"] = None
        try:
            tfl.Interpreter(toy.custom_op("FlexSinh"), delegates=delegates)
        except tfl.DelegateError as error:
            assert isinstance(error.__cause__, ImportError)
            print(error)
    """)
    assert "tflite_cy[flex]" in done.stdout


@pytest.mark.tensorflow
@pytest.mark.parametrize("first", ["tensorflow", "tflite_cy"])
def test_either_may_be_imported_first_and_a_fork_is_refused(first, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(accumulator())
    done = run_script(
        f"""
        import {first}
        import os, sys, tflite_cy as tfl
        from support import toy_models as toy

        assert tfl.Interpreter(toy.add(shape=[1])).run([1], [2]) == 3
        assert ("tensorflow" in sys.modules) == {first == "tensorflow"}
        net = tfl.Interpreter(sys.argv[1], delegates=[tfl.eager.EagerDelegate()])
        print(net.run([1, 2]).tolist(), flush=True)
        if os.fork() == 0:
            try:
                net.run([1, 2])
            except tfl.InvokeError as error:
                net.close()
                print(error, flush=True)
            finally:
                os._exit(0)
        os.wait()
        print(net.run([1, 2]).tolist())
        """,
        path,
    )
    before, in_child, after = done.stdout.splitlines()
    assert (before, after) == ("[1.0, 2.0]", "[2.0, 4.0]")
    assert "does not survive fork()" in in_child
    assert "Exception ignored" not in done.stderr
