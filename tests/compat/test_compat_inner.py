"""After an invoke, an inner tensor gives its true values or an error, and never another's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import model_builder as mb
from support import toy_models as toy

import tflite_cy
from tflite_cy import compat

X = np.arange(64, dtype=np.float32).reshape(1, 64)
SHAPE, STEPS = [-1, 64], 6
REFUSAL = "Tensor data is null.*preserve_all_tensors"


@pytest.fixture(params=["AUTO", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"])
def ready(request):
    def create(model, **options):
        resolver = compat.OpResolverType[request.param]
        net = compat.Interpreter(None, model, experimental_op_resolver_type=resolver, **options)
        net.allocate_tensors()
        return net

    return create


def add_chain(g, start=None, shape=SHAPE):
    """Tensor `n` is ``x + n``, up to the output `STEPS`. `start` may make tensor 1 another way."""
    g.input("x", shape=shape)
    for _ in range(STEPS - 1):
        g.tensor(shape=shape)
    g.output("y", shape=shape)
    if start:
        start(g)
    for step in range(bool(start), STEPS):
        g.op("ADD", [step, g.constant([1.0])], [step + 1])
    return g


def chain(start=None, shape=SHAPE):
    model = mb.ModelBuilder()
    model.signature("main", add_chain(model.main, start, shape))
    return model.build()


def running_total(g):
    init, shape = g.model.subgraph("init"), [1, 64]
    handles = [graph.tensor("", "resource") for graph in (g, init)]
    g.op("CALL_ONCE", [], [], init=init)
    for graph, handle in zip((g, init), handles, strict=True):
        graph.op("VAR_HANDLE", [], [handle], shared_name="total")
    init.op("ASSIGN_VARIABLE", [handles[1], init.constant(0 * X)], [])
    g.op("READ_VARIABLE", handles[:1], [before := g.tensor(shape=shape)])
    g.op("ADD", [before, 0], [1])
    g.op("ASSIGN_VARIABLE", [handles[0], 1], [])


def run(net, x):
    net.set_tensor(0, x)
    net.invoke()


def native_of(net):
    return net._Interpreter__session.native


@pytest.mark.parametrize("read", [lambda net, at: net.get_tensor(at), lambda n, at: n.tensor(at)()])
def test_every_tensor_through_resizes(ready, read):
    net = ready(chain())
    for x in (X, -X, X.repeat(300, 0), 2 * X):
        net.resize_tensor_input(0, x.shape)
        net.allocate_tensors()
        run(net, x)
        for index in range(STEPS + 1):
            assert_array_equal(read(net, index), x + index)
    assert [details["index"] for details in net.get_output_details()] == [STEPS]


def test_only_a_program_that_reads_one_rebuilds_and_only_once(ready):
    net = ready(chain())
    natives = [native_of(net)]
    for step in range(8):
        run(net, X * step)
        if step >= 3:
            assert_array_equal(net.get_tensor(2), X * step + 2)
        natives.append(native_of(net))
    assert [native is natives[0] for native in natives] == [True] * 5 + [False] * 4
    assert natives[-1] is natives[5]


@pytest.mark.parametrize(
    "overwrite", [lambda net: net.set_tensor(0, 0 * X), lambda net: net.tensor(0)().fill(0)]
)
def test_inputs_that_changed_since_the_invoke(ready, overwrite):
    net = ready(chain())
    for x in (X, 2 * X, 3 * X):
        run(net, x)
        overwrite(net)
        assert_array_equal(net.get_tensor(2), x + 2)
        assert not net.get_tensor(0).any()

    late = ready(chain())
    run(late, X), run(late, 2 * X), overwrite(late)
    with pytest.raises(ValueError, match=REFUSAL):
        late.get_tensor(2)
    run(late, 3 * X), overwrite(late)
    assert_array_equal(late.get_tensor(2), 3 * X + 2)


def test_views_stay_valid(ready):
    net = ready(chain())
    call, one = net.get_signature_runner(), net.tensor(STEPS + 1)()
    call(x=X)
    x, y, inner = net.tensor(0)(), net.tensor(STEPS)(), net.tensor(2)()
    call(x=2 * X)
    x[...] = 0
    assert_array_equal(net.get_tensor(3), 2 * X + 3)
    assert_array_equal(y, 2 * X + STEPS)
    assert_array_equal(inner, X + 2)
    del x, y
    run(net, X)
    assert one.tolist() == [1]


@pytest.mark.default_runtime
@pytest.mark.parametrize("unread", [0, 2])
def test_state_advances_once_for_each_invoke(ready, unread):
    net = ready(chain(running_total, [1, 64]))
    for count in range(1, 7):
        run(net, X)
        if count == unread + 1 > 1:
            with pytest.raises(ValueError, match=REFUSAL):
                net.get_tensor(3)
        elif count > unread:
            for index in (3,) if unread else range(1, STEPS):
                assert_array_equal(net.get_tensor(index), count * X + index - 1)
        assert_array_equal(net.get_tensor(STEPS), count * X + STEPS - 1)


def test_a_variable_that_the_program_set_is_not_forgotten(ready):
    def add_variable(g):
        g.op("ADD", [0, g.tensor(shape=[1, 64], variable=True)], [1])

    net = ready(chain(add_variable, [1, 64]))
    net.set_tensor(STEPS + 1, X)
    run(net, X)
    with pytest.raises(ValueError, match=REFUSAL):
        net.get_tensor(3)
    run(net, X)
    assert_array_equal(net.get_tensor(3), 2 * X + 2)


def test_random_values_are_not_drawn_again(ready):
    model = chain(lambda g: g.op("RANDOM_UNIFORM", [g.constant([1, 64])], [1]), [1, 64])
    net = ready(model)
    for _ in range(2):
        run(net, X)
        with pytest.raises(ValueError, match=r"random ops.*preserve_all"):
            net.get_tensor(3)


def test_a_delegate_does_not_run_again(ready):
    class Counting(tflite_cy.Delegate):
        calls = 0

        def claims(self, node):
            return node.index == 0

        def run(self, partition, x):
            self.calls += 1
            return x + 1

    delegate = Counting()
    net = ready(chain(lambda g: g.custom("Step", [0], [1])), experimental_delegates=[delegate])
    run(net, X)
    with pytest.raises(ValueError, match=REFUSAL):
        net.get_tensor(3)
    assert delegate.calls == 1


def test_each_signature_keeps_its_results(ready):
    model = mb.ModelBuilder()
    for key, g in (("first", model.main), ("second", model.subgraph("second"))):
        model.signature(key, add_chain(g))
    net = ready(model.build())
    first, second = map(net.get_signature_runner, ("first", "second"))
    for x in (X, X.repeat(9, 0), -X):
        second(x=2 * x), first(x=x)
        for index in range(STEPS + 1):
            assert_array_equal(net.get_tensor(index), x + index)
            assert_array_equal(net.get_tensor(index, 1), 2 * x + index)


def test_inputs_are_saved_where_the_tensor_cannot_be_kept(ready):
    model = mb.ModelBuilder()
    for key, g in (("first", model.main), ("second", model.subgraph("second"))):
        model.signature(key, add_chain(g))
    net = ready(model.build())
    net.get_signature_runner("second")(x=X)
    run(net, X), run(net, X), net.set_tensor(0, 0 * X)
    with pytest.raises(ValueError, match=REFUSAL):
        net.get_tensor(2)
    run(net, 2 * X), net.set_tensor(0, 0 * X)
    assert_array_equal(net.get_tensor(2), 2 * X + 2)


@pytest.mark.default_runtime
def test_the_body_of_a_composite(ready):
    model = mb.ModelBuilder()
    body = add_chain(model.subgraph("body"))
    add_chain(
        model.main, lambda g: g.op("STABLEHLO_COMPOSITE", [0], [1], name="a.b", decomposition=body)
    )
    net = ready(model.build())
    for x in (X, -X):
        run(net, x)
        for index in range(STEPS + 1):
            assert_array_equal(net.get_tensor(index, 1), x + index)
        assert_array_equal(net.get_tensor(2), x + STEPS + 1)


def test_weights_that_xnnpack_unpacks_and_a_result_that_no_node_reads(ready):
    model = mb.ModelBuilder()
    g = model.main
    x, weights, unread = g.input(shape=[1, 64]), g.tensor(shape=[1, 64]), g.tensor(shape=[1, 64])
    g.op("DEQUANTIZE", [g.constant(X, "float16")], [weights], version=3)
    g.op("NEG", [x], [unread])
    g.op("ADD", [x, weights], [g.output(shape=[1, 64])])
    net = ready(model.build())
    for value in (2 * X, 3 * X):
        run(net, value)
        assert_array_equal(net.get_tensor(unread), -value)
        assert_array_equal(net.get_tensor(weights), X)


def test_no_values_are_left_over_from_an_earlier_plan_or_a_failed_invoke(ready):
    def gather(g):
        g.op("GATHER", [0, g.input("at", "int32", [1])], [1])

    net = ready(chain(gather))
    run(net, X)
    net.set_tensor(STEPS + 1, np.array([5], np.int32))
    with pytest.raises(RuntimeError):
        net.invoke()
    for index in range(1, STEPS):
        with pytest.raises(ValueError, match="one that succeeds"):
            net.get_tensor(index)

    builtin = compat.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    net = compat.Interpreter(None, chain(), experimental_op_resolver_type=builtin)
    for rows in (9, 2):
        net.resize_tensor_input(0, [rows, 64])
        net.allocate_tensors()
        for index in range(1, STEPS):
            assert_array_equal(net.get_tensor(index), np.zeros((rows, 64)))
        run(net, X.repeat(rows, 0))


def test_the_body_of_a_loop_is_refused(ready):
    net = ready(toy.while_counter())
    net.set_tensor(1, np.int32(3))
    net.invoke()
    with pytest.raises(ValueError, match="not of WHILE or IF"):
        net.get_tensor(0, 2)
