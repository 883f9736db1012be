"""Builds native interpreters from a model and its options."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from tflite_cy._arrays.shapes import MAX_XNNPACK_RANK, checked_shape
from tflite_cy._guard.sites import guard_hazards, nodes_that_crash_xnnpack
from tflite_cy._library.library import Library, has_default
from tflite_cy._library.messages import blames_engine, log
from tflite_cy._model.model import Model
from tflite_cy._optimize.engine.candidates import import_early
from tflite_cy._optimize.nodes.host import Disguise
from tflite_cy._optimize.pipeline import Optimizer
from tflite_cy._runtime.delegates import PackedWeights, create_xnnpack
from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._runtime.plan import UNFIT_FOR_XNNPACK, Runner
from tflite_cy._runtime.threads import check_threads
from tflite_cy._schema.op_traits import may_need_repair, unpacked_weights, uses_mediapipe_ops
from tflite_cy._system import cpu
from tflite_cy.errors import DelegateError, ModelError, ShapeError, TFLiteError

from .options import Options
from .reference import PlainRuntime

if TYPE_CHECKING:
    from tflite_cy._custom_ops.python_kernels import Callbacks
    from tflite_cy._model.model import ModelSource
    from tflite_cy._model.program import Program
    from tflite_cy._runtime.profiler import Profiler
    from tflite_cy._schema.description import Layout

    from .fallback import Nodes

    Built = tuple[NativeInterpreter, Callbacks | None]

# By subgraph, then by tensor index.
Shapes = Mapping[int, Mapping[int, tuple[int, ...]]]
# The engine runs only if no node is unfit. This stands for one, and keeps nothing from XNNPACK.
WITHOUT_ENGINE = frozenset({(-1, -1)})
# A tensor with fewer items is not compared with the memory that there is.
_SMALL_SIZE = 1 << 20


class InterpreterBuilder(NamedTuple):
    """Everything that it takes to build one more native interpreter of the same kind.

    Attributes
    ----------
    program : Program
        What runs: the model's own, or a rewrite of it.
    optimizes : bool
        Whether the optimizer runs, with the default settled.
    latest_operators : bool
        Let XNNPACK use its newest operators, which only `compat` offers.
    """

    model: Model
    program: Program
    library: Library
    options: Options
    optimizes: bool = False
    latest_operators: bool = False

    @classmethod
    def of(cls, source: ModelSource, given: Options) -> InterpreterBuilder:
        chosen = given.library
        if chosen is not None and not isinstance(chosen, Library):
            chosen = Library(chosen)
        if not (chosen or has_default() or isinstance(source, Model)):
            source = Model._load_while_opening(source, Library.default, _import_meanwhile)
        library = chosen or Library.default()
        model = source if isinstance(source, Model) else Model(source, library=library)
        _check_declared_sizes(model)
        _check_blockwise(model, library)
        options = given.checked(model._layout, chosen)
        optimizes = library._capabilities.has_known_structs and options.wants_optimizer()
        return cls(model, _program_to_run(model, library, options), library, options, optimizes)

    def changed(self, **options: Any) -> InterpreterBuilder:
        """The program stays, so `keep` and `library` cannot be among the options."""
        return self._replace(options=self.options._replace(**options))

    def for_helper(self) -> InterpreterBuilder:
        """For an interpreter that works behind the user's, and whose profile no one can read."""
        return self.changed(profile=False)

    def build(self, shapes: Shapes, profiler: Profiler | None, unfit: Nodes = frozenset()) -> Built:
        """Create a native interpreter, give its inputs `shapes` and apply the delegates.

        XNNPACK does not get the nodes in `unfit`.
        """
        check_threads(self.options.num_threads)
        wants_xnnpack = self._wants_xnnpack()
        native, callbacks = self._build_without_xnnpack(shapes, profiler)
        try:
            optimizer = self._optimizer(native, wants_xnnpack, unfit)
        except DelegateError as error:
            # After a plugin that takes only static graphs, a region is prepared at once.
            if not blames_engine(str(error)):
                raise
            return self.build(shapes, profiler, unfit | WITHOUT_ENGINE)
        if wants_xnnpack:
            try:
                with self._cache_file(shapes, native, unfit) as file:
                    if file or not self.library._capabilities.has_known_weights_cache:
                        text = self._apply_xnnpack(native, file, unfit)
                    else:
                        text = self._apply_xnnpack_sharing(native, unfit)
            except DelegateError as error:
                if self.options.needs_xnnpack:
                    raise
                # A failed delegate takes all the earlier ones with it.
                log(f"running without XNNPACK: {error}")
                native, callbacks = self._build_without_xnnpack(shapes, profiler)
                optimizer = self._optimizer(native, False, unfit)
            else:
                if unbuilt := self._unbuilt_nodes(native, text) - unfit:
                    unbuilt = _engine_first(native, unbuilt)
                    del native, callbacks, optimizer
                    return self.build(shapes, profiler, unfit | unbuilt)
        if not self.prepares_at_once:
            _resize(native, shapes)
        if self.options.allow_fp16:
            _check_half_variables(native)
        if optimizer:
            optimizer.take_builtin_nodes()
        guard_hazards(native)
        return native, callbacks

    def refused_nodes(self, native: NativeInterpreter, error: Exception) -> Nodes:
        """Give the nodes to keep from XNNPACK, if `error` says that it refused their shapes.

        If the engine did, the runtime's own kernels get to judge them.
        """
        if blames_engine(str(error)):
            return WITHOUT_ENGINE
        if self.options.needs_xnnpack or not native.uses_xnnpack:
            return frozenset()
        from .fallback import refused_nodes

        return _engine_first(native, refused_nodes(native, error))

    def _unbuilt_nodes(self, native: NativeInterpreter, text: str) -> Nodes:
        failed = [step for step in native.plan.run_by(Runner.XNNPACK) if not native.is_built(step)]
        if self.options.needs_xnnpack or not failed:
            return frozenset()
        from .fallback import unbuilt_nodes

        return unbuilt_nodes(native, failed, text)

    @property
    def prepares_at_once(self) -> bool:
        """Whether a delegate may fix the shapes that it first sees, before there is a guard."""
        if not self.options.delegates:
            return self.options.use_nnapi
        from tflite_cy._custom_ops.plugin import Plugin

        return self.options.use_nnapi or any(isinstance(d, Plugin) for d in self.options.delegates)

    def _optimizer(
        self, native: NativeInterpreter, wants_xnnpack: bool, unfit: Nodes
    ) -> Optimizer | None:
        """Start to optimize, by taking the nodes that XNNPACK should not get."""
        if not self.optimizes:
            return None
        optimizer = Optimizer(native, self.options.num_threads)
        is_halved = native.layout.asks_for_fp16 and "FP16" in cpu.features()
        if wants_xnnpack and not (self.options.allow_fp16 or is_halved):
            if not unfit:
                optimizer.take_regions(PlainRuntime(self.library, self.latest_operators))
            optimizer.take_from_xnnpack()
        return optimizer

    def _cache_file(
        self, shapes: Shapes, native: NativeInterpreter, unfit: Nodes
    ) -> AbstractContextManager[BinaryIO | None]:
        if self.options.weight_cache is None:
            return nullcontext()
        from .weight_cache import open_cache

        file = open_cache(
            self.program,
            self.library,
            self.options,
            self.latest_operators,
            native.plan,
            lambda draft: self._fill_cache(shapes, draft, unfit),
        )
        return file or nullcontext()

    def _wants_xnnpack(self) -> bool:
        if self.options.xnnpack is False:
            return False
        obstacle = self._xnnpack_obstacle()
        if obstacle is None:
            return self.options.needs_xnnpack or not self.library._missing["XNNPACK"]
        if self.options.needs_xnnpack:
            raise obstacle
        log(f"running without XNNPACK: {obstacle}")
        return False

    def _xnnpack_obstacle(self) -> TFLiteError | None:
        layout = self.program.layout
        if layout.max_rank > MAX_XNNPACK_RANK:
            return ShapeError(
                f"{self.model._name} has a tensor of rank {layout.max_rank}, and XNNPACK's limit "
                f"is {MAX_XNNPACK_RANK}. Pass xnnpack=False."
            )
        kept = self.options.keep
        for index in unpacked_weights(layout.subgraphs[0]).intersection(kept) if kept else ():
            return DelegateError(
                f"tensor {index} is a weight that XNNPACK unpacks into its own memory, so it "
                "cannot be kept. Pass xnnpack=False."
            )
        return None

    def _apply_xnnpack_sharing(self, native: NativeInterpreter, unfit: Nodes) -> str:
        """Share packed weights with a live interpreter of this model, the most alike one first."""
        living = self.model._program.packed_weights
        kind = self.library.path, self.options.allow_fp16, native.plan.taken_from_xnnpack()
        others = living.copy()
        donors = [ref for ref in others if others[ref] == kind] or list(others)
        weights = PackedWeights(donors[0]() if donors else None)
        text = self._apply_xnnpack(native, weights, unfit)
        weights.finish()
        living[weakref.ref(weights, living.__delitem__)] = kind
        return text

    def _apply_xnnpack(
        self, native: NativeInterpreter, cache: PackedWeights | BinaryIO | None, unfit: Nodes
    ) -> str:
        """Give what the runtime logged."""
        options = self.options
        with self.library._stderr_logged() if options.weight_cache else nullcontext():
            delegate = create_xnnpack(
                self.library,
                options.num_threads,
                options.allow_fp16,
                self.latest_operators,
                cache,
            )
            disguises = _hide(native, unfit)
            with self._hiding_mediapipe_nodes(native):
                text = native.apply(delegate)
        for disguise in disguises:
            disguise.remove()
        return text

    def _hiding_mediapipe_nodes(self, native: NativeInterpreter) -> AbstractContextManager[None]:
        if not uses_mediapipe_ops(native.layout):
            return nullcontext()
        from tflite_cy._custom_ops.mediapipe.xnnpack import unfit_nodes_hidden

        return unfit_nodes_hidden(native)

    def _fill_cache(self, shapes: Shapes, draft: BinaryIO, unfit: Nodes) -> None:
        native, callbacks = self._build_without_xnnpack(shapes, None)
        optimizer = self._optimizer(native, True, unfit)
        self._apply_xnnpack(native, draft, frozenset())
        if optimizer:
            optimizer.take_builtin_nodes()
        guard_hazards(native)
        # A runtime may write the file only when the graph is first prepared.
        with self.library._stderr_logged():
            native.prepare_main_graph()
        del callbacks

    def _build_without_xnnpack(self, shapes: Shapes, profiler: Profiler | None) -> Built:
        options, native = self.options, NativeInterpreter(self.library, self.program)
        callbacks = None
        if options.custom_ops or options.delegates:
            from tflite_cy._custom_ops.python_kernels import Callbacks

            callbacks = Callbacks(native, options.custom_ops or {})
        native.create(
            self.model._name,
            options.num_threads,
            options.use_nnapi,
            options.allow_buffer_handle_output,
            profiler,
        )
        if uses_mediapipe_ops(native.layout):
            from tflite_cy._custom_ops.mediapipe.supply import supply_kernels

            supply_kernels(native)
        if self.prepares_at_once:
            _resize(native, shapes)
            guard_hazards(native)
        if callbacks is None:
            return native, None
        self._apply_delegates(native, callbacks)
        return native, callbacks if callbacks.is_used else None

    def _apply_delegates(self, native: NativeInterpreter, callbacks: Callbacks) -> None:
        from tflite_cy._custom_ops.plugin import Plugin

        for delegate in self.options.delegates:
            try:
                if isinstance(delegate, Plugin):
                    with self.library._stderr_logged():
                        native.apply(delegate._instance(), True)
                else:
                    native.apply(callbacks.wrap_delegate(delegate))
            except DelegateError:
                callbacks.raise_failure(DelegateError)
                raise


def _program_to_run(model: Model, library: Library, options: Options) -> Program:
    program = model._program
    if any(map(may_need_repair, program.layout.subgraphs)):
        from tflite_cy._rewrite.repairs import repaired

        program, _ = repaired(program, library)
    if options.keep:
        from tflite_cy._rewrite.keep_tensors import keep_tensors

        program = keep_tensors(program, options.keep)
    return program


def _import_meanwhile(layout: Layout) -> None:
    """Import what this model will need, on the thread that read it."""
    import_early(layout)
    shapes = [info.shape for graph in layout.subgraphs for info in graph.tensors if not info.data]
    if max(map(math.prod, shapes), default=0) >= _SMALL_SIZE:
        import tflite_cy._system.cgroup  # noqa: F401


def _engine_first(native: NativeInterpreter, unfit: Nodes) -> Nodes:
    """When XNNPACK fails, a whole partition may go to the builtin kernels, which round differently.

    The engine changes the partitions, so it must go before the failure is judged.
    """
    return WITHOUT_ENGINE if unfit and native.plan.run_by(Runner.ENGINE) else unfit


def _weights_that_are_outputs(layout: Layout) -> Iterator[tuple[int, int]]:
    """Give the nodes that unpack them. XNNPACK would do that into its own memory alone."""
    for graph in layout.subgraphs:
        if outputs := unpacked_weights(graph).intersection(graph.outputs):
            for node in graph.operators:
                if outputs.intersection(node.outputs):
                    yield graph.index, node.index


def _hide(native: NativeInterpreter, unfit: Nodes) -> list[Disguise]:
    """Keep XNNPACK from these nodes, and from those that it would crash on or get wrong."""
    unfit = unfit.union(nodes_that_crash_xnnpack(native), _weights_that_are_outputs(native.layout))
    if native.layout.reads_variables:
        from .unassigned import unsafe_for_xnnpack

        unfit |= unsafe_for_xnnpack(native.program)
    plan = native.plan
    free = plan.run_by(Runner.RUNTIME) + plan.run_by(Runner.SUPPLIED) if unfit else []
    steps = [step for step in free if (step.subgraph, step.index) in unfit]
    native.record([step.given_to(step.runner, UNFIT_FOR_XNNPACK) for step in steps])
    return [Disguise(native, step.subgraph, step.index) for step in steps]


def _resize(native: NativeInterpreter, shapes: Shapes) -> None:
    for subgraph, resized in shapes.items():
        for index, shape in resized.items():
            native.resize(subgraph, index, shape)


def _check_half_variables(native: NativeInterpreter) -> None:
    """In half precision, XNNPACK corrupts a variable that is a scalar, or is read outside it."""
    graphs = native.layout.subgraphs
    inside = native.plan.nodes_run_by(Runner.XNNPACK)
    for index, at in inside:
        graph, node = graphs[index], graphs[index].operators[at]
        if node.name == "ASSIGN_VARIABLE":
            value = graph.tensors[node.inputs[1]]
            reads = native.program.variables.readers(graph, node)
            is_sound = value.shape and all((g.index, read.index) in inside for g, read, _ in reads)
            if value.element.name == "float32" and not is_sound:
                raise DelegateError(
                    f"allow_fp16 would corrupt the variable that node {at} of subgraph {index} "
                    "assigns. Leave it off for this model."
                )


def _check_declared_sizes(model: Model) -> None:
    for graph in model._layout.subgraphs:
        for info in graph.tensors:
            # The full check is too slow to run on every tensor.
            if info.data is None and not 0 < math.prod(info.shape) < _SMALL_SIZE:
                what = f"tensor {info.name!r} of {model._name}"
                checked_shape(info.shape, info.element.bits, what)


def _check_blockwise(model: Model, library: Library) -> None:
    """A runtime that ignores the blocks' scales gives zeros, or crashes."""
    if library._capabilities.reads_blockwise_scales:
        return
    for graph in model._layout.subgraphs:
        for info in graph.tensors:
            if info.quantization and info.quantization.blockwise:
                raise ModelError(
                    f"tensor {info.name!r} of {model._name} is quantized by blocks, which TFLite "
                    f"{library.version} cannot read. Use a newer library."
                )
