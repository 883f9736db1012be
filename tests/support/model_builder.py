"""Builds small .tflite files for the tests.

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

from tflite_cy._schema.op_traits import BUILTIN_NAMES, has_second_options_union

_TYPES = """float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128
    uint64 resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2"""
TYPE_CODES = {name: code for code, name in enumerate(_TYPES.split())}
_PACKED_BITS = {"int4": 4, "uint4": 4, "int2": 2}

i8, u8, i32, u32, u64, f32 = np.int8, np.uint8, np.int32, np.uint32, np.uint64, np.float32
RELU, VALID = 1, 1  # values of the options `activation` and `padding`

# An op's union tag, then its options in field order, with the default that gives each its type.
_WINDOW = {"padding": i8(0), "stride_w": i32(1), "stride_h": i32(1)}
_DILATION = {"dilation_w": i32(1), "dilation_h": i32(1)}
_POOL = (5, {**_WINDOW, "width": i32(2), "height": i32(2), "activation": i8(0)})
_CONV_3D = (106, {"padding": i8(0), "stride_d": i32(1), "stride_w": i32(1), "stride_h": i32(1)})
_CELL = {"activation": i8(4), "cell_clip": f32(0), "proj_clip": f32(0)}
_SEEDS = (114, {"seed": np.int64(0), "seed2": np.int64(0)})
_LONGS = np.zeros(0, np.int64)
_OPTIONS = {
    "ADD": (11, {"activation": i8(0), "pot_scale": u8(0)}),
    "SUB": (28, {"activation": i8(0), "pot_scale": u8(0)}),
    "MUL": (21, {"activation": i8(0)}),
    "DIV": (29, {"activation": i8(0)}),
    "CONV_2D": (1, {**_WINDOW, "activation": i8(0), **_DILATION, "bias_type": i8(0)}),
    "DEPTHWISE_CONV_2D": (2, {**_WINDOW, "multiplier": i32(1), "activation": i8(0), **_DILATION}),
    "TRANSPOSE_CONV": (49, {**_WINDOW, "activation": i8(0)}),
    "BATCH_MATMUL": (101, {"adj_x": u8(0), "adj_y": u8(0)}),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (71, {**_CELL, "time_major": u8(0)}),
    "STRIDED_SLICE": (
        32,
        dict.fromkeys(("begin", "end", "ellipsis", "new", "shrink"), i32(0)) | {"offset": u8(0)},
    ),
    "SPLIT": (35, {"count": i32(0)}),
    "SPLIT_V": (79, {"count": i32(0)}),
    "MIRROR_PAD": (77, {"mode": i8(0)}),
    "RESIZE_BILINEAR": (15, {"h": i32(0), "w": i32(0), "corners": u8(0), "centres": u8(0)}),
    "RESIZE_NEAREST_NEIGHBOR": (74, {"corners": u8(0), "centres": u8(0)}),
    "LEAKY_RELU": (75, {"alpha": f32(0.2)}),
    "GELU": (116, {"approximate": u8(0)}),
    "ARG_MIN": (57, {"out_type": i8(TYPE_CODES["int32"])}),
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
    "RANDOM_UNIFORM": _SEEDS,
    "L2_POOL_2D": _POOL,
    "CONV_3D": _CONV_3D,
    "CONV_3D_TRANSPOSE": _CONV_3D,
    "LSH_PROJECTION": (4, {"kind": i8(1)}),
    "LOCAL_RESPONSE_NORMALIZATION": (
        13,
        {"radius": i32(1), "bias": f32(1), "alpha": f32(1), "beta": f32(0.5)},
    ),
    "LSTM": (14, {**_CELL, "kernel": i8(0)}),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (69, {**_CELL, "merge": u8(0), "time_major": u8(0)}),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (31, {"time_major": u8(0), "activation": i8(4)}),
    "BIDIRECTIONAL_SEQUENCE_RNN": (70, {"time_major": u8(0), "activation": i8(4), "merge": u8(0)}),
    "SKIP_GRAM": (18, {"size": i32(2), "skip": i32(0)}),
    "SPACE_TO_DEPTH": (19, {"block": i32(2)}),
    "DEPTH_TO_SPACE": (94, {"block": i32(2)}),
    "SQUEEZE": (30, {"axes": np.zeros(0, i32)}),
    "FAKE_QUANT": (58, {"min": f32(0), "max": f32(2), "bits": i32(8)}),
    "ONE_HOT": (61, {"axis": i32(-1)}),
    "UNIQUE": (80, {"out_type": i8(TYPE_CODES["int32"])}),
    "REVERSE_SEQUENCE": (87, {"seq_axis": i32(1), "batch_axis": i32(0)}),
    "CUMSUM": (102, {"exclusive": u8(0), "reverse": u8(0)}),
    "BUCKETIZE": (115, {"boundaries": np.array([1.5, 2.5], f32)}),
    "HASHTABLE": (107, {"id": i32(0), "key": i8(TYPE_CODES["int64"]), "value": i8(5)}),
    "RANDOM_STANDARD_NORMAL": _SEEDS,
    "MULTINOMIAL": _SEEDS,
    "REDUCE_WINDOW": (20, {"function": i32(1)}),
    "STABLEHLO_RNG_BIT_GENERATOR": (19, {"algorithm": i8(2)}),
    "STABLEHLO_PAD": (10, dict.fromkeys(("low", "high", "interior"), _LONGS)),
    "STABLEHLO_GATHER": (
        16,
        dict.fromkeys(("offset", "collapsed", "start_map"), _LONGS)
        | {"index_axis": np.int64(1), "sizes": _LONGS},
    ),
    "STABLEHLO_SCATTER": (
        7,
        {"is_sorted": u8(0)}
        | dict.fromkeys(("window", "inserted", "to_operand"), _LONGS)
        | {"index_axis": np.int64(1), "is_unique": u8(0), "body": i32(0)},
    ),
    "STABLEHLO_REDUCE_WINDOW": (
        13,
        dict.fromkeys(("window", "strides", "base", "dilations", "padding"), _LONGS)
        | {"body": i32(0)},
    ),
    "STABLEHLO_CASE": (23, {"branches": np.zeros(0, i32)}),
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
                    value = np.array(value, defaults[key].dtype)
                elif isinstance(defaults[key], np.generic):
                    value = type(defaults[key])(int(value) if isinstance(value, Graph) else value)
                values[key] = value
            union = 11 if has_second_options_union(op) else 3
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
