"""Ctrl-C at seeded random moments of `compat`'s calls leaves the interpreter usable."""

import pytest
from support.processes import LONG, run_script

PRELUDE = """
import random, signal, sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from support import model_builder as mb, toy_models as toy
from tflite_cy import compat

def interrupt(*_):
    raise KeyboardInterrupt

def start_timer():
    signal.setitimer(signal.ITIMER_REAL, 10 ** chance.uniform(-5.5, -2.7))

def press_again(dropped):
    # Python drops an interrupt that lands in the callback which ends an import.
    if "_get_module_lock" in repr(dropped.object) + str(dropped.err_msg):
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    else:
        sys.__unraisablehook__(dropped)

sys.unraisablehook = press_again
signal.signal(signal.SIGALRM, interrupt)
chance = random.Random(0)
"""

CALLS = """
def frames(net, size):
    x = np.full((size, 4), size, np.float32)
    net.resize_tensor_input(0, x.shape)
    net.allocate_tensors()
    net.set_tensor(0, x[::-1])
    net.invoke()
    hidden = x @ toy.DENSE_WEIGHTS.T + toy.DENSE_BIAS
    assert np.array_equal(net.tensor(4)(), np.maximum(hidden, 0))
    assert np.array_equal(net.get_tensor(3), hidden)

def signatures(net, size):
    x = np.full(size, size, np.float32)
    assert np.array_equal(net.get_signature_runner("scale")(x=x)["y"], 3 * x)
    assert np.array_equal(net.get_signature_runner("combine")(x=x, a=x)["sum"], 2 * x)

def strings(net, size):
    net.resize_tensor_input(0, [size])
    net.set_tensor(0, [str(size)] * size)
    net.allocate_tensors()
    net.set_tensor(1, np.array([0, size - 1], np.int32))
    net.invoke()
    assert net.get_tensor(2).tolist() == [b"%d" % size] * 2

def details(net, size):
    assert net._get_ops_details()[1]["op_name"] == "RELU"
    assert len(net.get_tensor_details()) == 5

work = globals()[sys.argv[1]]
model = {signatures: toy.two_signatures, strings: toy.string_gather}.get(work, toy.dense)()
new = lambda: compat.Interpreter(None, model, experimental_preserve_all_tensors=work is frames)
other, interrupts = ThreadPoolExecutor(1), 0
work(new(), 2)
while interrupts < int(sys.argv[2]):
    net = new()
    for _ in range(3):
        try:
            start_timer()
            while True:
                work(net, chance.randint(1, 40))
        except KeyboardInterrupt:
            interrupts += 1
        # Another thread would wait for ever for a lock that was left taken.
        other.submit(work, net, chance.randint(1, 40)).result()
        work(net, 3)
"""

# Tensor 1's memory is reused, so reading it repeats the invoke, and the next invoke rebuilds.
REPEAT = """
model, shape = mb.ModelBuilder(), [1, 1024, 4]
g = model.main
chain = [g.input(shape=shape), *(g.tensor(shape=shape) for _ in range(7)), g.output(shape=shape)]
for step in range(8):
    op, operand = ("REVERSE_V2", [1]) if step % 2 else ("MUL", [2.0] * 4)
    g.op(op, [chain[step], g.constant(operand)], [chain[step + 1]])
data, x = model.build(), np.ones(shape, np.float32)
for _ in range(int(sys.argv[1])):
    net = compat.Interpreter(model_content=data)
    net.allocate_tensors()
    net.set_tensor(0, x)
    net.invoke()
    try:
        start_timer()
        while True:
            net.get_tensor(1)
    except KeyboardInterrupt:
        pass
    assert (net.get_tensor(8) == 16).all() and (net.get_tensor(1) == 2).all()
    try:
        start_timer()
        while True:
            net.invoke()
    except KeyboardInterrupt:
        pass
    net.invoke()
    assert (net.get_tensor(8) == 16).all() and (net.get_tensor(1) == 2).all()
"""
COUNT = 10_000 if LONG else 400


@pytest.mark.parametrize("work", ["frames", "signatures", "strings", "details"])
def test_random_interrupts(work):
    run_script(PRELUDE + CALLS, work, COUNT)


def test_an_interrupted_read_leaves_no_wrong_output():
    run_script(PRELUDE + REPEAT, COUNT)
