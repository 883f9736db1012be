"""Models that keep state in each way, and signals to run them on."""

from typing import NamedTuple

import numpy as np
import pytest

import tflite_cy as tfl
from support import model_builder as mb
from support import toy_models as toy
from support.batches import hook_options, noise
from support.processes import SHARED

f32 = np.float32


def trainable():
    """`infer` gives `x * weight`. `train` adds the mean of `x` to the weight, which starts at 1."""
    model = mb.ModelBuilder()
    infer, train, init = model.main, model.subgraph("train"), model.subgraph("init")
    handles = [graph.tensor("", "resource") for graph in (infer, train, init)]
    weights = [graph.tensor(shape=[1, 1]) for graph in (infer, train)]
    for graph, handle in zip((infer, train, init), handles, strict=True):
        if graph is not init:
            graph.op("CALL_ONCE", [], [], init=init)
        graph.op("VAR_HANDLE", [], [handle], shared_name="weight")
        if graph is not init:
            graph.op("READ_VARIABLE", [handle], [weights[graph.index]])
    init.op("ASSIGN_VARIABLE", [handles[2], init.constant([[1.0]])], [])
    infer.op(
        "MUL", [infer.input("x", shape=[-1, 1]), weights[0]], [infer.output("y", shape=[-1, 1])]
    )
    mean, new = train.tensor(shape=[1, 1]), train.output("weight", shape=[1, 1])
    train.op("MEAN", [train.input("x", shape=[-1, 1]), train.constant([0])], [mean], keep_dims=1)
    train.op("ADD", [weights[1], mean], [new])
    train.op("ASSIGN_VARIABLE", [handles[1], new], [])
    model.signature("infer", infer)
    model.signature("train", train)
    return model.build()


def handle_in(graph, name="total"):
    handle = graph.tensor("", "resource")
    graph.op("VAR_HANDLE", [], [handle], shared_name=name)
    return handle


def history():
    """`all` is every `x[2]` so far, after one zero. Its variable grows: XNNPACK leaves int64."""
    model = mb.ModelBuilder()
    g, init = model.main, model.subgraph("init")
    init.op("ASSIGN_VARIABLE", [handle_in(init), init.constant([0], "int64")], [])
    g.op("CALL_ONCE", [], [], init=init)
    handle, before, joined = handle_in(g), g.tensor("", "int64"), g.output("all", "int64", [-1])
    g.op("READ_VARIABLE", [handle], [before])
    g.op("CONCATENATION", [before, g.input("x", "int64", [2])], [joined])
    g.op("ASSIGN_VARIABLE", [handle, joined], [])
    return model.build()


def register():
    """`load` gives what `store` was last given. Nothing assigns the variable before that."""
    model = mb.ModelBuilder()
    store, load = model.main, model.subgraph("load")
    x = store.input("x", "int32", [2])
    store.op("ASSIGN_VARIABLE", [handle_in(store), x], [])
    store.outputs.append(x)
    y = load.tensor("", "int32", [2])
    load.op("READ_VARIABLE", [handle_in(load)], [y])
    load.op("ADD", [y, load.input("x", "int32", [2])], [load.output("y", "int32", [2])])
    model.signature("store", store)
    model.signature("load", load)
    return model.build()


def never_assigned():
    """`x[1, 4]` times a variable whose value the converter left out."""
    model = mb.ModelBuilder()
    g = model.main
    x, weight = g.input("x", shape=[1, 4]), g.tensor(shape=[1, 4])
    g.op("READ_VARIABLE", [handle_in(g, "layer/kernel")], [weight])
    g.op("MUL", [x, weight], [g.output("y", shape=[1, 4])])
    return model.build()


def summing_in_a_branch():
    """As `accumulator`, but IF's branches do the work, on a handle that they are passed."""
    model = mb.ModelBuilder()
    g, init, body = model.main, model.subgraph("init"), model.subgraph("body")
    init.op("ASSIGN_VARIABLE", [handle_in(init), init.constant(np.zeros((1, 2), f32))], [])
    handle, x = body.input("handle", "resource", [1]), body.input("x", shape=[1, 2])
    before, total = body.tensor(shape=[1, 2]), body.output("total", shape=[1, 2])
    body.op("READ_VARIABLE", [handle], [before])
    body.op("ADD", [before, x], [total])
    body.op("ASSIGN_VARIABLE", [handle, total], [])
    g.op("CALL_ONCE", [], [], init=init)
    operands = [g.constant([True]), handle_in(g), g.input("x", shape=[1, 2])]
    g.op("IF", operands, [g.output("total", shape=[1, 2])], then_graph=body, else_graph=body)
    return model.build()


def hooked_sum():
    """`total = state + Hook(x)`, for `feedback=FED` and `stateless_hook`."""
    model = mb.ModelBuilder()
    g = model.main
    x, state = g.input("x", shape=[1, 2]), g.input("state", shape=[1, 2])
    twice, total = g.tensor(shape=[1, 2]), g.output("total", shape=[1, 2])
    g.custom("Hook", [x], [twice])
    g.op("ADD", [state, twice], [total])
    g.op("ABS", [total], [g.output("next_state", shape=[1, 2])])
    return model.build()


def stateless_hook(hook):
    options = hook_options(hook)
    options["custom_ops"]["Hook"].keeps_state = False
    return options


class Idle(tfl.Delegate):
    """It takes no node, but applying it still builds a new native interpreter."""

    def claims(self, node):
        return False


FED = {"next_state": "state"}


class Stateful(NamedTuple):
    """A model, as bytes or as a path among the real ones, and the feedback that it needs."""

    source: bytes | str
    feedback: dict | None = None

    def model(self):
        if isinstance(self.source, bytes):
            return tfl.Model(self.source)
        if not (SHARED / self.source).exists():
            pytest.skip("no real models: set TFLITE_CY_TEST_DATA")
        return tfl.Model(SHARED / self.source)

    def interpreter(self, **options):
        return tfl.Interpreter(self.model(), feedback=self.feedback, **options)

    def pool(self, workers=2, **options):
        return tfl.Pool(self.model(), workers, streams=True, feedback=self.feedback, **options)

    def signal(self, steps, seed=0):
        x = self.interpreter().inputs[0]
        values = noise(steps, *x.shape, dtype=x.dtype, seed=seed)
        # A wake-word model says 0 to whatever is not much like speech.
        return np.abs(values) if x.dtype.kind == "f" else np.sort(values, axis=-1)[..., ::-1].copy()


TOYS = {
    "resource": Stateful(toy.accumulator()),
    "variable tensor": Stateful(toy.variable_tensor()),
    "feedback": Stateful(toy.explicit_state(), FED),
    "swapped feedback": Stateful(toy.explicit_state((1, 20_000)), FED),
    "growing": Stateful(history()),
    "in a branch": Stateful(summing_in_a_branch()),
}
STATEFUL = {
    **TOYS,
    "vad": Stateful("models/vad.tflite"),
    "lstm": Stateful("models/mnist_lstm_float.tflite"),
    "lstm int8": Stateful("speed/mnist_lstm_int8.tflite"),
    "dtln 1": Stateful("models/dtln_model_1.tflite", {1: 1}),
    "dtln 2": Stateful("speed/dtln_model_2.tflite", {1: 1}),
}


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def results_of(runner, signal):
    """As lists, so that they compare exactly whatever their shapes."""
    return [runner.run(x).tolist() for x in signal]
