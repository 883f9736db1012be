"""Tensors go to other libraries through DLPack, and their arrays come in."""

import ctypes
import sys

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.batches import assert_same
from support.exporters import Exporter, OldExporter, tensor_in

import tflite_cy as tfl

X = np.arange(8, dtype=np.float32).reshape(2, 4)
Y = np.maximum(X @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
VERSIONS = pytest.mark.parametrize("version", [None, (1, 0)], ids=["unversioned", "versioned"])
EXPORTERS = pytest.mark.parametrize("wrap", [Exporter, OldExporter])


@pytest.fixture
def net():
    return tfl.Interpreter(toy.dense())


def address(tensor):
    return np.asarray(tensor).ctypes.data


def wipe(tensor, **options):
    """Write through a capsule, whatever its flags say. Give the bytes that it held."""
    capsule = tensor.__dlpack__(**options)
    before = ctypes.string_at(tensor_in(capsule).data, tensor.nbytes)
    ctypes.memset(tensor_in(capsule).data, 0, tensor.nbytes)
    return before


@VERSIONS
def test_a_consumer_cannot_reach_the_models_bytes(net, version):
    weights = net.tensor("weights")
    assert wipe(weights, max_version=version) == toy.DENSE_WEIGHTS.tobytes()
    assert_same(tfl.Interpreter(net.model).run(X), Y)
    with pytest.raises(BufferError, match="part of the model"):
        weights.__dlpack__(max_version=version, copy=False)


def test_a_consumer_cannot_reach_what_was_computed_once_from_constants():
    model = mb.ModelBuilder()
    g = model.main
    stored, weights = g.constant(np.float16([1, 2])), g.tensor("weights", shape=[2])
    g.op("DEQUANTIZE", [stored], [weights], version=3)
    g.op("ADD", [g.input("x", shape=[2]), weights], [g.output("y", shape=[2])])
    net = tfl.Interpreter(model.build(), keep="weights")
    assert net.run([10, 10]).tolist() == [11, 12]
    wipe(net.tensor("weights"), max_version=(1, 0))
    assert net.run([10, 10]).tolist() == [11, 12]


def test_an_output_is_copied_for_a_consumer_that_knows_no_read_only_flag(net):
    net.run(X)
    output = net.outputs[0]
    assert wipe(output, stream=None) == Y.tobytes()
    assert wipe(output, max_version=(1, 0), copy=True) == Y.tobytes()
    assert_same(output.read(), Y)
    with pytest.raises(BufferError, match="read-only"):
        output.__dlpack__(copy=False)
    copy, view = output.__dlpack__(), output.__dlpack__(max_version=(1, 0), copy=False)
    assert tensor_in(copy).data % 64 == 0 and tensor_in(view).data == address(output)
    with pytest.raises(tfl.TensorInUseError):
        net.resize_input(0, (3, 4))
    del view
    assert net.resize_input(0, (3, 4))


def test_no_other_device_is_offered(net):
    with pytest.raises(BufferError, match="CPU"):
        net.inputs[0].__dlpack__(dl_device=(2, 0))


@VERSIONS
@pytest.mark.parametrize(
    ("name", "code", "bits"),
    [("bfloat16", 4, 16), ("float8_e4m3fn", 10, 8), ("float8_e5m2", 12, 8), ("uint16", 1, 16)],
)
def test_a_type_leaves_as_itself(name, code, bits, version):
    capsule = tfl.Tensor([[1, 2, 3]], name).__dlpack__(max_version=version)
    tensor = tensor_in(capsule)
    assert (tensor.code, tensor.bits, tensor.lanes, tensor.shape[:2]) == (code, bits, 1, [1, 3])


@EXPORTERS
@pytest.mark.parametrize("name", ["bool", "int8", "uint32", "int64", "float16", "complex64"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 0), (2, 1, 3)])
def test_every_type_and_shape_goes_both_ways(wrap, name, shape):
    values = np.arange(np.prod(shape)).astype(name).reshape(shape)
    tensor = tfl.Tensor(wrap(values))
    assert_same(tensor.read(), values)
    assert_same(np.from_dlpack(wrap(tensor)), values)


@EXPORTERS
@pytest.mark.parametrize("call", ["run", "predict", "run_batch", "predict_batch"])
def test_an_exporter_is_an_input_and_an_out(net, wrap, call):
    x, block = np.asfortranarray(X[::-1])[::-1], np.zeros((2, 6), np.float32)
    y = block[:, ::2]
    counts, out = (sys.getrefcount(x), sys.getrefcount(y)), wrap(y)
    assert getattr(net, call)(wrap(x), out=out) is out
    assert_same(y, Y)
    del out
    assert (sys.getrefcount(x), sys.getrefcount(y)) == counts


def test_tensors_and_pools_take_exporters(net):
    tensor, out = tfl.Tensor.zeros((2, 4), "float32"), np.empty_like(X)
    tensor.write(Exporter(X))
    tensor.read(out=Exporter(out))
    assert_same(out, X)
    tensor.quantize(Exporter(X), mean=Exporter(X[0]))
    tensor.readinto(Exporter(out.ravel()))
    assert_same(out, X - X[0])
    with pytest.raises(tfl.ShapeError):
        tensor.write(Exporter(X.ravel()))
    with tfl.Pool(net.model, 1) as pool:
        assert_same(pool.run(Exporter(X)), Y)


def test_an_exporter_of_bfloat16_is_not_taken_for_integers(net):
    x = Exporter(tfl.Tensor(X.tolist(), "bfloat16"))
    assert_same(net.predict(x), Y)
    assert_same(net.predict_batch(x), Y)
    rows = [tfl.Tensor(row, "bfloat16") for row in X.tolist()]
    for samples in (rows, list(map(Exporter, rows))):
        assert_same(net.predict_batch(samples, mean=0, std=1), Y)
    out = tfl.Tensor.zeros((2, 4), "bfloat16")
    tfl.Interpreter(toy.identity("bfloat16", (2, 4))).run(x, out=Exporter(out))
    assert_same(out.dequantize(), X)
    with pytest.raises(tfl.DTypeError, match="expected uint16, got bfloat16"):
        tfl.Tensor.zeros((2, 4), "uint16").write(x)


def test_a_read_only_exporter_is_no_out(net):
    other = tfl.Interpreter(net.model)
    other.run(0 * X)
    before = other.outputs[0].read()
    with pytest.raises(ValueError, match="read-only"):
        net.run(X, out=Exporter(other.outputs[0]))
    assert_same(other.outputs[0].read(), before)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"device_type": 2}, "CPU"),
        ({"code": 3}, "no type"),
        ({"lanes": 4}, "4 lanes"),
        ({"data": None}, "no memory"),
        ({"ndim": 33}, "rank 33"),
        ({"code": 0}, "expected float32, got int32"),
    ],
)
def test_an_exporter_that_does_not_fit_is_refused_and_released(net, fields, cause):
    x = X.copy()
    count = sys.getrefcount(x)
    with pytest.raises(tfl.TFLiteError, match=f"input 'x'.*{cause}"):
        net.run(Exporter(x, **fields))
    assert sys.getrefcount(x) == count
