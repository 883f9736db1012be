"""Decides which output each name in a model's metadata stands for."""

from collections.abc import Collection, Mapping

from tflite_cy._schema.metadata import read_output_names
from tflite_cy.errors import ModelError

# What the metadata writers call a detector's outputs, and the position of each in its op.
_DETECTOR_ROLES = {
    **{"location": 0, "category": 1, "score": 2, "number of detections": 3},
    **{"locations": 0, "classes": 1, "scores": 2},
}


def placed_names(
    support_metadata: bytes, count: int, taken: Collection[str], roles: Mapping[int, int]
) -> tuple[str | None, ...]:
    """Give each of `count` outputs its name, or None where that could mean another tensor.

    `taken` has the outputs' other names. `roles` goes from the position of a detector's output to
    its position among those of the op.
    """
    try:
        listed = read_output_names(support_metadata)
    except ModelError:
        listed = ()
    if len(listed) != count:
        return (None,) * count
    names = [name if name and listed.count(name) == 1 else None for name in listed]
    if roles:
        names = _by_role(names, roles)
    return tuple(None if name in taken else name for name in names)


def _by_role(names: list[str | None], roles: Mapping[int, int]) -> list[str | None]:
    """Some writers list a detector's outputs in the op's order, and some in the graph's."""
    positions = {role: at for at, role in roles.items()}
    usual = [name for name in names if name and _DETECTOR_ROLES.get(name) in positions]
    placed = {positions[_DETECTOR_ROLES[name]]: name for name in usual}
    if len(positions) < len(roles) or len(placed) < len(usual):
        # Two outputs, or two names, have one role.
        return [None] * len(names)
    orders_agree = list(roles) == sorted(roles)
    if orders_agree and all(names[at] == name for at, name in placed.items()):
        return names
    return [placed.get(at) for at in range(len(names))]
