"""Which ops keep state that resetting the variable tensors does not clear."""

from collections.abc import Iterable

from .description import Operator, Subgraph

FLEX_PREFIX = "Flex"

_BUILTINS = frozenset(
    {"ASSIGN_VARIABLE", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
)
# Prefixes of TensorFlow op names: variables, mutable tables, queues and seeded generators.
_TENSORFLOW_OPS = (
    "Apply",
    "Assign",
    "CountUpTo",
    "LookupTableInsert",
    "LookupTableRemove",
    "Multinomial",
    "MutableDenseHashTable",
    "MutableHashTable",
    "ParameterizedTruncatedNormal",
    "QueueDequeue",
    "QueueEnqueue",
    "Random",
    "ResourceApply",
    "ResourceCountUpTo",
    "ResourceScatter",
    "ResourceSparseApply",
    "ResourceStridedSliceAssign",
    "RngReadAndSkip",
    "RngSkip",
    "SparseApply",
    "Stateful",
    "StridedSliceAssign",
    "TruncatedNormal",
    "Variable",
)
_FLEX_OPS = tuple(FLEX_PREFIX + name for name in _TENSORFLOW_OPS)
_FLEX_LOOKALIKES = frozenset({"FlexVariableShape"})
# Filling a table is state, unless it happens once, before anything else runs.
_TABLE_FILLERS = ("HASHTABLE_IMPORT", "FlexLookupTableImport", "FlexInitializeTable")


def has_hidden_state(subgraphs: Iterable[Subgraph], initializers: set[int]) -> bool:
    return any(
        _keeps_state(operator, subgraph.index in initializers)
        for subgraph in subgraphs
        for operator in subgraph.operators
    )


def _keeps_state(operator: Operator, runs_once: bool) -> bool:
    if operator.name.startswith(_TABLE_FILLERS):
        return not runs_once
    if operator.is_custom:
        return operator.name.startswith(_FLEX_OPS) and operator.name not in _FLEX_LOOKALIKES
    return operator.name in _BUILTINS
