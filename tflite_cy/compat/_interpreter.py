"""The official binding's classes. Their per-frame methods come from the compiled bases."""

from __future__ import annotations

import enum
import operator
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tflite_cy._arrays.shapes import matches_declared
from tflite_cy._interpreter.interpreter import find_signature
from tflite_cy._library.library import Library
from tflite_cy._model.model import Model
from tflite_cy._runtime.threads import MAX_THREADS
from tflite_cy._session.build import InterpreterBuilder
from tflite_cy._session.options import Options, checked_delegate
from tflite_cy._session.session import Session
from tflite_cy.errors import DelegateError, ModelError

from ._core import InterpreterBase, SignatureCall
from ._details import TensorDetails
from ._messages import invalid_index
from ._plan import Step, steps_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Buffer

    from tflite_cy._custom_ops.base import Delegate
    from tflite_cy._custom_ops.plugin import Plugin

Details = dict[str, Any]


@enum.unique
class OpResolverType(enum.Enum):
    """Which kernels run. `AUTO` and `BUILTIN` add XNNPACK; `BUILTIN_REF` is not available."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


OpResolverType.__module__ = "tflite_cy.compat"


class Interpreter(InterpreterBase):
    """Runs a model, as ``ai_edge_litert.interpreter.Interpreter`` does. Threads take turns.

    Parameters
    ----------
    model_path : str or path-like, optional
    model_content : bytes-like object, optional
        Give one of the two. The model is copied.
    experimental_delegates : list, optional
        Results of `load_delegate`, or instances of `tflite_cy.Delegate`.
    num_threads : int, optional
        One by default.
    experimental_op_resolver_type : OpResolverType
    experimental_preserve_all_tensors : bool
        Keep every tensor of the main graph, of signatures and of composites' bodies in memory.
        Without it, reading an inner tensor may repeat the invoke on a copy of the model.
    experimental_default_delegate_latest_features : bool
        Use XNNPACK, with its newest operators.
    experimental_compress_quantization_zero_points : bool
        Report one zero point for a tensor whose channels all share it.
    experimental_disable_delegate_clustering, experimental_disable_delegate_node_fusion, \
experimental_force_delegate_node_profiling : bool
        The C API has no such options, so True raises `NotImplementedError`.
    """

    __module__ = "tflite_cy.compat"

    def __init__(
        self,
        model_path: str | bytes | os.PathLike[str] | None = None,
        model_content: Buffer | None = None,
        experimental_delegates: Iterable[Delegate | Plugin] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        _refuse_unavailable(
            experimental_disable_delegate_clustering=experimental_disable_delegate_clustering,
            experimental_disable_delegate_node_fusion=experimental_disable_delegate_node_fusion,
            experimental_force_delegate_node_profiling=experimental_force_delegate_node_profiling,
        )
        latest = bool(experimental_default_delegate_latest_features)
        wants_xnnpack = _wants_xnnpack(experimental_op_resolver_type) or latest
        threads = _thread_count(num_threads)
        model = _load(model_path, model_content)
        options = Options(
            num_threads=threads,
            xnnpack=None if wants_xnnpack else False,
            delegates=tuple(map(checked_delegate, experimental_delegates or ())),
        )
        builder = InterpreterBuilder.of(model, options)._replace(latest_operators=latest)
        bodies: dict[int, dict[int, list[int]]] = {}
        if experimental_preserve_all_tensors:
            from ._preserve import preserving

            builder, bodies = preserving(builder)
        try:
            # As in the official binding, resource variables outlast a resize and a failed invoke.
            session = Session(builder, guards_state=False)
        except DelegateError as error:
            raise RuntimeError(str(error)) from error
        self._attach(session, bodies)
        # Mangled, because programs subclass this and name their own attributes freely.
        self.__session = session
        self.__layout = model._layout
        self.__compresses = experimental_compress_quantization_zero_points
        self.__details: dict[tuple[int, int], TensorDetails] = {}
        self.__steps: list[Step] | None = None

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self.__compresses

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        """Give a tensor the shape that the next `allocate_tensors` will plan for.

        Parameters
        ----------
        input_index : int
            The tensor's ``"index"``, not its position among the inputs.
        tensor_size : sequence of int
        strict : bool
            Let only the axes that the model declares as -1 change.
        """
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise ValueError(f"Shape should be 1D instead of {sizes.ndim}.")
        shape, index = tuple(sizes.tolist()), operator.index(input_index)
        count = len(self.__layout.subgraphs[0].tensors)
        if not 0 <= index < count:
            raise RuntimeError(str(invalid_index("tensor", index, count)))
        if strict:
            declared = self.__declared(index, 0).signature or self._shape_of(index, 0)
            _check_strict(index, shape, declared)
        self._request_shape(index, shape)

    def num_subgraphs(self) -> int:
        return len(self.__layout.subgraphs)

    def get_input_details(self) -> list[Details]:
        """Describe each input, in new dicts. See `get_tensor_details`."""
        return [self._get_tensor_details(at, 0) for at in self.__layout.subgraphs[0].inputs]

    def get_output_details(self) -> list[Details]:
        """Describe each output, in new dicts. See `get_tensor_details`."""
        return [self._get_tensor_details(at, 0) for at in self.__layout.subgraphs[0].outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """Describe each tensor that the model declares. It needs no allocation.

        Returns
        -------
        list of dict
            With the keys name, index, shape, shape_signature, dtype, quantization,
            quantization_parameters and sparsity_parameters.
        """
        if not 0 <= subgraph_index < self.num_subgraphs():
            raise ValueError(
                f"subgraph_index is out of range: {subgraph_index} is not one of the model's "
                f"{self.num_subgraphs()} subgraphs"
            )
        tensors = self.__layout.subgraphs[subgraph_index].tensors
        return [self._get_tensor_details(info.index, subgraph_index) for info in tensors]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """Give the sorted names of each signature's "inputs" and "outputs", by its key."""
        return {
            key: {side: list(names) for side, names in sides.items()}
            for key, sides in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """Give a callable for a signature. A model that has only one needs no key."""
        if signature_key is None:
            keys = [entry.key for entry in self.__layout.signatures]
            if len(keys) != 1:
                raise ValueError(
                    f"signature_key is None and model has {len(keys)} Signatures: {keys}. "
                    "It may be left out only if there is exactly one."
                )
            signature_key = keys[0]
        return SignatureRunner(self, signature_key)

    # The official binding marks the next five as private, yet programs call them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            entry.key: {"inputs": _by_name(entry.inputs), "outputs": _by_name(entry.outputs)}
            for entry in self.__layout.signatures
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        index, subgraph = int(tensor_index), int(subgraph_index)
        shape = self._shape_of(index, subgraph)
        return self.__declared(index, subgraph).details(shape)

    def _get_ops_details(self) -> list[Details]:
        return [self.__describe_op(at, *node) for at, node in enumerate(self.__nodes())]

    def _get_op_details(self, op_index: int) -> Details:
        nodes = self.__nodes()
        if not 0 <= op_index < len(nodes):
            raise ValueError(f"Invalid node index {op_index}: there are {len(nodes)} nodes")
        return self.__describe_op(int(op_index), *nodes[op_index])

    def _native_handle(self) -> NoReturn:
        raise NotImplementedError(
            "_native_handle() is the address of a C++ tflite::Interpreter, which the TFLite C API "
            "does not give out"
        )

    def _entry_point(self, key: str) -> int:
        """Give the subgraph of a signature that is safe to call."""
        return find_signature(self.__layout, key).subgraph

    def __declared(self, index: int, subgraph: int) -> TensorDetails:
        if (subgraph, index) not in self.__details:
            self.__details[subgraph, index] = TensorDetails.read(
                self.__layout.subgraphs[subgraph].tensors[index],
                partial(InterpreterBase.get_tensor, self, subgraph_index=subgraph),
                self.__compresses,
            )
        return self.__details[subgraph, index]

    def __nodes(self) -> list[tuple[str, Sequence[int], Sequence[int]]]:
        """The model's nodes, and then one for each partition that a delegate took."""
        if self.__steps is None:
            self.__steps = self.__session.locked(steps_of, 0)
        # The official binding applies XNNPACK only when it first allocates.
        hidden = (None,) if self._has_allocated else (None, "XNNPACK")
        graph = self.__layout.subgraphs[0]
        nodes: list[tuple[str, Sequence[int], Sequence[int]]]
        nodes = [(node.name, node.inputs, node.outputs) for node in graph.operators]
        for delegate, *sides in self.__steps:
            if delegate not in hidden:
                # An inlined body's tensors have no number in this graph of the model.
                inputs, outputs = ([at for at in side if at < len(graph.tensors)] for side in sides)
                nodes.append(("DELEGATE", inputs, outputs))
        return nodes

    def __describe_op(
        self, index: int, name: str, inputs: Sequence[int], outputs: Sequence[int]
    ) -> Details:
        return {
            "index": index,
            "op_name": name,
            "inputs": np.array(inputs, np.int32),
            "outputs": np.array(outputs, np.int32),
            "operand_types": [self.__declared(at, 0).dtype for at in inputs if at >= 0],
            "result_types": [self.__declared(at, 0).dtype for at in outputs if at >= 0],
        }


class InterpreterWithCustomOps(Interpreter):
    """An `Interpreter`. Any registerer raises `NotImplementedError`, as it needs a C++ object."""

    __module__ = "tflite_cy.compat"

    def __init__(
        self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any
    ) -> None:
        if custom_op_registerers:
            raise NotImplementedError(
                "custom_op_registerers need a C++ op resolver, which the TFLite C API does not "
                "give out. tflite_cy.Interpreter takes ops written in Python, as custom_ops=."
            )
        super().__init__(**kwargs)


class SignatureRunner(SignatureCall):
    """Runs a signature: call it with an array for each input, by name, for a dict of copies.

    It resizes and allocates by itself, casts nothing, and releases the GIL while the model runs.
    """

    __module__ = "tflite_cy.compat"

    def __init__(
        self, interpreter: Interpreter | None = None, signature_key: str | None = None
    ) -> None:
        if interpreter is None:
            raise ValueError("None interpreter provided.")
        if not signature_key:
            raise ValueError("None signature_key provided.")
        signatures = interpreter._get_full_signature_list()
        if signature_key not in signatures:
            raise ValueError(
                f'Invalid signature_key provided: "{signature_key}". '
                f"The keys are {list(signatures)}."
            )
        subgraph, sides = interpreter._entry_point(signature_key), signatures[signature_key]
        self._attach(interpreter, subgraph, sides["inputs"], sides["outputs"])
        self._interpreter, self._subgraph_index = interpreter, subgraph
        self._signature_key, self._signature_def = signature_key, sides

    def get_input_details(self) -> dict[str, Details]:
        """Describe each input, by its name in the signature."""
        return self._describe("inputs")

    def get_output_details(self) -> dict[str, Details]:
        """Describe each output, by its name in the signature."""
        return self._describe("outputs")

    def _describe(self, side: str) -> dict[str, Details]:
        return {
            name: self._interpreter._get_tensor_details(index, self._subgraph_index)
            for name, index in self._signature_def[side].items()
        }


def set_defaults(given: dict[str, Any]) -> None:
    """Change the defaults of `Interpreter`'s options, unless it would refuse one of them."""
    init = Interpreter.__init__
    names = init.__code__.co_varnames[1 : init.__code__.co_argcount]
    options = [name for name in names if not name.startswith("model_")]
    for name in given.keys() - options:
        raise TypeError(f"install() has no default for {name!r}. The options are {options}.")
    values = dict(zip(names, init.__defaults__ or (), strict=True)) | given
    _refuse_unavailable(**values)
    _wants_xnnpack(values["experimental_op_resolver_type"])
    _thread_count(values["num_threads"])
    if (delegates := values["experimental_delegates"]) is not None:
        values["experimental_delegates"] = tuple(map(checked_delegate, delegates))
    init.__defaults__ = tuple(values.values())


def _refuse_unavailable(**options: object) -> None:
    for name, is_set in options.items():
        if name.startswith(("experimental_disable_", "experimental_force_")) and is_set:
            raise NotImplementedError(f"the TFLite C API has no {name}")


def _by_name(indices: dict[str, int]) -> dict[str, int]:
    return dict(sorted(indices.items()))


def _wants_xnnpack(resolver: object) -> bool:
    # By name, so that a member of the official enum serves too.
    name = resolver.name if isinstance(resolver, enum.Enum) else None
    if name not in OpResolverType.__members__:
        raise ValueError(f"Unrecognized passed in op resolver type: {resolver}")
    if name == "BUILTIN_REF":
        raise NotImplementedError(
            "the TFLite C API cannot select the reference kernels of BUILTIN_REF. "
            "BUILTIN_WITHOUT_DEFAULT_DELEGATES is the nearest."
        )
    return name != "BUILTIN_WITHOUT_DEFAULT_DELEGATES"


def _thread_count(num_threads: object) -> int:
    if num_threads is None:
        return 1
    if not isinstance(num_threads, int):
        raise ValueError(f"type of num_threads should be int, got {type(num_threads).__name__}")
    if num_threads < 1:
        raise ValueError(f"num_threads should >= 1, got {num_threads}")
    return min(num_threads, MAX_THREADS)


def _load(path: str | bytes | os.PathLike[str] | None, content: Buffer | None) -> Model:
    has_content = content is not None and memoryview(content).nbytes > 0
    if path and has_content:
        raise ValueError("Can't both provide `model_path` and `model_content`")
    if not path and not has_content:
        raise ValueError("`model_path` or `model_content` must be specified.")
    source = os.fsdecode(path) if path else memoryview(content)  # type: ignore[arg-type]
    library = Library.default()
    try:
        return Model(source, library=library)
    except OSError as error:
        raise ValueError(f"Could not open '{source}'. {error.strerror}.") from error
    except ModelError as error:
        raise ValueError(f"The model is not a valid Flatbuffer buffer: {error}") from None


def _check_strict(index: int, shape: tuple[int, ...], declared: tuple[int, ...]) -> None:
    if not matches_declared(shape, declared):
        raise RuntimeError(
            f"Attempting to resize tensor {index}, declared as {list(declared)}, to {list(shape)}. "
            "ResizeInputTensorStrict only allows mutating unknown dimensions, which are -1."
        )
