"""The ways to see a tensor's memory with no copy."""

import numpy as np
import pytest
from support import toy_models as toy
from support.processes import TESTS, compile_cython

import tflite_cy as tfl

X = np.arange(8, dtype=np.float32).reshape(2, 4)
Y = np.maximum(X @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
SIMPLE, WRITABLE, FORMAT, ND, STRIDES, C_ORDER, FORTRAN_ORDER = 0, 1, 4, 8, 0x18, 0x38, 0x58
VIEWERS = {
    "asarray": np.asarray,
    "memoryview": lambda tensor: np.asarray(memoryview(tensor)),
    "view": lambda tensor: tensor.view(np.float32),
    "data": lambda tensor: np.frombuffer(tensor.data, np.float32).reshape(tensor.shape),
}


@pytest.fixture
def net():
    return tfl.Interpreter(toy.dense(batch=2))


@pytest.fixture(scope="module")
def typed_view(tmp_path_factory):
    return compile_cython(TESTS / "native" / "typed_view.pyx", tmp_path_factory.mktemp("cython"))


@pytest.mark.parametrize("kind", VIEWERS)
def test_views_are_the_memory_that_invoke_uses(net, kind):
    x, y = VIEWERS[kind](net.inputs[0]), VIEWERS[kind](net.outputs[0])
    x[...] = X
    net.invoke()
    np.testing.assert_array_equal(y, Y, strict=True)
    with pytest.raises(tfl.TensorInUseError):
        net.resize_input(0, [3, 4])


@pytest.mark.parametrize("kind", VIEWERS)
@pytest.mark.parametrize("name", ["y", "weights"])
def test_outputs_and_constants_cannot_be_made_writable(net, kind, name):
    view = VIEWERS[kind](net.tensor(name))
    assert not view.flags.writeable
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True


def test_an_output_cannot_be_written(net):
    for write in (net.outputs[0].write, net.outputs[0].quantize):
        with pytest.raises(ValueError, match="output 'y' is read-only"):
            write(Y)


def test_data_is_flat_bytes(net):
    data = net.inputs[0].data
    assert (data.format, data.shape) == ("B", (32,))


@pytest.mark.parametrize("dtype", [np.int32, "float64", np.dtype("float32").newbyteorder(), ">f4"])
def test_view_refuses_another_type(net, dtype):
    with pytest.raises(tfl.DTypeError, match=r"input 'x' is (float32|in native byte order)"):
        net.inputs[0].view(dtype)


def test_np_array_copies(net):
    copy = np.array(net.inputs[0])
    assert net.resize_input(0, [3, 4])
    assert copy.shape == (2, 4)


def test_dlpack_shares_memory_and_counts_as_a_view(net):
    assert net.inputs[0].__dlpack_device__() == (1, 0)
    shared = np.from_dlpack(net.inputs[0])
    net.inputs[0].write(X)
    np.testing.assert_array_equal(shared, X, strict=True)
    with pytest.raises(tfl.TensorInUseError):
        net.resize_input(0, [3, 4])
    del shared
    assert net.resize_input(0, [3, 4])


def test_dlpack_never_gives_a_writable_output(net):
    net.run(X)
    shared = np.from_dlpack(net.outputs[0])
    assert (shared.tolist(), shared.flags.writeable) == (Y.tolist(), False)


def test_cython_takes_a_tensor_as_a_typed_memoryview(net, typed_view):
    net.run(X)
    assert typed_view.row_sums(net.outputs[0]) == Y.sum(axis=1).tolist()
    typed_view.fill(net.inputs[0], 2.5)
    assert net.inputs[0].read().tolist() == [[2.5] * 4] * 2

    held = typed_view.hold(net.outputs[0])
    with pytest.raises(tfl.TensorInUseError, match="'y'"):
        net.resize_input(0, [3, 4])
    del held
    assert net.resize_input(0, [3, 4])


def test_a_failed_export_is_not_counted(net, typed_view):
    with pytest.raises(BufferError, match="read-only"):
        typed_view.fill(net.outputs[0], 0)
    with pytest.raises(BufferError, match="Fortran"):
        typed_view.request(net.inputs[0], FORTRAN_ORDER)
    assert net.resize_input(0, [3, 4])


def test_cython_sees_a_wrong_type_or_rank(typed_view):
    with pytest.raises(ValueError, match="dtype mismatch"):
        typed_view.row_sums(tfl.Tensor.zeros((2, 2), "int32"))
    with pytest.raises(ValueError, match="dimensions"):
        typed_view.row_sums(tfl.Tensor.zeros(4, "float32"))


@pytest.mark.parametrize(
    ("flags", "given"),
    [
        (SIMPLE, {}),
        (WRITABLE, {}),
        (ND, {"shape": [2, 4]}),
        (ND | FORMAT, {"shape": [2, 4], "format": "f"}),
        (STRIDES, {"shape": [2, 4], "strides": [16, 4]}),
        (C_ORDER, {"shape": [2, 4], "strides": [16, 4]}),
    ],
)
def test_the_request_flags_are_honoured(net, typed_view, flags, given):
    bare = {"len": 32, "readonly": False, "format": None, "shape": None, "strides": None}
    assert typed_view.request(net.inputs[0], flags) == bare | given
