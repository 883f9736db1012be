"""The shapes that each op's kernels have been shown to take, or to refuse by themselves.

`tests/safety/test_shape_sweep.py` is the evidence. An op or an operand that no rule mentions must
keep the shape that the model declares.

A rule has a word for each operand:

=========  ========================================================================================
``*``      Any shape
``=``      The declared shape
``.``      One value
``S``      The shape of every other ``S``
``n_3``    These axes. A letter is one length throughout the rule, ``_`` is any, and ``^`` is any
           but 0. ``<12>`` is a length of several digits, ``<12+>`` is that or more, and
           ``R`` is the rank of the first operand
``*c``     Any axes, then these. Likewise ``n*``
``...!``   And not empty
``+``      All further operands are as the last
=========  ========================================================================================

Then it may have:

=========  ========================================================================================
``~4``     Operands that are broadcast have at most this rank, or the declared one. From 2.23, 8
``empty``  An operand may be empty though the result is not, or is not known yet
``calls``  It has effects, so it runs even for an empty result
=========  ========================================================================================
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tflite_cy._schema.op_traits import DETECTION_POSTPROCESS, MEDIAPIPE_TRANSPOSE_CONV

if TYPE_CHECKING:
    from tflite_cy._schema.description import Operator, Subgraph

    Rule = str | Callable[[Operator, Subgraph], str]


def _by_op(table: list[tuple[Rule, str]]) -> dict[str, Rule]:
    return {op: rule for rule, ops in table for op in ops.split()}


def rule_for(table: dict[str, Rule], node: Operator, graph: Subgraph) -> str:
    rule = table.get(node.name, "")
    return rule if isinstance(rule, str) else rule(node, graph)


def _convolution(node: Operator, graph: Subgraph) -> str:
    """The kernels would take other channels as another number of groups."""
    image, weights = (graph.tensors[at] for at in node.inputs[:2])
    channels = image.shape_signature[-1] if image.shape else -1
    if not weights.is_constant and node.name == "CONV_2D" and channels in (-1, *weights.shape[-1:]):
        return "_^^c ___c! *"
    return f"_^^<{channels if channels > 0 else [1, *weights.shape][-1]}> = *"


def _is_quantized(node: Operator, graph: Subgraph) -> bool:
    return graph.tensors[node.inputs[0]].element.name in ("int8", "uint8", "int16")


def _reduction(node: Operator, graph: Subgraph) -> str:
    """Over no values, the quantized kernels leave their result unwritten."""
    return "* *" if _is_quantized(node, graph) else "* * empty"


def _declared_rank(node: Operator, graph: Subgraph) -> str:
    return "_" * len(graph.tensors[node.inputs[0]].shape) or "*"


def _is_hybrid(node: Operator, graph: Subgraph) -> bool:
    """Whether floats meet quantized weights, and so get a scale for each row."""
    values, weights = (graph.tensors[at].element.name for at in node.inputs[:2])
    return values == "float32" and not weights.startswith("float")


def _batch_matmul(node: Operator, graph: Subgraph) -> str:
    return f"{_declared_rank(node, graph)} *__" if _is_hybrid(node, graph) else "*__ *__"


def _strict_reduction(node: Operator, graph: Subgraph) -> str:
    if not _is_quantized(node, graph):
        return f"{_declared_rank(node, graph)} = empty"
    return "= =" if node.name == "REDUCE_PROD" else f"{_declared_rank(node, graph)} ="


def _lstm(node: Operator, graph: Subgraph) -> str:
    """The basic kernel has its state as plain operands."""
    return "^^ ^^ __ _ __" if len(node.inputs) == 5 else "__!"


def _declared_channels(node: Operator, graph: Subgraph) -> str:
    """An older XNNPACK keeps its table of pixel addresses when only the channels change."""
    shape, rule = graph.tensors[node.inputs[0]].shape, rule_for(XNNPACK, node, graph)
    return f"___<{shape[3]}> {rule}" if len(shape) == 4 else rule


def _xnnpack_argmax(node: Operator, graph: Subgraph) -> str:
    """At another size, an index could point into the padding."""
    from tflite_cy._custom_ops.mediapipe.settings import window_of

    _, height, width, _ = graph.tensors[node.inputs[0]].shape
    return f"_<{height}><{width}>_" if window_of(node).may_pad_before else "*"


_UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG RELU RELU6
    RELU_N1_TO_1 ROUND RSQRT SIN SQRT SQUARE TANH DEQUANTIZE QUANTIZE"""
_REDUCTIONS = "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL"

BUILTIN = _by_op(
    [
        ("*", _UNARY),
        ("*", "RELU_0_TO_1 SIGN LOGICAL_NOT ZEROS_LIKE FAKE_QUANT CAST BITCAST BUCKETIZE DENSIFY"),
        ("*", "REAL IMAG COMPLEX_ABS LOCAL_RESPONSE_NORMALIZATION SPACE_TO_DEPTH DEPTH_TO_SPACE"),
        ("* empty", "SHAPE RANK WHERE UNIQUE SQUEEZE UNPACK"),
        ("*_", "SOFTMAX LOG_SOFTMAX L2_NORMALIZATION MATRIX_DIAG"),
        ("* * ~6", "ADD SUB MUL"),
        ("* * ~5", "DIV MAXIMUM MINIMUM"),
        ("* * ~4", "SQUARED_DIFFERENCE POW FLOOR_DIV FLOOR_MOD PRELU LOGICAL_AND LOGICAL_OR"),
        ("* * ~4", "BITWISE_XOR RIGHT_SHIFT"),
        ("* * ~4", "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"),
        ("* S S", "SELECT"),
        ("* * * ~5", "SELECT_V2"),
        ("S +", "ADD_N ATAN2 PACK STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_AND"),
        ("S +", "STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_SHIFT_LEFT"),
        (_reduction, _REDUCTIONS),
        ("* .", "ARG_MAX ARG_MIN CUMSUM"),
        ("* . empty", "TOPK_V2 EXPAND_DIMS"),
        ("* *!", "REVERSE_V2 REVERSE_SEQUENCE"),
        ("* * empty", "RESHAPE TRANSPOSE TILE BROADCAST_TO BROADCAST_ARGS"),
        ("* + empty", "CONCATENATION"),
        (". * empty", "SPLIT"),
        ("* _ . empty", "SPLIT_V"),
        ("* R R empty", "SLICE"),
        ("* n n n empty", "STRIDED_SLICE"),
        ("* R2 . empty", "PAD PADV2"),
        ("* R2", "MIRROR_PAD"),
        ("_^* n n2 empty", "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND"),
        ("*__! *_", "MATRIX_SET_DIAG"),
        ("* * R", "DYNAMIC_UPDATE_SLICE"),
        ("* = .", "DILATE"),
        ("* * empty", "GATHER GATHER_ND"),
        ("*_ * _ empty", "SCATTER_ND"),
        ("_ ^*", "EMBEDDING_LOOKUP"),
        ("n n_ = n ^*", "EMBEDDING_LOOKUP_SPARSE"),
        ("_ n n*", "HASHTABLE_LOOKUP"),
        ("* . . . empty", "ONE_HOT"),
        ("* _ * . empty", "SPARSE_TO_DENSE"),
        ("n* n empty", "SEGMENT_SUM"),
        ("* * . empty", "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD"),
        ("* * . empty", "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN"),
        ("_ . empty", "FILL"),
        (". . .", "RANGE"),
        ("_ empty", "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL"),
        ("_^ . empty", "MULTINOMIAL"),
        (_convolution, "CONV_2D DEPTHWISE_CONV_2D"),
        ("_^^_", "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D MaxPoolingWithArgmax2D"),
        ("_^^^c ___c_! *", "CONV_3D"),
        ("4 ___c! _^^c *", "TRANSPOSE_CONV"),
        ("5 ____c! _^^^c *", "CONV_3D_TRANSPOSE"),
        ("_^^c ___c! *", MEDIAPIPE_TRANSPOSE_CONV),
        ("nhwc! nhwc", "MaxUnpooling2D"),
        ("* +", "Landmarks2TransformMatrix TransformTensorBilinear TransformLandmarks"),
        ("_^^_ 2 empty", "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"),
        ("* _^ *", "FULLY_CONNECTED"),
        (_batch_matmul, "BATCH_MATMUL"),
        ("*^^ 2 empty", "RFFT2D"),
        ("*! . = = =", "REDUCE_WINDOW"),
        ("*! .", "STABLEHLO_REDUCE_WINDOW STABLEHLO_PAD"),
        ("__!", "RNN SVDF"),
        (_lstm, "LSTM"),
        ("___!", "UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN"),
        ("___!", "UNIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_LSTM"),
        ("n4 n . + empty", "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5"),
        ("1n<4+> 1n_ n4!", DETECTION_POSTPROCESS),
        ("__", "AudioSpectrogram"),
        ("___ .", "Mfcc"),
        ("*!", "SKIP_GRAM"),
        ("= n* n", "LSH_PROJECTION"),
        (". * . empty", "HASHTABLE_FIND"),
        (". S S empty", "HASHTABLE_IMPORT"),
        # What it stores is judged by the nodes that read it.
        (". * calls", "ASSIGN_VARIABLE"),
        (". calls", "READ_VARIABLE HASHTABLE_SIZE"),
        # The nodes in their bodies have guards of their own.
        (". * + calls", "IF STABLEHLO_CASE"),
        ("* + calls", "WHILE STABLEHLO_COMPOSITE"),
    ]
)

# For a library without the capability `checks_operands`. They were found on 2.17.1.
STRICT = BUILTIN | _by_op(
    [
        (_strict_reduction, _REDUCTIONS),
        (lambda node, graph: f"{_declared_rank(node, graph)}! .", "STABLEHLO_PAD"),
    ]
)

# These hold as well for a node that XNNPACK runs.
XNNPACK = _by_op(
    [
        ("* empty", _UNARY),
        ("* * empty", "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE"),
        ("* * empty", "PRELU"),
        ("* + empty", "CONCATENATION"),
        ("* + empty", "RESHAPE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE SPLIT PAD SUM MEAN"),
        ("* + empty", "REDUCE_MAX REDUCE_MIN SOFTMAX DENSIFY"),
        ("*", "SPACE_TO_DEPTH DEPTH_TO_SPACE"),
        ("* + empty", "RESIZE_BILINEAR FULLY_CONNECTED BATCH_MATMUL"),
        ("* +", "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV AVERAGE_POOL_2D MAX_POOL_2D"),
        ("* +", f"{MEDIAPIPE_TRANSPOSE_CONV} MaxUnpooling2D"),
        (_xnnpack_argmax, "MaxPoolingWithArgmax2D"),
        (". =", "ASSIGN_VARIABLE READ_VARIABLE"),
    ]
)
# For one without `xnnpack_checks_shapes`.
STRICT_XNNPACK = XNNPACK | _by_op(
    [
        ("* +", "BATCH_MATMUL"),
        (_declared_channels, "RESIZE_BILINEAR MAX_POOL_2D"),
        ("=", "MaxPoolingWithArgmax2D MaxUnpooling2D"),
        (
            lambda node, graph: "*_c _c *" if _is_hybrid(node, graph) else "* + empty",
            "FULLY_CONNECTED",
        ),
    ]
)
