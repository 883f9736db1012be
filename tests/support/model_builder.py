"""Builds small .tflite files for the tests: a builder, ready-made models and defective ones.

    model = ModelBuilder()
    graph = model.main
    x = graph.input("x", "float32", [-1, 3])
    graph.op("ADD", [x, graph.constant([1.0, 2.0, 3.0])], [graph.output("y", "float32", [-1, 3])])
    data = model.build()

Nothing is validated, so a defect is made by passing a bad value or by editing `ModelBuilder.tree`.
"""

import io
import struct
import zipfile

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

from tflite_cy._schema.opnames import BUILTIN_NAMES

_TYPES = """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128
    uint64 resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2"""
TYPE_CODES = {name: code for code, name in enumerate(_TYPES.split())}
_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}

i8, u8, i32, u32, u64, f32 = np.int8, np.uint8, np.int32, np.uint32, np.uint64, np.float32
RELU, VALID = 1, 1  # values of the options `activation` and `padding`

# An op's union tag, then its options in field order, with the default that gives each its type.
_WINDOW = {"padding": i8(0), "stride_w": i32(1), "stride_h": i32(1)}
_POOL = (5, {**_WINDOW, "width": i32(2), "height": i32(2), "activation": i8(0)})
_OPTIONS = {
    "ADD": (11, {"activation": i8(0), "pot_scale": u8(0)}),
    "SUB": (28, {"activation": i8(0), "pot_scale": u8(0)}),
    "MUL": (21, {"activation": i8(0)}),
    "DIV": (29, {"activation": i8(0)}),
    "CONV_2D": (1, {**_WINDOW, "activation": i8(0)}),
    "AVERAGE_POOL_2D": _POOL,
    "MAX_POOL_2D": _POOL,
    "FULLY_CONNECTED": (8, {"activation": i8(0), "weights_format": i8(0), "keep_dims": u8(0)}),
    "SOFTMAX": (9, {"beta": f32(1)}),
    "RESHAPE": (17, {"new_shape": np.zeros(0, i32)}),
    "GATHER": (23, {"axis": i32(0), "batch_dims": i32(0)}),
    "CONCATENATION": (10, {"axis": i32(0), "activation": i8(0)}),
    "PACK": (59, {"count": i32(0), "axis": i32(0)}),
    "UNPACK": (64, {"num": i32(0), "axis": i32(0)}),
    "SUM": (27, {"keep_dims": u8(0)}),
    "MEAN": (27, {"keep_dims": u8(0)}),
    "SHAPE": (55, {"out_type": i8(TYPE_CODES["int32"])}),
    "ARG_MAX": (40, {"out_type": i8(TYPE_CODES["int32"])}),
    "RNN": (7, {"activation": i8(0)}),
    "SVDF": (6, {"rank": i32(1), "activation": i8(0)}),
    "IF": (92, {"then_graph": i32(0), "else_graph": i32(0)}),
    "WHILE": (93, {"cond": i32(0), "body": i32(0)}),
    "CALL_ONCE": (103, {"init": i32(0)}),
    "VAR_HANDLE": (111, {"container": "", "shared_name": ""}),
    "RANDOM_UNIFORM": (114, {"seed": np.int64(0), "seed2": np.int64(0)}),
    "STABLEHLO_COMPOSITE": (21, {"name": "", "decomposition": i32(0), "attributes": b""}),
}


def encode(tree, identifier=b"TFL3"):
    """Serialize a flatbuffer.

    A table is a dict by field number, a scalar a NumPy scalar, and a vector an array, `bytes` or a
    list of tables. None is left out. An object that appears twice is stored once.
    """
    builder = flatbuffers.Builder(1024)
    builder.ForceDefaults(True)
    written = {}

    def write(node):
        if id(node) not in written:
            written[id(node)] = write_new(node)
        return written[id(node)]

    def write_new(node):
        if isinstance(node, str):
            return builder.CreateString(node, errors="surrogateescape")
        if isinstance(node, bytes):
            builder.Prep(16, len(node))
            return builder.CreateByteVector(node)
        if isinstance(node, np.ndarray):
            return builder.CreateNumpyVector(node)
        if isinstance(node, list):
            items = [write(item) for item in node]
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()
        scalars = {n: value for n, value in node.items() if isinstance(value, np.generic)}
        children = {n: write(v) for n, v in node.items() if v is not None and n not in scalars}
        builder.StartObject(max(node, default=-1) + 1)
        for n, value in scalars.items():
            getattr(builder, f"Prepend{value.dtype.name.capitalize()}Slot")(n, value.item(), 0)
        for n, child in children.items():
            builder.PrependUOffsetTRelativeSlot(n, child, 0)
        return builder.EndObject()

    builder.Finish(write(tree), file_identifier=identifier)
    return bytes(builder.Output())


def pack_values(values, dtype):
    """The bytes of a constant of the named type."""
    if dtype == "string":
        items = [s.encode() if isinstance(s, str) else s for s in np.array(values, object).flat]
        offsets = np.cumsum([4 * (len(items) + 2), *map(len, items)])
        return struct.pack(f"<{len(items) + 2}i", len(items), *offsets) + b"".join(items)
    if dtype == "bfloat16":
        return (np.asarray(values, f32).ravel().view(u32) >> 16).astype("<u2").tobytes()
    if dtype in _PACKED_BITS:
        bits = np.asarray(values, i8).reshape(-1, 1) >> np.arange(_PACKED_BITS[dtype]) & 1
        return np.packbits(bits, bitorder="little").tobytes()
    return np.asarray(values, dtype).tobytes()


def _type_name(dtype):
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def _infer_type(values):
    dtype = np.asarray(values).dtype
    if dtype.kind in "OSU":
        return "string"
    if isinstance(values, np.ndarray | np.generic):
        return dtype.name
    return {"f": "float32", "i": "int32"}.get(dtype.kind, dtype.name)


class Graph:
    """A subgraph. Tensors are indices; `inputs` and `outputs` are plain lists of them."""

    def __init__(self, model, index, name):
        self.model, self.index, self.name = model, index, name
        self.tensors, self.operators, self.inputs, self.outputs = [], [], [], []

    def __index__(self):
        return self.index

    def tensor(
        self,
        name="",
        dtype="float32",
        shape=(),
        *,
        scale=None,
        zero_point=0,
        axis=0,
        variable=False,
        data=None,
        fields=None,
    ):
        """Add a tensor. A -1 in `shape` is a resizable axis that starts at 1.

        A sequence of scales is per channel. `data` is a constant's raw bytes, and `fields`
        overrides the table's fields by number.
        """
        table = {
            0: np.array([1 if size == -1 else size for size in shape], i32),
            1: i8(TYPE_CODES[_type_name(dtype)]),
            2: u32(0 if data is None else self.model.buffer(data)),
            3: name or f"tensor_{len(self.tensors)}",
            5: u8(variable),
            7: np.array(shape, i32) if -1 in shape else None,
            8: u8(True),
        }
        if scale is not None:
            scales = np.array(scale, f32, ndmin=1)
            table[4] = {2: scales, 3: np.full(scales.shape, zero_point, np.int64), 6: i32(axis)}
        self.tensors.append(table | (fields or {}))
        return len(self.tensors) - 1

    def input(self, *args, **kwargs):
        """Add a tensor that is the graph's next input."""
        self.inputs.append(self.tensor(*args, **kwargs))
        return self.inputs[-1]

    def output(self, *args, **kwargs):
        """Add a tensor that is the graph's next output."""
        self.outputs.append(self.tensor(*args, **kwargs))
        return self.outputs[-1]

    def constant(self, values, dtype=None, name="", **kwargs):
        """Add a constant. Python floats and ints become float32 and int32."""
        dtype = _infer_type(values) if dtype is None else _type_name(dtype)
        return self.tensor(name, dtype, np.shape(values), data=pack_values(values, dtype), **kwargs)

    def op(self, op, inputs, outputs, *, version=1, fields=None, **options):
        """Add any builtin op, by name or code. `_OPTIONS` lists the options of each."""
        table = {}
        if op in _OPTIONS:
            tag, defaults = _OPTIONS[op]
            values = dict(defaults)
            for key, value in options.items():
                if isinstance(defaults[key], np.ndarray):
                    value = np.array(value, i32)
                elif isinstance(defaults[key], np.generic):
                    value = type(defaults[key])(int(value) if isinstance(value, Graph) else value)
                values[key] = value
            union = 11 if op.startswith("STABLEHLO") else 3
            table = {union: u8(tag), union + 1: dict(enumerate(values.values()))}
        elif options:
            raise TypeError(f"add the options of {op} to _OPTIONS")
        code = BUILTIN_NAMES.index(op) if isinstance(op, str) else op
        self._node((code, None, version), inputs, outputs, table | (fields or {}))

    def custom(self, name, inputs, outputs, options=None, *, version=1, fields=None):
        """Add a custom op. `options` is raw `bytes`, or a value to store as a FlexBuffer."""
        if options is not None and not isinstance(options, bytes):
            options = bytes(flexbuffers.Dumps(options))
        opcode = (BUILTIN_NAMES.index("CUSTOM"), name, version)
        self._node(opcode, inputs, outputs, {5: options} | (fields or {}))

    def _node(self, opcode, inputs, outputs, fields):
        index = self.model.opcodes.setdefault(opcode, len(self.model.opcodes))
        table = {0: u32(index), 1: np.array(inputs, i32), 2: np.array(outputs, i32)}
        self.operators.append(table | fields)


class ModelBuilder:
    """A model. `main` is its first subgraph."""

    def __init__(self, description="test model"):
        self.description = description
        self.graphs, self.signatures, self.entries = [], [], []
        self.buffers = [None]
        self.opcodes = {}
        self.main = self.subgraph("main")

    def subgraph(self, name=""):
        self.graphs.append(Graph(self, len(self.graphs), name))
        return self.graphs[-1]

    def buffer(self, data):
        self.buffers.append(bytes(data))
        return len(self.buffers) - 1

    def signature(self, key, graph, inputs=None, outputs=None):
        """Add a signature. Each side maps names to tensors; by default, the tensors' own names."""

        def side(names, role):
            if names is None:
                names = {graph.tensors[index][3]: index for index in getattr(graph, role)}
            return [{0: name, 1: u32(index)} for name, index in sorted(names.items())]

        table = {0: side(inputs, "inputs"), 1: side(outputs, "outputs"), 2: key}
        self.signatures.append(table | {4: u32(int(graph))})

    def metadata(self, name, data):
        """Add a named metadata buffer, such as "TFLITE_METADATA" from `support_metadata`."""
        self.entries.append({0: name, 1: u32(self.buffer(data))})

    def tree(self):
        """The model as tables for `encode`."""
        opcodes = [
            {0: i8(min(code, 127)), 1: name, 2: i32(version), 3: i32(code)}
            for code, name, version in self.opcodes
        ]
        graphs = [
            {
                0: graph.tensors,
                1: np.array(graph.inputs, i32),
                2: np.array(graph.outputs, i32),
                3: [dict(operator) for operator in graph.operators],
                4: graph.name,
            }
            for graph in self.graphs
        ]
        buffers = [{0: data} for data in self.buffers]
        tree = {0: u32(3), 1: opcodes, 2: graphs, 3: self.description, 4: buffers}
        return tree | {6: self.entries or None, 7: self.signatures or None}

    def build(self, *, appended=False, files=None):
        """The file's bytes.

        `appended` stores buffers and custom options after the flatbuffer, as models over 2 GB do.
        `files` maps names to contents, for a zip at the end.
        """
        data = _encode_appended(self.tree()) if appended else encode(self.tree())
        return data if files is None else with_files(data, files)


def _encode_appended(tree):
    moves = [(table, table.pop(0), 1) for table in tree[4] if table[0]]
    moves += [(op, op.pop(5), 9) for graph in tree[2] for op in graph[3] if op.get(5)]
    start = 0
    for _ in range(2):  # The first pass only measures the flatbuffer.
        tail = b""
        for table, data, field in moves:
            tail += bytes(-len(tail) % 64)
            table[field], table[field + 1] = u64(start + len(tail)), u64(len(data))
            tail += data
        head = encode(tree)
        start = len(head) + -len(head) % 64
    return head.ljust(start, b"\0") + tail


def with_files(data, files, compression=zipfile.ZIP_DEFLATED):
    """Pack files into a zip at the end of a model, as the metadata writers do."""
    stream = io.BytesIO(data)
    with zipfile.ZipFile(stream, "a") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return stream.getvalue()


def tensor_metadata(name=None, description=None, *, mean=None, std=None, audio=None, files=None):
    """An entry for `support_metadata`.

    `audio` is (sample rate, channels). `files` maps names to types; 2 and 3 are labels.
    """
    table = {0: name, 1: description}
    if audio is not None:
        table[3] = {0: u8(4), 1: {0: u32(audio[0]), 1: u32(audio[1])}}
    if mean is not None:
        table[4] = [{0: u8(1), 1: {0: np.array(mean, f32), 1: np.array(std, f32)}}]
    return table | {6: [{0: file, 2: i8(kind)} for file, kind in (files or {}).items()]}


def support_metadata(
    name=None, description=None, version=None, author=None, license=None, inputs=(), outputs=()
):
    """The bytes of a "TFLITE_METADATA" buffer."""
    graphs = [{2: list(inputs), 3: list(outputs)}]
    return encode({0: name, 1: description, 2: version, 3: graphs, 4: author, 5: license}, b"M001")


# Ready-made models. Each returns the file's bytes.


def identity(dtype="float32", shape=(2, 3), **tensor_options):
    """No nodes: the tensor `x`, of any type and shape, is both the input and the output."""
    model = ModelBuilder()
    model.main.outputs.append(model.main.input("x", dtype, shape, **tensor_options))
    return model.build()


def add(dtype="float32", shape=(2, 3)):
    """`sum = a + b`."""
    model = ModelBuilder()
    g = model.main
    operands = [g.input("a", dtype, shape), g.input("b", dtype, shape)]
    g.op("ADD", operands, [g.output("sum", dtype, shape)])
    return model.build()


def quantized(dtype="int8", shape=(1, 4), scale=0.5, zero_point=-10):
    """`y = x + x` in real values. `y` has twice the scale, so its raw values equal those of `x`."""
    model = ModelBuilder()
    g = model.main
    x = g.input("x", dtype, shape, scale=scale, zero_point=zero_point)
    g.op("ADD", [x, x], [g.output("y", dtype, shape, scale=2 * scale, zero_point=zero_point)])
    return model.build()


DENSE_WEIGHTS = np.arange(12, dtype=f32).reshape(3, 4) / 4 - 1
DENSE_BIAS = np.array([0.5, -1, 2], f32)


def dense(batch=-1, **build_options):
    """`y[batch, 3] = relu(hidden)`, where `hidden = x[batch, 4] @ DENSE_WEIGHTS.T + DENSE_BIAS`."""
    model = ModelBuilder()
    g = model.main
    x = g.input("x", shape=[batch, 4])
    weights, bias = g.constant(DENSE_WEIGHTS, name="weights"), g.constant(DENSE_BIAS, name="bias")
    hidden = g.tensor("hidden", shape=[batch, 3])
    g.op("FULLY_CONNECTED", [x, weights, bias], [hidden])
    g.op("RELU", [hidden], [g.output("y", shape=[batch, 3])])
    return model.build(**build_options)


def where(size=6):
    """`indices`, int64 [n, 1], of the true values in `mask`: a shape that depends on the data."""
    model = ModelBuilder()
    g = model.main
    g.op("WHERE", [g.input("mask", "bool", [size])], [g.output("indices", "int64", [-1, 1])])
    return model.build()


def runtime_reshape(size=6):
    """`y = x.reshape(shape)`, where `shape` is an int32 [2] input."""
    model = ModelBuilder()
    g = model.main
    operands = [g.input("x", shape=[size]), g.input("shape", "int32", [2])]
    g.op("RESHAPE", operands, [g.output("y", shape=[-1, -1])])
    return model.build()


def accumulator(shape=(1, 2)):
    """`total` is the sum of every `x` so far, kept in a resource variable that starts at zero."""
    model = ModelBuilder()
    g, init = model.main, model.subgraph("init")
    handle = init.tensor("handle", "resource")
    init.op("VAR_HANDLE", [], [handle], shared_name="total")
    init.op("ASSIGN_VARIABLE", [handle, init.constant(np.zeros(shape, f32))], [])

    x, total = g.input("x", shape=shape), g.output("total", shape=shape)
    handle, before = g.tensor("handle", "resource"), g.tensor("before", shape=shape)
    g.op("CALL_ONCE", [], [], init=init)
    g.op("VAR_HANDLE", [], [handle], shared_name="total")
    g.op("READ_VARIABLE", [handle], [before])
    g.op("ADD", [before, x], [total])
    g.op("ASSIGN_VARIABLE", [handle, total], [])
    return model.build()


def variable_tensor(size=2):
    """`total[1, size]` is the sum of every `x` so far, kept in an RNN's variable tensor."""
    model = ModelBuilder()
    g = model.main
    x, eye = g.input("x", shape=[1, size]), g.constant(np.eye(size, dtype=f32))
    state = g.tensor("state", shape=[1, size], variable=True)
    operands = [x, eye, eye, g.constant(np.zeros(size, f32)), state]
    g.op("RNN", operands, [g.output("total", shape=[1, size])])
    return model.build()


def while_counter():
    """Counts up to the int32 scalar `limit`, one trip at a time, and returns `count`."""
    model = ModelBuilder()
    g, cond, body = model.main, model.subgraph("cond"), model.subgraph("body")
    operands = [cond.input("count", "int32"), cond.input("limit", "int32")]
    cond.op("LESS", operands, [cond.output("more", "bool")])
    count, limit = body.input("count", "int32"), body.input("limit", "int32")
    body.op("ADD", [count, body.constant(1)], [body.output("next", "int32")])
    body.outputs.append(limit)
    operands = [g.constant(0), g.input("limit", "int32")]
    results = [g.output("count", "int32"), g.tensor("limit_out", "int32")]
    g.op("WHILE", operands, results, cond=cond, body=body)
    return model.build()


def branch(shape=(2,)):
    """`y = x + x` if the bool [1] `condition` holds, else `x * x`."""
    model = ModelBuilder()
    for op in ("ADD", "MUL"):
        g = model.subgraph(op.lower())
        x = g.input("x", shape=shape)
        g.op(op, [x, x], [g.output("y", shape=shape)])
    g = model.main
    operands = [g.input("condition", "bool", [1]), g.input("x", shape=shape)]
    g.op("IF", operands, [g.output("y", shape=shape)], then_graph=1, else_graph=2)
    return model.build()


def two_signatures(shape=(-1,)):
    """Two entry points, whose names are not in sorted order and differ from the tensors' names.

    "combine" (the main graph): `(x, a) -> (sum = x + a, difference = x - a)`.
    "scale": `x -> y = 3 * x`.
    """
    model = ModelBuilder()
    g = model.main
    x, a = g.input("combine_x:0", shape=shape), g.input("combine_a:0", shape=shape)
    total, difference = g.output("call:0", shape=shape), g.output("call:1", shape=shape)
    g.op("ADD", [x, a], [total])
    g.op("SUB", [x, a], [difference])
    model.signature("combine", g, {"x": x, "a": a}, {"sum": total, "difference": difference})
    g = model.subgraph("scale")
    x, y = g.input("scale_x:0", shape=shape), g.output("call_1:0", shape=shape)
    g.op("MUL", [x, g.constant(3.0)], [y])
    model.signature("scale", g, {"x": x}, {"y": y})
    return model.build()


def string_gather():
    """`picked = words[indices]`: resizable vectors of 3 strings and of 2 int32 values."""
    model = ModelBuilder()
    g = model.main
    resizable = {7: np.array([-1], i32)}
    words = g.input("words", "string", [3], fields=resizable)
    indices = g.input("indices", "int32", [2], fields=resizable)
    g.op("GATHER", [words, indices], [g.output("picked", "string", [2], fields=resizable)])
    return model.build()


def explicit_state(shape=(1, 2)):
    """`(x, state) -> (y = 2 * next_state, next_state = state + x)`, for `feedback=`."""
    model = ModelBuilder()
    g = model.main
    x, state = g.input("x", shape=shape), g.input("state", shape=shape)
    y, next_state = g.output("y", shape=shape), g.output("next_state", shape=shape)
    g.op("ADD", [state, x], [next_state])
    g.op("MUL", [next_state, g.constant(2.0)], [y])
    return model.build()


def custom_op(name="Sinh", options=None, shape=(2, 3), **build_options):
    """`y = name(x)`, for one custom or Flex op."""
    model = ModelBuilder()
    g = model.main
    g.custom(name, [g.input("x", shape=shape)], [g.output("y", shape=shape)], options)
    return model.build(**build_options)


# Defects that pass the flatbuffer verifier. Each edits `y = x + x`, whose tensors are 0 and 1.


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
