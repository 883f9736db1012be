# The part of the TFLite C API that this package calls. Nothing is linked: `Library` fills an `Api`
# table at run time.
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


cdef extern from *:
    """
    #include <stdbool.h>
    typedef struct TfLiteModel TfLiteModel;
    typedef struct TfLiteInterpreterOptions TfLiteInterpreterOptions;
    typedef struct TfLiteInterpreter TfLiteInterpreter;
    typedef struct TfLiteSignatureRunner TfLiteSignatureRunner;
    typedef struct TfLiteTensor TfLiteTensor;
    typedef struct TfLiteOperator TfLiteOperator;
    """
    ctypedef bint c_bool "bool"
    ctypedef struct TfLiteModel
    ctypedef struct TfLiteInterpreterOptions
    ctypedef struct TfLiteInterpreter
    ctypedef struct TfLiteSignatureRunner
    ctypedef struct TfLiteTensor
    ctypedef struct TfLiteOperator

cdef extern from "_library/loader.h" nogil:
    ctypedef struct tfcy_log:
        size_t length
        char text[4096]

cdef enum:
    STATUS_OK = 0
    STATUS_ERROR = 1
    STATUS_NEEDS_STATIC_GRAPH = 3
    STATUS_UNRESOLVED_OPS = 7
    STATUS_CANCELLED = 8

cdef enum:
    MEMORY_CONSTANT = 1
    MEMORY_ARENA = 2
    MEMORY_PERSISTENT = 3
    MEMORY_DYNAMIC = 4
    MEMORY_PREPARED = 5     # computed once, while the graph is prepared
    MEMORY_CUSTOM = 6
    MEMORY_VARIANT = 7

cdef enum:
    OP_CUSTOM = 32
    OP_DELEGATE = 51
    DELEGATE_ALLOWS_DYNAMIC_TENSORS = 1

# A length, followed by that many values.
cdef struct IntArray:
    int size

cdef inline int *ints(IntArray *array) noexcept nogil:
    return <int *>array + 1

cdef struct CustomAllocation:
    void *data
    size_t nbytes

# Its size and layout differ between versions. A struct this large is returned through a hidden
# pointer, as the real one is, so the runtime fills in its start.
cdef union XnnpackFields:
    uint32_t words[64]
    const char *pointers[32]

cdef struct XnnpackOptions:
    XnnpackFields at

# The leading members of the structs that every delegate plugin is compiled against. The opaque
# API takes the same pointers.
cdef struct Node:
    IntArray *inputs
    IntArray *outputs
    IntArray *intermediates
    IntArray *temporaries
    void *user_data
    void *builtin_data

cdef struct Registration:
    void *init
    void *free
    void *prepare
    void *invoke
    void *profiling_string
    int32_t builtin_code
    const char *custom_name
    int version
    TfLiteOperator *external

cdef struct Context

ctypedef int (*NodeGetter)(Context *, int, Node **, Registration **) noexcept nogil

cdef struct Context:
    size_t tensor_count
    int (*GetExecutionPlan)(Context *, IntArray **) noexcept nogil
    void *tensors
    void *subgraph
    void *ResizeTensor
    void *ReportError
    void *AddTensors
    NodeGetter GetNodeAndRegistration

cdef struct DelegateBuilder:
    void *data
    int (*Prepare)(Context *, void *delegate, void *data) noexcept nogil
    void *buffer_handle_functions[3]
    int64_t flags

cdef struct DelegateStruct:
    void *data
    int (*Prepare)(Context *, DelegateStruct *) noexcept nogil
    void *buffer_handle_functions[3]
    int64_t flags
    DelegateBuilder *builder

cdef struct PartitionParameters:
    void *delegate
    IntArray *nodes

cdef struct OpaquePartitionParameters:
    void *delegate
    void *data
    IntArray *nodes

cdef struct ProfilerStruct:
    void *data
    void (*event)(ProfilerStruct *, const char *, uint64_t) noexcept nogil
    void (*op_event)(ProfilerStruct *, const char *, int64_t, int64_t, uint64_t) noexcept nogil
    void (*settings)(ProfilerStruct *, const char *, const void *) noexcept nogil
    uint32_t (*begin_op)(ProfilerStruct *, const char *, int64_t, int64_t) noexcept nogil
    void (*end_op)(ProfilerStruct *, uint32_t) noexcept nogil
    void (*finished_op)(ProfilerStruct *, const char *, uint64_t, int64_t, int64_t) noexcept nogil

ctypedef void *(*InitFunction)(void *, Context *, const char *, size_t) noexcept nogil
ctypedef int (*NodeFunction)(void *, Context *, Node *) noexcept nogil

# The one list of C functions. Each member is the export of that name, less its "TfLite" prefix.
# setup.py reads the names and the features from here, so keep to this form. Outside "core" any
# member may be NULL: call `Library.require` with its feature first.
cdef struct Api:
    # feature: core
    const char *(*Version)() noexcept nogil
    TfLiteModel *(*ModelCreateWithErrorReporter)(
        const void *, size_t, void *, void *) noexcept nogil
    void (*ModelDelete)(TfLiteModel *) noexcept nogil

    TfLiteInterpreterOptions *(*InterpreterOptionsCreate)() noexcept nogil
    void (*InterpreterOptionsDelete)(TfLiteInterpreterOptions *) noexcept nogil
    void (*InterpreterOptionsSetNumThreads)(TfLiteInterpreterOptions *, int32_t) noexcept nogil
    void (*InterpreterOptionsSetErrorReporter)(
        TfLiteInterpreterOptions *, void *, void *) noexcept nogil

    TfLiteInterpreter *(*InterpreterCreate)(
        TfLiteModel *, TfLiteInterpreterOptions *) noexcept nogil
    void (*InterpreterDelete)(TfLiteInterpreter *) noexcept nogil
    int (*InterpreterAllocateTensors)(TfLiteInterpreter *) noexcept nogil
    int (*InterpreterInvoke)(TfLiteInterpreter *) noexcept nogil
    int (*InterpreterResizeInputTensor)(
        TfLiteInterpreter *, int32_t, const int *, int32_t) noexcept nogil
    int (*InterpreterModifyGraphWithDelegate)(TfLiteInterpreter *, void *) noexcept nogil
    TfLiteTensor *(*InterpreterGetTensor)(TfLiteInterpreter *, int) noexcept nogil

    int (*TensorType)(TfLiteTensor *) noexcept nogil
    int32_t (*TensorNumDims)(TfLiteTensor *) noexcept nogil
    int32_t (*TensorDim)(TfLiteTensor *, int32_t) noexcept nogil
    size_t (*TensorByteSize)(TfLiteTensor *) noexcept nogil
    void *(*TensorData)(TfLiteTensor *) noexcept nogil

    # feature: XNNPACK
    XnnpackOptions (*XNNPackDelegateOptionsDefault)() noexcept nogil
    void *(*XNNPackDelegateCreate)(XnnpackOptions *) noexcept nogil
    void (*XNNPackDelegateDelete)(void *) noexcept nogil

    # feature: XNNPACK options
    int (*XNNPackDelegateGetFlags)(void *) noexcept nogil

    # feature: signatures
    TfLiteSignatureRunner *(*InterpreterGetSignatureRunner)(
        TfLiteInterpreter *, const char *) noexcept nogil
    int (*SignatureRunnerResizeInputTensor)(
        TfLiteSignatureRunner *, const char *, const int *, int32_t) noexcept nogil
    int (*SignatureRunnerAllocateTensors)(TfLiteSignatureRunner *) noexcept nogil
    int (*SignatureRunnerInvoke)(TfLiteSignatureRunner *) noexcept nogil
    void (*SignatureRunnerDelete)(TfLiteSignatureRunner *) noexcept nogil

    # feature: cancellation
    int (*InterpreterOptionsEnableCancellation)(TfLiteInterpreterOptions *, c_bool) noexcept nogil
    int (*InterpreterCancel)(TfLiteInterpreter *) noexcept nogil

    # feature: variable reset
    int (*InterpreterResetVariableTensors)(TfLiteInterpreter *) noexcept nogil

    # feature: binding
    int (*InterpreterSetCustomAllocationForTensor)(
        TfLiteInterpreter *, int, const CustomAllocation *, int64_t) noexcept nogil

    # feature: NNAPI
    void (*InterpreterOptionsSetUseNNAPI)(TfLiteInterpreterOptions *, c_bool) noexcept nogil

    # feature: buffer handles
    void (*SetAllowBufferHandleOutput)(TfLiteInterpreter *, c_bool) noexcept nogil
    int (*InterpreterEnsureTensorDataIsReadable)(TfLiteInterpreter *, int) noexcept nogil

    # feature: profiling
    void (*InterpreterOptionsSetTelemetryProfiler)(
        TfLiteInterpreterOptions *, ProfilerStruct *) noexcept nogil

    # feature: custom ops
    TfLiteOperator *(*OperatorCreate)(int, const char *, int, void *) noexcept nogil
    void (*OperatorDelete)(void *) noexcept nogil
    int (*OperatorSetInitWithData)(TfLiteOperator *, InitFunction) noexcept nogil
    int (*OperatorSetPrepareWithData)(TfLiteOperator *, NodeFunction) noexcept nogil
    int (*OperatorSetInvokeWithData)(TfLiteOperator *, NodeFunction) noexcept nogil
    void (*InterpreterOptionsAddOperator)(
        TfLiteInterpreterOptions *, TfLiteOperator *) noexcept nogil

    # feature: Python delegates
    int (*OpaqueContextReplaceNodeSubsetsWithDelegateKernels)(
        Context *, TfLiteOperator *, IntArray *, void *) noexcept nogil
