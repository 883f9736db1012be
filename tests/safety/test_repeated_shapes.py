"""An XNNPACK partition is checked once for each set of shapes, and prepared when they change."""

import numpy as np
import pytest
from support import model_builder as mb
from support.batches import noise
from support.isolation import isolated

import tflite_cy as tfl
from tflite_cy._guard import plans
from tflite_cy._guard.sites import Guard

WIDTH = 8
WEIGHTS = noise(WIDTH, WIDTH) / WIDTH


@pytest.fixture
def guards(monkeypatch):
    made = []

    def make(*arguments):
        made.append(Guard(*arguments))
        return made[-1]

    monkeypatch.setattr(plans, "Guard", make)
    return made


def cell(graph, x, rows=-1):
    """The tensor between its two nodes lies in the memory that the partitions share."""
    product, y = graph.tensor(shape=[rows, WIDTH]), graph.tensor(shape=[rows, WIDTH])
    graph.op("FULLY_CONNECTED", [x, graph.constant(WEIGHTS), -1], [product])
    graph.op("ADD", [product, x], [y])
    return y


def expected(x):
    return x @ WEIGHTS.T + x


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def recurrence(rows=-1, grows=False):
    """Takes a count of turns and a state. RANGE makes the body dynamic."""
    model = mb.ModelBuilder()
    main, cond, body = model.main, model.subgraph(), model.subgraph()
    for graph in main, cond, body:
        graph.input("turns", "int32", []), graph.input("state", shape=[rows, WIDTH])
    cond.op("GREATER", [0, cond.constant(0)], [cond.output("", "bool", [])])
    body.op("SUB", [0, body.constant(1)], [body.output("", "int32", [])])
    body.op("RANGE", [body.constant(0), 0, body.constant(1)], [body.tensor("", "int32", [-1])])
    state = 1
    if grows:
        state = body.tensor(shape=[-1, WIDTH])
        body.op("CONCATENATION", [1, body.constant(np.ones((1, WIDTH), np.float32))], [state])
    body.outputs.append(cell(body, state, rows))
    results = [main.tensor("", "int32", []), main.output(shape=[rows, WIDTH])]
    main.op("WHILE", [0, 1], results, cond=cond, body=body)
    return model.build()


def work_of(guards, call):
    """Give how often the call prepares a partition, and how often it checks one."""
    before = guards[-1].partition_counts
    call()
    return tuple(np.subtract(guards[-1].partition_counts, before))


@pytest.mark.parametrize("rows", [1, -1])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_body_whose_shapes_stay_is_prepared_once(guards, rows, threads):
    net, x = tfl.Interpreter(recurrence(rows), num_threads=threads), noise(1, WIDTH)
    assert_close(net.run(3, x), expected(expected(expected(x))))
    assert guards[-1].partition_counts == (1, 1)
    assert_close(net.run(2, -x), expected(expected(-x)))
    assert guards[-1].partition_counts == (1, 1)


def test_shapes_that_come_back_are_prepared_but_not_checked(guards):
    net = tfl.Interpreter(recurrence())

    def run(rows):
        x = noise(rows, WIDTH)
        assert_close(net.run(2, x), expected(expected(x)))

    run(1)
    assert [work_of(guards, lambda n=n: run(n)) for n in (5, 1, 5)] == [(1, 1), (1, 0), (1, 0)]


def test_a_growing_state_is_checked_only_in_the_first_call(guards):
    net, x = tfl.Interpreter(recurrence(grows=True)), noise(1, WIDTH)
    wanted = x
    for _ in range(6):
        wanted = expected(np.vstack([wanted, np.ones(WIDTH)]))
    assert_close(net.run(6, x), wanted)
    assert work_of(guards, lambda: assert_close(net.run(6, x), wanted)) == (6, 0)


def two_partitions():
    """Each has an input of its own. GATHER, which XNNPACK does not take, parts them."""
    model = mb.ModelBuilder()
    g = model.main
    first, second = g.input(shape=[-1, WIDTH]), g.input(shape=[-1, WIDTH])
    g.outputs.append(cell(g, first))
    row, joined = g.tensor(shape=[1, WIDTH]), g.tensor(shape=[-1, WIDTH])
    g.op("GATHER", [g.outputs[0], g.constant([0])], [row])
    g.op("ADD", [second, row], [joined])
    g.outputs.append(cell(g, joined))
    return model.build()


def check_both(net, first_rows, second_rows):
    first, second = noise(first_rows, WIDTH), noise(second_rows, WIDTH)
    found = net.run(first, second)
    assert_close(found[0], expected(first))
    assert_close(found[1], expected(second + expected(first)[0]))


@isolated
def test_a_partition_that_is_passed_over_follows_the_memory_that_another_moves():
    net = tfl.Interpreter(two_partitions())
    assert {step.partition for step in net.execution_plan} == {0, 1, None}
    for rows in (2, 2), (2, 5000), (2, 50000), (60000, 2), (2, 2):
        check_both(net, *rows)


def test_shapes_that_share_a_slot_are_told_apart():
    net = tfl.Interpreter(two_partitions())
    for rows in 3, 3 + 509, 3, 3 + 2 * 509:
        check_both(net, rows, rows)


def test_a_refusal_is_repeated_and_has_every_partition_prepared_anew(guards):
    net = tfl.Interpreter(two_partitions(), xnnpack=True)
    check_both(net, 2, 2)
    assert work_of(guards, lambda: check_both(net, 2, 3)) == (1, 1)
    for _ in range(2):
        before, _ = guards[-1].partition_counts
        with pytest.raises(tfl.ShapeError, match=r"\(ADD\) cannot take \(3, 5\)"):
            net.resize_input(1, (3, 5))
        check_both(net, 2, 3)
        assert guards[-1].partition_counts[0] == before + 3
