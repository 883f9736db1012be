"""Compares a run under the optimizer with one without it."""

from contextlib import suppress

import numpy as np

import tflite_cy as tfl
from tflite_cy._optimize.nodes.host import KernelHost
from tflite_cy._runtime.plan import Runner
from tflite_cy._system import cpu


def optimized_steps(session):
    return session.native.plan.run_by(Runner.OPTIMIZER)


def kernels_have_run(net):
    """Whether the optimizer took nodes, and its kernels have computed every one of them."""
    hosts = [held for held in net._session.native.held if isinstance(held, KernelHost)]
    # The optimizer's comes after the one for MediaPipe's ops.
    return bool(optimized_steps(net._session)) and hosts[-1].all_have_run


def readable_tensors(net):
    """The index and the shape of each tensor that a `compat` interpreter lets one read."""
    found = set()
    for details in net.get_tensor_details():
        with suppress(ValueError):
            found.add((details["index"], net.get_tensor(details["index"]).shape))
    return found


def outputs_of(result):
    return [result] if isinstance(result, np.ndarray) else list(result)


def assert_same_results(ours, theirs, is_detection=False):
    """Integers exactly, and floats to 1e-5 of the range, with NaN and infinity in their places."""
    ours, theirs = outputs_of(ours), outputs_of(theirs)
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine.dtype, mine.shape) == (other.dtype, other.shape)
        if mine.dtype.kind in "fc" and not is_detection:
            finite = np.abs(other[np.isfinite(other)])
            np.testing.assert_allclose(
                mine, other, rtol=0, atol=1e-5 * float(finite.max(initial=0))
            )
        else:
            np.testing.assert_array_equal(mine, other)


def assert_within_model_bound(ours, theirs, model, feed):
    """A float model's outputs are within 1e-4 of their ranges.

    With AVX-512, XNNPACK sums narrow pointwise layers in another order, and a few models magnify
    that. They may then differ as the builtin kernels do.
    """
    for at, (got, wanted) in enumerate(zip(outputs_of(ours), outputs_of(theirs), strict=True)):
        allowed = 1e-4 * np.abs(wanted).max()
        if "AVX-512" in cpu.features() and np.abs(got - wanted).max() > allowed:
            builtin = outputs_of(tfl.Interpreter(model, xnnpack=False).run(*feed))[at]
            allowed = 10 * np.abs(builtin - wanted).max()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed)
