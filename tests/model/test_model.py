import array
import bz2
import copy
import gzip
import hashlib
import io
import lzma
import mmap
import os
import pickle
import tarfile
import tempfile
import weakref

import numpy as np
import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy
from support.processes import run_script

from tflite_cy import samples
from tflite_cy._library import library as _library
from tflite_cy._model.model import Model
from tflite_cy.errors import LibraryError, ModelError

DATA = toy.dense()


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "dense.tflite"
    path.write_bytes(DATA)
    return path


def is_mapped(model):
    return isinstance(model._program.buffer.obj, mmap.mmap)


def spare_bytes(model):
    block, data = model._program.buffer.obj, np.frombuffer(model._program.buffer, np.uint8)
    block = block if block.base is None else block.base
    return block.ctypes.data + block.nbytes - data.ctypes.data - data.nbytes


class Trickle:
    """A stream that gives a few bytes at a time."""

    def __init__(self, data):
        self.stream = io.BytesIO(data)

    def read(self, size):
        return self.stream.read(min(size, 3))


SOURCES = {
    "str": str,
    "path": lambda path: path,
    "bytes": lambda path: DATA,
    "bytearray": lambda path: bytearray(DATA),
    "unaligned": lambda path: memoryview(b"." + DATA)[1:],
    "strided": lambda path: np.frombuffer(DATA, np.uint8).repeat(2)[::2],
    "matrix": lambda path: np.frombuffer(DATA, ">i2").reshape(2, -1),
    "array": lambda path: array.array("i", DATA),
    "BytesIO": lambda path: io.BytesIO(DATA),
    "trickle": lambda path: Trickle(DATA),
    "gzip.open": lambda path: gzip.open(io.BytesIO(gzip.compress(DATA))),  # noqa: SIM115
    "Model": Model,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_an_aligned_and_padded_copy(kind, path):
    model = Model(SOURCES[kind](path))
    assert model._program.buffer == DATA
    assert model._program.buffer.readonly
    assert np.frombuffer(model._program.buffer, np.uint8).ctypes.data % 64 == 0
    assert spare_bytes(model) >= 128
    assert model._name == (str(path) if kind in ("str", "path", "Model") else "<bytes>")
    assert model._program.digest == hashlib.sha256(DATA).hexdigest()


def test_a_file_is_read_from_its_position_and_left_open(path):
    path.write_bytes(b"header" + DATA)
    with path.open("rb") as file:
        file.seek(6)
        model = Model(file)
        assert (model._program.buffer, model._name) == (DATA, str(path))
        with pytest.raises(ModelError, match="already read to its end"):
            Model(file)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_pipe_can_be_read_but_not_mapped():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(DATA)
        with pytest.raises(ModelError, match="not a regular file"):
            Model(f"/dev/fd/{reading}", mmap=True)
        assert Model(f"/dev/fd/{reading}")._program.buffer == DATA


def test_an_endless_foreign_stream_is_refused():
    class Zeros:
        def read(self, size):
            assert size < 4096
            return bytes(size)

    with pytest.raises(ModelError, match="not a TFLite model"):
        Model(Zeros())


def test_changing_the_source_has_no_effect(path):
    source = bytearray(DATA)
    models = Model(source), Model(path)
    source[:] = b"junk"
    path.write_bytes(b"junk")
    assert [model._program.buffer for model in models] == [DATA, DATA]


def test_mmap(path):
    model = Model(path, mmap=True)
    assert is_mapped(model)
    assert model._program.buffer.readonly
    assert model._program.buffer == DATA
    with pytest.raises(TypeError, match="mmap=True needs a path, not bytes"):
        Model(DATA, mmap=True)


@pytest.mark.parametrize(("slack", "mapped"), [(0, False), (127, False), (128, True)])
def test_mmap_copies_a_file_whose_weights_touch_the_end_of_its_pages(path, slack, mapped):
    def build(size):
        model = mb.ModelBuilder()
        model.main.outputs.append(model.main.constant(np.ones(size, np.uint8)))
        return model.build(appended=True)

    data = build(mmap.PAGESIZE - slack - len(build(1)) + 1)
    assert len(data) == mmap.PAGESIZE - slack
    path.write_bytes(data)
    model = Model(path, mmap=True)
    assert is_mapped(model) == mapped
    assert model._program.buffer == data


@pytest.mark.parametrize("use_mmap", [False, True])
def test_bad_paths(tmp_path, use_mmap):
    with pytest.raises(FileNotFoundError, match=r"absent\.tflite"):
        Model(tmp_path / "absent.tflite", mmap=use_mmap)
    with pytest.raises(IsADirectoryError, match=r"expected a \.tflite file"):
        Model(tmp_path, mmap=use_mmap)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(IsADirectoryError, match="SavedModel"):
        Model(tmp_path, mmap=use_mmap)
    with pytest.raises(ModelError, match=r"saved_model\.pb: it is empty"):
        Model(tmp_path / "saved_model.pb", mmap=use_mmap)


def test_text_files_are_refused(path):
    with open(path) as plain, tempfile.NamedTemporaryFile("w+") as wrapped:
        for file in (plain, wrapped, io.StringIO("text")):
            with pytest.raises(TypeError, match="text mode"):
                Model(file)


@pytest.mark.parametrize("source", [None, 3, [1, 2], object()])
def test_other_types_are_refused(source):
    with pytest.raises(TypeError, match=f"binary file, not {type(source).__name__}"):
        Model(source)


def tar_of(data):
    entry = tarfile.TarInfo("model.tflite")
    entry.size = len(data)
    return entry.tobuf() + data


UNKNOWN = "expected b'TFL3' at byte 4"
FOREIGN = [
    ("empty", b""),
    ("truncated", DATA[:6]),
    ("gzip", gzip.compress(DATA)),
    (UNKNOWN, bz2.compress(DATA)),
    (UNKNOWN, lzma.compress(DATA)),
    ("tar archive", tar_of(DATA)),
    ("zip archive", mb.with_files(b"", {"x.npy": b"\x93NUMPY"})),
    (".task bundle", b"\0\0" + mb.with_files(b"", {"notes.txt": b""})),
    ("Keras", mb.with_files(b"", {"metadata.json": '{"keras_version": "3"}'}, 0)),
    ("PyTorch", mb.with_files(b"", {"archive/data.pkl": b""})),
    (UNKNOWN, pickle.dumps({"weights": 1})),
    ("ONNX", b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x90\x01\n"),
    ("ONNX", b"\x08\x03:\x90\x01\n\x0e\n\x01x\x12\x01y"),
    ("SavedModel", b"\x08\x01\x12\xb1\x8c\x02\n\xe5\x10\x12"),
    (UNKNOWN, b"\n7\n\x05input\x12\x0bPlaceholder*"),
    ("HTML page", b"\n\n<!DOCTYPE html>\n<html lang=en>"),
    ("HTML page", b"<!-- mirror -->\n<HTML><title>404</title>"),
    ("XML", b'<?xml version="1.0"?><Error><Code>AccessDenied</Code>'),
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"),
    ("HDF5", b"\x89HDF\r\n\x1a\n\0\0"),
    (".litertlm", b"LITERTLM\1\0\0\0"),
    (UNKNOWN, b"GGUF\3\0\0\0"),
    (UNKNOWN, b'\x40\0\0\0\0\0\0\0{"weight":'),
    ("plain text", b'{"format": "layers-model"}'),
    ("an image", b"\xff\xd8\xff\xe0\0\x10JFIF"),
    ("a sound", b"RIFF\x24\0\0\0WAVE"),
    ("file name", b"models/net.tflite"),
    ("plain text", b"404: Not Found"),
    (UNKNOWN, bytes(range(200, 256))),
]


@pytest.mark.parametrize(("kind", "data"), FOREIGN, ids=[kind for kind, _ in FOREIGN])
def test_foreign_data_is_called_what_it_is(kind, data, path):
    path.write_bytes(data)
    for source in (data, path, io.BytesIO(data)):
        with pytest.raises(ModelError) as caught:
            Model(source)
        assert kind in str(caught.value).partition(": it ")[2]


@pytest.mark.parametrize("appended", [False, True])
def test_every_truncation_is_named(appended):
    data = toy.dense(appended=appended)
    # The last few bytes of a flatbuffer can be padding.
    for size in range(8, len(data) - 16):
        with pytest.raises(ModelError, match="truncated"):
            Model(data[:size])


def without_runtime(monkeypatch):
    class NoLibrary:
        @staticmethod
        def default():
            raise LibraryError("no runtime")

    monkeypatch.setattr(_library, "Library", NoLibrary)


def test_the_runtime_verifies_what_the_reader_skips(monkeypatch):
    # The length of a graph's name, which only the runtime reads, runs off the end.
    data = toy.identity().replace(b"\4\0\0\0main", b"\xff\xff\0\0main")
    with pytest.raises(ModelError, match=r"corrupt\. The runtime says"):
        Model(data)
    without_runtime(monkeypatch)
    assert Model(data).operators == {}


def test_a_given_library_verifies_in_place_of_the_default(path, monkeypatch):
    class Judge:
        reason = None

        def _verify(self, buffer):
            assert buffer == DATA
            return self.reason

    with pytest.raises(TypeError, match="must be a Library, not str"):
        Model(path, library="libtensorflowlite_c.so")
    monkeypatch.setattr("tflite_cy._library.library.Library", Judge)
    judge = Judge()
    assert Model(path, library=judge)._program.buffer == DATA
    judge.reason = "too old"
    with pytest.raises(ModelError, match=r"dense\.tflite.*too old"):
        Model(path, library=judge)


def test_a_model_is_immutable():
    model = Model(toy.two_signatures())
    for change in (
        lambda: setattr(model, "labels", ()),
        lambda: setattr(model, "_program", b""),
        lambda: delattr(model, "_program"),
        lambda: model.__init__(DATA),
        lambda: model.__setstate__(model.__getstate__()),
    ):
        with pytest.raises(AttributeError, match="immutable"):
            change()
    for mapping in (model.signatures, model.operators, model.files, model.metadata.entries):
        with pytest.raises(TypeError):
            mapping["key"] = 1
    assert copy.copy(model) is copy.deepcopy(model) is model


@pytest.mark.parametrize("use_mmap", [False, True])
@pytest.mark.parametrize("protocol", [0, 2, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_holds_the_bytes(path, use_mmap, protocol):
    pickled = pickle.dumps(Model(path, mmap=use_mmap), protocol)
    path.unlink()
    model = pickle.loads(pickled)
    assert (model._program.buffer, model._name) == (DATA, str(path))
    assert spare_bytes(model) >= 128
    assert b"tflite_cy._" not in pickled


@pytest.mark.parametrize("state", [{"format": 2}, {}, b"old"])
def test_an_unknown_pickle_format_is_refused(state):
    with pytest.raises(ModelError, match="reads format 1"):
        Model.__new__(Model).__setstate__(state)


def test_signatures():
    signatures = Model(toy.two_signatures()).signatures
    assert {key: (value.inputs, value.outputs) for key, value in signatures.items()} == {
        "combine": (("x", "a"), ("sum", "difference")),
        "scale": (("x",), ("y",)),
    }


def test_operators_are_counted_over_all_subgraphs():
    def edit(model, g):
        for graph in (g, model.subgraph()):
            graph.custom("FlexErf", [], [])
        g.custom("Sinh", [], [])
        g.custom("FlexUnused", [], [])
        g.operators.pop()

    model = Model(defects.edited(edit))
    assert model.operators == {"ADD": 1, "FlexErf": 2, "Sinh": 1}
    assert (model.flex_ops, model.custom_ops) == (("FlexErf",), ("Sinh",))


@pytest.mark.parametrize(
    ("build", "stateful"),
    [
        (toy.accumulator, True),
        (toy.variable_tensor, True),
        (toy.add, False),
        (toy.branch, False),
        (toy.custom_op, False),
        (toy.explicit_state, False),
        (toy.identity, False),
        (toy.quantized, False),
        (toy.runtime_reshape, False),
        (toy.string_gather, False),
        (toy.where, False),
        (toy.while_counter, False),
    ],
)
def test_is_stateful(build, stateful):
    model = Model(build())
    assert model.is_stateful is stateful
    assert ("stateful" in repr(model)) is stateful


def test_repr():
    assert repr(Model(DATA)) == (
        f"<Model <bytes>: (float32[-1, 4]) -> (float32[-1, 3]), 2 nodes, {len(DATA):,} bytes>"
    )
    assert "signatures ['combine', 'scale']" in repr(Model(toy.two_signatures()))
    assert repr(Model.__new__(Model)) == "<Model, not loaded>"


@pytest.mark.default_runtime  # Silencing another one takes more modules.
def test_a_first_result_imports_only_what_it_needs():
    script = """
        import sys, numpy
        before = set(sys.modules)
        import tflite_cy
        net = tflite_cy.Interpreter(sys.argv[1])
        net.predict(numpy.zeros((1, 8, 8), "float32"))
        print(*set(sys.modules) - before)
        net.predict([[[0] * 8] * 8] * 2)
        print(*set(sys.modules) - before)
    """
    done = run_script(script, samples.digits_model())
    first, later = (set(line.split()) for line in done.stdout.splitlines())
    slow = {
        "dataclasses",
        "zipfile",
        "json",
        "tflite_cy._arrays.staging",
        "tflite_cy._session.resize",
    }
    assert "tflite_cy._schema.reader" in first and done.stderr == ""
    assert not first & (slow | {"flatbuffers", "hashlib", "logging", "tflite_cy._custom_ops.base"})
    # This shows that the names are right. NumPy or Python may have imported a library's.
    assert {name for name in slow if name.startswith("tflite_cy")} <= later


def test_models_of_one_file_share_its_copy_only_while_it_is_unchanged(path):
    first = Model(path)
    assert Model(path)._program is first._program

    status = path.stat()
    changed = DATA.replace(toy.DENSE_BIAS.tobytes(), (toy.DENSE_BIAS + 1).tobytes())
    path.write_bytes(changed)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (Model(path)._program.buffer, first._program.buffer) == (changed, DATA)

    path.write_bytes(DATA)
    assert Model(path, mmap=True)._program is not Model(path)._program
    copy, first = weakref.ref(first._program), None
    assert copy() is None


def test_every_real_model_is_read(shared):
    models = {path.stem: Model(path) for path in (shared / "models").glob("*.tflite")}
    assert {name for name, model in models.items() if model.is_stateful} == {
        "call_once_mul",
        "mnist_lstm_float",
        "vad",
    }
    assert {name: len(model.labels) for name, model in models.items() if model.labels} == {
        "coco_ssd_mobilenet_v1_quant": 90,
        "mobilenet_v1_0.25_128_quant": 1001,
        "mobilenet_v1_0.25_128_quant_edgetpu": 1001,
        "mobilenet_v1_0.25_224_quant": 1001,
        "mobilenet_v2_1.0_224_quant": 1001,
        "yamnet_audio_classifier_with_metadata": 521,
    }
    assert models["mobilenet_v2_1.0_224_quant"].labels[89] == "macaw"
    assert models["mobilenet_v2_1.0_224_quant"].metadata.inputs[0].mean == (127.5,)
    assert models["yamnet_audio_classifier_with_metadata"].metadata.inputs[0].sample_rate == 16000
    assert models["multi_add_flex"].flex_ops == ("FlexAddV2",)
    assert models["qwen_fc_blockwise_quantized"].operators == {"FULLY_CONNECTED": 1}
    signature = models["toy_model_with_kv_cache_multi_signature"].signatures["signature_1"]
    assert signature.inputs == ("cache_1", "cache_0", "tokens", "positions")


def test_the_first_interpreter_reads_its_model_once_and_leaves_no_thread(path, tmp_path):
    script = """
        import _thread, sys, time, tflite_cy as tfl
        from tflite_cy._model import model
        read, threads = model.read_source, []
        model.read_source = lambda source: (threads.append(_thread.get_ident()), read(source))[1]
        try:
            tfl.Interpreter(sys.argv[1]).invoke()
        except tfl.ModelError as error:
            print(error)
        while _thread._count():
            time.sleep(0.001)
        print([thread == _thread.get_ident() for thread in threads])
    """
    assert run_script(script, path).stdout == "[False]\n"
    (tmp_path / "cut.tflite").write_bytes(DATA[:40])
    done = run_script(script, tmp_path / "cut.tflite")
    assert "truncated" in done.stdout and done.stderr == ""
