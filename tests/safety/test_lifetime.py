"""Handles go stale, views stay safe, and memory is freed with its last user."""

import gc
import threading
import weakref

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy as tfl

X = np.array([[1, 2, 3, 4]], np.float32)
Y = np.maximum(X @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0)
PROPERTIES = "name index shape shape_signature ndim size dtype nbytes readonly quantization data"
USES = {name: lambda tensor, name=name: getattr(tensor, name) for name in PROPERTIES.split()} | {
    "view": lambda tensor: tensor.view("float32"),
    "write": lambda tensor: tensor.write(X),
    "quantize": lambda tensor: tensor.quantize(X),
    "read": lambda tensor: tensor.read(),
    "dequantize": lambda tensor: tensor.dequantize(),
    "item": lambda tensor: tensor.item(),
    "tobytes": lambda tensor: tensor.tobytes(),
    "readinto": lambda tensor: tensor.readinto(bytearray(99)),
    "top_k": lambda tensor: tensor.top_k(1),
    "with": lambda tensor: tensor.__enter__(),
    "memoryview": memoryview,
    "asarray": np.asarray,
    "array": np.array,
    "dlpack": np.from_dlpack,
    "copy": tfl.Tensor,
    "input": lambda tensor: tfl.Interpreter(toy.dense()).run(tensor),
}


class ClaimsNothing(tfl.Delegate):
    def claims(self, node):
        return False


REPLANS = {
    "resize_input": lambda net: net.resize_input(0, [3, 4]),
    "resize_inputs": lambda net: net.resize_inputs({"x": [3, 4]}),
    "run": lambda net: net.run(X.repeat(3, axis=0)),
    "num_threads": lambda net: setattr(net, "num_threads", 2),
    "apply_delegate": lambda net: net.apply_delegate(ClaimsNothing()),
}
ENDINGS = REPLANS | {"close": lambda net: net.close()}


def churn():
    """Reuse freed memory, so that a dangling view shows."""
    gc.collect(0)
    return [tfl.Interpreter(toy.dense()).run(-X) for _ in range(3)]


def convolutions(after_dynamic_op, count=40):
    """`y = x + count`. Each 3x3 convolution adds temporary tensors when it is prepared."""
    model = mb.ModelBuilder()
    g, shape = model.main, [1, 4, 4, 1]
    value = g.input("x", shape=shape)
    if after_dynamic_op:
        g.op("WHERE", [value], [g.tensor("found", "int64", [-1, 4])])
    kernel = np.zeros((1, 3, 3, 1), np.float32)
    kernel[0, 1, 1] = 1
    for _ in range(count):
        operands = [value, g.constant(kernel), g.constant([1.0])]
        value = g.tensor(shape=shape)
        g.op("CONV_2D", operands, [value])
    g.outputs.append(value)
    return model.build()


@pytest.mark.parametrize("during_invoke", [False, True])
def test_a_handle_stays_right_when_the_runtime_adds_tensors(during_invoke):
    net = tfl.Interpreter(convolutions(during_invoke), xnnpack=False)
    x, y, kernel = net.inputs[0], net.outputs[0], net.tensor(2)
    values = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
    for _ in range(2):
        x.write(values)
        net.invoke()
        np.testing.assert_array_equal(x.read(), values)
        np.testing.assert_array_equal(y.read(), values + 40)
        assert kernel.read().sum() == 1
    assert (net.generation, net.is_static) == (0, not during_invoke)


def test_the_list_of_uses_covers_every_member():
    public = {name for name in dir(tfl.Tensor) if not name.startswith("_")}
    assert public - set(USES) == {"close", "is_valid", "frombytes", "zeros"}


@pytest.mark.parametrize("call", ENDINGS)
def test_a_stale_handle_raises_on_every_use_and_names_the_call(call):
    net = tfl.Interpreter(toy.dense())
    handles, before = [net.inputs[0], net.outputs[0], net.tensor("weights")], net.generation
    ENDINGS[call](net)
    assert net.generation == before + 1
    for handle in handles:
        assert not handle.is_valid
        for use in USES.values():
            with pytest.raises(tfl.StaleTensorError, match=call):
                use(handle)


def test_a_stale_handle_names_the_first_call_and_never_revives():
    net = tfl.Interpreter(toy.dense())
    handle = net.inputs[0]
    net.resize_input(0, [3, 4])
    net.run(X)
    with pytest.raises(tfl.StaleTensorError, match="resize_input"):
        handle.read()
    assert net.inputs[0].read().tolist() == X.tolist()


@pytest.mark.parametrize("kind", ["interpreter", "standalone", "bare"])
def test_a_closed_handle_raises_on_every_use(kind):
    net = tfl.Interpreter(toy.dense())
    if kind == "bare":
        handle = tfl.Tensor.__new__(tfl.Tensor)
    else:
        with net.inputs[0] if kind == "interpreter" else tfl.Tensor(X) as handle:
            assert handle.is_valid
    assert not handle.is_valid
    for use in USES.values():
        with pytest.raises(tfl.ClosedError):
            use(handle)
    handle.close()
    np.testing.assert_array_equal(net.run(X), Y)
    assert net.inputs[0].is_valid


def test_calls_that_plan_nothing_keep_the_generation():
    net = tfl.Interpreter(toy.dense())
    handle = net.outputs[0]
    net.allocate_tensors()
    net.allocate_tensors()
    net.invoke()
    net.resize_input(0, [1, 4])
    net.num_threads = 1
    net.bind_input(0, tfl.Tensor(X))
    net.reset()
    net.run(X)
    assert (net.generation, handle.read().tolist()) == (0, Y.tolist())


@pytest.mark.parametrize("call", REPLANS)
@pytest.mark.parametrize("name", ["x", "y"])
def test_a_live_view_refuses_a_replan_and_nothing_changes(call, name):
    net = tfl.Interpreter(toy.dense())
    net.run(X)
    view = np.asarray(net.tensor(name))[0, 1:]
    with pytest.raises(tfl.TensorInUseError, match=f"'{name}'"):
        REPLANS[call](net)
    assert (net.generation, net.num_threads) == (0, 1)
    assert (net.inputs[0].read().tolist(), net.outputs[0].read().tolist()) == (
        X.tolist(),
        Y.tolist(),
    )
    del view
    REPLANS[call](net)
    assert net.generation == 1


def test_every_view_is_counted_even_after_its_handle_closes():
    net = tfl.Interpreter(toy.dense())
    with net.inputs[0] as handle:
        views = [memoryview(handle), memoryview(handle), memoryview(net.inputs[0])]
    for view in views:
        with pytest.raises(tfl.TensorInUseError):
            net.resize_input(0, [3, 4])
        view.release()
    assert net.resize_input(0, [3, 4])


def test_a_constant_view_blocks_nothing_and_outlives_everything():
    net = tfl.Interpreter(toy.dense())
    weights = np.asarray(net.tensor("weights"))
    for call in ENDINGS.values():
        call(net)
    del net
    churn()
    np.testing.assert_array_equal(weights, toy.DENSE_WEIGHTS)


@pytest.mark.parametrize("xnnpack", [True, False])
def test_views_survive_invoke_in_a_static_graph(xnnpack):
    net = tfl.Interpreter(toy.dense(), xnnpack=xnnpack)
    x, y = np.asarray(net.inputs[0]), memoryview(net.outputs[0])
    assert net.is_static
    for step in range(5):
        x[...] = X * step
        net.invoke()
        assert y.tolist() == np.maximum(x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS, 0).tolist()


@pytest.mark.parametrize("closes", [True, False])
def test_a_view_outlives_close_and_del(closes):
    size = 1 << 20  # Large enough to be unmapped when freed.
    net = tfl.Interpreter(toy.add(shape=[size]))
    net.run(np.ones(size, np.float32), np.ones(size, np.float32))
    a, total = np.asarray(net.inputs[0]), memoryview(net.outputs[0])
    if closes:
        net.close()
    del net
    churn()
    a += 1
    assert total.shape == (size,)
    assert (a == 2).all() and (np.asarray(total) == 2).all()


def test_a_closed_interpreter_refuses_every_call():
    with tfl.Interpreter(toy.two_signatures()) as net:
        signature, inputs, ones = net.signature("scale"), net.inputs, np.ones(1, np.float32)
    net.close()
    net.cancel()
    for call in [
        net.invoke,
        net.allocate_tensors,
        net.reset,
        net.__enter__,
        signature.invoke,
        lambda: signature.run(ones),
        lambda: net.run(ones, ones),
        lambda: net.predict(ones, ones),
        lambda: inputs[0],
        lambda: net.tensor(0),
        lambda: net.signature("scale"),
        lambda: net.resize_input(0, [2]),
        lambda: net.bind_input(0, tfl.Tensor(ones)),
        lambda: net.is_static,
        lambda: net.execution_plan,
        lambda: setattr(net, "num_threads", 2),
    ]:
        with pytest.raises(tfl.ClosedError, match="closed"):
            call()


def where_case(real_model=None):
    net = tfl.Interpreter(real_model("where") if real_model else toy.where(5000))
    x = net.inputs[0]
    few = np.zeros(x.shape, x.dtype)
    few.flat[0] = 1
    return net, [([mask], np.argwhere(mask)) for mask in (few, np.ones_like(few), few * False)]


def reshape_case():
    x = np.arange(6, dtype=np.float32)
    rounds = [([x, shape], x.reshape(shape)) for shape in ([2, 3], [6, 1], [3, 2])]
    return tfl.Interpreter(toy.runtime_reshape()), rounds


def check_dynamic_graph(net, rounds):
    assert not net.is_static
    output = net.outputs[0]
    for use in (memoryview, np.asarray, tfl.Tensor.read, tfl.Tensor.tobytes):
        with pytest.raises(tfl.AllocationError, match=r"no data yet.*invoke\(\)"):
            use(output)
    for arguments, expected in rounds:
        np.testing.assert_array_equal(net.run(*arguments), expected)
        for tensor, values in [(output, expected), (net.inputs[0], arguments[0])]:
            view = np.asarray(tensor)
            for call in (net.invoke, lambda: net.run(*rounds[0][0])):
                with pytest.raises(tfl.TensorInUseError, match="dynamic graph"):
                    call()
            np.testing.assert_array_equal(view, values)
            del view
    assert net.generation == 0


@pytest.mark.parametrize("case", [where_case, reshape_case])
def test_a_dynamic_graph_never_exposes_moved_memory(case):
    check_dynamic_graph(*case())


def test_the_real_where_model_never_exposes_moved_memory(real_model):
    check_dynamic_graph(*where_case(real_model))


def test_an_output_after_a_dynamic_op_has_no_data_again_after_a_resize():
    net = tfl.Interpreter(convolutions(True, count=2), xnnpack=False)
    net.invoke()
    net.resize_input(0, [1, 300, 300, 1])
    with pytest.raises(tfl.AllocationError, match="no data yet"):
        net.outputs[0].read()
    net.invoke()
    np.testing.assert_array_equal(net.outputs[0].read(), np.full((1, 300, 300, 1), 2))


def test_a_failed_invoke_leaves_a_dynamic_output_without_data():
    net, [(arguments, expected), *_] = reshape_case()
    net.run(*arguments)
    with pytest.raises(tfl.InvokeError, match="RESHAPE"):
        net.run(arguments[0], [4, 4])
    with pytest.raises(tfl.AllocationError, match="no data"):
        net.outputs[0].read()
    np.testing.assert_array_equal(net.run(*arguments), expected)


class Hook(tfl.CustomOp):
    """Doubles its input in a static graph, after calling `action`."""

    def output_shapes(self, node, shape):
        return [shape]

    def run(self, node, x):
        self.action()
        return 2 * x


def hooked():
    hook = Hook()
    return tfl.Interpreter(toy.custom_op(shape=X.shape), custom_ops={"Sinh": hook}), hook


def test_close_succeeds_from_a_callback_and_the_call_finishes():
    net, hook = hooked()
    hook.action = net.close
    np.testing.assert_array_equal(net.run(X), 2 * X)
    with pytest.raises(tfl.ClosedError):
        net.invoke()


def test_any_other_reentry_raises():
    net, hook = hooked()
    handle, refused = net.inputs[0], []
    calls = [net.invoke, net.reset, handle.read, lambda: net.resize_input(0, [2, 4])]

    def reenter():
        for call in calls:
            with pytest.raises(tfl.InvokeError, match="inside one of its own calls"):
                call()
            refused.append(call)

    hook.action = reenter
    np.testing.assert_array_equal(net.run(X), 2 * X)
    assert refused == calls


def test_releasing_a_view_never_takes_the_lock():
    net, hook = hooked()
    view, released = memoryview(net.inputs[0]), []

    def release_elsewhere():
        thread = threading.Thread(target=view.release, daemon=True)
        thread.start()
        thread.join(30)
        released.append(not thread.is_alive())

    hook.action = release_elsewhere
    net.invoke()
    assert released == [True]
    assert net.resize_input(0, [2, 4])


def test_an_interpreter_in_a_cycle_with_its_op_is_collected():
    net, hook = hooked()
    hook.action, hook.net, hook.handle = int, net, net.inputs[0]
    net.run(X)
    alive = weakref.ref(hook)
    del net, hook
    gc.collect()
    assert alive() is None
