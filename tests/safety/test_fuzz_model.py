"""Seeded mutations of valid inputs: a parser gives a result or a ModelError, in bounded memory."""

import collections
import functools
import json
import os
import random
import tracemalloc
import zipfile

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support import defects
from support import model_builder as mb
from support import toy_models as toy
from support.fuzzing import MEMORY_LIMIT, mutate

from tflite_cy._model.labels import parse_labels
from tflite_cy._model.model import Model
from tflite_cy._model.packed_labels import find_labels
from tflite_cy._rewrite.keep_tensors import with_extra_outputs
from tflite_cy._schema.archive import PackedFiles
from tflite_cy._schema.flexbuffer import decode_options
from tflite_cy._schema.layout import read_layout
from tflite_cy._schema.metadata import read_metadata
from tflite_cy._schema.sparsity import sparsity_parameters
from tflite_cy._schema.text import decode_text
from tflite_cy.errors import ModelError

ROUNDS = 100_000 if os.environ.get("TFLITE_CY_LONG_TESTS") == "1" else 2500
# Tracing slows a parser several times, so memory is measured on a sample of the rounds.
TRACE_EVERY = 8
SETTINGS = {"task": "detect", "imgsz": [64, 64], "nms": None, "names": {0: "cat", 1: "dog"}}
LABELS = "0 background\r\n1: tench, Tinca tinca\r\n3\t4 wheeler\r\n"


def fuzz(parse, seeds, first=0):
    """Count the mutants that `parse` read and refused. Any other exception fails the test."""
    for seed in seeds:
        parse(seed)
    rng = random.Random(parse.__name__)
    outcomes = collections.Counter()
    for turn in range(ROUNDS):
        mutant = mutate(rng.choice(seeds), rng, first)
        if turn % TRACE_EVERY == 0:
            tracemalloc.start()
        try:
            parse(mutant)
            outcomes["read"] += 1
        except ModelError:
            outcomes["refused"] += 1
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < MEMORY_LIMIT, mutant.hex()
    return outcomes


def assert_both_outcomes(outcomes):
    """Mutants that all die at the first check would prove nothing."""
    assert min(outcomes["read"], outcomes["refused"]) > ROUNDS // 50, outcomes


def refusing_only_binary(parse):
    @functools.wraps(parse)
    def checked(data):
        try:
            parse(data)
        except ModelError:
            with pytest.raises(UnicodeDecodeError):
                data.decode(json.detect_encoding(data))
            raise

    return checked


def rare_features(model, g):
    indices = {0: np.array([0, 1], mb.u8)}
    dimension = {0: mb.i8(1), 2: mb.u8(3), 3: indices, 4: mb.u8(3), 5: indices}
    sparsity = {0: np.array([0], mb.i32), 1: np.array([0], mb.i32), 2: [dimension]}
    blockwise = {4: mb.u8(2), 5: {0: mb.i32(0), 1: mb.i32(-1), 2: mb.i32(32)}}
    g.tensor("sparse", "int4", [64], data=b"\1", fields={4: blockwise, 6: sparsity})
    g.constant(["some", "strings"])
    g.op("STABLEHLO_COMPOSITE", [0], [1], decomposition=model.subgraph())


def support_metadata():
    inputs = [mb.tensor_metadata("x", "In.", mean=[1, 2], std=[3], audio=(8000, 1))]
    outputs = [mb.tensor_metadata("y", files={"labels.txt": 2})]
    return mb.support_metadata("Net", "Sorts.", "v1", "Ada", "MIT", inputs, outputs)


def described(metadata):
    data = defects.edited(lambda model, g: model.metadata("TFLITE_METADATA", metadata))
    return mb.with_files(data, {"labels.txt": LABELS})


def read_packed(data):
    files = PackedFiles(memoryview(data))
    metadata = read_metadata(memoryview(data), files)
    assert all(isinstance(label, str) for label in find_labels(metadata, files))
    assert all(isinstance(content, bytes) for content in files.values())


@pytest.fixture(scope="module")
def models():
    return [
        toy.dense(appended=True),
        toy.accumulator(),
        toy.while_counter(),
        toy.two_signatures(),
        toy.custom_op(options={"alpha": 0.5}),
        toy.custom_op(options=[1, "two"], appended=True),
        defects.edited(rare_features),
        described(support_metadata()),
    ]


def test_layout(models):
    def read_graphs(data):
        buffer = memoryview(data)
        layout = read_layout(buffer)
        for graph in layout.subgraphs:
            assert all(0 <= index < len(graph.tensors) for index in graph.inputs + graph.outputs)
            for tensor in graph.tensors:
                sparsity_parameters(tensor)
                if tensor.quantization and tensor.quantization.blockwise:
                    assert 0 <= tensor.quantization.blockwise.scales < len(graph.tensors)
            for node in graph.operators:
                decode_options(node.custom_options)
        outputs = layout.subgraphs[0].outputs
        assert len(with_extra_outputs(buffer, outputs)) > len(data)

    assert_both_outcomes(fuzz(read_graphs, models))


def test_model(models):
    def load(data):
        model = Model(data)
        assert repr(model)
        assert set(model.flex_ops + model.custom_ops) <= set(model.operators)
        assert isinstance(model.labels, tuple)

    assert_both_outcomes(fuzz(load, models))


def test_metadata():
    seed = support_metadata()
    data = described(seed)

    def read_support(metadata):
        read_packed(data.replace(seed, metadata[: len(seed)].ljust(len(seed), b"\0")))

    assert_both_outcomes(fuzz(read_support, [seed]))


def test_zip():
    base = toy.add()
    files = {"labels.txt": LABELS, "metadata.json": json.dumps(SETTINGS), "é": bytes(5000)}
    seeds = [mb.with_files(base, files)]
    seeds.append(mb.with_files(base, {"labels.txt": LABELS, "a": b""}, zipfile.ZIP_STORED))
    assert_both_outcomes(fuzz(read_packed, seeds, first=len(base)))


def test_exporter_settings():
    base = toy.add()

    def read_settings(text):
        read_packed(mb.with_files(base, {"meta.txt": text}, zipfile.ZIP_STORED))

    seeds = [json.dumps(SETTINGS).encode(), repr(SETTINGS).encode()]
    assert_both_outcomes(fuzz(refusing_only_binary(read_settings), seeds))


def test_flexbuffer():
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.TypedVectorFromElements("sizes", [1, 300])
        builder.FixedTypedVectorFromElements("point", [0.5, 1.5])
        builder.IndirectFloat("scale", 0.1)
    values = [{"a": [1, {"b": None}], "text": "é", "raw": b"\0", "on": True}, ["AddV2", 2**40]]
    seeds = [builder.Finish(), *map(flexbuffers.Dumps, values)]
    assert_both_outcomes(fuzz(decode_options, seeds))


def test_labels():
    def read_labels(data):
        labels = parse_labels(decode_text(data, "labels.txt"))
        assert not any("\n" in label or "\r" in label for label in labels)

    seeds = [LABELS.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")]
    assert_both_outcomes(fuzz(refusing_only_binary(read_labels), seeds))
