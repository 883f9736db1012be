"""One interpreter in several threads: no caller gets another's answer, and orderly code works."""

import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from support import model_builder as mb
from support import toy_models as toy
from support.processes import LONG
from support.waiting import submit_blocked

import tflite_cy
from tflite_cy import compat

X, C, SUM, NEGATED = range(4)
SHARING = "Another thread .* threads are sharing this interpreter"


def shared_net(size=2):
    model = mb.ModelBuilder()
    g = model.main
    x, c = g.input("x", shape=[size]), g.input("c", shape=[1])
    g.op("ADD", [x, c], [g.output("sum", shape=[size])])
    g.op("NEG", [x], [g.output("negated", shape=[size])])
    model.signature("run", g)
    net = compat.Interpreter(model_content=model.build())
    net.allocate_tensors()
    return net


def full(value, size=2):
    return np.full(size, value, np.float32)


def play(script, net=None):
    """Run steps such as "A x=1 invoke sum:1; B ...", each on the thread that it names.

    A lower-case name is a new thread each time. A step that ends in "!" must be refused.
    """
    net, held = net or shared_net(), []
    threads = defaultdict(lambda: ThreadPoolExecutor(1))
    reads = {"x": X, "sum": SUM, "negated": NEGATED}
    setters = {
        "x": lambda value: net.set_tensor(X, full(value)),
        "c": lambda value: net.set_tensor(C, full(value, 1)),
        "wide": lambda value: net.set_tensor(X, full(value, 5)),
        "view": lambda value: net.tensor(X)().fill(value),
        "held": lambda value: held.pop().fill(value),
        "release": lambda position: held.pop(position),
        "hold": lambda index: held.append(net.tensor(index)()),
        "resize": lambda size: net.resize_tensor_input(X, [size]),
        "call": lambda value: net.get_signature_runner()(x=full(value), c=full(0, 1)),
    }

    def perform(step):
        if "=" in step:
            name, value = step.split("=")
            setters[name](int(value))
        elif ":" in step:
            name, value = step.split(":")
            values = net.tensor(SUM)() if name == "view" else net.get_tensor(reads[name])
            assert (values == int(value)).all(), step
        else:
            {"invoke": net.invoke, "allocate": net.allocate_tensors, "drop": held.clear}[step]()

    for name, *steps in map(str.split, script.split(";")):
        for step in steps:
            refusal = pytest.raises(RuntimeError, match=SHARING)
            with refusal if step.endswith("!") else nullcontext():
                threads[name].submit(perform, step.rstrip("!")).result()
        if name.islower():
            threads.pop(name).shutdown()
    for thread in threads.values():
        thread.shutdown()


RACES = {
    "input replaced": "A x=1; B x=2; A invoke! invoke!; B invoke sum:2; A x=1 invoke sum:1",
    "input replaced and used": "A x=1; B x=2 invoke sum:2; A invoke!",
    "input replaced by a thread that ended": "A x=1; b x=2 invoke sum:2; A invoke!",
    "input read back": "A x=1; B x=2; A x:1!",
    "inputs crossed": "A x=1; B x=2 c=20; A c=10 invoke!; B invoke!",
    "same input, then another": "A x=1; B x=1; A invoke sum:1 x=2; B invoke!",
    "same input, then its result": "A x=1; B x=1; A invoke sum:1; B invoke; A x=2 invoke; B sum:1!",
    "result replaced": "A x=1 invoke; B x=2 invoke; A sum:1! sum:1!; B sum:2",
    "result replaced twice": "A x=1 invoke; b x=2 invoke sum:2; c x=3 invoke sum:3; A sum:1!",
    "second output replaced": "A x=1 invoke sum:1; B x=2 invoke; A negated:-1!",
    "second read": "A x=1 invoke sum:1 sum:1 x=3 invoke sum:3; B x=2 invoke sum:2; A sum:3!",
    "next input set before the read": "A x=1 invoke; B x=2 invoke sum:2; A x=3 sum:1!",
    "signature over an input": "A x=1; B call=2; A invoke!",
    "signature over a result": "A x=1 invoke; B call=2; A sum:1!",
    "signature over a signature": "A call=1 x=3 invoke; B call=2; A negated:-3!",
    "signature under an input's view": "A hold=0; B call=2!; A held=1 invoke sum:1",
    "signature under a result's view": "A x=1 invoke hold=2; B call=2!",
    "views of the input": "A view=1; B view=2; A invoke!; B invoke view:2",
    "view of the result": "A view=1 invoke; B view=2 invoke; A view:1!",
    "view that writes late": "A hold=0; B x=2 x=2; A held=1 invoke!; B invoke!",
    "second view that writes late": "A hold=0; B hold=0; A release=0 view=1; B held=2; A invoke!",
    "signature under a second view": "A hold=0; B hold=0; A release=0 call=1!",
    "second view of a result": "A x=1 invoke; B hold=2; A hold=2; B release=0 call=2!",
    "resize over an input": "A x=1; B resize=5 allocate; A invoke!",
    "resize over a result": "A x=1 invoke sum:1; B resize=5 allocate; A sum:1!",
    "resize over a resize": "A resize=5 allocate; B resize=3 allocate; A wide=1!",
}
ORDERLY = {
    "whole turns": "A x=1 invoke sum:1; B x=2 invoke sum:2 sum:2; A x=3 invoke sum:3 negated:-3",
    "results never read": "A x=1 invoke; B x=2 invoke; A x=3 invoke sum:3; B x=4 invoke sum:4",
    "a constant from another": "M c=10; A x=1 invoke sum:11; B x=2 invoke; M x=3 invoke sum:13",
    "a constant that changes": "M c=10 x=0 invoke; A c=20; M x=1 invoke sum:21",
    "the same constant from each": "A c=10; B c=10; A x=1 invoke sum:11; B x=2 invoke sum:12",
    "defaults replaced": "M c=10 x=0; A x=1 invoke sum:11; M x=2 invoke sum:12",
    "a turn given up": "A x=1; B x=2 invoke sum:2; A x=3 invoke sum:3",
    "threads that end": "a x=1; b x=2; c invoke; d sum:2; e x=3 invoke; f x=4 invoke; g sum:4",
    "three stages": "A x=1; B invoke; C sum:1; A x=2; B invoke; A x=3; C sum:2; B invoke; C sum:3",
    "invoke elsewhere": "A x=0 invoke x=1; B invoke; A sum:1 x=2; C invoke invoke; A sum:2",
    "a warm-up, then a stage": "A x=0 invoke; B x=1; A invoke sum:1; B x=2; C invoke; A sum:2",
    "a warm-up that is read": "M x=0 invoke sum:0; A x=1 invoke sum:1; M sum:1 negated:-1",
    "inputs from two threads": "A x=1; B c=10; A invoke sum:11; B sum:11",
    "a look at the input": "A x=1; B hold=0 drop x:1; A invoke sum:1",
    "a view filled elsewhere": "A hold=0; B held=1; A invoke sum:1",
    "signatures under a lasting view": "M call=0 hold=2; A call=1; B call=2",
    "a look under a lasting view": "M call=0 hold=0; A hold=0 release=1; M call=1",
    "a resize from another": "M resize=5 allocate; A wide=1; M invoke sum:1",
    "the next input is no obstacle": "A x=1 invoke; B x=2; A sum:1; B invoke sum:2",
}


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_refused(name):
    play(RACES[name])


@pytest.mark.parametrize("name", ORDERLY)
def test_orderly_sharing_works(name):
    play(ORDERLY[name])


def test_an_input_that_is_the_output():
    net = compat.Interpreter(model_content=toy.identity(shape=[2]))
    net.allocate_tensors()
    play("A x=1 invoke; B x=2; A x:1!; B invoke x:2", net)


def test_strings_are_guarded():
    net = compat.Interpreter(model_content=toy.string_gather())
    net.allocate_tensors()
    net.set_tensor(0, ["a", "b", "c"])
    with ThreadPoolExecutor(1) as other:
        other.submit(net.set_tensor, 0, ["x", "y", "z"]).result()
    with pytest.raises(RuntimeError, match=SHARING):
        net.invoke()


def test_stages_on_any_thread():
    choose = random.Random(0).choice
    steps = ["x={0}", "invoke", "sum:{0}", "negated:-{0}"]
    script = (f"{choose('ABCd')} {step.format(n)}" for n in range(300) for step in steps)
    play(";".join(script))


def request_steps(net, chance):
    """One request, of a random kind, that pauses after each call."""
    size, x, c = chance.choice([2, 2, 3]), chance.randrange(3), 10 * chance.randrange(2)
    if chance.random() < 0.2:
        yield net.get_signature_runner()(x=full(x, size), c=full(c, 1))
    else:
        yield net.resize_tensor_input(X, [size])
        yield net.allocate_tensors()
        for index, value in chance.sample([(X, full(x, size)), (C, full(c, 1))], 2):
            yield net.set_tensor(index, value)
        yield net.invoke()
        for index, value in chance.sample([(SUM, x + c), (NEGATED, -x)], 2):
            yield np.testing.assert_array_equal(net.get_tensor(index), full(value, size))


def viewing_steps(net, chance):
    """As `request_steps`, but it also pauses between taking a view and using it."""
    x = chance.randrange(100)
    if chance.random() < 0.2:
        results = net.get_signature_runner()(x=full(x), c=full(0, 1))
        yield np.testing.assert_array_equal(results["sum"], full(x))
        return
    views = [net.tensor(X)()]
    yield
    yield views.pop().fill(x)
    yield net.invoke()
    views.append(net.tensor(SUM)())
    yield
    yield np.testing.assert_array_equal(views.pop(), full(x))


@pytest.mark.parametrize(("steps", "count"), [(request_steps, 3), (viewing_steps, 2)])
def test_no_order_of_calls_gives_a_wrong_answer(steps, count):
    chance, net, finished = random.Random(0), shared_net(), 0
    threads = [ThreadPoolExecutor(1) for _ in range(count)]
    requests = {thread: steps(net, chance) for thread in threads}
    for _ in range(100_000 if LONG else 3000):
        thread = chance.choice(threads)
        for _ in range(chance.choice([1, 1, 2, 8])):
            error = thread.submit(next, requests[thread]).exception()
            if error is not None:
                assert isinstance(error, (StopIteration, RuntimeError)), error
                finished += isinstance(error, StopIteration)
                requests[thread] = steps(net, chance)
    assert finished > 300
    for thread in threads:
        thread.shutdown()


def copying(net, x):
    net.set_tensor(X, x)
    net.invoke()
    return net.get_tensor(SUM)


def pausing(net, x):
    net.set_tensor(X, x)
    time.sleep(0)
    net.invoke()
    net.get_tensor(SUM)
    time.sleep(0)
    return -net.get_tensor(NEGATED)


def viewing(net, x):
    net.tensor(X)()[...] = x
    net.invoke()
    return net.tensor(SUM)().copy()


def resizing(net, x):
    size = len(x) - int(x[0]) % 3
    net.resize_tensor_input(X, [size])
    net.allocate_tensors()
    return copying(net, x[:size])


def calling(net, x):
    if x[0] % 2:
        return copying(net, x)
    return net.get_signature_runner()(x=x, c=full(0, 1))["sum"]


@pytest.mark.parametrize("has_lock", [False, True])
@pytest.mark.parametrize("size", [4, 50_000])
@pytest.mark.parametrize("request_", [copying, pausing, viewing, resizing, calling])
def test_busy_threads_get_their_own_answers(request_, size, has_lock):
    net, lock = shared_net(size), threading.Lock() if has_lock else nullcontext()

    def outcome(number):
        try:
            with lock:
                return "right" if (request_(net, full(number, size)) == number).all() else "wrong"
        except RuntimeError:
            return "refused"

    with ThreadPoolExecutor(4) as pool:
        outcomes = set(pool.map(outcome, range(1, 1001)))
    assert outcomes <= ({"right"} if has_lock else {"right", "refused"})
    assert outcome(7) == "right"


def test_a_call_during_an_invoke_shows_that_there_is_no_lock():
    """After that, even a second read or invoke is no longer taken for a hand-over."""
    inside, other = threading.Event(), ThreadPoolExecutor(1)
    ones = np.ones((2, 3), np.float32)

    class Slow(tflite_cy.Delegate):
        def claims(self, node):
            return True

        def run(self, partition, x):
            if not inside.is_set():
                inside.set()
                submit_blocked(other, net.set_tensor, 0, 2 * ones)
            return x

    net = compat.Interpreter(model_content=toy.custom_op(), experimental_delegates=[Slow()])
    net.allocate_tensors()
    net.set_tensor(0, ones)
    net.invoke()
    assert (net.get_tensor(1) == 1).all()
    with other:
        other.submit(net.invoke).result()
    for call in (lambda: net.get_tensor(1), net.invoke):
        with pytest.raises(RuntimeError, match=SHARING):
            call()
