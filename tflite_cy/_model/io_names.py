"""Looking inputs and outputs up by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np

from tflite_cy._pickling import checked_state, versioned

if TYPE_CHECKING:
    from tflite_cy._schema.description import Layout, SignatureDef


class Names:
    """The names of a graph's inputs or outputs. Each has one name, and may have an alias."""

    __slots__ = ("aliases", "kind", "names", "positions")

    def __init__(self, kind: str, names: Iterable[str], aliases: Iterable[str]) -> None:
        self.kind = kind
        self.names = tuple(names)
        self.aliases = tuple(aliases)
        self.positions: dict[str, int] = {}
        for position, name in (*enumerate(self.names), *enumerate(self.aliases)):
            self.positions.setdefault(name, position)

    def subset(self, positions: Sequence[int]) -> Names:
        return Names(
            self.kind, [self.names[at] for at in positions], [self.aliases[at] for at in positions]
        )

    def keys(self) -> tuple[str | int, ...]:
        """A key that finds each position: its name, or its number if an earlier one has that."""
        return tuple(
            name if self.positions[name] == at else at for at, name in enumerate(self.names)
        )

    def position(self, key: str | SupportsIndex) -> int:
        if isinstance(key, str):
            if key not in self.positions:
                raise KeyError(f"no {self.kind} is named {key!r}; the names are {list(self.names)}")
            return self.positions[key]
        try:
            position = operator.index(key)
        except TypeError:
            raise TypeError(
                f"an {self.kind} is chosen by position or name, got {type(key).__name__}"
            ) from None
        if not -len(self.names) <= position < len(self.names):
            raise IndexError(f"there is no {self.kind} {position}: the count is {len(self.names)}")
        return position % len(self.names)

    def matches(self, name: str) -> list[int]:
        """Every position that has this name, or else this alias."""
        among = self.names if name in self.names else self.aliases
        return [at for at, each in enumerate(among) if each == name]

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


class Outputs(tuple[Any, ...]):
    """A model's results: a tuple in the graph's order that can also be read as a dict by name.

    Iterating gives the arrays, as for any tuple.
    """

    __module__ = "tflite_cy"

    _names: Names

    @property
    def names(self) -> tuple[str, ...]:
        return self._names.names

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        return super().__getitem__(self._names.position(key) if isinstance(key, str) else key)

    def __contains__(self, item: object) -> bool:
        return item in self._names.positions if isinstance(item, str) else self.count(item) > 0

    def count(self, item: object) -> int:
        """Count the results that have this name, or are this very array."""
        return len(self._matches(item))

    def index(
        self, item: object, start: SupportsIndex = 0, stop: SupportsIndex | None = None
    ) -> int:
        """Give the position of the result that has this name, or is this very array."""
        return self._names.first(self._matches(item), item, start, stop)

    def _matches(self, item: Any) -> list[int]:
        if isinstance(item, str):
            return self._names.matches(item)
        # A tuple would compare whole arrays, which has an answer only for a single value.
        return [
            at
            for at, result in enumerate(self)
            if result is item or (np.size(result) == np.size(item) == 1 and result == item)
        ]

    def keys(self) -> tuple[str | int, ...]:
        """The names. One that an earlier result has too is replaced by the position."""
        return self._names.keys()

    def values(self) -> tuple[Any, ...]:
        return tuple(self)

    def items(self) -> tuple[tuple[str | int, Any], ...]:
        return tuple(zip(self.keys(), self, strict=True))

    def get(self, key: str | SupportsIndex, default: Any = None) -> Any:
        try:
            return self[key]
        except LookupError:
            return default

    def __repr__(self) -> str:
        return f"Outputs({dict(self.items())})"

    def __getstate__(self) -> dict[str, Any]:
        return versioned(names=self._names.names, aliases=self._names.aliases)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = checked_state(state, "Outputs")
        self._names = Names("output", state["names"], state["aliases"])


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


def main_ports(layout: Layout) -> tuple[Ports, Ports]:
    """The main graph's inputs and outputs, named by its first signature where it has one."""
    graph, signature = layout.subgraphs[0], layout.main_signature

    def ports(kind: str, indices: tuple[int, ...], named: Mapping[str, int]) -> Ports:
        aliases = [graph.tensors[index].name for index in indices]
        by_tensor = {index: name for name, index in named.items()}
        names = list(map(by_tensor.get, indices, aliases))
        for name, position in _graph_positions(named, indices).items():
            names[position] = name
        return Ports(indices, Names(kind, names, aliases), tuple(range(len(indices))))

    return (
        ports("input", graph.inputs, signature.inputs),
        ports("output", graph.outputs, signature.outputs),
    )


def signature_ports(layout: Layout, signature: SignatureDef) -> tuple[Ports, Ports]:
    graph = layout.subgraphs[signature.subgraph]

    def ports(kind: str, listed: tuple[int, ...], named: Mapping[str, int]) -> Ports:
        aliases = [graph.tensors[index].name for index in named.values()]
        positions = tuple(map(_graph_positions(named, listed).get, named))
        return Ports(tuple(named.values()), Names(kind, named, aliases), positions)

    return (
        ports("input", graph.inputs, signature.inputs),
        ports("output", graph.outputs, signature.outputs),
    )


def tensor_index(layout: Layout, key: str | SupportsIndex) -> int:
    """Find a tensor of the main graph."""
    tensors = layout.subgraphs[0].tensors
    if not isinstance(key, str):
        index = operator.index(key)
        if not 0 <= index < len(tensors):
            raise IndexError(f"there is no tensor {index}: the main graph has {len(tensors)}")
        return index
    if key not in layout.tensor_indices:
        from difflib import get_close_matches

        known = [info.name for info in tensors]
        shown = known if len(known) <= 20 else get_close_matches(key, known, 10, 0)
        raise KeyError(f"no tensor is named {key!r}; the names include {shown}")
    return layout.tensor_indices[key]
