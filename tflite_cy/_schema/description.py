"""The immutable description of a model's graphs."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor as the file declares it. `position` locates its table, for rarer details."""

    index: int
    name: str
    type_name: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]
    is_variable: bool
    is_constant: bool
    position: int = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Operator:
    """A node. `name` is the builtin name or the custom code; an omitted operand is -1."""

    index: int
    name: str
    code: int
    is_custom: bool
    version: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    custom_options: memoryview | bytes = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Subgraph:
    """A graph. `callees` are the subgraphs that its nodes call directly."""

    index: int
    name: str
    tensors: tuple[TensorInfo, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    callees: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class SignatureDef:
    """An entry point. `inputs` and `outputs` map names to tensor indices, in the graph's order."""

    key: str
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


@dataclass(frozen=True, slots=True)
class SignatureNames:
    """The names of a signature's `inputs` and `outputs`, in the graph's order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Layout:
    """Everything that the binding needs to know before it calls the runtime.

    Attributes
    ----------
    has_hidden_state : bool
        Whether it holds state that only a new native interpreter resets.
    has_appended_buffers : bool
        Whether weights or custom options are stored after the flatbuffer.
    custom_op_versions : dict
        The versions in use of each custom op, Flex ops included.
    constants_end : int
        The offset just past the last byte of any constant.
    """

    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[SignatureDef, ...]
    description: str
    max_rank: int
    has_variable_tensors: bool
    has_hidden_state: bool
    has_appended_buffers: bool
    custom_op_versions: dict[str, tuple[int, ...]]
    constants_end: int
