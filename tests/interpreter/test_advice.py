"""What an error tells the caller to do works."""

import numpy as np
import pytest
from support import toy_models as toy

import tflite_cy as tfl

FLOATS = np.float32([[1, 2, 3, 4]])


def message(error, call, *arguments):
    with pytest.raises(error) as caught:
        call(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("call", ["run", "predict", "run_batch", "predict_batch"])
def test_integers_with_no_scale_are_not_sent_to_predict(call):
    net = tfl.Interpreter(toy.identity("uint8", (1, 4)))
    text = message(tfl.DTypeError, getattr(net, call), FLOATS)
    assert "astype('uint8')" in text and "0 to 255" in text
    assert "predict" not in text and "quantize" not in text
    assert getattr(net, call)(FLOATS.astype("uint8")).tolist() == FLOATS.tolist()


@pytest.mark.parametrize("model", [toy.quantized(), toy.identity("bfloat16", (1, 4))])
@pytest.mark.parametrize("call", ["run", "run_batch"])
def test_real_values_are_never_told_to_become_stored_ones_by_a_cast(model, call):
    run = getattr(tfl.Interpreter(model), call)
    text = message(tfl.DTypeError, run, FLOATS)
    assert "predict()" in text and "astype" not in text and "mean=" not in text
    assert "predict() or quantize() with mean=" in message(tfl.DTypeError, run, np.uint8(FLOATS))


def test_only_an_input_is_sent_to_predict():
    net = tfl.Interpreter(toy.custom_op(), custom_ops={"Sinh": lambda x: x.astype("float64")})
    assert "predict" not in message(tfl.TFLiteError, net.run, np.zeros((2, 3), np.float32))
    assert "predict" not in message(tfl.DTypeError, tfl.Tensor, np.zeros(2), "float32")


@pytest.mark.parametrize("declared", [(1, 192, 192, 3), (-1, 192, 192, 3), (1, 3, 192, 192)])
@pytest.mark.parametrize("given", [(720, 1280, 3), (1, 720, 1280, 3), (720, 1280)])
def test_a_frame_of_another_size_is_to_be_scaled(declared, given):
    net = tfl.Interpreter(toy.identity("uint8", declared))
    for call in (net.run, net.predict, net.inputs[0].write):
        text = message(tfl.ShapeError, call, np.zeros(given, np.uint8))
        assert "Scale or crop the image" in text and "resize_input" not in text


@pytest.mark.parametrize("declared", [(1, 2, 128, 2), (1, -1, -1, 3), (1, 15600), ()])
def test_other_inputs_are_not_taken_for_images_of_one_size(declared):
    net = tfl.Interpreter(toy.identity("uint8", declared))
    assert "Fit the data" in message(tfl.ShapeError, net.run, np.zeros((1, 9, 9, 4), np.uint8))


def test_several_samples_are_sent_to_a_batch():
    net, rows = tfl.Interpreter(toy.dense(batch=1)), FLOATS.repeat(3, axis=0)
    assert "run_batch()" in message(tfl.ShapeError, net.run, rows)
    assert net.run_batch(rows).shape == (3, 3)
    assert "run_batch()" not in message(tfl.ShapeError, net.run, rows[:, :3])


def test_a_resize_is_advised_where_the_model_declares_it():
    net, rows = tfl.Interpreter(toy.dense()), FLOATS.repeat(3, axis=0)
    assert "call resize_input() with (3, 4)" in message(tfl.ShapeError, net.inputs[0].write, rows)
    assert "resize_input" not in message(tfl.ShapeError, net.inputs[0].write, bytes(3))
    assert "(-1, 4), where -1 is free" in message(tfl.ShapeError, net.run, rows[:, :3])
