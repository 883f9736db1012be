"""Defects that pass the flatbuffer verifier. Each edits `y = x + x`, whose tensors are 0 and 1."""

from support.model_builder import ModelBuilder, encode, f32, i8, i32, pack_values, u32, u64


def _call_each_other(model, g):
    other = model.subgraph()
    g.op("CALL_ONCE", [], [], init=other)
    other.op("CALL_ONCE", [], [], init=g)


DEFECTS = {
    "no subgraphs field": lambda m, g: m.tree() | {2: None},
    "empty subgraph list": lambda m, g: m.graphs.clear(),
    "schema version": lambda m, g: m.tree() | {0: u32(2)},
    "signature subgraph": lambda m, g: m.signature("serve", 7, {"x": 0}, {"y": 1}),
    "signature tensor": lambda m, g: m.signature("serve", g, {"x": 99}),
    "graph input -1": lambda m, g: g.inputs.append(-1),
    "graph output -1": lambda m, g: g.outputs.append(-1),
    "graph input index": lambda m, g: g.inputs.append(99),
    "graph output index": lambda m, g: g.outputs.append(99),
    "op input index": lambda m, g: g.op("ADD", [0, 99], [1]),
    "op output index": lambda m, g: g.op("ADD", [0, 0], [-2]),
    "op input -1": lambda m, g: g.op("ADD", [0, -1], [1]),
    "op output -1": lambda m, g: g.op("ADD", [0, 0], [-1]),
    "opcode index": lambda m, g: g.op("ADD", [0, 0], [1], fields={0: u32(99)}),
    "buffer index": lambda m, g: g.tensor(fields={2: u32(99)}),
    "callee index": lambda m, g: g.op("CALL_ONCE", [], [], init=99),
    "self recursion": lambda m, g: g.op("WHILE", [0], [1], cond=g, body=g),
    "mutual recursion": _call_each_other,
    "string header": lambda m, g: g.tensor("s", "string", [1], data=pack_values([1.0] * 4, f32)),
    "string offsets": lambda m, g: g.tensor("s", "string", data=pack_values([1, 12, 99], i32)),
    "short constant": lambda m, g: g.tensor("c", shape=[4], data=bytes(12)),
    "buffer past the end": lambda m, g: m.tree() | {4: [{}, {1: u64(64), 2: u64(1 << 20)}]},
    "buffer size overflow": lambda m, g: m.tree() | {4: [{}, {1: u64(64), 2: u64(2**64 - 8)}]},
    "negative dimension": lambda m, g: g.tensor(shape=[2, -3]),
    "rank 40": lambda m, g: g.input(shape=[1] * 40),
    "tensor type": lambda m, g: g.tensor(fields={1: i8(99)}),
}


def edited(edit):
    """`y = x + x` after `edit(model, main_graph)`, which may return a tree to use instead."""
    model = ModelBuilder()
    g = model.main
    x = g.input("x", shape=[2])
    g.op("ADD", [x, x], [g.output("y", shape=[2])])
    tree = edit(model, g)
    return encode(tree if isinstance(tree, dict) else model.tree())


def defective(name):
    """The model with the defect that `DEFECTS` calls `name`."""
    return edited(DEFECTS[name])
