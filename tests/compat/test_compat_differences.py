"""Where `tflite_cy.compat` departs from the official binding, mostly so as not to crash."""

import copy
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy
from tflite_cy import compat

X = np.array([[1, 2, 3, 4]], np.float32)
BUILTIN = compat.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def ready(model, **options):
    net = compat.Interpreter(model_content=model, **options)
    net.allocate_tensors()
    return net


@pytest.mark.parametrize(
    "options",
    [
        {"experimental_op_resolver_type": compat.OpResolverType.BUILTIN_REF},
        {"experimental_disable_delegate_clustering": True},
        {"experimental_disable_delegate_node_fusion": True},
        {"experimental_force_delegate_node_profiling": True},
        {"custom_op_registerers": ["Register"]},
    ],
)
def test_options_that_the_c_api_lacks(options):
    with pytest.raises(NotImplementedError, match="C API"):
        compat.InterpreterWithCustomOps(model_content=toy.dense(), **options)


def test_calls_that_the_c_api_lacks():
    net = ready(toy.variable_tensor())
    for call in (net._native_handle, lambda: net.resize_tensor_input(2, [3, 2])):
        with pytest.raises(NotImplementedError, match="C API"):
            call()


def test_constants_cannot_be_changed():
    net = ready(toy.dense())
    with pytest.raises(ValueError, match="is a constant"):
        net.set_tensor(1, toy.DENSE_WEIGHTS)
    weights = net.tensor(1)()
    with pytest.raises(ValueError, match="WRITEABLE"):
        weights.flags.writeable = True
    net.resize_tensor_input(0, [50, 4])
    net.allocate_tensors()
    assert_array_equal(weights, toy.DENSE_WEIGHTS)


@pytest.mark.parametrize("dtype", ["string", "int4"])
def test_only_plain_types_have_views(dtype):
    with pytest.raises(ValueError, match="cannot be viewed"):
        ready(toy.identity(dtype)).tensor(0)()


def test_unusual_values():
    net = compat.Interpreter(model_content=bytearray(toy.identity(shape=[1, 4])))
    net.allocate_tensors()
    net.set_tensor(0, X.astype(">f4"))
    assert_array_equal(net.get_tensor(0), X)
    assert ready(toy.identity("bfloat16")).get_input_details()[0]["dtype"] is np.uint16
    with pytest.raises(ValueError, match="20 does not fit int4"):
        ready(toy.identity("int4", [1])).set_tensor(0, np.array([20], np.int8))
    with pytest.raises(ValueError, match="expected str or bytes"):
        ready(toy.identity("string", [1])).set_tensor(0, np.array([1], object))
    with pytest.raises(ValueError, match="resource"):
        ready(toy.accumulator()).get_tensor(2)


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (b"a\0", b"a\0"),
        (b"", b""),
        (np.bytes_(b"a\0"), b"a\0"),
        (np.array(b"a\0", object), b"a\0"),
        (np.array("é"), "é".encode()),
    ],
)
def test_scalar_strings_that_the_official_binding_refuses_or_garbles(value, stored):
    net = ready(toy.identity("string", []))
    net.set_tensor(0, value)
    assert net.get_tensor(0).item() == stored


def test_a_dynamic_graph_has_results_only_after_an_invoke():
    model = mb.ModelBuilder()
    g = model.main
    found = g.tensor("found", "int64", [-1, 1])
    g.op("WHERE", [g.input("mask", "bool", [-1])], [found])
    g.op("CAST", [found], [cast := g.tensor("cast", shape=[-1, 1])])
    g.op("NEG", [cast], [negated := g.output("negated", shape=[-1, 1])])
    net = ready(model.build(), experimental_op_resolver_type=BUILTIN)
    for size, value in ((4, False), (5, True), (100_000, True)):
        net.resize_tensor_input(1, [size])
        net.allocate_tensors()
        for index in (found, cast, negated):
            with pytest.raises(ValueError, match="and then invoke"):
                net.get_tensor(index)
        net.set_tensor(1, np.full(size, value))
        net.invoke()
        expected = np.arange(size * value).reshape(-1, 1)
        assert_array_equal(net.get_tensor(found), expected)
        assert_array_equal(net.tensor(negated)(), -expected)


def test_a_called_subgraph_gives_only_its_constants():
    net = ready(toy.while_counter())
    net.set_tensor(1, np.int32(3))
    net.invoke()
    assert net.get_tensor(2, 2) == 1
    with pytest.raises(ValueError, match="Tensor data is null"):
        net.get_tensor(0, 2)


def test_a_signature_does_not_resize_under_a_view():
    net = compat.Interpreter(model_content=toy.two_signatures())
    combine, scale = net.get_signature_runner("combine"), net.get_signature_runner("scale")
    x, longer = X[0], np.ones(1000, np.float32)
    combine(x=x, a=x)
    total = net.tensor(2)()
    with pytest.raises(RuntimeError, match="at least 1 reference"):
        combine(x=longer, a=longer)
    scale(x=longer)
    combine(x=x, a=2 * x)
    assert_array_equal(total, 3 * x)
    del total
    # Unlike the official binding's, a live runner is no obstacle.
    net.invoke()


def test_a_dynamic_signature_does_not_run_under_a_view():
    model = mb.ModelBuilder()
    g = model.main
    g.op("WHERE", [g.input("mask", "bool", [3])], [g.output("found", "int64", [-1, 1])])
    model.signature("find", g)
    net = compat.Interpreter(model_content=model.build())
    find, mask = net.get_signature_runner(), np.array([False, True, False])
    find(mask=mask)
    found = net.tensor(1)()
    with pytest.raises(RuntimeError, match="at least 1 reference"):
        find(mask=~mask)
    assert found.tolist() == [[1]]


@pytest.mark.parametrize(
    ("shape", "phrase"),
    [([1] * 7, "BUILTIN_WITHOUT_DEFAULT"), ([1] * 40, "rank 40"), ([2**30] * 2, "bytes")],
)
def test_shapes_that_would_crash_the_runtime(shape, phrase):
    net = ready(toy.add())
    with pytest.raises(RuntimeError, match=phrase):
        net.resize_tensor_input(0, shape)
    net.invoke()


def test_a_python_delegate_supplies_a_missing_op():
    class Sinh(tflite_cy.Delegate):
        def claims(self, node):
            return True

        def run(self, partition, x):
            return np.sinh(x)

    net = ready(toy.custom_op(shape=X.shape), experimental_delegates=[Sinh()])
    net.set_tensor(0, X)
    net.invoke()
    assert_array_equal(net.get_tensor(1), np.sinh(X))


def test_threads_take_turns_on_a_runner():
    scale = compat.Interpreter(model_content=toy.two_signatures()).get_signature_runner("scale")
    right = []

    def work(size):
        x = np.full(size, size, np.float32)
        right.append(all(np.array_equal(scale(x=x)["y"], 3 * x) for _ in range(100)))

    threads = [threading.Thread(target=work, args=(size,)) for size in (1, 50, 40_000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 3


def test_half_made_and_remade_objects():
    blank = compat.Interpreter.__new__(compat.Interpreter)
    runner = compat.SignatureRunner.__new__(compat.SignatureRunner)
    for call in (blank.invoke, blank.allocate_tensors, blank.tensor(0), runner):
        with pytest.raises(ValueError, match="not initialized"):
            call()
    net = ready(toy.dense())
    with pytest.raises(TypeError, match="twice"):
        net.__init__(model_content=toy.add())
    with pytest.raises(TypeError):
        copy.copy(net)
    assert len(net.get_input_details()) == 1


def test_nothing_is_printed(capfd, recwarn):
    ready(toy.dense(), experimental_preserve_all_tensors=True).invoke()
    assert capfd.readouterr() == ("", "") and not recwarn
