"""What is too large is refused before it costs memory or time, and changes nothing."""

import contextlib
import io
import resource
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.isolation import isolated

import tflite_cy as tfl

pytestmark = pytest.mark.memory

f32 = np.float32
HEADROOM = 512 << 20
UNCAPPED = resource.getrlimit(resource.RLIMIT_AS)
CPU_SECONDS = 1
X = np.array([[1, 2, 3, 4]], f32)
Y = np.maximum(X @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
with_and_without_xnnpack = pytest.mark.parametrize("xnnpack", [True, False])


def cap_memory(headroom=HEADROOM):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + headroom, UNCAPPED[1]))


@contextlib.contextmanager
def refused(error, match):
    began = time.process_time()
    with pytest.raises(error, match=match):
        yield
    assert time.process_time() - began < CPU_SECONDS


SHAPES = {
    "negative": (-1, 4),
    "rank 33": (1,) * 33,
    "memory": (2**20, 2**20, 4),
    "bytes": (2**62, 2**62),
    "cannot have shape": (0, 2**31, 4),
    "needs 8,000,000,000 bytes": (500_000_000, 4),
}


@with_and_without_xnnpack
@pytest.mark.parametrize("cause", SHAPES)
@isolated
def test_a_shape(cause, xnnpack):
    shape = SHAPES[cause]
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    scale = tfl.Interpreter(toy.two_signatures(), xnnpack=xnnpack).signature("scale")
    handle = net.inputs[0]
    handle.write(X)
    cap_memory()
    for resize in (net.resize_input, scale.resize_input):
        with refused(tfl.ShapeError, cause):
            resize(0, shape)
    with refused(tfl.ShapeError, cause):
        tfl.Tensor.zeros(shape, f32)
    with refused(tfl.ShapeError, cause):
        tfl.Tensor.frombytes(b"", f32, shape)
    net.invoke()
    assert np.array_equal(handle.read(), X) and np.array_equal(net.outputs[0].read(), Y)
    assert scale.run([2]).tolist() == [6]


@isolated
def test_the_largest_ranks_work_and_the_next_are_refused():
    for xnnpack, rank in ((True, 6), (False, 32)):
        net = tfl.Interpreter(toy.identity(shape=[1]), xnnpack=xnnpack)
        net.resize_input(0, [1] * rank)
        with refused(tfl.ShapeError, f"rank {rank + 1}.* {rank}"):
            net.resize_input(0, [1] * (rank + 1))
        assert net.run(np.ones([1] * rank, f32)).shape == (1,) * rank
    with refused(tfl.ShapeError, "xnnpack=False"):
        tfl.Interpreter(toy.identity(shape=[1] * 7), xnnpack=True)


@isolated
def test_a_model_that_declares_a_huge_tensor():
    cap_memory()
    with refused(tfl.ShapeError, "memory"):
        tfl.Interpreter(toy.add(shape=[2**21, 2**21]))


@isolated
def test_a_python_op_that_declares_a_huge_output():
    class Huge(tfl.CustomOp):
        def output_shapes(self, node, shape):
            return [(2**21, 2**21)]

    cap_memory()
    with refused(tfl.TFLiteError, "memory"):
        tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": Huge()}).invoke()


@isolated
def test_more_strings_than_offsets_can_count():
    with refused(tfl.ShapeError, "at most"):
        tfl.Tensor.zeros([2**29], "string")


def widening(rows=-1):
    """The inner tensor is 4096 times the size of the input and of the output."""
    model = mb.ModelBuilder()
    g = model.main
    x, wide = g.input("x", shape=[rows, 1]), g.tensor("wide", shape=[rows, 4096])
    g.op("FULLY_CONNECTED", [x, g.constant(np.ones((4096, 1), f32)), -1], [wide])
    operands = [wide, g.constant(np.ones((1, 4096), f32)), -1]
    g.op("FULLY_CONNECTED", operands, [g.output("y", shape=[rows, 1])])
    return model.build()


@with_and_without_xnnpack
@pytest.mark.parametrize("rows", [2**17, 2**19, 2**22])
@isolated
def test_inner_tensors_that_exceed_memory(rows, xnnpack):
    net = tfl.Interpreter(widening(), xnnpack=xnnpack)
    net.run([[2]])
    cap_memory()
    for _ in range(2):
        with refused(tfl.ShapeError, "keeps its old shapes"):
            net.resize_input(0, [rows, 1])
    net.invoke()
    assert net.outputs[0].read().tolist() == [[8192]]
    assert net.run([[1], [3]]).tolist() == [[4096], [12288]]


@with_and_without_xnnpack
@isolated
def test_a_first_allocation_that_fails_and_is_tried_again(xnnpack):
    net = tfl.Interpreter(widening(2**13), xnnpack=xnnpack)
    cap_memory(64 << 20)
    for _ in range(3):
        with refused(tfl.AllocationError, "cannot be prepared|no memory"):
            net.invoke()
    resource.setrlimit(resource.RLIMIT_AS, UNCAPPED)
    assert (net.run(np.ones((2**13, 1), f32)) == 4096).all()


@isolated
def test_a_dynamic_output_that_exceeds_memory():
    model = mb.ModelBuilder()
    g = model.main
    g.op("FILL", [g.input("dims", "int32", [2]), g.constant(1.0)], [g.output("y", shape=[-1, -1])])
    net = tfl.Interpreter(model.build())
    cap_memory()
    with refused(tfl.TFLiteError, None):
        net.run([2**21, 2**21])
    assert net.run([1, 2]).tolist() == [[1, 1]]


@isolated
def test_counts_of_threads():
    net = tfl.Interpreter(toy.dense())
    for call in (
        lambda: tfl.Interpreter(toy.dense(), num_threads=257),
        lambda: setattr(net, "num_threads", 2**40),
        lambda: net.run_batch(X, workers=257),
        lambda: tfl.Pool(toy.dense(), 257),
    ):
        with refused(ValueError, "256"):
            call()


@isolated
def test_more_threads_than_the_process_can_start():
    model = tfl.Model(toy.dense())
    cap_memory(64 << 20)
    with refused(ValueError, "cannot start 256 threads"):
        tfl.Interpreter(model, num_threads=256)
    assert np.array_equal(tfl.Interpreter(model).run(X), Y)


@isolated
def test_a_packed_file_that_inflates_too_far():
    stream = io.BytesIO(toy.dense())
    with (
        zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("labels.txt", "w") as bomb,
    ):
        for _ in range(257):
            bomb.write(bytes(1 << 20))
    model = tfl.Model(stream.getvalue())
    cap_memory(64 << 20)
    with refused(tfl.ModelError, "256"):
        model.files["labels.txt"]
    assert np.array_equal(tfl.Interpreter(model).run(X), Y)


def upsampling():
    """It doubles an image's sides, which it reads while it runs."""
    model = mb.ModelBuilder()
    g = model.main
    x, shape = g.input("x", shape=[-1, -1, -1, 6]), g.tensor("", "int32", [4])
    sides, doubled = (g.tensor("", "int32", [2]) for _ in range(2))
    g.op("SHAPE", [x], [shape])
    g.op("SLICE", [shape, g.constant([1]), g.constant([2])], [sides])
    g.op("MUL", [sides, g.constant(2)], [doubled])
    g.op("RESIZE_NEAREST_NEIGHBOR", [x, doubled], [g.output("y", shape=[-1, -1, -1, 6])])
    return model.build()


# The input takes 92 MB, and the result and its copy 366 MB each.
@pytest.mark.parametrize("megabytes", [50, 140, 500])
@isolated
def test_a_small_call_works_after_one_that_ran_out_of_memory(megabytes):
    net, large = tfl.Interpreter(upsampling()), np.ones((1, 2000, 2000, 6), f32)
    cap_memory(megabytes << 20)
    with pytest.raises((MemoryError, tfl.TFLiteError)):
        net.run(large)
    for _ in range(2):
        assert np.array_equal(net.run(large[:, :4, :4]), large[:, :8, :8])
