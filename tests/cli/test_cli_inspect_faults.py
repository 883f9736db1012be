"""`inspect` names what was repaired in a model, and what can never run."""

from support import toy_models as toy
from support.command_line import write
from support.hybrid_models import depthwise_with_one_scale
from support.stateful_models import never_assigned, register


def test_a_repair(cli):
    name = write("model.tflite", depthwise_with_one_scale())
    (repair,) = cli.json("inspect", name, "--optimize", "off")["repairs"]
    assert (repair["node"], repair["op"]) == (0, "DEPTHWISE_CONV_2D")
    shown = cli.ok("inspect", name).out
    assert "Repairs" in shown and "one scale is repeated" in shown
    assert cli.json("inspect", write("sound.tflite", toy.dense()))["repairs"] == []


def test_a_variable_that_nothing_assigns(cli):
    name = write("model.tflite", never_assigned())
    assert "'layer/kernel'" in cli.json("inspect", name)["problem"]
    assert "Keras 3" in " ".join(cli.ok("inspect", name).out.split())


def test_a_variable_that_another_signature_assigns_is_no_problem(cli):
    assert cli.json("inspect", write("model.tflite", register()))["problem"] is None
