"""Makes views of the slices, concatenations and paddings of channels, so they are never stored.

An operator that copies its input into a band anyway can take each piece from where it lies.
"""

from .operators import MAX_RANK, READS_VIEWS, Kind, Operator, Piece, Region

_Pieces = tuple[Piece, ...]


def make_views(region: Region) -> None:
    """This is the last pass, as the others do not know that a view uses its pieces."""
    stored = set(region.outputs)
    for op in region.operators:
        if not _is_view(region, op):
            stored.update(op.inputs[1:] if op.kind in READS_VIEWS else op.inputs)
    # Float layers read their input where it lies. Zeros lie nowhere, and Winograd takes one piece.
    layers = [op for op in region.operators if op.kind is Kind.FLOAT_CONVOLUTION]
    in_place = {op.inputs[0] for op in layers}
    in_one_piece = {op.inputs[0] for op in layers if op.layer and op.layer.winograd_side}
    operators = []
    for op in region.operators:
        result = region.values[op.output]
        if (pieces := _pieces_of(region, op)) is not None:
            has_zeros = any(piece.first < 0 for piece in pieces)
            if (has_zeros and op.output in in_place) or (
                len(pieces) > 1 and op.output in in_one_piece
            ):
                stored.add(op.output)
            view = region.add_value(*result[:2]) if op.output in stored else op.output
            region.views[view] = pieces
            if view != op.output:
                operators.append(Operator(Kind.MAP, op.node, (view,), op.output))
        elif op.kind is Kind.RESHAPE and op.output in region.outputs:
            # A RESHAPE's result is its input's memory, and an output has memory of its own.
            alias = region.add_value(*result[:2])
            operators += [
                op._replace(output=alias),
                Operator(Kind.MAP, op.node, (alias,), op.output),
            ]
        else:
            operators.append(op)
    region.operators = operators


def _is_view(region: Region, op: Operator) -> bool:
    given = op.settings
    if not all(region.values[value].shape for value in op.inputs):
        return False
    if op.kind is Kind.SLICE:
        return given.lengths[:-1] == given.counts[:-1]
    if op.kind is Kind.JOIN:
        return given.axis == given.rank - 1
    if op.kind is Kind.PAD:
        is_float = region.values[op.output].element == "float32"
        return is_float and not any(given.starts[:-1] + given.counts[:-1])
    return op.kind is Kind.MAP and not op.tail


def _pieces_of(region: Region, op: Operator) -> _Pieces | None:
    if not _is_view(region, op):
        return None
    pieces: _Pieces = ()
    for value in op.inputs:
        channels = region.values[value].shape[-1]
        pieces += region.views.get(value, (Piece(value, 0, channels, channels),))
    given = op.settings
    if op.kind is Kind.SLICE and given.lengths[-1]:
        pieces = _cut(pieces, given.starts[-1], given.starts[-1] + given.counts[-1])
    if op.kind is Kind.PAD:
        before, after = (
            pieces[0]._replace(first=-1, count=n[-1]) for n in (given.starts, given.counts)
        )
        pieces = tuple(piece for piece in (before, *pieces, after) if piece.count)
    leading = given.lengths[:-1] or (0,) * (len(region.values[op.inputs[0]].shape) - 1)
    for piece in pieces:
        earlier = region.fixed.get(piece.value, (0,) * MAX_RANK)
        region.fixed[piece.value] = tuple(map(max, earlier, (*leading, piece.of)))
    return pieces


def _cut(pieces: _Pieces, start: int, stop: int) -> _Pieces:
    kept = []
    for piece in pieces:
        first, end = max(start, 0), min(stop, piece.count)
        if first < end:
            kept.append(
                piece._replace(first=piece.first + first * (piece.first >= 0), count=end - first)
            )
        start, stop = start - piece.count, stop - piece.count
    return tuple(kept)
