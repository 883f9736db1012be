import io
import pickle
import struct
import zipfile

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.processes import run_script

from tflite_cy import Interpreter, Model, ModelError, Pool

DENSE, ADD = toy.dense(), toy.add()


def task(files):
    """As MediaPipe writes them: zeros first, and nothing compressed."""
    return mb.with_files(b"\0\0", files, zipfile.ZIP_STORED)


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    return mb.with_files(b"", files, compression)


def patched(data, offset, form, value):
    """Change a field of the last entry in the zip's directory."""
    data = bytearray(data)
    struct.pack_into(form, data, data.rindex(b"PK\1\2") + offset, value)
    return data


NESTED = task({"dense.tflite": DENSE, "a.task": task({"add.tflite": ADD, "notes.txt": "hi"})})


@pytest.fixture
def path(tmp_path):
    (tmp_path / "both.task").write_bytes(NESTED)
    return tmp_path / "both.task"


@pytest.mark.parametrize(
    ("member", "data"), [("dense.tflite", DENSE), ("a.task/add.tflite", ADD), ("a.task", ADD)]
)
def test_a_member_opens_from_every_source_into_aligned_memory(path, member, data):
    models = [Model(source, member=member) for source in (path, NESTED, io.BytesIO(NESTED))]
    for model in (*models, Model(path, member=member, mmap=True)):
        assert model._program.buffer == data
        assert np.frombuffer(model._program.buffer, np.uint8).ctypes.data % 64 == 0


@pytest.mark.parametrize(
    "files",
    [
        {"labels.txt": "a", "models/v1/add.tflite": ADD, "__MACOSX/._add.tflite": b"\0\5\26\7"},
        {"TF_LITE_MODEL": ADD},
        {"inner.zip": zipped({"deeper.task": task({"add.tflite": ADD})})},
    ],
)
def test_the_only_model_needs_no_name(path, files):
    path.write_bytes(zipped(files))
    x = np.ones((2, 3), np.float32)
    assert (Interpreter(path).predict(x, x) == 2).all()
    with Pool(path) as pool:
        assert pool.model._program.buffer == ADD


@pytest.mark.parametrize("member", [None, "absent", "", "dense.tflite/x", "add.tflite"])
def test_the_models_are_listed_until_one_is_named(path, member):
    with pytest.raises(ModelError, match=r"both\.task: .*'dense\.tflite', 'a\.task/add\.tflite'$"):
        Model(path, member=member)


def test_a_damaged_model_does_not_give_way_to_another():
    with pytest.raises(ModelError, match="bundle of 2 models"):
        Model(task({"a.tflite": bytes(64), "b.tflite": ADD}))


def test_a_member_keeps_its_name_and_files_and_is_pickled_alone(path):
    labelled = toy.dense(files={"labels.txt": "cat\ndog"})
    path.write_bytes(task({"a.tflite": labelled, "padding": bytes(100_000)}))
    stored = pickle.dumps(Model(path))
    path.unlink()
    model = pickle.loads(stored)
    assert len(stored) < 10_000 and model.labels == ("cat", "dog")
    assert repr(model).startswith(f"<Model {path}/a.tflite: ")


def test_a_member_s_copy_is_shared_until_it_changes(path):
    first = Model(path, member="dense.tflite")
    assert Model(path, member="dense.tflite")._program is first._program
    path.write_bytes(task({"dense.tflite": ADD}))
    assert Model(path, member="dense.tflite")._program.buffer == ADD


def test_a_model_with_packed_files_is_no_bundle(path):
    path.write_bytes(toy.dense(files={"add.tflite": ADD}))
    whole = Model(path)
    for source in (path, whole):
        with pytest.raises(ModelError, match="single model, not a bundle"):
            Model(source, member="add.tflite")
    script = """
    import sys, tflite_cy
    tflite_cy.Interpreter(sys.argv[1])
    print("tflite_cy._model.bundle" in sys.modules, "tflite_cy._schema.archive" in sys.modules)
    """
    assert run_script(script, path).stdout == "False False\n"


def test_a_member_is_a_str():
    with pytest.raises(TypeError, match="not int"):
        Model(NESTED, member=0)


def nested(depth):
    return zipped({"z": nested(depth - 1)}) if depth else ADD


ONE = task({"add.tflite": ADD})
REFUSED = {
    "list of files is missing": ONE[:-30],
    "zip 'a.task' in it is truncated": task({"a.task": ONE[:-30]}),
    "the zip is corrupt": ONE.replace(b"PK\1\2", b"PK\1\3"),
    "wrong size or checksum": patched(ONE, 16, "<I", 0),
    "is encrypted": patched(ONE, 8, "<H", 1),
    "compression method 12": zipped({"add.tflite": ADD}, zipfile.ZIP_BZIP2),
    "past the limit of 256 MB": patched(zipped({"m": ADD + bytes(9999)}), 24, "<I", 1 << 30),
    "zips in it inflate past": patched(
        zipped({"z": task({"zeros": bytes(9999)})}), 24, "<I", 1 << 30
    ),
    "4 deep": nested(5),
    "too many files": zipped(dict.fromkeys("ab", zipped(dict.fromkeys(map(str, range(5001)), "")))),
    "member 'a.tflite', it is a Git LFS": task({"a.tflite": "version https://git-lfs.github"}),
    "member 'a.tflite', .*truncated": task({"a.tflite": ADD[:100]}),
    "has none among 'x.npy'": zipped({"x.npy": b"\x93NUMPY"}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals(cause):
    with pytest.raises(ModelError, match=cause):
        Model(REFUSED[cause])


def test_the_deepest_nesting_that_opens():
    assert Model(nested(4))._name == "<bytes>/z/z/z/z"


def test_a_named_member_opens_beside_an_unreadable_one():
    data = patched(task({"add.tflite": ADD, "secret": "x"}), 8, "<H", 1)
    assert Model(data, member="add.tflite")._program.buffer == ADD


def test_a_huge_zip_is_not_read(path):
    with path.open("ab") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ModelError, match="unzip it"):
        Model(path)


def test_damage_anywhere_is_a_model_error_or_harmless():
    data = zipped({"a.task": ONE})
    for at in range(len(data)):
        for value in (0, 0xFF):
            try:
                model = Model(data[:at] + bytes([value]) + data[at + 1 :])
            except ModelError:
                continue
            assert model._program.buffer == ADD
