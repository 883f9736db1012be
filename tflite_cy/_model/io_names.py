"""Looking inputs and outputs up by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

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
    """A model's results: a tuple in the graph's order that can also be indexed by name."""

    __module__ = "tflite_cy"

    _names: Names

    @property
    def names(self) -> tuple[str, ...]:
        return self._names.names

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        return super().__getitem__(self._names.position(key) if isinstance(key, str) else key)

    def __repr__(self) -> str:
        return f"Outputs({dict(zip(self.names, self, strict=True))})"

    def __getstate__(self) -> dict[str, Any]:
        return versioned(names=self._names.names, aliases=self._names.aliases)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = checked_state(state, "Outputs")
        self._names = Names("output", state["names"], state["aliases"])


class Ports(NamedTuple):
    """An entry point's inputs or outputs."""

    indices: tuple[int, ...]
    names: Names


def main_ports(layout: Layout) -> tuple[Ports, Ports]:
    """The main graph's inputs and outputs, named by its first signature where it has one."""
    graph = layout.subgraphs[0]
    signature = next((entry for entry in layout.signatures if entry.subgraph == 0), None)

    def ports(kind: str, indices: tuple[int, ...], named: Mapping[str, int]) -> Ports:
        names = {index: name for name, index in named.items()}
        aliases = [graph.tensors[index].name for index in indices]
        return Ports(indices, Names(kind, map(names.get, indices, aliases), aliases))

    return (
        ports("input", graph.inputs, signature.inputs if signature else {}),
        ports("output", graph.outputs, signature.outputs if signature else {}),
    )


def signature_ports(layout: Layout, signature: SignatureDef) -> tuple[Ports, Ports]:
    tensors = layout.subgraphs[signature.subgraph].tensors

    def ports(kind: str, named: Mapping[str, int]) -> Ports:
        aliases = [tensors[index].name for index in named.values()]
        return Ports(tuple(named.values()), Names(kind, named, aliases))

    return ports("input", signature.inputs), ports("output", signature.outputs)


def tensor_index(layout: Layout, key: str | SupportsIndex) -> int:
    """Find a tensor of the main graph."""
    tensors = layout.subgraphs[0].tensors
    if not isinstance(key, str):
        index = operator.index(key)
        if not 0 <= index < len(tensors):
            raise IndexError(f"there is no tensor {index}: the main graph has {len(tensors)}")
        return index
    for indices, names in main_ports(layout):
        if key in names.positions:
            return indices[names.positions[key]]
    known = [info.name for info in tensors]
    if key not in known:
        from difflib import get_close_matches

        shown = known if len(known) <= 20 else get_close_matches(key, known, 10, 0)
        raise KeyError(f"no tensor is named {key!r}; the names include {shown}")
    return known.index(key)
