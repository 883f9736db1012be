"""An interpreter's checked options, and the building of a native interpreter from them."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tflite_cy._arrays.shapes import MAX_XNNPACK_RANK, checked_shape
from tflite_cy._library.library import Library
from tflite_cy._library.messages import log, runtime_stderr_logged
from tflite_cy._model.io_names import main_ports, tensor_index
from tflite_cy._model.model import Model
from tflite_cy._ops.base import CustomOp, Delegate
from tflite_cy._ops.plugin import Plugin
from tflite_cy._ops.python_kernels import Callbacks
from tflite_cy._runtime.delegates import create_xnnpack
from tflite_cy._runtime.interpreter import NativeInterpreter
from tflite_cy._runtime.threads import MAX_THREADS, check_threads, checked_count
from tflite_cy._schema.op_traits import unpacked_weights
from tflite_cy.errors import DelegateError, ShapeError, TFLiteError

if TYPE_CHECKING:
    from tflite_cy._model.model import ModelSource
    from tflite_cy._runtime.profiler import Profiler

# By subgraph, then by tensor index.
Shapes = Mapping[int, Mapping[int, tuple[int, ...]]]


class Options(NamedTuple):
    """The options of `Interpreter`, with names resolved to positions and indices."""

    num_threads: int
    xnnpack: bool | None
    delegates: tuple[Delegate | Plugin, ...]
    custom_ops: dict[str, Callable[..., Any] | CustomOp]
    feedback: dict[int, int]
    allow_fp16: bool
    use_nnapi: bool
    allow_buffer_handle_output: bool
    keep: tuple[int, ...]
    weight_cache: str | None
    profile: bool
    library: Library | None


def checked_delegate(delegate: object) -> Delegate | Plugin:
    if not isinstance(delegate, (Delegate, Plugin)):
        raise DelegateError(
            f"expected a Delegate instance or the result of load_delegate(), got {delegate!r}"
        )
    return delegate


def _checked_op(name: str, op: Any) -> Callable[..., Any] | CustomOp:
    if isinstance(op, type) and issubclass(op, CustomOp):
        op = op()
    if not isinstance(name, str) or not (callable(op) or isinstance(op, CustomOp)):
        raise TypeError(f"custom_ops maps names to callables or CustomOps, got {name!r}: {op!r}")
    return op  # type: ignore[no-any-return]


class InterpreterBuilder(NamedTuple):
    """Everything that it takes to build one more native interpreter of the same kind."""

    model: Model
    library: Library
    settings: Options
    buffer: memoryview
    latest_operators: bool = False

    @classmethod
    def of(
        cls,
        source: ModelSource,
        *,
        num_threads: int = 1,
        xnnpack: bool | None = None,
        delegates: Iterable[Delegate | Plugin] = (),
        custom_ops: Mapping[str, Any] | None = None,
        feedback: Mapping[Any, Any] | None = None,
        allow_fp16: bool = False,
        use_nnapi: bool = False,
        allow_buffer_handle_output: bool = False,
        keep: Iterable[int | str] = (),
        weight_cache: str | os.PathLike[str] | None = None,
        profile: bool = False,
        library: Library | str | os.PathLike[str] | None = None,
    ) -> InterpreterBuilder:
        chosen = library if library is None or isinstance(library, Library) else Library(library)
        runtime = chosen or Library.default()
        model = source if isinstance(source, Model) else Model._load(source, runtime)
        layout = model._layout
        _check_declared_sizes(model)

        inputs, outputs = main_ports(layout)
        links = {
            position: inputs.names.position(target)
            for position, target in outputs.names.by_position(feedback or {}).items()
        }
        if isinstance(delegates, (Delegate, Plugin)):
            delegates = [delegates]
        if isinstance(keep, (str, int)):
            keep = [keep]
        if use_nnapi and not hasattr(sys, "getandroidapilevel"):
            # Elsewhere the runtime has a stub that accepts the option and does nothing.
            raise DelegateError("use_nnapi needs Android; leave it off on this platform")
        settings = Options(
            checked_count(num_threads, "num_threads", MAX_THREADS),
            None if xnnpack is None else bool(xnnpack),
            tuple(map(checked_delegate, delegates)),
            {name: _checked_op(name, op) for name, op in (custom_ops or {}).items()},
            links,
            bool(allow_fp16),
            bool(use_nnapi),
            bool(allow_buffer_handle_output),
            tuple(sorted({tensor_index(layout, key) for key in keep})),
            None if weight_cache is None else os.path.abspath(os.fsdecode(weight_cache)),
            bool(profile),
            chosen,
        )

        graph = layout.subgraphs[0]
        hidden = [
            index
            for index in settings.keep
            if index not in graph.inputs + graph.outputs and not graph.tensors[index].is_constant
        ]
        if not hidden:
            return cls(model, runtime, settings, model._buffer)
        from tflite_cy._optimize.keep_tensors import with_extra_outputs

        return cls(model, runtime, settings, with_extra_outputs(model._buffer, hidden))

    def changed(self, **options: Any) -> InterpreterBuilder:
        return self._replace(settings=self.settings._replace(**options))

    def build(
        self, shapes: Shapes, profiler: Profiler | None
    ) -> tuple[NativeInterpreter, Callbacks | None]:
        """Create a native interpreter, give its inputs `shapes` and apply the delegates."""
        check_threads(self.settings.num_threads)
        wants_xnnpack, insists = self._xnnpack_choice()
        cache_file = None
        if self.settings.weight_cache is not None:
            from .weight_cache import ready_file

            cache_file = ready_file(self, lambda path: self._fill_cache(shapes, path))
        native, callbacks = self._build_without_xnnpack(shapes, profiler)
        if wants_xnnpack:
            try:
                self._apply_xnnpack(native, cache_file)
            except DelegateError as error:
                if insists:
                    raise
                # A failed delegate takes all the earlier ones with it.
                log(f"running without XNNPACK: {error}")
                native, callbacks = self._build_without_xnnpack(shapes, profiler)
        native.read_plans()
        return native, callbacks

    def _xnnpack_choice(self) -> tuple[bool, bool]:
        """Say whether to try XNNPACK, and whether its failure is an error."""
        settings = self.settings
        needs = [name for name in ("allow_fp16", "weight_cache") if getattr(settings, name)]
        if settings.xnnpack is False:
            if needs:
                raise DelegateError(f"{needs[0]} works through XNNPACK: drop xnnpack=False")
            return False, False
        if len(needs) > 1:
            # Half precision makes new weights, and the cache aborts on any that it does not know.
            raise DelegateError("allow_fp16 cannot be combined with weight_cache: drop one")
        insists = bool(settings.xnnpack or needs)
        obstacle = self._xnnpack_obstacle()
        if obstacle is not None and insists:
            raise obstacle
        if obstacle is not None:
            log(f"running without XNNPACK: {obstacle}")
        return insists or not (obstacle or self.library._missing["XNNPACK"]), insists

    def _xnnpack_obstacle(self) -> TFLiteError | None:
        layout = self.model._layout
        if layout.max_rank > MAX_XNNPACK_RANK:
            return ShapeError(
                f"{self.model._name} has a tensor of rank {layout.max_rank}, and XNNPACK's limit "
                f"is {MAX_XNNPACK_RANK}. Pass xnnpack=False."
            )
        kept = self.settings.keep
        for index in unpacked_weights(layout.subgraphs[0]).intersection(kept) if kept else ():
            return DelegateError(
                f"tensor {index} is a weight that XNNPACK unpacks into its own memory, so it "
                "cannot be kept. Pass xnnpack=False."
            )
        return None

    def _apply_xnnpack(self, native: NativeInterpreter, cache_file: str | None) -> None:
        settings = self.settings
        with runtime_stderr_logged(cache_file is not None and not self.library._is_quiet):
            delegate = create_xnnpack(
                self.library,
                settings.num_threads,
                settings.allow_fp16,
                self.latest_operators,
                cache_file,
            )
            native.apply(delegate)

    def _fill_cache(self, shapes: Shapes, path: str) -> None:
        native, callbacks = self._build_without_xnnpack(shapes, None)
        self._apply_xnnpack(native, path)
        # A runtime may write the file only when the graph is first prepared.
        with runtime_stderr_logged(not self.library._is_quiet):
            native.prepare_main_graph()
        del callbacks

    def _build_without_xnnpack(
        self, shapes: Shapes, profiler: Profiler | None
    ) -> tuple[NativeInterpreter, Callbacks | None]:
        settings, layout = self.settings, self.model._layout
        native = NativeInterpreter(self.library, self.buffer, layout)
        callbacks = Callbacks(native)
        for name, op in settings.custom_ops.items():
            callbacks.add_op(name, op, layout.custom_op_versions.get(name, ()))
        native.create(self.model._name, settings, profiler)
        for subgraph, resized in shapes.items():
            for index, shape in resized.items():
                native.resize(subgraph, index, shape)
        for delegate in settings.delegates:
            try:
                if isinstance(delegate, Plugin):
                    with runtime_stderr_logged(not self.library._is_quiet):
                        native.apply(delegate._instance(), True)
                else:
                    native.apply(callbacks.wrap_delegate(delegate))
            except DelegateError:
                callbacks.raise_failure(DelegateError)
                raise
        return native, callbacks if callbacks.is_used else None


def _check_declared_sizes(model: Model) -> None:
    for graph in model._layout.subgraphs:
        for info in graph.tensors:
            # The full check is too slow to run on every tensor.
            if not info.is_constant and not 0 < math.prod(info.shape) < 1 << 20:
                what = f"tensor {info.name!r} of {model._name}"
                checked_shape(info.shape, info.element.bits, what)
