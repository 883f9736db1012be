"""A defective model gives the result or the error of `optimize=False`, and never a new crash."""

import collections
import os
import traceback

import numpy as np
import pytest
from support.case_maker import Maker
from support.comparing import outputs_of
from support.engine_defects import damaged_graph
from support.engine_graphs import random_graph
from support.engine_runs import (
    assert_agree,
    engine_has_run,
    needs_engine,
    taking_everything,
    xnnpack_has_failed,
)
from support.isolation import describe, fork, isolated
from support.processes import LONG

import tflite_cy as tfl

pytestmark = needs_engine
GROUP = 150
REFUSED, RAN_WITHOUT_ENGINE, RAN_ON_ENGINE = 10, 11, 12


def attempt(model, level):
    """Give the interpreter and its results, or None and the type of the error."""
    m = Maker(0)
    try:
        net = tfl.Interpreter(model, optimize=level)
        return net, net.run(*[m.values(x.dtype, x.shape) for x in net.inputs])
    except tfl.TFLiteError as error:
        return None, type(error)


def compare(model, note_survival):
    plain, expected = attempt(model, False)
    note_survival()
    net, got = attempt(model, "exact")
    if plain is None or net is None:
        assert got is expected, (got, expected)
        return REFUSED
    # A builtin kernel that is told to give int32 may take the bits of floats for integers.
    is_of_bits = any(values.dtype == np.int32 for values in outputs_of(expected))
    if not engine_has_run(net) or xnnpack_has_failed(plain) or is_of_bits:
        # Such a graph may read a tensor that nothing has written.
        return RAN_WITHOUT_ENGINE
    # A dynamic layer makes no sense of an infinite input, and each kernel in its own way.
    if all(np.isfinite(values).all() for values in outputs_of(expected)):
        assert_agree(got, expected, 0.1)
    return RAN_ON_ENGINE


def outcome_in_child(model):
    """Give the exit status, or None if the runtime crashes on this model with no help."""
    reader, writer = os.pipe()
    if not (pid := fork()):
        errors = os.dup(2)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        try:
            os._exit(compare(model, lambda: (os.write(writer, b"."), os.dup2(errors, 2))))
        except BaseException:
            os.write(errors, traceback.format_exc().encode())
            os._exit(1)
    os.close(writer)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with open(reader, "rb") as pipe:
        return status if pipe.read() or status > 0 else None


def writes_a_constant(graph):
    """An older runtime crashes on that only now and then, so its survival shows nothing."""
    return any(graph.tensors[at][2] for node in graph.operators for at in node[2] if at >= 0)


@pytest.mark.parametrize("group", range(30 if LONG else 2))
@isolated
def test_seeded_defects(group):
    outcomes = collections.Counter()
    with taking_everything():
        # The children inherit what these learn of the runtime's rounding.
        for seed in range(20):
            tfl.Interpreter(random_graph(seed).build())
        for seed in range(group * GROUP, (group + 1) * GROUP):
            network, defects = damaged_graph(seed)
            if writes_a_constant(network.graph):
                continue
            status = outcome_in_child(network.model.build())
            assert status is None or status >= REFUSED, (seed, defects, describe(status))
            outcomes[status] += 1
    assert min(outcomes[REFUSED], outcomes[RAN_ON_ENGINE]) > GROUP // 5, outcomes
    assert outcomes[None] < GROUP // 30, outcomes
