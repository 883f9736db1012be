"""Looking inputs and outputs up by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, SupportsIndex, TypeVar, overload

import numpy as np

from tflite_cy._pickling import checked_state, versioned
from tflite_cy._schema.op_traits import DETECTION_POSTPROCESS

if TYPE_CHECKING:
    from tflite_cy._schema.description import Layout, Operator, SignatureDef, Subgraph

_T = TypeVar("_T")
# Gives each position's name in the model's metadata, or None where it has no usable one.
_MetadataReader = Callable[[], Iterable[str | None]]
# What TFLite_Detection_PostProcess computes, in the order of its outputs.
DETECTOR_ROLES = ("boxes", "classes", "scores", "count")


class Names:
    """The names of a graph's inputs or outputs. Each has one name, and may have an alias.

    An output may have a third in the metadata, which is read only once the others have failed.
    Last come `roles`, which give the position of each of a detector's `DETECTOR_ROLES`.
    """

    __slots__ = (
        *("_metadata_names", "_read_metadata"),
        *("aliases", "kind", "names", "positions", "roles"),
    )

    def __init__(
        self,
        kind: str,
        names: Iterable[str],
        aliases: Iterable[str],
        read_metadata: _MetadataReader | None = None,
        roles: dict[str, int] | None = None,
    ) -> None:
        self.kind, self.roles = kind, roles or {}
        self.names = tuple(names)
        self.aliases = tuple(aliases)
        self.positions: dict[str, int] = {}
        for position, name in (*enumerate(self.names), *enumerate(self.aliases)):
            self.positions.setdefault(name, position)
        self._read_metadata = read_metadata
        self._metadata_names: tuple[str | None, ...] | None = None

    @property
    def metadata_names(self) -> tuple[str | None, ...]:
        if self._metadata_names is None:
            read = self._read_metadata
            self._metadata_names = tuple(read()) if read else (None,) * len(self.names)
        return self._metadata_names

    def subset(self, positions: Sequence[int]) -> Names:
        return Names(
            self.kind,
            [self.names[at] for at in positions],
            [self.aliases[at] for at in positions],
            self._read_metadata and (lambda: [self.metadata_names[at] for at in positions]),
            {role: positions.index(at) for role, at in self.roles.items() if at in positions},
        )

    def find(self, name: str) -> int | None:
        if name in self.positions:
            return self.positions[name]
        if name in self.metadata_names:
            return self.metadata_names.index(name)
        return self.roles.get(name)

    def completions(self) -> list[str]:
        """Every name that is a key."""
        keys = *self.positions, *self.metadata_names, *self.roles
        return list(dict.fromkeys(filter(None, keys)))

    def metadata_note(self) -> str:
        """The end of a message that lists the names."""
        names = list(filter(None, self.metadata_names))
        note = f", and in the metadata {names}" if names else ""
        return f"{note}, and by role {list(self.roles)}" if self.roles else note

    def listing(self, forms: Sequence[str]) -> str:
        """For a repr, each name with its tensor's type and shape, for as many as have `forms`."""
        shown = [f"{name!r}: {form}" for name, form in zip(self.names, forms, strict=False)]
        if len(shown) < len(self.names):
            shown.append(f"{len(self.names) - len(shown)} more")
        return f"({', '.join(shown)})"

    def keys(self) -> tuple[str | int, ...]:
        """A key that finds each position: its name, or its number if an earlier one has that."""
        return tuple(
            name if self.positions[name] == at else at for at, name in enumerate(self.names)
        )

    def position(self, key: str | SupportsIndex) -> int:
        if isinstance(key, str):
            position = self.find(key)
            if position is None:
                raise KeyError(
                    f"no {self.kind} is named {key!r}; "
                    f"the names are {list(self.names)}{self.metadata_note()}"
                )
            return position
        try:
            position = operator.index(key)
        except TypeError:
            article = "a" if self.kind == "tensor" else "an"
            raise TypeError(
                f"{article} {self.kind} is chosen by position or name, got {type(key).__name__}"
            ) from None
        if not -len(self.names) <= position < len(self.names):
            raise IndexError(f"there is no {self.kind} {position}: the count is {len(self.names)}")
        return position % len(self.names)

    def matches(self, name: str) -> list[int]:
        """Every position that has this name, or else this alias, or else this metadata name."""
        for among in self.names, self.aliases:
            if name in among:
                return [at for at, each in enumerate(among) if each == name]
        position = self.find(name)
        return [] if position is None else [position]

    def first(
        self, matches: list[int], item: object, start: SupportsIndex, stop: SupportsIndex | None
    ) -> int:
        """What a sequence's `index` gives, for an item that is at the positions `matches`."""
        span = range(len(self.names))[start:stop]
        for position in matches:
            if position in span:
                return position
        raise ValueError(f"{item!r} is not among the {self.kind}s {list(self.names[start:stop])}")

    def by_position(self, values: Mapping[Any, Any]) -> dict[int, Any]:
        if not hasattr(values, "items"):
            raise TypeError(f"expected a dict by {self.kind} position or name, got {values!r}")
        placed = {self.position(key): value for key, value in values.items()}
        if len(placed) != len(values):
            raise TypeError(f"{list(values)} names one {self.kind} twice")
        return placed

    def arranged(self, values: Mapping[Any, Any] | Sequence[Any]) -> tuple[Any, ...]:
        """Give exactly one value for each name, in order."""
        if isinstance(values, Mapping):
            placed = self.by_position(values)
            missing = [name for at, name in enumerate(self.names) if at not in placed]
            if missing:
                raise KeyError(f"no value for {missing}; the {self.kind}s are {list(self.names)}")
            return tuple(placed[at] for at in range(len(self.names)))
        if len(values) != len(self.names):
            raise TypeError(
                f"expected {len(self.names)} {self.kind} arrays for {list(self.names)}, "
                f"got {len(values)}"
            )
        return tuple(values)

    def spread(self, value: Any, option: str) -> tuple[Any, ...]:
        """Give an option's value for each name, or None where it has none."""
        if isinstance(value, Mapping):
            return tuple(map(self.by_position(value).get, range(len(self.names))))
        if value is not None and len(self.names) != 1:
            raise TypeError(f"{option} must be a dict by input, since there are {list(self.names)}")
        return (value,) * len(self.names)


class _ByName(Generic[_T]):
    """Lets a sequence also be read as a dict by name."""

    __slots__ = ()
    _names: Names

    if TYPE_CHECKING:

        def __getitem__(self, key: Any) -> Any: ...
        def __iter__(self) -> Iterator[_T]: ...

    def _positions_of(self, item: object) -> list[int]:
        raise NotImplementedError

    def _matches(self, item: object) -> list[int]:
        return self._names.matches(item) if isinstance(item, str) else self._positions_of(item)

    @property
    def names(self) -> tuple[str, ...]:
        return self._names.names

    def __contains__(self, item: object) -> bool:
        return self._names.find(item) is not None if isinstance(item, str) else self.count(item) > 0

    def count(self, item: object) -> int:
        """Count the items that have this name, or are this very item."""
        return len(self._matches(item))

    def index(
        self, item: object, start: SupportsIndex = 0, stop: SupportsIndex | None = None
    ) -> int:
        """Give the position of the item that has this name, or is this very item."""
        return self._names.first(self._matches(item), item, start, stop)

    def keys(self) -> tuple[str | int, ...]:
        """The names. One that finds another item is replaced by the position."""
        return self._names.keys()

    def values(self) -> tuple[_T, ...]:
        return tuple(self)

    def items(self) -> tuple[tuple[str | int, _T], ...]:
        return tuple(zip(self.keys(), self, strict=True))

    def get(self, key: str | SupportsIndex, default: Any = None) -> Any:
        try:
            return self[key]
        except LookupError:
            return default

    def _ipython_key_completions_(self) -> list[str]:
        return self._names.completions()


@Sequence.register
class NamedSequence(_ByName[_T]):
    """A sequence that is indexed as an interpreter's inputs are."""

    def _item(self, key: int | str) -> _T:
        """Give the item at a position that is in range, or of a name that may be unknown."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._names.names)

    @overload
    def __getitem__(self, key: str | SupportsIndex) -> _T: ...
    @overload
    def __getitem__(self, key: slice) -> list[_T]: ...
    def __getitem__(self, key: str | SupportsIndex | slice) -> _T | list[_T]:
        if isinstance(key, slice):
            return list(map(self._item, range(len(self))[key]))
        return self._item(key if isinstance(key, str) else self._names.position(key))

    def __iter__(self) -> Iterator[_T]:
        return map(self._item, range(len(self)))


class Outputs(_ByName[Any], tuple[Any, ...]):
    """A model's results: a tuple in the graph's order that can also be read as a dict by name.

    Iterating gives the arrays, as for any tuple.
    """

    __module__ = "tflite_cy"

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        # As a tuple does. `Generic` would refuse, since no type variable is left.
        return GenericAlias(cls, item)

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        return tuple.__getitem__(self, self._names.position(key) if isinstance(key, str) else key)

    def _positions_of(self, item: Any) -> list[int]:
        # A tuple would compare whole arrays, which has an answer only for a single value.
        return [
            at
            for at, result in enumerate(self)
            if result is item or (np.size(result) == np.size(item) == 1 and result == item)
        ]

    def __repr__(self) -> str:
        return f"Outputs({dict(self.items())})"

    def __getstate__(self) -> dict[str, Any]:
        names = self._names
        others = {"aliases": names.aliases, "metadata": names.metadata_names, "roles": names.roles}
        return versioned(names=names.names, **others)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = checked_state(state, "Outputs")
        # The first release had no metadata names.
        read_metadata = (lambda: state["metadata"]) if "metadata" in state else None
        roles = state.get("roles")
        self._names = Names("output", state["names"], state["aliases"], read_metadata, roles)


class Ports(NamedTuple):
    """An entry point's inputs or outputs. A graph may list one tensor at several positions.

    Attributes
    ----------
    graph_positions : tuple
        Where the graph itself lists each, or None for what only a signature names.
    """

    indices: tuple[int, ...]
    names: Names
    graph_positions: tuple[int | None, ...]


def _graph_positions(named: Mapping[str, int], listed: tuple[int, ...]) -> dict[str, int]:
    """Give a signature's names a position each: a tensor's last name takes its last position."""
    free: dict[int, list[int]] = {}
    for position, index in enumerate(listed):
        free.setdefault(index, []).append(position)
    return {
        name: free[index].pop() for name, index in reversed([*named.items()]) if free.get(index)
    }


def _metadata_reader(layout: Layout, positions: Iterable[int | None]) -> _MetadataReader | None:
    """For these outputs of the main graph. Results keep the reader, so it holds no layout."""
    graph, data = layout.subgraphs[0], layout.support_metadata
    if not data:
        return None
    count, wanted = len(graph.outputs), tuple(positions)
    taken = {graph.tensors[index].name for index in graph.outputs}
    taken.update(*[entry.outputs for entry in layout.signatures if entry.subgraph == 0])
    roles = {
        graph.outputs.index(index): role
        for node in (detector_nodes(graph) if layout.custom_op_versions else ())
        for role, index in enumerate(node.outputs)
        if index in graph.outputs
    }

    def read() -> list[str | None]:
        from .metadata_names import placed_names

        names = placed_names(data, count, taken, roles)
        return [None if at is None else names[at] for at in wanted]

    return read


def detector_nodes(graph: Subgraph) -> list[Operator]:
    """The nodes that give a detector's boxes, classes, scores and count."""
    nodes = graph.operators
    return [node for node in nodes if node.name == DETECTION_POSTPROCESS and len(node.outputs) == 4]


def _roles(layout: Layout, graph: Subgraph, indices: Sequence[int]) -> dict[str, int]:
    """Find the results of a graph's detector among some of its tensors."""
    nodes = detector_nodes(graph) if layout.custom_op_versions else []
    results = zip(DETECTOR_ROLES, nodes[0].outputs, strict=True) if len(nodes) == 1 else ()
    return {role: indices.index(index) for role, index in results if index in indices}


def main_ports(layout: Layout) -> tuple[Ports, Ports]:
    """The main graph's inputs and outputs, named by its first signature where it has one."""
    graph, signature = layout.subgraphs[0], layout.main_signature

    def ports(kind: str, indices: tuple[int, ...], named: Mapping[str, int]) -> Ports:
        aliases = [graph.tensors[index].name for index in indices]
        by_tensor = {index: name for name, index in named.items()}
        names = list(map(by_tensor.get, indices, aliases))
        for name, position in _graph_positions(named, indices).items():
            names[position] = name
        positions = tuple(range(len(indices)))
        reader = _metadata_reader(layout, positions) if kind == "output" else None
        roles = _roles(layout, graph, indices) if kind == "output" else None
        return Ports(indices, Names(kind, names, aliases, reader, roles), positions)

    return (
        ports("input", graph.inputs, signature.inputs),
        ports("output", graph.outputs, signature.outputs),
    )


def signature_ports(layout: Layout, signature: SignatureDef) -> tuple[Ports, Ports]:
    graph = layout.subgraphs[signature.subgraph]

    def ports(kind: str, listed: tuple[int, ...], named: Mapping[str, int]) -> Ports:
        aliases = [graph.tensors[index].name for index in named.values()]
        positions = tuple(map(_graph_positions(named, listed).get, named))
        is_described = kind == "output" and signature.subgraph == 0
        reader = _metadata_reader(layout, positions) if is_described else None
        indices = tuple(named.values())
        roles = _roles(layout, graph, indices) if kind == "output" else None
        return Ports(indices, Names(kind, named, aliases, reader, roles), positions)

    return (
        ports("input", graph.inputs, signature.inputs),
        ports("output", graph.outputs, signature.outputs),
    )


def tensor_names(layout: Layout) -> Names:
    """The names of all the main graph's tensors. Each finds what `tensor_index` does."""

    def read_metadata() -> Iterator[str | None]:
        _, outputs = main_ports(layout)
        pairs = zip(outputs.indices, outputs.names.metadata_names, strict=True)
        by_index = {at: name for at, name in pairs if name not in (None, *layout.tensor_indices)}
        return map(by_index.get, range(len(own)))

    graph = layout.subgraphs[0]
    own = [info.name for info in graph.tensors]
    roles = {role: graph.outputs[at] for role, at in _roles(layout, graph, graph.outputs).items()}
    names = Names("tensor", own, own, read_metadata, roles)
    names.positions |= layout.tensor_indices
    return names


def tensor_index(layout: Layout, key: str | SupportsIndex) -> int:
    """Find a tensor of the main graph."""
    tensors = layout.subgraphs[0].tensors
    if not isinstance(key, str):
        index = operator.index(key)
        if not 0 <= index < len(tensors):
            raise IndexError(f"there is no tensor {index}: the main graph has {len(tensors)}")
        return index
    if key in layout.tensor_indices:
        return layout.tensor_indices[key]
    _, outputs = main_ports(layout)
    if (position := outputs.names.find(key)) is not None:
        return outputs.indices[position]
    from difflib import get_close_matches

    known = [info.name for info in tensors]
    shown = known if len(known) <= 20 else get_close_matches(key, known, 10, 0)
    raise KeyError(
        f"no tensor is named {key!r}; the names include {shown}{outputs.names.metadata_note()}"
    )
