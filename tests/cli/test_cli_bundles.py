import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.command_line import write

SAME, ADD = toy.identity(shape=[2]), toy.add()


@pytest.fixture
def bundle(cli):
    inner = mb.with_files(b"\0\0", {"same.tflite": SAME, "notes.txt": "hi"}, 0)
    return write("both.task", mb.with_files(b"\0\0", {"add.tflite": ADD, "in.task": inner}, 0))


def test_inspect_lists_a_bundle(cli, bundle):
    report = cli.json("inspect", bundle)
    assert report["member"] is None and report["members"] == [
        {"name": "add.tflite", "bytes": len(ADD), "is_model": True},
        {"name": "in.task/same.tflite", "bytes": len(SAME), "is_model": True},
        {"name": "in.task/notes.txt", "bytes": 2, "is_model": False},
    ]
    out = cli.ok("inspect", bundle).out
    assert "a bundle of 2 models. --member" in out and "in.task/notes.txt" in out


def test_inspect_describes_the_chosen_or_only_model(cli, bundle):
    plain = cli.json("inspect", write("add.tflite", ADD))
    assert (plain["member"], plain["members"]) == (None, None)
    one = write("one.zip", mb.with_files(b"", {"add.tflite": ADD}))
    for words in ([bundle, "--member", "add.tflite"], [one]):
        report = cli.json("inspect", *words)
        assert report["member"] == report["members"][0]["name"] == "add.tflite"
        assert (report["operators"], report["bytes"]) == (plain["operators"], len(ADD))


def test_run_and_bench_take_a_member(cli, bundle):
    x, member = write("x.npy", np.float32([1, 2])), ("--member", "in.task/same.tflite")
    assert cli.saved(bundle, x, *member).tolist() == [1, 2]
    assert cli.json("bench", bundle, *member, "--seconds", 0.01)["input_shapes"] == [[2]]
    assert "--member: 'add.tflite', 'in.task/same.tflite'" in cli.fails("run", bundle, x)
    assert "no member 'x'" in cli.fails("inspect", bundle, "--member", "x")
