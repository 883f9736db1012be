"""Models from TensorFlow's converter, against the functions that they came from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.flex_builder import converted, with_flex

import tflite_cy as tfl
from tflite_cy.eager import EagerDelegate

pytestmark = pytest.mark.tensorflow

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def interpreters(model):
    return [
        tfl.Interpreter(model, delegates=[EagerDelegate()], xnnpack=xnnpack)
        for xnnpack in (False, True)
    ]


def test_numeric(tf):
    weights = floats(4, 4)

    @tf.function(autograph=False)
    def function(x):
        hidden = tf.nn.relu(tf.math.erf(x @ weights) + 0.5)
        gram = tf.transpose(hidden) @ hidden + tf.eye(4)
        return tf.roll(hidden, 1, 0) @ tf.linalg.inv(gram)

    model = tfl.Model(converted(function, tf.TensorSpec([None, 4])))
    assert {"FlexErf", "FlexMatrixInverse", "FlexRoll"} <= set(model.flex_ops)
    plain, fast = interpreters(model)
    assert {"XNNPACK", "EagerDelegate"} <= {step.runner for step in fast.execution_plan}
    for rows in (3, 50, 1):
        x = floats(rows, 4)
        for net in (plain, fast):
            assert_allclose(net.run(x), function(x), atol=1e-5)


def test_strings(tf):
    @tf.function(autograph=False)
    def function(lines):
        words = tf.strings.split(tf.strings.lower(lines)).flat_values
        buckets = tf.strings.to_hash_bucket_fast(words, 1000)
        return tf.strings.join([words, tf.strings.as_string(buckets + 1)], "#")

    model = tfl.Model(converted(function, tf.TensorSpec([None], tf.string)))
    assert "FlexStringSplitV2" in model.flex_ops
    for net in interpreters(model):
        for lines in ([b"One Two", b"\xff\0 three\0"], [b""], [b"a b c d e f"] * 5):
            assert_array_equal(net.run(lines), function(tf.constant(lines)).numpy(), strict=True)


def test_recurrent_with_tensor_lists(tf):
    inward, around = floats(3, 5), floats(5, 5) / 4

    @tf.function(autograph=False)
    def function(sequence):
        steps = tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(sequence)

        def step(time, state, history):
            state = tf.tanh(steps.read(time) @ inward + state @ around)
            return time + 1, state, history.write(time, state)

        start = 0, tf.zeros([2, 5]), tf.TensorArray(tf.float32, 0, dynamic_size=True)
        length = tf.shape(sequence)[0]
        return tf.while_loop(lambda time, *_: time < length, step, start)[2].stack()

    model = tfl.Model(converted(function, tf.TensorSpec([None, 2, 3]), lower_lists=False))
    assert {"FlexTensorListSetItem", "FlexTensorListStack"} <= set(model.flex_ops)
    main = model._layout.subgraphs[0]
    (loop,) = [node for node in main.operators if node.name == "WHILE"]
    assert "variant" in [main.tensors[index].element.name for index in loop.inputs]
    for net in interpreters(model):
        for length in (4, 300, 1):
            x = floats(length, 2, 3)
            assert_allclose(net.run(x), function(x), atol=1e-5)


def test_a_saved_model_with_a_table_and_a_variable(tf, tmp_path):
    class Doubler(tf.Module):
        def __init__(self):
            entries = tf.lookup.KeyValueTensorInitializer(["a", "b", "c"], [0, 1, 2])
            self.table = tf.lookup.StaticHashTable(entries, 3)
            self.weights = tf.Variable(tf.ones(4))

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
        def double(self, words):
            self.weights.scatter_mul(tf.IndexedSlices(2.0, self.table.lookup(words)))
            return self.weights.read_value()

    doubler = Doubler()
    tf.saved_model.save(doubler, tmp_path, doubler.double)
    model = tfl.Model(with_flex(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))))
    assert {"FlexHashTableV2", "FlexVarHandleOp"} <= set(model.flex_ops)
    for net in interpreters(model):
        assert net.run(["a", "c", "?"]).tolist() == [2, 1, 2, 2]
        assert net.run(["c", "b", "a"]).tolist() == [4, 2, 4, 2]
        net.reset()
        assert net.run(["b"]).tolist() == [1, 2, 1, 1]
