"""Every table about ops, and the questions that each one answers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .description import Layout, Operator, Subgraph

# Names

# In the order of their codes.
_NAMES = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS
    SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT
    LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG
    PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD
    REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
    REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
    SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE
    RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS
    RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE
    RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD
    STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP
    STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE
    STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE
    STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
    STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE
    STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW
    STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
BUILTIN_NAMES = tuple(_NAMES.split())
CUSTOM = BUILTIN_NAMES.index("CUSTOM")


def builtin_name(code: int) -> str:
    """Name a builtin code. One that is newer than this table is called ``BUILTIN_<code>``."""
    return BUILTIN_NAMES[code] if 0 <= code < len(BUILTIN_NAMES) else f"BUILTIN_{code}"


def has_second_options_union(op: str) -> bool:
    """The first union of options ran out of tags, so the newest ops use another field."""
    return op.startswith("STABLEHLO") or op in ("DILATE", "REDUCE_WINDOW")


# Who supplies a custom op

FLEX_PREFIX = "Flex"
DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"
MEDIAPIPE_TRANSPOSE_CONV = "Convolution2DTransposeBias"
MEDIAPIPE_POOL = "MaxPoolingWithArgmax2D"
MEDIAPIPE_UNPOOL = "MaxUnpooling2D"
MEDIAPIPE_REGION = "Landmarks2TransformMatrix"
MEDIAPIPE_SAMPLING = "TransformTensorBilinear"
MEDIAPIPE_LANDMARKS = "TransformLandmarks"
# We have kernels for these. XNNPACK has the first three too.
MEDIAPIPE_OPS = {
    MEDIAPIPE_TRANSPOSE_CONV,
    MEDIAPIPE_POOL,
    MEDIAPIPE_UNPOOL,
    MEDIAPIPE_REGION,
    MEDIAPIPE_SAMPLING,
    MEDIAPIPE_LANDMARKS,
}
# We have none for these. MediaPipe's tasks register the first five, and its graphs the last.
_OTHER_MEDIAPIPE_OPS = {
    "NGramHash",
    "KmeansEmbeddingLookup",
    "TFSentencepieceTokenizeOp",
    "RaggedTensorToTensor",
    "FusedBatchNormV3",
    "Resampler",
}


def uses_mediapipe_ops(layout: Layout) -> bool:
    return not MEDIAPIPE_OPS.isdisjoint(layout.custom_op_versions)


def supplier(op: str) -> str:
    if op.startswith(FLEX_PREFIX):
        return "Flex"
    if op in _OTHER_MEDIAPIPE_OPS:
        return "MediaPipe"
    return "Edge TPU" if op == "edgetpu-custom-op" else "custom"


def advice_on(ops: Collection[str], by_supplier: Mapping[str, str]) -> list[str]:
    """Give the text for each supplier of some of `ops`, with their names in the place of {ops}."""
    return [
        text.replace("{ops}", names)
        for kind, text in by_supplier.items()
        if (names := ", ".join(op for op in ops if supplier(op) == kind))
    ]


# Operands

# Ops that may omit operands, and how many leading ones they cannot do without.
REQUIRED_INPUTS = {
    "BIDIRECTIONAL_SEQUENCE_LSTM": 1,
    "BIDIRECTIONAL_SEQUENCE_RNN": 9,
    "CONV_2D": 2,
    "CONV_3D": 2,
    "CONV_3D_TRANSPOSE": 3,
    "DEPTHWISE_CONV_2D": 2,
    "FULLY_CONNECTED": 2,
    "IF": 1,
    "LSH_PROJECTION": 2,
    "LSTM": 1,
    "PADV2": 2,
    "RESHAPE": 1,
    "STABLEHLO_CASE": 1,
    "STABLEHLO_COMPOSITE": 0,
    "STABLEHLO_CUSTOM_CALL": 0,
    "SVDF": 3,
    "TRANSPOSE_CONV": 3,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": 1,
    "WHILE": 0,
}
OMITS_OUTPUTS = ("IF", "STABLEHLO_CASE", "STABLEHLO_COMPOSITE", "STABLEHLO_CUSTOM_CALL", "WHILE")
_SHAPE_OPERANDS = {
    "BROADCAST_TO": 1,
    "FILL": 0,
    "RANDOM_STANDARD_NORMAL": 0,
    "RANDOM_UNIFORM": 0,
    "RESHAPE": 1,
    "SCATTER_ND": 2,
    "SPARSE_TO_DENSE": 1,
}


def shape_operands(graph: Subgraph) -> list[int]:
    """Find the tensors whose values are the shape of another tensor."""
    return [
        node.inputs[position]
        for node in graph.operators
        if node.name in _SHAPE_OPERANDS
        and (position := _SHAPE_OPERANDS[node.name]) < len(node.inputs)
        and node.inputs[position] >= 0
    ]


# Fused activations

_ACTIVATIONS = (None, "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")
# For an op that can have one: its options' tag, and the field that holds it.
_ACTIVATION_FIELDS = {
    "ADD": (11, 0),
    "AVERAGE_POOL_2D": (5, 5),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (69, 0),
    "BIDIRECTIONAL_SEQUENCE_RNN": (70, 1),
    "CONCATENATION": (10, 1),
    "CONV_2D": (1, 3),
    "CONV_3D": (106, 4),
    "CONV_3D_TRANSPOSE": (106, 4),
    "DEPTHWISE_CONV_2D": (2, 4),
    "DIV": (29, 0),
    "FULLY_CONNECTED": (8, 0),
    "L2_NORMALIZATION": (12, 0),
    "L2_POOL_2D": (5, 5),
    "LSTM": (14, 0),
    "MAX_POOL_2D": (5, 5),
    "MUL": (21, 0),
    "RNN": (7, 0),
    "SUB": (28, 0),
    "SVDF": (6, 1),
    "TRANSPOSE_CONV": (49, 3),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (71, 0),
    "UNIDIRECTIONAL_SEQUENCE_RNN": (31, 1),
}


def fused_activation(node: Operator) -> str | None:
    """Give its name. The runtime takes an unknown code, or options of another op, for none."""
    tag, field = _ACTIVATION_FIELDS.get(node.name, (None, 0))
    if node.options is None or node.options_tag != tag:
        return None
    code = node.options.uint8(field)
    return _ACTIVATIONS[code] if code < len(_ACTIVATIONS) else None


# Control flow

# For an op that calls subgraphs: its options' tag, and the fields that each hold a callee.
# None stands for one vector of them, in field 0.
CALLEE_FIELDS = {
    "IF": (92, (0, 1)),
    "WHILE": (93, (0, 1)),
    "CALL_ONCE": (103, (0,)),
    "STABLEHLO_REDUCE": (6, (1,)),
    "STABLEHLO_SCATTER": (7, (6,)),
    "STABLEHLO_REDUCE_WINDOW": (13, (5,)),
    "STABLEHLO_SORT": (14, (2,)),
    "STABLEHLO_WHILE": (15, (0, 1)),
    "STABLEHLO_COMPOSITE": (21, (1,)),
    "STABLEHLO_CASE": (23, None),
}
# In a profile their time is that of their bodies, which are listed too.
TIMED_WITH_BODY = ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE")


def callees_of(node: Operator) -> tuple[int, ...]:
    if node.is_custom or node.name not in CALLEE_FIELDS or node.options is None:
        return ()
    _, fields = CALLEE_FIELDS[node.name]
    return node.options.ints(0) if fields is None else tuple(map(node.options.int32, fields))


def omits_results(graph: Subgraph) -> bool:
    """Whether a node leaves out a result of the subgraph that it calls."""
    return bool(graph.callees) and any(
        -1 in node.outputs and callees_of(node) for node in graph.operators
    )


# Weights

# XNNPACK packs the second operand of these.
PACKS_WEIGHTS = {
    "BATCH_MATMUL",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "TRANSPOSE_CONV",
    MEDIAPIPE_TRANSPOSE_CONV,
}
UNPACKS_WEIGHTS = ("DENSIFY", "DEQUANTIZE")


_UNCOUNTED_INPUTS = {"SLICE": 3, "STRIDED_SLICE": 4, "SPLIT": 2}
# These can have float values and quantized weights, in the operands `[1:end]`.
_HYBRID_WEIGHTS_END = {
    **dict.fromkeys(PACKS_WEIGHTS | {"EMBEDDING_LOOKUP"}, 2),
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"), None),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"), None),
    "SVDF": None,
}


def lacks_operands(node: Operator) -> bool:
    """For the ops of which XNNPACK reads operands or results without counting them first."""
    if node.is_custom or node.name not in _UNCOUNTED_INPUTS:
        return False
    results = node.options.int32(0) if node.name == "SPLIT" and node.options else 1
    fits = len(node.inputs) == _UNCOUNTED_INPUTS[node.name] and len(node.outputs) == results
    return not fits or -1 in node.inputs


def hybrid_weights(graph: Subgraph, node: Operator) -> list[int]:
    """Give the positions of a float node's weights that have scales, other than by blocks."""
    if node.name not in _HYBRID_WEIGHTS_END or node.is_custom or not node.outputs:
        return []
    if node.outputs[0] < 0 or graph.tensors[node.outputs[0]].element.name != "float32":
        return []
    return [
        position
        for position, index in enumerate(node.inputs[1 : _HYBRID_WEIGHTS_END[node.name]], 1)
        if index >= 0 and (info := graph.tensors[index]).element.name in ("int8", "uint8", "int4")
        if info.quantization and info.quantization.scale_bytes and not info.quantization.blockwise
    ]


def is_channel_product(graph: Subgraph, node: Operator) -> bool:
    """Whether it is a BATCH_MATMUL into int8 or int16, and a tensor of it has several scales."""
    if node.name != "BATCH_MATMUL" or node.is_custom:
        return False
    if (len(node.inputs), len(node.outputs)) != (2, 1) or min(node.inputs + node.outputs) < 0:
        return False
    tensors = [graph.tensors[index] for index in node.inputs + node.outputs]
    return tensors[2].element.name in ("int8", "int16") and any(
        stored.blockwise or len(stored.scales) > 1
        for info in tensors
        if (stored := info.quantization)
    )


def may_need_repair(graph: Subgraph) -> bool:
    return omits_results(graph) or any(
        hybrid_weights(graph, node) or is_channel_product(graph, node) for node in graph.operators
    )


def unpacked_weights(graph: Subgraph) -> set[int]:
    """Find the weights that XNNPACK widens into its own memory, and so never writes."""
    unpacked: set[int] = set()
    for node in graph.operators:
        if node.name in UNPACKS_WEIGHTS and all(
            index in unpacked or graph.tensors[index].is_constant for index in node.inputs
        ):
            unpacked.update(node.outputs)
    return unpacked


def half_constants(graph: Subgraph) -> dict[int, int]:
    """From each float32 tensor that DEQUANTIZE makes of a float16 constant, to that constant."""
    tensors = graph.tensors
    return {
        node.outputs[0]: node.inputs[0]
        for node in graph.operators
        if node.name == "DEQUANTIZE"
        and not node.is_custom
        and len(node.inputs) == len(node.outputs) == 1
        and node.inputs[0] >= 0
        and (source := tensors[node.inputs[0]]).is_constant
        and (source.element.name, source.sparsity) == ("float16", None)
        and (result := tensors[node.outputs[0]]).element.name == "float32"
        and source.shape == result.shape
    }


# Shapes

# A callee may be dynamic by itself.
_NEED_GUARD = set(CALLEE_FIELDS) - {"CALL_ONCE"}
VARIABLE_OPS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def needs_guard(graph: Subgraph) -> bool:
    """Whether a graph that is static, and is never resized, could still meet other shapes."""
    return any(-1 in graph.tensors[at].shape_signature for at in graph.inputs) or any(
        node.name in _NEED_GUARD for node in graph.operators
    )


# Classifiers and segmenters

_KEEPS_RANKING = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE")
KEEPS_PIXEL_CLASSES = (
    *_KEEPS_RANKING,
    *("CAST", "EXPAND_DIMS", "TRANSPOSE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"),
)
SOFTMAX_OPS = ("SOFTMAX", "LOG_SOFTMAX")


def last_node(graph: Subgraph, tensor: int, skipped: tuple[str, ...]) -> Operator | None:
    """Give the node that computes a tensor, looking back through the ops that are `skipped`."""
    for node in reversed(graph.operators):
        if tensor in node.outputs:
            if node.name not in skipped or not node.inputs:
                return node
            tensor = node.inputs[0]
    return None


def ends_in_softmax(graph: Subgraph, tensor: int) -> bool:
    node = last_node(graph, tensor, _KEEPS_RANKING)
    return node is not None and node.name in SOFTMAX_OPS


def ends_in_sigmoid(graph: Subgraph, tensor: int) -> bool:
    node = last_node(graph, tensor, _KEEPS_RANKING)
    return node is not None and node.name == "LOGISTIC"


# State that resetting the variable tensors does not clear

_STATEFUL_BUILTINS = frozenset(
    {"ASSIGN_VARIABLE", "MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
)
# Prefixes of TensorFlow op names: variables, mutable tables, queues and seeded generators.
_STATEFUL_TENSORFLOW_OPS = (
    "Apply",
    "Assign",
    "CountUpTo",
    "LookupTableInsert",
    "LookupTableRemove",
    "Multinomial",
    "MutableDenseHashTable",
    "MutableHashTable",
    "ParameterizedTruncatedNormal",
    "QueueDequeue",
    "QueueEnqueue",
    "Random",
    "ResourceApply",
    "ResourceCountUpTo",
    "ResourceScatter",
    "ResourceSparseApply",
    "ResourceStridedSliceAssign",
    "RngReadAndSkip",
    "RngSkip",
    "SparseApply",
    "Stateful",
    "StridedSliceAssign",
    "TruncatedNormal",
    "Variable",
)
_STATEFUL_FLEX_OPS = tuple(FLEX_PREFIX + name for name in _STATEFUL_TENSORFLOW_OPS)
_FLEX_LOOKALIKES = frozenset({"FlexVariableShape"})
# Filling a table is state, unless it happens once, before anything else runs.
_TABLE_FILLERS = ("HASHTABLE_IMPORT", "FlexLookupTableImport", "FlexInitializeTable")
# The native custom ops that are known to keep nothing.
STATELESS_CUSTOM_OPS = {"AudioSpectrogram", "Mfcc", DETECTION_POSTPROCESS, *MEDIAPIPE_OPS}


def has_hidden_state(subgraphs: Iterable[Subgraph], initializers: set[int]) -> bool:
    return any(
        keeps_state(operator, subgraph.index in initializers)
        for subgraph in subgraphs
        for operator in subgraph.operators
    )


def keeps_state(operator: Operator, runs_once: bool) -> bool:
    if operator.name.startswith(_TABLE_FILLERS):
        return not runs_once
    if operator.is_custom:
        return (
            operator.name.startswith(_STATEFUL_FLEX_OPS) and operator.name not in _FLEX_LOOKALIKES
        )
    return operator.name in _STATEFUL_BUILTINS


def hidden_state_writers(layout: Layout, graph: Subgraph) -> frozenset[int]:
    """Find the nodes that may change that state, by themselves or in a graph that they call."""
    known: dict[int, frozenset[int]] = {}

    def writers_in(index: int) -> frozenset[int]:
        if index not in known:
            runs_once = index in layout.initializers
            known[index] = frozenset(
                node.index
                for node in layout.subgraphs[index].operators
                # What an initializer assigns is the same in every interpreter.
                if (keeps_state(node, runs_once) and not (runs_once and node.name in VARIABLE_OPS))
                or any(map(writers_in, callees_of(node)))
            )
        return known[index]

    return writers_in(graph.index)
