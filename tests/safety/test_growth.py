"""The work of planning grows no faster than the model. Lines are counted, so nothing is timed."""

import sys

import pytest
from support import toy_models as toy

import tflite_cy as tfl


def lines_run_by(call):
    count, previous = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return count


def opening(count):
    data = toy.many_pads(count)
    return lambda: tfl.Interpreter(data).allocate_tensors()


def saving(count):
    data = toy.many_variables(count)
    return lambda: tfl.Interpreter(data, xnnpack=False).get_state()


@pytest.mark.parametrize("case", [opening, saving])
def test_ten_times_the_nodes_take_ten_times_the_work(case):
    case(2)()
    assert lines_run_by(case(300)) < 11 * lines_run_by(case(30))
