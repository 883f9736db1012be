import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import model_builder as mb
from support import toy_models as toy
from support.command_line import echo, write

ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)
SCORES = np.array([0.1, 0.7, 0.2], np.float32)


def model(data):
    return write("model.tflite", data)


def outputs(report):
    return [result["outputs"][0] for result in report["results"]]


@pytest.mark.parametrize("batch", [1, -1])
@pytest.mark.parametrize(
    "array", [ROWS, ROWS[:, None], ROWS.astype(">f8"), np.asfortranarray(ROWS)]
)
def test_a_stack_of_samples(cli, batch, array):
    words = model(toy.dense(batch)), write("x.npy", array)
    expected = np.maximum(ROWS @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
    assert_allclose(cli.saved(*words), expected)
    report = cli.json("run", *words)
    assert [result["sample"] for result in report["results"]] == [0, 1, 2]
    assert_allclose([output["values"] for output in outputs(report)], expected)
    assert "3 samples" in cli.ok("run", *words).out


def test_axes_of_one_may_be_left_off(cli):
    assert_array_equal(cli.saved(echo((1, 3, 4, 1)), write("x.npy", ROWS)), ROWS[None, ..., None])
    assert cli.saved(echo(()), write("x.npy", np.float32(2))) == 2


def test_files_are_saved_as_rows(cli):
    names = write("a.npy", ROWS), write("b.npy", -ROWS)
    assert_array_equal(cli.saved(echo((3, 4)), names[0]), ROWS)
    assert_array_equal(cli.saved(echo((3, 4)), names[0], "--threads", 2, names[1]), [ROWS, -ROWS])


@pytest.mark.parametrize(
    "inputs", [["x.npy", "a.npy"], ["a=a.npy", "x=x.npy"], ["named.npz"], ["ordered.npz"]]
)
def test_several_inputs_and_outputs(cli, inputs):
    x, a = ROWS[:2]
    write("x.npy", x), write("a.npy", a)
    np.savez("named.npz", a=a, x=x, spare=ROWS)
    np.savez_compressed("ordered.npz", x, a)
    cli.ok("run", model(toy.two_signatures()), *inputs, "--signature", "combine", "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert saved.files == ["sum", "difference", "_files"]
        assert_array_equal([saved["sum"], saved["difference"]], [x + a, x - a])


def test_one_sample_goes_with_each_row_of_a_stack(cli):
    words = model(toy.add(shape=(4,))), write("a.npy", ROWS)
    assert_array_equal(cli.saved(*words, write("b.npy", ROWS[1])), ROWS + ROWS[1])
    assert "different numbers" in cli.fails("run", *words, write("b.npy", ROWS[:2]))


def test_wrong_inputs_are_named(cli):
    add, x = model(toy.add()), write("x.npy", ROWS)
    assert "2 inputs (a, b)" in cli.fails("run", add, x, status=2)
    assert "no input is named 'c'" in cli.fails("run", add, f"a={x}", f"c={x}", status=2)
    assert "once for each" in cli.fails("run", add, f"a={x}", f"a={x}", status=2)
    assert "give an INPUT" in cli.fails("run", add, status=2)
    assert "[2, 3], and [3, 4]" in cli.fails("run", add, x, x)
    np.savez("other.npz", a=ROWS, c=ROWS)
    assert "['a', 'c']" in cli.fails("run", add, "other.npz")


def test_signatures(cli):
    words = model(toy.two_signatures()), write("x.npy", ROWS[1])
    assert_array_equal(cli.saved(*words, "--signature", "scale"), 3 * ROWS[1])
    assert "--signature: combine, scale" in cli.fails("run", *words)
    assert "has combine, scale" in cli.fails("run", *words, "--signature", "scal")


def test_state_lasts_for_one_file(cli):
    ones = write("x.npy", np.ones((2, 2), np.float32))
    words = model(toy.accumulator()), ones, ones
    assert_array_equal(cli.saved(*words)[:, 0], [1, 2, 1, 2])
    assert_array_equal(cli.saved(*words, "--independent")[:, 0], [1, 1, 1, 1])
    assert cli.ok("run", *words).err.count("--independent") == 1


def test_types_are_cast_only_where_nothing_is_lost(cli):
    small, large = write("small.npy", np.array([1, 2])), write("large.npy", np.array([1, 2**40]))
    assert cli.saved(echo([2], "int32"), small).tolist() == [1, 2]
    assert "cannot hold" in cli.fails("run", echo([2], "int32"), large)
    assert "nothing to act on" in cli.fails("run", echo([2], "int32"), small, "--mean", 1)
    assert "--mean 0 --std 1" in cli.fails("run", echo([2]), small)
    assert cli.saved(echo([2]), small, "--mean", -1).tolist() == [2, 3]


def test_a_quantized_model_takes_reals_or_its_own_type(cli):
    quantized = model(toy.quantized())
    assert_array_equal(cli.saved(quantized, write("x.npy", ROWS)), 2 * ROWS)
    assert_array_equal(cli.saved(quantized, write("x.npy", ROWS.astype(np.int8))), ROWS + 10)
    assert "clipped" in cli.ok("run", quantized, write("x.npy", ROWS * 8)).err
    far = cli.fails("run", quantized, write("x.npy", ROWS * 1e4))
    assert "--mean and --std" in far and "Frame" not in far


def test_strings_need_no_pickle(cli):
    np.savez("in.npz", words=["a", "\x1b[2J", "é"], indices=[2, 1])
    words = model(toy.string_gather()), "in.npz"
    assert cli.saved(*words).tolist() == ["é".encode(), b"\x1b[2J"]
    assert outputs(cli.json("run", *words))[0]["values"] == ["é", "\x1b[2J"]
    assert r"'é' '\x1b[2J'" in cli.ok("run", *words).out


def test_a_string_is_not_cut_short_in_an_array(cli):
    builder = mb.ModelBuilder()
    g = builder.main
    words, y = g.constant(np.array([b"a", b"b\0"], object)), g.output("y", "string", [1])
    g.op("GATHER", [words, g.input("at", "int32", [1])], [y])
    status, _, err = cli("run", model(builder.build()), write("x.npy", [1]), "-o", "out.npy")
    assert status == 1 and "ends in a NUL" in err and not os.path.exists("out.npy")


class LeavesAMark:
    def __reduce__(self):
        return os.mkdir, ("mark",)


@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz")])
def test_pickles_are_never_loaded(cli, save, name):
    save(name, np.array([LeavesAMark()]))
    assert "never loaded" in cli.fails("run", echo([1], "string"), name)
    assert not Path("mark").exists()


def test_each_unreadable_file_is_reported_and_the_rest_run(cli):
    good = write("good.npy", ROWS)
    os.mkdir("folder")
    bad = {
        "absent.npy": "No such file or directory",
        write("empty.npy", b""): "the file is empty",
        write("cut.npy", Path(good).read_bytes()[:-4]): "the file is damaged or cut short",
        write("cut.npz", b"PK\3\4"): "the file is damaged or cut short",
        write("song.mid", b"MThd"): "its content is not",
        write("song.mp3", b"ID3"): "cannot use echo.tflite as a sound classifier",
        write("none.npy", ROWS[:0]): "the array holds no samples",
        "folder": "the folder holds no",
    }
    status, out, err = cli("run", echo((1, 4)), *bad, good, "--json")
    report = json.loads(out)
    assert status == 1 and len(report["results"]) == 3
    for error, (name, start) in zip(report["errors"], bad.items(), strict=True):
        assert error["file"] == name and error["message"].startswith(start)
        assert f"error: {name}: {start}" in err


def test_json_has_null_for_what_is_not_finite(cli):
    words = echo([3], labels="abc"), write("x.npy", np.array([np.nan, 1, -np.inf]))
    (output,) = outputs(cli.json("run", *words))
    assert output["values"] == [None, 1, None] and output["mean"] is None
    assert [entry["label"] for entry in output["top"]] == ["b", "c", "a"]
    result = cli.ok("run", *words)
    assert "nan" in result.out and result.err == ""


def test_only_a_classifier_is_ranked_unasked(cli):
    x = write("x.npy", SCORES)
    assert "0.1 0.7 0.2" in cli.ok("run", echo((1, 3)), x).out
    assert "class 1" in cli.ok("run", echo((1, 3)), x, "--top", 1).out
    builder = mb.ModelBuilder()
    g = builder.main
    g.op("SOFTMAX", [g.input("x", shape=[1, 3])], [g.output("y", shape=[1, 3])])
    lines = cli.ok("run", model(builder.build()), write("x.npy", np.eye(3)[::-1])).out.splitlines()
    assert [line.split()[:3] for line in lines[1:]] == [
        [str(row), "class", str(2 - row)] for row in range(3)
    ]


def test_outputs_whose_shape_varies(cli):
    words = model(toy.where(3)), write("x.npy", np.array([[1, 0, 0], [0, 1, 1]], bool))
    assert [output["values"] for output in outputs(cli.json("run", *words))] == [[0], [1, 2]]
    assert "0 1 2" in cli.ok("run", *words).out
    assert "cannot save one array" in cli.fails("run", *words, "-o", "out.npy")
    assert cli.saved(words[0], write("x.npy", np.eye(3, dtype=bool))).shape == (3, 1, 1)


@pytest.mark.parametrize("name", ["file", "allow_pickle", "a/b:0"])
def test_any_output_name_can_be_saved(cli, name):
    cli.ok("run", echo([3], name=name), write("x.npy", SCORES), "-o", "OUT.NPZ")
    with np.load("OUT.NPZ") as saved:
        assert_array_equal(saved[name], SCORES)


def test_a_bad_target_is_refused_before_the_run(cli):
    words = "run", echo([3]), write("x.npy", SCORES), "-o"
    os.symlink("x.npy", "link.npy")
    os.mkdir("folder.npy")
    for target in ("./x.npy", "link.npy", "echo.tflite"):
        assert "overwrite an input" in cli.fails(*words, target, status=2)
    assert ".npy or .npz" in cli.fails(*words, "out.txt", status=2)
    for target in ("absent/out.npy", "folder.npy", "x.npy/out.npy"):
        assert f"cannot write {target}" in cli.fails(*words, target)
    two = "run", model(toy.explicit_state()), "x.npy", "x.npy"
    assert "save a .npz" in cli.fails(*two, "-o", "out.npy", status=2)
    assert_array_equal(np.load("x.npy"), SCORES)


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(errno.ENOSPC, "No space left"), 1), (KeyboardInterrupt(), 130)]
)
def test_a_failed_save_keeps_the_old_file(cli, monkeypatch, failure, status):
    words = "run", echo([3]), write("x.npy", SCORES), "-o", write("out.npy", b"old")
    before = sorted(os.listdir())

    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    assert cli(*words).status == status
    assert Path("out.npy").read_bytes() == b"old" and sorted(os.listdir()) == before


def test_saving_keeps_a_link_and_the_mode(cli):
    os.chmod(write("real.npy", b"old"), 0o640)
    os.symlink("real.npy", "saved.npy")
    cli.saved(echo([3]), write("x.npy", SCORES))
    assert_array_equal(np.load("real.npy"), SCORES)
    assert os.stat("real.npy").st_mode & 0o777 == 0o640


@pytest.mark.tensorflow
def test_flex_ops_run_through_tensorflow(cli, real_model):
    np.savez("in.npz", *np.float32([[1], [2], [4], [8]]))
    (result,) = cli.json("run", real_model("multi_add_flex"), "in.npz")["results"]
    assert [output["values"] for output in result["outputs"]] == [[7], [14]]
    assert "Needs TensorFlow" in cli.ok("inspect", real_model("multi_add_flex")).out
