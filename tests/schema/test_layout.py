import numpy as np
import pytest
from support import defects
from support import model_builder as mb
from support import toy_models as toy
from support.model_builder import i8, i32, u8, u32, u64

from tflite_cy._rewrite import keep_tensors as rewrite
from tflite_cy._schema.layout import read_layout
from tflite_cy._schema.op_traits import builtin_name
from tflite_cy._schema.reader import Reader
from tflite_cy._schema.sparsity import sparsity_parameters
from tflite_cy._schema.storage import read_buffers
from tflite_cy.errors import ModelError


def layout_of(data):
    return read_layout(memoryview(data))


def last_tensor(data):
    return layout_of(data).subgraphs[0].tensors[-1]


def test_a_graph_is_described():
    layout = layout_of(toy.dense())
    (graph,) = layout.subgraphs
    assert (graph.index, graph.inputs, graph.outputs, graph.callees) == (0, (0,), (4,), ())
    assert [
        (t.index, t.name, t.shape, t.shape_signature, t.is_constant) for t in graph.tensors
    ] == [
        (0, "x", (1, 4), (-1, 4), False),
        (1, "weights", (3, 4), (3, 4), True),
        (2, "bias", (3,), (3,), True),
        (3, "hidden", (1, 3), (-1, 3), False),
        (4, "y", (1, 3), (-1, 3), False),
    ]
    assert [(o.index, o.name, o.options_tag, o.inputs, o.outputs) for o in graph.operators] == [
        (0, "FULLY_CONNECTED", 8, (0, 1, 2), (3,)),
        (1, "RELU", 0, (3,), (4,)),
    ]
    assert (layout.max_rank, layout.signatures) == (2, ())
    assert not layout.has_appended_buffers
    with pytest.raises(AttributeError):
        graph.tensors[0].name = "other"


def test_quantization_constants_and_options_are_described():
    def edit(model, g):
        g.constant(np.int8([[1, 2], [3, 4]]), scale=[0.5, 0.25], zero_point=[0, 3], axis=1)
        g.op("GATHER", [0, 0], [1], axis=-2)

    data = defects.edited(edit)
    (graph,) = layout_of(data).subgraphs
    stored, extent = graph.tensors[-1].quantization, graph.tensors[-1].data
    assert (stored.scales.tolist(), stored.zero_points.tolist()) == ([0.5, 0.25], [0, 3])
    assert (stored.axis, data[extent.start : extent.end]) == (1, bytes([1, 2, 3, 4]))
    assert graph.operators[-1].options.int32(0) == -2


def test_options_can_be_read_again_and_again():
    data = defects.edited(lambda m, g: g.op("RESHAPE", [0], [1], new_shape=[1] * 1000))
    options = layout_of(data).subgraphs[0].operators[-1].options
    assert {options.ints(0) for _ in range(100)} == {(1,) * 1000}


@pytest.mark.parametrize("dtype", mb.TYPE_CODES)
def test_type_names(dtype):
    assert last_tensor(toy.identity(dtype)).element.name == dtype


@pytest.mark.parametrize(
    ("dtype", "nbytes"), [("int4", 3), ("uint4", 3), ("int2", 2), ("bool", 5), ("complex128", 80)]
)
def test_a_constant_needs_exactly_its_size(dtype, nbytes):
    def constant(size):
        return defects.edited(lambda m, g: g.tensor("c", dtype, [5], data=bytes(size)))

    assert last_tensor(constant(nbytes)).is_constant
    assert last_tensor(constant(nbytes + 4)).is_constant
    with pytest.raises(ModelError, match="shorter than its shape"):
        layout_of(constant(nbytes - 1))


@pytest.mark.parametrize("values", ["one", [["a", ""], ["\0", "d"]], []])
def test_string_constants(values):
    assert last_tensor(defects.edited(lambda m, g: g.constant(values, "string"))).is_constant


def test_odd_tensors_are_made_harmless():
    tensor = last_tensor(toy.identity(fields={3: b"caf\xe9", 7: np.array([-1], i32)}))
    assert (tensor.name, tensor.shape_signature) == ("caf\ufffd", (2, 3))


def test_builtin_names():
    names = [builtin_name(code) for code in (0, 22, 142, 209, 9999, -1)]
    assert names == ["ADD", "RESHAPE", "VAR_HANDLE", "STABLEHLO_CASE", "BUILTIN_9999", "BUILTIN_-1"]


def test_old_files_have_only_the_short_opcode():
    data = defects.edited(lambda m, g: m.tree() | {1: [{0: i8(18)}]})
    (node,) = layout_of(data).subgraphs[0].operators
    assert (node.name, node.version) == ("MUL", 1)


@pytest.mark.parametrize("op", ["FULLY_CONNECTED", "CONV_2D", 9999])
def test_optional_operands_may_be_omitted(op):
    data = defects.edited(lambda m, g: g.op(op, [0, 0, -1], [1]))
    assert layout_of(data).subgraphs[0].operators[-1].inputs == (0, 0, -1)


@pytest.mark.parametrize("appended", [False, True])
def test_custom_ops(appended):
    model = mb.ModelBuilder()
    g = model.main
    x = g.input()
    g.custom("Twice", [x, -1], [x], b"raw options", version=3)
    g.custom("Twice", [x], [x])
    g.custom("Unused", [x], [x])
    g.operators.pop()
    layout = layout_of(model.build(appended=appended))
    first, second = layout.subgraphs[0].operators
    assert (first.name, first.is_custom, first.version, first.inputs) == ("Twice", True, 3, (0, -1))
    assert (first.custom_options, second.custom_options) == (b"raw options", b"")
    assert layout.custom_op_versions == {"Twice": (1, 3)}
    assert layout.has_appended_buffers == appended


def test_signatures_follow_the_graph_order():
    combine, scale = layout_of(toy.two_signatures()).signatures
    assert list(combine.inputs.items()) == [("x", 0), ("a", 1)]
    assert list(combine.outputs.items()) == [("sum", 2), ("difference", 3)]
    assert (scale.key, scale.subgraph) == ("scale", 1)


def composite(model, g):
    g.op("STABLEHLO_COMPOSITE", [0], [1], name="gelu", decomposition=model.subgraph())


@pytest.mark.parametrize(
    ("data", "callees"),
    [
        (toy.while_counter(), (1, 2)),
        (toy.branch(), (1, 2)),
        (toy.accumulator(), (1,)),
        (defects.edited(composite), (1,)),
    ],
    ids=["while", "if", "call_once", "composite"],
)
def test_callees(data, callees):
    assert layout_of(data).subgraphs[0].callees == callees


def fill_table_once(model, g):
    init = model.subgraph()
    init.op("HASHTABLE_IMPORT", [init.tensor()] * 3, [])
    g.op("CALL_ONCE", [], [], init=init)


STATE = {
    "plain": (toy.add(), False, False),
    "variable tensor": (toy.variable_tensor(), True, False),
    "resource variable": (toy.accumulator(), False, True),
    "random": (defects.edited(lambda m, g: g.op("RANDOM_UNIFORM", [0], [1])), False, True),
    "table": (defects.edited(lambda m, g: g.op("HASHTABLE_IMPORT", [0] * 3, [])), False, True),
    "constant table": (defects.edited(fill_table_once), False, False),
    "flex variable": (toy.custom_op("FlexAssignAddVariableOp"), False, True),
    "flex table": (toy.custom_op("FlexLookupTableInsertV2"), False, True),
    "flex stateless": (toy.custom_op("FlexStatelessRandomUniform"), False, False),
}


@pytest.mark.parametrize("name", STATE)
def test_state(name):
    data, variable, hidden = STATE[name]
    layout = layout_of(data)
    assert (layout.has_variable_tensors, layout.has_hidden_state) == (variable, hidden)


CAUSES = {
    "no subgraphs field": "no subgraphs",
    "empty subgraph list": "no subgraphs",
    "schema version": "schema version 2",
    "signature subgraph": "signature 'serve': subgraph index 7",
    "signature tensor": "'x' of signature 'serve': tensor index 99",
    "graph input -1": "input 1 of subgraph 0: tensor index -1",
    "graph output -1": "output 1 of subgraph 0: tensor index -1",
    "graph input index": "input 1 of subgraph 0: tensor index 99",
    "graph output index": "output 1 of subgraph 0: tensor index 99",
    "op input index": r"node 1 \(ADD\) of subgraph 0: tensor index 99",
    "op output index": "tensor index -2",
    "op input -1": "required input 1 is omitted",
    "op output -1": "required output 0 is omitted",
    "opcode index": "opcode index 99",
    "buffer index": "buffer index 99",
    "callee index": "CALL_ONCE.*subgraph index 99",
    "self recursion": "recursive",
    "mutual recursion": "recursive",
    "string header": "'s'.*bad header",
    "string offsets": "bad header: its offsets",
    "short constant": r"12 bytes, but float32\[4\] needs 16",
    "buffer past the end": "truncated.*after its flatbuffer",
    "buffer size overflow": "truncated.*after its flatbuffer",
    "negative dimension": "negative dimension",
    "rank 40": "rank 40",
    "tensor type": "unknown tensor type 99",
}


@pytest.mark.parametrize("name", defects.DEFECTS)
def test_defects_are_named(name):
    with pytest.raises(ModelError, match=CAUSES[name]):
        layout_of(defects.defective(name))


def nest_deeply(model, g):
    for _ in range(101):
        callee = model.subgraph()
        g.op("CALL_ONCE", [], [], init=callee)
        g = callee


def blockwise(scales):
    return {4: {4: u8(2), 5: {0: i32(scales), 1: i32(-1), 2: i32(32)}}}


RARER_DEFECTS = {
    "nested more than 100": nest_deeply,
    "lacks the options": lambda m, g: g.op("WHILE", [0], [1], fields={3: u8(0)}),
    "required input 1": lambda m, g: g.op("FULLY_CONNECTED", [0, -1, -1], [1]),
    "tensor index 9 ": lambda m, g: g.op("ADD", [0, 0], [1], fields={8: np.array([9], i32)}),
    "has no name": lambda m, g: g.custom(None, [0], [1]),
    "after its flatbuffer": lambda m, g: g.custom("A", [], [], fields={9: u64(8), 10: u64(9999)}),
    "counts 1 strings": lambda m, g: g.tensor(
        "s", "string", [2], data=mb.pack_values("a", "string")
    ),
    "blockwise scales": lambda m, g: g.tensor(fields=blockwise(9)),
    "separate file": lambda m, g: g.tensor(fields={10: u32(1)}),
    "key is missing": lambda m, g: m.signature(None, g),
    "not valid text": lambda m, g: m.signature("a\0b", g),
    "two signatures": lambda m, g: [m.signature("twin", g) for _ in range(2)],
}


@pytest.mark.parametrize("cause", RARER_DEFECTS)
def test_rarer_defects_are_named(cause):
    with pytest.raises(ModelError, match=cause):
        layout_of(defects.edited(RARER_DEFECTS[cause]))


@pytest.mark.parametrize(
    "graph",
    [{0: [{}] * 1000}, {0: [{3: "n" * 4000}]}, {0: [{}], 3: [{1: np.zeros(1000, i32)}]}],
    ids=["tensors", "names", "operands"],
)
def test_sharing_cannot_multiply_the_work(graph):
    data = defects.edited(lambda m, g: m.tree() | {2: [graph] * 1000})
    with pytest.raises(ModelError, match="far more data"):
        layout_of(data)


def test_honest_sharing_is_read():
    shape = np.ones(8, i32)
    tensors = [{0: shape, 3: "a shared name"} for _ in range(5000)]
    data = defects.edited(lambda m, g: m.tree() | {2: [{0: tensors}]})
    assert len(layout_of(data).subgraphs[0].tensors) == 5000


def test_sparsity_and_block_size():
    rows = {0: i8(1), 2: u8(3), 3: {0: np.array([0, 1, 2], u8)}}
    rows |= {4: u8(2), 5: {0: np.array([300, 7], np.uint16)}}
    sparsity = {0: np.array([0, 1], i32), 2: [{1: i32(2)}, rows]}
    fields = {6: sparsity} | blockwise(0)
    data = defects.edited(lambda m, g: g.tensor(shape=[2, 400], data=bytes(8), fields=fields))
    buffer = memoryview(data)
    plain, _, sparse = read_layout(buffer).subgraphs[0].tensors
    parameters = sparsity_parameters(sparse)
    dimensions = [
        {"format": 0, "dense_size": 2},
        {"format": 1, "array_segments": [0, 1, 2], "array_indices": [300, 7]},
    ]
    np.testing.assert_equal(parameters, {"traversal_order": [0, 1], "dim_metadata": dimensions})
    assert parameters["dim_metadata"][1]["array_indices"].dtype == np.int32
    assert sparse.quantization.blockwise == (0, -1, 32)
    assert (sparsity_parameters(plain), plain.quantization) == ({}, None)


def constants_of(buffer):
    extents = filter(None, read_buffers(Reader(buffer).root()))
    return [(extent.start % 16, bytes(buffer[extent.start : extent.end])) for extent in extents]


@pytest.mark.parametrize("options", [{}, {"appended": True}, {"files": {"odd": "length"}}])
def test_extra_outputs(options):
    original = memoryview(toy.dense(**options))
    copy = rewrite.with_extra_outputs(original, [3, 1])
    assert read_layout(copy).subgraphs[0].outputs == (4, 3, 1)
    assert read_layout(original).subgraphs[0].outputs == (4,)
    assert constants_of(copy) == constants_of(original)
    assert copy.readonly
    assert np.frombuffer(copy, u8).ctypes.data % 64 == 0


def test_extra_outputs_of_a_huge_model_go_before_its_weights(monkeypatch):
    model = mb.ModelBuilder()
    g = model.main
    g.custom("Op", [g.input()], [g.output()], b"options")
    g.constant(np.arange(5000))
    original = memoryview(model.build(appended=True))
    monkeypatch.setattr("tflite_cy._rewrite.assembly._FLATBUFFER_LIMIT", 2000)
    copy = rewrite.with_extra_outputs(original, [0])
    graph = read_layout(copy).subgraphs[0]
    assert (graph.outputs, graph.operators[0].custom_options) == ((1, 0), b"options")
    assert Reader(copy).root().tables(2)[0].span(2, 4)[0] < 2000
    assert constants_of(copy) == constants_of(original)
    with pytest.raises(ModelError, match="no room"):
        rewrite.with_extra_outputs(memoryview(model.build()), [0])


@pytest.mark.parametrize("index", [-1, 5])
def test_extra_outputs_must_exist(index):
    with pytest.raises(IndexError, match="has 5 tensors"):
        rewrite.with_extra_outputs(memoryview(toy.dense()), [index])
