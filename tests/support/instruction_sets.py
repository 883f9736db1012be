"""Runs the optimizer's kernels as another CPU would."""

from contextlib import contextmanager

from tflite_cy._optimize.nodes import host


@contextmanager
def using_loops(name=None, lanes=0):
    """New interpreters use these loops, and choose nodes as for vectors of that width."""
    best = host.instruction_sets()[-1]
    host.use_instruction_set(name or best, lanes)
    try:
        yield
    finally:
        host.use_instruction_set(best)
