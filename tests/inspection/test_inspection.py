"""`tflite_cy.inspection`, called directly. The command line's tests cover the reports in depth."""

import json

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl
from tflite_cy import inspection, samples
from tflite_cy.cli import main


def only_input(dtype, shape, metadata=None, **tensor_options):
    model = mb.ModelBuilder()
    model.main.outputs.append(model.main.input("x", dtype, shape, **tensor_options))
    if metadata:
        inputs = [mb.tensor_metadata(**metadata)]
        model.metadata("TFLITE_METADATA", mb.support_metadata(inputs=inputs))
    return inspection.entry_point(tfl.Model(model.build())).arguments["x"]


def test_the_reports_are_what_the_command_prints(capsys):
    path = samples.digits_model()
    main(["inspect", str(path), "--json"])
    assert inspection.inspect_model(path) == json.loads(capsys.readouterr().out)
    main(["doctor", "--json"])
    assert inspection.inspect_installation() == json.loads(capsys.readouterr().out)


def test_what_cannot_run_is_reported_and_not_raised(tmp_path):
    path = tmp_path / "sinh.tflite"
    path.write_bytes(toy.custom_op())
    with pytest.raises(tfl.UnresolvedOpError) as caught:
        tfl.Interpreter(path).allocate_tensors()
    report = inspection.inspect_model(path)
    assert report["missing_ops"] == ["Sinh"]
    assert report["problem"] == inspection.explain_error(caught.value)
    report = inspection.inspect_installation(path)
    assert report["library"] is None and "sinh.tflite" in report["problem"]


def test_a_signature_by_its_key():
    model = tfl.Model(toy.two_signatures())
    entries = {key: inspection.entry_point(model, key) for key in model.signatures}
    assert [entry.subgraph for entry in entries.values()] == [0, 1]
    assert entries["scale"].inputs.names == model.signatures["scale"].inputs
    assert entries["scale"].has_free_size
    assert not inspection.entry_point(tfl.Model(toy.dense())).has_free_size
    with pytest.raises(KeyError, match="scale"):
        inspection.entry_point(model, "other")


def test_a_constant_input_is_no_argument():
    model = mb.ModelBuilder()
    g = model.main
    g.inputs.append(g.constant(np.float32([1, 2])))
    g.op("ADD", [g.inputs[0], g.input("x", shape=[2])], [g.output("y", shape=[2])])
    net = tfl.Interpreter(model.build())
    entry = inspection.entry_point(net.model)
    assert len(entry.inputs) == 2 and entry.arguments.names == ("x",)
    (made_up,) = inspection.made_up_inputs(net)
    np.testing.assert_allclose(net.run(made_up) - made_up, [1, 2], rtol=1e-6)


def test_how_an_input_takes_pixels():
    port = only_input("float32", [1, 3, 8, 6], {"mean": [127.5], "std": [127.5]})
    assert port.image_layout == (8, 6, 3, True) and port.real_range is None
    assert port.pixel_scaling()[:3] == ((127.5,), (127.5,), "") and port.metadata.mean == (127.5,)
    assert only_input("float32", [1, 8, 8, 3]).pixel_scaling() is None
    port = only_input("int8", [1, 8, 8, 3], scale=0.5, zero_point=-128)
    assert port.real_range == (0, 127.5) and "does not say" in port.pixel_scaling().doubt
    assert port.raw_pixels(np.uint8([0, 255])).tolist() == [-128, 127]


def test_timing():
    calls, fractions = [], []
    times = inspection.time_calls(lambda: calls.append(1), 0.01, fractions.append)
    assert len(times) == len(calls) == len(fractions) + 1 and max(fractions, default=0) < 1
    rows = inspection.profile_ops(toy.while_counter(), [np.int32(7)], seconds=0.01)
    assert {row["op"]: row["count"] for row in rows} == {"ADD": 7, "LESS": 8}
