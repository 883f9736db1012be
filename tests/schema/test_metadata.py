import dataclasses
import json
import struct
import tracemalloc
import warnings
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy

from tflite_cy._model.model import Model
from tflite_cy.errors import ModelError

SETTINGS = {"task": "detect", "imgsz": [640, 640], "nms": False, "names": {0: "cat", 1: "dog's"}}
# Offsets in an entry of a zip's central directory.
FLAGS, CHECKSUM, PACKED_SIZE, FILE_SIZE = 8, 16, 20, 24


def model_with(files=None, entries=None, **support):
    model = mb.ModelBuilder()
    model.main.outputs.append(model.main.input())
    if support:
        model.metadata("TFLITE_METADATA", mb.support_metadata(**support))
    for name, data in (entries or {}).items():
        model.metadata(name, data)
    return Model(model.build(files=files))


def patch_directory(data, offset, value):
    patched = bytearray(data)
    struct.pack_into("<I", patched, data.rindex(b"PK\1\2") + offset, value)
    return bytes(patched)


def test_a_bare_model_has_empty_metadata():
    model = model_with()
    metadata = model.metadata
    assert (metadata.name, metadata.version, metadata.author, metadata.license) == (None,) * 4
    assert (metadata.inputs, metadata.outputs, metadata.json) == ((), (), None)
    assert metadata.description == "test model"
    assert (dict(metadata.entries), dict(model.files), model.labels) == ({}, {}, ())
    with pytest.raises(dataclasses.FrozenInstanceError):
        metadata.name = "other"


def test_support_metadata():
    about = dict(name="Net", description="Sorts.", version="v2", author="Ada", license="MIT")
    metadata = model_with(
        entries={"min_runtime_version": b"1.5.0\0"},
        inputs=[
            mb.tensor_metadata("image", "RGB.", mean=[1, 2, 3], std=[127.5]),
            mb.tensor_metadata("clip", audio=(16000, 2)),
        ],
        outputs=[mb.tensor_metadata("scores", files={"labels.txt": 2, "other": 77})],
        **about,
    ).metadata
    assert {key: getattr(metadata, key) for key in about} == about
    assert [dataclasses.astuple(tensor) for tensor in metadata.inputs] == [
        ("image", "RGB.", (1.0, 2.0, 3.0), (127.5,), None, None, ()),
        ("clip", None, None, None, 16000, 2, ()),
    ]
    files = [(file.name, file.kind) for file in metadata.outputs[0].files]
    assert files == [("labels.txt", "axis_labels"), ("other", "unknown")]
    assert list(metadata.entries) == ["TFLITE_METADATA", "min_runtime_version"]
    assert metadata.entries["min_runtime_version"] == b"1.5.0\0"


@pytest.mark.parametrize("data", [b"not a flatbuffer", mb.support_metadata("Net")[:12]])
def test_corrupt_metadata_fails_only_when_read(data):
    model = model_with(entries={"TFLITE_METADATA": data})
    with pytest.raises(ModelError, match=r"metadata is .*corrupt"):
        _ = model.metadata


def test_a_metadata_entry_needs_its_buffer():
    model = Model(defects.edited(lambda m, g: m.entries.append({0: "note", 1: mb.u32(9)})))
    with pytest.raises(ModelError, match="'note': buffer index 9"):
        _ = model.metadata


def test_exporter_settings_as_json():
    text = json.dumps(SETTINGS).encode()
    for model in (model_with({"metadata.json": text}), model_with(entries={"settings": text})):
        assert model.metadata.json == json.loads(text)
        model.metadata.json["names"].clear()
        assert model.labels == ("cat", "dog's")


def test_exporter_settings_as_a_dict_literal_declared_as_labels():
    settings = SETTINGS | {"args": {"conf": 1e-05, "crop": (-1, None), "path": "C:\\é\n", "x": []}}
    output = mb.tensor_metadata(files={"temp_meta.txt": 2})
    model = model_with({"temp_meta.txt": repr(settings)}, outputs=[output])
    assert model.metadata.json == settings
    assert model.labels == ("cat", "dog's")


@pytest.mark.parametrize(
    "text",
    [
        "[1, 2]",
        "{1, 2}",
        "{[]: 1}",
        "{'a': print('ran')}",
        r"{'a': '\d'}",
        "{'a': 1" + "+1" * 100_000 + "}",
        "{'a': " + "()" * 100_000 + "}",
        '{"a": ' + "[" * 100_000,
    ],
    ids=["list", "set", "unhashable", "call", "escape", "sum", "calls", "nested"],
)
def test_other_text_is_not_settings(text):
    model = model_with({"metadata.json": text})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert model.metadata.json is None
    assert not caught


@pytest.mark.parametrize("kind", [2, 3])
def test_the_declared_label_file_wins(kind):
    files = {"labels.txt": "wrong", "vocab.txt": "wrong", "en.txt": "0 a\n1 b", "fr.txt": "wrong"}
    declared = {"vocab.txt": 5, "absent.txt": kind, "en.txt": kind, "fr.txt": kind}
    outputs = [mb.tensor_metadata("boxes"), mb.tensor_metadata(files=declared)]
    assert model_with(files, outputs=outputs).labels == ("a", "b")


@pytest.mark.parametrize(
    ("files", "labels"),
    [
        ({"README.txt": "hello", "assets/LabelMap.txt": "a\r\nb\r\n"}, ("a", "b")),
        ({"coco.names": "a"}, ("a",)),
        ({"labels.json": '["a", "b"]'}, ("a", "b")),
        ({"labels.json": '{"1": "b", "0": "a"}'}, ("a", "b")),
        ({"labels.json": '{"labels": ["a"]}'}, ("a",)),
        ({"labels.json": '{"0": ["n01440764", "tench"]}'}, ("tench",)),
        ({"metadata.json": '{"names": {"0": "a", "2": "c"}}'}, ("a", "", "c")),
        ({"metadata.json": '{"names": {"999999999": "a"}}'}, ()),
        ({"metadata.json": '{"names": [["a"]]}'}, ()),
        ({"vocab.txt": "a", "label.png": "b"}, ()),
    ],
)
def test_undeclared_labels(files, labels):
    assert model_with(files).labels == labels


def test_a_huge_label_file_is_refused():
    model = model_with({"labels.txt": b"\n" * (9 << 20)})
    with pytest.raises(ModelError, match="8 MB for labels"):
        _ = model.labels


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_files(compression):
    contents = {"a.txt": b"abc" * 99, "dir/é.bin": bytes(range(256)), "empty": b""}
    files = Model(mb.with_files(toy.add(), contents | {"dir/": b""}, compression)).files
    assert dict(files) == contents
    assert files.get("absent") is None
    with pytest.raises(KeyError, match=r"'absent'.*'a\.txt'"):
        files["absent"]


def test_threads_read_packed_files_at_once():
    contents = {f"{at}.bin": bytes([at]) * 50_000 for at in range(16)}
    files = Model(mb.with_files(toy.add(), contents)).files
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: dict(files), range(20))) == [contents] * 20


def test_a_zip_that_was_simply_concatenated_and_padded():
    assert Model(toy.add() + mb.with_files(b"", {"a": b"b"}) + bytes(9)).files == {"a": b"b"}


def test_weights_that_resemble_a_zip():
    weights = b"PK\5\6" + bytes(range(60))
    assert not Model(defects.edited(lambda m, g: g.tensor("w", "uint8", [64], data=weights))).files


@pytest.fixture(scope="module")
def bomb():
    """A model whose one packed file inflates to 272 MB."""
    deflate = zlib.compressobj(wbits=-15)
    block = deflate.compress(bytes(1 << 20)) + deflate.flush(zlib.Z_FULL_FLUSH)
    data = mb.with_files(toy.add(), {"bomb": block * 272 + deflate.flush()}, zipfile.ZIP_STORED)
    return patch_directory(data, FLAGS, zipfile.ZIP_DEFLATED << 16)


@pytest.mark.parametrize("claimed", [272 << 20, 1000, 0])
def test_a_zip_bomb_is_refused_whatever_it_claims(bomb, claimed):
    data = patch_directory(bomb, FILE_SIZE, claimed)
    files = Model(patch_directory(data, CHECKSUM, zlib.crc32(bytes(min(claimed, 1000))))).files
    assert "bomb" in files
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=r"'bomb' inflates.*256 MB"):
            files["bomb"]
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (0, 0, "zip is corrupt"),
        (FLAGS, 1, "encrypted"),
        (FLAGS, zipfile.ZIP_BZIP2 << 16, "compression method 12"),
        (CHECKSUM, 0, "checksum"),
        (PACKED_SIZE, 1 << 30, "overlap"),
        (FILE_SIZE, 99, "size or checksum"),
    ],
)
def test_a_bad_zip_fails_only_when_read(offset, value, cause):
    model = Model(patch_directory(toy.dense(files={"a": b"content"}), offset, value))
    with pytest.raises(ModelError, match=cause):
        dict(model.files)


def test_a_damaged_header_is_named():
    data = toy.dense(files={"a": b"content"}).replace(b"PK\x03\x04", b"PK\x03\x05")
    with pytest.raises(ModelError, match="'a' has a corrupt header"):
        Model(data).files["a"]


def test_a_binary_entry_that_starts_like_a_dict_is_not_settings():
    builder = mb.ModelBuilder()
    builder.metadata("blob", b"{\x80\x01\xff")
    model = Model(builder.build())
    assert (model.labels, model.metadata.json) == ((), None)


def test_records_that_cloudpickle_kept_in_their_released_form_still_read():
    model = Model(toy.dense(files={"metadata.json": b'{"a": 1}'}))
    files, metadata = object.__new__(type(model._archive)), object.__new__(type(model.metadata))
    files.__setstate__({"_buffer": model._program.buffer, "_entries": model._archive._entries})
    metadata.__setstate__(model.metadata.__getstate__()[:9])
    assert (files["metadata.json"], metadata.json) == (b'{"a": 1}', {"a": 1})
    assert files.__getstate__().keys() == {"_buffer", "_entries"}
