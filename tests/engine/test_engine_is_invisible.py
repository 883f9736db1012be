"""With the engine at work, every feature gives what it gives with `optimize=False`."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from support.comparing import readable_tensors
from support.engine_models import SHAPE, classifier, images, only_trunk, trunk
from support.engine_networks import FLOATS, Network
from support.engine_runs import (
    assert_agree,
    both,
    engine_has_run,
    needs_engine,
    sites_of,
    taken_by_engine,
)
from support.processes import TESTS, compile_shared

import tflite_cy as tfl
from tflite_cy import compat
from tflite_cy._optimize.engine import native

pytestmark = needs_engine


class Case(NamedTuple):
    kind: str
    model: bytes
    trunk: bytes
    x: np.ndarray


@pytest.fixture(scope="module", params=["uint8", FLOATS])
def case(request):
    kind = request.param
    return Case(kind, classifier(kind), only_trunk(kind), images(5, kind))


def check_pair(ours, theirs, *feed):
    assert_agree(ours.run(*feed), theirs.run(*feed))
    assert engine_has_run(ours) and not sites_of(theirs)


@pytest.fixture(scope="module")
def expected(case):
    return tfl.Interpreter(case.trunk, optimize=False).run(case.x)


def test_the_plan_and_the_profile_show_the_models_nodes(case):
    ours, theirs = both(case.model, profile=True)
    check_pair(ours, theirs, case.x[:1])
    assert sorted(s[:2] for s in ours.execution_plan) == [s[:2] for s in theirs.execution_plan]
    plan = sorted(ours.execution_plan)
    assert [s.runner == "tflite_cy" for s in plan] == [True] * (len(plan) - 3) + [False] * 3
    assert [sorted(each.nodes) for each in ours.optimizations] == [[s.node for s in plan[:-3]]]
    # A node that is fused is timed with the layer before it.
    timed = [(time.node, time.op) for time in ours.profile() if time.optimization]
    assert timed == [(s.node, s.op) for s in plan if s.op.endswith("_2D")]


def test_a_tensor_can_be_read_only_if_it_is_kept(case):
    ours, theirs = both(case.model, keep=["inner"])
    check_pair(ours, theirs, case.x)
    assert ours.is_static and theirs.is_static
    assert_agree(ours.tensor("inner").read(), theirs.tensor("inner").read())
    net = tfl.Interpreter(case.model)
    net.run(case.x)
    with pytest.raises(tfl.AllocationError, match="keep="):
        net.tensor("inner").read()


def test_bound_tensors_can_be_swapped(case, expected):
    net = tfl.Interpreter(case.trunk)
    results = [tfl.Tensor(np.zeros(SHAPE, case.x.dtype)) for _ in range(3)]
    for at, result in enumerate(results):
        net.bind_input(0, tfl.Tensor(case.x[at : at + 1]))
        net.bind_output(0, result)
        net.invoke()
    assert_agree(np.concatenate([result.read() for result in results]), expected[:3])
    assert engine_has_run(net)


def test_signatures_take_turns_with_the_engines_memory(case):
    n = Network(0, case.kind)
    for key, side in (("small", 48), ("large", 70)):
        n.expose(trunk(n, n.input((1, side, side, 16), free=[0])))
        n.model.signature(key, n.graph)
        n.graph = n.model.subgraph() if key == "small" else None
    ours, theirs = both(n.model.build())
    for key, side, batch in [
        ("small", 48, 1),
        ("large", 70, 3),
        ("small", 48, 1),
        ("large", 70, 1),
    ]:
        x = n.values(n.element, (batch, side, side, 16))
        assert_agree(ours.signature(key).run(x), theirs.signature(key).run(x))
    assert engine_has_run(ours) and len(sites_of(ours)) == 2


def test_feedback(case):
    n = Network(0, case.kind)
    x, state = n.input(SHAPE), n.input(SHAPE)
    y = trunk(n, n.binary("ADD", x, state))
    n.expose(y, following := n.like(y, state))
    n.graph.tensors[state.index][3], n.graph.tensors[following.index][3] = "state", "next"
    ours, theirs = both(n.build(), feedback={"next": "state"})
    first = ours.run(case.x[:1])
    ours.reset()
    for _ in range(3):
        check_pair(ours, theirs, case.x[:1])
    assert not np.array_equal(ours.run(case.x[:1]), first)


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"batch_size": 2}])
def test_batches(case, expected, options):
    net = tfl.Interpreter(case.trunk)
    assert_agree(net.run_batch(case.x[:, None], **options).reshape(expected.shape), expected)
    assert taken_by_engine(net)


def test_a_pool(case, expected, monkeypatch):
    made, take = [], native.take
    monkeypatch.setattr(native, "take", lambda *given: made.append(given[0]) or take(*given))
    with tfl.Pool(case.trunk, 2) as pool:
        assert_agree(np.concatenate(list(pool.map(case.x[:, None]))), expected)
        assert any(site.has_run for each in made for site in native.sites_of(each))


@pytest.mark.parametrize("copy", [tfl.Interpreter.clone, lambda n: pickle.loads(pickle.dumps(n))])
def test_a_copy_outlives_its_original(case, expected, copy):
    net = tfl.Interpreter(case.trunk, num_threads=2)
    net.run(case.x[:2])
    twin = copy(net)
    net.close()
    assert_agree(twin.run(case.x), expected)
    assert engine_has_run(twin)


@pytest.mark.default_runtime
@pytest.mark.parametrize("which", ["model", "trunk"])
@pytest.mark.parametrize("order", [("exact", False), (False, "exact")])
def test_a_weight_cache(case, tmp_path, capfd, which, order):
    model = getattr(case, which)
    wanted = tfl.Interpreter(model, optimize=False).run(case.x)
    for level in order * 2:
        net = tfl.Interpreter(model, weight_cache=tmp_path, optimize=level)
        assert_agree(net.run(case.x), wanted)
        assert engine_has_run(net) == bool(level)
    assert capfd.readouterr() == ("", "")


def test_a_cancel_stops_before_the_next_region(case):
    n = Network(0, case.kind)
    x = trunk(n, n.input(SHAPE))
    n.read.add(x.index)
    n.graph.custom("Hook", [x.index], [(hooked := n.result(n.element, SHAPE, x.affine)).index])
    trunk(n, hooked)
    actions = [lambda: ours.cancel()]
    hook = {"Hook": lambda values: (actions and actions.pop()(), values)[1]}
    ours, theirs = both(n.build(), custom_ops=hook)
    with pytest.raises(tfl.InvokeCancelled):
        ours.run(case.x[:1])
    assert sorted(site.has_run for site in sites_of(ours)) == [False, True]
    check_pair(ours, theirs, case.x[:1])


@pytest.mark.parametrize("mode", ["", "static"])
def test_a_plugin_comes_first(case, tmp_path, mode):
    path = compile_shared(TESTS / "native" / "plugin.c", tmp_path / "libtest.so")
    ours, theirs = both(
        case.model, delegates=[tfl.load_delegate(path, {"mode": mode, "offset": 1})]
    )
    for batch in (case.x[:1], case.x):
        check_pair(ours, theirs, batch)
    assert [s.op for s in ours.execution_plan if s.runner == "libtest.so"][-1:] == ["ADD"]


def test_a_python_delegate_keeps_what_it_takes(case):
    class Difference(tfl.Delegate):
        def claims(self, node):
            return node.op == "ADD"

        def run(self, partition, a, b):
            return a - b

    ours, theirs = both(case.trunk, delegates=[Difference()])
    check_pair(ours, theirs, case.x[:1])
    assert [s.op for s in ours.execution_plan if s.runner != "tflite_cy"] == ["ADD"]


@pytest.mark.parametrize("threads", [1, 2])
def test_shapes_that_are_known_only_while_the_graph_runs(case, threads):
    n = Network(0, case.kind)
    x = n.input(SHAPE)
    trunk(n, n.node("RESHAPE", [x, n.graph.input("shape", "int32", [4])], SHAPE, x.affine))
    ours, theirs = both(n.build(), num_threads=threads)
    for shape in (SHAPE, (4, 12, 48, 16), (1, 1, 2304, 16), SHAPE):
        check_pair(ours, theirs, case.x[:1], np.array(shape, np.int32))
    assert not ours.is_static and not theirs.is_static
    for net in (ours, theirs):
        with pytest.raises(tfl.InvokeError):
            net.run(case.x[:1], np.array([1, 48, 256, 3], np.int32))
    assert_agree(*[net.run(case.x[:1], np.array(SHAPE, np.int32)) for net in (ours, theirs)])


def test_a_change_of_threads(case, expected):
    net = tfl.Interpreter(case.trunk)
    for threads in (1, 3, 2, 1):
        net.num_threads = threads
        assert_agree(net.run(case.x), expected)
        assert engine_has_run(net)


@pytest.mark.parametrize("shape", [(1, 48, 48, 3), (48, 48, 16), (1, 2**15, 2**15, 16)])
def test_a_bad_shape_is_a_clear_error_and_the_old_one_still_runs(case, expected, shape):
    net = tfl.Interpreter(case.trunk)
    net.run(case.x[:2])
    with pytest.raises(tfl.ShapeError, match=r"CONV_2D|too large|2\^31|at most|bytes of memory"):
        net.resize_input(0, shape)
    net.invoke()
    assert_agree(net.outputs[0].read(), expected[:2])
    assert engine_has_run(net)


def test_the_engine_returns_after_a_shape_that_only_the_runtime_takes(case):
    n = Network(0, case.kind)
    n.split(trunk(n, n.input(SHAPE)), 2, axis=1)
    ours, theirs = both(n.build())
    for shape, is_ours in [(SHAPE, True), ((1, 20, 48, 16), False), (SHAPE, True)]:
        (x,) = n.feed([shape])
        for net in (ours, theirs):
            net.resize_input(0, shape)
        assert_agree(ours.run(x), theirs.run(x))
        assert engine_has_run(ours) == is_ours


def test_compat_shows_the_official_plan_and_tensors(case, monkeypatch):
    def load():
        net = compat.Interpreter(model_content=case.model)
        net.allocate_tensors()
        net.set_tensor(0, case.x[:1])
        net.invoke()
        return net, [site.has_run for site in native.sites_of(net._Interpreter__session.native)]

    ours, runs = load()
    monkeypatch.setenv("TFLITE_CY_OPTIMIZE", "off")
    plain, none = load()
    assert (runs, none) == ([True], [])
    index = plain.get_output_details()[0]["index"]
    assert_agree(ours.get_tensor(index), plain.get_tensor(index))
    assert repr(ours._get_ops_details()) == repr(plain._get_ops_details())
    assert readable_tensors(ours) == readable_tensors(plain)
