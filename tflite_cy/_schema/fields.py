"""Field numbers of the tables in TFLite's schema. A union takes two: its tag, then its value."""

FILE_IDENTIFIER = b"TFL3"
SUPPORT_ENTRY = "TFLITE_METADATA"
SCHEMA_VERSION = 3


class ModelField:
    VERSION = 0
    OPERATOR_CODES = 1
    SUBGRAPHS = 2
    DESCRIPTION = 3
    BUFFERS = 4
    METADATA = 6
    SIGNATURES = 7


class SubgraphField:
    TENSORS = 0
    INPUTS = 1
    OUTPUTS = 2
    OPERATORS = 3
    NAME = 4


class TensorField:
    SHAPE = 0
    TYPE = 1
    BUFFER = 2
    NAME = 3
    QUANTIZATION = 4
    IS_VARIABLE = 5
    SPARSITY = 6
    SHAPE_SIGNATURE = 7
    EXTERNAL_BUFFER = 10


class QuantizationField:
    SCALE = 2
    ZERO_POINT = 3
    DETAILS = 4
    AXIS = 6


class BlockwiseField:
    UNION_TAG = 2
    SCALES = 0
    ZERO_POINTS = 1
    BLOCK_SIZE = 2


class SparsityField:
    TRAVERSAL_ORDER = 0
    BLOCK_MAP = 1
    DIMENSIONS = 2


class DimensionField:
    FORMAT = 0
    DENSE_SIZE = 1
    SEGMENTS = 2
    INDICES = 4


class OpcodeField:
    SHORT_CODE = 0
    CUSTOM_CODE = 1
    VERSION = 2
    CODE = 3


class OperatorField:
    OPCODE = 0
    INPUTS = 1
    OUTPUTS = 2
    OPTIONS = 3
    CUSTOM_OPTIONS = 5
    INTERMEDIATES = 8
    LARGE_OPTIONS_OFFSET = 9
    LARGE_OPTIONS_SIZE = 10
    OPTIONS_2 = 11


class BufferField:
    DATA = 0
    OFFSET = 1
    SIZE = 2


class SignatureField:
    INPUTS = 0
    OUTPUTS = 1
    KEY = 2
    SUBGRAPH = 4


class NamedIndexField:
    """Both a signature's tensor and a metadata entry are a name and an index."""

    NAME = 0
    INDEX = 1
