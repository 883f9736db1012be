"""Random sequences of calls against a reference, which predicts every value and every refusal."""

import gc
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.machine_models import CASES, LARGE
from support.processes import LONG
from support.stateful_models import Idle

import tflite_cy as tfl

SETTINGS = settings(
    max_examples=500 if LONG else 25,
    stateful_step_count=50,
    derandomize=not LONG,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
# An older runtime crashes if a live arena cannot grow, so there a large resize builds a new one.
GROWS_BY_REBUILDING = not tfl.Library.default()._capabilities.survives_failed_allocation
numbers = st.integers(0, 11)
VIEWERS = [
    np.asarray,
    memoryview,
    lambda tensor: np.frombuffer(tensor.data, tensor.dtype).reshape(tensor.shape),
]


def pick(items, number):
    return items[number % len(items)]


def sample(shape, dtype, seed):
    """Small whole numbers, so that float arithmetic is exact."""
    values = np.random.default_rng(seed).integers(0, 3, shape)
    if dtype is object:
        return np.array([b"", b"a\0", b"word" * (seed + 1)], object)[values]
    return values.astype(dtype)


@dataclass(eq=False)
class Memory:
    """What a piece of tensor memory should hold, or None if it is not specified."""

    values: np.ndarray | None
    bound: tfl.Tensor | None = None


@dataclass(eq=False)
class Port:
    """An input or an output."""

    graph: "Graph"
    side: str
    position: int
    memory: Memory

    def handle(self):
        return getattr(self.graph.runner, self.side)[self.position]


class Graph:
    def __init__(self, entry, runner, length):
        self.entry, self.runner, self.length = entry, runner, length or entry.lengths[0]
        self.inputs = [
            Port(self, "inputs", at, Memory(zeros)) for at, zeros in enumerate(self.zeros())
        ]
        self.outputs = [
            Port(self, "outputs", at, Memory(None)) for at in range(len(runner.outputs))
        ]
        self.ports = self.inputs + self.outputs

    def zeros(self, length=None):
        shapes = self.entry.shapes(length or self.length)
        return [
            np.full(shape, b"" if dtype is object else 0, dtype)
            for shape, dtype in zip(shapes, self.entry.dtypes, strict=True)
        ]

    def blanks(self, length=None):
        """An array of the right shape for each port of a static graph, and each input of any."""
        inputs = self.zeros(length)
        return inputs + self.entry.compute(inputs[0], *inputs)


@dataclass(eq=False)
class View:
    data: object
    port: Port
    memory: Memory
    step: int = 1

    def expected(self):
        return self.memory.values[:: self.step]


@dataclass
class Kept:
    """A `State` or a `Stream`, and what it should hold."""

    holder: object
    length: int
    total: object
    fed: np.ndarray | None
    owner: object = None


def when_open(function):
    return precondition(lambda self: self.net is not None and not self.is_closed)(function)


class Machine(RuleBasedStateMachine):
    def __init__(self, case):
        super().__init__()
        self.case = case
        self.has_feedback = "feedback" in case.options
        self.is_stateful = self.has_feedback or case.model.is_stateful
        self.has_resources = "ASSIGN_VARIABLE" in case.model.operators
        # Whether the state has the inputs' shapes, so that a call cannot change them.
        self.is_rigid = self.is_stateful and len(case.entries) == 1
        self.net = None
        self.handles, self.views, self.standalone, self.results = [], [], [], []
        self.states, self.streams, self.closed_owners = [], [], set()

    @initialize(xnnpack=st.booleans())
    def create(self, xnnpack):
        self.adopt(tfl.Interpreter(self.case.model, xnnpack=xnnpack, **self.case.options))

    def adopt(self, net, lengths=(None, None)):
        self.net, self.owner = net, object()
        self.graphs = [
            Graph(entry, net.signature(entry.key) if entry.key else net, length)
            for entry, length in zip(self.case.entries, lengths, strict=False)
        ]
        self.ports = [port for graph in self.graphs for port in graph.ports]
        self.epoch, self.is_closed = object(), False
        self.generation, self.total = net.generation, 0
        self.holds_state = False

    # The reference.

    def is_viewed(self, ports):
        return any(view.port in ports for view in self.views)

    def refused(self, is_refused, call, error=tfl.TensorInUseError):
        """Make a call, which must fail if and only if `is_refused`."""
        if is_refused:
            with pytest.raises(error):
                call()
        else:
            self.returned = call()
        return is_refused

    def replanned(self):
        self.epoch = object()
        self.generation += 1

    def forget_results(self, graphs):
        for port in (port for graph in graphs for port in graph.outputs):
            port.memory.values = None

    def forget_state(self, keeps_resources=False):
        if not (keeps_resources and self.has_resources):
            self.total, self.holds_state = 0, False
        if self.has_feedback:
            self.graphs[0].inputs[1].memory.values = self.graphs[0].zeros()[1]

    def touched_by_resize(self, graph, length):
        is_bound = any(port.memory.bound is not None for port in graph.ports)
        is_new = self.is_stateful and not self.holds_state
        is_rebuilt = is_bound or is_new or (GROWS_BY_REBUILDING and length == LARGE)
        return self.graphs if is_rebuilt else [graph]

    def resize_refusal(self, graph, length):
        """Give the error that a change of length must raise, or None."""
        bound = [port for port in graph.ports if port.memory.bound is not None]
        if any(self.is_viewed(each.ports) for each in self.touched_by_resize(graph, length)):
            return tfl.TensorInUseError
        blanks = dict(zip(graph.ports, graph.blanks(length), strict=True))
        if any(blanks[port].nbytes > port.memory.bound.nbytes for port in bound):
            return tfl.ShapeError
        return None

    def resized(self, graph, length):
        graph.length = length
        for port, zeros in zip(graph.inputs, graph.zeros(), strict=True):
            if port.memory.bound is not None:
                stored = port.memory.bound.read().ravel()
                port.memory.values = stored[: zeros.size].reshape(zeros.shape)
            elif zeros.shape != port.memory.values.shape:
                port.memory.values = zeros
        self.forget_results(self.touched_by_resize(graph, length))
        self.forget_state(keeps_resources=True)
        self.replanned()

    def invoked(self, graph):
        inputs = [port.memory.values for port in graph.inputs]
        if self.is_stateful:
            self.total = self.total + graph.entry.learn(inputs[0])
            self.holds_state |= graph.entry.key != "infer"
        outputs = graph.entry.compute(self.total, *inputs)
        for port, values in zip(graph.outputs, outputs, strict=True):
            port.memory.values = values
        if self.has_feedback:
            graph.inputs[1].memory.values = outputs.pop()
        return outputs

    def arguments(self, entry, length, seed):
        inputs = enumerate(zip(entry.shapes(length), entry.dtypes, strict=True))
        values = [sample(shape, dtype, seed + at) for at, (shape, dtype) in inputs]
        return values[: 1 if self.has_feedback else None]

    def blocks_invoke(self, graph):
        return not self.case.is_static and self.is_viewed(graph.ports)

    def lacks_data(self, port):
        return port.memory.values is None and not self.case.is_static

    # Handles and views.

    @when_open
    @rule(which=numbers)
    def take_handle(self, which):
        port = pick(self.ports, which)
        self.handles.append((port.handle(), port, self.epoch))

    @precondition(lambda self: self.handles)
    @rule(which=numbers, closes=st.booleans())
    def use_handle(self, which, closes):
        handle, port, epoch = pick(self.handles, which)
        assert handle.is_valid == (epoch is self.epoch)
        if epoch is not self.epoch:
            self.refused(True, lambda: np.asarray(handle), tfl.StaleTensorError)
        elif not self.refused(self.lacks_data(port), handle.read, tfl.AllocationError):
            assert port.memory.values is None or np.array_equal(self.returned, port.memory.values)
        if closes:
            self.handles.pop(which % len(self.handles))[0].close()
            self.refused(True, handle.read, tfl.ClosedError)

    @when_open
    @rule(which=numbers, viewer=st.sampled_from(range(len(VIEWERS))))
    def take_view(self, which, viewer):
        port = pick(self.ports, which)
        handle = port.handle()
        if self.lacks_data(port):
            self.refused(True, lambda: memoryview(handle), tfl.AllocationError)
        elif not self.refused(handle.dtype == object, lambda: memoryview(handle), tfl.DTypeError):
            self.returned = None
            self.views.append(View(VIEWERS[viewer](handle), port, port.memory))

    @precondition(lambda self: self.views)
    @rule(which=numbers, keeps_whole=st.booleans())
    def slice_view(self, which, keeps_whole):
        whole = pick(self.views, which)
        self.views.append(View(whole.data[::2], whole.port, whole.memory, 2 * whole.step))
        if not keeps_whole:
            self.views.remove(whole)

    @precondition(lambda self: self.views)
    @rule(which=numbers, seed=numbers)
    def write_through_view(self, which, seed):
        view = pick(self.views, which)
        array = np.asarray(view.data)
        assert array.flags.writeable == (view.port.side == "inputs")
        if array.flags.writeable:
            view.memory.values = view.memory.values.copy()
            array[...] = view.expected()[...] = sample(array.shape, array.dtype, seed)

    @precondition(lambda self: self.views)
    @rule(which=numbers)
    def drop_view(self, which):
        self.views.remove(pick(self.views, which))

    @precondition(lambda self: self.views)
    @rule()
    def leave_views_to_the_collector(self):
        self.views.append(self.views)
        self.views = []
        gc.collect()

    # Calls.

    @when_open
    @rule(which=numbers, seed=numbers)
    def write(self, which, seed):
        port = pick([port for port in self.ports if port.side == "inputs"], which)
        shape, dtype = port.memory.values.shape, port.graph.entry.dtypes[port.position]
        port.memory.values = sample(shape, dtype, seed)
        port.handle().write(port.memory.values)

    @when_open
    @rule(which=numbers)
    def invoke(self, which):
        graph = pick(self.graphs, which)
        if not self.refused(self.blocks_invoke(graph), graph.runner.invoke):
            self.invoked(graph)

    @when_open
    @rule(which=numbers, length=st.none() | numbers, seed=numbers, in_batch=st.booleans())
    def run(self, which, length, seed, in_batch):
        graph = pick(self.graphs, which)
        is_fixed = length is None or self.is_rigid
        length = graph.length if is_fixed else pick(graph.entry.lengths, length)
        arguments = self.arguments(graph.entry, length, seed)
        error = tfl.TensorInUseError if self.blocks_invoke(graph) else None
        if length != graph.length:
            error = self.resize_refusal(graph, length)

        def call():
            if in_batch:
                return graph.runner.run_batch(*[np.stack([x, x]) for x in arguments])
            return graph.runner.run(*arguments)

        if self.refused(error is not None, call, error):
            return
        if length != graph.length:
            self.resized(graph, length)
        for port, values in zip(graph.inputs, arguments, strict=False):
            port.memory.values = values
        expected = self.invoked(graph)
        results = self.returned if len(expected) > 1 else [self.returned]
        if in_batch:
            expected = [np.stack(rows) for rows in zip(expected, self.invoked(graph), strict=True)]
            if self.case.is_static:
                expected = [rows[:, 0] if rows.shape[1] == 1 else rows for rows in expected]
        self.results = [*self.results[-2:], *zip(results, expected, strict=True)]

    @when_open
    @rule(which=numbers, length=numbers)
    def resize(self, which, length):
        graph = pick(self.graphs, which)
        length = pick(graph.entry.lengths, length)
        shapes = dict(enumerate(graph.entry.shapes(length)))
        error = None if length == graph.length else self.resize_refusal(graph, length)
        if not self.refused(error is not None, lambda: graph.runner.resize_inputs(shapes), error):
            assert self.returned == (length != graph.length)
            if self.returned:
                self.resized(graph, length)

    @when_open
    @rule(which=numbers)
    def resize_to_nonsense(self, which):
        graph = pick(self.graphs, which)
        self.refused(True, lambda: graph.runner.resize_input(0, [2**30] * 2), tfl.ShapeError)

    @when_open
    @rule(which=numbers, seed=numbers)
    def bind(self, which, seed):
        graph = self.graphs[0]
        port, blank = pick(list(zip(graph.ports, graph.blanks(), strict=True)), which)
        if blank.dtype == object:
            return
        values = sample(blank.shape, blank.dtype, seed)
        tensor = tfl.Tensor(values)
        bind = self.net.bind_input if port.side == "inputs" else self.net.bind_output
        if port.side == "outputs" and not self.case.is_static:
            self.refused(True, lambda: bind(port.position, tensor), tfl.ShapeError)
        elif not self.refused(self.is_viewed([port]), lambda: bind(port.position, tensor)):
            port.memory = Memory(values, tensor)
            self.standalone = [*self.standalone[-2:], port.memory]

    @when_open
    @rule()
    def reset(self):
        if self.has_resources and self.is_viewed(self.ports[len(self.graphs[0].ports) :]):
            return  # Only the first reset rebuilds, which a view in a signature refuses.
        self.net.reset()
        self.forget_results(self.graphs)
        self.forget_state()

    @when_open
    @rule()
    def change_num_threads(self):
        count = 3 - self.net.num_threads
        is_viewed = self.is_viewed(self.ports)
        if not self.refused(is_viewed, lambda: setattr(self.net, "num_threads", count)):
            self.forget_results(self.graphs)
            self.replanned()

    @when_open
    @rule()
    def apply_delegate(self):
        if not self.refused(self.is_viewed(self.ports), lambda: self.net.apply_delegate(Idle())):
            self.forget_results(self.graphs)
            self.replanned()

    @when_open
    @precondition(lambda self: self.is_stateful)
    @rule(which=numbers, seed=numbers, workers=st.integers(1, 2))
    def run_independent_samples(self, which, seed, workers):
        graph, kept = pick(self.graphs, which), self.kept_now(None)
        length = graph.length if self.is_rigid else pick(graph.entry.lengths, seed)
        samples = [self.arguments(graph.entry, length, seed + row)[0] for row in range(3)]
        results = graph.runner.run_batch(np.stack(samples), independent=True, workers=workers)
        for x, result in zip(samples, results, strict=True):
            total = kept.total + graph.entry.learn(x)
            expected = graph.entry.compute(total, x, *[kept.fed] * self.has_feedback)[0]
            assert np.array_equal(result.ravel(), expected.ravel())

    @when_open
    @rule(which=numbers)
    def take_signature_again(self, which):
        graph = pick(self.graphs, which)
        if graph.entry.key:
            uses_main = graph is self.graphs[0] and graph.runner is not self.net
            graph.runner = self.net if uses_main else self.net.signature(graph.entry.key)

    # State, clones and streams.

    def capture_is_refused(self, call):
        return self.refused("custom_ops" in self.case.options, call, tfl.DelegateError)

    def kept_now(self, holder):
        graph = self.graphs[0]
        fed = graph.inputs[1].memory.values if self.has_feedback else None
        return Kept(holder, graph.length, self.total, fed)

    def take_over(self, kept):
        self.total, self.holds_state = kept.total, self.is_stateful
        if self.has_feedback:
            self.graphs[0].inputs[1].memory.values = kept.fed

    @when_open
    @rule()
    def get_state(self):
        if not self.capture_is_refused(self.net.get_state):
            self.states = [*self.states[-2:], self.kept_now(self.returned)]

    @when_open
    @precondition(lambda self: self.states)
    @rule(which=numbers, in_stream=st.booleans())
    def set_state(self, which, in_stream):
        kept = pick(self.states, which)
        misfits = self.is_rigid and kept.length != self.graphs[0].length
        call = self.net.stream if in_stream else self.net.set_state
        if self.refused(misfits, lambda: call(kept.holder), tfl.ShapeError):
            return
        if in_stream:
            self.streams.append(replace(kept, holder=self.returned, owner=self.owner))
        else:
            self.take_over(kept)

    @when_open
    @rule(is_pickled=st.booleans())
    def go_on_with_a_copy(self, is_pickled):
        kept, held_state = self.kept_now(None), self.holds_state
        is_pickled = is_pickled and "custom_ops" not in self.case.options
        twin = pickle.loads(pickle.dumps(self.net)) if is_pickled else self.net.clone()
        self.handles = [entry for entry in self.handles if not entry[0].is_valid]
        self.adopt(twin, [graph.length for graph in self.graphs])
        self.take_over(kept)
        self.holds_state = held_state

    @when_open
    @rule()
    def open_stream(self):
        if not self.capture_is_refused(self.net.stream):
            graph = self.graphs[0]
            fed = graph.zeros()[1] if self.has_feedback else None
            stream = Kept(self.returned, graph.length, 0, fed, self.owner)
            self.streams = [*self.streams[-2:], stream]

    @precondition(lambda self: self.streams)
    @rule(which=numbers, seed=numbers, keeps=st.booleans())
    def run_stream(self, which, seed, keeps):
        kept, entry = pick(self.streams, which), self.case.entries[0]
        length = kept.length if self.is_rigid else pick(entry.lengths, seed)
        inputs = self.arguments(entry, length, seed)
        is_closed = kept.owner in self.closed_owners
        if self.refused(is_closed, lambda: kept.holder.run(*inputs), tfl.ClosedError):
            return
        if self.is_stateful:
            kept.total = kept.total + entry.learn(inputs[0])
        expected = entry.compute(kept.total, *inputs, *[kept.fed] * self.has_feedback)
        if self.has_feedback:
            kept.fed = expected.pop()
        results = self.returned if len(expected) > 1 else [self.returned]
        self.results = [*self.results[-2:], *zip(results, expected, strict=True)]
        if keeps:
            self.states = [*self.states[-2:], replace(kept, holder=kept.holder.get_state())]

    # The end of an interpreter.

    @when_open
    @rule()
    def close(self):
        self.net.close()
        self.closed_owners.add(self.owner)
        self.is_closed = True
        self.replanned()
        for graph in self.graphs:
            self.refused(True, graph.runner.invoke, tfl.ClosedError)

    @precondition(lambda self: self.net is not None)
    @rule()
    def delete(self):
        self.net = None
        for graph in self.graphs:
            graph.runner = None
        gc.collect()

    @precondition(lambda self: self.net is None or self.is_closed)
    @rule(xnnpack=st.booleans())
    def create_another(self, xnnpack):
        """The old views stay under watch, while the new interpreter takes any freed memory."""
        self.handles = [entry for entry in self.handles if not entry[0].is_valid]
        self.create(xnnpack)

    @invariant()
    def everything_held_has_the_right_values(self):
        assert self.net is None or self.net.generation == self.generation
        for view in self.views:
            seen = np.array(view.data)
            assert view.memory.values is None or np.array_equal(seen, view.expected())
        for memory in self.standalone:
            if memory.values is not None:
                stored = memory.bound.read().ravel()[: memory.values.size]
                assert np.array_equal(stored, memory.values.ravel())
        for result, expected in self.results:
            assert result.dtype == expected.dtype and np.array_equal(result, expected)


@pytest.fixture
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("name", CASES)
def test_any_sequence_of_calls(name, quick_collections):
    run_state_machine_as_test(lambda: Machine(CASES[name]), settings=SETTINGS)
