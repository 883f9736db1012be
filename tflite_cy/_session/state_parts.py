"""Finds where an interpreter keeps its state, and refuses by name what cannot be captured."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tflite_cy._runtime.plan import Runner
from tflite_cy._schema import op_traits
from tflite_cy.errors import DelegateError, ModelError, ShapeError

if TYPE_CHECKING:
    from tflite_cy._arrays.dtypes import ElementType
    from tflite_cy._arrays.shapes import Shape
    from tflite_cy._runtime.interpreter import NativeInterpreter
    from tflite_cy._schema.description import Layout, Operator, Subgraph, TensorInfo

    from .options import Options

    # Each part's key, the name of its type, and its shape: None for a variable never assigned.
    Form = tuple[tuple[tuple[str | int, ...], str, Shape | None], ...]

# These are in the keys, and so in pickles.
FED_INPUT, VARIABLE_TENSOR, RESOURCE_VARIABLE = "input", "tensor", "variable"
OR_RESET = " To go on without that state, call reset() first."


class Part(NamedTuple):
    """One array of the state.

    Attributes
    ----------
    key : tuple
        Its kind, and what identifies it in the model whatever the options.
    subgraph, at : int
        Its tensor, or a variable's VAR_HANDLE node.
    shapes : set or None
        Those that it can take besides its present one. None allows any.
    """

    key: tuple[str | int, ...]
    label: str
    element: ElementType
    subgraph: int
    at: int
    shapes: frozenset[Shape] | None = frozenset()


class StateParts(NamedTuple):
    """`graphs` must be allocated, and then `initializers`, as (subgraph, node), must have run."""

    parts: tuple[Part, ...]
    graphs: tuple[int, ...]
    initializers: tuple[tuple[int, int], ...]


class _Access(NamedTuple):
    """A node that reads or assigns a variable. `name` is None if its handle is an argument."""

    name: tuple[str, str] | None
    value: TensorInfo
    reads: bool
    runs_once: bool
    is_in_xnnpack: bool


def find_state(
    native: NativeInterpreter, options: Options, allocated: Container[int] = ()
) -> StateParts:
    """`allocated` has the subgraphs that are known to take their present shapes."""
    layout = native.layout
    _refuse_hidden_state(native, options)
    main = layout.subgraphs[0]
    fed = sorted({main.inputs[target] for target in (options.feedback or {}).values()})
    tensors = [
        _tensor_part(FED_INPUT, main, main.tensors[index], "fed input") for index in fed
    ] + list(_variable_tensors(layout))
    variables = list(_resource_variables(native, options.allow_fp16))
    calls = _initializer_calls(layout, allocated) if variables else ()
    graphs = {part.subgraph for part in tensors} | {subgraph for subgraph, _ in calls}
    return StateParts((*tensors, *variables), tuple(sorted(graphs)), calls)


def check_carries(native: NativeInterpreter, options: Options) -> None:
    """Refuse new options under which the present state could not be put back."""
    try:
        find_state(native, options)
    except ModelError as error:
        reason = str(error).partition(": ")[2].rstrip(".")
        raise DelegateError(f"the state cannot be kept: {reason}.{OR_RESET}") from None


def refuse_python_state(native: NativeInterpreter, options: Options) -> None:
    """Nothing can tell what Python code keeps between calls, so it must say."""
    ops = [
        (f"the Python op {name!r}", op)
        for name, op in (options.custom_ops or {}).items()
        if name in native.layout.custom_op_versions
    ]
    _refuse_any_that_keeps_state([*ops, *_delegates_at_work(native, options)])


def refuse_compiled_state(native: NativeInterpreter, options: Options) -> None:
    """A copy or a rebuild gets the delegates, but not the functions that their `compile` gave."""
    _refuse_any_that_keeps_state(compiling_delegates(native, options), OR_RESET)


def compiling_delegates(native: NativeInterpreter, options: Options) -> list[tuple[str, object]]:
    """Find the Python delegates whose compiled functions may remember earlier calls."""
    from tflite_cy._custom_ops.base import Delegate

    return [
        (label, delegate)
        for label, delegate in _delegates_at_work(native, options)
        if isinstance(delegate, Delegate) and type(delegate).compile is not Delegate.compile
        if delegate.keeps_state
    ]


def _delegates_at_work(native: NativeInterpreter, options: Options) -> Iterator[tuple[str, object]]:
    at_work = {step.name for step in native.plan.run_by(Runner.DELEGATE)}
    for delegate in options.delegates:
        if type(delegate).__name__ in at_work:
            yield f"the delegate {type(delegate).__name__}", delegate


def _refuse_any_that_keeps_state(suspects: Iterable[tuple[str, object]], advice: str = "") -> None:
    for label, suspect in suspects:
        if getattr(suspect, "keeps_state", True):
            raise DelegateError(
                f"{label} may keep state of its own, which cannot be captured. If it keeps none, "
                f"give it the attribute keeps_state = False.{advice}"
            )


def check_form(parts: tuple[Part, ...], present: Form, given: Form) -> None:
    """Refuse a state that the parts, which now have the form `present`, cannot take."""
    if [entry[:2] for entry in given] != [entry[:2] for entry in present]:
        raise ValueError("the state does not have the arrays that this model keeps")
    for part, (_, _, shape), (_, _, wanted) in zip(parts, present, given, strict=True):
        is_unassigned = wanted is None and part.key[0] == RESOURCE_VARIABLE
        if not (wanted == shape or is_unassigned or part.shapes is None or wanted in part.shapes):
            raise ShapeError(
                f"the state has shape {wanted} for {part.label}, which here has shape {shape}. "
                "Give the inputs the shapes that they had when the state was taken."
            )


def _refusal(reason: str) -> ModelError:
    return ModelError(f"the state cannot be captured: {reason}")


def _builtin_nodes(layout: Layout, *names: str) -> Iterator[tuple[Subgraph, Operator]]:
    for graph in layout.subgraphs:
        for node in graph.operators:
            if node.name in names and not node.is_custom:
                yield graph, node


def _refuse_hidden_state(native: NativeInterpreter, options: Options) -> None:
    initializers = native.layout.initializers
    python_delegates = {type(delegate).__name__ for delegate in options.delegates}
    in_xnnpack = native.plan.nodes_run_by(Runner.XNNPACK)
    for graph in native.layout.subgraphs:
        steps = native.plan.subgraphs[graph.index]
        delegates = {at: step.delegate for step in steps for at in step.nodes}
        for node in graph.operators:
            delegate = delegates.get(node.index)
            is_variable_op = not node.is_custom and node.name in op_traits.VARIABLE_OPS
            if not is_variable_op and op_traits.keeps_state(node, graph.index in initializers):
                raise _refusal(f"{node.name} keeps some inside its kernel")
            is_known = (
                not node.is_custom
                or node.name in op_traits.STATELESS_CUSTOM_OPS
                or op_traits.supplier(node.name) == "Flex"
            )
            is_python = node.name in (options.custom_ops or ()) or delegate in python_delegates
            if not (is_known or is_python):
                raise _refusal(f"the custom op {node.name} may keep some inside its kernel")
            kept = node.inputs[1::3] if node.name == "LSTM" and len(node.inputs) == 5 else ()
            if not all(graph.tensors[at].is_variable for at in kept):
                raise _refusal("a basic LSTM keeps some in its operands")
            if delegate is None:
                continue
            if (graph.index, node.index) in in_xnnpack:
                if is_variable_op and not native.library._capabilities.xnnpack_shares_variables:
                    raise _refusal("this runtime's XNNPACK holds a variable. Pass xnnpack=False.")
            elif (
                is_variable_op
                or op_traits.callees_of(node)
                or any(at >= 0 and graph.tensors[at].is_variable for at in node.inputs)
            ):
                raise _refusal(f"the delegate {delegate} runs {node.name}, and may hold some")


def _tensor_part(kind: str, graph: Subgraph, info: TensorInfo, role: str) -> Part:
    if not info.element.bits:
        raise _refusal(f"{info.label(role)} is a {info.element.name}")
    key = kind, graph.index, info.index
    return Part(key, info.label(role), info.element, graph.index, info.index)


def _variable_tensors(layout: Layout) -> Iterator[Part]:
    callees = {callee for graph in layout.subgraphs for callee in graph.callees}
    entries = layout.entry_points
    for graph in layout.subgraphs if layout.has_variable_tensors else ():
        for info in graph.tensors:
            if info.is_variable and graph.index in callees:
                # The caller frees and plans its callee's memory as it likes.
                raise _refusal(f"{info.label('variable')} is inside a control-flow op")
            if info.is_variable and graph.index in entries:
                yield _tensor_part(VARIABLE_TENSOR, graph, info, "variable")


def _accesses(native: NativeInterpreter) -> Iterator[_Access]:
    in_xnnpack = native.plan.nodes_run_by(Runner.XNNPACK)
    entries = native.layout.entry_points
    for graph, node, name in native.program.variables.accesses:
        reads = node.name == "READ_VARIABLE"
        if (len(node.inputs), len(node.outputs)) != ((1, 1) if reads else (2, 0)):
            raise _refusal(f"a {node.name} has the wrong number of operands")
        handle = graph.tensors[node.inputs[0]]
        if name is None and (
            handle.is_constant
            or handle.element.name != "resource"
            or (graph.index in entries and handle.index in graph.inputs)
        ):
            raise _refusal(f"a {node.name} has a handle that no VAR_HANDLE makes")
        value = graph.tensors[node.outputs[0] if reads else node.inputs[1]]
        runs_once = graph.index in native.layout.initializers
        yield _Access(name, value, reads, runs_once, (graph.index, node.index) in in_xnnpack)


def _likeness(access: _Access) -> object:
    return access.value.element.name, access.value.shape, *access[2:]


def _resource_variables(native: NativeInterpreter, allow_fp16: bool) -> Iterator[Part]:
    by_name: dict[tuple[str, str] | None, list[_Access]] = {}
    for access in _accesses(native):
        by_name.setdefault(access.name, []).append(access)
    # An access with no name may be to any variable. Those that are alike need count only once.
    unnamed = list({_likeness(access): access for access in by_name.get(None, [])}.values())
    for name, where in sorted(native.program.variables.handles.items()):
        direct = by_name.get(name, [])
        possible = direct + unnamed
        changes = any(not access.reads and not access.runs_once for access in possible)
        if not (changes and any(access.reads for access in possible)):
            continue
        label = f"variable {name[1]!r}"
        elements = {
            access.value.element.name: access.value.element for access in direct or possible
        }
        element, *others = elements.values()
        if others or element.bits < 8:
            raise _refusal(f"{label} holds {' and '.join(elements)} values")
        is_in_xnnpack = any(access.is_in_xnnpack for access in possible)
        if allow_fp16 and is_in_xnnpack and element.name == "float32":
            # It fills half of the variable's bytes, which still count as float32.
            raise _refusal(f"XNNPACK keeps {label} in half precision. Leave allow_fp16 off.")
        # Only a builtin read of no declared shape looks at the variable's own.
        is_fixed = is_in_xnnpack or any(access.reads and access.value.shape for access in possible)
        shapes = frozenset(access.value.shape for access in possible) if is_fixed else None
        yield Part((RESOURCE_VARIABLE, *name), label, element, *where, shapes)


def _initializer_calls(layout: Layout, allocated: Container[int]) -> tuple[tuple[int, int], ...]:
    """Find the CALL_ONCE nodes. Running them early is the same only if they come first anyway."""
    every = list(_builtin_nodes(layout, "CALL_ONCE"))
    wanted = list(dict.fromkeys(op_traits.callees_of(node) for _, node in every))
    calls: tuple[tuple[int, int], ...] = ()
    for index in sorted(layout.entry_points if every else (), key=lambda at: at not in allocated):
        graph = layout.subgraphs[index]
        nodes = [
            node
            for node in graph.operators
            if node.name in ("READ_VARIABLE", "ASSIGN_VARIABLE") or op_traits.callees_of(node)
        ]
        first = [node for node in nodes[: len(wanted)] if node.name == "CALL_ONCE"]
        if nodes and list(map(op_traits.callees_of, first)) != wanted:
            raise _refusal(f"subgraph {graph.index} can use variables before CALL_ONCE sets them")
        calls = calls or tuple((graph.index, node.index) for node in first)
    return calls
