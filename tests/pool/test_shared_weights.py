"""The workers of a pool or a batch share packed weights in memory, and give the same results."""

import os
import resource
import sys
import tempfile

import numpy as np
import pytest
from support import model_builder as mb
from support.batches import assert_same, noise, wide_dense
from support.cached_models import TIED, marked, tied
from support.isolation import isolated
from support.leaks import resident_bytes

import tflite_cy as tfl


def by_pool(model, samples):
    with tfl.Pool(model, 3) as pool:
        results = list(pool.map(zip(*samples, strict=True), predict=True))
    return [np.stack(column) for column in zip(*results, strict=True)]


def by_batch(model, samples):
    results = tfl.Interpreter(model).predict_batch(*samples, workers=3)
    return [column[:, None] for column in results]


WAYS = pytest.mark.parametrize("way", [by_pool, by_batch])


def two_strides(channels):
    """Two nodes that differ only in their stride and their input's size."""
    model = mb.ModelBuilder()
    g = model.main
    shape = [1, 8, 8, channels]
    operands = [g.constant(shape), g.constant(noise(channels, 4, 4, channels))]
    for step in (2, 4):
        x = g.input(f"x{step}", shape=[1, 8 // step, 8 // step, channels])
        y = g.output(f"y{step}", shape=shape)
        g.op("TRANSPOSE_CONV", [*operands, x], [y], stride_w=step, stride_h=step)
    return model.build()


@WAYS
@pytest.mark.parametrize("difference", marked(set(TIED) - {"axis"}))
def test_nodes_with_the_same_large_weights_keep_their_own_packing(way, difference):
    channels = 272 if difference == "op" else 1472
    data = two_strides(144) if difference == "stride" else tied(difference, channels)
    assert len(data) > 1 << 20
    net = tfl.Interpreter(data)
    samples = [noise(24, *x.shape) for x in net.inputs]
    expected = [net.predict(*row) for row in zip(*samples, strict=True)]
    for position, column in enumerate(way(net.model, samples)):
        assert_same(column, np.stack([results[position] for results in expected]))


def check_workers(way, model, weights, workers, **options):
    """Run a `wide_dense` model on several workers, and give what holds them."""
    rows = np.eye(20 * workers, len(weights), dtype=np.float32)
    if way == "pool":
        owner = tfl.Pool(model, workers, **options)
        results = np.concatenate(list(owner.map(rows)))
    else:
        owner = tfl.Interpreter(model, **options)
        # Workers that a later batch adds must share too.
        for count in range(2, workers + 1):
            results = owner.run_batch(rows, workers=count)
    np.testing.assert_allclose(results, weights.T[: len(rows)], atol=1e-6)
    return owner


OWNERS = pytest.mark.parametrize("way", ["pool", "batch"])


# An older runtime's log is caught in a temporary file.
@pytest.mark.default_runtime
@OWNERS
@pytest.mark.parametrize("limit", ["file size", "no folder"])
@isolated
def test_no_file_is_needed_or_made(way, limit):
    def audit(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event == "os.mkdir" or event.startswith("tempfile."):
            made.append(arguments)

    (data, weights), made = wide_dense(), []
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = folder if limit == "file size" else os.path.join(folder, "missing")
        tempfile.tempdir = os.environ["TMPDIR"]
        if limit == "file size":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16))
        sys.addaudithook(audit)
        _owner = check_workers(way, data, weights, 3)
        assert (made, os.listdir(folder)) == ([], [])


@pytest.mark.memory
@OWNERS
@pytest.mark.parametrize("profile", [False, True])
@isolated
def test_more_workers_cost_no_more_copies_of_the_weights(way, profile):
    data, weights = wide_dense(1024)
    model = tfl.Model(data)
    tfl.Interpreter(model).allocate_tensors()
    before = resident_bytes()
    _owner = check_workers(way, model, weights, 16, profile=profile)
    assert resident_bytes() - before < 8 * weights.nbytes


def test_each_worker_of_a_pool_may_take_its_own_shapes():
    model, samples = wide_dense()[0], [noise(rows, 520) for rows in (1, 3, 2, 1, 40, 4) * 5]
    net = tfl.Interpreter(model)
    with tfl.Pool(model, 3) as pool:
        for got, x in zip(pool.map(samples), samples, strict=True):
            assert_same(got, net.run(x))


@pytest.mark.default_runtime
@OWNERS
def test_a_weight_cache_that_is_asked_for_is_used(way, tmp_path):
    data, weights = wide_dense()
    check_workers(way, data, weights, 3, weight_cache=tmp_path)
    assert max(file.stat().st_size for file in tmp_path.iterdir()) > weights.nbytes
