"""A valid node or two of every op that the runtime has, for the sweep to start from."""

from typing import Any, NamedTuple

import numpy as np

from support import model_builder as mb


class Operand(NamedTuple):
    """`role` is "data", "weight", "bias", "setting", "constant" or "variable".

    Weights, biases and settings are tried both as constants and as inputs. With no `dtype` it takes
    the type that is being tried.
    """

    role: str
    shape: tuple
    dtype: Any = None
    values: Any = None


class Case(NamedTuple):
    op: str
    operands: tuple
    outputs: tuple
    options: dict


def x(*shape, dtype=None):
    return Operand("data", shape, dtype)


def w(*shape):
    return Operand("weight", shape)


def bias(*shape):
    return Operand("bias", shape)


def state(*shape):
    return Operand("variable", shape)


def given(values, dtype="int32", role="data"):
    return Operand(role, np.shape(values), dtype, values)


def setting(values, dtype="int32"):
    return given(values, dtype, "setting")


def floats(*shape):
    return x(*shape, dtype="float32")


CASES = {}


def case(ops, *operands, out=(None,), **options):
    """`out` has the outputs' types, with None for the one that is being tried."""
    for op in ops.split():
        number = sum(known.op == op for known in CASES.values())
        CASES[f"{op}-{number}"] = Case(op, operands, out, options)


# Elementwise

case(
    """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT LOGISTIC NEG RELU RELU6
    RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH ZEROS_LIKE FAKE_QUANT""",
    x(2, 3),
)
case("CAST DEQUANTIZE BITCAST REAL IMAG COMPLEX_ABS", x(2, 4), out=["float32"])
case("QUANTIZE", x(2, 3), out=["int8"])
case("QUANTIZE", x(2, 3), out=["uint8"])
case("QUANTIZE", x(2, 3), out=["int16"])
case("BITCAST", x(2, 3), out=["uint8"])
case("BUCKETIZE SHAPE RANK", x(2, 3), out=["int32"])
BINARY = """ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE POW FLOOR_DIV FLOOR_MOD ATAN2 PRELU
    LOGICAL_AND LOGICAL_OR BITWISE_XOR RIGHT_SHIFT STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_AND
    STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_SHIFT_LEFT"""
case(BINARY, x(2, 3), x(2, 3))
case("ADD MUL SUB MAXIMUM PRELU", x(1, 2, 2, 3), w(3))
case("ADD MUL DIV POW MINIMUM", x(2, 3), w())
case("ADD SUB", x(2, 3), w(3), pot_scale=1, activation=mb.RELU)
case("DIV FLOOR_DIV FLOOR_MOD", x(2, 1), x(3))
case("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", x(2, 3), x(2, 3), out=["bool"])
case("ADD_N", x(2, 3), x(2, 3), x(2, 3))
case("SELECT SELECT_V2", x(2, 3, dtype="bool"), x(2, 3), x(2, 3))
case("SELECT", x(2, dtype="bool"), x(2, 3), x(2, 3))

# Along an axis

case("SOFTMAX LOG_SOFTMAX L2_NORMALIZATION", x(2, 3))
case("LOCAL_RESPONSE_NORMALIZATION", x(1, 2, 2, 3))
REDUCTIONS = "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL"
case(REDUCTIONS, x(2, 3), setting([1]))
case(REDUCTIONS, x(2, 3, 2, 3), setting([1, 2]))
case("SUM MEAN", x(2, 3, 2, 3), setting([1, 2]), keep_dims=1)
case("SUM MEAN REDUCE_MAX", x(2, 3), setting([0, -1]))
case("ARG_MAX ARG_MIN", x(2, 3), setting(-1), out=["int32"])
case("ARG_MAX ARG_MIN", x(2, 3), setting(0), out=["int32"])
case("CUMSUM", x(2, 3), setting(1))
case("TOPK_V2", x(2, 3), setting(2), out=[None, "int32"])
case("UNIQUE", x(4), out=[None, "int32"])
case("WHERE", x(2, 3), out=["int64"])
case("REVERSE_V2", x(2, 3), setting([1]))
case("REVERSE_SEQUENCE", x(2, 3), setting([2, 1]))

# Moving data

case("RESHAPE", x(2, 3), setting([-1, 2]))
case("RESHAPE", x(2, 3), setting([3, 2]))
case("SQUEEZE", x(2, 1, 3), axes=[1])
case("SQUEEZE", x(2, 1, 3))
case("EXPAND_DIMS", x(2, 3), setting(2))
case("TRANSPOSE", x(2, 3, 4), setting([2, 0, 1]))
case("TILE", x(2, 3), setting([2, 2]))
case("BROADCAST_TO", x(1, 3), setting([2, 2, 3]))
case("BROADCAST_ARGS", setting([2, 1]), given([3]), out=["int32"])
case("CONCATENATION", x(2, 3), x(2, 2), axis=1)
case("CONCATENATION", x(2, 3), w(1, 3), x(2, 3), axis=-2)
case("PACK", x(2, 3), x(2, 3), count=2, axis=1)
case("UNPACK", x(2, 3), out=[None] * 2, num=2)
case("SPLIT", setting(1), x(2, 4), out=[None] * 2, count=2)
case("SPLIT_V", x(2, 4), setting([1, 3]), setting(1), out=[None] * 2, count=2)
case("SPLIT_V", x(2, 4), setting([3, -1]), setting(-1), out=[None] * 2, count=2)
case("SLICE", x(3, 4), setting([1, 1]), setting([2, 2]))
case("SLICE", x(3, 4), setting([0, 2]), setting([-1, -1]))
case("STRIDED_SLICE", x(3, 4), setting([1, 1]), setting([3, 3]), setting([1, 1]))
case("STRIDED_SLICE", x(3, 4), setting([0, -2]), setting([0, 0]), setting([1, 1]), begin=1, end=3)
case("STRIDED_SLICE", x(3, 4), setting([2, 3]), setting([3, 0]), setting([1, -1]), shrink=1)
case("STRIDED_SLICE", x(3, 4), setting([0, 0]), setting([0, 0]), setting([1, 1]), ellipsis=1, new=2)
case("STRIDED_SLICE", x(4), setting([0]), setting([0]), setting([1]), new=1)
case("STRIDED_SLICE", x(3, 4), setting([1, 1]), setting([2, 2]), setting([1, 1]), offset=1)
case("PAD MIRROR_PAD", x(3, 4), setting([[1, 0], [2, 2]]))
case("PAD MIRROR_PAD", x(1, 3, 4, 2), setting([[0, 0], [1, 1], [2, 1], [0, 0]]))
case("MIRROR_PAD", x(3, 4), setting([[3, 0], [2, 2]]), mode=1)
case("PADV2", x(3, 4), setting([[1, 0], [2, 2]]), w())
case("SPACE_TO_DEPTH DEPTH_TO_SPACE", x(1, 2, 4, 4))
case("SPACE_TO_BATCH_ND", x(1, 2, 4, 3), setting([2, 2]), setting([[1, 1], [0, 0]]))
case("BATCH_TO_SPACE_ND", x(4, 2, 2, 3), setting([2, 2]), setting([[1, 1], [0, 0]]))
case("MATRIX_DIAG", x(2, 3))
case("MATRIX_SET_DIAG", x(2, 3, 3), x(2, 3))
case("DYNAMIC_UPDATE_SLICE", x(3, 4), x(2, 2), setting([1, 1]))
case("DILATE", x(2, 3), setting([2, 2]), w())
case("STABLEHLO_PAD", x(2, 3), w(), low=[1, 0], high=[0, 1], interior=[1, 0])

# Indexing

case("GATHER", x(3, 4), setting([2, 0]))
case("GATHER", x(3, 4), setting(1), axis=1)
case("GATHER", x(2, 4), given([[2, 0], [1, 1]]), axis=1, batch_dims=1)
case("GATHER_ND", x(3, 4, 2), setting([[2, 1], [0, 3]]))
case("SCATTER_ND", setting([[2], [0]]), x(2, 3), setting([4, 3]))
case("EMBEDDING_LOOKUP", given([2, 0]), w(3, 4))
case(
    "EMBEDDING_LOOKUP_SPARSE",
    *(given([1, 2]), given([[0, 0], [1, 0]]), given([2, 2]), floats(2), w(3, 4)),
)
case("HASHTABLE_LOOKUP", given([5, 1]), setting([1, 3, 5]), w(3, 2), out=[None, "uint8"])
case("ONE_HOT", given([2, 0]), setting(3), w(), w())
case("SPARSE_TO_DENSE", given([[0, 1], [2, 2]]), setting([3, 3]), x(2), w())
case("SEGMENT_SUM", x(3, 2), setting([0, 0, 1]))
case(
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN",
    *(x(3, 2), setting([1, 0, 1]), setting(2)),
)
case(
    "STABLEHLO_GATHER",
    *(x(3, 4), given([[2], [0]])),
    **{"offset": [1], "collapsed": [0], "start_map": [0], "sizes": [1, 4]},
)
case(
    "STABLEHLO_SCATTER",
    *(x(3, 4), given([[2], [0]]), x(2, 4)),
    **{"window": [1], "inserted": [0], "to_operand": [0], "body": 1},
)

# Making values

case("FILL", given([2, 3]), w())
case("RANGE", w(), given(7, None, "setting"), w())
case("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL", given([2, 3]), seed=1)
case("MULTINOMIAL", x(2, 3), setting(4), out=["int32"], seed=1)
case("STABLEHLO_RNG_BIT_GENERATOR", given([1, 2], "uint64"), out=["uint64", "uint32"])

# Windows and products

for padding in (0, mb.VALID):
    case("CONV_2D", x(1, 5, 5, 3), w(4, 3, 3, 3), bias(4), padding=padding)
    case("DEPTHWISE_CONV_2D", x(1, 5, 5, 4), w(1, 3, 3, 4), bias(4), padding=padding)
    case("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", x(1, 4, 4, 3), padding=padding, height=3)
    case("CONV_3D", x(1, 3, 3, 3, 2), w(2, 2, 2, 2, 3), bias(3), padding=padding)
case("CONV_2D", x(1, 6, 6, 8), w(16, 1, 1, 8), bias(16), stride_w=2, stride_h=2)
case("CONV_2D", x(1, 6, 6, 4), w(4, 2, 2, 2), bias(4), padding=mb.VALID, dilation_w=2)
case("CONV_2D", x(1, 16, 32, 8), w(1, 3, 3, 8), bias(1))
case("DEPTHWISE_CONV_2D", x(1, 5, 5, 2), w(1, 2, 2, 4), bias(4), multiplier=2, stride_w=2)
case("TRANSPOSE_CONV", setting([1, 6, 6, 4]), w(4, 3, 3, 2), x(1, 3, 3, 2), stride_w=2, stride_h=2)
case("TRANSPOSE_CONV", setting([1, 4, 4, 1]), w(1, 2, 2, 8), x(1, 3, 3, 8), bias(1), padding=1)
case("CONV_3D_TRANSPOSE", setting([1, 3, 3, 3, 3]), w(2, 2, 2, 3, 2), x(1, 3, 3, 3, 2), bias(3))
case("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", x(1, 2, 3, 2), setting([4, 6]))
case("RESIZE_BILINEAR", x(1, 2, 3, 2), setting([5, 4]), centres=1)
case("FULLY_CONNECTED", x(2, 4), w(3, 4), bias(3))
case("FULLY_CONNECTED", x(2, 2, 4), w(3, 4), None, keep_dims=1)
case("FULLY_CONNECTED", x(1, 2, 2), w(3, 4), bias(3))
case("BATCH_MATMUL", x(2, 3, 4), x(2, 4, 2))
case("BATCH_MATMUL", x(2, 3, 4), w(2, 4), adj_y=1)
case("RFFT2D", x(2, 2, 4), setting([2, 4]), out=["complex64"])
case("RFFT2D", x(2, 1, 16), setting([1, 16]), out=["complex64"])
case("REDUCE_WINDOW", x(4, 4), w(), *(setting(n, "int64") for n in ([2, 2], [2, 2], [1, 1])))
case(
    "STABLEHLO_REDUCE_WINDOW",
    *(x(4, 4), w()),
    **{"window": [2, 2], "strides": [2, 2], "base": [1, 1], "dilations": [1, 1]},
    **{"padding": [0] * 4, "body": 1},
)

# Recurrent: 2 rows, 3 steps, 5 features and 4 units

GATES = (*[w(4, 5)] * 4, *[w(4, 4)] * 4, *[None] * 3, *[bias(4)] * 4, None, None)
CELL = (w(4, 5), w(4, 4), bias(4), state(2, 4))
case("RNN", x(2, 5), *CELL)
case("SVDF", x(2, 5), w(4, 5), w(4, 3), bias(4), state(2, 12))
case("LSTM", x(2, 5), *GATES, state(2, 4), state(2, 4))
case("LSTM", x(2, 5), x(2, 4), w(16, 9), bias(16), x(2, 4), out=[None] * 4, kernel=1)
for time_major in (0, 1):
    steps, order = x(3, 2, 5) if time_major else x(2, 3, 5), {"time_major": time_major}
    case("UNIDIRECTIONAL_SEQUENCE_RNN", steps, *CELL, **order)
    case("BIDIRECTIONAL_SEQUENCE_RNN", steps, *CELL * 2, *[None] * 3, out=[None] * 2, **order)
    case("UNIDIRECTIONAL_SEQUENCE_LSTM", steps, *GATES, state(2, 4), state(2, 4), **order)
    both_ways = (*GATES * 2, *[state(2, 4)] * 4, *[None] * 9)
    case("BIDIRECTIONAL_SEQUENCE_LSTM", steps, *both_ways, out=[None] * 2, **order)

# Detection, text and sound

LIMITS = (setting(3), setting(0.5, "float32"), setting(0.1, "float32"))
case("NON_MAX_SUPPRESSION_V4", x(5, 4), x(5), *LIMITS, out=["int32"] * 2)
case("NON_MAX_SUPPRESSION_V5", x(5, 4), x(5), *LIMITS, LIMITS[2], out=["int32", None, "int32"])
for is_regular in (False, True):
    case(
        "TFLite_Detection_PostProcess",
        *(x(1, 6, 4), x(1, 6, 3), w(6, 4)),
        out=["float32"] * 4,
        **dict.fromkeys(("y_scale", "x_scale", "h_scale", "w_scale"), 10.0),
        **{"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2},
        **{"nms_score_threshold": 0.0, "nms_iou_threshold": 2**-30, "use_regular_nms": is_regular},
    )
case("AudioSpectrogram", x(16, 2), window_size=8, stride=4, magnitude_squared=True)
case(
    "Mfcc",
    *(x(1, 2, 129), setting([16000])),
    **{"upper_frequency_limit": 4000, "lower_frequency_limit": 20},
    **{"filterbank_channel_count": 10, "dct_coefficient_count": 5},
)
case("SKIP_GRAM", given(["a b c"], "string"), out=["string"])
case("LSH_PROJECTION", w(2, 2), given([[1, 2], [3, 4], [5, 6]]), floats(3), out=["int32"])

# These need more than one node, which `sweep_models` adds.

case("HASHTABLE_FIND", given([5, 1], "int64"), given(["none"], "string"), out=["string"])
case("HASHTABLE_IMPORT", given([5, 1], "int64"), given(["a", "b"], "string"), out=["string"])
case("ASSIGN_VARIABLE", x(2, 3))
case("IF", given(True, "bool"), x(2, 3), then_graph=1, else_graph=1)
case("STABLEHLO_CASE", given(0), x(2, 3), branches=[1])
case("STABLEHLO_COMPOSITE", x(2, 3), name="double", decomposition=1)
case("WHILE", given(1), x(2, 3), out=["int32", None], cond=2, body=1)

SIZE = {"output_height": 2, "output_width": 3}
REGION = {"left_rotation_idx": 0, "right_rotation_idx": 3, "scale_x": 1.5, "scale_y": 2.0}
case("Landmarks2TransformMatrix", x(1, 5, 3), subset_idxs=[1, 2, 4], **REGION, **SIZE)
case("TransformTensorBilinear", x(1, 9, 9, 2), x(1, 4, 4), **SIZE)
case("TransformLandmarks", x(1, 5, 2), x(1, 4, 4))

# XNNPACK takes these only if their outputs' shapes are given.
WINDOW = np.array([1, 2, 2, 2, 2, 0, 0, 0, 0, 0], np.int32).tobytes()
case("Convolution2DTransposeBias", x(1, 3, 3, 8), w(2, 2, 2, 8), bias(2), raw=WINDOW[:12])
case("MaxPoolingWithArgmax2D", x(1, 4, 4, 3), out=[None] * 2, raw=WINDOW)
# Of equal values, XNNPACK may choose another than MediaPipe does.
UNTIED = Operand("data", (1, 4, 4, 3), values=np.random.default_rng(0).permutation(997))
case("MaxUnpooling2D", x(1, 2, 2, 3), UNTIED, raw=np.int32(2).tobytes() + WINDOW[4:])
DECLARED_OUTPUTS = {
    "Convolution2DTransposeBias": [(1, 6, 6, 2)],
    "MaxPoolingWithArgmax2D": [(1, 2, 2, 3)] * 2,
    "MaxUnpooling2D": [(1, 4, 4, 3)],
    "STABLEHLO_RNG_BIT_GENERATOR": [(2,), (2, 3)],
    "STABLEHLO_GATHER": [(2, 4)],
    "ASSIGN_VARIABLE": [(2, 3)],
}
