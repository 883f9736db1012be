"""What crashes the runtime, or could crash the binding, is an error. Each case runs apart."""

import contextlib
import copy
import inspect
import os
import pickle
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy
from support.isolation import isolated, outcome_of

import tflite_cy as tfl
from tflite_cy.api import Lease

f32 = np.float32
X = np.array([[1, 2, 3, 4]], f32)
Y = np.maximum(X @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
with_and_without_xnnpack = pytest.mark.parametrize("xnnpack", [True, False])


def misbehave(how):
    if how == "crash":
        signal.raise_signal(signal.SIGKILL)
    assert how != "fail"
    os.write(2, b"noise")


def test_isolation_sees_a_crash_a_failure_and_noise():
    assert outcome_of(misbehave, how="crash") == (-signal.SIGKILL, "")
    assert outcome_of(misbehave, how="fail")[0] == 1
    assert outcome_of(misbehave, how="print") == (0, "noise")


@pytest.mark.parametrize("defect", defects.DEFECTS)
@isolated
def test_a_defect_that_passes_the_verifier(defect):
    with pytest.raises(tfl.ModelError):
        tfl.Interpreter(defects.defective(defect))


@pytest.mark.parametrize("code, version", [(5000, 1), ("ADD", 99)])
@isolated
def test_an_op_from_the_future(code, version):
    with pytest.raises(tfl.ModelError):
        tfl.Interpreter(defects.edited(lambda m, g: g.op(code, [0, 0], [1], version=version)))


@isolated
def test_a_constant_longer_than_its_shape_shows_only_its_shape():
    def edit(model, g):
        g.outputs.append(g.tensor("c", shape=[1], data=X.tobytes()))

    constant = tfl.Interpreter(defects.edited(edit)).outputs["c"]
    assert constant.read().tolist() == np.asarray(constant).tolist() == [1]


@isolated
def test_a_shape_signature_of_another_rank():
    net = tfl.Interpreter(toy.identity(shape=[2], fields={7: np.array([-1, -1, 5], np.int32)}))
    assert net.run([1, 2]).tolist() == [1, 2]
    with pytest.raises(tfl.ShapeError):
        net.run([1, 2, 3])


@isolated
def test_an_input_that_is_a_constant_in_a_read_only_mapping():
    with tempfile.NamedTemporaryFile() as file:
        file.write(defects.edited(lambda m, g: g.inputs.append(g.constant([7.0]))) + bytes(64))
        file.flush()
        net = tfl.Interpreter(tfl.Model(file.name, mmap=True))
        assert not np.asarray(net.inputs[1]).flags.writeable
        with pytest.raises(ValueError, match="read-only"):
            net.inputs[1].write([1.0])
        assert net.run([1, 2]).tolist() == [2, 4]


@with_and_without_xnnpack
@pytest.mark.parametrize("shape", [(1,) * 39 + (4,), (2**20, 2**20, 4), (-1, 4), (2**31 - 1,) * 3])
@isolated
def test_rank_40_and_16_tib(shape, xnnpack):
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    with pytest.raises(tfl.ShapeError):
        net.resize_input(0, shape)
    assert np.array_equal(net.run(X), Y)


@isolated
def test_rank_40_cannot_reach_xnnpack_through_a_reshape():
    model = mb.ModelBuilder()
    g = model.main
    reshaped = g.tensor(shape=[1])
    g.op("RESHAPE", [g.input("x", shape=[1]), g.input("shape", "int32", [-1])], [reshaped])
    g.op("ADD", [reshaped, reshaped], [g.output("y", shape=[1])])
    net = tfl.Interpreter(model.build())
    with pytest.raises(tfl.TFLiteError):
        net.run([3], [1] * 40)
    assert net.run([3], [1, 1]).tolist() == [[6]]


@with_and_without_xnnpack
@pytest.mark.parametrize(
    "name, shape",
    [
        ("mnist_lstm_float", (1, 28, 28, 1)),
        ("pc_conv", (16384,)),
        ("resnet8_cifar10_float", (3072,)),
        ("face_detection_full_range_sparse", (1, 192, 192, 1)),
        ("face_detection_full_range_sparse", ()),
        ("selfie_segmentation", (1,)),
        ("portrait_mnv3_uint8", (1, 1, 1, 3)),
        ("vww_96_int8", (1, 96, 96, 30)),
        ("vww_96_int8", (1, 0, 96, 3)),
    ],
)
def test_a_shape_that_the_kernels_do_not_check(real_model, name, shape, xnnpack):
    refuse_shape(path=real_model(name), shape=shape, xnnpack=xnnpack)


@isolated
def refuse_shape(path, shape, xnnpack):
    # Only XNNPACK has the segmentation model's custom op.
    net = tfl.Interpreter(path, xnnpack=xnnpack or bool(tfl.Model(path).custom_ops))
    sample = np.ones(net.inputs[0].shape, net.inputs[0].dtype)
    net.run(sample)
    expected = net.outputs[0].read()
    net.reset()
    with pytest.raises(tfl.ShapeError):
        net.resize_input(0, shape)
    net.run(sample)
    assert np.array_equal(net.outputs[0].read(), expected)


@isolated
def test_unwritten_strings_are_empty():
    net = tfl.Interpreter(toy.string_gather())
    assert net.inputs["words"].read().tolist() == [b""] * 3
    with pytest.raises(tfl.AllocationError, match="no data yet"):
        net.outputs[0].read()
    net.invoke()
    assert net.outputs[0].read().tolist() == [b""] * 2

    # The runtime would keep the three old strings under the new shape.
    net.inputs["words"].write(["a", "b", "c"])
    net.resize_input("words", [1000])
    net.inputs["indices"].write([0, 999])
    net.invoke()
    assert net.outputs[0].read().tolist() == [b""] * 2
    with pytest.raises(tfl.InvokeError):
        net.run(["a"], [1])


@with_and_without_xnnpack
@pytest.mark.parametrize("truncates", [True, False])
@isolated
def test_a_file_overwritten_after_loading(truncates, xnnpack):
    with tempfile.NamedTemporaryFile() as file:
        size = Path(file.name).write_bytes(toy.dense())
        net = tfl.Interpreter(file.name, xnnpack=xnnpack)
        Path(file.name).write_bytes(b"" if truncates else b"\xff" * size)
        assert np.array_equal(net.run(X), Y)
        net.num_threads = 2
        assert np.array_equal(net.run(X), Y)


@isolated
def test_positions_and_keys_that_the_runtime_does_not_check():
    net = tfl.Interpreter(toy.two_signatures())
    spare = tfl.Tensor.zeros([1], f32)
    for position in (99, -99, 2**40):
        for call, *rest in (
            (net.inputs.__getitem__,),
            (net.outputs.__getitem__,),
            (net.tensor,),
            (net.resize_input, [1]),
            (net.bind_input, spare),
            (net.bind_output, spare),
        ):
            with pytest.raises(IndexError):
                call(position, *rest)
    for key in (None, "", "scale\0"):
        with pytest.raises(KeyError, match="combine"):
            net.signature(key)


@with_and_without_xnnpack
@isolated
def test_bound_memory_cannot_be_overrun(xnnpack):
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    with pytest.raises(tfl.DTypeError, match="past the end"):
        net.bind_input(0, X)
    with pytest.raises(tfl.ShapeError):
        net.bind_output(0, tfl.Tensor.zeros([1, 2], f32))
    with tfl.Tensor.zeros([1, 3], f32) as closed_early:
        net.bind_output(0, closed_early)
    for _ in range(2):
        with pytest.raises(tfl.ShapeError, match="bound"):
            net.run(np.ones((100_000, 4), f32))
    assert np.array_equal(net.run(X), Y)

    dynamic = tfl.Interpreter(toy.runtime_reshape(), xnnpack=xnnpack)
    dynamic.run(range(6), [2, 3])
    with pytest.raises(tfl.ShapeError, match="dynamic"):
        dynamic.bind_output(0, tfl.Tensor.zeros([2, 3], f32))


@with_and_without_xnnpack
@isolated
def test_pointers_that_planning_leaves_dangling(xnnpack):
    model = mb.ModelBuilder()
    g = model.main
    found = g.tensor("found", "int64", [-1, 1])
    g.op("WHERE", [g.input("mask", "bool", [-1])], [found])
    g.op("CAST", [found], [g.output("y", shape=[-1, 1])])
    net = tfl.Interpreter(model.build(), xnnpack=xnnpack)
    assert net.run(np.ones(1 << 18, bool))[-1] == (1 << 18) - 1
    net.resize_input(0, [1 << 23])
    for tensor in (net.outputs[0], net.tensor("found")):
        with pytest.raises(tfl.AllocationError):
            tensor.read()


@isolated
def test_views_of_an_output_that_cannot_be_moved_survive_reset():
    model = mb.ModelBuilder()
    g = model.main
    x, handle = g.input("x", shape=[7]), g.tensor("handle", "resource")
    g.op("SHAPE", [x], [g.output("shape", "int32", [1])])
    g.op("VAR_HANDLE", [], [handle], shared_name="v")
    g.op("ASSIGN_VARIABLE", [handle, x], [])
    net = tfl.Interpreter(model.build())
    views = []
    for _ in range(3):
        views.append(np.asarray(net.outputs[0]))
        net.reset()
    net.close()
    assert [view.tolist() for view in views] == [[7]] * 3


@pytest.mark.parametrize("changed", ["samples", "out"])
@isolated
def test_an_array_reshaped_during_a_batch(changed):
    samples = np.arange(16 << 16, dtype=f32).reshape(16, 1, -1)
    arrays = {"samples": samples, "out": np.zeros((16, 1 << 16), f32)}

    def reshape(done):
        arrays[changed].resize((16 << 16, 1))

    net = tfl.Interpreter(toy.identity(shape=(1, 1 << 16)))
    net.run_batch(samples, out=arrays["out"], progress=reshape)
    assert np.array_equal(arrays["out"].ravel(), samples.ravel())


def valid_arguments():
    """For each public class that guards native memory."""
    return {
        "Interpreter": [toy.dense()],
        "Lease": [tfl.Interpreter(toy.dense())],
        "Library": [tfl.Library.default().path],
        "Model": [toy.dense()],
        "Pool": [toy.dense(), 1],
        "Tensor": [X],
    }


CLASSES = {
    name: kind
    for name in tfl.__all__
    if isinstance(kind := getattr(tfl, name), type) and not issubclass(kind, Exception)
} | {"Lease": Lease, "Tensors": type(tfl.Interpreter(toy.dense()).inputs)}


def use_in_every_way(thing):
    """Any exception will do: the process only has to live."""
    net, spare = tfl.Interpreter(toy.dense()), tfl.Tensor(X)
    uses = [repr, len, iter, memoryview, np.asarray, copy.copy, pickle.dumps, tfl.Interpreter]
    uses += [tfl.Tensor, Lease, net.run, net.run_batch, net.apply_delegate, spare.write]
    uses += [
        lambda it: it[0],
        lambda it: net.run(X, out=it),
        lambda it: net.bind_input(0, it),
        lambda it: tfl.Interpreter(toy.dense(), library=it),
        lambda it: tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": it}).invoke(),
        lambda it: tfl.Tensor.zeros([1], "int8", it),
    ]
    members = [name for name in dir(type(thing)) if not name.startswith("_")]
    for name in sorted([*members, "__enter__", "__exit__"], key="close".__eq__):
        for arguments in ((), (0,), (X,), (0, spare), (0, [1, 4]), ({0: [1, 4]},)):
            uses.append(lambda it, name=name, arguments=arguments: getattr(it, name)(*arguments))
    for use in uses:
        with contextlib.suppress(Exception):
            if inspect.iscoroutine(result := use(thing)):
                result.close()
    assert np.array_equal(net.run(X), Y)


@pytest.mark.parametrize("name", CLASSES)
@isolated
def test_an_object_from_a_bare_new(name):
    kind = CLASSES[name]
    fields = [None] * len(getattr(kind, "_fields", ()))
    if kind is Lease:
        with pytest.raises(tfl.ClosedError):
            Lease.__new__(Lease, tfl.Interpreter.__new__(tfl.Interpreter))
        fields = valid_arguments()[name]
    use_in_every_way(kind.__new__(kind, *fields))


@pytest.mark.parametrize("name", valid_arguments())
@isolated
def test_an_object_initialised_twice(name):
    thing = CLASSES[name](*valid_arguments()[name])
    viewed = thing.inputs[0] if name == "Interpreter" else thing if name == "Tensor" else X.copy()
    view = np.asarray(viewed)
    view[...] = X
    for arguments in (valid_arguments()[name], [None], []):
        with contextlib.suppress(tfl.TFLiteError, TypeError, AttributeError):
            thing.__init__(*arguments)
    assert np.array_equal(view, X)
    if name in ("Interpreter", "Pool"):
        assert np.array_equal(thing.run(X), Y)
    use_in_every_way(thing)


@isolated
def test_parts_of_an_interpreter_cannot_be_initialised_again():
    net = tfl.Interpreter(toy.two_signatures())
    scale = net.signature("scale")
    for part in (scale, scale.inputs):
        with pytest.raises(TypeError):
            part.__init__()
    with pytest.raises(TypeError, match="twice"):
        net.__setstate__(net.__reduce__()[2])
    assert scale.run([2]).tolist() == [6]
