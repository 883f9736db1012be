"""Makes one stage of each chain of elementwise operators that start from one value.

In 8 bits any such chain is a table, be it SiLU, a hard swish that is spelled out, or QUANTIZE.
"""

import math

import numpy as np

from .elementwise import combined
from .operators import Array, Function, Kind, Operator, Region, Stage

_IDENTITY = np.arange(256, dtype=np.uint8)


def merge_activations(region: Region) -> None:
    """At this point a MAP has at most one stage."""
    uses = region.count_uses()
    # The MAPs of one operand, by their results.
    makers: dict[int, Operator] = {}
    for at, op in enumerate(region.operators):
        if op.kind is not Kind.MAP:
            continue
        while True:
            reads = op.reads
            # One that another operator needs would be computed twice.
            inner = {v: makers[v] for v in reads if v in makers and uses[v] == reads.count(v)}
            is_float = region.values[op.output].element == "float32"
            merged = _silu(op, inner) if is_float else _table(op, inner)
            if merged is None:
                break
            uses.subtract(reads)
            uses.update(merged.reads)
            uses.subtract([maker.inputs[0] for value, maker in inner.items() if not uses[value]])
            op = merged
        if op.tail and op.tail[0].table is not None and (op.tail[0].table == _IDENTITY).all():
            op = op._replace(tail=())
        if len(op.reads) == 1:
            makers[op.output] = op
        region.operators[at] = op
    region.drop_unused()


def _table_of(op: Operator | None) -> Array:
    table = op.tail[0].table if op and op.tail else None
    return _IDENTITY if table is None else table


def _table(op: Operator, inner: dict[int, Operator]) -> Operator | None:
    reads = op.reads
    roots = {inner[value].inputs[0] if value in inner else value for value in reads}
    if len(roots) > 1 or (len(reads) == 1 and not inner):
        return None
    tables = [_table_of(inner.get(value)) for value in reads]
    table = combined(op.tail[0], *tables) if len(tables) == 2 else _table_of(op)[tables[0]]
    return op._replace(inputs=(*roots,), tail=(Stage(Function.TABLE, table),))


def _silu(op: Operator, inner: dict[int, Operator]) -> Operator | None:
    if not op.tail or op.tail[0].function is not Function.MULTIPLY:
        return None
    is_unlimited = op.tail[0].arithmetic.low == -math.inf
    for gate, source in (op.reads, op.reads[::-1]):
        maker = inner.get(gate)
        is_gate = maker and maker.inputs == (source,) and maker.tail == (Stage(Function.LOGISTIC),)
        if is_gate and is_unlimited:
            return op._replace(inputs=(source,), tail=(Stage(Function.SILU),))
    return None
